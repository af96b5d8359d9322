"""How `generate` handles server errors and malformed responses."""

import json
import shutil
import socket
import time
from types import SimpleNamespace

import pytest

from pipeline import Endpoint, Order, generate
from pipeline.errors import PipelineError
from pipeline.generation.client import Failure
from pipeline.generation.concurrency import ConcurrencyLimiter
from pipeline.store.connection import open_read_only
from pipeline.summary import status
from tests.support.mock_api import PRICE, MockCompletion, MockResponse, build_valid_text

MALFORMED_RESPONSES = {
    "blank lines only": MockResponse(200, "\n\n\n"),
    "empty": MockResponse(200, ""),
    "error inside a 200": MockResponse(200, '{"error": {"message": "overloaded"}}'),
    "no choices": MockResponse(200, '{"choices": []}'),
    "html": MockResponse(200, "<html>Gateway</html>", {"content-type": "text/html"}),
    "null content": MockCompletion(None),
    "spaces": MockCompletion("   "),
    "thinking used all tokens": MockCompletion("", "length"),
    "filtered": MockCompletion("Hello.", "content_filter"),
    "half a surrogate pair": MockCompletion("Hello \ud83d\nHi."),
    "one prompt refused": MockResponse(400, '{"error": {"message": "Content Exists Risk"}}'),
    "429": MockResponse(429),
    "500": MockResponse(500),
    "502": MockResponse(502),
    "503": MockResponse(503),
}


def test_malformed_responses_do_not_stop_generation(start_api, run_generation):
    pending_responses = list(MALFORMED_RESPONSES.values())
    api = start_api(
        lambda request: (
            pending_responses.pop()
            if request.index % 2 == 1 and request.index > 2 and pending_responses
            else build_valid_text(request)
        )
    )
    summary = run_generation(api, 0.15, keep_going=True)
    assert not pending_responses
    assert api.bill <= summary.spent_usd <= 0.15
    assert summary.spent_usd > 0.14
    assert summary.lost["dialogues"]["empty reply"] == 3


@pytest.mark.parametrize(
    ("code", "cause"),
    [(401, "rejected the API key"), (402, "no balance"), (400, "--model"), (404, "--model"), (422, "--model")],
)
def test_fatal_status_stops_immediately_at_no_cost(start_api, run_generation, workspace, code, cause):
    api = start_api(lambda _: MockResponse(code, '{"error": {"message": "the reason"}}'))
    with pytest.raises(PipelineError, match=f"(?s)the reason.*{cause}"):
        run_generation(api, 10)
    assert len(api.requests) <= 2
    assert status(workspace).spent_usd == 0


def test_timeout_is_not_retried_without_reservation(start_api, run_generation, workspace):
    api = start_api(delay=1)
    with pytest.raises(PipelineError, match="no response within"):
        run_generation(api, 1, timeout=0.15)
    with open_read_only(workspace) as db:
        assert len(api.requests) <= db.fetch_scalar("SELECT count(*) FROM requests")
    assert api.bill <= status(workspace).spent_usd < 0.1


def test_unreachable_server_costs_nothing(workspace):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        endpoint = Endpoint(f"http://127.0.0.1:{unused.getsockname()[1]}/v1", price="1,1,1")
        with pytest.raises(PipelineError, match="cannot connect"):
            generate(workspace, Order(1, endpoint=endpoint))
    assert status(workspace).spent_usd == 0


def test_20_percent_error_rate_does_not_stop_generation(start_api, run_generation):
    api = start_api(lambda request: MockResponse(503) if request.index % 5 == 4 else build_valid_text(request))
    run_generation(api, 0.08)
    assert 0.076 <= api.bill <= 0.08


@pytest.mark.parametrize("price", ["0.15,0.003,0.6", "0,0,0"])
def test_circuit_breaker_stops_and_shows_example(start_api, run_generation, price):
    api = start_api(lambda _: "I cannot help with that.")
    with pytest.raises(PipelineError, match=r"(?s)unusable.*I cannot help with that"):
        run_generation(api, 10, price=price, requests=5000)
    assert api.bill < 0.1


def test_low_pilot_yield_stops_unless_keep_going(start_api, run_generation):
    api = start_api(
        lambda request: (
            build_valid_text(request).replace(".\n", " zorb.\n").replace(" zorb", "", 20) + "\n\nHi.\nHello."
        )
    )
    api.responder = lambda request, first=api.responder: "I cannot." if request.repairs else first(request)
    with pytest.raises(PipelineError, match=r"pilot.*--keep-going"):
        run_generation(api, 0.06)
    assert api.bill < 0.03
    run_generation(api, 0.06, keep_going=True)
    assert 0.057 < api.bill <= 0.06


def test_tenfold_price_increase_stops_generation(start_api, run_generation):
    api = start_api()
    api.prices = (1.5, 0.03, 6.0)
    with pytest.raises(PipelineError, match=r"(?s)balance fell.*--price"):
        run_generation(api, 0.5)
    assert api.bill < 0.25


def test_pilot_logs_yield_and_later_prompts_list_oov_words(start_api, run_generation, caplog):
    caplog.set_level("INFO", "pipeline")
    api = start_api(
        lambda request: (
            build_valid_text(request) if request.repairs else build_valid_text(request).replace(".", " zorb.", 2)
        )
    )
    run_generation(api, 0.04)
    assert "kept dialogue tokens per dollar" in caplog.text
    assert "zorb (4)" in caplog.text
    dialogue_requests = [request for request in api.requests if request.line_counts]
    assert "zorb" not in dialogue_requests[0].user
    assert "zorb" in dialogue_requests[3].user
    assert dialogue_requests[3].system == dialogue_requests[0].system


def test_oov_turns_are_repaired_and_failed_repair_is_retried(start_api, run_generation, workspace):
    failures = [MockResponse(500), MockCompletion("1 Still zorb.")]

    def respond(request):
        if request.repairs:
            return failures.pop() if failures else build_valid_text(request)
        return build_valid_text(request) + (
            "\n\nI like zorb.\nThat is good to know.\nDo you?\nI am a bot." if request.index == 0 else ""
        )

    summary = run_generation(start_api(respond), 0.03)
    assert summary.kept["dialogues"]["rewritten"] == 1
    assert summary.dialogues_rejected == 0
    with open_read_only(workspace) as db:
        [(original, kept)] = db.fetch_all("SELECT original, text FROM judged WHERE reason = 'rewritten'")
    assert original.startswith("I like zorb.")
    assert kept.split("\n")[1:] == original.split("\n")[1:]
    assert "zorb" not in kept


def test_generate_respects_server_concurrency_limit(start_api, run_generation):
    api = start_api(delay=0.15, concurrency_limit=3)
    run_generation(api, 0.2)  # large enough for more than three reservations in flight
    assert 0.19 <= api.bill <= 0.2
    assert api.max_active_count == 3
    assert api.rate_limited_count > 0


def test_concurrency_increases_after_resume(start_api, run_generation):
    api = start_api(delay=0.2)
    run_generation(api, 0.01)
    api.max_active_count = 0
    run_generation(api, 0.4)
    assert api.max_active_count >= 8


def test_limiter_tracks_server_concurrency_limit():
    limiter = ConcurrencyLimiter(max_concurrency=256)
    assert limiter.limit == 2
    for _ in range(300):
        limiter.record_success(latency=1)
    assert limiter.limit == 256
    for _ in range(56):
        limiter.record_failure(
            Failure(message="", possibly_billed=False, status=429), time.monotonic(), concurrent_count=255
        )
    assert limiter.limit == 200
    limiter.record_failure(Failure(message="", possibly_billed=False, status=429), time.monotonic(), concurrent_count=5)
    assert (limiter.limit, limiter.failed_round_count) == (5, 0)
    for _ in range(1000):
        limiter.record_success(latency=1)
    assert limiter.limit > 100


def test_limiter_reserves_file_descriptors_for_store(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("resource"), "getrlimit", lambda _: (256, 10_240))
    limiter = ConcurrencyLimiter(max_concurrency=256)
    for _ in range(300):
        limiter.record_success(latency=1)
    assert limiter.limit == 192


def test_callback_error_loses_no_response_in_flight(start_api, workspace):
    def progress(_):
        raise BrokenPipeError

    api = start_api(delay=0.1)
    with pytest.raises(BrokenPipeError):
        generate(workspace, Order(1, endpoint=Endpoint(api.url, price=PRICE)), progress)
    summary = status(workspace)
    assert (summary.replies, summary.unconfirmed_usd) == (2, 0)


@pytest.mark.parametrize("request_count", [0, 2])
def test_low_disk_space_stops_after_storing_responses(start_api, run_generation, workspace, monkeypatch, request_count):
    api = start_api(delay=0.3)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9 * (len(api.requests) < request_count))
    )
    with pytest.raises(PipelineError, match="50 MB free"):
        run_generation(api, 1)
    assert status(workspace).replies == len(api.requests) == request_count


def test_request_disables_thinking_and_response_stores_model(start_api, run_generation, workspace):
    api = start_api()
    run_generation(api, 0.01)
    assert set(api.requests[0].body) == {"model", "messages", "max_tokens", "temperature", "thinking"}
    with open_read_only(workspace) as db:
        assert db.fetch_all("SELECT DISTINCT model, system_fingerprint FROM replies") == [
            ("deepseek-flash", "fp_loopback")
        ]


def test_free_server_without_reasoning_effort_stops_at_request_limit(start_api, run_generation):
    rejection = MockResponse(400, json.dumps({"error": {"message": "Unknown field: reasoning_effort"}}))
    api = start_api(lambda request: rejection if "reasoning_effort" in request.body else build_valid_text(request))
    for _ in range(2):
        summary = run_generation(api, None, model="local", price=None, requests=5)
        assert (summary.replies, summary.spent_usd, summary.dialogues_kept) == (5, 0, 5)
    assert "thinking" not in api.requests[0].body
    assert len(api.requests[0].system) < 6000  # fits a context of 4,096 tokens
