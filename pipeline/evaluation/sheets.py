"""Blind label sheets: CSV files that a person or a model fills in."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from model.atomic_io import write_text_atomically
from pipeline.errors import PipelineError
from pipeline.evaluation.labels import Label, LabelItem, load_records, load_rubric, register_items, save_labels
from pipeline.workspace import Workspace
from vocab.errors import UnreadableError
from vocab.readers.delimited import read_table

COLUMNS = ("id", "chat", "reply", "label")
INSTRUCTIONS = "Write 0, 1 or 2 in the label column and save as CSV. Only the id and label columns are read back."
MAX_SHEET_MEGABYTES = 50

_MARKDOWN_RULE = re.compile(r":?-+:?")
_LABEL = re.compile(r"([012])(?:[.,]0+)?")
# A spreadsheet whose list separator is the semicolon starts a new cell there.
_FORMULA_AFTER_SEMICOLON = re.compile(r""";(?=[\s"]*[=+\-@])""")


def validate_sheet_path(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise PipelineError(f"{path} already exists, and may hold labels. Give the sheet a new file name.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise PipelineError(f"A sheet is a CSV file. Name it {path.with_suffix('.csv')}.")


def write_sheet(workspace: Workspace, path: Path | str, items: Sequence[LabelItem]) -> None:
    """Write the rubric and `items`, as `ssa.find_unlabelled` returns them, to a new file."""
    path = Path(path)
    validate_sheet_path(path)
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerows([line] for line in (*load_rubric().splitlines(), INSTRUCTIONS))
    writer.writerows([(), COLUMNS])
    for item in items:
        # Each text cell starts with a speaker's name, so none is a formula.
        cells = (_FORMULA_AFTER_SEMICOLON.sub(";'", text) for text in (item.format_chat(), item.format_reply()))
        writer.writerow([item.id, *cells, ""])
    register_items(workspace, items)
    write_text_atomically(path, "\ufeff" + buffer.getvalue())  # Excel needs the BOM to read UTF-8


def read_sheet(workspace: Workspace, path: Path | str, labeller: str | None = None) -> int:
    """Cache the sheet's labels under `labeller`, by default the file name, and return their count.

    Rows without a label are skipped. After an error, no label is stored.
    """
    path = Path(path)
    items_by_id = {item.id: item for item in load_records(workspace)}
    labels: dict[LabelItem, Label] = {}
    for line_number, item_id, label_text in _read_labelled_rows(path):
        location = f"{path}, line {line_number}"
        item = items_by_id.get(item_id.lower())
        if item is None:
            raise PipelineError(
                f"{location}: no sheet of {workspace.root} has the id {item_id[:40]!r}.\n"
                "Restore the id, or read the sheet in the workspace that wrote it."
            )
        match = _LABEL.fullmatch(label_text)
        if match is None:
            raise PipelineError(f"{location}: the label is {label_text[:40]!r}. Write 0, 1 or 2, or leave it empty.")
        label = Label(int(match[1]))
        if labels.setdefault(item, label) != label:
            raise PipelineError(f"{location}: {item_id} has another label in an earlier row. Delete one of the rows.")
    if not labels:
        raise PipelineError(f"{path} has no labels. Write 0, 1 or 2 in its label column, and save it as CSV.")
    save_labels(workspace, labels, labeller or path.name)
    return len(labels)


def _read_labelled_rows(path: Path) -> list[tuple[int, str, str]]:
    """The line number, id and label of each row below the header that has a label."""
    if path.stat().st_size > MAX_SHEET_MEGABYTES * 10**6:
        raise PipelineError(f"{path} is larger than {MAX_SHEET_MEGABYTES} MB, so it is not a sheet. Check the path.")
    # Ids and labels are ASCII, so the code page in which a spreadsheet saved the other cells does not matter.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        table = read_table(lambda: io.StringIO(text), _is_header)
        if table.header is None:
            raise PipelineError(
                f"{path} has no header with the columns id and label. Keep it, and save as CSV (UTF-8)."
            )
        rows = list(table.rows)
    except UnreadableError as error:
        raise PipelineError(error.format_message(path)) from error
    column_names = [cell.lower() for cell in table.header]
    labelled_rows = []
    for line_number, cells in rows:
        values = dict(zip(column_names, cells, strict=False))
        label_text = values.get("label", "")
        if label_text and not _is_header(cells) and not _MARKDOWN_RULE.fullmatch(label_text):
            labelled_rows.append((line_number, values.get("id", ""), label_text))
    return labelled_rows


def _is_header(cells: list[str]) -> bool:
    return {"id", "label"} <= {cell.lower() for cell in cells}
