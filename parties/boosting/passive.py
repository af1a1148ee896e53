"""A passive party's part in training trees. It has columns, and neither labels nor the key.

    TrainingRows      ->  bin those rows, and answer with ColumnShapes
    SampledRows       ->  receive their encrypted Gradients
    HistogramRequest  ->  answer with FilledBins and encrypted BinSums
    SplitRequest      ->  keep each rule under a record number, and answer which rows go left
    RoundDone         ->  save a checkpoint, and answer with RoundSaved
    KeptSplits        ->  the end: forget every other rule

Each of the first three needs the one before it. The active party decides how many there are.
"""

from collections import Counter

import numpy as np

from parties.algorithm import Summary, Trained
from parties.alignment import align_passive
from parties.boosting import routing
from parties.boosting.encrypted_rows import EncryptedRows
from parties.boosting.own_columns import (
    NOWHERE,
    OwnColumns,
    bin_table,
    rows_by_place,
    with_features,
)
from parties.boosting.parameters import BoostParameters, CartParameters, TreeParameters
from parties.boosting.places import read_places
from parties.boosting.rules import Rule
from parties.boosting.trees import PassiveShare
from parties.context import Context
from parties.resume import follow_resume
from parties.table import Table
from protocol.channel import pack_flags
from protocol.errors import InputError, LimitError
from protocol.messages.boosting import (
    ColumnShape,
    ColumnShapes,
    Cut,
    HistogramRequest,
    KeptSplits,
    RoundDone,
    RoundSaved,
    SampledRows,
    SplitAnswer,
    SplitRequest,
    TrainingRows,
)
from protocol.paillier.keys import read_key

_REQUESTS = (TrainingRows, SampledRows, HistogramRequest, SplitRequest, RoundDone, KeptSplits)


def train(
    table: Table, parameters: TreeParameters, context: Context, earlier: PassiveShare | None = None
) -> Trained:
    context.limits.check_key(parameters.key_bits)
    if table.monotone and isinstance(parameters, CartParameters):
        raise InputError("monotone constraints are for secureboost, not for cart")
    channel, progress = context.peer("active"), context.progress
    table, features = with_features(table, earlier.features if earlier else [])
    table = table.take(align_passive(table, context))
    share = PassiveShare(features, [], 0)
    if step := follow_resume(context, channel):
        share = context.checkpoints.load(step, PassiveShare)
    elif earlier:
        context.count_scored(len(table))
        routing.answer(earlier, table, context)
        share = PassiveShare(features, list(earlier.rules), earlier.most_questions)

    planned = parameters.trees if isinstance(parameters, BoostParameters) else 1
    progress.step("tree", step, planned * (1 + parameters.folds), {})
    owner: ColumnOwner | None = None
    while not isinstance(request := channel.receive(*_REQUESTS), KeptSplits):
        match request:
            case TrainingRows():
                owner = ColumnOwner(request, table, share.rules, parameters, context)
            case SampledRows() if owner:
                owner.receive_gradients(request)
            case HistogramRequest() if owner:
                owner.answer_histograms(request)
            case SplitRequest() if owner:
                owner.answer_splits(request)
                share.most_questions += 1
            case RoundDone() if request.step == step + 1:
                step += 1
                context.checkpoints.save(step, share)
                channel.send(RoundSaved())
                progress.step("tree", step, max(request.total, step), {})
            case _:
                raise channel.blame("a message out of order")

    kept = request.records
    channel.require(kept == sorted(set(kept)), "a record number twice")
    channel.require(max(kept, default=-1) < len(share.rules), "an unknown record number")
    share.rules = [share.rules[record] for record in kept]
    return Trained(share, _summary(share, len(table)))


class ColumnOwner:
    """Answers the active party's requests about one choice of training rows."""

    def __init__(
        self,
        request: TrainingRows,
        table: Table,
        rules: list[Rule],
        parameters: TreeParameters,
        context: Context,
    ) -> None:
        self._context, self._channel = context, context.peer("active")
        self._key = read_key(self._channel, request.key, parameters.key_bits)
        self._training = self._channel.flags(request.flags, len(table))
        self._rows: EncryptedRows | None = None
        with context.progress.phase("binning"):
            bins = bin_table(table, self._training, parameters.bins, context.limits.min_bin_rows)
            self._own = OwnColumns(table, bins, rules)
        columns = self._own.columns
        fields = columns.sizes.tolist(), columns.categorical.tolist(), columns.monotone.tolist()
        shapes = [ColumnShape(*shape) for shape in zip(*fields, strict=True)]
        self._channel.send(ColumnShapes(shapes, context.limits.min_node_rows))

    def receive_gradients(self, header: SampledRows) -> None:
        self._rows = None  # free the last tree's before the next arrive
        with self._context.progress.phase("receiving gradients"):
            count, workers = len(self._training), self._context.workers
            self._rows = EncryptedRows(header, self._channel, self._key, count, workers)
        self._channel.require(self._training[self._rows.sampled].all(), "rows that do not train")

    def answer_histograms(self, request: HistogramRequest) -> None:
        channel, rows = self._channel, self._rows
        if rows is None:
            raise channel.blame("a message out of order")
        places = read_places(channel, request.places, rows.count, request.nodes)
        columns = channel.flags(request.columns, len(self._own.columns))
        channel.require(columns.any(), "a request without columns")
        self._check_sizes(places, request.nodes)
        with self._context.progress.phase("histograms"):
            rows.answer(self._own, places, request.nodes, columns)

    def answer_splits(self, request: SplitRequest) -> None:
        count, first_record = len(self._training), len(self._own.rules)
        places = read_places(self._channel, request.places, count, len(request.cuts))
        self._check_sizes(places, len(request.cuts))
        left = np.zeros(count, bool)
        with self._context.progress.phase("splitting"):
            for cut, rows in zip(
                request.cuts, rows_by_place(places, len(request.cuts)), strict=True
            ):
                _, left[rows] = self._own.split(
                    cut.column, self._left_bins(cut), cut.next_bin, rows
                )
        self._channel.send(SplitAnswer(first_record, pack_flags(left[places != NOWHERE])))

    def _left_bins(self, cut: Cut) -> np.ndarray:
        channel, columns = self._channel, self._own.columns
        channel.require(cut.column < len(columns), "a column that does not exist")
        left = channel.flags(cut.left, int(columns.sizes[cut.column]))
        if not columns.categorical[cut.column]:
            taken = int(left[:-1].sum())
            channel.require(left[:taken].all(), "a split that is no threshold")
            beyond = cut.next_bin is None or taken <= cut.next_bin < len(left) - 1
            channel.require(beyond, "a split that is no threshold")
        return left

    def _check_sizes(self, places: np.ndarray, nodes: int) -> None:
        smallest = np.bincount(places[places != NOWHERE], minlength=nodes).min()
        self._channel.require(smallest > 0, "a node without rows")
        if smallest < (least := self._context.limits.min_node_rows):
            raise LimitError(
                f"{self._channel.peer} asked about a node of {smallest:,} rows, "
                f"and this party's min_node_rows is {least:,}",
                "min_node_rows",
            )


def _summary(share: PassiveShare, rows: int) -> Summary:
    """Gains would tell this party about the labels, so its importance counts splits."""
    uses = Counter(rule.column for rule in share.rules)
    return Summary(
        facts={"matched rows": rows, "splits": len(share.rules), "importance": "share of splits"},
        unit="tree",
        importance={f.name: uses[f.name] / max(len(share.rules), 1) for f in share.features},
    )
