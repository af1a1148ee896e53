"""Platt scaling. Second-order scores rank rows well, but their probabilities are too timid."""

import numpy as np

_STEPS = 100


def calibrate(scores: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
    """The slope and intercept that make log-odds of scores, for 0/1 labels of both classes.

    Labels are softened as Platt does, so the slope is finite even if the scores separate them.
    """
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    positives = np.count_nonzero(y)
    soft = np.where(y > 0, 1 - 1 / (positives + 2), 1 / (len(y) - positives + 2))
    scale = np.abs(scores).max() or 1.0
    design = np.column_stack([scores / scale, np.ones(len(y))])

    def loss(line: np.ndarray) -> float:
        margins = design @ line
        return weights @ (np.logaddexp(0, margins) - soft * margins)

    line = np.zeros(2)
    for _ in range(_STEPS):
        p = np.exp(-np.logaddexp(0, -design @ line))
        hessian = design.T * (weights * p * (1 - p)) @ design
        step = np.linalg.lstsq(hessian, design.T @ (weights * (soft - p)))[0]
        before = loss(line)
        while loss(line + step) > before:
            step /= 2
        line += step
        if loss(line) == before:
            break
    return float(line[0] / scale), float(line[1])
