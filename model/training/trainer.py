"""The training loop. Stages differ only in their data, and one schedule spans all of them."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from model.checkpoint import PRETRAIN_STAGE, SFT_STAGE, Checkpoint
from model.data.dataloader import DataLoader, DataLoaderState, Dataset
from model.data.datasets import DialogueDataset
from model.data.packing import Batch
from model.errors import ModelError
from model.gpt import GPT
from model.training import distributed, schedules
from model.training.devices import DeviceConfig, choose_device
from model.training.initialization import initialize_copy_head, initialize_embedding, sample_documents
from model.training.recipe import Recipe
from model.training.state import Step, TrainingProgress, TrainingState
from model.training.step import StepSettings, TrainStep
from model.training.validation import NON_FINITE_LOSS_MESSAGE, Validator

SAVE_INTERVAL_SECONDS = 60.0
LOG_INTERVAL_SECONDS = 1.0  # on a GPU; a CPU reports every step as it ends
GPU_VALIDATION_BATCH_DIVISOR = 4
EMA_WINDOW_FRACTION = 0.05  # of the steps so far
RUN_SEED_STRIDE = 2**24


@dataclass(frozen=True)
class Stage:
    """Datasets with their weights in tokens, trained on until `end_fraction` of the run is complete."""

    name: str
    weighted_datasets: Sequence[tuple[Dataset, float]]
    end_fraction: float = 1.0


@dataclass(frozen=True)
class Result:
    """`checkpoint` has the best weights, `losses` every step's training loss, `validations` the validated steps."""

    checkpoint: Checkpoint
    seconds: float
    tokens: int
    losses: list[float]
    validations: list[Step]

    @property
    def val_loss(self) -> float:
        return self.checkpoint.val_loss

    @property
    def perplexity(self) -> float:
        return math.exp(self.val_loss)


class _PendingStep(NamedTuple):
    """A step that is queued on the device. Its loss has not been copied to the host."""

    step: Step
    loss: Tensor


class _Clock:
    """The run's elapsed seconds. On a GPU the host runs ahead of the device, so between readings it extrapolates."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._last_reading = 0.0
        self.seconds_per_step = 0.0

    def read(self) -> float:
        return time.monotonic() - self._start_time

    def add_offset(self, seconds: float) -> None:
        self._start_time -= seconds
        self._last_reading += seconds

    def calibrate(self, elapsed_seconds: float, step_count: int) -> None:
        self.seconds_per_step = (elapsed_seconds - self._last_reading) / step_count
        self._last_reading = elapsed_seconds


class Trainer:
    """Trains `model` on a dataset or a list of stages, and leaves it with the weights that validated best.

    Given a `Checkpoint`, it continues from those weights, and the result keeps the word list and stays a chat model.
    `on_step` is called for every step (in bursts on a GPU), and `on_checkpoint` for every new best checkpoint. With a
    `state_file`, the state is saved there every minute and on SIGINT, and a later run resumes from it.
    """

    def __init__(
        self,
        model: GPT | Checkpoint,
        train: Dataset | list[Stage],
        val: Dataset | list[Dataset],
        recipe: Recipe,
        *,
        device: str | DeviceConfig = "auto",
        on_step: Callable[[Step], object] = lambda step: None,
        on_checkpoint: Callable[[Checkpoint], object] = lambda checkpoint: None,
        state_file: Path | None = None,
    ) -> None:
        self.parent = model if isinstance(model, Checkpoint) else None
        self.model = model.model if isinstance(model, Checkpoint) else model
        default_stage = SFT_STAGE if isinstance(train, DialogueDataset) else PRETRAIN_STAGE
        self.stages = train if isinstance(train, list) else [Stage(default_stage, [(train, 1.0)])]
        if recipe.seconds is None:
            self.stages = self.stages[-recipe.steps :]  # every stage takes at least one step
        first_dataset, _ = self.stages[0].weighted_datasets[0]
        self.tokenizer = first_dataset.tokenizer
        if self.parent and self.parent.tokenizer.fingerprint != self.tokenizer.fingerprint:
            raise ModelError("The dataset and the checkpoint have different tokenizers. Use `checkpoint.tokenizer`.")
        if self.tokenizer.vocab_size != self.model.config.vocab_size:
            raise ModelError(
                f"The model's `vocab_size` is {self.model.config.vocab_size}, and the tokenizer's is "
                f"{self.tokenizer.vocab_size}. Build the model with the tokenizer's."
            )
        self.recipe = recipe
        self.state_file = state_file
        self.device_config = choose_device(device) if isinstance(device, str) else device
        self.on_step = on_step
        self.on_checkpoint = on_checkpoint
        self.validator = Validator(val if isinstance(val, list) else [val], recipe.val_tokens)
        self._layer_count = self.model.config.layers  # of the latest step

    def run(self) -> Result:
        clock = _Clock()
        with (
            self.device_config.activate(),
            distributed.process_group(self.device_config.device),
            _defer_interrupt() as interrupt,
        ):
            state = self._initialize_state()
            clock.add_offset(state.progress.elapsed_seconds)
            self._run_loop(state, clock, interrupt)
        progress = state.progress
        assert progress.best_step is not None
        self.model.cpu()
        return Result(
            checkpoint=self._build_checkpoint(progress.best_step),
            seconds=clock.read(),
            tokens=progress.token_count,
            losses=progress.losses,
            validations=progress.validations,
        )

    def _run_loop(self, state: TrainingState, clock: _Clock, interrupt: threading.Event) -> None:
        progress = state.progress
        optimizer = state.train_step.optimizer
        next_save_seconds = progress.elapsed_seconds + SAVE_INTERVAL_SECONDS
        pending_steps: list[_PendingStep] = []
        for batch in self._iter_batches(progress):
            step_number = len(progress.losses) + len(pending_steps) + 1
            previous_fraction = progress.fraction_done
            loss = self._train_step(state, batch, step_number)
            self._advance_progress(progress, step_number, progress.elapsed_seconds + clock.seconds_per_step)
            pending_steps.append(_PendingStep(self._build_step_record(progress, step_number), loss))
            if not (
                self._is_log_due(len(pending_steps), clock)
                or optimizer.is_refresh_due
                or self._is_validation_due(progress, step_number, previous_fraction)
            ):
                continue

            # Only the rest of the loop body synchronizes with the device.
            should_stop = self._flush_steps(progress, pending_steps, clock, interrupt)
            pending_steps.clear()
            optimizer.refresh_bases()
            step = self._finish_step(state, previous_fraction)
            self.on_step(step)
            if progress.stage_index < len(self.stages) and (should_stop or step.seconds >= next_save_seconds):
                self._save_state(state, step, should_stop)
                next_save_seconds = step.seconds + SAVE_INTERVAL_SECONDS
                if should_stop:
                    raise KeyboardInterrupt

    def _initialize_state(self) -> TrainingState:
        is_resuming = self.state_file is not None and self.state_file.exists()
        is_untrained = self.model.is_untrained
        if is_untrained and not is_resuming:
            documents = sample_documents(self.stages[0].weighted_datasets)
            initialize_embedding(self.model, documents, self.recipe.seed)
            initialize_copy_head(self.model, documents, add_identity_vectors=self.recipe.copying > 0)
        train_step = TrainStep(self.model, self.device_config, self.recipe)
        ema_model = self.model.to(self.device_config.device).eval()
        state = TrainingState(ema_model, train_step, TrainingProgress(progressive_depth=is_untrained))
        if self.state_file and is_resuming:
            state.load(self.state_file)
        return state

    def _iter_batches(self, progress: TrainingProgress) -> Iterator[Batch]:
        """Yield batches of the current stage, until the last stage has ended."""
        while (stage_index := progress.stage_index) < len(self.stages):
            loader = DataLoader(self.stages[stage_index].weighted_datasets, self.recipe.seed + stage_index)
            row_count = max(round(self.recipe.batch / loader.sequence_length), distributed.get_world_size())
            for batch, loader_state in loader.iter_batches(row_count, progress.loader_state):
                progress.loader_state = loader_state
                yield batch
                if progress.stage_index != stage_index:
                    break

    def _train_step(self, state: TrainingState, batch: Batch, step_number: int) -> Tensor:
        progress = state.progress
        recipe = self.recipe
        full_depth_at = recipe.full_depth_at if progress.progressive_depth else 0.0
        self._layer_count = schedules.get_layer_count(self.model.config.layers, progress.fraction_done, full_depth_at)
        settings = StepSettings(
            lr_multiplier=schedules.get_lr_multiplier(step_number, progress.fraction_done, recipe.warmup, recipe.decay),
            seed=recipe.seed * RUN_SEED_STRIDE + step_number,
            copy_weight=schedules.get_copy_weight(recipe.copying, progress.fraction_done),
            layer_count=self._layer_count,
        )
        loss = state.train_step.step(batch, settings)
        progress.token_count += int(batch.document_ids.count_nonzero())
        # The EMA smooths the noise of a high learning rate, and converges to the weights as the rate decays.
        state.update_ema(1 / (1 + EMA_WINDOW_FRACTION * step_number * settings.lr_multiplier))
        return loss

    def _advance_progress(self, progress: TrainingProgress, step_number: int, elapsed_seconds: float) -> None:
        progress.elapsed_seconds = elapsed_seconds
        progress.fraction_done = self.recipe.get_progress(step_number, elapsed_seconds, progress.startup_seconds)

    def _build_step_record(self, progress: TrainingProgress, step_number: int, loss: float = math.nan) -> Step:
        return Step(
            stage=self.stages[progress.stage_index].name,
            step=step_number,
            tokens=progress.token_count,
            seconds=progress.elapsed_seconds,
            done=progress.fraction_done,
            loss=loss,
        )

    def _is_log_due(self, pending_count: int, clock: _Clock) -> bool:
        if not self.device_config.is_asynchronous or not clock.seconds_per_step:
            return True
        return pending_count * clock.seconds_per_step >= LOG_INTERVAL_SECONDS

    def _is_stage_complete(self, progress: TrainingProgress, step_number: int) -> bool:
        later_stage_count = len(self.stages) - progress.stage_index - 1
        if self.recipe.seconds is None and step_number + later_stage_count >= self.recipe.steps:
            return True
        return progress.fraction_done >= self.stages[progress.stage_index].end_fraction

    def _is_validation_due(self, progress: TrainingProgress, step_number: int, previous_fraction: float) -> bool:
        is_scheduled = self.recipe.is_validation_due(previous_fraction, progress.fraction_done)
        return is_scheduled or self._is_stage_complete(progress, step_number)

    def _flush_steps(
        self, progress: TrainingProgress, pending_steps: list[_PendingStep], clock: _Clock, interrupt: threading.Event
    ) -> bool:
        """Wait for the device, record the losses, and report all but the last step. Returns whether to stop."""
        local_losses = torch.stack([pending.loss for pending in pending_steps]).tolist()
        local_seconds = clock.read() if distributed.get_rank() == 0 else 0.0  # all ranks follow one clock
        elapsed_seconds, should_stop, *losses = distributed.all_reduce_sum(
            local_seconds, interrupt.is_set(), *local_losses
        )
        if not all(map(math.isfinite, losses)):
            raise ModelError(NON_FINITE_LOSS_MESSAGE)
        clock.calibrate(elapsed_seconds, len(losses))
        progress.losses += losses
        progress.startup_seconds = progress.startup_seconds or elapsed_seconds
        self._advance_progress(progress, len(progress.losses), elapsed_seconds)
        for pending, loss in zip(pending_steps[:-1], losses, strict=False):
            self.on_step(replace(pending.step, loss=loss, seconds=min(pending.step.seconds, elapsed_seconds)))
        return bool(should_stop)

    def _finish_step(self, state: TrainingState, previous_fraction: float) -> Step:
        """Validate if it is due, and end a completed stage."""
        progress = state.progress
        step = self._build_step_record(progress, len(progress.losses), progress.losses[-1])
        if self._is_validation_due(progress, step.step, previous_fraction):
            step = self._validate(state, step)
            progress.validations.append(step)
            if self._checkpoint_if_best(progress, step):
                state.store_best_weights(step)
        if self._is_stage_complete(progress, step.step):
            if progress.best_step is not step:
                state.restore_best_weights()
            progress.stage_index += 1
            progress.loader_state = DataLoaderState()
        return step

    def _save_state(self, state: TrainingState, step: Step, is_stopping: bool) -> None:
        if self.state_file and distributed.get_rank() == 0:
            state.save(self.state_file)
        # A saved state always has a checkpoint beside it.
        if is_stopping or (self.state_file and state.progress.best_step is None):
            self._checkpoint_if_best(state.progress, self._validate(state, step))

    def _validate(self, state: TrainingState, step: Step) -> Step:
        compute_loss = partial(self.model.loss, layer_count=self._layer_count)
        row_count = state.train_step.micro_batch_size
        if self.device_config.is_asynchronous:  # the CUDA graph keeps the memory of a training step reserved
            row_count = max(1, row_count // GPU_VALIDATION_BATCH_DIVISOR)
        loss, bits_per_byte = self.validator.evaluate(compute_loss, self.device_config, row_count)
        return replace(step, val_loss=loss, val_bpb=bits_per_byte)

    def _checkpoint_if_best(self, progress: TrainingProgress, step: Step) -> bool:
        """Call `on_checkpoint` if `step` has the lowest validation loss of its stage, and return whether it has."""
        best = progress.best_step
        is_best = best is None or best.stage != step.stage or (step.val_loss or 0) < (best.val_loss or 0)
        if is_best and distributed.get_rank() == 0:
            self.on_checkpoint(self._build_checkpoint(step))
        return is_best

    def _build_checkpoint(self, step: Step) -> Checkpoint:
        assert step.val_loss is not None
        if self.parent is None:
            return Checkpoint(self.model, self.tokenizer, step.stage, step.step, step.val_loss, step.val_bpb)
        stage = SFT_STAGE if self.parent.is_chat_model else step.stage
        return replace(self.parent, stage=stage, step=step.step, val_loss=step.val_loss, val_bpb=step.val_bpb)


@contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Convert SIGINT into an event, which the loop checks between steps. A second SIGINT stops immediately."""
    interrupt = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupt
        return

    def handle_signal(*_: object) -> None:
        interrupt.set()
        if distributed.get_world_size() == 1:  # torchrun forwards the signal, so its workers receive it twice
            signal.signal(signal.SIGINT, previous_handler)

    previous_handler = signal.signal(signal.SIGINT, handle_signal)
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, previous_handler)
