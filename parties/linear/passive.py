"""A passive party's side of a linear fit, which finds the coefficients of its own columns.

`active` shows the order of the messages.
"""

import numpy as np

from parties.algorithm import Trained
from parties.alignment.training import align_passive, limits_in_ids
from parties.core.context import Context
from parties.core.resume import follow_resume
from parties.core.table import Table
from parties.evaluation.profile import Profile
from parties.linear import summary
from parties.linear.columns.selection import check_job, choose_passive
from parties.linear.features import Design, Row
from parties.linear.fitting import exact, least_squares
from parties.linear.fitting.fit import Fit, Solution
from parties.linear.model import Effect, PassiveShare, partial_scores
from parties.linear.parameters import LinearParameters
from parties.linear.products import checkpoint
from parties.linear.products.plan import Plan, receive_plan
from parties.linear.protection import noise
from parties.linear.protection.consent import check_columns, check_effects
from parties.linear.protection.leverage import cap_leverage
from parties.linear.protection.rounding import step_for
from parties.linear.scorecard import card_step
from parties.linear.scoring import answer_score
from protocol.messages import linear as messages

_PART = "this party's part of every score"


def train(table: Table, parameters: LinearParameters, context: Context) -> Trained:
    """Take part in the fit, and return this party's share and summary."""
    active = context.peer("active")
    check_job(table, parameters, context)
    table = table.take(align_passive(table, context))
    context = limits_in_ids(context, table)

    step = follow_resume(context, active)
    protected = checkpoint.is_protected(context, step, parameters)
    rows = active.receive(messages.FittingRows)
    held_out = active.flags(rows.held_out, len(table))
    active.require(not held_out.all(), "no rows to train on")
    training = table.take(~held_out)
    validation = table.take(held_out)
    sample = training.take(active.flags(rows.calibrating, len(training)))
    max_rows = parameters.max_calibration_rows
    active.require(len(sample) <= max_rows, "more calibration rows than the job allows")
    counted = checkpoint.begin(context, step, training, validation, sample)
    by_passes = parameters.exact and parameters.by_passes(active.receive(messages.LabelKind).binary)

    encoder, information_values = choose_passive(training, protected, parameters, context)
    capped = cap_leverage(encoder, training) if protected else None
    design = encoder.fit(training) if capped is None else capped.design
    if protected:
        summary.warn_of_unused_columns(encoder, design, training, context.progress)
        check_columns(_PART, set(design.owners), context)
    plan = _agree_on_plan(design, training.ids, rows.weighted, context)
    plan.require_large_fold(validation.ids, context)
    penalty = rows.penalty
    statistics: summary.Statistics = {}
    if capped is not None:
        label_noise = noise.follow(capped, training, context)
        penalty += label_noise.penalty
        statistics["relative label noise"] = label_noise.deviation

    keys = checkpoint.set_up_keys(context, step, parameters.key_bits)
    fit = Fit(design, training, plan, keys, parameters, context, capped)
    if by_passes:
        solution = exact.follow(fit, penalty, step, counted)
    else:
        solution = least_squares.follow(fit, penalty, step)
    with context.progress.phase("scoring"):
        trained = _finish(fit, solution, sample, validation, information_values)
    trained.summary.facts |= statistics
    return trained


def _agree_on_plan(design: Design, ids: np.ndarray, weighted: bool, context: Context) -> Plan:
    context.peer("active").send(messages.FeatureCount(design.width))
    return receive_plan(design.width, ids, weighted, context)


def _finish(
    fit: Fit, solution: Solution, sample: Table, validation: Table, information_values: list[Row]
) -> Trained:
    """Score the calibration and validation rows, and make the share."""
    context = fit.context
    parameters = fit.parameters
    active = context.peer("active")
    unscaled = _share(fit, fit.design.effects(solution.coefficients))
    if fit.protected:
        # Reversed columns may have been dropped. A merely weak one still counts here, because the
        # noise decides how weak it comes out, and a whole fit must not be refused by chance.
        varying = [effect.column for effect in unscaled.effects if effect.varies]
        check_columns(_PART, varying, context)
    answer_score(unscaled, sample, context)
    factor = active.receive(messages.ScoreScale).factor if fit.shares_scale else 1.0
    fitted = summary.Fitted.of(fit, solution, factor)
    if fit.makes_rounded_card:
        share = PassiveShare(fitted.effects, card_step(parameters))
        check_effects(_PART, share.effects, share.step, context)
        answer_score(share, sample, context)
    else:
        share = _share(fit, fitted.effects)
    answer_score(share, validation, context)

    intercept = 0.0 if parameters.exact else fitted.intercept
    own_summary = summary.of_party(
        fit, fitted, intercept, None, information_values, len(validation)
    )
    active.send(messages.TotalImportance(sum(own_summary.importance.values(), 0.0)))
    if parameters.exact:
        active.send(messages.InterceptPart(fitted.intercept))
    own_summary.profile = Profile.of(fit.training)
    return Trained(share, own_summary)


def _share(fit: Fit, effects: tuple[Effect, ...]) -> PassiveShare:
    if not fit.protected:
        return PassiveShare(effects)
    return PassiveShare(effects, step_for(partial_scores(effects, fit.training)))
