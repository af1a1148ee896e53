"""A trained model, as each party stores it.

A split lives in two places. Its owner keeps the *rule* (column, threshold) under a record number.
The active party's tree holds only the owner, that number, and what it worked out itself.
"""

import bisect

import msgspec
import numpy as np

from parties.labels import Target
from parties.table import Column, Kind

BEYOND_FLOAT32 = 1e39  # a threshold that no value reaches


class Rule(msgspec.Struct, frozen=True, omit_defaults=True):
    """Numbers under the threshold go left. Of categories, the `others` go against the gaps, and
    all the rest go with them, unseen ones included."""

    column: str
    gaps_left: bool
    threshold: float | None = None
    others: tuple[str, ...] = ()

    def goes_left(self, column: Column, rows: np.ndarray) -> np.ndarray:
        values = column.values[rows]
        if self.threshold is not None:
            # As in XGBoost, values are float32. Any comparison with a gap is false.
            values, threshold = values.astype(np.float32), np.float64(self.threshold)
            return ~(values >= threshold) if self.gaps_left else values < threshold
        left = np.full(len(column.categories) + 1, self.gaps_left)
        for category in self.others:
            position = bisect.bisect_left(column.categories, category)
            if column.categories[position : position + 1] == (category,):
                left[position] = not self.gaps_left
        return left[np.fmin(values, len(column.categories)).astype(np.intp)]


class Feature(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column that was offered for splits. Its position among its party's is its pseudonym."""

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()


class Node(msgspec.Struct, omit_defaults=True):
    value: list[float]  # what a leaf here adds to the margins
    cover: float  # the hessians, or for CART the weights, of its training rows
    left: int = 0  # 0 in a leaf; the right child is left + 1
    gain: float = 0.0
    party: str | None = None  # the split's owner, if it is a partner
    column: int = 0
    record: int = 0


class Tree(msgspec.Struct):
    """Nodes come after their parents. Leaf values add to the margins from `output` on."""

    nodes: list[Node]
    output: int = 0

    @property
    def outputs(self) -> slice:
        return slice(self.output, self.output + len(self.nodes[0].value))

    def splits(self) -> list[Node]:
        return [node for node in self.nodes if node.left]


class Forest(msgspec.Struct):
    """`rules` are those of the party that holds the forest."""

    base: list[float]
    trees: list[Tree] = []
    rules: list[Rule] = []

    def splits(self, party: str | None) -> list[Node]:
        return [node for tree in self.trees for node in tree.splits() if node.party == party]

    def renumber(self, party: str | None) -> list[int]:
        """Number a party's splits from 0, and return the record numbers that they had."""
        kept = []
        for record, node in enumerate(self.splits(party)):
            kept.append(node.record)
            node.record = record
        return kept


class ActiveShare(msgspec.Struct):
    target: Target
    features: list[Feature]
    forest: Forest
    local: Forest | None = None  # for rows that some partner lacks


class PassiveShare(msgspec.Struct):
    features: list[Feature]
    rules: list[Rule]
    most_questions: int  # that routing can need to ask about one row
