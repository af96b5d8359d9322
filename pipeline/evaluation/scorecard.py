"""A model's metrics, and their stored form in scorecard.json."""

import json
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from model.atomic_io import write_text_atomically
from pipeline.evaluation.metrics import Metric, Metrics
from pipeline.runs import Run

SCORECARD_FILE = "scorecard.json"


class _StoredMetadata(BaseModel):
    """The field names are the keys under `about`. Those with defaults are absent from older files."""

    model: str
    step: int | None
    val_loss: float | None
    held_out: str
    short: bool
    seconds: float
    chats: str | None = None
    labellers: dict[str, int] = {}
    unlabelled: int = 0


class _StoredScorecard(BaseModel):
    """Every key but `about` is a metric."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Metric | None] = Field(init=False)

    about: _StoredMetadata


@dataclass(frozen=True)
class Scorecard:
    """`metrics` maps each key to its metric, or to None if there were too few items or labels."""

    model: str
    step: int | None
    val_loss: float | None
    held_out: str  # the source of the dialogues
    short: bool
    seconds: float
    metrics: Metrics
    chat_set: str | None = None  # of the SSA metrics
    label_counts: dict[str, int] = field(default_factory=dict)  # by labeller
    unlabelled_count: int = 0

    def as_json(self) -> dict[str, Any]:
        about = _StoredMetadata(
            model=self.model,
            step=self.step,
            val_loss=self.val_loss,
            held_out=self.held_out,
            short=self.short,
            seconds=self.seconds,
            chats=self.chat_set,
            labellers=self.label_counts,
            unlabelled=self.unlabelled_count,
        )
        metrics = {key: metric.model_dump() if metric else None for key, metric in self.metrics.items()}
        return metrics | {"about": about.model_dump()}

    def rows(self) -> list[tuple[str, str, str, str, str]]:
        """The label, value, interval, chance level and item count of each measured metric."""
        return [metric.format_row() for metric in self.metrics.values() if metric]


def save_scorecard(run: Run, scorecard: Scorecard) -> None:
    """Save it in the run's directory, unless it is short and a full one of the same weights is there."""
    previous = load_scorecard(run)
    if scorecard.short and previous and not previous.short:
        return
    write_text_atomically(run.directory / SCORECARD_FILE, json.dumps(scorecard.as_json(), indent=1))


def load_scorecard(run: Run) -> Scorecard | None:
    """The run's latest scorecard. None if it is missing or invalid, or if the run has been trained since."""
    try:
        stored = _StoredScorecard.model_validate_json((run.directory / SCORECARD_FILE).read_bytes())
    except FileNotFoundError, ValidationError:
        return None
    about = stored.about
    if (about.step, about.val_loss) != (run.step, run.val_loss):
        return None
    return Scorecard(
        model=about.model,
        step=about.step,
        val_loss=about.val_loss,
        held_out=about.held_out,
        short=about.short,
        seconds=about.seconds,
        metrics=stored.model_extra or {},
        chat_set=about.chats,
        label_counts=about.labellers,
        unlabelled_count=about.unlabelled,
    )
