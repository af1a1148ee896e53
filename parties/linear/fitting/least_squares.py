"""The fit for a numeric label, and for the second-order loss. Neither shows any row's score."""

import math

import numpy as np

from parties.linear.collinearity import pseudo_inverse
from parties.linear.fitting.fit import Fit, Solution
from parties.linear.fitting.outliers import TypicalSizes
from parties.linear.fitting.signs import drop_reversed
from parties.linear.fitting.steps import Convergence, System
from parties.linear.fitting.uncertainty import follow_errors, lead_errors
from parties.linear.parameters import DEFAULT_MAX_ITER
from parties.linear.problem import Problem
from parties.linear.products.cross import Goal
from protocol.errors import InputError
from protocol.messages.linear import ErrorScale
from protocol.text import Option, Text

_CLOSE_ENOUGH = 1e-4  # a gradient, in units of the label's deviation


def lead(fit: Fit, problem: Problem, step: int) -> tuple[Solution, np.ndarray]:
    """Run the active party's side. Return its solution, and its baseline coefficients.

    The baseline is the fit without partners, and so without noise.
    """
    goal = Goal(problem.noisy_goal, problem.weights)
    system = fit.system(fit.cross_products(), problem.penalty + problem.noise_penalty, goal, step)
    cross = system.cross
    errors = None
    with fit.context.progress.phase("solving"):
        coefficients, free, convergence = _solve(fit, system)
        if fit.parameters.exact:
            freedom = problem.freedom(fit.plan.features)
            variance = max(cross.goal_size - convergence.gain, 0) / freedom
            scale = ErrorScale(problem.scale * math.sqrt(variance), freedom)
            errors = lead_errors(fit, system, free, TypicalSizes.of_ordinary(fit), scale)

    weighted_goal = problem.goal if problem.weights is None else problem.goal * problem.weights
    goal_size = float(np.mean(weighted_goal * problem.goal))
    history = [
        {"train_loss": problem.loss(goal_size - gain), "gradient": gradient}
        for gain, gradient in zip(convergence.gains, convergence.gradients, strict=True)
    ]
    own_goal = sum(weighted_goal[rows] @ fit.features(rows) for rows in cross.batches)
    own_block = cross.own + np.diag(fit.penalties(problem.penalty))
    baseline = pseudo_inverse(own_block) @ own_goal / fit.plan.rows
    return Solution(
        coefficients, free, convergence.converged, history, errors, gain=convergence.gain
    ), baseline


def follow(fit: Fit, penalty: float, step: int) -> Solution:
    """Run a passive party's side, and return its solution."""
    system = fit.system(fit.cross_products(), penalty, None, step)
    with fit.context.progress.phase("solving"):
        coefficients, free, convergence = _solve(fit, system)
        errors = None
        if fit.parameters.exact:
            errors = follow_errors(fit, system, free, TypicalSizes.of_ordinary(fit))
    return Solution(coefficients, free, convergence.converged, errors=errors)


def _solve(fit: Fit, system: System) -> tuple[np.ndarray, np.ndarray, Convergence]:
    right_side = system.right_side(goal=1 if fit.leads else 0)
    free = np.ones(fit.width, bool)
    for _ in range(sum(fit.plan.widths.values())):  # each refit has one feature fewer
        coefficients, convergence = fit.least_squares(system, right_side, free)
        if not drop_reversed(fit, coefficients, free):
            break
    if not convergence.converged:
        _report_unconverged(fit, convergence)
    return coefficients, free, convergence


def _report_unconverged(fit: Fit, convergence: Convergence) -> None:
    """Warn, or refuse a model far from the optimum unless the job asked for few steps."""
    text = Text(
        "not converged after {:,} steps: raise {} or {}",
        convergence.steps,
        Option("max_iter"),
        Option("reg_lambda"),
    )
    cut_short = fit.parameters.max_iter < DEFAULT_MAX_ITER
    if fit.leads and convergence.gradients[-1] > _CLOSE_ENOUGH and not cut_short:
        raise InputError(text)
    fit.context.progress.warn(text)
