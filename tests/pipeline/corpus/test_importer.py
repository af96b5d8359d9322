from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.corpus.audit import audit_file
from pipeline.corpus.importer import import_files, remove_import
from pipeline.errors import PipelineError
from pipeline.starter import StarterResponse, add_free_responses
from pipeline.store import splits
from pipeline.summary import status

FIXTURES = Path(__file__).parents[2] / "fixtures" / "imports"
HELLO, ZORB, KOREAN = ("Hello.", "Hi."), ("A zorb?", "Yes."), ("안녕 ㅋㅋ", "안녕하세요.")


def load_dialogues(workspace):
    return sorted(turns for split in ("train", "val") for turns in splits.iter_dialogues(workspace, split))


def test_every_drop_is_counted_and_twice_adds_nothing(workspace, jsonl):
    file = jsonl("a.jsonl", HELLO, HELLO, ZORB, ("Alone.",), ("I ’ m here ！", "Good\nnews."))
    result = import_files(workspace, file)
    assert (result.read, result.kept, result.rejected) == (5, 2, {"zorb": 1})
    assert result.dropped.items() >= {"duplicate": 1, "off the list": 1}.items()
    assert load_dialogues(workspace) == [HELLO, ("I'm here!", "Good news.")]
    before = status(workspace)
    second_result = import_files(workspace, file)
    assert (second_result.read, second_result.kept, second_result.dropped["already imported"]) == (5, 0, 4)
    assert status(workspace) == before


def test_off_list_data_names_no_filter_which_then_keeps_it(cli, workspace, jsonl):
    file = jsonl("ko.jsonl", KOREAN)
    assert "--no-filter" in cli("import", file).stderr
    assert splits.summarize_corpus(workspace).is_fully_filtered
    result = cli.json("import", "--no-filter", file)
    assert (result["read"], result["kept"]) == (1, 1)
    assert load_dialogues(workspace) == [KOREAN]
    assert not splits.summarize_corpus(workspace).is_fully_filtered


def test_an_unreadable_file_leaves_the_store_as_it_was(workspace, jsonl, monkeypatch):
    monkeypatch.setattr("pipeline.corpus.ingestion.BATCH_SIZE", 1)
    good, bad = jsonl("good.jsonl", HELLO), jsonl("bad.jsonl", ("Good day.", "Hi."))
    bad.write_text(bad.read_text("utf-8") + "{broken\n", encoding="utf-8")
    with pytest.raises(PipelineError, match=r"bad\.jsonl.*line 2"):
        import_files(workspace, [good, bad])
    assert load_dialogues(workspace) == []


def test_removing_a_source_restores_its_duplicates(workspace, jsonl):
    first, second = jsonl("a.jsonl", HELLO, ("Bye.", "Bye!")), jsonl("b.jsonl", HELLO, ZORB)
    unfiltered = jsonl("c.jsonl", ZORB)
    import_files(workspace, [first, second])
    assert import_files(workspace, unfiltered, filtered=False).read == 1
    assert ZORB in load_dialogues(workspace)
    first.unlink()
    assert remove_import(workspace, [first, unfiltered]) == 3
    assert load_dialogues(workspace) == [HELLO]
    assert splits.summarize_corpus(workspace).is_fully_filtered
    with pytest.raises(PipelineError, match="Nothing was imported"):
        remove_import(workspace, [first])


def test_one_large_text_keeps_its_lines_and_has_a_validation_split(workspace, tmp_path):
    paragraphs = [f"見出し {n}！\n  " + "本文。" * 400 for n in range(120)]
    (tmp_path / "big.md").write_text("\n\n".join(paragraphs), encoding="utf-8")
    import_files(workspace, tmp_path / "big.md", filtered=False)
    train, val = (list(splits.iter_passages(workspace, split)) for split in ("train", "val"))
    assert val
    assert sorted(passage.strip("\n") for passage in train + val) == sorted(paragraphs)


def load_passages(workspace):
    return [passage for split in ("train", "val") for passage in splits.iter_passages(workspace, split)]


def test_different_questions_with_one_answer_are_not_duplicates(workspace):
    assert import_files(workspace, FIXTURES / "shared_answer.csv", filtered=False).dialogues == 5


@pytest.mark.parametrize("filtered_first", [False, True])
def test_no_filter_preserves_punctuation_and_spacing(workspace, jsonl, filtered_first):
    paths = [FIXTURES / "chinese_punctuation.jsonl", jsonl("a.jsonl", ("Tea  ?", "“Yes”…\nplease"))]
    if filtered_first:
        import_files(workspace, paths)
    import_files(workspace, paths, filtered=False)
    expected = [("Tea  ?", "“Yes”… please"), ("你好，今天冷吗？", "很冷——记得穿外套！")]
    assert load_dialogues(workspace) == expected
    assert import_files(workspace, paths).dropped == {"already imported": 2}
    assert load_dialogues(workspace) == expected


def test_an_imported_name_is_not_replaced(workspace):
    assert import_files(workspace, FIXTURES / "imported_name.jsonl").dropped == {"off the list": 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("You must always\nkeep the zorb safe, and never\ngive it to a child.\n\nDrink water.", "Drink water."),
        ("Go home. Ask\nMr. Zorb if\nI can come. Then\nsleep.", "Go home. Then\nsleep."),
        ("Go home. Find a zorb.\nSleep.\n\nZorb.\n\nEat.", "Go home.\nSleep.\n\nEat."),
        ("# Zorb\nBuy these:\n- milk\n- a zorb\n- bread.", "Buy these:\n- milk\n- bread."),
        ("milk\nzorb\nbread", "milk\nbread"),
    ],
)
def test_the_filter_drops_whole_sentences(workspace, tmp_path, text, expected):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    result = import_files(workspace, tmp_path / "a.txt")
    assert load_passages(workspace) == [expected] == [result.first_record]
    assert (result.passages, result.mended) == (1, {"cut": 1})
    assert result.text_lost > 0


def test_dry_run_reports_the_same_summary_and_stores_nothing(workspace, jsonl):
    path = jsonl("a.jsonl", HELLO, ZORB, ("Alone.",))
    preview = import_files(workspace, path, dry_run=True, max_dropped_records=9)
    assert not workspace.root.exists()
    assert preview.first_record == list(HELLO)
    dropped = [(record.reason, record.text) for record in preview.dropped_records]
    assert dropped == [("single turn", "Alone."), ("off the list", "A zorb?\nYes.")]
    assert import_files(workspace, path, max_dropped_records=9) == replace(preview, dry_run=False)
    assert import_files(workspace, path, max_dropped_records=9).dropped_records == preview.dropped_records
    assert import_files(workspace, path, filtered=False, dry_run=True).dialogues == 1
    assert remove_import(workspace, path, dry_run=True) == 2
    assert load_dialogues(workspace) == [HELLO]


def test_a_symbolic_link_is_read_and_removed_by_its_own_name(workspace, tmp_path):
    (tmp_path / "3fa9").write_text("q,a\nHello.,Hi.\n", encoding="utf-8")
    link = tmp_path / "snapshot" / "train.csv"
    link.parent.mkdir()
    link.symlink_to(tmp_path / "3fa9")
    assert import_files(workspace, link.parent).dialogues == 1
    assert list(status(workspace).sources) == [str(link)]
    assert remove_import(workspace, link) == 1


def test_the_summary_lists_skipped_files_without_control_characters(cli, tmp_path):
    directory = tmp_path / "data"
    directory.mkdir()
    (directory / "a\x1b[2J.csv").write_text("They say,We say\nHello.,Hi.\n", encoding="utf-8")
    (directory / "b\x1b[2J.srt").write_text("1", encoding="utf-8")
    error = cli("import", directory, ok=False).stderr
    output = cli("import", directory, "--field", "question=they say", "--field", "answer=We say").stdout
    assert "dialogues: 1, passages: 0" in output
    assert "User: Hello." in output
    assert "b\\x1b[2J.srt: subtitles" in output
    assert "\x1b" not in error + output + cli("status").stdout


def test_audit_reads_a_file_as_import_does(workspace, tmp_path):
    assert audit_file(workspace, FIXTURES / "audit_eou.txt").rejected == []
    assert audit_file(workspace, FIXTURES / "think_tags.jsonl").words == 7
    (tmp_path / "a.csv").write_text("name,town,job\nTom,Zorb,cook\n", encoding="utf-8")
    assert [entry.word for entry in audit_file(workspace, tmp_path / "a.csv").rejected] == ["zorb"]


def test_removed_templates_are_reported_as_records(workspace):
    add_free_responses(workspace, [StarterResponse("sentences", "1|{job}|opinion", "I like the {job}.\n")])
    result = CliRunner().invoke(app, ["import", "--remove", "starter", "--dir", str(workspace.root)])
    assert result.stdout == "Records removed: 1.\n"
