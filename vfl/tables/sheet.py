"""A table as its source gave it, and how names find their columns."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from protocol.errors import InputError
from protocol.text import Option, Text
from vfl.tables.cells import (
    Cells,
    RowNumbers,
    Values,
    cell_text,
    in_basic_type,
    quote,
    quote_all,
    tidy,
)
from vfl.tables.schema import Notation, Schema

FIRST_UNNAMED = "Unnamed: 0"  # as pandas calls it, so a file and its DataFrame agree


@dataclass(frozen=True)
class Expected:
    """The columns that the reader expects in a sheet, as the `name_key` of each name."""

    names: set[str]  # the header is the row that has most of these
    ids: set[str]
    as_text: set[str]  # the spelling of these columns matters, so 007 must not become 7
    labels: set[str]  # read as text, though they may well be numbers
    version: int  # of the schema


@dataclass
class Sheet:
    """The raw columns of a file or a DataFrame, which are converted one at a time."""

    names: list[str]
    columns: list[Values | Callable[[], Values] | None]  # a function fetches one when it is needed
    places: RowNumbers
    notation: Notation
    separator: str | None = None
    not_features: set[int] = field(default_factory=set)  # a DataFrame's index
    date_formats: dict[str, str] = field(default_factory=dict)  # of single columns, by `name_key`
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    rows: np.ndarray | None = None  # positions in `columns` of the rows kept, if not all
    version: int = Schema().version
    is_unordered: bool = False  # its source may give the same rows in another order next time

    def __len__(self) -> int:
        return len(self.places.numbers)

    def add_index(self, name: str, column: Values | Callable[[], Values]) -> None:
        if name and name not in self.names:
            self.not_features.add(len(self.names))
            self.names.append(name)
            self.columns.append(column)

    def keep(self, mask: np.ndarray) -> None:
        """Leave out the other rows from now on. Nothing is copied until a column is read."""
        self.rows = np.flatnonzero(mask) if self.rows is None else self.rows[mask]
        self.places = RowNumbers(self.places.unit, self.places.numbers[mask])

    def sort(self, first: Iterable[str], ignored: Iterable[str]) -> None:
        """Order the rows by the columns named `first`, and then by all that are not `ignored`."""
        leading = [column for name in first for column in self.matches(name)]
        left_out = {column for name in ignored for column in self.matches(name)} - {*leading}
        keys = {}
        for column in dict.fromkeys([*leading, *range(len(self.names))]):
            if column not in left_out:
                with suppress(InputError):  # it is refused later, if it is used
                    keys[str(column)] = self.cells(column).values
        if keys:
            order = np.asarray(
                pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys])
            )
            self.rows = order if self.rows is None else self.rows[order]
            self.places = RowNumbers(self.places.unit, self.places.numbers[order])

    def cells(self, column: int) -> Cells:
        name = self.names[column]
        source = self.columns[column]
        notation = self.notation
        if source is None:
            raise LookupError(f"column {column} was already released")
        try:
            stored = source() if callable(source) else source
            values = in_basic_type(stored, notation.decimal)
        except (InputError, OSError, UnicodeError, pa.ArrowException) as error:
            problem = f"column {quote(name)}: {error}"
            raise InputError("{}; {} leaves it out", problem, Option("drop")) from None
        if date_format := self.date_formats.get(name_key(name)):
            notation = replace(notation, date_format=date_format)
        kept = values if self.rows is None else values.take(self.rows)
        return Cells(name, kept, stored.type, self.places, notation, self.warnings, self.version)

    def pop(self, column: int) -> Cells:
        """As `cells`, and frees the source's copy, so that a table is never in memory twice."""
        cells = self.cells(column)
        self.columns[column] = None
        return cells

    def matches(self, name: str) -> list[int]:
        """The columns with exactly this name, or else with it in another letter case."""
        alike = self._by_key.get(name_key(name), [])
        return [i for i in alike if self.names[i] == tidy(name)] or alike

    def find(self, name: str) -> int | None:
        columns = self.matches(name)
        if len(columns) > 1:
            positions = " and ".join(str(i + 1) for i in columns[:2])
            raise InputError(f"duplicate column name {quote(name)}, in columns {positions}")
        return columns[0] if columns else None

    def require(self, name: str, option: str) -> int:
        """The position of the column that an option names, which must exist."""
        if (column := self.find(name)) is None:
            raise self.lacks(f"no column {quote(name)} for " + Option(option))
        return column

    def lacks(self, problem: str | Text) -> InputError:
        """The error for an absent column, which lists the columns that there are."""
        text = Text("{}. Its columns are {}", problem, quote_all(self.names, 12))
        if option := {"line": "separator", "sheet row": "sheet"}.get(self.places.unit):
            options = Text("{} or {}", Option("skip_rows"), Option(option))
            text += ". If that is not the header, pass " + options
        return InputError(text)

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            columns.setdefault(name_key(name), []).append(i)
        return columns


def name_key(name: str) -> str:
    """The form in which column names are compared."""
    return (tidy(name) or FIRST_UNNAMED).casefold()


def label_text(label: Any) -> str:
    """The name for a label of pandas, which may be a number or have several levels."""
    if isinstance(label, tuple):
        return "_".join(filter(None, map(cell_text, label)))
    return cell_text(label)


def column_names(header: Iterable[str]) -> list[str]:
    return [tidy(name) or f"Unnamed: {i}" for i, name in enumerate(header)]


def is_unnamed(name: str) -> bool:
    return re.fullmatch(r"Unnamed: \d+(\.\d+)?", name) is not None
