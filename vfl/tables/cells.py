"""One column as its source gave it, before anyone has decided what it means."""

import datetime
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from protocol.errors import InputError

Values: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Places:
    """Where each row is in its source, for messages."""

    unit: str  # such as "line"
    numbers: np.ndarray

    def name(self, rows: np.ndarray) -> str:
        """As in "lines 3, 9, 12 and 40 more". `rows` are positions or a mask."""
        numbers = self.numbers[rows]
        more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
        plural = "s" if len(numbers) > 1 else ""
        return f"{self.unit}{plural} {', '.join(map(str, numbers[:5]))}{more}"


@dataclass(frozen=True)
class Cells:
    """`values` are strings, integers, floats, booleans or timestamps, with nulls for gaps."""

    name: str
    values: Values
    places: Places
    categorical: bool = False  # the source itself says so

    @property
    def is_text(self) -> bool:
        return is_text(self.values.type)

    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The values as tidy text, "" for a gap, and each row's position in that list.

        Two entries can be equal, where cells differed only in what `tidy` removes.
        """
        unique = pc.unique(self.values)
        codes = np.asarray(pc.index_in(self.values, value_set=unique))
        if pa.types.is_float32(unique.type):
            unique = unique.cast(pa.string()).cast(pa.float64())  # 0.1, not 0.10000000149
        return [tidy(spell(value)) for value in unique.to_pylist()], codes

    def fault(self, rows: np.ndarray, problem: str) -> InputError:
        return InputError(f"column {quote(self.name)}, {self.places.name(rows)}: {problem}")


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def tidy(text: str) -> str:
    """Without padding, and with accents stored the same way on every system."""
    return unicodedata.normalize("NFC", text.strip().strip("\0\ufeff\u200b").strip())


def spell(value: Any, decimal: str = ".") -> str:
    """A Python value as a text file would hold it."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | dict | set | bytes | np.ndarray):
        raise InputError(f"a cell holds a {type(value).__name__}, not a number, a date or text")
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating):
        whole = value.is_integer() and abs(float(value)) < 2**53
        return str(int(value)) if whole else str(value).replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)


def from_objects(values: Sequence[Any], decimal: str) -> pa.Array:
    """Python values as one array: numbers if they all are, else text."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {float}:
        return pa.array(values, pa.float64())
    try:
        if kinds == {int}:
            return pa.array(values, pa.int64())
        if kinds == {int, float}:
            return pa.array(values, pa.float64())
    except (OverflowError, pa.ArrowInvalid):
        pass  # Integers too long for these types keep their digits as text.
    return pa.array([spell(value, decimal) for value in values], pa.large_string())


def from_series(series: pd.Series, decimal: str) -> tuple[Values, bool]:
    """A DataFrame's column as `Cells.values`, and whether it is categorical."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        categories, _ = from_series(pd.Series(dtype.categories), decimal)
        codes = series.cat.codes.to_numpy()
        return categories.take(pa.array(codes, mask=codes < 0)), True
    if isinstance(dtype, pd.SparseDtype):
        return from_series(series.sparse.to_dense(), decimal)
    if dtype.kind in "Oc" and not isinstance(dtype, pd.StringDtype | pd.ArrowDtype):
        return from_objects(series.tolist(), decimal), False
    return from_arrow(pa.array(series, from_pandas=True), decimal)


def from_arrow(values: Values, decimal: str) -> tuple[Values, bool]:
    categorical = pa.types.is_dictionary(values.type)
    if categorical:
        values = values.cast(values.type.value_type)
    return _in_basic_type(values, decimal), categorical


def _in_basic_type(values: Values, decimal: str) -> Values:
    kind, types = values.type, pa.types
    if isinstance(kind, pa.ExtensionType):  # such as pandas' periods, which have their own text
        return from_objects(values.to_pandas().tolist(), decimal)
    if types.is_date(kind) or types.is_timestamp(kind):
        return values.cast(pa.timestamp("us"), safe=False)  # in UTC, if it had a time zone
    if types.is_duration(kind):
        return pa.array(np.asarray(values) / np.timedelta64(1, "D"), from_pandas=True)
    if types.is_float16(kind):
        return values.cast(pa.float32())
    if types.is_decimal(kind):
        return pc.replace_substring(values.cast(pa.string()), ".", decimal)
    if is_text(kind) or types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return values
    return from_objects(values.to_pylist(), decimal)


def quote(text: str) -> str:
    """A user's text inside a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(texts: Iterable[str], most: int = 8) -> str:
    texts = list(texts)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quote, texts[:most])) + more
