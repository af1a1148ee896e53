"""Recognise the rows that a model was fitted on, so that its quality is measured on others.

A row is known by its id and its owner's feature values, so the same customer with new values is
another row. The label plays no part: leaving rows out by their label would bias every figure.
"""

import zlib
from collections.abc import Sequence
from hashlib import sha256
from typing import Self

import msgspec
import numpy as np

from parties.core.table import Column, Table

_BATCH_ROWS = 50_000
_MISSING_CELL = 0xFFFFFFFF
_MAX_REPEATED_FRACTION = 0.05  # above this, values without ids do not identify a row


class RowDigests(msgspec.Struct, frozen=True):
    """A set of rows, as eight bytes of SHA-256 for each. It is never sent.

    A digest covers the row's id if `with_ids` is true, and then its values in `columns`.
    """

    digests: bytes
    columns: tuple[str, ...] = ()
    with_ids: bool = True

    @classmethod
    def of(cls, table: Table) -> Self:
        """Record a table's rows by their ids and values."""
        columns = tuple(column.name for column in table.columns)
        return cls(distinct(digests(table, columns)).tobytes(), columns)

    @classmethod
    def of_client(cls, table: Table, has_ids: bool) -> Self | None:
        """Record rows of a horizontal model, whose tables need no ids.

        Values alone serve unless many rows are alike, since new rows would then match by chance.
        In that case the result is None for a table without ids.
        """
        columns = tuple(column.name for column in table.columns)
        unique, counts = np.unique(digests(table, columns, with_ids=False), return_counts=True)
        if columns and counts[counts > 1].sum() <= _MAX_REPEATED_FRACTION * len(table):
            return cls(unique.tobytes(), columns, with_ids=False)
        return cls.of(table) if has_ids else None

    def find(self, table: Table, has_ids: bool = True) -> np.ndarray | None:
        """Return True for each row of `table` in this set, or None if the table cannot tell."""
        names = {column.name for column in table.columns}
        if not names.issuperset(self.columns) or (self.with_ids and not has_ids):
            return None
        return are_among(digests(table, self.columns, self.with_ids), self.digests)


def are_among(wanted: np.ndarray, stored: bytes) -> np.ndarray:
    """Return True for each of the `wanted` digests that is among the `stored` ones."""
    known = np.sort(np.frombuffer(stored, "<u8"))
    found = np.zeros(len(wanted), bool)
    if len(known):
        order = wanted.argsort()  # searches in rising order stay in the cache
        wanted = wanted.take(order)
        found[order] = known.take(np.searchsorted(known, wanted), mode="clip") == wanted
    return found


def distinct(digests: np.ndarray) -> np.ndarray:
    """Sort digests and drop repeats. Without counts, numpy would hash them, 20 times as slowly."""
    return np.unique(digests, return_counts=True)[0]


def digests(table: Table, columns: Sequence[str] = (), with_ids: bool = True) -> np.ndarray:
    """Return each row's digest, as uint64."""
    heads = [np.empty(0, "<u8")]
    for start in range(0, len(table), _BATCH_ROWS):
        batch = slice(start, start + _BATCH_ROWS)
        ids = table.row_ids[batch]
        cells = np.empty((len(ids), len(columns)), "<u4")
        for position, name in enumerate(columns):
            cells[:, position] = _cell_bits(table.column(name).take(batch))
        rows = cells.view(f"V{4 * len(columns)}").ravel().tolist() if columns else [b""] * len(ids)
        texts = ids.tolist() if with_ids else [""] * len(ids)
        pairs = zip(texts, rows, strict=True)
        hashes = [sha256(text.encode("utf-8", "replace") + row).digest() for text, row in pairs]
        heads.append(np.frombuffer(b"".join(hashes), "<u8")[::4].copy())
    return np.concatenate(heads)


def _cell_bits(column: Column) -> np.ndarray:
    """Return 32 bits for each cell, which do not depend on the table's other rows."""
    if column.kind == "category":
        names = (name.encode(errors="replace") for name in column.categories)
        checksums = np.array([*map(zlib.crc32, names), _MISSING_CELL], np.uint32)
        return checksums[np.nan_to_num(column.values, nan=-1).astype(np.intp)]
    # Single precision hides how many digits a file kept, and adding 0 turns -0.0 into 0.0.
    with np.errstate(over="ignore"):
        numbers = (column.values + 0.0).astype(np.float32)
    return np.where(np.isnan(numbers), _MISSING_CELL, numbers.view(np.uint32))
