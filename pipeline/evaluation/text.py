"""Keywords and questions as the metrics define them.

These are frozen, and separate from `pipeline.chat`: a change to the bot must not change how it is scored.
"""

import re

FIRST_UNSPACED_SCRIPT_CHARACTER = "\u3000"

_SENTENCE = re.compile(r"\S.*?(?:[.!?]+(?=\s|$)|[。！？]+|$)", re.MULTILINE)
_WORD = re.compile(r"[^\W_]+")
_SUFFIX = re.compile(r"(?<=...)(?:ing|ed|es|s|e)$")
_STOP_WORDS_TEXT = """a about again all also am an and any are as at be been but by can could d did do does don for from
get go good had has have he hello her here hi him his how i if im in is it its just know ll m me much my no not now of
oh ok okay on or our please re really remember s said say she so some t tell thank thanks that the their them then there
they this to told too us ve very was we well were what when where which who why will with would yes you your"""
_STOP_WORDS = frozenset(_STOP_WORDS_TEXT.split())


def find_questions(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE.findall(text) if sentence.endswith("?")]


def extract_keywords(text: str) -> set[str]:
    """Approximate stems of the content words. Scripts that do not space their words give character bigrams."""
    keywords: set[str] = set()
    for word in _WORD.findall(text.lower()):
        if word[0] >= FIRST_UNSPACED_SCRIPT_CHARACTER:
            keywords.update(word[index : index + 2] for index in range(max(len(word) - 1, 1)))
        elif word not in _STOP_WORDS:
            keywords.add(_SUFFIX.sub("", word))
    return keywords
