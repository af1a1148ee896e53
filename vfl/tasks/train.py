"""One party's part in a training run, around its role.

    others -> coordinator   Prepared    each has read its table
    coordinator -> others   RunPlan     start, resume, or finish a commit that was cut short
                            the roles train
    others -> coordinator   Staged      each has written its share beside the earlier model
    coordinator -> others   Commit      the coordinator has replaced its model, which decides it
    others -> coordinator   Committed

A kill before the coordinator commits leaves every earlier model whole. After it, every share is on
disk, and `--resume` puts the remaining ones in place. After a lost link the parties go through all
this again as if with `--resume`, so an algorithm that can be resumed also heals itself.
"""

import secrets
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from parties.algorithm import Algorithm, Trained
from parties.core.context import Context
from parties.core.table import Table
from parties.horizontal.arrays import array_table
from parties.horizontal.validation import client_profile
from parties.tuning.roles import tune
from protocol.errors import InputError
from protocol.messages.session import RunPlan
from protocol.text import Option
from protocol.transport.handshake import EARLIER_RUN, RESUME
from vfl.config.file import Job
from vfl.config.idle import refuse_idle
from vfl.console.failures import advising_resume
from vfl.session.party import Party
from vfl.session.rejoining import ServerRejoinHandler
from vfl.session.session import Session
from vfl.store.folder import RunFolder
from vfl.store.job_location import JobLocation
from vfl.store.loading import StoredModel, load_model
from vfl.store.manifest import Manifest
from vfl.store.runs import refuse_existing
from vfl.store.stamps import require_unchanged
from vfl.store.summary import RunSummary
from vfl.tables.schema import SERVER_SCHEMA, Schema
from vfl.tasks.committing import follow_commit, lead_commit
from vfl.tasks.costs import Stopwatch
from vfl.tasks.customers import record_customers
from vfl.tasks.fingerprint import fingerprint
from vfl.tasks.inheriting import with_protection_of
from vfl.tasks.provenance import record_training
from vfl.tasks.reading import read_for_training
from vfl.tasks.requests import TrainRequest
from vfl.tasks.resuming import as_begun, guesses_labels
from vfl.tasks.run_plan import follow_plan, lead_plan
from vfl.tasks.standing import with_standing_limits
from vfl.tasks.used_rows import record_training_rows
from vfl.tasks.weighting import warn_of_class_weights


def train(party: Party, request: TrainRequest) -> RunSummary:
    """Read the party's table, start or resume the run, commit the share and return the summary."""
    if not party.job.horizontal:
        party.settings.limits().check_privacy(None)
    if request.resume and request.overwrite:
        raise InputError(
            "choose either {} or {}", Option("resume", True), Option("overwrite", True)
        )
    stopwatch = Stopwatch(party.progress)
    party = replace(party, progress=stopwatch)
    folder = party.folder
    if request.resume:
        party = as_begun(party)
    if not (request.resume and (folder.unfinished() or folder.has_model())):
        refuse_idle(party.job.fits())
    earlier = _earlier_model(party, request.init_model)
    if earlier is not None:
        party = with_protection_of(earlier.manifest, party, request.resume)
    stored = earlier.manifest.settings if earlier else None
    party = with_standing_limits(party, stored, request.resume)
    with folder.locked():
        if not (request.resume or request.overwrite):
            refuse_existing(folder)
        _train_in_session(party, request, earlier, stopwatch)
        return folder.summary()


def _train_in_session(
    party: Party, request: TrainRequest, earlier: StoredModel | None, stopwatch: Stopwatch
) -> None:
    folder = party.folder
    is_coordinator = party.name == party.job.coordinator
    stored = earlier.manifest.settings if earlier else {}
    earlier_run = earlier.manifest.run if earlier else None
    resume = request.resume
    run = _run_to_offer(folder, resume)
    terms = {RESUME: resume, EARLIER_RUN: earlier_run}
    session = Session(party, request.task, terms=terms, stored=stored, runs=(run, earlier_run))
    with session:
        settings = party.settings
        with stopwatch.phase("reading"), require_unchanged(settings.data, settings.validation):
            table, schema, absent = _read(party, resume, earlier)
            rows_digest = fingerprint(table)
            sources = record_training(settings, table, rows_digest, earlier)
        algorithm = party.job.algorithm.customised(party.model_object, party.settings.local_steps)
        manifest = Manifest(
            name=party.name,
            role=party.role,
            run=run,  # until the coordinator's plan replaces it
            started=session.started,
            algorithm=algorithm.name,
            parameters=msgspec.to_builtins(party.job.parameters),
            roles=party.job.roles,
            job=_job_location(party),
            earlier_run=earlier_run,
            search=_stored_search(party.job),
            settings=party.settings.lasting(stored, party.role, absent),
            schema=schema,
            fingerprint=rows_digest,
            sources=sources,
        )

        def attempt(context: Context) -> None:
            nonlocal resume
            agree_on_plan = lead_plan if is_coordinator else follow_plan
            plan = agree_on_plan(party, context, manifest, resume)
            resume = True  # the folder now holds this run, so any later attempt resumes it
            session.join_run(plan.run)
            plan_for_returners = plan if plan.action == "finish" else RunPlan(plan.run, "resume")
            rejoin = ServerRejoinHandler(
                session, plan_for_returners, context.channels, party.progress
            )
            if plan.action != "finish":
                context = session.context(context.channels)  # which now counts for `plan.run`
                context = replace(
                    context,
                    rejoin=rejoin,
                    guesses_labels=guesses_labels(folder),
                    hooks=party.host.hooks,
                )
                if party.authorisation is not None and table is not None:
                    context = record_customers(party, table, manifest, earlier, context)
                if party.job.search:
                    winner, trained = tune(party.job.search, table, context)
                    manifest.parameters = msgspec.to_builtins(winner)
                else:
                    share = earlier.share if earlier else None
                    trained = algorithm.train(table, party.job.parameters, context, share)
                if table is not None and table.labels is not None and len(table):
                    has_ids = bool(schema and schema.id)
                    _describe_rows(trained, table, has_ids, algorithm, party, context, earlier)
                folder.stage(manifest, trained.share, stopwatch.added_to(trained.summary))
            if is_coordinator:
                lead_commit(folder, context, rejoin)
            else:
                follow_commit(folder, context.channels[party.job.coordinator], plan.run)

        with advising_resume():
            session.run(attempt, stopwatch.steps_reached)


def _run_to_offer(folder: RunFolder, resume: bool) -> str:
    """Return the run's id. It is needed before connecting, since an agent finds a folder by it."""
    if resume and (unfinished := folder.unfinished()):
        return unfinished.run
    if resume and folder.has_model():
        return folder.manifest().run
    return secrets.token_hex(16)


def _earlier_model(party: Party, init_model: str | None) -> StoredModel | None:
    if init_model is None:
        return None
    job = party.job
    if job.search:
        raise InputError("{} does not go with a search", Option("init_model"))
    if not job.algorithm.extendable:
        raise InputError(
            "{} does not apply to this kind of {} job", Option("init_model"), job.algorithm.name
        )
    return load_model(RunFolder(Path(init_model, party.name)), job, party.name)


def _job_location(party: Party) -> JobLocation | None:
    if party.job.path is None:
        return None
    return JobLocation.of(party.job.path, party.settings.identity, party.folder.path)


def _stored_search(job: Job) -> dict[str, Any] | None:
    file = job.to_file()
    return None if file.search is None else file.search | {"parameters": file.parameters}


def _read(
    party: Party, resume: bool, earlier: StoredModel | None
) -> tuple[Table | None, Schema | None, Collection[str]]:
    """Return the party's table, its schema, and the optional columns that it lacks."""
    data = party.settings.data
    if party.role in ("server", "arbiter"):
        if data is not None:
            raise InputError("the {} holds no table: leave out {}", party.role, Option("data"))
        return None, SERVER_SCHEMA if party.role == "server" else None, ()
    if party.role == "client" and isinstance(data, tuple):
        return array_table(*data, positive=party.settings.table_options().positive_label), None, ()
    loaded = read_for_training(party, resume=resume, earlier=earlier.manifest if earlier else None)
    party.host.table_was_read(loaded.absent)
    # A passive party holds its ids for the whole run, and needs them for little but alignment.
    table = loaded.table.with_compact_ids() if party.role == "passive" else loaded.table
    return table, loaded.schema, loaded.absent


def _describe_rows(
    trained: Trained,
    table: Table,
    has_ids: bool,
    algorithm: Algorithm,
    party: Party,
    context: Context,
    earlier: StoredModel | None,
) -> None:
    """Add to the summary what a party with labels works out by itself once it has the model."""
    share: Any = trained.share
    warn_of_class_weights(table, share.target, party.progress)
    if party.role == "client" and table.columns:
        margins = algorithm.scorer(share, context)(table)
        outputs = share.target.outputs(margins)
        trained.summary.profile = client_profile(table, outputs, party.job.parameters)
    if (profile := trained.summary.profile) is not None:
        earlier_folder = earlier.folder if earlier else None
        rows = record_training_rows(trained, table, has_ids, party, earlier_folder)
        trained.summary.profile = msgspec.structs.replace(profile, training_rows=rows)
