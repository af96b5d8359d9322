"""The tokenizer and the token arrays of a corpus, cached on disk until the corpus changes.

A missing or truncated file is rebuilt.
"""

import logging
import math
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import batched, islice
from pathlib import Path

import numpy as np

from model.atomic_io import write_atomically, write_text_atomically
from model.data.datasets import TokenIds, encode_texts, get_token_dtype
from model.errors import ModelError
from model.tokenizer import MIN_VOCAB_SIZE, Tokenizer
from pipeline.artifacts import is_token_cache_entry
from pipeline.store import splits
from pipeline.workspace import Workspace

SAMPLE_CHARS = 20_000_000  # of each kind of real text, for training the tokenizer
CHARS_PER_ENTRY = 50  # a vocabulary larger than this allows would be mostly tokens too rare to learn
MIN_MERGE_COUNT = 100
SAMPLE_SENTENCES = 50_000
SAMPLE_TEMPLATE_DIALOGUES = 10_000
LOWERCASE_INTERVAL = 20  # one turn in this many is lower-cased, because users often type without capitals
SENTENCE_BATCH_SIZE = 2000

logger = logging.getLogger(__name__)


def choose_vocab_size(summary: splits.CorpusSummary, max_size: int) -> int:
    return min(max_size, max(MIN_VOCAB_SIZE + MIN_MERGE_COUNT, sum(summary.char_counts.values()) // CHARS_PER_ENTRY))


def encode_sentences(tokenizer: Tokenizer, sentences: Iterable[str]) -> Iterator[bytes]:
    """The ids of single-spaced lines, each followed by `<eos>`.

    Millions of sentences have few distinct words, so each word is encoded once, with the space before it. That gives
    the same ids with our own BPE. Another tokenizer may join words, so the first sentences are encoded both ways.
    """

    @cache
    def encode_word(text: str) -> bytes:
        return np.array(tokenizer.encode(text) if text else [tokenizer.eos], get_token_dtype(tokenizer)).tobytes()

    def encode_by_word(sentence_batch: Iterable[str]) -> bytes:
        lines = (
            "\n\n".join(sentence_batch).replace(" ", "\n ") + "\n"
        )  # one word a line, and an empty line for each <eos>
        return b"".join(map(encode_word, lines.split("\n")))

    is_equivalent = None
    for sentence_batch in batched(sentences, SENTENCE_BATCH_SIZE, strict=False):
        if is_equivalent is None:
            is_equivalent = encode_by_word(sentence_batch) == b"".join(_encode_to_bytes(tokenizer, sentence_batch))
        yield from [encode_by_word(sentence_batch)] if is_equivalent else _encode_to_bytes(tokenizer, sentence_batch)


def _encode_to_bytes(tokenizer: Tokenizer, texts: Iterable[str]) -> Iterator[bytes]:
    return (ids.tobytes() for ids in encode_texts(tokenizer, texts))


def _map_token_ids(path: Path, tokenizer: Tokenizer) -> TokenIds:
    return np.asarray(np.memmap(path, get_token_dtype(tokenizer), mode="r"))


class TokenCache:
    def __init__(self, workspace: Workspace, summary: splits.CorpusSummary) -> None:
        self.workspace = workspace
        self.summary = summary
        self.directory = workspace.root / "tokens" / summary.fingerprint

    def delete_stale_entries(self) -> None:
        """Delete the cache files of other corpora. Any other file in `tokens/` stays, with its directory."""
        for path in list(self.directory.parent.glob("*/*")):
            if path.parent == self.directory or path.parent.is_symlink() or not is_token_cache_entry(path):
                continue
            with suppress(OSError):  # the file is in use, or the directory is not empty
                if path.suffix == ".draft":
                    shutil.rmtree(path)
                else:
                    path.unlink()
                path.parent.rmdir()

    def get_tokenizer(self, vocab_size: int) -> Tokenizer:
        """Return a BPE trained on the training split."""
        path = self.directory / f"tokenizer-{vocab_size}.json"
        with suppress(ModelError):
            return Tokenizer.load(path)
        logger.info("Training the tokenizer.")
        write_text_atomically(path, Tokenizer.train(self._iter_tokenizer_texts(), vocab_size).dumps())
        return Tokenizer.load(path)

    def get_token_ids(self, tokenizer: Tokenizer, kind: str, split: str) -> TokenIds:
        """Return the memory-mapped token ids of all "sentences" or "passages" of a split."""
        path = self.directory / f"{kind}-{split}-{tokenizer.fingerprint[:16]}.bin"
        count = self.summary.text_counts[kind, split]
        with suppress(FileNotFoundError, ValueError):
            if np.count_nonzero(_map_token_ids(path, tokenizer) == tokenizer.eos) >= count:
                return _map_token_ids(path, tokenizer)
        if split == "train":
            logger.info(f"Encoding {count:,} {kind}.")
        if kind == "sentences":
            encoded = encode_sentences(tokenizer, splits.iter_sentences(self.workspace, split))
        else:
            encoded = _encode_to_bytes(tokenizer, splits.iter_passages(self.workspace, split))
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(encoded)
        return _map_token_ids(path, tokenizer)

    def _iter_tokenizer_texts(self) -> Iterator[str]:
        def subsample(kind: str, texts: Iterable[str]) -> Iterator[str]:
            return islice(texts, 0, None, max(1, math.ceil(self.summary.char_counts[kind, "train"] / SAMPLE_CHARS)))

        yield from subsample("passages", splits.iter_passages(self.workspace, "train"))
        turns = (turn for dialogue in splits.iter_dialogues(self.workspace, "train") for turn in dialogue)
        for index, turn in enumerate(subsample("dialogues", turns)):
            yield turn.lower() if index % LOWERCASE_INTERVAL == 0 else turn
        yield from splits.iter_sentences(self.workspace, "train", limit=SAMPLE_SENTENCES)
        for dialogue in splits.iter_template_dialogues(self.workspace, "train", limit=SAMPLE_TEMPLATE_DIALOGUES):
            yield from dialogue
