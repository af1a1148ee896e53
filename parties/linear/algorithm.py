"""Hetero-LR's entry in the list of algorithms."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from parties.algorithm import Algorithm, Estimate, Explanation, Trained, Workload
from parties.core.context import Context, Role
from parties.core.limits import Limits
from parties.core.table import Table
from parties.linear import scoring
from parties.linear.model import ActiveShare, PassiveShare, partial_scores
from parties.linear.parameters import LinearParameters
from protocol.transport.channel import Channel


class Linear(Algorithm[LinearParameters]):
    """Generalised linear models across parties, as the rest of the product sees them."""

    def implied(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that other values imply.

        Maximum likelihood has no penalty, and gamma and Tweedie take about twice the passes.
        """
        if values.get("loss") != "exact":
            return {}
        if values.get("objective") in ("gamma", "tweedie"):
            return {"reg_lambda": 0.0, "max_passes": 20}
        return {"reg_lambda": 0.0}

    def excluded(self, parameters: LinearParameters) -> Sequence[str]:
        return parameters.exclude

    def train(
        self, table: Any, parameters: LinearParameters, context: Context, earlier: Any = None
    ) -> Trained:
        from parties.linear import active, arbiter, passive

        if context.role == "arbiter":
            return arbiter.train(table, parameters, context)
        if context.role == "active":
            return active.train(table, parameters, context)
        return passive.train(table, parameters, context)

    def share_type(self, role: Role) -> type[msgspec.Struct] | None:
        if role == "arbiter":
            return None
        return ActiveShare if role == "active" else PassiveShare

    def check(self, table: Table | None, parameters: LinearParameters, context: Context) -> None:
        from parties.linear.columns.selection import check_job

        context.limits.check_key(parameters.key_bits)
        if table is not None:
            check_job(table, parameters, context)

    def widths(self, table: Table, parameters: LinearParameters, limits: Limits) -> list[int]:
        from parties.linear.estimate import feature_counts

        return feature_counts(table, parameters)

    def estimate(self, parameters: LinearParameters, workload: Workload) -> Estimate:
        from parties.linear.estimate import estimate

        return estimate(parameters, workload)

    def scorer(self, share: ActiveShare, context: Context) -> Callable[[Table], np.ndarray]:
        return partial(
            scoring.score, share, partners=context.peers("passive"), observer=context.observer
        )

    def columns(self, share: ActiveShare, margins: np.ndarray) -> dict[str, np.ndarray]:
        columns = super().columns(share, margins)
        if share.points is not None:
            columns["points"] = share.points.of(margins[:, 0])
        return columns

    def score_baseline(self, share: ActiveShare, table: Table) -> np.ndarray | None:
        if share.baseline is None:
            return None
        return share.baseline.bias + partial_scores(share.baseline.effects, table)[:, None]

    def answerer(self, share: PassiveShare, context: Context) -> Callable[[Table], None]:
        return partial(scoring.answer_score, share, context=context)

    def explain(self, share: ActiveShare, table: Table, partners: list[Channel]) -> Explanation:
        return scoring.explain(share, table, partners)

    def answer_explain(self, share: PassiveShare, table: Table, context: Context) -> None:
        scoring.answer_explain(share, table, context)


HETERO_LR = Linear(
    "hetero-lr", "Hetero-LR", LinearParameters, arbiter=True, scorecards=True, takes_offsets=True
)
