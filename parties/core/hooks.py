"""The active party's way to call its user's Python functions: an objective, a metric, callbacks.

The functions stay where the user defined them, which may be another process of the same machine.
So a call and its answer are plain data, and no code is ever sent or stored.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
import numpy as np

from protocol.errors import InputError


class HookPlan(msgspec.Struct, frozen=True):
    """Which functions the user has given."""

    objective: bool = False
    metric: str | None = None  # its name in the history
    maximise: bool = False  # whether a higher value of that metric is better
    callbacks: bool = False


class RowsCall(msgspec.Struct, frozen=True, tag=True):
    """A call of a function on some rows. Each array holds float64s, and so does the answer."""

    labels: bytes
    scores: bytes
    weights: bytes | None


class ObjectiveCall(RowsCall, frozen=True):
    """A call for the gradients and then the hessians. The scores are margins."""


class MetricCall(RowsCall, frozen=True):
    """A call for the value of the metric. The scores are outputs, row by row."""


class RoundCall(msgspec.Struct, frozen=True, tag=True):
    """A call of the callbacks after a round. The answer is a `Verdict` in MessagePack.

    A run that resumes first repeats the calls for its earlier rounds.
    """

    number: int  # counted from 0
    metrics: dict[str, float]
    watched: str  # the name of the metric that early stopping would watch
    is_last: bool


class Verdict(msgspec.Struct, frozen=True):
    """What the callbacks have decided after a round."""

    stop: bool
    best_rounds: int | None  # how many rounds to keep so far, if a callback picks the best


Call = ObjectiveCall | MetricCall | RoundCall
Answerer = Callable[[Call], bytes]


def _no_answer(call: Call) -> bytes:
    raise InputError("this job has no Python functions")


@dataclass(frozen=True)
class Hooks:
    """The user's functions, as training calls them. By default there are none."""

    plan: HookPlan = field(default_factory=HookPlan)
    answer: Answerer = _no_answer

    def derivatives(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        """Return each row's gradient and hessian, of shape (rows, 2)."""
        answer = self.answer(ObjectiveCall(*_packed(y, margins, weights)))
        return np.frombuffer(answer).reshape(2, -1).T

    def measure(self, y: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None) -> float:
        answer = self.answer(MetricCall(*_packed(y, outputs, weights)))
        return float(np.frombuffer(answer)[0])

    def after_round(self, call: RoundCall) -> Verdict:
        return msgspec.msgpack.decode(self.answer(call), type=Verdict)

    def without_callbacks(self) -> "Hooks":
        return Hooks(msgspec.structs.replace(self.plan, callbacks=False), self.answer)


NO_HOOKS = Hooks()


def _packed(
    y: np.ndarray, scores: np.ndarray, weights: np.ndarray | None
) -> tuple[bytes, bytes, bytes | None]:
    def pack(values: np.ndarray) -> bytes:
        return np.asarray(values, np.float64).tobytes()

    return pack(y), pack(scores), None if weights is None else pack(weights)
