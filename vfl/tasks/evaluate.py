"""One party's part in `vfl evaluate`.

`parties.evaluation.partner_drift` shows the order of the messages.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from parties.core.context import Context
from parties.core.labels import Target, class_key
from parties.core.table import Table
from parties.evaluation.partner_drift import receive_drift, send_drift
from parties.inference.scorer import Observed, answer_requests, observe_table
from parties.linear.model import ActiveShare as LinearShare
from protocol.errors import InputError
from protocol.messages.evaluation import EvaluationPlan, ShownColumn
from protocol.text import Option
from vfl.config.settings import Settings
from vfl.reports.evaluation.cutoff import Cutoff
from vfl.reports.evaluation.evaluator import Evaluator
from vfl.reports.evaluation.quality import final_outputs
from vfl.reports.evaluation.result import Evaluation
from vfl.session.party import Party
from vfl.session.session import Session
from vfl.store.folder import RunFolder
from vfl.store.loading import StoredModel
from vfl.store.manifest import TableRecord
from vfl.store.profiles import find_profile
from vfl.store.runs import leading_folder
from vfl.store.stamps import require_unchanged
from vfl.tables.outcomes import OutcomeColumns, Outcomes
from vfl.tables.rows import LoadedTable
from vfl.tasks.provenance import record_new_rows
from vfl.tasks.reading import asked_outcomes, read_for_scoring
from vfl.tasks.requests import EvaluateRequest
from vfl.tasks.scoring import load_share, run_scoring
from vfl.tasks.used_rows import UsedRows, fitted_rows


@dataclass(frozen=True)
class _Candidate:
    """The evaluated model or its challenger, with the table as that model reads it."""

    model: StoredModel
    loaded: LoadedTable


def evaluate(party: Party, request: EvaluateRequest) -> Evaluation:
    """Score the party's table, and return what it shows about drift and, with labels, quality."""
    model = load_share(party)
    evaluator = Evaluator(
        model.manifest,
        find_profile(party.folder),
        party.progress,
        max_drift=request.max_drift,
        out=request.out,
        staging=request.staging,
        with_groups=request.groups is not None and party.role != "passive",
    )
    with Session(party, request.task, model) as session:
        if party.role == "passive":
            _answer(session, model, evaluator, request)
        else:
            _score(session, model, evaluator, request)
    return evaluator.finish()


# The party that gets the scores.


def _score(
    session: Session, model: StoredModel, evaluator: Evaluator, request: EvaluateRequest
) -> None:
    party = session.party
    target = model.share.target
    against = None
    if request.against is not None:
        against = _load_challenger(request.against, target, session.peers)
    needs_labels = against is not None
    asked = asked_outcomes(party.settings, model.manifest, target, request.by, needs_labels)
    cutoff = _cutoff(request.cutoff, model)
    is_weighted = cutoff is not None or request.groups is not None
    asked = replace(asked, groups=request.groups, weighs_unlabelled=is_weighted)
    loaded, source = _read(party, model, asked)
    evaluator.set_table(loaded, source, target)
    evaluated = _Candidate(model, loaded)
    challenger = None if against is None else _read_for_challenger(party, against, evaluated)
    used = _used_rows(evaluated, challenger, party.settings)

    def attempt(
        context: Context,
    ) -> tuple[Observed, np.ndarray | None, dict[str, list[ShownColumn]]]:
        for channel in context.peers("passive"):
            channel.send(_plan_for(channel.peer, model, against))
        scores = observe_table(model.algorithm, model.share, loaded.table, context)
        challenger_outputs = None
        if challenger is not None:
            challenger_outputs = _score_challenger(session, context, challenger, model, scores)
        return scores, challenger_outputs, receive_drift(context)

    # Used rows are scored too. Otherwise a partner would see whose values have changed here.
    scores, challenger_outputs, partner_drift = run_scoring(session, loaded.table, attempt)
    kept, facts = used.leave_out(scores.scored, party.settings.keep_training_rows, party.progress)
    evaluator.add_scores(scores, challenger_outputs, partner_drift, kept, facts)
    if cutoff is not None:
        evaluator.add_decisions(cutoff, _baseline_margins(model, loaded.table.take(kept)))


def _read(
    party: Party, model: StoredModel, asked: OutcomeColumns
) -> tuple[LoadedTable, TableRecord]:
    with require_unchanged(party.settings.data):
        loaded = read_for_scoring(party, model.schema, asked, allow_changes=True)
        return loaded, record_new_rows("evaluation", party.settings.data, loaded)


def _cutoff(value: float | None, model: StoredModel) -> Cutoff | None:
    if value is None:
        return None
    share = model.share
    return Cutoff.of(value, share.target, share.points if isinstance(share, LinearShare) else None)


def _baseline_margins(model: StoredModel, table: Table) -> np.ndarray | None:
    """Return the margins of the model without partners, if training kept one."""
    margins = model.algorithm.score_baseline(model.share, table)
    return None if margins is None else table.with_offsets(margins)


def _load_challenger(run: str, target: Target, partners: list[str]) -> StoredModel:
    """Load the model of --against, which must predict the same and need no further party."""
    challenger = StoredModel.read(leading_folder(run))
    if challenger.manifest.role == "passive":
        raise InputError(f"{run} holds only a passive party's share of a model")
    if absent := [name for name in _partners(challenger) if name not in partners]:
        raise InputError(f"{run} needs {absent[0]}, which has no part in this model")
    its_target = challenger.share.target
    same_classes = [*map(class_key, its_target.classes)] == [*map(class_key, target.classes)]
    if not same_classes or its_target.width != target.width:
        raise InputError(
            f"the models do not predict the same: {run} is "
            f"{its_target.describe()}, and this one is {target.describe()}"
        )
    return challenger


def _read_for_challenger(party: Party, model: StoredModel, evaluated: _Candidate) -> _Candidate:
    if _same_run(model, evaluated.model):
        return _Candidate(model, evaluated.loaded)
    return _Candidate(model, read_for_scoring(party, model.schema, allow_changes=True))


def _used_rows(
    evaluated: _Candidate, challenger: _Candidate | None, settings: Settings
) -> UsedRows:
    """Find the rows that either model was fitted on, and refuse if too few others remain."""
    labelled = cast(Outcomes, evaluated.loaded.outcomes).labelled
    used = UsedRows(np.zeros(len(labelled), bool))
    if not labelled.any():  # only drift is measured, and an unchanged row is part of that
        return used
    for candidate in filter(None, (evaluated, challenger)):
        loaded = candidate.loaded
        records = fitted_rows(candidate.model.folder)
        used |= UsedRows.find(records, loaded.table, bool(loaded.schema.id))
    if not settings.keep_training_rows:
        used.require_others(np.ones(len(labelled), bool))
    return used


def _plan_for(partner: str, model: StoredModel, challenger: StoredModel | None) -> EvaluationPlan:
    """Tell a partner which second model it must answer for, if any."""
    if challenger is None or _same_run(challenger, model) or partner not in _partners(challenger):
        return EvaluationPlan(None)
    return EvaluationPlan(challenger.manifest.run)


def _score_challenger(
    session: Session, context: Context, challenger: _Candidate, model: StoredModel, scores: Observed
) -> np.ndarray:
    """Return the challenger's outputs. `scores` are those of the evaluated `model`."""
    other = challenger.model
    if not _same_run(other, model):
        channels = {name: context.channels[name] for name in _partners(other)}
        context = replace(session.context(channels, other), roles=other.manifest.roles)
        scores = observe_table(other.algorithm, other.share, challenger.loaded.table, context)
    return final_outputs(scores, other.share.target)


def _same_run(one: StoredModel, other: StoredModel) -> bool:
    """Whether two models give the same margins, and differ in their calibration at most."""
    return one.manifest.run == other.manifest.run


def _partners(model: StoredModel) -> list[str]:
    return [name for name, role in model.manifest.roles.items() if role == "passive"]


# A passive party.


def _answer(
    session: Session, model: StoredModel, evaluator: Evaluator, request: EvaluateRequest
) -> None:
    party = session.party
    loaded, source = _read(party, model, OutcomeColumns(by=request.by))
    evaluator.set_table(loaded, source)

    def attempt(context: Context) -> np.ndarray:
        against = context.peer("active").receive(EvaluationPlan).against
        challenger = None if against is None else _share_of_challenger(against, party, request)
        requested = [np.empty(0, np.intp)]
        answer_requests(
            model.algorithm, model.share, loaded.table, context, on_request=requested.append
        )
        if challenger is not None:
            table = read_for_scoring(party, challenger.schema, allow_changes=True).table
            its_context = session.context(context.channels, challenger)
            answer_requests(challenger.algorithm, challenger.share, table, its_context)
        rows = np.concatenate(requested)
        send_drift(loaded.table.take(rows), evaluator.profile, context)
        return rows

    evaluator.add_column_drift(run_scoring(session, loaded.table, attempt))


def _share_of_challenger(run: str, party: Party, request: EvaluateRequest) -> StoredModel:
    """Load this partner's share of the model `run`, if it has consented to score with that.

    Its user consents by giving --against. An agent's consent is its grant.
    """
    if party.authorisation is not None and (place := party.authorisation.find_model(run)):
        return StoredModel.read(RunFolder(place / party.name))
    if request.against is not None:
        for folder in (RunFolder(Path(request.against, party.name)), RunFolder(request.against)):
            if folder.has_model() and folder.manifest().run == run:
                return StoredModel.read(folder)
    raise InputError(
        "{} compares with run {}: give its folder with {}",
        party.job.coordinator,
        run,
        Option("against"),
    )
