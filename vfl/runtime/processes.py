"""The pool of parties' processes, which starts them, supervises them and leaves none behind."""

import contextlib
import math
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Self, cast

import msgspec

from parties.core.context import Progress
from parties.core.hooks import NO_HOOKS, Hooks
from protocol import errors
from protocol.errors import InputError, LimitError, OutageError, PeerError, VflError
from protocol.text import Text
from vfl import system
from vfl.runtime import pipe

# -P keeps the working folder off the import path. Ctrl-C is ignored until `main` can report it, and
# the signal to reload until there is something to reload.
_BOOT = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"signal.signal(signal.{system.RELOAD_SIGNAL.name}, signal.SIG_IGN); "
    "sys.path.append(sys.argv[1]); from {module} import main; main()"
)
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_KNOCK_ON_ERRORS = ("PeerError", "OutageError", "LinkError")  # caused by another party's failure
_AFTER_FAILURE_SECONDS = 1.5  # after one party fails, the time for the others to say why they do
_AFTER_COORDINATOR_SECONDS = 10.0  # after the coordinator finishes, the time for the others to
_STOP_SECONDS = 1.0  # between closing a process's pipe and killing it
_KILLED = -9  # the status after SIGKILL


def start_python(
    module: str, *arguments: str, env: dict[str, str], stdout: int | None = None
) -> subprocess.Popen[bytes]:
    """Run `module`'s `main` in a new interpreter, with a pipe as its standard input."""
    root = str(Path(__file__).resolve().parents[2])
    python, variables = system.interpreter()
    command = [python, "-P", "-c", _BOOT.format(module=module), root, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, env=env | variables)


class _Exited(msgspec.Struct):
    status: int


class _Unsendable(msgspec.Struct):
    error: Exception  # from encoding a message for the child


# Each event comes with the name of its party.
_Events = queue.Queue[tuple[str, pipe.Event | _Exited | _Unsendable]]


class _Child:
    """One party's process, and what is known about the request that it is running."""

    def __init__(self, start: pipe.Start) -> None:
        self.name = start.name
        self._inherited = _inherited_state(start)
        self.process = start_python(
            "vfl.runtime.child",
            "--name",
            self.name,
            env=_environment(start),
            stdout=subprocess.PIPE,
        )
        self._stdin = cast(IO[bytes], self.process.stdin)
        self._reader = threading.Thread(target=self._read_events, daemon=True)
        # A thread writes, because a large table blocks the pipe until the child has started.
        self._outbox: queue.SimpleQueue[pipe.ToChild | None] = queue.SimpleQueue()
        threading.Thread(target=self._write_messages, daemon=True).start()

    def can_run(self, start: pipe.Start) -> bool:
        """Whether this process would do just what a new one would."""
        return self.process.poll() is None and self._inherited == _inherited_state(start)

    def begin(self, start: pipe.Start, events: _Events) -> None:
        self.role = start.job.parties[start.name].role
        self._events = events
        self.outcome: pipe.Done | pipe.Failed | None = None
        self.absent: set[str] | None = None  # known once it has read its table
        self.send(start)
        if self._reader.ident is None:
            self._reader.start()

    def send(self, message: pipe.ToChild) -> None:
        """Queue a message for the child. This is safe to call in a signal handler."""
        self._outbox.put(message)

    def close_pipe(self) -> None:
        """Close the child's standard input, upon which it exits."""
        self._outbox.put(None)
        with contextlib.suppress(OSError):
            self._stdin.raw.close()  # type: ignore[attr-defined]

    @property
    def has_failed_fatally(self) -> bool:
        """Whether its failure ends the run. For a client that has joined, the server decides."""
        is_joined_client = self.role == "client" and self.absent is not None
        return isinstance(self.outcome, pipe.Failed) and not is_joined_client

    def _write_messages(self) -> None:
        while message := self._outbox.get():
            try:
                pipe.write(self._stdin, message)
            except Exception as error:
                # If the child is gone, its exit will be reported. Otherwise it would wait for ever.
                if not (isinstance(error, OSError) or self._stdin.closed):
                    self._events.put((self.name, _Unsendable(error)))
            if isinstance(message, pipe.Start):
                message.frames = b""  # frees the copy of the tables

    def _read_events(self) -> None:
        with cast(IO[bytes], self.process.stdout) as stdout:
            while event := pipe.read(stdout, pipe.Event):
                self._events.put((self.name, event))
        status = self.process.wait()
        self._events.put((self.name, _Exited(status)))


class ProcessPool:
    """A process for each party, which stays up from one `run` to the next, until `close`.

    That saves starting Python and loading kernels. Each run has its own links and secrets.
    """

    def __init__(self) -> None:
        self._children: dict[str, _Child] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        starts: list[pipe.Start],
        progress: Progress,
        on_start: Callable[[_Child], object] = lambda child: None,
        *,
        hooks: Hooks = NO_HOOKS,
    ) -> pipe.Done:
        """Start every party, wait for all, and return the result of the first, the coordinator.

        A failure raises its root cause and ends every process. The next run starts new ones.
        """
        events: _Events = queue.Queue()
        children: dict[str, _Child] = {}
        self._keep_only(
            start.name
            for start in starts
            if start.name in self._children and self._children[start.name].can_run(start)
        )
        try:
            for start in starts:
                if start.name not in self._children:
                    self._children[start.name] = _Child(start)
                child = self._children[start.name]
                children[start.name] = child
                child.begin(start, events)
                on_start(child)
            _supervise(children, events, progress, hooks)
        except BaseException:
            self.close()
            raise
        outcome = children[starts[0].name].outcome
        any_fatal = any(child.has_failed_fatally for child in children.values())
        if isinstance(outcome, pipe.Done) and not any_fatal:
            self._keep_only(
                name for name, child in children.items() if isinstance(child.outcome, pipe.Done)
            )
            return outcome
        self.close()
        raise _root_cause(children)

    def close(self) -> None:
        self._keep_only(())

    def disown(self) -> None:
        """In a fork of the launcher: leave the processes to it, and hold no pipe of theirs open."""
        for child in self._children.values():
            child.close_pipe()

    def _keep_only(self, names: Iterable[str]) -> None:
        _stop([self._children.pop(name) for name in self._children.keys() - set(names)])


def run_service(starts: list[pipe.Start], progress: Progress) -> pipe.Done:
    """Run parties that serve, and pass on to them the signals to reload and to stop.

    It is the parties that reload and drain. The coordinator is told first.
    """
    children: list[_Child] = []
    forwarded: set[int] = set()

    def forward(number: int, _: object) -> None:
        forwarded.add(number)
        for child in children:
            child.send(pipe.Signal(number))

    def on_start(child: _Child) -> None:
        children.append(child)
        if len(children) == len(starts):
            signal.signal(system.RELOAD_SIGNAL, forward)
            signal.signal(signal.SIGTERM, forward)

    signal.signal(system.RELOAD_SIGNAL, signal.SIG_IGN)  # which a party inherits as it starts
    try:
        with ProcessPool() as pool:
            return pool.run(starts, progress, on_start)
    except PeerError:
        if signal.SIGTERM in forwarded:
            raise KeyboardInterrupt from None
        raise


def _environment(start: pipe.Start) -> dict[str, str]:
    threads = start.settings.get("threads")
    return os.environ | {name: str(threads) for name in _THREAD_COUNTS if threads}


def _inherited_state(start: pipe.Start) -> object:
    """Return what a new process takes from the launcher: its environment and working folder."""
    folder = os.stat(".")
    return _environment(start), folder.st_dev, folder.st_ino


def _supervise(
    children: dict[str, _Child], events: _Events, progress: Progress, hooks: Hooks
) -> None:
    """Handle the children's events until each has an outcome, or is no longer waited for."""
    coordinator, *others = children.values()
    deadline = math.inf
    while time.monotonic() < deadline and any(c.outcome is None for c in children.values()):
        try:
            name, event = events.get(timeout=0.1)
        except queue.Empty:
            continue
        child = children[name]
        match event:
            case pipe.Note(text, warning=True):
                progress.warn(f"{name}: " + text)
            case pipe.Note(text):
                progress.note(f"{name}: " + text)
            case pipe.Step(unit, done, total, metrics) if child is coordinator:
                progress.step(unit, done, total, metrics)
            case pipe.HookCall(call) if child is coordinator:
                child.send(pipe.HookAnswer(hooks.answer(call)))
            case pipe.TableRead(absent):
                child.absent = set(absent)
                _check_columns(list(children.values()))
            case pipe.Done() | pipe.Failed() if child.outcome is None:
                child.outcome = event
            case _Unsendable(error):
                raise InputError(f"a value cannot be passed to {name}: {error}") from error
            case _Exited(status) if child.outcome is None:
                child.outcome = pipe.Failed("Death", Text(_describe_exit(status)))
        all_others_failed = all(isinstance(other.outcome, pipe.Failed) for other in others)
        if child.has_failed_fatally or all_others_failed:
            deadline = min(deadline, time.monotonic() + _AFTER_FAILURE_SECONDS)
        elif coordinator.outcome is not None:
            deadline = min(deadline, time.monotonic() + _AFTER_COORDINATOR_SECONDS)


def _check_columns(children: list[_Child]) -> None:
    """Once all tables are read, refuse a column that was named for all and that no party has."""
    absent = [child.absent for child in children if child.role not in ("server", "arbiter")]
    if None in absent:
        return
    if nowhere := set.intersection(*cast(list[set[str]], absent)):
        raise InputError(f"no party has a column {min(nowhere)!r}, which a setting names")
    for child in children:
        if child.absent:
            child.send(pipe.Proceed())


def _stop(children: list[_Child]) -> None:
    try:
        for child in children:
            child.close_pipe()
        deadline = time.monotonic() + _STOP_SECONDS
        for child in children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(max(deadline - time.monotonic(), 0))
    finally:
        for child in children:
            child.process.kill()
        for child in children:
            child.process.wait()


def _root_cause(children: dict[str, _Child]) -> VflError:
    """Rebuild the exception of the first party that did not fail merely because another did."""
    failures = [
        (name, child.outcome)
        for name, child in children.items()
        if isinstance(child.outcome, pipe.Failed)
    ]
    name, failed = min(failures, key=lambda failure: failure[1].kind in _KNOCK_ON_ERRORS)
    text = failed.text if failed.text.flags.startswith(name) else f"{name}: " + failed.text
    kind = getattr(errors, failed.kind, VflError)
    if failed.kind in ("Death", "KeyboardInterrupt"):
        return OutageError(text, name)
    if issubclass(kind, PeerError | LimitError):
        return kind(text, failed.detail)
    return kind(text)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"its process ended with status {status}"
    hint = ", as happens when memory runs out" if status == _KILLED else ""
    return f"its process was killed (signal {-status}){hint}"
