"""The active party's labels and weights as a least-squares problem of unit size."""

import math
from dataclasses import dataclass, replace

import numpy as np

from parties.core.calibration import platt
from parties.core.labels import Target, row_weights
from parties.core.table import Table
from parties.linear.families import family_of
from parties.linear.features import mean_and_spread, root_mean_square
from parties.linear.likelihood import Likelihood
from parties.linear.parameters import EXACT_DISCLOSES, LinearParameters
from protocol.errors import InputError
from protocol.messages.linear import MAX_PENALTY
from protocol.text import Option


@dataclass(frozen=True)
class Noise:
    """The noise that is added to the goal before partners get anything that follows from it."""

    values: np.ndarray  # secret
    deviation: float
    penalty: float  # on top of the job's


@dataclass(frozen=True)
class Problem:
    """The least-squares problem that the parties solve, as the active party knows it.

    They minimise the weighted mean of (score - goal)^2, plus `penalty` times the squared
    coefficients. Uncalibrated, the margin is then centre + scale * score + class_shift, plus
    the row's offset.

    With a `likelihood`, the solution is only the first direction of the passes that maximise it.
    They start from scores that all equal `centre`.
    """

    target: Target
    y: np.ndarray
    weights: np.ndarray | None  # of mean 1
    mean_weight: float  # as the user gave them
    goal: np.ndarray
    penalty: float
    centre: float
    scale: float
    calibrating: np.ndarray  # True for the rows that calibrate
    class_shift: float = 0.0
    noise: Noise | None = None
    likelihood: Likelihood | None = None

    @classmethod
    def of(cls, table: Table, parameters: LinearParameters, protected: bool) -> "Problem":
        """Build the problem from the training rows' labels and weights.

        Class weights are the labels in another form, so a `protected` fit goes without them. They
        then shift its log-odds, which is what they do to a model that fits.
        """
        check_offsets(table, parameters)  # again: the shared rows may have only two labels
        target = Target.infer(table.labelled(), parameters.objective)
        target = target.with_tweedie_power(parameters.tweedie_variance_power)
        if target.objective == "multiclass":
            raise InputError(
                "label {!r} has {} classes, and hetero-lr takes two: use secureboost, or pass {} "
                "for amounts",
                target.label,
                len(target.classes),
                Option("objective", "regression"),
            )
        y = target.encode(table.labelled())
        binary = target.objective == "binary"
        weights = row_weights(table, target)
        if weights is not None and (not weights.any() or (binary and not np.ptp(y[weights > 0]))):
            raise InputError("the rows to train on need weights above 0, in every class")
        if parameters.log_linked and weights is not None and not y[weights > 0].any():
            raise InputError(f"label {target.label!r} is 0 in every row of weight above 0")
        class_shift = 0.0
        if protected and table.labelled().class_weights is not None:
            class_shift = _log_odds(y, weights) - _log_odds(y, table.weights)
            weights = table.weights
        average = 1.0
        if weights is not None:
            average = mean_and_spread(weights)[0]
            weights = weights / average if np.ptp(weights) else None
        # The second-order logistic loss is an eighth of the squared distance from +-2, and its
        # penalty is half the squared norm, as in scikit-learn. A fixed scale hides the base rate.
        offsets = np.zeros(len(y)) if table.offsets is None else table.offsets
        wanted = 4 * y - 2 if binary else y - offsets
        centre = float(np.average(wanted, weights=weights))
        spread = math.hypot(mean_and_spread(wanted)[1], wanted.mean() - centre)
        scale = 4.0 if binary else spread or 1.0
        penalty = min((4 if binary else 1) * parameters.reg_lambda / average / len(y), MAX_PENALTY)
        sample = parameters.max_calibration_rows if binary else 0
        # Partners see which rows calibrate, so labels have no say in that.
        calibrating = np.random.default_rng(parameters.seed).permutation(len(y)) < sample
        problem = cls(
            target=target,
            y=y,
            weights=weights,
            mean_weight=average,
            goal=(wanted - centre) / scale,
            penalty=penalty,
            centre=centre,
            scale=scale,
            calibrating=calibrating,
            class_shift=class_shift,
        )
        if sample and len(np.unique(y[calibrating & problem.counting])) < 2:
            raise InputError(
                "the {:,} rows drawn for calibration are all of one class: raise {}, or pass {}",
                sample,
                Option("calibration_rows"),
                Option("calibrate", False),
            )
        if parameters.by_passes(binary):
            return problem._with_likelihood(offsets, parameters.reg_lambda)
        return problem

    def _with_likelihood(self, offsets: np.ndarray, reg_lambda: float) -> "Problem":
        """Return the problem whose goal is the residuals of a model without features."""
        rows = len(self.y)
        weights = np.ones(rows) if self.weights is None else self.weights
        likelihood = Likelihood(family_of(self.target), self.y, weights, offsets)
        margins = np.where(self.counting, likelihood.start + offsets, likelihood.start)
        residuals = likelihood.family.derivatives(self.y, margins).residuals
        problem = replace(self, goal=residuals, centre=likelihood.start, likelihood=likelihood)
        if self.target.classes:  # its residuals are of unit size already
            return problem
        goal = residuals / (root_mean_square(residuals) or 1.0)
        penalty = min(reg_lambda / self.total_weight / likelihood.unit, MAX_PENALTY)
        return replace(problem, goal=goal, penalty=penalty)

    @property
    def total_weight(self) -> float:
        return self.mean_weight * len(self.y)

    @property
    def noisy_goal(self) -> np.ndarray:
        return self.goal if self.noise is None else self.goal + self.noise.values

    @property
    def noise_penalty(self) -> float:
        return 0.0 if self.noise is None else self.noise.penalty

    @property
    def counting(self) -> np.ndarray:
        """True for the rows with a weight above 0."""
        return np.full(len(self.y), True) if self.weights is None else self.weights > 0

    def freedom(self, features: int) -> int:
        """Return the residual degrees of freedom, for so many features and the intercept."""
        return int(self.counting.sum()) - features - 1

    def line(self, scores: np.ndarray) -> tuple[float, float]:
        """Return the factor and intercept that turn scores into margins.

        `scores` are those of the calibration rows, if there are any.
        """
        if not len(scores):
            return self.scale, self.centre + self.class_shift
        weights = None if self.weights is None else self.weights[self.calibrating]
        # Second-order scores rank rows well, but their probabilities are too timid.
        slope, intercept = platt(scores, self.y[self.calibrating], weights)
        return slope, intercept + self.class_shift

    def loss(self, unit_loss: float) -> float:
        """Return the penalised loss per row: second-order log-loss, or squared error."""
        squared = self.scale * self.scale * max(unit_loss, 0)
        return math.log(2) - 1 / 2 + squared / 8 if self.target.classes else squared


def check_offsets(table: Table, parameters: LinearParameters) -> None:
    """Refuse offsets that the job's fit cannot take."""
    if table.offsets is None:
        return
    if parameters.woe:
        raise InputError(
            "a scorecard's points have no place for an offset: leave out {} or {}",
            Option("offset"),
            Option("woe", True),
        )
    if not parameters.exact and Target.infer(table.labelled(), parameters.objective).classes:
        raise InputError(
            "the default logistic fit finds its log-odds only by calibrating, so it cannot add {} "
            "to them. Pass {}, which {}",
            Option("offset"),
            Option("loss", "exact"),
            EXACT_DISCLOSES,
        )


def _log_odds(y: np.ndarray, weights: np.ndarray | None) -> float:
    negative, positive = np.bincount(y.astype(np.intp), weights)
    return math.log(positive) - math.log(negative)
