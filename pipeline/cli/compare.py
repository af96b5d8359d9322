"""The `compare` command."""

from typing import Annotated

import typer
lazy from rich.table import Column, Table

from pipeline.cli.evaluate import (
    ChatsOption,
    DialoguesOption,
    LabellerOption,
    PairsOption,
    ReadSheetOption,
    SeedOption,
    ShortOption,
    WriteSheetOption,
)
from pipeline.cli.options import DirectoryOption, JsonOption
from pipeline.cli.output import print_json, stderr, stdout
from pipeline.workspace import Workspace
lazy from pipeline.evaluation.comparison import Comparison, compare
lazy from pipeline.evaluation.metrics import Difference, Metric


def run_compare_command(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN RUN...", help="Run names or run directories. The first is the baseline.")
    ],
    dialogues: DialoguesOption = None,
    pairs: PairsOption = None,
    short: ShortOption = False,
    seed: SeedOption = 0,
    chats: ChatsOption = None,
    write_sheet: WriteSheetOption = None,
    read_sheet: ReadSheetOption = None,
    labeller: LabellerOption = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score runs on the same held-out items, with paired intervals and replies side by side.

    Example: pipeline compare small 16m
    """
    with stderr.status("Scoring"):
        comparison = compare(
            Workspace(directory),
            runs,
            dialogues=dialogues,
            pairs=pairs,
            short=short,
            seed=seed,
            chats=chats,
            write_sheet=write_sheet,
            read_sheet=read_sheet,
            labeller=labeller,
            on_stage=stderr.print,
        )
    if as_json:
        print_json(comparison.as_json())
        return
    for name in comparison.differences:
        _print_differences(comparison, name)
    stdout.print("* The 95% interval of the paired difference excludes 0. It omits variation between training seeds.")
    if any(scorecard.unlabelled_count for scorecard in comparison.scorecards.values()):
        stdout.print("SSA needs more labels: add --write-sheet FILE, or run `pipeline eval --judge` for each run.")
    _print_samples(comparison)


def _print_differences(comparison: Comparison, name: str) -> None:
    titles = (comparison.baseline, name, "Difference", "95% interval")
    columns = [Column(title, justify="right", overflow="fold") for title in titles]
    table = Table("Metric", *columns, "", box=None, pad_edge=False)
    for key, difference in comparison.differences[name].items():
        baseline = comparison.scorecards[comparison.baseline].metrics[key]
        metric = comparison.scorecards[name].metrics[key]
        if baseline and metric:
            values = (metric.format_number(baseline.value), metric.format_number(metric.value))
            table.add_row(metric.label, *values, *_format_difference(metric, difference))
    stdout.print(table, soft_wrap=False)
    stdout.print()


def _format_difference(metric: Metric, difference: Difference) -> tuple[str, str, str]:
    """The value, the interval and the significance mark."""
    value = metric.format_number(difference.value, sign="+")
    if difference.low is None or difference.high is None:
        return value, "-", ""
    interval = f"{metric.format_number(difference.low, sign='+')} to {metric.format_number(difference.high, sign='+')}"
    return value, interval, "" if difference.low <= 0 <= difference.high else "*"


def _print_samples(comparison: Comparison) -> None:
    if not comparison.samples:
        return
    table = Table("Chat", *comparison.scorecards, show_lines=True)
    for sample in comparison.samples:
        chat = "\n".join(f"{('you', 'bot')[index % 2]}: {turn}" for index, turn in enumerate(sample.turns))
        table.add_row(chat, *sample.replies.values())
    stdout.print(table, soft_wrap=False)
