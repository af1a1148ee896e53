"""The ids that an erasure lists, in every spelling in which the agent's jobs could meet them.

The id columns and formats are those of the policy's tables, and those that each model keeps.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from protocol.errors import InputError
from vfl.agent.id_list_file import listed_columns, open_ids, read_listed
from vfl.config.settings import Settings
from vfl.session.erased_rows import Spelling
from vfl.tables.cells import quote_all
from vfl.tables.ids import with_id_options
from vfl.tables.locations import is_database, shown
from vfl.tables.options import FileOptions
from vfl.tables.schema import Schema
from vfl.tables.sheet import Sheet, name_key

_NO_OPTIONS = ". An erasure takes no such option, so mend or save the list as plain CSV in UTF-8"


@dataclass
class ListedIds:
    """The ids of a list, and the reasons why some table or model could not read them."""

    count: int
    spellings: list[Spelling] = field(default_factory=list)
    problems: dict[str, InputError] = field(default_factory=dict)
    # For each table that could read the list, those of its id columns that the list has.
    table_columns: dict[str, tuple[str, ...]] = field(default_factory=dict)


def read_listed_ids(
    source: str | Path,
    tables: Mapping[str, Settings],
    models: Mapping[str, Schema],
    query: str | None = None,
) -> ListedIds:
    """Read a list of ids as each table and each model reads ids.

    Tables may have different kinds of id, so the list has to suit only one of them.
    """
    options = {name: settings.table_options() for name, settings in tables.items()}
    names = [name for given in options.values() for name in (*given.id, *given.join_on)]
    names += [name for schema in models.values() for name in schema.id]
    try:
        sheet = open_ids(source, names, FileOptions(query=query))
        schemas = {
            f"the table {name}": with_id_options(Schema(), given, sheet, partner=True)
            for name, given in options.items()
        }
        listed = ListedIds(len(sheet))
        _read_as(schemas or models, sheet, listed, ())
        if not listed.spellings:
            raise next(iter(listed.problems.values()))
        for name, (owner, schema) in zip(tables, schemas.items(), strict=True):
            if owner not in listed.problems:
                listed.table_columns[name] = tuple(listed_columns(sheet, schema))
    except InputError as error:
        names_option = error.text.flags != error.text.keywords
        advice = _NO_OPTIONS if names_option and not (query or is_database(source)) else ""
        raise InputError("{}: {}{}", shown(source), error.text, advice) from None
    if schemas:
        _read_as(models, sheet, listed, schemas.values())
    return listed


def _read_as(
    schemas: Mapping[str, Schema], sheet: Sheet, listed: ListedIds, renamed: Iterable[Schema]
) -> None:
    """Add to `listed` each schema's spellings of the ids, or else its reason for having none.

    A schema whose id columns the list lacks may know them by their names in one of `renamed`.
    """
    seen = []
    for owner, schema in schemas.items():
        if (schema.id, schema.id_forms) in seen:
            continue
        try:
            columns = listed_columns(sheet, schema) or _renamed_columns(sheet, schema, renamed)
            listed.spellings += read_listed(sheet, columns, schema)
            seen.append((schema.id, schema.id_forms))
        except InputError as error:
            listed.problems[owner] = error


def _renamed_columns(sheet: Sheet, schema: Schema, renamed: Iterable[Schema]) -> dict[str, int]:
    for other in renamed:
        if len(other.id) == len(schema.id) and (found := listed_columns(sheet, other)):
            pairs = zip(map(name_key, schema.id), map(name_key, other.id), strict=True)
            return {old: found[new] for old, new in pairs if new in found}
    raise InputError(
        f"its first line must name the id column {quote_all(schema.id)}, above the ids"
    )
