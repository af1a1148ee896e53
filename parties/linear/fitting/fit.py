"""The inputs and results that both fits share."""

from dataclasses import dataclass, field, replace

import numpy as np

from parties.core.context import Context
from parties.core.table import Table
from parties.linear.features import Design
from parties.linear.fitting.steps import Convergence, System
from parties.linear.parameters import LinearParameters
from parties.linear.products.cross import CrossProducts, Goal
from parties.linear.products.keys import Keys
from parties.linear.products.plan import Plan, fixed_point, fixed_point_unit
from parties.linear.protection.leverage import Capped
from protocol.errors import ProtocolError


@dataclass(frozen=True)
class Errors:
    """Standard errors of a party's standardised coefficients, NaN where there is none.

    The active party's last one is for the intercept of all parties' columns in their own units.
    """

    values: np.ndarray
    freedom: int | None = None  # of Student's t, for a numeric label


@dataclass(frozen=True)
class Solution:
    """A party's coefficients, with the active party's intercept last.

    Those that are not `free` were dropped.
    """

    coefficients: np.ndarray
    free: np.ndarray
    converged: bool
    history: list[dict[str, float]] = field(default_factory=list)
    errors: Errors | None = None
    margins: np.ndarray | None = None  # of all training rows, if the fit has shown them
    gain: float = 0.0  # at the active party: the goal's variance that least squares explains
    dispersion: float | None = None  # at the active party, where the fit estimates one


@dataclass(frozen=True)
class Fit:
    """One party's features and keys, with all that the parties have agreed on."""

    design: Design
    training: Table
    plan: Plan
    keys: Keys
    parameters: LinearParameters
    context: Context
    capped: Capped | None  # None unless the fit is protected

    @property
    def protected(self) -> bool:
        """Whether the fit takes the steps that `protection` describes."""
        return self.capped is not None

    @property
    def shares_scale(self) -> bool:
        """Whether partners are told the factor from scores to margins.

        It follows from the labels without noise. A scorecard's points need it.
        """
        return not self.protected or self.parameters.woe

    @property
    def makes_rounded_card(self) -> bool:
        return self.protected and self.parameters.woe

    @property
    def leads(self) -> bool:
        return self.context.role == "active"

    @property
    def width(self) -> int:
        return self.plan.widths[self.context.name]

    def features(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows' features, of shape (rows, width).

        The active party's last feature is the intercept's.
        """
        own = self.design.features(self.training.take(rows))
        if self.capped is not None:
            own[~self.capped.kept[rows]] = 0
        return np.column_stack([own, np.ones(len(rows))]) if self.leads else own

    def rounded_features(self) -> np.ndarray:
        """Return the features of all rows, as fixed point has them.

        Work in the clear that must agree with the cross products uses these, since rounding matters
        for a column with far outliers.
        """
        rows = self.plan.rows
        return fixed_point(self.features(np.arange(rows)), rows) * fixed_point_unit(rows)

    def penalties(self, penalty: float) -> np.ndarray:
        """Return each feature's penalty. The intercept has none."""
        return np.where(np.arange(self.width) < self.design.width, penalty, 0.0)

    def cross_products(self, reweighted: bool = False) -> CrossProducts:
        plan = replace(self.plan, weighted=True) if reweighted else self.plan
        return CrossProducts(self.features, plan, self.keys, self.context)

    def system(
        self, cross: CrossProducts, penalty: float, goal: Goal | None, step: int | None = None
    ) -> System:
        """Pass over the rows, and return the linear system. Only the active party has a goal."""
        if goal is None:
            cross.follow(step)
        else:
            cross.lead(goal, step)
        return System(cross, self.penalties(penalty), self.parameters.max_iter, self.context)

    def least_squares(
        self, system: System, right_side: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, Convergence]:
        """Solve the system with all parties. Return our coefficients, and how it converged."""
        progress = self.context.progress
        ceiling = system.cross.goal_size + 1e-6
        solution, convergence = system.solve(
            right_side, free, self.parameters.tol, ceiling, progress=progress
        )
        if convergence.overshot:  # the loss would have fallen below zero
            names = [channel.peer for channel in self.context.peers("passive")]
            raise ProtocolError(f"{' or '.join(names)} sent an impossible step", names[0])
        progress.step("step", convergence.steps, convergence.steps, {})
        return solution, convergence
