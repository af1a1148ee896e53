"""The cutoff of an evaluation, which turns a binary model's scores into approvals."""

import math
from dataclasses import dataclass

import numpy as np

from parties.core.context import Progress
from parties.core.labels import Target
from parties.linear.model import Points
from protocol.errors import InputError
from protocol.text import Option, Text


@dataclass(frozen=True)
class Cutoff:
    """The rule that approves a row whose probability of the positive class is at most `value`.

    With a scorecard's `points`, it approves a row that has at least `value` points instead.
    """

    value: float
    target: Target
    points: Points | None = None

    @classmethod
    def of(cls, value: float, target: Target, card: Points | None) -> "Cutoff":
        """Read the user's number as a probability if it can be one, and otherwise as points."""
        if target.objective != "binary":
            raise InputError(
                "{} is for a binary model, and this is {}", Option("cutoff"), target.describe()
            )
        if 0 < value < 1:
            return cls(value, target)
        if card is None or not math.isfinite(value):
            raise InputError(
                "{} is a probability above 0 and below 1, such as 0.2, or a scorecard's points, "
                "and not {:g}",
                Option("cutoff"),
                value,
            )
        return cls(value, target, card)

    def approves(self, margins: np.ndarray) -> np.ndarray:
        """Return a mask of the approved rows. `margins` are uncalibrated, of shape (rows, 1)."""
        if self.points is not None:
            return self.points.of(margins[:, 0]) >= self.value
        return self.target.outputs(self.target.calibrated(margins))[:, 0] <= self.value

    def describe(self) -> str:
        if self.points is not None:
            return f"rows with {self.value:g} points or more"
        return f"rows whose probability of {self._bad_outcome()} is {self.value:g} or less"

    def warn_if_reversed(self, y: np.ndarray, progress: Progress) -> None:
        """Warn if the class that counts as bad is the commoner one. `y` is NaN without a label."""
        bad_rows = np.count_nonzero(y == 1)
        good_rows = np.count_nonzero(y == 0)
        if bad_rows > good_rows:
            progress.warn(
                Text(
                    "the cutoff takes {} for the bad outcome, and {:.0%} of the rows have it. If "
                    "it is the good one, every decision is reversed: train again with {}",
                    self._bad_outcome(),
                    bad_rows / (bad_rows + good_rows),
                    Option("positive_label", self.target.classes[0], quoted=True),
                )
            )

    def _bad_outcome(self) -> str:
        return f"{self.target.label} = {self.target.classes[1]!r}"
