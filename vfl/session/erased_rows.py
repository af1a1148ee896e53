"""Functions to find the rows of erased customers in a loaded table, and to take them out."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec
import numpy as np

from parties.core.table import ID_JOINER, Column
from protocol.errors import InputError
from vfl.store.erased import Erased, IdDigests, IncomparableIds
from vfl.tables.cells import quote_all
from vfl.tables.outcomes import Outcomes
from vfl.tables.rows import LoadedTable
from vfl.tables.schema import Schema
from vfl.tables.sheet import name_key

Spelling = Mapping[str, np.ndarray]  # the ids of some rows, by the `name_key` of each column


def erased_rows(loaded: LoadedTable, erased: Erased) -> np.ndarray | None:
    """Return True for each row of an erased customer, or None if the table's ids cannot tell."""
    if not erased.ids:
        return np.zeros(len(loaded.table), bool)
    masks = [ids.among(erased.ids) for ids in digests_of(_spellings(loaded), erased.key)]
    found = [mask for mask in masks if mask is not None]
    return np.any(found, axis=0) if found else None


def require_comparable(loaded: LoadedTable, erased: Erased, table: str | None) -> None:
    """Refuse a table in which some customers who were erased from it could not be found.

    An entry that does not fit the table's id columns is harmless if others that do repeat its ids.
    """
    if not loaded.schema.id:  # a client's table, which never could be searched
        return
    columns = tuple(map(name_key, loaded.schema.id))
    fitting = [entry for entry in erased.ids if entry.fits(columns)]
    for entry in erased.listed_for(table):
        if entry.fits(columns):
            continue
        is_repeated = entry.among(fitting)
        if is_repeated is None or not is_repeated.all():
            raise IncomparableIds(
                "customers were erased by {}, and cannot be found by the table's id columns {}. "
                "Give the table its former id columns, or run `vfl erase` on all of those "
                "customers again, under the new names",
                quote_all(entry.columns),
                quote_all(loaded.schema.id),
            )


def digests_of(spellings: Iterable[Spelling], key: bytes) -> list[IdDigests]:
    return [IdDigests.of(spelling, key) for spelling in spellings]


def by_id_column(ids: np.ndarray, schema: Schema) -> Spelling:
    """Split the joined ids of a table into their columns."""
    if len(schema.id) == 1:
        return {name_key(schema.id[0]): ids}
    parts = np.array([text.split(ID_JOINER) for text in ids], object)
    return dict(zip(map(name_key, schema.id), parts.reshape(-1, len(schema.id)).T, strict=True))


def without_rows(loaded: LoadedTable, is_erased: np.ndarray) -> LoadedTable:
    """Return the table without some rows, and without the categories that only they had."""
    if not is_erased.any():
        return loaded
    if is_erased.all():
        raise InputError("every customer in the table is erased")
    kept = ~is_erased
    table = loaded.table.take(kept)
    table = replace(table, columns=tuple(map(_without_unused_categories, table.columns)))
    return replace(
        loaded,
        table=table,
        id_columns={name: typed[kept] for name, typed in loaded.id_columns.items()},
        outcomes=loaded.outcomes and _outcomes_of(loaded.outcomes, kept),
        notes=[*loaded.notes, f"left out {is_erased.sum():,} rows of erased customers"],
    )


def with_table_categories(loaded: LoadedTable) -> LoadedTable:
    """Make a schema that was just learned list only the categories that the table still has."""
    features = tuple(
        msgspec.structs.replace(feature, categories=loaded.table.column(feature.name).categories)
        for feature in loaded.schema.features
    )
    return replace(loaded, schema=msgspec.structs.replace(loaded.schema, features=features))


def _spellings(loaded: LoadedTable) -> list[Spelling]:
    """Return the table's ids as their formats read them and, where that differs, as typed.

    The typed ids still find a customer after the owner has given a column another format.
    """
    typed = {name_key(name): ids for name, ids in loaded.id_columns.items()}
    if not loaded.schema.id:  # a client's table, whose rows may be merely numbered
        return [typed] if "id" in typed else []
    formatted = by_id_column(loaded.table.row_ids, loaded.schema)
    are_alike = all(map(np.array_equal, formatted.values(), typed.values()))
    return [formatted] if are_alike else [formatted, typed]


def _without_unused_categories(column: Column) -> Column:
    if column.kind != "category":
        return column
    codes = np.unique(column.values)
    used = tuple(column.categories[int(code)] for code in codes[~np.isnan(codes)])
    return Column(column.name, column.kind, column.recode(used), used)


def _outcomes_of(outcomes: Outcomes, rows: np.ndarray) -> Outcomes:
    return Outcomes(
        outcomes.labels and outcomes.labels.take(rows[outcomes.labelled]),
        outcomes.labelled[rows],
        outcomes.weights[rows],
        outcomes.by and outcomes.by.take(rows),
        outcomes.groups and outcomes.groups.take(rows),
    )
