import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pipeline import Workspace, compare, import_files
from pipeline.errors import PipelineError
from pipeline.evaluation.ssa import CONTROL_REPLY
from tests.support.evaluation import DIALOGUES, fill_sheet, write_dialogues

EVALUATION_PAGE = Path(__file__).parents[3] / "docs" / "evaluation.md"

pytestmark = pytest.mark.usefixtures("fast_sampling")


@pytest.fixture
def copy_run(add_run, checkpoint):
    def copy(directory, saved_checkpoint=checkpoint):
        run = replace(add_run(), directory=directory)
        saved_checkpoint.save(run.checkpoint)
        run.save()
        return directory

    return copy


def test_compare_cli_shows_no_difference_between_identical_runs(cli, workspace, copy_run, dialogue_file):
    copy_run(workspace.runs / "twin")
    arguments = ("compare", "learnt", "twin", "--short", "--dialogues", dialogue_file)
    output = cli.json(*arguments)
    assert list(output["runs"]) == ["learnt", "twin"]
    assert output["runs"]["twin"]["bits_per_byte"] == output["runs"]["learnt"]["bits_per_byte"]
    assert list(output["differences"]["twin"].values()) == [{"value": 0, "low": 0, "high": 0}] * 8
    assert [len(set(sample["replies"].values())) for sample in output["samples"]] == [1] * 8
    assert "+0.000 to +0.000" in cli(*arguments).stdout


def test_compare_detects_an_untrained_run(workspace, copy_run, untrained_checkpoint):
    copy_run(workspace.runs / "untrained", untrained_checkpoint)
    comparison = compare(workspace, ["learnt", "untrained"], short=True)
    assert comparison.differences["untrained"]["ends_by_itself"].high < 0


def test_items_are_held_out_from_the_workspace_of_every_run(workspace, copy_run, dialogue_file, tmp_path):
    other_workspace = Workspace(tmp_path / "other")
    import_files(other_workspace, write_dialogues(tmp_path / "half.txt", DIALOGUES[:20]))
    other_run = copy_run(other_workspace.runs / "other")
    comparison = compare(workspace, ["learnt", other_run], dialogues=dialogue_file, short=True)
    [item_count] = {scorecard.metrics["bits_per_byte"].item_count for scorecard in comparison.scorecards.values()}
    assert 20 <= item_count < 25
    with pytest.raises(PipelineError, match="in no workspace"):
        compare(workspace, ["learnt", shutil.copytree(other_run, tmp_path / "loose")])


def test_chat_model_and_text_model_are_both_scored_on_text(workspace, copy_run, checkpoint, tmp_path):
    copy_run(workspace.runs / "text", replace(checkpoint, stage="pretrain"))
    (tmp_path / "text.md").write_text("\n\n".join(f"{' '.join(turns)} " * 9 for turns in DIALOGUES * 3), "utf-8")
    import_files(workspace, tmp_path / "text.md")
    differences = compare(workspace, ["learnt", "text"]).differences["text"]
    assert {key: difference.value for key, difference in differences.items()} == {"bits_per_byte": 0}


def test_one_sheet_labels_all_runs(workspace, copy_run, tmp_path):
    copy_run(workspace.runs / "twin")
    sheet_path = tmp_path / "sheet.csv"
    compare(workspace, ["learnt", "twin"], short=True, write_sheet=sheet_path)
    assert fill_sheet(sheet_path, lambda reply: int(reply == CONTROL_REPLY)) <= 300
    comparison = compare(workspace, ["learnt", "twin"], short=True, read_sheet=sheet_path)
    assert [scorecard.metrics["ssa"].value for scorecard in comparison.scorecards.values()] == [0, 0]


@pytest.mark.parametrize("runs", ["learnt", ["learnt"], ["learnt", "learnt"]])
def test_compare_requires_two_different_runs(workspace, runs):
    with pytest.raises(PipelineError, match="two or more different runs"):
        compare(workspace, runs)


def test_documented_recipe_runs(workspace, copy_run, untrained_checkpoint, dialogue_file, monkeypatch, capsys):
    copy_run(workspace.runs / "small", untrained_checkpoint)
    copy_run(workspace.runs / "16m")
    monkeypatch.chdir(dialogue_file.parent)
    monkeypatch.setenv("PIPELINE_DIR", str(workspace.root))
    [code] = re.findall(
        r"```python\n(from pipeline import Workspace, compare.*?)```", EVALUATION_PAGE.read_text(), re.S
    )
    exec(code, {})
    assert re.match(r"[+-]\d+\.\d{3} bits per byte \([+-]\d", capsys.readouterr().out)
