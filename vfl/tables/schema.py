"""The stored record of how a party's columns were read, so that prediction reads them alike."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from parties.core.table import Kind
from parties.inference.changes import ColumnSummary


class Notation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How values are spelled where they come as text."""

    decimal: Literal[".", ","] = "."
    thousands: str | None = None
    missing: tuple[str, ...] = ()  # beside the usual marks
    date_format: str | None = None


class Feature(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How one feature column was read at training."""

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()
    date_format: str | None = None  # None for ISO 8601
    empty: bool = False  # it had no value at training, so its kind is not really known
    # Each of these is None where the party did not see the training rows.
    unit: str | None = ""  # the currency or percent sign beside its numbers
    past: bool | None = False  # a two-digit year is never a future one; else it is 1969 to 2068
    summary: ColumnSummary | None = None


class IdForm(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The one form into which an id column is put."""

    format: str
    lag: int = 0  # months or days
    date_format: str | None = None


class Schema(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a party's table was read at training. It is private: it holds names and categories.

    Version 1 takes ids exactly as a file stores them, and Parquet's INT96 times as nanoseconds.
    Versions 1 and 2 guess at ids, labels and dates that version 3 refuses.
    """

    version: Literal[1, 2, 3] = 3
    id: tuple[str, ...] = ()
    id_required: bool = True
    features: tuple[Feature, ...] = ()
    separator: str | None = None  # None unless the table came from a text file
    notation: Notation = Notation()
    join_on: tuple[str, ...] = ()  # the columns that partners are matched on, if not `id`
    id_forms: dict[str, IdForm] = {}
    offset: str | None = None  # the column that is added to the margin
    offset_is_logarithm: bool = False  # if so, a huge one is an exposure given by mistake

    def for_model(
        self, kinds: Mapping[str, Kind], categories: Mapping[str, tuple[str, ...]]
    ) -> "Schema":
        """This schema with the columns that the clients of a horizontal run agreed on."""
        seen = {feature.name: feature for feature in self.features if not feature.empty}
        unseen = Feature("", "number", unit=None, past=None)  # as every column is for a server
        if self.version == 1:
            unseen = Feature("", "number")
        features = []
        for name, kind in kinds.items():
            feature = replace(seen.get(name, unseen), name=name, kind=kind)
            features.append(replace(feature, categories=categories.get(name, ())))
        return replace(self, features=tuple(features))


SERVER_SCHEMA = Schema(id_required=False)
