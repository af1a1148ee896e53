"""The caller's side of `parties.core.hooks`, which runs the functions given to a fit.

Their signatures are those of XGBoost's scikit-learn interface.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, get_args

import msgspec
import numpy as np

from parties.core.context import Progress
from parties.core.hooks import Call, HookPlan, Hooks, MetricCall, ObjectiveCall, RowsCall
from parties.trees.parameters import Metric
from protocol.errors import InputError
from vfl.api.callbacks import Callbacks

_TAKEN_NAMES = (*get_args(Metric), "loss")


class UserFunctions:
    """The objective, the metric and the callbacks of one fit.

    An objective or a metric that is not callable is a built-in one, and is ignored. The functions
    run in this process, wherever the active party does, so they may be closures and keep state.
    """

    def __init__(self, objective: Any, metric: Any, callbacks: Any) -> None:
        self._objective = objective
        self._metric = metric
        self._failure: Exception | None = None
        own_name = name = None
        if callable(metric):
            own_name = getattr(metric, "__name__", "")
            own_name = own_name if own_name.isidentifier() else "metric"  # as for a lambda
            name = f"custom_{own_name}" if own_name in _TAKEN_NAMES else own_name
        maximise = own_name is not None and _is_maximised(metric, own_name)
        renamed = {name: own_name} if name and own_name else {}
        self._callbacks = Callbacks([] if callbacks is None else callbacks, renamed, maximise)
        plan = HookPlan(callable(objective), name, maximise, len(self._callbacks) > 0)
        self.hooks = Hooks(plan, self._answer)

    @contextmanager
    def training(self, progress: Progress) -> Iterator[None]:
        """Surround the fit. If a function raised an exception, it comes out here as itself."""
        plan = self.hooks.plan
        if plan.metric:
            progress.note(f"{plan.metric}: {'higher' if plan.maximise else 'lower'} is better")
        self._callbacks.begin()
        try:
            yield
        except Exception:
            if self._failure is None:
                raise
            raise self._failure from self._failure.__cause__
        self._callbacks.end()

    def _answer(self, call: Call) -> bytes:
        try:
            if isinstance(call, ObjectiveCall):
                return self._derivatives(call).tobytes()
            if isinstance(call, MetricCall):
                return np.float64(self._measure(call)).tobytes()
            return msgspec.msgpack.encode(self._callbacks.after_round(call))
        except Exception as error:
            # The party must not take it for a failure of its own, such as a link to retry, nor
            # write its text to a log.
            self._failure = error
            raise InputError("a Python function of the active party failed") from None

    def _derivatives(self, call: ObjectiveCall) -> np.ndarray:
        rows = len(np.frombuffer(call.labels))
        result = _call(self._objective, "objective", call)
        try:
            gradient, hessian = (np.asarray(part, np.float64).reshape(rows) for part in result)
        except (TypeError, ValueError):
            raise InputError(
                f"the objective must return a gradient and a hessian, each of {rows:,} numbers"
            ) from None
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            raise InputError("the objective returned a gradient or a hessian that is not finite")
        return np.concatenate([gradient, hessian])

    def _measure(self, call: MetricCall) -> float:
        result = _call(self._metric, "eval_metric", call)
        try:
            value = float(result)
        except (TypeError, ValueError):
            kind = type(result).__name__
            raise InputError(f"eval_metric must return one number, not a {kind}") from None
        if not math.isfinite(value):
            raise InputError(f"eval_metric returned {value}, which cannot be compared")
        return value


def _call(function: Callable[..., Any], role: str, call: RowsCall) -> Any:
    """Call `function(y_true, y_pred)` on copies, with `sample_weight` if rows have weights."""
    y = np.frombuffer(call.labels).copy()
    scores = np.frombuffer(call.scores).copy()
    if len(scores) > len(y):
        scores = scores.reshape(len(y), -1)
    if call.weights is None:
        return function(y, scores)
    weights = np.frombuffer(call.weights).copy()
    try:
        inspect.signature(function).bind(y, scores, sample_weight=weights)
    except TypeError:
        raise InputError(f"the rows have weights, so the {role} must take sample_weight") from None
    return function(y, scores, sample_weight=weights)


def _is_maximised(metric: Callable[..., Any], name: str) -> bool:
    """Whether higher is better. As in XGBoost a metric is a cost, unless it is named like AUC.

    scikit-learn's own scores rise too.
    """
    is_from_sklearn = getattr(metric, "__module__", "").startswith("sklearn.")
    return name.startswith("auc") or (is_from_sklearn and name.endswith("_score"))
