"""Builds a word list from headwords: the frequency cut-off, and the words that every list gets."""

from collections.abc import Mapping

from vocab.errors import WordListError
from vocab.resources import load_core_words, read_data_lines
from vocab.wordlist import WordList, bundled


def select_headwords(
    headwords: Mapping[str, tuple[str, ...]], *, top: int | None = None, strict: bool = False
) -> WordList:
    """The `top` most frequent `headwords`. Unless `strict`, the core words and the proper names are then added."""
    if top is not None:
        if top < 1:
            raise WordListError(f"top must be at least 1, got {top}.")
        headwords = {word: headwords[word] for word in _sort_by_frequency(headwords)[:top]}
    if strict:
        return WordList(headwords)
    core_headwords = {word: bundled().headwords[word] for word in load_core_words()}
    return bundled().with_headwords({**core_headwords, **headwords})


def _sort_by_frequency(headwords: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Words with no known frequency come last, alphabetically."""
    ranks = {word: rank for rank, word in enumerate(read_data_lines("frequency_order.txt"))}
    return sorted(headwords, key=lambda word: (ranks.get(word, len(ranks)), word))
