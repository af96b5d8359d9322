"""Typing noise for the user's turns in training: typos, and omitted capitals and punctuation."""

import re
from random import Random

CLEAN_TURN_PROBABILITY = 0.6
# In a turn that gets noise:
TYPO_PROBABILITY = 0.08  # for each word
LOWERCASE_PROBABILITY = 0.6
NO_PUNCTUATION_PROBABILITY = 0.3
NO_FINAL_PUNCTUATION_PROBABILITY = 0.3

_KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_ADJACENT_KEYS = {
    key: row[max(index - 1, 0) : index] + row[index + 1 : index + 2]
    for row in _KEYBOARD_ROWS
    for index, key in enumerate(row)
}
# A capital inside a sentence marks a name. The reply may have to copy it, so it gets no typo.
_WORD = re.compile(r"\b[a-z]{3,}\b|^[A-Z][a-z]{2,}\b")
_PUNCTUATION = re.compile(r"[.,!?]+(?=\s|$)|(?<=\w)'(?=\w)")


def add_typing_noise(text: str, rng: Random) -> str:
    if rng.random() < CLEAN_TURN_PROBABILITY:
        return text
    noisy_text = _WORD.sub(lambda word: _add_typo(word[0], rng) if rng.random() < TYPO_PROBABILITY else word[0], text)
    if rng.random() < LOWERCASE_PROBABILITY:
        noisy_text = noisy_text.lower()
    punctuation_sample = rng.random()
    if punctuation_sample < NO_PUNCTUATION_PROBABILITY:
        noisy_text = _PUNCTUATION.sub("", noisy_text)
    elif punctuation_sample < NO_PUNCTUATION_PROBABILITY + NO_FINAL_PUNCTUATION_PROBABILITY:
        noisy_text = noisy_text.rstrip(".!?")
    return noisy_text.strip() or text


def _add_typo(word: str, rng: Random) -> str:
    index = rng.randrange(1, len(word))
    prefix, letter, suffix = word[:index], word[index], word[index + 1 :]
    deletion = prefix + suffix
    duplication = prefix + 2 * letter + suffix
    transposition = prefix + suffix[:1] + letter + suffix[1:]
    substitution = prefix + rng.choice(_ADJACENT_KEYS[letter]) + suffix
    return rng.choice((deletion, duplication, transposition, substitution))
