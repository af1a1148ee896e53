"""Metrics that are computed from sums over rows.

Each client computes the sums for its own rows. The server reads the metrics from the secure sum of
those vectors.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from parties.core.labels import Target
from parties.evaluation import metrics
from parties.horizontal.learner import Learner
from parties.horizontal.pooled_labels import prior_margins

# Metrics of ranking come from a histogram of margins, whose bins are narrowest near `centre`.
# The edges reach 12.6 on each side of it, and the middle bins are 0.003 wide.
_SCORE_BINS = 256
_SCORE_EDGES = np.sinh(np.linspace(-6, 6, _SCORE_BINS - 1)) / 16
PARTS = ("train", "validation")


@dataclass(frozen=True)
class MetricSums:
    """The format of a vector of sums from which metrics can be computed.

    `parts` names the sets of rows, each of which has `part_size` slots. A part starts with the
    total weight of its rows. For a numeric label, the sums of squared and absolute errors follow,
    in units of `deviation`. For classes, the log-loss follows, and then each class's true,
    predicted and correctly predicted weight. A binary label adds a histogram of margins for each
    class.
    """

    target: Target
    parts: tuple[str, ...]
    centre: float = 0.0  # the margin of a model that knows only the labels' rate
    deviation: float = 1.0  # of a numeric label

    @classmethod
    def of(cls, learner: Learner, parts: tuple[str, ...]) -> Self:
        agreement = learner.agreement
        return cls(learner.target, parts, prior_margins(agreement)[0], agreement.label_deviation)

    @property
    def part_size(self) -> int:
        if not self.target.classes:
            return 3
        scores = 2 * _SCORE_BINS if self.target.objective == "binary" else 0
        return 2 + 3 * len(self.target.classes) + scores

    @property
    def size(self) -> int:
        return len(self.parts) * self.part_size

    def compute(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return one part's sums.

        For a numeric label, the caller gives `margins` and `y` in units of `deviation`.
        """
        if not np.isfinite(margins).all():
            return np.full(self.part_size, np.nan)
        total = weights.sum()
        if not total:
            return np.zeros(self.part_size)
        if not self.target.classes:
            errors = margins[:, 0] - y
            return np.array([total, weights @ errors**2, weights @ np.abs(errors)])
        truth = y.astype(np.intp)
        classes = len(self.target.classes)
        if margins.shape[1] > 1:
            predicted = margins.argmax(axis=1)
        else:
            predicted = np.where(margins[:, 0] > 0, 1, 0)
        correct = truth == predicted
        sums = [
            np.array([total, total * metrics.logloss(y, self.target.outputs(margins), weights)]),
            np.bincount(truth, weights, classes),
            np.bincount(predicted, weights, classes),
            np.bincount(truth[correct], weights[correct], classes),
        ]
        if self.target.objective == "binary":
            cells = truth * _SCORE_BINS + np.searchsorted(_SCORE_EDGES, margins[:, 0] - self.centre)
            sums.append(np.bincount(cells, weights, 2 * _SCORE_BINS))
        return np.concatenate(sums)

    def read(self, summed: np.ndarray) -> dict[str, float]:
        """Return metrics such as "validation_auc", for the parts that have rows."""
        by_part = summed.reshape(len(self.parts), self.part_size)
        results = {}
        for part, sums in zip(self.parts, by_part, strict=True):
            total_weight = sums[0]
            if total_weight > 0:
                for name, value in self._metrics(sums / total_weight).items():
                    if math.isfinite(value):
                        results[f"{part}_{name}"] = float(value)
        return results

    def _metrics(self, means: np.ndarray) -> dict[str, float]:
        """Return one part's metrics, from its sums divided by its total weight."""
        if not self.target.classes:
            return {"rmse": abs(means[1]) ** 0.5 * self.deviation, "mae": means[2] * self.deviation}
        end = 2 + 3 * len(self.target.classes)
        true, predicted, hits = means[2:end].reshape(3, -1)
        values = {}
        counted = true + predicted > 0
        if self.target.objective == "binary":
            y, scores = np.divmod(np.arange(2 * _SCORE_BINS), _SCORE_BINS)
            values["auc"] = metrics.auc(y, scores, means[end:])
            values["ks"] = metrics.ks(y, scores, means[end:])
            values["aucpr"] = metrics.aucpr(y, scores, means[end:])
            values["gini"] = 2 * values["auc"] - 1
            counted[0] = False  # binary F1 is that of the positive class alone
        values |= {"logloss": means[1], "accuracy": hits.sum()}
        if counted.any():
            values["f1"] = np.mean(2 * hits[counted] / (true + predicted)[counted])
        return values
