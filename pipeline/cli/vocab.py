"""The `audit-vocab` and `vocab` commands."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.table import Column, Table

from pipeline.cli.options import DirectoryOption, JsonOption
from pipeline.cli.output import print_json, show_progress, stderr, stdout
from pipeline.workspace import Workspace
lazy from pipeline.corpus import audit, vocabulary
lazy from pipeline.corpus.audit import Rejected
lazy from pipeline.corpus.vocabulary import ListChange, use_wordlist
lazy from pipeline.store.splits import wordlist

DEFAULT_WORD_COUNT = 30

vocab_app = typer.Typer(help="Show or replace the word list.\n\nExample: pipeline vocab show", no_args_is_help=True)


def run_audit_vocab_command(
    file: Annotated[Path | None, typer.Argument(help="A text file to audit instead of the corpus.")] = None,
    approve: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="Add a word and its forms to the word list. Repeatable.")
    ] = None,
    revoke: Annotated[list[str] | None, typer.Option(metavar="WORD", help="Undo an approval. Repeatable.")] = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="Number of words to show.", show_default="30; all with --json")
    ] = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the words that are not in the word list. Approving one recovers its dialogues at no cost.

    Example: pipeline audit-vocab --approve pizza
    """
    workspace = Workspace(directory)
    if top is None and not as_json:
        top = DEFAULT_WORD_COUNT
    result: dict[str, object] = {}
    if approve:
        result["unseen"] = _confirm_unseen_words(workspace, approve)
    if revoke:
        with stderr.status("Filtering the stored text"):
            change = vocabulary.revoke_approvals(workspace, revoke)
        result |= {"revoked": change.removed, "lost": change.before["dialogues"] - change.after["dialogues"]}
        if not as_json:
            stdout.print(f"Revoked: {', '.join(change.removed) or 'no forms, because the word list still has them'}.")
            _print_counts(change)
    if approve:
        change = vocabulary.approve(workspace, approve)
        result |= {"approved": change.added, "recovered": change.after["dialogues"] - change.before["dialogues"]}
        if not as_json:
            stdout.print(f"Approved: {', '.join(change.added) or 'no forms, because the word list already has them'}.")
            _print_counts(change)

    if file is None:
        rejected = audit.audit_vocab(workspace, top)
        result["rejected"] = [vars(word) for word in rejected]
    else:
        file_audit = audit.audit_file(workspace, file, top)
        rejected = file_audit.rejected
        rows = [{"word": word.word, "count": word.count, "example": word.example} for word in rejected]
        result |= {"rejected": rows, "words": file_audit.words, "coverage": file_audit.coverage}
        if not as_json:
            stdout.print(f"{file_audit.coverage:.2%} of {file_audit.words:,} words are in the word list.")
    if as_json:
        print_json(result)
    else:
        _print_rejected(rejected)


@vocab_app.command("use")
def run_vocab_use_command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Text, CSV, JSON or PDF files. oxford-3000 or oxford-5000 downloads the publisher's PDFs.",
            show_default="the bundled list",
        ),
    ] = None,
    level: Annotated[str | None, typer.Option(help="Keep words up to this CEFR level, A1 to C2.")] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="Keep the N most frequent headwords.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Do not add the function words, numbers, chat words and names.")
    ] = False,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace the word list and filter the stored text again. Approved words remain.

    Example: pipeline vocab use oxford-5000 --level B2
    """
    title = "Filtering the stored text with the new word list"
    with show_progress(title) as update:
        change = use_wordlist(
            Workspace(directory),
            files or [],
            level,
            progress=lambda fraction: update(f"{title}: {fraction:.0%}", None),
            top=top,
            strict=strict,
        )
    if as_json:
        print_json(asdict(change))
        return
    stdout.print(f"{change.headwords:,} headwords: {len(change.added):,} forms added, {len(change.removed):,} removed.")
    _print_counts(change)


@vocab_app.command("show")
def run_vocab_show_command(
    show_forms: Annotated[bool, typer.Option("--forms", help="Also print the forms of each headword.")] = False,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the word list, one headword per line.

    Example: pipeline vocab show --forms
    """
    headwords = wordlist(Workspace(directory)).headwords
    if as_json:
        print_json({"headwords": len(headwords), "words": dict(headwords)})
    else:
        print("\n".join(" ".join(forms) if show_forms else word for word, forms in headwords.items()))


def _confirm_unseen_words(workspace: Workspace, words: Sequence[str]) -> list[str]:
    """Warn about the words that occur nowhere, and return them. In a terminal, also ask whether to continue."""
    suggestions = vocabulary.find_unseen_words(workspace, words)
    for word, suggestion in suggestions.items():
        hint = f"Did you mean {suggestion!r}?" if suggestion else "Is it spelled correctly?"
        stderr.print(f"{word!r} occurs in no filtered text. {hint} --revoke undoes an approval.", style="yellow")
    if suggestions and sys.stdin.isatty() and sys.stderr.isatty():
        typer.confirm("Approve anyway?", abort=True, err=True)
    return list(suggestions)


def _print_counts(change: ListChange) -> None:
    for kind, after in change.after.items():
        before = change.before[kind]
        if before or after:
            stdout.print(f"Kept {kind}: {before:,} -> {after:,} ({after - before:+,})")


def _print_rejected(rejected: Sequence[Rejected]) -> None:
    if not rejected:
        stdout.print("No word was rejected.")
        return
    count_fields = ["count"] if rejected[0].recovers is None else ["count", "recovers"]
    table = Table("word", *(Column(name, justify="right") for name in count_fields), "example", box=None)
    for word in rejected:
        table.add_row(word.word, *(f"{getattr(word, name):,}" for name in count_fields), word.example)
    stdout.print(table)
