"""The agent's main process, which keeps a worker at each granted address and reports on them.

Each job has a process of its own, so a crash or a lack of memory ends that job alone, and what a
job used goes back to the system. A worker is a new interpreter, because a fork of a process that
has loaded system libraries is not safe on macOS. One spare worker imports its libraries ahead of
time, so that an address is dialled again as soon as its job has ended.
"""

import os
import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, cast

from protocol.errors import InputError
from vfl import system
from vfl.agent.health import AgentState
from vfl.agent.log import Log
from vfl.agent.monitor import Monitor
from vfl.agent.source import PolicySource
from vfl.agent.worker import RETRY_SECONDS, WorkerRequest
from vfl.config.grant import Contact
from vfl.config.policy import Policy
from vfl.runtime import pipe
from vfl.runtime.processes import start_python
from vfl.serving.controls import DRAIN_SECONDS
from vfl.store.files import make_folder
from vfl.store.identity import load_identity
from vfl.store.ledger import AGENT_LOCK, LEDGER, Ledger
from vfl.store.locks import locked

_POLICY_SECONDS = 0.5  # between readings of the policy
_POLL_SECONDS = 0.02


def check_policy(path: Path) -> PolicySource:
    """Load a policy, and raise InputError unless an agent could start with it."""
    source = PolicySource(path)
    policy = source.policy
    load_identity(policy.name, str(policy.identity), policy.certificate)
    if policy.problems and not policy.grants:
        raise InputError(f"policy file {path}: {policy.problems[-1]}")
    return source


class Supervisor:
    """The loop that follows the policy file, and starts and reaps the worker processes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._source = check_policy(path)
        self._log = Log("agent")
        self._out = self._source.policy.out
        self._workers: dict[Contact, subprocess.Popen[bytes]] = {}
        self._spare: subprocess.Popen[bytes] | None = None
        self._retry_at: dict[Contact, float] = {}  # for the contacts whose worker has died
        self._published: Policy | None = None
        self._fault: str | None = None
        self._stopping = False
        self._monitor: Monitor | None = None
        self._monitor_address: str | None = None

    def run(self) -> None:
        """Keep the workers running until SIGTERM or Ctrl-C."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        signal.signal(system.RELOAD_SIGNAL, signal.SIG_IGN)  # the policy is read all the time
        make_folder(self._out)
        if (self._out / LEDGER).exists():
            Ledger(self._out).close()  # migrates an earlier format, for which it takes the lock
        with locked(self._out / AGENT_LOCK, f"another agent is using {self._out}"):
            self._open_ledger()
            self._move_monitor()
            try:
                while not self._stopping:
                    self._refresh_policy()
                    self._start_missing_workers()
                    self._pause()
                    self._reap()
            finally:
                self._ask_workers_to_stop()
                if self._monitor is not None:
                    self._monitor.close()
                self._wait_for_workers()
        self._log.note("stopped")

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _open_ledger(self) -> None:
        """Create the ledger on the first start, and release what earlier workers had reserved."""
        if not (self._out / LEDGER).exists():
            if any(self._out.glob("*/offers")):
                raise InputError(
                    f"{self._out / LEDGER} is missing, and with it what partners have spent: "
                    "restore it, or choose another out"
                )
            Ledger.create(self._out)
        with self._ledger() as ledger:
            ledger.release()

    def _move_monitor(self) -> None:
        """Offer /health and /metrics at the policy's address, if that has changed."""
        address = self._source.policy.metrics
        if address == self._monitor_address:
            return
        self._monitor_address = address
        if self._monitor is not None:
            self._monitor.close()
            self._monitor = None
        if address is not None:
            self._monitor = Monitor(address, self._state)
            self._log.note(f"/health and /metrics are at http://{address}")

    def _state(self) -> AgentState:
        """Describe the agent for the monitor, whose threads call this."""
        workers = {contact: process.pid for contact, process in self._workers.copy().items()}
        return AgentState(self._source.policy, self._source.fault is not None, workers)

    def _refresh_policy(self) -> None:
        """Read the policy again. If it has changed, record its grants in the ledger."""
        policy = self._source.refresh()
        fault = self._source.fault
        if fault is not None and fault != self._fault:
            self._log.warn(f"no grant is in force until the policy is mended: {fault}")
        self._fault = fault
        try:
            self._move_monitor()
        except InputError as error:  # which must not end the jobs that are running
            self._log.warn(error.text)
        if policy != self._published:
            self._published = policy
            with self._ledger() as ledger:
                ledger.publish(policy.grants)
            for problem in policy.problems:
                self._log.warn(problem)
            dialled = ", ".join(f"{peer.name} at {peer.address}" for peer in policy.contacts)
            self._log.note(f"policy read: {policy.name} stands by for {dialled or 'nobody'}")

    def _start_missing_workers(self) -> None:
        """Give a worker to each contact that has none."""
        for contact in self._source.policy.contacts:
            if contact not in self._workers and time.monotonic() >= self._retry_at.get(contact, 0):
                try:
                    self._assign_spare(contact)
                except OSError as error:
                    self._log.warn(f"cannot start a process for {contact.name}: {error.strerror}")

    def _assign_spare(self, contact: Contact) -> None:
        """Have the spare worker dial `contact`, and start the next spare."""
        if self._spare is None or self._spare.poll() is not None:
            self._spare = _start_worker()
        process = self._spare
        self._workers[contact] = process
        self._spare = None
        request = WorkerRequest(str(self._path), self._source.policy.name, str(self._out), contact)
        _send(process, request)
        self._spare = _start_worker()

    def _pause(self) -> None:
        """Wait until it is time to read the policy, a worker ends or the agent is told to stop."""
        deadline = time.monotonic() + _POLICY_SECONDS
        while time.monotonic() < deadline and not (self._stopping or self._finished_contacts()):
            time.sleep(_POLL_SECONDS)

    def _reap(self) -> None:
        """Forget the workers that have ended, and release the budgets that they held."""
        for contact in self._finished_contacts():
            process = self._workers.pop(contact)
            _close(process)
            with self._ledger() as ledger:
                ledger.release(process.pid)
            status = process.returncode
            # A worker that is still importing has no handler for SIGTERM.
            if status != 0 and not (self._stopping and status == -signal.SIGTERM):
                self._retry_at[contact] = time.monotonic() + RETRY_SECONDS
                self._log.warn(f"the process for {contact.name} died with status {status}")

    def _finished_contacts(self) -> list[Contact]:
        return [contact for contact, process in self._workers.items() if process.poll() is not None]

    def _ask_workers_to_stop(self) -> None:
        """A scoring service first answers the requests that it has accepted. Other jobs do not."""
        self._stopping = True
        for process in self._workers.values():
            _send(process, pipe.Signal(signal.SIGTERM))

    def _wait_for_workers(self) -> None:
        """Wait for all workers to end, and kill those that outlast the time for a drain."""
        if self._spare is not None:
            self._spare.kill()
            _close(self._spare)
        deadline = time.monotonic() + DRAIN_SECONDS + 2
        while self._workers:
            time.sleep(_POLL_SECONDS)
            self._reap()
            if time.monotonic() > deadline:
                for process in self._workers.values():
                    process.kill()

    def _ledger(self) -> "closing[Ledger]":
        return closing(Ledger(self._out))


def _start_worker() -> subprocess.Popen[bytes]:
    return start_python("vfl.agent.worker", env=dict(os.environ))


def _send(process: subprocess.Popen[bytes], message: WorkerRequest | pipe.Signal) -> None:
    with suppress(OSError):  # its exit will be reported
        pipe.write(cast(IO[bytes], process.stdin), message)


def _close(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        cast(IO[bytes], process.stdin).close()
    process.wait()
