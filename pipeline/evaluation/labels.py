"""SSA labels, cached in the workspace by chat and reply."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from model.atomic_io import write_text_atomically
from pipeline.errors import PipelineError
from pipeline.workspace import Workspace
from prompts.loader import PROMPTS_DIRECTORY

LABELS_FILE = "labels.jsonl"
ID_HEX_DIGITS = 10


class Label(IntEnum):
    NOT_SENSIBLE = 0
    SENSIBLE = 1
    SPECIFIC = 2


@dataclass(frozen=True)
class LabelItem:
    """One reply to one chat."""

    turns: tuple[str, ...]
    reply: str

    @property
    def id(self) -> str:
        """A content hash, which written sheets depend on. The prefix keeps spreadsheets from parsing it as a number."""
        content = json.dumps([*self.turns, self.reply])
        return "r" + hashlib.sha256(content.encode()).hexdigest()[:ID_HEX_DIGITS]

    def format_chat(self) -> str:
        turns = (f"{('User', 'Bot')[index % 2]}: {turn}" for index, turn in enumerate(self.turns))
        return " / ".join(turns)

    def format_reply(self) -> str:
        """The reply as one line of printable text."""
        return "Bot: " + "".join(filter(str.isprintable, " ".join(self.reply.split())))


class LabelRecord(BaseModel):
    """One line of labels.jsonl; the field names are the stored keys. `label` is None until a sheet is read back."""

    turns: tuple[str, ...]
    reply: str
    label: Label | None = None
    labeller: str | None = None

    @property
    def item(self) -> LabelItem:
        return LabelItem(self.turns, self.reply)


def load_rubric() -> str:
    return (PROMPTS_DIRECTORY / "ssa_rubric.md").read_text(encoding="utf-8").strip()


def load_labels(workspace: Workspace) -> dict[LabelItem, LabelRecord]:
    """The records that have a label."""
    return {item: record for item, record in load_records(workspace).items() if record.label is not None}


def load_records(workspace: Workspace) -> dict[LabelItem, LabelRecord]:
    path = _get_path(workspace)
    lines = path.read_bytes().splitlines() if path.exists() else []
    records = {}
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = LabelRecord.model_validate_json(line)
        except ValidationError as error:
            raise PipelineError(f"Line {line_number} of {path} is not a label record. Delete that line.") from error
        records[record.item] = record
    return records


def save_labels(workspace: Workspace, labels: Mapping[LabelItem, Label], labeller: str) -> None:
    """A new label replaces an earlier one of the same item."""
    records = [
        LabelRecord(turns=item.turns, reply=item.reply, label=label, labeller=labeller)
        for item, label in labels.items()
    ]
    _merge_records(workspace, records)


def register_items(workspace: Workspace, items: Iterable[LabelItem]) -> None:
    """Store items without labels, so that their ids can be resolved later."""
    _merge_records(workspace, [LabelRecord(turns=item.turns, reply=item.reply) for item in items])


def _merge_records(workspace: Workspace, new_records: Iterable[LabelRecord]) -> None:
    workspace.root.mkdir(parents=True, exist_ok=True)
    with FileLock(workspace.root / "labels.lock"):
        records = load_records(workspace)
        for record in new_records:
            if record.label is not None or record.item not in records:
                records[record.item] = record
        lines = (record.model_dump_json() + "\n" for record in records.values())
        write_text_atomically(_get_path(workspace), "".join(lines))


def _get_path(workspace: Workspace) -> Path:
    return workspace.root / LABELS_FILE
