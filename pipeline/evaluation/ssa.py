"""SSA, the sensibleness and specificity average (Adiwardana et al. 2020), on the bundled model-written chats."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from random import Random

from pipeline.errors import PipelineError
from pipeline.evaluation.labels import Label, LabelItem, LabelRecord, load_labels
from pipeline.evaluation.metrics import Metrics, compute_proportion
from pipeline.workspace import Workspace

CHAT_SETS = ("test", "tuning")
CONTROL_REPLY = "I see. Tell me more."
CHAT_KINDS = {
    "first_turn": "first turn",
    "follow_up": "follow-up",
    "subject_change": "change of subject",
    "context_dependent": "needs an earlier turn",
}


@dataclass(frozen=True)
class SsaChat:
    kind: str
    turns: tuple[str, ...]  # the first and the last are the user's


def load_chats(name: str = "test", count: int | None = None) -> list[SsaChat]:
    """The chat set `name`, or a fixed random sample of `count` of its chats."""
    if name not in CHAT_SETS:
        raise PipelineError(f"chats must be {' or '.join(CHAT_SETS)}, got {name!r}.")
    text = (files("pipeline.evaluation") / "cases" / f"ssa_{name}.jsonl").read_text(encoding="utf-8")
    chats = [SsaChat(row["kind"], tuple(row["turns"])) for row in map(json.loads, text.splitlines())]
    return chats if count is None else Random(0).sample(chats, count)


def find_unlabelled(
    workspace: Workspace, chats: Sequence[SsaChat], replies_by_system: Iterable[Sequence[str]]
) -> list[LabelItem]:
    """The distinct replies without a cached label, the control's included. Each system has one reply per chat.

    The replies to a chat are adjacent. The order is by content hash, so it does not reveal the system.
    """
    unlabelled = _collect_items(chats, replies_by_system) - load_labels(workspace).keys()
    return sorted(unlabelled, key=lambda item: (LabelItem(item.turns, "").id, item.id))


def score_ssa(
    workspace: Workspace, chats: Sequence[SsaChat], replies: Sequence[str], bare_replies: Sequence[str] | None = None
) -> Metrics:
    """The SSA metrics from the cached labels.

    A metric is None unless all its replies have labels: cached labels favor generic replies, so a subset is biased.
    """
    records = load_labels(workspace)
    control_labels = _get_labels(records, chats, [CONTROL_REPLY] * len(chats))
    labels = _get_labels(records, chats, replies) if control_labels else []
    metrics = {
        "ssa": compute_proportion("SSA", _to_ssa_scores(labels)),
        "ssa_control": compute_proportion("SSA of a constant reply (control)", _to_ssa_scores(control_labels)),
    }
    if bare_replies is not None:
        bare_labels = _get_labels(records, chats, bare_replies) if control_labels else []
        metrics["ssa_bare"] = compute_proportion("SSA of the bare network", _to_ssa_scores(bare_labels))
    is_sensible = [label >= Label.SENSIBLE for label in labels]
    metrics["sensible"] = compute_proportion("Sensible", is_sensible)
    metrics["specific"] = compute_proportion("Sensible and specific", [label == Label.SPECIFIC for label in labels])
    for kind, description in CHAT_KINDS.items():
        scores = [score for chat, score in zip(chats, is_sensible, strict=False) if chat.kind == kind]
        metrics[f"sensible_{kind}"] = compute_proportion(f"Sensible: {description}", scores)
    [(most_common_reply, _)] = Counter(replies).most_common(1)
    metrics["commonest_reply"] = compute_proportion(
        "Most frequent reply", [reply == most_common_reply for reply in replies]
    )
    return metrics


def count_labellers(
    workspace: Workspace, chats: Sequence[SsaChat], replies_by_system: Iterable[Sequence[str]]
) -> dict[str, int]:
    """How many of the distinct replies, the control's included, each labeller labelled."""
    records = load_labels(workspace)
    items = _collect_items(chats, replies_by_system)
    return dict(Counter(str(record.labeller) for item, record in records.items() if item in items))


def _collect_items(chats: Sequence[SsaChat], replies_by_system: Iterable[Sequence[str]]) -> set[LabelItem]:
    systems = (*replies_by_system, [CONTROL_REPLY] * len(chats))
    return {item for replies in systems for item in _pair_replies(chats, replies)}


def _pair_replies(chats: Sequence[SsaChat], replies: Sequence[str]) -> list[LabelItem]:
    return [LabelItem(chat.turns, reply) for chat, reply in zip(chats, replies, strict=True)]


def _get_labels(
    records: Mapping[LabelItem, LabelRecord], chats: Sequence[SsaChat], replies: Sequence[str]
) -> list[Label]:
    """The label of each reply, or an empty list if one is missing."""
    labels = [records[item].label for item in _pair_replies(chats, replies) if item in records]
    return [label for label in labels if label is not None] if len(labels) == len(chats) else []


def _to_ssa_scores(labels: Sequence[Label]) -> list[float]:
    """The mean of the sensible indicator and the specific indicator."""
    return [label / Label.SPECIFIC for label in labels]
