"""The active party's side of a hyperparameter search.

Only the active party knows the trials' scores, so it picks the winner and decides where an
interrupted search resumes. The messages are:

active <-> passive  the alignment, once
active -> passive   FoldSizes
for each trial and fold:
    active -> others    TrialFit, and then the algorithm's own messages
active -> others    FinalFit, and then the algorithm's own messages
"""

import time
from dataclasses import replace

import msgspec
import numpy as np

from parties.algorithm import Trained
from parties.alignment.training import align_active
from parties.core.context import Context, Progress
from parties.core.labels import LOG_LINKED, Target
from parties.core.parameters import Parameters
from parties.core.table import Table
from parties.evaluation import metrics
from parties.tuning.fits import FitRunner
from parties.tuning.folds import Fold, folds_of
from parties.tuning.leaderboard import Leaderboard, SearchRecord
from parties.tuning.search import Search
from protocol.errors import InputError
from protocol.messages.tuning import FinalFit, FoldSizes, TrialFit
from protocol.text import Option, Text
from protocol.transport.channel import pack_flags

DEFAULT_FRACTION = 0.2


def lead(search: Search, table: Table, context: Context) -> tuple[Parameters, Trained]:
    """Run every trial, then fit the winner. Return its parameters and this party's model share."""
    search.check(table, context)
    if context.hooks.plan.callbacks:
        raise InputError("callbacks follow one fit, so they do not go with a search")
    search = _with_validation_rows(search, table, context.progress)
    rows = align_active(table, context)
    shared = table.take(rows)
    first_trial = search.trials[0]
    # The kind of label shows best in the whole file, and must not change from fold to fold.
    objective = Target.infer(table.labelled(), first_trial.objective).objective
    target = Target.infer(shared.labelled(), objective)
    # Deviances compare only at one power, so the first trial's serves for all.
    if power := getattr(first_trial, "tweedie_variance_power", None):
        target = target.with_tweedie_power(power)
    folds = folds_of(shared, search.settings, first_trial)
    fits = FitRunner(search, context)
    record = fits.last_record(SearchRecord)
    metric = _metric(search, target, record)
    if metric == "custom":
        metric = context.hooks.plan.metric or metric
    _check_folds(folds, shared, target, None if metric == context.hooks.plan.metric else metric)
    sizes = [fold.size for fold in folds]
    search.check_budget(sizes, len(shared), context)
    for channel in context.peers("passive"):
        channel.send(FoldSizes(sizes))

    leaderboard = Leaderboard(search, target, metric, record or SearchRecord(), context.hooks)
    if leaderboard.finished_fits:
        context.progress.note(
            f"going on after {leaderboard.finished_fits} of the search's {search.final} fits"
        )
    while not leaderboard.finished:
        number = leaderboard.finished_fits
        start = time.perf_counter()
        fold = folds[number % search.folds]
        future_flags = pack_flags(fold.future) if fold.future.any() else b""
        for peer, channel in context.channels.items():
            has_rows = context.roles[peer] == "passive"
            channel.send(TrialFit(number, future_flags if has_rows else b""))
        parameters = msgspec.structs.replace(search.parameters(number), objective=objective)
        trained = fits.run(number, fold.apply(shared), parameters, record=leaderboard.record)
        leaderboard.add(trained.summary, time.perf_counter() - start)
        if leaderboard.finished_fits % search.folds == 0:
            _report_trial(search, leaderboard, context.progress)

    rounds = leaderboard.rounds(leaderboard.best) if search.folded else 0
    for channel in context.channels.values():
        channel.send(FinalFit(leaderboard.best, rounds))
    parameters = search.winner(leaderboard.best, rounds)
    if search.folded:
        table = replace(table, split_by=None)
    trained = fits.run(search.final, table, parameters, rows, leaderboard.record)
    _add_to_summary(trained, search, leaderboard, target)
    return parameters, trained


def _with_validation_rows(search: Search, table: Table, progress: Progress) -> Search:
    """Hold out a default fraction of the rows, unless the user has said which rows validate."""
    if search.folded or search.trials[0].validation_fraction or table.held_out is not None:
        return search
    progress.note(
        Text(
            "{:.0%} of the rows score the trials; {} is steadier", DEFAULT_FRACTION, Option("folds")
        )
    )
    trials = [
        msgspec.structs.replace(trial, validation_fraction=DEFAULT_FRACTION)
        for trial in search.trials
    ]
    return replace(search, trials=trials)


def _metric(search: Search, target: Target, record: SearchRecord | None) -> str:
    """Return what ranks the trials. `record` is that of a search that resumes."""
    if search.settings.metric:
        return search.settings.metric
    usual = {"binary": "auc", "multiclass": "logloss", "cox": "cox_nloglik"}
    # A search that an earlier release began goes on ranking as it did.
    if record is None or record.metric:
        usual |= dict.fromkeys(LOG_LINKED, "deviance")
        watched = {getattr(trial, "eval_metric", None) for trial in search.trials}
        if len(watched) == 1 and (metric := watched.pop()):
            return metric
    return usual.get(target.objective, "rmse")


def _check_folds(folds: list[Fold], shared: Table, target: Target, metric: str | None) -> None:
    """Raise now any error that would otherwise stop the search in a later fold.

    `metric` is None for a function of the user's, of which nothing is known.
    """
    y = target.encode(shared.labelled())

    def defined_metrics(rows: np.ndarray) -> dict[str, float]:
        weights = None if shared.weights is None else shared.weights[rows]
        outputs = np.ones((rows.sum(), target.width))
        return metrics.evaluate(target, y[rows], outputs, weights, also=metric)

    available = defined_metrics(np.ones(len(y), bool))
    if metric and metric not in available:
        raise InputError(
            "{} does not suit a {} label: choose from {}",
            Option("metric", metric),
            target.objective,
            ", ".join(available),
        )
    for number, fold in enumerate(folds, 1):
        where = f" of fold {number}" if len(folds) > 1 else ""
        for position, label in enumerate(target.classes):
            if position not in y[fold.training]:
                raise InputError(
                    f"no training row{where} has the label {label!r}: validate on fewer rows"
                )
        if metric and metric not in defined_metrics(fold.validating):
            raise InputError(
                "{} cannot be measured on the {:,} validation rows{}, which have one label or no "
                "weight: use larger folds, or another {}",
                metric,
                fold.size[1],
                where,
                Option("metric"),
            )


def _report_trial(search: Search, leaderboard: Leaderboard, progress: Progress) -> None:
    trial = leaderboard.finished_trials - 1
    best = leaderboard.best
    status = "the best so far" if trial == best else f"the best is {leaderboard.score(best):.4g}"
    if not leaderboard.finished and (minutes := round(leaderboard.seconds_left / 60)):
        status += f"; about {minutes:,} min left"
    progress.note(
        f"trial {trial + 1}/{len(search.trials)} ({search.describe(trial)}) has "
        f"{leaderboard.metric} {leaderboard.score(trial):.4g}; {status}"
    )
    if leaderboard.finished and leaderboard.finished_trials < len(search.trials):
        progress.note(Text("the search stops early, as {} says", Option("patience")))


def _add_to_summary(
    trained: Trained, search: Search, leaderboard: Leaderboard, target: Target
) -> None:
    summary = trained.summary
    best = leaderboard.best
    summary.tables["leaderboard"] = leaderboard.table()
    summary.facts |= {
        "trials": leaderboard.finished_trials,
        "best trial": search.describe(best),
        "ranked by": leaderboard.metric,
        "best score": leaderboard.score(best),
    }
    # With a local model for unmatched rows, the final one may know further classes.
    final = search.algorithm.contents(trained.share, "active").target
    if search.folded and final and final.classes == target.classes:
        summary.validation = leaderboard.pooled()
