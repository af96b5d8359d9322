"""The budget, judged by the server's own bill."""

import json
import signal
import sys
import threading
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import PipelineError
from pipeline.generation.budget import BudgetTracker
from pipeline.generation.client import Completion, Failure, Usage
from pipeline.generation.pricing import Price
from pipeline.generation.request_builder import Request
from pipeline.store.connection import open_read_only
from pipeline.summary import status
from tests.support.mock_api import PRICE, MockCompletion, MockResponse, build_valid_text
from tests.support.processes import build_generate_args, wait_until

MIN_REQUEST_RESERVATION_USD = 0.004  # of a full-size request for dialogues, at PRICE


@pytest.mark.parametrize("budget", [0.01, 0.15])
def test_error_free_run_spends_95_to_100_percent_of_budget(start_api, run_generation, budget, workspace):
    api = start_api(delay=0.02)
    summary = run_generation(api, budget)
    assert 0.95 * budget <= api.bill <= budget
    assert summary.spent_usd == pytest.approx(api.bill, abs=1e-7)
    assert not list(workspace.root.glob("*.wal"))
    assert summary.dialogues_kept == sum(len(request.line_counts) for request in api.requests)


def test_cli_generates_both_kinds_and_budget_is_cumulative(start_api, cli):
    api = start_api()
    first = cli.json(*build_generate_args(api, 0.05))
    assert first["templates"] > 0
    assert first["sentences"] > first["templates"]
    assert first["dialogues_kept"] > 300
    bill = api.bill
    assert "No requests sent" in cli(*build_generate_args(api, 0.05)).stderr
    assert api.bill == bill <= 0.05
    second = cli.json(*build_generate_args(api, 0.07))
    assert 0.066 < api.bill <= 0.07
    assert second["dialogues_kept"] > first["dialogues_kept"]
    assert len({request.user for request in api.requests}) == len(api.requests)


@pytest.mark.parametrize("fault", ["no usage", "zero output tokens", "truncated body", "blank lines"])
def test_response_without_usage_costs_its_reservation(start_api, run_generation, fault):
    api = start_api(
        lambda request: MockCompletion(build_valid_text(request), fault=fault if request.index % 3 == 2 else None)
    )
    summary = run_generation(api, 0.04, timeout=0.5 if fault == "blank lines" else 60, keep_going=True)
    assert api.bill <= summary.spent_usd <= 0.04
    assert summary.unconfirmed_usd > 0
    assert summary.dialogues_kept > 100


def test_uncached_max_length_responses_stay_within_budget(start_api, run_generation):
    api = start_api(
        lambda request: "\n\n".join([build_valid_text(request)] * 4),
        count_tokens=lambda text: len(text) // 2,
        delay=0.02,
    )
    api.prices = (0.15, 0.15, 0.6)
    run_generation(api, 0.1, price="0.15,0.15,0.6", keep_going=True)
    assert 0.09 < api.bill <= 0.1


def test_higher_reported_cost_overrides_computed_cost():
    tracker = BudgetTracker(10**9, 0)
    tracker.reserve(1, 10**7)
    answer = Completion("", "stop", None, None, Usage(prompt_tokens=1, completion_tokens=1, cost=0.004))
    assert tracker.settle(1, Request("dialogues", "", "", 1), answer, Price.parse(PRICE)).cost == 4_000_000


def test_sigkill_preserves_stored_responses_and_budget(start_api, cli, workspace):
    api = start_api(delay=0.3)
    with cli.start(*build_generate_args(api, 0.12)) as run:
        wait_until(lambda: len(api.requests) > 5 and api.active_count >= 2)
        run.kill()
    with open_read_only(workspace) as db:
        stored = db.fetch_column("SELECT content FROM replies")
    assert len(stored) >= 2
    assert status(workspace).spent_usd >= api.bill
    api.delay, api.max_active_count = 0, 0
    summary = cli.json(*build_generate_args(api, 0.12))
    assert api.bill <= summary["spent_usd"] <= 0.12
    assert len({request.user for request in api.requests}) == len(api.requests)
    with open_read_only(workspace) as db:
        assert set(stored) <= set(db.fetch_column("SELECT content FROM replies JOIN parsed USING (request)"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_termination_signal_stores_responses_in_flight(start_api, cli, workspace, signal_name):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would the child
    api = start_api(delay=0.5)
    with cli.start(*build_generate_args(api, 1)) as run:
        wait_until(lambda: api.active_count > 2)
        run.send_signal(signal.Signals[signal_name])
        _, stderr = run.communicate(timeout=60)
    summary = status(workspace)
    assert run.returncode != 0
    assert "Traceback" not in stderr
    assert summary.replies == len(api.requests)
    assert summary.spent_usd == pytest.approx(api.bill, abs=1e-7)
    assert api.bill < 0.5


def test_concurrent_generate_is_rejected_while_reads_succeed(start_api, cli):
    api = start_api(lambda request: build_valid_text(request) if request.index < 2 else MockResponse(503))
    with cli.start(*build_generate_args(api, 0.05)) as run:
        wait_until(lambda: len(api.requests) > 2)
        assert "Another `generate`" in cli(*build_generate_args(api, 0.05), ok=False).stderr
        assert cli.json("status")["dialogues_kept"] == 80
        assert cli.json("audit-vocab") == {"rejected": []}
        assert run.poll() is None
        run.kill()


@given(st.lists(st.tuples(st.integers(1, 400), st.floats(0, 1), st.sampled_from("abcd"), st.booleans()), max_size=60))
def test_reservations_never_exceed_budget(steps):
    price, tracker = Price(Decimal("0.15"), Decimal("0.003"), Decimal("0.6")), BudgetTracker(20_000_000, 0)
    in_flight, actual_cost = [], 0
    for number, (lines, output_fraction, outcome, should_settle) in enumerate(steps):
        request = Request("dialogues", "system " * 500, "plan " * lines, lines)
        if (amount := tracker.estimate_max_cost(request, request.max_tokens, price)) <= tracker.available:
            tracker.reserve(number, amount)
            usage = Usage(prompt_tokens=3500 + lines, completion_tokens=int(request.max_tokens * output_fraction))
            actual_cost += 0 if outcome == "d" else price.compute_cost(usage.prompt_tokens, 0, usage.completion_tokens)
            answer = Completion("", "stop", None, None, usage if outcome == "a" else None)
            in_flight.append(
                (number, request, answer if outcome in "ab" else Failure(message="", possibly_billed=outcome == "c"))
            )
        if should_settle and in_flight:
            tracker.settle(*in_flight.pop(0), price)
        assert actual_cost <= tracker.budget - tracker.available <= tracker.budget


@pytest.mark.parametrize("reasoning_tokens", [2000, 9000])
def test_reasoning_tokens_outside_completion_tokens_stay_within_budget(start_api, run_generation, reasoning_tokens):
    api = start_api(lambda request: MockCompletion(build_valid_text(request), reasoning_tokens=reasoning_tokens))
    summary = run_generation(api, 0.1, model="gemini", keep_going=True)
    assert 0.08 < api.bill <= 0.1
    assert summary.spent_usd == pytest.approx(api.bill, abs=1e-7)


def test_budget_for_unpriced_local_server_is_rejected_and_enforced_with_price(start_api, run_generation):
    api = start_api()
    with pytest.raises(PipelineError, match=r"(?s)--budget cannot be enforced.*--price"):
        run_generation(api, 0.01, model="proxy", price=None, requests=100)
    assert not api.requests
    run_generation(api, 0.01, model="proxy", requests=100)
    assert 0.009 < api.bill <= 0.01


def test_free_server_that_reports_a_cost_stops_generation(start_api, run_generation):
    usage = {"prompt_tokens": 9, "completion_tokens": 9, "cost": 0.01}
    body = json.dumps({"choices": [{"message": {"content": "Hi."}}], "usage": usage})
    api = start_api(lambda _: MockResponse(200, body))
    with pytest.raises(PipelineError, match=r"charged \$0.0100"):
        run_generation(api, None, model="proxy", price=None, requests=100)
    assert len(api.requests) <= 2


@pytest.mark.parametrize(("overrun_factor", "first_overrun_at"), [(2, 0.2), (4, 0.02), (10, 0.1)])
def test_ignored_max_tokens_stops_within_documented_bound(start_api, run_generation, overrun_factor, first_overrun_at):
    def respond(request):
        if api.bill < first_overrun_at:
            return build_valid_text(request)
        return MockCompletion("Yes." * request.max_tokens * overrun_factor, ignores_max_tokens=True)

    budget = 0.3
    api = start_api(respond, delay=0.05)
    with pytest.raises(PipelineError, match="max_tokens"):
        run_generation(api, budget, model="other", keep_going=True)
    assert api.bill <= budget + (overrun_factor - 2) * 0.2 * budget
    assert api.max_active_count <= 0.2 * budget / MIN_REQUEST_RESERVATION_USD
    if overrun_factor <= 4:
        assert api.bill <= budget


def test_slow_pilot_request_does_not_block_the_others(start_api, run_generation):
    release = threading.Event()

    def respond(request):
        if request.index == 10:
            release.set()
        return MockCompletion(build_valid_text(request), release=release if request.index == 0 else None)

    api = start_api(respond)
    summary = run_generation(api, 0.08, model="other", timeout=60)
    assert summary.replies == len(api.requests)  # the slow request did not time out
    assert 0.076 < api.bill <= 0.08
