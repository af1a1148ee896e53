"""The finished forest, which every party holds whole, with its metrics and its summary."""

import msgspec
import numpy as np

from parties.algorithm import Summary
from parties.core.labels import LOG_LINKED, Target
from parties.core.table import Kind, Table
from parties.horizontal.arrays import with_columns
from parties.horizontal.inputs import check_columns
from parties.horizontal.metric_sums import MetricSums
from parties.horizontal.parameters import HorizontalTreeParameters
from parties.horizontal.pooled_labels import prior_margins, target_of
from parties.trees import walk
from parties.trees.forest import Forest, Tree
from parties.trees.methods import method_for
from protocol.crypto.aggregation.layouts import WideLayout
from protocol.messages.horizontal import Agreement, Encoding, Feature
from protocol.transport.channel import Channel

SUM_BITS = 53  # what is left of a word beside the room for every client


class ForestShare(msgspec.Struct, frozen=True):
    """The stored result of horizontal trees: the whole model, the same at every party."""

    target: Target
    encoding: Encoding
    forest: Forest

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.encoding.features

    @property
    def kinds(self) -> dict[str, Kind]:
        return {feature.name: feature.kind for feature in self.features}


def score(share: ForestShare, table: Table) -> np.ndarray:
    """Return the forest's margins for the table, with shape (rows, outputs)."""
    table = with_columns(table)
    check_columns(table, share.encoding)
    return walk.margins(share.forest, table)


def compact(base: list[float], trees: list[Tree], source: Forest) -> Forest:
    """Return a forest of copies of some of the source's trees, with only the rules they use."""
    forest = msgspec.convert(msgspec.to_builtins(Forest(base, trees)), Forest)
    forest.rules = [source.rules[record] for record in forest.renumber(None)]
    return forest


def read_forest(server: Channel, data: bytes, agreement: Agreement) -> Forest:
    """Decode a forest that the server sent, and blame the server if it is malformed."""
    try:
        forest = msgspec.msgpack.decode(data, type=Forest)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise server.blame("malformed trees") from None
    width = target_of(agreement).width
    features = agreement.encoding.features
    is_text = {feature.name: feature.kind == "category" for feature in features}
    numbers = [*forest.base, *(rule.threshold or 0.0 for rule in forest.rules)]
    valid = len(forest.base) == width
    valid &= all(is_text.get(rule.column) == (rule.threshold is None) for rule in forest.rules)
    for tree in forest.trees:
        size = len(tree.nodes[0].value) if tree.nodes else 0
        valid &= size > 0 and 0 <= tree.output <= width - size
        # Each node but the root is the child of one earlier node.
        valid &= [node.left for node in tree.splits()] == list(range(1, len(tree.nodes), 2))
        valid &= len(tree.nodes) % 2 == 1
        for number, node in enumerate(tree.nodes):
            numbers += [*node.value, node.gain, node.cover]
            valid &= len(node.value) == size and node.party is None
            valid &= not node.left or (node.left > number and 0 <= node.record < len(forest.rules))
    server.require(valid and np.isfinite(numbers).all(), "malformed trees")
    return forest


class ForestMetricSums:
    """The sums from which the metrics of a forest are computed.

    The vector holds the `MetricSums` of the training and validation rows. Two more slots hold the
    total loss of each part, for an objective that reports a loss of its own.
    """

    def __init__(self, parameters: HorizontalTreeParameters, agreement: Agreement) -> None:
        self._target = target_of(agreement)
        self._metric_sums = MetricSums(
            self._target, ("train", "validation"), prior_margins(agreement)[0]
        )
        self._loss = method_for(parameters, self._target).own_loss
        self.layout = WideLayout(self._metric_sums.size + 2)

    def compute(
        self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray, held_out: np.ndarray
    ) -> list[float]:
        """Return a client's vector of sums. `held_out` marks its validation rows."""
        scores = margins if self._target.classes else self._target.outputs(margins)
        losses = self._loss.row_losses(y, scores) if self._loss else np.zeros(len(y))
        parts = (~held_out, held_out)
        sums = [self._metric_sums.compute(scores[rows], y[rows], weights[rows]) for rows in parts]
        total_losses = [weights[rows] @ losses[rows] for rows in parts]
        return [*np.concatenate(sums), *total_losses]

    def read(self, summed: np.ndarray) -> dict[str, float]:
        """Return the metrics in the sum of all clients' vectors."""
        sums, losses = np.split(summed.astype(np.float64), [self._metric_sums.size])
        metrics = self._metric_sums.read(sums)
        weights = sums[:: self._metric_sums.part_size]
        for part, loss, weight in zip(self._metric_sums.parts, losses, weights, strict=True):
            if self._loss and weight > 0:
                metrics[f"{part}_loss"] = float(loss / weight)
                if self._target.objective in LOG_LINKED:
                    metrics[f"{part}_deviance"] = 2 * metrics[f"{part}_loss"]
        return metrics


def summarise(share: ForestShare, agreement: Agreement, history: list[dict[str, float]]) -> Summary:
    """Return the summary of a finished run, with the metrics of the last round that was kept."""
    forest = share.forest
    summary = Summary(unit="tree", history=history)
    summary.facts = {
        "objective": share.target.describe(),
        "clients": agreement.clients,
        "rows": agreement.rows,
        "trees": len(forest.trees),
    }
    kept_rounds = len(history)
    forest_rounds = len(forest.trees) // share.target.width
    if 0 < forest_rounds < kept_rounds:
        kept_rounds = forest_rounds
        summary.facts["best round"] = kept_rounds
    summary.facts |= {
        name.replace("_", " "): value for name, value in history[kept_rounds - 1].items()
    }
    summary.facts["importance"] = "share of gain"
    summary.importance = dict.fromkeys(share.kinds, 0.0)
    total_gain = sum(node.gain for node in forest.splits(None)) or 1.0
    for node in forest.splits(None):
        summary.importance[forest.rules[node.record].column] += node.gain / total_gain
    return summary
