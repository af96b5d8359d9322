"""Schedules for the learning rate, the depth and the copy loss weight. `progress` runs from 0 to 1."""

import math
from dataclasses import replace
from statistics import fmean
from typing import Literal

from model.config import Config

type Decay = Literal["linear", "cosine"]

LINEAR_DECAY_FRACTION = 0.65
MIN_LR_MULTIPLIER = 0.01
DEPTH_GROWTH_EXPONENT = 1.5
COST_ESTIMATE_POINTS = 50
COPY_WEIGHT_END = 0.8
COPY_WEIGHT_DECAY_FRACTION = 0.35


def get_lr_multiplier(step: int, progress: float, warmup_steps: int, decay: Decay) -> float:
    """Linear decay is the warmup-stable-decay schedule. Cosine decay starts at the first step."""
    if decay == "cosine":
        decay_multiplier = (1 + math.cos(math.pi * progress)) / 2
    else:
        decay_multiplier = (1 - progress) / LINEAR_DECAY_FRACTION
    warmup_multiplier = step / max(1, warmup_steps)
    return min(1.0, warmup_multiplier, max(decay_multiplier, MIN_LR_MULTIPLIER))


def get_layer_count(total_layers: int, progress: float, full_depth_at: float) -> int:
    """Progressive depth growth. A new block starts as the identity, so adding it leaves the loss unchanged."""
    if progress >= full_depth_at:
        return total_layers
    return 1 + int((total_layers - 1) * (progress / full_depth_at) ** DEPTH_GROWTH_EXPONENT)


def estimate_relative_cost(config: Config, full_depth_at: float) -> float:
    """Return the compute of an average step, as a fraction of a step at full depth."""
    points = (index / COST_ESTIMATE_POINTS for index in range(COST_ESTIMATE_POINTS))
    layer_counts = (get_layer_count(config.layers, progress, full_depth_at) for progress in points)
    return fmean(replace(config, layers=layer_count).params for layer_count in layer_counts) / config.params


def get_copy_weight(initial_weight: float, progress: float) -> float:
    """The weight decays to 0 before the end, so that the final probability of a repeated token is unbiased."""
    multiplier = (COPY_WEIGHT_END - progress) / COPY_WEIGHT_DECAY_FRACTION
    return initial_weight * min(1.0, max(0.0, multiplier))
