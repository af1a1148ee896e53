"""`vfl.tune`, which is `vfl tune` from Python."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from protocol.errors import InputError
from vfl.api import aliases
from vfl.api.model import Model
from vfl.config.algorithms import parameters_for

M = TypeVar("M", bound=Model)


def tune(
    model: M,
    *,
    grid: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Any] | None = None,
    trials: int | None = None,
    folds: int | None = None,
    walk_forward: int | None = None,
    metric: str | None = None,
    patience: int | None = None,
    **fit: Any,
) -> M:
    """Search for the best parameters on one alignment, and return a new model fitted with them.

    model: A vertical model with the parameters that all trials share. It is left as it is.
    grid: Values to try in every combination, as in `{"depth": [2, 3, 4]}`.
    ranges: Ends to draw between, as in `{"subsample": (0.5, 1)}`. With a third item "log", values
        are drawn evenly by ratio.
    trials: How many trials to draw, up to 1,000. Default: the whole grid, or 10 with a range.
    folds: Score each trial on this many folds, and train the winner on all rows.
    walk_forward: In place of folds, score on this many periods of the setting `split_by`, each by a
        model of the periods before it. A row without a date counts as the earliest.
    metric: What ranks the trials. Default: any `eval_metric`, or else one that suits the objective.
    patience: Stop after this many trials in a row without a new best.
    fit: Any further keyword is one of `Model.fit`.

    The result has the winner's parameters, and its `leaderboard()` has a row for each trial.
    """
    if not isinstance(model, Model):
        raise InputError(f"tune takes a model such as vfl.SecureBoost(), not {model!r}")
    if fit.get("clients") is not None:
        raise InputError("a search is for an active party and its partners, not for clients")
    search: dict[str, Any] = {
        "grid": _with_our_names(grid, model),
        "ranges": _with_our_names(ranges, model),
        "trials": trials,
        "folds": folds,
        "walk_forward": walk_forward,
        "metric": metric,
        "patience": patience,
    }
    best = model.__sklearn_clone__()
    best._search = {name: value for name, value in search.items() if value is not None}
    best.fit(**fit)
    del best._search  # a later `fit` trains the winner alone
    manifest = best._folder().manifest()
    winner = parameters_for(manifest.definition, manifest.parameters)
    values = msgspec.structs.asdict(winner)
    # The manifest says only "custom" for a function, which the model keeps.
    return best.set_params(**{name: values[name] for name in values if values[name] != "custom"})


def _with_our_names(space: Any, model: Model) -> Any:
    if not isinstance(space, Mapping):
        return space
    return aliases.with_our_names(space, model.get_params())
