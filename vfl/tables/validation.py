"""Puts the rows of a validation file below the training rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from parties.table import Column, Labels, Table
from protocol.errors import InputError
from vfl.tables.cells import quote
from vfl.tables.ids import shown
from vfl.tables.rows import Reading, row_numbers


def appended(training: Reading, validation: Reading) -> Reading:
    first, second = training.table, validation.table
    rows = len(first) + len(second)
    ids = np.concatenate([first.ids, second.ids]) if training.schema.id else row_numbers(rows)
    if len(repeated := ids[pd.Index(ids, dtype=object).duplicated()]):
        raise InputError(
            f"duplicate id {shown(repeated[0])}: {len(repeated):,} of its ids "
            "are in the training table too"
        )
    labels = weights = None
    if first.labels is not None and second.labels is not None:
        labels = _joined_labels(first.labels, second.labels)
    if first.weights is not None and second.weights is not None:
        weights = np.concatenate([first.weights, second.weights])
    columns = tuple(map(_joined_column, first.columns, second.columns))
    held_out = np.arange(rows) >= len(first)
    id_columns = {"row": ids}
    if training.schema.id:
        id_columns = {
            name: np.concatenate([typed, validation.id_columns[name]])
            for name, typed in training.id_columns.items()
        }
    return replace(
        training,
        table=Table(ids, columns, labels, weights, held_out, monotone=first.monotone),
        id_columns=id_columns,
        notes=training.notes + [f"validation: {note}" for note in validation.notes],
        warnings=training.warnings + [f"validation: {warning}" for warning in validation.warnings],
    )


def _joined_labels(first: Labels, second: Labels) -> Labels:
    numbers = None
    if first.numbers is not None and second.numbers is not None:
        numbers = np.concatenate([first.numbers, second.numbers])
    elif first.numbers is not None:
        raise InputError(
            f"its labels are text, such as {quote(max(second.text))}, "
            "and those of the training table are numbers"
        )
    return replace(first, text=np.concatenate([first.text, second.text]), numbers=numbers)


def _joined_column(first: Column, second: Column) -> Column:
    """A category that only the validation rows have goes as missing, as it will at prediction."""
    values = second.recode(first.categories) if first.kind == "category" else second.values
    return replace(first, values=np.concatenate([first.values, values]))
