"""`export --format jsonl|parquet|dataset`: the accepted text."""

from pathlib import Path
from typing import Literal

from model.atomic_io import (
    HF_MANIFEST,
    find_unchanged_exports,
    format_manifest,
    write_atomically,
    write_files_atomically,
    write_text_atomically,
)
from pipeline.artifacts import is_store_file
from pipeline.errors import PipelineError, validate_choice
from pipeline.export.dataset_card import DataFile, format_dataset_card
from pipeline.store import export
from pipeline.store.connection import Database, open_read_only
from pipeline.store.items import get_imported_sources
from pipeline.store.rows import Split, TextKind
from pipeline.workspace import Workspace, validate_path_encoding

type DataKind = Literal["dialogues", "template_dialogues", "sentences", "passages"]

CARD_FILE = "README.md"


def export_data(
    workspace: Workspace,
    out: Path | str,
    format: Literal["jsonl", "parquet", "dataset"] = "jsonl",
    kind: DataKind | None = None,
    *,
    overwrite: bool = False,
) -> int:
    """Write the accepted text, and return the number of rows.

    "jsonl" and "parquet" write one file with one `kind`, by default the first that the workspace has. "dataset" writes
    a directory for `datasets.load_dataset`, by default with every kind.
    An existing file is replaced only if it is an unchanged earlier export, or if `overwrite` is true.
    """
    validate_choice("format", format, ("jsonl", "parquet", "dataset"))
    if kind is not None:
        validate_choice("kind", kind, TextKind)
    output_path = validate_path_encoding(Path(out).expanduser())
    with open_read_only(workspace) as db:
        row_counts = export.count_rows(db)
        files = [
            DataFile(name, split, row_counts[name, split])
            for name in ([kind] if kind else TextKind)
            for split in Split
            if (name, split) in row_counts
        ]
        if not files:
            raise PipelineError(f"{workspace.root} contains no {kind or 'kept text'}. Run `pipeline generate` first.")
        if format == "dataset":
            _write_dataset(db, output_path, files, overwrite=overwrite)
        else:
            files = [file for file in files if file.kind == files[0].kind]
            _write_file(db, output_path, format, files[0].kind, overwrite=overwrite)
    return sum(file.row_count for file in files)


def _write_file(db: Database, path: Path, file_format: str, kind: str, *, overwrite: bool) -> None:
    manifest_path = path.with_name(f".{path.name}{HF_MANIFEST}") if path.name else path / HF_MANIFEST
    previous_hashes = find_unchanged_exports(manifest_path)
    _check_replaceable(db, path, previous_hashes, overwrite=overwrite)
    with write_atomically(path) as temporary_path:
        export.write_rows(db, temporary_path, file_format, kind)
        write_text_atomically(manifest_path, format_manifest(previous_hashes, [temporary_path]))


def _write_dataset(db: Database, directory: Path, files: list[DataFile], *, overwrite: bool) -> None:
    if directory.exists() and not directory.is_dir():
        raise PipelineError(f"{directory} is a file, and a dataset is a directory. Pass another --out.")
    manifest_path = directory / HF_MANIFEST
    previous_hashes = find_unchanged_exports(manifest_path)
    if any(name != CARD_FILE and not name.endswith(".parquet") for name in previous_hashes):
        raise PipelineError(f"{directory} contains an exported model. Pass another --out.")
    names = [*(file.name for file in files), CARD_FILE]
    for name in names:
        _check_replaceable(db, directory / name, previous_hashes, overwrite=overwrite)
    with write_files_atomically(directory, names) as temporary_directory:
        for file in files:
            export.write_rows(db, temporary_directory / file.name, "parquet", file.kind, file.split)
        (temporary_directory / CARD_FILE).write_text(format_dataset_card(db, files), encoding="utf-8")
        manifest = format_manifest(previous_hashes, [temporary_directory / name for name in names])
        write_text_atomically(manifest_path, manifest)
    # A file left from an earlier export could publish text that has since been dropped.
    imported_sources = get_imported_sources(db)
    for name in previous_hashes.keys() - names:
        if str((directory / name).resolve()) not in imported_sources:
            (directory / name).unlink()


def _check_replaceable(db: Database, path: Path, previous_hashes: dict[str, str], *, overwrite: bool) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise PipelineError(f"{path} cannot be replaced: it is a directory, a link or a device. Pass another --out.")
    if is_store_file(path):
        raise PipelineError(f"{path} cannot be replaced: that name belongs to a workspace's store. Pass another --out.")
    if overwrite:
        return
    if path.exists() and path.stat().st_size > 0 and path.name not in previous_hashes:
        raise PipelineError(f"{path} exists, and is not an unchanged export. Pass another --out, or --overwrite.")
    if str(path.resolve()) in get_imported_sources(db):
        raise PipelineError(f"{path} is an imported file. Pass another --out, or --overwrite.")
