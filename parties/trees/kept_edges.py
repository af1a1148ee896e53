"""The edges at which an owner cuts a column once, for all jobs.

Routing shows the active party each row's side of a split, so over many trees it learns each row's
bin. If every job cut at the quantiles of its own rows, their bins would intersect into ever finer
ones. `find_bins` therefore gives a column with kept edges only unions of the kept bins.
"""

from dataclasses import replace

from parties.core.table import Column
from parties.trees.binning import edges_between, find_bins, quantile_cuts

_SAMPLE_ROWS = 20_000


def cut_column(column: Column, max_bins: int, min_rows: int) -> tuple[float, ...]:
    """Cut a column of numbers or dates into at most `max_bins` bins of `min_rows` rows or more."""
    values, counts = column.distinct()
    cuts, _ = quantile_cuts(values, counts, max_bins, min_rows)
    return edges_between(values, cuts, column.kind)


def thinned(edges: tuple[float, ...], max_bins: int) -> tuple[float, ...]:
    """Return evenly spaced ones of `edges`, for a limit that is lower than when they were cut.

    The choice depends on no row, so it is the same for every job under that limit.
    """
    bin_count = len(edges) + 1
    if bin_count <= max_bins:
        return edges
    return tuple(edges[step * bin_count // max_bins - 1] for step in range(1, max_bins))


def has_outgrown(column: Column, edges: tuple[float, ...], max_bins: int, min_rows: int) -> bool:
    """Whether a new cut would give over twice the bins, as after a change of unit."""
    sample = column.take(slice(None, None, 1 + len(column.data) // _SAMPLE_ROWS))
    kept = find_bins(replace(sample, kept_edges=edges), max_bins, min_rows)
    fresh = find_bins(sample, max_bins, min_rows)
    return fresh.size - 1 > 2 * (kept.size - 1)  # without the bins for missing values
