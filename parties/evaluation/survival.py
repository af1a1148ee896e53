"""Metrics and derivatives for times to an event, under Cox's proportional hazards.

A label above 0 is the time of an event. Any other is minus the time at which the row was censored.
A row is at risk at every time up to and including its own, which is Breslow's rule for ties.
"""

import math

import numpy as np


def cox_derivatives(y: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the diagonal of the hessian of the negative partial log-likelihood.

    XGBoost's are the same, except that it lets the order of the rows break ties in time.
    """
    hazards = np.exp(margins - margins.max())
    time = _time_ranks(y)
    at_risk = _totals_at_risk(time, hazards)
    events = np.bincount(time, y > 0)
    expected = hazards * np.cumsum(events / at_risk)[time]
    squares = hazards**2 * np.cumsum(events / at_risk**2)[time]
    return expected - (y > 0), np.maximum(expected - squares, 0)


def cox_nloglik(y: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the negative partial log-likelihood for each event. `outputs` are hazard ratios."""
    hazards = np.ravel(outputs)
    weights = np.ones(len(y)) if weights is None else weights
    is_event = (y > 0) & (weights > 0)
    if not is_event.any():
        return math.nan
    time = _time_ranks(y)
    at_risk = _totals_at_risk(time, weights * hazards)[time]
    losses = np.log(at_risk[is_event] / hazards[is_event])
    return float(np.average(losses, weights=weights[is_event]))


def concordance(y: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return Harrell's C: how often an event has a higher hazard than a row that outlasts it.

    A tie in hazard counts as half. A row that is censored at the time of an event outlasts it.
    """
    weights = np.ones(len(y)) if weights is None else weights
    event_weights = weights * (y > 0)
    # A row outlasts exactly the events of a lower stage.
    stage = 2 * _time_ranks(y) + (y <= 0)
    totals = np.bincount(stage, weights)
    pairs = event_weights @ (_totals_at_risk(stage, weights) - totals)[stage]
    if pairs <= 0:
        return math.nan
    risk = np.unique(np.ravel(outputs), return_inverse=True)[1]
    agreeing = event_weights @ _weight_later_and_lower(stage, risk, weights)
    opposing = event_weights @ _weight_later_and_lower(stage, risk.max() - risk, weights)
    return float(0.5 + (agreeing - opposing) / (2 * pairs))


def concordance_gradient(y: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the derivative of Harrell's C, which must be defined, by each row's weight."""
    is_event = y > 0
    event_weights = weights * is_event
    stage = 2 * _time_ranks(y) + ~is_event
    risk = np.unique(np.ravel(outputs), return_inverse=True)[1]
    safety = risk.max() - risk
    # A row is in pairs as the event, with later rows, and as the later row, with earlier events.
    later = _totals_at_risk(stage, weights) - np.bincount(stage, weights)
    events = np.bincount(stage, event_weights)
    pairs = is_event * later[stage] + (events.cumsum() - events)[stage]
    agreeing = is_event * _weight_later_and_lower(stage, risk, weights)
    agreeing += _weight_later_and_lower(-stage, safety, event_weights)
    opposing = is_event * _weight_later_and_lower(stage, safety, weights)
    opposing += _weight_later_and_lower(-stage, risk, event_weights)
    lead = agreeing - opposing
    total = weights @ pairs
    return (lead - pairs * (weights @ lead) / total) / total


def _time_ranks(y: np.ndarray) -> np.ndarray:
    return np.unique(np.abs(y), return_inverse=True)[1]


def _totals_at_risk(time: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return, for each rank of time, the total of the amounts at that time or later."""
    return np.bincount(time, amounts)[::-1].cumsum()[::-1]


def _weight_later_and_lower(stage: np.ndarray, rank: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each row, the weight of the rows that have a later stage and a lower rank.

    Each pair is counted at the highest bit in which its ranks differ, so there is a pass a bit.
    """
    # Within a stage the ranks fall, so no row follows a lower rank of its own stage.
    order = np.lexsort([-rank, -stage])
    result = np.zeros(len(rank))
    for bit in reversed(range(int(rank.max()).bit_length())):
        ranks = rank[order]
        is_high = (ranks >> bit) & 1
        low_weights = weights[order] * (1 - is_high)
        before = low_weights.cumsum() - low_weights
        group = ranks >> (bit + 1)
        group_start = np.searchsorted(group, group)
        result[order] += is_high * (before - before[group_start])
        order = order[np.argsort(ranks >> bit, kind="stable")]
    return result
