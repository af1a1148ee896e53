"""XGBoost's names of parameters, and the values that only Python callers can give."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from protocol.errors import InputError
from vfl.config.algorithms import our_spelling

NAMES = {
    "n_estimators": "trees",
    "max_depth": "depth",
    "max_bin": "bins",
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "random_state": "seed",
}
XGBoostObjective = Literal[
    "binary:logistic",
    "multi:softprob",
    "multi:softmax",
    "reg:squarederror",
    "reg:pseudohubererror",
    "count:poisson",
    "reg:gamma",
    "reg:tweedie",
    "survival:cox",
]
MAY_BE_FUNCTIONS = ("objective", "eval_metric")
_PRIVATE = {"n_jobs": "threads", "nthread": "threads", "monotone_constraints": "monotone"}


def with_our_names(parameters: Mapping[str, Any], ours: Collection[str]) -> dict[str, Any]:
    """Replace XGBoost's names by `ours`. An alias whose value is None counts as not given."""
    renamed = {
        name: value for name, value in parameters.items() if name in ours or name not in NAMES
    }
    for alias in (name for name in parameters if name not in ours):
        if alias in _PRIVATE:
            raise InputError(f"{alias} is private here: pass `{_PRIVATE[alias]}` to fit")
        if alias in NAMES and parameters[alias] is not None:
            name = NAMES[alias]
            value = parameters[alias]
            if renamed.setdefault(name, value) != value:
                raise InputError(f"{alias} is another name for {name}: give only one of them")
    return renamed


def with_our_values(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Replace XGBoost's values, such as "binary:logistic" or a function, by those of a job."""
    return {name: _our_value(name, value) for name, value in parameters.items()}


def _our_value(name: str, value: Any) -> Any:
    if name in MAY_BE_FUNCTIONS and callable(value):
        return "custom"
    return our_spelling(name, value)
