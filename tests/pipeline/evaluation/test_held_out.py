import pytest

from pipeline.corpus.importer import import_files
from pipeline.errors import PipelineError
from pipeline.evaluation.held_out import load_held_out_dialogues, remove_overlapping
from pipeline.evaluation.runner import evaluate
from pipeline.store import splits
from tests.support.evaluation import DIALOGUES, NOUNS, write_dialogues

ORIGINAL = (
    "Oksana, can you come on Monday?",
    "Yes, I can come after work, Bartholomew.",
    "Please bring a blue pen and some paper.",
    "I will put them in my bag tonight.",
    "We can eat some kumquats afterwards.",
    "That sounds very good to me.",
)
SWAPPED = (
    "Anna, can you come on Friday?",
    "Yes, I can come after work, Tom.",
    "Please bring a red pen and some paper.",
)


@pytest.mark.parametrize(
    "trained",
    [
        ORIGINAL,
        ORIGINAL[:4],
        (*SWAPPED, *ORIGINAL[3:]),
        (*SWAPPED, ORIGINAL[3]),
        (*ORIGINAL[:4], "We can eat some fruit afterwards.", ORIGINAL[5]),
        (*ORIGINAL, "See you then.", "Goodbye."),
    ],
)
def test_variant_of_a_training_dialogue_is_not_held_out(trained):
    assert remove_overlapping([ORIGINAL, *DIALOGUES], [trained]) == DIALOGUES


def test_shared_greeting_is_not_an_overlap():
    greeting = ("Hello!", "Hi, how are you?")
    dialogues = [greeting + ORIGINAL]
    assert remove_overlapping(dialogues, [greeting, greeting + DIALOGUES[0]]) == dialogues


def test_imported_dialogues_are_excluded_even_after_truncation(workspace, tmp_path):
    trained = [
        (
            f"Please tell me about {noun}.",
            f"I often think of {noun}.",
            "Why is that?",
            "I do not know.",
            "Quokka?",
            "No.",
        )
        for noun in NOUNS
    ]
    import_files(workspace, write_dialogues(tmp_path / "trained.txt", trained))
    stored_dialogues = list(splits.iter_dialogues(workspace, "train"))
    assert len(stored_dialogues) > 30
    assert set(stored_dialogues).isdisjoint(trained)
    held_out = load_held_out_dialogues([workspace], write_dialogues(tmp_path / "all.txt", trained + DIALOGUES))
    assert held_out[-40:] == DIALOGUES
    assert len(held_out) - 40 <= 40 - len(stored_dialogues)


def test_file_of_training_dialogues_is_rejected(workspace, add_run, dialogue_file):
    add_run()
    import_files(workspace, dialogue_file)
    with pytest.raises(PipelineError, match="not in the training data"):
        evaluate(workspace, dialogues=dialogue_file)


def test_scores_on_a_file_do_not_depend_on_the_corpus(workspace, add_run, tmp_path, fast_sampling):
    add_run()
    other_replies = [(f"Where is the {noun}?", f"Nobody here has ever seen that {noun}.") for noun in NOUNS]
    path = write_dialogues(tmp_path / "held_out.txt", DIALOGUES + other_replies)
    expected = evaluate(workspace, dialogues=path, short=True).metrics
    training = [(reply, question) for question, reply in DIALOGUES]
    import_files(workspace, write_dialogues(tmp_path / "training.txt", training))
    assert evaluate(workspace, dialogues=path, short=True).metrics == expected
