"""The swap sets: the rows that partners' data gets approved, and those that it gets declined.

The model is compared with its baseline, which training fitted to the active party's columns alone.
"""

from collections.abc import Iterator

import numpy as np

from vfl.reports.evaluation.estimates import Rate
from vfl.reports.evaluation.quality import Backtest
from vfl.reports.evaluation.result import Evaluation, Row
from vfl.reports.evaluation.segments import Segments


def add_swaps(
    evaluation: Evaluation,
    backtest: Backtest,
    groups: Segments,
    matched: np.ndarray,
    approved: np.ndarray,
    approved_alone: np.ndarray,
    baseline_margins: np.ndarray,
) -> None:
    """Add the table of swap sets among the `matched` rows. A group of None stands for all rows.

    Each array has shape (rows,). `approved_alone` marks the rows that the baseline approves at the
    same cutoff.
    """
    weights = backtest.weights * matched
    if not weights.any():
        return
    bases = {
        "same cutoff": approved_alone.astype(np.float64),
        "same approval rate": approve_lowest(baseline_margins, weights, approved),
    }
    evaluation.tables["swaps"] = [
        {"basis": basis, "group": name, **row}
        for basis, alone in bases.items()
        for name, rows in [(None, np.arange(len(weights))), *groups.items()]
        for row in _sets(backtest.y[rows], weights[rows], approved[rows], alone[rows])
    ]


def approve_lowest(margins: np.ndarray, weights: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Approve the rows with the lowest margins, up to the weight of the rows in the mask `like`.

    Return each row's chance of approval. Rows that tie at the last margin share what is left, as
    they would on average under a draw of lots, so that the order of the table plays no part.
    """
    rank = np.unique(margins, return_inverse=True)[1]
    sizes = np.bincount(rank, weights)
    left = weights[like].sum() - (sizes.cumsum() - sizes)
    chances = np.divide(left, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    # Rounding keeps the error of these sums from leaving a sliver of a row in a swap set.
    return chances.clip(0, 1).round(6)[rank]


def _sets(
    y: np.ndarray, weights: np.ndarray, approved: np.ndarray, alone: np.ndarray
) -> Iterator[Row]:
    """Yield each set's size and bad rate. `alone` holds the baseline's chances of approval."""
    members = {
        "swapped in": approved * (1 - alone),
        "swapped out": ~approved * alone,
        "approved by both": approved * alone,
        "declined by both": ~approved * (1 - alone),
        "approved with partners": approved.astype(np.float64),
        "approved alone": alone,
    }
    for name, member in members.items():
        row: Row = {"set": name, "rows": round(float(member[weights > 0].sum()))}
        row |= Rate.of(member, weights).estimate().cells("share")
        yield row | Rate.of(y == 1, weights * member * ~np.isnan(y)).estimate().cells("bad_rate")
