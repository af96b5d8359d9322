"""The `import` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.options import DirectoryOption, JsonOption
from pipeline.cli.output import print_json, stderr, stdout
from pipeline.cli.status import format_reason_counts
from pipeline.errors import PipelineError, escape_control_characters
from pipeline.workspace import Workspace
lazy from pipeline.corpus.importer import OOV_WARNING_FRACTION, Imported, import_files, remove_import

DRY_RUN_DROPPED_RECORDS = 10
_MAX_PREVIEW_LINES = 6
_MAX_PREVIEW_CHARS = 100
_LABEL_WIDTH = 10

_FIELD_HELP = (
    "The column or JSON field for a role: question, answer, dialogue, text, speaker or thread. "
    "NAME may be a position from 1, a path (data.text) or a pattern (turn*). Repeatable."
)
_SHOW_DROPPED_HELP = "List the first N dropped or truncated records."


def run_import_command(
    paths: Annotated[list[Path], typer.Argument(help="Files of dialogues or text, or directories of them.")],
    no_filter: Annotated[
        bool, typer.Option("--no-filter", help="Store the text unchanged, including words outside the word list.")
    ] = False,
    kind: Annotated[
        Literal["dialogues", "text"] | None,
        typer.Option(help="Read the files as dialogues or as text.", show_default="detected from the content"),
    ] = None,
    fields: Annotated[list[str] | None, typer.Option("--field", metavar="ROLE=NAME", help=_FIELD_HELP)] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the summary, and store nothing.")] = False,
    show_dropped: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help=_SHOW_DROPPED_HELP, show_default=f"{DRY_RUN_DROPPED_RECORDS} with --dry-run"
        ),
    ] = None,
    remove: Annotated[
        bool, typer.Option("--remove", help="Delete the records imported from these paths, or the starter.")
    ] = False,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add your own dialogues or text to the corpus.

    Example: pipeline import --no-filter notes/ questions.csv
    """
    workspace = Workspace(directory)
    if remove:
        if no_filter or kind or fields or show_dropped is not None:
            raise PipelineError("--remove cannot be combined with --no-filter, --kind, --field or --show-dropped.")
        removed_count = remove_import(workspace, paths, dry_run=dry_run)
        if as_json:
            print_json({"removed": removed_count})
        else:
            stdout.print(f"Records {'to remove' if dry_run else 'removed'}: {removed_count:,}.")
        return
    if show_dropped is None:
        show_dropped = DRY_RUN_DROPPED_RECORDS if dry_run else 0
    with stderr.status("Reading") as spinner:
        result = import_files(
            workspace,
            paths,
            filtered=not no_filter,
            kind=kind,
            progress=lambda record_count: spinner.update(f"Read {record_count:,}"),
            fields=_parse_field_options(fields or []),
            dry_run=dry_run,
            max_dropped_records=show_dropped,
        )
    if as_json:
        print_json(asdict(result))
    else:
        _print_summary(result)
    if result.text_lost >= OOV_WARNING_FRACTION:
        stderr.print(
            f"The word list filter removed {result.text_lost:.0%} of the text.\n"
            "To keep all of it, import it again with --no-filter.",
            style="yellow",
        )


def _parse_field_options(options: list[str]) -> dict[str, str]:
    fields = {}
    for option in options:
        role, _, name = (part.strip() for part in option.partition("="))
        if not name or role in fields:
            raise PipelineError(f"Invalid --field {option!r}. Give each role once, as in --field question=Prompt.")
        fields[role] = name
    return fields


def _print_summary(result: Imported) -> None:
    kinds = f"dialogues: {result.dialogues:,}, passages: {result.passages:,}"
    _print_row("Read", f"{result.read:,}")
    _print_row("Kept", f"{result.kept:,} ({kinds})")
    if result.mended:
        _print_row("Changed", f"{sum(result.mended.values()):,} of those kept{format_reason_counts(result.mended)}")
    if result.updated:
        _print_row("Updated", f"{result.updated:,} stored dialogues, matched by ID")
    if result.removed:
        _print_row("Removed", f"{result.removed:,} earlier records that these files no longer contain")
    _print_row("Dropped", f"{result.read - result.kept:,}{format_reason_counts(result.dropped)}")
    if result.text_lost:
        _print_row("Filtered", f"{result.text_lost:.1%} of the text was removed by the word list")
    if result.rejected:
        _print_row("Off list", ", ".join(f"{word} ({count:,})" for word, count in result.rejected.items()))
    if result.first_record:
        _print_row("First", *_format_preview(result.first_record))
    _print_row("Skipped", *(f"{path}: {reason}" for path, reason in result.skipped_files.items()))
    for record in result.dropped_records:
        _print_row("Example", f"{record.reason}, in {Path(record.source).name}:", *record.text.splitlines())
    if result.dry_run:
        stdout.print("Dry run: nothing was stored.")
    elif not result.dropped_records and (result.mended or result.dropped.keys() - {"already imported"}):
        stdout.print("To list what was dropped, run the command again with --show-dropped N.")


def _format_preview(record: list[str] | str) -> list[str]:
    if isinstance(record, str):
        lines = [line for line in record.splitlines() if line.strip()]
    else:
        lines = [f"{('User', 'Bot')[index % 2]}: {turn}" for index, turn in enumerate(record)]
    preview = [line if len(line) <= _MAX_PREVIEW_CHARS else f"{line[:_MAX_PREVIEW_CHARS]}..." for line in lines]
    return preview if len(preview) <= _MAX_PREVIEW_LINES else [*preview[:_MAX_PREVIEW_LINES], "..."]


def _print_row(label: str, *lines: str) -> None:
    for index, line in enumerate(lines):
        prefix = label if index == 0 else ""
        stdout.print(prefix.ljust(_LABEL_WIDTH) + escape_control_characters(line))
