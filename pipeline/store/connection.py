"""Short-lived connections. DuckDB allows one writing process per file, so a file lock serializes access."""

import logging
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock

from model.atomic_io import DISK_FULL_ERRNOS, build_write_error, write_atomically
from pipeline.errors import PipelineError, format_error
from pipeline.store import migration
from pipeline.workspace import Workspace
from vocab import bundled

FORMAT = 2
LOCK_TIMEOUT_SECONDS = 20.0  # for another program that has the file open
MEMORY_LIMIT = "600MB"  # DuckDB spills to disk beyond this
_DISABLE_PROGRESS_BAR = "SET enable_progress_bar = false"
_WAL_MARKER = "wal_required"

log = logging.getLogger(__name__)


class Database:
    """An open store."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, stored_format: int = FORMAT) -> None:
        self._connection = connection
        self.stored_format = stored_format

    def execute(self, sql: str, *parameters: object) -> None:
        self._connection.execute(sql, parameters)

    def fetch_all(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, parameters).fetchall()

    def fetch_column(self, sql: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.fetch_all(sql, *parameters)]

    def fetch_scalar(self, sql: str, *parameters: object) -> Any:
        return self.fetch_all(sql, *parameters)[0][0]

    def create_cursor(self) -> Database:
        """A second connection to the same store, for use in another thread."""
        return Database(self._connection.cursor().execute(_DISABLE_PROGRESS_BAR))

    def append(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        with self._connection.appender(table) as appender:
            appender.append_rows(rows)


def build_id_subquery(values: Iterable[int]) -> str:
    """A subquery for many integers. It is much faster than a list parameter."""
    integers = list(map(int, values))
    # Matching the column's type lets DuckDB skip row groups.
    sql_type = "UBIGINT" if max(integers, default=0) >= 2**63 else "BIGINT"
    return f"(SELECT unnest('{integers}'::{sql_type}[]))"


@contextmanager
def open_read_only(workspace: Workspace) -> Iterator[Database]:
    """The store, read-only. A workspace that does not exist reads as an empty one, and is not created."""
    if not workspace.database.exists():
        with duckdb.connect() as connection:
            yield _initialize_schema(connection)
        return
    with (
        _acquire_lock(workspace),
        _open_database(workspace.database, read_only=True, timeout=LOCK_TIMEOUT_SECONDS) as connection,
    ):
        db = Database(connection, _get_stored_format(connection))
        if db.stored_format == 1:
            migration.create_format_2_tables(db, temporary=True)
        yield db


@contextmanager
def open_transaction(workspace: Workspace, defer_checkpoint: bool = False) -> Iterator[Database]:
    """The store, in one transaction, which also migrates an older format.

    `defer_checkpoint` is for a writer that holds paid responses and commits many times a second. It has no lock
    timeout, and leaves its commit in the write-ahead log, because a checkpoint rewrites the last 120,000 rows of each
    modified table.
    """
    path = workspace.database
    workspace.root.mkdir(parents=True, exist_ok=True)
    with _acquire_lock(workspace):
        if not path.exists():
            _create_database(path)
        with _open_database(
            path, read_only=False, timeout=math.inf if defer_checkpoint else LOCK_TIMEOUT_SECONDS
        ) as connection:
            if defer_checkpoint:
                connection.execute("PRAGMA disable_checkpoint_on_shutdown; SET checkpoint_threshold = '8MB'")
                _require_wal(connection, path)
            _clear_wal_marker(connection, path)
            connection.begin()
            db = Database(connection)
            if _get_stored_format(connection) == 1:
                migration.migrate_to_format_2(db)
            yield db
            connection.commit()


@contextmanager
def _acquire_lock(workspace: Workspace) -> Iterator[None]:
    # A waiter holds the queue lock, so that a frequent writer cannot reacquire the store lock ahead of it.
    store_lock = FileLock(workspace.root / "store.lock")
    with FileLock(workspace.root / "queue.lock").acquire(poll_interval=0.005):
        store_lock.acquire(poll_interval=0.005)
    try:
        yield
    finally:
        store_lock.release()


@contextmanager
def _open_database(path: Path, read_only: bool, timeout: float) -> Iterator[duckdb.DuckDBPyConnection]:
    with _translate_errors(path), _connect(path, read_only, timeout) as connection:
        _check_settings(Database(connection), path)
        connection.execute(_DISABLE_PROGRESS_BAR)
        yield connection


def _get_stored_format(connection: duckdb.DuckDBPyConnection) -> int:
    return int(Database(connection).fetch_scalar("SELECT value FROM settings WHERE name = 'format'"))


def _check_settings(db: Database, path: Path) -> None:
    try:
        settings = dict(db.fetch_all("SELECT name, value FROM settings WHERE name IN ('format', ?)", _WAL_MARKER))
        stored_format = int(settings["format"])
    except (duckdb.CatalogException, KeyError) as error:
        raise PipelineError(f"{path} is not a plainchat store. Pass another --dir.") from error
    if stored_format > FORMAT:
        raise PipelineError(f"{path} has format {stored_format}, and this version reads {FORMAT}. Upgrade plainchat.")
    if _WAL_MARKER in settings and not _get_wal_waiver_path(path).exists():
        raise PipelineError(
            f"{_get_wal_path(path)} is missing or incomplete. It holds the latest responses and their cost.\n"
            f"Copy it from the original workspace. To continue without those records, and with the spend undercounted, "
            f"create an empty file {_get_wal_waiver_path(path).name} beside the store."
        )


def _get_wal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def _get_wal_waiver_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.no-wal")


def _require_wal(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Before a new write-ahead log starts, checkpoint a marker row that the log's first entry then deletes.

    The marker is therefore visible only if the log is lost. The waiver file covers a crash between the two steps.
    """
    wal_path = _get_wal_path(path)
    if wal_path.exists() and wal_path.stat().st_size:
        return
    _get_wal_waiver_path(path).touch()
    connection.execute("INSERT INTO settings (name, value) VALUES (?, '')", [_WAL_MARKER])
    connection.execute("CHECKPOINT")


def _clear_wal_marker(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    waiver_path = _get_wal_waiver_path(path)
    if waiver_path.exists():
        connection.execute("DELETE FROM settings WHERE name = ?", [_WAL_MARKER])
        waiver_path.unlink()


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # DuckDB's form of KeyboardInterrupt
            raise KeyboardInterrupt from None
        raise
    except duckdb.Error as error:
        raise PipelineError(_describe_error(path, error)) from error


def _describe_error(path: Path, error: duckdb.Error) -> str:
    cause = build_write_error(path, error)
    if cause.errno in DISK_FULL_ERRNOS:
        return format_error(cause)
    if isinstance(error, duckdb.OutOfMemoryException):
        return (
            f"Out of memory while using {path} (limit {MEMORY_LIMIT}): {cause.strerror}\n"
            "The store is unchanged. Close other programs, or split very long texts, then run the command again."
        )
    is_checksum_error = type(error) is duckdb.Error  # DuckDB has no subclass for it
    if not is_checksum_error and not isinstance(error, duckdb.IOException | duckdb.SerializationException):
        return f"A query on {path} failed: {cause.strerror}"
    if not os.access(path, os.R_OK | os.W_OK):
        return f"Cannot open {path}: {cause.strerror}\nCheck the permissions of the file and its directory."
    return (
        f"Cannot read {path}: {cause.strerror}\n"
        "If it is damaged, copy it again, or restore a --backup to a new --dir. If it is newer, upgrade plainchat."
    )


def _connect(path: Path, read_only: bool, timeout: float) -> duckdb.DuckDBPyConnection:
    deadline = time.monotonic() + timeout
    has_warned = False
    while True:
        try:
            return duckdb.connect(path, read_only=read_only, config={"memory_limit": MEMORY_LIMIT})
        except duckdb.IOException as error:
            # DuckDB has no exception type or error code for a lock conflict.
            if not any(phrase in str(error) for phrase in ("set lock", "another process")):
                raise
            if time.monotonic() > deadline:
                raise PipelineError(f"Another program has {path} open. Close it, and try again.") from None
            if not has_warned:
                log.warning("Waiting for another program to close %s.", path)
            has_warned = True
            time.sleep(0.1)


def _create_database(path: Path) -> None:
    wal_path = _get_wal_path(path)
    if wal_path.exists():
        raise PipelineError(
            f"Found write-ahead log {wal_path} without {path.name}. Restore the store or delete the log."
        )
    with (
        _translate_errors(path),
        write_atomically(path) as temporary_path,
        duckdb.connect(temporary_path) as connection,
    ):
        _initialize_schema(connection)
        connection.execute("CHECKPOINT")  # closing also checkpoints, but does not report a failure


def _initialize_schema(connection: duckdb.DuckDBPyConnection) -> Database:
    connection.execute(Path(__file__).with_name("schema.sql").read_text(encoding="utf-8"))
    db = Database(connection)
    migration.create_format_2_tables(db)
    db.append("settings", [("format", str(FORMAT)), ("wordlist", bundled().dumps())])
    return db
