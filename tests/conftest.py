import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

from pipeline.workspace import Workspace

ROOT = Path(__file__).parent.parent

pytest_plugins = ["tests.support.models", "tests.support.pdf", "tests.support.server"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


class Cli:
    """Runs the real command in a subprocess, on one workspace."""

    def __init__(self, workspace):
        self.workspace = workspace

    def _build_process_options(self, args, env):
        inherited = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        overrides = {"PIPELINE_DIR": str(self.workspace.root), "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
        return {
            "args": [sys.executable, "-m", "pipeline", *map(str, args)],
            "env": inherited | overrides | (env or {}),
            "encoding": "utf-8",
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }

    def __call__(self, *args, stdin="", env=None, ok=True):
        result = subprocess.run(**self._build_process_options(args, env), input=stdin, timeout=280, check=False)
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode == 0) == ok, result.stderr
        return result

    def start(self, *args, env=None):
        return subprocess.Popen(**self._build_process_options(args, env), stdin=subprocess.DEVNULL)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def cli(workspace):
    return Cli(workspace)


@pytest.fixture
def small_starter(tmp_path, monkeypatch):
    """Reduces the starter to the first responses of each kind, in this process."""
    from pipeline import starter

    for path in starter.STARTER_DIRECTORY.glob("*/*-1.txt"):
        records = path.read_text("utf-8").split(starter.PROMPT_MARKER)[: 4 if "dialogues" in path.name else 2]
        copy = tmp_path / "starter" / path.parent.name / path.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(starter.PROMPT_MARKER.join(records), "utf-8")
    monkeypatch.setattr(starter, "STARTER_DIRECTORY", tmp_path / "starter")


@pytest.fixture
def v1_workspace(workspace, tmp_path, monkeypatch):
    """The format-1 workspace of test_format_compatibility.py. Beside it are `backup/` and `expected.json`."""
    from model.config import PRESETS, Config

    with tarfile.open(ROOT / "tests" / "fixtures" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setitem(PRESETS, "mini", Config(layers=1, width=16, heads=2, mlp=32, vocab_size=300, context=64))
    return workspace
