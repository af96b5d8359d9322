from random import Random

from model.chat_format import Dialogue
from pipeline.training.augmentation import DialogueAugmenter, build_memory_example
from pipeline.training.decontamination import ChatIndex


def test_a_memory_example_has_the_fact_in_its_memory_and_up_to_two_earlier_exchanges():
    turns = ("I am a baker.", "Nice.", "It is late.", "Yes.", "What is my job?", "You are a baker.", "Bye.", "Bye!")
    examples = {build_memory_example(turns, Random(seed)) for seed in range(30)}
    assert examples == {Dialogue(turns[start:6], "I am a baker.") for start in (0, 2, 4)}
    assert build_memory_example(turns[:4], Random(0)) is None


def test_no_memory_example_has_a_reply_that_needs_a_fact_which_was_not_retrieved():
    turns = ("I have a van. The paint is green.", "Nice.", "Tell me about my van.", "Your van is green.")
    assert build_memory_example(turns, Random(0)) is None


def test_the_role_precedes_the_memory():
    turns = ("I am a baker.", "Nice.", "What is my job?", "You are a baker.")
    augment = DialogueAugmenter(wordlist=None, is_template=False, roles={turns: "agent"})
    assert [variant.memory for variant in augment(turns, Random(0))] == [
        "You are an agent.",
        "You are an agent. I am a baker.",
    ]
    assert augment(turns[:2], Random(0)) == [Dialogue(turns[:2])]


def test_near_matches_of_an_evaluation_chat_are_found_anywhere_in_a_dialogue():
    index = ChatIndex([["My old blue car broke down today."], ["I lost my keys.", "Oh no.", "What should I do?"]])
    assert index.has_near_match(["Hi.", "Hello!", "My old car broke down today!", "Oh no."])
    assert index.has_near_match(["I lost my car keys.", "That is bad.", "What should I do?", "Look again."])
    assert not index.has_near_match(["My tooth is broken.", "Oh no.", "What should I do?", "See a dentist."])
    assert not index.has_near_match(["My car broke down on the way to work.", "Oh no."])
