"""Estimates how much a word list lowers the yield, relative to the bundled list."""

from collections.abc import Sequence
from functools import cache
from itertools import islice

from pipeline.corpus.filtering import REWRITE_COST_RATIO, count_tokens, filter_dialogue
from pipeline.corpus.response_parser import parse_response
from pipeline.starter import iter_starter_responses
from vocab import WordList, bundled

SAMPLE_SIZE = 400  # starter dialogues


def estimate_relative_yield(wordlist: WordList) -> float:
    """A factor from 0 to 1. It assumes that the generator writes like the starter dialogues whatever the list."""
    if wordlist.forms >= bundled().forms:
        return 1.0
    dialogues = _load_sample()
    return min(1.0, _simulate_yield(dialogues, wordlist) / _simulate_yield(dialogues, bundled()))


def _simulate_yield(dialogues: Sequence[Sequence[str]], wordlist: WordList) -> float:
    """Accepted tokens per paid token, if every rewrite that `generate` would request succeeds."""
    accepted_tokens = 0
    paid_tokens = 0.0
    for turns in dialogues:
        result = filter_dialogue(turns, wordlist, {}, allow_truncation=True)
        accepted_tokens += count_tokens(turns if result.repairable_turns else result.lines)
        rewritten_tokens = count_tokens([turn.text for turn in result.repairable_turns])
        paid_tokens += count_tokens(turns) + REWRITE_COST_RATIO * rewritten_tokens
    return accepted_tokens / paid_tokens


@cache
def _load_sample() -> list[list[str]]:
    dialogues = (
        text.split("\n")
        for response in iter_starter_responses("dialogues")
        for text, error in parse_response(response.kind, response.content, complete=True)
        if not error
    )
    return list(islice(dialogues, SAMPLE_SIZE))
