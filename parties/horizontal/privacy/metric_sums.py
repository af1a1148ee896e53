"""Metric sums under differential privacy.

There are few sums, so the metrics survive the noise. The noise is scaled to the longest vector that
one row can add: of length 1 for a histogram, and sqrt(3) for three sums.
"""

from dataclasses import dataclass

import numpy as np

from parties.evaluation import metrics
from parties.horizontal.metric_sums import MetricSums
from parties.horizontal.privacy import noise

_MARGINS = np.arange(-5.75, 6, 0.5)  # a binary label's rows are counted at the nearest of these
_MAX_LOSS = 5.0
_MAX_ERROR = 3.0  # deviations of the label
_CLEAR_OF_NOISE = 4.0


@dataclass(frozen=True)
class NoisyMetricSums(MetricSums):
    """The format of the metric sums that a client releases with Gaussian noise.

    A part starts with its row count. For a binary label, a coarse histogram of margins for each
    class follows. For any other label, the sums of two measures follow, each of which lies in [0,
    1] for a row.
    """

    @property
    def part_size(self) -> int:
        return 1 + 2 * len(_MARGINS) if self.target.objective == "binary" else 3

    def release(self, margins: np.ndarray, y: np.ndarray, multiplier: float) -> np.ndarray:
        """Return one part's noisy sums, or zeros if its row count is lost in the noise."""
        margins = np.nan_to_num(margins)
        if self.target.objective == "binary":
            bins = np.searchsorted(_MARGINS[:-1] + 0.25, margins[:, 0])
            cells = np.bincount(y.astype(np.intp) * len(_MARGINS) + bins, None, 2 * len(_MARGINS))
            cells = np.rint(cells + multiplier * noise.gaussian(len(cells)))
            noisy_sums = np.append(cells.sum(), cells)
            deviation = multiplier * len(cells) ** 0.5
        else:
            per_row = np.column_stack([np.ones(len(y)), *self._measures(margins, y)])
            deviation = multiplier * 3**0.5
            sums = np.clip(np.nan_to_num(per_row), 0, 1).sum(axis=0)
            noisy_sums = np.rint(sums + deviation * noise.gaussian(3))
        return (
            noisy_sums if noisy_sums[0] > _CLEAR_OF_NOISE * deviation else np.zeros(self.part_size)
        )

    def _measures(self, margins: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's scaled log-loss and correctness, or its squared and absolute error."""
        if self.target.classes:
            true_class_probability = self.target.outputs(margins)[
                np.arange(len(y)), y.astype(np.intp)
            ]
            return -np.log(true_class_probability) / _MAX_LOSS, margins.argmax(axis=1) == y
        errors = np.abs(margins[:, 0] - y) / _MAX_ERROR
        return errors**2, errors

    def _metrics(self, means: np.ndarray) -> dict[str, float]:
        if self.target.objective == "binary":
            # Negative counts stay: without them the noise would not cancel.
            y = np.repeat([0, 1], len(_MARGINS))
            outputs = self.target.outputs(np.tile(_MARGINS, 2))
            values = metrics.evaluate(self.target, y, outputs, means[1:])
            return {
                name: np.clip(value, 0, None if name == "logloss" else 1)
                for name, value in values.items()
                if name not in ("aucpr", "gini")  # precision makes no sense of negative counts
            }
        first, second = np.clip(means[1:], 0, 1)
        if self.target.classes:
            return {"logloss": first * _MAX_LOSS, "accuracy": second}
        unit = _MAX_ERROR * self.deviation
        return {"rmse": first**0.5 * unit, "mae": second * unit}
