"""Rows of CSV and TSV files, with column names from the header or inferred from the content."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import TextIO

from pipeline.readers.dialogue_files import SENTENCE_END, is_transcript
from pipeline.readers.fields import (
    FIELD_HINT,
    FieldSelection,
    classify_field,
    find_numbered_fields,
    find_qa_fields,
    has_known_schema,
)
from pipeline.readers.records import Row, format_names
from pipeline.readers.text import iter_lines
from vocab.errors import UnreadableError
from vocab.readers.delimited import Cells, Table, count_filled_cells, get_modal_width, read_table

_MAX_COLUMN_NAME_WORDS = 5


def iter_csv_rows(file: TextIO, selection: FieldSelection) -> Iterator[Row]:
    """Each data row, as a mapping from column names to cells."""

    def read_lines() -> Iterator[str]:
        file.seek(0)
        return iter_lines(file)

    table = read_table(read_lines, selection.matches_header if selection else is_dialogue_header)
    if not table.sample:
        return
    names, skipped_row_count = _get_selected_columns(table, selection) if selection else _infer_columns(table)
    turn_names = set(find_numbered_fields(tuple(names)))
    indices = {name: i for i, name in enumerate(names) if selection or classify_field(name) or name in turn_names}
    for line_number, cells in islice(table.rows, skipped_row_count, None):
        location = f"line {line_number}"
        if any(cells[len(names) :]):
            hint = f"Put quotes around a cell that contains {table.delimiter!r}."
            raise UnreadableError(f"{len(cells)} cells in a table of {len(names)} columns. {hint}", location)
        if cells != names:  # concatenated files repeat their header
            yield Row(location, {name: cells[index] if index < len(cells) else "" for name, index in indices.items()})


def is_dialogue_header(cells: Cells) -> bool:
    """Whether `cells` name a question and an answer column, or numbered turns."""
    return bool(find_qa_fields(map(classify_field, cells)) or find_numbered_fields(tuple(cells)))


def _get_selected_columns(table: Table, selection: FieldSelection) -> tuple[Cells, int]:
    """The column names, and the number of rows to skip."""
    if table.header is not None:
        return [name or str(number) for number, name in enumerate(table.header, 1)], 0
    if not all(name.isdecimal() for name in selection.names.values()):
        message = f"no header row has the columns {format_names(selection.names.values())}"
        raise UnreadableError(f"{message}; the first row is {format_names(table.sample[0])}. Correct --field.")
    width, _ = get_modal_width(table.sample)
    return [str(number) for number in range(1, width + 1)], 0


def _infer_columns(table: Table) -> tuple[Cells, int]:
    """The column names, and the number of rows above the data."""
    if table.header is not None:
        _reject_ambiguous_header(table.header)
        return table.header, 0
    rows = table.sample
    width, row_count = get_modal_width(rows)
    if 2 * row_count < len(rows) - 1:
        width = 1
    top_index = next((index for index, row in enumerate(rows) if count_filled_cells(row) >= min(width, 2)), 0)
    top_row = rows[top_index]
    if has_known_schema(top_row):
        return top_row, top_index + 1
    body = rows[top_index + 1 :] or [top_row]
    columns = [list(filter(None, column)) for column in islice(zip_longest(*body, fillvalue=""), width)]
    names = [""] * width
    for index, column in enumerate(columns):
        if 2 * sum(map(_is_transcript_cell, column)) > len(column):
            names[index] = "dialogue"
            has_header = all("\n" not in cell for cell in top_row)
            return names, top_index + int(has_header)
    question_index, answer_index = _find_headerless_pair(top_row, columns)
    names[question_index] = "question"
    names[answer_index] = "answer"
    return names, top_index


def _reject_ambiguous_header(header: Cells) -> None:
    qa_roles = find_qa_fields(map(classify_field, header)) or ()
    candidates = [name for name in header if classify_field(name) in qa_roles]
    if len(candidates) > len(qa_roles):
        raise UnreadableError(f"the columns {format_names(candidates)} could all hold the dialogue. {FIELD_HINT}")


def _find_headerless_pair(top_row: Cells, columns: list[Cells]) -> tuple[int, int]:
    """The indices of the only two text columns, provided that `top_row` is data."""
    text_indices = [index for index, column in enumerate(columns) if 2 * sum(map(_has_letters, column)) > len(column)]
    is_header = any(
        classify_field(cell) if index in text_indices else _has_letters(cell) for index, cell in enumerate(top_row)
    )
    if is_header or len(text_indices) != 2:
        message = f"cannot tell which columns hold the dialogue; the first row is {format_names(top_row)}."
        raise UnreadableError(f"{message} {FIELD_HINT}")
    question_index, answer_index = text_indices
    answer = "".join(top_row[answer_index : answer_index + 1])
    if not SENTENCE_END.search(answer) and len(answer.split()) <= _MAX_COLUMN_NAME_WORDS:
        raise UnreadableError(
            f"the first row, {format_names(top_row)}, is ambiguous: it could be a header or a dialogue. "
            "For a header, pass --field question=NAME --field answer=NAME; for a dialogue, "
            f"--field question={question_index + 1} --field answer={answer_index + 1}."
        )
    return question_index, answer_index


def _is_transcript_cell(cell: str) -> bool:
    return "\n" in cell and is_transcript(cell.splitlines())


def _has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))
