"""Requests and responses in a form that another store can import: no record refers to an id of this store."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeline.store import ledger
from pipeline.store.connection import Database, build_id_subquery

# Stored in backups: changing this expression would restore every request a second time.
_FINGERPRINT = "md5(sent_at || prompt)"


class RequestRecord(NamedTuple):
    """Stored as a JSON array, so the field order is part of the backup format."""

    fingerprint: str
    request_id: int
    kind: str
    prompt: str
    turns: list[list[int]]  # for repairs: [exact hash of the dialogue, turn index] of each line
    reserved_cost: int
    sent_at: float


class ResponseRecord(NamedTuple):
    """Stored as a JSON array, so the field order, also of `ledger.Response`, is part of the backup format."""

    fingerprint: str
    response: ledger.Response


def get_request_ids_by_fingerprint(db: Database) -> dict[str, int]:
    return dict(db.fetch_all(f"SELECT {_FINGERPRINT}, id FROM requests WHERE source = ?", ledger.API_SOURCE))


def get_request_records(db: Database, request_ids: Sequence[int]) -> list[RequestRecord]:
    rows = db.fetch_all(
        f"""SELECT {_FINGERPRINT}, id, kind, prompt, turns, reserved, sent_at
        FROM requests WHERE id IN {build_id_subquery(request_ids)} ORDER BY id"""
    )
    records = [RequestRecord(*row) for row in rows]
    item_ids = (item_id for record in records for item_id, _ in record.turns)
    hash_by_item_id = dict(db.fetch_all(f"SELECT id, keys[1] FROM items WHERE id IN {build_id_subquery(item_ids)}"))
    return [record._replace(turns=_map_items(record.turns, hash_by_item_id)) for record in records]


def get_response_records(db: Database, request_ids: Sequence[int]) -> list[ResponseRecord]:
    """In arrival order, which determines the original among duplicates."""
    rows = db.fetch_all(
        f"""SELECT {_FINGERPRINT}, request, cost, output_cost, content, finish_reason, model, system_fingerprint,
            input_tokens, cached_tokens, output_tokens
        FROM replies JOIN requests ON id = request
        WHERE id IN {build_id_subquery(request_ids)} ORDER BY replies.rowid"""
    )
    return [ResponseRecord(fingerprint, ledger.Response(*columns)) for fingerprint, *columns in rows]


def insert_request_records(db: Database, records: Sequence[RequestRecord]) -> None:
    """A request keeps its id if that is free, so that later requests are planned from other seeds."""
    request_id = ledger.get_next_request_id(db) - 1
    reservations = []
    for record in records:
        request_id = max(request_id + 1, record.request_id)
        reservation = ledger.Reservation(
            request_id=request_id,
            source=ledger.API_SOURCE,
            kind=record.kind,
            prompt=record.prompt,
            turns=[],
            reserved_cost=record.reserved_cost,
            sent_at=record.sent_at,
        )
        reservations.append(reservation)
    ledger.insert_reservations(db, reservations)


def link_repair_turns(db: Database, records_by_request_id: Mapping[int, RequestRecord]) -> None:
    """Point these repair requests at this store's items."""
    hashes = (item_hash for record in records_by_request_id.values() for item_hash, _ in record.turns)
    sql = f"SELECT keys[1], min(id) FROM items WHERE keys[1] IN {build_id_subquery(hashes)} GROUP BY ALL"
    item_id_by_hash = dict(db.fetch_all(sql))
    for request_id, record in records_by_request_id.items():
        db.fetch_all(
            "UPDATE requests SET turns = ? WHERE id = ?", _map_items(record.turns, item_id_by_hash), request_id
        )


def _map_items(turns: list[list[int]], mapping: Mapping[int, int]) -> list[list[int]]:
    return [[mapping.get(item, 0), turn_index] for item, turn_index in turns]
