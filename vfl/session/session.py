"""The session, which holds one party's audit log, links and workers open during any task."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from types import TracebackType
from typing import Any, Self, TypeVar

from parties.core.context import Context
from protocol.compute.workers import Workers
from protocol.errors import InputError, LinkError, OutageError, PeerError, VflError
from protocol.messages.offer import Offer
from protocol.transport.channel import Channel
from protocol.transport.handshake import RESUME, SESSION_ID
from vfl.session.budget import StoredBudget
from vfl.session.links import Connector, Links, open_listener
from vfl.session.machine import open_workers
from vfl.session.party import Party
from vfl.store.alignments import AlignmentFolder
from vfl.store.auditlog import AuditLog, now
from vfl.store.identity import load_identity
from vfl.store.loading import StoredModel
from vfl.store.retries import MemoryHistory, RetryAllowance

T = TypeVar("T")
_MAX_SETBACKS = 10  # links lost one after the other without any progress


class Session:
    """A party's part in one task, as a context manager.

    Entering starts to connect to every peer, so a party reads its table while the others arrive.
    Leaving says Goodbye or, after an exception, Stop. A finished horizontal model has no peers, so
    its session needs no identity, opens no connection and keeps no audit log.

    task: The name that the handshake compares and the audit log records.
    model: The finished model, for a task that scores.
    terms: Anything more that the handshake should compare.
    stored: In training, the settings that are stored with the model that it extends.
    runs: In training, the ids of its own run and of that earlier model, for the offer to an agent.
    """

    def __init__(
        self,
        party: Party,
        task: str,
        model: StoredModel | None = None,
        *,
        terms: Mapping[str, object] | None = None,
        stored: Mapping[str, Any] | None = None,
        runs: tuple[str | None, str | None] = (None, None),
    ) -> None:
        job = party.job
        self.party = party
        self.folder = party.folder
        self.started = now()
        self.peers = job.peers_of(party.name)
        self.offered_run, self._earlier_run = runs
        self._task = task
        self._run = ""
        self._terms = {"task": task, **job.terms(), **(terms or {})}
        self._terms[SESSION_ID] = secrets.token_hex(16)
        if party.authorisation is not None:  # an agent's folder goes by the run, so it may resume
            self._terms.pop(RESUME, None)
        if model is not None:
            self.peers = [peer for peer in self.peers if job.roles[peer] in ("active", "passive")]
            stored = model.manifest.settings
            self._run = model.manifest.run
            self.offered_run = self._run
            for term in ("search", *job.parameters.__struct_fields__):  # the model has settled them
                self._terms.pop(term, None)
            if task != "serve":  # whose parties agree on a model later, and again at each reload
                self._terms["run"] = self._run
        self.limits = party.settings.limits(stored)
        self._connector: Connector | None = None  # if there are peers
        self._workers: Workers | None = None
        self._checkpoints = self.folder.checkpoints
        self._usage = party.authorisation.usage if party.authorisation else None
        self._retries: RetryAllowance | None = None  # only `run` repeats work

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            if self.peers:
                self._open_log_and_listener(resources)
            self._links = self._start_connecting()
            resources.callback(self._release_workers)
            self._resources = resources.pop_all()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._resources:
            try:
                if error is not None:  # first, because telling the peers can take a few seconds
                    self.party.host.failed(error)
            finally:
                # A service's peers wait for it to come back, whatever they are told.
                serving = self._task == "serve"
                worth_telling = isinstance(error, VflError) and not serving
                comes_back = serving or self.party.authorisation is not None
                self._links.close(error if comes_back else _final(error), worth_telling)

    def run(self, work: Callable[[Context], T], advance: Callable[[], int] = lambda: 0) -> T:
        """Wait for every peer and do `work`. After a lost link, reconnect and do it again.

        Each attempt has new channels and workers, and makes its own secrets. It finds the
        checkpoints of the earlier ones, and is not charged for what they have paid.
        `advance` grows as the work gets on, for a role that saves no checkpoints.
        """
        party = self.party
        settings = party.settings
        self._retries = self._usage.retries if self._usage else RetryAllowance(MemoryHistory())
        seconds = settings.wait
        results: list[T] = []
        setbacks = 0
        furthest = 0
        while True:
            try:
                context = self.context(self._links.wait(seconds, party.progress))
                # A command that was started anew pays again. Under an agent, the ledger decides
                # instead which offers are one job, so that a resumed training pays only once.
                if self._usage is None:
                    session_id = self._links.session_id_of(party.job.coordinator)
                    context.budget.note_input("session id", session_id)
                results.append(work(context))
                self._links.settle(party.job.coordinator)
                return results[-1]
            except PeerError as error:
                reached = self._checkpoints.position + advance()
                setbacks = 1 if reached > furthest else setbacks + 1
                furthest = max(furthest, reached)
                if isinstance(error, LinkError) and settings.reconnect:
                    if setbacks <= _MAX_SETBACKS:
                        self._try_again(error)
                        seconds = settings.reconnect
                        continue
                    party.progress.warn(f"links broke {setbacks} times without any progress")
                if not results:
                    raise
                self._links.close(_final(error))  # this party's own work is done
                return results[-1]

    def join_run(self, run: str) -> None:
        """Record that training has settled on `run`, which a later attempt resumes unasked."""
        self._run = run
        self.offered_run = run
        self._terms.pop(RESUME, None)
        if self.party.role == "server":
            self._links.keep_open()

    def reconnected(self, peer: str, wait: bool) -> Channel | None:
        """Return the new channel to a lost client. `wait` lasts --reconnect from its loss."""
        return self._links.reconnected(peer, self.party.settings.reconnect if wait else 0)

    def connect(self) -> Context:
        """Wait for every peer, and return a context. Unlike `run`, this repeats nothing."""
        return self.context(self._links.wait(self.party.settings.wait, self.party.progress))

    def renew(self, error: BaseException | None) -> None:
        """End every link and reconnect, since the loss of one leaves the others in mid-exchange."""
        self._links.close(error)
        self._release_workers()
        self._links = self._start_connecting()

    def reload_certificates(self) -> None:
        """Read the job file's certificates and this party's key again. Any thread may call this.

        Later connections use them, and so do those that are still waited for. An open link stays
        up, unless the peer's certificate is no longer listed. A mistake in the files changes
        nothing.
        """
        party = self.party
        if self._connector is None or party.job.path is None:
            return
        try:
            job = party.job.with_current_pins()
            identity = load_identity(party.name, party.settings.identity, *job.trusted[party.name])
        except InputError as error:
            party.progress.warn("the certificates stay as they were: " + error.text)
            return
        if (job.trusted, identity) != (self._connector.job.trusted, self._connector.identity):
            self._connector = self._connector.with_certificates(job, identity, self.peers)
            self._links.cut_unpinned(job.trusted)
            party.progress.note(f"certificates read: ours is {identity.certificate.fingerprint}")

    def interrupt(self, error: BaseException) -> None:
        """Make the party raise `error` from whatever it waits for. Any thread may call this."""
        self._links.cancellation.cancel(error)

    def check_interrupted(self) -> None:
        """Raise the error of `interrupt` or of a lost link, if there is one."""
        self._links.cancellation.check()

    def context(self, channels: dict[str, Channel], model: StoredModel | None = None) -> Context:
        """Build a role's context. With a `model`, its limits and counts replace the session's."""
        party = self.party
        folder = self.folder
        run = self._run
        limits = self.limits
        if model is not None:
            folder = model.folder
            run = model.manifest.run
            limits = party.settings.limits(model.manifest.settings)
        if self._workers is None and self.peers:
            self._workers = open_workers(party.settings, self._links.cancellation, party.progress)
        elif self._workers is None:  # nothing is encrypted, so nothing needs a cluster
            self._workers = Workers(party.settings.threads)
        budget = StoredBudget(
            folder, run, limits, self._usage, self._retries, lambda: self._checkpoints.position
        )
        return Context(
            name=party.name,
            roles=party.job.roles,
            channels=channels,
            checkpoints=self._checkpoints,
            workers=self._workers,
            budget=budget,
            limits=limits,
            progress=party.progress,
            alignments=_alignment_store(party) if self.peers else None,
        )

    def _open_log_and_listener(self, resources: ExitStack) -> None:
        party = self.party
        job = party.job
        settings = party.settings
        identity = party.host.identity
        if identity is None:
            identity = load_identity(party.name, settings.identity, *job.trusted[party.name])
        self.folder.create()
        log = AuditLog(self.folder.audit_path, self._task, settings.max_audit_bytes)
        resources.callback(log.close)
        liveness = settings.liveness
        listener = open_listener(job, party.name, self.peers, identity, party.progress, liveness)
        if listener is not None:
            resources.enter_context(closing(listener))
        accepted = party.authorisation.link if party.authorisation else None
        self._connector = Connector(
            job, party.name, identity, listener, liveness, log.observe, accepted
        )

    def _start_connecting(self) -> Links:
        persistent = self.party.settings.reconnect > 0
        return Links(self.peers, self._current_connector, self._terms, persistent, self._offer)

    def _current_connector(self) -> Connector:
        assert self._connector is not None  # it is None only if there are no peers
        return self._connector

    def _offer(self) -> Offer | None:
        """Build the offer that a peer is sent if it turns out to be an agent."""
        job = self.party.job
        if self.party.name != job.coordinator:
            return None
        file = job.to_file()
        return Offer(
            task=self._task,
            algorithm=job.algorithm.name,
            parameters=file.parameters,
            search=file.search,
            roles={**job.roles},
            session_id=str(self._terms[SESSION_ID]),
            run=self.offered_run,
            earlier_run=self._earlier_run,
        )

    def _try_again(self, error: LinkError) -> None:
        seconds = self.party.settings.reconnect
        self.party.progress.warn(error.text + f"; trying for {seconds:g} s to meet again")
        self.renew(error)
        self._checkpoints.position = 0
        if self._retries is not None:
            self._retries.start_attempt()

    def _release_workers(self) -> None:
        if self._workers is not None:
            self._workers.close()
            self._workers = None


def _final(error: BaseException | None) -> BaseException | None:
    """Turn a lost link into a lasting failure, or the peers would expect this party back."""
    return OutageError(error.text, error.party) if isinstance(error, LinkError) else error


def _alignment_store(party: Party) -> AlignmentFolder | None:
    """Return where the party keeps its side of alignments, if it does.

    A partner consents to keeping them by naming a folder. The active party's default is beside its
    key, because that folder is private and the same for every job.
    """
    settings = party.settings
    place = settings.alignments
    if place is None and party.role == "active":
        place = party.key_folder
    if place is None or not settings.reuse_alignment:
        return None
    # The launcher makes new certificates for every run, so those identify nobody.
    pins = party.job.pins if party.host.identity is None else {}
    certificates = {name: pin.fingerprint for name, pin in pins.items()}
    return AlignmentFolder(place / f"{party.name}.alignments", certificates, party.progress.warn)
