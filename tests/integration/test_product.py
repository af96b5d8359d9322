"""The product as a whole: the demo, the starter corpus and the Python API."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from typer.main import get_command
from typer.testing import CliRunner

import pipeline
from pipeline.cli.main import app
from pipeline.cli.train import show_training_progress

ROOT = Path(__file__).parents[2]


def test_the_demo_runs_every_stage_and_leaves_a_model_to_chat_with(workspace, small_starter, cli):
    options = ["demo", "--preset", "tiny", "--minutes", "0.4", "--json", "--dir", str(workspace.root)]
    done = json.loads(CliRunner().invoke(app, options, catch_exceptions=False).stdout)
    assert (done["spent_usd"], done["tokens_per_usd"], done["stage"]) == (0, None, "sft")
    assert done["sentences"] > done["templates"] > 100
    history = pipeline.find_run(workspace).history
    assert history[-1].val_loss < history[0].val_loss
    assert len(cli("chat", stdin="Hello!\nI am tired.\n").stdout.splitlines()) == 2
    assert pipeline.add_starter(workspace).dialogues_kept == done["dialogues_kept"]


def test_every_name_of_the_api_loads_and_is_in_the_docs():
    docs = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    for name in pipeline.__all__:
        assert not isinstance(getattr(pipeline, name), type(sys))
        assert f"`{name}" in docs, name


def test_help_needs_no_heavy_library():
    heavy = "{'torch', 'duckdb', 'openai', 'numpy', 'pydantic', 'tokenizers', 'fastapi'}"
    script = f"import sys, pipeline.cli.main; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == "set()"


def test_every_commands_help_has_an_example():
    commands = list(get_command(app).commands.values())
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert "Example" in command.help, command.name


def test_help_lists_the_commands_in_the_order_of_the_work(cli):
    listed = re.findall(r"^\W ([a-z-]+)  ", cli("--help").stdout, re.MULTILINE)
    order = ["demo", "generate", "status", "audit-vocab", "train", "chat"]
    assert [name for name in listed if name in order] == order


def test_output_is_utf8_whatever_the_platforms_encoding(cli, tmp_path):
    (tmp_path / "essay.txt").write_text("I like 안녕.", encoding="utf-8")
    assert "안녕" in cli("audit-vocab", tmp_path / "essay.txt", env={"PYTHONIOENCODING": "cp1252"}).stdout


def test_the_time_left_goes_by_the_pace_of_training_alone(monkeypatch, capsys):
    monkeypatch.setattr("pipeline.cli.output.PROGRESS_LOG_SECONDS", -1)
    with show_training_progress() as on_step:
        for step, done, seconds in [(1, 0.1, 200), (2, 0.2, 210)]:
            on_step(SimpleNamespace(stage="pretrain", step=step, done=done, seconds=seconds, loss=1, val_loss=None))
    assert capsys.readouterr().err.endswith("0:01:20 left\n")
