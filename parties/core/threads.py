"""A runner that plays all roles of a job as threads of one process, for simulations and tests."""

import itertools
import threading
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from parties.core.budget import Budget
from parties.core.context import Checkpoints, Context, Role, S, talks_to
from protocol.compute.cancellation import CancellationToken
from protocol.compute.workers import Workers
from protocol.errors import LinkError, OutageError, PeerError
from protocol.transport.channel import Channel
from protocol.transport.memory import Tap, join

_KEPT_STEPS = 3


class MemoryCheckpoints:
    """A party's last few checkpoints, kept in memory and encoded as they would be on disk."""

    def __init__(self) -> None:
        self._states: dict[int, bytes] = {}

    def steps(self) -> list[int]:
        return sorted(self._states)

    def save(self, step: int, state: msgspec.Struct) -> None:
        kept_steps = range(step - _KEPT_STEPS + 1, step)
        self._states = {kept: self._states[kept] for kept in kept_steps if kept in self._states}
        self._states[step] = msgspec.msgpack.encode(state)

    def load(self, step: int, kind: type[S]) -> S:
        return msgspec.msgpack.decode(self._states[step], type=kind)


def run_in_threads(
    parts: Mapping[str, tuple[Role, Callable[[Context], Any]]],
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
    tap: Tap | None = None,
) -> dict[str, Any]:
    """Call each party's function with its context, and return the results by party name.

    `parts` gives each party's role and function. `overrides` replaces fields of a party's context,
    such as its limits or checkpoints. If parties fail, this raises the first failure that does not
    merely report another party's.
    """
    roles = {name: role for name, (role, _) in parts.items()}
    cancellations = {name: CancellationToken() for name in parts}
    channels: dict[str, dict[str, Channel]] = {name: {} for name in parts}
    for first, second in itertools.combinations(parts, 2):
        if talks_to(roles[first], roles[second]):
            channels[first][second] = Channel(second, cancellations[first])
            channels[second][first] = Channel(first, cancellations[second])
            join(channels[first][second], channels[second][first], tap)
    results: dict[str, Any] = {}
    failures: list[BaseException] = []

    def run_party(name: str) -> None:
        workers = Workers(cancellation=cancellations[name])
        checkpoints: Checkpoints = MemoryCheckpoints()
        fields = {"checkpoints": checkpoints, "workers": workers, "budget": Budget()}
        context_fields: dict[str, Any] = {**fields, **(overrides or {}).get(name, {})}
        _, function = parts[name]
        failure = None
        try:
            results[name] = function(Context(name, roles, channels[name], **context_fields))
        except BaseException as error:
            failure = error
            failures.append(error)
        workers.close()
        for channel in channels[name].values():
            channel.close(failure)

    threads = [threading.Thread(target=run_party, args=(name,), daemon=True) for name in parts]
    for thread in threads:
        thread.start()
    try:
        for thread in threads:
            while thread.is_alive():
                thread.join(0.2)  # on Windows, Ctrl-C does not end a wait
    except KeyboardInterrupt:
        for name, cancellation in cancellations.items():
            cancellation.cancel(PeerError("interrupted", name))
        raise
    if failures:
        raise min(failures, key=lambda error: type(error) in (PeerError, OutageError, LinkError))
    return results
