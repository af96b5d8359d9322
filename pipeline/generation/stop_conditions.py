"""Reasons to stop before the budget is spent. Each check returns an error message, or None to continue."""

import shutil
from collections import deque
from pathlib import Path
from threading import Event

from pipeline.corpus.response_parser import Outcome
from pipeline.errors import PipelineError
from pipeline.generation.budget import OUTPUT_TOKEN_TOLERANCE
from pipeline.generation.client import Completion, Failure
from pipeline.generation.pricing import Price

KEPT_TOKENS_PER_OUTPUT_TOKEN = 0.98  # input costs included; measured by benchmarks/generation_yield.py
MIN_YIELD_FRACTION = 0.25  # of the expected yield
BREAKER_WINDOW = 20  # responses
BREAKER_MIN_RESPONSES = 8
BREAKER_TRIP_USABLE_FRACTION = 0.1
MAX_FAILED_ROUNDS = 9
MAX_UNREACHABLE_ROUNDS = 3  # applies until the first response
MIN_FREE_DISK_MB = 50  # enough for all responses in flight
RETRYABLE_CLIENT_ERRORS = (408, 409)
FATAL_STATUS_HINTS = {
    401: "The server rejected the API key. Check it.",
    402: "The account has no balance. Add credit, then run the same command again.",
    403: "The API key lacks permission for this request. Check its permissions.",
    404: "Check --model and --base-url, which often ends in /v1.",
}
KEEP_GOING_HINT = "Pass --keep-going to continue anyway."


class StopSignal:
    """Thread-safe shutdown state. `requested`: send no more requests. `aborted`: do not wait for those in flight."""

    def __init__(self) -> None:
        self.requested = Event()
        self.aborted = Event()
        self.is_interrupted = False  # by a signal
        self.error: Exception | None = None  # the first one

    def interrupt(self) -> None:
        """The first call requests a stop, and the second aborts."""
        (self.aborted if self.is_interrupted else self.requested).set()
        self.is_interrupted = True

    def fail(self, error: Exception) -> None:
        self.error = self.error or error
        self.requested.set()

    def fail_if_error(self, message: str | None) -> None:
        if message:
            self.fail(PipelineError(message))


class CircuitBreaker:
    """Trips when at least 90% of the recent responses contain no usable text."""

    def __init__(self) -> None:
        self._usable_flags: deque[bool] = deque(maxlen=BREAKER_WINDOW)

    def check_outcome(self, outcome: Outcome) -> str | None:
        if outcome.response.kind == "repairs":
            return None
        self._usable_flags.append(outcome.is_usable)
        if outcome.is_usable or len(self._usable_flags) < BREAKER_MIN_RESPONSES:
            return None
        if sum(self._usable_flags) / len(self._usable_flags) > BREAKER_TRIP_USABLE_FRACTION:
            return None
        example = format_response_example(outcome)
        return f"Nearly all recent responses are unusable or duplicates. {KEEP_GOING_HINT}\n{example}"


def format_response_example(outcome: Outcome) -> str:
    return f"Example (finish_reason {outcome.response.finish_reason!r}): {outcome.response.content[:300]!r}"


def estimate_yield(price: Price, relative_yield: float) -> float | None:
    """Kept dialogue tokens per USD."""
    return relative_yield * KEPT_TOKENS_PER_OUTPUT_TOKEN * 1e6 / float(price.output) if price.output else None


def check_yield(tokens_per_usd: float, price: Price, relative_yield: float) -> str | None:
    expected = estimate_yield(price, relative_yield)
    if expected is None or tokens_per_usd >= expected * MIN_YIELD_FRACTION:
        return None
    return (
        f"Stopped after the pilot batch: it kept {tokens_per_usd:,.0f} tokens per dollar, expected {expected:,.0f}. "
        f"See `pipeline status` and `pipeline audit-vocab`. {KEEP_GOING_HINT}"
    )


def check_failure(failure: Failure, failed_round_count: int, has_responded: bool) -> str | None:
    status = failure.status
    if status and not failure.is_rate_limit:
        if status in FATAL_STATUS_HINTS:
            return f"{failure.message}\n{FATAL_STATUS_HINTS[status]}"
        # After a successful request, a 400 concerns one prompt: a content filter, for example.
        if status < 500 and status not in RETRYABLE_CLIENT_ERRORS and not has_responded:
            return f"{failure.message}\nThe server rejected the request. Check --model and --base-url."
    max_rounds = MAX_UNREACHABLE_ROUNDS if failure.is_unreachable and not has_responded else MAX_FAILED_ROUNDS
    if failed_round_count < max_rounds:
        return None
    return (
        f"Stopped after {failed_round_count} consecutive failed attempts: {failure.message}\n"
        "Check the server and --base-url, then run the same command again."
    )


def check_output_limit(completion: Completion, max_tokens: int) -> str | None:
    if completion.min_completion_tokens <= max_tokens + OUTPUT_TOKEN_TOLERANCE:
        return None
    return (
        f"Stopped: the server returned at least {completion.min_completion_tokens:,} tokens for "
        f"max_tokens={max_tokens:,}, so --budget cannot be enforced.\nUse a server or model that honors max_tokens."
    )


def check_zero_cost(completion: Completion) -> str | None:
    if not completion.usage or not completion.usage.cost:
        return None
    return (
        f"Stopped: the server is assumed to be free, but charged ${completion.usage.cost:.4f} for a request.\n"
        "Pass --price IN,CACHED,OUT and --budget."
    )


def check_disk_space(directory: Path) -> str | None:
    if shutil.disk_usage(directory).free >= MIN_FREE_DISK_MB * 10**6:
        return None
    return (
        f"Stopped: the disk of {directory} has under {MIN_FREE_DISK_MB} MB free, so paid responses could be lost.\n"
        "Free some space, then run the same command again."
    )
