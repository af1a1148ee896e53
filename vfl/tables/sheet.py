"""A table as its source gave it: where its header is, and how names find their columns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from protocol.errors import InputError
from vfl.tables.cells import Cells, Places, Values, listed, quote, tidy
from vfl.tables.schema import Notation

HEADER_SEARCH_ROWS = 50
FIRST_UNNAMED = "Unnamed: 0"  # as pandas calls it, so a file and its DataFrame agree

# Fetches a column only when it is needed, and says whether the source calls it categorical.
Loader = Callable[[], tuple[Values, bool]]


@dataclass(frozen=True)
class Wanted:
    """What the reader will ask of a sheet, as `name_key` of each name."""

    names: frozenset[str]  # the header is the row that has most of these
    as_text: frozenset[str]  # the spelling of these columns matters, so 007 must not become 7
    labels: frozenset[str] = frozenset()  # read as text, though they may well be numbers


@dataclass
class Sheet:
    names: list[str]
    columns: list[Values | Loader | None]
    places: Places
    notation: Notation
    separator: str | None = None
    not_features: frozenset[int] = frozenset()  # a DataFrame's index
    notes: list[str] = field(default_factory=list)
    rows: np.ndarray | None = None  # positions in `columns` of the rows kept, if not all

    def __len__(self) -> int:
        return len(self.places.numbers)

    def keep(self, mask: np.ndarray) -> None:
        """Leave out the other rows from now on. Nothing is copied until a column is read."""
        self.rows = np.flatnonzero(mask) if self.rows is None else self.rows[mask]
        self.places = Places(self.places.unit, self.places.numbers[mask])

    def cells(self, column: int) -> Cells:
        name, values, categorical = self.names[column], self.columns[column], False
        if callable(values):
            try:
                values, categorical = values()
            except (InputError, OSError, UnicodeError, pa.ArrowException) as error:
                raise InputError(f"column {quote(name)}: {error}; --drop leaves it out") from None
        if values is None:
            raise LookupError(f"column {column} was already released")
        kept = values if self.rows is None else values.take(self.rows)
        return Cells(name, kept, self.places, categorical)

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
        found = self.matches(name)
        if len(found) > 1:
            positions = " and ".join(str(i + 1) for i in found[:2])
            raise InputError(f"duplicate column name {quote(name)}, in columns {positions}")
        return found[0] if found else None

    def require(self, name: str, option: str) -> int:
        column = self.find(name)
        if column is None:
            raise self.lacks(f"no column {quote(name)} for {option}")
        return column

    def lacks(self, problem: str) -> InputError:
        hint = {
            "line": ". If that is not the header, pass --skip-rows or --separator",
            "sheet row": ". If that is not the header, pass --skip-rows or --sheet",
        }.get(self.places.unit, "")
        return InputError(f"{problem}. Its columns are {listed(self.names, 12)}{hint}")

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            columns.setdefault(name_key(name), []).append(i)
        return columns


def name_key(name: str) -> str:
    return (tidy(name) or FIRST_UNNAMED).casefold()


def column_names(header: Sequence[str]) -> list[str]:
    return [tidy(name) or f"Unnamed: {i}" for i, name in enumerate(header)]


def is_unnamed(name: str) -> bool:
    return re.fullmatch(r"Unnamed: \d+(\.\d+)?", name) is not None


def find_header(rows: Sequence[Sequence[str]], wanted: Wanted) -> tuple[int, int]:
    """The header's position among a sheet's first rows, and how many wanted names it has.

    A title or a line of export details fills fewer cells than the header below it. No fuller row
    is ever passed over, so a row of data cannot be taken for the header.
    """
    best, widest = None, 0
    for position, row in enumerate(rows):
        filled = [cell for cell in row if cell.strip()]
        width = len(filled) + (len(filled) > 1 and not row[0].strip())  # an unnamed first column
        if width > widest:
            widest = width
            found = len(wanted.names.intersection(map(name_key, filled)))
            if best is None or found >= max(best[1], 1):
                best = position, found
    return best or (0, 0)
