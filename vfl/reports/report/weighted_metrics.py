"""A model's metrics, prepared so that a bootstrap can quickly compute them under many weightings.

The definitions are those of `parties.evaluation.metrics`.
"""

import math
from collections.abc import Callable

import numpy as np

from parties.core.labels import LOG_LINKED
from parties.evaluation.metrics import unit_deviances
from parties.evaluation.survival import concordance, concordance_gradient
from vfl.reports.report.held_out import HeldOut

# A function from the rows' weights to some metrics, without any that the weights leave undefined.
_Measure = Callable[[np.ndarray], dict[str, float]]


class WeightedMetrics:
    """The metrics of one model's `outputs` on `rows`, the most important first."""

    def __init__(self, rows: HeldOut, outputs: np.ndarray) -> None:
        if rows.target.objective == "cox":
            self._measures = [_concordance(rows, outputs)]
        elif rows.target.classes:
            self._measures = _of_classes(rows, outputs)
        else:
            self._measures = _of_numbers(rows, outputs)

    def metrics(self, weights: np.ndarray) -> dict[str, float]:
        return {
            name: value for measure in self._measures for name, value in measure(weights).items()
        }


def _of_classes(rows: HeldOut, outputs: np.ndarray) -> list[_Measure]:
    truth = rows.y.astype(np.intp)
    measures = []
    if rows.target.objective == "binary":
        measures.append(_ranking(outputs[:, 0], truth))
        outputs = np.hstack([1 - outputs, outputs])
    tiny = np.finfo(np.float64).eps
    losses = -np.log(np.clip(outputs[np.arange(len(truth)), truth], tiny, 1 - tiny))
    is_right = (outputs.argmax(axis=1) == truth).astype(np.float64)
    return [*measures, _mean("logloss", losses), _mean("accuracy", is_right)]


def _of_numbers(rows: HeldOut, outputs: np.ndarray) -> list[_Measure]:
    predicted = outputs[:, 0]
    measures = []
    if rows.target.objective in LOG_LINKED:
        if (power := rows.target.variance_power) is not None:
            measures.append(_mean("deviance", unit_deviances(rows.y, predicted, power)))
        exposures = np.ones(len(predicted)) if rows.exposures is None else rows.exposures
        measures.append(_gini(rows.y / exposures, rows.rates(outputs)[:, 0], exposures))
    errors = predicted - rows.y
    squares = errors**2

    def rmse(weights: np.ndarray) -> dict[str, float]:
        return {"rmse": math.sqrt(squares @ weights / weights.sum())}

    return [*measures, rmse, _mean("mae", np.abs(errors))]


def _mean(name: str, values: np.ndarray) -> _Measure:
    return lambda weights: {name: float(values @ weights / weights.sum())}


def _ranking(scores: np.ndarray, truth: np.ndarray) -> _Measure:
    """Prepare AUC, KS, AUC-PR and Gini, which need rows of both classes."""
    # A row's cell combines its rank and its label, so one `bincount` sums both classes.
    cells = 2 * _merged_ranks(-scores, truth) + truth
    size = int(cells.max() | 1) + 1

    def measure(weights: np.ndarray) -> dict[str, float]:
        negative, positive = np.bincount(cells, weights, size).reshape(-1, 2).T
        if not (negative.any() and positive.any()):
            return {}
        false_positives = negative.cumsum()
        true_positives = positive.cumsum()
        negatives = false_positives[-1]
        positives = true_positives[-1]
        auc = float(negative @ (true_positives - positive / 2) / (negatives * positives))
        flagged = true_positives + false_positives
        precisions = true_positives / np.where(flagged > 0, flagged, 1)
        return {
            "auc": auc,
            "ks": float(np.abs(true_positives / positives - false_positives / negatives).max()),
            "aucpr": float(positive @ precisions / positives),
            "gini": 2 * auc - 1,
        }

    return measure


def _merged_ranks(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Rank the rows by score, giving one rank to neighbouring scores of negative rows only.

    That changes no metric, and leaves far fewer ranks to add up.
    """
    rank = np.unique(scores, return_inverse=True)[1]
    is_negative = np.bincount(rank, truth) == 0
    joins = is_negative[1:] & is_negative[:-1]
    return np.append(0, np.cumsum(~joins))[rank]


def _gini(y: np.ndarray, scores: np.ndarray, exposures: np.ndarray) -> _Measure:
    """Prepare the normalised Gini coefficient, which needs two different labels."""
    by_score = np.unique(scores, return_inverse=True)[1]
    by_label = np.unique(y, return_inverse=True)[1]

    def area(rank: np.ndarray, weights: np.ndarray) -> float:
        """Return a multiple of the area between the diagonal and the Lorenz curve."""
        sizes = np.bincount(rank, weights)
        centred_ranks = sizes.cumsum() - sizes / 2 - sizes.sum() / 2
        return float(np.bincount(rank, weights * y) @ centred_ranks)

    def measure(weights: np.ndarray) -> dict[str, float]:
        if not np.ptp(by_label[weights > 0]):
            return {}
        weights = weights * exposures
        return {"gini": area(by_score, weights) / area(by_label, weights)}

    return measure


def _concordance(rows: HeldOut, outputs: np.ndarray) -> _Measure:
    """Prepare Harrell's C as a linear function of the weights, since pairs are slow to count."""
    value = concordance(rows.y, outputs, rows.weights)
    if math.isnan(value):
        return lambda weights: {}
    gradient = concordance_gradient(rows.y, outputs, rows.weights)
    return lambda weights: {
        "concordance": float(np.clip(value + gradient @ (weights - rows.weights), 0, 1))
    }
