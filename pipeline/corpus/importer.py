"""`import`: adds a user's dialogues and text to the store, and removes them again."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from hashlib import sha256
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.corpus import curation, deduplication, ingestion
from pipeline.errors import PipelineError, escape_control_characters
from pipeline.readers import Kind, Skipped, discover_files, read_file
from pipeline.readers.records import EXCERPT_CHARS, IdentifiedDialogue, Record
from pipeline.store import curations, items, rows, statistics, vocabulary
from pipeline.store.connection import Database, open_transaction
from pipeline.store.rows import FilterResult, Item
from pipeline.workspace import Workspace, list_paths, validate_path_encoding
from vocab import normalize

MAX_BATCH_CHARS = 4_000_000  # keeps a batch of long dialogues within the store's memory limit
OOV_WARNING_FRACTION = 0.8
_REPORTED_OOV_WORDS = 15
_ALREADY_IMPORTED = "already imported"
_LINE_BREAK = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ufeff]")

type Paths = Sequence[Path | str] | Path | str


@dataclass(frozen=True)
class DroppedRecord:
    """The start of a record that was dropped, or of the part that the filter removed from it."""

    source: str
    reason: str
    text: str


@dataclass(frozen=True)
class Imported:
    """Counts are of dialogues and passages: `read` is `kept` plus `dropped`. The fields are the keys of `--json`."""

    read: int
    kept: int
    mended: dict[str, int]  # the kept records that the filter changed, by reason
    dropped: dict[str, int]
    text_lost: float  # the fraction of these files' text that the filter removed
    rejected: dict[str, int]  # the most frequent out-of-vocabulary words
    dialogues: int  # of `kept`
    passages: int
    first_record: list[str] | str | None  # the turns of a dialogue, or a passage
    skipped_files: dict[str, str]  # the reason, by path
    dropped_records: list[DroppedRecord]
    dry_run: bool
    updated: int  # stored dialogues whose text was replaced by a row with their ID
    removed: int  # records of earlier imports that these files no longer contain


@dataclass
class _Counts:
    max_dropped_records: int
    kept_by_kind: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    dropped_records: list[DroppedRecord] = field(default_factory=list)
    first_record: list[str] | str | None = None
    updated_count: int = 0
    removed_count: int = 0

    @property
    def read_count(self) -> int:
        return self.kept_by_kind.total() + self.dropped.total()

    def add_drop(self, source: str, reason: str, text: str) -> None:
        self.dropped[reason] += 1
        if len(self.dropped_records) < self.max_dropped_records:
            self.dropped_records.append(DroppedRecord(source, reason, text[:EXCERPT_CHARS]))

    def add_edits(self, row_count: int, reasons: Sequence[str]) -> None:
        """`reasons` are those of the updated dialogues. The other rows were unchanged."""
        self.updated_count += len(reasons)
        self.dropped += Counter({_ALREADY_IMPORTED: row_count - len(reasons)})
        self.dropped.update(reason for reason in reasons if reason not in rows.ACCEPTED_REASONS)
        self.kept_by_kind[rows.Kind.DIALOGUE] += sum(reason in rows.ACCEPTED_REASONS for reason in reasons)

    def add_result(self, item: Item, result: FilterResult) -> None:
        if not result.lines:
            self.dropped[result.reason.value] += 1
            return
        self.kept_by_kind[item.kind] += 1
        if self.first_record is None:
            self.first_record = list(result.lines) if item.kind == rows.Kind.DIALOGUE else "\n".join(result.lines)
        if result.reason in rows.REPAIR_REASONS:
            self.repaired[result.reason.value] += 1


def import_files(
    workspace: Workspace,
    paths: Paths,
    filtered: bool = True,
    kind: Kind | None = None,
    progress: Callable[[int], None] = lambda _: None,
    *,
    fields: Mapping[str, str] | None = None,
    dry_run: bool = False,
    max_dropped_records: int = 0,
) -> Imported:
    """Add files and directories: all of them or, if one is unreadable, none. `progress` receives the record count.

    A file that was imported before replaces its earlier records. A row with the `id` of a stored dialogue updates it.
    With `filtered` false, text is stored unchanged, including the text of earlier imports of these files.
    `fields` maps roles such as "question" to field names. With `dry_run`, the workspace is not changed.
    """
    paths = list_paths(paths)
    discoveries = [discover_files(path) for path in paths]
    files = dict.fromkeys(_get_source_path(file) for discovery in discoveries for file in discovery.files)
    sources = [str(validate_path_encoding(file)) for file in files]
    counts = _Counts(max_dropped_records)
    with _open_dry_run(workspace) if dry_run else open_transaction(workspace) as db:
        counts.removed_count = _delete_stale_records(db, sources, kind, fields)
        restored_counts = Counter() if filtered else _disable_filter(db, sources)
        entries = _iter_new_entries(db, sources, counts, filtered=filtered, kind=kind, fields=fields)
        for batch in _batch_entries(entries):
            for item, result in ingestion.ingest_records(db, batch):
                counts.add_result(item, result)
            progress(counts.read_count)
        if not counts.read_count:
            names = escape_control_characters(", ".join(map(str, paths)))
            raise PipelineError(f"There is no text in {names}. Check the path.")
        oov_counts = vocabulary.count_oov_words(db, _REPORTED_OOV_WORDS, sources)
        dropped_records = counts.dropped_records + _list_filtered_records(db, sources, max_dropped_records)
        dropped_fraction = statistics.compute_dropped_fraction(db, sources)
    counts.kept_by_kind += restored_counts
    counts.dropped -= Counter({_ALREADY_IMPORTED: restored_counts.total()})
    return Imported(
        read=counts.read_count,
        kept=counts.kept_by_kind.total(),
        mended=dict(counts.repaired),
        dropped=dict(counts.dropped.most_common()),
        text_lost=dropped_fraction,
        rejected={word: count for word, count, _ in oov_counts},
        dialogues=counts.kept_by_kind[rows.Kind.DIALOGUE],
        passages=counts.kept_by_kind[rows.Kind.PASSAGE],
        first_record=counts.first_record,
        skipped_files={str(path): reason for discovery in discoveries for path, reason in discovery.skipped.items()},
        dropped_records=dropped_records[:max_dropped_records],
        dry_run=dry_run,
        updated=counts.updated_count,
        removed=counts.removed_count,
    )


def remove_import(workspace: Workspace, paths: Paths, *, dry_run: bool = False) -> int:
    """Delete the records imported from `paths`, which need not exist any more, and return their number.

    Edits imported from `paths` are undone. The path "starter" removes the starter.
    """
    with _open_dry_run(workspace) if dry_run else open_transaction(workspace) as db:
        stored_sources = [*curations.get_sources(db), *curations.get_edit_sources(db)]
        sources = [source for path in list_paths(paths) for source in _match_sources(stored_sources, path)]
        return curation.revert_edits(db, sources) + ingestion.delete_sources(db, sources)


def _get_source_path(path: Path) -> Path:
    """The absolute path of a file. A symbolic link keeps its own name, which gives the format."""
    return path.parent.resolve() / path.name


def _match_sources(sources: list[str], path: Path) -> list[str]:
    for root in (_get_source_path(path), path.resolve()):
        if matches := [source for source in sources if Path(source).is_relative_to(root)]:
            return matches
    if str(path) == rows.Source.STARTER and rows.Source.STARTER in sources:
        return [rows.Source.STARTER]
    name = escape_control_characters(str(path))
    raise PipelineError(f"Nothing was imported from {name}. `pipeline status` lists the sources.")


class _Rollback(Exception):
    """Ends a transaction without committing it."""


@contextmanager
def _open_dry_run(workspace: Workspace) -> Iterator[Database]:
    """A transaction that is rolled back. A workspace without a store is replaced by a temporary one."""
    with TemporaryDirectory() as directory:
        target = workspace if workspace.database.exists() else Workspace(directory)
        with suppress(_Rollback), open_transaction(target) as db:
            yield db
            raise _Rollback


def _delete_stale_records(
    db: Database, sources: Sequence[str], kind: Kind | None, fields: Mapping[str, str] | None
) -> int:
    """Delete the stored records that their files no longer contain, and return their number.

    This precedes ingestion, because a corrected record would otherwise be a duplicate of its earlier version.
    """
    stale_ids = []
    for source in sorted(set(items.get_imported_sources(db)).intersection(sources)):
        digests: set[bytes] = set()
        edited_hashes = set()
        for record in read_file(Path(source), kind, fields):
            if not isinstance(record, Skipped):
                texts = {_format_text(record, normalized=normalized) for normalized in (True, False)}
                digests.update(sha256(text.encode()).digest() for text in texts)
                edited_hashes.add(_get_exported_hash(record))
        stale_ids += [
            item_id
            for item_id, exact_hash, digest in items.get_source_digests(db, source)
            if digest not in digests and exact_hash not in edited_hashes
        ]
    if stale_ids:
        ingestion.delete_items(db, stale_ids)
    return len(stale_ids)


def _get_exported_hash(record: Record) -> int | None:
    return curation.parse_dialogue_id(record.id) if isinstance(record, IdentifiedDialogue) else None


def _disable_filter(db: Database, sources: Sequence[str]) -> Counter[str]:
    """Accept all stored text of `sources`. Returns the number of records that this restores, by kind."""
    counts = items.count_modified_by_kind(db, sources)
    ingestion.disable_filter(db, sources)
    return Counter(counts)


def _list_filtered_records(db: Database, sources: Sequence[str], limit: int) -> list[DroppedRecord]:
    """The stored records of `sources` that were rejected or truncated, each with the lines that it lost."""
    records = []
    for source, reason, text, accepted_text in items.get_filtered_texts(db, sources, limit):
        accepted_lines = set((accepted_text or "").split("\n"))
        lost_lines = (line for line in text.split("\n") if line and line not in accepted_lines)
        records.append(DroppedRecord(source, reason, "\n".join(lost_lines)[:EXCERPT_CHARS]))
    return records


def _batch_entries(entries: Iterable[ingestion.Entry]) -> Iterator[list[ingestion.Entry]]:
    """Batches that end at `ingestion.BATCH_SIZE` entries or at `MAX_BATCH_CHARS`, whichever comes first."""
    batch = []
    char_count = 0
    for entry in entries:
        batch.append(entry)
        char_count += len(entry.text)
        if len(batch) >= ingestion.BATCH_SIZE or char_count >= MAX_BATCH_CHARS:
            yield batch
            batch = []
            char_count = 0
    if batch:
        yield batch


def _iter_new_entries(
    db: Database,
    sources: Sequence[str],
    counts: _Counts,
    *,
    filtered: bool,
    kind: Kind | None,
    fields: Mapping[str, str] | None,
) -> Iterator[ingestion.Entry]:
    """The records that the store lacks. Without the filter, stored dialogues get their original text back."""
    imported_sources = set(items.get_imported_sources(db))
    get_editable_hashes = cache(partial(curations.get_editable_hashes, db))
    for source in sources:
        stored_hashes = items.get_exact_hashes(db, source) if source in imported_sources else set()
        original_by_normalized = {}
        edits: dict[int, curation.Edit] = {}
        for record in read_file(Path(source), kind, fields):
            if isinstance(record, Skipped):
                counts.add_drop(source, record.reason, record.excerpt)
                continue
            item_kind = rows.Kind.PASSAGE if isinstance(record, str) else rows.Kind.DIALOGUE
            text = _format_text(record, normalized=filtered)
            if isinstance(record, tuple) and "" in text.split("\n"):
                counts.add_drop(source, "empty turn", text)
                continue
            exact_hash = _get_exported_hash(record)
            if exact_hash is not None and exact_hash not in edits and exact_hash in get_editable_hashes():
                edits[exact_hash] = curation.Edit(exact_hash, text, _format_text(record, normalized=not filtered))
                continue
            other_text = _format_text(record, normalized=not filtered) if stored_hashes else text
            if not _is_stored(item_kind, {text, other_text}, stored_hashes):
                yield ingestion.Entry(source, None, item_kind, text, filtered)
                continue
            counts.dropped[_ALREADY_IMPORTED] += 1
            if not filtered and other_text != text:
                original_by_normalized[other_text] = text
        ingestion.refilter_items(db, items.replace_texts(db, source, original_by_normalized))
        for batch in batched(edits.values(), ingestion.BATCH_SIZE, strict=False):
            counts.add_edits(len(batch), curation.apply_edits(db, batch, source, filtered=filtered))


def _is_stored(kind: str, texts: set[str], stored_hashes: set[int]) -> bool:
    return bool(stored_hashes) and any(deduplication.compute_hashes(kind, text)[0] in stored_hashes for text in texts)


def _format_text(record: tuple[str, ...] | str, *, normalized: bool) -> str:
    """A passage unchanged, or a dialogue with one turn per line."""
    if isinstance(record, str):
        return record
    return "\n".join(map(normalize if normalized else _join_lines, record))


def _join_lines(turn: str) -> str:
    """`turn` as one line without control characters. Punctuation and spacing are unchanged."""
    if turn.isprintable():
        return turn
    return _CONTROL_CHARACTER.sub("", _LINE_BREAK.sub(" ", turn)).strip()
