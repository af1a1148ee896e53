"""The active party holds the labels and leads. All that passive parties exchange goes through it.

at the start         alignment and resuming, then
  active -> passive  FittingRows
                     for a scorecard, the messages of `evidence`
  passive -> active  FeatureCount
  active -> passive  FeatureCounts
  arbiter -> all     ArbiterKey
each batch of rows
  active <-> arbiter ZerosWanted, EncryptedZeros      only with weights
  passive -> active  EncryptedFeatures                its own
  active -> passive  EncryptedFeatures                every other party's
  active <-> arbiter BatchDone, BatchSaved            so that all checkpoints keep in step
a product            GradientShares from each passive party, MaskedGradients to the arbiter,
                     and OpenedGradient from it to each data party
first a product, then each step
  passive -> active  GradientSize
  active -> passive  NextDirection, or SolverDone     then a product
  passive -> active  Curvature
  active -> passive  StepLength
at the end
  passive -> active  PartialScores                    of the calibration rows
  active -> passive  ScoreScale
  passive -> active  PartialScores, TotalImportance   the first of the validation rows
"""

import math

import numpy as np

from parties.algorithm import Trained
from parties.alignment import align_active
from parties.context import Context
from parties.holdout import held_out_rows
from parties.linear import summary
from parties.linear.cross import CrossProducts, begin, gram_matrix
from parties.linear.evidence import check_job, design_active
from parties.linear.features import Design
from parties.linear.model import ActiveShare, partial_scores
from parties.linear.parameters import LinearParameters
from parties.linear.plan import Plan
from parties.linear.problem import Problem
from parties.linear.scoring import partner_scores, score
from parties.linear.solver import Descent, inverse
from parties.resume import lead_resume
from parties.table import Table
from protocol.channel import pack_flags
from protocol.errors import ProtocolError
from protocol.messages import linear as messages
from protocol.paillier import products

_FEW_ROWS = 10


def train(table: Table, parameters: LinearParameters, context: Context) -> Trained:
    partners, arbiter = context.peers("passive"), context.peer("arbiter")
    progress = context.progress
    check_job(table, parameters, context)
    table = table.take(align_active(table, context))
    held_out = held_out_rows(table, parameters.validation_fraction, parameters.seed)
    training, validation = table.take(~held_out), table.take(held_out)
    problem = Problem.of(training, parameters)
    progress.note(problem.target.describe())
    problem.target.encode(validation.labelled())  # refuses a class that training lacks

    step = lead_resume(context)
    begin(context, step, len(validation) + int(problem.calibrating.sum()))
    flags = pack_flags(held_out), pack_flags(problem.calibrating)
    for channel in partners:
        channel.send(messages.FittingRows(*flags, problem.weights is not None, problem.penalty))
    design, information_values = design_active(training, problem, parameters, context)
    plan = _agree_on_plan(design, problem, context)

    with progress.phase("cross products"):
        cross = CrossProducts(plan, design.width + 2, parameters.key_bits, context)

        def own(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            """Our features, then a 1 for the intercept, then the goal; and the rows' weights."""
            goal = problem.goal[batch]
            columns = [design.features(training.take(batch)), np.ones(len(goal)), goal]
            return cross.fixed_point(np.column_stack(columns)), problem.fixed_weights(batch)

        for number, batch in enumerate(cross.batches_after(step), step + 1):
            _exchange_rows(*own(batch), cross, context)
            arbiter.send(messages.BatchDone(number))
            arbiter.require(arbiter.receive(messages.BatchSaved).number == number, "another batch")

    with progress.phase("solving"):
        gram = gram_matrix(map(own, cross.batches))
        penalty = np.append(np.full(design.width, problem.penalty), 0)
        solution, course = _solve(gram, penalty, cross, parameters, context)
        alone = inverse(gram[:-1, :-1] + np.diag(penalty)) @ gram[:-1, -1]

    with progress.phase("scoring"):
        sample = training.take(problem.calibrating)

        def in_label_units(w: np.ndarray, others: np.ndarray | float) -> tuple[ActiveShare, float]:
            scores = partial_scores(design.effects(w[:-1]), sample) + w[-1] + others
            factor, offset = problem.line(scores)
            effects = design.effects(factor * w[:-1])
            return ActiveShare(effects, float(factor * w[-1] + offset), problem.target), factor

        others = partner_scores(partners, len(sample))
        share, factor = in_label_units(solution, others)
        for channel in partners:
            channel.send(messages.ScoreScale(factor))
        margins = summary.Margins(
            sample=score(share, sample, [])[:, 0] + factor * others,
            validation=score(share, validation, partners),
            alone=score(in_label_units(alone, 0.0)[0], validation, []),
        )
        worth = {c.peer: c.receive(messages.TotalImportance).value for c in partners}

    fitted = summary.Fitted(design, factor * solution[:-1], share.bias, information_values)
    told = summary.of_party(fitted, training, validation, parameters)
    told = summary.for_active(told, problem, course, margins, training, validation, worth)
    return Trained(share, told)


def _agree_on_plan(design: Design, problem: Problem, context: Context) -> Plan:
    widths = {context.name: design.width + 1}
    for channel in context.peers("passive"):
        widths[channel.peer] = channel.receive(messages.FeatureCount).width
    plan = Plan(len(problem.y), widths, problem.weights is not None)
    counted = problem.y[problem.counting]
    plan.require_enough(len(counted))
    if problem.target.classes:
        rarer = min(np.count_nonzero(counted), np.count_nonzero(counted == 0))
        if rarer < max(_FEW_ROWS, *list(widths.values())[1:]):
            context.progress.warn(
                f"the rarer class has only {rarer:,} training rows: "
                "from its gradient, a partner may be able to tell which they are"
            )
    for channel in context.peers("passive"):
        channel.send(messages.FeatureCounts(list(widths.values())))
    return plan


def _exchange_rows(
    own: np.ndarray, weights: np.ndarray | None, cross: CrossProducts, context: Context
) -> None:
    """One batch. Every ciphertext that leaves holds features times their row's weight."""
    partners, arbiter = context.peers("passive"), context.peer("arbiter")
    counts = {channel.peer: len(own) * cross.sizes[channel.peer] for channel in partners}
    features = own[:, :-1]  # the goal stays here
    if weights is not None:
        features = features.astype(object) * weights[:, None].astype(object)
        for count in filter(None, counts.values()):
            in_all = cross.plan.rows * sum(cross.sizes[name] for name in counts)
            arbiter.send(messages.ZerosWanted(count, in_all))
    ciphertexts, terms = {context.name: cross.encrypt(features)}, []
    for channel in partners:
        count = counts[channel.peer]
        words, its_terms = cross.read(channel, messages.EncryptedFeatures, count)
        if weights is not None and count:
            zeros, _ = cross.read(arbiter, messages.EncryptedZeros, count)
            words = cross.scale_rows(words, weights, zeros)
            its_terms = cross.to_terms(words)
        ciphertexts[channel.peer] = words
        terms.append(its_terms)
    for channel in partners:
        for source in cross.plan.sources(channel.peer):
            channel.send(messages.EncryptedFeatures(ciphertexts[source].tobytes()))
    cross.add_rows(terms, own)


def _solve(
    gram: np.ndarray,
    penalty: np.ndarray,
    cross: CrossProducts,
    parameters: LinearParameters,
    context: Context,
) -> tuple[np.ndarray, summary.Course]:
    """Our coefficients, the intercept last. `gram` has one more row and column, for the goal."""
    partners = context.peers("passive")

    def multiply(direction: np.ndarray) -> np.ndarray:
        """Our entries of the joint Gram matrix times all parties' directions."""
        shares = [cross.times(direction)]
        for channel in partners:
            shares.append(cross.read(channel, messages.GradientShares, len(shares[0]))[1])
        parts, mask = cross.seal(products.add(cross.key, *shares))
        context.peer("arbiter").send(messages.MaskedGradients([p.tobytes() for p in parts]))
        return cross.unmask(mask) + gram[:-1] @ direction

    def gradient_size() -> float:
        return descent.gradient_size + sum(c.receive(messages.GradientSize).value for c in partners)

    goal_only = np.append(np.zeros(len(penalty)), 1)
    descent = Descent(gram[:-1, :-1], penalty, multiply(goal_only))
    size, momentum, loss = gradient_size(), 0.0, float(gram[-1, -1])
    course = summary.Course()
    while size > parameters.tol**2 and (steps := len(course.losses)) < parameters.max_iter:
        likely = cross.plan.likely_steps(parameters.max_iter, steps)
        context.progress.step("step", steps, likely, {})
        for channel in partners:
            channel.send(messages.NextDirection(momentum))
        curvature = descent.curvature(multiply(np.append(descent.turn(momentum), 0)))
        curvature += sum(channel.receive(messages.Curvature).value for channel in partners)
        if size**2 > curvature * (loss + 1e-6) + 1e-20:  # the loss would fall below zero
            names = [channel.peer for channel in partners]
            raise ProtocolError(f"{' or '.join(names)} sent an impossible step", names[0])
        length = size / curvature if curvature > 0 else 0.0
        for channel in partners:
            channel.send(messages.StepLength(length))
        descent.advance(length)
        loss, last, size = loss - length * size, size, gradient_size()
        momentum = size / last
        course.losses.append(loss)
        course.gradients.append(math.sqrt(size))

    course.converged = size <= parameters.tol**2
    for channel in context.channels.values():
        channel.send(messages.SolverDone(course.converged))
    summary.announce_end(len(course.losses), course.converged, context.progress)
    return descent.coefficients, course
