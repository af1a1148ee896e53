"""A paired bootstrap, which compares a model's metrics with those of a baseline model.

The baseline is the active party's model without partners or, in an evaluation, the challenger. Each
resample draws the rows with replacement and scores both models on the same draw, so the noise that
they share cancels. A draw is represented as a count for each row, so that no scores need sorting
twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from parties.evaluation.metrics import HIGHER_IS_BETTER
from vfl.reports.report.held_out import HeldOut
from vfl.reports.report.weighted_metrics import WeightedMetrics

MIN_ROWS = 30  # with fewer rows, a bootstrap's intervals are too narrow
_MAX_RESAMPLES = 1000
_MIN_RESAMPLES = 200
_TOTAL_DRAWS = 30_000_000  # rows drawn in total, which sets the number of resamples


@dataclass(frozen=True)
class Lift:
    """One metric of a model and of its baseline, with a 95% interval for `value - baseline`."""

    metric: str
    baseline: float
    value: float
    interval: tuple[float, float] | None

    @property
    def change(self) -> float:
        return self.value - self.baseline

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "too few rows"
        low, high = self.interval
        if low <= 0 <= high:
            return "unclear"
        has_risen = low > 0
        return "better" if has_risen == (self.metric in HIGHER_IS_BETTER) else "worse"


def compare(rows: HeldOut, seed: int) -> list[Lift]:
    """Return the lift in each metric that is defined on these rows, the most important first."""
    if rows.baseline is None:
        return []
    baseline = WeightedMetrics(rows, rows.baseline)
    model = WeightedMetrics(rows, rows.outputs)
    changes: dict[str, list[float]] = {name: [] for name in model.metrics(rows.weights)}
    for counts in resamples(len(rows.y), seed):
        weights = counts * rows.weights
        baseline_metrics = baseline.metrics(weights)
        for name, value in model.metrics(weights).items():
            changes[name].append(value - baseline_metrics[name])
    before = rows.metrics(rows.baseline)
    after = rows.metrics(rows.outputs)
    return [
        Lift(name, before[name], after[name], _interval(values))
        for name, values in changes.items()
        if name in before and name in after
    ]


def intervals(rows: HeldOut, seed: int) -> dict[str, tuple[float, float] | None]:
    """Return a 95% interval for each of the model's metrics that is defined on these rows."""
    scorer = WeightedMetrics(rows, rows.outputs)
    draws: dict[str, list[float]] = {name: [] for name in scorer.metrics(rows.weights)}
    for counts in resamples(len(rows.y), seed):
        for name, value in scorer.metrics(counts * rows.weights).items():
            draws[name].append(value)
    return {name: _interval(values) for name, values in draws.items()}


def resample_count(rows: int) -> int:
    """Return how many resamples to draw from this many rows, which is 0 if they are too few."""
    if rows < MIN_ROWS:
        return 0
    return max(min(_TOTAL_DRAWS // rows, _MAX_RESAMPLES), _MIN_RESAMPLES)


def resamples(rows: int, seed: int) -> Iterator[np.ndarray]:
    """Yield, for each resample, the number of times that each row is drawn."""
    random = np.random.default_rng(seed)
    for _ in range(resample_count(rows)):
        yield np.bincount(random.integers(rows, size=rows), minlength=rows)


def _interval(changes: list[float]) -> tuple[float, float] | None:
    if not changes:
        return None
    low, high = np.quantile(changes, [0.025, 0.975])
    return float(low), float(high)
