"""The bins of a party that knows its rows' weights: as in XGBoost, they hold equal weight.

A row of weight 2 then moves the edges as two rows would, and one of weight 0 not at all. A passive
party never learns the weights, so it counts each matched row once.
"""

import numpy as np

from parties.core.table import Column, Table
from parties.trees.binning import Bins, bin_starts, find_bins
from parties.trees.own_columns import bin_table
from parties.trees.statistics import TREE_BITS, steps_for


def bin_by_weight(
    table: Table, training: np.ndarray, weights: np.ndarray, max_bins: int
) -> list[Bins]:
    """Choose each column's bins from the training rows. `weights` has shape (rows,)."""
    rows = training & (weights > 0)
    weights = weights[rows]
    if (weights == weights[0]).all():
        return bin_table(table, rows, max_bins)
    # In fixed point, sums are exact, so the edges do not depend on the order of the rows.
    counts = np.ceil(weights / steps_for(weights.sum(), TREE_BITS))
    return [_find_bins(column.take(rows), counts, max_bins) for column in table.columns]


def _find_bins(column: Column, counts: np.ndarray, max_bins: int) -> Bins:
    """Choose the bins as if each row stood in the column as often as `counts` says."""
    if column.kind == "category":
        return find_bins(column, max_bins)
    values = column.values.astype(np.float32)
    present = ~np.isnan(values)
    distinct, positions = np.unique(values[present], return_inverse=True)
    totals = np.bincount(positions, counts[present]).astype(np.int64)
    starts = bin_starts(totals, max_bins, 1)
    return Bins(column.name, distinct[starts], highest=distinct[starts - 1])
