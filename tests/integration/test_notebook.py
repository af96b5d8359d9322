"""The Colab notebook's cells, with a mock of `google.colab` and a loopback server for the API."""

import ast
import json
import random
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from benchmarks.repair_rate import load_dialogues
from tests.support.mock_api import PRICE, MockApi

PROJECT_ROOT = Path(__file__).parents[2]
NOTEBOOK = json.loads((PROJECT_ROOT / "notebooks" / "colab.ipynb").read_bytes())
CODE_CELLS = {cell["id"]: "".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"}
API_KEY = "sk-not-a-real-key"


@pytest.fixture
def start_runtime(tmp_path, monkeypatch):
    """A function that runs the cells of settings and function definitions, and returns their namespace."""
    monkeypatch.setenv("MPLBACKEND", "template")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "")
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_ROOT))
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)

    def start(api_key=None, answers=(), **overrides):
        get_secret = Mock(return_value=api_key, side_effect=None if api_key else KeyError)
        userdata = SimpleNamespace(get=get_secret, SecretNotFoundError=KeyError, NotebookAccessError=PermissionError)
        monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(drive=Mock(), userdata=userdata))
        namespace = {"input": Mock(side_effect=answers)}
        run_cells(namespace, "settings", "functions")
        namespace["DRIVE_DIRECTORY"] = tmp_path / "drive"
        namespace["WORKSPACE_DIRECTORY"] = tmp_path / "workspace"
        namespace["VENV_PYTHON"] = Path(sys.executable)
        namespace.update(overrides)
        return namespace

    return start


def run_cells(namespace, *cell_ids):
    for cell_id in cell_ids:
        exec(CODE_CELLS[cell_id], namespace)


def mock_pipeline(reply_count=0, wait_seconds=0, request_count=10):
    plan = {"requests": request_count, "minutes": 5, "starts_in_seconds": wait_seconds}
    query_pipeline = Mock(return_value={"replies": reply_count, "plan": plan})
    return {"query_pipeline": query_pipeline, "run_pipeline": Mock(), "sync_backup": Mock()}


def test_cells_parse_on_colab_python():
    for source in CODE_CELLS.values():
        assert ast.parse(source, feature_version=(3, 13)).body


def test_install_cell_creates_python_315_environment(start_runtime, tmp_path):
    venv_python = tmp_path / "venv" / "bin" / "python"
    runtime = start_runtime(run_command=Mock(), VENV_PYTHON=venv_python, PROJECT="project")
    run_cells(runtime, "install")
    assert [call.args[2:] for call in runtime["run_command"].call_args_list] == [
        ("pip", "install", "--quiet", "--upgrade", "uv"),
        ("uv", "venv", "--python", "3.15", tmp_path / "venv"),
        ("uv", "pip", "install", "--python", venv_python, "--torch-backend=auto", "project"),
    ]


@pytest.mark.parametrize(
    ("api_key", "add_starter", "reply_count", "expect_starter"),
    [(API_KEY, False, 0, False), (API_KEY, True, 0, True), (None, False, 0, True), (None, False, 5, False)],
)
def test_starter_is_added_only_on_request_or_without_key(
    start_runtime, api_key, add_starter, reply_count, expect_starter
):
    runtime = start_runtime(api_key, ADD_STARTER=add_starter, **mock_pipeline(reply_count=reply_count))
    run_cells(runtime, "generate")
    commands = [call.args for call in runtime["run_pipeline"].call_args_list]
    assert (("generate", "--starter") in commands) == expect_starter
    assert any("--budget" in command for command in commands) == bool(api_key)


@pytest.mark.parametrize(
    ("wait_seconds", "request_count", "answers", "expected_now_flags"),
    [
        (0, 10, [], [True]),
        (7200, 10, ["", "Now"], [True]),
        (7200, 10, ["wait"], [False]),
        (7200, 10, ["skip"], []),
        (7200, 0, [], []),
    ],
)
def test_off_peak_wait_requires_consent(start_runtime, wait_seconds, request_count, answers, expected_now_flags):
    runtime = start_runtime(API_KEY, answers, **mock_pipeline(wait_seconds=wait_seconds, request_count=request_count))
    run_cells(runtime, "generate")
    assert runtime["input"].call_count == len(answers)
    assert ["--now" in call.args for call in runtime["run_pipeline"].call_args_list] == expected_now_flags


def test_runs_are_copied_at_intervals_and_on_interrupt(start_runtime, tmp_path):
    local_run = tmp_path / "workspace" / "runs" / "16m"
    drive_state = tmp_path / "drive" / "runs" / "16m" / "resume.safetensors"
    clock = Mock(return_value=0)
    copied_minutes = set()

    def train_until_interrupted(*arguments, on_line):
        local_run.mkdir(parents=True)
        (local_run / "run.json").write_text('{"finished": false}')
        for minute in range(1, 71):
            clock.return_value = 60 * minute
            (local_run / "resume.safetensors").write_text("x" * minute)
            on_line()
            if drive_state.exists():
                copied_minutes.add(len(drive_state.read_text()))
        raise KeyboardInterrupt

    runtime = start_runtime(run_pipeline=train_until_interrupted, time=SimpleNamespace(monotonic=clock))
    with pytest.raises(KeyboardInterrupt):
        run_cells(runtime, "train")
    assert copied_minutes == {30, 60}
    assert len(drive_state.read_text()) == 70
    runtime["drive"].flush_and_unmount.assert_called_once()

    shutil.rmtree(tmp_path / "workspace")
    runtime["restore_runs"]()
    assert len((local_run / "resume.safetensors").read_text()) == 70

    (local_run / "run.json").write_text('{"finished": true}')
    (local_run / "resume.safetensors").unlink()
    runtime["save_runs"]()
    assert [path.name for path in drive_state.parent.iterdir()] == ["run.json"]


def test_failed_command_stops_the_notebook(start_runtime, capsys):
    with pytest.raises(RuntimeError, match="status 2"):
        start_runtime()["run_pipeline"]("status", "--unknown-option")
    assert "--unknown-option" in capsys.readouterr().out


def test_new_runtime_restores_spend_and_run(start_runtime, tmp_path, capsys):
    turns = [turn for dialogue in load_dialogues(None) for turn in dialogue]
    rng = random.Random(0)

    def respond(call):
        return "\n\n".join("\n".join(rng.sample(turns, turn_count)) for turn_count in call.line_counts)

    settings = {"PRESET": "tiny", "TRAINING_MINUTES": 0.05}
    with MockApi(respond) as api:
        options = ["--base-url", api.url, "--price", PRICE, "--requests", 4, "--only", "dialogues", "--keep-going"]
        first_runtime = start_runtime(API_KEY, ["Hello!", ""], GENERATE_OPTIONS=options, **settings)
        run_cells(first_runtime, "generate", "audit", "train", "plot", "chat")
    first_status = first_runtime["query_pipeline"]("status")
    assert list(first_status["sources"]) == ["api"]
    assert "\nbot: " in capsys.readouterr().out

    shutil.rmtree(tmp_path / "workspace")
    second_runtime = start_runtime(**settings)
    run_cells(second_runtime, "generate", "train")
    second_status = second_runtime["query_pipeline"]("status")
    assert second_status["spent_usd"] == first_status["spent_usd"] > 0
    [first_run] = first_status["runs"]
    [second_run] = second_status["runs"]
    assert (second_run["name"], second_run["val_loss"]) == (first_run["name"], first_run["val_loss"])
