"""Keys, prices and hours. No test here reaches a host other than its own loopback server."""

import time
from datetime import UTC, datetime

import pytest

from pipeline import Endpoint, Order
from pipeline.errors import PipelineError
from pipeline.generation.preview import preview
from pipeline.generation.pricing import DEEPSEEK_SCHEDULES, Price, PriceSchedule
from tests.support.mock_api import MockResponse

FLASH = DEEPSEEK_SCHEDULES["deepseek-flash"]
SECRET = "sk-0123456789abcdef"


def build_timestamp(day, hour, minute=0):
    return datetime(2027, 1, day, hour, minute, tzinfo=UTC).timestamp()  # the 4th is a Monday


def test_missing_key_error_names_variable_and_starter(monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with pytest.raises(PipelineError, match=r"(?s)DEEPSEEK_API_KEY.*--starter"):
        Endpoint().get_api_key()


@pytest.mark.parametrize(
    "host", ["api.deepseek.com.example.invalid", "example.invalid/api.deepseek.com", "localhost.invalid"]
)
def test_deepseek_key_is_not_sent_to_other_hosts(monkeypatch, host):
    monkeypatch.setenv("DEEPSEEK_API_KEY", SECRET)
    assert Endpoint().get_api_key() == SECRET
    with pytest.raises(PipelineError, match="--api-key-env"):
        Endpoint(f"https://{host}").get_api_key()
    with pytest.raises(PipelineError, match="DeepSeek only"):
        Endpoint(f"https://{host}", api_key_env="DEEPSEEK_API_KEY").get_api_key()


@pytest.mark.parametrize(
    "url", ["http://api.deepseek.com", f"http://me:{SECRET}@127.0.0.1", "127.0.0.1:80", "http://[", ""]
)
def test_unsafe_or_invalid_url_is_rejected(url):
    with pytest.raises(PipelineError, match="--base-url") as error:
        Endpoint(url)
    assert SECRET not in str(error.value)


def test_key_passed_as_variable_name_is_not_printed():
    with pytest.raises(PipelineError) as error:
        Endpoint("http://127.0.0.1", api_key_env=SECRET).get_api_key()
    assert SECRET not in str(error.value)


def test_loopback_receives_no_environment_secrets(start_api, run_generation, monkeypatch):
    for name in ("DEEPSEEK_API_KEY", "OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, SECRET)
    api = start_api()
    run_generation(api, 0.005)
    assert api.requests
    assert SECRET not in repr(api.requests)


def test_echoed_key_is_redacted(start_api, run_generation, monkeypatch, workspace):
    monkeypatch.setenv("OWN_KEY", f" {SECRET}\n")
    api = start_api(
        lambda request: (
            f"Hi.\n{SECRET}" if request.index == 0 else MockResponse(401, f'{{"error": "bad key {SECRET}"}}')
        )
    )
    with pytest.raises(PipelineError, match=r"bad key \[key\]"):
        run_generation(api, 1, api_key_env="OWN_KEY")
    assert api.requests[0].headers["authorization"] == f"Bearer {SECRET}"
    assert SECRET.encode() not in workspace.database.read_bytes()


def test_a_redirect_is_not_followed(start_api, run_generation):
    redirect_target = start_api()
    with pytest.raises(PipelineError, match="307"):
        run_generation(
            start_api(lambda _: MockResponse(307, headers={"location": f"{redirect_target.url}/chat/completions"}))
        )
    assert not redirect_target.requests


@pytest.mark.parametrize(
    "endpoint",
    [
        Endpoint("https://example.invalid/v1"),
        Endpoint(model="deepseek-next"),
        Endpoint("http://127.0.0.1", "deepseek-next"),
    ],
)
def test_unknown_price_is_rejected(endpoint):
    with pytest.raises(PipelineError, match="--price"):
        Order(10, endpoint=endpoint)


def test_free_server_requires_request_limit():
    with pytest.raises(PipelineError, match="--requests"):
        Order(endpoint=Endpoint("http://127.0.0.1", "local"))


@pytest.mark.parametrize("text", ["1,2", "a,b,c", "-1,0,1", "nan,1,1", "1,1,inf", ""])
def test_invalid_price_is_rejected(text):
    with pytest.raises(PipelineError, match="IN,CACHED,OUT"):
        Price.parse(text)


@pytest.mark.parametrize("budget", [None, -1, float("nan"), float("inf")])
def test_invalid_budget_is_rejected(budget):
    with pytest.raises(PipelineError, match="--budget"):
        Order(budget)


@pytest.mark.parametrize(
    ("now", "start"),
    [
        (build_timestamp(4, 0, 30), build_timestamp(4, 0, 30)),
        (build_timestamp(4, 0, 50), build_timestamp(4, 4)),  # it could end at peak
        (build_timestamp(4, 2), build_timestamp(4, 4)),
        (build_timestamp(4, 5), build_timestamp(4, 5)),
        (build_timestamp(8, 9, 59), build_timestamp(8, 10)),
        (build_timestamp(9, 2), build_timestamp(9, 2)),  # Saturday
    ],
)
def test_request_starts_only_if_timeout_ends_off_peak(now, start):
    assert FLASH.find_off_peak_start(now, 900) == start
    assert PriceSchedule.parse_flat("1,1,1").find_off_peak_start(now, 900) == now


def test_generate_waits_for_off_peak_and_logs_start_time(start_api, run_generation, monkeypatch, caplog):
    caplog.set_level("INFO", "pipeline")
    api = start_api()
    monkeypatch.setattr(
        time,
        "time",
        lambda: build_timestamp(4, 4) if "Waiting until 04:00 UTC" in caplog.text else build_timestamp(4, 2),
    )
    summary = run_generation(api, 0.01, price=None)
    assert "Waiting until" in caplog.text
    assert summary.spent_usd == pytest.approx(api.bill, abs=1e-7)


def test_now_option_pays_peak_price(start_api, run_generation, monkeypatch):
    api = start_api()
    api.prices = (0.3, 0.006, 1.2)
    monkeypatch.setattr(time, "time", lambda: build_timestamp(4, 2))
    assert run_generation(api, 0.03, price=None, now=True).spent_usd == pytest.approx(api.bill, abs=1e-7)
    assert 0.028 < api.bill <= 0.03


def test_dry_run_prints_first_prompt_without_side_effects(start_api, run_generation, cli, workspace):
    api = start_api()
    stdout = cli("generate", "--budget", 10, "--dry-run", "--base-url", api.url).stdout
    assert not api.requests
    assert not workspace.root.exists()
    plan = preview(workspace, Order(10, endpoint=Endpoint(api.url)))
    assert plan.to_spend_usd == pytest.approx(10)
    run_generation(api, 0.02, concurrency=1)
    assert api.requests[0].user == plan.user_prompt
    assert api.requests[0].user in stdout
