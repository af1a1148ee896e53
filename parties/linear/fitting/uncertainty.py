"""Standard errors, from the diagonal of the inverse of the loss's second derivatives H.

No party has H. But its inverse's entry for a feature is that feature's entry of the solution to
H w = e, where e is 1 at the feature and 0 elsewhere, so `steps` finds one variance at a time.

    active -> passive   ErrorScale
                        a solution for each feature of each party, and one for the intercept
"""

import math

import numpy as np

from parties.linear.collinearity import pseudo_inverse
from parties.linear.features import Row
from parties.linear.fitting.fit import Errors, Fit
from parties.linear.fitting.outliers import TypicalSizes
from parties.linear.fitting.steps import System
from protocol.messages.linear import ErrorScale
from protocol.text import Option, Text

_UNIT = 2.0**-10  # stands for 1, so that a large variance still fits a direction's fixed point
_TOLERANCE = 1e-4  # a variance is off by about its square
_WIDEST = 1e6  # times an independent feature's variance: past this, a coefficient means nothing
_OFF_PROJECTION = 1e-4  # more than this is no rounding


def lead_errors(
    fit: Fit, system: System, free: np.ndarray, sizes: TypicalSizes, scale: ErrorScale
) -> Errors:
    """Send the partners the scale, and return the active party's standard errors."""
    for channel in fit.context.peers("passive"):
        channel.send(scale)
    return Errors(scale.factor * np.sqrt(_variances(fit, system, free, sizes)), scale.freedom)


def follow_errors(fit: Fit, system: System, free: np.ndarray, sizes: TypicalSizes) -> Errors:
    """Return a passive party's standard errors."""
    scale = fit.context.peer("active").receive(ErrorScale)
    return Errors(scale.factor * np.sqrt(_variances(fit, system, free, sizes)), scale.freedom)


def with_errors(rows: list[Row], errors: np.ndarray, freedom: int | None) -> list[Row]:
    """Add Wald's tests to a table of coefficients, given each row's error in its units."""
    from scipy.special import ndtr, stdtr

    tested = []
    for row, error in zip(rows, errors.tolist(), strict=True):
        test: Row = {"std_error": None, "p_value": None}
        if error > 0:
            below = -abs(float(row["coefficient"] or 0)) / error
            tail = ndtr(below) if freedom is None else stdtr(freedom, below)
            test = {"std_error": error, "p_value": 2 * float(tail)}
        tested.append(row | test)
    return tested


def _variances(fit: Fit, system: System, free: np.ndarray, sizes: TypicalSizes) -> np.ndarray:
    context = fit.context
    design = fit.design
    variances = np.full(fit.width, math.nan)
    projection = _projection(system, free)
    asked = np.abs(projection.diagonal() - 1) < _OFF_PROJECTION
    tolerance = sizes.tightened(_TOLERANCE)
    ceiling = _WIDEST * (_UNIT / sizes.smallest) ** 2
    doubtful = set()
    active_name = next(iter(fit.plan.widths))
    intercept = fit.plan.widths[active_name] - 1
    features = [(party, i) for party, width in fit.plan.widths.items() for i in range(width)]
    features.remove((active_name, intercept))
    for done, (party, feature) in enumerate(features):
        context.progress.step("standard error", done, len(features), {})
        ours = party == context.name and asked[feature]
        right = np.zeros(fit.width)
        if ours:
            # The active party preconditions with the weights, which magnifies a fine feature.
            right[feature] = _UNIT * (sizes.own[feature] if fit.leads else 1)
        solution, convergence = system.solve(right, free, tolerance, ceiling, relative=True)
        if ours and convergence.converged:
            variance = max(solution[feature], 0) / right[feature]
            if variance * sizes.own[feature] ** 2 < _WIDEST:
                variances[feature] = variance
        elif fit.leads and party != context.name and not convergence.converged:
            doubtful.add(f"a column of {party}")
    context.progress.step("standard error", len(features), len(features), {})

    # In the owners' units the intercept is the bias, less each coefficient times mean over spread.
    in_intercept = np.append(-design.means / design.spreads, [1.0] if fit.leads else [])
    _, convergence = system.solve(_UNIT * in_intercept, free, tolerance, relative=True)
    # It is determined even if the bias is not, as when one of our flags separates some labels.
    undetermined = np.linalg.norm((in_intercept @ projection - in_intercept)[free])
    determined = undetermined < _OFF_PROJECTION * np.linalg.norm(in_intercept)
    if fit.leads and convergence.converged and determined:
        variances[intercept] = convergence.gain / _UNIT**2

    lacking = free & np.isnan(variances)
    doubtful |= {repr(name) for name, lacks in zip(design.owners, lacking, strict=False) if lacks}
    if doubtful:
        context.progress.warn(
            Text(
                "no standard error for {}: such a column separates the labels or follows from "
                "other columns, so its coefficient is arbitrary. Leave it out, or set {}",
                ", ".join(sorted(doubtful)),
                Option("reg_lambda"),
            )
        )
    return variances


def _projection(system: System, free: np.ndarray) -> np.ndarray:
    """Return the matrix that keeps, of this party's coefficients, what its own block determines.

    A feature that follows from the party's other ones has less than 1 on the diagonal.
    """
    both_free = np.ix_(free, free)
    block = (system.cross.own + np.diag(system.penalty))[both_free]
    projection = np.zeros((len(free), len(free)))
    projection[both_free] = pseudo_inverse(block) @ block
    return projection
