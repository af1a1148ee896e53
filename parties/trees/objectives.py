"""This module defines the losses of boosting, with XGBoost's derivatives and starting scores.

`y` is the encoded label (rows,), and margins have shape (rows, outputs).
"""

from dataclasses import dataclass

import numpy as np

from parties.core.labels import LOG_LINKED, Target
from parties.evaluation.metrics import unit_deviances
from parties.evaluation.survival import cox_derivatives
from parties.trees.parameters import BoostParameters
from protocol.errors import InputError
from protocol.text import Option

_TINY = 1e-16
_CUSTOM_START = 0.5  # XGBoost's, where it does not know the loss


@dataclass(frozen=True)
class Loss:
    """The loss of a target's objective, under a job's parameters."""

    target: Target
    parameters: BoostParameters

    def __post_init__(self) -> None:
        if self.parameters.scale_pos_weight != 1 and self.target.objective != "binary":
            raise InputError(
                "scale_pos_weight is for binary labels, and the objective is {}: "
                "give the rows weights with {} instead",
                self.target.objective,
                Option("weight"),
            )

    @property
    def max_delta_step(self) -> float:
        """The cap on a leaf weight, or 0 for none."""
        if self.parameters.max_delta_step is not None:
            return self.parameters.max_delta_step
        return 0.7 if self.target.objective == "poisson" else 0.0

    def derivatives(self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the gradient and hessian of each output in turn, of shape (rows, 2 * outputs).

        Under Cox's loss each row's derivatives depend on the others, so give only training rows.
        """
        outputs = self.target.outputs(margins)
        y = y[:, None]
        match self.target.objective:
            case "binary":
                gradient = outputs - y
                hessian = np.maximum(outputs * (1 - outputs), _TINY)
                if (scale := self.parameters.scale_pos_weight) != 1:
                    weights = weights * np.where(y[:, 0] == 1, scale, 1)
            case "multiclass":
                gradient = outputs - (y == np.arange(self.target.width))
                hessian = np.maximum(2 * outputs * (1 - outputs), _TINY)
            case "regression":
                gradient = outputs - y
                hessian = np.ones_like(outputs)
            case "pseudo-huber":
                length = np.hypot(1, (outputs - y) / self.parameters.huber_slope)
                gradient = (outputs - y) / length
                hessian = length**-3
            case "poisson":
                gradient = outputs - y
                hessian = outputs * np.exp(self.max_delta_step)
            case "gamma":
                hessian = y / outputs
                gradient = 1 - hessian
            case "tweedie":
                power = self.parameters.tweedie_variance_power
                observed = y * outputs ** (1 - power)
                expected = outputs ** (2 - power)
                gradient = expected - observed
                hessian = (2 - power) * expected - (1 - power) * observed
            case "cox":
                # As in XGBoost, weights scale the derivatives and leave the risk sets alone.
                at_risk = weights > 0
                gradient, hessian = np.zeros((2, *margins.shape))
                derivatives = cox_derivatives(y[at_risk, 0], margins[at_risk, 0])
                gradient[at_risk, 0], hessian[at_risk, 0] = derivatives
        weights = weights[:, None]
        return np.stack([gradient * weights, hessian * weights], axis=2).reshape(len(y), -1)

    def start(self, y: np.ndarray, weights: np.ndarray) -> list[float]:
        """Return the margins before any tree."""
        objective = self.target.objective
        if self.parameters.base_score is not None:
            return self.margins_of(self.parameters.base_score)
        if objective == "multiclass":
            return self.margins_of(np.bincount(y.astype(int), weights, self.target.width))
        if objective == "custom":
            return [_CUSTOM_START]
        reweighted = self.parameters.scale_pos_weight != 1
        if objective not in ("pseudo-huber", "cox") and not reweighted:
            return self.margins_of(float(np.average(y, weights=weights)))
        gradient, hessian = self.derivatives(y, np.zeros((len(y), 1)), weights).sum(axis=0)
        is_in_range = y.min() * hessian <= -gradient <= y.max() * hessian
        if objective != "pseudo-huber" or is_in_range:
            return [float(-gradient / hessian) if hessian else 0.0]  # one Newton step from zero
        # Far from zero that step overshoots every label, and no tree could come back from there.
        return [float(np.median(y))]

    def margins_of(self, score: float | np.ndarray) -> list[float]:
        """Return the margins for a mean label, or for the total weight of each class."""
        objective = self.target.objective
        if objective == "multiclass":
            totals = np.broadcast_to(score, self.target.width) + _TINY
            logs = np.log(np.abs(totals / totals.sum()) + 1e-6)
            return (logs - logs.mean()).tolist()
        ranges = {"binary": (0, 1), **dict.fromkeys([*LOG_LINKED, "cox"], (0, np.inf))}
        low, high = ranges.get(objective, (-np.inf, np.inf))
        if not low < score < high:
            raise InputError(
                f"a {objective} model cannot start from {score:g}: "
                "check base_score, or the labels and weights of the training rows"
            )
        if objective == "binary":
            return [float(np.log(score / (1 - score)))]
        return [float(score if np.isinf(low) else np.log(score))]

    @property
    def metric(self) -> str:
        """The name of the loss among the metrics."""
        known = {
            "binary": "logloss",
            "multiclass": "logloss",
            "regression": "rmse",
            "cox": "cox_nloglik",
            "custom": "rmse",  # as in XGBoost
        }
        return known.get(self.target.objective, "loss")

    def row_losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return each row's pseudo-Huber loss or half its deviance, where `metric` is `loss`."""
        mean = outputs[:, 0]
        if self.target.objective == "pseudo-huber":
            slope = self.parameters.huber_slope
            return slope**2 * (np.hypot(1, (mean - y) / slope) - 1)
        powers = {"poisson": 1, "gamma": 2, "tweedie": self.parameters.tweedie_variance_power}
        return unit_deviances(y, mean, powers[self.target.objective]) / 2
