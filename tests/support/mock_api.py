"""A loopback chat completion API that bills as DeepSeek documents it, for the tests and the benchmarks.

It computes its own bill, independently of the pipeline's ledger.
"""

import json
import random
import re
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

from vocab import bundled

OFF_PEAK_PRICES = (0.15, 0.003, 0.60)  # USD per million tokens: input, cached input, output
PRICE = ",".join(map(str, OFF_PEAK_PRICES))
CACHE_BLOCK_TOKENS = 64
INITIAL_BALANCE = 1000  # USD


def parse_repair_lines(prompt: str) -> list[tuple[str, str, str]]:
    """The number, text and out-of-vocabulary words of each line of a repair prompt."""
    return re.findall(r"^(\d+) (.*) \[(.*)\]$", prompt, re.MULTILINE)


@dataclass(frozen=True)
class MockRequest:
    """A request that the server accepted. `index` counts from 0."""

    index: int
    body: dict[str, Any]
    headers: dict[str, str]

    @property
    def system(self) -> str:
        return str(self.body["messages"][0]["content"])

    @property
    def user(self) -> str:
        return str(self.body["messages"][-1]["content"])

    @property
    def max_tokens(self) -> int:
        return int(self.body.get("max_tokens") or self.body.get("max_completion_tokens") or 8192)

    @property
    def line_counts(self) -> list[int]:
        """The planned length of each dialogue or template."""
        return [int(length) for length in re.findall(r"^(\d+)\|", self.user, re.MULTILINE)]

    @property
    def repairs(self) -> list[tuple[str, str, str]]:
        return parse_repair_lines(self.user)


@dataclass(frozen=True)
class MockCompletion:
    """A completion, which is billed even if `fault` keeps it from the client."""

    content: str | None
    finish_reason: str = "stop"
    fault: Literal["no usage", "zero output tokens", "truncated body", "blank lines", "502"] | None = None
    reasoning_tokens: int = 0  # billed as output, but reported in `total_tokens` only
    ignores_max_tokens: bool = False
    release: threading.Event | None = None  # the response is withheld until this is set


@dataclass(frozen=True)
class MockResponse:
    """Any other response, which is not billed."""

    status: int
    body: str = "{}"
    headers: dict[str, str] = field(default_factory=dict)


CONNECTION_RESET = MockResponse(0)


def build_error_response(status: int, message: str, **headers: str) -> MockResponse:
    return MockResponse(status, json.dumps({"error": {"code": status, "message": message}}), headers)


@cache
def _get_short_words() -> list[str]:
    return [word for word in bundled().headwords if 3 < len(word) < 7]


def build_valid_text(request: MockRequest) -> str:
    """Unique, in-vocabulary text of the planned size."""
    rng = random.Random(request.index)

    def build_line() -> str:
        return " ".join(rng.choices(_get_short_words(), k=8)).capitalize() + "."

    if request.repairs:
        return "\n".join(f"{number} {build_line()}" for number, _, _ in request.repairs)
    if "sentence templates" in request.system:
        return "\n".join(f"{build_line()} I have a {{pet}}." for _ in range(sum(request.line_counts)))
    suffix = " I am a {job}." if "dialogue templates" in request.system else ""
    dialogues = ("\n".join(build_line() for _ in range(length)) for length in request.line_counts or [4])
    return "\n\n".join(dialogue + suffix for dialogue in dialogues)


def _estimate_tokens(text: str) -> int:
    return len(text) // 4


class MockApi(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self,
        responder: Callable[[MockRequest], str | MockCompletion | MockResponse] = build_valid_text,
        count_tokens: Callable[[str], int] = _estimate_tokens,
        delay: float = 0.0,
        concurrency_limit: int = 2500,
        balance_lag: float = 0.0,
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.responder = responder
        self.count_tokens = count_tokens
        self.delay = delay
        self.concurrency_limit = concurrency_limit
        self.balance_lag = balance_lag  # seconds before a charge appears in the balance
        self.prices = OFF_PEAK_PRICES
        self.charges: list[tuple[float, float]] = []  # (monotonic time, USD)
        self.output_bill = 0.0
        self.requests: list[MockRequest] = []
        self.active_count = 0
        self.max_active_count = 0
        self.rate_limited_count = 0
        self.lock = threading.Lock()
        self._completed_by_prefix: Counter[str] = Counter()
        self._prefix_tokens: dict[str, int] = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def bill(self) -> float:
        return sum(cost for _, cost in self.charges)

    @property
    def balance(self) -> float:
        cutoff = time.monotonic() - self.balance_lag
        return INITIAL_BALANCE - sum(cost for charged_at, cost in self.charges if charged_at <= cutoff)

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def bill_completion(self, request: MockRequest, completion: MockCompletion) -> dict[str, Any]:
        """Bill on arrival, since an aborted request is billed too. Returns the response body."""
        content = completion.content
        finish_reason = completion.finish_reason
        output_tokens = self.count_tokens(content or "")
        limit = request.max_tokens
        is_deepseek = request.body["model"] in ("deepseek-flash", "deepseek-v4-pro")
        if is_deepseek and request.body.get("thinking") != {"type": "disabled"}:
            content, finish_reason, output_tokens = "", "length", limit
        elif content and output_tokens > limit and not completion.ignores_max_tokens:
            content, finish_reason, output_tokens = content[: len(content) * limit // output_tokens], "length", limit

        if request.system not in self._prefix_tokens:
            self._prefix_tokens[request.system] = self.count_tokens(request.system)
        prefix_tokens = self._prefix_tokens[request.system]
        is_cached = self._completed_by_prefix[request.system] >= 2
        cached_tokens = prefix_tokens // CACHE_BLOCK_TOKENS * CACHE_BLOCK_TOKENS if is_cached else 0
        prompt_tokens = prefix_tokens + self.count_tokens(request.user) + 5
        input_price, cached_price, output_price = self.prices
        input_cost = ((prompt_tokens - cached_tokens) * input_price + cached_tokens * cached_price) / 1e6
        output_cost = (output_tokens + completion.reasoning_tokens) * output_price / 1e6
        self.charges.append((time.monotonic(), input_cost + output_cost))
        self.output_bill += output_cost

        reported_tokens = 0 if completion.fault == "zero output tokens" else output_tokens
        body = {
            "model": request.body["model"],
            "system_fingerprint": "fp_loopback",
            "choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": prompt_tokens,
                "completion_tokens": reported_tokens,
                "total_tokens": prompt_tokens + reported_tokens + completion.reasoning_tokens,
                "prompt_cache_hit_tokens": cached_tokens,
                "prompt_cache_miss_tokens": prompt_tokens - cached_tokens,
            },
        }
        if completion.fault == "no usage":
            del body["usage"]
        return body

    def record_completed(self, request: MockRequest) -> None:
        with self.lock:
            self.active_count -= 1
            self._completed_by_prefix[request.system] += 1


class _Handler(BaseHTTPRequestHandler):
    server: MockApi

    def do_GET(self) -> None:
        body = json.dumps({"balance_infos": [{"currency": "USD", "total_balance": f"{self.server.balance:.2f}"}]})
        with suppress(OSError):  # the client has disconnected
            self._send(MockResponse(200, body) if self.path == "/user/balance" else MockResponse(404))

    def do_POST(self) -> None:
        with suppress(OSError, ValueError):  # the client has disconnected
            self._handle_completion(json.loads(self.rfile.read(int(self.headers["content-length"]))))

    def _handle_completion(self, body: dict[str, Any]) -> None:
        api = self.server
        with api.lock:
            if api.active_count >= api.concurrency_limit:
                api.rate_limited_count += 1
                self._send(build_error_response(429, "Too many requests"))
                return
            headers = {name.lower(): value for name, value in self.headers.items()}
            request = MockRequest(len(api.requests), body, headers)
            api.requests.append(request)
            result = api.responder(request)
            if isinstance(result, MockResponse):
                self._send(result)
                return
            completion = MockCompletion(result) if isinstance(result, str) else result
            response_body = json.dumps(api.bill_completion(request, completion))
            api.active_count += 1
            api.max_active_count = max(api.max_active_count, api.active_count)
        time.sleep(api.delay)
        if completion.release:
            completion.release.wait()
        api.record_completed(request)
        if completion.fault == "blank lines":
            self._send_blank_lines()
        elif completion.fault == "502":
            self._send(MockResponse(502))
        else:
            self._send(MockResponse(200, response_body), truncate=completion.fault == "truncated body")

    def _send_blank_lines(self) -> None:
        self.send_response(200)
        self.end_headers()
        for _ in range(200):
            self.wfile.write(b"\n")
            time.sleep(0.05)

    def _send(self, response: MockResponse, truncate: bool = False) -> None:
        if response is CONNECTION_RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            return
        body = response.body.encode()
        headers = {"content-type": "application/json", "content-length": str(len(body))} | response.headers
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if truncate else body)

    def log_message(self, format: str, *args: Any) -> None:
        """Disable request logging."""
