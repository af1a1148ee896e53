"""Callbacks that follow XGBoost's `TrainingCallback` protocol, without a need for XGBoost."""

import sys
from collections.abc import Sequence
from typing import Any, Self

from parties.core.hooks import RoundCall, Verdict
from parties.evaluation.metrics import HIGHER_IS_BETTER
from protocol.errors import InputError

_METHODS = ("before_training", "before_iteration", "after_iteration", "after_training")
_LOG_NAMES = {"train_": "train", "validation_": "validation_0"}  # XGBoost's first `eval_set`


class TrainingState:
    """What a callback gets in place of XGBoost's `Booster`: the rounds so far, and attributes.

    It has no trees, since those are shared among the parties. Rounds count from the start of this
    fit. If a callback sets `best_iteration`, the model keeps the rounds up to that one.
    """

    def __init__(self) -> None:
        self.rounds = 0
        self._attributes: dict[str, str] = {}

    def num_boosted_rounds(self) -> int:
        return self.rounds

    def set_attr(self, **attributes: object) -> None:
        for name, value in attributes.items():
            if value is None:
                self._attributes.pop(name, None)
            else:
                self._attributes[name] = str(value)

    def attr(self, name: str) -> str | None:
        return self._attributes.get(name)

    def attributes(self) -> dict[str, str]:
        return dict(self._attributes)

    @property
    def best_iteration(self) -> int:
        return int(self._attributes["best_iteration"])

    @best_iteration.setter
    def best_iteration(self, number: int) -> None:
        self.set_attr(best_iteration=number)

    @property
    def best_score(self) -> float:
        return float(self._attributes["best_score"])

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    @property
    def best_rounds(self) -> int | None:
        return None if self.attr("best_iteration") is None else self.best_iteration + 1

    def __getitem__(self, rounds: slice) -> Self:
        """Allow the cut of `EarlyStopping(save_best=True)`, which the model has had already."""
        if rounds != slice(self.best_rounds):
            raise InputError("a callback cannot cut the model, but it can set best_iteration")
        return self

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a callback's model has no {name}: it can count rounds and hold attributes, but it "
            "has neither trees nor parameters"
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for a `Booster`, on which `EarlyStopping(save_best=True)` insists."""
        return getattr(sys.modules.get("xgboost"), "Booster", TrainingState)


class Callbacks:
    """The callbacks of one fit. Each sees every round once, even if a lost link repeats some.

    `renamed` maps a metric's name in the history to the one that callbacks know it by.
    """

    def __init__(self, callbacks: Any, renamed: dict[str, str], maximise: bool) -> None:
        is_list = isinstance(callbacks, Sequence)
        if not (is_list and all(map(_is_callback, callbacks))):
            raise InputError(
                "callbacks is a list of objects like xgboost.callback.TrainingCallback, with a "
                "method such as after_iteration(model, epoch, evals_log)"
            )
        self._callbacks = list(callbacks)
        self._renamed = renamed
        self._maximised = HIGHER_IS_BETTER.difference(renamed.values())
        if maximise:
            self._maximised |= set(renamed.values())
        self._state = TrainingState()
        self._log: dict[str, dict[str, list[float]]] = {}
        self._verdicts: list[Verdict] = []

    def __len__(self) -> int:
        return len(self._callbacks)

    def begin(self) -> None:
        for method in self._methods("before_training"):
            method(self._state)
        if self._any_stops("before_iteration", 0):
            raise InputError("a callback stopped training before the first round")

    def after_round(self, call: RoundCall) -> Verdict:
        if call.number == len(self._verdicts):
            self._verdicts.append(self._decide(call))
        return self._verdicts[call.number]

    def end(self) -> None:
        for method in self._methods("after_training"):
            method(self._state)

    def _decide(self, call: RoundCall) -> Verdict:
        self._state.rounds = call.number + 1
        self._record(call)
        self._settle_directions(self._renamed.get(call.watched, call.watched))
        stop = self._any_stops("after_iteration", call.number)
        if not (stop or call.is_last):
            stop = self._any_stops("before_iteration", call.number + 1)
        return Verdict(stop, self._state.best_rounds)

    def _record(self, call: RoundCall) -> None:
        """Add a round to the log. The watched metric comes last, where `EarlyStopping` looks."""
        for prefix, part in _LOG_NAMES.items():
            values = {
                key.removeprefix(prefix): value
                for key, value in call.metrics.items()
                if key.startswith(prefix)
            }
            if call.watched in values:
                watched = values.pop(call.watched)
                name = self._renamed.get(call.watched, call.watched)
                values.pop(name, None)
                values[name] = watched
            for name, value in values.items():
                self._log.setdefault(part, {}).setdefault(name, []).append(value)

    def _settle_directions(self, watched: str) -> None:
        """Tell an `EarlyStopping` that would guess its direction which metrics rise.

        It knows only XGBoost's metrics, and would keep the round with the worst Gini.
        """
        for callback in self._callbacks:
            if getattr(callback, "maximize", False) is None:
                metric = getattr(callback, "metric_name", None) or watched
                callback.maximize = metric in self._maximised

    def _any_stops(self, name: str, number: int) -> bool:
        return any(method(self._state, number, self._log) for method in self._methods(name))

    def _methods(self, name: str) -> list[Any]:
        return [getattr(callback, name) for callback in self._callbacks if hasattr(callback, name)]


def _is_callback(value: object) -> bool:
    return not isinstance(value, type) and any(hasattr(value, name) for name in _METHODS)
