"""The in-memory table of one party, as the roles see it whatever file it came from."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from parties.core.packing import Packed
from protocol.errors import InputError
from protocol.text import Option

Kind = Literal["number", "date", "category"]

ID_JOINER = "\x1f"  # between the columns of an id: ASCII's unit separator, which none may contain
MAX_ROWS = 10_000_000
MAX_CELLS = 600_000_000


@dataclass(frozen=True)
class Column:
    """One feature. `values` is float64 of shape (rows,), with NaN for a missing value.

    No value is infinite. A date is days since 1970-01-01. A category is its position in
    `categories`, which are sorted and belong to this table alone: `recode` translates to the ones
    that a model knows.

    If the owner has cut a number or a date once for all jobs, `kept_edges` are the rising values at
    which its second and later bins start. A job may then divide the column only at those.

    A training table's `data` is packed, so each use of `values` may take a pass over the column.
    For some of the rows, use `take(rows).values`.
    """

    name: str
    kind: Kind
    data: np.ndarray | Packed
    categories: tuple[str, ...] = ()
    kept_edges: tuple[float, ...] | None = None

    @property
    def values(self) -> np.ndarray:
        return self.data.unpack() if isinstance(self.data, Packed) else self.data

    def present(self) -> np.ndarray:
        """Return the values that are not missing."""
        values = self.values
        missing = np.isnan(values)
        return values[~missing] if missing.any() else values

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct values that are not missing, in rising order, and their counts."""
        return (self.data if isinstance(self.data, Packed) else Packed(self.data)).distinct()

    def packed(self) -> "Column":
        """Return the same column in as little memory as loses nothing."""
        return replace(self, data=Packed.of(self.values))

    def recode(self, known: Sequence[str]) -> np.ndarray:
        """Return each row's position in `known`, or NaN if it is missing or not in `known`."""
        position = {category: i for i, category in enumerate(known)}
        lookup = np.array([position.get(c, np.nan) for c in self.categories] + [np.nan])
        return lookup[np.nan_to_num(self.values, nan=-1).astype(np.intp)]

    def take(self, rows: np.ndarray | slice) -> "Column":
        data = self.data.take(rows) if isinstance(self.data, Packed) else self.data[rows]
        return Column(self.name, self.kind, data, self.categories, self.kept_edges)


@dataclass(frozen=True)
class Labels:
    """The label column, which has no missing values, and what its owner said about it.

    `text` holds each label as the user spells it (dtype object). `numbers` holds the same as
    float64, or is None if some label is not a number.
    """

    name: str
    text: np.ndarray
    numbers: np.ndarray | None
    positive: str | None = None
    class_weights: dict[str, float] | Literal["balanced"] | None = None
    categorical: bool = False  # they are classes, even if they are numbers
    guessed: bool = False  # whether unclear labels are guessed at, as earlier releases did

    def take(self, rows: np.ndarray) -> "Labels":
        numbers = None if self.numbers is None else self.numbers[rows]
        return replace(self, text=self.text[rows], numbers=numbers)


class OwnBins(msgspec.Struct, frozen=True):
    """The bin edges that an owner sets for a scorecard's column, and values that get a bin each."""

    edges: tuple[float, ...] = ()
    special: tuple[float, ...] = ()


@dataclass(frozen=True)
class Table:
    """One party's rows: their ids and features, and any labels, weights and offsets.

    `ids` are what the parties are matched on: strings (dtype object, or numpy's `StringDType`),
    with their columns joined. An id repeats where several rows of the active party match one row of
    a partner. After alignment it repeats at the partner too.
    """

    ids: np.ndarray
    columns: tuple[Column, ...]
    labels: Labels | None = None
    weights: np.ndarray | None = None
    held_out: np.ndarray | None = None  # True for the rows of a validation file
    split_by: Column | None = None  # a date or group that decides the validation rows
    monotone: dict[str, int] = field(default_factory=dict)  # column name to +1 or -1
    own_ids: np.ndarray | None = None  # the active party's row ids, if it matches on --join-on
    own_bins: dict[str, OwnBins] | None = None
    known_as: dict[str, tuple[str, ...]] | None = None  # see `aliases`
    id_columns_as_typed: tuple[int, ...] = ()  # the positions in `ids` that have no --id-format
    offsets: np.ndarray | None = None  # float64 (rows,), all finite: see `with_offsets`

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def row_ids(self) -> np.ndarray:
        """The id by which the table's owner knows each row."""
        return self.ids if self.own_ids is None else self.own_ids

    def column(self, name: str) -> Column:
        return self._by_name[name]

    def aliases(self, name: str) -> tuple[str, ...]:
        """Return what other parties may call a column: its number, then any published name."""
        if self.known_as is None:
            return (str(list(self._by_name).index(name) + 1),)
        return self.known_as[name]

    def pseudonyms(self) -> list[str]:
        """Return the name that other parties are told for each column."""
        return [self.aliases(column.name)[-1] for column in self.columns]

    def labelled(self) -> Labels:
        """Return the labels, or raise `InputError` if the table has none."""
        if self.labels is None:
            raise InputError("this party needs a label column: pass {}", Option("label"))
        return self.labels

    def with_offsets(self, margins: np.ndarray) -> np.ndarray:
        """Return the rows' `margins`, of shape (rows, outputs), with any offsets added."""
        return margins if self.offsets is None else margins + self.offsets[:, None]

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    def with_compact_ids(self) -> "Table":
        """Return the table with numpy's strings for ids: 16 bytes a short one, in place of 72."""
        return replace(self, ids=self.ids.astype(np.dtypes.StringDType()))

    def take(self, rows: np.ndarray) -> "Table":
        """Return a table of the given rows (positions or a mask), in that order."""
        rows = copy(rows)  # since the columns may keep it
        return replace(
            self,
            ids=self.ids[rows],
            columns=tuple(column.take(rows) for column in self.columns),
            labels=None if self.labels is None else self.labels.take(rows),
            weights=None if self.weights is None else self.weights[rows],
            held_out=None if self.held_out is None else self.held_out[rows],
            split_by=None if self.split_by is None else self.split_by.take(rows),
            own_ids=None if self.own_ids is None else self.own_ids[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
        )


def numbered(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct ids in order of first occurrence, and each id's position among them."""
    seen: dict[str, int] = {}
    positions = np.fromiter((seen.setdefault(text, len(seen)) for text in ids), np.intp, len(ids))
    return np.array(list(seen), object), positions
