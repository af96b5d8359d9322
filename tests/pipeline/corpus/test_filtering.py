import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.corpus.filtering import UNISEX_NAMES, count_tokens, filter_dialogue, filter_passage
from pipeline.corpus.response_parser import parse_repairs, parse_response
from vocab import bundled

CLEAN = ["I am tired.", "Can you rest?", "Not now.", "Then sleep early."]


def run_filter(turns, rewrites=None, allow_truncation=True):
    return filter_dialogue(turns, bundled(), rewrites or {}, allow_truncation)


def test_oov_name_is_swapped_in_every_turn():
    result = run_filter(["My name is Zebulon.", "Hello, Zebulon! Is this Zebulon's bag?"])
    name = result.lines[0].removeprefix("My name is ").rstrip(".")
    assert name in UNISEX_NAMES
    assert result.lines[1] == f"Hello, {name}! Is this {name}'s bag?"
    assert (result.reason, result.oov_words) == ("name swapped", ("zebulon",) * 3)


@pytest.mark.parametrize("line", ["I went to Zanzibar.", "I'm Texan.", "I love Zorbola."])
def test_other_capitalized_words_are_not_swapped(line):
    assert run_filter([line, "Good."]).reason == "off the list"


def test_dialogue_is_truncated_before_first_invalid_exchange():
    assert run_filter([*CLEAN, "Thanks.", "Sleep like a zorb."]).lines == tuple(CLEAN)
    assert run_filter([*CLEAN[:3], "Sleep like a zorb.", "Thanks.", "Bye."]).lines == ()
    assert run_filter([*CLEAN, "Thanks.", "Sleep like a zorb."], allow_truncation=False).lines == ()


def test_rewrite_is_used_only_if_in_vocabulary():
    turns = ["I feel zorbed.", *CLEAN[1:]]
    assert run_filter(turns, {0: "I am tired."}).lines == tuple(CLEAN)
    assert run_filter(turns, {0: "I feel blorped."}).blocking_words == ((("zorbed",), ("blorped",)),)


def test_turn_is_repairable_only_if_cheaper_than_new_text():
    assert [index for index, _, _ in run_filter(["I feel zorbed.", *CLEAN[1:]]).repairable_turns] == [0]
    assert (
        run_filter([*CLEAN, "Ok.", "Sleep long and well and dream all night like a big old zorb."]).repairable_turns
        == ()
    )


def test_passage_loses_only_invalid_text():
    assert filter_passage(["Good day.", "", "A zorb.", "Bye."], bundled()).lines == ("Good day.", "", "Bye.")
    assert filter_passage(["---", "A zorb."], bundled()).lines == ()


def test_tokens_are_words_digits_marks_and_roles():
    assert count_tokens(["I'm 25.", "Good!"]) == 7 + 3


LINE = st.lists(st.sampled_from(["I", "like", "tea", "zorb", "Hi", "Quux", "I'm", "5"]), min_size=1, max_size=4).map(
    " ".join
)


@given(st.lists(st.tuples(LINE, LINE), min_size=1, max_size=5), st.dictionaries(st.integers(0, 9), LINE), st.booleans())
def test_accepted_text_is_in_vocabulary_and_ends_with_bot_turn(exchanges, rewrites, allow_truncation):
    result = run_filter([turn for pair in exchanges for turn in pair], rewrites, allow_truncation)
    assert not bundled().rejected("\n".join(result.lines))
    assert len(result.lines) % 2 == 0
    assert bool(result.lines) != bool(result.blocking_words)


def test_incomplete_response_keeps_complete_dialogues():
    assert list(parse_response("dialogues", "Hi.\nHello.\n\nGood day.\nGood d", complete=False)) == [
        ("Hi.\nHello.", None),
        ("Good day.\nGood d", "truncated"),
    ]
    assert list(parse_response("dialogues", "\n".join([*CLEAN, "And th"]), False)) == [("\n".join(CLEAN), None)]
    assert parse_repairs("1 Fine.\n2. Also fine. [zorb]\n3 Not fin", complete=False) == {1: "Fine.", 2: "Also fine."}


def test_repeated_turns_are_malformed():
    assert list(parse_response("dialogues", "I am looking for a place to stay tonight.\n" * 4, True)) == [
        ("", "malformed")
    ]


def test_markup_never_reaches_the_corpus():
    response = "A: I’m [Your Name]．\nB: **Hi**, [Your Name]!\n\nHi.\n<bot> Hello.\n\n" + "\n".join(
        [*CLEAN, "*sighs* Ok.", "Bye."]
    )
    assert list(parse_response("dialogues", response, complete=True)) == [
        ("I'm Sam.\nHi, Sam!", None),
        ("", "malformed"),
        ("\n".join(CLEAN), None),
    ]


@given(
    st.text("ab A:\n\t1.*{}[]#-\r\u2028\0", max_size=80),
    st.sampled_from(["dialogues", "sentences", "exchanges"]),
    st.booleans(),
)
def test_any_response_parses_into_complete_exchanges(content, kind, complete):
    for text, error in parse_response(kind, content, complete):
        if not error:
            turns = text.split("\n")
            assert all(turns)
            assert "\t" not in text
            assert len(turns) == 1 if kind == "sentences" else len(turns) % 2 == 0
