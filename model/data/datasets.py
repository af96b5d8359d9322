"""Datasets for the three kinds of training text: running text, single sentences and dialogues."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, pairwise
from random import Random

import numpy as np
from numpy.typing import NDArray

from model.chat_format import Dialogue, encode_dialogue
from model.data.packing import Batch, Example, pack_examples
from model.errors import ModelError
from model.tokenizer import Tokenizer

type TokenIds = NDArray[np.unsignedinteger]

ENCODING_BATCH_SIZE = 1000  # texts
# A fraction of the stride. Multiples of the golden ratio spread window boundaries evenly over the epochs.
EPOCH_OFFSET_FRACTION = 0.618
SIZE_ESTIMATE_DIALOGUES = 400


def get_token_dtype(tokenizer: Tokenizer) -> np.dtype[np.unsignedinteger]:
    return np.min_scalar_type(tokenizer.vocab_size)


def encode_texts(tokenizer: Tokenizer, texts: Iterable[str]) -> Iterator[TokenIds]:
    """Yield the token ids of `texts` in chunks, with `<eos>` after each text."""
    for text_batch in batched(texts, ENCODING_BATCH_SIZE, strict=False):
        encodings = tokenizer.encode_batch(text_batch)
        ids = (token_id for encoding in encodings for token_id in (*encoding, tokenizer.eos))
        yield np.fromiter(ids, get_token_dtype(tokenizer))


@dataclass(frozen=True, eq=False)
class TextDataset:
    """Running text, as windows of `window` tokens that start every `stride` tokens."""

    ids: TokenIds
    tokenizer: Tokenizer
    window: int
    stride: int

    def __post_init__(self) -> None:
        if not 0 < self.stride <= self.window:
            raise ModelError(f"`stride` must be from 1 to `window` ({self.window}), not {self.stride}.")
        if len(self.ids) < 2:
            raise ModelError("There is too little text: a dataset needs at least 2 tokens in each split.")

    @classmethod
    def from_texts(
        cls, texts: Sequence[str], tokenizer: Tokenizer | None = None, window: int = 256, stride: int | None = None
    ) -> TextDataset:
        """Without a `tokenizer`, one is trained on `texts`. Without a `stride`, windows do not overlap."""
        texts = [texts] if isinstance(texts, str) else texts
        tokenizer = tokenizer or Tokenizer.train(texts)
        ids = np.concatenate([np.empty(0, get_token_dtype(tokenizer)), *encode_texts(tokenizer, texts)])
        return cls(ids, tokenizer, window, window if stride is None else stride)

    @property
    def tokens(self) -> int:
        overlap = self.window - self.stride
        return len(self.ids) - 1 + (len(self) - 1) * overlap

    def __len__(self) -> int:
        return 1 + max(0, math.ceil((len(self.ids) - 1 - self.window) / self.stride))

    def split(self, validation: float = 0.05) -> tuple[TextDataset, TextDataset]:
        """Return the training split and the validation split, which is the last `validation` fraction of the text."""
        if not 0 < validation < 1:
            raise ModelError(f"`validation` must be between 0 and 1, not {validation}.")
        boundary = len(self.ids) - max(2, round(validation * len(self.ids)))
        return replace(self, ids=self.ids[:boundary]), replace(self, ids=self.ids[boundary:])

    def take_fraction(self, fraction: float) -> TextDataset:
        """Return the first `fraction` of the text."""
        return replace(self, ids=self.ids[: max(2, round(fraction * len(self.ids)))])

    def batches(self, size: int) -> Iterator[Batch]:
        """Yield one epoch in order, `size` windows at a time. The last window is padded."""
        for indices in batched(range(len(self)), size, strict=False):
            yield pack_examples((self._get_window(index * self.stride) for index in indices), self.window)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self.tokenizer.decode(map(int, ids))

    def iter_examples(self, index: int, epoch: int, rng: Random) -> Iterator[Example]:
        offset = int(epoch * EPOCH_OFFSET_FRACTION % 1 * self.stride)
        if index == 0:
            yield Example(self.ids[: offset + 1].tolist())
        yield self._get_window(index * self.stride + offset)

    def _get_window(self, start: int) -> Example:
        return Example(self.ids[start : start + self.window + 1].tolist())


class SentenceDataset:
    """Independent sentences, separated by `<eos>` in `ids`. Each is one example."""

    def __init__(self, ids: TokenIds, tokenizer: Tokenizer, window: int) -> None:
        self.ids = ids
        self.tokenizer = tokenizer
        self.window = window
        self.tokens = len(ids)
        self._eos_positions = np.flatnonzero(ids == tokenizer.eos)

    def __len__(self) -> int:
        return len(self._eos_positions)

    def take_fraction(self, fraction: float) -> SentenceDataset:
        """Return the first `fraction` of the sentences."""
        end = self._eos_positions[: math.ceil(fraction * len(self))].max(initial=0)
        return SentenceDataset(self.ids[: end + 1], self.tokenizer, self.window)

    def iter_examples(self, index: int, epoch: int, rng: Random) -> Iterator[Example]:
        # Half of the examples include the preceding <eos>, so that the model learns how a text starts.
        start = self._eos_positions[index - 1] + rng.randrange(2) if index else 0
        end = min(self._eos_positions[index], start + self.window)
        yield Example(self.ids[start : end + 1].tolist())


def skip_augmentation(turns: tuple[str, ...], rng: Random) -> list[Dialogue]:
    return [Dialogue(turns)]


@dataclass(frozen=True, eq=False)
class DialogueDataset:
    """Whole dialogues. `vary` is the augmentation: it returns the variants of a dialogue for one epoch."""

    dialogues: Sequence[tuple[str, ...]]
    tokenizer: Tokenizer
    window: int
    replies_only: bool = True
    vary: Callable[[tuple[str, ...], Random], Iterable[Dialogue]] = skip_augmentation

    @cached_property
    def tokens(self) -> int:
        indices = range(0, len(self), 1 + len(self) // SIZE_ESTIMATE_DIALOGUES)
        rng = Random(0)
        sample_tokens = sum(len(example.ids) - 1 for index in indices for example in self.iter_examples(index, 0, rng))
        return sample_tokens * len(self) // max(1, len(indices))

    def __len__(self) -> int:
        return len(self.dialogues)

    def take_fraction(self, fraction: float) -> DialogueDataset:
        """Return a fixed random sample of the dialogues. It contains the sample for every smaller `fraction`."""
        indices = np.random.default_rng(0).permutation(len(self))[: math.ceil(fraction * len(self))]
        return replace(self, dialogues=[self.dialogues[index] for index in sorted(indices.tolist())])

    def replies(self) -> DialogueDataset:
        """Return the same dialogues with loss on the replies only."""
        return replace(self, replies_only=True)

    def iter_examples(self, index: int, epoch: int, rng: Random) -> Iterator[Example]:
        for dialogue in self.vary(self.dialogues[index], rng):
            ids, is_reply = encode_dialogue(self.tokenizer, dialogue)
            loss_mask = is_reply if self.replies_only else [True] * len(ids)
            if dialogue.memory:  # the memory is input only
                prefix_length = ids.index(self.tokenizer.user) + 1
                loss_mask = [False] * prefix_length + loss_mask[prefix_length:]
            yield from self._split_to_window(ids, loss_mask)

    def _split_to_window(self, ids: list[int], loss_mask: list[bool]) -> Iterator[Example]:
        """Split a long dialogue between exchanges. A later example repeats the previous exchange, if that fits."""
        max_length = self.window + 1
        if len(ids) <= max_length and ids[-1] == self.tokenizer.eos:
            yield Example(ids, loss_mask)
            return
        boundaries = [0, *(index + 1 for index, token_id in enumerate(ids) if token_id == self.tokenizer.eos)]
        next_ends = [*boundaries[2:], math.inf]
        start = 0
        loss_start = 0
        for (exchange_start, end), next_end in zip(pairwise(boundaries), next_ends, strict=True):
            if next_end - start > max_length:
                example_mask = [False] * (loss_start - start) + loss_mask[loss_start:end]
                yield Example(ids[start:end][:max_length], example_mask[:max_length])
                start = exchange_start if next_end - exchange_start <= max_length else end
                loss_start = end
