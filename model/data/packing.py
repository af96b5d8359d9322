"""Examples, batches, and best-fit packing of examples into fixed-length rows."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from model.gpt import IGNORE_INDEX


class Example(NamedTuple):
    """One document. A token is a target where `loss_mask` is true or None, except for the first token."""

    ids: Sequence[int]
    loss_mask: Sequence[bool] | None = None

    @property
    def has_targets(self) -> bool:
        return len(self.ids) > 1 and (self.loss_mask is None or any(self.loss_mask[1:]))


class Batch(NamedTuple):
    """The arguments of `GPT.loss`, each (rows, time). `document_ids` numbers a row's examples from 1; 0 is padding."""

    tokens: Tensor
    targets: Tensor
    document_ids: Tensor

    @property
    def row_count(self) -> int:
        return len(self.tokens)

    @property
    def target_count(self) -> int:
        return int((self.targets != IGNORE_INDEX).sum())

    def select_rows(self, rows: slice | Tensor) -> Batch:
        return Batch(*(tensor[rows] for tensor in self))

    def split(self, row_count: int) -> list[Batch]:
        """Split into batches of at most `row_count` rows."""
        return [self.select_rows(slice(start, start + row_count)) for start in range(0, self.row_count, row_count)]

    def to(self, device: torch.device) -> Batch:
        if device.type == "cuda":
            return Batch(*(tensor.pin_memory().to(device, non_blocking=True) for tensor in self))
        return Batch(*(tensor.to(device) for tensor in self))


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    return Batch(*map(torch.cat, zip(*batches, strict=True)))


def pack_examples(examples: Iterable[Example], sequence_length: int) -> Batch:
    """Pack whole examples into rows of `sequence_length` positions. Examples without targets are dropped."""
    sorted_examples = sorted((item for item in examples if item.has_targets), key=lambda item: -len(item.ids))
    lengths = [len(example.ids) - 1 for example in sorted_examples]
    row_count, starts, document_numbers = _assign_positions(lengths, sequence_length)

    ids = np.fromiter(chain.from_iterable(example.ids for example in sorted_examples), np.int64)
    masks = (b"\1" * len(item.ids) if item.loss_mask is None else bytes(item.loss_mask) for item in sorted_examples)
    target_ids = np.where(np.frombuffer(b"".join(masks), np.bool_), ids, IGNORE_INDEX)
    length_array = np.array(lengths, np.int64)
    example_indices = np.repeat(np.arange(len(lengths)), length_array)
    input_indices = np.arange(len(example_indices))
    source_indices = input_indices + example_indices  # skips the last id of each example, which is only a target
    shifts = np.array(starts, np.int64) - (length_array.cumsum() - length_array)
    destination_indices = input_indices + shifts[example_indices]

    def scatter_values(values: NDArray[np.int64], padding_value: int) -> Tensor:
        array = np.full(row_count * sequence_length, padding_value, np.int64)
        array[destination_indices] = values
        return torch.from_numpy(array).view(row_count, sequence_length)

    return Batch(
        tokens=scatter_values(ids[source_indices], 0),
        targets=scatter_values(target_ids[source_indices + 1], IGNORE_INDEX),
        document_ids=scatter_values(np.array(document_numbers, np.int64)[example_indices], 0),
    )


def _assign_positions(lengths: list[int], sequence_length: int) -> tuple[int, list[int], list[int]]:
    """Best-fit packing: each example goes into the fullest row that has space for it.

    Returns the row count, each example's offset in the flattened rows, and its 1-based number within its row.
    """
    document_counts: list[int] = []
    starts = []
    document_numbers = []
    rows_by_free_space: list[list[int]] = [[] for _ in range(sequence_length + 1)]
    has_row_by_free_space = bytearray(sequence_length + 1)  # `find` searches it at C speed
    for length in lengths:
        free_space = has_row_by_free_space.find(True, length)
        if free_space < 0:
            free_space = sequence_length
            row_index = len(document_counts)
            document_counts.append(0)
        else:
            row_index = rows_by_free_space[free_space].pop()
            has_row_by_free_space[free_space] = bool(rows_by_free_space[free_space])
        document_counts[row_index] += 1
        document_numbers.append(document_counts[row_index])
        starts.append((row_index + 1) * sequence_length - free_space)
        rows_by_free_space[free_space - length].append(row_index)
        has_row_by_free_space[free_space - length] = True
    return len(document_counts), starts, document_numbers
