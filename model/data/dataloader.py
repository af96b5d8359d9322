"""An infinite, shuffled, resumable stream of batches from weighted datasets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from model.data.packing import Batch, Example, concatenate_batches, pack_examples
from model.errors import ModelError
from model.tokenizer import Tokenizer

BLOCK_ROWS = 256  # about this many rows are packed and shuffled together
MAX_EMPTY_BLOCKS = 10  # consecutive blocks without a row, before the loader raises an error


class Dataset(Protocol):
    """Indexed items of text, each of which yields examples."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def window(self) -> int:
        """The maximum sequence length of an example."""

    @property
    def tokens(self) -> int:
        """The approximate token count of one epoch."""

    def __len__(self) -> int: ...

    def take_fraction(self, fraction: float) -> Dataset:
        """Return a deterministic subset with about `fraction` of the items."""

    def iter_examples(self, index: int, epoch: int, rng: Random) -> Iterable[Example]:
        """Yield the examples of item `index` in `epoch`."""


def sample_examples(dataset: Dataset, token_count: float) -> list[Example]:
    """Return a deterministic sample of about `token_count` tokens, from evenly spaced items."""
    item_count = round(len(dataset) * token_count / max(dataset.tokens, 1))
    item_count = min(len(dataset), max(1, item_count))
    indices = (position * len(dataset) // item_count for position in range(item_count))
    rng = Random(0)
    return [example for index in indices for example in dataset.iter_examples(index, 0, rng)]


@dataclass(frozen=True)
class DataLoaderState:
    """The position of the next row."""

    block_index: int = 0
    row_index: int = 0


class DataLoader:
    """Mixes datasets by their weights in tokens, and samples each without replacement within an epoch.

    Rows are built in blocks. A block depends only on the seed and its index, so `DataLoaderState` is the whole state.
    There is no worker thread: on a GPU, the host builds the next block while the device runs the queued steps.
    """

    def __init__(self, weighted_datasets: Sequence[tuple[Dataset, float]], seed: int) -> None:
        self.sequence_length = max(dataset.window for dataset, _ in weighted_datasets)
        self._seed = seed
        total_weight = sum(weight for _, weight in weighted_datasets)
        self._dataset_fractions = [(dataset, weight / total_weight) for dataset, weight in weighted_datasets]
        total_tokens = sum(dataset.tokens for dataset, _ in weighted_datasets)
        self._block_tokens = min(BLOCK_ROWS * self.sequence_length, total_tokens)
        self._permutations: dict[int, tuple[int, NDArray[np.int64]]] = {}  # dataset index -> (epoch, item order)

    def iter_batches(self, row_count: int, start: DataLoaderState) -> Iterator[tuple[Batch, DataLoaderState]]:
        """Yield batches of `row_count` rows indefinitely, each with the state from which to resume after it."""
        parts: list[Batch] = []
        row_index = start.row_index
        missing_rows = row_count
        for block_index, block in enumerate(self._iter_blocks(start.block_index), start.block_index):
            while row_index < block.row_count:
                part = block.select_rows(slice(row_index, row_index + missing_rows))
                parts.append(part)
                row_index += part.row_count
                missing_rows -= part.row_count
                if not missing_rows:
                    yield concatenate_batches(parts), DataLoaderState(block_index, row_index)
                    parts = []
                    missing_rows = row_count
            row_index = 0

    def _iter_blocks(self, first_index: int) -> Iterator[Batch]:
        empty_block_count = 0
        for block_index in count(first_index):
            block = self._build_block(block_index)
            empty_block_count = 0 if block.row_count else empty_block_count + 1
            if empty_block_count > MAX_EMPTY_BLOCKS:
                raise ModelError(f"No example fits in a context of {self.sequence_length} tokens. Increase `context`.")
            yield block

    def _build_block(self, block_index: int) -> Batch:
        rng = Random(f"{self._seed} {block_index}")
        examples: list[Example] = []
        for dataset_index, (dataset, fraction) in enumerate(self._dataset_fractions):
            items_per_block = fraction * self._block_tokens / dataset.tokens * len(dataset)
            for draw_index in range(round(block_index * items_per_block), round((block_index + 1) * items_per_block)):
                epoch, position = divmod(draw_index, len(dataset))
                item_index = int(self._get_permutation(dataset_index, epoch)[position])
                examples += dataset.iter_examples(item_index, epoch, rng)
        block = pack_examples(examples, self.sequence_length)
        row_order = rng.sample(range(block.row_count), block.row_count)
        return block.select_rows(torch.tensor(row_order, dtype=torch.long))

    def _get_permutation(self, dataset_index: int, epoch: int) -> NDArray[np.int64]:
        cached = self._permutations.get(dataset_index)
        if cached is None or cached[0] != epoch:
            dataset, _ = self._dataset_fractions[dataset_index]
            generator = np.random.default_rng([self._seed, dataset_index, epoch])
            cached = (epoch, generator.permutation(len(dataset)))
            self._permutations[dataset_index] = cached
        return cached[1]
