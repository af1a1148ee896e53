"""A party's columns as standardised features, and its coefficients back in its own units.

Means and spreads are unweighted, because only the active party knows the weights.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from parties.core.table import Column, Kind, Table
from parties.linear.model import Effect, Levels, clipped
from protocol.errors import InputError
from protocol.messages.linear import MAX_FEATURES
from protocol.text import Option

Row = dict[str, int | float | str | None]

MISSING_NAME = "(missing)"
_POOLED_NAME = "(other)"
_EVIDENCE_NAME = "(weight of evidence)"


@dataclass(frozen=True)
class Encoding:
    """The rule that turns one column into standardised features.

    They are the value itself if `linear`, and then the columns of `by_level`.

    `by_level` has a row for each level. NaN there, like a missing value, stands for the mean.
    """

    column: str
    levels: Levels
    linear: bool
    by_level: np.ndarray
    names: tuple[str, ...]
    means: np.ndarray
    spreads: np.ndarray
    bounds: tuple[float, float] | None = None  # the range that the value is clipped to

    @classmethod
    def fit(
        cls,
        column: Column,
        levels: Levels,
        features: list[tuple[str, np.ndarray]],
        linear: bool = False,
    ) -> "Encoding":
        """Standardise named features, each with one entry per level. Leave out constant ones."""
        level_of_row = levels.of(column)
        named = [(name, values) for name, values in features if _varies(values[level_of_row])]
        linear = linear and _varies(column.values)
        own_values = [column.values] if linear else []
        raw = itertools.chain(own_values, (values[level_of_row] for _, values in named))
        means, spreads = np.reshape([mean_and_spread(values) for values in raw], (-1, 2)).T
        by_level = np.reshape(
            [values for _, values in named], (len(named), levels.missing_level + 1)
        ).T
        names = (*("" for _ in own_values), *(name for name, _ in named))
        return cls(column.name, levels, linear, by_level, names, means, spreads)

    def features(self, column: Column) -> np.ndarray:
        """Return the column's features, of shape (rows, features)."""
        raw = self.by_level[self.levels.of(column)]
        if self.linear:
            raw = np.column_stack([clipped(column.values, self.bounds), raw])
        return np.nan_to_num((raw - self.means) / self.spreads)

    def effect(self, coefficients: np.ndarray) -> Effect:
        """Return what the column adds to a score, given its features' coefficients."""
        per_unit = coefficients / self.spreads
        rest = slice(1 if self.linear else 0, None)
        by_level = (np.nan_to_num(self.by_level - self.means[rest]) * per_unit[rest]).sum(axis=1)
        entries = tuple(by_level.tolist())
        if not self.linear:
            return Effect(self.column, self.levels, entries)
        slope = float(per_unit[0])
        centre = float(self.means[0])
        return Effect(self.column, self.levels, entries, slope, centre, self.bounds)

    def clipped_to(self, column: Column) -> "Encoding":
        """Return this encoding with its value clipped to the range of `column`."""
        if not self.linear:
            return self
        bounds = float(np.nanmin(column.values)), float(np.nanmax(column.values))
        return replace(self, bounds=bounds)


@dataclass(frozen=True)
class Design:
    """An encoding for each column of a party's table, in the table's order."""

    encodings: list[Encoding]

    def __post_init__(self) -> None:
        if self.width >= MAX_FEATURES:
            raise InputError(
                "the columns become {:,} features, and the limit is {:,}: use {}, {} or {}",
                self.width,
                MAX_FEATURES - 1,
                Option("drop"),
                Option("max_categories"),
                Option("min_iv"),
            )

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def widths(self) -> list[int]:
        return [len(encoding.names) for encoding in self.encodings]

    @property
    def owners(self) -> list[str]:
        """The name of each feature's column."""
        return [encoding.column for encoding in self.encodings for _ in encoding.names]

    @property
    def means(self) -> np.ndarray:
        return np.concatenate([[], *(encoding.means for encoding in self.encodings)])

    @property
    def spreads(self) -> np.ndarray:
        return np.concatenate([[], *(encoding.spreads for encoding in self.encodings)])

    def keeping(self, features: np.ndarray) -> "Design":
        """Return the design without the columns that have none of these features."""
        kept = set(np.array(self.owners, object)[features])
        return Design(
            [
                encoding
                if encoding.column in kept
                else no_encoding(encoding.column, encoding.levels.kind)
                for encoding in self.encodings
            ]
        )

    def clipped_to(self, table: Table) -> "Design":
        """Return the design with each number clipped to its range in `table`."""
        pairs = zip(self.encodings, table.columns, strict=True)
        return Design([encoding.clipped_to(column) for encoding, column in pairs])

    def features(self, table: Table) -> np.ndarray:
        """Return the table's features, of shape (rows, width).

        Over the rows that the design was fitted on, each has mean 0 and variance 1.
        """
        pairs = zip(self.encodings, table.columns, strict=True)
        blocks = [encoding.features(column) for encoding, column in pairs]
        return np.hstack([np.empty((len(table), 0)), *blocks])

    def effects(self, coefficients: np.ndarray) -> tuple[Effect, ...]:
        return tuple(
            encoding.effect(column_coefficients)
            for encoding, column_coefficients in self._split(coefficients)
        )

    def coefficient_table(self, coefficients: np.ndarray, intercept: float) -> list[Row]:
        """Return the rows of `coefficients.csv`.

        This party's part of a score is the sum of coefficient times feature over these rows.
        """
        rows: list[Row] = []
        for encoding, column_coefficients in self._split(coefficients):
            features = zip(
                encoding.names, column_coefficients, encoding.means, encoding.spreads, strict=True
            )
            for name, value, mean, spread in features:
                rows.append(
                    _row(encoding.column, name, float(value / spread), float(value), float(mean))
                )
        return [*rows, _row("(intercept)", "", intercept, None, None)]

    def _split(self, coefficients: np.ndarray) -> Iterator[tuple[Encoding, np.ndarray]]:
        start = 0
        for encoding in self.encodings:
            end = start + len(encoding.names)
            yield encoding, coefficients[start:end]
            start = end


@dataclass(frozen=True)
class Encoder:
    """The settings by which a party's columns become features, on any set of rows."""

    selected: list[bool]  # for each column
    min_rows: int  # the fewest that a flag may stand for
    max_categories: int
    reference: bool = False  # see `plain_encoding`
    min_number_rows: int = 0  # the fewest that a number may rest on
    evidence: list[tuple[Levels, np.ndarray]] | None = None  # by level, for a scorecard's columns

    def fit(self, table: Table) -> Design:
        """Return the design that is standardised on the rows of `table`."""
        return Design(
            [self._encode(position, column) for position, column in enumerate(table.columns)]
        )

    def _encode(self, position: int, column: Column) -> Encoding:
        if not (self.selected[position] and len(column.values)):
            return no_encoding(column.name, column.kind)
        if self.evidence is not None:
            levels, by_level = self.evidence[position]
            return Encoding.fit(column, levels, [(_EVIDENCE_NAME, by_level)])
        linear = _rows_rested_on(column.values) >= self.min_number_rows
        return plain_encoding(column, self.min_rows, self.max_categories, self.reference, linear)


def plain_encoding(
    column: Column, min_rows: int, max_categories: int, reference: bool = False, linear: bool = True
) -> Encoding:
    """Encode a number with a flag for its missing values, or a category as one-hot flags.

    With a `reference`, the commonest category has no flag, so that the flags are not collinear.
    Unless it is `linear`, a number has only its flag.

    A flag's gradient shows the label rate of its rows, so no flag stands for under `min_rows` rows.
    """
    levels = levels_of(column)
    counts = np.bincount(levels.of(column), minlength=levels.missing_level + 1)
    if column.kind != "category":
        flags = [(MISSING_NAME, np.array([0.0, 1.0]))] if counts.min() >= min_rows else []
        return Encoding.fit(column, levels, flags, linear)
    groups = _pool(counts, min_rows, max_categories)
    names = [*levels.categories, MISSING_NAME, _POOLED_NAME]
    flagged = np.unique(groups)
    if reference:
        flagged = flagged[flagged != np.bincount(groups, counts).argmax()]
    flags = [(names[g], np.where(counts > 0, groups == g, np.nan)) for g in flagged]
    return Encoding.fit(column, levels, flags)


def no_encoding(column: str, kind: Kind) -> Encoding:
    """Return an encoding without features, for a column that the model leaves out."""
    levels = Levels(kind)
    nothing = np.empty(0)
    return Encoding(
        column, levels, False, np.empty((levels.missing_level + 1, 0)), (), nothing, nothing
    )


def levels_of(column: Column) -> Levels:
    """Return the categories that occur in the column, or a single range for a number."""
    if column.kind != "category":
        return Levels(column.kind)
    seen = np.unique(column.values[~np.isnan(column.values)]).astype(np.intp)
    return Levels(column.kind, tuple(column.categories[i] for i in seen))


def mean_and_spread(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and the standard deviation, without overflow.

    Missing values count as the mean.
    """
    known = values[~np.isnan(values)]
    peak = np.abs(known).max() or 1.0
    mean = (known / peak).mean() * peak
    squares = (((known - mean) / peak) ** 2).sum()
    return float(mean), float(np.sqrt(squares / len(values)) * peak)


def root_mean_square(values: np.ndarray) -> float:
    """Return the root of the mean square, without overflow."""
    return math.hypot(*mean_and_spread(values))


def _pool(counts: np.ndarray, min_rows: int, max_categories: int) -> np.ndarray:
    """Return each level's group: its own number, or len(counts) for the pool of rare ones."""
    commonest = np.argsort(-counts, kind="stable")
    kept = commonest[counts[commonest] >= min_rows]
    if np.count_nonzero(counts) > max_categories:
        kept = kept[: max_categories - 1]
    # Rows left without a flag could be told by subtraction, so too small a pool joins a level.
    too_small = len(kept) and counts.sum() - counts[kept].sum() < min_rows
    groups = np.full(len(counts), kept[0] if too_small else len(counts))
    groups[kept] = kept
    return groups


def _rows_rested_on(values: np.ndarray) -> int:
    """Count the rows that have a value, but not the commonest one."""
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return int(counts.sum() - counts.max(initial=0))


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def _row(
    column: str, level: str, coefficient: float, standardised: float | None, mean: float | None
) -> Row:
    return {
        "column": column,
        "level": level,
        "coefficient": coefficient,
        "standardised": standardised,
        "mean": mean,
    }
