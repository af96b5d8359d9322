"""Listing, dropping and restoring dialogues."""

import json

import duckdb
import pytest

from pipeline import (
    Backup,
    PipelineError,
    Workspace,
    add_starter,
    drop_dialogues,
    export_data,
    import_files,
    list_dialogues,
    remove_import,
    restore_dialogues,
    status,
    use_wordlist,
)
from pipeline.store.splits import summarize_corpus

PROMPT = "2|buying bread|customer, baker|\n2|a bad cold|patient, doctor|\n2|meeting people|student, friend|"
BREAD = "Is the bread 100% fresh?"
COLD = "I have a zorb."
NAME = "My name is Sam."
IMPORTED = "Where is the station?"


@pytest.fixture
def corpus(workspace, receive, jsonl):
    receive(f"{BREAD}\nYes.\n\n{COLD}\nRest.\n\nMy name is Zebulon.\nGood day to you.", prompt=PROMPT)
    import_files(workspace, jsonl("own.jsonl", [IMPORTED, "Turn left."]))
    return workspace


def list_first_turns(workspace, **options):
    turns = [dialogue.messages[0]["content"] for dialogue in list_dialogues(workspace, **options).dialogues]
    return [NAME if turn.startswith("My name") else turn for turn in turns]


def find_id(workspace, text):
    [dialogue] = list_dialogues(workspace, search=text, status="all").dialogues
    return dialogue.id


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [BREAD, NAME, IMPORTED]),
        ({"status": "all", "limit": 2, "offset": 1}, [COLD, NAME]),
        ({"status": "rejected"}, [COLD]),
        ({"search": "TURN left"}, [IMPORTED]),
        ({"search": "%"}, [BREAD]),
        ({"search": "' OR 1=1 --"}, []),
        ({"search": "zorb", "status": "all"}, [COLD]),
        ({"scene": "Bread"}, [BREAD]),
        ({"source": "api", "repair": "none"}, [BREAD]),
        ({"source": "own.jsonl"}, [IMPORTED]),
        ({"repair": "name swapped"}, [NAME]),
    ],
)
def test_filters_select_dialogues(corpus, options, expected):
    assert list_first_turns(corpus, **options) == expected


@pytest.mark.parametrize(
    "options",
    [{"status": "good"}, {"repair": "x"}, {"repair": "cut", "status": "dropped"}, {"seed": 1}, {"source": "no.csv"}],
)
def test_invalid_filter_is_an_error(corpus, options):
    with pytest.raises(PipelineError):
        list_dialogues(corpus, **options)


def test_sample_depends_only_on_seed(corpus):
    samples = [list_first_turns(corpus, sample=True, seed=seed, limit=1)[0] for seed in range(12)]
    assert set(samples) == {BREAD, NAME, IMPORTED}
    assert list_first_turns(corpus, sample=True, seed=3, limit=1) == [samples[3]]


def test_drop_survives_refiltering_and_is_reversible(corpus):
    original_page = list_dialogues(corpus)
    dialogue_id = find_id(corpus, "bread")
    assert [drop_dialogues(corpus, dialogue_id), drop_dialogues(corpus, [dialogue_id])] == [1, 0]
    use_wordlist(corpus, [])
    assert list_first_turns(corpus) == [NAME, IMPORTED]
    assert list_first_turns(corpus, status="dropped") == [BREAD]
    assert status(corpus).lost["dialogues"]["dropped"] == 1
    assert restore_dialogues(corpus, dialogue_id) == 1
    assert list_dialogues(corpus) == original_page


@pytest.mark.parametrize("unknown_id", ["0" * 16, "12", ""])
def test_unknown_id_changes_nothing(corpus, unknown_id):
    with pytest.raises(PipelineError, match="No dialogue has the ID"):
        drop_dialogues(corpus, [find_id(corpus, "bread"), unknown_id])
    assert list_dialogues(corpus).total == 3


def test_backup_restores_latest_drop_state(corpus, tmp_path):
    backup = Backup(corpus, tmp_path / "backup")
    bread_id, name_id = find_id(corpus, "bread"), find_id(corpus, "my name")
    drop_dialogues(corpus, [bread_id, name_id])
    backup.save()
    restore_dialogues(corpus, name_id)
    Backup(corpus, tmp_path / "backup").save()
    restored = Workspace(tmp_path / "restored")
    Backup(restored, tmp_path / "backup")
    assert [dialogue.id for dialogue in list_dialogues(restored).dialogues] == [name_id]
    assert [dialogue.id for dialogue in list_dialogues(restored, status="dropped").dialogues] == [bread_id]


def test_exported_rows_match_listed_dialogues(corpus, tmp_path):
    drop_dialogues(corpus, find_id(corpus, "bread"))
    export_data(corpus, tmp_path / "rows.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    fields = ("id", "messages", "split", "scene", "user_role", "bot_role", "repair")
    expected = [[getattr(dialogue, field) for field in fields] for dialogue in list_dialogues(corpus).dialogues]
    assert [[row[field] for field in fields] for row in rows] == expected
    assert expected[0][3:] == ["meeting people", "student", "friend", "name swapped"]


def test_commands_list_drop_and_restore(corpus, cli, jsonl):
    import_files(corpus, jsonl("escape.jsonl", ["Clear \x1b[2J it.", "No."]), filtered=False)
    [dialogue] = cli.json("dialogues", "list", "--search", "bread", "--limit", 5)["dialogues"]
    assert dialogue["messages"] == [{"role": "user", "content": BREAD}, {"role": "assistant", "content": "Yes."}]
    assert cli.json("dialogues", "drop", dialogue["id"]) == {"dropped": 1}
    output = cli("dialogues", "list", "--status", "all").stdout
    assert f"{dialogue['id']}  dropped" in output
    assert "\x1b" not in output
    assert cli.json("dialogues", "restore", dialogue["id"]) == {"restored": 1}


def edit_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_edited_export_updates_rows_and_keeps_split(workspace, receive, tmp_path):
    receive("\n\n".join(f"Number {index}?\nYes." for index in range(40)))
    original = list_dialogues(workspace, limit=40).dialogues
    path = tmp_path / "rows.jsonl"
    export_data(workspace, path)
    assert import_files(workspace, path).dropped == {"already imported": 40}

    edit_file(path, "Yes.", "No, sorry.")
    result = import_files(workspace, path)
    assert (result.read, result.kept, result.updated) == (40, 40, 40)
    use_wordlist(workspace, [])
    edited = list_dialogues(workspace, limit=100).dialogues
    assert [(row.id, row.split) for row in edited] == [(row.id, row.split) for row in original]
    assert {(row.messages[1]["content"], row.repair) for row in edited} == {("No, sorry.", "edited")}

    Backup(workspace, tmp_path / "backup").save()
    restored = Workspace(tmp_path / "restored")
    Backup(restored, tmp_path / "backup")
    assert list_dialogues(restored, limit=100).dialogues == edited

    assert remove_import(workspace, path) == 40
    assert list_dialogues(workspace, limit=100).dialogues == original


def test_edited_parquet_export_updates_rows(corpus, tmp_path):
    export_data(corpus, tmp_path / "rows.jsonl")
    edit_file(tmp_path / "rows.jsonl", "Turn left.", "Turn right.")
    duckdb.read_json(str(tmp_path / "rows.jsonl")).write_parquet(str(tmp_path / "rows.parquet"))
    result = import_files(corpus, tmp_path / "rows.parquet")
    assert (result.updated, result.dropped) == (1, {"already imported": 2})
    assert list_first_turns(corpus, search="turn right") == [IMPORTED]


def test_edit_is_filtered_unless_imported_without_filter(corpus, tmp_path):
    original_summary = summarize_corpus(corpus)
    path = tmp_path / "rows.jsonl"
    export_data(corpus, path)
    edit_file(path, "Turn left.", "Turn blip.")
    assert import_files(corpus, path).dropped["off the list"] == 1
    assert list_first_turns(corpus, search="blip", status="rejected") == [IMPORTED]
    import_files(corpus, path, filtered=False)
    assert list_first_turns(corpus, search="blip") == [IMPORTED]
    remove_import(corpus, path)
    assert summarize_corpus(corpus) == original_summary


def test_export_of_another_workspace_is_added_and_then_editable(corpus, tmp_path, jsonl):
    path = tmp_path / "rows.jsonl"
    export_data(corpus, path)
    other = Workspace(tmp_path / "other")
    import_files(other, jsonl("other.jsonl", ["Hello.", "Hi."]))
    assert import_files(other, path).kept == 3
    edit_file(path, "Turn left.", "Turn right.")
    edit_file(path, "Good day to you.", "Good night.")
    import_files(other, path)
    replies = {row.messages[1]["content"] for row in list_dialogues(other, status="all").dialogues}
    assert replies == {"Hi.", "Yes.", "Turn right.", "Good night."}


@pytest.mark.parametrize("correction", ["at nine in the morning.", "at eight in the morning!"])
def test_corrected_file_replaces_its_earlier_rows(workspace, jsonl, correction):
    question = "Can you tell me when the big shop next to the old station opens on a day like this one?"
    path = jsonl("own.jsonl", ["Hello.", "Hi."], [question, "It opens at eight in the morning."])
    import_files(workspace, path)
    edit_file(path, "at eight in the morning.", correction)
    result = import_files(workspace, path)
    assert (result.kept, result.removed, result.dropped) == (1, 1, {"already imported": 1})
    replies = [row.messages[1]["content"] for row in list_dialogues(workspace, status="all").dialogues]
    assert replies == ["Hi.", f"It opens {correction}"]


def test_starter_can_be_removed_and_added_again(workspace, small_starter, receive):
    starter_summary = add_starter(workspace)
    [dialogue] = list_dialogues(workspace, repair="none", limit=1).dialogues
    receive("\n".join(message["content"] for message in dialogue.messages))
    assert remove_import(workspace, "starter") > starter_summary.dialogues_kept
    summary = status(workspace)
    assert (summary.sources, summary.sentences, summary.lost["dialogues"]) == ({"api": 1}, 0, {})
    summary = add_starter(workspace)
    assert (summary.dialogues_kept, summary.sentences) == (starter_summary.dialogues_kept, starter_summary.sentences)
