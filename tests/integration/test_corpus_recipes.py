"""Runs the corpus recipes of docs/recipes.md as they are written."""

import json
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import pipeline
from pipeline.cli.main import app
from vocab import bundled

RECIPES = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text("utf-8")


def read_commands(heading):
    block = re.search(rf"## {heading}\n\n```\n(.*?)```", RECIPES, re.DOTALL)[1]
    return [arguments[1:] for line in block.splitlines() if (arguments := shlex.split(line, comments=True))]


def run_command(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def import_dialogues(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIPELINE_DIR", str(workspace.root))
    dialogues = [["Where is the station?", "Turn left."], ["Is it a zither?", "Yes."]]
    Path("own.jsonl").write_text("\n".join(json.dumps({"dialog": turns}) for turns in dialogues))
    pipeline.import_files(workspace, "own.jsonl")


def test_oxford_recipe(workspace, oxford_directory):
    outputs = [run_command(command) for command in read_commands("The Oxford 5000")]
    assert pipeline.wordlist(workspace).rejected("wander abolish") == ["abolish"]
    assert "station" in outputs[-1]


def test_textbook_recipe(workspace):
    Path("textbook.txt").write_text("\n".join(bundled().headwords))
    outputs = [run_command(command) for command in read_commands("Only the words of a textbook")]
    assert pipeline.status(workspace).headwords == 800
    assert "kept dialogue tokens" in outputs[-1]


def test_approval_recipe():
    approve_output, revoke_output = map(run_command, read_commands("Trying a word"))
    assert "1 -> 2" in approve_output
    assert "2 -> 1" in revoke_output


def test_drop_recipe(workspace):
    commands = read_commands("Dropping bad dialogues")
    run_command(commands[0])
    dialogue_id = run_command(commands[1]).split()[0]
    outputs = [run_command([dialogue_id if word == "ID" else word for word in command]) for command in commands[2:]]
    assert f"{dialogue_id}  dropped" in outputs[1]
    assert pipeline.status(workspace).dialogues_kept == 1


def test_correction_recipe():
    export_command, import_command, list_command = read_commands("Correcting dialogues")
    run_command(export_command)
    path = Path("dialogues.jsonl")
    path.write_text(path.read_text().replace("left", "right"))
    assert "Updated" in run_command(import_command)
    assert "Turn right." in run_command(list_command)


def test_dataset_recipe(workspace, small_starter):
    pipeline.add_starter(workspace)
    outputs = [run_command(command) for command in read_commands("Publishing a dataset without the starter")]
    assert "Wrote 1 rows" in outputs[-1]
    assert "starter" not in Path("my-dataset/README.md").read_text()
