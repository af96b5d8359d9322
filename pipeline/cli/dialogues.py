"""The `dialogues` commands."""

from dataclasses import asdict
from typing import Annotated, Literal

import typer

from pipeline.cli.options import DirectoryOption, JsonOption
from pipeline.cli.output import print_json, stdout
from pipeline.errors import escape_control_characters
from pipeline.workspace import Workspace
lazy from pipeline.corpus.curation import Dialogue, drop_dialogues, list_dialogues, restore_dialogues

IdsArgument = Annotated[list[str], typer.Argument(metavar="ID...", help="IDs from `pipeline dialogues list`.")]

dialogues_app = typer.Typer(
    help="List, drop and restore dialogues.\n\nExample: pipeline dialogues list --search station", no_args_is_help=True
)


@dialogues_app.command("list")
def run_dialogues_list_command(
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Substring to find, case-insensitive.")] = None,
    scene: Annotated[str | None, typer.Option(metavar="TEXT", help="Substring of the scene name.")] = None,
    source: Annotated[str | None, typer.Option(help="api, starter, or an imported file or directory.")] = None,
    status: Annotated[
        Literal["kept", "rejected", "dropped", "all"], typer.Option(help="Only kept dialogues are trained on.")
    ] = "kept",
    repair: Annotated[
        Literal["none", "name swapped", "rewritten", "cut", "edited"] | None,
        typer.Option(help="How the kept text differs from the original."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="Maximum number of dialogues to show.")] = 20,
    offset: Annotated[int, typer.Option(min=0, help="Number of dialogues to skip.")] = 0,
    sample: Annotated[bool, typer.Option("--sample", help="Choose the dialogues at random.")] = False,
    seed: Annotated[int | None, typer.Option(help="Random seed for --sample.")] = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the dialogues that match every filter, with their IDs.

    Example: pipeline dialogues list --scene doctor --sample --limit 5
    """
    page = list_dialogues(
        Workspace(directory),
        search=search,
        scene=scene,
        source=source,
        status=status,
        repair=repair,
        limit=limit,
        offset=offset,
        sample=sample,
        seed=seed,
    )
    if as_json:
        print_json(asdict(page))
        return
    for dialogue in page.dialogues:
        _print_dialogue(dialogue)
    stdout.print(f"Showing {len(page.dialogues):,} of {page.total:,} matching dialogues (--status {status}).")


@dialogues_app.command("drop")
def run_dialogues_drop_command(
    ids: IdsArgument, directory: DirectoryOption = None, as_json: JsonOption = False
) -> None:
    """Exclude dialogues from training and export. `dialogues restore` undoes it.

    Example: pipeline dialogues drop 3fa9c1d27be04a55
    """
    dropped_count = drop_dialogues(Workspace(directory), ids)
    if as_json:
        print_json({"dropped": dropped_count})
    else:
        stdout.print(f"Dialogues dropped: {dropped_count:,}. To undo this, use `pipeline dialogues restore`.")


@dialogues_app.command("restore")
def run_dialogues_restore_command(
    ids: IdsArgument, directory: DirectoryOption = None, as_json: JsonOption = False
) -> None:
    """Undo `dialogues drop`. The word list still applies to the restored dialogues.

    Example: pipeline dialogues restore 3fa9c1d27be04a55
    """
    restored_count = restore_dialogues(Workspace(directory), ids)
    if as_json:
        print_json({"restored": restored_count})
    else:
        stdout.print(f"Dialogues restored: {restored_count:,}.")


def _print_dialogue(dialogue: Dialogue) -> None:
    detail = dialogue.reason or dialogue.repair
    status = f"{dialogue.status} ({detail})" if detail else dialogue.status
    fields = [dialogue.id, status, dialogue.split, dialogue.source]
    if dialogue.scene:
        fields.append(f"{dialogue.scene} ({dialogue.user_role}, {dialogue.bot_role})")
    stdout.print(escape_control_characters("  ".join(fields)), style="bold")
    for message in dialogue.messages:
        speaker = "User:" if message["role"] == "user" else "Bot: "
        stdout.print(f"  {speaker} {escape_control_characters(message['content'])}")
    stdout.print()
