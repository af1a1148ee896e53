"""What training costs a party, measured for its summary."""

import time
from collections import defaultdict

import msgspec

from parties.algorithm import Summary
from parties.core.context import Progress
from protocol.text import Text
from vfl import system
from vfl.store.summary import RunSummary, StepTime


class Stopwatch(Progress):
    """A `Progress` that records the times of phases and steps, and passes all on to `shown`."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown
        self._wall = time.perf_counter()
        self._cpu = time.process_time()
        self._phases: dict[str, float] = defaultdict(float)
        self._steps: list[StepTime] = []

    def note(self, text: str | Text) -> None:
        self._shown.note(text)

    def warn(self, text: str | Text) -> None:
        self._shown.warn(text)

    def step(self, unit: str, done: int, total: int, metrics: dict[str, float]) -> None:
        self._steps.append(StepTime(unit, done, *self._elapsed()))
        self._shown.step(unit, done, total, metrics)

    def timed(self, phase: str, seconds: float) -> None:
        self._phases[phase] += seconds

    def steps_reached(self) -> int:
        """How many steps have been done, each counted once however often it was repeated."""
        return len({(step.unit, step.done) for step in self._steps})

    def added_to(self, summary: Summary) -> RunSummary:
        """Return a role's `summary` with the times and the peak memory so far."""
        wall, cpu = self._elapsed()
        return RunSummary(
            **msgspec.structs.asdict(summary),
            phases=dict(self._phases),
            steps=self._steps,
            wall_seconds=wall,
            cpu_seconds=cpu,
            peak_memory_bytes=system.peak_memory(),
        )

    def _elapsed(self) -> tuple[float, float]:
        return time.perf_counter() - self._wall, time.process_time() - self._cpu
