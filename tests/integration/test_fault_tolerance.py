"""A full disk, Ctrl-C and damaged files: a short message each time, and the earlier state is intact."""

import errno
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest

import pipeline
from model.atomic_io import write_files_atomically, write_text_atomically
from pipeline import ModelError, PipelineError
from pipeline.cli import main
from pipeline.cli.chat_commands import handle_line
from pipeline.errors import format_error
from pipeline.store import vocabulary
from pipeline.store.connection import open_read_only, open_transaction


@contextmanager
def limit_file_size(size):
    """No file can grow beyond `size` bytes."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def expect_error(*parts):
    with pytest.raises((PipelineError, ModelError, OSError)) as caught:
        yield
    message = format_error(caught.value)
    assert all(part in message for part in parts), message
    assert message.count("\n") <= 1 and ".draft" not in message, message


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("size", [0, 20_000, 100_000])
def test_full_disk_leaves_no_partial_store(workspace, size):
    with expect_error("corpus.duckdb", "free space"), limit_file_size(size):
        pipeline.approve(workspace, ["zorb"])
    assert {path.suffix for path in workspace.root.iterdir()} <= {".lock"}


def test_full_disk_leaves_store_unchanged(v1_workspace):
    before = pipeline.status(v1_workspace)
    with expect_error("corpus.duckdb", "free space"), limit_file_size(5000):
        pipeline.approve(v1_workspace, ["gazebo"])
    assert pipeline.status(v1_workspace) == before


@pytest.mark.parametrize("format", ["hf", "gguf", "jsonl", "parquet"])
def test_full_disk_preserves_earlier_export(v1_workspace, tmp_path, format):
    def export(directory, new):
        if format in ("hf", "gguf"):
            pipeline.export_model(v1_workspace, directory / "out", format, "finished" if new else "stopped")
        else:
            pipeline.export_data(v1_workspace, directory / "out", format, "dialogues" if new else "passages")

    export(tmp_path / "new", True)
    largest = max(len(content or "") for content in read_tree(tmp_path / "new").values())
    export(tmp_path / "old", False)
    before = read_tree(tmp_path / "old")
    for size in (largest // 2, largest - 1):
        with expect_error(str(tmp_path / "old"), "free space"), limit_file_size(size):
            export(tmp_path / "old", True)
        assert read_tree(tmp_path / "old") == before


def test_note_write_error_does_not_end_chat(v1_workspace):
    chat = pipeline.Chat(pipeline.Bot.load(v1_workspace), notes_file=v1_workspace.root / "memory.txt")
    with limit_file_size(20):
        output = "".join(handle_line(chat, "/remember I like tea"))
    assert "memory.txt" in output and "free space" in output
    assert chat.notes == ["My name is Anna."]


def test_cli_adds_hint_to_os_error(monkeypatch, capsys):
    def fail(**_):
        raise OSError(errno.ENOSPC, "No space left on device", "report.html")

    monkeypatch.setattr(main, "app", fail)
    monkeypatch.setattr(main.gc, "set_threshold", lambda _: None)
    monkeypatch.setattr(main, "configure_logging", lambda: None)
    monkeypatch.setattr(main, "forward_termination_signals", lambda: None)
    with pytest.raises(SystemExit, match="1"):
        main.main()
    assert capsys.readouterr().err.startswith("Error: report.html: No space left on device. Check the free space")


def test_write_deletes_temporary_files_of_killed_process(tmp_path):
    script = """
import os, pathlib, sys
from model.atomic_io import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as path:
    path.with_name(".tmp-of-a-library").write_bytes(b"half")
    os._exit(9)
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "weights"], cwd=Path(__file__).parents[1])
    assert result.returncode == 9 and any(tmp_path.iterdir())
    write_text_atomically(tmp_path / "weights", "intact")
    assert read_tree(tmp_path) == {tmp_path / "weights": b"intact"}


def test_interrupted_multi_file_write_never_mixes_versions(tmp_path, monkeypatch):
    def write(text):
        with write_files_atomically(tmp_path, ["config", "weights"]) as directory:
            (directory / "config").write_bytes(text)
            (directory / "weights").write_bytes(text)

    write(b"old")
    moves = iter([os.replace, lambda *_: sys.exit()])
    monkeypatch.setattr(type(tmp_path), "replace", lambda *paths: next(moves)(*paths))
    with pytest.raises(SystemExit):
        write(b"new")
    assert read_tree(tmp_path) == {tmp_path / "config": b"new"}


def test_write_retries_while_file_is_open(tmp_path, monkeypatch):
    def raise_permission_error(*_):
        monkeypatch.undo()
        raise PermissionError

    monkeypatch.setattr(type(tmp_path), "replace", raise_permission_error)
    write_text_atomically(tmp_path / "weights", "new")
    assert read_tree(tmp_path) == {tmp_path / "weights": b"new"}


def test_interrupted_query_raises_keyboard_interrupt(v1_workspace):
    with pytest.raises(KeyboardInterrupt), open_transaction(v1_workspace) as db:
        vocabulary.add_approvals(db, ["zorb"])
        raise RuntimeError("Query interrupted")  # DuckDB's form of KeyboardInterrupt
    with open_read_only(v1_workspace) as db:
        assert vocabulary.get_approvals(db) == ["tuba"]


@pytest.mark.parametrize("damage", ["empty", "header only", "half", "overwritten", "no database"])
def test_corrupt_store_is_rejected(v1_workspace, damage):
    intact = v1_workspace.database.read_bytes()
    damaged = {
        "empty": b"",
        "header only": intact[:5000],
        "half": intact[: len(intact) // 2],
        "overwritten": intact[:12_288] + b"x" * (len(intact) - 12_288),
        "no database": b"Some notes of mine.\n" * 1000,
    }[damage]
    v1_workspace.database.write_bytes(damaged)
    for operation in (pipeline.status, lambda ws: pipeline.approve(ws, ["gazebo"])):
        with expect_error("corpus.duckdb", "damaged"):
            operation(v1_workspace)


def test_orphaned_wal_is_reported(v1_workspace):
    v1_workspace.database.unlink()
    with expect_error("corpus.duckdb.wal"):
        pipeline.approve(v1_workspace, ["gazebo"])
    assert not v1_workspace.database.exists()


def test_newer_store_is_rejected_and_unchanged(v1_workspace):
    with duckdb.connect(v1_workspace.database) as connection:
        connection.execute("UPDATE settings SET value = '99' WHERE name = 'format'; DROP TABLE approvals")
    before = v1_workspace.database.read_bytes()
    for operation in (pipeline.status, pipeline.add_starter, lambda ws: pipeline.train(ws, "mini")):
        with expect_error("format 99", "Upgrade"):
            operation(v1_workspace)
    assert v1_workspace.database.read_bytes() == before


def test_training_does_not_resume_newer_checkpoint(v1_workspace):
    run = pipeline.find_run(v1_workspace, "stopped")
    write_text_atomically(run.checkpoint / "config.json", '{"format": 99}')
    before = read_tree(run.directory)
    with expect_error("format 99", "Upgrade"):
        pipeline.train(v1_workspace, "mini", steps=30, seed=1)
    assert read_tree(run.directory) == before


def test_non_unicode_path_is_rejected(tmp_path):
    with expect_error("caf", "not valid text"):
        pipeline.Workspace(tmp_path / "caf\udce9")


def test_corrupt_run_record_affects_only_its_run(v1_workspace, caplog):
    truncate_file(v1_workspace.runs / "finished" / "run.json")
    assert [run["name"] for run in pipeline.status(v1_workspace).runs] == ["stopped"]
    assert "run.json is damaged" in caplog.text
    assert pipeline.find_run(v1_workspace, "stopped").step == 13
    for name in (None, "finished"):
        with expect_error("run.json is damaged"):
            pipeline.find_run(v1_workspace, name)
        with expect_error("run.json is damaged"):
            pipeline.train(v1_workspace, "mini", steps=150, name=name)


def test_corrupt_training_state_is_rejected_and_checkpoint_unchanged(v1_workspace):
    run = pipeline.find_run(v1_workspace, "stopped")
    truncate_file(run.state_file)
    before = read_tree(run.directory)
    with expect_error("resume.safetensors is damaged"):
        pipeline.train(v1_workspace, "mini", steps=30, seed=1)
    assert read_tree(run.directory) == before
