"""Input on which a quadratic parser would need hours, and input beyond the limits."""

import pytest

from pipeline.corpus.response_parser import parse_repairs
from pipeline.corpus.templates import TemplateExpander
from pipeline.errors import PipelineError
from pipeline.readers import read_file, records
from vocab import WordListError, bundled, normalize, read_wordlist

REPEAT_COUNT = 300_000
BASIC_WORDS = "the\nbe\ngo\ngood\nday\n"


def test_a_repair_with_long_whitespace():
    assert parse_repairs("\n" * REPEAT_COUNT + "1 Fine" + " " * REPEAT_COUNT + "now. [zorb]", True) == {1: "Fine now."}


def test_a_long_run_of_combining_marks():
    text = "a" + "\u0301\u0316" * REPEAT_COUNT
    assert normalize(text) == text


def test_a_template_with_many_slots():
    result, texts = TemplateExpander(bundled()).expand("sentences", "{season}. " * 5000)
    assert result.reason == "clean"
    assert "Winter. " * 5000 in texts


@pytest.mark.parametrize(
    ("name", "line"), [("a.txt", "(" * REPEAT_COUNT), ("a.csv", "modal v " * 60 + "!")], ids=["brackets", "labels"]
)
def test_a_word_list_with_a_long_line(tmp_path, name, line):
    (tmp_path / name).write_text(f"{BASIC_WORDS}{line}\nzorb", encoding="utf-8")
    assert "zorb" in read_wordlist(tmp_path / name).headwords


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", BASIC_WORDS * 1000 + "a" + "," * 5000 + "\n", "too many"),
        ("a.json", "[" * REPEAT_COUNT, "nested too deeply"),
    ],
    ids=["wide", "deep"],
)
def test_a_word_list_beyond_the_limits(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(WordListError, match=message):
        read_wordlist(tmp_path / name)


def test_a_table_with_a_wide_header(tmp_path):
    header = "question,answer," + ",".join(f"c{number}" for number in range(3000))
    (tmp_path / "a.csv").write_text(header + "\nHi.,Hello." * 3000, encoding="utf-8")
    assert list(read_file(tmp_path / "a.csv")) == [("Hi.", "Hello.")] * 3000


@pytest.mark.parametrize("text", ['{"role": "user", "text": "Hello again."}\n' * 9, f'{{"text": "{"a" * 60}"}}'])
def test_the_limit_holds_for_a_whole_record(tmp_path, monkeypatch, text):
    monkeypatch.setattr(records, "MAX_RECORD_CHARS", 50)
    (tmp_path / "a.jsonl").write_text(text, encoding="utf-8")
    with pytest.raises(PipelineError, match="line 1: one record is longer than 50"):
        list(read_file(tmp_path / "a.jsonl"))


def test_a_hundred_levels_of_json_are_read(tmp_path):
    (tmp_path / "a.json").write_text('{"text": ' * 100 + '"Hi."' + "}" * 100, encoding="utf-8")
    assert list(read_file(tmp_path / "a.json")) == ["Hi."]
    (tmp_path / "b.json").write_text("[" * 100 + '"the", "be", "go", "zorb"' + "]" * 100, encoding="utf-8")
    assert "zorb" in read_wordlist(tmp_path / "b.json").headwords
