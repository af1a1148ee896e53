"""The active party's side of a linear fit.

It holds the labels and leads. All that passive parties exchange goes through it.

at the start         alignment and resuming, then
  active -> passive  FittingRows, and for an exact fit LabelKind
                     the messages of `selection`
  passive -> active  FeatureCount
  active -> passive  FeatureCounts
                     those of `noise`, in a protected fit
                     the keys of `arbitrated` or `own_keys`
the fit              `least_squares` or `exact`: the pass of `cross`, then `steps`
at the end
  passive -> active  PartialScores                    of the calibration rows
  active -> passive  ScoreScale                       only for a scorecard or an exact fit
  passive -> active  PartialScores                    of those rows on a rounded card
  passive -> active  PartialScores, TotalImportance   the first of the validation rows
  passive -> active  InterceptPart                    after an exact fit
"""

import msgspec
import numpy as np

from parties.algorithm import Trained
from parties.alignment.training import align_active
from parties.core.context import Context
from parties.core.holdout import held_out_rows
from parties.core.resume import lead_resume
from parties.core.table import Table
from parties.linear import summary
from parties.linear.columns.selection import check_job, choose_active
from parties.linear.features import Design, Row
from parties.linear.fitting import exact, least_squares
from parties.linear.fitting.fit import Fit, Solution
from parties.linear.model import ActiveShare, Baseline, partial_scores
from parties.linear.parameters import LinearParameters
from parties.linear.problem import Problem
from parties.linear.products import checkpoint
from parties.linear.products.plan import Plan, announce_plan, has_arbiter
from parties.linear.profile import PartnerParts, active_profile
from parties.linear.protection import noise
from parties.linear.protection.consent import check_weights
from parties.linear.protection.leverage import cap_leverage
from parties.linear.scorecard import bias_on_card, points_of
from parties.linear.scoring import partner_scores, score
from protocol.messages import linear as messages
from protocol.transport.channel import pack_flags


def train(table: Table, parameters: LinearParameters, context: Context) -> Trained:
    """Fit the model with the partners, and return this party's share and summary."""
    partners = context.peers("passive")
    progress = context.progress
    check_job(table, parameters, context)
    table = table.take(align_active(table, context))
    held_out = held_out_rows(table, parameters.validation_fraction, parameters.seed)
    training = table.take(~held_out)
    validation = table.take(held_out)

    step = lead_resume(context)
    protected = checkpoint.is_protected(context, step, parameters)
    if protected:
        check_weights(training, context)
    problem = Problem.of(training, parameters, protected)
    progress.note(problem.target.describe())
    problem.target.encode(validation.labelled())  # refuses a class that training lacks
    sample = training.take(problem.calibrating)
    counted = checkpoint.begin(context, step, training, validation, sample)
    fitting_rows = messages.FittingRows(
        held_out=pack_flags(held_out),
        calibrating=pack_flags(problem.calibrating),
        weighted=problem.weights is not None,
        penalty=problem.penalty,
    )
    for channel in partners:
        channel.send(fitting_rows)
        if parameters.exact:
            channel.send(messages.LabelKind(binary=bool(problem.target.classes)))

    encoder, information_values = choose_active(training, problem, protected, parameters, context)
    capped = cap_leverage(encoder, training) if protected else None
    design = encoder.fit(training) if capped is None else capped.design
    if protected:
        summary.warn_of_unused_columns(encoder, design, training, progress)
    plan = _agree_on_plan(design, problem, training, context)
    plan.require_large_fold(validation.ids, context)
    if capped is not None:
        problem = noise.lead(problem, capped, training, plan, step, context)

    keys = checkpoint.set_up_keys(context, step, parameters.key_bits)
    fit = Fit(design, training, plan, keys, parameters, context, capped)
    if problem.likelihood is not None:
        solution, baseline = exact.lead(fit, problem, step, counted)
    else:
        solution, baseline = least_squares.lead(fit, problem, step)
    keys.finish(solution.converged)
    with progress.phase("scoring"):
        return _finish(fit, problem, solution, baseline, validation, information_values)


def _agree_on_plan(design: Design, problem: Problem, training: Table, context: Context) -> Plan:
    widths = {context.name: design.width + 1}
    for channel in context.peers("passive"):
        widths[channel.peer] = channel.receive(messages.FeatureCount).width
    plan = Plan(len(problem.y), widths, problem.weights is not None, has_arbiter(context))
    plan.require_enough(training.ids[problem.counting])
    announce_plan(plan, context)
    return plan


def _finish(
    fit: Fit,
    problem: Problem,
    solution: Solution,
    baseline: np.ndarray,
    validation: Table,
    information_values: list[Row],
) -> Trained:
    """Put the coefficients in the label's units, validate them, and make the share.

    `baseline` holds the coefficients that this party would have fitted without partners.
    """
    partners = fit.context.peers("passive")
    sample = fit.training.take(problem.calibrating)
    points = points_of(fit.parameters)

    def scores(coefficients: np.ndarray, table: Table) -> np.ndarray:
        return partial_scores(fit.design.effects(coefficients[:-1]), table) + coefficients[-1]

    def line(sample_scores: np.ndarray) -> tuple[float, float]:
        return problem.line(sample_scores) if solution.margins is None else (1.0, 0.0)

    unscaled = PartnerParts()
    partner_parts = partner_scores(partners, len(sample), 1.0, unscaled)
    sample_scores = scores(solution.coefficients, sample) + partner_parts
    factor, constant = line(sample_scores)
    if fit.shares_scale:
        for channel in partners:
            channel.send(messages.ScoreScale(factor))
    fitted = summary.Fitted.of(fit, solution, factor)
    bias = float(factor * solution.coefficients[-1] + constant)
    partner_scale = 1.0 if fit.shares_scale else factor
    share = ActiveShare(
        fitted.effects, bias_on_card(bias, points), problem.target, points, partner_scale
    )

    scored = problem.calibrating
    scored_margins = factor * sample_scores + constant
    in_sample = PartnerParts({party: factor * part for party, part in unscaled.items()})
    if fit.makes_rounded_card:
        scored_margins = score(share, sample, partners, in_sample)[:, 0]
    if solution.margins is not None:
        scored = np.ones(len(fit.training), bool)
        scored_margins = solution.margins
    slope, shift = line(scores(baseline, sample))
    baseline_margins = slope * scores(baseline, validation)[:, None] + shift
    baseline_margins = validation.with_offsets(baseline_margins)
    if problem.target.objective == "binary":  # for the swap sets of an evaluation
        kept = Baseline(
            fit.design.effects(slope * baseline[:-1]), float(slope * baseline[-1] + shift)
        )
        share = msgspec.structs.replace(share, baseline=kept)
    in_validation = PartnerParts()
    validated = validation.with_offsets(score(share, validation, partners, in_validation))
    margins = summary.Margins(scored, scored_margins, validated, baseline_margins)
    partner_importance = {
        channel.peer: abs(partner_scale) * channel.receive(messages.TotalImportance).value
        for channel in partners
    }

    intercept = bias + fitted.intercept
    if fit.parameters.exact:  # only the whole intercept has a standard error
        intercept += sum(channel.receive(messages.InterceptPart).value for channel in partners)
    own_summary = summary.of_party(
        fit, fitted, intercept, share.bias, information_values, len(validation)
    )
    own_summary = summary.for_active(
        own_summary, problem, solution, margins, fit.training, validation, partner_importance
    )
    if fit.protected:
        own_summary.facts |= summary.noise_statistics(fit, problem, solution, partner_scale)
    own_summary.profile = active_profile(share, fit, margins, in_sample, in_validation)
    return Trained(share, own_summary)
