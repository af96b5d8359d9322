"""The accepted text of each split, for training and export. It is read in pages, so the store lock is held briefly."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from pipeline.store import items, plans, vocabulary
from pipeline.store.connection import open_read_only
from pipeline.store.rows import IS_ACCEPTED_SQL, Kind, Split, TextKind
from pipeline.workspace import Workspace
from vocab import WordList

PAGE_SIZE = 20_000  # item IDs
RANKS_PER_PAGE = 5  # expansions of each template

# Every accepted text. `kind` is a `TextKind`.
ACCEPTED_TEXT_SQL = f"""(
    SELECT id, 0 AS rank, kind, side AS split, source, text, md5_number_lower(text) AS text_hash FROM judged
    WHERE kind IN ('{Kind.DIALOGUE}', '{Kind.PASSAGE}') AND {IS_ACCEPTED_SQL}
    UNION ALL
    SELECT id, rank, if(expansions.kind = '{Kind.DIALOGUE_TEMPLATE}', '{TextKind.TEMPLATE_DIALOGUE}', expansions.kind),
        expansions.side, source, expansions.text, key
    FROM expansions JOIN items ON id = item
)"""


@dataclass(frozen=True)
class CorpusSummary:
    """The counts are keyed by `TextKind` and `Split`. `fingerprint` changes with the accepted text or word list."""

    fingerprint: str
    is_fully_filtered: bool  # whether the vocabulary filter applied to every item
    text_counts: dict[tuple[str, str], int]
    char_counts: dict[tuple[str, str], int]
    text_statistics: list[tuple[Any, ...]]  # the text's input to `fingerprint`


def compute_fingerprint(text_statistics: list[tuple[Any, ...]], wordlist_text: str) -> str:
    return hashlib.sha256(repr((text_statistics, wordlist_text)).encode()).hexdigest()[:16]


def wordlist(workspace: Workspace) -> WordList:
    """The word list of `workspace`, including its approved words."""
    with open_read_only(workspace) as db:
        return vocabulary.get_wordlist(db)


def summarize_corpus(workspace: Workspace) -> CorpusSummary:
    sql = f"SELECT kind, split, count(*), sum(length(text)), sum(text_hash) FROM {ACCEPTED_TEXT_SQL} GROUP BY ALL"
    with open_read_only(workspace) as db:
        text_statistics = sorted(db.fetch_all(sql))
        all_filtered = items.is_fully_filtered(db)
        wordlist_text = vocabulary.get_wordlist(db).dumps() if all_filtered else ""
    zeros = {(kind.value, split.value): 0 for kind in TextKind for split in Split}
    return CorpusSummary(
        fingerprint=compute_fingerprint(text_statistics, wordlist_text),
        text_statistics=text_statistics,
        is_fully_filtered=all_filtered,
        text_counts=zeros | {(kind, split): text_count for kind, split, text_count, _, _ in text_statistics},
        char_counts=zeros | {(kind, split): char_count for kind, split, _, char_count, _ in text_statistics},
    )


def iter_dialogues(workspace: Workspace, split: str) -> Iterator[tuple[str, ...]]:
    return (_split_turns(text) for _, text in _iter_items(workspace, Kind.DIALOGUE, split))


def iter_dialogues_with_roles(workspace: Workspace, split: str) -> Iterator[tuple[tuple[str, ...], str | None]]:
    """The turns and bot role of each dialogue, in the order of `iter_dialogues`. An unknown role is None."""
    with open_read_only(workspace) as db:
        bot_roles = plans.get_bot_roles(db)
    for item_id, text in _iter_items(workspace, Kind.DIALOGUE, split):
        yield _split_turns(text), bot_roles.get(item_id)


def iter_passages(workspace: Workspace, split: str) -> Iterator[str]:
    return (text for _, text in _iter_items(workspace, Kind.PASSAGE, split))


def iter_sentences(workspace: Workspace, split: str, limit: int | None = None) -> Iterator[str]:
    """The first expansion of every template, then the second of each, and so on up to `limit`."""
    return _iter_expansions(workspace, Kind.SENTENCE_TEMPLATE, split, limit)


def iter_template_dialogues(workspace: Workspace, split: str, limit: int | None = None) -> Iterator[tuple[str, ...]]:
    return map(_split_turns, _iter_expansions(workspace, Kind.DIALOGUE_TEMPLATE, split, limit))


def _split_turns(text: str) -> tuple[str, ...]:
    return tuple(text.split("\n"))


def _iter_items(workspace: Workspace, kind: Kind, split: str) -> Iterator[tuple[int, str]]:
    sql = f"""SELECT id, text FROM judged
        WHERE kind = ? AND side = ? AND {IS_ACCEPTED_SQL} AND id BETWEEN ? AND ? ORDER BY id"""
    for first_id in count(0, PAGE_SIZE):
        with open_read_only(workspace) as db:
            if first_id >= items.get_next_id(db):
                return
            page = db.fetch_all(sql, kind, split, first_id, first_id + PAGE_SIZE - 1)
        yield from page


def _iter_expansions(workspace: Workspace, kind: Kind, split: str, limit: int | None) -> Iterator[str]:
    from_clause = "FROM expansions WHERE kind = ? AND side = ?"
    with open_read_only(workspace) as db:
        max_rank = db.fetch_scalar(f"SELECT coalesce(max(rank), 0) {from_clause}", kind, split)
    sql = f"SELECT text {from_clause} AND rank BETWEEN ? AND ? ORDER BY rank, key LIMIT ?"
    for first_rank in range(1, max_rank + 1, RANKS_PER_PAGE):
        with open_read_only(workspace) as db:
            page = db.fetch_column(sql, kind, split, first_rank, first_rank + RANKS_PER_PAGE - 1, limit)
        yield from page
        if limit is not None:
            limit -= len(page)
            if limit == 0:
                return
