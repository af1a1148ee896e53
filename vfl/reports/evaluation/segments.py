"""The segments of an evaluation's rows: the periods of `--by`, and the groups of `--groups`."""

import numpy as np

from parties.core.labels import class_key
from parties.core.table import Column
from protocol.errors import InputError
from protocol.text import Option

MAX_SEGMENTS = 60

Segments = dict[str, np.ndarray]  # the positions of each segment's rows, by its name


def periods_of(column: Column | None) -> Segments:
    """Divide the rows by a column's values.

    Dates go by month. They go by day if all lie in one month, and by year if there are too many
    months.
    """
    if column is None:
        return {}
    values = column.present()
    if column.kind == "date":
        days = np.floor(values).astype(np.int64).astype("datetime64[D]")
        months = len(np.unique(days.astype("datetime64[M]")))
        if months == 1:
            unit = "D"
        elif months <= MAX_SEGMENTS:
            unit = "M"
        else:
            unit = "Y"
        values = days.astype(f"datetime64[{unit}]")
    if (count := len(np.unique(values))) > MAX_SEGMENTS:
        raise InputError(
            "{} makes {:,} periods, and the limit is {}: give a column of dates, or one with "
            "fewer values",
            Option("by", column.name, quoted=True),
            count,
            MAX_SEGMENTS,
        )
    return _with_missing(_by_value(column, values), column)


def groups_of(column: Column | None) -> Segments:
    """Divide the rows by a column's categories: numbers in numeric order, and then text."""
    if column is None:
        return {}
    values = column.present()
    if (count := len(np.unique(values))) > MAX_SEGMENTS:
        raise InputError(
            "{} makes {:,} groups, and the limit is {}: give a column with fewer values, such as "
            "bands of age in place of ages",
            Option("groups", column.name, quoted=True),
            count,
            MAX_SEGMENTS,
        )
    groups = _by_value(column, values)
    keys = {name: class_key(name) for name in groups}
    names = sorted(groups, key=lambda name: (isinstance(keys[name], str), keys[name]))
    return _with_missing({name: groups[name] for name in names}, column)


def _by_value(column: Column, values: np.ndarray) -> Segments:
    """Make a segment of each distinct value. `values` has one for each row that is not missing."""
    present = np.flatnonzero(~np.isnan(column.values))
    distinct, segment = np.unique(values, return_inverse=True)
    return {_name(column, value): present[segment == i] for i, value in enumerate(distinct)}


def _with_missing(segments: Segments, column: Column) -> Segments:
    """Add a segment for the rows without a value, under a name that no value has."""
    missing = np.flatnonzero(np.isnan(column.values))
    if not len(missing):
        return segments
    name = "(empty)"
    while name in segments:
        name = f"({name})"
    return segments | {name: missing}


def _name(column: Column, value: np.float64) -> str:
    if column.kind == "category":
        return column.categories[int(value)]
    return str(value).removesuffix(".0")
