"""Deduplicate, split, filter and expand. API responses, starter responses and imports all pass through here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

from pipeline.corpus.filtering import count_tokens, filter_dialogue, filter_passage
from pipeline.corpus.templates import get_expander
from pipeline.store import curations, items, plans, vocabulary
from pipeline.store.connection import Database
from pipeline.store.rows import Curation, FilterResult, Item, Kind, Plan, Reason, Source
from vocab import WordList
lazy from pipeline.corpus import deduplication

BATCH_SIZE = 5_000  # items


class Entry(NamedTuple):
    """A text to ingest. The lines of a dialogue are its normalized turns."""

    source: str
    request_id: int | None
    kind: str
    text: str
    filtered: bool = True
    plan: Plan | None = None


def ingest_records(db: Database, entries: Sequence[Entry]) -> list[tuple[Item, FilterResult]]:
    """Store `entries` with their filter results."""
    entries_by_id = dict(enumerate(entries, items.get_next_id(db)))
    plans.insert_plans(db, ((item_id, entry.plan) for item_id, entry in entries_by_id.items()))
    return _deduplicate_and_insert(db, [_build_item(item_id, entry) for item_id, entry in entries_by_id.items()])


def refilter_items(db: Database, item_ids: Iterable[int]) -> set[int]:
    """Filter stored items again, after their rewrites or the word list changed. Returns the accepted IDs."""
    accepted_ids: set[int] = set()
    for batch in batched(item_ids, BATCH_SIZE, strict=False):
        items.delete_filter_results(db, batch)
        results = _filter_and_expand(db, items.load_items(db, batch))
        accepted_ids.update(item.id for item, result in results if result.lines)
    return accepted_ids


def disable_filter(db: Database, sources: Sequence[str]) -> None:
    """Accept all text of `sources`."""
    refilter_items(db, items.disable_filter(db, sources))


def delete_sources(db: Database, sources: Sequence[str]) -> int:
    """Delete all items of `sources`, and return their number."""
    item_ids = items.get_source_item_ids(db, sources)
    has_templates = not set(item_ids).isdisjoint(items.get_template_ids(db))
    delete_items(db, item_ids)
    if Source.STARTER in sources:
        items.delete_starter_requests(db)
    if has_templates:  # an expansion that several templates produce was stored only under the first
        items.delete_all_expansions(db)
        refilter_items(db, items.get_template_ids(db))
    return len(item_ids)


def delete_items(db: Database, item_ids: Sequence[int]) -> None:
    """Delete items. Those that were rejected as their duplicates are deduplicated again."""
    original_ids = items.get_original_ids(db, item_ids)
    duplicate_ids = items.get_duplicate_ids(db, item_ids)
    duplicates = items.load_items(db, duplicate_ids)
    items.delete_items(db, [*item_ids, *duplicate_ids])
    items.delete_plans(db, item_ids)
    for batch in batched(duplicates, BATCH_SIZE, strict=False):
        _deduplicate_and_insert(db, batch)
    refilter_items(db, original_ids)  # a deleted duplicate may have exempted them from the filter


def _build_item(item_id: int, entry: Entry) -> Item:
    hashes = deduplication.compute_hashes(entry.kind, entry.text)
    return Item(
        id=item_id,
        source=entry.source,
        request_id=entry.request_id,
        kind=entry.kind,
        text=entry.text,
        filtered=entry.filtered,
        split=deduplication.assign_split(hashes),
        hashes=hashes,
    )


def _deduplicate_and_insert(db: Database, new_items: Sequence[Item]) -> list[tuple[Item, FilterResult]]:
    if not new_items:
        return []
    item_id_by_hash = items.get_item_ids_by_hash(db, new_items)
    index = deduplication.DuplicateIndex(item_id_by_hash, items.get_texts(db, set(item_id_by_hash.values())))
    deduplicated_items = []
    for item in new_items:
        duplicate_of, allow_truncation = index.add_text(
            item.id, item.text, item.hashes, compare_questions=item.request_id is None
        )
        deduplicated_items.append(item._replace(duplicate_of=duplicate_of, allow_truncation=allow_truncation))
    items.insert_items(db, deduplicated_items)
    results = _filter_and_expand(db, deduplicated_items)
    exempted_ids = {item.duplicate_of for item in deduplicated_items if item.duplicate_of and not item.filtered}
    if exempted_ids:
        refilter_items(db, [item.id for item in items.load_items(db, exempted_ids) if item.filtered])
    return results


def _filter_and_expand(db: Database, batch: Sequence[Item]) -> list[tuple[Item, FilterResult]]:
    wordlist = vocabulary.get_wordlist(db)
    item_ids = [item.id for item in batch]
    rewrites = items.get_rewrites(db, item_ids)
    exempt_ids = items.get_filter_exempt_ids(db, item_ids)
    curation_by_hash = curations.get_curations_by_hash(db, (item.hashes[0] for item in batch))
    results = []
    expansions = []
    for item in batch:
        is_filtered = item.filtered and item.id not in exempt_ids
        if item.duplicate_of is not None:
            result = FilterResult(Reason.DUPLICATE)
        elif item.kind == Kind.DIALOGUE:
            curation = curation_by_hash.get(item.hashes[0])
            result = _filter_dialogue_item(item, wordlist if is_filtered else None, rewrites.get(item.id, {}), curation)
        elif not is_filtered:
            result = FilterResult(Reason.UNFILTERED, tuple(item.text.split("\n")))
        elif item.kind == Kind.PASSAGE:
            result = filter_passage(item.text.split("\n"), wordlist)
        else:
            result, texts = get_expander(wordlist).expand(item.kind, item.text)
            if texts:
                expansions.append((item, texts))
        results.append((item, result))
    items.insert_filter_results(db, results)
    items.insert_expansions(db, expansions)
    return results


def _filter_dialogue_item(
    item: Item, wordlist: WordList | None, rewrites: Mapping[int, str], curation: Curation | None
) -> FilterResult:
    """An edit replaces the original text and its rewrites. With no `wordlist`, every word is valid."""
    if curation and curation.dropped:
        return FilterResult(Reason.DROPPED)
    edited_text = curation.edited_text if curation else None
    turns = tuple((edited_text or item.text).split("\n"))
    if wordlist is None:
        result = FilterResult(Reason.UNFILTERED, turns)
    else:
        is_generated = item.request_id is not None and not edited_text
        usable_rewrites = {} if edited_text else rewrites
        result = filter_dialogue(turns, wordlist, usable_rewrites, item.allow_truncation, swap_names=is_generated)
    if edited_text:
        reason = Reason.EDITED if result.lines == turns else result.reason
        result = replace(result, reason=reason, repairable_turns=())
    return replace(result, token_count=count_tokens(result.lines))
