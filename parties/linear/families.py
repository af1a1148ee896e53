"""The distributions of a label that the exact fit knows, each with its link.

All arrays have shape (rows,). A margin is the linear predictor, with any offset included.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import scipy  # which imports `special` only once it is used

from parties.core.labels import Target


class Derivatives(NamedTuple):
    """The derivatives of each row's loss by its margin."""

    residuals: np.ndarray  # the first, negated
    curvatures: np.ndarray  # the second
    information: np.ndarray  # the second as the model expects it, which does not involve the label


class Family(Protocol):
    """What the fit of a generalised linear model needs to know about its label."""

    def losses(self, y: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """Return half of each row's deviance."""

    def derivatives(self, y: np.ndarray, margins: np.ndarray) -> Derivatives:
        """Return the derivatives of `losses`."""

    def start(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> float:
        """Return an intercept at or near the best one for a model without features."""

    def separates(self, y: np.ndarray, scores: np.ndarray) -> bool:
        """Whether ever larger multiples of `scores` would bring every row's loss down to 0."""

    def dispersion(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, freedom: int
    ) -> float | None:
        """Estimate the factor on the label's variance. Return None if the family fixes it at 1."""


class Binomial:
    """Labels of 0 and 1, with the logit link."""

    def losses(self, y: np.ndarray, margins: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, -_signed(y, margins))

    def derivatives(self, y: np.ndarray, margins: np.ndarray) -> Derivatives:
        signed = _signed(y, margins)
        p_right = scipy.special.expit(signed)
        p_wrong = scipy.special.expit(-signed)  # 1 - p_right would lose the small values
        curvatures = p_right * p_wrong
        return Derivatives(_signed(y, p_wrong), curvatures, curvatures)

    def start(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> float:
        log_odds = scipy.special.logit(np.average(y, weights=weights))
        return float(log_odds - np.average(offsets, weights=weights))

    def separates(self, y: np.ndarray, scores: np.ndarray) -> bool:
        return bool((_signed(y, scores) > 0).all())

    def dispersion(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, freedom: int
    ) -> float | None:
        return None


@dataclass(frozen=True)
class Tweedie:
    """Labels whose variance is proportional to a `power` of their mean, with the log link.

    The power is from 1 to 2. At 2 this is the gamma distribution, whose labels are above 0.
    """

    power: float

    def losses(self, y: np.ndarray, margins: np.ndarray) -> np.ndarray:
        power = self.power
        positive = y > 0
        losses = np.empty(len(y))
        losses[~positive] = np.exp((2 - power) * margins[~positive]) / (2 - power)
        # exprel(x) is (exp(x) - 1) / x, so this also holds at the powers 1 and 2.
        excess = margins[positive] - np.log(y[positive])
        bend = scipy.special.exprel((2 - power) * excess)
        bend -= scipy.special.exprel((1 - power) * excess)
        losses[positive] = y[positive] ** (2 - power) * excess * bend
        return losses

    def derivatives(self, y: np.ndarray, margins: np.ndarray) -> Derivatives:
        power = self.power
        observed = _times_exp(y, (1 - power) * margins)
        expected = np.exp((2 - power) * margins)
        curvatures = (2 - power) * expected + (power - 1) * observed
        return Derivatives(observed - expected, curvatures, expected)

    def start(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> float:
        observed = scipy.special.logsumexp((1 - self.power) * offsets, b=weights * y)
        expected = scipy.special.logsumexp((2 - self.power) * offsets, b=weights)
        return float(observed - expected)

    def separates(self, y: np.ndarray, scores: np.ndarray) -> bool:
        return False  # some label is above 0, and its best margin is finite

    def dispersion(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, freedom: int
    ) -> float | None:
        """Return Pearson's chi-squared over the residual degrees of freedom."""
        half = self.power / 2
        pearson = _times_exp(y, -half * margins) - np.exp((1 - half) * margins)
        return float(weights @ pearson**2) / freedom


@dataclass(frozen=True)
class Poisson(Tweedie):
    """Counts, whose variance is their mean, with the log link."""

    power: float = 1.0

    def dispersion(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, freedom: int
    ) -> float | None:
        return None


def family_of(target: Target) -> Family:
    """Return the family of a binary target, or of one with the log link."""
    if target.objective == "binary":
        return Binomial()
    if target.objective == "poisson":
        return Poisson()
    assert target.variance_power is not None
    return Tweedie(target.variance_power)


def _signed(y: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(y > 0, values, -values)


def _times_exp(y: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Return y exp(exponents), which is 0 for a label of 0 however large its exponent is."""
    return y * np.exp(np.where(y > 0, exponents, 0))
