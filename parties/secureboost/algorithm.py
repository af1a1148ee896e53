"""This module presents SecureBoost and CART as algorithms that a job can name.

The modules for training are imported only when they are used, so that scoring starts quickly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from parties.algorithm import Algorithm, Contents, Estimate, Explanation, Trained, Workload
from parties.core.context import Context, Role
from parties.core.limits import Limits
from parties.core.table import Table
from parties.histograms import routing
from parties.secureboost import explain
from parties.secureboost.parameters import (
    VerticalBoostParameters,
    VerticalCartParameters,
    VerticalParameters,
)
from parties.secureboost.shares import ActiveShare, PassiveShare
from parties.trees.walk import margins
from protocol.transport.channel import Channel


@dataclass(frozen=True, kw_only=True)
class Trees(Algorithm[VerticalParameters]):
    """The algorithm of vertical trees. With `lone_tree`, its model is a single tree."""

    lone_tree: bool = False

    def excluded(self, parameters: VerticalParameters) -> Sequence[str]:
        return parameters.exclude

    def train(
        self, table: Table, parameters: VerticalParameters, context: Context, earlier: Any = None
    ) -> Trained:
        from parties.secureboost import active, passive

        context.limits.check_scheme(parameters.scheme)
        if context.role == "active":
            return active.train(table, parameters, context, earlier)
        return passive.train(table, parameters, context, earlier)

    def share_type(self, role: Role) -> type[msgspec.Struct]:
        return ActiveShare if role == "active" else PassiveShare

    def contents(self, share: Any, role: Role) -> Contents:
        if role == "passive":
            return Contents(features=share.features, rules=share.rules)
        forest = share.forest
        return Contents(share.target, share.features, forest.rules, forest, self.lone_tree)

    def check(self, table: Any, parameters: VerticalParameters, context: Context) -> None:
        from parties.secureboost.checks import check_job

        context.limits.check_scheme(parameters.scheme)
        check_job(table, parameters, context)

    def widths(self, table: Table, parameters: VerticalParameters, limits: Limits) -> list[int]:
        from parties.secureboost.estimate import bin_counts

        return bin_counts(table, parameters, limits)

    def estimate(self, parameters: VerticalParameters, workload: Workload) -> Estimate:
        from parties.secureboost.estimate import estimate

        return estimate(parameters, workload)

    def scorer(self, share: ActiveShare, context: Context) -> Callable[[Table], np.ndarray]:
        # An open question cannot say whether a rule or its mirrored rule applies.
        nodes = (node for tree in share.forest.trees for node in tree.nodes)
        has_mirrored = any(node.uses_mirrored is not None for node in nodes)
        hidden = has_mirrored or not context.limits.shows_paths
        return routing.router(share.forest, hidden, context)

    def answerer(self, share: PassiveShare, context: Context) -> Callable[[Table], None]:
        return routing.Answerer(share.rule_book, share.max_questions, context)

    def prepare_answerer(self, answerer: routing.Answerer) -> None:
        answerer.prepare()

    def kernel_loader(self, limits: Limits) -> Callable[[], None]:
        if limits.shows_paths:  # which spares the memory that numba takes
            return super().kernel_loader(limits)
        from protocol.crypto import paths

        return paths.load_kernels

    def score_local(self, share: ActiveShare, table: Table) -> np.ndarray | None:
        return None if share.local is None else margins(share.local, table)

    def score_baseline(self, share: ActiveShare, table: Table) -> np.ndarray | None:
        return None if share.baseline is None else margins(share.baseline, table)

    def explain(self, share: ActiveShare, table: Table, partners: list[Channel]) -> Explanation:
        return explain.explain(share.forest, share.features, table, partners)

    def explain_local(self, share: ActiveShare, table: Table) -> Explanation | None:
        return None if share.local is None else explain.explain(share.local, share.features, table)

    def answer_explain(self, share: PassiveShare, table: Table, context: Context) -> None:
        explain.answer(share, table, context)


SECUREBOOST = Trees(
    "secureboost", "SecureBoost", VerticalBoostParameters, takes_offsets=True, extendable=True
)
CART = Trees("cart", "CART", VerticalCartParameters, lone_tree=True)
