"""The word list of a workspace, its approved words, and word counts."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache

from pipeline.store.connection import Database
from pipeline.store.rows import FROM_ACCEPTED_DIALOGUES_SQL, BlockingWords, Revocation
from pipeline.store.statistics import PUNCTUATION
from vocab import WordList

_parse_wordlist = lru_cache(maxsize=2)(WordList.loads)


def get_wordlist(db: Database) -> WordList:
    return _parse_wordlist(db.fetch_scalar("SELECT value FROM settings WHERE name = 'wordlist'"))


def set_wordlist(db: Database, wordlist: WordList) -> None:
    db.execute("UPDATE settings SET value = ? WHERE name = 'wordlist'", wordlist.dumps())


def get_base_wordlist(db: Database) -> WordList | None:
    """The word list without the approvals. It is None until the list first changes in format 2."""
    documents = db.fetch_column("SELECT value FROM settings WHERE name = 'base_wordlist'")
    return _parse_wordlist(documents[0]) if documents else None


def set_base_wordlist(db: Database, wordlist: WordList) -> None:
    db.execute("DELETE FROM settings WHERE name = 'base_wordlist'")
    db.append("settings", [("base_wordlist", wordlist.dumps())])


def get_approvals(db: Database) -> list[str]:
    return db.fetch_column("SELECT DISTINCT word FROM approvals ORDER BY word")


def add_approvals(db: Database, words: Iterable[str]) -> None:
    db.append("approvals", [(word,) for word in words])


def delete_approvals(db: Database, words: Sequence[str]) -> None:
    db.execute("DELETE FROM approvals WHERE list_contains(?::VARCHAR[], word)", words)


def get_revocations(db: Database) -> list[Revocation]:
    return [Revocation(*row) for row in db.fetch_all("SELECT word, revoked, updated_at FROM revocations ORDER BY word")]


def get_revoked_words(db: Database) -> set[str]:
    return {record.word for record in get_revocations(db) if record.revoked}


def upsert_revocations(db: Database, records: Sequence[Revocation]) -> None:
    db.execute("DELETE FROM revocations WHERE list_contains(?::VARCHAR[], word)", [record.word for record in records])
    db.append("revocations", records)


def get_oov_words(db: Database) -> set[str]:
    return set(db.fetch_column("SELECT DISTINCT unnest(rejected) FROM verdicts"))


def count_oov_words(db: Database, top: int | None, sources: Sequence[str] | None = None) -> list[tuple[str, int, str]]:
    """Each out-of-vocabulary word with its count and an example line, the most frequent first."""
    return db.fetch_all(
        """
        WITH counts AS (
            SELECT word, count(*) AS word_count, min(id) AS first_id
            FROM (SELECT unnest(rejected) AS word, id FROM judged WHERE $2 IS NULL OR list_contains($2, source))
            GROUP BY word ORDER BY word_count DESC, word LIMIT $1
        )
        SELECT word, word_count,
            coalesce(list_filter(string_split(text, chr(10)), lambda line: contains(lower(line), word))[1], text)
        FROM (
            SELECT word, word_count, coalesce(edited_text, items.text) AS text
            FROM counts JOIN items ON items.id = first_id LEFT JOIN curations ON exact_hash = keys[1]
        ) ORDER BY word_count DESC, word
        """,
        top,
        sources,
    )


def get_blocking_words(db: Database) -> list[BlockingWords]:
    """`FilterResult.blocking_words` of every rejected dialogue, with lists for its tuples."""
    documents = db.fetch_column("SELECT blockers FROM verdicts WHERE blockers IS NOT NULL")
    blocking_words: list[BlockingWords] = json.loads(f"[{','.join(documents)}]")
    return blocking_words


def count_words(db: Database) -> dict[str, int]:
    """The frequency of each word in the accepted dialogues."""
    sql = f"""
        SELECT trim(chunk, '{PUNCTUATION}'), sum(chunk_count) FROM (
            SELECT chunk, count(*) AS chunk_count FROM (
                SELECT unnest(string_split(lower(replace(text, chr(10), ' ')), ' ')) AS chunk
                {FROM_ACCEPTED_DIALOGUES_SQL}
            ) GROUP BY chunk
        ) GROUP BY ALL
    """
    return dict(db.fetch_all(sql))
