"""A word-list entry, and patterns for its CEFR level and part-of-speech labels."""

import re
from typing import NamedTuple

LEVELS = ("A1", "A2", "B1", "B2", "C1", "C2")
LEVEL = r"(?<![A-Za-z0-9])[ABCabc][12](?![0-9A-Za-z])\+?"
PART_OF_SPEECH = (
    r"(?:(?:modal|auxiliary|linking|phrasal) v(?:erb)?|(?:in)?definite article|infinitive marker|(?:ordinal )?number"
    r"|noun|verb|adjective|adverb|preposition|pronoun|determiner|conjunction|exclamation|interjection"
    r"|modal|adj|adv|prep|pron|det|conj|exclam|n|v)\b\.?"
)


class Entry(NamedTuple):
    text: str  # a word, a phrase, or alternatives such as `a, an`
    level: str | None = None


def find_lowest_level(text: str) -> str | None:
    return min((level[:2].upper() for level in re.findall(LEVEL, text)), default=None)


def remove_glosses(text: str) -> str:
    return re.sub(r"\([^()]*\)", " ", text)
