"""One training step: gradient accumulation over micro-batches, mixed precision, DDP and the optimizer update."""

import copy
import logging
import math
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
lazy from torch._dynamo.exc import TorchDynamoException

from model.data.packing import Batch
from model.errors import ModelError
from model.gpt import GPT, IGNORE_INDEX
from model.training import distributed
from model.training.cuda_graph import StepGraph
from model.training.devices import DeviceConfig, is_out_of_memory
from model.training.loss import (
    MIN_SAMPLED_VOCAB_SIZE,
    compute_chunked_cross_entropy,
    compute_cross_entropy,
    find_copied_targets,
    sample_softmax_offsets,
)
from model.training.loss_scaling import LossScaler
from model.training.optimizer import OneSidedSOAP
from model.training.recipe import Recipe

logger = logging.getLogger(__name__)

OUT_OF_MEMORY_MESSAGE = "Out of memory. Close other programs, or choose a smaller `preset`."


@dataclass(frozen=True)
class StepSettings:
    """The scheduled values of one step."""

    lr_multiplier: float = 1.0
    seed: int = 0
    copy_weight: float = 0.0
    layer_count: int | None = None  # None: all layers


class _LossModule(torch.nn.Module):
    """The summed training loss as a module, which DistributedDataParallel can wrap."""

    def __init__(self, model: GPT, recipe: Recipe) -> None:
        super().__init__()
        self.model = model
        self.dropout = recipe.dropout
        self.compute_cross_entropy = compute_cross_entropy
        if recipe.compiled:
            self.compute_cross_entropy = torch.compile(compute_cross_entropy, dynamic=False)
            for block in model.blocks:  # all blocks share one compiled graph
                block.compile(dynamic=False)

    def forward(
        self, batch: Batch, layer_count: int | None, copy_weight: Tensor | None, logit_offsets: Tensor | None
    ) -> Tensor:
        gradient_weights = torch.ones_like(batch.targets, dtype=torch.float32)
        if copy_weight is not None:
            gradient_weights += copy_weight * find_copied_targets(batch, self.model.config.vocab_size)
        hidden_states = self.model.compute_hidden_states(
            batch.tokens, batch.document_ids, layer_count=layer_count, dropout=self.dropout
        )
        weight = self.model.embedding.weight
        if weight.is_cpu:
            return compute_chunked_cross_entropy(hidden_states, weight, batch.targets, gradient_weights, logit_offsets)
        return self.compute_cross_entropy(hidden_states, weight, batch.targets, gradient_weights)


class TrainStep:
    """Trains a copy of `model` on the device."""

    def __init__(self, model: GPT, device_config: DeviceConfig, recipe: Recipe) -> None:
        device = device_config.device
        self.micro_batch_size = device_config.estimate_micro_batch_size(model.config)
        self.model = copy.deepcopy(model).to(device).train()
        self.device_config = device_config
        self.optimizer = OneSidedSOAP(self.model, recipe.rate, recipe.weight_decay)
        self.scaler = LossScaler(device, is_enabled=device_config.dtype == torch.float16)
        self._copy_weight = torch.zeros((), device=device)
        self._is_compiled = recipe.compiled
        self._compilation_failed = False
        self._loss_module = _LossModule(self.model, recipe)
        self._ddp_module = None
        self._graph = None
        if distributed.get_world_size() > 1:
            self._ddp_module = DistributedDataParallel(self._loss_module, find_unused_parameters=True)
        elif device.type == "cuda":
            self._graph = StepGraph(device)

    def step(self, batch: Batch, settings: StepSettings) -> Tensor:
        """Update the weights from `batch`, which is the same in every process, without waiting for the device.

        Returns this process's part of the mean loss. It is NaN if the gradients are not finite, except in fp16, where
        an overflow only skips the step. The caller then calls `optimizer.refresh_bases`.
        """
        self.optimizer.prepare_step(settings.lr_multiplier, settings.layer_count or self.model.config.layers)
        self._copy_weight.fill_(settings.copy_weight)
        compute_step = partial(self._compute_step, settings=settings)
        self._seed_dropout(settings)
        try:
            if self._graph:
                return self._graph.run((settings.layer_count, settings.copy_weight > 0), batch, compute_step)
            return compute_step(batch.to(self.device_config.device))
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise ModelError(OUT_OF_MEMORY_MESSAGE) from error
            raise

    def _seed_dropout(self, settings: StepSettings) -> None:
        """Seeding each step makes dropout reproducible without a saved generator state."""
        if self._loss_module.dropout:
            torch.manual_seed(settings.seed * distributed.get_world_size() + distributed.get_rank())

    def _compute_step(self, batch: Batch, settings: StepSettings) -> Tensor:
        loss = self._accumulate_with_retries(batch, settings)
        is_finite = self.optimizer.apply_update(self.scaler.scale)
        self.scaler.update(is_finite)
        return loss if self.scaler.is_enabled else loss.where(is_finite, math.nan)

    def _accumulate_with_retries(self, batch: Batch, settings: StepSettings) -> Tensor:
        while True:
            try:
                with torch.compiler.set_stance("force_eager") if self._compilation_failed else nullcontext():
                    return self._accumulate_gradients(batch, settings)
            except RuntimeError as error:
                if batch.tokens.is_cuda and torch.cuda.is_current_stream_capturing():
                    raise
                if is_out_of_memory(error):
                    self._halve_micro_batch_size(batch, error)
                elif self._is_compiled and not self._compilation_failed and isinstance(error, TorchDynamoException):
                    self._compilation_failed = True
                    logger.info("torch.compile failed: continuing in eager mode, which is slower.")
                else:
                    raise
            self._seed_dropout(settings)

    def _halve_micro_batch_size(self, batch: Batch, error: RuntimeError) -> None:
        row_count = min(self.micro_batch_size, math.ceil(batch.tokens.numel() / self.model.config.context))
        if row_count == 1 or self._ddp_module is not None:  # the other processes cannot repeat a step
            raise ModelError(OUT_OF_MEMORY_MESSAGE) from error
        self.micro_batch_size = row_count // 2
        logger.info(f"Out of memory: accumulating gradients over micro-batches of {self.micro_batch_size} rows.")

    def _accumulate_gradients(self, batch: Batch, settings: StepSettings) -> Tensor:
        config = self.model.config
        logit_offsets = None
        if batch.tokens.is_cpu and config.vocab_size >= MIN_SAMPLED_VOCAB_SIZE:
            logit_offsets = sample_softmax_offsets(batch.targets, config.vocab_size, settings.seed)
        copy_weight = self._copy_weight if settings.copy_weight else None
        target_count = (batch.targets != IGNORE_INDEX).sum().clamp(min=1)
        world_size = distributed.get_world_size()
        local_batch = batch.select_rows(slice(distributed.get_rank(), None, world_size))
        micro_batches = local_batch.split(max(1, self.micro_batch_size * config.context // batch.tokens.shape[1]))
        module = self._ddp_module or self._loss_module
        total_loss = torch.zeros((), device=batch.tokens.device)
        self.optimizer.zero_grad()
        for micro_batch in micro_batches:
            is_last = micro_batch is micro_batches[-1]
            with self._ddp_module.no_sync() if self._ddp_module and not is_last else nullcontext():
                with self.device_config.autocast():
                    loss = module(micro_batch, settings.layer_count, copy_weight, logit_offsets) / target_count
                (loss * self.scaler.scale * world_size).backward()  # DDP averages the gradients
            total_loss += loss.detach()
        return total_loss
