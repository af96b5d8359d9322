"""Builds a `WordList` from a user's files: format dispatch, CEFR cut-off and validation."""

import re
from collections.abc import Iterable
from pathlib import Path

lazy from pypdf import PdfReader

from vocab.errors import UnreadableError, WordListError
from vocab.inflection import get_headword_entries, get_lemma_forms, is_lemma
from vocab.readers.entries import LEVELS, Entry, remove_glosses
from vocab.readers.text_files import open_text
from vocab.resources import read_data_words
from vocab.selection import select_headwords
from vocab.tokenization import words
from vocab.wordlist import WordList
lazy from vocab.readers.lines import parse_line_entries
lazy from vocab.readers.tables import is_table, parse_json_entries, parse_table_entries

MAX_FILE_MEGABYTES = 20
# A list needs one basic word per `_WORDS_PER_BASIC_WORD` words, within these bounds.
_WORDS_PER_BASIC_WORD = 20
_MIN_REQUIRED_BASIC_WORDS = 3
_MAX_REQUIRED_BASIC_WORDS = 20
_FIXED_PHRASE_LENGTHS = range(2, 5)  # `go ahead` does not show that `go` is listed


def read_wordlist(
    paths: Iterable[str | Path] | str | Path, level: str | None = None, *, top: int | None = None, strict: bool = False
) -> WordList:
    """The words of PDF, text, CSV or JSON files, inflected, with the core words and the proper names added.

    `level` keeps words up to that CEFR level. A file without levels is kept whole if another file has them.
    `top` then keeps that many of the most frequent headwords. `strict` omits the core words and the proper names.
    """
    if level is not None and level.upper() not in LEVELS:
        raise WordListError(f"{level!r} is not a CEFR level. Use one of {', '.join(LEVELS)}.")
    if isinstance(paths, str | Path):
        paths = [paths]
    entry_lists = [_read_entries(Path(path)) for path in paths]
    if level is not None:
        entry_lists = _filter_by_level(entry_lists, level.upper())
    phrases = [phrase for entries in entry_lists for entry in entries for phrase in _split_phrases(entry)]
    _require_basic_words(phrases, level)

    implicit_forms = select_headwords({}, strict=strict).forms
    headwords = {}
    for word in sorted({word for phrase in phrases for word in phrase}):
        if is_lemma(word):
            headwords[word] = get_lemma_forms(word)
        elif word not in implicit_forms and not re.fullmatch("[a-z]", word):
            headwords |= get_headword_entries(word)
    return select_headwords(headwords, top=top, strict=strict)


def _read_entries(path: Path) -> list[Entry]:
    try:
        entries = _parse_file(path)
    except OSError as error:
        raise WordListError(f"Cannot read {path}: {error.strerror}.") from error
    except UnreadableError as error:
        raise WordListError(error.format_message(path)) from error
    if not any(map(_split_phrases, entries)):
        raise WordListError(f"{path} holds no word list. Give one word per line, or a table with a 'word' column.")
    return entries


def _parse_file(path: Path) -> list[Entry]:
    if path.stat().st_size > MAX_FILE_MEGABYTES * 1_000_000:
        raise UnreadableError(f"the file is over {MAX_FILE_MEGABYTES} MB, the limit for a word list. Check the path.")
    suffix = path.suffix.lower()
    if suffix == ".pdf":
        return parse_line_entries(_extract_pdf_text(path))
    with open_text(path) as file:
        text = file.read()
    if suffix == ".json":
        return parse_json_entries(text)
    if suffix in (".csv", ".tsv") or is_table(text):
        return parse_table_entries(text)
    return parse_line_entries(text)


def _extract_pdf_text(path: Path) -> str:
    try:
        return "\n".join(page.extract_text() for page in PdfReader(path).pages)
    except Exception as error:  # pypdf also raises TypeError, KeyError and others for a corrupt file
        raise UnreadableError(f"the PDF is damaged or encrypted ({error}). Download it again.") from error


def _split_phrases(entry: Entry) -> list[list[str]]:
    """The words of each alternative in `entry`, without parenthesized glosses and homograph digits."""
    alternatives = re.split("[,;/]", remove_glosses(entry.text))
    return [phrase for alternative in alternatives if (phrase := words(alternative))]


def _filter_by_level(entry_lists: list[list[Entry]], max_level: str) -> list[list[Entry]]:
    level_flags = [any(entry.level for entry in entries) for entries in entry_lists]
    if not any(level_flags):
        raise WordListError(
            f"The word list has no CEFR levels, so it cannot be limited to {max_level}. Omit the level."
        )
    return [
        [entry for entry in entries if entry.level and entry.level <= max_level] if has_levels else entries
        for entries, has_levels in zip(entry_lists, level_flags, strict=True)
    ]


def _require_basic_words(phrases: list[list[str]], level: str | None) -> None:
    listed_words = {word for phrase in phrases if len(phrase) not in _FIXED_PHRASE_LENGTHS for word in phrase}
    basic_words = read_data_words("basic_words.txt")
    missing_words = [word for word in basic_words if word not in listed_words]
    required_count = max(_MIN_REQUIRED_BASIC_WORDS, len(listed_words) // _WORDS_PER_BASIC_WORD)
    required_count = min(required_count, _MAX_REQUIRED_BASIC_WORDS)
    if len(basic_words) - len(missing_words) < required_count:
        scope = f" up to level {level.upper()}" if level else ""
        raise WordListError(
            f"The list has {len(listed_words):,} words{scope} but lacks basic ones "
            f"({', '.join(missing_words[:6])}, ...), so it would reject nearly every sentence.\n"
            "Give a basic list with it. The file called Oxford 5000 holds only the words beyond the Oxford 3000."
        )
