"""The coordinates of the report's line charts. `templates/macros.html` draws them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pipeline.runs import Run, ValidationPoint

# The edges of the plot area, in a viewBox of 400 by 230.
PLOT_LEFT = 42
PLOT_RIGHT = 380
PLOT_TOP = 22
PLOT_BOTTOM = 190
TARGET_TICK_COUNT = 5
MIN_X_TICK_SPACING = 1
MIN_Y_TICK_SPACING = 0.01
MAX_OVERLAID_RUNS = 6  # the number of line styles in report.css

type Point = tuple[float, float]


class Tick(NamedTuple):
    position: float
    label: str


class Series(NamedTuple):
    label: str
    points: list[Point]


@dataclass(frozen=True, kw_only=True)
class LineChart:
    """All positions are SVG coordinates. `markers` are labelled vertical lines."""

    x_label: str
    series: list[Series]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    markers: list[Tick]


def build_loss_chart(history: Sequence[ValidationPoint]) -> LineChart | None:
    """Training and validation loss by step, with a marker where each later stage starts."""
    points = select_finite_points(history)
    if not points:
        return None
    series = [
        Series("training", [(point.step, point.train_loss) for point in points]),
        Series("validation", [(point.step, point.val_loss) for point in points]),
    ]
    markers = [Tick(earlier.step, later.stage) for earlier, later in pairwise(points) if earlier.stage != later.stage]
    return _scale_chart("step", series, markers)


def build_comparison_chart(runs: Sequence[Run]) -> LineChart | None:
    """Validation bits per byte by training tokens, of `runs[0]` and the others that share its validation text."""
    corpus = runs[0].settings.get("corpus")
    if corpus is None or not _compute_bpb_curve(runs[0]):
        return None
    curves = [Series(run.name, _compute_bpb_curve(run)) for run in runs if run.settings.get("corpus") == corpus]
    series = [curve for curve in curves if curve.points][:MAX_OVERLAID_RUNS]
    return _scale_chart("training tokens", series, markers=[]) if len(series) > 1 else None


def select_finite_points(history: Sequence[ValidationPoint]) -> list[ValidationPoint]:
    return [point for point in history if math.isfinite(point.train_loss + point.val_loss)]


def _compute_bpb_curve(run: Run) -> list[Point]:
    """Every validation of a run scores the same tokens, so bits per byte is a constant multiple of the loss."""
    if not run.val_bpb or not run.val_loss:
        return []
    bpb_per_nat = run.val_bpb / run.val_loss
    return [(point.tokens, point.val_loss * bpb_per_nat) for point in select_finite_points(run.history)]


def _scale_chart(x_label: str, series: Sequence[Series], markers: Sequence[Tick]) -> LineChart:
    """Convert `series` and `markers` from data values to SVG coordinates."""
    points = [point for line in series for point in line.points]
    x_values = _choose_tick_values([0, *(x for x, _ in points)], MIN_X_TICK_SPACING)
    y_values = _choose_tick_values([y for _, y in points], MIN_Y_TICK_SPACING)

    def scale_x(value: float) -> float:
        return _interpolate(value, x_values, PLOT_LEFT, PLOT_RIGHT)

    def scale_y(value: float) -> float:
        return _interpolate(value, y_values, PLOT_BOTTOM, PLOT_TOP)

    return LineChart(
        x_label=x_label,
        series=[Series(line.label, [(scale_x(x), scale_y(y)) for x, y in line.points]) for line in series],
        x_ticks=[Tick(scale_x(value), _format_count(value)) for value in x_values],
        y_ticks=[Tick(scale_y(value), f"{value:g}") for value in y_values],
        markers=[Tick(scale_x(marker.position), marker.label) for marker in markers],
    )


def _interpolate(value: float, tick_values: Sequence[float], start: float, end: float) -> float:
    fraction = (value - tick_values[0]) / (tick_values[-1] - tick_values[0])
    return round(start + (end - start) * fraction, 1)


def _choose_tick_values(values: Sequence[float], min_spacing: float) -> list[float]:
    """Two or more evenly spaced round numbers that enclose `values`."""
    raw_spacing = max((max(values) - min(values)) / TARGET_TICK_COUNT, min_spacing)
    magnitude = 10.0 ** math.floor(math.log10(raw_spacing))
    spacing = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= raw_spacing)
    first_index = math.floor(min(values) / spacing)
    last_index = max(math.ceil(max(values) / spacing), first_index + 1)
    return [spacing * index for index in range(first_index, last_index + 1)]


def _format_count(count: float) -> str:
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= unit:
            return f"{count / unit:g}{suffix}"
    return f"{count:.0f}"
