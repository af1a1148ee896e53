"""The context of a role: all that it is handed besides its table and its parameters."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

import msgspec
import numpy as np

from parties.core.budget import Budget
from parties.core.hooks import NO_HOOKS, Hooks
from parties.core.limits import Limits
from protocol.compute.workers import Workers
from protocol.text import Text
from protocol.transport.channel import Channel

Role = Literal["active", "passive", "arbiter", "server", "client"]
S = TypeVar("S", bound=msgspec.Struct)


class Checkpoints(Protocol):
    """The store of a party's saved states, by the number of steps done.

    It is empty at the start, unless the run is resumed.
    """

    def steps(self) -> list[int]:
        """Return the steps that can be loaded, in rising order. They are the last few saved."""

    def save(self, step: int, state: msgspec.Struct) -> None:
        """Store `state` atomically, and forget any later step."""

    def load(self, step: int, kind: type[S]) -> S: ...


class Alignments(Protocol):
    """The store of a party's earlier alignments, by the party concerned and a private key.

    The store may forget anything, and the parties then align afresh.
    """

    def load(self, party: str, key: bytes, kind: type[S]) -> S | None: ...

    def save(self, party: str, key: bytes, kept: msgspec.Struct) -> None: ...


class Progress:
    """The sink for what a role tells its own user. This base class discards everything."""

    def note(self, text: str | Text) -> None:
        """Report a fact that is worth a line, such as the size of the overlap."""

    def warn(self, text: str | Text) -> None:
        """Report something that the user may want to change."""

    def step(self, unit: str, done: int, total: int, metrics: dict[str, float]) -> None:
        """Report that `done` of `total` trees, rounds or the like are finished.

        A call with `done` of 0 starts the clock.
        """

    def timed(self, phase: str, seconds: float) -> None:
        """Report that a stretch of `phase` has just ended, and how long it took."""

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Name what the party is doing, for the time per phase. Phases do not nest."""
        start = time.perf_counter()
        yield
        self.timed(name, time.perf_counter() - start)


class RejoinHandler:
    """The means by which a lost peer that is not essential comes back. This one admits none."""

    # Set by the role: tells a peer that starts afresh all that it needs to join in.
    brief: Callable[[Channel], None]

    def readmit(self, peer: str, wait: bool) -> Channel | None:
        """Return the peer's new channel once it has been briefed, or None if it is not back.

        With `wait`, the peer gets whatever time it has left to reconnect.
        """
        return None


@dataclass(frozen=True)
class Context:
    """A party's view of a running job: who takes part, and the services that its role may use."""

    name: str  # this party's
    roles: dict[str, Role]  # of every party, in the job's order
    channels: dict[str, Channel]  # to the parties that this one talks to
    checkpoints: Checkpoints
    workers: Workers
    budget: Budget
    limits: Limits = field(default_factory=Limits)
    progress: Progress = field(default_factory=Progress)
    rejoin: RejoinHandler = field(default_factory=RejoinHandler)
    # If set, a scorer passes it what it learns anyway: a partner, a question and each row's answer.
    observer: Callable[[str, str, np.ndarray], None] | None = None
    alignments: Alignments | None = None  # None if the party keeps none
    aligned: np.ndarray | None = None  # in a search, the shared rows that its one alignment found
    folded: bool = False  # whether other fits train on the rows that this one validates on
    # Gives 32 secret bytes. They are fresh, but a search gives all its fits the same for one topic.
    secret_for: Callable[[bytes], bytes] = lambda topic: secrets.token_bytes(32)
    guesses_labels: bool = False  # `Labels.guessed`, for a server, which has no table
    hooks: Hooks = NO_HOOKS  # the active party's Python functions, for training

    @property
    def role(self) -> Role:
        return self.roles[self.name]

    def peers(self, role: Role) -> list[Channel]:
        """Return the channels to the parties in `role`, in the job's order."""
        return [
            self.channels[name]
            for name, its_role in self.roles.items()
            if its_role == role and name in self.channels
        ]

    def peer(self, role: Role) -> Channel:
        """Return the channel to the only party in `role`."""
        (channel,) = self.peers(role)
        return channel


def talks_to(role: Role, other: Role) -> bool:
    """Whether two roles have a link. Passive parties have none to each other, nor have clients."""
    return role != other
