"""The resumable state of a run: counters, weights, their exponential moving average (EMA), and optimizer state."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from model.checkpoint import CORRUPT_FILE_ERRORS, copy_tensors, load_tensors, save_tensors
from model.data.dataloader import DataLoaderState
from model.errors import ModelError
from model.gpt import GPT
from model.schemas import ProgressRecord, ResumeRecord
from model.training.step import TrainStep


@dataclass(frozen=True)
class Step:
    """The metrics of one step. `done` is the completed fraction of the run. Only some steps are validated."""

    stage: str
    step: int
    tokens: int
    seconds: float
    done: float
    loss: float
    val_loss: float | None = None
    val_bpb: float | None = None


@dataclass
class TrainingProgress:
    progressive_depth: bool  # only an untrained model can grow, because its unused blocks are the identity
    stage_index: int = 0
    loader_state: DataLoaderState = field(default_factory=DataLoaderState)
    token_count: int = 0
    elapsed_seconds: float = 0.0
    startup_seconds: float = 0.0  # up to the end of the first step
    fraction_done: float = 0.0
    losses: list[float] = field(default_factory=list)
    validations: list[Step] = field(default_factory=list)
    best_step: Step | None = None

    @classmethod
    def from_record(cls, record: ProgressRecord) -> TrainingProgress:
        nested_fields: dict[str, Any] = {
            "loader_state": DataLoaderState(**dict(record.loader_state)),
            "validations": [Step(**dict(step)) for step in record.validations],
            "best_step": Step(**dict(record.best_step)) if record.best_step else None,
        }
        return cls(**dict(record) | nested_fields)


class TrainingState:
    """Holds three sets of weights: those being trained, their EMA, and the EMA at the best validation."""

    def __init__(self, ema_model: GPT, train_step: TrainStep, progress: TrainingProgress) -> None:
        self.ema_model = ema_model
        self.train_step = train_step
        self.progress = progress
        self._weights: list[Tensor] = list(train_step.model.parameters())
        self._ema_weights: list[Tensor] = list(ema_model.parameters())
        self.best_weights = {name: weight.to("cpu", copy=True) for name, weight in ema_model.state_dict().items()}

    def update_ema(self, update_weight: float) -> None:
        with torch.no_grad():
            torch._foreach_lerp_(self._ema_weights, self._weights, update_weight)

    def store_best_weights(self, step: Step) -> None:
        self.progress.best_step = step
        copy_tensors(self.ema_model.state_dict(), self.best_weights)

    def restore_best_weights(self) -> None:
        self.ema_model.load_state_dict(self.best_weights)
        self.train_step.model.load_state_dict(self.best_weights)

    def save(self, path: Path) -> None:
        progress_record = ProgressRecord.model_validate(self.progress)
        record = ResumeRecord(tally=progress_record, scaler=self.train_step.scaler.get_record())
        # Parameters of one layer share a step counter, and safetensors rejects tensors that share memory.
        tensors = {name: tensor if tensor.dim() else tensor.clone() for name, tensor in self._get_tensors().items()}
        save_tensors(path, tensors, record.to_json())

    def load(self, path: Path) -> None:
        destinations = self._get_tensors()
        try:
            tensors, metadata_json = load_tensors(path)
            record = ResumeRecord.from_json(metadata_json)
            copy_tensors(tensors, destinations)
        except CORRUPT_FILE_ERRORS as error:
            cause = str(error).partition("\n")[0]
            raise ModelError(
                f"{path} is damaged, belongs to another run, or is from a newer plainchat ({cause}).\n"
                "Copy it again, or delete it to start this run from its first step."
            ) from error
        self.train_step.scaler.load_record(record.scaler)
        self.progress = TrainingProgress.from_record(record.progress)

    def _get_tensors(self) -> dict[str, Tensor]:
        """Return all tensors by their names in a resume file."""
        groups = {
            "weights": self.train_step.model.state_dict(),
            "optimizer": self.train_step.optimizer.state_dict(),
            "average": self.ema_model.state_dict(),
            "best": self.best_weights,
        }
        return {f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}
