"""The word list and the out-of-vocabulary checker that every stage uses."""

from vocab.errors import WordListError
from vocab.inflection import forms_of, inflect
from vocab.normalization import normalize
from vocab.tokenization import words
from vocab.wordlist import WordList, bundled
lazy from vocab.readers.loader import read_wordlist
lazy from vocab.selection import select_headwords

__all__ = [
    "WordList",
    "WordListError",
    "bundled",
    "forms_of",
    "inflect",
    "normalize",
    "read_wordlist",
    "select_headwords",
    "words",
]
