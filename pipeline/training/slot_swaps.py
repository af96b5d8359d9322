"""Makes a new dialogue from a real one by swapping its weekdays, colors and names consistently."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random

from pipeline.corpus.slots import Slots
from pipeline.corpus.templates import choose_article
from vocab import WordList

# For each slot class, the words beside which a swap would change the meaning.
_BLOCKING_WORDS = {
    "weekday": r"week(?:end|day)s?|today|tomorrow|yesterday|tonight|days?|before|after|until|church|[a-z]{3,6}days",
    "color": r"sky|grass|sea|snow|sun|blood|lea(?:f|ves)|lights?|hair|eyes?|skin|face|feel\w*|mix\w*|turn\w*|dark\w*"
    r"|eat\w*|taste\w*|cook\w*|ripe|juice|wine|tea|coffee|pepper|beans?|flags?|bright\w*|warm\w*|calm\w*|like the",
    "pet_name": r"spell\w*|letters?|means?|because",
    "man": r"spell\w*|letters?|means?",
    "woman": r"spell\w*|letters?|means?",
}
_NAME_CLASSES = ("pet_name", "man", "woman")
_NATURALLY_COLORED_CLASSES = ("food", "fruit", "vegetable", "wild_animal", "bird", "flower")
_PUNCTUATION_TO_SPACE = bytes.maketrans(b".,!?'\"", b"      ")


@dataclass(frozen=True, kw_only=True)
class _SwapRule:
    words: list[str]
    encoded_words: frozenset[bytes]  # for a quick test before the patterns run
    pattern: re.Pattern[str]  # an optional article, and one of `words`
    blocking_pattern: re.Pattern[str]


def swap_slots(dialogue: Sequence[str], wordlist: WordList, rng: Random) -> tuple[str, ...] | None:
    """The dialogue with other weekdays, colors and names, or None if none can be swapped safely."""
    text = original_text = "\n".join(dialogue)
    text_words = set(text.encode().translate(_PUNCTUATION_TO_SPACE).split())
    for rule in _build_swap_rules(wordlist):
        if not rule.encoded_words.isdisjoint(text_words) and not rule.blocking_pattern.search(text):
            text = _apply_rule(rule, text, rng)
    return tuple(text.split("\n")) if text != original_text else None


def _apply_rule(rule: _SwapRule, text: str, rng: Random) -> str:
    matches = rule.pattern.findall(text)
    old_words = list(dict.fromkeys(word for _, word in matches))
    candidates = [word for word in rule.words if word not in old_words]
    # A form that the pattern misses ("Blue" at the start of a line) would stay unchanged.
    mention_count = sum(text.lower().count(word.lower()) for word in old_words)
    if len(candidates) < len(old_words) or mention_count != len(matches):
        return text
    new_words = dict(zip(old_words, rng.sample(candidates, len(old_words)), strict=True))

    def replace_match(match: re.Match[str]) -> str:
        article, word = match[1], new_words[match[2]]
        return f"{article[0]}{choose_article(word)[1:]} {word}" if article else word

    return rule.pattern.sub(replace_match, text)


@lru_cache(maxsize=1)
def _build_swap_rules(wordlist: WordList) -> list[_SwapRule]:
    slots = Slots(wordlist)
    colored_entries = (entry for name in _NATURALLY_COLORED_CLASSES for entry in slots.entries.get(name, []))
    colored_nouns = [form for entry in colored_entries for form in entry.values()]
    rules = []
    for class_name, blocking_words in _BLOCKING_WORDS.items():
        words = [word for word in slots.words(class_name) if word not in colored_nouns]  # an orange is also a fruit
        if class_name in _NAME_CLASSES:  # a name that is also a word ("Mark") may not be a name in this dialogue
            words = [word for word in words if word in wordlist.names and word.lower() not in wordlist.headwords]
        if class_name == "color":
            blocking_words = "|".join([blocking_words, *map(re.escape, colored_nouns)])
        if words:
            rule = _SwapRule(
                words=words,
                encoded_words=frozenset(word.encode() for word in words),
                pattern=re.compile(rf"\b(?:([Aa]n?) )?({'|'.join(map(re.escape, words))})\b"),
                blocking_pattern=re.compile(rf"\b(?:{blocking_words})\b", re.IGNORECASE),
            )
            rules.append(rule)
    return rules
