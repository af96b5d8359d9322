"""The CSV and TSV reader for word lists, imports and scene files: finds the delimiter and the header row."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from vocab.errors import UnreadableError

DELIMITERS = "\t;|,"  # the rarest in prose first, since the first wins a tie
MAX_TITLE_ROWS = 9
MAX_CELL_CHARS = 64_000_000
_SAMPLE_ROWS = 100
_OPTIONALLY_QUOTED_DELIMITERS = "\t|"  # spreadsheets quote cells in these formats; most other programs do not
_DELIMITER_DECLARATION = re.compile(rf"sep=([{DELIMITERS}])\s*")

type Cells = list[str]
type LineSource = Callable[[], Iterable[str]]


class TableRow(NamedTuple):
    line_number: int
    cells: Cells


@dataclass(frozen=True)
class Table:
    """`rows` streams the non-empty rows below `header`, or all of them if there is none. `sample` holds the first."""

    delimiter: str
    header: Cells | None
    sample: list[Cells]
    rows: Iterator[TableRow]


def read_table(read_lines: LineSource, is_header: Callable[[Cells], bool], delimiters: str = DELIMITERS) -> Table:
    """Parse delimited text. Each call of `read_lines` must give the lines from the start of the text.

    The header is the first row that `is_header` accepts, below at most `MAX_TITLE_ROWS` rows of title.
    """
    csv.field_size_limit(MAX_CELL_CHARS)
    if declaration := _DELIMITER_DECLARATION.fullmatch(next(iter(read_lines()), "")):
        delimiters = declaration[1]
    samples = {delimiter: _sample_rows(read_lines, delimiter) for delimiter in delimiters}
    ranked_delimiters = sorted(delimiters, key=lambda delimiter: _score_rows(samples[delimiter]), reverse=True)
    delimiter = ranked_delimiters[0]
    if not _score_rows(samples[delimiter]):  # a single column
        delimiter = delimiters[-1]
    header = None
    first_data_index = 0
    for candidate in ranked_delimiters:
        header_index = _find_header(samples[candidate], is_header)
        # A single cell is no evidence for a delimiter other than the best one.
        if header_index is not None and (candidate == delimiter or len(samples[candidate][header_index]) > 1):
            delimiter = candidate
            header = samples[candidate][header_index]
            first_data_index = header_index + 1
            break
    rows = _parse_rows(read_lines, delimiter, quoted=_uses_quotes(read_lines, delimiter), strict=True)
    return Table(delimiter, header, samples[delimiter][first_data_index:], islice(rows, first_data_index, None))


def get_modal_width(rows: list[Cells]) -> tuple[int, int]:
    """The most frequent cell count among rows of several cells, and the number of rows that have it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def count_filled_cells(cells: Cells) -> int:
    return sum(map(bool, cells))


def _sample_rows(read_lines: LineSource, delimiter: str) -> list[Cells]:
    rows = _parse_rows(read_lines, delimiter, quoted=True, strict=False)
    return [row.cells for row in islice(rows, _SAMPLE_ROWS)]


def _score_rows(rows: list[Cells]) -> float:
    """The fraction of `rows` that have the modal width."""
    _, row_count = get_modal_width(rows)
    return row_count / max(len(rows), 1)


def _find_header(rows: list[Cells], is_header: Callable[[Cells], bool]) -> int | None:
    is_single_column = all(count_filled_cells(row) == 1 for row in rows)
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        is_title = count_filled_cells(row) == 1 and not is_single_column
        if not is_title and is_header(row):
            return index
        if is_single_column and " " not in "".join(row):  # a single word is data, not a title
            break
    return None


def _uses_quotes(read_lines: LineSource, delimiter: str) -> bool:
    if delimiter not in _OPTIONALLY_QUOTED_DELIMITERS:
        return True
    try:
        deque(_parse_rows(read_lines, delimiter, quoted=True, strict=True), maxlen=0)
    except UnreadableError:
        return False
    return True


def _parse_rows(read_lines: LineSource, delimiter: str, *, quoted: bool, strict: bool) -> Iterator[TableRow]:
    quote = '"' if quoted else None
    reader = csv.reader(read_lines(), delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)
    line_number = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            is_declaration = line_number == 1 and cells[:1] == ["sep="]
            is_code_fence = len(cells) == 1 and cells[0].startswith("```")
            if any(cells) and not is_declaration and not is_code_fence:
                yield TableRow(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        hint = 'Put the whole cell in quotes, and write a quote inside it as "".'
        message = f"a quote is not closed where its cell ends ({error}). {hint}"
        raise UnreadableError(message, f"line {line_number}") from error
