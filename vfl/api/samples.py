"""How scikit-learn's `X` and `sample_weight` become the parties' tables.

scikit-learn asks that a weight of 2 equal a repeated row, and a weight of 0 a dropped one. A
partner cuts its bins on the rows that are matched, and must not learn their weights. So the
estimators remove the difference before any partner is asked: they drop the rows of weight 0, and
send a repeated row once, with the sum of its weights.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from protocol.errors import InputError

ROW_NUMBER = "(row)"  # the id on which the two parts of a pooled table are matched

ColumnChoice = Sequence[str] | Sequence[int] | slice


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    """Return `sample_weight` as float64 of shape (rows,), or None if there is none."""
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise InputError(f"X has {rows:,} rows, and sample_weight has the shape {weights.shape}")
    if (weights < 0).any():
        raise InputError(f"sample_weight cannot be negative, and holds {weights.min():g}")
    if not weights.any():
        raise InputError("every sample_weight is zero")
    return weights


def distinct_rows(table: pd.DataFrame, ids: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table without repeated rows, and each row's position in that: shape (rows,).

    A row repeats another if its id and all its values are the same.
    """
    levels = [name for name in table.index.names if name is not None and name not in table]
    cells = table.reset_index(levels) if levels else table
    if not ids or any(name not in cells for name in ids) or not cells.duplicated(list(ids)).any():
        return table, np.arange(len(table))
    codes = np.column_stack([pd.factorize(column)[0] for _, column in cells.items()])
    _, first_rows, positions = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    kept = np.sort(first_rows)
    return table.iloc[kept], np.searchsorted(kept, first_rows[positions.ravel()])


def _chosen_names(table: pd.DataFrame, choice: ColumnChoice) -> list[Any]:
    """Return the names of the columns that `choice` gives by name, by position or as a slice."""
    columns = list(table.columns)
    try:
        if isinstance(choice, slice):
            return columns[choice]
        names = [one if isinstance(one, str) else columns[one] for one in choice]
    except (IndexError, TypeError):
        names = None
    if isinstance(choice, str) or names is None or not set(names) <= set(columns):
        raise InputError(
            f"partner_columns is a list of names or positions of columns, or a slice, and "
            f"{choice!r} does not fit the {len(columns):,} feature(s) of X"
        )
    return list(dict.fromkeys(names))


def split_pooled(
    table: pd.DataFrame, choice: ColumnChoice, ids: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Divide a pooled table into the active party's and a partner's. Neither gets the `ids`."""
    theirs = [name for name in _chosen_names(table, choice) if name not in ids]
    ours = [name for name in table.columns if name not in theirs and name not in ids]
    if not theirs or not ours:
        raise InputError(
            f"X has {len(ours) + len(theirs):,} feature(s), of which partner_columns names "
            f"{len(theirs):,}: each party needs one at least"
        )
    numbers = pd.RangeIndex(len(table), name=ROW_NUMBER)
    return table[ours].set_axis(numbers), table[theirs].set_axis(numbers)
