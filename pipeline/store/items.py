"""Items, and their filter results, rewrites and template expansions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pipeline.store.connection import Database, build_id_subquery
from pipeline.store.rows import FilterResult, Item, Kind, Reason, RepairCandidate, Source

MAX_REPAIR_ATTEMPTS = 2
_TEMPLATE_KINDS = [Kind.SENTENCE_TEMPLATE, Kind.DIALOGUE_TEMPLATE]


class Rewrite(NamedTuple):
    """A row of the `rewrites` table, in column order. `text` is None if the response had no usable line."""

    item_id: int
    turn_index: int
    request_id: int
    text: str | None


def get_next_id(db: Database) -> int:
    return int(db.fetch_scalar("SELECT coalesce(max(id), 0) + 1 FROM items"))


def insert_items(db: Database, items: Iterable[Item]) -> None:
    db.append("items", items)


def load_items(db: Database, item_ids: Iterable[int]) -> list[Item]:
    rows = db.fetch_all(
        f"""SELECT id, source, request, kind, text, filtered, side, keys, duplicate_of, may_cut
        FROM items WHERE id IN {build_id_subquery(item_ids)} ORDER BY id"""
    )
    return [Item(*row) for row in rows]


def get_texts(db: Database, item_ids: Iterable[int]) -> dict[int, str]:
    return dict(db.fetch_all(f"SELECT id, text FROM items WHERE id IN {build_id_subquery(item_ids)}"))


def get_item_ids_by_hash(db: Database, new_items: Sequence[Item]) -> dict[int, int]:
    """For each hash of `new_items` that is stored, the first non-duplicate item with it. Kinds share no hashes."""
    hashes = build_id_subquery(item_hash for item in new_items for item_hash in item.hashes)
    sql = f"""
        SELECT item_hash, min(id) FROM (
            SELECT unnest(keys) AS item_hash, id FROM items WHERE duplicate_of IS NULL AND list_contains(?, kind)
        ) WHERE item_hash IN {hashes} GROUP BY item_hash
    """
    return dict(db.fetch_all(sql, sorted({item.kind for item in new_items})))


def get_exact_hashes(db: Database, source: str) -> set[int]:
    return set(db.fetch_column("SELECT keys[1] FROM items WHERE source = ?", source))


def get_source_digests(db: Database, source: str) -> list[tuple[int, int, bytes]]:
    """The ID, the exact hash and the SHA-256 digest of the text of each item of `source`."""
    return db.fetch_all("SELECT id, keys[1], unhex(sha256(text)) FROM items WHERE source = ? ORDER BY id", source)


def get_filter_exempt_ids(db: Database, item_ids: Iterable[int]) -> set[int]:
    """Those of `item_ids` that have an unfiltered duplicate, which exempts them from the filter too."""
    sql = f"SELECT duplicate_of FROM items WHERE NOT filtered AND duplicate_of IN {build_id_subquery(item_ids)}"
    return set(db.fetch_column(sql))


def get_all_ids(db: Database) -> list[int]:
    return db.fetch_column("SELECT id FROM items ORDER BY id")


def get_template_ids(db: Database) -> list[int]:
    return db.fetch_column("SELECT id FROM items WHERE list_contains(?, kind) ORDER BY id", _TEMPLATE_KINDS)


def get_ids_affected_by_words(db: Database, words: Iterable[str]) -> list[int]:
    """The items whose filter result may change when `words` are added to the word list.

    `rejected` has only the words of the original text. It lacks those of rewrites, and those that a template forms by
    attaching letters to a slot.
    """
    sql = r"""
        SELECT item FROM verdicts
        WHERE list_has_any(rejected, ?) OR (len(rejected) > 0 AND item IN (SELECT item FROM rewrites))
        UNION
        SELECT id FROM items WHERE list_contains(?, kind) AND regexp_matches(text, '[\w}-]\{|\}[\w-]')
        ORDER BY ALL
    """
    return db.fetch_column(sql, list(words), _TEMPLATE_KINDS)


def is_fully_filtered(db: Database) -> bool:
    return not db.fetch_scalar("SELECT count(*) FROM items WHERE NOT filtered")


def disable_filter(db: Database, sources: Sequence[str]) -> list[int]:
    """Mark the items of `sources` as unfiltered. Returns the IDs of the items to refilter."""
    condition = "list_contains(?, source) AND filtered"
    sql = f"SELECT DISTINCT coalesce(duplicate_of, id) FROM items WHERE {condition} ORDER BY ALL"
    item_ids = db.fetch_column(sql, sources)
    db.execute(f"UPDATE items SET filtered = false WHERE {condition}", sources)
    return item_ids


def count_modified_by_kind(db: Database, sources: Sequence[str]) -> dict[str, int]:
    """The number of items that `disable_filter` would restore, because they are rejected or repaired."""
    sql = """
        SELECT kind, count(*) FROM items JOIN verdicts ON item = id
        WHERE id IN (SELECT coalesce(duplicate_of, id) FROM items WHERE list_contains(?, source) AND filtered)
            AND NOT list_contains(?, reason)
        GROUP BY kind
    """
    return dict(db.fetch_all(sql, sources, [Reason.CLEAN, Reason.UNFILTERED, Reason.DROPPED, Reason.EDITED]))


def get_filtered_texts(db: Database, sources: Sequence[str], limit: int) -> list[tuple[str, str, str, str | None]]:
    """The source, reason, original text and accepted text of the first rejected or truncated items of `sources`."""
    sql = """
        SELECT source, reason, items.text, verdicts.text FROM items JOIN verdicts ON item = id
        WHERE list_contains(?, source) AND list_contains(?, reason) ORDER BY id LIMIT ?
    """
    return db.fetch_all(sql, sources, [Reason.OUT_OF_VOCABULARY, Reason.DUPLICATE, Reason.TRUNCATED], limit)


def replace_texts(db: Database, source: str, new_by_old: Mapping[str, str]) -> list[int]:
    """Replace texts of `source`, keeping their hashes and splits. Returns the IDs of the items to refilter."""
    if not new_by_old:
        return []
    db.execute("CREATE OR REPLACE TEMP TABLE replacements (old_text VARCHAR, new_text VARCHAR)")
    db.append("replacements", new_by_old.items())
    condition = "source = ? AND text = old_text"
    item_ids = db.fetch_column(f"SELECT id FROM items, replacements WHERE {condition} ORDER BY id", source)
    db.execute(f"UPDATE items SET text = new_text FROM replacements WHERE {condition}", source)
    return item_ids


def get_imported_sources(db: Database) -> list[str]:
    return db.fetch_column("SELECT DISTINCT source FROM items WHERE request IS NULL ORDER BY source")


def get_source_item_ids(db: Database, sources: Sequence[str]) -> list[int]:
    return db.fetch_column("SELECT id FROM items WHERE list_contains(?, source) ORDER BY id", sources)


def get_duplicate_ids(db: Database, item_ids: Sequence[int]) -> list[int]:
    """The other items that are duplicates of `item_ids`."""
    subquery = build_id_subquery(item_ids)
    return db.fetch_column(f"SELECT id FROM items WHERE duplicate_of IN {subquery} AND id NOT IN {subquery}")


def get_original_ids(db: Database, item_ids: Sequence[int]) -> list[int]:
    """The other items of which `item_ids` are duplicates."""
    subquery = build_id_subquery(item_ids)
    return db.fetch_column(
        f"""SELECT DISTINCT duplicate_of FROM items
        WHERE id IN {subquery} AND duplicate_of IS NOT NULL AND duplicate_of NOT IN {subquery} ORDER BY ALL"""
    )


def delete_items(db: Database, item_ids: Sequence[int]) -> None:
    delete_filter_results(db, item_ids)
    db.execute(f"DELETE FROM items WHERE id IN {build_id_subquery(item_ids)}")


def delete_starter_requests(db: Database) -> None:
    """Delete the starter's requests and responses, so that it can be added again."""
    for table in ("replies", "parsed", "losses"):
        db.execute(f"DELETE FROM {table} WHERE request IN (SELECT id FROM requests WHERE source = ?)", Source.STARTER)
    db.execute("DELETE FROM requests WHERE source = ?", Source.STARTER)
    # The freed IDs are reused, and a new request must not count as reconciled.
    db.execute(
        """UPDATE settings SET value = least(value::BIGINT, (SELECT coalesce(max(id), 0) FROM requests))::VARCHAR
        WHERE name = 'reconciled_request_id'"""
    )


def delete_plans(db: Database, item_ids: Sequence[int]) -> None:
    db.execute(f"DELETE FROM plans WHERE item IN {build_id_subquery(item_ids)}")


def delete_filter_results(db: Database, item_ids: Sequence[int]) -> None:
    for table in ("verdicts", "bad_turns", "expansions"):
        db.execute(f"DELETE FROM {table} WHERE item IN {build_id_subquery(item_ids)}")


def delete_all_expansions(db: Database) -> None:
    db.execute("DELETE FROM expansions")


def insert_filter_results(db: Database, results: Sequence[tuple[Item, FilterResult]]) -> None:
    """Only the turns of paid dialogues become repair candidates."""
    db.append("verdicts", (_build_result_row(item, result) for item, result in results))
    candidate_rows = [
        (item.id, turn.turn_index, turn.text, list(turn.words))
        for item, result in results
        if item.source == Source.API
        for turn in result.repairable_turns
    ]
    db.append("bad_turns", candidate_rows)


def _build_result_row(item: Item, result: FilterResult) -> tuple[object, ...]:
    text = "\n".join(result.lines) or None
    blocking_words = json.dumps(result.blocking_words) if result.blocking_words else None
    return item.id, result.reason, text, result.token_count, list(result.oov_words), blocking_words


def insert_expansions(db: Database, expansions: Sequence[tuple[Item, list[str]]]) -> None:
    """Store each distinct text once, under the first template that produces it."""
    if not expansions:
        return
    # Passing one string per template is much faster than one row per text.
    db.execute("CREATE OR REPLACE TEMP TABLE staged (item BIGINT, kind VARCHAR, side VARCHAR, texts VARCHAR)")
    db.append("staged", [(item.id, item.kind, item.split, "\t".join(texts)) for item, texts in expansions])
    candidates_sql = """
        SELECT item, kind, side, rank, md5_number_lower(text) AS key, text FROM (
            SELECT item, kind, side, unnest(texts) AS text, generate_subscripts(texts, 1) AS rank
            FROM (SELECT item, kind, side, string_split(texts, chr(9)) AS texts FROM staged)
        )
    """
    if db.fetch_scalar("SELECT (SELECT max(item) FROM expansions) > (SELECT min(item) FROM staged)"):
        db.execute(
            f"""DELETE FROM expansions USING ({candidates_sql}) AS candidates
            WHERE expansions.key = candidates.key AND expansions.item > candidates.item"""
        )
    db.execute(
        f"""
        INSERT INTO expansions (item, kind, side, rank, key, text)
        WITH candidates AS MATERIALIZED ({candidates_sql})
        SELECT item, kind, side, rank, key, text FROM candidates
        -- The semi join builds its hash table from the new keys, and only scans the stored ones.
        WHERE key NOT IN (SELECT key FROM expansions SEMI JOIN candidates USING (key))
        QUALIFY row_number() OVER (PARTITION BY key ORDER BY item, rank) = 1
        """
    )


def insert_rewrites(db: Database, rewrites: Iterable[Rewrite]) -> None:
    db.append("rewrites", rewrites)


def get_rewrites(db: Database, item_ids: Iterable[int]) -> dict[int, dict[int, str]]:
    """The latest rewrite of each turn, by item ID and turn index."""
    rows = db.fetch_all(
        f"""SELECT item, turn, text FROM rewrites
        WHERE text IS NOT NULL AND item IN {build_id_subquery(item_ids)} ORDER BY request"""
    )
    rewrites: dict[int, dict[int, str]] = {}
    for item_id, turn_index, text in rows:
        rewrites.setdefault(item_id, {})[turn_index] = text
    return rewrites


def get_repair_candidates(db: Database, excluded_item_ids: Iterable[int], limit: int) -> list[RepairCandidate]:
    """The turns to rewrite. A dialogue is skipped once one of its turns has had `MAX_REPAIR_ATTEMPTS`."""
    rows = db.fetch_all(
        f"""
        WITH exhausted AS (SELECT item, turn FROM rewrites GROUP BY ALL HAVING count(*) >= {MAX_REPAIR_ATTEMPTS})
        SELECT item, turn, text, words FROM bad_turns
        WHERE item NOT IN (SELECT item FROM bad_turns JOIN exhausted USING (item, turn))
            AND item NOT IN {build_id_subquery(excluded_item_ids)}
        ORDER BY item, turn LIMIT ?
        """,
        limit,
    )
    return [RepairCandidate(item_id, turn_index, text, tuple(words)) for item_id, turn_index, text, words in rows]
