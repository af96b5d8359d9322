"""Price changes and outages, checked against the mock server's own bill."""

import pytest

from pipeline import PipelineError, status
from tests.support.mock_api import (
    CONNECTION_RESET,
    OFF_PEAK_PRICES,
    MockCompletion,
    MockResponse,
    build_valid_text,
)

DOUBLED_PRICES = tuple(2 * price for price in OFF_PEAK_PRICES)


@pytest.mark.parametrize("balance_lag", [0, 2])
def test_doubled_prices_stay_within_budget_across_runs(start_api, run_generation, workspace, balance_lag):
    api = start_api(balance_lag=balance_lag)
    api.prices = DOUBLED_PRICES
    with pytest.raises(PipelineError, match=r"(?s)balance fell.*--price"):
        run_generation(api, 0.2, keep_going=True)
    assert api.bill <= 0.2
    assert status(workspace).spent_usd == pytest.approx(api.bill, abs=0.01)
    run_generation(api, 0.2, price="0.3,0.006,1.2")
    assert api.bill <= 0.21  # the balance is rounded to cents


def test_price_increase_after_the_price_check_stops_generation(start_api, run_generation):
    def respond(request):
        if api.bill > 0.22:
            api.prices = tuple(4 * price for price in OFF_PEAK_PRICES)
        return build_valid_text(request)

    api = start_api(respond, delay=0.05)
    with pytest.raises(PipelineError, match="balance fell"):
        run_generation(api, 0.4, keep_going=True, concurrency=2)
    assert api.bill <= 0.4


def test_late_charges_of_previous_run_are_not_a_price_increase(start_api, run_generation):
    api = start_api(balance_lag=1000)
    run_generation(api, 0.055)

    def respond(request):
        api.balance_lag = 0
        return build_valid_text(request)

    api.responder = respond
    assert run_generation(api, 0.08).spent_usd == pytest.approx(api.bill, abs=1e-7)


def test_balance_check_can_be_disabled_for_shared_account(start_api, run_generation):
    api = start_api()
    api.prices = tuple(10 * price for price in OFF_PEAK_PRICES)
    assert run_generation(api, 0.02, check_balance=False).spent_usd > 0.019


@pytest.mark.parametrize("failure", [MockResponse(502), CONNECTION_RESET], ids=["502", "reset"])
def test_unbilled_outage_loses_under_5_percent(start_api, run_generation, failure):
    failed_requests = []
    probes = []

    def respond(request):
        is_probe = len(request.line_counts) == 1
        has_recovered = len(probes) == 5 and (is_probe or len(failed_requests) >= 3)
        if request.index < 6 or has_recovered:
            return build_valid_text(request)
        (probes if is_probe else failed_requests).append(request)
        return failure

    api = start_api(respond, balance_lag=0.5)
    api.prices = (0.75, 0.015, 3.0)  # fewer requests per dollar
    summary = run_generation(api, 1, price="0.75,0.015,3")
    assert len(probes) == 5
    assert 3 <= len(failed_requests) <= 6  # from 10% of the budget to the in-flight limit
    assert 0.95 < api.bill <= summary.spent_usd <= 1


@pytest.mark.parametrize("balance_lag", [0, 1000])
def test_billed_failures_are_not_released(start_api, run_generation, balance_lag):
    def respond(request):
        if 4 <= request.index < 9:
            return MockCompletion("Yes." * request.max_tokens, fault="502")
        return build_valid_text(request)

    api = start_api(respond, balance_lag=balance_lag)
    summary = run_generation(api, 0.15)
    assert api.bill <= summary.spent_usd <= 0.15
