"""A generalised linear model in the clear, on numbers that the active party holds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from parties.linear.collinearity import pseudo_inverse
from parties.linear.families import Derivatives, Family

_MAX_STEPS = 100
_MAX_HALVINGS = 50
_NEGLIGIBLE = 1e-14  # of the loss a row, in units of `Likelihood.unit`


@dataclass(frozen=True)
class Likelihood:
    """The weighted likelihood of the labels, as a function of the rows' scores.

    A row's margin is its score plus its offset. All arrays have shape (rows,).
    """

    family: Family
    y: np.ndarray
    weights: np.ndarray  # of mean 1
    offsets: np.ndarray

    @cached_property
    def start(self) -> float:
        """The score of every row before the fit."""
        return self.family.start(self.y, self.weights, self.offsets)

    @cached_property
    def unit(self) -> float:
        """The mean information at the `start`. The loss grows with the label's unit as it does."""
        return float(self.derivatives(np.full(len(self.y), self.start)).information.mean())

    def loss(self, scores: np.ndarray) -> float:
        """Return half the mean deviance, which for a binary label is the log-loss."""
        with np.errstate(over="ignore"):  # a step that goes too far has an infinite loss
            return float(np.mean(self.weights * self.family.losses(self.y, self._margins(scores))))

    def derivatives(self, scores: np.ndarray) -> Derivatives:
        """Return the derivatives of each row's loss, times its weight."""
        unweighted = self.family.derivatives(self.y, self._margins(scores))
        return Derivatives(*(self.weights * values for values in unweighted))

    def separates(self, scores: np.ndarray) -> bool:
        """Whether the scores separate the labels. Larger ones would then always be better."""
        counting = self.weights > 0
        return self.family.separates(self.y[counting], scores[counting])

    def dispersion(self, scores: np.ndarray, freedom: int) -> float | None:
        """Return the family's estimate of the dispersion, for a row of average weight."""
        return self.family.dispersion(self.y, self._margins(scores), self.weights, freedom)

    def fit(self, x: np.ndarray, penalty: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Find the w that minimises the loss of x w, plus w' penalty w / 2, by Newton's method.

        Without a penalty it stops as soon as the labels are separated.
        """
        column_rms = np.sqrt(np.mean(x**2, axis=0))
        column_rms[column_rms == 0] = 1
        x = x / column_rms
        penalty = penalty / column_rms / column_rms[:, None]
        w = start * column_rms

        def penalised_loss(w: np.ndarray) -> float:
            return self.loss(x @ w) + w @ penalty @ w / 2

        for _ in range(_MAX_STEPS):
            scores = x @ w
            residuals, curvatures, _ = self.derivatives(scores)
            if not penalty.any() and self.separates(scores):
                break
            negative_gradient = x.T @ residuals / len(x) - penalty @ w
            mean_curvature = curvatures.mean()
            hessian = x.T * curvatures @ x / len(x) + penalty
            step = pseudo_inverse(hessian / mean_curvature) @ negative_gradient / mean_curvature
            loss_before = penalised_loss(w)
            for _ in range(_MAX_HALVINGS):
                if penalised_loss(w + step) <= loss_before:
                    break
                step = step / 2
            else:
                break  # no step lowers the loss any further
            w = w + step
            if step @ negative_gradient < _NEGLIGIBLE * self.unit:
                break
        return w / column_rms

    def _margins(self, scores: np.ndarray) -> np.ndarray:
        # Nothing bounds the score of a row of weight 0, and its loss must not overflow.
        return np.where(self.weights > 0, scores + self.offsets, 0)
