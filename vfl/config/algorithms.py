"""The registry of algorithms, from which flags, job files, scoring and reports all start."""

from collections.abc import Mapping
from typing import Any

from parties.algorithm import Algorithm, P
from parties.horizontal import algorithm as horizontal
from parties.linear import algorithm as linear
from parties.secureboost import algorithm as boosting
from protocol.errors import InputError
from protocol.text import key_and_flag
from vfl.config.fields import build, fields_of, refuse_unknown

ALGORITHMS: list[Algorithm[Any]] = [
    boosting.SECUREBOOST,
    boosting.CART,
    linear.HETERO_LR,
    horizontal.FEDSGD,
    horizontal.FEDAVG,
    horizontal.FEDPROX,
    horizontal.FEDROBUST,
    horizontal.HORIZONTAL_SECUREBOOST,
    horizontal.HORIZONTAL_CART,
]
XGBOOST_VALUES = {
    "objective": {
        "binary:logistic": "binary",
        "multi:softprob": "multiclass",
        "multi:softmax": "multiclass",
        "reg:squarederror": "regression",
        "reg:pseudohubererror": "pseudo-huber",
        "count:poisson": "poisson",
        "reg:gamma": "gamma",
        "reg:tweedie": "tweedie",
        "survival:cox": "cox",
    },
    # The least error and the greatest accuracy choose the same round.
    "eval_metric": {
        "mlogloss": "logloss",
        "error": "accuracy",
        "merror": "accuracy",
        "gamma-deviance": "deviance",
        "cox-nloglik": "cox_nloglik",
    },
}


def algorithm_names() -> list[str]:
    return list(dict.fromkeys(algorithm.name for algorithm in ALGORITHMS))


def find_algorithm(name: str, horizontal: bool) -> Algorithm[Any]:
    """Return the horizontal or vertical algorithm with this name, or raise `InputError`."""
    names = algorithm_names()
    if name not in names:
        raise InputError(f"there is no algorithm {name!r}: choose from {', '.join(names)}")
    for algorithm in ALGORITHMS:
        if (algorithm.name, algorithm.horizontal) == (name, horizontal):
            return algorithm
    needs = "an active party and passive parties" if horizontal else "clients"
    raise InputError(f"{name} needs {needs}")


def parameters_for(algorithm: Algorithm[P], values: Mapping[str, Any]) -> P:
    """Build an algorithm's parameters from values that a user typed or any release stored."""
    values = {name: our_spelling(name, value) for name, value in values.items()}
    values = {**algorithm.implied(values), **algorithm.upgrade(values)}
    fields = fields_of(algorithm.parameters)
    for name in values:
        if name not in fields and (users := users_of(name)):
            where = ""
            if algorithm.name in users:
                where = " without clients" if algorithm.horizontal else " with clients"
            raise InputError(
                "{} does not apply to {} here; it is for {}{}",
                key_and_flag(name),
                algorithm.name,
                ", ".join(users),
                where,
            )
    refuse_unknown(values, fields, f"a parameter of {algorithm.name}")
    return build(algorithm.parameters, values)


def our_spelling(name: str, value: Any) -> Any:
    """Translate a parameter's value if it is one of XGBoost's, such as "reg:gamma"."""
    return XGBOOST_VALUES.get(name, {}).get(value, value) if isinstance(value, str) else value


def users_of(parameter: str) -> list[str]:
    """Return the names of the algorithms that have this parameter."""
    names = (
        algorithm.name
        for algorithm in ALGORITHMS
        if parameter in algorithm.parameters.__struct_fields__
    )
    return list(dict.fromkeys(names))
