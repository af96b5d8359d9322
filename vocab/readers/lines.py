"""Word lists with one entry per line: plain text, and the text of the Oxford PDFs."""

import re

from vocab.normalization import normalize_characters
from vocab.readers.entries import LEVEL, PART_OF_SPEECH, Entry, find_lowest_level, remove_glosses

_LABEL = rf"{PART_OF_SPEECH}(?: ?{LEVEL})?"  # such as `n. B1`
_LABELS = re.compile(rf"{_LABEL}(?:(?: ?[,/] ?|(?<=\d) ){_LABEL})*(?:,? {LEVEL})*[ ,/]*")
_LABELLED_ENTRY = re.compile(rf"(?P<word>[^.]{{1,80}}?) (?P<labels>{_LABELS.pattern})")
_LEVEL_HEADING = re.compile(rf"[#\[ ]*(?i:level )?{LEVEL}(?i: level| words)?[\]: ]*")
_INLINE_LEVEL = re.compile(rf"\(?{LEVEL}\)?")
_FOOTER_OR_TITLE = re.compile(r"©.*|^.*\bOxford (?:[35]000|University).*")
_BULLET = re.compile(r"^(?:[-*•]|\d+[.)]?) ")
_DEFINITION = re.compile(r"(?: - | = |: ).*")
_MAX_PHRASE_WORDS = 4


def parse_line_entries(text: str) -> list[Entry]:
    lines = list(filter(None, map(_clean_line, text.splitlines())))
    labels = [match["labels"] for line in lines if (match := _LABELLED_ENTRY.fullmatch(line))]
    # In a plain list, `phone number` is a phrase and `noun` is a word.
    has_part_of_speech_labels = 3 * len(labels) > len(lines)
    if has_part_of_speech_labels:
        lines = _join_wrapped_lines(lines, entries_have_levels=_most_contain_level(labels))

    entries: list[Entry] = []
    section_level = None
    has_inline_levels = _most_contain_level(lines)  # then `level B1` is the entry for the word `level`
    for line in lines:
        match = _LABELLED_ENTRY.fullmatch(line)
        if _LEVEL_HEADING.fullmatch(line) and not (has_inline_levels and line.startswith("level ")):
            section_level = find_lowest_level(line)
        elif match and (has_part_of_speech_labels or "." in match["labels"]):
            entries.append(Entry(match["word"], find_lowest_level(match["labels"]) or section_level))
        elif not line.startswith("#"):
            word = _DEFINITION.sub("", line)
            word = _INLINE_LEVEL.sub("", word).strip(" ,;:")
            if not _is_prose(word, is_first_entry=not entries):
                entries.append(Entry(word, find_lowest_level(line) or section_level))
    return entries


def _clean_line(line: str) -> str:
    line = " ".join(normalize_characters(line).split())
    line = _FOOTER_OR_TITLE.sub("", line)
    return _BULLET.sub("", line).strip()


def _most_contain_level(texts: list[str]) -> bool:
    """Whether most of `texts` contain a CEFR level."""
    return 2 * sum(find_lowest_level(text) is not None for text in texts) > len(texts)


def _join_wrapped_lines(lines: list[str], entries_have_levels: bool) -> list[str]:
    """Join each wrapped entry. A line that starts with a level is a continuation only if `entries_have_levels`."""
    groups: list[list[str]] = []
    for line in lines:
        is_continuation = _LABELS.fullmatch(line) or (entries_have_levels and re.match(LEVEL, line))
        if groups and is_continuation:
            groups[-1].append(line)
        else:
            groups.append([line])
    return [" ".join(group) for group in groups]


def _is_prose(line: str, is_first_entry: bool) -> bool:
    """Whether `line` is a title or a sentence, as opposed to a phrase or a row of words."""
    max_word_count = max(len(item.split()) for item in re.split("[,;]", remove_glosses(line)))
    if is_first_entry and max_word_count > 1 and line[0].isupper():
        return True
    return max_word_count > _MAX_PHRASE_WORDS and bool(re.search(r"[.?!]", line))
