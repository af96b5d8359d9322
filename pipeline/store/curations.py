"""Dropped and edited dialogues, and the queries of `dialogues list`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.store import plans
from pipeline.store.connection import Database, build_id_subquery
from pipeline.store.rows import IS_ACCEPTED_SQL, Curation, Kind

_COLUMNS = "exact_hash, dropped, edited_text, edit_source, updated_at"


class DialogueRow(NamedTuple):
    exact_hash: int
    text: str  # the accepted text, or the input of the filter for a rejected dialogue
    reason: str
    source: str
    split: str
    scene: str | None
    user_role: str | None
    bot_role: str | None


class DialogueVersions(NamedTuple):
    original_text: str
    accepted_text: str | None
    reason: str


@dataclass(frozen=True, kw_only=True)
class DialogueFilter:
    """None matches every dialogue. `search` and `scene` are case-insensitive substrings."""

    reasons: Sequence[str] | None = None
    sources: Sequence[str] | None = None
    search: str | None = None
    scene: str | None = None


def get_curations(db: Database) -> dict[int, Curation]:
    """All curations, by exact hash."""
    return {row[0]: Curation(*row) for row in db.fetch_all(f"SELECT {_COLUMNS} FROM curations")}


def get_curations_by_hash(db: Database, exact_hashes: Iterable[int]) -> dict[int, Curation]:
    sql = f"SELECT {_COLUMNS} FROM curations WHERE exact_hash IN {build_id_subquery(exact_hashes)}"
    return {row[0]: Curation(*row) for row in db.fetch_all(sql)}


def upsert_curations(db: Database, curations: Sequence[Curation]) -> None:
    exact_hashes = build_id_subquery(curation.exact_hash for curation in curations)
    db.execute(f"DELETE FROM curations WHERE exact_hash IN {exact_hashes}")
    db.append("curations", curations)


def get_edit_sources(db: Database) -> list[str]:
    return db.fetch_column("SELECT DISTINCT edit_source FROM curations WHERE edit_source IS NOT NULL ORDER BY ALL")


def get_item_ids(db: Database, exact_hashes: Iterable[int]) -> dict[int, int]:
    """The first dialogue with each of `exact_hashes`. Any later one is its duplicate."""
    sql = f"SELECT keys[1], min(id) FROM items WHERE kind = ? AND keys[1] IN {build_id_subquery(exact_hashes)}"
    return dict(db.fetch_all(f"{sql} GROUP BY ALL", Kind.DIALOGUE))


def get_versions(db: Database, exact_hashes: Iterable[int]) -> dict[int, DialogueVersions]:
    """The texts of the non-duplicate dialogues with `exact_hashes`."""
    rows = db.fetch_all(
        f"""SELECT keys[1], items.text, verdicts.text, reason FROM items JOIN verdicts ON item = id
        WHERE kind = ? AND duplicate_of IS NULL AND keys[1] IN {build_id_subquery(exact_hashes)}""",
        Kind.DIALOGUE,
    )
    return {exact_hash: DialogueVersions(*columns) for exact_hash, *columns in rows}


def get_editable_hashes(db: Database) -> set[int]:
    """The exact hashes of the non-duplicate dialogues."""
    return set(db.fetch_column("SELECT keys[1] FROM items WHERE kind = ? AND duplicate_of IS NULL", Kind.DIALOGUE))


def get_sources(db: Database) -> list[str]:
    return db.fetch_column("SELECT DISTINCT source FROM items ORDER BY source")


def find_dialogues(
    db: Database, criteria: DialogueFilter, *, limit: int, offset: int, seed: int | None
) -> tuple[list[DialogueRow], int]:
    """One page of the matching dialogues, and their total number. A `seed` shuffles them."""
    plans.prepare_plans(db)
    condition, parameters = _build_condition(criteria)
    [(total, item_ids)] = db.fetch_all(
        f"""SELECT count(*), list(id ORDER BY {"id" if seed is None else f"hash(hash(id, {seed:d})), id"})[?:?]
        FROM items JOIN verdicts ON item = id WHERE {condition}""",
        offset + 1,
        offset + limit,
        *parameters,
    )
    rows_by_id = _load_dialogues(db, item_ids or [])
    return [rows_by_id[item_id] for item_id in item_ids or []], total


def _build_condition(criteria: DialogueFilter) -> tuple[str, list[object]]:
    edit_matches = "SELECT exact_hash FROM curations WHERE contains(lower(edited_text), lower(?))"
    conditions: list[tuple[str, object]] = [
        ("kind = ?", Kind.DIALOGUE),
        ("list_contains(?, reason)", criteria.reasons),
        ("list_contains(?, source)", criteria.sources),
        ("id IN (SELECT item FROM plans WHERE contains(lower(scene), lower(?)))", criteria.scene),
        (
            f"""id IN (
                SELECT item FROM verdicts WHERE contains(lower(text), lower(?))
                UNION ALL
                SELECT id FROM items SEMI JOIN (SELECT item FROM verdicts WHERE NOT {IS_ACCEPTED_SQL}) ON item = id
                WHERE contains(lower(text), lower(?)) OR keys[1] IN ({edit_matches})
            )""",
            criteria.search,
        ),
    ]
    active = [(sql, value) for sql, value in conditions if value is not None]
    parameters = [value for sql, value in active for _ in range(sql.count("?"))]
    return " AND ".join(sql for sql, _ in active), parameters


def _load_dialogues(db: Database, item_ids: Sequence[int]) -> dict[int, DialogueRow]:
    id_subquery = build_id_subquery(item_ids)
    rows = db.fetch_all(
        f"""
        SELECT id, keys[1], coalesce(results.text, edited_text, selected.text), reason, source, side,
            scene, user_role, bot_role
        FROM (SELECT id, keys, text, source, side FROM items WHERE id IN {id_subquery}) AS selected
        JOIN (SELECT item AS id, text, reason FROM verdicts WHERE item IN {id_subquery}) AS results USING (id)
        LEFT JOIN plans ON plans.item = id
        LEFT JOIN curations ON exact_hash = keys[1]
        """
    )
    return {item_id: DialogueRow(*columns) for item_id, *columns in rows}
