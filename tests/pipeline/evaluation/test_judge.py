import re

import pytest

from pipeline import Endpoint, Order, generate, status
from pipeline.errors import PipelineError
from pipeline.evaluation.judge import Judge, judge_items
from pipeline.evaluation.labels import load_labels, load_rubric
from pipeline.evaluation.ssa import CONTROL_REPLY, find_unlabelled, load_chats, score_ssa
from tests.support.mock_api import PRICE, MockApi, build_error_response, build_valid_text

CHATS = load_chats("tuning", 60)
REPLIES = ["Wrong." if index % 3 else "Specific." for index in range(len(CHATS))]
LABELS = {"Wrong.": 0, CONTROL_REPLY: 1}


def respond_with_labels(request):
    replies = re.findall(r"^(\d+)\. Bot: (.*)$", request.user, re.MULTILINE)
    return "\n".join(f"{number}: {LABELS.get(reply, 2)}" for number, reply in replies)


@pytest.fixture
def run_judge(workspace, monkeypatch):
    monkeypatch.setattr("pipeline.generation.concurrency.INITIAL_BACKOFF_SECONDS", 0.001)

    def run(api, budget=None, model="deepseek-flash", price=PRICE):
        items = find_unlabelled(workspace, CHATS, [REPLIES])
        return judge_items(workspace, items, Judge(Endpoint(api.url, model, price), budget))

    return run


def test_judge_labels_once_and_its_cost_is_in_the_ledger(workspace, run_judge):
    with MockApi(respond_with_labels) as api:
        assert (run_judge(api), run_judge(api)) == (120, 0)
    assert len(api.requests) == 4
    assert all(load_rubric() in request.system for request in api.requests)
    metrics = score_ssa(workspace, CHATS, REPLIES)
    assert (metrics["ssa"].value, metrics["ssa_control"].value) == pytest.approx((1 / 3, 0.5))
    assert {record.labeller for record in load_labels(workspace).values()} == {"deepseek-flash"}
    summary = status(workspace)
    assert summary.spent_usd == summary.spent_by_kind["judge"] == pytest.approx(api.bill, abs=1e-8)
    assert summary.dialogues_kept == summary.dialogues_rejected == 0


def test_judge_budget_is_cumulative(run_judge, caplog):
    with MockApi(respond_with_labels) as api:
        assert 0 < run_judge(api, budget=0.0012) < 120
        assert "Raise --budget" in caplog.text
        assert run_judge(api, budget=api.bill) == 0
        assert api.bill <= 0.0012
        assert run_judge(api, budget=0.01) > 0


def test_judge_and_generate_have_separate_budgets(workspace, run_judge):
    with MockApi(respond_with_labels) as judge_api, MockApi(build_valid_text) as api:
        judge_api.prices = (10, 10, 10)
        run_judge(judge_api, budget=0.05, price="10,10,10")
        assert judge_api.bill > 0.01
        endpoint = Endpoint(api.url, price=PRICE)
        summary = generate(workspace, Order(0.01, requests=1, endpoint=endpoint, only="dialogues"))
        assert len(api.requests) == 1
    assert summary.spent_usd == pytest.approx(judge_api.bill + api.bill, abs=1e-8)


def test_generation_cost_does_not_count_toward_the_judge_budget(workspace, run_judge):
    with MockApi(build_valid_text) as api, MockApi(respond_with_labels) as judge_api:
        generate(workspace, Order(0.02, endpoint=Endpoint(api.url, price=PRICE), only="dialogues"))
        assert api.bill > 0.005
        assert run_judge(judge_api, budget=0.005) == 120


def test_failed_requests_and_skipped_replies_are_retried(run_judge):
    def respond(request):
        if request.index == 0:
            return build_error_response(503, "Busy")
        lines = respond_with_labels(request).splitlines()
        return "<think>1: 2\n2: 2</think>Labels:\n" + "\n".join(f"- **{line}**" for line in lines[len(lines) // 10 :])

    with MockApi(respond) as api:
        assert run_judge(api, model="local", price=None) == 120


def test_judge_that_gives_no_labels_is_stopped(workspace, run_judge):
    with MockApi(lambda request: "I would rather not.") as api, pytest.raises(PipelineError, match="no labels"):
        run_judge(api)
    assert len(api.requests) <= 7
    assert status(workspace).spent_usd == pytest.approx(api.bill, abs=1e-8)


def test_missing_key_suggests_the_sheet(monkeypatch):
    monkeypatch.delenv("JUDGE_KEY", raising=False)
    with pytest.raises(PipelineError, match=r"set JUDGE_KEY\.\n.*--write-sheet"):
        Judge(Endpoint("http://127.0.0.1:1/v1", api_key_env="JUDGE_KEY"))


def test_eval_cli_judges_and_status_shows_the_cost(cli, add_run):
    add_run()
    with MockApi(respond_with_labels) as api:
        output = cli.json("eval", "--short", "--judge", "--base-url", api.url, "--price", PRICE)
    assert [output[key]["value"] for key in ("ssa", "ssa_bare", "ssa_control")] == [1, 1, 0.5]
    assert list(output["about"]["labellers"]) == ["deepseek-flash"]
    assert f"${api.bill:.4f} of it on eval --judge" in cli("status").stdout
