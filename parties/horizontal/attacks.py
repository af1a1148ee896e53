"""Adversarial attacks, which change the inputs so as to raise the loss.

Each attack takes rows that are already encoded and scaled, and returns the changed rows.

An attack is a search, so the true worst case may be worse than what it finds.
"""

import math
from dataclasses import replace

import numpy as np

from parties.horizontal.learner import Learner, Rows
from protocol.errors import InputError

_PGD_STEPS = 10
_SHIFT_STARTS = 8
_SHIFT_STEPS = 20
_MAX_SHIFT_INPUTS = 4096


def fgsm(learner: Learner, weights: np.ndarray, rows: Rows) -> Rows:
    """Move each input by epsilon in the direction that raises the loss.

    This is the fast gradient sign method of Goodfellow et al. (2015).
    """
    step = learner.parameters.attack_radius * np.sign(learner.input_gradient(weights, rows))
    return replace(rows, x=rows.x + step)


def pgd(learner: Learner, weights: np.ndarray, rows: Rows) -> Rows:
    """Take several smaller FGSM steps, within epsilon of each input (Madry et al., 2018)."""
    epsilon = learner.parameters.attack_radius
    moved = rows
    for _ in range(_PGD_STEPS):
        step = 2.5 * epsilon / _PGD_STEPS * np.sign(learner.input_gradient(weights, moved))
        moved = replace(rows, x=np.clip(moved.x + step, rows.x - epsilon, rows.x + epsilon))
    return moved


def affine(learner: Learner, weights: np.ndarray, rows: Rows) -> Rows:
    """Apply to all rows the worst bounded affine shift that projected gradient ascent finds.

    The loss has many local maxima, so the ascent starts several times: first from no shift, and
    then at random.
    """
    rng = np.random.default_rng(learner.parameters.seed)
    bounds = (learner.parameters.max_matrix_shift, learner.parameters.max_offset_shift)

    def climb(start: int) -> Rows:
        shift = Shift(rows)
        if start:
            # Start in the direction that hurts one row most. For a classifier, that favours
            # one of the wrong classes.
            random_row = rows.take(rng.integers(len(rows), size=1))
            _ascend(shift, shift.gradients(learner, weights, random_row), bounds, 1)
        for _ in range(_SHIFT_STEPS):
            _ascend(shift, shift.gradients(learner, weights, rows), bounds, 0.5)
        return shift.apply(rows)

    def harm(moved: Rows) -> float:
        """Return the expected errors of a classifier, or the absolute errors of a regressor."""
        slopes = learner.loss(learner.margins(weights, moved.x), moved.y)
        return float(moved.weights @ np.abs(slopes).sum(axis=1))

    return max(map(climb, range(_SHIFT_STARTS)), key=harm)


def _ascend(
    shift: "Shift", gradients: list[np.ndarray], bounds: tuple[float, float], stride: float
) -> None:
    """Step each part of the shift by `stride` times its bound, and project it into that bound."""
    for part, gradient, bound in zip(shift.parts, gradients, bounds, strict=True):
        part += stride * bound * gradient / (np.linalg.norm(gradient) or 1)
        if (norm := np.linalg.norm(part)) > bound:
            part *= bound / norm


ATTACKS = {"fgsm": fgsm, "pgd": pgd, "affine": affine}


class Shift:
    """An affine map x -> L x + d of each row's flattened inputs.

    `parts` is [L - I, d]. Both start at zero, and callers change them in place.
    """

    def __init__(self, like: Rows) -> None:
        size = math.prod(like.x.shape[1:])
        if size > _MAX_SHIFT_INPUTS:
            raise InputError(f"an affine shift takes {_MAX_SHIFT_INPUTS:,} inputs, not {size:,}")
        self.parts = [np.zeros((size, size), like.x.dtype), np.zeros(size, like.x.dtype)]

    def apply(self, rows: Rows) -> Rows:
        matrix, offset = self.parts
        flat = rows.x.reshape(len(rows), -1)
        return replace(rows, x=(flat + flat @ matrix.T + offset).reshape(rows.x.shape))

    def gradients(self, learner: Learner, weights: np.ndarray, rows: Rows) -> list[np.ndarray]:
        """Return the gradients of the shifted rows' mean loss with respect to each of `parts`."""
        by_x = learner.input_gradient(weights, self.apply(rows)).reshape(len(rows), -1)
        return [by_x.T @ rows.x.reshape(len(rows), -1), by_x.sum(axis=0)]
