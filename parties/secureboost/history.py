"""A model records its training rows, so that a model which adds to it validates on others.

The active party keeps eight bytes of SHA-256 for each row's id, and never sends them.
"""

from dataclasses import replace

import numpy as np

from parties.core.context import Progress
from parties.core.holdout import held_out_rows, rows_kept_with
from parties.core.table import Table
from parties.evaluation.row_digests import RowDigests, are_among, digests, distinct
from parties.secureboost.shares import ActiveShare
from protocol.errors import InputError
from protocol.text import Option

UNKNOWN = "the earlier model may have trained on the validation rows, so no lift is claimed"


class HashedRows:
    """The digests of all rows of the active party's table, from which a run's records are made.

    Hashing is slow, and needs no partner. So it is done first, while they may still be reading.
    """

    def __init__(self, table: Table) -> None:
        self._columns = tuple(column.name for column in table.columns)
        self._by_id = digests(table)
        self._by_id_and_values = digests(table, self._columns)

    def trained_on(self, rows: np.ndarray, earlier: ActiveShare | None) -> bytes | None:
        """Return the digests for a share that these rows trained, or None if some are unknown."""
        before = b"" if earlier is None else earlier.trained_on
        if before is None:
            return None
        return distinct(np.append(np.frombuffer(before, "<u8"), self._by_id[rows])).tobytes()

    def with_ids(self, trained_on: bytes) -> np.ndarray:
        """Flag the rows whose ids a share has recorded."""
        return are_among(self._by_id, trained_on)

    def record(self, rows: np.ndarray) -> RowDigests:
        """Record these rows (positions or a mask) by their ids and values, for the profile."""
        return RowDigests(distinct(self._by_id_and_values[rows]).tobytes(), self._columns)


def is_unknown(earlier: ActiveShare | None) -> bool:
    """Return whether there is an earlier model that does not record its training rows."""
    return earlier is not None and earlier.trained_on is None


def without_used_rows(
    table: Table, earlier: ActiveShare | None, progress: Progress, resuming: bool = False
) -> Table:
    """Return the table without the rows of a validation file that the earlier model trained on.

    If that leaves none to validate on, the run is refused, unless it is `resuming`: earlier
    releases began such runs, and their work is not thrown away.
    """
    if table.held_out is None:
        return table
    used = table.held_out & _used(table, earlier)
    if not used.any():
        return table
    rest = table.take(~used)
    if not table.held_out[~used].any():
        if resuming:
            return replace(rest, held_out=None)
        raise InputError(
            "the earlier model trained on every row of the validation file: "
            "give rows with new ids, or leave out {}",
            Option("validation"),
        )
    progress.note(
        f"left out {used.sum():,} of the validation file's {table.held_out.sum():,} rows, "
        "because the earlier model trained on them"
    )
    return rest


def validation_rows(
    table: Table,
    fraction: float,
    seed: int,
    earlier: ActiveShare | None,
    progress: Progress,
    resuming: bool = False,
) -> np.ndarray:
    """Flag the rows of `held_out_rows` that the earlier model did not train on.

    The others train again. If no row is known to be new, the run is refused unless it is
    `resuming`.
    """
    chosen = held_out_rows(table, fraction, seed)
    if not fraction:
        return chosen
    if is_unknown(earlier) and not resuming:
        raise InputError(
            "the earlier model does not record which rows it trained on, so {} "
            "may draw them: leave it out, or give new rows with {}",
            Option("validation_fraction"),
            Option("validation"),
        )
    used = _used(table, earlier)
    if not used.any():
        return chosen
    fresh = chosen & ~rows_kept_with(table, used)
    if not fresh.any() and not resuming:
        raise InputError(
            "the earlier model trained on all the rows that were to validate: add rows with new "
            "ids, or leave out {} and check the model with `vfl evaluate`",
            Option("validation_fraction"),
        )
    if fresh.sum() < chosen.sum():
        progress.note(
            f"{fresh.sum():,} rows validate; the earlier model trained on the other "
            f"{(chosen & ~fresh).sum():,} that were chosen"
        )
    return fresh


def _used(table: Table, earlier: ActiveShare | None) -> np.ndarray:
    if earlier is None or earlier.trained_on is None:
        return np.zeros(len(table), bool)
    return np.asarray(RowDigests(earlier.trained_on).find(table))
