"""One party's part in predicting or explaining with a finished model."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parties.core.table import Table
from parties.horizontal.arrays import array_table
from parties.inference.reasons import adverse_reasons, part_name
from parties.inference.scorer import answer_requests, explain_table, score_table
from parties.trees.binning import SECONDS_A_DAY
from protocol.errors import InputError
from protocol.text import Option
from vfl.reports.outputs import refuse_input
from vfl.reports.score_files import check_score_files
from vfl.reports.scores import Scored
from vfl.session.party import Party
from vfl.session.session import Session
from vfl.store.loading import StoredModel
from vfl.store.profiles import find_profile
from vfl.tasks.reading import read_for_scoring
from vfl.tasks.requests import ExplainRequest, Predictions, PredictRequest
from vfl.tasks.scoring import load_share, run_scoring
from vfl.tasks.weighting import remind_of_class_weights


def predict(party: Party, request: PredictRequest) -> Predictions | None:
    """Predict or explain. A passive party only answers, and gets no result."""
    model = load_share(party)
    if party.role == "passive":
        answer_active_party(party, model, request.task)
        return None
    if isinstance(request, ExplainRequest) and model.manifest.horizontal:
        raise InputError(
            "explanations are for vertical models: use {} and {}",
            Option("active"),
            Option("passive"),
        )
    out = None if request.out is None else Path(request.out)
    if out is not None:
        refuse_input(out, [party.settings.data, *party.folder.own_files()])
        check_score_files(out, request.task, model.manifest, party.settings.table_options().id)
    own_values = None
    with Session(party, request.task, model) as session:
        if isinstance(request, ExplainRequest):
            scored, table = _explain(session, model, request.top)
            if request.return_own_values:
                own_values = _own_values(table, party)
        else:
            scored = _score(session, model)
    if out is not None:
        scored.write(out)
    return _result(scored, request.return_frames, own_values)


def answer_active_party(party: Party, model: StoredModel, task: str) -> None:
    """Do a passive party's part: answer for the records that the active party asks about."""
    with Session(party, task, model) as session:
        table = read_for_scoring(party, model.schema).table
        answer = partial(
            answer_requests, model.algorithm, model.share, table, blind=party.host.blind
        )
        run_scoring(session, table, answer)


def _score(session: Session, model: StoredModel) -> Scored:
    party = session.party
    data = party.settings.data
    table: Table
    if model.manifest.horizontal and is_array(data):
        table = array_table(data)
        ids = {}
    else:
        loaded = read_for_scoring(party, model.schema)
        table = loaded.table
        ids = loaded.id_columns
    target = model.share.target
    remind_of_class_weights(model.manifest, target, party.progress)
    profile = find_profile(party.folder)
    score = partial(score_table, model.algorithm, model.share, table, profile=profile)
    columns = run_scoring(session, table, score)
    return Scored.of(ids, columns, data, target.classes)


def _explain(session: Session, model: StoredModel, top: int | None) -> tuple[Scored, Table]:
    """Return the explanation, and the table that it explains."""
    party = session.party
    loaded = read_for_scoring(party, model.schema)
    explain = partial(explain_table, model.algorithm, model.share, loaded.table)
    parts, codes = run_scoring(session, loaded.table, explain)
    ranked = None if top is None else adverse_reasons(parts, codes, model.share.target, top)
    scored = Scored.of(loaded.id_columns, parts, party.settings.data, (), codes, ranked)
    return scored, loaded.table


def _own_values(table: Table, party: Party) -> pd.DataFrame:
    """Return the party's features, under the names that their parts have in an explanation."""
    names = {column.name for column in table.columns}
    partners = [name for name, role in party.job.roles.items() if role == "passive"]
    features = {}
    for column in table.columns:
        values: Any = column.values
        if column.kind == "category":
            codes = np.nan_to_num(values, nan=-1).astype(np.intp)
            values = pd.Categorical.from_codes(codes, column.categories)
        elif column.kind == "date":
            values = np.rint(values * SECONDS_A_DAY).astype("datetime64[s]")
        features[part_name(column.name, names, partners, party.name)] = values
    return pd.DataFrame(features)


def is_array(data: object) -> bool:
    """Whether `data` is bare features, which only a horizontal model can score, and no table."""
    return not isinstance(data, str | os.PathLike | pd.DataFrame | None)


def _result(scored: Scored, with_frames: bool, own_values: pd.DataFrame | None) -> Predictions:
    has_codes = scored.codes is not None
    return Predictions(
        rows=len(scored.frame),
        empty_rows=scored.empty_rows,
        has_codes=has_codes,
        frame=scored.for_python() if with_frames else None,
        codes=scored.for_python(codes=True) if with_frames and has_codes else None,
        own_values=own_values,
    )
