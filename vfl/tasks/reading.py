"""The reading of a party's table as its settings say, for training or for scoring."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from parties.core.context import Progress
from parties.core.exclusion import without_excluded
from parties.core.exposures import check_logarithms
from parties.core.holdout import refuse_periods_as_groups, refuse_repeated_rows
from parties.core.label_copies import refuse_label_copies
from parties.core.labels import LOG_LINKED, Target
from parties.core.table import Table
from protocol.errors import InputError, LimitError, Transient
from protocol.text import Option
from vfl.config.settings import Settings
from vfl.session.party import Party
from vfl.store.erased import IncomparableIds
from vfl.store.files import Damaged
from vfl.store.folder import RunFolder
from vfl.store.manifest import Manifest
from vfl.store.profiles import find_profile
from vfl.store.stamps import require_unchanged
from vfl.tables.locations import is_url
from vfl.tables.options import TableOptions
from vfl.tables.schema import Schema
from vfl.tasks.changes import refuse_changes, with_summaries
from vfl.tasks.standing import agreed_names, table_state_of, with_agreed_columns, with_kept_edges

if TYPE_CHECKING:  # a server or an arbiter trains without pandas
    from vfl.tables.outcomes import OutcomeColumns
    from vfl.tables.reader import LoadedTable


def read_for_training(
    party: Party,
    *,
    resume: bool = False,
    earlier: Manifest | None = None,
    screening: bool = False,
) -> "LoadedTable":
    """Read and check a party's training table, and tell its user what was noticed.

    `earlier` is the manifest of a model that training adds to, whose settings still hold.
    """
    from vfl.tables.reader import read_training_table

    stored = earlier.settings if earlier else None
    options = party.settings.table_options(stored)
    limits = party.settings.limits(stored)
    state = table_state_of(party, limits)
    with (
        _reporting_failure(party),
        require_unchanged(party.settings.data, party.settings.validation),
    ):
        loaded = read_training_table(
            _source(party),
            options,
            party=party.name,
            labelled=party.role != "passive",
            id_required=party.role != "client",
            validation=party.settings.validation,
            optional=party.host.optional_columns,
            earlier=_earlier_schema(party.folder, resume, earlier),
            agreed=agreed_names(limits, state),
        )
        party.host.table_was_loaded(len(loaded.table))  # an agent hashes the unchanged file
    if party.authorisation is not None:
        from vfl.session.erased_rows import with_table_categories

        loaded = with_table_categories(_without_erased(loaded, party))
    if loaded.table.own_bins and not (party.job.algorithm.scorecards or screening):
        raise InputError(
            "{} and {} are for the scorecards of hetero-lr",
            Option("edges"),
            Option("special_codes"),
        )
    if loaded.schema.offset is not None:
        _check_offset(party, earlier, screening)
        objective = party.job.parameters.objective
        check_logarithms(loaded.table, objective, party.progress)
        if objective in LOG_LINKED:
            schema = msgspec.structs.replace(loaded.schema, offset_is_logarithm=True)
            loaded = replace(loaded, schema=schema)
    loaded = with_agreed_columns(loaded, limits, state, options.drop, party.progress)
    if party.role == "passive":
        loaded = with_kept_edges(loaded, limits, state)
    loaded = _without_excluded(loaded, party)
    loaded = _checked(loaded, options, party, screening)
    if not resume:  # whose tables were accepted when the run began
        _refuse_changed_tables(loaded, party, adds_to_model=earlier is not None)
    loaded = replace(loaded, schema=with_summaries(loaded.schema, loaded.table))
    return show_reading(loaded, party.progress)


def read_for_scoring(
    party: Party,
    schema: Schema,
    asked: "OutcomeColumns | None" = None,
    *,
    allow_changes: bool = False,
) -> "LoadedTable":
    """Read a party's new rows as the model's `schema` says, and tell its user what was noticed.

    `asked` names any labels, weights or periods to read too. A column that has plainly changed its
    meaning since training is refused, unless the task is there to measure such changes.
    """
    import pandas as pd

    from vfl.tables.reader import read_scoring_table

    source = _source(party)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise InputError(f"a table is a path, a URL or a DataFrame, not {type(source).__name__}")
    _require_agreed(schema, party)
    options = party.settings.table_options()
    partner = party.role == "passive"
    with _reporting_failure(party), require_unchanged(party.settings.data):
        loaded = read_scoring_table(
            source, options, schema, party=party.name, partner=partner, asked=asked
        )
    rows = len(loaded.table)
    loaded = _without_erased(loaded, party)
    if not allow_changes:
        summarised = all(feature.summary for feature in schema.features)
        profile = None if summarised else find_profile(party.folder)
        refuse_changes(loaded.table, schema, options.accept_changed, party.name, profile)
    party.host.table_was_loaded(rows)
    return show_reading(loaded, party.progress)


def asked_outcomes(
    settings: Settings, manifest: Manifest, target: Target, by: str | None, labelled: bool
) -> "OutcomeColumns":
    """Say which outcomes to read beside new rows: the label, the weight and the periods `by`.

    The label and weight of training need not be there, unless the user names them again or the
    rows must be `labelled`.
    """
    from vfl.tables.outcomes import OutcomeColumns

    options = settings.table_options({"label": target.label} | manifest.settings)
    required = {"by", *settings.given} | ({"label"} if labelled else set())
    return OutcomeColumns(options, by, frozenset(required))


def show_reading(loaded: "LoadedTable", progress: Progress) -> "LoadedTable":
    """Show the reader's notes and warnings, and return `loaded`."""
    for note in loaded.notes:
        progress.note(note)
    for warning in loaded.warnings:
        progress.warn(warning)
    return loaded


def _check_offset(party: Party, earlier: Manifest | None, screening: bool) -> None:
    """Refuse an offset that the model would not add."""
    algorithm = party.job.algorithm
    if not (algorithm.takes_offsets or screening):
        raise InputError("{} does not apply to {}", Option("offset"), algorithm.name)
    if earlier and earlier.schema and earlier.schema.offset is None:
        raise InputError(
            "the earlier model has no offset: leave out {}, or train a new model", Option("offset")
        )


@contextmanager
def _reporting_failure(party: Party) -> Iterator[None]:
    """Tell the host if a table at a URL cannot be read, which only trying it shows."""
    try:
        yield
    except (InputError, Transient):
        if is_url(party.settings.data):
            party.host.table_is_unusable("it could not be read when it was last needed")
        raise


def _without_erased(loaded: "LoadedTable", party: Party) -> "LoadedTable":
    """Leave out the customers whom an agent's owner has erased."""
    if party.authorisation is None:
        return loaded
    try:
        return party.authorisation.erasures.admit(loaded)
    except Damaged:
        party.host.table_is_unusable("the list of erased customers is damaged or missing")
        raise
    except IncomparableIds:
        party.host.table_is_unusable("its id columns no longer fit the list of erased customers")
        raise


def _require_agreed(schema: Schema, party: Party) -> None:
    """Refuse to score with a model that needs a column which its owner no longer lists."""
    from vfl.tables.sheet import name_key

    columns = party.settings.limits().columns
    if columns is None:
        return
    agreed = set(map(name_key, columns))
    for feature in schema.features:
        if name_key(feature.name) not in agreed:
            raise LimitError(
                f"the model needs {feature.name!r}, which is not among this party's columns",
                "columns",
            )


def _without_excluded(loaded: "LoadedTable", party: Party) -> "LoadedTable":
    """Drop the columns that the job excludes, from the schema too, so scoring needs none."""
    job = party.job
    schema = loaded.schema
    excluded = job.algorithm.excluded(job.parameters)
    table = without_excluded(loaded.table, excluded, party.name, party.role == "active")
    kept = {column.name for column in table.columns}
    excluded_names = [repr(feature.name) for feature in schema.features if feature.name not in kept]
    if not excluded_names:
        return loaded
    loaded.notes.append(f"the job excludes {', '.join(excluded_names)}")
    features = tuple(feature for feature in schema.features if feature.name in kept)
    return replace(loaded, table=table, schema=msgspec.structs.replace(schema, features=features))


def _refuse_changed_tables(loaded: "LoadedTable", party: Party, adds_to_model: bool) -> None:
    """Compare the table with the model that it adds to, and a validation file with the table."""
    settings = party.settings
    accepted = settings.table_options().accept_changed
    table = loaded.table
    schema = loaded.schema
    if adds_to_model:  # so far, the summaries in the schema are that model's
        refuse_changes(table, schema, accepted, party.name)
    if settings.validation is not None and table.held_out is not None:
        training = with_summaries(schema, table.take(np.flatnonzero(~table.held_out)))
        source = f"{party.name}, in the validation table"
        refuse_changes(table.take(np.flatnonzero(table.held_out)), training, accepted, source)


def check_label_and_split(table: Table, options: TableOptions, holds_out: bool) -> None:
    """Refuse a copy of the label and, if the job `holds_out` a fraction, periods read as groups."""
    from vfl.tables.sheet import name_key

    refuse_label_copies(table, options.label)
    by = table.split_by
    if holds_out and by and name_key(by.name) not in map(name_key, options.categorical):
        refuse_periods_as_groups(by)


def _checked(
    loaded: "LoadedTable", options: TableOptions, party: Party, screening: bool
) -> "LoadedTable":
    """Refuse labels and splits that would mislead.

    A run that an earlier release began is spared, and keeps that release's reading of its labels.
    """
    table = loaded.table
    if loaded.schema.version > 2:
        # Folds, walking forward and screening take numbered periods as they are.
        search = party.job.search
        holds_out = not search.folded if search else party.job.parameters.validation_fraction > 0
        check_label_and_split(table, options, holds_out and not screening)
        if party.role == "client":
            refuse_repeated_rows(table)
    elif table.labels is not None:
        table = replace(table, labels=replace(table.labels, guessed=True))
    return replace(loaded, table=table)


def _earlier_schema(folder: RunFolder, resume: bool, earlier: Manifest | None) -> Schema | None:
    """Return how the table was read for the run that this one resumes or adds to."""
    if resume and (unfinished := folder.unfinished()):
        return unfinished.schema
    if resume and folder.has_model():
        return folder.manifest().schema
    return earlier.schema if earlier else None


def _source(party: Party) -> Any:
    if party.settings.data is None:
        raise InputError("{} needs its table: give {}", party.name, Option("data"))
    return party.settings.data
