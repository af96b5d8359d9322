import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.corpus.slots import Slots
from pipeline.corpus.templates import choose_article, get_expander
from pipeline.training.slot_swaps import swap_slots
from prompts import load_slot_classes
from vocab import bundled


def expand(template, kind="sentences"):
    return get_expander(bundled()).expand(kind, template)


def test_articles_number_tense_and_capitals_agree():
    assert {"I saw an elephant.", "I saw a lion."} <= set(expand("I saw an {wild_animal}.")[1])
    assert {"An apple is good.", "A banana is good."} <= set(expand("A {fruit} is good.")[1])
    assert "Dogs are nice." in expand("{pet.plural} are nice.")[1]
    assert {"She made the bed.", "She washed the dishes."} <= set(expand("She {chore.past}.")[1])
    assert "It is my aunt's." in expand("It is my {relative}'s.")[1]
    assert "Yes. Making the bed is dull." in expand("Yes. {chore.ing} is dull.")[1]


@pytest.mark.parametrize(
    "phrase",
    ["an hour", "an honest", "a uniform", "an uncle", "a useful", "a European", "an unimportant", "an 8", "a one"],
)
def test_the_article_follows_the_sound(phrase):
    assert f"{choose_article(phrase.split()[1])} {phrase.split()[1]}" == phrase


def test_repeated_slot_matches_and_numbered_slot_differs():
    _, texts = expand("I am a {job}, not a {job2}.\nSo you are a {job}.", "exchanges")
    groups = [re.fullmatch(r"I am (.+), not (.+)\.\nSo you are (.+)\.", text).groups() for text in texts]
    assert len(set(groups)) == len(groups) > 30
    assert all(first == again != other for first, other, again in groups)


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("I have a {gadgetry}.", "unknown slot"),
        ("I like {food.plural}.", "unknown slot"),
        ("I want a {food}.", "no agreement"),
        ("I want a {pet.plural}.", "no agreement"),
        ("My {pet} is a zorb.", "off the list"),
        ("My {pet is here.", "malformed"),
        ("It is {color}xx{color}.", "off the list"),
    ],
)
def test_invalid_template_is_rejected_with_reason(template, reason):
    result, texts = expand(template)
    assert (result.reason, result.lines, texts) == (reason, (), [])


PIECES = ["a ", "An ", "{pet}", "{pet2}", "{food}", "{chore.s}", "{", "}", "s", " ", ". ", "{0}", "{}", "the ", "zorb"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=10).map("".join))
def test_every_expansion_is_checked_and_has_no_slot_left(template):
    result, texts = expand(template)
    assert bool(texts) == (result.reason == "clean")
    assert not any(bundled().rejected(text) or "{" in text for text in texts)


def test_every_slot_word_is_on_the_bundled_list():
    slots = Slots(bundled())
    assert {name: slots.words(name) for name in load_slot_classes()} == {
        n: list(c.words) for n, c in load_slot_classes().items()
    }


def test_swaps_are_consistent():
    dialogue = ("I will wear a red hat on Monday.", "A red hat on Monday? Not a blue one?")
    for seed in range(20):
        first, second = swap_slots(dialogue, bundled(), random.Random(seed))
        color, day = re.fullmatch(r"I will wear an? (\w+) hat on (\w+)\.", first).groups()
        other = re.fullmatch(rf"An? {color} hat on {day}\? Not an? (\w+) one\?", second)[1]
        assert {color, other}.isdisjoint({"red", "blue"})
        assert day != "Monday"
        assert color != other


@pytest.mark.parametrize(
    "dialogue",
    [
        ("See you on Saturday.", "Have a good weekend!"),
        ("I want a red apple.", "Here you are."),
        ("The sky is blue.", "Yes."),
        ("Blue is my color.", "I like blue too."),
        ("Hello.", "Hi."),
    ],
)
def test_no_swap_if_meaning_would_change(dialogue):
    assert swap_slots(dialogue, bundled(), random.Random(0)) is None
