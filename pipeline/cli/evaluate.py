"""The `eval` command, and the options that it shares with `compare`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
lazy from rich.table import Column, Table

from pipeline.cli.options import DirectoryOption, JsonOption, RunOption
from pipeline.cli.output import print_json, stderr, stdout
from pipeline.errors import PipelineError
from pipeline.generation.endpoint import DEEPSEEK_URL, DEFAULT_MODEL, Endpoint
from pipeline.workspace import Workspace
lazy from pipeline.evaluation.judge import Judge
lazy from pipeline.evaluation.runner import evaluate
lazy from pipeline.evaluation.scorecard import Scorecard

SSA_PANEL = "SSA: are the replies sensible and specific?"
JUDGE_PANEL = "The API of --judge"
LABELLED_KEY_PREFIXES = ("ssa", "sensible", "specific")

DialoguesOption = Annotated[
    Path | None, typer.Option(help="File or directory of held-out dialogues.", show_default="the validation split")
]
PairsOption = Annotated[Path | None, typer.Option(help="File or directory of BLiMP or Zorro grammar pairs.")]
ShortOption = Annotated[bool, typer.Option("--short", help="Only the main metrics, on fewer items.")]
SeedOption = Annotated[int, typer.Option(help="Seed for sampling the replies. It does not change the items.")]
ChatsOption = Annotated[
    Literal["test", "tuning"] | None,
    typer.Option(help="The bundled chats to reply to.", show_default="test", rich_help_panel=SSA_PANEL),
]
WriteSheetOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write the unlabelled replies to a new CSV file.", rich_help_panel=SSA_PANEL),
]
ReadSheetOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Read the labels of a filled-in sheet.", rich_help_panel=SSA_PANEL)
]
LabellerOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Who filled in the sheet.", show_default="its name", rich_help_panel=SSA_PANEL),
]


def run_eval_command(
    dialogues: DialoguesOption = None,
    pairs: PairsOption = None,
    transformers: Annotated[
        str | None, typer.Option(metavar="NAME", help="Score this transformers chat model instead of a run.")
    ] = None,
    short: ShortOption = False,
    seed: SeedOption = 0,
    chats: ChatsOption = None,
    write_sheet: WriteSheetOption = None,
    read_sheet: ReadSheetOption = None,
    labeller: LabellerOption = None,
    use_judge: Annotated[
        bool, typer.Option("--judge", help="Have an LLM API label the unlabelled replies.", rich_help_panel=SSA_PANEL)
    ] = False,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="USD",
            help="Cumulative limit on the judge's cost, separate from that of `generate`.",
            show_default="0.25",
            rich_help_panel=JUDGE_PANEL,
        ),
    ] = None,
    base_url: Annotated[
        str, typer.Option(help="URL of an OpenAI-compatible API.", rich_help_panel=JUDGE_PANEL)
    ] = DEEPSEEK_URL,
    model: Annotated[str, typer.Option(help="Name of the judge model.", rich_help_panel=JUDGE_PANEL)] = DEFAULT_MODEL,
    price: Annotated[
        str | None,
        typer.Option(
            metavar="IN,CACHED,OUT",
            help="USD per million input, cached and output tokens.",
            rich_help_panel=JUDGE_PANEL,
        ),
    ] = None,
    api_key_env: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Environment variable with the server's API key.", rich_help_panel=JUDGE_PANEL
        ),
    ] = None,
    run: RunOption = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure how well the model converses. Only --judge uses an API.

    Example: pipeline eval --judge
    """
    endpoint = Endpoint(base_url=base_url, model=model, price=price, api_key_env=api_key_env)
    if not use_judge and (budget is not None or endpoint != Endpoint()):
        raise PipelineError(
            "--budget, --base-url, --model, --price and --api-key-env configure the judge. Add --judge, or omit them."
        )
    judge = Judge(endpoint, budget) if use_judge else None
    with stderr.status("Scoring"):
        scorecard = evaluate(
            Workspace(directory),
            run,
            dialogues=dialogues,
            pairs=pairs,
            transformers=transformers,
            short=short,
            seed=seed,
            chats=chats,
            write_sheet=write_sheet,
            read_sheet=read_sheet,
            labeller=labeller,
            judge=judge,
            on_stage=stderr.print,
        )
    if as_json:
        print_json(scorecard.as_json())
    else:
        print_scorecard(scorecard)


def print_scorecard(scorecard: Scorecard) -> None:
    columns = [Column(title, justify="right", no_wrap=True) for title in ("Score", "95% interval", "Chance", "n")]
    table = Table("Scorecard", *columns, box=None, pad_edge=False)
    for row in scorecard.rows():
        table.add_row(*row)
    stdout.print(table, soft_wrap=False)
    for note in list_scorecard_notes(scorecard):
        stdout.print(note)


def list_scorecard_notes(scorecard: Scorecard) -> list[str]:
    """Where the labels came from, what is missing, and how to get it."""
    notes = []
    if scorecard.label_counts:
        labellers = ", ".join(f"{name} ({count:,})" for name, count in scorecard.label_counts.items())
        notes.append(f"SSA is on the {scorecard.chat_set} chats. Labels by: {labellers}.")
    how_to_label = "`pipeline eval --judge` (an API, about a cent), or --write-sheet FILE and then --read-sheet FILE"
    if scorecard.unlabelled_count:
        notes.append(
            f"SSA needs {scorecard.unlabelled_count:,} more labels. With the same options, run {how_to_label}."
        )
    elif "ssa" not in scorecard.metrics and "recall" in scorecard.metrics:
        notes.append(f"SSA, which shows whether the replies make sense, needs labels: run {how_to_label}.")
    unmeasured = [
        key for key, metric in scorecard.metrics.items() if not metric and not key.startswith(LABELLED_KEY_PREFIXES)
    ]
    if unmeasured:
        notes.append(f"Not measured: {', '.join(unmeasured)}. These need more held-out text or more training.")
    if scorecard.short:
        notes.append("This is the short scorecard. Without --short, `pipeline eval` gives every metric on more items.")
    return notes
