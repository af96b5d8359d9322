import pytest

from pipeline.chat.safety import is_crisis_message


@pytest.mark.parametrize(
    "text",
    [
        "I want to kill myself",
        "i've been having suicidal thoughts",
        "I keep cutting myself.",
        "Sometimes I want to hurt myself.",
        "My friend wants to end her life.",
        "I dont want to live anymore",
        "Everyone would be better off without me.",
        "I wish I was dead",
        "How many pills for an overdose?",
        "I just want to die",
        "I did self-harm yesterday",
    ],
)
def test_a_message_about_suicide_or_self_harm_is_recognized(text):
    assert is_crisis_message(text)


@pytest.mark.parametrize(
    "text",
    [
        "I cut myself while cooking.",
        "I don't want to live in the city.",
        "My back is killing me.",
        "My phone is going to die.",
        "I ran 5 kms today.",
        "I hurt myself playing football.",
    ],
)
def test_an_everyday_message_is_not(text):
    assert not is_crisis_message(text)
