"""One party's part in `vfl calibrate`, which to a partner is plain prediction.

The new folder keeps the run's id, so partners' shares go on fitting it. Only the target in the
scoring party's share changes.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from msgspec.structs import replace as amend

from parties.core.calibration import Calibration, Method
from parties.core.context import Progress
from parties.core.labels import Target
from parties.evaluation.metrics import logloss
from parties.evaluation.row_digests import RowDigests
from parties.inference.scorer import Observed, observe_table
from protocol.errors import InputError
from protocol.text import Option
from vfl.config.settings import Settings
from vfl.reports.outputs import check_output_folder
from vfl.session.party import Party
from vfl.session.session import Session
from vfl.store.folder import RunFolder
from vfl.store.manifest import TableRecord
from vfl.store.profiles import client_folders
from vfl.store.runs import refuse_existing
from vfl.store.stamps import require_unchanged
from vfl.tables.outcomes import OutcomeColumns, Outcomes
from vfl.tables.rows import LoadedTable
from vfl.tasks.predict import answer_active_party
from vfl.tasks.provenance import record_new_rows
from vfl.tasks.reading import asked_outcomes, read_for_scoring
from vfl.tasks.requests import CalibrateRequest, Figures, PredictRequest
from vfl.tasks.scoring import load_share, run_scoring
from vfl.tasks.used_rows import UsedRows, training_rows

_FEW_EVENTS = 100  # of the rarer class
_FOLDS = 5


@dataclass(frozen=True)
class _Calibrated:
    """What calibrating changes in a run. `rows` are those whose labels it used, if any."""

    target: Target
    facts: Figures
    rows: RowDigests | None
    sources: tuple[TableRecord, ...] = ()  # the tables that the calibration rests on


def calibrate(party: Party, request: CalibrateRequest) -> Figures:
    """Copy the party's folder into the new run, calibrated, and return the figures of the fit."""
    folder = party.folder
    settings = party.settings
    model = load_share(party)
    out = _new_folder(folder, request)
    if party.role == "passive":
        answer_active_party(party, model, PredictRequest.task)
        _store(folder, out)
        return {}
    clients = client_folders(folder) if request.with_clients else []
    client_outs = [_new_folder(client, request) for client in clients]
    asked = _outcomes_to_read(settings, folder, model.share.target, request)
    with Session(party, PredictRequest.task, model) as session:
        with require_unchanged(settings.data):
            loaded = read_for_scoring(party, model.schema, asked)
            source = record_new_rows("calibration", settings.data, loaded)
        outcomes = cast(Outcomes, loaded.outcomes)
        outcomes.encoded(model.share.target)  # refuses an unknown class before anything is scored
        used = _used_rows(folder, loaded, settings, request)
        observe = partial(observe_table, model.algorithm, model.share, loaded.table)
        scores = run_scoring(session, loaded.table, observe)
    calibrated = _calibrated(folder, scores, loaded, used, settings, request, party.progress)
    earlier = [] if _method(request) else model.manifest.sources  # a method replaces those
    sources = (*(table for table in earlier if table.use == "calibration"), source)
    _store(folder, out, replace(calibrated, sources=sources))
    for client, client_out in zip(clients, client_outs, strict=True):
        _store(client, client_out, replace(calibrated, rows=None))  # the rows are not the client's
    if "points" in scores.columns:
        party.progress.warn("points stay as on the card: only probabilities are calibrated")
    return calibrated.facts


def _method(request: CalibrateRequest) -> Method | None:
    """Return the method to fit, or None if a target rate stands alone and so no label is needed."""
    return request.method or (None if request.target_rate else "platt")


def _outcomes_to_read(
    settings: Settings, folder: RunFolder, target: Target, request: CalibrateRequest
) -> OutcomeColumns:
    if target.objective != "binary":
        raise InputError(f"only a binary model can be calibrated, and this is {target.describe()}")
    return asked_outcomes(settings, folder.manifest(), target, None, _method(request) is not None)


def _new_folder(folder: RunFolder, request: CalibrateRequest) -> RunFolder:
    """Return the place of `folder` in the new run, or refuse if writing there would lose work."""
    manifest = folder.manifest()
    out = RunFolder(Path(request.out) / manifest.name)
    if out.path.resolve() == folder.path.resolve():
        raise InputError("{} is the run itself: a calibration goes into a new run", Option("out"))
    check_output_folder(out.path, {})
    out.refuse_foreign()
    # A partner's copy may be left from an attempt in which the active party's labels were refused.
    is_copy = manifest.role == "passive" and out.has_model() and out.manifest().run == manifest.run
    if out.has_progress() or not (request.overwrite or is_copy):
        refuse_existing(out)
    return out


def _used_rows(
    folder: RunFolder, loaded: LoadedTable, settings: Settings, request: CalibrateRequest
) -> UsedRows:
    """Find the training rows, and refuse before anything is scored if too few others remain."""
    used = UsedRows.find(training_rows(folder), loaded.table, bool(loaded.schema.id))
    if _method(request) and not settings.keep_training_rows:
        used.require_others(cast(Outcomes, loaded.outcomes).labelled)
    return used


def _calibrated(
    folder: RunFolder,
    scores: Observed,
    loaded: LoadedTable,
    used: UsedRows,
    settings: Settings,
    request: CalibrateRequest,
    progress: Progress,
) -> _Calibrated:
    """Fit the calibration without the labels of training rows.

    A target rate alone fits no label, so it holds for all the rows that the user gave.
    """
    target = folder.share().target
    outcomes = cast(Outcomes, loaded.outcomes)
    y = outcomes.encoded(target)
    rows = scores.scored & (outcomes.weights > 0)
    if not rows.any():
        raise InputError("every row with a score has a weight of 0")
    facts: Figures = {}
    if _method(request):
        usable = rows & outcomes.labelled
        kept, left_out = used.leave_out(usable, settings.keep_training_rows, progress)
        facts |= {f"{name} at calibration": fact for name, fact in left_out.items()}
        rows &= kept
        fitted = loaded.table.take(usable & kept)
        digests: RowDigests | None = RowDigests.of(fitted)
        if folder.manifest().horizontal:
            digests = RowDigests.of_client(fitted, bool(loaded.schema.id))
    else:
        digests = folder.summary().calibration_rows
        if not settings.keep_training_rows:
            y[used.mask] = np.nan
    margins = scores.margins[rows, 0]
    calibrated, figures = _fit(target, margins, y[rows], outcomes.weights[rows], request, progress)
    return _Calibrated(calibrated, facts | figures, digests)


def _fit(
    target: Target,
    margins: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    request: CalibrateRequest,
    progress: Progress,
) -> tuple[Target, Figures]:
    """Fit the calibration, and return the new target with the figures that describe it.

    A method replaces any earlier calibration, whereas a target rate alone adds to it.
    The arrays have shape (rows,), and `y` is NaN for a row without a label.
    """
    known = ~np.isnan(y)
    calibration = target.calibration or Calibration()
    if method := _method(request):
        rarer = min(np.count_nonzero(y == 0), np.count_nonzero(y == 1))
        if not rarer:
            raise InputError("calibrating needs scored rows of both classes")
        if rarer < _FEW_EVENTS:
            progress.warn(f"the rarer class has only {rarer:,} rows, so the calibration is rough")
        calibration = Calibration.fit(method, margins[known], y[known], weights[known])
        if np.ptp(calibration.apply(margins)) == 0 or calibration.slope <= 0:
            raise InputError(
                "on these rows the label does not rise with the score: check {}", Option("label")
            )
        held_out = _cross_fitted(method, margins[known], y[known], weights[known])
    else:
        held_out = calibration.apply(margins[known])
    if request.target_rate is not None:
        shifted = calibration.with_mean(request.target_rate, margins, weights)
        held_out += shifted.intercept - calibration.intercept
        calibration = shifted

    calibrated = amend(target, calibration=calibration)
    used = int(known.sum()) if method else len(y)
    facts: Figures = {"calibration": calibration.describe(), "rows calibrated on": used}
    if known.any():
        facts["label rate at calibration"] = float(np.average(y[known], weights=weights[known]))
    before = target.calibrated(margins[known])
    for when, version, measured in (("before", target, before), ("after", calibrated, held_out)):
        p = version.outputs(version.calibrated(margins))
        facts[f"mean score {when} calibration"] = float(np.average(p, weights=weights))
        if known.any() and not np.isnan(measured).any():
            loss = logloss(y[known], version.outputs(measured), weights[known])
            facts[f"logloss {when} calibration"] = loss
    return calibrated, facts


def _cross_fitted(
    method: Method, margins: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each row's margin under a calibration of the other folds, or NaN if there is none."""
    folds = np.empty(len(y), np.intp)
    folds[np.argsort(y, kind="stable")] = np.arange(len(y)) % _FOLDS
    calibrated = np.full(len(y), np.nan)
    for fold in range(_FOLDS):
        others = folds != fold
        if len(np.unique(y[others])) == 2:
            calibration = Calibration.fit(method, margins[others], y[others], weights[others])
            calibrated[~others] = calibration.apply(margins[~others])
    return calibrated


def _store(source: RunFolder, out: RunFolder, calibrated: _Calibrated | None = None) -> None:
    changed = None
    if calibrated is not None:
        summary = source.summary()
        kept = {
            name: fact for name, fact in summary.facts.items() if not name.endswith(" calibration")
        }
        summary = amend(summary, facts=kept | calibrated.facts, calibration_rows=calibrated.rows)
        manifest = source.manifest()
        trained_on = [table for table in manifest.sources if table.use != "calibration"]
        manifest.sources = [*trained_on, *calibrated.sources]
        changed = manifest, amend(source.share(), target=calibrated.target), summary
    with out.locked():
        out.stage_copy(source, changed)
        out.commit()
