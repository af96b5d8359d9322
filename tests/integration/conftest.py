"""Fixtures of the format snapshots. They use only the CLI and the documented Python API."""

import json
from itertools import product
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from pipeline.cli.main import app
from tests.support.mock_api import PRICE, MockApi

NOUNS = ("book", "hat", "bag", "key", "cup", "phone", "coat", "pen", "box", "chair")
LOCATIONS = ("kitchen", "garden", "office", "car", "park", "school", "shop", "station")
OUT_OF_VOCABULARY_DIALOGUE = "Where is my zither?\nIt is in the zither room."


def invoke_json(workspace_directory, *arguments):
    """Run a command in this process, and return its `--json` output."""
    directory_option = ["--dir", workspace_directory] if workspace_directory else []
    command = [str(argument) for argument in (*arguments, *directory_option, "--json")]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def respond_with_fixed_text(call):
    if "sentence templates" in call.system:
        return "I like {season} more than {weekday}.\nWe met on a {weekday} in {season}."
    if "dialogue templates" in call.system:
        return "I am free on {weekday}.\nThen we can meet on {weekday}."
    return f"Is the bank open?\nYes, until five.\n\n{OUT_OF_VOCABULARY_DIALOGUE}"


@pytest.fixture(scope="session")
def run_json():
    return invoke_json


@pytest.fixture(scope="session")
def assert_has_keys():
    """A function that checks for space-separated released keys. Further keys are allowed."""

    def check_keys(actual_keys, released_keys):
        assert set(released_keys.split()) <= set(actual_keys)

    return check_keys


@pytest.fixture(scope="session")
def trained_workspace(tmp_path_factory):
    """A workspace with generated and imported text and one run, with the output of each command."""
    root = tmp_path_factory.mktemp("formats")
    directory = root / "workspace"
    dialogues_path = root / "dialogues.jsonl"
    with dialogues_path.open("w") as file:
        for noun, location in product(NOUNS, LOCATIONS):
            turns = [f"Is my {noun} in the {location}?", f"No {noun} was in the {location} today."]
            print(json.dumps({"dialog": turns}), file=file)
        print(json.dumps({"dialog": ["Is it a zither?", "No zither is here."]}), file=file)
    passage_path = root / "passage.txt"
    passage_path.write_text("The shop opens at nine. We walk there in the morning.")

    outputs = {}
    with MockApi(respond_with_fixed_text) as api:
        command = ["generate", "--budget", 1, "--base-url", api.url, "--price", PRICE, "--keep-going"]
        invoke_json(directory, *command, "--only", "templates", "--requests", 4)
        outputs["generate"] = invoke_json(directory, *command, "--only", "dialogues", "--requests", 7)
    outputs["import"] = invoke_json(directory, "import", dialogues_path, passage_path)
    outputs["train"] = invoke_json(directory, "train", "--preset", "tiny", "--steps", 4, "--device", "cpu")
    outputs["eval"] = invoke_json(directory, "eval", "--short")
    return SimpleNamespace(root=root, directory=directory, run_directory=directory / "runs" / "tiny", outputs=outputs)
