"""The queries of `export`. DuckDB writes the JSONL and Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import duckdb

from pipeline.store import plans
from pipeline.store.connection import Database
from pipeline.store.rows import IS_ACCEPTED_SQL, REPAIR_REASONS, TextKind
from pipeline.store.splits import ACCEPTED_TEXT_SQL

_MESSAGES_SQL = """list_transform(
    string_split(text, chr(10)),
    lambda turn, turn_number: {'role': if(turn_number % 2 = 1, 'user', 'assistant'), 'content': turn}
) AS messages"""
_DIALOGUE_ROWS_SQL = f"""
    SELECT printf('%016x', exact_hash) AS id, {_MESSAGES_SQL}, side AS split, parse_filename(source) AS source,
        scene, user_role, bot_role,
        if(reason IN {tuple(reason.value for reason in REPAIR_REASONS)}, reason, NULL) AS repair
    FROM (SELECT id AS item, keys[1] AS exact_hash, kind, side, source FROM items)
    JOIN verdicts USING (item) LEFT JOIN plans USING (item)
    WHERE kind = $1 AND ($2 IS NULL OR side = $2) AND {IS_ACCEPTED_SQL} ORDER BY item
"""


def count_rows(db: Database) -> dict[tuple[str, str], int]:
    """The number of accepted texts, by `TextKind` and `Split`. Empty combinations are omitted."""
    rows = db.fetch_all(f"SELECT kind, split, count(*) FROM {ACCEPTED_TEXT_SQL} GROUP BY ALL")
    return {(kind, split): row_count for kind, split, row_count in rows}


def count_rows_by_source(db: Database, kinds: Sequence[str]) -> dict[str, int]:
    sql = f"SELECT source, count(*) FROM {ACCEPTED_TEXT_SQL} WHERE list_contains(?, kind) GROUP BY ALL ORDER BY ALL"
    return dict(db.fetch_all(sql, kinds))


def write_rows(db: Database, path: Path, file_format: str, kind: str, split: str | None = None) -> None:
    """Write the accepted texts of `kind` to `path`, from one `split` or from both."""
    if kind == TextKind.DIALOGUE:
        plans.prepare_plans(db)
        query = _DIALOGUE_ROWS_SQL
    else:
        query = f"""
            SELECT {_MESSAGES_SQL if kind == TextKind.TEMPLATE_DIALOGUE else "text"}, split,
                parse_filename(source) AS source
            FROM {ACCEPTED_TEXT_SQL} WHERE kind = $1 AND ($2 IS NULL OR split = $2) ORDER BY id, rank
        """
    duckdb_format = "parquet" if file_format == "parquet" else "json"
    try:
        db.execute(f"COPY ({query}) TO $3 (FORMAT {duckdb_format})", kind, split, str(path.resolve()))
    except duckdb.IOException as error:
        # DuckDB raises the same type for the store and the output file, so only the message identifies the file.
        if path.parent.name not in str(error):
            raise
        raise OSError(error) from error
