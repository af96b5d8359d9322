"""Atomic file writes, and the check that an existing file is an earlier export and may be overwritten."""

import errno
import hashlib
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
LOCK_POLL_SECONDS = 0.005
RENAME_RETRY_COUNT = 20
RENAME_RETRY_SECONDS = 0.25

# Signatures identify exported files. Earlier exports depend on these exact strings.
MODEL_SIGNATURE = "Exported by plainchat"
REPORT_SIGNATURE = '<meta name="generator" content="plainchat">'
SIGNATURE_SEARCH_BYTES = 512
HF_MANIFEST = ".plainchat-export.json"  # the SHA-256 hashes of the files that an export wrote


def build_write_error(path: Path, error: Exception) -> OSError:
    """Convert `error` to an `OSError` for `path`. Some libraries report the errno only as text in their message."""
    code = getattr(error, "errno", None)
    if not code:
        code = next((candidate for candidate in DISK_FULL_ERRNOS if os.strerror(candidate) in str(error)), None)
    description = os.strerror(code) if code else str(error).partition("\n")[0]
    return OSError(code or errno.EIO, description, str(path))


@contextmanager
def write_files_atomically(directory: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a temporary directory in which to write `names`, then sync them and move them into `directory`, in order.

    Writers of the same file are serialized, and a replaced file keeps its mode. Temporary files left by a killed
    process are deleted by the next call.
    """
    temporary_directory = directory / f".{names[0]}.draft"
    try:
        with _create_temporary_directory(temporary_directory) as default_mode:
            yield temporary_directory
            for name in names:
                destination = directory / name
                mode = stat.S_IMODE(destination.stat().st_mode) if destination.is_file() else default_mode
                _sync_file(temporary_directory / name, mode)
            if len(names) > 1:  # a kill between two moves then leaves an incomplete set, not mixed versions
                (directory / names[-1]).unlink(missing_ok=True)
            for name in names:
                _move_file(temporary_directory / name, directory / name)
    except OSError as error:
        if error.filename and temporary_directory.name not in str(error.filename):
            raise
        reported_path = directory / names[0] if len(names) == 1 else directory.absolute()
        raise build_write_error(reported_path, error) from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path. On success its file replaces `path`, or the target if `path` is a symbolic link."""
    if path.is_symlink():
        path = path.resolve()
    with write_files_atomically(path.parent, [path.name]) as temporary_directory:
        yield temporary_directory / path.name


def write_text_atomically(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode("utf-8"))


@contextmanager
def _create_temporary_directory(directory: Path) -> Iterator[int]:
    """Create `directory`, empty and private, under a lock. Yields the mode that the umask gives a new file."""
    lock_path = directory.with_name(f"{directory.name}.lock")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock_path).acquire(poll_interval=LOCK_POLL_SECONDS):
        try:
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            directory_mode = stat.S_IMODE(directory.stat().st_mode)
            with suppress(OSError):  # some file systems have no modes
                directory.chmod(directory_mode & ~0o077)
            yield directory_mode & 0o666
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            # A waiter that locks the unlinked inode retries. Windows refuses, and filelock unlinks it on release.
            with suppress(OSError):
                lock_path.unlink()


def _sync_file(path: Path, mode: int) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # some file systems have no modes
        path.chmod(mode)


def _move_file(source: Path, destination: Path) -> None:
    for _ in range(RENAME_RETRY_COUNT):
        try:
            source.replace(destination)
            return
        except PermissionError:  # Windows refuses while another process reads the file
            time.sleep(RENAME_RETRY_SECONDS)
    source.replace(destination)


def is_replaceable(path: Path, signature: str) -> bool:
    """Whether `path` is absent, empty, or a file with `signature` near its start. A symbolic link never is."""
    if path.is_symlink():
        return False
    if not path.is_file():
        return not path.exists()
    return path.stat().st_size == 0 or contains_signature(path, signature)


def contains_signature(path: Path, signature: str) -> bool:
    with path.open("rb") as file:
        return signature.encode("utf-8") in file.read(SIGNATURE_SEARCH_BYTES)


def find_unchanged_exports(manifest_path: Path) -> dict[str, str]:
    """The hash, by name, of each file beside the manifest whose content is still as exported."""
    try:
        recorded_hashes = dict(json.loads(manifest_path.read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return {}
    paths = (manifest_path.parent / name for name in recorded_hashes)
    hashes = {path.name: hash_file(path) for path in paths if path.is_file() and not path.is_symlink()}
    return {name: digest for name, digest in hashes.items() if digest in recorded_hashes.get(name, ())}


def format_manifest(previous_hashes: dict[str, str], new_files: list[Path]) -> str:
    """A manifest of `new_files`. It keeps `previous_hashes`, so that an interrupted export can be repeated."""
    hashes = {name: [digest] for name, digest in previous_hashes.items()}
    for path in new_files:
        hashes.setdefault(path.name, []).append(hash_file(path))
    return json.dumps(hashes, indent=1)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
