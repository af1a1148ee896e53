"""The parameters of horizontal learning: one struct for each algorithm."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from parties.core.parameters import Parameters
from parties.trees.parameters import Amount, BoostParameters, CartParameters, Fraction
from protocol.errors import InputError
from protocol.text import key_and_flag

DELTA = 1e-5
_CLIP = 2.0

# How clients agree on an encoding. Trees have these fields too.
Categories = Annotated[
    dict[str, tuple[str, ...]],
    Meta(description="For a column of text, its categories. Clients then propose none."),
]
Classes = Annotated[
    tuple[str, ...], Meta(description="The label's classes. Default: all that clients hold.")
]
MinCategoryCount = Annotated[
    int, Meta(ge=1, description="Fewest rows that a client must hold of a category to propose it.")
]
MinClients = Annotated[
    int, Meta(ge=2, description="Fewest clients in a sum, if that is more than a majority.")
]

Rounds = Annotated[int, Meta(ge=1, le=1_000_000, description="Rounds of averaging.")]
BatchSize = Annotated[int, Meta(ge=0, description="Rows in a step; 0 for all of a client's.")]
OptimizerName = Annotated[
    Literal["sgd", "adam"],
    Meta(
        description="What takes the steps: the server's in fedsgd, and otherwise each "
        "client's, started anew in each round."
    ),
]


class GradientParameters(Parameters, frozen=True, kw_only=True):
    """The parameters that all algorithms which train by gradients share."""

    model: Annotated[
        Literal["linear", "logistic", "svm", "mlp"] | None,
        Meta(
            description="Default: logistic (softmax) for classes, linear for numbers. An mlp uses "
            "ReLU. An svm is linear, and its probabilities are not calibrated."
        ),
    ] = None
    hidden: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=65_536)], ...],
        Meta(description="Units in each hidden layer of an mlp. Default: one layer of 64."),
    ] = ()
    rounds: Rounds = 50
    batch_size: BatchSize = 32
    optimizer: OptimizerName = "sgd"
    learning_rate: Annotated[
        Fraction | None,
        Meta(
            description="Size of each step, which then stays constant. Default: one that falls to "
            "zero over the rounds, with sgd's gradients clipped to a norm of 5."
        ),
    ] = None
    momentum: Annotated[float, Meta(ge=0, lt=1, description="Momentum of sgd.")] = 0.0
    reg_lambda: Annotated[Amount, Meta(description="L2 penalty on the weights.")] = 0.0
    scaling: Annotated[
        Literal["standard", "none"],
        Meta(description="Standardise numbers by their pooled mean and deviation, or not."),
    ] = "standard"
    categories: Categories = msgspec.field(default_factory=dict)
    classes: Classes = ()
    min_category_count: MinCategoryCount = 5
    client_fraction: Annotated[Fraction, Meta(description="Fraction of the clients a round.")] = 1.0
    round_deadline: Annotated[
        Annotated[float, Meta(gt=0, le=1e6)] | None,
        Meta(
            description="Seconds after which a round goes on without the slow clients. They stop "
            "computing at 80% of it, and only fedprox counts their partial work."
        ),
    ] = None
    min_clients: MinClients = 2
    insecure_plain_sums: Annotated[
        bool, Meta(description="Turn secure aggregation off: the server sees each client's update.")
    ] = False
    aggregate: Annotated[
        Literal["mean", "median", "trimmed-mean", "krum"],
        Meta(
            description="How updates are combined. All but mean need --insecure-plain-sums, "
            "ignore row counts, and skip a round unless it has over twice --faulty-clients "
            "updates."
        ),
    ] = "mean"
    faulty_clients: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="Wrong updates a round that --aggregate withstands. Default: a fifth."),
    ] = None
    dp_epsilon: Annotated[
        Annotated[float, Meta(ge=0.01, le=1000)] | None,
        Meta(description="Differential privacy for each row: the most epsilon that a run spends."),
    ] = None
    dp_delta: Annotated[
        float, Meta(ge=1e-12, le=0.01, description="The delta that goes with --dp-epsilon.")
    ] = DELTA
    dp_clip: Annotated[
        float, Meta(ge=1e-6, le=1e6, description="Under --dp-epsilon, a row's longest gradient.")
    ] = _CLIP
    dp_scales: Annotated[
        dict[str, tuple[Annotated[float, Meta(ge=-1e30, le=1e30)], ...]],
        Meta(description="For a column of numbers, a public mean and deviation: age=40,13."),
    ] = msgspec.field(default_factory=dict)
    evaluate_attacks: Annotated[
        bool, Meta(description="Also measure the final model under FGSM, PGD and an affine shift.")
    ] = False
    epsilon: Annotated[
        Amount | None,
        Meta(
            description="Most that FGSM and PGD may change a scaled input. It is unrelated to "
            "--dp-epsilon. Default: 0.1."
        ),
    ] = None
    max_matrix_shift: Annotated[
        Amount, Meta(description="Bound on the norm of L - I in the affine attack Lx + d.")
    ] = 0.2
    max_offset_shift: Annotated[
        Amount, Meta(description="Bound on the norm of d in the affine attack Lx + d.")
    ] = 0.5

    def __post_init__(self) -> None:
        if self.objective not in (None, "binary", "multiclass", "regression"):
            raise InputError(f"only secureboost has the {self.objective} objective")
        if self.hidden and self.model != "mlp":
            raise InputError("hidden layers need the model mlp")
        if self.momentum and self.optimizer != "sgd":
            raise InputError("momentum needs the optimizer sgd")
        if self.insecure_plain_sums and self.min_clients > 2:
            raise InputError("min_clients hides nobody with insecure_plain_sums")
        if self.aggregate != "mean" and not self.insecure_plain_sums:
            raise InputError(
                "aggregate {} shows the server each client's update, so it needs {}",
                self.aggregate,
                key_and_flag("insecure_plain_sums"),
            )
        if self.faulty_clients and self.aggregate == "mean":
            raise InputError("the mean withstands no faulty_clients: choose another aggregate")
        self._check_privacy()

    @property
    def hidden_layers(self) -> tuple[int, ...]:
        return (self.hidden or (64,)) if self.model == "mlp" else ()

    @property
    def attack_radius(self) -> float:
        return 0.1 if self.epsilon is None else self.epsilon

    def in_effect(self) -> dict[str, object]:
        return {"hidden": self.hidden_layers, "epsilon": self.attack_radius}

    def _check_privacy(self) -> None:
        if self.dp_epsilon is None:
            if (self.dp_delta, self.dp_clip, self.dp_scales) != (DELTA, _CLIP, {}):
                raise InputError("dp_delta, dp_clip and dp_scales do nothing without dp_epsilon")
        elif self.evaluate_attacks or getattr(self, "adversarial", None):
            raise InputError("dp_epsilon does not cover adversarial or evaluate_attacks")
        for column, scale in self.dp_scales.items():
            if len(scale) != 2 or scale[1] <= 0:
                raise InputError(f"dp_scales needs a mean and a deviation above 0 for {column!r}")


class FedSGDParameters(GradientParameters, frozen=True, kw_only=True):
    """The parameters of FedSGD, whose defaults suit one full-batch step a round."""

    rounds: Rounds = 200
    batch_size: BatchSize = 0
    optimizer: OptimizerName = "adam"


class LocalParameters(GradientParameters, frozen=True, kw_only=True):
    """The parameters of the algorithms whose clients take several steps a round."""

    local_epochs: Annotated[
        int, Meta(ge=1, le=100_000, description="A client's passes over its rows in a round.")
    ] = 1
    server_optimizer: Annotated[
        Literal["sgd", "momentum", "adam", "yogi"],
        Meta(
            description="How the server applies the combined update u (Reddi et al., 2021). sgd "
            "adds rate * u, momentum adds rate * m for m = momentum * m + u, and adam and yogi "
            "are Flower's, with beta_2 = 0.99 and tau = 0.001."
        ),
    ] = "sgd"
    server_learning_rate: Annotated[
        Annotated[float, Meta(gt=0, le=100)] | None,
        Meta(
            description="Size of the server's steps. Default: 1, but for adam and yogi 0.1 with a "
            "linear model and 0.01 with any other."
        ),
    ] = None
    server_momentum: Annotated[
        float, Meta(ge=0, lt=1, description="Of the server optimizers momentum, adam and yogi.")
    ] = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.server_momentum != 0.9 and self.server_optimizer == "sgd":
            raise InputError("server_momentum needs the server_optimizer momentum, adam or yogi")


class FedAvgParameters(LocalParameters, frozen=True, kw_only=True):
    """The parameters of FedAvg."""

    adversarial: Annotated[
        Literal["fgsm", "pgd"] | None, Meta(description="Train on inputs under this attack.")
    ] = None


class FedProxParameters(FedAvgParameters, frozen=True, kw_only=True):
    """The parameters of FedProx."""

    mu: Annotated[
        Amount,
        Meta(
            description="Pull of a client's weights to the server's: its loss gains mu / 2 times "
            "their squared distance."
        ),
    ] = 0.01


class FedRobustParameters(LocalParameters, frozen=True, kw_only=True):
    """The parameters of FedRobust."""

    shift_penalty: Annotated[
        float,
        Meta(
            gt=0,
            le=1e12,
            description="Lambda: a client's affine shift Lx + d costs lambda times the squared "
            "norms of L - I and d.",
        ),
    ] = 0.5
    ascent_rate: Annotated[
        Annotated[float, Meta(gt=0, le=1e12)] | None,
        Meta(description="Size of each step of a client's shift. Default: 1 / (4 lambda)."),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dp_epsilon is not None:
            raise InputError("dp_epsilon does not cover fedrobust, whose shifts depend on all rows")
        if self.ascent_rate and self.ascent_rate * self.shift_penalty >= 1:
            raise InputError("ascent_rate times shift_penalty must be below 1, or shifts diverge")


class HorizontalBoostParameters(BoostParameters, frozen=True, kw_only=True):
    """The parameters of boosted trees in a job with clients."""

    categories: Categories = msgspec.field(default_factory=dict)
    classes: Classes = ()
    min_category_count: MinCategoryCount = 5

    def __post_init__(self) -> None:
        if self.objective == "cox":
            raise InputError("cox compares each row with all others, so it is not for clients")
        if "custom" in (self.objective, self.eval_metric):
            raise InputError("a Python function as objective or metric is not for clients")


class HorizontalCartParameters(CartParameters, frozen=True, kw_only=True):
    """The parameters of a single CART tree in a job with clients."""

    categories: Categories = msgspec.field(default_factory=dict)
    classes: Classes = ()
    min_category_count: MinCategoryCount = 5


HorizontalTreeParameters = HorizontalBoostParameters | HorizontalCartParameters
HorizontalParameters = GradientParameters | HorizontalTreeParameters
