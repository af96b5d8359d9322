"""Collects the workspace's statistics and samples, and renders `templates/report.html`."""

import base64
import hashlib
import os
from collections import Counter
from datetime import date
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2

from model.atomic_io import REPORT_SIGNATURE, is_replaceable, write_text_atomically
from pipeline import summary
from pipeline.corpus.audit import audit_vocab
from pipeline.errors import PipelineError
from pipeline.report import charts
from pipeline.runs import Run, find_run, list_runs
from pipeline.store import splits
from pipeline.workspace import Workspace
lazy from pipeline.chat.bot import TEXT_SAMPLING, Bot
lazy from pipeline.evaluation.adapters import NativeAdapter, Turns, load_cases, simulate_conversations
lazy from pipeline.evaluation.scorecard import load_scorecard

MAX_REJECTED_WORDS = 20
MAX_SCENES = 12
MAX_HISTOGRAM_TURNS = 24  # longer dialogues are counted in the last bin
SAMPLE_COUNT = 3
SAMPLE_EXCHANGE_COUNT = 4
SAMPLE_TEXT_TOKENS = 80


def write_report(workspace: Workspace, out: str | os.PathLike[str] = "report.html", run: str | None = None) -> Path:
    """Write the report on the corpus and on a run, by default the last one finished, if there is one."""
    output_path = Path(out).expanduser()
    if not is_replaceable(output_path, REPORT_SIGNATURE):
        raise PipelineError(f"{output_path} exists, and is not an earlier report. Give --out the name of a new file.")
    trained_runs = [candidate for candidate in list_runs(workspace) if candidate.step]
    selected_run = find_run(workspace, run) if trained_runs or run is not None else None
    if selected_run is None and not workspace.database.exists():
        raise PipelineError(f"There is nothing to report in {workspace.root}. Run `pipeline demo`, or give --dir.")
    context = _build_corpus_context(workspace) | {"run": selected_run}
    if selected_run:
        context |= _build_run_context(selected_run, trained_runs)
    write_text_atomically(output_path, _render_template(context))
    return output_path


def _build_corpus_context(workspace: Workspace) -> dict[str, Any]:
    status = summary.status(workspace)
    return {
        "workspace_name": workspace.root.resolve().name,
        "status": status,
        "length_histogram": _bin_dialogue_lengths(status.variety.lengths if status.variety else {}),
        "max_histogram_turns": MAX_HISTOGRAM_TURNS,
        "max_scenes": MAX_SCENES,
        "rejected_words": audit_vocab(workspace, MAX_REJECTED_WORDS),
        "training_dialogues": list(islice(splits.iter_dialogues(workspace, "train"), SAMPLE_COUNT)),
    }


def _bin_dialogue_lengths(counts_by_length: dict[int, int]) -> dict[int, int]:
    """The dialogue count for each even number of turns, including empty bins."""
    bins: Counter[int] = Counter()
    for length, count in counts_by_length.items():
        bins[min(length, MAX_HISTOGRAM_TURNS)] += count
    return {length: bins[length] for length in range(2, max(bins, default=0) + 1, 2)}


def _build_run_context(run: Run, trained_runs: list[Run]) -> dict[str, Any]:
    bot = Bot.load(run.directory)
    other_runs = [other for other in trained_runs if other.name != run.name]
    comparison_chart = charts.build_comparison_chart([run, *other_runs])
    overlaid_names = {series.label for series in comparison_chart.series} if comparison_chart else set()
    last_point_by_stage = {point.stage: point for point in charts.select_finite_points(run.history)}
    return {
        "loss_chart": charts.build_loss_chart(run.history),
        "last_stage_points": list(last_point_by_stage.values()),
        "comparison_chart": comparison_chart,
        "omitted_run_names": [other.name for other in other_runs if other.name not in overlaid_names],
        "scorecard": load_scorecard(run),
        "sample_chats": _generate_sample_chats(bot) if bot.is_chat_model else [],
        "sample_texts": [] if bot.is_chat_model else _generate_sample_texts(bot),
    }


def _generate_sample_chats(bot: Bot) -> list[Turns]:
    user_turns_by_chat = []
    for chat in load_cases("chats")["chats"][:SAMPLE_COUNT]:
        case_lines = chat.splitlines()[:SAMPLE_EXCHANGE_COUNT]
        user_turns_by_chat.append([line.partition(" | ")[0] for line in case_lines])
    return [turns for turns, _ in simulate_conversations(NativeAdapter(bot), user_turns_by_chat)]


def _generate_sample_texts(bot: Bot) -> list[str]:
    samplings = [TEXT_SAMPLING.with_overrides(seed=seed) for seed in range(SAMPLE_COUNT)]
    return [bot.complete("", sampling, SAMPLE_TEXT_TOKENS).finish() for sampling in samplings]


def _render_template(context: dict[str, Any]) -> str:
    stylesheet = (files("pipeline.report") / "templates" / "report.css").read_text(encoding="utf-8")
    stylesheet_hash = hashlib.sha256(stylesheet.encode("utf-8")).digest()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,.0f}".format
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["dollars"] = "${:,.4f}".format
    environment.filters["filename"] = lambda source: Path(source).name  # a shared report must not reveal local paths
    environment.globals["charts"] = charts
    return environment.get_template("report.html").render(
        context,
        signature=REPORT_SIGNATURE,
        stylesheet=stylesheet,
        stylesheet_hash=base64.b64encode(stylesheet_hash).decode("ascii"),
        today=date.today(),
    )
