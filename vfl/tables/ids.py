"""The id columns of a table, which identify its rows and on which partners are matched."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from parties.core.table import ID_JOINER
from protocol.errors import InputError
from protocol.text import Option, Text, flag
from vfl.tables.cells import Cells, RowNumbers, cell_text, quote, quote_all
from vfl.tables.guessing import is_named_like_id
from vfl.tables.id_forms import fold_lookalikes, in_form, lagged
from vfl.tables.numbers import ERRORS
from vfl.tables.options import FileOptions
from vfl.tables.schema import IdForm, Notation, Schema
from vfl.tables.sheet import FIRST_UNNAMED, Sheet, name_key

_SHORTENED = r"^\d([.,]\d+)?[eE]\+\d+$"  # as a spreadsheet shows a long number
_LAG = Option("id_lag")
_FORMAT = Option("id_format")


def with_id_options(schema: Schema, options: FileOptions, sheet: Sheet, partner: bool) -> Schema:
    """`schema` with the id columns and forms for this sheet. Options replace what it stores."""
    if options.id_lag and partner:
        raise InputError("{} is for the active party, whose rows meet partners' earlier ones", _LAG)
    if (options.id_lag or options.join_on) and not schema.id_required:
        raise InputError("{} and {} are for jobs with an active party", Option("join_on"), _LAG)
    names = options.id or schema.id
    pairs = zip(schema.id, names, strict=True) if len(names) == len(schema.id) else ()
    renamed = {old: new for old, new in pairs if old not in names}
    join_on = options.join_on or tuple(renamed.get(name, name) for name in schema.join_on)
    if partner and not all(map(sheet.matches, join_on)):
        join_on = ()  # they are the active party's names, and this party's `id` stands for them
    if join_on and (partner or not (names or sheet.matches("id"))):
        names = join_on
    if schema.id_required:
        names = names or ("id",)
    elif not options.id and not all(map(sheet.matches, names)):
        names = ()
    schema = replace(schema, id=names, join_on=join_on)
    stored = {name_key(renamed.get(name, name)): form for name, form in schema.id_forms.items()}
    return replace(schema, id_forms=_forms(schema, stored, options))


def _forms(schema: Schema, stored: Mapping[str, IdForm], options: FileOptions) -> dict[str, IdForm]:
    """The form of each column that has one, by `name_key`."""
    matched_on = list(map(name_key, schema.join_on or schema.id))
    keys = dict.fromkeys([*matched_on, *map(name_key, schema.id)])
    formats = {name and name_key(name): form for name, form in options.id_formats().items()}
    forms = {key: stored[key] for key in keys if key in stored}
    for key in keys:
        if id_format := formats.get(key) or (key in matched_on and formats.get("")):
            forms[key] = replace(forms.get(key, IdForm(id_format)), format=id_format)
    for name, lag in options.id_lag.items():
        if name_key(name) not in matched_on:
            raise InputError("{} names {}, which partners are not matched on", _LAG, quote(name))
        forms[name_key(name)] = replace(forms[name_key(name)], lag=lag)
    if any(form.lag and form.format not in ("month", "date") for form in forms.values()):
        raise InputError("{} needs a column whose {} is month or date", _LAG, _FORMAT)
    # A name may be meant for another party's table, unless it leaves this one's ids as they are.
    unknown = sorted(formats.keys() - {"", *keys})
    unformatted = sorted(set(matched_on) - set(forms))
    if unknown and unformatted:
        problem = Text("{} names {}, which is no id column here", _FORMAT, quote_all(unknown))
        advice = f"Give {quote_all(unformatted)} a format too, or 'text' to compare it as typed"
        raise InputError("{}. {}", problem, advice)
    return forms


def find_id_columns(sheet: Sheet, schema: Schema) -> dict[str, int]:
    """The position of each column of the id, and then of those that only `join_on` names."""
    unnamed = sheet.names[:1] == [FIRST_UNNAMED]
    if unnamed and list(map(name_key, schema.id)) == ["id"] and not sheet.matches("id"):
        # Up to version 2, a model may have been trained with that column as its `id`.
        if schema.version > 2 or any(map(is_named_like_id, sheet.names)):
            # Every shell understands double quotes.
            option = Text.spelled(f'{flag("id")} "{FIRST_UNNAMED}"', f'id="{FIRST_UNNAMED}"')
            problem = "no column 'id' for " + Option("id")
            doubt = ". The first column has no name, and may be mere row numbers"
            advice = ". If it identifies the same rows everywhere, pass " + option
            raise sheet.lacks(problem + doubt + advice)
        columns = {schema.id[0]: 0}
    else:
        columns = {name: sheet.require(name, "id") for name in schema.id}
    return {name: sheet.require(name, "join_on") for name in schema.join_on} | columns


def typed_ids(cells: Cells) -> np.ndarray:
    """One column of the id as typed (dtype object); "" where it is empty."""
    values = cells.values
    if pa.types.is_floating(values.type):
        rounded = np.abs(np.asarray(values)) >= 2 ** (24 if values.type == pa.float32() else 53)
        problem = "the id is a float too large to keep all its digits. Store ids as text"
        cells.refuse(rounded, problem)
    if pa.types.is_decimal(cells.source_type) and cells.version > 1:
        digits = (f"{Decimal(word.replace(',', '.')):f}" if word else "" for word in cells.words)
        trimmed = [re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", number) for number in digits]
        return np.array(trimmed, object)[cells.codes]
    if cells.is_text or pa.types.is_integer(values.type):
        text = pc.utf8_trim_whitespace(values.cast(pa.large_string())).fill_null("")
        return np.asarray(text, dtype=object)
    return cells.words[cells.codes]


def read_ids(
    columns: Mapping[str, Cells], typed: Mapping[str, np.ndarray], schema: Schema, partner: bool
) -> tuple[np.ndarray, np.ndarray | None, Schema]:
    """Return `Table.ids`, `Table.own_ids`, and `schema` with the date formats of the ids."""
    forms = dict(schema.id_forms)
    parts = {}
    for name, cells in columns.items():
        parts[name], form = _normalise(cells, typed[name], forms.get(name_key(name)))
        if form:
            forms[name_key(name)] = form
    row_ids = _joined([parts[name] for name in schema.id])
    if partner or not may_repeat(schema):
        _refuse_duplicates(row_ids, columns[schema.id[0]].places, partner or not schema.id_required)
    schema = replace(schema, id_forms=forms)
    if partner or not (schema.join_on or any(form.lag for form in forms.values())):
        return row_ids, None, schema
    keys = [lagged(parts[name], forms.get(name_key(name))) for name in schema.join_on or schema.id]
    return _joined(keys), row_ids, schema


def as_typed(schema: Schema) -> tuple[int, ...]:
    """The id columns without a form. None up to version 2, whose ids may only half match."""
    names = (schema.join_on or schema.id) if schema.version > 2 else ()
    return tuple(i for i, name in enumerate(names) if name_key(name) not in schema.id_forms)


def may_repeat(schema: Schema) -> bool:
    """Whether the active party has no id of its own beside what partners are matched on."""
    return set(map(name_key, schema.id)) <= set(map(name_key, schema.join_on))


def record_id(parts: Sequence[Any], features: Mapping[str, Any] | None, schema: Schema) -> str:
    """An online record's own id or, with `features`, what partners are matched on."""
    if schema.id and len(parts) != len(schema.id):
        raise InputError(f"the id needs one value for each of: {', '.join(schema.id)}")
    values = {name_key(name): (features or {}).get(name) for name in schema.join_on}
    values |= dict(zip(map(name_key, schema.id or ["id"]), parts, strict=False))
    texts = []
    for name in (features is not None and schema.join_on) or schema.id or ["id"]:
        form = schema.id_forms.get(name_key(name))
        text = _record_part(name, cell_text(values[name_key(name)]), form, schema.version)
        texts.append(text if features is None else lagged(np.array([text], object), form)[0])
    return ID_JOINER.join(texts)


def quote_id(joined_id: str) -> str:
    return quote(joined_id.replace(ID_JOINER, ", "))


@lru_cache(maxsize=1024)
def _record_part(name: str, text: str, form: IdForm | None, version: int) -> str:
    if form is None and re.fullmatch(r'[!"$-~]+', text):  # most ids, and far quicker
        return text
    places = RowNumbers("record", np.ones(1, int))
    typed = np.array([text.strip()], object)
    cells = Cells(name, pa.array(typed, pa.string()), pa.string(), places, Notation(), [], version)
    return _normalise(cells, typed, form)[0][0]


def _normalise(
    cells: Cells, typed: np.ndarray, form: IdForm | None
) -> tuple[np.ndarray, IdForm | None]:
    """Check one column of the id, and return it as it is compared, with its form."""
    array = pa.array(typed, pa.large_string())
    ids = typed

    def having(pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(array, pattern))

    cells.refuse(having(ID_JOINER), "the id has a control character in it")
    if cells.version > 1:
        errors = "|".join(map(re.escape, [*ERRORS, "#N/A"]))
        cells.refuse(having(f"^({errors})$"), "the id is a spreadsheet's error")
        if (unusual := having("[^!-~]")).any():
            ids = typed.copy()
            ids[unusual] = list(map(fold_lookalikes, typed[unusual]))
    cells.refuse(ids == "", "the id is empty")
    cut = having(_SHORTENED)
    if cut.any() and (cells.version > 2 or form or len(set(typed[cut])) < cut.sum()):
        problem = f"the id {quote(typed[cut][0])} looks shortened by a spreadsheet"
        cells.refuse(cut, f"{problem}. Export the table again from its source, with ids as text")
    return in_form(cells, typed, form) if form else (ids, None)


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(lambda ids, part: ids + ID_JOINER + part, parts)


def _refuse_duplicates(ids: np.ndarray, places: RowNumbers, partner: bool) -> None:
    hashes = np.fromiter(map(hash, ids), np.int64, len(ids))  # a set takes six times the memory
    hashes.sort()
    if (hashes[1:] != hashes[:-1]).all():
        return
    if not len(repeated := ids[pd.Index(ids, dtype=object).duplicated()]):
        return
    others = len(set(repeated)) - 1
    problem = f"duplicate id {quote_id(repeated[0])} on {places.name(ids == repeated[0])}"
    if others:
        problem += f", and {others:,} other ids repeat too"
    advice = Text("or repeat {} if several columns identify a row", Option("id"))
    if not partner:
        advice += Text(", or pass {} if several rows meet one row of a partner", Option("join_on"))
    raise InputError("{}. Keep one row for each id, {}", problem, advice)
