"""Rates and means with their 95% intervals, and the disparity between several rates.

The intervals have closed forms, because a bootstrap fails where a review needs them most: it gives
no width at all to a small group in which nobody was declined. Weighted rows count as Kish's
effective number of rows.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parties.core.intervals import wilson_interval
from vfl.reports.evaluation.result import Row, defined

_ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """A figure and the ends of its interval. NaN marks what the rows do not determine."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def cells(self, name: str) -> Row:
        """Return the three cells that hold this figure in a table."""
        return {
            name: defined(self.value),
            f"{name}_low": defined(self.low),
            f"{name}_high": defined(self.high),
        }

    def within(self, low: float, high: float) -> "Estimate":
        return Estimate(*np.clip([self.value, self.low, self.high], low, high))

    def minus(self, amount: float) -> "Estimate":
        return Estimate(self.value - amount, self.low - amount, self.high - amount)


@dataclass(frozen=True)
class Rate:
    """A weighted fraction of rows, which is NaN if there are none."""

    value: float
    effective_rows: float

    @classmethod
    def of(cls, flags: np.ndarray, weights: np.ndarray) -> "Rate":
        if not weights.any():
            return cls(math.nan, 0.0)
        return cls(min(float(np.average(flags, weights=weights)), 1.0), _effective_rows(weights))

    def estimate(self, alpha: float = _ALPHA) -> Estimate:
        """Return the rate with Wilson's score interval."""
        if not self.effective_rows:
            return Estimate()
        return Estimate(self.value, *wilson_interval(self.value, self.effective_rows, alpha))


def mean(values: np.ndarray, weights: np.ndarray) -> Estimate:
    """Return a weighted mean with Student's interval, which takes two rows or more."""
    from scipy.special import stdtrit

    if not weights.any():
        return Estimate()
    value = float(np.average(values, weights=weights))
    rows = np.count_nonzero(weights)
    if rows < 2:
        return Estimate(value)
    influences = weights / weights.sum() * (values - value)
    error = math.sqrt(influences @ influences * rows / (rows - 1))
    reach = float(stdtrit(rows - 1, 1 - _ALPHA / 2)) * error
    return Estimate(value, value - reach, value + reach)


def difference(first: Rate, second: Rate, alpha: float = _ALPHA) -> Estimate:
    """Return `first - second` for independent rates, with Newcombe's (1998) interval."""
    one = first.estimate(alpha)
    other = second.estimate(alpha)
    value = one.value - other.value
    below = math.hypot(one.value - one.low, other.high - other.value)
    above = math.hypot(one.high - one.value, other.value - other.low)
    return Estimate(value, value - below, value + above)


def ratio(first: Rate, second: Rate, alpha: float = _ALPHA) -> Estimate:
    """Return `first / second` for independent rates, with Donner and Zou's (2012) interval."""
    one = first.estimate(alpha)
    other = second.estimate(alpha)
    if math.isnan(one.value + other.value):
        return Estimate()
    inverse_low = _lowest_ratio(other, one)
    return Estimate(
        one.value / other.value if other.value else math.nan,
        _lowest_ratio(one, other),
        1 / inverse_low if inverse_low else math.inf,
    )


def disparity(rates: Sequence[Rate]) -> tuple[Estimate, Estimate]:
    """Return the highest rate minus the lowest, and the lowest divided by the highest.

    Among many groups some two differ by chance, so the intervals hold for all pairs at once, by
    Bonferroni's correction.
    """
    alpha = _ALPHA / math.comb(len(rates), 2)
    pairs = list(itertools.permutations(rates, 2))
    differences = [difference(*pair, alpha) for pair in pairs]
    ratios = [ratio(*pair, alpha) for pair in pairs]
    lowest = min(rate.value for rate in rates)
    highest = max(rate.value for rate in rates)
    widest = Estimate(
        highest - lowest,
        max(0.0, *(pair.low for pair in differences)),
        max(pair.high for pair in differences),
    )
    if not highest:
        return widest, Estimate()
    return widest, Estimate(
        lowest / highest,
        min(pair.low for pair in ratios),
        min(1.0, *(pair.high for pair in ratios)),
    )


def _lowest_ratio(numerator: Estimate, denominator: Estimate) -> float:
    if not numerator.value:
        return 0.0
    product = numerator.value * denominator.value
    above = numerator.low * (2 * numerator.value - numerator.low)
    below = denominator.high * (2 * denominator.value - denominator.high)
    return above / (product + math.sqrt(max(product**2 - above * below, 0.0)))


def _effective_rows(weights: np.ndarray) -> float:
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))
