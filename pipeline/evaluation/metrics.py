"""A measured value with its 95% confidence interval, and the paired difference of two."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

Z_SCORE = 1.96
INTERVAL_QUANTILES = (0.025, 0.975)
RESAMPLE_COUNT = 2000
MIN_DENOMINATOR = 1e-9

type Unit = Literal["share", "bits"]


class Observations(NamedTuple):
    """One numerator and one denominator per item. The metric's value is the ratio of their sums."""

    numerators: tuple[float, ...]
    denominators: tuple[float, ...]


class Metric(BaseModel):
    """The serialized names are the keys of scorecard.json and `--json`. `chance` is the score of a random guess."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    label: str
    value: float
    low: float
    high: float
    item_count: int = Field(validation_alias="n", serialization_alias="n")
    chance: float | None = None
    unit: Unit = "share"
    observations: Observations | None = Field(default=None, exclude=True, repr=False)  # for paired differences

    def format_number(self, number: float, sign: str = "") -> str:
        return format(number, f"{sign}.1%" if self.unit == "share" else f"{sign}.3f")

    def format_row(self) -> tuple[str, str, str, str, str]:
        """The label, value, interval, chance level and item count."""
        interval = f"{self.format_number(self.low)} to {self.format_number(self.high)}"
        chance = "-" if self.chance is None else self.format_number(self.chance)
        return self.label, self.format_number(self.value), interval, chance, str(self.item_count)


type Metrics = dict[str, Metric | None]  # None where there was nothing to measure


class Difference(BaseModel):
    """One metric's value minus a baseline's. The interval is None for a metric with no per-item observations."""

    value: float
    low: float | None = None
    high: float | None = None


def compute_proportion(
    label: str, scores: Sequence[float], chance: float | None = None, *, is_per_item: bool = True
) -> Metric | None:
    """The mean of `scores`, each from 0 to 1, with the Wilson interval.

    `is_per_item` means that any model's scores are for the same items in the same order, so they can be paired.
    """
    if not scores:
        return None
    count = len(scores)
    mean = sum(scores) / count
    scale = 1 + Z_SCORE**2 / count
    center = (mean + Z_SCORE**2 / (2 * count)) / scale
    half_width = Z_SCORE * math.sqrt(mean * (1 - mean) / count + Z_SCORE**2 / (4 * count**2)) / scale
    return Metric(
        label=label,
        value=mean,
        low=max(min(center - half_width, mean), 0),
        high=min(max(center + half_width, mean), 1),
        item_count=count,
        chance=chance,
        observations=Observations(tuple(map(float, scores)), (1.0,) * count) if is_per_item else None,
    )


def compute_bootstrap_ratio(
    label: str, numerators: Sequence[float], denominators: Sequence[float], chance: float | None, unit: Unit
) -> Metric | None:
    """sum(numerators) / sum(denominators), with a bootstrap interval. None if the denominator may be 0 or less."""
    if not numerators:
        return None
    observations = Observations(tuple(numerators), tuple(denominators))
    ratios = _resample_ratios(observations)
    if np.isfinite(ratios).mean() < INTERVAL_QUANTILES[1]:
        return None
    low, high = np.nanquantile(ratios, INTERVAL_QUANTILES)
    return Metric(
        label=label,
        value=sum(numerators) / sum(denominators),
        low=low,
        high=high,
        item_count=len(numerators),
        chance=chance,
        unit=unit,
        observations=observations,
    )


def compute_paired_difference(metric: Metric, baseline: Metric) -> Difference:
    """`metric` minus `baseline`, with a bootstrap interval that draws the same items for both."""
    value = metric.value - baseline.value
    if metric.observations is None or baseline.observations is None:
        return Difference(value=value)
    if len(metric.observations.numerators) != len(baseline.observations.numerators):
        raise ValueError(f"The two {metric.label!r} metrics have different items.")
    differences = _resample_ratios(metric.observations) - _resample_ratios(baseline.observations)
    low, high = np.nanquantile(differences, INTERVAL_QUANTILES)
    return Difference(value=value, low=low, high=high)


def _resample_ratios(observations: Observations) -> NDArray[np.float64]:
    """NaN where a resample's denominator is not positive. The resamples depend on the item count alone."""
    count = len(observations.numerators)
    indices = np.random.default_rng(0).integers(count, size=(RESAMPLE_COUNT, count))
    numerator_sums = np.array(observations.numerators)[indices].sum(axis=1)
    denominator_sums = np.array(observations.denominators)[indices].sum(axis=1)
    ratios: NDArray[np.float64] = numerator_sums / np.where(
        denominator_sums > MIN_DENOMINATOR, denominator_sums, np.nan
    )
    return ratios
