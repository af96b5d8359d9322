import pytest

from pipeline.chat.retrieval import retrieve_statements

HISTORY = ["Hi! I'm Rosa.", "I am a baker. Rain is here.", "I live in Peru.", "Do you like soup?", "My bike is red."]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("What is my name?", ["I'm Rosa."]),
        ("What do people call me?", ["I'm Rosa."]),
        ("whats my job", ["I am a baker."]),
        ("Where is my home?", ["I live in Peru."]),
        ("What color are my bikes?", ["My bike is red."]),
        ("The soup is hot.", []),
        ("Thank you.", []),
        ("Can you call a taxi?", []),
        ("Can you call me a taxi?", []),
    ],
)
def test_only_a_recall_question_retrieves_its_statement(query, expected):
    assert retrieve_statements(query, HISTORY) == expected


def test_the_latest_statement_wins_a_tie():
    history = [f"My car is {color}." for color in ("red", "blue", "green")]
    assert retrieve_statements("What color is my car?", history) == ["My car is green."]


def test_notes_are_searched_too():
    assert retrieve_statements("What do you know about me?", [], ["I wear glasses."]) == ["I wear glasses."]
    assert retrieve_statements("It is cold.", [], ["I wear glasses."]) == []


def test_scripts_without_spaces_are_matched():
    assert retrieve_statements("私の猫の名前は？", ["今日は雨です。猫の名前はタマです。"]) == ["猫の名前はタマです。"]


def test_a_very_long_sentence_is_not_retrieved():
    assert retrieve_statements("How is my car?", ["My car is old.", "My car " * 500]) == ["My car is old."]


@pytest.mark.parametrize(
    ("query", "history", "expected_indices"),
    [
        ("What is my job?", ["I drive all day as a courier.", "My aunt is a judge."], [0]),
        ("What is my aunt's job?", ["I am a baker.", "My aunt is a judge.", "My son is a vet."], [1]),
        ("Say my name.", ["Hi, Sam here.", "My dog is called Rex."], [0]),
        ("What is my dog's name?", ["My dog is called Rex.", "My name is Oyelaran."], [0]),
        ("Which animal do I keep?", ["The lizard and I get on well.", "I have an idea."], [0]),
        ("remind me when the exam is", ["The exam is on Friday.", "The trip is on Monday."], [0]),
        ("When is my exam?", ["My exam is on Friday.", "It is cold.", "Actually, make that Monday."], [0, 2]),
        ("Remind me when my train leaves.", ["My train leaves at six.", "Actually, make that seven."], [0, 1]),
        ("When is my exam?", ["My exam is on Friday.", "I can't wait for Sunday."], [0]),
        ("Where do I live?", ["I live in Peru.", "I live in Chile now."], [1]),
        ("What is my job?", ["My aunt is a judge."], []),
        ("What is your job?", ["I am a baker."], []),
        ("Should I change my job?", ["I am a baker."], []),
        ("What if I lose my job?", ["I am a baker."], []),
        ("I am hungry. Where is the bakery?", ["I live in Peru."], []),
        ("I like my job.", ["I am a baker."], []),
    ],
)
def test_the_statement_is_about_the_right_person_and_has_its_correction(query, history, expected_indices):
    assert retrieve_statements(query, history) == [history[index] for index in expected_indices]


def test_a_sentence_that_starts_with_a_pronoun_joins_the_previous_one():
    history = ["I have a cat.", "Her name is Zuzu."]
    assert retrieve_statements("What is my cat called?", history) == [" ".join(history)]
    assert retrieve_statements("What color is my van?", ["I have a van. It is green."]) == [
        "I have a van. It is green."
    ]
