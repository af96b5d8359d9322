"""Transcripts, tables and JSON."""

import csv
import io
import json
import re

import pytest

from pipeline.errors import PipelineError
from pipeline.readers import read_file


@pytest.fixture
def read(tmp_path):
    def read_text(name, text, kind=None):
        (tmp_path / name).write_bytes(text.encode())
        return list(read_file(tmp_path / name, kind))

    return read_text


def check_damaged(read, name, text, kind):
    """A damaged file is refused in one line, or gives whole exchanges with no number that it does not hold."""
    try:
        records = read(name, text, kind)
    except PipelineError as error:
        assert name in str(error) and "\n" not in str(error), text
        return
    for record in records:
        if isinstance(record, tuple):
            assert record and len(record) % 2 == 0 and all(turn.strip() for turn in record), text
        if isinstance(record, tuple | str) and name.endswith(".txt"):
            assert all(number in text for number in re.findall("[0-9]+", " ".join(record))), text


def test_transcripts(fuzz, read):
    def check(rng):
        dialogues, kind = rng.generate_dialogues(), rng.choice([None, "dialogues"])
        text = rng.choice(["", "\ufeff", "\n"]) + rng.format_transcript(dialogues, labelled=kind is None)
        assert read("a.txt", text, kind) == dialogues, text
        assert " ".join(read("a.txt", text, "text")).split() == text.removeprefix("\ufeff").split()
        check_damaged(read, "a.txt", rng.mutate_text(text), kind)

    fuzz(check)


def test_tables(fuzz, read):
    def check(rng):
        pairs = [
            (rng.generate_sentence(), f"{rng.generate_sentence()}{rng.choice([' ', chr(10)])}Yes.")
            for _ in rng.choose_several("x", 5)
        ]
        order = rng.sample(range(4), 4)
        rows = [(" Question", "ANSWER", "id", "topic"), *((*pair, str(n), "") for n, pair in enumerate(pairs))]
        rows = [[row[index] for index in order] for row in rows]
        rows.insert(rng.randint(0, len(rows)), rng.choice([[], [""] * 4]))
        file = io.StringIO()
        writer = csv.writer(file, delimiter=rng.choice(",;\t|"), quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
        writer.writerows(rng.choice([[], [["Our questions, 2024"]]]) + rows)
        assert read("a.csv", file.getvalue()) == pairs, file.getvalue()
        check_damaged(read, "a.csv", rng.mutate_text(file.getvalue()), rng.choice([None, "dialogues", "text"]))

    fuzz(check)


def test_json(fuzz, read):
    names = ["messages", "role", "content", "text", "prompt", "response", "input", "data", "chat_id", "tool_calls"]

    def generate_value(rng, depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice([None, True, 1, 2.5, "", " ", "user", "assistant", "Hi.", '["a', "\ud800", [], {}])
        values = [generate_value(rng, depth - 1) for _ in rng.choose_several("x", 3)]
        return values if rng.random() < 0.4 else dict(zip(rng.sample(names, 3), values, strict=False))

    def check(rng):
        dialogues = rng.generate_dialogues()
        records = [
            {"messages": [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]}
            for turns in dialogues
        ]
        documents = ["\n".join(map(json.dumps, records)), json.dumps(records, indent=1), json.dumps({"data": records})]
        text = rng.choice(documents)
        assert read("a.json", text) == dialogues, text
        kind = rng.choice([None, "dialogues", "text"])
        check_damaged(read, "a.json", rng.mutate_text(text), kind)
        check_damaged(
            read, "a.json", "\n".join(json.dumps(generate_value(rng, 4)) for _ in rng.choose_several("x", 3)), kind
        )

    fuzz(check)
