"""Requests, their responses and their costs. All amounts are integer nanodollars."""

from collections.abc import Iterable
from typing import NamedTuple

from pipeline.store.connection import Database

NANODOLLARS_PER_USD = 10**9
API_SOURCE = "api"
JUDGE_KIND = "judge"  # the requests of `eval --judge`, which has its own budget
# Responses of any other kind count toward the spend, but are not parsed into corpus items.
CORPUS_REQUEST_KINDS = ("dialogues", "sentences", "exchanges", "repairs")


class Reservation(NamedTuple):
    """A row of the `requests` table, in column order."""

    request_id: int
    source: str
    kind: str
    prompt: str
    turns: list[list[int]]
    reserved_cost: int
    sent_at: float


class Response(NamedTuple):
    """A row of the `replies` table, in column order."""

    request_id: int
    cost: int
    output_cost: int
    content: str | None
    finish_reason: str
    model: str | None = None
    system_fingerprint: str | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None


class UnparsedResponse(NamedTuple):
    request_id: int
    source: str
    kind: str
    turns: list[list[int]]
    content: str
    finish_reason: str


class Spend(NamedTuple):
    by_kind: dict[str, int]
    output_cost: int
    unconfirmed_cost: int  # the part of the total that no usage data confirms
    response_count: int  # excluding the judge's

    @property
    def total(self) -> int:
        return sum(self.by_kind.values())

    @property
    def judge_cost(self) -> int:
        return self.by_kind.get(JUDGE_KIND, 0)

    @property
    def generation_cost(self) -> int:
        return self.total - self.judge_cost

    @property
    def dialogue_cost(self) -> int:
        return self.by_kind.get("dialogues", 0) + self.by_kind.get("repairs", 0)


def get_next_request_id(db: Database) -> int:
    return int(db.fetch_scalar("SELECT coalesce(max(id), 0) + 1 FROM requests"))


def insert_reservations(db: Database, reservations: Iterable[Reservation]) -> None:
    db.append("requests", reservations)


def insert_responses(db: Database, responses: Iterable[Response]) -> None:
    db.append("replies", responses)


def get_settled_request_ids(db: Database) -> set[int]:
    return set(db.fetch_column("SELECT request FROM replies"))


def get_spend(db: Database) -> Spend:
    by_kind = dict(db.fetch_all("SELECT kind, sum(cost) FROM ledger GROUP BY kind ORDER BY kind"))
    [(output_cost, unconfirmed_cost, response_count)] = db.fetch_all(
        """SELECT coalesce(sum(output_cost), 0), coalesce(sum(cost) FILTER (NOT confirmed), 0),
            count(*) FILTER (answered AND kind != ?) FROM ledger""",
        JUDGE_KIND,
    )
    return Spend(by_kind, output_cost, unconfirmed_cost, response_count)


def get_generator_models(db: Database) -> list[str]:
    """The names that the API reported for the models that wrote corpus text, sorted."""
    sql = """SELECT DISTINCT model FROM replies JOIN requests ON id = request
        WHERE source = ? AND list_contains(?, kind) AND model IS NOT NULL ORDER BY model"""
    return db.fetch_column(sql, API_SOURCE, list(CORPUS_REQUEST_KINDS))


def get_answered_dialogue_cost(db: Database) -> int:
    """The cost of dialogues and repairs, excluding failed requests and those in flight."""
    return int(
        db.fetch_scalar("SELECT coalesce(sum(cost), 0) FROM ledger WHERE answered AND kind IN ('dialogues', 'repairs')")
    )


def get_unreconciled_cost(db: Database, sent_after: float) -> int:
    """The cost of the requests sent after `sent_after` that the account balance has not been seen to include."""
    sql = """
        SELECT coalesce(sum(cost), 0) FROM ledger JOIN requests USING (id)
        WHERE sent_at > ?
            AND id > (SELECT coalesce(max(value::BIGINT), 0) FROM settings WHERE name = 'reconciled_request_id')
    """
    return max(0, int(db.fetch_scalar(sql, sent_after)))


def mark_reconciled(db: Database) -> None:
    """Record that the account balance includes every request so far."""
    db.fetch_all("DELETE FROM settings WHERE name = 'reconciled_request_id'")
    db.append("settings", [("reconciled_request_id", str(get_next_request_id(db) - 1))])


def get_prompts(db: Database, source: str) -> set[str]:
    return set(db.fetch_column("SELECT prompt FROM requests WHERE source = ?", source))


def get_unparsed_responses(db: Database, limit: int) -> list[UnparsedResponse]:
    rows = db.fetch_all(
        """
        WITH pending AS (
            SELECT request, replies.rowid AS arrival_order
            FROM replies ANTI JOIN parsed USING (request) JOIN requests ON id = request
            WHERE content IS NOT NULL AND list_contains(?, kind) ORDER BY arrival_order LIMIT ?
        )
        SELECT id, source, kind, turns, content, finish_reason
        FROM pending JOIN replies USING (request) JOIN requests ON id = request ORDER BY arrival_order
        """,
        list(CORPUS_REQUEST_KINDS),
        limit,
    )
    return [UnparsedResponse(*row) for row in rows]


def mark_parsed(db: Database, request_ids: Iterable[int], parse_errors: Iterable[tuple[int, str]]) -> None:
    db.append("parsed", [(request_id,) for request_id in request_ids])
    db.append("losses", parse_errors)
