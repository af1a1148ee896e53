"""The one way from a file or a DataFrame to a `Table`, for every algorithm."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import msgspec
import numpy as np

from parties.table import Column, Kind, Labels, Table
from protocol.errors import InputError
from vfl.tables import remarks
from vfl.tables.cells import listed, quote, tidy
from vfl.tables.columns import learn_column, read_column
from vfl.tables.options import FileOptions, TableOptions
from vfl.tables.rows import Reading, read_rows
from vfl.tables.schema import Feature, Schema
from vfl.tables.sheet import Sheet, Wanted, is_unnamed, name_key
from vfl.tables.sources import Source, open_sheet
from vfl.tables.validation import appended


def read_training_table(
    source: Source,
    options: TableOptions,
    *,
    party: str,
    labelled: bool,
    id_required: bool = True,
    validation: Source | None = None,
    optional: Collection[str] = (),
) -> Reading:
    """Learns each column's kind. The rows of `validation` follow the others, marked `held_out`.

    Without `id_required` the table is a horizontal client's: it needs no id, and may be empty.
    `optional` are columns that the options name for whichever party has them.
    """
    with _blaming(party, source):
        if labelled and options.label is None:
            raise InputError("pass --label with the column to predict")
        if labelled and validation is not None and options.split_by is not None:
            raise InputError("choose either a validation file or --split-by")
        reading = _read_for_training(source, options, labelled, id_required, optional)
    if validation is None or not len(reading.table):
        return reading
    with _blaming(party, validation):
        return appended(reading, _read_like(validation, options, reading.schema, labelled))


def read_scoring_table(
    source: Source, options: FileOptions, schema: Schema, *, party: str
) -> Reading:
    """Reads the columns of `schema` as they were read at training, and ignores all others."""
    with _blaming(party, source):
        return _read_like(source, options, schema, labelled=False)


@contextmanager
def _blaming(party: str, source: Source) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else type(source).__name__
        raise InputError(f"{party}, {name}: {error}") from None


def _read_for_training(
    source: Source,
    options: TableOptions,
    labelled: bool,
    id_required: bool,
    optional: Collection[str],
) -> Reading:
    id_names = options.id or (("id",) if id_required else ())
    wanted = _wanted(id_names, options.label, (), [*options.categorical, *options.dates])
    sheet = open_sheet(source, options, wanted, None)
    schema = Schema(
        id=id_names, id_required=id_required, separator=sheet.separator, notation=sheet.notation
    )
    absent = frozenset(name for name in optional if not sheet.matches(name))
    options = _without(absent, options)
    if not sheet.names and not id_required:
        nothing = np.empty(0, object)
        labels = Labels(options.label or "", nothing, np.empty(0)) if labelled else None
        return Reading(Table(nothing, (), labels), schema, {}, [], ["the file is empty"], absent)
    reading, taken = read_rows(sheet, id_names, options if labelled else None, schema)
    table, notes, warnings = reading.table, reading.notes, reading.warnings

    kinds = _declared_kinds(sheet, options)
    if labelled and options.split_by is not None:
        column = sheet.require(options.split_by, "--split-by")
        if table.labels is not None and sheet.names[column] == table.labels.name:
            raise InputError("--split-by may not be the label: partners see which rows validate")
        split_by, _ = learn_column(sheet.cells(column), sheet.notation, kinds.get(column))
        table = replace(table, split_by=split_by)
        taken.add(column)
        how = "latest dates" if split_by.kind == "date" else "whole groups"
        notes.append(f"validation goes by {how} of {quote(split_by.name)}")
    taken |= _dropped(sheet, options, labelled, taken, reading)

    learned = []
    for column, name in enumerate(sheet.names):
        if column not in taken:
            sheet.find(name)  # refuses a duplicate
            values, feature = learn_column(sheet.pop(column), sheet.notation, kinds.get(column))
            if not (feature.empty and is_unnamed(name)):  # a separator at the end of each line
                learned.append((values, feature))
    if not learned and not (labelled and id_required):
        raise sheet.lacks("it has no column to learn from")
    columns = tuple(values for values, _ in learned)
    table = replace(table, columns=columns, monotone=_monotone(sheet, options, columns))
    schema = msgspec.structs.replace(schema, features=tuple(feature for _, feature in learned))
    notes += remarks.describe(table, schema)
    warnings += remarks.training_doubts(columns)
    return replace(reading, table=table, schema=schema, absent=absent)


def _read_like(source: Source, options: FileOptions, schema: Schema, labelled: bool) -> Reading:
    labelling = options if labelled and isinstance(options, TableOptions) else None
    id_names = options.id or schema.id
    wanted = _wanted(
        id_names,
        labelling.label if labelling else None,
        [feature.name for feature in schema.features],
        [feature.name for feature in schema.features if feature.kind != "number"],
    )
    sheet = open_sheet(source, options, wanted, schema)
    if not len(sheet):
        raise InputError("it has no rows")
    if not schema.id_required and not options.id and not all(map(sheet.matches, id_names)):
        id_names = ()
    reading, _ = read_rows(sheet, id_names, labelling, schema)
    columns = tuple(
        read_column(sheet.pop(column), sheet.notation, feature)
        for column, feature in zip(_bind(sheet, schema.features), schema.features, strict=True)
    )
    reading.warnings.extend(remarks.scoring_doubts(columns, schema.features))
    return replace(reading, table=replace(reading.table, columns=columns))


def _wanted(
    ids: Sequence[str], label: str | None, features: Iterable[str], as_text: Iterable[str]
) -> Wanted:
    id_keys = frozenset(map(name_key, ids or ["id"]))
    labels = frozenset([] if label is None else [name_key(label)])
    return Wanted(
        names=id_keys.union(labels, map(name_key, features)),
        as_text=id_keys.union([name_key("")], map(name_key, as_text)),
        labels=labels,
    )


def _without(absent: frozenset[str], options: TableOptions) -> TableOptions:
    return msgspec.structs.replace(
        options,
        drop=tuple(name for name in options.drop if name not in absent),
        categorical=tuple(name for name in options.categorical if name not in absent),
        dates=tuple(name for name in options.dates if name not in absent),
        monotone={name: way for name, way in options.monotone.items() if name not in absent},
    )


def _declared_kinds(sheet: Sheet, options: TableOptions) -> dict[int, Kind]:
    kinds: dict[int, Kind] = {sheet.require(name, "--dates"): "date" for name in options.dates}
    for name in options.categorical:
        if kinds.setdefault(sheet.require(name, "--categorical"), "category") == "date":
            raise InputError(f"column {quote(name)} is in both --categorical and --dates")
    return kinds


def _dropped(
    sheet: Sheet, options: TableOptions, labelled: bool, taken: set[int], reading: Reading
) -> set[int]:
    """The columns that have no role and yet are no features."""
    dropped = set(sheet.not_features)
    if not reading.schema.id_required:
        dropped.update(sheet.matches("id"))
    for name in options.drop:
        dropped.update(sheet.matches(name) or [sheet.require(name, "--drop")])
    # pandas and R save row numbers under no name, once more at each saving.
    for column, name in enumerate(sheet.names):
        if not is_unnamed(name) or (column and not name.startswith("Unnamed: 0")):
            break
        dropped.add(column)
    if not labelled and options.label is not None:
        leaks = {i for i, name in enumerate(sheet.names) if name == tidy(options.label)}
        if leaks - dropped - taken:
            reading.warnings.append(
                f"left out column {quote(options.label)}, which has the label's name. "
                "Rename it if it is a feature"
            )
        dropped |= leaks
    if dropped - taken:
        reading.notes.append(f"left out: {listed(sheet.names[i] for i in sorted(dropped - taken))}")
    return dropped


def _monotone(sheet: Sheet, options: TableOptions, columns: Sequence[Column]) -> dict[str, int]:
    kinds = {column.name: column.kind for column in columns}
    directions = {}
    for given, direction in options.monotone.items():
        name = sheet.names[sheet.require(given, "--monotone")]
        if kinds.get(name) not in ("number", "date"):
            why = "holds categories, which have no order" if name in kinds else "is not a feature"
            raise InputError(f"--monotone cannot apply to {quote(name)}: it {why}")
        directions[name] = direction
    return directions


def _bind(sheet: Sheet, features: Sequence[Feature]) -> list[int]:
    """Each feature's column. `age` may stand in for `Age`, unless both are features."""
    names = {feature.name for feature in features}
    columns, absent = [], []
    for feature in features:
        column = sheet.find(feature.name)
        if column is None or sheet.names[column] in names - {feature.name}:
            absent.append(feature.name)
        else:
            columns.append(column)
    if absent:
        raise sheet.lacks(f"it lacks {listed(absent)}, which the model was trained with")
    return columns
