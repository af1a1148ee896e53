"""The active party's side of online scoring.

    passive -> active   ServingOffer     at first, and then at any moment when it changes
    active -> passive   ServingChoice    then lookups and scoring (see `parties.inference.scorer`)
    active -> passive   ServingProposal  after a reload, for a model that it has not offered
    active -> passive   ScoringDone      between two batches, after any party's reload
    active -> passive   ServingChoice    and so on; it waits while a partner's table is stale

The links stay up through a reload. Requests wait in the queue while the parties switch models.
The holder of a horizontal model takes this side too, with no partners.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, NoReturn

import numpy as np

from parties.core.context import Context
from parties.core.table import Table
from parties.inference.reasons import adverse_reasons
from parties.inference.scorer import Columns, Scorer, Scores
from protocol.compute.workers import Workers
from protocol.errors import InputError, LimitError, PeerError, RefusalError
from protocol.messages.serving import OfferedModel, ServingChoice, ServingOffer, ServingProposal
from protocol.text import Option, Text
from protocol.transport.channel import Channel
from vfl.serving.controls import DRAIN_SECONDS, Controls
from vfl.serving.options import WebOptions
from vfl.serving.reconnect import ReconnectLoop, no_common_model
from vfl.serving.records import RecordReader
from vfl.serving.request_queue import BatchScorer
from vfl.serving.staleness import TableWatch
from vfl.serving.versions import ModelVersions, model_name, resolved_folder
from vfl.serving.web import WebService
from vfl.session.budget import StoredBudget
from vfl.session.session import Session
from vfl.store.loading import StoredModel
from vfl.tables.records import table_from_records
from vfl.tasks.reading import read_for_scoring
from vfl.tasks.scoring import load_share

_PAUSED_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class _Loaded:
    """The active party's share of one model, with the reader of its own table."""

    model: StoredModel
    reader: RecordReader

    @cached_property
    def name(self) -> str:
        return model_name(self.model.manifest.run, self.model.share.target)

    def batch_scorer(self, scorer: Scorer, unwilling: list[str]) -> BatchScorer:
        """Wrap `scorer` for the request queue.

        `unwilling` names the partners that have not agreed to explanations.
        """
        target = self.model.share.target

        def score(table: Table, top: int) -> Scores:
            if top and self.model.manifest.horizontal:
                raise LimitError("reasons are for vertical models", "consent")
            if top and unwilling:
                raise LimitError(
                    Text("reasons need {} at {}", Option("allow_explain", True), unwilling[0]),
                    "allow_explain",
                )
            scores = scorer.score(table)
            if not top:
                return scores
            contributions, codes = scorer.explain(table)
            if not contributions:  # no record could be explained
                return scores
            ranked = adverse_reasons(contributions, codes, target, top)
            return Scores(scores.columns | {"reasons": _reason_lists(ranked)}, scores.scored)

        return BatchScorer(self.name, target, self.reader, score)


class _Plan(NamedTuple):
    """A run that every party holds, and which version of it each party has loaded."""

    run: str
    version: int
    partners: dict[str, OfferedModel]


class ActiveSide:
    """The active party's service, which takes HTTP requests and scores them with its partners."""

    def __init__(self, session: Session, controls: Controls, options: WebOptions) -> None:
        self._session = session
        self._party = session.party
        self._controls = controls
        self._fallback = options.fallback
        self._reconnect_loop = ReconnectLoop(session, self._offer_newest_if_withdrawn)
        self._watch = TableWatch(self._party)
        self._versions = ModelVersions(self._load, self._party.progress)
        self._service = WebService(options, lambda: self._versions.current.content.name)
        self._service.own_table_is_stale = lambda: self._watch.is_stale
        self._service.metrics.watch_reloads(self._versions)

    def serve(self) -> NoReturn:
        """Serve until the party is stopped, which raises KeyboardInterrupt."""
        with (
            self._service.listening(self._party.folder.path, self._party.progress),
            self._serving_fallback(),
            self._controls.handled_by(self._reload, self._drain),
            self._watch.watching(self._controls.reload),
        ):
            self._reconnect_loop.run(self._score_with_partners, keep_trying=self._fallback)

    def _load(self) -> tuple[str, _Loaded]:
        party = self._party
        model = load_share(party, resolved_folder(party.folder))
        if self._fallback:
            no_rows = table_from_records([], [], model.schema)
            if model.algorithm.score_local(model.share, no_rows) is None:
                raise InputError(
                    "{} needs a model that was trained with {}",
                    Option("fallback", True),
                    Option("unmatched", "local"),
                )
        limits = party.settings.limits(model.manifest.settings)
        model.algorithm.kernel_loader(limits)()  # so that the first request does not wait for it
        table = None
        if party.settings.data is not None:
            with self._watch.loading():
                table = read_for_scoring(party, model.schema).table
        return model.manifest.run, _Loaded(model, RecordReader(table, model.schema))

    def _reload(self) -> None:
        self._session.reload_certificates()
        self._versions.reload()
        self._watch.reloaded(self._versions)

    def _offer_newest_if_withdrawn(self, error: Exception) -> None:
        """Let a reload bring the service back after an agent has withdrawn the model in use."""
        if isinstance(error, RefusalError) and error.rule == "withdrawn":
            self._session.offered_run = self._versions.newest.run

    def _drain(self) -> None:
        self._service.drain(DRAIN_SECONDS)
        self._reconnect_loop.end()

    # Scoring with the partners.

    def _score_with_partners(self, context: Context) -> NoReturn:
        """Process requests over one set of links, with a pause while a partner's table is stale."""
        channels = context.peers("passive")
        offers = {channel.peer: channel.receive(ServingOffer) for channel in channels}
        for channel in channels:
            # A partner sends a new offer at any moment, and it replaces the earlier one.
            channel.out_of_band[ServingOffer] = partial(offers.__setitem__, channel.peer)
        while True:
            self._wait_for_tables(offers, context)
            self._score_until_stale(offers, context)

    def _wait_for_tables(self, offers: dict[str, ServingOffer], context: Context) -> None:
        """Wait until no partner's table is stale."""
        if stale := _stale_partner(offers):
            self._service.queue.close(_cannot_read(stale))
            context.progress.warn(f"{_cannot_read(stale)}, so it answers nothing until it can")
        try:
            while _stale_partner(offers):
                self._service.partner_table_is_stale = True
                time.sleep(_PAUSED_POLL_SECONDS)
                for channel in context.peers("passive"):
                    channel.read_out_of_band()
                    if offers[channel.peer].leaving:
                        raise PeerError(f"{channel.peer} is stopping", channel.peer)
        finally:
            self._service.partner_table_is_stale = False

    def _score_until_stale(self, offers: dict[str, ServingOffer], context: Context) -> None:
        """Process requests, switching models when all parties can, until a table goes stale."""
        channels = context.peers("passive")
        queue = self._service.queue
        plan = self._plan(offers, channels)
        counting = ExitStack()  # holds the counters of the model in use
        scorer, batch_scorer = self._start_scoring(plan, context, counting)
        announced = None
        with counting, queue.accepting():
            context.progress.note("ready")
            while True:
                newest = self._versions.newest
                if newest is not announced:
                    announced = newest
                    for channel in channels:
                        if newest.run not in offers[channel.peer].models:
                            channel.send(ServingProposal(newest.run))
                queue.process_next_batch(batch_scorer)
                if not channels:  # which would otherwise pass an interruption on
                    self._session.check_interrupted()
                for channel in channels:
                    channel.read_out_of_band()  # also raises if the partner is lost
                self._release_stopping_partner(offers, batch_scorer)
                if stale := _stale_partner(offers):
                    self._answer_taken_requests(_cannot_read(stale), batch_scorer)
                    scorer.end()
                    return
                latest_plan = self._plan(offers, channels)
                if latest_plan != plan:
                    scorer.end()
                    counting.close()
                    plan = latest_plan
                    scorer, batch_scorer = self._start_scoring(plan, context, counting)

    def _plan(self, offers: dict[str, ServingOffer], channels: list[Channel]) -> _Plan:
        """Choose the newest of our models that every partner holds too."""
        for run, version in reversed(self._versions.available().items()):
            lacking = [channel for channel in channels if run not in offers[channel.peer].models]
            if not lacking:
                partners = {name: offer.models[run] for name, offer in offers.items()}
                return _Plan(run, version.number, partners)
        lacking[0].send(ServingChoice(None))
        # Wait until that partner has stopped, so that it too can tell its user why.
        with suppress(PeerError):
            lacking[0].receive(ServingOffer)
        raise no_common_model(lacking[0].peer)

    def _start_scoring(
        self, plan: _Plan, context: Context, counting: ExitStack
    ) -> tuple[Scorer, BatchScorer]:
        """Tell the partners which model was chosen, and wait until they are ready to score.

        The model's records are counted ahead until `counting` is closed.
        """
        version = self._versions.choose(plan.run)
        self._session.offered_run = plan.run
        loaded = (version or self._versions.current).content
        for channel in context.peers("passive"):
            channel.send(ServingChoice(plan.run))
        context = self._session.context(context.channels, loaded.model)
        scorer = Scorer(loaded.model.algorithm, loaded.model.share, context)
        scorer.wait_for_partners()
        counting.enter_context(context.budget.counting_ahead())
        context.progress.note(f"scoring with model {loaded.name}")
        unwilling = [name for name, held in plan.partners.items() if not held.explains]
        return scorer, loaded.batch_scorer(scorer, unwilling)

    def _release_stopping_partner(
        self, offers: dict[str, ServingOffer], batch_scorer: BatchScorer
    ) -> None:
        """If a partner wants to stop, answer the requests that were taken, and end the links."""
        for name, offer in offers.items():
            # If this party is stopping too, its own drain will soon end the links.
            if offer.leaving and not self._controls.stopping:
                error = PeerError(f"{name} is stopping", name)
                self._answer_taken_requests(error.text.flags, batch_scorer)
                raise error

    def _answer_taken_requests(self, reason: str, batch_scorer: BatchScorer) -> None:
        """Refuse further requests for `reason`, and answer those that are waiting."""
        self._service.queue.close(reason)
        while self._service.queue.process_next_batch(batch_scorer):
            pass

    # Scoring without them, under --fallback.

    @contextmanager
    def _serving_fallback(self) -> Iterator[None]:
        """Process the fallback queue with the local model for the duration of the block.

        The local model has its own thread, because the main one may be waiting for a partner.
        """
        fallback_queue = self._service.fallback_queue
        done = threading.Event()

        def work() -> None:
            version = None
            batch_scorer = None
            with fallback_queue.accepting():
                while not done.is_set():
                    if batch_scorer is None or version is not self._versions.current:
                        version = self._versions.current
                        batch_scorer = self._local_scorer(version.content)
                    fallback_queue.process_next_batch(batch_scorer)

        if self._fallback:
            threading.Thread(target=work, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _local_scorer(self, loaded: _Loaded) -> BatchScorer:
        """Build a scorer that treats every record as one that a partner lacks."""
        party = self._party
        model = loaded.model
        limits = party.settings.limits(model.manifest.settings)
        context = Context(
            name=party.name,
            roles=party.job.roles,
            channels={},
            checkpoints=model.folder.checkpoints,
            workers=Workers(1),
            budget=StoredBudget(model.folder, model.manifest.run, limits),
        )
        scorer = Scorer(model.algorithm, model.share, context)
        return loaded.batch_scorer(scorer, unwilling=[])


def _stale_partner(offers: dict[str, ServingOffer]) -> str | None:
    return next((name for name, offer in offers.items() if offer.stale), None)


def _cannot_read(partner: str) -> str:
    return f"{partner} cannot read its table"


def _reason_lists(ranked: Columns) -> np.ndarray:
    """Gather each row's reasons into one list, and return the lists as an object array.

    The columns of `ranked` alternate between a reason's name and its contribution.
    """
    columns = [values.tolist() for values in ranked.values()]
    lists = []
    for row in zip(*columns, strict=True):
        pairs = zip(row[::2], row[1::2], strict=True)
        lists.append(
            [{"reason": name, "contribution": value} for name, value in pairs if name is not None]
        )
    return np.fromiter(lists, object)
