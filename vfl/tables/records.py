"""Turn a few records into a `Table`, for online scoring. Values are read exactly as in a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from parties.core.table import Column, Table
from protocol.errors import InputError
from vfl.tables.cells import Cells, RowNumbers, from_objects, quote, quote_all
from vfl.tables.columns import RATES, read_column
from vfl.tables.numbers import LARGEST, marked_numbers
from vfl.tables.outcomes import read_offsets
from vfl.tables.schema import Feature, Notation, Schema


def table_from_records(
    ids: Sequence[str] | np.ndarray, records: Sequence[Mapping[str, Any]], schema: Schema
) -> Table:
    """Each record needs a key for every feature, with None if missing. Others are ignored."""
    absent = [f.name for f in schema.features if any(f.name not in record for record in records)]
    if absent:
        raise InputError(f"a record lacks {quote_all(absent)}: give null for a missing value")
    columns = [_column([record[f.name] for record in records], f, schema) for f in schema.features]
    offsets = None if schema.offset is None else _offsets(records, schema.offset, schema)
    return Table(np.array(ids, dtype=object), tuple(columns), offsets=offsets)


def _offsets(records: Sequence[Mapping[str, Any]], name: str, schema: Schema) -> np.ndarray:
    if any(name not in record for record in records):
        raise InputError(f"a record lacks {quote(name)}, the model's offset")
    return read_offsets(
        _cells([record[name] for record in records], name, schema), schema.offset_is_logarithm
    )


def _column(values: list[Any], feature: Feature, schema: Schema) -> Column:
    marks = marked_numbers(Notation(missing=schema.notation.missing))
    present = (value for value in values if value is not None)
    plain = (type(v) in (int, float) and abs(v) < LARGEST and v not in marks for v in present)
    if feature.kind == "number" and feature.unit not in RATES and all(plain):
        return Column(feature.name, "number", np.array(values, np.float64) + 0.0)
    return read_column(_cells(values, feature.name, schema), feature)


def _cells(values: list[Any], name: str, schema: Schema) -> Cells:
    notation = Notation(missing=schema.notation.missing)
    try:
        array = from_objects(values, notation.decimal)
    except (InputError, UnicodeError) as error:
        raise InputError(f"column {quote(name)}: {error}") from None
    places = RowNumbers("record", np.arange(len(values)) + 1)
    return Cells(name, array, array.type, places, notation, [], schema.version)
