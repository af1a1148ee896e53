"""The record of the rows that fitted a model, which keeps them out of evaluating and calibrating.

A model is surer and more often right on its own rows than on any others. They would flatter its
figures and bend its calibration.
"""

from dataclasses import dataclass

import numpy as np

from parties.algorithm import Trained
from parties.core.context import Progress
from parties.core.table import Table
from parties.evaluation.row_digests import RowDigests
from parties.horizontal.validation import validation_rows
from parties.secureboost.shares import ActiveShare
from protocol.errors import InputError
from protocol.text import Option
from vfl.session.party import Party
from vfl.store.folder import RunFolder
from vfl.store.profiles import find_profile, find_summary

MIN_ROWS = 30  # that must remain once used rows are left out

Records = list[RowDigests | None]  # None stands for rows that cannot be recognised


def record_training_rows(
    trained: Trained, table: Table, has_ids: bool, party: Party, init_model: RunFolder | None
) -> Records:
    """Return the rows of `table` that trained a new model, after those of any earlier model."""
    earlier = [] if init_model is None else training_rows(init_model)
    if party.role == "client":
        rows = table.take(~_held_out_by_client(table, party))
        return [*earlier, RowDigests.of_client(rows, has_ids)]
    if party.job.search:  # validation rows chose the winner, so they flatter it too
        return [RowDigests.of(table)]
    profile = trained.summary.profile
    return [*earlier, *(profile.training_rows if profile else [None])]


def training_rows(folder: RunFolder) -> Records:
    """Return the rows that trained a stored model, as far as its folder tells."""
    profile = find_profile(folder)
    if profile is not None and profile.training_rows:
        return profile.training_rows
    share = folder.share()
    if isinstance(share, ActiveShare) and share.trained_on is not None:
        return [RowDigests(share.trained_on)]  # the ids alone
    return [None]


def fitted_rows(folder: RunFolder) -> Records:
    """Return the rows that trained or calibrated a stored model."""
    records = training_rows(folder)
    target = folder.share().target
    if target.calibration is None or target.calibration.method is None:
        return records
    summary = find_summary(folder)
    return [*records, summary.calibration_rows if summary else None]


@dataclass(frozen=True)
class UsedRows:
    """The rows of a new table that a model was fitted on, as a mask."""

    mask: np.ndarray
    is_complete: bool = True  # if not, further rows may have been used
    by_ids_alone: bool = False

    @classmethod
    def find(cls, records: Records, table: Table, has_ids: bool) -> "UsedRows":
        mask = np.zeros(len(table), bool)
        is_complete = True
        by_ids_alone = False
        for record in records:
            matches = None if record is None else record.find(table, has_ids)
            if record is None or matches is None:
                is_complete = False
            elif matches.any():
                mask |= matches
                by_ids_alone |= not record.columns
        return cls(mask, is_complete, by_ids_alone)

    def __or__(self, other: "UsedRows") -> "UsedRows":
        return UsedRows(
            self.mask | other.mask,
            self.is_complete and other.is_complete,
            self.by_ids_alone or other.by_ids_alone,
        )

    def require_others(self, usable: np.ndarray) -> None:
        """Raise `InputError` if leaving these rows out leaves too few of the `usable` ones."""
        used = np.count_nonzero(usable & self.mask)
        remaining = np.count_nonzero(usable & ~self.mask)
        if used and remaining < MIN_ROWS:
            raise InputError(
                f"{used:,} of these rows {self._description()}, and would flatter it. That leaves "
                f"{remaining:,}, and at least {MIN_ROWS} are needed: give rows that the model "
                f"has not seen, or use these anyway with " + Option("keep_training_rows", True)
            )

    def leave_out(
        self, scored: np.ndarray, keep: bool, progress: Progress
    ) -> tuple[np.ndarray, dict[str, int | str]]:
        """Return a mask of the rows to go on with, and the facts that tell the user about it.

        `scored` is True for the rows that got a score, and `keep` is the user's option.
        """
        facts: dict[str, int | str] = {}
        used = int(self.mask.sum())
        if not self.is_complete:
            facts["training rows"] = "not all can be recognised"
            progress.warn(
                "this run cannot recognise all the rows that trained or calibrated it: "
                "make sure that the table holds none, since they would flatter the model"
            )
        if keep:
            facts |= {"training rows kept": used} if used else {}
            return np.ones(len(self.mask), bool), facts
        self.require_others(scored)
        if used:
            facts["training rows left out"] = used
            progress.note(f"left out {used:,} rows that {self._description()}")
        return ~self.mask, facts

    def _description(self) -> str:
        if self.by_ids_alone:
            return "have ids that trained the model (its run records no values to tell them by)"
        return "trained or calibrated the model"


def _held_out_by_client(table: Table, party: Party) -> np.ndarray:
    parameters = party.job.parameters
    if table.held_out is None and getattr(parameters, "dp_epsilon", None) is not None:
        return np.zeros(len(table), bool)  # a secret key chose them, and it is not kept
    return validation_rows(table, parameters)
