"""Continued training: the parent run, and the check that validation uses nothing that the parent trained on.

The hash split never moves an item, so it is always safe. A kind of text with an empty validation split is validated on
a part of its training split that is chosen by position, which is stable only while items are appended.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from model.atomic_io import hash_file
from model.checkpoint import WEIGHTS_FILE, Checkpoint
from pipeline.errors import PipelineError
from pipeline.runs import Run, find_run
from pipeline.store import splits
from pipeline.training.mixture import ORIGINAL_KINDS
from pipeline.workspace import Workspace

HASH_LENGTH = 16
READER_BY_KIND: dict[str, Callable[[Workspace, str], Iterable[object]]] = {
    "dialogues": splits.iter_dialogues,
    "passages": splits.iter_passages,
    "template_dialogues": splits.iter_template_dialogues,
    "sentences": splits.iter_sentences,
}


@dataclass(frozen=True)
class Parent:
    run: Run
    checkpoint: Checkpoint
    weights_hash: str


def load_parent(workspace: Workspace, name: str) -> Parent:
    run = find_run(workspace, name)
    checkpoint = Checkpoint.load(run.checkpoint)
    return Parent(run, checkpoint, hash_file(run.checkpoint / WEIGHTS_FILE)[:HASH_LENGTH])


def describe_data(workspace: Workspace, summary: splits.CorpusSummary) -> dict[str, dict[str, Any]]:
    """Return the item counts by kind for `run.json`, with a hash of the items where the split is by position."""
    data: dict[str, dict[str, Any]] = {
        kind: {split: summary.text_counts[kind, split] for split in ("train", "val")} for kind in READER_BY_KIND
    }
    for kind in _find_kinds_split_by_position(summary):
        data[kind]["train_hash"] = _hash_first_items(workspace, kind, data[kind]["train"])
    return data


def require_unseen_validation(workspace: Workspace, summary: splits.CorpusSummary, parent_run: Run) -> None:
    if parent_run.settings.get("corpus") == summary.fingerprint:
        return
    for kind in _find_kinds_split_by_position(summary):
        parent_data = parent_run.data.get(kind, {})
        parent_count = parent_data.get("train")
        is_new_kind = parent_count == 0 and "parent" not in parent_run.settings
        if not is_new_kind and parent_data.get("train_hash") != _hash_first_items(workspace, kind, parent_count):
            raise PipelineError(
                f"No {kind.replace('_', ' ')} are in the validation split, and the run {parent_run.name} may have "
                "trained on those that would be held out instead.\nImport more text, or train without --from."
            )


def _find_kinds_split_by_position(summary: splits.CorpusSummary) -> list[str]:
    present_kinds = [kind for kind in READER_BY_KIND if summary.text_counts[kind, "train"]]
    validated_kinds = [kind for kind in present_kinds if kind in ORIGINAL_KINDS] or present_kinds[:1]
    return [kind for kind in validated_kinds if not summary.text_counts[kind, "val"]]


def _hash_first_items(workspace: Workspace, kind: str, item_count: int | None) -> str:
    digest = hashlib.sha256()
    for item in islice(READER_BY_KIND[kind](workspace, "train"), item_count):
        digest.update(repr(item).encode())
    return digest.hexdigest()[:HASH_LENGTH]
