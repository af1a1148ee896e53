"""The rounding by which a partner's part of a score leaves as a whole number of steps.

A float has room for the values of several columns, which the active party could work out of it.

Rounding hides a column of many values, unless that column far outweighs the others in the part. It
does not hide a few columns of few values, as on a scorecard.
"""

import numpy as np

_STEPS_PER_DEVIATION = 16
_TAIL = 0.01
_MAX_NARROWING = 8  # by which clipping the tails may shrink the deviation


def step_for(parts: np.ndarray) -> float:
    """Return the step for a model, from the partner's part of each training row's score.

    The tails are clipped, since a few far rows would make the step too coarse to rank the others.
    With sparse columns, though, the tails are all there is, and the step must still round them.
    """
    deviation = float(parts.std())
    low, high = np.quantile(parts, [_TAIL, 1 - _TAIL])
    if low < high:
        deviation = max(float(parts.clip(low, high).std()), deviation / _MAX_NARROWING)
    return deviation / _STEPS_PER_DEVIATION or 1.0


def rounded(parts: np.ndarray, step: float | None) -> np.ndarray:
    """Round the parts to multiples of `step`. Without a step, they stay as they are."""
    if step is None:
        return parts
    return _times(np.rint(parts / step), step)


def rounded_to_total(parts: np.ndarray, total: np.ndarray, step: float | None) -> np.ndarray:
    """Round `parts`, of shape (reasons, rows), so that they add up to the rounded `total`.

    The steps that rounding each to the nearest leaves over go to the parts that it moved most.
    """
    if step is None:
        return parts
    steps = np.rint(parts / step)
    left_over = np.rint(total / step) - steps.sum(axis=0)
    sign = np.sign(left_over)
    moved = sign * (steps - parts / step)
    rank = np.argsort(moved, axis=0, kind="stable").argsort(axis=0)
    return _times(steps + sign * (rank < np.abs(left_over)), step)


def _times(steps: np.ndarray, step: float) -> np.ndarray:
    return steps * step + 0.0  # -0.0 would show on which side of zero a part lay
