"""The active party has the labels and the key, and leads the training of trees.

Its steps are:

    align the ids, and agree where to resume
    for each fold, and then for the final model:
        for each round:
            grow its trees on everyone's histograms, by the job's scheme (see `fitting`)
            have everyone save a checkpoint
    tell each partner which of its splits to keep
"""

from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np

from parties.algorithm import Trained
from parties.alignment.training import align_active
from parties.core.context import Context, Progress
from parties.core.holdout import fold_numbers, held_out_rows
from parties.core.hooks import Hooks
from parties.core.labels import Target
from parties.core.resume import lead_resume
from parties.core.table import Table
from parties.histograms import routing
from parties.histograms.scheme import ActiveSide, Growth
from parties.secureboost import history
from parties.secureboost.baseline import Baseline
from parties.secureboost.checks import FOLDS_CONFLICT, check_hooks, check_job
from parties.secureboost.fitting import Fit, Fitter
from parties.secureboost.leak import ADVICE
from parties.secureboost.parameters import VerticalParameters
from parties.secureboost.schemes import plan_for, scheme_for
from parties.secureboost.shares import ActiveShare
from parties.secureboost.summary import Fold, profile_of, summarise, validate
from parties.trees import walk
from parties.trees.forest import Forest
from parties.trees.own_columns import with_features
from parties.trees.parameters import BoostParameters
from protocol.errors import InputError
from protocol.messages.secureboost import KeptSplits, RoundDone, RoundSaved


class State(msgspec.Struct):
    """The active party's checkpoint. It holds no key, because a resumed run makes a new one."""

    step: int = 0
    folds: list[Fold] = []
    fit: Fit | None = None


def train(
    table: Table,
    parameters: VerticalParameters,
    context: Context,
    earlier: ActiveShare | None = None,
) -> Trained:
    """Train a model with the passive parties, or add trees to an `earlier` one."""
    check_job(table, parameters, context)
    if earlier:
        earlier = _extendable(earlier, parameters, context.progress)
    check_hooks(parameters, context.hooks.plan, earlier.target if earlier else None)
    resuming = bool(context.checkpoints.steps())
    table = history.without_used_rows(table, earlier, context.progress, resuming)
    whole, features = with_features(table, earlier.features if earlier else [])
    hashed = history.HashedRows(whole)
    rows = align_active(whole, context)
    table = whole.take(rows)
    fraction = parameters.validation_fraction
    seed = parameters.seed
    training = ~history.validation_rows(table, fraction, seed, earlier, context.progress, resuming)
    target = earlier.target if earlier else _target(whole, table, training, parameters)
    if isinstance(parameters, BoostParameters):
        target = target.with_tweedie_power(parameters.tweedie_variance_power)
    context.progress.note(target.describe())
    step = lead_resume(context)
    state = context.checkpoints.load(step, State) if step else State()
    keeps_baseline = target.objective == "binary"  # for the swap sets of an evaluation
    is_compared = not (training.all() or history.is_unknown(earlier))

    with closing(Baseline(table, target, training, context.hooks, rows)) as baseline:
        with closing(_Trainer(state, table, rows, target, parameters, context)) as trainer:
            while len(state.folds) < parameters.folds:
                others = fold_numbers(table, parameters.folds, parameters.seed) != len(state.folds)
                fitter, fit = trainer.fit(others, parameters)
                _, outputs = Baseline(table, target, others, context.hooks, rows).result(parameters)
                state.folds.append(validate(fitter, fit, outputs))
                state.fit = None
            parameters = _after_folds(parameters, state.folds)
            if keeps_baseline or is_compared:
                baseline.start(_with_earlier_rounds(parameters, earlier))
            fitter, fit = trainer.fit(training, parameters, earlier)
        for channel in context.peers("passive"):
            channel.send(KeptSplits(fit.forest.renumber(channel.peer)))
        fitter.warn_of_level(fit)
        if fit.has_callbacks:  # they follow the joint model alone, so local ones copy its length
            parameters = parameters.with_rounds(fit.kept_rounds)
        own_forest = own_outputs = None
        if keeps_baseline or is_compared:
            with context.progress.phase("local models"):
                own_forest, own_outputs = baseline.result(_with_earlier_rounds(parameters, earlier))
            own_forest = _without_unused_rules(own_forest)

    if not training.all():
        state.folds.append(validate(fitter, fit, own_outputs if is_compared else None))
    with context.progress.phase("local models"):
        local = earlier.local if earlier else None
        if parameters.unmatched == "local":
            hooks = context.hooks.without_callbacks()
            local = _local_model(whole, target, parameters, local, hooks)
    share = ActiveShare(
        target, features, _without_unused_rules(fit.forest), local, _hides(parameters, earlier)
    )
    share.trained_on = hashed.trained_on(rows[training], earlier)
    share.baseline = own_forest if keeps_baseline else None
    partners = [channel.peer for channel in context.peers("passive")]
    summary = summarise(share, fit, state.folds, whole, rows, partners)
    used = _used_rows(share, hashed, whole, rows, parameters)
    summary.profile = profile_of(table, fitter, fit, hashed.record(used))
    if summary.validation and history.is_unknown(earlier):
        summary.facts["validation caveat"] = history.UNKNOWN
    if (leak := fit.exposure.auc(fitter.y[training])) is not None:
        summary.facts["label leak auc"] = leak
        summary.facts["label leak advice"] = ADVICE
    return Trained(share, summary)


class _Trainer:
    """The active party's driver, which leads the partners through one fit after another."""

    def __init__(
        self,
        state: State,
        table: Table,
        positions: np.ndarray,
        target: Target,
        parameters: VerticalParameters,
        context: Context,
    ) -> None:
        self._state = state
        self._table = table
        self._positions = positions  # of the shared rows in this party's whole table
        self._target = target
        self._context = context
        self._channels = context.peers("passive")
        with context.progress.phase("keys"):
            plan = plan_for(parameters, len(table), target)
            self._side = scheme_for(parameters).active_side(plan, context)

    def fit(
        self,
        training: np.ndarray,
        parameters: VerticalParameters,
        earlier: ActiveShare | None = None,
    ) -> tuple[Fitter, Fit]:
        """Start a fit, or go on with the checkpoint's, and take it to its end."""
        state = self._state
        context = self._context
        progress = self._context.progress
        fitter = Fitter(
            self._table,
            self._target,
            training,
            parameters,
            progress,
            context.hooks,
            self._positions,
        )
        if state.fit is None and earlier:
            state.fit = self._start_from(earlier, fitter, _hides(parameters, earlier))
        state.fit = state.fit or fitter.start()
        has_started = False

        def invite(tree: Growth, rounds_left: int) -> ActiveSide:
            nonlocal has_started
            if not has_started:
                with progress.phase("binning"):
                    self._side.meet(training)
                has_started = True
            with progress.phase("encryption"):
                self._side.start_tree(tree, rounds_left)
            return self._side

        fits_left = 1 + parameters.folds - len(state.folds)
        total = state.step - len(state.fit.history) + parameters.trees * fits_left
        progress.step("tree", state.step, total, {})
        for metrics in fitter.rounds(state.fit, invite):
            state.step += 1
            with progress.phase("checkpoints"):
                for channel in self._channels:
                    channel.send(RoundDone(state.step, total))
                context.checkpoints.save(state.step, state)
                for channel in self._channels:
                    channel.receive(RoundSaved)
            progress.step("tree", state.step, total, metrics)
        return fitter, state.fit

    def close(self) -> None:
        self._side.close()

    def _start_from(self, earlier: ActiveShare, fitter: Fitter, hidden: bool) -> Fit:
        """Start a fit from the earlier model's margins, which the partners help to compute."""
        counts = {}

        def count(_: str, question: str, left: np.ndarray) -> None:
            counts[question] = int((left == 0).sum()), int((left == 1).sum())

        hidden = hidden or not self._context.limits.shows_paths
        margins = routing.router(earlier.forest, hidden, replace(self._context, observer=count))
        fit = fitter.start(earlier.forest, margins(self._table))
        fit.direction_counts = counts
        return fit


def _hides(parameters: VerticalParameters, earlier: ActiveShare | None) -> bool:
    """Return whether any tree of the new model is grown with its nodes' rows hidden."""
    return scheme_for(parameters).hides_rows or bool(earlier and earlier.hidden)


def _extendable(
    earlier: ActiveShare, parameters: VerticalParameters, progress: Progress
) -> ActiveShare:
    """Check that trees can be added to a model, and return it without its calibration."""
    if parameters.folds:
        raise InputError(FOLDS_CONFLICT)
    if parameters.objective not in (None, earlier.target.objective):
        raise InputError(f"the earlier model's objective is {earlier.target.objective}")
    if earlier.target.calibration is not None:
        progress.note("the earlier model's calibration does not carry over: run `vfl calibrate`")
    target = msgspec.structs.replace(earlier.target, calibration=None)
    return msgspec.structs.replace(earlier, target=target)


def _target(
    whole: Table, matched: Table, training: np.ndarray, parameters: VerticalParameters
) -> Target:
    """Infer the kind of label from the whole file, and check it against the training rows."""
    widest = Target.infer(whole.labelled(), parameters.objective)
    Target.infer(matched.labelled().take(training), widest.objective)
    if parameters.unmatched == "local":
        return widest
    return Target.infer(matched.labelled(), widest.objective)


def _after_folds(parameters: VerticalParameters, folds: list[Fold]) -> VerticalParameters:
    """Give the final model the folds' mean number of rounds, since it has no rows to stop on."""
    if folds:
        rounds = round(sum(fold.rounds for fold in folds) / len(folds))
        return parameters.with_rounds(rounds)
    return parameters


def _used_rows(
    share: ActiveShare,
    hashed: history.HashedRows,
    whole: Table,
    matched: np.ndarray,
    parameters: VerticalParameters,
) -> np.ndarray:
    """Return the rows of `whole` that trained the model, or all `matched` if that is unknown."""
    if share.trained_on is None:
        return matched
    used = hashed.with_ids(share.trained_on)
    if share.local is not None:  # the local model trains on unmatched rows too
        used |= ~held_out_rows(whole, parameters.validation_fraction, parameters.seed)
    return used


def _with_earlier_rounds(
    parameters: VerticalParameters, earlier: ActiveShare | None
) -> VerticalParameters:
    """Add the earlier model's rounds, for a baseline that is compared with an extended model."""
    if earlier:
        rounds = len(earlier.forest.trees) // earlier.target.width
        return parameters.with_rounds(rounds + parameters.trees)
    return parameters


def _local_model(
    whole: Table,
    target: Target,
    parameters: VerticalParameters,
    earlier: Forest | None,
    hooks: Hooks,
) -> Forest:
    """Fit a model on this party's own columns and all its rows, matched or not."""
    training = ~held_out_rows(whole, parameters.validation_fraction, parameters.seed)
    fitter = Fitter(whole, target, training, parameters, Progress(), hooks)
    fit = fitter.start(earlier, walk.margins(earlier, whole) if earlier else None)
    for _ in fitter.rounds(fit, with_metrics=False):
        pass
    return _without_unused_rules(fit.forest)


def _without_unused_rules(forest: Forest) -> Forest:
    forest.rules = [forest.rules[record] for record in forest.renumber(None)]
    return forest
