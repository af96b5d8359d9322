from random import Random

from hypothesis import given
from hypothesis import strategies as st

from pipeline.training.typos import add_typing_noise

TURN = "Hello, I'm Nadia and my brother works in the garden."


def test_most_turns_stay_clean_and_the_rest_get_every_kind_of_noise():
    rng = Random(0)
    samples = [add_typing_noise(TURN, rng) for _ in range(1000)]
    assert 550 < samples.count(TURN) < 720
    assert TURN.lower() in samples
    assert "Hello Im Nadia and my brother works in the garden" in samples
    assert any("brother" not in text for text in samples)


def test_a_name_gets_no_typo():
    rng = Random(0)
    assert all("nadia" in add_typing_noise(TURN, rng).lower() for _ in range(1000))


@given(st.text(min_size=1), st.integers())
def test_noise_is_repeatable_and_never_empties_a_turn(text, seed):
    assert add_typing_noise(text, Random(seed)) == add_typing_noise(text, Random(seed)) != ""
