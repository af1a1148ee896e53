"""The main function of a party's process, which the launcher starts.

The process runs one request after another, until one fails or the launcher is gone.
"""

import contextlib
import os
import queue
import signal
import threading
import time
import traceback
from collections.abc import Collection
from typing import IO, Any

import numpy as np

from parties.alignment.curve_lookup import BlindedList
from parties.core.context import Progress
from parties.core.hooks import Call, Hooks
from protocol.compute.garbage import make_full_collections_rare
from protocol.errors import InputError
from protocol.text import Text
from protocol.transport.certificates import Identity
from vfl import system
from vfl.config.file import Job
from vfl.config.settings import Settings
from vfl.console.failures import explain_failure, is_transient, wants_traceback
from vfl.runtime import pipe
from vfl.runtime.party import PartyRunner
from vfl.session.party import Host
from vfl.tasks.requests import REQUEST_TYPES

_EXIT_SECONDS = 1.5  # the time to tell the peers, once the launcher is gone


class _Launcher(Host, Progress):
    """The child's end of the pipes to the launcher, which is the party's host and its display."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.starts: queue.SimpleQueue[pipe.Start | None] = queue.SimpleQueue()
        self._incoming = incoming
        self._outgoing = outgoing
        self._send_lock = threading.Lock()
        self._may_proceed = threading.Event()
        self._call_lock = threading.Lock()
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._last_blinded: BlindedList | None = None

    def listen(self) -> None:
        """Receive messages until the pipe closes, and then end the process.

        The pipe closes when the launcher stops this party, and also if the launcher is killed.
        """
        while message := pipe.read(self._incoming, pipe.ToChild):
            if isinstance(message, pipe.Signal):
                system.signal_self(message.number)
            elif isinstance(message, pipe.Proceed):
                self._may_proceed.set()
            elif isinstance(message, pipe.HookAnswer):
                self._answers.put(message.content)
            else:
                self._may_proceed.clear()
                self.starts.put(message)
        self.starts.put(None)
        system.signal_self(signal.SIGINT)
        time.sleep(_EXIT_SECONDS)
        os._exit(1)

    def send(self, event: pipe.Event) -> None:
        with self._send_lock, contextlib.suppress(OSError):  # the launcher is gone
            pipe.write(self._outgoing, event)

    def note(self, text: str | Text) -> None:
        self.send(pipe.Note(Text(text), warning=False))

    def warn(self, text: str | Text) -> None:
        self.send(pipe.Note(Text(text), warning=True))

    def step(self, unit: str, done: int, total: int, metrics: dict[str, float]) -> None:
        self.send(pipe.Step(unit, done, total, metrics))

    def table_was_read(self, absent: Collection[str]) -> None:
        self.send(pipe.TableRead(sorted(absent)))
        if absent:
            self._may_proceed.wait()

    def call_hook(self, call: Call) -> bytes:
        with self._call_lock:  # or one thread could take another's answer
            self.send(pipe.HookCall(call))
            return self._answers.get()

    def failed(self, error: BaseException) -> None:
        kind = type(error).__name__
        if isinstance(error, InputError):
            kind = "InputError"
        elif isinstance(error, OSError) and is_transient(error):  # a full disk
            kind = "Transient"
        detail = getattr(error, "party", None) or getattr(error, "limit", "")
        self.send(pipe.Failed(kind, explain_failure(error), detail))

    def blind(self, ids: np.ndarray) -> BlindedList:
        """Reuse the last request's blinded ids, which cost more than all else in scoring few rows.

        One caller runs every party here, so the secret may outlast a connection.
        """
        if self._last_blinded is None or not np.array_equal(self._last_blinded.ids, ids):
            self._last_blinded = BlindedList(ids)
        return self._last_blinded


def main() -> None:
    make_full_collections_rare()
    launcher = _Launcher(pipe.take_standard_input(), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # whatever a library prints must not reach the pipe
    status = 1
    try:
        threading.Thread(target=launcher.listen, daemon=True).start()
        while start := launcher.starts.get():
            signal.signal(signal.SIGINT, _interrupt_once)
            done = _run(start, launcher)
            signal.signal(signal.SIGINT, _ignore)  # Ctrl-C is not meant for an idle process
            launcher.send(done)
            del done  # it may hold a table
        status = 0
    except BaseException as error:
        if wants_traceback():
            traceback.print_exc()
        launcher.failed(error)
    finally:
        os._exit(status)  # without waiting for a kernel that is still running


def _run(start: pipe.Start, launcher: _Launcher) -> pipe.Done:
    job = Job.from_file(start.job)
    frames = pipe.decode(start.frames, dict[str, Any])
    start.frames = b""  # frees the encoded copy
    launcher.identity = Identity.pair(job.pins[start.name], start.key)
    launcher.optional_columns = start.optional_columns
    launcher.hooks = Hooks(start.hooks, launcher.call_hook)
    settings = Settings(start.settings | frames)
    runner = PartyRunner(job, start.name, settings, progress=launcher, host=launcher)
    result = runner.run(pipe.decode(start.request, REQUEST_TYPES[start.task]))
    return pipe.Done(pipe.encode(result if start.name == job.coordinator else None))


def _interrupt_once(*_: object) -> None:
    signal.signal(signal.SIGINT, _ignore)
    raise KeyboardInterrupt


def _ignore(*_: object) -> None:
    pass
