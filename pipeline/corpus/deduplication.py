"""Exact and near-duplicate detection with MinHash and locality-sensitive hashing.

It uses only the original texts, so a change of word list never changes what is a duplicate. The hashes are stored.
"""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple
from zlib import crc32

import numpy as np

from pipeline.corpus.filtering import MIN_TRUNCATED_TURNS
from pipeline.store.rows import Kind, Split

JACCARD_THRESHOLD = 0.7  # over word trigrams
# A pair shares a band with probability 0.94 at a similarity of 0.7, and 0.995 at 0.8.
BAND_COUNT = 10
HASHES_PER_BAND = 4
MIN_MINHASH_WORDS = 8
VALIDATION_MODULUS = 20  # one text in 20

_WORD = re.compile(r"[^\s.,!?;:\"']+|\n")


def _hash_text(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


_HASH_MULTIPLIERS = np.array(
    [_hash_text(f"mixer {index}") | 1 for index in range(BAND_COUNT * HASHES_PER_BAND)], dtype=np.uint64
)


def compute_hashes(kind: str, text: str) -> list[int]:
    """The exact hash of `text`, the hash of its first `MIN_TRUNCATED_TURNS` turns, then one hash per MinHash band."""
    if kind == Kind.PASSAGE:
        return [_hash_text(text)]
    words = _WORD.findall(text.lower())
    normalized_text = " ".join(words)
    first_turns = normalized_text.split("\n")[:MIN_TRUNCATED_TURNS]
    hashes = [_hash_text(f"{kind} {normalized_text or text}"), _hash_text(f"head of {kind} {first_turns}")]
    if len(words) < MIN_MINHASH_WORDS:
        return hashes
    return hashes + _compute_band_hashes(kind, words)


def _compute_band_hashes(kind: str, words: Sequence[str]) -> list[int]:
    word_hashes = np.array([crc32(word.encode()) for word in words], dtype=np.uint64)
    shingle_hashes = word_hashes[:-2] * _HASH_MULTIPLIERS[0]
    shingle_hashes += word_hashes[1:-1] * _HASH_MULTIPLIERS[1]
    shingle_hashes += word_hashes[2:] * _HASH_MULTIPLIERS[2]
    shingle_hashes ^= shingle_hashes >> np.uint64(29)
    signature = (_HASH_MULTIPLIERS[:, None] * shingle_hashes).min(axis=1)
    bands = (signature * _HASH_MULTIPLIERS).reshape(BAND_COUNT, HASHES_PER_BAND)
    band_hashes: list[int] = (bands.sum(axis=1) + np.uint64(crc32(kind.encode()))).tolist()
    return band_hashes


def assign_split(hashes: Sequence[int]) -> Split:
    return Split.VALIDATION if hashes[0] % VALIDATION_MODULUS == 0 else Split.TRAIN


class DeduplicationResult(NamedTuple):
    duplicate_of: int | None
    allow_truncation: bool  # false if truncation could produce a duplicate


class DuplicateIndex:
    """`item_id_by_hash` maps each known hash to the first item that had it. `texts` has those items' texts."""

    def __init__(self, item_id_by_hash: dict[int, int], texts: dict[int, str]) -> None:
        self._item_id_by_hash = item_id_by_hash
        self._texts = texts

    def add_text(
        self, item_id: int, text: str, hashes: Sequence[int], *, compare_questions: bool = False
    ) -> DeduplicationResult:
        """Index `text`, unless it is a duplicate. With `compare_questions`, a shared answer does not make it one."""
        duplicate_of = self._find_original(text, hashes, compare_questions)
        if duplicate_of is not None:
            return DeduplicationResult(duplicate_of, allow_truncation=False)
        has_known_prefix = len(hashes) > 1 and hashes[1] in self._item_id_by_hash
        self._texts[item_id] = text
        for item_hash in hashes:
            self._item_id_by_hash.setdefault(item_hash, item_id)
        return DeduplicationResult(None, allow_truncation=not has_known_prefix)

    def _find_original(self, text: str, hashes: Sequence[int], compare_questions: bool) -> int | None:
        if hashes[0] in self._item_id_by_hash:
            return self._item_id_by_hash[hashes[0]]
        candidate_ids = {self._item_id_by_hash[band] for band in hashes[2:] if band in self._item_id_by_hash}
        if not candidate_ids:
            return None
        shingles = _get_shingles(text)
        for candidate_id in sorted(candidate_ids):
            if compare_questions and not _have_same_questions(text, self._texts[candidate_id]):
                continue
            candidate_shingles = _get_shingles(self._texts[candidate_id])
            if len(shingles & candidate_shingles) >= JACCARD_THRESHOLD * len(shingles | candidate_shingles):
                return candidate_id
        return None


def _have_same_questions(first: str, second: str) -> bool:
    """Whether the user turns of two dialogues have the same words, or nearly so if there are several turns."""
    first_words, second_words = (_WORD.findall(" ".join(text.lower().split("\n")[::2])) for text in (first, second))
    if first.count("\n") == 1:
        return first_words == second_words
    return len({*first_words} & {*second_words}) >= JACCARD_THRESHOLD * len({*first_words, *second_words})


def _get_shingles(text: str) -> set[tuple[str, str, str]]:
    words = _WORD.findall(text.lower())
    return set(zip(words, words[1:], words[2:], strict=False))
