import json

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import PipelineError
from pipeline.readers import Skipped, dispatch, find_files, read_file, records
from pipeline.readers.text import PASSAGE_CHARS, split_passages

EXPECTED_DIALOGUES = [("Hi, you.", "Hello."), ("Tea?", "Yes, please.")]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def read(name, content, kind=None):
        (directory / name).write_bytes(content.encode("utf-8") if isinstance(content, str) else content)
        return list(read_file(directory / name, kind))

    return read


def build_messages(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def format_jsonl(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


RECORD_BUILDERS = [
    lambda q, a: {"messages": build_messages(("system", "Be kind."), ("user", q), ("assistant", a))},
    lambda q, a: {
        "messages": build_messages(("Assistant", "Welcome."), ("User", q), ("Assistant", a), ("User", "Bye."))
    },
    lambda q, a: {"messages": build_messages(("user", [{"type": "text", "text": q}]), ("assistant", [{"text": a}]))},
    lambda q, a: {"id": 1, "conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]},
    lambda q, a: {"turns": [{"speaker": "USER", "utterance": q}, {"speaker": "SYSTEM", "utterance": a}]},
    lambda q, a: {"dialog": [q, a]},
    lambda q, a: {"conversation": [{"human": q, "assistant": a}]},
    lambda q, a: {"prompt": q, "response": a},
    lambda q, a: {"prompt": build_messages(("user", q)), "completion": build_messages(("assistant", a))},
    lambda q, a: {"instruction": q, "input": "", "output": a, "text": "The same again."},
    lambda q, a: {"Question": q, "Answers": [a, "Another."]},
]


@pytest.mark.parametrize("build_record", RECORD_BUILDERS)
def test_record_schemas_in_json_and_parquet(read, tmp_path, build_record):
    values = [build_record(*pair) for pair in EXPECTED_DIALOGUES]
    assert read("a.jsonl", format_jsonl(*values)) == EXPECTED_DIALOGUES
    assert read("a.txt", format_jsonl(*values)) == EXPECTED_DIALOGUES
    assert read("a.json", "\ufeff" + json.dumps(values, indent=2)) == EXPECTED_DIALOGUES
    assert read("a.json", json.dumps({"version": 1, "data": values})) == EXPECTED_DIALOGUES
    source, target = tmp_path / "a.jsonl", tmp_path / "it's [1].parquet"
    source.write_text(format_jsonl(*values), encoding="utf-8")
    duckdb.read_json(str(source)).write_parquet(str(target))
    assert list(read_file(target)) == EXPECTED_DIALOGUES


def test_lines_that_are_lists_or_single_messages(read):
    assert (
        read("a.jsonl", format_jsonl(*(build_messages(("user", q), ("bot", a)) for q, a in EXPECTED_DIALOGUES)))
        == EXPECTED_DIALOGUES
    )
    assert read("a.json", json.dumps(build_messages(("user", "Tea?"), ("bot", "No.")))) == [("Tea?", "No.")]


def test_consecutive_messages_are_joined_and_tool_messages_omitted(read):
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}
    messages = [
        *build_messages(("user", "Hi."), ("user", "Rain?")),
        call,
        *build_messages(("tool", "{}"), ("assistant", "No.")),
    ]
    alpaca = {"instruction": "Add.", "input": "1 and 2", "output": 3}
    assert read("a.jsonl", format_jsonl({"messages": messages}, alpaca)) == [
        ("Hi. Rain?", "No."),
        ("Add.\n1 and 2", "3"),
    ]


def test_every_drop_has_a_reason(read):
    drops = [
        ({"messages": build_messages(("system", "Be kind."), ("user", "Hi."))}, "single turn"),
        (
            {"messages": build_messages(("user", "Hi."), ("assistant", " "), ("user", "Well?"), ("bot", "Yes."))},
            "empty answer",
        ),
        ({"prompt": "Hi.", "response": None}, "empty answer"),
        ({"prompt": "Hi."}, "empty answer"),
        ({"prompt": "", "response": "Hi."}, "empty question"),
        ({"messages": []}, "empty record"),
        ({"text": " "}, "empty record"),
        ({"text": "Half \ud83d"}, "broken character"),
    ]
    assert read("a.jsonl", format_jsonl(*(value for value, _ in drops))) == [Skipped(reason) for _, reason in drops]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'Q,A,label\n"Hi, you.",Hello.,0\nTea?,"Yes, please.",1\n'),
        ("a.CSV", "\ufeffID;ANSWER;Question\r\n1;Hello.;Hi, you.\r\n;;\r\n\r\n2;Yes, please.;Tea?\r\n"),
        ("a.csv", 'Chat,\nSaved, May\n\n user_input , Bot Response\n"Hi, you.", Hello.\nTea?, "Yes, please."'),
        ("a.csv", "sep=;\nFrage;Antwort\nHi, you.;Hello.\nFrage;Antwort\nTea?;Yes, please."),
        ("a.csv", '"Hi, you.",Hello.\nTea?,"Yes, please."\n'),
        ("a.csv", "1;Hi, you.;Hello.\n2;Tea?;Yes, please.\n"),
        ("a.csv", "no;text;response\n1;Hi, you.;Hello.\n2;Tea?;Yes, please.\n"),
        ("a.csv", "Question|Solution\nHi, you.|Hello.\nTea?|Yes, please.\n"),
        ("a.csv", "chat id;role;text\n1;user;Hi, you.\n1;bot;Hello.\n2;user;Tea?\n2;bot;Yes, please."),
        ("a.csv", 'who,Best one\n"x\ny","A: Hi, you.\nB: Hello."\nz,"User 1: Tea?\n\nUser 2: Yes, please."\n'),
        ("a.tsv", "prompt\tresponse\nHi, you.\tHello.\nTea?\tYes, please.\n"),
        ("a.txt", "Hi, you.\tHello.\nTea?\tYes, please.\n"),
        ("a.txt", "Hi, you. __eou__ Hello. __eou__\n\nTea? __eou__ Yes, please. __eou__ Here. __eou__\n"),
        ("a.txt", "Chats of the first week of May\n\nA: Hi,\nyou.\nB: Hello.\n\nA: Tea?\nB: Yes, please.\nA: Here."),
        ("a.txt", "Tom:\tHi, you.\r\nAnn:\tHello.\r\n\r\nSam:\tTea?\r\nAnn:\tYes, please."),
        ("a.md", "# Chats\n\n**User:** Hi, you.\n\n**Bot:** Hello.\n\n---\n\nUser:\nTea?\n\nBot:\nYes, please."),
    ],
)
def test_tables_and_transcripts(read, name, content):
    assert [record for record in read(name, content) if record != Skipped("no speaker label")] == EXPECTED_DIALOGUES


def test_a_quote_in_an_unquoted_tsv_is_a_character(read):
    assert read("a.tsv", 'q\ta\n"Hi" is a word?\tYes.\n"Open\tShut\n') == [
        ('"Hi" is a word?', "Yes."),
        ('"Open', "Shut"),
    ]


def test_a_remark_in_a_transcript_is_counted(read):
    content = "A: Would you like some tea?\nB: Yes, please.\n\nEnd.\nBye."
    assert read("a.txt", content) == [("Would you like some tea?", "Yes, please."), Skipped("no speaker label")]


@pytest.mark.parametrize(
    "content",
    [
        "# Tea\n\nNote: it is hot.\nWarning: very hot.\n\n    pour()\n\nTip: wait.",
        "KING:\nWho goes there?\n\nGUARD:\nA friend.\n\nKING:\nCome in.\n\nGUARD:\nI will.",
        "Apple: a fruit.\nOak: a tree.\nCod: a fish.\nWren: a bird.",
        "Name: Tom\nAge: 3\n\nName: Ann\nAge: 4",
        "We had a long talk about the garden, and it went on until dark.\nIt began so.\n\nA: Tea?\nB: Yes.\n\n"
        "After that nobody said a word about the roses for a week.",
        "Hi.\nHello.\n\nTea?\nYes.",
        "  全角　の文。\u2028“As is”  \n\n\n\tend ",
    ],
)
def test_prose_is_unchanged(read, content):
    assert read("a.txt", content + "\n") == [content]
    assert read("a.md", content.replace("\n", "\r\n")) == [content]
    assert read("a.jsonl", format_jsonl({"text": content, "id": 1})) == [content]


def test_kind_option_overrides_detection(read):
    assert read("a.txt", "Hi, you.\nHello.\n\nTea?\nYes, please.\n\nAlone.", "dialogues") == [
        *EXPECTED_DIALOGUES,
        Skipped("single turn"),
    ]
    assert read("a.txt", "A: Hi.\nB: Hello.", "text") == ["A: Hi.\nB: Hello."]
    assert read("a.csv", "q,a\nHi.,Hello.", "text") == ["Hi.\nHello."]
    assert read("a.jsonl", format_jsonl({"text": "A: Hi.\nB: Hello."}), "dialogues") == [("Hi.", "Hello.")]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.json"])
def test_an_empty_file_has_no_records(read, name):
    assert read(name, "") == read(name, " \n\n") == []


def test_passages_are_split_at_the_preferred_boundary():
    line = "x" * 599
    assert list(split_passages([f"{line}\n\n{line}\n{line}\n{line}\n{line}"])) == [
        line,
        f"{line}\n{line}\n{line}",
        line,
    ]
    assert list(split_passages(["Go on. " * 300])) == ["Go on. " * 285, "Go on. " * 15]
    assert [len(passage) for passage in split_passages(["字" * 4500])] == [2000, 2000, 500]


@given(st.lists(st.tuples(st.sampled_from(["a", "word ", "字。", "\n", "\n\n", "line\n"]), st.integers(1, 900))))
def test_passages_lose_nothing_wherever_the_chunks_end(parts):
    chunks = [piece * times for piece, times in parts]
    text, passages = "".join(chunks), list(split_passages(chunks))
    assert passages == list(split_passages([text]))
    assert all(passage.strip() and len(passage) <= PASSAGE_CHARS and passage in text for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


cells = st.text('ab ,;"\n\\é]', min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t"), st.integers(1, 30))
def test_pairs_round_trip_through_csv_and_json(read, pairs, delimiter, max_record_chars):
    rows = [delimiter.join('"' + cell.replace('"', '""') + '"' for cell in row) for row in [("Q", "A"), *pairs]]
    assert read("a.csv", "\r\n".join(rows)) == pairs
    values = [{"prompt": q, "response": a} for q, a in pairs]
    assert read("a.jsonl", format_jsonl(*values)) == read("a.json", json.dumps(values, indent=1)) == pairs
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "MAX_RECORD_CHARS", max_record_chars)  # a longer array is streamed
        assert read("a.json", "\ufeff" + json.dumps(values, indent=1)) == pairs


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b"\n{"text": "c"}\n', r"a.jsonl, line 3: not valid JSON"),
        ("a.json", '[\n{"text": "a"},\n', "line 3: the array is never closed"),
        ("a.jsonl", '{"text": "a"}\n{"colour": "red"}', "line 2: no dialogue or text in the fields 'colour'"),
        ("a.jsonl", '{"messages": [{"role": "user", "says": "Hi."}]}', "line 1: a message has no text"),
        pytest.param("a.json", "[" * 100_000, "nested too deeply", id="nested"),
        ("a.csv", 'q,a\n"Two\nlines",Yes.\nHi, you.,Hello.\n', "line 4: 3 cells in a table of 2 columns"),
        ("a.csv", 'q,a\nHi.,Hello.\n"Tea?,Yes.\nMilk?,No.\n', "line 3: a quote is not closed"),
        ("a.csv", "name,town,job\nTom,Leeds,cook\n", "cannot tell which columns.*'name', 'town', 'job'"),
        ("a.csv", "question,topic\nTea?,drinks\n", "cannot tell which columns"),
        ("a.csv", "id,name,town\n1,Tom,Leeds\n", "cannot tell which columns"),
        ("a.csv", "Q,A,Q,A\nw,x,y,z\n", "could all hold the dialogue"),
        ("a.txt", "one\r\ntwo\r\ncafé\r\n".encode("cp1252"), "line 3: the text is not UTF-8"),
        ("a.txt", "Hello".encode("utf-16"), "UTF-16. Save it as UTF-8"),
        ("a.png", b"\x89PNG\0", "binary"),
        ("a.xlsx", b"PK", "CSV UTF-8"),
        ("a.docx", b"PK", "UTF-8 text"),
        ("a.pdf", b"%PDF-1.4", "pdftotext"),
        ("a.parquet", b"PAR1 and no more of it", "not readable as Parquet"),
    ],
)
def test_unreadable_files_are_named_with_the_cause(read, name, content, message):
    with pytest.raises(PipelineError, match=message):
        read(name, content)


def test_size_limits(read, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_CHARS", 50)
    dialogue = "A: Hi.\nB: Hello.\n"
    assert len(read("a.txt", (dialogue + "\n") * 10)) == 10
    for name, content in [
        ("a.csv", "q,a\n" + "x" * 99),
        ("a.jsonl", format_jsonl({"text": "x" * 99})),
        ("a.txt", dialogue * 10),
    ]:
        with pytest.raises(PipelineError, match=r"line \d+: one record is longer than 50"):
            read(name, content)
    monkeypatch.setattr(dispatch, "MAX_FILE_BYTES", 5)
    with pytest.raises(PipelineError, match="larger than"):
        read("a.txt", "Six...")


def test_directory_walk_skips_hidden_and_binary_files(tmp_path):
    expected = {"a/z.md": b"z", "b.txt": b"b", "c.parquet": b"PAR1\0", "wide.txt": "to be refused".encode("utf-16")}
    skipped = {".git/config": b"x", "a/.hidden": b"x", "logo.png": b"\x89PNG\0", "paper.pdf": b"%PDF"}
    root = tmp_path / ".notes"
    for name, content in reversed((expected | skipped).items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    assert find_files(root) == [root / name for name in expected]
    assert find_files(root / "a/.hidden") == [root / "a/.hidden"]


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(PipelineError, match="holds no text"):
        find_files(tmp_path)
    with pytest.raises(PipelineError, match="no such file"):
        find_files(tmp_path / "missing")
