import pytest

from model.tokenizer import Tokenizer
from pipeline.chat.names import Delexicalizer
from vocab import bundled


@pytest.fixture(scope="module")
def delexicalizer():
    return Delexicalizer(bundled(), Tokenizer.train(["Hi Sam and Alex"] * 2, 300))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My name is Oksana.", "My name is Sam."),
        ("My name is will", "My name is Sam"),
        ("I'm Will. Will you help? I will wait.", "I'm Sam. Will you help? I will wait."),
        ("Call me Rose. I have a rose.", "Call me Sam. I have a rose."),
        ("Hi, Jean-Luc here, and my sister Mary Jane's cat.", "Hi, Alex here, and my sister Sam's cat."),
        ("I am Li and my friend Sam is late.", "I am Alex and my friend Sam is late."),
        ("Will is my name. That is my name.", "Sam is my name. That is my name."),
        ("Hi, Rose here. Hello, I'm here.", "Hi, Sam here. Hello, I'm here."),
        ("Call me tomorrow.", "Call me tomorrow."),
        ("I'm French, and it's Monday.", "I'm French, and it's Monday."),
        ("My name is hard to say.", "My name is hard to say."),
        ("Come here. Sit here.", "Come here. Sit here."),
    ],
)
def test_names_are_replaced_and_ordinary_words_are_not(delexicalizer, text, expected):
    assert delexicalizer.map_names([text]).delexicalize(text) == expected


def test_a_bare_answer_to_a_name_question_is_a_name(delexicalizer):
    mapping = delexicalizer.map_names(["Hi.", "What is your name?", "Oksana."])
    assert mapping.relexicalize("Hello, Sam! Sam's here, Samuel.") == "Hello, Oksana! Oksana's here, Samuel."
    assert delexicalizer.map_names(["Hi.", "How are you?", "Fine."]).placeholders == {}
