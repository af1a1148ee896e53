"""A model class for each algorithm.

Their constructors take the algorithm's parameters as keywords. `make reference` lists those in
models.pyi, for editors and type checkers.
"""

from vfl.api.model import Model


class SecureBoost(Model, algorithm="secureboost"):
    """Gradient-boosted trees over parties' columns, or over clients' rows.

    Over columns, `objective` may be a function of `(y_true, margins)` that returns gradients and
    hessians, and the model then predicts margins. `eval_metric` may be a function of
    `(y_true, predictions)` that returns a cost; scikit-learn's `..._score` functions, and names
    that start with `auc`, are maximised. With weights, both must take `sample_weight`.
    """


class Cart(Model, algorithm="cart"):
    """One classification or regression tree over parties' columns, or over clients' rows."""


class HeteroLogistic(Model, algorithm="hetero-lr"):
    """Logistic or linear regression over parties' columns, with or without an arbiter.

    With `loss="exact"` it gives standard errors, and `objective` may also be "poisson", "gamma" or
    "tweedie", each with the log link.
    """


class FedSGD(Model, algorithm="fedsgd"):
    """Clients' gradients, averaged at every step."""


class FedAvg(Model, algorithm="fedavg"):
    """Clients take local steps, and their weights are averaged."""


class FedProx(Model, algorithm="fedprox"):
    """FedAvg with a pull towards the server's weights, which keeps stragglers' partial work."""


class FedRobust(Model, algorithm="fedrobust"):
    """FedAvg against the worst affine shift of each client's inputs."""
