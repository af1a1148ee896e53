"""A worker process of an agent. It dials one address, accepts one offer, runs the job and exits."""

import importlib
import os
import queue
import signal
import threading
import time
import traceback
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NoReturn, cast

import msgspec

from protocol.compute.cancellation import CancellationToken
from protocol.compute.garbage import make_full_collections_rare
from protocol.errors import InputError, LimitError, PeerError
from protocol.messages.offer import Acceptance, Offer, Refusal
from protocol.transport.certificates import Certificate
from protocol.transport.channel import Channel
from protocol.transport.handshake import await_offer
from protocol.transport.network import Link, dial
from vfl import system
from vfl.agent.authorisation import choose_grant
from vfl.agent.log import Log
from vfl.agent.partner_directory import PartnerDirectory
from vfl.agent.policy_place import note_policy
from vfl.agent.preparation import prepare_job
from vfl.agent.source import PolicySource
from vfl.agent.subjects import link_subject
from vfl.config.grant import LEARNING_TASKS, Contact, Grant, Refused
from vfl.config.settings import Settings
from vfl.console.failures import explain_failure, wants_traceback
from vfl.runtime import pipe
from vfl.session.erasures import JobErasures
from vfl.session.machine import library_threads
from vfl.store.auditlog import AuditLog
from vfl.store.files import make_folder
from vfl.store.folder import RunFolder
from vfl.store.identity import load_identity
from vfl.store.ledger import Ledger
from vfl.store.stamps import file_stamp
from vfl.store.usage import UsageRecord

RETRY_SECONDS = 1.0  # the pause after a failure, which an immediate attempt would only repeat
_PRELOADED = (
    "vfl.tables.reader",
    "vfl.tasks.train",
    "vfl.tasks.predict",
    "parties.secureboost.passive",
)
_WATCH_SECONDS = 1.0  # between checks of the policy and the table
_ERASURE_SECONDS = 0.2  # between checks of the list of erased customers
_CLOSE_SECONDS = 2.0  # the wait for a link's last frames to leave
_QUIET_SECONDS = 4.0  # how long to dial before logging why there is no connection
_REPEAT_INTERRUPT_SECONDS = 3.0


class WorkerRequest(msgspec.Struct):
    """What the supervisor writes to a spare worker's standard input."""

    policy: str  # the file's path
    name: str  # the policy's `name` when the agent was started
    out: str  # and its `out`
    contact: Contact


def main() -> None:
    """Import what jobs need, wait until the supervisor names an address, and work there."""
    make_full_collections_rare()
    for module in _PRELOADED:
        importlib.import_module(module)
    supervisor = pipe.take_standard_input()
    if request := pipe.read(supervisor, WorkerRequest):
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # there is nothing to finish yet
        threading.Thread(target=_obey, args=(supervisor,), daemon=True).start()
        with suppress(InputError):  # the supervisor reports a policy that has just been broken
            source = PolicySource(Path(request.policy))
            if (source.policy.name, str(source.policy.out)) == (request.name, request.out):
                note_policy(source.policy.out, Path(request.policy))
                Worker(source, request.contact).run()
    os._exit(0)


def _obey(supervisor: IO[bytes]) -> None:
    """Take the supervisor's signals, and exit when it does. Its pipe closes however it ends."""
    while message := pipe.read(supervisor, pipe.Signal):
        system.signal_self(message.number)
    os._exit(1)


class Worker:
    """The handling of one contact's offers, up to the end of the first job that is accepted."""

    def __init__(self, source: PolicySource, contact: Contact) -> None:
        self._source = source
        self._contact = contact
        self._policy = source.policy
        self._log = Log(contact.name)
        self._offer: Offer | None = None
        self._shown: Certificate | None = None  # under which the partner made that offer
        self._grant: Grant | None = None  # once the offer is accepted
        # While a job runs: its record in the ledger, and its channel to the partner.
        self._running: tuple[UsageRecord, Channel] | None = None
        self._running_lock = threading.Lock()
        self._withdrawal: LimitError | None = None
        self._obstacle: str | None = ""  # as last reported; empty until the first report
        # The stamps of the table's file when the job last loaded it, and at the last check.
        self._loaded_stamp: tuple[int, ...] = ()
        self._latest_stamp: tuple[int, ...] = ()

    def run(self) -> NoReturn:
        """Take offers until one is accepted and run, and then exit the process.

        A refusal does not cost a new process.
        """
        status = 1
        try:
            signal.signal(signal.SIGTERM, _Interrupter())
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the supervisor to handle
            signal.signal(system.RELOAD_SIGNAL, signal.SIG_IGN)
            threading.Thread(target=self._watch, daemon=True).start()
            while self._grant is None and self._contact in self._policy.contacts:
                self._take_offer()
                self._policy = self._source.refresh()
            status = 0
        except KeyboardInterrupt:
            status = 0
        except BaseException as error:
            self._report(error)
        finally:
            os._exit(status)  # without waiting for a kernel that is still running

    def _take_offer(self) -> None:
        """Handle one offer, and pause after a failure or a repeated refusal."""
        self._offer = None
        try:
            is_new = self._dial_and_answer()
        except Exception as error:
            self._report(error)
            is_new = False
        if not is_new:
            time.sleep(RETRY_SECONDS)

    def _dial_and_answer(self) -> bool:
        """Dial the contact, wait for an offer and answer it. Returns what `_answer` does."""
        policy = self._policy
        contact = self._contact
        identity = load_identity(policy.name, str(policy.identity), policy.certificate)
        directory = PartnerDirectory(policy.out, contact.name, policy.name)
        make_folder(directory.path)
        offers_folder = RunFolder(directory.offers / policy.name)
        offers_folder.create()
        first_grant = next(grant for grant in policy.grants if contact in grant.contacts)
        settings = Settings(first_grant.settings)
        audit = AuditLog(offers_folder.audit_path, "offer", settings.max_audit_bytes)
        channel = Channel(contact.name, CancellationToken(), audit.observe)
        channel.essential = False  # a Stop must not keep us from reading what came before it
        pins = policy.pins_at(contact)
        link = dial(contact.address, policy.name, identity, pins, channel, settings.liveness)
        try:
            self._wait_for_link(link)
            self._shown = link.certificate
            self._offer = await_offer(channel)
            return self._answer(self._offer, link)
        except BaseException as error:
            channel.close(error)
            raise
        finally:
            channel.close()
            if link.up.is_set():
                link.down.wait(_CLOSE_SECONDS)
            audit.close()

    def _wait_for_link(self, link: Link) -> None:
        """Wait until the link is up, logging each new obstacle once and reporting it to /health.

        That nobody is listening is no obstacle, because it is an agent's normal state.
        """
        logged = {link.state}
        since = time.monotonic()
        while not link.up.wait(0.1):
            if link.channel.error is not None:
                self._report_obstacle(str(link.channel.error))
                raise link.channel.error
            if time.monotonic() > since + _QUIET_SECONDS:
                obstacle = None if "nothing listens" in link.state else link.state
                self._report_obstacle(obstacle)
                if obstacle is not None and obstacle not in logged:
                    logged.add(obstacle)
                    self._log.note(f"waiting: {obstacle}")
        self._report_obstacle(None)

    def _report_obstacle(self, obstacle: str | None) -> None:
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            with closing(Ledger(self._policy.out)) as ledger:
                ledger.report(link_subject(self._contact), obstacle)

    def _answer(self, offer: Offer, link: Link) -> bool:
        """Run the job or refuse it. Returns False only for a refusal that was given before."""
        out = self._policy.out
        with JobErasures(out) as erasures, closing(Ledger(out)) as ledger:
            usage = None
            try:
                grant, job = choose_grant(self._source.refresh(), self._contact, self._shown, offer)
                usage = UsageRecord(ledger, self._contact.name, grant, offer)
                erasures.use_table(grant.table)
                runner, request = prepare_job(
                    self._policy, grant, job, offer, link, usage, erasures, self._log
                )
            except Refused as refusal:
                usage = usage or UsageRecord(ledger, self._contact.name, None, offer)
                is_new = usage.end(f"refused: {refusal.rule}")
                if is_new:
                    self._log.note(
                        f"job {usage.number}: {offer.task} refused, {refusal.rule}: {refusal}"
                    )
                reason = str(refusal).encode("unicode_escape").decode()
                link.channel.send(Refusal(refusal.rule, reason[:1000]))
                return is_new
            self._log.subject += f": job {usage.number}"
            self._log.note(
                f"{offer.task} {offer.algorithm} on {grant.table}, in {runner.party.folder.path}"
            )
            self._loaded_stamp = file_stamp(grant.settings["data"])
            self._grant = grant
            self._running = (usage, link.channel)
            threading.Thread(target=self._follow, args=(erasures,), daemon=True).start()
            try:
                link.channel.send(Acceptance())
                with library_threads(runner.party.settings.threads):
                    runner.run(request)
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            except BaseException as error:
                cause = self._withdrawal or error
                link.channel.close(cause)
                outcome = _outcome(cause, offer)
                usage.end(outcome)
                self._report(cause, outcome)
            else:
                usage.end("done")
                self._log.note("done")
            finally:
                with self._running_lock:  # the watcher may be reading the ledger
                    self._running = None
            return True

    def _report(self, error: BaseException, outcome: str = "warning") -> None:
        if wants_traceback():
            traceback.print_exception(error)
        self._log.note(f"{outcome}: " + explain_failure(error))

    def _watch(self) -> None:
        """Signal the main thread when its job must end, or when the served table changes.

        If this thread fails, the process exits, because it would miss a withdrawn grant.
        """
        try:
            while True:
                time.sleep(_WATCH_SECONDS)
                if self._announce_withdrawal() or self._is_outdated():
                    system.signal_self(signal.SIGTERM)
                elif self._served_table_has_changed():
                    system.signal_self(system.RELOAD_SIGNAL)
        finally:
            os._exit(1)

    def _follow(self, erasures: JobErasures) -> None:
        """Have the job obey each erasure, and stop it if it cannot.

        This has its own thread, because a service may take minutes to blind its ids anew.
        """
        try:
            while erasures.follow():
                time.sleep(_ERASURE_SECONDS)
            self._log.note("stopping, because customers in its table have been erased")
        except Exception as error:
            self._report(error)
        finally:
            system.signal_self(signal.SIGTERM)

    def _announce_withdrawal(self) -> bool:
        """If the running job's model has been withdrawn, tell the partner and return True.

        The ledger already refuses new requests. This ends an idle service or a long answer too.
        """
        with self._running_lock:
            if self._running is None:
                return False
            usage, channel = self._running
            try:
                usage.check_models()
            except LimitError as error:
                self._withdrawal = error
                channel.close(error)
        return self._withdrawal is not None

    def _served_table_has_changed(self) -> bool:
        """Whether the served table's file has changed and should be loaded again.

        The file may still be being written, so it counts only once two checks in a row agree.
        """
        if self._grant is None or cast(Offer, self._offer).task != "serve":
            return False
        before = self._latest_stamp
        self._latest_stamp = file_stamp(self._grant.settings["data"])
        if self._latest_stamp != before or self._latest_stamp == self._loaded_stamp:
            return False
        self._loaded_stamp = self._latest_stamp
        return True

    def _is_outdated(self) -> bool:
        """Whether the policy as it now stands ends this worker.

        Training goes on to its end. Scoring may never end by itself, so it stops when its grant is
        withdrawn or no longer lists the partner's certificate. A service also stops when its grant
        changes in anything but certificates.
        """
        policy = self._source.refresh()
        offer = self._offer
        grant = self._grant
        if offer is None:
            same_identity = policy.certificate == self._policy.certificate
            same_pins = policy.pins_at(self._contact) == self._policy.pins_at(self._contact)
            return not (same_identity and same_pins)
        if grant is None or offer.task in LEARNING_TASKS:
            return False
        try:
            latest, _ = choose_grant(policy, self._contact, self._shown, offer)
        except Refused:
            return True
        return offer.task == "serve" and replace(latest, pins=grant.pins) != grant


def _outcome(error: BaseException, offer: Offer) -> str:
    """Return the ledger's outcome for a job that ended with `error`.

    A service can end only by one side stopping, so that counts as done.
    """
    match error:
        case LimitError():
            return f"refused: {error.limit}"
        case KeyboardInterrupt() | PeerError() if offer.task == "serve":
            return "done"
        case KeyboardInterrupt():
            return "stopped"
    return "failed"


class _Interrupter:
    """A handler of SIGTERM that raises KeyboardInterrupt, and does so again every few seconds.

    A library may swallow the first. In the pauses, the job has time to end in good order.
    """

    def __init__(self) -> None:
        self._is_pausing = False
        self._raised: queue.SimpleQueue[bool] = queue.SimpleQueue()  # safe in a signal handler
        threading.Thread(target=self._repeat, daemon=True).start()

    def __call__(self, *_: object) -> None:
        if not self._is_pausing:
            self._is_pausing = True
            self._raised.put(True)
            raise KeyboardInterrupt

    def _repeat(self) -> None:
        while self._raised.get():
            time.sleep(_REPEAT_INTERRUPT_SECONDS)
            self._is_pausing = False
            system.signal_self(signal.SIGTERM)
