"""A passive party's side of online scoring. The module `active` describes the exchange.

Each reloaded table is blinded under a new secret, so two lists do not show which ids came or went.
"""

import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import msgspec

from parties.alignment.curve_lookup import BlindedList
from parties.core.context import Context
from parties.core.limits import Limits
from parties.inference.scorer import answer_requests
from protocol.compute.workers import Workers
from protocol.errors import InputError, PeerError
from protocol.messages.serving import OfferedModel, ServingChoice, ServingOffer, ServingProposal
from protocol.transport.channel import Channel
from vfl.serving.controls import DRAIN_SECONDS, Controls
from vfl.serving.reconnect import ReconnectLoop, no_common_model
from vfl.serving.staleness import TableWatch
from vfl.serving.versions import ModelVersion, ModelVersions, resolved_folder
from vfl.session.erasures import JobErasures
from vfl.session.session import Session
from vfl.store.folder import RunFolder
from vfl.store.loading import StoredModel, load_model
from vfl.tables.rows import LoadedTable
from vfl.tasks.reading import read_for_scoring

_POLL_SECONDS = 0.02


@dataclass
class _Loaded:
    """A passive party's share of one model, with its table and the limits that it enforces."""

    model: StoredModel
    rows: LoadedTable
    limits: Limits
    blinded: BlindedList | None = None  # the ids, under a secret that serves only one connection

    def blind(self) -> None:
        """Blind the ids before this version is offered, so that no request waits for it.

        It uses one thread, which leaves room for scoring.
        """
        self.blinded = BlindedList(self.rows.table.ids)
        with closing(Workers(1)) as workers:
            self.blinded.tokens(workers)


class PassiveSide:
    """A passive party's service, which answers the active party's lookups and scoring requests."""

    def __init__(self, session: Session, controls: Controls) -> None:
        self._session = session
        self._party = session.party
        self._controls = controls
        self._reconnect_loop = ReconnectLoop(session)
        self._folder = session.party.folder
        self._watch = TableWatch(self._party)
        self._versions = ModelVersions(self._load, self._party.progress)
        self._channel: Channel | None = None
        self._offer_lock = threading.Lock()  # so that the last offer sent is the latest
        self._offered_stale = False
        self._in_use: ModelVersion[_Loaded] | None = None  # the version that answers requests
        self._choice_lock = threading.Lock()  # so that a chosen version is at once in use

    def serve(self) -> NoReturn:
        """Serve until the party is stopped, which raises KeyboardInterrupt."""
        if self._party.authorisation is not None:
            erasures = self._party.authorisation.erasures
            erasures.handle_with(partial(self._drop_erased, erasures))
        with (
            self._controls.handled_by(self._reload, self._drain),
            self._watch.watching(self._controls.reload, self._pause_if_stale),
        ):
            self._reconnect_loop.run(self._answer_active_party)

    def _load(self) -> tuple[str, _Loaded]:
        party = self._party
        model = load_model(resolved_folder(self._folder), party.job, party.name)
        with self._watch.loading():
            rows = read_for_scoring(party, model.schema)
        limits = party.settings.limits(model.manifest.settings)
        model.algorithm.kernel_loader(limits)()  # so that the first request does not wait for it
        # Check the reason codes now, or the first request for reasons would stop the service.
        absent = limits.reason_codes.keys() - {column.name for column in rows.table.columns}
        if unknown := sorted(absent - set(party.host.optional_columns)):
            raise InputError(
                f"a reason code is given for {unknown[0]!r}, which the model does not have"
            )
        codes = {name: code for name, code in limits.reason_codes.items() if name not in absent}
        limits = msgspec.structs.replace(limits, reason_codes=codes)
        return model.manifest.run, _Loaded(model, rows, limits)

    def _answer_active_party(self, context: Context) -> None:
        """Answer the active party over one link, with each model that it chooses in turn."""
        channel = context.peer("active")
        self._channel = channel
        channel.out_of_band[ServingProposal] = self._handle_proposal
        try:
            self._send_offer()
            while True:
                choice = channel.receive(ServingChoice)
                self._answer_with_model(choice.run, channel)
        except PeerError:
            if self._controls.stopping:
                raise KeyboardInterrupt from None
            raise
        finally:
            self._channel = None
            self._in_use = None
            self._versions.current.content.blinded = None

    def _answer_with_model(self, run: str | None, channel: Channel) -> None:
        """Answer requests with the model of `run`, until the active party is done with it."""
        if run is None:
            raise no_common_model(channel.peer)
        channel.require(not self._is_long_stale(), "the choice of a model while none is offered")
        with self._choice_lock:
            version = self._versions.choose(run)
            self._in_use = version
        if version is None:
            raise channel.blame("the choice of a model that was not offered")
        self._send_offer()  # the earlier model is no longer available
        loaded = version.content
        table = loaded.rows.table
        context = self._session.context({channel.peer: channel}, loaded.model)
        context = replace(context, limits=loaded.limits)
        loaded.blinded = loaded.blinded or BlindedList(table.ids)
        context.progress.note(
            f"answering {channel.peer} for {len(table):,} records, with model {run}"
        )
        algorithm = self._party.job.algorithm
        with context.budget.counting_ahead():
            answer_requests(algorithm, loaded.model.share, table, context, blinded=loaded.blinded)
        self._in_use = None

    def _handle_proposal(self, proposal: ServingProposal) -> None:
        """React to the news that the active party has loaded a model that we have not offered.

        An agent has no operator to reload it, and holds every model that it trained with this
        partner, so it loads the model by itself. Any other party only tells its operator.
        """
        party = self._party
        if party.authorisation is not None and (
            run_dir := party.authorisation.find_model(proposal.run)
        ):
            self._folder = RunFolder(run_dir / party.name)
            self._controls.reload()
        else:
            coordinator = party.job.coordinator
            party.progress.note(f"{coordinator} is ready to change over to model {proposal.run}")

    def _send_offer(self) -> None:
        """Tell the active party which models are loaded here, and whether we pause or stop."""
        with self._offer_lock:
            models = {
                run: OfferedModel(version.number, version.content.limits.allow_explain)
                for run, version in self._versions.available().items()
            }
            self._offered_stale = self._watch.is_stale
            channel = self._channel  # read once, because another thread may clear it
            if channel is not None:
                channel.send(ServingOffer(models, self._controls.stopping, self._offered_stale))

    def _reload(self) -> None:
        self._session.reload_certificates()
        self._versions.reload(_Loaded.blind)
        self._watch.reloaded(self._versions)
        self._announce_change()

    def _announce_change(self) -> None:
        # A lost link does no harm, because the next starts with an offer. A stop needs none.
        with suppress(PeerError, KeyboardInterrupt):
            self._send_offer()

    def _drop_erased(self, erasures: JobErasures) -> None:
        """Take erased customers out of the loaded tables, and return once none can be scored.

        This needs no file, so it also works while the table cannot be read. The active party
        changes over between two batches, as after a reload.
        """

        def without_erased(loaded: _Loaded) -> _Loaded | None:
            rows = erasures.admit(loaded.rows)
            if rows is loaded.rows:
                return None
            revised = _Loaded(loaded.model, rows, loaded.limits)
            revised.blind()
            return revised

        self._versions.revise(without_erased)
        self._announce_change()
        with self._choice_lock:
            version = self._in_use
        deadline = time.monotonic() + DRAIN_SECONDS
        while version and version is self._in_use and self._versions.is_replaced(version):
            if time.monotonic() > deadline:
                self._cut_link("went on with a table from which customers were erased")
            time.sleep(_POLL_SECONDS)

    def _pause_if_stale(self) -> None:
        """Tell the active party when the table goes stale, and see that it stops asking."""
        if self._watch.is_stale != self._offered_stale:
            self._announce_change()
        if self._is_long_stale() and self._in_use is not None:
            self._cut_link("went on with a table that cannot be read")

    def _is_long_stale(self) -> bool:
        """Whether the active party has had the time to finish the requests that it had accepted."""
        since = self._watch.stale_since
        return since is not None and time.monotonic() > since + DRAIN_SECONDS

    def _cut_link(self, fault: str) -> None:
        active = self._party.job.coordinator
        self._session.interrupt(PeerError(f"{active} {fault}", active))

    def _drain(self) -> None:
        """Announce that we are stopping, and stop after the time for a drain at the latest.

        The active party ends the link once it has answered the requests that it has accepted.
        """
        if self._channel is not None:
            self._announce_change()
            time.sleep(DRAIN_SECONDS)
        self._reconnect_loop.end()
