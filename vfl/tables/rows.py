"""Which rows of a sheet count, with their ids, labels and weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parties.table import Table
from protocol.errors import InputError
from vfl.tables.cells import listed, quote
from vfl.tables.ids import find_id_columns, id_text, read_ids
from vfl.tables.options import TableOptions
from vfl.tables.schema import Schema
from vfl.tables.sheet import Sheet, name_key
from vfl.tables.targets import read_labels, read_weights

_TOTALS = ("total", "totals", "total:", "grand total")


@dataclass(frozen=True)
class Reading:
    """`id_columns` are what a file of scores begins with, each of shape (rows,)."""

    table: Table
    schema: Schema
    id_columns: dict[str, np.ndarray]
    notes: list[str]
    warnings: list[str]
    absent: frozenset[str] = frozenset()  # the optional names that the table lacks


def read_rows(
    sheet: Sheet, id_names: Sequence[str], labelling: TableOptions | None, schema: Schema
) -> tuple[Reading, set[int]]:
    """Everything but the features, and the columns that it came from. Narrows the sheet's rows."""
    if not sheet.names:
        raise InputError("it is empty")
    warnings: list[str] = []
    id_columns = find_id_columns(sheet, id_names, warnings)
    if not id_names and (column := sheet.find("id")) is not None:
        id_columns = {sheet.names[column]: column}  # shown beside scores, but free to repeat
    taken = set(id_columns.values())
    _leave_out_totals(sheet, taken | {0}, warnings)
    if not len(sheet) and schema.id_required:
        raise InputError("it has a header but no rows")
    roles = [f"id {listed(sheet.names[c] for c in id_columns.values())}"] if id_columns else []

    labels = weights = None
    if labelling is not None and labelling.label is not None:
        column = _claim(sheet, labelling.label, "--label", taken)
        as_classes = name_key(labelling.label) in map(name_key, labelling.categorical)
        cells = sheet.cells(column)
        labels, known = read_labels(cells, sheet.notation, labelling, as_classes, warnings)
        if not known.any() and schema.id_required:
            raise InputError(f"no row has a label in column {quote(labels.name)}")
        if not known.all():
            sheet.keep(known)
        roles.append(f"label {quote(labels.name)}")
        if labelling.weight is not None:
            column = _claim(sheet, labelling.weight, "--weight", taken)
            weights = read_weights(sheet.cells(column), sheet.notation)
            roles.append(f"weight {quote(sheet.names[column])}")

    parts = [sheet.cells(column) for column in id_columns.values()]
    if id_names:
        ids, typed = read_ids(parts, warnings)
    else:
        ids, typed = row_numbers(len(sheet)), [id_text(cells) for cells in parts]
    shown_ids = dict(zip(id_columns, typed, strict=True)) or {"row": ids}
    notes = [", ".join([f"{len(sheet):,} rows", *roles]), *sheet.notes]
    return Reading(Table(ids, (), labels, weights), schema, shown_ids, notes, warnings), taken


def row_numbers(rows: int) -> np.ndarray:
    return np.array([str(number) for number in range(1, rows + 1)], dtype=object)


def _claim(sheet: Sheet, name: str, option: str, taken: set[int]) -> int:
    column = sheet.require(name, option)
    if column in taken:
        raise InputError(f"column {quote(name)} is already the id or the label, so not {option}")
    taken.add(column)
    return column


def _leave_out_totals(sheet: Sheet, columns: set[int], warnings: list[str]) -> None:
    if len(sheet) < 2 or sheet.places.unit not in ("line", "sheet row"):
        return
    for column in columns:
        cells = sheet.cells(column)
        last = cells.values[-1]
        if str(last).strip().lower() in _TOTALS and cells.values.index(last).as_py() + 1 == len(
            sheet
        ):
            is_last = np.arange(len(sheet)) == len(sheet) - 1
            warnings.append(f"left out {sheet.places.name(is_last)}, which is a row of totals")
            sheet.keep(~is_last)
            return
