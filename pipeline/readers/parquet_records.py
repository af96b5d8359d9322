"""Rows of Parquet files, read with DuckDB."""

import glob
from collections.abc import Iterator
from pathlib import Path

lazy import duckdb

from pipeline.readers.fields import FIELD_HINT, FieldSelection, classify_field, find_numbered_fields, has_known_schema
from pipeline.readers.records import Row, format_names
from vocab.errors import UnreadableError

_BATCH_ROWS = 256


def iter_parquet_rows(path: Path, selection: FieldSelection) -> Iterator[Row]:
    """Each row. Without a `selection`, only the columns that can hold a dialogue or text are loaded."""
    try:
        with duckdb.connect() as connection:
            table = connection.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
            names = table.columns if selection else _choose_columns(table.columns)
            table = table.select(", ".join(f"#{table.columns.index(name) + 1}" for name in names))
            for number, cells in enumerate(table.iter_rows(_BATCH_ROWS), 1):
                yield Row(f"row {number}", dict(zip(names, cells, strict=True)))
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise UnreadableError(f"not readable as Parquet ({cause}). Download or export it again.") from error


def _choose_columns(names: list[str]) -> list[str]:
    if not has_known_schema(names):
        raise UnreadableError(f"no dialogue or text in the columns {format_names(names)}. {FIELD_HINT}")
    turn_names = find_numbered_fields(tuple(names))
    return [name for name in names if classify_field(name) or name in (*turn_names, "id")]
