"""Delexicalization: in the prompt a name that the model knows replaces the user's, and the reply gets it back.

A small network copies one familiar token reliably, and the subwords of an unknown name almost never.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from model.tokenizer import Tokenizer
from pipeline.chat.features import STOP_WORDS
from prompts import load_slot_classes
from vocab import WordList

_NAME = r"(?P<name>[^\W\d_]+(?:(?:-|'(?!s\b))[^\W\d_]+)*(?: (?!I\b)[A-Z][^\W\d_]+)?)"
_RELATIONS = "friend|sister|brother|son|daughter|wife|husband|cousin|aunt|uncle|dog|cat"
_EXPLICIT_NAME = re.compile(rf"\b(?i:name is|name's) {_NAME}")
_PROBABLE_NAME = re.compile(rf"\b(?i:calls? me|go by|named|called|known as|know me as) {_NAME}")
_POSSIBLE_NAME = re.compile(rf"\b(?i:i'?m|i am|this is|it's|{_RELATIONS}),? {_NAME}")
_NAME_BEFORE_CUE = re.compile(rf"(?:^|(?<=[,.!] )|(?<=(?i:hi) )){_NAME}(?:,? that's| is) my name\b")
_NAME_AFTER_GREETING = re.compile(rf"\b(?i:hi|hello|hey)(?: there)?[,.!]? {_NAME} here\b")
_NAME_HERE = re.compile(rf"{_NAME} here\b")
_PRONOUNS = frozenset(["that", "this", "it", "here", "what", "which", "where", "who", "why", "how", "so", "and"])
_BARE_NAME = re.compile(rf"^{_NAME}[.!]?$")
_NAME_QUESTION = re.compile(r"\b(?:name|call you)\?$", re.IGNORECASE)
_SENTENCE_START = re.compile(r"(?:^|[.!?] )$")


@dataclass(frozen=True)
class NameMapping:
    """`placeholders` maps each name in a chat to the known name that replaces it."""

    placeholders: dict[str, str]
    wordlist: WordList

    def delexicalize(self, text: str) -> str:
        def replace_name(match: re.Match[str]) -> str:
            name = next(name for name in self.placeholders if name.casefold() == match[0].casefold())
            before, after = text[: match.start()], text[match.end() :]
            if match[0].lower() in self.wordlist.headwords:  # "Will you come?", "a rose"
                starts_clause = _SENTENCE_START.search(before) and re.match(r" (?!here\b|is my name\b)[a-zI]", after)
                is_introduced = before.lower().endswith(("name is ", "name's "))
                if not is_introduced and (starts_clause or match[0].islower()):
                    return match[0]
            return self.placeholders[name]

        if not self.placeholders:
            return text
        names = "|".join(map(re.escape, sorted(self.placeholders, key=len, reverse=True)))
        return re.sub(rf"(?i)\b(?:{names})\b", replace_name, text)

    def relexicalize(self, text: str) -> str:
        names = {placeholder: name for name, placeholder in self.placeholders.items()}
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


class Delexicalizer:
    def __init__(self, wordlist: WordList, tokenizer: Tokenizer) -> None:
        self._wordlist = wordlist
        self._known_names = [
            name
            for name in wordlist.names
            if name.lower() not in wordlist.headwords and len(tokenizer.encode(f" {name}")) == 1
        ]
        dates = (word for class_name in ("weekday", "month") for word in load_slot_classes()[class_name].words)
        pet_names = load_slot_classes()["pet_name"].words
        self._other_proper_nouns = {*wordlist.countries, *wordlist.languages, *wordlist.other_names, *dates}
        self._other_proper_nouns.difference_update(pet_names)

    def map_names(self, turns: Sequence[str], notes: Sequence[str] = ()) -> NameMapping:
        """Assign a placeholder to each name that the user gave in `turns` or `notes`, while placeholders last."""
        names = [name for text in (*notes, *turns[::2]) for name in self._find_names(text)]
        for question, answer in zip(turns[1::2], turns[2::2], strict=False):
            match = _NAME_QUESTION.search(question) and _BARE_NAME.match(answer)
            if match and match["name"].lower() not in STOP_WORDS:
                names.append(match["name"])
        used_words = set(re.findall(r"\w+", " ".join((*notes, *turns))))
        unused_names = (name for name in self._known_names if name not in used_words)
        distinct_names = {name.casefold(): name for name in names}.values()
        return NameMapping(dict(zip(distinct_names, unused_names, strict=False)), self._wordlist)

    def _find_names(self, text: str) -> list[str]:
        """The less certain the wording, the more evidence a word needs: a capital, or being no ordinary word."""
        names = [
            match["name"]
            for match in _EXPLICIT_NAME.finditer(text)
            if match["name"][0].isupper()
            or self._is_oov_or_listed_name(match["name"])
            or not re.match(r" \w", text[match.end() :])
        ]
        candidates = [
            name for name in _PROBABLE_NAME.findall(text) if name[0].isupper() or self._is_oov_or_listed_name(name)
        ]
        candidates += [name for name in _POSSIBLE_NAME.findall(text) if name[0].isupper() and not name.isupper()]
        candidates += [
            name for name in _NAME_HERE.findall(text) if name[0].isupper() and self._is_oov_or_listed_name(name)
        ]
        candidates += [name for name in _NAME_AFTER_GREETING.findall(text) if name[0].isupper() and name != "I'm"]
        candidates += [name for name in _NAME_BEFORE_CUE.findall(text) if name.lower() not in _PRONOUNS]
        names += [name for name in candidates if name not in self._other_proper_nouns and name != "I"]
        return [name.title() if name.islower() else name for name in names]

    def _is_oov_or_listed_name(self, word: str) -> bool:
        is_listed_name = word.title() in self._wordlist.names and word.lower() not in self._wordlist.headwords
        return is_listed_name or bool(self._wordlist.rejected(word))
