"""Word lists in CSV, TSV and JSON."""

import io
import json
import re
from collections.abc import Sequence
from itertools import zip_longest

from vocab.errors import UnreadableError
from vocab.readers.delimited import DELIMITERS, MAX_TITLE_ROWS, Cells, read_table
from vocab.readers.entries import LEVEL, PART_OF_SPEECH, Entry, find_lowest_level

MAX_CELLS = 20_000_000  # with every row counted as wide as the widest
_SAMPLE_LINES = 200
_WORD_COLUMNS = ("headword", "word", "baseword", "lemma", "term", "entry", "vocabulary", "vocab", "english")
_OTHER_COLUMNS = {"cefr", "level", "type", "pos", "partofspeech", "definition", "meaning", "rank", "frequency"}
_METADATA_CELL = re.compile(rf"{LEVEL}|[\d\W]*|(?i:{PART_OF_SPEECH}[ ,/]*)++")
_LEVEL_OR_NUMBER = re.compile(rf"{LEVEL}|\d+")


def is_table(text: str) -> bool:
    """Whether a text file has tab-separated columns, or a header such as `word,level`."""
    lines = [line.strip() for line in text.splitlines()[:_SAMPLE_LINES] if line.strip()]
    top_lines = lines[: MAX_TITLE_ROWS + 1]
    is_tab_separated = 2 * sum("\t" in line for line in lines) > len(lines)
    has_abbreviations = any("." in line for line in lines[len(top_lines) :])  # as in `dog<TAB>n. A1`
    if is_tab_separated and not has_abbreviations:
        return True
    headers = [{_normalize_column_name(cell) for cell in re.split(f"[{DELIMITERS}]", line)} for line in top_lines]
    return any(names & _OTHER_COLUMNS and names.intersection(_WORD_COLUMNS) for names in headers)


def parse_table_entries(text: str) -> list[Entry]:
    """The entries of the column that the header names, or else of the only column that holds words."""
    table = read_table(lambda: io.StringIO(text), _is_header)
    rows = [row.cells for row in table.rows]
    if table.header is None:
        rows = _remove_title_rows(rows)
        if len(rows) == 1:
            return [Entry(cell) for cell in rows[0]]
    columns = _transpose_rows(rows)
    word_index = _find_word_column(table.header or [])
    if word_index is not None:
        word_columns = columns[word_index : word_index + 1]
    else:
        word_columns = [column for column in columns if _is_word_column(column)]
    if len(word_columns) > 1:
        raise UnreadableError("several columns hold words. Add a header row that calls the right one 'word'.")
    if not word_columns:
        return []
    levels = next(filter(_is_level_column, columns), [""] * len(rows))
    return [Entry(word, find_lowest_level(level)) for word, level in zip(word_columns[0], levels, strict=True)]


def parse_json_entries(text: str) -> list[Entry]:
    try:
        return _collect_entries(json.loads(text), None)
    except RecursionError as error:
        raise UnreadableError("the JSON is nested too deeply. Give the words as one flat list.") from error
    except ValueError as error:
        raise UnreadableError(f"not valid JSON ({error}). Correct the file, or export it again.") from error


def _collect_entries(value: object, level: str | None) -> list[Entry]:
    """Words, or records with a word field, in lists and objects. A key that is a level applies to its whole value."""
    if isinstance(value, str):
        return [Entry(value, level)]
    if isinstance(value, list):
        return [entry for item in value for entry in _collect_entries(item, level)]
    if not isinstance(value, dict):
        return []
    strings = {key: item for key, item in value.items() if isinstance(item, str)}
    if len(strings) > 2 and _is_level_column(list(strings.values())):
        return [Entry(word, find_lowest_level(item)) for word, item in strings.items()]
    fields = {_normalize_column_name(key): item for key, item in strings.items()}
    for name in _WORD_COLUMNS:
        if name in fields:
            record_level = find_lowest_level(fields.get("cefr") or fields.get("level") or "")
            return [Entry(fields[name], record_level or level)]
    children = {key: item for key, item in value.items() if key not in strings or key.isdigit()}
    return [
        entry for key, item in children.items() for entry in _collect_entries(item, find_lowest_level(key) or level)
    ]


def _transpose_rows(rows: list[Cells]) -> list[tuple[str, ...]]:
    width = max(map(len, rows), default=0)
    if len(rows) * width > MAX_CELLS:
        raise UnreadableError(f"{len(rows):,} rows of up to {width:,} cells are too many. Give one word per line.")
    return list(zip_longest(*rows, fillvalue=""))


def _remove_title_rows(rows: list[Cells]) -> list[Cells]:
    """`rows` from the first that has a level or a number, or that is a single word in a single column."""
    is_single_column = all(len(row) == 1 for row in rows)
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        if _has_level_or_number(row) or (is_single_column and " " not in row[0]):
            return rows[index:]
    return rows


def _is_header(cells: Cells) -> bool:
    return _find_word_column(cells) is not None and not _has_level_or_number(cells)


def _has_level_or_number(cells: Cells) -> bool:
    return any(map(_LEVEL_OR_NUMBER.fullmatch, cells))


def _find_word_column(header: Cells) -> int | None:
    names = [_normalize_column_name(cell) for cell in header]
    return next((names.index(name) for name in _WORD_COLUMNS if name in names), None)


def _normalize_column_name(cell: str) -> str:
    return re.sub("[^a-z]", "", cell.lower()).replace("words", "word")


def _is_word_column(column: Sequence[str]) -> bool:
    return 2 * sum(not _METADATA_CELL.fullmatch(cell) for cell in column) > len(column)


def _is_level_column(column: Sequence[str]) -> bool:
    filled_cells = [cell for cell in column if cell]
    return 2 * sum(bool(re.match(LEVEL, cell)) for cell in filled_cells) > len(filled_cells)
