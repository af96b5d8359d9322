"""Recognizes the files that plainchat generates, so that cleanup deletes only them and `import` skips them."""

import re
from pathlib import Path

from model.atomic_io import HF_MANIFEST, MODEL_SIGNATURE, REPORT_SIGNATURE, contains_signature

_STORE_FILE = re.compile(r"corpus\.duckdb(\.wal)?", re.IGNORECASE)
_WORKSPACE_FILE = re.compile(r"corpus\.duckdb.*|memory\.txt|variety\.json|\w+\.lock")
_BACKUP_FILE = re.compile(r"paid-\d+\.json")
_FINGERPRINT = "[0-9a-f]{16}"
_CACHE_FILE_NAME = rf"tokenizer-\d+\.json|(sentences|passages)-(train|val)-{_FINGERPRINT}\.bin"
_CACHE_ENTRY = re.compile(rf"{_CACHE_FILE_NAME}|\.({_CACHE_FILE_NAME})\.draft(\.lock)?")


def is_store_file(path: Path) -> bool:
    """Whether `path` has the name of any workspace's database or write-ahead log."""
    return bool(_STORE_FILE.fullmatch(path.name))


def is_token_cache_entry(path: Path) -> bool:
    """Whether `path` is a file of the token cache, or the remainder of an interrupted write of one."""
    return bool(re.fullmatch(_FINGERPRINT, path.parent.name) and _CACHE_ENTRY.fullmatch(path.name))


def is_artifact_directory(directory: Path) -> bool:
    """Whether `directory` is a workspace, a training run or an exported model."""
    return _is_workspace(directory) or _is_run(directory) or (directory / HF_MANIFEST).is_file()


def is_artifact_file(path: Path) -> bool:
    """Whether the file `path` is workspace state, a backup, a report or a Modelfile."""
    if _WORKSPACE_FILE.fullmatch(path.name) and _is_workspace(path.parent):
        return True
    if is_token_cache_entry(path) or _BACKUP_FILE.fullmatch(path.name):
        return True
    return contains_signature(path, REPORT_SIGNATURE) or contains_signature(path, f"# {MODEL_SIGNATURE}")


def _is_workspace(directory: Path) -> bool:
    return (directory / "corpus.duckdb").is_file() or any(directory.glob("runs/*/checkpoint/model.safetensors"))


def _is_run(directory: Path) -> bool:
    return directory.parent.name == "runs" and (directory / "run.json").is_file()
