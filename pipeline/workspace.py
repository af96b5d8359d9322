"""The directory that holds one corpus and the models trained on it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

lazy from filelock import FileLock, Timeout

from pipeline.errors import PipelineError


def validate_path_encoding(path: Path) -> Path:
    """Return `path` if it is valid Unicode, which DuckDB requires."""
    try:
        str(path.absolute()).encode("utf-8")
    except UnicodeEncodeError:
        raise PipelineError(
            f"The path {str(path.absolute())!r} is not valid text in this locale. Set PYTHONUTF8=1, or rename it."
        ) from None
    return path


def list_paths(paths: Sequence[Path | str] | Path | str) -> list[Path]:
    """One path or several, as a list. A string is one path, never a sequence of characters."""
    values = [paths] if isinstance(paths, Path | str) else paths
    if "" in values:
        raise PipelineError("A path is an empty string. Give a file or a directory.")
    return [Path(value) for value in values]


class Workspace:
    """The directory `path`, or else `$PIPELINE_DIR`, or else `./workspace`. The first write creates it."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.root = validate_path_encoding(Path(path or os.environ.get("PIPELINE_DIR") or "workspace").expanduser())
        if self.root.is_file():
            raise PipelineError(f"{self.root} is a file, and a workspace is a directory. Pass another --dir.")
        self.database = self.root / "corpus.duckdb"
        self.runs = self.root / "runs"

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    @contextmanager
    def acquire_job_lock(self, job: str) -> Iterator[None]:
        """Hold an exclusive lock for `job`. The operating system releases it when the process ends."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / f"{job}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise PipelineError(f"Another `{job}` is running in {self.root}. Wait for it, or stop it.") from None
        try:
            yield
        finally:
            lock.release()
