"""Training hyperparameters, and their defaults as functions of the model size and the corpus size."""

import math
from dataclasses import dataclass, replace
from typing import Any

from model.config import Config
from model.errors import ModelError
from model.training.devices import DeviceConfig, choose_device, measure_throughput
from model.training.schedules import Decay, estimate_relative_cost

MAX_SEED = 2**31 - 1

TOKENS_PER_PARAMETER = 20
MAX_DEFAULT_EPOCHS = 4
BATCH_FACTOR = 1.3  # batch tokens = BATCH_FACTOR * sqrt(run tokens)
MIN_BATCH_TOKENS_PER_WIDTH = 2.5  # in a smaller batch the optimizer step dominates the time
MIN_BATCH_ROWS = 2

BASE_LEARNING_RATE = 2.5e-3
BASE_WIDTH = 192
LEARNING_RATE_WIDTH_EXPONENT = 0.75

# Relative to a fresh run. A higher learning rate, or weight decay, causes forgetting that a short run cannot reverse.
CONTINUATION_LENGTH_FRACTION = 0.2
CONTINUATION_LR_MULTIPLIER = 0.1

# Total weight decay is learning rate * weight decay * steps.
TOTAL_DECAY_PER_EPOCH = 0.7
MAX_DECAY_PER_STEP = 0.02
DROPOUT = 0.1
MAX_EPOCHS_WITHOUT_DROPOUT = 16

# The fraction of the run with depth growth falls with the log of the tokens per parameter.
DEPTH_GROWTH_INTERCEPT = 0.45
DEPTH_GROWTH_SLOPE = 0.11
MIN_DEPTH_GROWTH_FRACTION = 0.15
MAX_DEPTH_GROWTH_FRACTION = 0.85

FLOPS_PER_PARAMETER = 6  # for one token, forward and backward
MIN_FLOPS_TO_COMPILE = {"cpu": 6e13, "cuda": 5e15}  # compilation takes up to a minute

TRAIN_TOKENS_PER_VAL_TOKEN = 120
MIN_VAL_TOKENS = 4000
MAX_VAL_TOKENS = 100_000
TRAIN_TOKENS_PER_VALIDATED_TOKEN = 12  # validation then takes about 3% of the time
MIN_VALIDATION_COUNT = 5
MAX_VALIDATION_COUNT = 100
MIN_SCHEDULE_FRACTION = 0.1  # of a time limit, however long the start-up took


@dataclass(frozen=True)
class Recipe:
    """Training hyperparameters. `Recipe.choose` derives every field that is not given."""

    steps: int  # an estimate if `seconds` is set
    batch: int  # tokens per step
    rate: float  # the peak learning rate
    seconds: float | None = None  # a wall-clock limit, which the schedules then follow
    warmup: int = 5  # steps
    decay: Decay = "linear"
    weight_decay: float = 0.0
    dropout: float = 0.0
    full_depth_at: float = 0.0  # the fraction of the run at which progressive depth growth ends
    copying: float = 0.0  # the initial extra loss weight of rare tokens that repeat their context
    compiled: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(steps=self.steps, batch=self.batch, rate=self.rate, seconds=self.seconds)
        if self.decay not in ("linear", "cosine"):
            raise ModelError(f'`decay` must be "linear" or "cosine", not {self.decay!r}.')
        if not 0 <= self.seed <= MAX_SEED:
            raise ModelError(f"`seed` must be from 0 to {MAX_SEED}, not {self.seed}.")

    @classmethod
    def choose(
        cls,
        config: Config,
        corpus_tokens: int,
        *,
        minutes: float | None = None,
        passes: float | None = None,
        steps: int | None = None,
        device: str | DeviceConfig = "auto",
        speed: float | None = None,
        is_continuation: bool = False,
        **overrides: Any,
    ) -> Recipe:
        """Return a recipe that lasts `minutes`, `passes` (epochs) or `steps`, or else the default length.

        `speed` is in tokens per second, and is measured if it is needed and not given. `overrides` set other fields.
        `is_continuation` selects the defaults for a model that is already trained: a shorter run at a lower rate.
        """
        validate_length(minutes, passes, steps)
        device_config = choose_device(device) if isinstance(device, str) else device
        if minutes:
            run_tokens = 60 * minutes * (speed or measure_throughput(config, device_config))
            if not is_continuation:
                run_tokens /= estimate_relative_cost(config, _choose_depth_growth(config, run_tokens))
        elif steps:
            run_tokens = steps * overrides["batch"] if "batch" in overrides else (BATCH_FACTOR * steps) ** 2
        else:
            run_tokens = corpus_tokens * (passes or _choose_epochs(config, corpus_tokens, is_continuation))
        require_positive(batch=overrides.get("batch"))
        length_fraction = CONTINUATION_LENGTH_FRACTION if is_continuation and not steps else 1
        batch_tokens = overrides.pop("batch", _choose_batch_tokens(config, run_tokens / length_fraction))
        recipe = cls(
            steps=steps or math.ceil(run_tokens / batch_tokens),
            batch=batch_tokens,
            rate=overrides.pop("rate", _choose_learning_rate(config, is_continuation)),
            seconds=60 * minutes if minutes else None,
            full_depth_at=0.0 if is_continuation else _choose_depth_growth(config, run_tokens),
        )
        epochs = recipe.tokens / corpus_tokens
        total_decay = min(TOTAL_DECAY_PER_EPOCH * epochs, MAX_DECAY_PER_STEP * recipe.steps)
        flops = FLOPS_PER_PARAMETER * config.params * run_tokens * estimate_relative_cost(config, recipe.full_depth_at)
        defaults: dict[str, Any] = {
            "weight_decay": 0.0 if is_continuation else total_decay / (recipe.rate * recipe.steps),
            "dropout": DROPOUT if epochs > MAX_EPOCHS_WITHOUT_DROPOUT else 0.0,
            "compiled": device_config.supports_compilation and flops > MIN_FLOPS_TO_COMPILE[device_config.device.type],
        }
        return replace(recipe, **defaults | overrides)

    @property
    def tokens(self) -> int:
        return self.steps * self.batch

    @property
    def val_tokens(self) -> int:
        return min(max(self.tokens // TRAIN_TOKENS_PER_VAL_TOKEN, MIN_VAL_TOKENS), MAX_VAL_TOKENS)

    def get_progress(self, step: int, elapsed_seconds: float, startup_seconds: float) -> float:
        """Return the completed fraction of the run. A timed schedule spans the time left after start-up."""
        if self.seconds is None:
            return min(1.0, step / self.steps)
        schedule_seconds = max(self.seconds - startup_seconds, MIN_SCHEDULE_FRACTION * self.seconds)
        return min(1.0, (elapsed_seconds - startup_seconds) / schedule_seconds)

    def estimate_seconds(self, config: Config, tokens_per_second: float) -> float:
        return self.seconds or self.tokens * estimate_relative_cost(config, self.full_depth_at) / tokens_per_second

    def is_validation_due(self, previous_progress: float, progress: float) -> bool:
        """Validations are evenly spaced in the square root of the progress, so they are more frequent early on."""
        validation_count = self.tokens // (TRAIN_TOKENS_PER_VALIDATED_TOKEN * self.val_tokens)
        validation_count = min(max(validation_count, MIN_VALIDATION_COUNT), MAX_VALIDATION_COUNT)
        return int(validation_count * progress**0.5) > int(validation_count * previous_progress**0.5)


def _choose_epochs(config: Config, corpus_tokens: int, is_continuation: bool) -> float:
    epochs = min(max(TOKENS_PER_PARAMETER * config.params / corpus_tokens, 1), MAX_DEFAULT_EPOCHS)
    return CONTINUATION_LENGTH_FRACTION * epochs if is_continuation else epochs


def _choose_learning_rate(config: Config, is_continuation: bool) -> float:
    learning_rate: float = BASE_LEARNING_RATE * (BASE_WIDTH / config.width) ** LEARNING_RATE_WIDTH_EXPONENT
    return CONTINUATION_LR_MULTIPLIER * learning_rate if is_continuation else learning_rate


def _choose_batch_tokens(config: Config, run_tokens: float) -> int:
    target_tokens = max(BATCH_FACTOR * math.sqrt(run_tokens), MIN_BATCH_TOKENS_PER_WIDTH * config.width)
    return config.context * max(MIN_BATCH_ROWS, round(target_tokens / config.context))


def _choose_depth_growth(config: Config, run_tokens: float) -> float:
    """With fewer tokens per parameter, a shallow network is the better use of the time for longer."""
    fraction = DEPTH_GROWTH_INTERCEPT - DEPTH_GROWTH_SLOPE * math.log(run_tokens / config.params)
    return min(max(fraction, MIN_DEPTH_GROWTH_FRACTION), MAX_DEPTH_GROWTH_FRACTION)


def validate_length(minutes: float | None, passes: float | None, steps: int | None) -> None:
    require_positive(minutes=minutes, passes=passes, steps=steps)
    if sum(value is not None for value in (minutes, passes, steps)) > 1:
        raise ModelError("Give only one of `minutes`, `passes` and `steps`.")


def require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise ModelError(f"`{name}` must be above 0, not {value}.")
