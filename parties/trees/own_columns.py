"""A party bins its own columns, sums them in the clear, and splits them on request.

A row's *place* is the index of its node among the nodes that a call is about, or NOWHERE.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from parties.core.table import Table
from parties.trees.binning import Bins, find_bins
from parties.trees.forest import Feature
from parties.trees.rules import Rule
from parties.trees.splits import Columns
from protocol.compute.compiling import kernel
from protocol.crypto.bin_sums import add_words
from protocol.errors import InputError

NOWHERE = -1  # the place of a row that is in none of the nodes at hand
_TILE_ROWS = 1024


class BinCut(NamedTuple):
    """A division of one of a party's own columns. See `Bins.rule`."""

    column: int
    left: np.ndarray  # a flag for each of the column's bins
    next_bin: int | None


class OwnColumns:
    """A party's own binned columns during training.

    `codes` is (columns, rows), as uint8 unless a column has over 256 bins. `rules` is the party's
    list of records, which `split` adds to.
    """

    def __init__(self, table: Table, bins: Sequence[Bins], rules: list[Rule]) -> None:
        self.bins = bins
        self.rules = rules
        self._values = [table.column(each.name) for each in bins]
        fit_a_byte = all(each.size <= 256 for each in bins)
        self.codes = np.empty((len(bins), len(table)), np.uint8 if fit_a_byte else np.uint16)
        for index, column in enumerate(self._values):
            self.codes[index] = bins[index].codes(column)
        self.columns = Columns(
            np.array([each.size for each in bins], np.int64),
            np.array([each.cuts is None for each in bins], bool),
            np.array([table.monotone.get(each.name, 0) for each in bins], np.int8),
        )

    def histograms(self, values: np.ndarray, places: np.ndarray, nodes: int) -> np.ndarray:
        """Sum each row's int64 `values` into the node at its place: (nodes, bins, slots)."""
        sums = np.zeros((nodes, self.columns.bin_count, values.shape[1]), np.int64)
        starts = self.columns.starts
        _accumulate(self.codes, starts, places, np.ascontiguousarray(values), sums)
        return sums

    def split(self, cuts: Sequence[BinCut], places: np.ndarray) -> tuple[int, np.ndarray]:
        """Record a rule for each cut.

        Returns the first one's number, and whether each row goes left at the cut at its place. Rows
        without a place do not.
        """
        first_record = len(self.rules)
        self.rules.extend(map(self.rule, cuts))
        columns = np.array([cut.column for cut in cuts], np.intp)
        flags = np.zeros((1 + len(cuts), self.columns.sizes[columns].max()), bool)
        for place, cut in enumerate(cuts):
            flags[place, : len(cut.left)] = cut.left
        left = _flags_of_bins(self.codes, np.append(columns, columns[0]), flags, places)
        # A centred threshold may lie within a bin, so only the values can tell.
        centred = [place for place, cut in enumerate(cuts) if cut.next_bin is not None]
        rows_at = rows_by_place(places, len(cuts)) if centred else []
        for place in centred:
            rows = rows_at[place]
            cut = cuts[place]
            left[rows] = self.rule(cut).goes_left(self._values[cut.column], rows)
        return first_record, left

    def all_go_left(self, cut: BinCut) -> np.ndarray:
        """Return whether each row would go left at this cut, whichever node it is in."""
        if cut.next_bin is not None:
            return self.rule(cut).goes_left(self._values[cut.column], slice(None))
        return looked_up(cut.left.copy(), self.codes[cut.column])

    def rule(self, cut: BinCut) -> Rule:
        return self.bins[cut.column].rule(cut.left, cut.next_bin)


def bin_table(table: Table, training: np.ndarray, max_bins: int, min_rows: int = 1) -> list[Bins]:
    """Choose each column's bins from the training rows, so that validation rows shape nothing."""
    rows = slice(None) if training.all() else training
    return [find_bins(column.take(rows), max_bins, min_rows) for column in table.columns]


def with_features(table: Table, earlier: Sequence[Feature]) -> tuple[Table, list[Feature]]:
    """Return the table with an earlier model's columns first, and its features.

    A column's pseudonym is its position, so this order keeps the earlier pseudonyms.
    """
    columns = {column.name: column for column in table.columns}
    known = {}
    for feature in earlier:
        if feature.name not in columns or columns[feature.name].kind != feature.kind:
            raise InputError(f"the earlier model needs {feature.name!r} as a {feature.kind} column")
        known[feature.name] = feature.categories
    ordered = tuple(columns[name] for name in known | dict.fromkeys(columns))
    features = []
    for column in ordered:
        categories = sorted({*column.categories, *known.get(column.name, ())})
        features.append(Feature(column.name, column.kind, tuple(categories)))
    return replace(table, columns=ordered), features


def rows_by_place(places: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the rows of each place from 0 to count - 1, in rising order."""
    rows = np.flatnonzero(places != NOWHERE)
    order = rows.take(np.argsort(places.take(rows).astype(np.int16), kind="stable"))  # a radix sort
    bounds = np.searchsorted(places.take(order), np.arange(count + 1))
    return [order[bounds[i] : bounds[i + 1]] for i in range(count)]


@kernel
def looked_up(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `table[indices]`, for which numpy would first copy the indices into 64 bits."""
    result = np.empty(len(indices), table.dtype)
    for row in range(len(indices)):
        result[row] = table[np.uint64(indices[row])]
    return result


@kernel
def signed_totals(values: np.ndarray, places: np.ndarray, nodes: int) -> np.ndarray:
    """Sum each node's negative values and its positive values apart: int64 (2, nodes, slots)."""
    # Rows that are NOWHERE go to a spare node: a branch would often be mispredicted.
    totals = np.zeros((2, 1 + nodes, values.shape[1]), np.int64)
    for slot in range(values.shape[1]):
        for row in range(len(places)):
            value = values[row, slot]
            totals[np.uint64(value > 0), np.uint64(places[row] - NOWHERE), slot] += value
    return totals[:, 1:]


@kernel
def _flags_of_bins(
    codes: np.ndarray, columns: np.ndarray, flags: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """Return the flag of each row's bin, in the column and the row of `flags` at its place.

    The last row of `flags` is for rows that are NOWHERE: a branch would often be mispredicted.
    """
    result = np.empty(len(places), np.bool_)
    for row in range(len(places)):
        place = places[row]
        result[row] = flags[place, codes[columns[place], row]]
    return result


@kernel
def _accumulate(
    codes: np.ndarray, starts: np.ndarray, places: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    """Add the rows that have a place, in tiles that stay in the cache for all columns."""
    _, bins, slots = sums.shape
    totals = sums.reshape(-1)
    rows = np.empty(_TILE_ROWS, np.uint64)
    origins = np.empty(_TILE_ROWS, np.int64)
    for first in range(0, len(places), _TILE_ROWS):
        count = 0
        for row in range(first, min(first + _TILE_ROWS, len(places))):
            rows[np.uint64(count)] = row
            origins[np.uint64(count)] = places[np.uint64(row)] * bins * slots
            count += places[np.uint64(row)] != NOWHERE
        for column in range(len(codes)):
            column_codes = codes[column]
            for slot in range(0, slots, 2):
                start = starts[column] * slots + slot
                for i in range(count):
                    cell = origins[i] + start + column_codes[rows[i]] * slots
                    value = np.int64(rows[i]) * slots + slot
                    if slot + 1 < slots:
                        add_words(totals, (cell,), values, value, 2)
                    else:
                        add_words(totals, (cell,), values, value, 1)
