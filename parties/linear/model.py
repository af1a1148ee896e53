"""A party's share of a linear model: what each of its columns adds to the margin.

Effects are measured from their average over the training rows. So the bias is the margin of the
average row, and an effect is also that column's contribution in an explanation.
"""

import itertools
from typing import Annotated

import msgspec
import numpy as np

from parties.core.labels import Target
from parties.core.table import Column, Kind, Table
from protocol.messages.linear import MAX_FEATURES, MAX_SCORE

_LARGEST_EFFECT = MAX_SCORE / 2**7 / MAX_FEATURES


class Levels(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The classes that a column's values fall into.

    They are its categories, or else the ranges between its `edges` and then its `special` codes.
    One last level is for missing values.

    Values meet `exact_edges` as they are. Shares of formats 1 and 2 round them to float32 first.
    """

    kind: Kind
    categories: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()
    special: tuple[float, ...] = ()
    exact_edges: bool = False

    def __post_init__(self) -> None:
        if not all(low < high for low, high in itertools.pairwise(self.edges)):
            raise ValueError("edges must rise")

    @property
    def missing_level(self) -> int:
        if self.kind == "category":
            return len(self.categories)
        return len(self.edges) + 1 + len(self.special)

    def of(self, column: Column) -> np.ndarray:
        """Return each row's level. A category that training did not see counts as missing."""
        if self.kind == "category":
            codes = column.recode(self.categories)
            return np.where(np.isnan(codes), self.missing_level, codes).astype(np.intp)
        with np.errstate(over="ignore"):
            values = column.values if self.exact_edges else column.values.astype(np.float32)
        ranges = np.searchsorted(self.edges, values, side="right")
        for level, code in enumerate(self.special, len(self.edges) + 1):
            ranges[column.values == code] = level
        return np.where(np.isnan(column.values), self.missing_level, ranges)


class Effect(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What one column adds to a row's score.

    That is the entry of `by_level` for the row's level, plus slope * (value - centre) if the row
    has a value. The value is first clipped to any `bounds`.
    """

    column: str
    levels: Levels
    by_level: tuple[float, ...]
    slope: float = 0.0
    centre: float = 0.0
    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if len(self.by_level) != self.levels.missing_level + 1:
            raise ValueError("an effect needs one entry a level")

    @property
    def varies(self) -> bool:
        """False for a column that the model leaves out."""
        return bool(self.slope) or any(self.by_level)

    @property
    def span(self) -> float:
        """How far apart the effects of two rows can lie, at most."""
        between_levels = max(self.by_level) - min(self.by_level)
        if not self.slope:
            return between_levels
        low, high = self.bounds or (-np.inf, np.inf)
        return between_levels + abs(self.slope) * (high - low)

    def of(self, column: Column) -> np.ndarray:
        """Return the effect on each row, of shape (rows,)."""
        effect = np.array(self.by_level)[self.levels.of(column)]
        if not self.slope:
            return effect
        with np.errstate(over="ignore"):
            linear = self.slope * (clipped(column.values, self.bounds) - self.centre)
        return effect + np.where(np.isnan(linear), 0, linear).clip(
            -_LARGEST_EFFECT, _LARGEST_EFFECT
        )


class Points(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A scorecard's scale, which turns margins into points."""

    at_even_odds: float
    per_margin: float
    whole: bool

    def of(self, margins: np.ndarray) -> np.ndarray:
        points = self.at_even_odds + self.per_margin * margins
        return np.rint(points).astype(np.int64) if self.whole else points


class PassiveShare(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A partner's share of the model.

    Its part of a score is the sum of its effects, rounded to a multiple of any `step`.
    """

    effects: tuple[Effect, ...]
    step: Annotated[float, msgspec.Meta(gt=0)] | None = None


class Baseline(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The model that the active party would have fitted without partners."""

    effects: tuple[Effect, ...]
    bias: float


class ActiveShare(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The active party's share of the model.

    A margin is the bias, plus its own effects, plus `partner_scale` times the partners' parts.
    """

    effects: tuple[Effect, ...]
    bias: float
    target: Target
    points: Points | None = None
    partner_scale: float = 1.0
    baseline: Baseline | None = None  # of a binary model


def clipped(values: np.ndarray, bounds: tuple[float, float] | None) -> np.ndarray:
    return values if bounds is None else values.clip(*bounds)


def contributions(effects: tuple[Effect, ...], table: Table) -> dict[str, np.ndarray]:
    """Return, by column, what it adds to each row's margin."""
    return {effect.column: effect.of(table.column(effect.column)) for effect in effects}


def partial_scores(effects: tuple[Effect, ...], table: Table) -> np.ndarray:
    """Add up the contributions, in a fixed order so that a row scores alike in any batch."""
    return sum(contributions(effects, table).values(), np.zeros(len(table)))


def importance(effects: tuple[Effect, ...], table: Table) -> dict[str, float]:
    """Return how far each column moves the margin: the mean size of its contributions."""
    parts = contributions(effects, table)
    return {name: float(np.abs(part).mean()) for name, part in parts.items()}
