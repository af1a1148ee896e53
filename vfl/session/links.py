"""One round of connections to a party's peers, from dialling to the last goodbye."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from parties.core.context import Progress
from protocol.compute.cancellation import CancellationToken
from protocol.errors import LinkError, OutageError
from protocol.messages.offer import Offer
from protocol.transport.certificates import Identity, Pins
from protocol.transport.channel import Channel, Observer
from protocol.transport.handshake import SESSION_ID, shake_hands
from protocol.transport.network import LIVENESS_SECONDS, Link, Listener, dial
from vfl.config.file import Job

_TELLING_SECONDS = 8.0  # how long a party that has failed tries to reach the others
_PARTING_SECONDS = 2.0
_REMINDER_SECONDS = 30.0


def open_listener(
    job: Job,
    name: str,
    peers: list[str],
    identity: Identity,
    progress: Progress,
    liveness: float = LIVENESS_SECONDS,
) -> Listener | None:
    """Listen for the peers that dial this party. Returns None if none does."""
    callers = _callers(job, name, peers)
    if not callers:
        return None
    member = job.parties[name]
    address = str(member.listen or member.address)
    return Listener(address, identity, callers, progress.warn, liveness)


def _callers(job: Job, name: str, peers: list[str]) -> dict[str, Pins]:
    return {peer: job.trusted[peer] for peer in peers if job.dials(peer, name)}


@dataclass(frozen=True)
class Connector:
    """A party's means of getting a link to a peer. Whoever opened the listener closes it."""

    job: Job
    name: str
    identity: Identity
    listener: Listener | None
    liveness: float
    observe: Observer  # hears of every message, for the audit log
    accepted: Link | None = None  # the link over which an agent was offered this job

    def link(self, channel: Channel) -> Link:
        job = self.job
        peer = channel.peer
        if self.listener is not None and job.dials(peer, self.name):
            return self.listener.expect(channel)
        address = str(job.parties[peer].address)
        return dial(address, self.name, self.identity, job.trusted[peer], channel, self.liveness)

    def with_certificates(self, job: Job, identity: Identity, peers: list[str]) -> "Connector":
        """Return a connector with this identity and `job`'s pins, which the listener takes too."""
        if self.listener is not None:
            self.listener.use(identity, _callers(job, self.name, peers))
        return replace(self, job=job, identity=identity)


class PendingConnection:
    """A connection to one peer, which a background thread takes through the handshake.

    `ready` is set once the peer is connected and its terms agree. A failure is only recorded here,
    and does not cancel the party's work.
    """

    def __init__(
        self, link: Link, connector: Connector, terms: Mapping[str, object], offer: Offer | None
    ) -> None:
        self.channel = link.channel
        self.link = link
        self._connector = connector
        self._offer = offer
        self.ready = threading.Event()
        self.session_id: str | None = None  # changes when the peer's command is started anew
        self._failure: BaseException | None = None
        threading.Thread(target=self._shake_hands, args=(terms,), daemon=True).start()

    @property
    def failure(self) -> BaseException | None:
        return self.channel.error if self.ready.is_set() else self._failure

    @property
    def state(self) -> str:
        return "it has connected but not yet answered" if self.link.up.is_set() else self.link.state

    def is_outdated(self, current: Connector) -> bool:
        """Whether the certificates have changed since it began, so that it must begin again."""
        if current is self._connector:
            return False
        pins = current.job.trusted[self.channel.peer]
        return not (self.ready.is_set() and self.link.certificate in pins)

    def overdue(self, seconds: float) -> OutageError:
        peer = self.channel.peer
        return OutageError(f"gave up on {peer} after {seconds:g} s: {self.state}", peer)

    def _shake_hands(self, terms: Mapping[str, object]) -> None:
        while not self.link.up.wait(0.1):
            if self.link.down.is_set() and not self.link.up.is_set():
                self._failure = self.channel.error
                return
        try:
            self.session_id = shake_hands(self.channel, terms, self._offer).get(SESSION_ID)
        except (Exception, KeyboardInterrupt) as error:  # the latter, if a service is stopped
            self.channel.close(error)
            self._failure = error
        else:
            self.ready.set()


class Links:
    """The connections to all of a party's peers, which start to connect at once.

    Once all are connected, the loss of any cancels the party's work through `cancellation`. Until
    then, if the links are `persistent`, a peer whose link breaks is connected again.

    `connector` returns the party's current one, which changes with its certificates.
    """

    def __init__(
        self,
        peers: list[str],
        connector: Callable[[], Connector],
        terms: Mapping[str, object],
        persistent: bool,
        offer: Callable[[], Offer | None] = lambda: None,
    ) -> None:
        self.cancellation = CancellationToken()
        self._offer = offer
        self._connector = connector
        self._terms = terms
        self._persistent = persistent
        self._overdue = False
        self._connections = {peer: self._connect(peer) for peer in peers}
        self._lost_at: dict[str, float] = {}  # the peers that are reconnecting during the work
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def wait(self, seconds: float, progress: Progress) -> dict[str, Channel]:
        """Wait for every peer, saying what holds each one up, and return the channels."""
        start = time.monotonic()
        shown: dict[str, tuple[str, float]] = {}  # by peer, the last state shown and its time
        while absent := self._absent():
            self.cancellation.check()
            waited = time.monotonic() - start
            if waited > seconds:
                self._overdue = True
                raise absent[0].overdue(seconds)
            for connection in absent if waited > 2 else ():
                peer = connection.channel.peer
                state = connection.state
                before, when = shown.get(peer, ("", -math.inf))
                if state != before or waited - when > _REMINDER_SECONDS:
                    shown[peer] = state, waited
                    left = seconds - waited
                    progress.note(f"waiting for {peer}, up to {left:.0f} s more: {state}")
            absent[0].ready.wait(0.05)
        if shown:
            progress.note(f"connected to {', '.join(self._connections)}")
        channels = {peer: connection.channel for peer, connection in self._connections.items()}
        for channel in channels.values():
            channel.essential = True
            if channel.error is not None:
                self.cancellation.cancel(channel.error)
        return channels

    def keep_open(self) -> None:
        """From now on, reconnect to any lost peer that is not essential, however busy we are."""

        def watch() -> None:
            while not self._closed.wait(0.1):
                self._expect_lost()

        if self._persistent:
            threading.Thread(target=watch, daemon=True).start()

    def reconnected(self, peer: str, seconds: float) -> Channel | None:
        """Return the new channel to a lost peer, waiting until `seconds` after its loss."""
        while self._persistent:
            self._expect_lost()
            with self._lock:
                connection = self._connections[peer]
                lost_at = self._lost_at.get(peer)
                if lost_at is not None and connection.ready.is_set():
                    del self._lost_at[peer]
                    return connection.channel
            if lost_at is None or time.monotonic() > lost_at + seconds:
                break
            self.cancellation.check()
            connection.ready.wait(0.05)
        return None

    def cut_unpinned(self, pins: Mapping[str, Pins]) -> None:
        """Cut each link whose peer has shown a certificate that is not among its `pins`."""
        for peer, connection in list(self._connections.items()):
            link = connection.link
            if link.up.is_set() and link.certificate not in pins[peer]:
                link.cut()

    def session_id_of(self, peer: str) -> str | None:
        return self._connections[peer].session_id if peer in self._connections else None

    def settle(self, coordinator: str) -> None:
        """After the work: wait until it is known that every party has finished it.

        The coordinator says Goodbye last. Until then a link that breaks may have cost a peer its
        last message, so nobody leaves.
        """
        channels = {peer: connection.channel for peer, connection in self._connections.items()}
        if coordinator in channels:
            for peer, channel in channels.items():
                channel.essential = peer == coordinator
                channel.close()
        for channel in channels.values():
            if channel.essential:
                channel.await_goodbye()

    def close(self, error: BaseException | None, tell_latecomers: bool = False) -> None:
        """Say Goodbye or Stop, and cut every link. Latecomers are waited for a few seconds."""
        with self._lock:
            self._closed.set()
        links = [connection.link for connection in self._connections.values()]
        try:
            may_still_come = not (self._overdue or self._lost_at)
            patience = _TELLING_SECONDS if tell_latecomers and may_still_come else 0
            _say_goodbye(links, error, time.monotonic() + patience)
        finally:
            for link in links:
                link.cut()

    def _connect(self, peer: str) -> PendingConnection:
        connector = self._connector()
        link = connector.accepted
        if link is not None and link.channel.peer == peer:
            link.channel.hand_over(self.cancellation, connector.observe)
        else:
            channel = Channel(peer, self.cancellation, connector.observe)
            # A peer that differs stops at once. Its Stop must not keep us from reading its terms.
            channel.essential = False
            link = connector.link(channel)
        return PendingConnection(link, connector, self._terms, self._offer())

    def _expect_lost(self) -> None:
        with self._lock:
            for peer, connection in list(self._connections.items()):
                if connection.failure and not (
                    connection.channel.essential or self._closed.is_set()
                ):
                    # A peer that has stopped for a lasting reason may come, but is not waited for.
                    expected = isinstance(connection.failure, OutageError)
                    self._lost_at.setdefault(peer, time.monotonic() if expected else -math.inf)
                    connection.link.cut()
                    self._connections[peer] = self._connect(peer)

    def _absent(self) -> list[PendingConnection]:
        for peer, connection in list(self._connections.items()):
            failure = connection.failure
            is_lost = isinstance(failure, LinkError) and self._persistent
            if is_lost or connection.is_outdated(self._connector()):
                connection.link.cut()
                self._connections[peer] = self._connect(peer)
            elif failure is not None:
                raise failure
        return [
            connection for connection in self._connections.values() if not connection.ready.is_set()
        ]


def _say_goodbye(links: list[Link], error: BaseException | None, deadline: float) -> None:
    """Say Goodbye or Stop over each link that is up by `deadline`, and let the peers read it."""
    while True:
        absent = [link for link in links if not (link.up.is_set() or link.down.is_set())]
        for link in links:
            if link.up.is_set():
                link.channel.close(error)
        if not absent or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    links = [link for link in links if link.up.is_set()]
    for link in links:
        # A slow peer may still have to read our last messages.
        if error is None and link.channel.essential:
            link.channel.ended.wait()
    deadline = time.monotonic() + _PARTING_SECONDS
    for link in links:
        link.down.wait(deadline - time.monotonic())
