"""The scorer, which scores or explains records with any model, from a file or online.

    active <-> passive   the blinded lookup of ids (see `parties.alignment.lookup`)
    active -> passive    ScoringRequest, then the algorithm's own messages for each batch
    active -> passive    ScoringDone

A passive party learns how many ids were looked up, and which of its records were scored how often.
Scores stay with the active party. A horizontal model is a model with no partners: every row counts
as matched, and nothing is sent.
"""

import itertools
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from parties.algorithm import Algorithm, Explanation
from parties.alignment.curve_lookup import Blind, BlindedList
from parties.alignment.id_list import IdList
from parties.alignment.lookup import ABSENT, LONG_LIST, ActiveLookup, PassiveLookup
from parties.core.context import Context
from parties.core.table import Table
from parties.evaluation.profile import Answers, Profile
from parties.inference.reasons import explanation_columns
from protocol.errors import LimitError
from protocol.messages.scoring import ScoringDone, ScoringRequest
from protocol.text import Option, Text

Columns = dict[str, np.ndarray]

_SCORE_BATCH = 100_000
_EXPLAIN_BATCH = 4096  # a partner answers for every row at every one of its nodes


@dataclass(frozen=True)
class Scores:
    """A table's results, as the columns of scores.csv. A row not `scored` holds NaN or None."""

    columns: Columns
    scored: np.ndarray


@dataclass(frozen=True)
class Observed(Scores):
    """Scores with all else that scoring shows to the party that gets them.

    `margins` include any offsets but no calibration, and have shape (rows, outputs).
    """

    margins: np.ndarray
    found: dict[str, np.ndarray]  # for each partner, True for the rows that it holds
    answers: Answers

    @property
    def matched(self) -> np.ndarray:
        """True for the rows that every partner holds."""
        return np.all([self.scored, *self.found.values()], axis=0)

    def take(self, rows: np.ndarray) -> "Observed":
        """Return the given rows (positions or a mask), in that order."""

        def taken(arrays: Columns) -> Columns:
            return {name: values[rows] for name, values in arrays.items()}

        answers = {partner: taken(asked) for partner, asked in self.answers.items()}
        return Observed(
            taken(self.columns), self.scored[rows], self.margins[rows], taken(self.found), answers
        )


class Scorer:
    """The side of scoring that gets the results: the active party, or a horizontal model's holder.

    A scorer belongs to one set of connections, and takes any number of tables until `end`. If the
    context has no channel to the model's partners, the local model scores every row.

    With `only_table`, it takes just that table. It can then use quicker ways to look its ids up,
    tells the user how many matched, and keeps the partners' answers for measuring drift.
    """

    def __init__(
        self, algorithm: Algorithm, share: Any, context: Context, only_table: Table | None = None
    ) -> None:
        self._algorithm = algorithm
        self._share = share
        self._context = context
        self._channels = context.peers("passive")
        self._answers: dict[tuple[str, str], list[np.ndarray]] = {}  # by partner and question
        self._only_ids = None
        if only_table is not None and self._channels:
            # The ids are made distinct, because equal blinded ids would show which ones repeat.
            self._only_ids = IdList(only_table, context)
            context = replace(context, observer=self._keep_answers)
        self._partners = ActiveLookup(self._context, self._only_ids)
        self._margins = algorithm.scorer(share, context)

    def wait_for_partners(self) -> None:
        """Wait for the partners' lists of ids, so that the first table does not have to."""
        self._partners.look_up(np.empty(0, object))

    def score(self, table: Table) -> Observed:
        """Score every row that all partners hold, and the others with the local model, if any."""
        positions = self._look_up(table)
        matched = (positions != ABSENT).all(axis=0)
        local_margins = None
        if not self._algorithm.horizontal:
            local_margins = self._algorithm.score_local(self._share, table.take(~matched))
        scored = matched if local_margins is None else np.ones(len(table), bool)
        self._context.budget.charge("scored", int(scored.sum()))
        with self._context.progress.phase("routing"):
            margins, answers = self._score_matched(table, positions)
        if local_margins is not None:
            margins[~matched] = local_margins
        margins = table.with_offsets(margins)
        columns = {
            name: _with_missing(values, scored)
            for name, values in self._algorithm.columns(self._share, margins).items()
        }
        if local_margins is not None:
            columns["scored_by"] = np.where(matched, "federated", "local").astype(object)
        found = {channel.peer: positions[i] != ABSENT for i, channel in enumerate(self._channels)}
        return Observed(columns, scored, margins, found, answers)

    def explain(self, table: Table) -> tuple[Columns, Columns]:
        """Return the parts of each row's margin, and the partners' reason codes.

        Partners add 0 to a row that the local model scores. A row without a score holds NaN.
        A row's offset is part of its bias, as in XGBoost.
        """
        positions = self._look_up(table)
        unmatched = np.flatnonzero((positions == ABSENT).any(axis=0))
        local = None
        if len(unmatched):
            local = self._algorithm.explain_local(self._share, table.take(unmatched))
        explained = np.ones(len(table), bool)
        explained[unmatched] = local is not None
        self._context.budget.charge("scored", int(explained.sum()))
        results: tuple[Columns, Columns] = ({}, {})

        def store(rows: np.ndarray, explanation: Explanation) -> None:
            if table.offsets is not None:
                bias = explanation.bias + table.offsets[rows, None]
                explanation = replace(explanation, bias=bias)
            named = explanation_columns(explanation, self._share.target, self._context.name)
            for columns, batch in zip(results, named, strict=True):
                for name, values in batch.items():
                    if name not in columns:
                        columns[name] = np.where(explained, 0.0, np.nan)
                    columns[name][rows] = values

        with self._context.progress.phase("routing"):
            for rows in self._request_batches(positions, explain=True):
                store(rows, self._algorithm.explain(self._share, table.take(rows), self._channels))
        if local is not None:
            zeros = {channel.peer: np.zeros_like(local.bias) for channel in self._channels}
            store(unmatched, replace(local, partners=zeros))
        return results

    def end(self) -> None:
        """Tell the partners that no more tables will come."""
        for channel in self._channels:
            channel.send(ScoringDone())

    def _look_up(self, table: Table) -> np.ndarray:
        """Return each row's position in each partner's list, or ABSENT: shape (partners, rows)."""
        if not self._channels:
            partners = list(self._context.roles.values()).count("passive")
            return np.full((partners, len(table)), ABSENT)
        with self._context.progress.phase("alignment"):
            if self._only_ids is None:
                return self._partners.look_up(table.ids)
            return self._look_up_only_table(table, self._only_ids)

    def _look_up_only_table(self, table: Table, id_list: IdList) -> np.ndarray:
        """Look the announced ids up, refuse a match that looks wrong, and report the overlap."""
        partners = self._partners
        progress = self._context.progress
        no_rows = table.take(np.arange(0))
        has_local_model = self._algorithm.score_local(self._share, no_rows) is not None
        by_id = partners.find()
        positions = by_id[:, id_list.of_rows()]
        lacking = np.count_nonzero((positions == ABSENT).any(axis=0))
        if lacking == len(table) and not has_local_model:
            partners.stop_without_overlap(id_list.ids, by_id)
        partners.refuse_half_match(by_id, table.id_columns_as_typed)
        progress.note(f"{len(table) - lacking:,} of {len(table):,} rows matched")
        if lacking:
            outcome = "the local model scores them" if has_local_model else "their cells stay empty"
            hint = ". " + partners.hint(id_list.ids) if lacking == len(table) else ""
            progress.warn(
                f"a partner lacks {lacking:,} of the {len(table):,} rows, so {outcome}" + hint
            )
        return positions

    def _score_matched(self, table: Table, positions: np.ndarray) -> tuple[np.ndarray, Answers]:
        """Return the margins, which are 0 for unmatched rows, and any answers that were kept."""
        if not len(positions):  # with no partner, there is nobody to hide the rows' order from
            return self._margins(table), {}
        margins = np.zeros((len(table), self._share.target.width))
        batches = self._request_batches(positions, explain=False)
        for rows in batches:
            margins[rows] = self._margins(table.take(rows))
        answers: Answers = {}
        for (partner, question), pieces in self._answers.items():
            values = np.full(len(table), np.nan, pieces[0].dtype)
            values[np.concatenate(batches)] = np.concatenate(pieces)
            answers.setdefault(partner, {})[question] = values
        self._answers.clear()
        return margins, answers

    def _request_batches(self, positions: np.ndarray, explain: bool) -> list[np.ndarray]:
        """Announce the matched rows to the partners, and return them in batches."""
        rows = np.flatnonzero((positions != ABSENT).all(axis=0))
        if not len(rows):
            return []
        # The order of a partner's tokens is random, so it tells nobody the order of our file.
        # Rows of one id share a token, so those are shuffled here.
        ties = np.frombuffer(secrets.token_bytes(4 * len(rows)), "<u4")
        rows = rows[np.lexsort([ties, *positions[:, rows]])]
        for channel, its_positions in zip(self._channels, positions, strict=True):
            channel.send(ScoringRequest(its_positions[rows].astype("<u4").tobytes(), explain))
        return _in_batches(rows, explain)

    def _keep_answers(self, partner: str, question: str, answers: np.ndarray) -> None:
        self._answers.setdefault((partner, question), []).append(answers)


def observe_table(algorithm: Algorithm, share: Any, table: Table, context: Context) -> Observed:
    """Score one table with a scorer of its own, and return all that scoring shows."""
    with _loading_kernels(algorithm, table, context):
        scorer = Scorer(algorithm, share, context, only_table=table)
        observed = scorer.score(table)
    scorer.end()
    return observed


def score_table(
    algorithm: Algorithm, share: Any, table: Table, context: Context, profile: Profile | None = None
) -> Columns:
    """Score one table, warn of drift from the `profile`, and return the columns of scores.csv."""
    observed = observe_table(algorithm, share, table, context)
    if profile is not None:
        if table.offsets is not None and len(np.unique(table.offsets)) == 1:
            # One offset for all rows asks for rates, such as a year's claims. Training's scores
            # had each row's own offset, so they say nothing about those.
            profile = msgspec.structs.replace(profile, scores=[])
        outputs = share.target.outputs(observed.margins)
        for warning in profile.warnings(outputs, observed.answers, observed.matched):
            context.progress.warn(warning)
    return observed.columns


def explain_table(
    algorithm: Algorithm, share: Any, table: Table, context: Context
) -> tuple[Columns, Columns]:
    """Explain one table, and return the columns of reasons.csv and the reason codes."""
    scorer = Scorer(algorithm, share, context, only_table=table)
    columns = scorer.explain(table)
    scorer.end()
    return columns


def answer_requests(
    algorithm: Algorithm,
    share: Any,
    table: Table,
    context: Context,
    on_request: Callable[[np.ndarray], object] = lambda rows: None,
    blinded: BlindedList | None = None,
    blind: Blind = BlindedList,
) -> None:
    """Do a passive party's whole part in scoring, until the active party is done.

    `on_request` is told the rows of each request. `blinded` are the table's ids if they are blinded
    already, and otherwise `blind` blinds them when the lookup needs that.
    """
    with context.progress.phase("alignment"), _loading_kernels(algorithm, table, context):
        id_list = PassiveLookup(blinded or IdList(table, context), context, blind)
        answer_score = algorithm.answerer(share, context)
        if len(table) >= LONG_LIST:  # the active party is now busy with this party's tokens
            algorithm.prepare_answerer(answer_score)
        request = id_list.answer_until(ScoringRequest, ScoringDone)
    with context.progress.phase("routing"):
        answered = 0
        answer_explain = partial(algorithm.answer_explain, share, context=context)
        turns = itertools.count()
        while isinstance(request, ScoringRequest):
            rows = id_list.rows_at(request.positions)
            answered += len(np.unique(rows))  # several rows may meet one record
            id_list.channel.require(answered <= id_list.looked_up, "more records than it looked up")
            id_list.refuse_half_match(rows, table.id_columns_as_typed)
            wanted = np.sort(rows).tobytes()
            context.budget.note_input(f"request {next(turns)}", (request.explain, wanted))
            answer = answer_explain if request.explain else answer_score
            _answer_request(rows, request.explain, answer, table, context)
            on_request(rows)
            request = id_list.answer_until(ScoringRequest, ScoringDone)
    context.progress.note(f"answered for {answered:,} of the {id_list.looked_up:,} ids looked up")


@contextmanager
def _loading_kernels(algorithm: Algorithm, table: Table, context: Context) -> Iterator[None]:
    """Load the kernels for a long table in the background, where its lookup waits for the peer."""
    if len(table) < LONG_LIST or not context.channels:
        yield
        return
    with ThreadPoolExecutor(1) as background:
        loading = background.submit(algorithm.kernel_loader(context.limits))
        yield
        loading.result()


def _answer_request(
    rows: np.ndarray,
    explain: bool,
    answer: Callable[[Table], None],
    table: Table,
    context: Context,
) -> None:
    channel = context.peer("active")
    if explain and not context.limits.allow_explain:
        raise LimitError(
            Text(
                "{} asked for explanations, which need this party's {}",
                channel.peer,
                Option("allow_explain", True),
            ),
            "allow_explain",
        )
    # All at once, so that a request past the limit is refused whole and uses none of it up.
    context.budget.charge("scored", len(rows))
    for batch in _in_batches(rows, explain):
        answer(table.take(batch))


def _in_batches(rows: np.ndarray, explain: bool) -> list[np.ndarray]:
    size = _EXPLAIN_BATCH if explain else _SCORE_BATCH
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _with_missing(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Put NaN, or None if they are not floats, where `values` are not `present`."""
    if values.dtype.kind == "f":
        return np.where(present, values, np.nan)
    result = values.astype(object)
    result[~present] = None
    return result
