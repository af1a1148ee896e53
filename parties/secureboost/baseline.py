"""A baseline repeats a fit without the partners, to show what their columns add."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from parties.core.context import Progress
from parties.core.hooks import Hooks
from parties.core.labels import Target
from parties.core.table import Table
from parties.secureboost.fitting import Fitter
from parties.secureboost.parameters import VerticalParameters
from parties.trees.forest import Forest


class Baseline:
    """The active party's fit of its own columns, on the `training` rows of a joint fit.

    `hooks` and `positions` are as for `Fitter`. Closing it abandons a fit that `start` began.
    """

    def __init__(
        self,
        table: Table,
        target: Target,
        training: np.ndarray,
        hooks: Hooks,
        positions: np.ndarray,
    ) -> None:
        self._table = table
        self._target = target
        self._training = training
        self._hooks = hooks
        self._positions = positions
        self._started: Future[tuple[Forest, np.ndarray]] | None = None
        self._closed = threading.Event()

    def start(self, parameters: VerticalParameters) -> None:
        """Begin on another thread, which uses the time that this party waits for its partners.

        With the user's functions it does nothing: they are called from one thread, and callbacks
        decide the number of rounds only as the joint fit goes.
        """
        plan = self._hooks.plan
        if not (plan.objective or plan.metric or plan.callbacks):
            thread = ThreadPoolExecutor(1, thread_name_prefix="vfl-baseline")
            self._started = thread.submit(self._fit, parameters)
            thread.shutdown(wait=False)

    def result(self, parameters: VerticalParameters) -> tuple[Forest, np.ndarray]:
        """Return the model and every row's outputs. A fit that has begun keeps its parameters."""
        return self._started.result() if self._started else self._fit(parameters)

    def close(self) -> None:
        self._closed.set()

    def _fit(self, parameters: VerticalParameters) -> tuple[Forest, np.ndarray]:
        hooks = self._hooks.without_callbacks()
        fitter = Fitter(
            self._table,
            self._target,
            self._training,
            parameters,
            Progress(),
            hooks,
            self._positions,
        )
        fit = fitter.start()
        for _ in fitter.rounds(fit, with_metrics=False):
            if self._closed.is_set():
                break
        return fit.forest, fitter.outputs(fit)
