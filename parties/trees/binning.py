"""Binning turns a column's values into small integer codes, on which splits are searched.

Each party bins its own columns. A column's last bin is for its missing values.
"""

import decimal
import math
from dataclasses import dataclass, replace

import numpy as np

from parties.core.table import Column, Kind
from parties.trees.rules import BEYOND_FLOAT32, Rule

MAX_BINS = 2**16 - 1  # codes are uint16; rarer categories than these count as missing values
_FEW_CUTS = 127  # comparing with each is faster than a binary search, whose branches mispredict
_TILE_ROWS = 2**16  # whose values stay in the cache for all those comparisons
SECONDS_A_DAY = 86_400

_EDGE_DIGITS = range(7, 17)


@dataclass(frozen=True)
class Bins:
    """The bins of one column.

    Numbers are divided at `cuts` (float32, rising), so that bin i holds cuts[i - 1] <= x < cuts[i].
    If `cuts` is None, each of the `categories` has a bin.
    """

    name: str
    cuts: np.ndarray | None = None
    categories: tuple[str, ...] = ()
    highest: np.ndarray | None = None  # the largest training value under each cut
    missing_joins: int | None = None  # the bin that takes missing values, if too few for their own

    @property
    def size(self) -> int:
        """The number of bins, including the one for missing values."""
        if self.cuts is None:
            return max(len(self.categories), 1) + 1
        return len(self.cuts) + 2

    def codes(self, column: Column) -> np.ndarray:
        """Return each row's bin, as uint16."""
        codes = np.empty(len(column.data), np.uint16)
        missing_bin = self.size - 1 if self.missing_joins is None else self.missing_joins
        if self.cuts is None:
            codes[:] = np.nan_to_num(column.recode(self.categories), nan=missing_bin)
            return codes
        for start in range(0, len(codes), _TILE_ROWS):
            tile = slice(start, start + _TILE_ROWS)
            values = column.take(tile).values.astype(np.float32)
            codes[tile] = _cuts_reached(values, self.cuts)
            codes[tile][np.isnan(values)] = missing_bin
        return codes

    def rule(self, left: np.ndarray, next_bin: int | None = None) -> Rule:
        """Return the rule that sends the flagged bins left. For numbers, those are the lowest
        bins.

        With `next_bin`, the threshold lies halfway from the last left bin to that one.
        """
        missing_left = bool(left[-1 if self.missing_joins is None else self.missing_joins])
        if self.cuts is None:
            sides = zip(self.categories, left, strict=False)
            others = (category for category, is_left in sides if is_left != missing_left)
            return Rule(self.name, missing_left, others=tuple(others))
        left_count = int(left[:-1].sum())
        if not 0 < left_count <= len(self.cuts):
            return Rule(self.name, missing_left, BEYOND_FLOAT32 if left_count else -BEYOND_FLOAT32)
        threshold = self.cuts[left_count - 1]
        if next_bin is not None and self.highest is not None:
            middle = (np.float64(self.highest[left_count - 1]) + self.cuts[next_bin - 1]) / 2
            threshold = np.float32(middle)
            if threshold <= middle:  # the middle itself goes left, as in scikit-learn
                threshold = np.nextafter(threshold, np.float32(np.inf))
        return Rule(self.name, missing_left, float(threshold))


def find_bins(column: Column, max_bins: int, min_rows: int = 1) -> Bins:
    """Choose bins of at least `min_rows` rows: one a category, or up to `max_bins` for numbers.

    If the column has kept edges, each bin is a union of the kept ones.
    """
    values, counts = column.distinct()
    if column.kind == "category":
        bins = _category_bins(column, values, counts, min_rows)
    elif column.kept_edges is not None:
        # Without `highest`, no threshold can lie between two values of this job's rows.
        edges = np.array(column.kept_edges, np.float32)
        bins = Bins(column.name, _kept_cuts(values, counts, edges, max_bins, min_rows))
    else:
        cuts, highest = quantile_cuts(values, counts, max_bins, min_rows)
        bins = Bins(column.name, cuts, highest=highest)
    if min_rows > 1:
        codes = bins.codes(replace(column, data=np.append(values, np.nan)))
        sizes = np.bincount(codes, np.append(counts, len(column.data) - counts.sum()), bins.size)
        if ((sizes > 0) & (sizes < min_rows)).any():
            return replace(bins, missing_joins=int(sizes[:-1].argmax()))
    return bins


def quantile_cuts(
    values: np.ndarray, counts: np.ndarray, max_bins: int, min_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cut distinct, rising values. Return the cuts, and the value under each, as float32."""
    values = values.astype(np.float32)
    is_first = np.ones(len(values), bool)  # values that float32 cannot tell apart count as one
    is_first[1:] = values[1:] != values[:-1]
    firsts = np.flatnonzero(is_first)
    starts = firsts[bin_starts(np.add.reduceat(counts, firsts), max_bins, min_rows)]
    return values[starts], values[starts - 1]


def _category_bins(column: Column, values: np.ndarray, counts: np.ndarray, min_rows: int) -> Bins:
    sizes = np.bincount(values.astype(np.intp), counts, len(column.categories))
    commonest = np.argsort(-sizes, kind="stable")[: MAX_BINS - 1]
    kept = np.sort(commonest[sizes[commonest] >= min_rows])
    return Bins(column.name, categories=tuple(column.categories[i] for i in kept))


def _kept_cuts(
    values: np.ndarray, counts: np.ndarray, edges: np.ndarray, max_bins: int, min_rows: int
) -> np.ndarray:
    """Choose among the kept edges, by treating each kept bin as one value."""
    sizes = np.bincount(_cuts_reached(values.astype(np.float32), edges), counts).astype(np.intp)
    filled = np.flatnonzero(sizes)
    return edges[filled[bin_starts(sizes[filled], max_bins, min_rows)] - 1]


def bin_starts(counts: np.ndarray, max_bins: int, min_rows: int) -> np.ndarray:
    """Return the indices of the distinct values at which the second and later bins start.

    Each bin aims at an equal part of the rows that are left, so one very common value does not
    use up the bins of the others. Once there are bins enough, every value has its own.
    """
    before = np.concatenate([[0], np.cumsum(counts)])
    starts = []
    start = 0
    for bins_left in range(max_bins, 1, -1):
        rows_left = before[-1] - before[start]
        portion = 1 if len(counts) - start <= bins_left else rows_left / bins_left
        end = int(np.searchsorted(before, math.ceil(before[start] + portion)))
        if end - 1 > start and counts[end - 1] >= portion:
            end -= 1  # a value that fills a bin by itself gets its own
        start = max(end, int(np.searchsorted(before, before[start] + min_rows)))
        if start >= len(counts) or before[-1] - before[start] < min_rows:
            break
        starts.append(start)
    return np.array(starts, np.intp)


def printable_edges(column: Column, bins: Bins) -> tuple[float, ...]:
    """Return the cuts of a column's `bins` as short numbers, which divide its rows as they do."""
    assert bins.cuts is not None
    if column.kept_edges is not None:
        edges = np.array(column.kept_edges)
        return tuple(edges[np.isin(edges.astype(np.float32), bins.cuts)].tolist())
    return edges_between(column.distinct()[0], bins.cuts, column.kind)


def edges_between(values: np.ndarray, cuts: np.ndarray, kind: Kind) -> tuple[float, ...]:
    """Return short numbers that divide these distinct, rising values as the `cuts` do."""
    starts = np.searchsorted(values.astype(np.float32), cuts)
    pairs = zip(values[starts - 1].tolist(), values[starts].tolist(), strict=True)
    return tuple(_edge_between(below, lowest, kind) for below, lowest in pairs)


def _edge_between(below: float, lowest: float, kind: Kind) -> float:
    """Round the `lowest` value of a bin down for print, as far as the value `below` it allows.

    The edge divides the two as float32 too, so that trees and scorecards put a row in the same bin.
    """
    if kind == "date":
        candidates = [math.floor(lowest), math.floor(lowest * SECONDS_A_DAY) / SECONDS_A_DAY]
    else:
        contexts = (decimal.Context(digits, decimal.ROUND_FLOOR) for digits in _EDGE_DIGITS)
        candidates = [float(context.create_decimal(repr(lowest))) for context in contexts]
    dividing = (
        edge for edge in candidates if np.float32(below) < np.float32(edge) and edge <= lowest
    )
    return float(next(dividing, lowest))


def _cuts_reached(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Count the cuts at or under each value."""
    if len(cuts) > _FEW_CUTS:
        return np.searchsorted(cuts, values, side="right")
    counts = np.zeros(len(values), np.uint8)
    for cut in cuts:
        counts += (values >= cut).view(np.uint8)
    return counts
