"""The population stability index (PSI), and a test of whether chance explains its value.

A `Distribution` is a histogram stored at training. New values are counted in its bins, and a
`Shift` compares the two sets of counts.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from parties.core.table import Column

# Credit scoring customarily takes an index above this to mean a different population.
LARGE_PSI = 0.25

_MIN_FRACTION = 1e-4  # stands in for an empty bin's fraction, whose logarithm would be infinite
_COMPARED_BINS = 10
_STORED_BINS = 50  # finer than the compared bins, so that several distributions can be pooled
_MAX_CATEGORIES = 20
_MIN_TIED_ROWS = 10  # a value with fewer rows is not common, whatever its share
_TIE_MARGIN = 1e-5  # relative: wide enough for a value that was saved with fewer digits
# Chance exceeds `_chance_bound` less than once in 10,000 batches.
_LOG_FALSE_ALARM_PERIOD = math.log(10_000)


def stability_index(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the sum of (q - p) ln(q / p), where p and q are the fractions of rows in each bin.

    Both arguments are counts by bin. The result is NaN if either has no rows.
    """
    if not (expected.sum() and actual.sum()):
        return math.nan
    p = np.maximum(expected / expected.sum(), _MIN_FRACTION)
    q = np.maximum(actual / actual.sum(), _MIN_FRACTION)
    return float(((q - p) * np.log(q / p)).sum())


@dataclass(frozen=True)
class Shift:
    """A comparison of two histograms over the same bins: `expected` at training, `actual` now."""

    expected: np.ndarray
    actual: np.ndarray

    @property
    def index(self) -> float:
        return stability_index(self.expected, self.actual)

    @property
    def is_significant(self) -> bool:
        """Whether the index can be trusted. With few rows, it is large by chance alone."""
        counts = np.array([self.expected, self.actual], float)
        sizes = counts.sum(axis=1)
        if not sizes.all():
            return False
        filled_bins = int(counts.any(axis=0).sum())
        bound = _chance_bound(filled_bins - 1)
        # With this many rows, chance alone cannot produce a large index.
        if bound * (1 / sizes).sum() < LARGE_PSI:
            return True
        # The likelihood-ratio test that both samples come from one distribution.
        pooled = np.outer(sizes, counts.sum(axis=0)) / sizes.sum()
        filled = counts > 0
        return bool(2 * counts[filled] @ np.log(counts[filled] / pooled[filled]) > bound)

    def passes(self, limit: float = LARGE_PSI) -> bool:
        """Whether the index exceeds `limit`, and chance does not explain it."""
        return self.index > limit and self.is_significant


class Distribution(msgspec.Struct, frozen=True, omit_defaults=True):
    """A histogram of a column, or of a model's scores, as it was at training.

    For categories, `counts` has the number of rows of each of `categories`. For numbers, it has the
    number in each range, and `tops` has the ranges' inclusive upper edges. `missing` counts the
    missing values.

    `largest` has the largest value of each range that holds rows. Format 2 did not store it.
    """

    counts: tuple[int, ...]
    tops: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()
    others: int = 0  # rows of the rarer categories
    missing: int = msgspec.field(default=0, name="gaps")
    largest: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.counts) != len(self.tops) + len(self.categories):
            raise ValueError("a distribution needs one count a bin")
        if self.largest and len(self.largest) != np.count_nonzero(self.counts):
            raise ValueError("a distribution needs a largest value for each bin with rows")

    @classmethod
    def of(cls, values: Column | np.ndarray) -> Self:
        """Build the histogram of a column, or of an array in which NaN marks a missing value."""
        column = values if isinstance(values, Column) else Column("", "number", values)
        distinct, counts = column.distinct()
        missing = len(column.data) - int(counts.sum())
        if column.kind == "category":
            names = (column.categories[int(code)] for code in distinct)
            return cls._of_categories(dict(zip(names, counts.tolist(), strict=True)), 0, missing)
        return cls._of_values(distinct, counts, missing)

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """Combine several histograms. The rows of a range count as lying at its largest value."""
        totals: Counter = Counter()
        for part in parts:
            places = part.categories or part.largest or part.tops
            counts = filter(None, part.counts) if part.largest else part.counts
            totals.update(dict(zip(places, counts, strict=True)))
        missing = sum(part.missing for part in parts)
        if any(part.categories for part in parts):
            named = {name: count for name, count in totals.items() if isinstance(name, str)}
            others = sum(part.others for part in parts) + totals.total() - sum(named.values())
            return cls._of_categories(named, others, missing)
        values = sorted(totals)
        sizes = [totals[value] for value in values]
        if any(part.largest for part in parts):
            return cls._of_values(np.array(values), np.array(sizes), missing)
        return cls(tuple(sizes), tuple(values), missing=missing)

    @property
    def edges(self) -> tuple[float, ...]:
        """The deciles that separate the bins of numbers. A bin includes its upper edge."""
        return self._coarse().tops[:-1]

    def shift(self, values: Column | np.ndarray) -> Shift:
        """Count new values in this distribution's bins, and return both sets of counts.

        The bins are the deciles, or else the categories and one bin for all other categories. The
        last bin holds the missing values.
        """
        numbers = values.values if isinstance(values, Column) else values
        if isinstance(values, Column) and values.kind == "category":
            expected = [*self.counts, self.others, self.missing]
            bins = np.nan_to_num(values.recode(self.categories), nan=len(self.categories))
        else:
            coarse = self._coarse()
            expected = [*(coarse.counts or [0]), self.missing]
            bins = np.searchsorted(coarse.tops[:-1], numbers)
        bins = np.where(np.isnan(numbers), len(expected) - 1, bins).astype(np.intp)
        return Shift(np.array(expected), np.bincount(bins, minlength=len(expected)))

    def _coarse(self) -> Self:
        """Merge the stored ranges into the deciles that are compared."""
        return self._of_numbers(
            np.array(self.tops), np.array(self.counts), _COMPARED_BINS, self.missing
        )

    @classmethod
    def _of_values(cls, distinct: np.ndarray, counts: np.ndarray, missing: int) -> Self:
        """Build the stored histogram from sorted distinct values and their counts."""
        # An edge lies midway between two values, so that rounding moves no tied rows across it.
        tops = np.append(distinct[:-1] / 2 + distinct[1:] / 2, distinct[-1:])
        tops = np.where(tops < np.append(distinct[1:], np.inf), tops, distinct)
        ranges = cls._of_numbers(
            *_isolate_common_values(distinct, tops, counts), _STORED_BINS, missing
        )
        filled_tops = np.array(ranges.tops)[np.flatnonzero(ranges.counts)]
        largest = distinct[np.searchsorted(distinct, filled_tops, side="right") - 1]
        return msgspec.structs.replace(ranges, largest=tuple(largest.tolist()))

    @classmethod
    def _of_numbers(cls, distinct: np.ndarray, counts: np.ndarray, bins: int, missing: int) -> Self:
        """Group sorted values into about `bins` ranges with equal numbers of rows."""
        if not len(distinct):
            return cls((), missing=missing)
        cumulative = counts.cumsum()
        last = len(distinct) - 1
        # A common value gets a bin of its own, and the quantiles are those of the other rows.
        is_common = _is_common(counts)
        common = np.flatnonzero(is_common)
        others = np.where(is_common, 0, counts).cumsum()
        ends = np.searchsorted(others * bins, np.arange(1, bins) * others[-1])
        # An edge at the largest value would part nothing, so it moves to the value below.
        ends = np.minimum(ends, max(last - 1, 0))
        ends = np.unique(np.concatenate([ends, common[common > 0] - 1, common, [last]]))
        sizes = np.diff(cumulative[ends], prepend=0)
        return cls(tuple(sizes.tolist()), tuple(distinct[ends].tolist()), missing=missing)

    @classmethod
    def _of_categories(cls, counts: dict[str, int], others: int, missing: int) -> Self:
        kept = dict(Counter(counts).most_common(_MAX_CATEGORIES))
        others += sum(counts.values()) - sum(kept.values())
        return cls(tuple(kept.values()), categories=tuple(kept), others=others, missing=missing)


def _is_common(counts: np.ndarray) -> np.ndarray:
    """Return True for each value that has more rows than a decile, as zero often does."""
    return (counts * _COMPARED_BINS > counts.sum()) & (counts >= _MIN_TIED_ROWS)


def _isolate_common_values(
    distinct: np.ndarray, tops: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Narrow each common value's range to that value, with an empty range below it.

    Its rows then leave their bin if they move to any other value, even past the ends of training.
    """
    for place in np.flatnonzero(_is_common(counts))[::-1]:
        value = distinct[place]
        margin = _TIE_MARGIN * max(abs(value), 1)
        if place == len(distinct) - 1:
            tops = np.append(tops[:-1], [value + margin, value + 2 * margin])
            counts = np.append(counts, 0)
        else:
            tops[place] = min(tops[place], value + margin)
        if place == 0 or tops[place - 1] < value - margin:
            tops = np.insert(tops, place, value - margin)
            counts = np.insert(counts, place, 0)
    return tops, counts


def _chance_bound(degrees_of_freedom: int) -> float:
    """Return Laurent and Massart's bound on the tail of a chi-squared variable."""
    return (
        degrees_of_freedom
        + 2 * math.sqrt(degrees_of_freedom * _LOG_FALSE_ALARM_PERIOD)
        + 2 * _LOG_FALSE_ALARM_PERIOD
    )
