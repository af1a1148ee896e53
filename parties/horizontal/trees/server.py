"""The server's part in horizontal trees: the grower, on histograms summed over all clients."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from parties.algorithm import Trained
from parties.core.context import Context
from parties.evaluation.metrics import HIGHER_IS_BETTER
from parties.horizontal.agreement import lead_agreement
from parties.horizontal.parameters import HorizontalTreeParameters
from parties.horizontal.pooled_labels import target_of
from parties.horizontal.trees.bins import announcement, find_summed_bins
from parties.horizontal.trees.forest import (
    SUM_BITS,
    ForestMetricSums,
    ForestShare,
    compact,
    summarise,
)
from parties.trees.binning import Bins
from parties.trees.forest import Forest, Tree
from parties.trees.grower import Branch
from parties.trees.methods import method_for
from parties.trees.parameters import check_monotone
from parties.trees.rules import Rule
from parties.trees.splits import Columns, Split
from parties.trees.statistics import steps_for
from parties.trees.stopping import EarlyStopping
from protocol.crypto.aggregation.layouts import Layout, WideLayout, WordLayout
from protocol.crypto.aggregation.server import Collector
from protocol.messages.base import Message
from protocol.messages.horizontal import (
    Agreement,
    FinalForest,
    MagnitudesRequest,
    SplitsChosen,
    SummedHistogramsRequest,
    TotalsRequest,
    TreesGrown,
    TreesSoFar,
)
from protocol.transport.channel import Channel, pack_flags

_MAX_WORDS_PER_SUM = 2**22


class ForestCheckpoint(msgspec.Struct):
    """What the server saves after each round of trees, so that the run can resume."""

    forest: Forest
    history: list[dict[str, float]] = []


@dataclass(frozen=True)
class Members:
    """The clients that have rows, all of which take part in every sum."""

    collector: Collector
    channels: list[Channel]

    def sum(self, request: Message, layout: Layout) -> np.ndarray:
        return self.collector.sum_of_all(
            request, layout, [channel.peer for channel in self.channels]
        )

    def send(self, message: Message) -> None:
        for channel in self.channels:
            channel.send(message)


def train_server(table: None, parameters: HorizontalTreeParameters, context: Context) -> Trained:
    """Lead a whole run as the server, and return the forest with its summary."""
    progress = context.progress
    collector = Collector(context.peers("client"))
    with progress.phase("agreement"):
        agreement, names, _ = lead_agreement(parameters, context, collector, min_clients=2)
    members = Members(collector, [context.channels[name] for name in names])
    with progress.phase("binning"):
        bins = find_summed_bins(agreement.encoding.features, parameters.bins, members.sum)
        members.send(announcement(bins))

    check_monotone(parameters, agreement.monotone)
    state = ForestCheckpoint(Forest(_base_margins(parameters, agreement)))
    if rounds_done := max(context.checkpoints.steps(), default=0):
        state = context.checkpoints.load(rounds_done, ForestCheckpoint)
    forest = state.forest
    history = state.history
    members.send(TreesSoFar(msgspec.msgpack.encode(forest)))

    metric_sums = ForestMetricSums(parameters, agreement)
    rounds = parameters.trees
    metric = method_for(parameters, target_of(agreement)).metric
    stopping = EarlyStopping(metric, metric in HIGHER_IS_BETTER, parameters.early_stopping_rounds)
    progress.step("tree", rounds_done, rounds, {})
    while True:
        kept_rounds, finished = stopping.decide(history, rounds)
        if finished:
            break
        with progress.phase("histograms"):
            trees = _grow_round(len(history), parameters, agreement, bins, forest.rules, members)
        forest.trees += trees
        with progress.phase("metrics"):
            grown = compact([0.0] * len(forest.base), trees, forest)
            summed = members.sum(TreesGrown(msgspec.msgpack.encode(grown)), metric_sums.layout)
            history.append(metric_sums.read(summed))
        with progress.phase("checkpoints"):
            context.checkpoints.save(len(history), state)
        progress.step("tree", len(history), rounds, history[-1])

    kept_trees = kept_rounds * len(forest.trees) // len(history)
    forest = compact(forest.base, forest.trees[:kept_trees], forest)
    collector.announce(FinalForest(msgspec.msgpack.encode(forest), history))
    share = ForestShare(target_of(agreement), agreement.encoding, forest)
    return Trained(share, summarise(share, agreement, history))


def _grow_round(
    round: int,
    parameters: HorizontalTreeParameters,
    agreement: Agreement,
    bins: Sequence[Bins],
    rules: list[Rule],
    members: Members,
) -> list[Tree]:
    """Grow one round of boosting, with a tree for each output, or CART's only tree."""
    method = method_for(parameters, target_of(agreement))
    slots = method.trees * method.slots
    magnitudes = members.sum(MagnitudesRequest(round), WideLayout(slots))
    steps = steps_for(magnitudes.astype(np.float64), SUM_BITS)
    totals = members.sum(TotalsRequest(steps.tolist()), WordLayout(slots))
    columns = Columns(
        np.array([column.size for column in bins], np.int64),
        np.array([column.cuts is None for column in bins], bool),
        np.array([agreement.monotone.get(column.name, 0) for column in bins], np.int8),
    )
    rng = np.random.default_rng([parameters.seed, round])
    trees = []
    for output in range(method.trees):
        tree_slots = slice(output * method.slots, (output + 1) * method.slots)
        source = SummedHistograms(columns, bins, rules, members, output, method.slots)
        trees.append(
            Tree(method.grow(source, totals[tree_slots], steps[tree_slots], rng)[0], output)
        )
    return trees


@dataclass
class SummedHistograms:
    """The grower's source of histograms for one tree, which asks the clients for sums.

    The clients keep track of which rows are in which node.
    """

    columns: Columns
    bins: Sequence[Bins]
    rules: list[Rule]
    members: Members
    output: int
    slots: int

    def usable(self, node: int) -> np.ndarray:
        return np.ones(len(self.columns), bool)

    def histograms(self, nodes: list[int], columns: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(nodes), self.columns.bin_count, self.slots), np.int64)
        wanted = np.repeat(columns, self.columns.sizes)
        words = int(wanted.sum()) * self.slots
        nodes_per_sum = max(_MAX_WORDS_PER_SUM // words, 1)
        for start in range(0, len(nodes), nodes_per_sum):
            batch = nodes[start : start + nodes_per_sum]
            request = SummedHistogramsRequest(self.output, batch, pack_flags(columns))
            summed = self.members.sum(request, WordLayout(len(batch) * words))
            sums[start : start + nodes_per_sum, wanted] = summed.reshape(len(batch), -1, self.slots)
        return sums

    def split(self, splits: dict[int, Split], first_child: int) -> list[Branch]:
        chosen = splits.values()
        left_bins = [pack_flags(split.left) for split in chosen]
        self.members.send(SplitsChosen(list(splits), [split.column for split in chosen], left_bins))
        branches = []
        for split in chosen:
            # Either child's histogram costs the same to mask and send.
            branches.append(Branch(None, split.column, len(self.rules), left_is_smaller=True))
            self.rules.append(self.bins[split.column].rule(split.left, split.next_bin))
        return branches


def _base_margins(parameters: HorizontalTreeParameters, agreement: Agreement) -> list[float]:
    """Return the margins before any tree.

    They are computed from one row for each class, or from one row with the mean label.
    """
    target = target_of(agreement)
    method = method_for(parameters, target)
    if not target.classes:
        return method.start(np.array([agreement.label_mean]), np.ones(1))
    totals = np.array(agreement.class_totals)
    weights = np.sign(totals) if agreement.balanced else totals
    return method.start(np.arange(len(totals), dtype=np.float64), weights)
