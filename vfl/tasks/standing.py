"""The protection that a standing partner has without asking for it.

A standing partner is a passive party that runs apart from the others, as an agent or with a job
file. It answers many jobs, and what they show adds up. So it gives every job the same columns,
under the same pseudonyms, and divides them only at the same edges.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from parties.core.context import Progress
from parties.core.limits import STANDING_DEFAULTS, Limits
from parties.core.table import Column
from parties.trees.kept_edges import cut_column, has_outgrown, thinned
from protocol.errors import InputError
from protocol.text import Option, Text
from vfl.session.party import Party
from vfl.store.table_state import Edges, TableState
from vfl.tasks.resuming import resumed_manifest

if TYPE_CHECKING:  # a server or an arbiter trains without pandas
    from vfl.tables.reader import LoadedTable


def with_standing_limits(
    party: Party, stored: Mapping[str, Any] | None = None, resume: bool = False
) -> Party:
    """Fill in the limits that a standing partner has left out.

    Those `stored` with a model that is being extended hold where they are stricter. A run that
    began without kept bins, as under earlier releases, ends as it began.
    """
    if not party.is_standing_partner:
        return party
    resumed = resumed_manifest(party.folder) if resume else None
    if resumed is not None and resumed.settings.get("max_bins") is None:
        return party
    limits = {}
    for name, default in STANDING_DEFAULTS.items():
        if party.settings.given.get(name) is None:
            stricter = min if name == "max_bins" else max
            limits[name] = stricter(default, (stored or {}).get(name) or default)
    return replace(party, settings=party.settings.changed(**limits))


def table_state_of(party: Party, limits: Limits) -> TableState | None:
    """Return where the party remembers its table, or None if this job remembers nothing."""
    settings = party.settings
    if not party.is_standing_partner or limits.max_bins is None:
        return None
    if settings.table_state is not None:
        return TableState(settings.table_state)
    assert party.key_folder is not None  # the session has loaded the key
    return TableState(party.key_folder / f"{party.name}.table")


def agreed_names(limits: Limits, state: TableState | None) -> Collection[str] | None:
    """Return the names of the agreed columns, or None while every column counts as agreed."""
    if limits.columns is not None or state is None:
        return limits.columns
    return state.first_columns()


def with_agreed_columns(
    loaded: "LoadedTable",
    limits: Limits,
    state: TableState | None,
    dropped: Collection[str],
    progress: Progress,
) -> "LoadedTable":
    """Keep the columns that the owner lists, or else those that the table had when first read.

    With a `state`, each gets the number that it has always had, and they come in that order.
    """
    if state is None and limits.columns is None:
        return loaded
    table = loaded.table
    numbers = {column.name: int(table.aliases(column.name)[0]) for column in table.columns}
    names = list(numbers)
    agreed = names
    if state is not None:
        known = state.columns(numbers, dropped)
        numbers = known.numbers
        if limits.columns is None:
            agreed = _among_first(names, known.first, progress)
    if limits.columns is not None:
        agreed = _among_listed(names, limits.columns, loaded.absent, progress)
    if not agreed and table.labels is None:
        raise InputError(
            "none of the table's columns is agreed: list those to use in {}, or give a table that "
            "differs from the first one its own {}",
            Option("columns"),
            Option("table_state"),
        )

    agreed = sorted(agreed, key=numbers.__getitem__)
    features = {feature.name: feature for feature in loaded.schema.features}
    table = replace(
        table,
        columns=tuple(map(table.column, agreed)),
        monotone={name: sign for name, sign in table.monotone.items() if name in agreed},
        known_as={name: (str(numbers[name]), *table.aliases(name)[1:]) for name in agreed},
    )
    schema = msgspec.structs.replace(
        loaded.schema, features=tuple(map(features.__getitem__, agreed))
    )
    return replace(loaded, table=table, schema=schema)


def _among_first(names: list[str], first: Collection[str], progress: Progress) -> list[str]:
    if later := [repr(name) for name in names if name not in first]:
        progress.warn(
            f"left out {', '.join(later)}, which the table did not have when it was first read. "
            + Text(
                "To use more columns, list them all in {}. Another table needs its own {}",
                Option("columns"),
                Option("table_state"),
            )
        )
    return [name for name in names if name in first]


def _among_listed(
    names: list[str], listed: Collection[str], absent: Collection[str], progress: Progress
) -> list[str]:
    chosen = set()
    for name in listed:
        matches = _matching_columns(name, names)
        chosen.update(matches)
        if not matches and name not in absent:
            progress.warn(Option("columns") + f" lists {name!r}, which is not a feature")
    if unlisted := [repr(name) for name in names if name not in chosen]:
        progress.note(
            Text("no job uses {}, which {} does not list", ", ".join(unlisted), Option("columns"))
        )
    return [name for name in names if name in chosen]


def _matching_columns(name: str, names: Collection[str]) -> list[str]:
    """Return the column with exactly this name, or else those with it in another letter case."""
    from vfl.tables.sheet import name_key

    return [name] if name in names else [one for one in names if name_key(one) == name_key(name)]


def with_kept_edges(
    loaded: "LoadedTable", limits: Limits, state: TableState | None
) -> "LoadedTable":
    """Give each number and date the edges at which jobs may divide it, if the owner limits them.

    Edges come from the whole table, before any id is matched. Without a `state`, they serve only
    this job.
    """
    max_bins = limits.max_bins
    if max_bins is None:
        return loaded
    table = loaded.table
    rows = slice(None) if table.held_out is None else np.flatnonzero(~table.held_out)
    ordered = [column.take(rows) for column in table.columns if column.kind != "category"]

    def cut(column: Column) -> Edges:
        return cut_column(column, max_bins, limits.min_bin_rows)

    if state is None:
        edges = {column.name: cut(column) for column in ordered}
    else:
        edges = state.edges(ordered, cut)
        outgrown = [
            repr(column.name)
            for column in ordered
            if has_outgrown(column, edges[column.name], max_bins, limits.min_bin_rows)
        ]
        if outgrown:
            loaded.warnings.append(
                f"the kept bins of {', '.join(outgrown)} are much coarser than a new cut would "
                f"be. To cut anew, which shows partners more, delete {state.bins_path}"
            )
    columns = tuple(
        replace(column, kept_edges=thinned(edges[column.name], max_bins))
        if column.name in edges
        else column
        for column in table.columns
    )
    return replace(loaded, table=replace(table, columns=columns))
