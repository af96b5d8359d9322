"""The forms of a word: from the bundled lexicon, or by regular rules for a word that it lacks."""

import re
from functools import cache

from vocab.errors import WordListError
from vocab.resources import read_data_lines
from vocab.tokenization import words

FORMS = ("plural", "s", "past", "done", "ing")  # the lexicon's columns; a last one holds comparatives and spellings
_NON_NOUN_SUFFIXES = ("s", "ed", "ing", "ly", "ful", "ish", "able", "ible", "ive", "ic", "est")


def inflect(word: str, form: str) -> str | None:
    """The "plural", "s", "past", "done" (participle) or "ing" form of a word, or None where it has none.

    In a phrase, the plural changes the last word (`bus stops`) and a verb form the first (`woke up`).
    """
    if form not in FORMS:
        raise WordListError(f"There is no form {form!r}. Use one of: {', '.join(FORMS)}.")
    parts = word.split(" ")
    head_index = -1 if form == "plural" else 0
    lemma = parts[head_index].lower()
    row = _load_lexicon().get(lemma)
    if row is None:
        inflected = inflect_regular(lemma, form)
    else:
        spellings = row.split(",")[FORMS.index(form)]
        inflected = spellings.partition(" ")[0]
    if not lemma or not inflected:
        return None
    if inflected.startswith(lemma):
        inflected = parts[head_index] + inflected.removeprefix(lemma)  # preserves the case of `T-shirt`
    parts[head_index] = inflected
    return " ".join(parts)


def inflect_regular(lemma: str, form: str) -> str:
    """The form that the spelling rules give."""
    ends_in_consonant_y = re.search("[^aeiou]y$", lemma)
    if form in ("plural", "s"):
        if ends_in_consonant_y:
            return lemma[:-1] + "ies"
        return lemma + ("es" if lemma.endswith(("s", "x", "z", "ch", "sh")) else "s")
    if re.fullmatch("(?:qu|[^aeiou])*[aeiou][bdgklmnprt]", lemma):
        lemma += lemma[-1]
    if form == "ing":
        stem = re.sub("ie$", "y", lemma)
        return re.sub("(?<=[^eoy])e$", "", stem) + "ing"
    return lemma[:-1] + "ied" if ends_in_consonant_y else lemma.removesuffix("e") + "ed"


def forms_of(word: str) -> frozenset[str]:
    """Exactly the words that `WordList.with_words([word])` adds or confirms."""
    return frozenset(form for forms in get_headword_entries(word).values() for form in forms)


def get_headword_entries(word: str) -> dict[str, tuple[str, ...]]:
    """The headwords that `word` maps to, with their forms: `pizzas` is `pizza`, and `part-time` is two."""
    parts = words(word)
    max_part_count = word.count("-") + 1
    if not 1 <= len(parts) <= max_part_count or len(word.split()) > 1:
        raise WordListError(f"{word!r} is not one word. Give each word by itself, such as 'pizza'.")
    return {lemma: get_lemma_forms(lemma) for part in parts for lemma in _find_lemmas(part)}


def get_lemma_forms(lemma: str) -> tuple[str, ...]:
    """The lemma, then its other forms. An unknown word gets a plural if it looks like a noun, and nothing more."""
    row = _load_lexicon().get(lemma)
    if row is not None:
        return tuple(dict.fromkeys([lemma, *row.replace(",", " ").split()]))
    if re.fullmatch("[a-z]{3,}", lemma) and not lemma.endswith(_NON_NOUN_SUFFIXES):
        return lemma, inflect_regular(lemma, "plural")
    return (lemma,)


def is_lemma(word: str) -> bool:
    return word in _load_lexicon()


def _find_lemmas(word: str) -> list[str]:
    if not is_lemma(word):
        return _get_lemmas_by_form().get(word, [word])[:1]
    # `tired` is listed as an adjective and also maps to `tire`; `ground` has its own forms, so not to `grind`.
    if word.endswith(("s", "ed", "ing")):
        return [word, *_get_lemmas_by_form().get(word, [])[:1]]
    return [word]


@cache
def _load_lexicon() -> dict[str, str]:
    return dict(line.split(",", 1) for line in read_data_lines("lexicon.csv"))


@cache
def _get_lemmas_by_form() -> dict[str, list[str]]:
    """For each form, the lemmas that have it, the most frequent first."""
    lemmas_by_form: dict[str, list[str]] = {}
    for lemma, row in _load_lexicon().items():
        for form in row.replace(",", " ").split():
            if form != lemma:
                lemmas_by_form.setdefault(form, []).append(lemma)
    return lemmas_by_form
