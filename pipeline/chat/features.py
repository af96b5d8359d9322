"""The keywords, topics and subject of a sentence, by which retrieval matches a statement to a question."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from prompts import load_slot_classes

PATTERNS = tomllib.loads(Path(__file__).with_name("topics.toml").read_text(encoding="utf-8"))
STOP_WORDS = frozenset(PATTERNS["stop_words"].split())
FIRST_UNSPACED_CHARACTER = "\u3000"  # scripts from here up have no spaces between words

_SENTENCE = re.compile(r"\S.*?(?:[.!?]+(?=\s|$)|[。！？]+|$)", re.MULTILINE)
_WORD = re.compile(r"[^\W_]+")
_SUFFIX = re.compile(r"(?<=...)(?:ing|ed|es|s|e)$")
_POSSESSED_NOUN = re.compile(r"(?i)\b(?:my|our) (?:old |new )?(\w+)")


@dataclass(frozen=True, kw_only=True)
class Features:
    keywords: frozenset[str]
    question_topics: frozenset[str]  # the topics that it asks for, if it is a question
    statement_topics: frozenset[str]  # the topics whose statement wording it has
    value_topics: frozenset[str]  # the topics of which it has a value
    other_people: frozenset[str]
    pets: frozenset[str]
    is_about_user: bool


def split_sentences(text: str) -> list[str]:
    return _SENTENCE.findall(text)


def find_questions(text: str) -> list[str]:
    return [sentence for sentence in split_sentences(text) if sentence.endswith("?")]


def extract_keywords(text: str) -> set[str]:
    """Approximate stems of the content words. Scripts without spaces give character bigrams."""
    keywords: set[str] = set()
    for word in _WORD.findall(text.lower()):
        if word[0] >= FIRST_UNSPACED_CHARACTER:
            keywords.update(word[index : index + 2] for index in range(max(len(word) - 1, 1)))
        elif word not in STOP_WORDS:
            keywords.add(_SUFFIX.sub("", word))
    return keywords


def contains_pattern(pattern: str, text: str) -> bool:
    return _compile_whole_words(pattern).search(text) is not None


@lru_cache(maxsize=4096)
def extract_features(text: str) -> Features:
    topics = PATTERNS["topics"].items()
    nouns = _singularize_words([text])
    people = _get_class_nouns(*PATTERNS["person_classes"]) | _singularize_words([PATTERNS["person_nouns"]])
    professionals = _singularize_words(_POSSESSED_NOUN.findall(text)) & _get_class_nouns("job")  # "my doctor"
    other_people = (nouns & people) | professionals
    values = nouns - other_people
    first_person = "i|im|ive|me|mine|we" if other_people else "i|im|ive|me|mine|we|my|our"
    return Features(
        keywords=frozenset(extract_keywords(text)),
        question_topics=frozenset(name for name, topic in topics if contains_pattern(topic["question"], text)),
        statement_topics=frozenset(name for name, topic in topics if contains_pattern(topic["statement"], text)),
        value_topics=frozenset(name for name, topic in topics if values & _get_class_nouns(*topic.get("classes", ()))),
        other_people=other_people,
        pets=nouns & _get_class_nouns(*PATTERNS["pet_classes"]),
        is_about_user=contains_pattern(first_person, text),
    )


@cache
def _compile_whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE)


@cache
def _get_class_nouns(*class_names: str) -> frozenset[str]:
    """The last word of each entry of these slot classes."""
    return _singularize_words(entry.split()[-1] for name in class_names for entry in load_slot_classes()[name].words)


def _singularize_words(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(word[:3] + word[3:].removesuffix("s") for word in _WORD.findall(" ".join(texts).lower()))
