"""Data parallelism under `torchrun`. With a single process, every function here is a no-op."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed


def get_rank() -> int:
    return int(os.environ.get("RANK", 0)) if get_world_size() > 1 else 0


def get_local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def get_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Initialize the process group and destroy it on exit. A nested call does neither."""
    if get_world_size() == 1 or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def all_reduce_sum(*values: float) -> list[float]:
    """Return the sum of each value over all processes. Also acts as a barrier."""
    sums = torch.tensor(values, dtype=torch.float64)
    if get_world_size() > 1:
        distributed.all_reduce(sums)
    return sums.tolist()


@contextmanager
def main_process_first() -> Iterator[None]:
    """Run the block on rank 0 first, so that the other ranks can read its cached results."""
    if get_rank() > 0:
        all_reduce_sum(0)
    yield
    if get_rank() == 0:
        all_reduce_sum(0)
