"""No command deletes, replaces or imports a file that is not meant for it."""

import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

import pipeline
from model.atomic_io import write_atomically, write_files_atomically, write_text_atomically
from pipeline import ModelError, PipelineError
from pipeline.corpus import importer, ingestion
from pipeline.readers import find_files
from pipeline.store import splits

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes and symbolic links")
USER_TEXT = "my own file\n"


def create_file(path, text=USER_TEXT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_dialogues(path, dialogues):
    return create_file(path, "".join(json.dumps({"dialog": turns}) + "\n" for turns in dialogues))


def test_train_deletes_only_its_own_cache_files(v1_workspace):
    [old_cache] = (v1_workspace.root / "tokens").iterdir()
    names = ["tokens/mine/a.txt", "tokens/mine/tokenizer-300.json", "tokens/0123456789abcdef/a.bin", "train.lock"]
    user_files = [create_file(v1_workspace.root / name) for name in names]
    (v1_workspace.root / "tokens/empty").mkdir()
    create_file(old_cache / ".tokenizer-300.json.draft" / "tokenizer-300.json")
    pipeline.approve(v1_workspace, ["gazebo"])
    pipeline.train(v1_workspace, "mini", steps=2)
    assert [path.read_text() for path in user_files] == [USER_TEXT] * len(names)
    assert (v1_workspace.root / "tokens/empty").is_dir()
    assert not old_cache.exists()


def test_train_refuses_a_run_directory_of_the_user(v1_workspace):
    user_file = create_file(v1_workspace.runs / "mine" / "resume.safetensors")
    with pytest.raises(PipelineError, match="not a run's"):
        pipeline.train(v1_workspace, "mini", steps=2, name="mine")
    assert list(user_file.parent.iterdir()) == [user_file]


def test_status_replaces_only_its_own_variety_cache(v1_workspace):
    path, status = v1_workspace.root / "variety.json", pipeline.status(v1_workspace)
    first_cache = path.read_text()
    for text in (USER_TEXT, json.dumps({"variety": asdict(status.variety)})):
        create_file(path, text)
        assert pipeline.status(v1_workspace).variety == status.variety
        assert path.read_text() == text
    create_file(path, first_cache)
    pipeline.approve(v1_workspace, ["gazebo"])
    pipeline.status(v1_workspace)
    assert path.read_text() != first_cache


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_data_export_replaces_only_an_unchanged_export(v1_workspace, tmp_path, format):
    path = create_file(tmp_path / "data")
    with pytest.raises(PipelineError, match="--overwrite"):
        pipeline.export_data(v1_workspace, path, format)
    assert path.read_text() == USER_TEXT
    pipeline.export_data(v1_workspace, path, format, overwrite=True)
    first_export = path.read_bytes()
    pipeline.export_data(v1_workspace, path, format, "passages")
    assert path.read_bytes() != first_export
    path.write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(PipelineError, match="--overwrite"):
        pipeline.export_data(v1_workspace, path, format)


def test_the_export_command_takes_overwrite(v1_workspace, cli, tmp_path):
    path = create_file(tmp_path / "data.jsonl")
    row_count = cli.json("export", "--format", "jsonl", "--out", path, "--overwrite")["rows"]
    assert len(path.read_bytes().splitlines()) == row_count == 64


@pytest.mark.parametrize("name", ["workspace/corpus.duckdb.wal", "other/corpus.duckdb", "other/corpus.duckdb.wal"])
def test_data_export_never_writes_a_store_file(v1_workspace, tmp_path, name):
    create_file(tmp_path / "other" / "corpus.duckdb")
    with pytest.raises(PipelineError, match="store"):
        pipeline.export_data(v1_workspace, tmp_path / name, overwrite=True)


@posix_only
def test_exports_and_reports_keep_a_symbolic_link(v1_workspace, tmp_path):
    link = tmp_path / "out" / "config.json"
    link.parent.mkdir()
    link.symlink_to(tmp_path / "unmounted")
    for write in (
        lambda: pipeline.export_model(v1_workspace, link.parent, "hf"),
        lambda: pipeline.export_model(v1_workspace, link, "gguf"),
        lambda: pipeline.export_data(v1_workspace, link),
        lambda: pipeline.write_report(v1_workspace, link),
    ):
        with pytest.raises((PipelineError, ModelError), match=r"config\.json"):
            write()
    assert link.is_symlink()


def test_notes_keep_the_lines_that_remember_did_not_write(v1_workspace, caplog):
    path, original = v1_workspace.root / "memory.txt", b"shopping list\r\n\r\n  - caf\xe9\r\n"
    path.write_bytes(original)
    chat = pipeline.Chat(pipeline.Bot.load(v1_workspace), notes_file=path)
    chat.remember("I like tea")
    assert path.read_bytes() == original + b"I like tea.\n"
    assert chat.forget() == 1
    assert path.read_bytes() == original
    assert "Edit the file" in caplog.text


def test_concurrent_chats_lose_no_note(v1_workspace, tmp_path):
    chat = pipeline.Chat(pipeline.Bot.load(v1_workspace), notes_file=tmp_path / "notes.txt")
    expected = {f"I have {number} books." for number in range(20)}
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(chat.remember, expected))
    assert set(chat.notes) == expected


def test_concurrent_writers_all_succeed_and_never_mix(tmp_path):
    def write_pair(number):
        with write_files_atomically(tmp_path, ["config", "weights"]) as directory:
            create_file(directory / "config", str(number))
            create_file(directory / "weights", str(number))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(write_pair, range(120)))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config", "weights"]
    assert (tmp_path / "config").read_text() == (tmp_path / "weights").read_text()


@posix_only
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path):
    path, link = create_file(tmp_path / "private"), tmp_path / "link"
    default_mode = path.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    with write_atomically(link) as temporary_path:
        create_file(temporary_path, "new")
        assert temporary_path.parent.stat().st_mode & 0o077 == 0
    assert (link.is_symlink(), path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (True, "new", 0o600)
    write_text_atomically(tmp_path / "other", "new")
    assert (tmp_path / "other").stat().st_mode == default_mode


def test_a_string_is_one_path(workspace, tmp_path, monkeypatch):
    inside = write_dialogues(tmp_path / "inside" / "a.jsonl", [["Hello.", "Good day."]])
    outside = write_dialogues(tmp_path / "outside" / "a.jsonl", [["Where is the bank?", "It is here."]])
    pipeline.import_files(workspace, [inside, outside])
    monkeypatch.chdir(inside.parent)
    with pytest.raises(PipelineError, match="empty string"):
        pipeline.remove_import(workspace, "")
    assert pipeline.remove_import(workspace, "./") == 1
    assert list(pipeline.status(workspace).sources) == [str(outside)]
    wordlist_path = create_file(tmp_path / "list.txt", "\n".join(pipeline.wordlist(workspace).headwords) + "\nzorb")
    assert "zorb" in pipeline.use_wordlist(workspace, str(wordlist_path)).added


def test_import_skips_workspaces_and_generated_files(v1_workspace, tmp_path):
    (tmp_path / "expected.json").unlink()
    pipeline.write_report(v1_workspace, tmp_path / "report.html")
    pipeline.export_model(v1_workspace, tmp_path / "hf")
    pipeline.export_model(v1_workspace, tmp_path / "model.gguf", "gguf")
    user_file = create_file(tmp_path / "memory.txt")
    file_in_workspace = create_file(v1_workspace.root / "tokens" / "mine" / "a.txt")
    assert find_files(tmp_path) == [user_file]
    assert find_files(v1_workspace.root) == [file_in_workspace]
    assert pipeline.import_files(v1_workspace, tmp_path).read == 1


def test_a_dialogue_over_the_limit_is_counted_and_the_rest_imported(workspace, tmp_path):
    dialogues = [["Hello.", "Good day. " * 2_100_000], ["Hi.", "a " * 49_998 + "a"]]
    result = pipeline.import_files(workspace, write_dialogues(tmp_path / "a.jsonl", dialogues), filtered=False)
    assert (result.kept, result.dropped) == (1, {"over 100,000 characters": 1})
    assert sum(splits.summarize_corpus(workspace).char_counts.values()) == 100_000 + len("\n")


def test_long_dialogues_are_imported_in_smaller_batches(workspace, tmp_path, monkeypatch):
    batch_sizes, ingest_records = [], ingestion.ingest_records
    monkeypatch.setattr(importer, "MAX_BATCH_CHARS", 2000)
    monkeypatch.setattr(
        ingestion, "ingest_records", lambda db, batch: batch_sizes.append(len(batch)) or ingest_records(db, batch)
    )
    dialogues = [[f"I have {number}.", "Good day. " * 100] for number in range(5)]
    pipeline.import_files(workspace, write_dialogues(tmp_path / "a.jsonl", dialogues))
    assert batch_sizes == [2, 2, 1]
