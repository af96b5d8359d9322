"""Truecasing: restores omitted capitals, because to a small model "my" and "My" are unrelated tokens."""

import re

from prompts import load_slot_classes
from vocab import WordList

_WORD = re.compile(r"(?<![\w'.-])[a-z]+(?![\w-]|\.\w)")
_SENTENCE_START = re.compile(r"(?:^|(?<!\.\w)(?<!\.)[.!?] )\"?[a-z](?![A-Z])")
_AMBIGUOUS_MONTHS = {"May", "March"}  # also verbs


class Truecaser:
    def __init__(self, wordlist: WordList) -> None:
        names = wordlist.names + wordlist.countries + wordlist.languages + wordlist.other_names
        common_words = frozenset[str]().union(*wordlist.headwords.values())
        proper_nouns = {word for word in " ".join(names).split() if word.lower() not in common_words}
        dates = {word for name in ("weekday", "month") for word in load_slot_classes()[name].words}
        self._cased_forms = {word.lower(): word for word in proper_nouns | (dates - _AMBIGUOUS_MONTHS) | {"I"}}

    def restore_case(self, text: str) -> str:
        """`text` with capitals on its sentences, on "I", and on listed names that are not also common words."""
        if text.isupper() and " " in text:
            text = text.lower()
        text = _WORD.sub(lambda word: self._cased_forms.get(word[0], word[0]), text)
        return _SENTENCE_START.sub(lambda start: start[0].upper(), text)
