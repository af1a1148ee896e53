"""These are the parameters of trees, with XGBoost's or scikit-learn's names and defaults."""

from typing import Annotated, ClassVar, Literal, Self

import msgspec
from msgspec import Meta

from parties.core.parameters import Parameters, TweediePower
from protocol.errors import InputError

Fraction = Annotated[float, Meta(gt=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=1e300)]
Metric = Literal[
    "auc",
    "aucpr",
    "gini",
    "ks",
    "logloss",
    "accuracy",
    "f1",
    "rmse",
    "mae",
    "deviance",
    "concordance",
    "cox_nloglik",
    "custom",
]


class TreeParameters(Parameters, frozen=True, kw_only=True):
    depth: Annotated[int, Meta(ge=1, le=16, description="Most levels of splits in a tree.")] = 5
    bins: Annotated[
        int, Meta(ge=2, le=4096, description="Most bins for a column of numbers or dates.")
    ] = 32
    max_cat_to_onehot: Annotated[
        int, Meta(ge=1, description="With fewer categories than this, split off one at a time.")
    ] = 4
    max_cat_threshold: Annotated[
        int, Meta(ge=2, description="Bound on the categories that one split separates.")
    ] = 64


class BoostParameters(TreeParameters, frozen=True, kw_only=True):
    trees: Annotated[
        int, Meta(ge=1, le=100_000, description="Rounds of boosting; each adds a tree per class.")
    ] = 10
    learning_rate: Annotated[Fraction, Meta(description="Size of each step.")] = 0.3
    reg_lambda: Annotated[Amount, Meta(description="L2 penalty on the weights.")] = 1.0
    reg_alpha: Annotated[Amount, Meta(description="L1 penalty on the weights.")] = 0.0
    gamma: Annotated[Amount, Meta(description="Least gain that a split must bring.")] = 0.0
    min_child_weight: Annotated[Amount, Meta(description="Least hessian sum in a child.")] = 1.0
    max_delta_step: Annotated[
        Amount | None, Meta(description="Cap on a leaf weight. Default: 0.7 for Poisson, or none.")
    ] = None
    subsample: Annotated[Fraction, Meta(description="Fraction of the rows for each tree.")] = 1.0
    colsample_bytree: Annotated[Fraction, Meta(description="Fraction of the columns a tree.")] = 1.0
    colsample_bylevel: Annotated[Fraction, Meta(description="Fraction of those for a level.")] = 1.0
    colsample_bynode: Annotated[Fraction, Meta(description="Fraction of those for a node.")] = 1.0
    scale_pos_weight: Annotated[
        float, Meta(gt=0, le=1e12, description="Weight of the positive class of a binary label.")
    ] = 1.0
    base_score: Annotated[
        float | None, Meta(description="The prediction before any tree. Default: from the labels.")
    ] = None
    huber_slope: Annotated[
        float, Meta(gt=0, le=1e30, description="Where the pseudo-Huber loss turns linear.")
    ] = 1.0
    tweedie_variance_power: TweediePower = 1.5
    eval_metric: Annotated[
        Metric | None,
        Meta(
            description="What early stopping and a search go by. Default: the loss. custom stands "
            "for a Python function."
        ),
    ] = None
    early_stopping_rounds: Annotated[
        int, Meta(ge=0, description="Stop after this many rounds without a better validation.")
    ] = 0

    takes_monotone: ClassVar[bool] = True

    def with_rounds(self, rounds: int) -> Self:
        return msgspec.structs.replace(self, trees=rounds)

    def settled(self, rounds: int) -> Self:
        return msgspec.structs.replace(self, trees=min(rounds, self.trees), early_stopping_rounds=0)


class CartParameters(TreeParameters, frozen=True, kw_only=True):
    min_samples_split: Annotated[int, Meta(ge=2, description="Fewest rows in a split node.")] = 2
    min_samples_leaf: Annotated[int, Meta(ge=1, description="Fewest rows in a leaf.")] = 1
    ccp_alpha: Annotated[Amount, Meta(description="Cost of a leaf in pruning.")] = 0.0

    # What boosting may vary is fixed here: one round, on every row and column.
    trees: ClassVar[int] = 1
    subsample: ClassVar[float] = 1.0
    colsample_bytree: ClassVar[float] = 1.0
    early_stopping_rounds: ClassVar[int] = 0
    eval_metric: ClassVar[None] = None
    takes_monotone: ClassVar[bool] = False

    def with_rounds(self, rounds: int) -> Self:
        return self

    def __post_init__(self) -> None:
        if self.objective not in (None, "binary", "multiclass", "regression"):
            raise InputError(f"cart has no {self.objective} objective: use secureboost")


GrowthParameters = BoostParameters | CartParameters


def check_monotone(parameters: GrowthParameters, monotone: dict[str, int]) -> None:
    if monotone and not parameters.takes_monotone:
        raise InputError("monotone constraints are for secureboost, not for cart")
