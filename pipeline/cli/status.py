"""The `status` command."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from pipeline.cli.options import DirectoryOption, JsonOption
from pipeline.cli.output import print_json, stdout
from pipeline.errors import escape_control_characters
from pipeline.workspace import Workspace
lazy from pipeline.corpus.diversity import DiversityMetrics
lazy from pipeline.summary import SceneYield, Status, status

MAX_SOURCES = 12
MAX_LENGTHS = 10
DEFAULT_SCENE_COUNT = 3
LABEL_WIDTH = 11
_SOURCE_LABELS = {"starter": "starter (model-written)"}


def run_status_command(
    scenes: Annotated[
        int, typer.Option(min=0, metavar="N", help="Number of scenes to show, the lowest yield first. --json has all.")
    ] = DEFAULT_SCENE_COUNT,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the spend, the corpus and the training runs of the workspace.

    Example: pipeline status --json
    """
    print_status(status(Workspace(directory)), as_json, scenes)


def print_status(summary: Status, as_json: bool, scene_count: int = DEFAULT_SCENE_COUNT) -> None:
    if as_json:
        print_json(asdict(summary))
        return
    sections = {
        "Spent": _format_spend(summary),
        "Yield": _format_yield(summary),
        "Scenes": _format_scenes(summary.scenes, scene_count),
        "Word list": [f"{summary.headwords:,} headwords"],
        "Dialogues": _format_dialogues(summary),
        "Templates": _format_templates(summary),
        "Text": _format_passages(summary),
        "Diversity": _format_diversity(summary.variety) if summary.variety else [],
        "Lengths": _format_lengths(summary.variety) if summary.variety else [],
        "Sources": _format_sources(summary.sources) or ["none yet: try `pipeline generate --starter`"],
        "Runs": [_format_run(run) for run in summary.runs] or ["none yet"],
    }
    for label, lines in sections.items():
        for index, line in enumerate(lines):
            prefix = "" if index else label
            stdout.print(prefix.ljust(LABEL_WIDTH) + escape_control_characters(line))


def format_reason_counts(counts: Mapping[str, int]) -> str:
    return f" ({', '.join(f'{count:,} {reason}' for reason, count in counts.items())})" if counts else ""


def _format_spend(summary: Status) -> list[str]:
    line = f"${summary.spent_usd:.4f} on {summary.replies:,} responses"
    if judge_usd := summary.spent_by_kind.get("judge"):
        line += f" (${judge_usd:.4f} of it on eval --judge)"
    if summary.unconfirmed_usd:
        line += f" (${summary.unconfirmed_usd:.4f} reserved for requests without usage data)"
    return [line]


def _format_yield(summary: Status) -> list[str]:
    if summary.tokens_per_usd is None:
        return []
    output_fraction = summary.output_share or 0
    return [
        f"{summary.tokens_per_usd:,.0f} kept dialogue tokens per dollar; output tokens: {output_fraction:.0%} of cost"
    ]


def _format_scenes(scenes: Sequence[SceneYield], scene_count: int) -> list[str]:
    lines = []
    for scene in scenes[:scene_count]:
        line = f"{scene.scene}: {scene.kept:,} of {scene.dialogues:,} kept"
        if scene.tokens_per_usd is not None:
            line += f", ${scene.spent_usd:.4f}, {scene.tokens_per_usd:,.0f} tokens per dollar"
        lines.append(line)
    if lines and len(scenes) > scene_count:
        lines.append(f"and {len(scenes) - scene_count:,} with a higher yield: see `pipeline status --scenes N`")
    return lines


def _format_dialogues(summary: Status) -> list[str]:
    repairs = format_reason_counts(summary.kept["dialogues"])
    return [
        f"{summary.dialogues_kept:,} kept{repairs}, about {summary.dialogue_tokens:,} tokens",
        _format_rejections(summary.lost["dialogues"]),
    ]


def _format_templates(summary: Status) -> list[str]:
    expansions = f"{summary.sentences:,} sentences and {summary.template_dialogues:,} dialogues"
    return [f"{summary.templates:,} kept, expanded to {expansions}", _format_rejections(summary.lost["templates"])]


def _format_rejections(counts: Mapping[str, int]) -> str:
    return f"{sum(counts.values()):,} rejected{format_reason_counts(counts)}"


def _format_passages(summary: Status) -> list[str]:
    rejected_count = sum(summary.lost["passages"].values())
    if not summary.passages and not rejected_count:
        return []
    return [f"{summary.passages:,} passages kept, {rejected_count:,} rejected"]


def _format_diversity(metrics: DiversityMetrics) -> list[str]:
    first_turns = f"{metrics.distinct_openers:.1%} distinct first turns"
    bigrams = f"{metrics.distinct_word_pairs:,} distinct bigrams"
    return [f"{first_turns}, {bigrams}, {metrics.list_used:.1%} of the headwords used"]


def _format_lengths(metrics: DiversityMetrics) -> list[str]:
    dialogue_count = sum(metrics.lengths.values())
    frequent_lengths = sorted(metrics.lengths, key=metrics.lengths.__getitem__, reverse=True)[:MAX_LENGTHS]
    fractions = [f"{length}: {metrics.lengths[length] / dialogue_count:.0%}" for length in sorted(frequent_lengths)]
    return [", ".join(fractions), f"{metrics.ten_or_more:.0%} have 10 or more turns"]


def _format_sources(counts: Mapping[str, int]) -> list[str]:
    lines = [f"{_SOURCE_LABELS.get(source, source)}: {count:,}" for source, count in counts.items()]
    if len(lines) > MAX_SOURCES:
        return [*lines[:MAX_SOURCES], f"and {len(lines) - MAX_SOURCES} more: see --json"]
    return lines


def _format_run(run: Mapping[str, object]) -> str:
    line = f"{run['name']}: {run['params']:,} parameters"
    if run["step"]:
        line += f", {run['stage']} step {run['step']:,}, validation loss {run['val_loss']:.3f}"
    return line if run["finished"] else f"{line}, unfinished"
