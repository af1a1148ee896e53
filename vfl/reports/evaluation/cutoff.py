"""The cutoff of an evaluation, which turns a binary model's scores into approvals."""

import math
from dataclasses import dataclass

import numpy as np

from parties.core.labels import Target
from parties.linear.model import Points
from protocol.errors import InputError
from protocol.text import Option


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
        return f"rows whose probability of {self.target.classes[1]!r} is {self.value:g} or less"
