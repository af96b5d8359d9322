"""Replays a training step as a CUDA graph, which replaces about a thousand kernel launches with one."""

import logging
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from model.data.packing import Batch

logger = logging.getLogger(__name__)


class StepGraph:
    """Caches the graph of one step. A new `key` or batch shape runs one step eagerly, and then captures it again."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._signature: Hashable = None
        self._captured: tuple[torch.cuda.CUDAGraph, Batch, Tensor] | None = None
        self._capture_failed = False

    def run(self, key: Hashable, batch: Batch, compute_step: Callable[[Batch], Tensor]) -> Tensor:
        """Return `compute_step(batch)`. Calls with an equal `key` must launch the same kernels."""
        signature = (key, batch.tokens.shape)
        if self._captured and signature == self._signature:
            graph, static_batch, static_loss = self._captured
            for destination, source in zip(static_batch, batch, strict=True):
                destination.copy_(source.pin_memory(), non_blocking=True)
            graph.replay()
            return static_loss.clone()
        if self._capture_failed:
            return compute_step(batch.to(self._device))

        self._captured = None
        self._signature = signature
        static_batch = batch.to(self._device)
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()
        with torch.cuda.stream(self._stream):  # capture needs a non-default stream on which the step has already run
            loss = compute_step(static_batch)
        torch.cuda.synchronize(self._device)
        self._capture(static_batch, compute_step)
        return loss

    def _capture(self, static_batch: Batch, compute_step: Callable[[Batch], Tensor]) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                static_loss = compute_step(static_batch)
        except RuntimeError as error:
            self._capture_failed = True
            cause = str(error).partition("\n")[0]
            logger.info(f"CUDA graph capture failed ({cause}): continuing without it, which is slower.")
        else:
            self._captured = (graph, static_batch, static_loss)
