"""The reader that turns a file, a query or a DataFrame into a `Table`, for every algorithm."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
from msgspec.structs import replace as amend

from parties.core.table import Kind, Labels, Table
from protocol.errors import InputError
from protocol.text import Option, Text
from vfl.tables import diagnostics
from vfl.tables.cells import quote, quote_all, tidy
from vfl.tables.column_options import with_column_options
from vfl.tables.columns import learn_column, read_column
from vfl.tables.ids import with_id_options
from vfl.tables.locations import is_database, shown
from vfl.tables.options import FileOptions, TableOptions, by_column
from vfl.tables.outcomes import OutcomeColumns, read_outcomes
from vfl.tables.rows import LoadedTable, append_validation, read_rows
from vfl.tables.schema import Schema
from vfl.tables.sheet import Expected, Sheet, is_unnamed, name_key
from vfl.tables.sources import Source, open_sheet


def read_training_table(
    source: Source,
    options: TableOptions,
    *,
    party: str,
    labelled: bool,
    id_required: bool = True,
    validation: Source | None = None,
    optional: Collection[str] = (),
    earlier: Schema | None = None,
    agreed: Collection[str] | None = None,
) -> LoadedTable:
    """Read a table and learn each column's kind. `validation` rows follow, marked `held_out`.

    Without `id_required` the table is a horizontal client's: it needs no id, and may be empty.
    `optional` are columns that the options name for whichever party has them. A run that goes on
    from an `earlier` one reads its ids and columns as that did. If only the `agreed` columns will
    be used, another one that cannot be read is left out.
    """
    with _naming_source(party, source):
        if labelled and options.label is None:
            raise InputError("pass {} with the column to predict", Option("label"))
        if labelled and validation is not None and options.split_by is not None:
            raise InputError("choose either a validation file or {}", Option("split_by"))
        offset = options.offset if labelled else None
        if offset is not None and not id_required:
            raise InputError("{} is not for horizontal jobs", Option("offset"))
        if options.validation_query and not is_database(validation):
            raise InputError("{} needs the URL of a database", Option("validation_query"))
        if not is_database(source) and is_database(validation):
            options = amend(
                options, query=None, validation_query=options.validation_query or options.query
            )
        known = amend(earlier or Schema(), id_required=id_required, offset=offset)
        loaded = _read_for_training(source, options, labelled, known, optional, agreed)
    if validation is not None and len(loaded.table):
        with _naming_source(party, validation):
            options = _for_validation(options, source, validation)
            held_out = _read_with_schema(validation, options, loaded.schema, labelled, not labelled)
            loaded = append_validation(loaded, held_out)
    loaded.warnings.extend(diagnostics.validation_warnings(loaded.table))
    pa.default_memory_pool().release_unused()  # or Arrow keeps what the file's text took
    return loaded


def read_scoring_table(
    source: Source,
    options: FileOptions,
    schema: Schema,
    *,
    party: str,
    partner: bool = False,
    asked: OutcomeColumns | None = None,
) -> LoadedTable:
    """Read the columns of `schema` as they were read at training, and any `asked` for."""
    with _naming_source(party, source):
        return _read_with_schema(source, options, schema, False, partner, asked)


@contextmanager
def _naming_source(party: str, source: Source) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError("{}, {}: {}", party, shown(source), error.text) from None


def _for_validation(options: TableOptions, source: Source, validation: Source) -> TableOptions:
    """Return the options with the validation table's query, which is by default the table's."""
    if not is_database(validation):
        return amend(options, query=None)
    query = options.validation_query or options.query
    if is_database(source) and (validation, query) == (source, options.query):
        raise InputError("pass {} to select other rows than training's", Option("validation_query"))
    return amend(options, query=query)


def _open(
    source: Source,
    options: FileOptions,
    schema: Schema,
    label: str | None,
    as_text: Sequence[str],
    keep_order: bool = False,
) -> Sheet:
    """Open a source. Unless told to `keep_order`, sort a query's rows, so that runs repeat."""
    named = [*(options.id or schema.id or ["id"]), *(options.join_on or schema.join_on)]
    ids = set(map(name_key, named))
    labels = set() if label is None else {name_key(label)}
    formats = by_column(options.date_format)
    date_formats = {name_key(name): formats[name] for name in formats if name}
    names = ids | labels | {name_key(feature.name) for feature in schema.features}
    not_numbers = [feature.name for feature in schema.features if feature.kind != "number"]
    texts = ids.union(date_formats, map(name_key, ["", *as_text, *not_numbers]))
    expected = Expected(names, ids, texts, labels, schema.version)
    sheet = open_sheet(source, options, expected, schema)
    if sheet.is_unordered and not keep_order:
        sheet.sort(named, ignored=options.drop if isinstance(options, TableOptions) else ())
    return replace(sheet, date_formats=date_formats, version=schema.version)


def _read_for_training(
    source: Source,
    options: TableOptions,
    labelled: bool,
    known: Schema,
    optional: Collection[str],
    agreed: Collection[str] | None,
) -> LoadedTable:
    sheet = _open(source, options, known, options.label, [*options.categorical, *options.dates])
    schema = amend(known, separator=sheet.separator, notation=sheet.notation, features=())
    absent = frozenset(name for name in optional if not sheet.matches(name))
    options = _without_columns(absent, options)
    if not sheet.names and not schema.id_required:
        nothing = np.empty(0, object)
        labels = Labels(options.label or "", nothing, np.empty(0)) if labelled else None
        return LoadedTable(
            Table(nothing, (), labels), schema, {}, [], ["the file is empty"], absent
        )
    schema = with_id_options(schema, options, sheet, partner=not labelled)
    loaded, taken = read_rows(sheet, options if labelled else None, schema, not labelled)
    table = loaded.table
    kinds = _declared_kinds(sheet, options, schema)
    numbered = [options.weight, options.offset] if labelled else []
    uncounted = taken - {sheet.find(name) for name in numbered if name}
    if labelled and options.split_by is not None:
        column = sheet.require(options.split_by, "split_by")
        if table.labelled().name == sheet.names[column]:
            reason = "partners see which rows validate"
            raise InputError("{} may not be the label: {}", Option("split_by"), reason)
        split_by, _ = learn_column(sheet.cells(column), kinds.get(column))
        table = replace(table, split_by=split_by)
        taken.add(column)
    taken |= _dropped(sheet, options, labelled, taken, loaded)
    for column in taken:  # the ids' text would add to the peak of memory that comes next
        sheet.columns[column] = None
    pa.default_memory_pool().release_unused()

    learned = []
    before = {f.name: f for f in known.features if not f.empty}
    for column, name in enumerate(sheet.names):
        if column not in taken:
            try:
                sheet.find(name)  # refuses a duplicate
                cells = sheet.pop(column)
                values, feature = learn_column(cells, kinds.get(column), before.get(name))
                if column not in kinds and name not in before:
                    diagnostics.refuse_doubtful(values)
            except InputError:
                if agreed is None or name_key(name) in map(name_key, agreed):
                    raise
                loaded.warnings.append(f"left out {quote(name)}, which is not an agreed column")
                continue
            if not (feature.empty and is_unnamed(name)):  # a separator at the end of each line
                learned.append((values.packed(), feature))
    if not learned and not (labelled and schema.id_required):
        raise sheet.lacks("it has no column to learn from")
    columns = tuple(values for values, _ in learned)
    table = with_column_options(replace(table, columns=columns), sheet, options, uncounted)
    schema = amend(loaded.schema, features=tuple(feature for _, feature in learned))
    loaded.notes.extend(diagnostics.describe(table, schema))
    return replace(loaded, table=table, schema=schema, absent=absent)


def _read_with_schema(
    source: Source,
    options: FileOptions,
    schema: Schema,
    labelled: bool,
    partner: bool,
    asked: OutcomeColumns | None = None,
) -> LoadedTable:
    labelling = options if labelled and isinstance(options, TableOptions) else None
    named = asked.options if asked else labelling
    gets_scores = not partner and named is None  # which are expected in the order of the rows
    # A group's name stays as it is typed, such as 01, unless the model reads it as a number.
    features = {name_key(feature.name) for feature in schema.features}
    groups = asked.groups if asked else None
    as_text = [] if groups is None or name_key(groups) in features else [groups]
    sheet = _open(source, options, schema, named.label if named else None, as_text, gets_scores)
    if not len(sheet):
        raise InputError("it has no rows")
    schema = with_id_options(schema, options, sheet, partner)
    loaded, _ = read_rows(sheet, labelling, schema, partner)
    if asked is not None:
        loaded = replace(loaded, outcomes=read_outcomes(sheet, asked))
    # `age` may stand in for `Age`, unless both are features.
    names = dict.fromkeys(feature.name for feature in schema.features)
    bound = {}
    for name in names:
        column = sheet.find(name)
        if column is not None and (sheet.names[column] == name or sheet.names[column] not in names):
            bound[name] = column
    if lacking := [name for name in names if name not in bound]:
        raise sheet.lacks(f"it lacks {quote_all(lacking)}, which the model was trained with")
    columns = tuple(read_column(sheet.pop(bound[f.name]), f) for f in schema.features)
    loaded.warnings.extend(diagnostics.scoring_warnings(columns, schema.features))
    return replace(loaded, table=replace(loaded.table, columns=columns))


def _without_columns(absent: frozenset[str], options: TableOptions) -> TableOptions:
    kept: dict[str, object] = {}
    for option in ("drop", "categorical", "dates"):
        kept[option] = tuple(name for name in getattr(options, option) if name not in absent)
    for option in ("monotone", "edges", "special_codes", "publish"):
        values = getattr(options, option)
        kept[option] = {name: values[name] for name in values if name not in absent}
    return amend(options, **kept)


def _declared_kinds(sheet: Sheet, options: TableOptions, schema: Schema) -> dict[int, Kind]:
    kinds: dict[int, Kind] = {sheet.require(name, "dates"): "date" for name in options.dates}
    for name in options.categorical:
        if kinds.setdefault(sheet.require(name, "categorical"), "category") == "date":
            both = Text("both {} and {}", Option("categorical"), Option("dates"))
            raise InputError("column {} is in {}", quote(name), both)
    dated = [key for key, form in schema.id_forms.items() if form.format in ("month", "date")]
    for key in [*sheet.date_formats, *dated]:
        kinds.update({i: kinds.get(i, "date") for i in sheet.matches(key)})
    return kinds


def _dropped(
    sheet: Sheet, options: TableOptions, labelled: bool, taken: set[int], loaded: LoadedTable
) -> set[int]:
    """The columns that have no role and yet are no features."""
    unused_ids = options.id if options.id and loaded.schema.id_required else ["id"]
    dropped = sheet.not_features.union(*map(sheet.matches, unused_ids))
    for name in options.drop:
        dropped.update(sheet.matches(name) or [sheet.require(name, "drop")])
    # pandas and R save row numbers under no name, once more at each saving.
    for column, name in enumerate(sheet.names):
        if not is_unnamed(name) or (column and not name.startswith("Unnamed: 0")):
            break
        dropped.add(column)
    if not labelled and options.label is not None:
        leaks = {i for i, name in enumerate(sheet.names) if name == tidy(options.label)}
        if leaks - dropped - taken:
            warning = f"left out column {quote(options.label)}, which has the label's name"
            loaded.warnings.append(f"{warning}. Rename it if it is a feature")
        dropped |= leaks
    if left_out := sorted(dropped - taken):
        loaded.notes.append(f"left out: {quote_all(sheet.names[i] for i in left_out)}")
    return dropped
