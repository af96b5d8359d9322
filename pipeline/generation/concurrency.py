"""Adaptive concurrency limit and retry backoff. The server's real limit is unpublished and varies."""

import sys
import time
from collections import deque
lazy import resource

from pipeline.generation.client import Failure

WARMUP_REQUESTS = 2  # a prompt prefix is cached only after two requests have shared it
INITIAL_CONCURRENCY = 32
ADDITIVE_INCREASE = 0.1  # per response after the first rate limit: 10% per round
INITIAL_BACKOFF_SECONDS = 0.5  # doubles with each failed round
MAX_BACKOFF_SECONDS = 30.0
RESERVED_FILE_DESCRIPTORS = 64
LATENCY_WINDOW = 20  # responses
STRAGGLER_LATENCY_FACTOR = 1.5
MIN_STRAGGLER_SECONDS = 2.0


def _clamp_to_file_limit(concurrency: int) -> int:
    """Each request holds a socket, and the store needs descriptors too. The macOS default limit is 256."""
    if sys.platform == "win32":
        return concurrency
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, min(concurrency, soft_limit - RESERVED_FILE_DESCRIPTORS))


class ConcurrencyLimiter:
    """All timestamps are on the monotonic clock."""

    def __init__(self, max_concurrency: int) -> None:
        self.resume_at = 0.0
        self.failed_round_count = 0  # consecutive
        self._max_concurrency = _clamp_to_file_limit(max_concurrency)
        self._limit = float(INITIAL_CONCURRENCY)
        self._increase = 1.0
        self._success_count = 0
        self._last_failed_round_at = 0.0
        self._latencies: deque[float] = deque(maxlen=LATENCY_WINDOW)

    @property
    def limit(self) -> int:
        limit = max(1, min(int(self._limit), self._max_concurrency))
        return min(limit, WARMUP_REQUESTS) if self._success_count < WARMUP_REQUESTS else limit

    @property
    def recent_max_latency(self) -> float:
        return max(self._latencies, default=0.0)

    def is_straggler(self, sent_at: float) -> bool:
        """Whether a request has been in flight much longer than any recent one."""
        threshold = max(MIN_STRAGGLER_SECONDS, STRAGGLER_LATENCY_FACTOR * self.recent_max_latency)
        return bool(self._latencies) and time.monotonic() - sent_at > threshold

    def record_success(self, latency: float) -> None:
        self._success_count += 1
        self._latencies.append(latency)
        self.failed_round_count = 0
        self._limit = min(self._limit + self._increase, self._max_concurrency)

    def record_failure(self, failure: Failure, sent_at: float, concurrent_count: int) -> None:
        """`concurrent_count` other requests were in flight at `sent_at`. Concurrent failures count as one round."""
        now = time.monotonic()
        if failure.is_rate_limit:
            # Subtracting one per rejection leaves the number that the server accepted, in any arrival order.
            self._limit = max(1, min(self._limit - 1, concurrent_count))
            self._increase = ADDITIVE_INCREASE
            if concurrent_count:  # the server is working on the other requests, so this is not an outage
                self.resume_at = max(self.resume_at, now + (failure.retry_after or 0))
                return
        if sent_at < self._last_failed_round_at:
            return
        self._last_failed_round_at = now
        self.failed_round_count += 1
        backoff_seconds = failure.retry_after or 0
        if self.failed_round_count > 1 or not concurrent_count:
            self._limit = max(1, self._limit / 2)
            exponential_backoff = INITIAL_BACKOFF_SECONDS * 2 ** (self.failed_round_count - 1)
            backoff_seconds = max(backoff_seconds, min(exponential_backoff, MAX_BACKOFF_SECONDS))
        self.resume_at = max(self.resume_at, now + backoff_seconds)
