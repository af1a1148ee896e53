"""The horizontal algorithms, as the launcher and the simulation see them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any, cast

from parties.algorithm import Algorithm, Trained
from parties.context import Context
from parties.horizontal import learner
from parties.horizontal.client import train_client
from parties.horizontal.learner import GradientShare
from parties.horizontal.server import train_server
from parties.horizontal.strategies import FedAvg, FedProx, FedRobust, FedSGD, Strategy
from parties.horizontal.trees import forest
from parties.horizontal.trees import server as tree_server
from parties.table import Table
from protocol.errors import InputError


@dataclass(frozen=True)
class GradientAlgorithm(Algorithm):
    strategy: type[Strategy] = field(kw_only=True)


def _algorithm(
    strategy: type[Strategy], model: Any = None, local_steps: int | None = None
) -> GradientAlgorithm:
    server = partial(train_server, strategy_class=strategy, model=model)
    client = partial(train_client, strategy_class=strategy, model=model, local_steps=local_steps)
    if learner.is_torch_module(model):
        server, client = (partial(_train_module, role, model) for role in (server, client))
    return GradientAlgorithm(
        train={"server": server, "client": client},
        shares={"server": GradientShare, "client": GradientShare},
        score=lambda share, table, channels: learner.score(share, table, model),
        strategy=strategy,
    )


def _train_module(role: Callable[..., Trained], module: Any, *given: Any, **hooks: Any) -> Trained:
    """Roles work on copies. The user's own module ends with the trained weights."""
    from parties.horizontal.torch_model import load_weights

    trained = role(*given, **hooks)
    load_weights(module, cast(GradientShare, trained.share).vector)
    return trained


FEDSGD = _algorithm(FedSGD)
FEDAVG = _algorithm(FedAvg)
FEDPROX = _algorithm(FedProx)
FEDROBUST = _algorithm(FedRobust)


def _train_tree_client(table: Table, parameters: Any, context: Context) -> Trained:
    from parties.horizontal.trees.client import train_client  # only this role needs numba

    return train_client(table, parameters, context)


HORIZONTAL_SECUREBOOST = HORIZONTAL_CART = Algorithm(
    train={"server": tree_server.train_server, "client": _train_tree_client},
    shares={"server": forest.ForestShare, "client": forest.ForestShare},
    score=forest.score,
)


def customise(
    algorithm: Algorithm, *, model: Any = None, local_steps: int | None = None
) -> Algorithm:
    """The algorithm with one party's private settings: its copy of a model, its steps a round."""
    if model is None and local_steps is None:
        return algorithm
    if not isinstance(algorithm, GradientAlgorithm):
        setting = "local_steps" if model is None else "a model of your own"
        raise InputError(f"{setting} is for fedavg and its kin, not for this algorithm")
    if local_steps is not None:
        if algorithm.strategy is FedSGD:
            raise InputError("fedsgd takes no local steps: use fedavg")
        if not isinstance(local_steps, Integral) or local_steps < 1:
            raise InputError(f"local_steps must be a whole number from 1 up, not {local_steps!r}")
    return _algorithm(algorithm.strategy, model, local_steps)
