"""A passive party fits the coefficients of its own columns. `active` shows the messages' order."""

import numpy as np

from parties.algorithm import Trained
from parties.alignment import align_passive
from parties.context import Context
from parties.linear import summary
from parties.linear.cross import CrossProducts, begin, gram_matrix
from parties.linear.evidence import check_job, design_passive
from parties.linear.features import Design
from parties.linear.model import PassiveShare
from parties.linear.parameters import LinearParameters
from parties.linear.plan import Plan
from parties.linear.scoring import answer_score
from parties.linear.solver import Descent
from parties.resume import follow_resume
from parties.table import Table
from protocol.messages import linear as messages


def train(table: Table, parameters: LinearParameters, context: Context) -> Trained:
    active, progress = context.peer("active"), context.progress
    check_job(table, parameters, context)
    table = table.take(align_passive(table, context))

    step = follow_resume(context, active)
    rows = active.receive(messages.FittingRows)
    held_out = active.flags(rows.held_out, len(table))
    active.require(not held_out.all(), "no rows to train on")
    training, validation = table.take(~held_out), table.take(held_out)
    sample = training.take(active.flags(rows.calibrating, len(training)))
    agreed = parameters.calibration_rows if parameters.calibrate else 0
    active.require(len(sample) <= agreed, "more calibration rows than the job allows")
    begin(context, step, len(validation) + len(sample))
    design, information_values = design_passive(training, parameters, context)
    plan = _agree_on_plan(design, len(training), rows.weighted, context)

    with progress.phase("cross products"):
        cross = CrossProducts(plan, design.width, parameters.key_bits, context)

        def own(batch: np.ndarray) -> np.ndarray:
            return cross.fixed_point(design.features(training.take(batch)))

        for batch in cross.batches_after(step):
            _exchange_rows(own(batch), cross, context)

    with progress.phase("solving"):
        gram = gram_matrix((own(batch), None) for batch in cross.batches)
        solution = _solve(gram, rows.penalty, cross, parameters, context)

    with progress.phase("scoring"):
        answer_score(PassiveShare(design.effects(solution)), sample, context)
        coefficients = active.receive(messages.ScoreScale).factor * solution
        share = PassiveShare(design.effects(coefficients))
        answer_score(share, validation, context)
        fitted = summary.Fitted(design, coefficients, None, information_values)
        told = summary.of_party(fitted, training, validation, parameters)
        active.send(messages.TotalImportance(sum(told.importance.values(), 0.0)))
    return Trained(share, told)


def _agree_on_plan(design: Design, rows: int, weighted: bool, context: Context) -> Plan:
    active = context.peer("active")
    active.send(messages.FeatureCount(design.width))
    widths = active.receive(messages.FeatureCounts).widths
    names = [active.peer, *(name for name, role in context.roles.items() if role == "passive")]
    active.require(len(widths) == len(names), "too few or many feature counts")
    plan = Plan(rows, dict(zip(names, widths, strict=True)), weighted)
    active.require(widths[0] and plan.widths[context.name] == design.width, "a wrong feature count")
    plan.require_enough(rows)
    if sum(bool(encoding.names) for encoding in design.encodings) == 1:
        context.progress.warn(
            f"the model uses one column of this party, so every score shows {active.peer} "
            "that column's value, up to scale and shift"
        )
    return plan


def _exchange_rows(own: np.ndarray, cross: CrossProducts, context: Context) -> None:
    active = context.peer("active")
    active.send(messages.EncryptedFeatures(cross.encrypt(own).tobytes()))
    counts = [len(own) * cross.sizes[source] for source in cross.sources]
    cross.add_rows([cross.read(active, messages.EncryptedFeatures, n)[1] for n in counts], own)


def _solve(
    gram: np.ndarray,
    penalty: float,
    cross: CrossProducts,
    parameters: LinearParameters,
    context: Context,
) -> np.ndarray:
    """Our coefficients. With weights, the unweighted `gram` only preconditions."""
    active = context.peer("active")

    def multiply(direction: np.ndarray) -> np.ndarray:
        """Our entries of the joint Gram matrix times all parties' directions."""
        parts, mask = cross.seal(cross.times(direction))
        active.send(messages.GradientShares(np.concatenate(parts).tobytes()))
        return cross.unmask(mask) + (0 if cross.plan.weighted else gram @ direction)

    descent = Descent(gram, np.full(len(gram), penalty), multiply(np.zeros(len(gram))))
    steps = 0
    while True:
        active.send(messages.GradientSize(descent.gradient_size))
        order = active.receive(messages.NextDirection, messages.SolverDone)
        if isinstance(order, messages.SolverDone):
            summary.announce_end(steps, order.converged, context.progress)
            return descent.coefficients
        active.require(steps < parameters.max_iter, "more steps than max_iter allows")
        likely = cross.plan.likely_steps(parameters.max_iter, steps)
        context.progress.step("step", steps, likely, {})
        active.send(messages.Curvature(descent.curvature(multiply(descent.turn(order.momentum)))))
        descent.advance(active.receive(messages.StepLength).value)
        steps += 1
