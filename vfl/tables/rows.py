"""The rows of a loaded table: which of them count, and their ids, labels, weights and offsets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parties.core.table import Column, Table
from protocol.errors import InputError
from protocol.text import Option
from vfl.tables.cells import quote, quote_all
from vfl.tables.guessing import ends_in_total
from vfl.tables.ids import as_typed, find_id_columns, may_repeat, quote_id, read_ids, typed_ids
from vfl.tables.options import TableOptions
from vfl.tables.outcomes import Outcomes, read_labels, read_offsets, read_weights
from vfl.tables.schema import Schema
from vfl.tables.sheet import Sheet


@dataclass(frozen=True)
class LoadedTable:
    """A table as the reader loaded it, with its schema and what to tell its owner."""

    table: Table
    schema: Schema
    id_columns: dict[str, np.ndarray]  # what a file of scores begins with, each of shape (rows,)
    notes: list[str]
    warnings: list[str]
    absent: frozenset[str] = frozenset()  # the optional names that the table lacks
    outcomes: Outcomes | None = None  # if they were asked for


def read_rows(
    sheet: Sheet, labelling: TableOptions | None, schema: Schema, partner: bool
) -> tuple[LoadedTable, set[int]]:
    """Read all but the features, and return the columns used. This narrows the sheet's rows."""
    if not sheet.names:
        raise InputError("it is empty")
    id_columns = find_id_columns(sheet, schema)
    if not schema.id and (column := sheet.find("id")) is not None:
        id_columns = {sheet.names[column]: column}  # shown beside scores, but free to repeat
    shown = schema.id or [*id_columns]
    taken = set(id_columns.values())
    typed_by_hand = len(sheet) > 1 and sheet.places.unit in ("line", "sheet row")
    if typed_by_hand and any(ends_in_total(sheet.cells(column)) for column in taken | {0}):
        is_last = np.arange(len(sheet)) == len(sheet) - 1
        sheet.warnings.append(f"left out {sheet.places.name(is_last)}, which is a row of totals")
        sheet.keep(~is_last)
    if not len(sheet) and schema.id_required:
        raise InputError("it has a header but no rows")
    roles = [f"id {quote_all(sheet.names[id_columns[name]] for name in shown)}"] if shown else []
    if schema.join_on and not partner:
        roles.append(f"joined on {quote_all(schema.join_on)}")

    def claim(name: str, role: str) -> int:
        if (column := sheet.require(name, role)) in taken:
            problem = f"column {quote(name)} is already the id, the label or the weight"
            raise InputError("{}, so not {}", problem, Option(role))
        taken.add(column)
        roles.append(f"{role} {quote(sheet.names[column])}")
        return column

    labels = weights = offsets = None
    if labelling is not None and labelling.label is not None:
        labels, known = read_labels(sheet.cells(claim(labelling.label, "label")), labelling)
        if not known.any() and schema.id_required:
            raise InputError(f"no row has a label in column {quote(labels.name)}")
        if not known.all():
            sheet.keep(known)
        if labelling.weight is not None:
            weights = read_weights(sheet.cells(claim(labelling.weight, "weight")))
    if schema.offset is not None:
        if labelling is None and sheet.find(schema.offset) is None:
            raise sheet.lacks(f"it lacks {quote(schema.offset)}, the model's offset")
        offsets = read_offsets(
            sheet.cells(claim(schema.offset, "offset")), schema.offset_is_logarithm
        )

    parts = {name: sheet.cells(column) for name, column in id_columns.items()}
    typed = {name: typed_ids(cells) for name, cells in parts.items()}
    if schema.id:
        ids, own_ids, schema = read_ids(parts, typed, schema, partner)
    else:
        ids = _row_numbers(len(sheet))
        own_ids = None
    table = Table(
        ids,
        (),
        labels,
        weights,
        own_ids=own_ids,
        id_columns_as_typed=as_typed(schema),
        offsets=offsets,
    )
    first_columns = {name or "id": typed[name] for name in shown} or {"row": ids}
    notes = [", ".join([f"{len(sheet):,} rows", *roles]), *sheet.notes]
    return LoadedTable(table, schema, first_columns, notes, sheet.warnings), taken


def _row_numbers(rows: int) -> np.ndarray:
    return np.array([str(number) for number in range(1, rows + 1)], dtype=object)


def append_validation(training: LoadedTable, validation: LoadedTable) -> LoadedTable:
    """Put the rows of a validation file below the training rows, marked `held_out`."""
    first = training.table
    second = validation.table
    schema = training.schema
    held_out = np.arange(len(first) + len(second)) >= len(first)
    ids = _row_numbers(len(held_out))
    id_columns = {}
    if schema.id:
        ids = _joined(first.ids, second.ids)
        for name, values in training.id_columns.items():
            id_columns[name] = _joined(values, validation.id_columns[name])
        repeated = set(first.row_ids).intersection(second.row_ids)
        if repeated and (first.own_ids is None or not may_repeat(schema)):
            count = f"{len(repeated):,} of its ids are in the training table too"
            raise InputError(f"duplicate id {quote_id(min(repeated))}: {count}")
    if (labels := first.labels) and (more := second.labels):
        if labels.numbers is not None and more.numbers is None:
            problem = f"its labels are text, such as {quote(max(more.text))}"
            raise InputError(f"{problem}, and those of the training table are numbers")
        text = _joined(labels.text, more.text)
        numbers = _joined(labels.numbers, more.numbers)
        labels = replace(labels, text=text, numbers=numbers)
    table = replace(
        first,
        ids=ids,
        columns=tuple(map(_joined_column, first.columns, second.columns)),
        labels=labels,
        weights=_joined(first.weights, second.weights),
        held_out=held_out,
        split_by=None,
        own_ids=_joined(first.own_ids, second.own_ids),
        offsets=_joined(first.offsets, second.offsets),
    )
    training.notes.extend(f"validation: {note}" for note in validation.notes)
    training.warnings.extend(f"validation: {warning}" for warning in validation.warnings)
    return replace(training, table=table, id_columns=id_columns or {"row": ids})


def _joined(first: np.ndarray | None, second: np.ndarray | None) -> Any:
    return None if first is None or second is None else np.concatenate([first, second])


def _joined_column(first: Column, second: Column) -> Column:
    """Join two columns. A category that training lacks is missing, as it is at prediction."""
    values = second.recode(first.categories) if first.kind == "category" else second.values
    return replace(first, data=_joined(first.values, values)).packed()
