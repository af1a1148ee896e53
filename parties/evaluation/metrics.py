"""Metrics of prediction quality, which follow scikit-learn's definitions.

Every metric takes encoded labels `y` of shape (rows,), `outputs` as `Target.outputs` gives them,
of shape (rows, width) or (rows,), and optional weights. It is NaN where it is undefined.
"""

import math

import numpy as np

from parties.core.labels import LOG_LINKED, Target
from parties.evaluation.survival import concordance, cox_nloglik

HIGHER_IS_BETTER = frozenset({"auc", "aucpr", "gini", "ks", "accuracy", "f1", "concordance"})

Weights = np.ndarray | None


def evaluate(
    target: Target,
    y: np.ndarray,
    outputs: np.ndarray,
    weights: Weights = None,
    offsets: np.ndarray | None = None,
    *,
    also: str | None = None,
) -> dict[str, float]:
    """Return the usual metrics for the target, without those that are undefined on these rows.

    `offsets` are those that the outputs include. `also` names a metric to measure although it is
    not usual for the target, if it suits it.
    """
    if not len(y):
        return {}
    values: dict[str, float] = {}
    has_amounts = not target.classes and target.objective != "cox"
    if target.objective == "binary" or _ranks_two_classes(target, y, also):
        curve = roc_curve(y, outputs, weights)  # one sort serves all of these
        values["auc"] = _area(*curve)
        values["ks"] = _max_separation(*curve)
        values["aucpr"] = _average_precision(*curve, _mean(y, weights))
        values["gini"] = 2 * values["auc"] - 1
    if target.objective in LOG_LINKED or also == "deviance":
        values["deviance"] = deviance(target, y, outputs, weights)
    if target.objective in LOG_LINKED or (also == "gini" and has_amounts):
        values["gini"] = gini(y, outputs, weights, exposures_of(target, offsets))
    others = [rmse, mae] if has_amounts else [concordance, cox_nloglik]
    for metric in [logloss, accuracy, f1] if target.classes else others:
        values[metric.__name__] = metric(y, outputs, weights)
    return {name: value for name, value in values.items() if math.isfinite(value)}


def roc_curve(
    y: np.ndarray, outputs: np.ndarray, weights: Weights = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and true positive rates, from (0, 0) to (1, 1), at each distinct score."""
    if weights is None:
        return _unweighted_roc_curve(y, -np.ravel(outputs))
    rank = np.unique(-np.ravel(outputs), return_inverse=True)[1]
    false_rate = _cumulative_shares(rank, weights * (y == 0))
    true_rate = _cumulative_shares(rank, weights * (y == 1))
    return false_rate, true_rate


def auc(y: np.ndarray, outputs: np.ndarray, weights: Weights = None) -> float:
    """Return the area under the ROC curve. A tie counts as half."""
    return _area(*roc_curve(y, outputs, weights))


def ks(y: np.ndarray, outputs: np.ndarray, weights: Weights = None) -> float:
    """Return the Kolmogorov-Smirnov distance between the two classes' distributions of scores."""
    return _max_separation(*roc_curve(y, outputs, weights))


def precision_recall_curve(
    y: np.ndarray, outputs: np.ndarray, weights: Weights = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the precision and the recall at each distinct score, from the highest score down."""
    false_rate, true_rate = roc_curve(y, outputs, weights)
    return _precisions(false_rate, true_rate, _mean(y, weights)), true_rate[1:]


def aucpr(y: np.ndarray, outputs: np.ndarray, weights: Weights = None) -> float:
    """Return the area under the precision-recall curve, taken in steps: the average precision."""
    return _average_precision(*roc_curve(y, outputs, weights), _mean(y, weights))


def lorenz_curve(
    y: np.ndarray, outputs: np.ndarray, weights: Weights = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative shares of the weight and of the labels' total, from (0, 0) to (1, 1).

    There is a point for each distinct score, from the lowest score up.
    """
    rank = np.unique(np.ravel(outputs), return_inverse=True)[1]
    weights = np.ones(len(y)) if weights is None else weights
    return _cumulative_shares(rank, weights), _cumulative_shares(rank, weights * y)


def exposures_of(target: Target, offsets: np.ndarray | None) -> np.ndarray | None:
    """Return each row's exposure, of which its offset is the logarithm, if the model has such."""
    if offsets is None or target.objective not in LOG_LINKED:
        return None
    return np.exp(offsets)


def rates(amounts: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """Return predicted amounts for one unit of exposure, in the same shape."""
    # Rows of one leaf must tie again, although the division is off in the last digits.
    return (amounts.T / exposures).T.astype(np.float32).astype(np.float64)


def gini(
    y: np.ndarray, outputs: np.ndarray, weights: Weights = None, exposures: np.ndarray | None = None
) -> float:
    """Return the normalised Gini coefficient, which for a binary label is 2 * AUC - 1.

    It is the area between the diagonal and the Lorenz curve, over that area for a perfect order.
    With `exposures` it ranks rates, weighted by exposure, so knowing the exposure earns nothing.
    """
    if exposures is not None:
        weights = exposures if weights is None else weights * exposures
        return gini(y / exposures, rates(outputs, exposures), weights)
    counted = y if weights is None else y[weights > 0]
    if not len(counted) or counted.min() == counted.max():
        return math.nan
    # A shift leaves the ratio as it is, and keeps the labels' total away from 0.
    amounts = y - counted.min()
    achieved = 0.5 - _area(*lorenz_curve(amounts, outputs, weights))
    perfect = 0.5 - _area(*lorenz_curve(amounts, y, weights))
    return achieved / perfect if perfect else math.nan


def deviance(target: Target, y: np.ndarray, outputs: np.ndarray, weights: Weights = None) -> float:
    """Return the mean deviance under the target's distribution, or NaN if it has none."""
    if target.classes:
        return 2 * logloss(y, outputs, weights)
    if target.variance_power is None:
        return math.nan
    return _mean(unit_deviances(y, np.ravel(outputs), target.variance_power), weights)


def unit_deviances(y: np.ndarray, means: np.ndarray, power: float) -> np.ndarray:
    """Return each row's Tweedie deviance. Power 0 is the normal's, 1 Poisson's and 2 gamma's."""
    if power == 0:
        return (y - means) ** 2
    if power == 1:
        return 2 * (y * np.log(np.where(y > 0, y, 1) / means) - y + means)
    if power == 2:
        return 2 * (np.log(means / y) + y / means - 1)
    a = 1 - power
    b = 2 - power
    return 2 * (y**b / (a * b) - y * means**a / a + means**b / b)


def logloss(y: np.ndarray, outputs: np.ndarray, weights: Weights = None) -> float:
    if _is_binary(outputs):
        true_class_probability = np.abs(1 - y - np.ravel(outputs))
    else:
        true_class_probability = outputs[np.arange(len(y)), y.astype(np.intp)]
    epsilon = np.finfo(np.float64).eps
    return _mean(-np.log(np.clip(true_class_probability, epsilon, 1 - epsilon)), weights)


def accuracy(y: np.ndarray, outputs: np.ndarray, weights: Weights = None) -> float:
    return _mean(_likeliest_class(outputs) == y, weights)


def f1(y: np.ndarray, outputs: np.ndarray, weights: Weights = None) -> float:
    """Return the positive class's F1 score, or with several outputs the mean over the classes.

    The mean includes only the classes that occur in the labels or in the predictions.
    """
    classes = 2 if _is_binary(outputs) else outputs.shape[1]
    truth = y.astype(np.intp)
    predicted = _likeliest_class(outputs)
    hits = truth == predicted
    true_positives = np.bincount(truth, hits if weights is None else weights * hits, classes)
    sizes = np.bincount(truth, weights, classes) + np.bincount(predicted, weights, classes)
    counted = sizes > 0
    if _is_binary(outputs):
        counted[0] = False
    return _mean(2 * true_positives[counted] / sizes[counted], None)


def rmse(y: np.ndarray, outputs: np.ndarray, weights: Weights = None) -> float:
    return math.sqrt(_mean((np.ravel(outputs) - y) ** 2, weights))


def mae(y: np.ndarray, outputs: np.ndarray, weights: Weights = None) -> float:
    return _mean(np.abs(np.ravel(outputs) - y), weights)


def _ranks_two_classes(target: Target, y: np.ndarray, metric: str | None) -> bool:
    """Whether `metric` asks how the margins of a custom objective rank labels of 0 and 1."""
    is_asked = target.objective == "custom" and metric in ("auc", "aucpr", "ks")
    return is_asked and bool(np.isin(y, (0, 1)).all())


def _unweighted_roc_curve(y: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each class's keys, which is several times as fast as ranking the rows by them."""
    negatives = np.sort(keys.compress(y == 0))
    positives = np.sort(keys.compress(y == 1))
    both = np.concatenate([negatives, positives])
    order = both.argsort(kind="stable")  # which merges the two sorted runs
    merged = both.take(order)
    is_last = np.ones(len(merged), bool)  # of the rows with its key
    is_last[:-1] = merged[:-1] != merged[1:]
    flagged = np.append(0, np.flatnonzero(is_last) + 1)
    true = np.append(0, order >= len(negatives)).cumsum().take(flagged)
    return (flagged - true) / (len(negatives) or math.nan), true / (len(positives) or math.nan)


def _cumulative_shares(rank: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return 0, and then the share of the amounts' total that is reached with each rank."""
    totals = np.append(0.0, np.bincount(rank, amounts).cumsum())
    return totals / (totals[-1] or math.nan)


def _precisions(false_rate: np.ndarray, true_rate: np.ndarray, prevalence: float) -> np.ndarray:
    true_positives = prevalence * true_rate[1:]
    flagged = true_positives + (1 - prevalence) * false_rate[1:]
    return true_positives / np.where(flagged > 0, flagged, 1)


def _average_precision(false_rate: np.ndarray, true_rate: np.ndarray, prevalence: float) -> float:
    if len(true_rate) < 2:
        return math.nan
    return float(np.diff(true_rate) @ _precisions(false_rate, true_rate, prevalence))


def _area(false_rate: np.ndarray, true_rate: np.ndarray) -> float:
    return float(np.trapezoid(true_rate, false_rate)) if len(true_rate) > 1 else math.nan


def _max_separation(false_rate: np.ndarray, true_rate: np.ndarray) -> float:
    return float(np.abs(true_rate - false_rate).max())


def _is_binary(outputs: np.ndarray) -> bool:
    """Whether these probabilities are a binary model's, which has only the positive class's."""
    return outputs.ndim == 1 or outputs.shape[1] == 1


def _likeliest_class(outputs: np.ndarray) -> np.ndarray:
    return np.ravel(outputs) > 0.5 if _is_binary(outputs) else outputs.argmax(axis=1)


def _mean(values: np.ndarray, weights: Weights) -> float:
    total = len(values) if weights is None else weights.sum()
    if not total:
        return math.nan
    weighted = values if weights is None else values * weights
    return float(weighted.sum() / total)
