"""Training formats, chat exports, field selection and compression."""

import json
from compression import bz2, gzip, lzma, zstd
from pathlib import Path

import pytest

from pipeline.errors import PipelineError
from pipeline.readers import Skipped, read_file
from pipeline.readers.markup import remove_reasoning

FIXTURES = Path(__file__).parents[2] / "fixtures" / "imports"
BAD_REPLY = Skipped("reply marked bad")
PAIR = ("Tea?", "Yes.")
FOUR_TURNS = ("Hi.", "Hello.", *PAIR)


@pytest.fixture
def read(tmp_path):
    def read_text(name, text, **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return list(read_file(tmp_path / name, **options))

    return read_text


def build_messages(*turns):
    return [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]


EXPECTED_BY_FIXTURE = {
    "think_tags.jsonl": [("Is the shop open?", "Yes, until six.")],
    "reasoning_parts.jsonl": [("Will it rain today?", "No, it will stay dry.")],
    "preference_chosen.json": [
        ("Can you help me cook?", "Yes. What do you have?"),
        ("Hello.", "Hi there.", "Where is the bus stop?", "Across the road."),
    ],
    "negative_examples.jsonl": [BAD_REPLY, BAD_REPLY],
    "alpaca_history.json": [("When do you open on Saturday?", "At ten.", "And on Sunday?", "On Sunday we are closed.")],
    "templated_text.jsonl": [("Is the pool open?", "Yes, until eight.")],
    "distilabel_generation.jsonl": [("Do you like rain?", "Only when I am inside.")],
    "labelled_list.jsonl": [("Is this seat free?", "Yes, it is. Please sit down.", "Thank you.", "You are welcome.")],
    "keyed_by_id.json": [("Do you play tennis?", "Only in summer."), ("Is it cold outside?", "Yes, take a coat.")],
    "whatsapp_chat.txt": [("Are you at home? I have your book.", "Yes, come over.", "See you soon.", "Great.")],
    "numbered_columns.csv": [("Do you like hats?", "Only in winter.", "Why is that?", "They keep me warm.")],
    "ansi_escapes.jsonl": [("When do you open?", "At nine.")],
}


@pytest.mark.parametrize("name", EXPECTED_BY_FIXTURE)
def test_fixture_files(name):
    assert list(read_file(FIXTURES / name)) == EXPECTED_BY_FIXTURE[name]


@pytest.mark.parametrize("kind", [None, "dialogues"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("subtitles.srt", "SRT"),
        ("conversations.yml", "YAML"),
        ("nested_array.json", "nested list"),
        ("unknown_header.csv", "first row.*is ambiguous"),
    ],
)
def test_refusals_name_the_cause_under_any_file_name(read, name, cause, kind):
    text = (FIXTURES / name).read_text(encoding="utf-8")
    for copy_name in (name, "a.csv" if name.endswith(".csv") else "a.txt"):
        with pytest.raises(PipelineError, match=cause):
            read(copy_name, text, kind=kind)


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Tea?", "chosen": "Yes.", "rejected": "No.", "response": "No."},
        {"prompt": "Tea?", "chosen": build_messages(*PAIR), "messages": build_messages(*PAIR)},
        {"prompt": build_messages("Tea?"), "chosen": [{"role": "assistant", "content": "Yes."}]},
        {"chosen": build_messages(*PAIR), "rejected": build_messages("Tea?", "No.")},
        {"chosen": "\n\nHuman: Tea?\n\nAssistant: Yes.", "rejected": "\n\nHuman: Tea?\n\nAssistant: No."},
        {"prompt": "\n\nHuman: Tea?\n\nAssistant:", "chosen": " Yes."},
        {"input": {"messages": build_messages("Tea?")}, "preferred_output": [{"role": "assistant", "content": "Yes."}]},
        {"instruction": "Tea?", "generations": ["No.", "Yes."], "ratings": [None, 4]},
        {"prompt": "Tea?", "completion": "Yes.", "label": True},
        {"Q": "Tea?", "A": "Yes.", "label": 0},
        {"prompt": "User: Tea?", "completion": "Assistant: Yes."},
        {"prompt": "Q: Tea?", "completion": "A: Yes."},
        {"prompt": "<|im_start|>user\nTea?<|im_end|>\n<|im_start|>assistant\n", "completion": "Yes.<|im_end|>"},
        {"prompt": "Tea?", "completion": "Hmm.</think>Yes."},
        {"prompt": "Tea?", "completion": "<reasoning>Hmm.</reasoning>\n<answer>Yes.</answer>"},
        {"prompt": "Tea?", "completion": [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": "Yes."}]},
        {"messages": build_messages("Tea?", "<tool_call>{}</tool_call>", "<tool_response>1</tool_response>", "Yes.")},
        {"messages": build_messages("Tea?", [{"type": "tool_use"}], [{"type": "tool_result", "content": "1"}], "Yes.")},
        {"prompt": "Tea?", "completion": 'Yes. <functioncall> {"name": "brew"}'},
        {"prompt": "Tea?", "chosen": json.dumps(build_messages(*PAIR))},
        {"messages": build_messages("Tea?"), "response": "Yes."},
        {"dialogue": "#Person1#: Tea?\n#Person2#: Yes."},
        {"dialogue": [["user", "Tea?"], ["bot", "Yes."]]},
        {"question": {"0": "Tea?"}, "answer": {"0": "Yes."}},
        {"text": "User: Tea?\nAssistant: Yes."},
        {"text": "<s>[INST] <<SYS>>\nBe kind.\n<</SYS>>\n\nTea? [/INST] Yes. </s>"},
        {"text": "<bos><start_of_turn>user\nTea?<end_of_turn>\n<start_of_turn>model\nYes.<end_of_turn>"},
        {"text": "<|system|>\nBe kind.</s>\n<|user|>\nTea?</s>\n<|assistant|>\nYes.</s>"},
        {"text": "### Human: Tea?### Assistant: Yes."},
        {"text": "Below is an instruction.\n\n### Instruction:\nTea?\n\n### Response:\nYes."},
        {
            "text": "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nTea?<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\nYes.<|eot_id|>"
        },
        {
            "text": "<|start|>user<|message|>Tea?<|end|><|start|>assistant<|channel|>analysis<|message|>Hmm.<|end|>"
            "<|start|>assistant<|channel|>final<|message|>Yes.<|return|>"
        },
    ],
)
def test_only_the_speech_of_one_exchange_is_read(read, record):
    assert read("a.jsonl", json.dumps(record)) == [PAIR]


@pytest.mark.parametrize(
    "record",
    [
        {"context": ["Hi.", "Hello.", "Tea?"], "reply": "Yes."},
        {"history": build_messages("Hi.", "Hello."), "query": "Tea?", "response": "Yes."},
        {"history": ["Hi.", "Hello.", "Tea?"], "response": "Yes."},
        {"history": [["Hi.", "Hello."]], "instruction": "Tea?", "chosen": "Yes.", "rejected": "No."},
        {"prompt": "Tea?", "chosen": build_messages(*FOUR_TURNS)},
        [["Hi.", "Hello."], ["Tea?", "Yes."]],
        {"questions": ["Hi.", "Tea?"], "answers": ["Hello.", "Yes."]},
        {"question1": "Hi.", "question2": "Tea?", "answer1": "Hello.", "answer2": "Yes."},
    ],
)
def test_history_becomes_turns(read, record):
    assert read("a.jsonl", f"{json.dumps(record)}\n" * 2) == [FOUR_TURNS] * 2


def test_replies_that_are_marked_bad_are_counted(read):
    messages = build_messages(*PAIR, "Milk?", "Go away.")
    messages[-1]["weight"] = 0
    assert read("a.jsonl", json.dumps({"messages": messages})) == [PAIR, BAD_REPLY]
    assert read("a.csv", "prompt,completion,label\nTea?,Go away.,FALSE\nTea?,Yes.,TRUE") == [BAD_REPLY, PAIR]
    assert read("a.json", '{"instruction": "Tea?", "output": "Go away.", "kto_tag": false}') == [BAD_REPLY]


def test_a_mention_of_markup_is_speech(read):
    pair = ("What is </think>?", "It closes a <think> block. A: that is all.")
    assert read("a.jsonl", json.dumps({"messages": build_messages(*pair)})) == [pair]
    assert remove_reasoning("<think>Never closed") == ""


@pytest.mark.parametrize(
    "timestamp",
    ["{day}/02/2026, 09:14 - ", "2/{day}/26, 9:14\u202fAM - ", "[{day}.02.26, 09:14:05] ", "[09:14, {day}/02/2026] "],
)
def test_whatsapp_exports(read, timestamp):
    first_day = ["Ann: \u200eMessages are encrypted.", "Ann Lee: Tea?", "+44 7700 900123: <Media omitted>"]
    first_day += ["+44 7700 900123: Yes,\nplease. <This message was edited>"]
    lines = [timestamp.format(day=3) + line for line in first_day]
    lines += [timestamp.format(day=4) + line for line in ("Tom left", "Tom: Hi.", "Ann: Hello.")]
    records = read("_chat.txt", "\n".join(lines))
    assert [record for record in records if isinstance(record, tuple)] == [("Tea?", "Yes, please."), ("Hi.", "Hello.")]
    assert records.count(Skipped("attachment or notice")) == 3


@pytest.mark.parametrize(
    "line",
    ["{} [SEP] {} [SEP] {} [SEP] {}", "{}</s>{}</s>{}</s>{}</s>", "{}\t{}\t{}\t{}", "A: {} B: {} A: {} B: {}"],
)
def test_one_dialogue_per_line(read, line):
    assert read("a.txt", f"{line.format(*FOUR_TURNS)}\n" * 2) == [FOUR_TURNS] * 2


@pytest.mark.parametrize(
    ("name", "text", "fields"),
    [
        ("a.csv", "Report\nWe say;They say\nYes.;Tea?", {"question": "They say", "answer": "we say"}),
        ("a.csv", "x,Yes.,Tea?", {"question": "3", "answer": "2"}),
        ("a.csv", "id,s1,s2,s3\n1,Tea?,Yes.,", {"dialogue": "s*"}),
        ("a.csv", "who,says\nAnn,Tea?\nTom,Yes.", {"speaker": "who", "text": "says"}),
        ("a.json", '{"data": [{"x": {"y": "Tea?"}, "z": "Yes."}]}', {"question": "x.y", "answer": "z"}),
        ("a.json", '[[["M: Tea?", "W: Yes."], [], "1-1"]]', {"dialogue": "1"}),
        (
            "a.json",
            '{"log": [{"who": "Ann", "says": "Tea?"}, {"who": "Tom", "says": "Yes."}]}',
            {"dialogue": "log", "speaker": "who", "text": "says"},
        ),
    ],
)
def test_selected_fields(read, name, text, fields):
    assert read(name, text, fields=fields) == [PAIR]
    with pytest.raises(PipelineError, match="Correct --field"):
        read(name, text, fields={"text": "absent"})


def test_document_separators_and_code_fences_are_not_text(read):
    assert read("a.txt", "One.\n<|endoftext|>\nTwo.\n<|endoftext|>\n") == ["One.\n\nTwo."]
    assert read("a.csv", "```csv\nq,a\nTea?,Yes.\n```\n") == [PAIR]


def test_a_python_list_in_a_cell_is_refused(read):
    with pytest.raises(PipelineError, match="not valid JSON"):
        read("a.csv", f'prompt,chosen\nTea?,"{build_messages(*PAIR)}"')


def test_an_unknown_answer_field_is_an_error(read):
    with pytest.raises(PipelineError, match=r"'instruction', 'saying'.*--field"):
        read("a.jsonl", '{"instruction": "Tea?", "saying": "Yes."}')


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".zst", zstd), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files(tmp_path, suffix, module):
    path = tmp_path / f"a.csv{suffix}"
    content = module.compress(b"q,a\nTea?,Yes.\n")
    path.write_bytes(content)
    assert list(read_file(path)) == [PAIR]
    for corrupt_content in (content[:-9], b"not compressed"):
        path.write_bytes(corrupt_content)
        with pytest.raises(PipelineError, match="cannot decompress"):
            list(read_file(path))
