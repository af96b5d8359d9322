"""Diversity and word-list coverage of the accepted dialogues. The metrics are cached until the dialogues change."""

import json
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from zlib import crc32

from model.atomic_io import write_text_atomically
from pipeline.store import statistics, vocabulary
from pipeline.store.connection import Database
from pipeline.workspace import Workspace
from vocab import WordList

LONG_DIALOGUE_TURNS = 10
MIN_REQUESTED_WORD_LENGTH = 3
CACHE_FILE = "variety.json"
_CACHE_PREFIX = re.compile(rb'\{"[^"]+ \d+": \{"distinct_openers": ')


@dataclass(frozen=True)
class DiversityMetrics:
    """The field names are keys of `--json` and of the cache file."""

    distinct_openers: float  # distinct first turns, as a fraction of the dialogues
    lengths: dict[int, int]  # dialogue count by turn count
    commonest_length: float  # the fraction of dialogues that have the most frequent turn count
    ten_or_more: float  # the fraction that have at least `LONG_DIALOGUE_TURNS`
    distinct_word_pairs: int  # bigrams
    list_used: float  # the fraction of headwords that occur


def count_headword_uses(wordlist: WordList, word_counts: Mapping[str, int]) -> dict[str, int]:
    """The frequency of each headword, summed over its forms."""
    return {word: sum(word_counts.get(form, 0) for form in forms) for word, forms in wordlist.headwords.items()}


def find_underrepresented_words(wordlist: WordList, word_counts: Mapping[str, int]) -> list[str]:
    """The least frequent third of the headwords, including ties."""
    headword_counts = count_headword_uses(wordlist, word_counts)
    threshold = sorted(headword_counts.values())[len(headword_counts) // 3]
    return [
        word for word, count in headword_counts.items() if count <= threshold and len(word) >= MIN_REQUESTED_WORD_LENGTH
    ]


def get_diversity_metrics(workspace: Workspace, db: Database) -> DiversityMetrics | None:
    """None if there is no accepted dialogue."""
    dialogues_hash = statistics.hash_dialogues(db)
    if not dialogues_hash:
        return None
    wordlist_hash = crc32(vocabulary.get_wordlist(db).dumps().encode())
    cache_key = f"{dialogues_hash} {wordlist_hash}"
    cache_path = workspace.root / CACHE_FILE
    with suppress(OSError, ValueError, KeyError, TypeError):  # a missing, corrupt or stale cache
        fields = json.loads(cache_path.read_bytes())[cache_key]
        return DiversityMetrics(**fields | {"lengths": dict(fields["lengths"])})
    metrics = _compute_metrics(db)
    with suppress(OSError):  # the cache is optional, also on a full disk
        if _is_cache_or_absent(cache_path):
            fields = asdict(metrics) | {"lengths": list(metrics.lengths.items())}
            write_text_atomically(cache_path, json.dumps({cache_key: fields}))
    return metrics


def _is_cache_or_absent(path: Path) -> bool:
    return not path.exists(follow_symlinks=False) or bool(_CACHE_PREFIX.match(path.read_bytes()))


def _compute_metrics(db: Database) -> DiversityMetrics:
    with ThreadPoolExecutor(1) as executor:  # DuckDB gives a query only one thread per 120,000 rows
        bigram_count = executor.submit(statistics.count_distinct_bigrams, db.create_cursor())
        lengths = statistics.count_dialogue_lengths(db)
        first_turn_count = statistics.count_distinct_first_turns(db)
        headword_counts = count_headword_uses(vocabulary.get_wordlist(db), vocabulary.count_words(db))
    dialogue_count = sum(lengths.values())
    long_count = sum(count for length, count in lengths.items() if length >= LONG_DIALOGUE_TURNS)
    return DiversityMetrics(
        distinct_openers=first_turn_count / dialogue_count,
        lengths=lengths,
        commonest_length=max(lengths.values()) / dialogue_count,
        ten_or_more=long_count / dialogue_count,
        distinct_word_pairs=bigram_count.result(),
        list_used=sum(map(bool, headword_counts.values())) / len(headword_counts),
    )
