"""Language-modeling metrics: bits per byte, and accuracy on minimal pairs."""

import json
import math
import re
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from random import Random
from typing import NamedTuple

from pipeline.errors import PipelineError
from pipeline.evaluation.adapters import ModelAdapter, Turns
from pipeline.evaluation.metrics import Metric, compute_bootstrap_ratio, compute_proportion
from pipeline.evaluation.response_selection import list_bot_turns
from pipeline.readers import find_files
from vocab import normalize

MAX_PAIR_COUNT = 1000
MAX_PAIR_MEGABYTES = 200
BITS_PER_BYTE_ITEM_COUNT = 150
CHUNK_CHARACTERS = 200
SCORING_BATCH_SIZE = 20
UNIFORM_BITS_PER_BYTE = 8


class GrammarPair(NamedTuple):
    grammatical: str
    ungrammatical: str


def score_reply_bits(adapter: ModelAdapter, dialogues: Sequence[Turns]) -> Metric | None:
    """Bits per byte of bot turns, each given up to three turns before it."""
    items = _sample(list_bot_turns(dialogues), BITS_PER_BYTE_ITEM_COUNT)
    log_probs = [adapter.score_replies(item.context, [item.reply])[0] for item in items]
    return _compute_bits_per_byte("Bits per byte of replies", log_probs, [item.reply for item in items])


def score_text_bits(adapter: ModelAdapter, texts: Sequence[str]) -> Metric | None:
    chunks = [
        text[start : start + CHUNK_CHARACTERS] for text in texts for start in range(0, len(text), CHUNK_CHARACTERS)
    ]
    chunks = _sample(chunks, BITS_PER_BYTE_ITEM_COUNT)
    return _compute_bits_per_byte("Bits per byte of text", _score_texts(adapter, chunks), chunks)


def score_grammar_pairs(adapter: ModelAdapter, pairs: Sequence[GrammarPair]) -> Metric | None:
    """The fraction of pairs in which the grammatical sentence is more probable. A tie scores 0.5."""
    log_probs = _score_texts(adapter, [sentence for pair in _sample(pairs, MAX_PAIR_COUNT) for sentence in pair])
    scores = [
        0.5 if grammatical == ungrammatical else float(grammatical > ungrammatical)
        for grammatical, ungrammatical in batched(log_probs, 2, strict=True)
    ]
    return compute_proportion("Grammar pairs", scores, chance=0.5)


def read_grammar_pairs(path: Path) -> list[GrammarPair]:
    """Read a file or directory of BLiMP's `.jsonl`, or of Zorro's `.txt`, where the ungrammatical line comes first."""
    files = [file for file in find_files(path) if file == path or file.suffix.lower() in (".jsonl", ".txt")]
    if sum(file.stat().st_size for file in files) > MAX_PAIR_MEGABYTES * 10**6:
        raise PipelineError(
            f"{path} is larger than {MAX_PAIR_MEGABYTES} MB. Give a subset: only {MAX_PAIR_COUNT} pairs are scored."
        )
    pairs = [pair for file in files if file.is_file() for pair in _read_pair_file(file)]
    if not pairs:
        raise PipelineError(f"There are no grammar pairs in {path}. Give BLiMP's .jsonl or Zorro's .txt files.")
    return pairs


def _read_pair_file(file: Path) -> list[GrammarPair]:
    try:
        lines = [line.strip() for line in file.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
        if file.suffix.lower() == ".jsonl" or (lines and lines[0].startswith("{")):
            pairs = [(row["sentence_good"], row["sentence_bad"]) for row in map(json.loads, lines)]
        else:
            pairs = list(zip(lines[1::2], lines[::2], strict=True))
        return [GrammarPair(*map(_restore_orthography, pair)) for pair in pairs]
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError) as error:
        raise PipelineError(
            f"{file} is not a UTF-8 file of grammar pairs. Each line must be JSON with sentence_good and "
            "sentence_bad (BLiMP), or else a bad sentence and a good one must alternate (Zorro)."
        ) from error


def _restore_orthography(sentence: str) -> str:
    """Zorro's sentences are lower case with spaces before punctuation, unlike any training text."""
    sentence = re.sub(r"\bi\b", "I", normalize(sentence))
    return sentence[0].upper() + sentence[1:]


def _sample[T](items: Sequence[T], max_count: int) -> list[T]:
    return Random(0).sample(items, min(max_count, len(items)))


def _score_texts(adapter: ModelAdapter, texts: Sequence[str]) -> list[float]:
    batches = batched(texts, SCORING_BATCH_SIZE, strict=False)
    return [log_prob for batch in batches for log_prob in adapter.score_texts(batch)]


def _compute_bits_per_byte(label: str, log_probs: Sequence[float], texts: Sequence[str]) -> Metric | None:
    bit_counts = [-log_prob / math.log(2) for log_prob in log_probs]
    byte_counts = [len(text.encode("utf-8")) for text in texts]
    return compute_bootstrap_ratio(label, bit_counts, byte_counts, chance=UNIFORM_BITS_PER_BYTE, unit="bits")
