"""Changes to the inputs that raise the loss. They act on encoded, scaled inputs."""

import math
from dataclasses import replace

import numpy as np

from parties.horizontal.learner import Learner, Rows
from protocol.errors import InputError

_PGD_STEPS = 10
_SHIFT_STEPS = 40
_MAX_SHIFT_INPUTS = 4096


def fgsm(learner: Learner, weights: np.ndarray, rows: Rows) -> Rows:
    """Goodfellow et al. (2015): move each input by epsilon, the way that raises the loss."""
    step = learner.parameters.epsilon * np.sign(learner.input_gradient(weights, rows))
    return replace(rows, x=rows.x + step)


def pgd(learner: Learner, weights: np.ndarray, rows: Rows) -> Rows:
    """Madry et al. (2018): smaller such steps, staying within epsilon of each input."""
    epsilon, moved = learner.parameters.epsilon, rows
    for _ in range(_PGD_STEPS):
        step = 2.5 * epsilon / _PGD_STEPS * np.sign(learner.input_gradient(weights, moved))
        moved = replace(rows, x=np.clip(moved.x + step, rows.x - epsilon, rows.x + epsilon))
    return moved


def affine(learner: Learner, weights: np.ndarray, rows: Rows) -> Rows:
    """The worst one shift for all the rows that projected gradient ascent finds in the bounds."""
    shift = Shift(rows)
    bounds = (learner.parameters.max_matrix_shift, learner.parameters.max_offset_shift)
    for _ in range(_SHIFT_STEPS):
        gradients = shift.gradients(learner, weights, rows)
        for part, gradient, bound in zip(shift.parts, gradients, bounds, strict=True):
            part += bound / 4 * gradient / (np.linalg.norm(gradient) or 1)
            if (norm := np.linalg.norm(part)) > bound:
                part *= bound / norm
    return shift.apply(rows)


ATTACKS = {"fgsm": fgsm, "pgd": pgd, "affine": affine}


class Shift:
    """x -> L x + d on each row's flattened inputs. `parts` is [L - I, d], at first zero."""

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
        """Of the shifted rows' mean loss, by each of the parts."""
        by_x = learner.input_gradient(weights, self.apply(rows)).reshape(len(rows), -1)
        return [by_x.T @ rows.x.reshape(len(rows), -1), by_x.sum(axis=0)]
