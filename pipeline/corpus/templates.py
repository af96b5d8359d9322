"""Template expansion: fills the slots so that articles, number and tense agree."""

import math
import random
import re
from collections.abc import Sequence
from functools import lru_cache

from pipeline.corpus.slots import BASE_FORM, FORMS_BY_KIND, Slots
from pipeline.store.rows import FilterResult, Kind, Reason
from vocab import WordList

MAX_EXPANSIONS: dict[str, int] = {Kind.SENTENCE_TEMPLATE: 60, Kind.DIALOGUE_TEMPLATE: 40}
MAX_VARIABLES = 7
SENTENCE_START_LOOKBEHIND = 8  # characters

# `number` distinguishes two variables of one class.
_SLOT = re.compile(r"(?:\b(?P<article>[Aa]n?) )?\{(?P<name>[A-Za-z_]+?)_?(?P<number>\d?)(?:\.(?P<form>[a-z]+))?\}")
_SENTENCE_START = re.compile(r"""(?:\A|\n|(?<!Mr)(?<!Mrs)(?<!Ms)(?<!Dr)(?<!\.m)[.!?] )"?\Z""")
_FOLLOWING_NOUN = re.compile(r" (?:\{|[a-z]+[.,!?])")  # "a {material} box."
_VOWEL_SOUND = re.compile(r"hour|honest|hono|heir|(?!uni[^nm]|us[eu]|ut[ei]|ukr|eu|one\b|once)[aeiou]|8|1[18]\b")


def choose_article(word: str) -> str:
    return "an" if _VOWEL_SOUND.match(word.lower()) else "a"


class TemplateExpander:
    def __init__(self, wordlist: WordList) -> None:
        self._wordlist = wordlist
        self._slots = Slots(wordlist)
        self._filler_cache: dict[tuple[str, str, bool, bool], list[str]] = {}

    def expand(self, kind: str, template: str) -> tuple[FilterResult, list[str]]:
        """The filter result of `template`, and its distinct in-vocabulary expansions. Its text is the random seed."""
        slots = list(_SLOT.finditer(template))
        variables = list(dict.fromkeys(map(_get_variable, slots)))
        fixed_text = _SLOT.sub("it", template)  # a word, so that the `'s` of `{name}'s` remains a valid suffix
        has_stray_brace = "{" in fixed_text or "}" in fixed_text
        if has_stray_brace or len(variables) > MAX_VARIABLES or (kind == Kind.DIALOGUE_TEMPLATE and not slots):
            return FilterResult(Reason.MALFORMED), []
        for slot in slots:
            if error := self._find_slot_error(slot):
                return FilterResult(error), []
        if oov_words := self._wordlist.rejected(fixed_text):
            return FilterResult(Reason.OUT_OF_VOCABULARY, oov_words=tuple(oov_words)), []

        slot_fillers = [(variables.index(_get_variable(slot)), self._get_fillers(slot)) for slot in slots]
        format_string = _SLOT.sub("{}", template)
        class_names = [name for name, _ in variables]
        assignments = self._sample_assignments(class_names, MAX_EXPANSIONS[kind], random.Random(template))
        texts = [
            format_string.format(*[fillers[assignment[variable_index]] for variable_index, fillers in slot_fillers])
            for assignment in assignments
        ]
        if self._wordlist.rejected("\n".join(texts)):
            texts = [text for text in texts if not self._wordlist.rejected(text)]
        if not texts:
            return FilterResult(Reason.NO_VALID_EXPANSION), []
        return FilterResult(Reason.CLEAN, tuple(template.split("\n"))), texts

    def _find_slot_error(self, slot: re.Match[str]) -> Reason | None:
        kind = self._slots.kinds.get(slot["name"].lower())
        if kind is None or (slot["form"] and slot["form"] not in FORMS_BY_KIND.get(kind, ())):
            return Reason.UNKNOWN_SLOT
        if not slot["article"]:
            return None
        modifies_noun = _FOLLOWING_NOUN.match(slot.string, slot.end())
        if slot["form"] == "plural" or kind == "verb" or (kind in ("mass", "plural") and not modifies_noun):
            return Reason.ARTICLE_MISMATCH
        return None

    def _get_fillers(self, slot: re.Match[str]) -> list[str]:
        """Every word of the slot's class, with the form, article and capitalization that this position needs."""
        name = slot["name"].lower()
        form = slot["form"] or BASE_FORM
        has_article = bool(slot["article"])
        capitalize = slot["article"].istitle() if has_article else _starts_sentence(slot)
        cache_key = (name, form, has_article, capitalize)
        if cache_key not in self._filler_cache:
            fillers = [entry[form] for entry in self._slots.entries[name]]
            if has_article:
                fillers = [f"{choose_article(filler)} {filler}" for filler in fillers]
            if capitalize:
                fillers = [filler[0].upper() + filler[1:] for filler in fillers]
            self._filler_cache[cache_key] = fillers
        return self._filler_cache[cache_key]

    def _sample_assignments(self, class_names: Sequence[str], limit: int, rng: random.Random) -> list[tuple[int, ...]]:
        """Up to `limit` distinct tuples with an entry index per variable. No two variables get the same word."""
        if not class_names:
            return [()]
        classes = [self._slots.entries[name] for name in class_names]
        combination_count = math.prod(map(len, classes))
        # Each sample is a mixed-radix number with one digit per variable.
        samples = rng.sample(range(combination_count), min(limit, combination_count))
        index_columns = []
        word_columns = []
        stride = 1
        for entries in classes:
            indices = [sample // stride % len(entries) for sample in samples]
            index_columns.append(indices)
            word_columns.append([entries[index][BASE_FORM] for index in indices])
            stride *= len(entries)
        rows = zip(zip(*index_columns, strict=True), zip(*word_columns, strict=True), strict=True)
        return [assignment for assignment, words in rows if len(set(words)) == len(words)]


get_expander = lru_cache(maxsize=1)(TemplateExpander)


def _get_variable(slot: re.Match[str]) -> tuple[str, str]:
    """The class name and number. `{job}` and `{job1}` are the same variable."""
    return slot["name"].lower(), slot["number"].strip("1")


def _starts_sentence(slot: re.Match[str]) -> bool:
    search_start = max(0, slot.start() - SENTENCE_START_LOOKBEHIND)
    return bool(_SENTENCE_START.search(slot.string, search_start, slot.start()))
