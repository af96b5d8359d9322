import json
from dataclasses import replace

import pytest

from pipeline.corpus.importer import import_files
from pipeline.errors import PipelineError
from pipeline.evaluation.metrics import compute_proportion
from pipeline.evaluation.scorecard import Scorecard, save_scorecard
from pipeline.report import charts, write_report
from pipeline.runs import ValidationPoint
from pipeline.store import ledger
from pipeline.store.connection import open_transaction

MARKUP = "<script>document.title='zorp'</script>"
HISTORY = (
    ValidationPoint("pretrain", step=10, tokens=1000, seconds=1, train_loss=5, val_loss=6),
    ValidationPoint("pretrain", step=100, tokens=2000, seconds=2, train_loss=2, val_loss=3),
    ValidationPoint("sft", step=150, tokens=3000, seconds=3, train_loss=0.2, val_loss=0.25),
)


def import_records(workspace, filename, records, filtered=True):
    path = workspace.root.parent / filename
    rows = [{"text": record} if isinstance(record, str) else {"dialogue": record} for record in records]
    path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    import_files(workspace, path, filtered)


def get_tick_positions(ticks):
    return {tick.label: tick.position for tick in ticks}


@pytest.fixture
def runs(workspace, add_run):
    """A run, one with the same corpus and twice the tokens per byte, and one with another corpus."""
    run = replace(add_run(), history=HISTORY, settings={"corpus": "a"}, val_bpb=0.125, finished=True)
    same_corpus_run = replace(run, directory=workspace.runs / "same-corpus", val_bpb=0.25, finished=False)
    other_corpus_run = replace(same_corpus_run, directory=workspace.runs / "other-corpus", settings={"corpus": "b"})
    return [run, same_corpus_run, other_corpus_run]


@pytest.fixture
def populated_workspace(workspace, runs):
    dialogues = [("Hello <b>you</b> &amp; me!", "Good morning."), ("I am tired.", "Go to bed.", "Why?", "It is late.")]
    import_records(workspace, "&lt;mine.jsonl", dialogues, filtered=False)
    import_records(workspace, "other.jsonl", [(f"Look {MARKUP}", "No.")])
    with open_transaction(workspace) as db:
        for request_id, kind, cost in ((1, "dialogues", 750_000_000), (2, "sentences", 250_000_000)):
            ledger.insert_reservations(db, [ledger.Reservation(request_id, "api", kind, "", [], cost, 0.0)])
            ledger.insert_responses(db, [ledger.Response(request_id, cost, cost // 2, "", "stop", output_tokens=1)])
    for run in runs:
        run.save()
    metrics = {"choice": compute_proportion("Reply choice", [1, 1, 1, 0], 0.1)}
    save_scorecard(runs[0], Scorecard(runs[0].name, 150, 0.25, MARKUP, False, 1.0, metrics))
    return workspace


def test_report_renders_in_a_browser(page, populated_workspace, tmp_path):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    url = write_report(populated_workspace, tmp_path / "report.html").as_uri()
    page.goto(url)
    expected_texts_by_section = {
        "cost": ["Dialogues $0.7500", "Sentence templates $0.2500", "50.0% of it"],
        "funnel": ["3 read, 2 kept", "Lost: off the list 1", "&lt;mine.jsonl 2"],
        "rejected": ["zorp 1"],
        "variety": ["100.0% distinct openers"],
        "training": [
            "validation 3.000",
            "validation 0.250",
            "SFT starts",
            "same-corpus",
            "Not overlaid: other-corpus.",
        ],
        "scorecard": ["Reply choice 75.0%", MARKUP],
        "samples": ["Hello <b>you</b> &amp; me!", "Good evening!"],
    }
    for section, expected_texts in expected_texts_by_section.items():
        section_text = " ".join(page.inner_text(f"#{section}").split())
        assert [text for text in expected_texts if text not in section_text] == [], section_text
    assert (page.locator("script, .dialogue b").count(), requested_urls) == (0, [url])
    bar_fraction = page.locator(".bar").first.evaluate("bar => bar.firstChild.getBBox().width / bar.clientWidth")
    assert bar_fraction == pytest.approx(0.75, abs=0.01)
    last_cell = page.locator("#scorecard td").last.bounding_box()
    assert last_cell["x"] + last_cell["width"] <= page.viewport_size["width"]
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_url(f"{url}#cost")


def test_loss_chart_is_to_scale_and_marks_the_stages():
    chart = charts.build_loss_chart([*HISTORY, ValidationPoint("sft", 151, 4000, 4, float("nan"), 1)])
    x_positions = get_tick_positions(chart.x_ticks)
    y_positions = get_tick_positions(chart.y_ticks)
    training, validation = chart.series
    assert training.points[1] == (x_positions["100"], y_positions["2"])
    assert validation.points[1] == (x_positions["100"], (y_positions["2"] + y_positions["4"]) / 2)
    assert y_positions["4"] < y_positions["2"]
    assert len(validation.points) == len(HISTORY)
    assert chart.markers == [(x_positions["100"], "sft")]


def test_comparison_chart_is_in_bits_per_byte_for_runs_of_one_corpus(runs):
    chart = charts.build_comparison_chart(runs)
    assert [series.label for series in chart.series] == [runs[0].name, "same-corpus"]
    x_positions = get_tick_positions(chart.x_ticks)
    y_positions = get_tick_positions(chart.y_ticks)
    assert chart.series[1].points[0] == (x_positions["1k"], y_positions["6"])
    assert chart.series[0].points[0] == (x_positions["1k"], (y_positions["2"] + y_positions["4"]) / 2)
    assert charts.build_comparison_chart([runs[0], runs[2]]) is None


def test_report_of_a_run_without_a_corpus(workspace, add_run, tmp_path):
    add_run(stage="pretrain")
    html = write_report(workspace, tmp_path / "report.html").read_text(encoding="utf-8")
    assert html.count("<blockquote") == 3
    assert "has not been scored" in html


def test_report_cli_works_before_training(cli, workspace, tmp_path):
    output_path = tmp_path / "new" / "report.html"
    with pytest.raises(PipelineError, match="nothing to report"):
        write_report(workspace, output_path)
    import_records(workspace, "text.jsonl", ["The sun is hot."])
    write_report(workspace, output_path)
    assert cli.json("report", "--out", output_path) == {"out": str(output_path)}
    assert "No model has been trained" in output_path.read_text(encoding="utf-8")
    with pytest.raises(PipelineError, match="not an earlier report"):
        write_report(workspace, workspace.database)
