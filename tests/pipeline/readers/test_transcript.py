import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.readers.records import drop_unanswered_turn
from pipeline.readers.transcript import parse_dialogues

EXPECTED_DIALOGUES = [("Hi.", "Hello."), ("Tea?", "Yes.")]


@pytest.mark.parametrize(
    "text",
    [
        "Hi.\nHello.\n\nTea?\nYes.",
        "Hi.\r\nHello.\r\n \r\n\r\nTea?\r\nYes.\r\n",
        "A: Hi.\nB: Hello.\n\nA:Tea?\nB:Yes.",
        "User 1: Hi.\nUser 2: Hello.\n\nuser: Tea?\nBOT: Yes.",
        "Tom: Hi.\nMrs. Lee: Hello.\n\n{name}: Tea?\n{name2}: Yes.",
        "**A:** Hi.\n**B**: Hello.\n\n- A: Tea?\n- B (smiling): Yes.",
        '- "Hi."\n- “Hello.”\n\nA: "Tea?"\n"B: Yes."',
        "1.\nHi.\nHello.\n\n2.\nTea?\nYes.",
        "**1.**\n\nHi.\nHello.\n\n**2.**\n\nTea?\nYes.",
        "1. Hi.\nHello.\n\n2) Tea?\nYes.",
        "1. Hi.\n2. Hello.\n\n1. Tea?\n2. Yes.",
        "1. A: Hi.\n   B: Hello.\n2. A: Tea?\n   B: Yes.",
        "7.\nA: Hi.\nB: Hello.\n8.\nA: Tea?\nB: Yes.",
        "Dialogue 1:\nHi.\nHello.\n**Dialogue 2: At home**\nTea?\nYes.",
        "### 1\nHi.\nHello.\n### 2\nTea?\nYes.",
        "Sure! Here are two:\n```text\nHi.\nHello.\n---\nTea?\nYes.\n```",
        "Here are two short dialogues.\n\nHi.\nHello.\n\nTea?\nYes.",
        "A: Hi.\n\nB: Hello.\n\n\nA: Tea?\n\nB: Yes.",
        "1.\n\nA: Hi.\n\nB: Hello.\n\n2.\n\nA: Tea?\n\nB: Yes.",
        "At the door\nA: Hi.\nB: Hello.\n\nTopic: drinks\nA:\nTea?\nB:\nYes.",
        "System: Be kind.\nBot: Welcome.\nUser: Hi.\nBot: Hello.\n\nQ: Tea?\nA: Yes.",
    ],
)
def test_formatting_is_removed(text):
    assert parse_dialogues(text) == EXPECTED_DIALOGUES


LITERAL_UTTERANCES = [
    "Listen: it is late.",
    "7:30 is fine.",
    "At 7:30, then.",
    "12.",
    "{name} has a {food}.",
    '"Go," he said, "now."',
    "One thing: be there.",
    "Here is your tea.",
    "-5 is cold.",
    "3.5 is enough.",
]


@pytest.mark.parametrize("utterance", LITERAL_UTTERANCES)
def test_utterances_that_resemble_formatting_are_preserved(utterance):
    assert parse_dialogues(utterance) == [(utterance,)]
    assert parse_dialogues(f"{utterance}\nWhy?\n{utterance}\n{utterance}") == [
        (utterance, "Why?", utterance, utterance)
    ]
    assert parse_dialogues(f"A: {utterance}\nB: {utterance}") == [(utterance, utterance)]


def test_two_phrases_with_colons_are_no_speakers():
    turns = ("One thing: be there.", "Why?", "My plan: we eat.", "Good.")
    assert parse_dialogues("\n".join(turns)) == [turns]


def test_wrapped_lines_and_runs_of_one_speaker_are_joined():
    text = "Tom: I went\nto town.\nTom: It rained.\nAnn: Take this\n  with you.\nTom: Thanks."
    assert parse_dialogues(text) == [("I went to town. It rained.", "Take this with you.", "Thanks.")]


def test_double_spaced_dialogues_end_where_the_first_speaker_starts_again():
    text = "Tom: One.\n\nAnn: Two.\n\nTom: Three.\n\nTom: Four.\n\nAnn: Five."
    assert parse_dialogues(text) == [("One.", "Two.", "Three."), ("Four.", "Five.")]


def test_drop_unanswered_turn():
    assert [drop_unanswered_turn("abc"[:n]) for n in range(4)] == [(), (), ("a", "b"), ("a", "b")]


utterances = st.lists(st.sampled_from(["Yes", "tea", "{food}", "it's", "7:30", "안녕"]), min_size=1, max_size=4).map(
    lambda words: " ".join(words) + "."
)


@given(
    st.lists(st.lists(utterances, min_size=2, max_size=5).map(tuple), max_size=4),
    st.sampled_from([("", ""), ("A: ", "B: "), ("**User:** ", "**Bot:** "), ("Tom: ", "Ann: "), ("- ", "- ")]),
    st.sampled_from(["", "{}.\n", "{}. ", "Dialogue {}:\n", "## {}\n\n", "---\n"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_formatted_dialogues_round_trip(dialogues, labels, heading, newline):
    text = "\n\n".join(
        heading.format(number) + "\n".join(labels[index % 2] + turn for index, turn in enumerate(dialogue))
        for number, dialogue in enumerate(dialogues, 1)
    )
    assert parse_dialogues(text.replace("\n", newline)) == dialogues


@given(st.lists(st.sampled_from(["A:", "B:", "Tom:", "1.", "\n", "\n\n", " ", "**", '"', "-", "#", "hi", "\r"])))
def test_any_text_gives_single_line_turns(fragments):
    for turns in parse_dialogues("".join(fragments)):
        assert turns
        assert all(turn == turn.strip() and "\n" not in turn and "\r" not in turn for turn in turns)
