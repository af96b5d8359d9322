"""Deduplication, the split, the audit and word list changes."""

import json
import random

import duckdb
import pytest

from pipeline.corpus.audit import audit_file, audit_vocab
from pipeline.corpus.vocabulary import approve, use_wordlist
from pipeline.errors import PipelineError
from pipeline.export.dataset import export_data
from pipeline.store import splits
from pipeline.store.connection import open_transaction
from pipeline.summary import status
from vocab import WordListError, bundled

WORDS = [word for word in bundled().headwords if len(word) > 3]


def build_dialogue(rng, turns=6):
    return [" ".join(rng.choices(WORDS, k=9)) + "." for _ in range(turns)]


def format_response(*dialogues):
    return "\n\n".join(map("\n".join, dialogues))


def load_splits(workspace):
    return {split: set(splits.iter_dialogues(workspace, split)) for split in ("train", "val")}


def test_duplicates_are_rejected_within_and_across_responses(workspace, receive):
    rng = random.Random(0)
    originals = [build_dialogue(rng) for _ in range(100)]
    receive(format_response(*originals, [turn.upper().replace(".", "!") for turn in originals[0]]))
    near = [[*turns[:5], f"Yes {turns[5]}"] for turns in originals]
    same_start = [[*turns[:2], *build_dialogue(rng, 4)] for turns in originals]
    receive(format_response(*near, *same_start))
    result = status(workspace)
    assert (result.dialogues_kept, result.lost["dialogues"]) == (200, {"duplicate": 101})


def test_truncation_creates_no_duplicate(workspace, receive):
    rng = random.Random(1)
    start = build_dialogue(rng, 4)
    receive(format_response(*([*start, "A zorb.", *build_dialogue(rng, 7)] for _ in range(2))))
    assert status(workspace).kept["dialogues"] == {"cut": 1}


def test_split_is_stable_under_growth_and_repair(workspace, receive):
    rng = random.Random(2)
    receive(format_response(*([*build_dialogue(rng, 5), "A zorb."] for _ in range(300))))
    before = load_splits(workspace)
    assert 5 < len(before["val"]) < 30
    receive(format_response(*(build_dialogue(rng) for _ in range(50))))
    approve(workspace, ["zorb"])
    for split, dialogues in load_splits(workspace).items():
        assert before[split] <= {turns[:4] for turns in dialogues}


def test_expansions_are_distinct_and_stay_with_their_template(workspace, receive):
    receive("\n".join(f"The {word} is {{color}}." for word in WORDS[:100]) + "\nI like {food}.", "sentences")
    receive("I like {dessert}.\nI like {food2}.", "sentences")
    train, val = (list(splits.iter_sentences(workspace, split)) for split in ("train", "val"))
    assert len(set(train + val)) == len(train + val) == status(workspace).sentences
    frames = [{text.split(" is ")[0] for text in texts if " is " in text} for texts in (train, val)]
    assert frames[1]
    assert not frames[0] & frames[1]
    assert {text.split(" is ")[0] for text in splits.iter_sentences(workspace, "train", 110)} >= frames[0]


def test_recovers_equals_increase_in_accepted_dialogues(workspace, receive):
    rng = random.Random(3)
    oov_words = ["zorb", "zorbs", "blip", "quux", "Frob's", "well-blip", "I'm Frob"]
    dialogues = [build_dialogue(rng, rng.choice([2, 4, 8])) for _ in range(150)]
    for turns in dialogues:
        for _ in range(rng.randint(1, 3)):
            turns[rng.randrange(len(turns))] += f" {rng.choice(oov_words)}."
    receive(format_response(*dialogues, *dialogues[:20]))
    rewrites = "\n".join(f"{n} It is a {rng.choice(['quux', 'blip', 'dog'])}." for n in range(1, 61))
    receive(rewrites, "repairs", turns=[[item, 0] for item in range(1, 61)])
    spent = status(workspace).spent_usd
    while rejected := audit_vocab(workspace):
        word = rejected[-1]
        assert word.word in word.example.lower()
        change = approve(workspace, [word.word])
        assert change.after["dialogues"] - change.before["dialogues"] == word.recovers
    result = status(workspace)
    assert (result.kept["dialogues"], result.spent_usd) == ({"clean": 150}, spent)


def test_cli_audits_approves_and_exports(cli, receive, tmp_path):
    receive("I like zorbs.\nA zorb is good.\n\nA blip.\nA zorb.\n\nHello.\nHi.")
    ranked = cli.json("audit-vocab")["rejected"]
    assert [(row["word"], row["count"], row["recovers"]) for row in ranked] == [
        ("zorb", 2, 1),
        ("blip", 1, 0),
        ("zorbs", 1, 0),
    ]
    assert "1 -> 2" in cli("audit-vocab", "--approve", "Zorb").stdout
    cli("export", "--format", "jsonl", "--out", tmp_path / "it's.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "it's.jsonl").read_text("utf-8").splitlines()]
    assert [row["messages"] for row in rows] == [
        [{"role": "user", "content": "I like zorbs."}, {"role": "assistant", "content": "A zorb is good."}],
        [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}],
    ]


def test_parquet_export_and_its_errors(workspace, receive, tmp_path):
    with pytest.raises(PipelineError, match="no kept text"):
        export_data(workspace, tmp_path / "a.parquet", "parquet")
    receive("It is {weekday}.", "sentences")
    assert export_data(workspace, tmp_path / "a.parquet", "parquet") == 7
    assert ("It is Monday.",) in duckdb.read_parquet(str(tmp_path / "a.parquet")).select("text").fetchall()
    with pytest.raises(PipelineError, match="cannot be replaced"):
        export_data(workspace, workspace.database)


def test_file_audit_creates_no_workspace(workspace, tmp_path):
    (tmp_path / "a.txt").write_text("The childs have lain on websites.\nTwo childs, 中文", encoding="utf-8")
    result = audit_file(workspace, tmp_path / "a.txt")
    assert [(word.word, word.count) for word in result.rejected] == [("childs", 2), ("中文", 1)]
    assert result.coverage == pytest.approx(6 / 9)
    assert not workspace.root.exists()


def test_file_audit_enforces_line_limit(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.readers.records.MAX_RECORD_CHARS", 20)
    (tmp_path / "a.txt").write_text("Hi. __eou__ Yes.\n" + "long __eou__ " * 10, encoding="utf-8")
    with pytest.raises(PipelineError, match=r"line 2: .* longer than 20"):
        audit_file(workspace, tmp_path / "a.txt")


def test_new_wordlist_keeps_approvals_and_refilters(workspace, receive, tmp_path):
    receive("I have a dog.\nA zorb?\n\nI have a cat.\nGood.")
    receive("I have a {pet}.", "sentences")
    approve(workspace, ["zorb"])
    (tmp_path / "list.txt").write_text("\n".join(set(bundled().headwords) - {"cat"}), encoding="utf-8")
    change = use_wordlist(workspace, [tmp_path / "list.txt"])
    assert {"cat", "cats"} <= set(change.removed)
    assert set().union(*load_splits(workspace).values()) == {("I have a dog.", "A zorb?")}
    sentences = {text for split in ("train", "val") for text in splits.iter_sentences(workspace, split)}
    assert "I have a dog." in sentences
    assert "I have a cat." not in sentences
    assert change.before["sentences"] > change.after["sentences"] == len(sentences)

    fingerprint = splits.summarize_corpus(workspace).fingerprint
    (tmp_path / "rare.txt").write_text("abandon\nabolish\n", encoding="utf-8")
    with pytest.raises(WordListError):
        use_wordlist(workspace, [tmp_path / "rare.txt"])
    assert splits.summarize_corpus(workspace).fingerprint == fingerprint
    fractions = []
    assert use_wordlist(workspace, [], progress=fractions.append).after["dialogues"] == 2
    assert fractions == [1.0]
    assert splits.summarize_corpus(workspace).fingerprint != fingerprint


def test_diversity_metrics(workspace, receive):
    receive("Hello!\nGood day.\n\nhello\nGood day to you.\nBye.\nBye now.")
    variety = status(workspace).variety
    assert (variety.distinct_openers, variety.lengths, variety.distinct_word_pairs) == (0.5, {2: 1, 4: 1}, 4)


def test_newer_or_corrupt_store_is_rejected_and_unchanged(workspace):
    with open_transaction(workspace) as db:
        db.fetch_all("UPDATE settings SET value = '99' WHERE name = 'format'")
    with pytest.raises(PipelineError, match="Upgrade"):
        approve(workspace, ["zorb"])
    workspace.database.write_bytes(b"not a store" * 2000)
    with pytest.raises(PipelineError, match="Cannot read"):
        approve(workspace, ["zorb"])
    assert workspace.database.read_bytes() == b"not a store" * 2000


@pytest.mark.parametrize("reasoning", ["Plan it.\nKeep it short.\n</think>", "<thinking>Plan it.\nGo.</thinking>"])
def test_reasoning_in_a_response_is_not_stored(workspace, receive, reasoning):
    receive(f"{reasoning}\n\nHello.\nHi.\n")
    dialogues = [turns for split in ("train", "val") for turns in splits.iter_dialogues(workspace, split)]
    assert dialogues == [("Hello.", "Hi.")]
