"""The noise that the active party adds to its labels, before it computes anything for a partner.

    passive -> active   LeverageCap
    active -> passive   LabelNoise

The noise follows from a secret key, which lies in the active party's checkpoints so that a resumed
fit goes on with the same draw.

Fits on the same rows and features must share one draw where they can, or a partner could average
the noise away. Fits on other features must not, since the difference of two gradients would then
have no noise left on it. So the key is new for every run, and within a search it follows from the
rows, every party's features and the size of the noise.

For one draw this is Gaussian differential privacy with mu = sqrt(cap) / s, where s is the noise's
deviation relative to the label's size. Over k draws, mu is sqrt(k) times as much.

For a numeric label, that size is the labels' own deviation. It is not sent, but the noise follows
it. If one of n labels lies u deviations from the mean and changes by c, that adds at most about (|c
u| + c^2 / 2) / (s sqrt(n)) to its signal.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import msgspec
import numpy as np

from parties.core.context import Context, Progress
from parties.core.table import Table, numbered
from parties.linear.problem import Noise, Problem
from parties.linear.products import checkpoint
from parties.linear.products.plan import Plan, fixed_point
from parties.linear.protection.leverage import Capped, average_leverage
from protocol.crypto.randomness import Stream
from protocol.messages.linear import LabelNoise, LeverageCap
from protocol.text import Option, Text

# A fit learns its training rows' labels in proportion to their average leverage. Noise of so many
# times that variance keeps the AUC of one fit on labels that are pure noise at about 0.57 or less.
_VARIANCE_PER_LEVERAGE = 16
# Guesses at the variance of the goal that all features explain together. The best penalty against
# the noise is its variance over that of a typical coefficient.
_EXPLAINED_IF_BINARY = 1 / 16
_EXPLAINED_IF_NUMBER = 1 / 2
_LARGE_COST = {"auc": 0.005, "rmse": 0.02}


def lead(
    problem: Problem, capped: Capped, training: Table, plan: Plan, step: int, context: Context
) -> Problem:
    """Return the problem with the noise that the most exposed partner needs, and tell them all."""
    partners = context.peers("passive")
    declared = {channel.peer: channel.receive(LeverageCap) for channel in partners}
    distinct_ids, id_of_row = numbered(training.ids)
    variance = max(
        noise_variance(cap.value, plan.widths[partner], len(distinct_ids))
        for partner, cap in declared.items()
    )
    tags = [_features_tag(capped, training, context), *(cap.tag for cap in declared.values())]
    key = draw_key(problem, tags, variance, context)
    key = checkpoint.keep_noise_key(context, step, key, variance)
    noisy = with_noise(problem, key, variance, plan.features, np.bincount(id_of_row)[id_of_row])
    for channel in partners:
        channel.send(LabelNoise(math.sqrt(variance), noisy.noise_penalty))
    return noisy


def follow(capped: Capped, training: Table, context: Context) -> LabelNoise:
    """Declare this partner's cap, and return what the active party says of the noise."""
    active = context.peer("active")
    active.send(LeverageCap(capped.cap, _features_tag(capped, training, context)))
    return active.receive(LabelNoise)


def noise_variance(declared_cap: float, features: int, ids: int) -> float:
    """Return the variance that hides a label from one partner, relative to the label's own size.

    It is never under the cap that so many features and ids imply, whatever the partner declares.
    """
    return max(declared_cap, min(_VARIANCE_PER_LEVERAGE * average_leverage(features, ids), 1.0))


def draw_key(problem: Problem, tags: list[bytes], variance: float, context: Context) -> bytes:
    """Return the key of a fit's noise. Two fits of a search get one key if all else is equal."""
    return context.secret_for(_digest("label noise", problem.goal.tobytes(), tags, variance))


def with_noise(
    problem: Problem, key: bytes, variance: float, features: int, repeats: np.ndarray | int = 1
) -> Problem:
    """Return the problem with noise on its goal.

    The goal is centred and scaled afresh, so that it follows from the noisy labels alone. `repeats`
    gives, for each row, how many rows have its id. The m labels of an id can change by m together,
    so each gets m times the variance, and their sum m times the deviation.
    """
    rows = len(problem.goal)
    binary = bool(problem.target.classes)
    # In the goal's units, the two classes lie 1 apart.
    label_size = 1.0 if binary else _root_mean_square(problem.goal)
    values = label_size * np.sqrt(variance * repeats) * Stream(key).normal(rows)
    values -= np.average(problem.goal + values, weights=problem.weights)
    goal_size = 1.0
    if not binary:
        goal_size = _root_mean_square(problem.goal + values) or 1.0
    mean_variance = variance * float(np.mean(repeats))
    explained = _EXPLAINED_IF_BINARY if binary else _EXPLAINED_IF_NUMBER
    noise = Noise(
        values=values / goal_size,
        deviation=label_size * math.sqrt(mean_variance) / goal_size,
        penalty=mean_variance * features / explained / rows,
    )
    return replace(
        problem, goal=problem.goal / goal_size, scale=problem.scale * goal_size, noise=noise
    )


def _features_tag(capped: Capped, training: Table, context: Context) -> bytes:
    """Return random bytes that repeat only within a search, for the same rows and features."""
    integers = fixed_point(capped.design.features(training), len(training))
    integers[~capped.kept] = 0
    return context.secret_for(_digest("features", training.ids.tolist(), integers.tobytes()))


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(parts)).digest()


@dataclass(frozen=True)
class Cost:
    """The expected cost of the noise on new rows: a fall in AUC, or a relative rise in RMSE."""

    metric: str
    value: float

    @classmethod
    def expected(cls, problem: Problem, features: int, gain: float) -> "Cost":
        """Estimate the cost from `gain`, the variance of the noisy goal that the fit explains.

        Least squares passes a fraction features / rows of any noise's variance on to the scores.
        That holds for the added noise, and for the labels' own.
        """
        assert problem.noise is not None
        fraction = features / len(problem.goal)
        variance = float(np.average(problem.goal**2, weights=problem.weights))
        added = fraction * problem.noise.deviation**2
        chance = fraction * variance + added
        if not (features and variance):
            return cls("auc" if problem.target.classes else "rmse", 0.0)
        # A signal under its own standard error may be there all the same.
        signal = min(max(gain - chance, chance * math.sqrt(2 / features)), 0.99 * variance)
        own = fraction * (variance - signal)
        if problem.target.classes:
            without = _binormal_auc(signal, own, variance)
            return cls("auc", without - _binormal_auc(signal, own + added, variance))
        return cls("rmse", math.sqrt(1 + added / (variance - signal + own)) - 1)

    def __str__(self) -> str:
        if self.metric == "auc":
            return f"{self.value:.4f} of AUC"
        return f"{self.value:.2%} more RMSE"

    def warn_if_large(self, progress: Progress) -> None:
        if self.value >= _LARGE_COST[self.metric]:
            progress.warn(
                Text(
                    "the noise that hides single labels is expected to cost {}. More rows or fewer "
                    "columns lower that. {} adds none, but it can show partners single labels, and "
                    "this party the values of their columns",
                    self,
                    Option("loss", "exact"),
                )
            )


def _binormal_auc(signal: float, error: float, variance: float) -> float:
    """Return the AUC of scores that are normal within each class.

    The arguments are the variances of the scores' true part, of their error and of the 0/1 label.
    """
    explained = signal**2 / (signal + error) / variance
    separation = math.sqrt(explained / (1 - explained) / variance)
    return NormalDist().cdf(separation / math.sqrt(2))


def _root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(np.mean(values**2))
