"""The README.md of an exported model. It reports only metrics that hold for the weights alone."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from model.checkpoint import Checkpoint
from pipeline.chat.roles import format_role
from pipeline.evaluation.scorecard import Scorecard, load_scorecard
from pipeline.runs import Run
from pipeline.store import ledger, splits, statistics
from pipeline.store.connection import open_read_only
from pipeline.store.rows import Source
from pipeline.workspace import Workspace
from vocab import WordList, bundled

# Every other metric depends on retrieval, ranking or the word-list constraint, which are not exported.
CHAT_METRIC_KEYS = ("ssa_bare", "ssa_control", "grammar_pairs")
TEXT_METRIC_KEYS = ("bits_per_byte", "grammar_pairs")

_SOURCE_LABELS: dict[str, str] = {Source.API: "API (model-written)", Source.STARTER: "starter (model-written)"}


def build_model_card(workspace: Workspace, run: Run, checkpoint: Checkpoint, license: str | None) -> str:
    task = "chat" if checkpoint.is_chat_model else "continue text"
    sections = [
        _format_front_matter(checkpoint, license),
        f"# {run.name}\n\nA small language model, trained with plainchat to {task}.",
        _format_table(("Property", "Value"), _describe_model(run, checkpoint, license).items()),
        "## Training data",
        _format_training_data(workspace, run, checkpoint),
        "## Use",
        _format_usage(checkpoint),
    ]
    if scorecard := load_scorecard(run):
        sections += ["## Scorecard", _format_scorecard(scorecard, checkpoint)]
    sections += ["## Limitations", "\n".join(f"- {limitation}" for limitation in _list_limitations(checkpoint))]
    return "\n\n".join(sections) + "\n"


def is_bundled_wordlist(serialized_wordlist: str) -> bool:
    return WordList.loads(serialized_wordlist).headwords.keys() == bundled().headwords.keys()


def _format_front_matter(checkpoint: Checkpoint, license: str | None) -> str:
    lines = [
        f"license: {json.dumps(license or 'unknown')}",
        "library_name: transformers",
        "pipeline_tag: text-generation",
        "tags: [plainchat]",
    ]
    if checkpoint.wordlist:
        lines.append("language: [en]")
    return "\n".join(["---", *lines, "---"])


def _describe_model(run: Run, checkpoint: Checkpoint, license: str | None) -> dict[str, str]:
    config = checkpoint.model.config
    unfinished_note = "" if run.finished else ", of an unfinished run"
    properties = {
        "Licence": license or "not specified",
        "Language": "English" if checkpoint.wordlist else "that of the training text",
        "Parameters": f"{config.params:,}",
        "Architecture": f"Qwen3, {config.layers} layers, hidden size {config.width}, {config.heads} heads",
        "Vocabulary size": f"{config.vocab_size:,} tokens",
        "Context length": f"{config.context:,} tokens",
        "Word list": _describe_wordlist(checkpoint.wordlist),
        "Checkpoint": f"stage {checkpoint.stage}, step {checkpoint.step:,}{unfinished_note}",
        "Training": f"{run.tokens:,} tokens in {run.seconds / 60:.1f} minutes on {run.device or 'an unknown device'}",
        "Seed": str(run.settings.get("seed", "unknown")),
        "Validation loss": f"{checkpoint.val_loss:.3f}",
    }
    if parent_name := run.settings.get("parent"):
        properties["Continued from"] = f"the run {parent_name}, whose training and data are not described here"
    if checkpoint.val_bpb is not None:
        properties["Validation bits per byte"] = f"{checkpoint.val_bpb:.3f}"
    return properties


def _describe_wordlist(serialized_wordlist: str | None) -> str:
    if not serialized_wordlist:
        return "none"
    headword_count = len(WordList.loads(serialized_wordlist).headwords)
    origin = "plainchat's bundled list (CC BY-SA 4.0)" if is_bundled_wordlist(serialized_wordlist) else "a custom list"
    return f"{origin}, {headword_count:,} headwords"


def _format_training_data(workspace: Workspace, run: Run, checkpoint: Checkpoint) -> str:
    if not _is_corpus_unchanged(workspace, run, checkpoint):
        return "The corpus has changed or moved since this run, so its sources, generator and cost are not stated."
    with open_read_only(workspace) as db:
        reason_counts = statistics.count_by_reason(db)
        generators = ledger.get_generator_models(db)
        spend = ledger.get_spend(db)
    text_counts: Counter[str] = Counter()
    for row in reason_counts:
        if row.is_accepted:
            text_counts[_SOURCE_LABELS.get(row.source, "imported files")] += row.text_count  # file names are private
    cost = sum(spend.by_kind.get(kind, 0) for kind in ledger.CORPUS_REQUEST_KINDS)
    rows = [(f"Texts from {label}", f"{count:,}") for label, count in text_counts.most_common()]
    rows.append(("Generator", ", ".join(generators) or "no API model"))
    rows.append(("Generation cost", f"${cost / ledger.NANODOLLARS_PER_USD:,.4f}"))
    return _format_table(("Property", "Value"), rows)


def _is_corpus_unchanged(workspace: Workspace, run: Run, checkpoint: Checkpoint) -> bool:
    """Whether the workspace's accepted text is what `run` was trained on."""
    if not workspace.database.exists():
        return False
    text_statistics = splits.summarize_corpus(workspace).text_statistics
    return run.settings.get("corpus") == splits.compute_fingerprint(text_statistics, checkpoint.wordlist or "")


def _format_usage(checkpoint: Checkpoint) -> str:
    prompt = '[{"role": "user", "content": "Hello!"}]' if checkpoint.is_chat_model else '"In the morning"'
    command = "chat" if checkpoint.is_chat_model else "complete"
    return (
        "```python\nfrom transformers import pipeline\n\n"
        f'generate = pipeline("text-generation", "path/to/this/directory")\nprint(generate({prompt}))\n```\n\n'
        f"With plainchat: `pipeline {command} --dir path/to/this/directory`."
    )


def _format_scorecard(scorecard: Scorecard, checkpoint: Checkpoint) -> str:
    keys = CHAT_METRIC_KEYS if checkpoint.is_chat_model else TEXT_METRIC_KEYS
    rows = [metric.format_row() for key in keys if (metric := scorecard.metrics.get(key))]
    if not rows:
        return "None of this run's metrics was measured on the exported weights alone."
    introduction = "Measured on the exported weights alone."
    if scorecard.metrics.get("ssa_bare"):
        labellers = ", ".join(scorecard.label_counts)
        introduction += f" SSA is the average of sensibleness and specificity; its labels are from: {labellers}."
    return f"{introduction}\n\n{_format_table(('Metric', 'Score', '95% interval', 'Chance', 'n'), rows)}"


def _list_limitations(checkpoint: Checkpoint) -> list[str]:
    limitations = ["A model of this size knows few facts, and states wrong ones fluently."]
    if checkpoint.forms is not None:
        limitations.append("The weights exclude plainchat's word-list mask, so other runtimes can emit unlisted words.")
    if not checkpoint.is_chat_model:
        return limitations
    limitations += [
        "The weights have no safety behaviour: plainchat's fixed reply to a crisis message is not exported.",
        "A system message holds facts, written as the user would: `My name is Anna.` Instructions are not followed.",
        "Nothing retrieves statements from older turns. Keep the conversation within the context length.",
    ]
    if role_messages := [message for role in checkpoint.roles if (message := format_role(role))]:
        limitations.append(
            f"A system message such as `{role_messages[0]}` selects a role, but only these were trained: "
            f"{', '.join(checkpoint.roles)}."
        )
    return limitations


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    separator = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(map(_escape_cell, row))} |" for row in [header, separator, *rows])


def _escape_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|").replace("<", "&lt;")
