"""Play a task of a sample job over and over: all its parties in memory, or one against a recording.

Under `repeatable` a party draws the same secrets each time, so what it once received still fits.
"""

import copy
import functools
import itertools
import random
import shutil
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from unittest import mock

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from msgspec.msgpack import decode

from parties.core.context import Progress
from protocol.crypto.paillier import keys
from protocol.transport.channel import Frame
from protocol.transport.network import Link
from tests.helpers.tasks import PATCHES, as_agent, play_task
from vfl.config.file import load_job
from vfl.config.settings import Settings
from vfl.runtime.party import PartyRunner
from vfl.session.party import Host
from vfl.store.identity import load_identity
from vfl.tasks import predict as prediction
from vfl.tasks import train as training

_HANG_SECONDS = 30
_FRESH = ("train", "screen")  # the tasks that need no model, and so get an empty folder


class _Party(threading.local):
    """What the patches of `repeatable` know about the party whose thread they run in."""

    draw = random.Random(0)
    wires = None
    readings = None


_party = _Party()


@contextmanager
def repeatable():
    """Seeded secrets, no worker threads, short waits, and each table and prime made once."""
    find_prime = keys._prime_and_generator

    @functools.cache
    def prime(seed, *arguments):
        with mock.patch.object(_party, "draw", random.Random(seed)):
            return find_prime(*arguments)

    def once(read):
        def reading(*arguments):
            if read not in _party.readings:
                _party.readings[read] = read(*arguments)
            return _party.readings[read]

        return reading

    def urandom(size):
        # A library that draws on its first use must not shift the party's secrets.
        caller = sys._getframe(1)
        while caller.f_globals["__name__"] in ("random", "secrets"):
            caller = caller.f_back
        ours = caller.f_globals["__name__"].split(".")[0] in ("vfl", "parties", "protocol", "tests")
        return (_party.draw if ours else random).randbytes(size)

    changes = {
        "os.urandom": urandom,
        "random._urandom": urandom,
        "os.fsync": lambda descriptor: None,
        f"{X25519PrivateKey.__module__}.X25519PrivateKey.generate": (
            lambda: X25519PrivateKey.from_private_bytes(urandom(32))
        ),
        "protocol.crypto.paillier.keys._prime_and_generator": (
            lambda bits, coprime_to: prime(urandom(8), bits, coprime_to)
        ),
        "protocol.compute.workers.Workers.submit": call_now,
        "protocol.transport.channel._POLL_SECONDS": 0.01,
        "protocol.transport.channel._DEADLOCK_CHECK_SECONDS": 0.1,
        "protocol.transport.handshake._ANSWER_SECONDS": 2,
        "vfl.session.links._TELLING_SECONDS": 1,
        "vfl.session.links.Connector.link": lambda connector, channel: _party.wires.link(
            connector.name, channel
        ),
        "vfl.session.session.open_listener": lambda *_: None,
        "vfl.tasks.committing._STRAGGLER_SECONDS": 2,
        "vfl.tasks.train._read": once(training._read),
        "vfl.tasks.predict.read_for_scoring": once(prediction.read_for_scoring),
        "vfl.agent.worker.dial": _dial,
        **PATCHES,
    }
    with patched(changes):
        yield


@contextmanager
def patched(changes):
    with ExitStack() as stack:
        for target, value in changes.items():
            stack.enter_context(mock.patch(target, value))
        yield


def _dial(address, name, identity, pins, channel, liveness):
    link = _party.wires.link(name, channel)
    link.certificate = pins[0]
    return link


def call_now(workers, function, *arguments):
    future = Future()
    try:
        future.set_result(
            function(*(a.result() if isinstance(a, Future) else a for a in arguments))
        )
    except Exception as error:
        future.set_exception(error)
    return future


def _tapped(frames, sender, receiver, tap):
    """A tap gets each frame with its place, and returns the frames that arrive."""
    turns = Counter()
    for data in frames:
        kind = decode(data, type=Frame).kind
        turns[kind] += 1
        yield from tap((sender, receiver, kind, turns[kind]), data)


class Wires:
    """Joins parties that all run."""

    def __init__(self, tap):
        self._tap = tap
        self._links = {}
        self._lock = threading.Lock()
        self._gone = set()

    def link(self, name, channel):
        link = Link(channel, "it has not come", liveness=20)
        with self._lock:
            self._links[name, channel.peer] = link
            other = self._links.get((channel.peer, name))
            self._end_waits()
        for source, target in [(link, other), (other, link)] if other else []:
            source._hang_up = source.channel.lost
            source.up.set()
            threading.Thread(target=self._carry, args=(source, target), daemon=True).start()
        return link

    def leave(self, name):
        with self._lock:
            self._gone.add(name)
            self._end_waits()

    def _end_waits(self):
        """Nobody waits for a party that has stopped without ever calling."""
        for (name, peer), link in self._links.items():
            if peer in self._gone and (peer, name) not in self._links:
                link.channel.lost()
                link.down.set()

    def _carry(self, source, target):
        ends = target.channel.peer, source.channel.peer
        for data in _tapped(source.channel.outgoing(), *ends, self._tap):
            target.channel.deliver(data)
        target.channel.lost()
        source.down.set()


class _Replay:
    """Gives a party a recorded frame whenever it reads, and throws away what it sends."""

    def __init__(self, recording, tap):
        self._recording = recording
        self._tap = tap

    def link(self, name, channel):
        frames = _tapped(self._recording[channel.peer, name], channel.peer, name, self._tap)
        next_frame = channel._next_frame

        def fed(deadline):
            while channel._inbox.empty() and not channel.ended.is_set():
                channel.deliver(data) if (data := next(frames, None)) else channel.lost()
            return next_frame(deadline)

        channel._next_frame = fed
        channel._enqueue = len
        channel.close = lambda error=None: channel.ended.set()
        link = Link(channel, "", liveness=20)
        link.up.set()
        link.down.set()
        return link

    def leave(self, name):
        pass


class Scene:
    """Playing gives each party's exception or None, or its stack as text if it hangs.

    `results` has what each party's task returned last time.
    """

    def __init__(self, name, sample, task, job):
        self.name = f"{name} {task}"
        self._folder = job.parent
        self._runs = itertools.count()
        self._recording = {}
        self._readings = {}
        self._task = task
        self._runners = {}
        self.results = {}
        self._patches = sample.patches
        self._players = {}
        parties = sample.parties(task)
        self._keeps = sample.keeps_alignments
        if sample.grant is not None:
            self._players["telco"] = as_agent(job, parties["telco"]["data"], sample.grant)
        job = load_job(job)
        for party, given in parties.items():
            quick = {"out": str(self._folder / "run"), "reconnect": 0, "threads": 1}
            if sample.keeps_alignments:
                quick["alignments"] = str(self._folder)
            host = Host()
            host.identity = load_identity(party, str(self._folder / "keys"), job.pins[party])
            settings = Settings(given | quick)
            self._runners[party] = PartyRunner(job, party, settings, Progress(), host=host)

    def record(self, watch):
        """Play it undisturbed. Training leaves its model for later scenes."""
        if self._keeps:  # so that every later play finds the same on disk
            self.play(lambda place, data: [data])

        def tap(place, data):
            if place[2] != "Waiting":
                self._recording.setdefault(place[:2], []).append(data)
                watch(place, data)
            return [data]

        return self._perform(self._runners, Wires(tap), 10 * _HANG_SECONDS)

    def play(self, tap, alone=None):
        """With `alone`, only that party runs, and it hears the recording."""
        runners = {alone: self._runners[alone]} if alone else self._runners
        wires = _Replay(self._recording, tap) if alone else Wires(tap)
        out = self._folder / f"run-{next(self._runs)}"
        try:
            if self._task in _FRESH:
                runners = {name: _into(out, runner) for name, runner in runners.items()}
            return self._perform(runners, wires, _HANG_SECONDS)
        finally:
            shutil.rmtree(out, ignore_errors=True)

    def play_in(self, out, resume=False):
        """All parties run in the run folder `out`, reading their tables as it tells them to."""
        self._readings = {}
        runners = {name: _into(out, runner) for name, runner in self._runners.items()}
        return self._perform(runners, Wires(lambda place, data: [data]), _HANG_SECONDS, resume)

    def _perform(self, runners, wires, seconds, resume=False):
        outcomes = dict.fromkeys(runners)
        self.results = {}

        def take_part(name, runner):
            _party.draw = random.Random(f"{self.name} {name}")
            _party.wires = wires
            _party.readings = self._readings.setdefault(name, {})
            try:
                player = self._players.get(name, play_task)
                self.results[name] = player(runner, self._task, resume)
            except BaseException as error:
                outcomes[name] = error
            wires.leave(name)

        threads = {
            name: threading.Thread(target=take_part, args=[name, runner], daemon=True)
            for name, runner in runners.items()
        }
        with patched(self._patches):
            for thread in threads.values():
                thread.start()
            deadline = time.monotonic() + seconds
            for name, thread in threads.items():
                thread.join(max(deadline - time.monotonic(), 0))
                if frame := thread.is_alive() and sys._current_frames().get(thread.ident):
                    outcomes[name] = "it hangs:\n" + "".join(traceback.format_stack(frame))
        return dict(outcomes)


def _into(out, runner):
    party = runner.party
    settings = copy.copy(party.settings)
    settings.out = out
    return PartyRunner(party.job, party.name, settings, party.progress, host=party.host)
