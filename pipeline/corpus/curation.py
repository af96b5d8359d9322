"""`dialogues`: list, drop, restore and edit dialogues. The original text stays in the store."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pipeline.errors import PipelineError, validate_choice
from pipeline.store import curations
from pipeline.store.connection import Database, open_read_only, open_transaction
from pipeline.store.curations import DialogueFilter, DialogueRow
from pipeline.store.rows import ACCEPTED_REASONS, REPAIR_REASONS, Curation, Kind, Reason, Source
from pipeline.workspace import Workspace
lazy from pipeline.corpus import ingestion

DEFAULT_LIMIT = 20
_DIALOGUE_ID = re.compile("[0-9a-fA-F]{16}")
_REASONS_BY_STATUS = {
    "kept": set(ACCEPTED_REASONS),
    "rejected": set(Reason) - {*ACCEPTED_REASONS, Reason.DROPPED},
    "dropped": {Reason.DROPPED},
    "all": set(Reason),
}
_REASONS_BY_REPAIR = {"none": {Reason.CLEAN, Reason.UNFILTERED}} | {reason.value: {reason} for reason in REPAIR_REASONS}


@dataclass(frozen=True)
class Dialogue:
    """The field names are keys of `--json`."""

    id: str  # the exact hash of the original text, so it is the same in every workspace
    messages: list[dict[str, str]]
    status: str  # "kept", "rejected" or "dropped"
    reason: str | None  # why it is rejected
    repair: str | None
    source: str
    split: str
    scene: str | None
    user_role: str | None
    bot_role: str | None


@dataclass(frozen=True)
class DialoguePage:
    dialogues: list[Dialogue]
    total: int  # of all matching dialogues


class Edit(NamedTuple):
    exact_hash: int
    text: str
    equivalent_text: str  # the same turns with the other normalization, which does not count as a change


def list_dialogues(
    workspace: Workspace,
    *,
    search: str | None = None,
    scene: str | None = None,
    source: Path | str | None = None,
    status: Literal["kept", "rejected", "dropped", "all"] = "kept",
    repair: str | None = None,
    limit: int = DEFAULT_LIMIT,
    offset: int = 0,
    sample: bool = False,
    seed: int | None = None,
) -> DialoguePage:
    """The dialogues that match every given filter, in the order of ingestion or, with `sample`, in random order.

    `search` and `scene` are case-insensitive substrings. `source` is "api", "starter", or an imported path.
    """
    if limit < 1 or offset < 0:
        raise PipelineError(f"limit must be at least 1 and offset at least 0, got {limit} and {offset}.")
    if seed is not None and not sample:
        raise PipelineError("A seed only applies to a sample. Ask for a sample, or omit the seed.")
    if sample and seed is None:
        seed = time.time_ns()
    reasons = _select_reasons(status, repair)
    with open_read_only(workspace) as db:
        sources = None if source is None else _find_sources(db, source)
        criteria = DialogueFilter(reasons=reasons, sources=sources, search=search, scene=scene)
        rows, total = curations.find_dialogues(db, criteria, limit=limit, offset=offset, seed=seed)
    return DialoguePage([_build_dialogue(row) for row in rows], total)


def drop_dialogues(workspace: Workspace, ids: Iterable[str] | str) -> int:
    """Exclude dialogues from training and export. Returns the number that were not dropped before."""
    return _set_dropped(workspace, ids, dropped=True)


def restore_dialogues(workspace: Workspace, ids: Iterable[str] | str) -> int:
    """Undo `drop_dialogues`. Returns the number that were dropped before."""
    return _set_dropped(workspace, ids, dropped=False)


def parse_dialogue_id(dialogue_id: str) -> int | None:
    """The exact hash that `dialogue_id` encodes, or None if it is not a dialogue ID."""
    return int(dialogue_id, 16) if _DIALOGUE_ID.fullmatch(dialogue_id) else None


def apply_edits(db: Database, edits: Sequence[Edit], source: str, *, filtered: bool) -> list[str]:
    """Set the text of stored dialogues. Returns the new `Reason` of each dialogue whose text differed."""
    exact_hashes = [edit.exact_hash for edit in edits]
    stored_curations = curations.get_curations_by_hash(db, exact_hashes)
    versions_by_hash = curations.get_versions(db, exact_hashes)
    changes = []
    for edit in edits:
        versions = versions_by_hash[edit.exact_hash]
        curation = stored_curations.get(edit.exact_hash, Curation(edit.exact_hash))
        if {edit.text, edit.equivalent_text} & {versions.accepted_text, curation.edited_text or versions.original_text}:
            continue
        if edit.text == versions.original_text:
            changes.append(_clear_edit(curation))
        else:
            changes.append(curation._replace(edited_text=edit.text, edit_source=source, updated_at=time.time()))
    save_curations(db, changes)
    if not filtered:
        _exempt_from_filter(db, exact_hashes, source)
    changed_versions = curations.get_versions(db, (curation.exact_hash for curation in changes))
    return [versions.reason for versions in changed_versions.values()]


def _exempt_from_filter(db: Database, exact_hashes: Sequence[int], source: str) -> None:
    """Accept the edits that the filter rejected or truncated. Each is ingested again, unfiltered, from `source`."""
    edited_hashes = [
        row.exact_hash for row in curations.get_curations_by_hash(db, exact_hashes).values() if row.edited_text
    ]
    entries = [
        ingestion.Entry(source, None, Kind.DIALOGUE, versions.original_text, filtered=False)
        for versions in curations.get_versions(db, edited_hashes).values()
        if versions.reason in (Reason.OUT_OF_VOCABULARY, Reason.TRUNCATED)
    ]
    ingestion.ingest_records(db, entries)


def revert_edits(db: Database, sources: Sequence[str]) -> int:
    """Undo the edits that were imported from `sources`, and return their number."""
    edits = [curation for curation in curations.get_curations(db).values() if curation.edit_source in sources]
    save_curations(db, [_clear_edit(curation) for curation in edits])
    return len(edits)


def merge_curations(db: Database, records: Iterable[Curation]) -> None:
    """Apply those `records` of a backup that are newer than the stored ones."""
    latest_by_hash = curations.get_curations(db)
    changes = {}
    for record in records:
        if record.exact_hash not in latest_by_hash or record.updated_at > latest_by_hash[record.exact_hash].updated_at:
            latest_by_hash[record.exact_hash] = record
            changes[record.exact_hash] = record
    save_curations(db, list(changes.values()))


def save_curations(db: Database, changes: Sequence[Curation]) -> None:
    """Store `changes`, and refilter their dialogues."""
    if not changes:
        return
    curations.upsert_curations(db, changes)
    item_ids = curations.get_item_ids(db, (curation.exact_hash for curation in changes))
    ingestion.refilter_items(db, item_ids.values())


def _clear_edit(curation: Curation) -> Curation:
    return curation._replace(edited_text=None, edit_source=None, updated_at=time.time())


def _set_dropped(workspace: Workspace, ids: Iterable[str] | str, *, dropped: bool) -> int:
    hash_by_id = {text: parse_dialogue_id(text) for text in ([ids] if isinstance(ids, str) else ids)}
    exact_hashes = {exact_hash for exact_hash in hash_by_id.values() if exact_hash is not None}
    if not workspace.database.exists():
        raise PipelineError(f"{workspace.root} has no dialogues. Check --dir.")
    with open_transaction(workspace) as db:
        item_ids = curations.get_item_ids(db, exact_hashes)
        for dialogue_id, exact_hash in hash_by_id.items():
            if exact_hash not in item_ids:
                raise PipelineError(
                    f"No dialogue has the ID {dialogue_id!r}, so nothing changed. `pipeline dialogues list` shows IDs."
                )
        stored_curations = curations.get_curations_by_hash(db, exact_hashes)
        rows = [stored_curations.get(exact_hash, Curation(exact_hash)) for exact_hash in exact_hashes]
        changes = [row._replace(dropped=dropped, updated_at=time.time()) for row in rows if row.dropped != dropped]
        save_curations(db, changes)
    return len(changes)


def _select_reasons(status: str, repair: str | None) -> list[Reason]:
    validate_choice("status", status, _REASONS_BY_STATUS)
    if repair is None:
        return sorted(_REASONS_BY_STATUS[status])
    validate_choice("repair", repair, _REASONS_BY_REPAIR)
    if status not in ("kept", "all"):
        raise PipelineError(f"Only kept dialogues have a repair, but status is {status!r}. Omit one of the two.")
    return sorted(_REASONS_BY_REPAIR[repair])


def _find_sources(db: Database, source: Path | str) -> list[str]:
    if source in tuple(Source):
        return [str(source)]
    path = Path(source).expanduser().resolve()
    sources = [
        name for name in curations.get_sources(db) if Path(name).is_relative_to(path) or Path(name).name == str(source)
    ]
    if not sources:
        raise PipelineError(f"Nothing was imported from {source}. `pipeline status` lists the sources.")
    return sources


def _build_dialogue(row: DialogueRow) -> Dialogue:
    status = next(status for status, reasons in _REASONS_BY_STATUS.items() if row.reason in reasons)
    turns = row.text.split("\n")
    return Dialogue(
        id=f"{row.exact_hash:016x}",
        messages=[{"role": "assistant" if index % 2 else "user", "content": turn} for index, turn in enumerate(turns)],
        status=status,
        reason=row.reason if status == "rejected" else None,
        repair=row.reason if row.reason in REPAIR_REASONS else None,
        source=row.source,
        split=row.split,
        scene=row.scene,
        user_role=row.user_role,
        bot_role=row.bot_role,
    )
