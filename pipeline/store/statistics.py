"""Aggregate queries for `status`, the report and the progress display."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.store import plans
from pipeline.store.connection import Database
from pipeline.store.rows import FROM_ACCEPTED_DIALOGUES_SQL, IS_ACCEPTED_SQL, Kind, Reason, Source

# The `--json` key under which each kind of item is counted.
GROUP_BY_KIND: dict[str, str] = {
    Kind.DIALOGUE: "dialogues",
    Kind.SENTENCE_TEMPLATE: "templates",
    Kind.DIALOGUE_TEMPLATE: "templates",
    Kind.PASSAGE: "passages",
}
PUNCTUATION = '.,!?;:"()'


class ReasonCount(NamedTuple):
    source: str
    kind: str
    reason: str
    is_accepted: bool
    text_count: int
    token_count: int


class SceneCount(NamedTuple):
    scene: str
    dialogue_count: int
    accepted_count: int
    token_count: int
    cost: float  # nanodollars


def count_items(db: Database) -> tuple[int, int]:
    """The numbers of accepted and of rejected items."""
    [(accepted_count, total)] = db.fetch_all(f"SELECT count(*) FILTER ({IS_ACCEPTED_SQL}), count(*) FROM verdicts")
    return accepted_count, total - accepted_count


def count_accepted(db: Database) -> dict[str, int]:
    sentence_count = count_expansions(db).get(Kind.SENTENCE_TEMPLATE, 0)
    counts = {"dialogues": 0, "templates": 0, "sentences": sentence_count, "passages": 0}
    for kind, item_count in db.fetch_all(f"SELECT kind, count(*) FROM judged WHERE {IS_ACCEPTED_SQL} GROUP BY kind"):
        counts[GROUP_BY_KIND[kind]] += item_count
    return counts


def compute_dropped_fraction(db: Database, sources: Sequence[str]) -> float:
    """The fraction of the characters of `sources` that the vocabulary filter removed."""
    sql = """SELECT 1 - sum(length(coalesce(text, ''))) / sum(length(original)) FROM judged
        WHERE list_contains(?, source) AND NOT list_contains(?, reason)"""
    fraction = db.fetch_scalar(sql, sources, [Reason.DUPLICATE, Reason.DROPPED, Reason.EDITED])
    return max(0.0, fraction or 0.0)


def count_paid_tokens(db: Database) -> int:
    return int(db.fetch_scalar("SELECT coalesce(sum(tokens), 0) FROM judged WHERE source = ?", Source.API))


def count_by_reason(db: Database) -> list[ReasonCount]:
    """Filter results and parse errors, grouped by source, kind and reason."""
    rows = db.fetch_all(
        f"""
        SELECT source, kind, reason, {IS_ACCEPTED_SQL}, count(*), sum(tokens) FROM judged GROUP BY ALL
        UNION ALL
        SELECT source, kind, reason, false, count(*), 0 FROM losses JOIN requests ON id = request GROUP BY ALL
        ORDER BY ALL
        """
    )
    return [ReasonCount(*row) for row in rows]


def count_by_scene(db: Database) -> list[SceneCount]:
    """The paid dialogues of each scene.

    The cost of a response is divided among its dialogues by length, and that of a repair response equally by line.
    """
    if not db.fetch_scalar("SELECT count(*) FROM ledger"):
        return []
    plans.prepare_plans(db)
    rows = db.fetch_all(
        f"""
        WITH lengths AS (SELECT id AS item, request, strlen(text) AS size FROM items WHERE source = ? AND kind = ?),
        parts AS (SELECT item, request, size FROM lengths UNION ALL SELECT item, request, 1 FROM rewrites),
        totals AS (SELECT request, sum(size) AS total_size FROM parts GROUP BY request),
        costs AS (
            SELECT item, sum(cost * (size / total_size)) AS cost
            FROM parts JOIN totals USING (request) JOIN replies USING (request) GROUP BY item
        )
        SELECT scene, count(*), count(*) FILTER ({IS_ACCEPTED_SQL}), sum(tokens), round(sum(cost))
        FROM costs JOIN plans USING (item) JOIN verdicts USING (item) GROUP BY scene ORDER BY scene
        """,
        Source.API,
        Kind.DIALOGUE,
    )
    return [SceneCount(*row) for row in rows]


def count_expansions(db: Database) -> dict[str, int]:
    return dict(db.fetch_all("SELECT kind, count(*) FROM expansions GROUP BY kind"))


def hash_dialogues(db: Database) -> int:
    """An order-independent hash of the accepted dialogues, or 0 if there are none."""
    return int(db.fetch_scalar(f"SELECT coalesce(sum(hash(text)), 0) {FROM_ACCEPTED_DIALOGUES_SQL}"))


def count_dialogue_lengths(db: Database) -> dict[int, int]:
    """The number of accepted dialogues for each turn count."""
    sql = f"SELECT len(string_split(text, chr(10))), count(*) {FROM_ACCEPTED_DIALOGUES_SQL} GROUP BY ALL ORDER BY ALL"
    return dict(db.fetch_all(sql))


def count_distinct_first_turns(db: Database) -> int:
    """Case and final punctuation are ignored."""
    first_turn = "rtrim(lower(split_part(text, chr(10), 1)), '.!?')"
    return int(db.fetch_scalar(f"SELECT count(DISTINCT {first_turn}) {FROM_ACCEPTED_DIALOGUES_SQL}"))


def count_distinct_bigrams(db: Database) -> int:
    """Word bigrams within a turn. Case and punctuation are ignored."""
    normalized_text = "lower(text)"
    for mark in PUNCTUATION:
        normalized_text = f"replace({normalized_text}, '{mark}', '')"  # three times as fast as one regular expression
    sql = f"""
        SELECT count(DISTINCT (hash(first_word) >> 1) + (hash(second_word, 0) >> 1)) FROM (
            SELECT unnest(words[:-2]) AS first_word, unnest(words[2:]) AS second_word FROM (
                SELECT string_split(turn, ' ') AS words
                FROM (SELECT unnest(string_split({normalized_text}, chr(10))) AS turn {FROM_ACCEPTED_DIALOGUES_SQL})
            )
        )
    """
    return int(db.fetch_scalar(sql))
