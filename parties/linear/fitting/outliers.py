"""Features whose few far values dwarf the rest, in the passes of `exact`.

A code such as 999999 sets a feature's variance, so its other values lie close together once it is
standardised. The fit may then be sure of the far rows and give them no weight, which leaves a
direction in which the loss is almost flat. The solver has to look that much more closely.

    passive -> active   Resolution
"""

import math
from dataclasses import dataclass

import numpy as np

from parties.linear.fitting.fit import Fit
from parties.linear.products.plan import fixed_point_unit
from protocol.errors import InputError
from protocol.messages.linear import MIN_RESOLUTION, Resolution
from protocol.text import Option

_MIN_UNITS = 30  # of fixed point, so that rounding adds under 1e-4 to a typical value's square
_NO_MATTER = 1e-2  # the usual tolerances are fine enough for a feature of this typical size


@dataclass(frozen=True)
class TypicalSizes:
    """The distance of each standardised feature's typical value from its median, up to 1."""

    own: np.ndarray  # for each of this party's features
    smallest: float  # of all parties' features. Only the active party knows that, and needs it

    @classmethod
    def of_ordinary(cls, fit: Fit) -> "TypicalSizes":
        """Return sizes of 1, for a fit in which no row loses its weight."""
        return cls(np.ones(fit.width), 1.0)

    @classmethod
    def agree(cls, fit: Fit) -> "TypicalSizes":
        """Measure our sizes, and let the active party learn the smallest of all.

        This refuses a column that fixed point cannot resolve, before any row is sent.
        """
        rows = fit.plan.rows
        own = np.array([_typical_size(values) for values in fit.features(np.arange(rows)).T])
        too_fine = own < max(MIN_RESOLUTION, _MIN_UNITS * fixed_point_unit(rows))
        if too_fine.any():
            raise InputError(
                "a few values of {!r} lie so far from the rest that {} cannot tell the rest apart. "
                "If they are codes, name them with {}. Otherwise cap the column, take its "
                "logarithm, or use {}",
                fit.design.owners[too_fine.argmax()],
                Option("loss", "exact"),
                Option("missing"),
                Option("woe", True),
            )
        smallest = 10.0 ** math.floor(math.log10(own.min(initial=1)))
        if fit.leads:
            theirs = (channel.receive(Resolution).value for channel in fit.context.peers("passive"))
            return cls(own, min(smallest, *theirs))
        fit.context.peer("active").send(Resolution(smallest))
        return cls(own, smallest)

    def tightened(self, tolerance: float) -> float:
        """Return the tolerance, made finer in proportion to the smallest size."""
        return tolerance * min(self.smallest / _NO_MATTER, 1)


def _typical_size(values: np.ndarray) -> float:
    distances = np.abs(values - np.median(values))
    return min(float(np.median(distances[distances > 0])), 1.0) if distances.any() else 1.0
