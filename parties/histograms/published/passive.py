"""A passive party answers four requests. Each of the first three needs the one before it.

TrainingRows      ->  bin those rows, and answer with ColumnShapes
SampledRows       ->  receive their encrypted Gradients
HistogramRequest  ->  answer with FilledBins and encrypted BinSums
SplitRequest      ->  keep each rule under a record number, and answer which rows go left
"""

import numpy as np

from parties.core.context import Context
from parties.core.table import Table
from parties.histograms.columns import offer_columns, read_cut
from parties.histograms.published.encrypted_rows import EncryptedRows
from parties.histograms.published.places import read_places
from parties.trees.own_columns import NOWHERE, OwnColumns
from parties.trees.rules import Rule
from protocol.crypto.paillier.keys import PublicKey, read_key
from protocol.errors import LimitError
from protocol.messages.base import Message
from protocol.messages.secureboost import (
    HistogramRequest,
    SampledRows,
    SplitAnswer,
    SplitRequest,
    TrainingRows,
)
from protocol.transport.channel import pack_flags


class OpenPassive:
    """The `PassiveSide` of the published protocol. Without a `depth`, it counts no trees."""

    requests = (TrainingRows, SampledRows, HistogramRequest, SplitRequest)

    def __init__(
        self,
        table: Table,
        rules: list[Rule],
        max_bins: int,
        key_bits: int,
        context: Context,
        depth: int | None = None,
    ) -> None:
        self._table = table
        self._rules = rules
        self._context = context
        self._max_bins = max_bins
        self._depth = depth
        self._key_bits = key_bits
        self._fit: _Fit | None = None

    def answer(self, request: Message) -> None:
        channel = self._context.peer("active")
        match request:
            case TrainingRows():
                key = read_key(channel, request.key, self._key_bits)
                training = channel.flags(request.flags, len(self._table))
                own = offer_columns(
                    self._table, training, self._max_bins, self._rules, self._context
                )
                self._fit = _Fit(key, training, own, self._depth, self._context)
            case SampledRows() if self._fit:
                self._fit.receive_gradients(request)
            case HistogramRequest() if self._fit:
                self._fit.answer_histograms(request)
            case SplitRequest() if self._fit:
                self._fit.answer_splits(request)
            case _:
                raise channel.blame("a message out of order")


class _Fit:
    """A passive party's state for one choice of training rows."""

    def __init__(
        self,
        key: PublicKey,
        training: np.ndarray,
        own: OwnColumns,
        depth: int | None,
        context: Context,
    ) -> None:
        self._key = key
        self._training = training
        self._own = own
        self._context = context
        self._channel = context.peer("active")
        self._rows: EncryptedRows | None = None
        self._depth = depth
        self._nodes_left = 0

    def receive_gradients(self, header: SampledRows) -> None:
        self._rows = None  # free the last tree's before the next arrive
        with self._context.progress.phase("receiving gradients"):
            count = len(self._training)
            workers = self._context.workers
            self._rows = EncryptedRows(header, self._channel, self._key, count, workers)
        self._channel.require(self._training[self._rows.sampled].all(), "rows that do not train")

    def answer_histograms(self, request: HistogramRequest) -> None:
        channel = self._channel
        rows = self._rows
        if rows is None:
            raise channel.blame("a message out of order")
        places = read_places(channel, request.places, rows.count, request.nodes)
        columns = channel.flags(request.columns, len(self._own.columns))
        channel.require(columns.any(), "a request without columns")
        self._check_sizes(places, request.nodes)
        self._count_trees(request.nodes, is_root=request.nodes == 1 and NOWHERE not in places)
        with self._context.progress.phase("histograms"):
            rows.answer(self._own, places, request.nodes, columns)

    def answer_splits(self, request: SplitRequest) -> None:
        count = len(self._training)
        places = read_places(self._channel, request.places, count, len(request.cuts))
        self._check_sizes(places, len(request.cuts))
        self._count_trees(len(request.cuts), is_root=False)
        with self._context.progress.phase("splitting"):
            cuts = [read_cut(cut, self._own.columns, self._channel) for cut in request.cuts]
            first_record, left = self._own.split(cuts, places)
        self._channel.send(SplitAnswer(first_record, pack_flags(left[places != NOWHERE])))

    def _count_trees(self, nodes: int, is_root: bool) -> None:
        """Charge this party's budget for the trees that these nodes start.

        A tree starts at a root, and also wherever the last one cannot hold the nodes.
        """
        if self._depth is None:  # a scorecard borrows these requests, and grows no tree
            return
        nodes_a_tree = 2 * (2**self._depth - 1)  # each is summed, then split
        self._nodes_left = (0 if is_root else self._nodes_left) - nodes
        if self._nodes_left < 0:
            trees, self._nodes_left = divmod(self._nodes_left, nodes_a_tree)
            self._context.budget.charge("trees", -trees)

    def _check_sizes(self, places: np.ndarray, nodes: int) -> None:
        smallest = np.bincount(places[places != NOWHERE], minlength=nodes).min()
        self._channel.require(smallest > 0, "a node without rows")
        min_rows = self._context.limits.min_node_rows
        if smallest < min_rows:
            raise LimitError(
                f"{self._channel.peer} asked about a node of {smallest:,} rows, "
                f"and this party's min_node_rows is {min_rows:,}",
                "min_node_rows",
            )
