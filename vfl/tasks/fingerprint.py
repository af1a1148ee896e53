"""A hash of a table, by which a party notices changed data before it resumes."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from parties.core.packing import Packed
from parties.core.table import Table

# Stored fingerprints of tables without these do not hash them.
_IF_USED = ("own_ids", "own_bins", "kept_edges", "offsets")
# These decide only what other parties call a column, and whether a run may start.
_NEVER = ("known_as", "id_columns_as_typed", "categorical", "guessed")


def fingerprint(table: Table | None) -> str:
    """Return the SHA-256, in hex, of all in `table` that could change the model."""
    digest = hashlib.sha256()
    for piece in _pieces(table):
        digest.update(len(piece).to_bytes(8))
        digest.update(piece)
    return digest.hexdigest()


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, Packed):
        yield from _pieces(value.unpack())
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            unused = field.name in _IF_USED and getattr(value, field.name) is None
            if not unused and field.name not in _NEVER:
                yield from _pieces(getattr(value, field.name))
    elif isinstance(value, tuple):
        yield msgspec.msgpack.encode(len(value))
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, np.ndarray):
        is_text = value.dtype in (object, np.dtypes.StringDType())
        yield msgspec.msgpack.encode(value.tolist()) if is_text else value.tobytes()
    else:
        yield msgspec.msgpack.encode(value, order="deterministic")
