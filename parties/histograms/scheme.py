"""A scheme is a protocol by which partners sum their bins and split nodes for the active party.

The seam lies at a tree's exchanges and not at ciphertexts, because schemes differ in what they
send and when. The grower and the roles know only what is here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from parties.core.context import Context
from parties.core.table import Table
from parties.trees.forest import Node
from parties.trees.own_columns import NOWHERE, looked_up
from parties.trees.rules import Rule
from parties.trees.splits import Columns, Split
from parties.trees.statistics import Statistics
from protocol.compute.compiling import kernel
from protocol.messages.base import Message
from protocol.transport.channel import Channel


@dataclass
class Growth:
    """The active party's state of one growing tree, which uses `slots` of the round's
    statistics.

    Rows that are not sampled add nothing to any sum, but follow the splits like the others.
    """

    statistics: Statistics
    slots: slice
    node_of_row: np.ndarray = field(init=False)
    positions: list[int] = field(init=False)  # of each node, as partners and the model have it
    # For nodes whose partner keeps both a rule and its mirrored rule: whether the latter applies.
    uses_mirrored: dict[int, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.node_of_row = np.zeros(len(self.statistics.sampled), np.int32)
        self.positions = [1]
        self.values = np.ascontiguousarray(self.statistics.values[:, self.slots])

    def places(self, nodes: Sequence[int]) -> np.ndarray:
        """Return, for each row, the index of its node in `nodes`, or NOWHERE."""
        place = np.full(len(self.positions), NOWHERE, np.int32)
        place[list(nodes)] = np.arange(len(nodes))
        return looked_up(place, self.node_of_row)

    def divide(self, nodes: Sequence[int], left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move the rows of each node to two new children. `left` has a flag for every row.

        Returns how many sampled rows each left and right child has, (nodes, 2), and the sums of
        their values, (nodes, 2, slots).
        """
        first_child = len(self.positions)
        places = self.places(nodes)
        for node in nodes:
            self.positions += [2 * self.positions[node], 2 * self.positions[node] + 1]
        counts = np.zeros((len(nodes), 2), np.int64)
        sums = np.zeros((len(nodes), 2, self.values.shape[1]), np.int64)
        sampled = self.statistics.sampled
        _divide(self.node_of_row, first_child, places, left, sampled, self.values, counts, sums)
        return counts, sums

    def finish(self, nodes: list[Node], kept_as: np.ndarray) -> tuple[list[Node], np.ndarray]:
        """Return the finished nodes, and the one that each row ends in.

        `kept_as` gives each grown node's place in `nodes`, which pruning may have shortened.
        """
        for grown, is_mirrored in self.uses_mirrored.items():
            if nodes[kept_as[grown]].left:
                nodes[kept_as[grown]].uses_mirrored = is_mirrored
        return nodes, kept_as.take(self.node_of_row)


@kernel
def _divide(
    node_of_row: np.ndarray,
    first_child: int,
    places: np.ndarray,
    left: np.ndarray,
    sampled: np.ndarray,
    values: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(places)):
        if places[row] != NOWHERE:
            place = np.uint64(places[row])
            side = np.uint64(not left[row])
            node_of_row[row] = first_child + 2 * places[row] + (not left[row])
            counts[place, side] += sampled[row]
            for slot in range(values.shape[1]):
                sums[place, side, slot] += values[row, slot]


class Partner(Protocol):
    """A passive party during one fit, as the active party sees it.

    Each question returns a function that reads its answer, so that all parties work at once.
    """

    channel: Channel
    columns: Columns
    min_node_rows: int

    def ask_directions(
        self, tree: Growth, splits: Mapping[int, Split]
    ) -> Callable[[], tuple[int, np.ndarray]]:
        """Have the partner make these splits.

        The result reads the first split's record number, and a flag for every row: whether it is
        in one of those nodes and goes left.

        The nodes are of one level, and come in the order of their positions.
        """


@dataclass(frozen=True)
class SumsQuestion:
    """The sums that are wanted from one partner at one level. There may be none."""

    nodes: Sequence[int]
    columns: np.ndarray  # a flag for each of its columns


class ActiveSide(Protocol):
    """The active party's side of a run."""

    @property
    def partners(self) -> Sequence[Partner]:
        """The partners of the current fit."""

    def meet(self, training: np.ndarray) -> Sequence[Partner]:
        """Start a fit: the partners bin the flagged rows."""

    def start_tree(self, tree: Growth, rounds_left: int) -> None:
        """Start a tree. `rounds_left` is the number of rounds that the fit plans after this one."""

    def ask_sums(
        self, tree: Growth, questions: Mapping[str, SumsQuestion]
    ) -> Callable[[], dict[str, np.ndarray]]:
        """Put the next level's question to each partner, by name.

        The result reads their sums, int64 (nodes, bins, slots). It may leave out a partner from
        which nothing was wanted.
        """

    def end_tree(self, tree: Growth) -> None:
        """Finish the exchanges of a tree that has stopped growing."""

    def close(self) -> None:
        """Stop any work that runs in the background."""


class PassiveSide(Protocol):
    """A passive party's side of a run. It adds a rule to its list for every split."""

    @property
    def requests(self) -> tuple[type[Message], ...]:
        """The kinds of message that `answer` takes."""

    def answer(self, request: Message) -> None:
        """Serve one request of the active party."""


@dataclass(frozen=True)
class Plan:
    """The amount of work that a run will ask of its partners, if every tree is full."""

    rows: int  # that train
    sampled: float  # of those, for one tree
    column_fraction: float
    rounds: int  # in all fits
    fits: int
    trees: int  # a round
    slots: int  # a tree
    bits: int


@dataclass(frozen=True)
class Cost:
    """A run's estimated cost: CPU seconds at each party, all traffic, and the scheme's memory."""

    active_seconds: float
    partner_seconds: Sequence[float]
    traffic_bytes: float
    memory_bytes: float
    serial_seconds: float = 0.0  # besides those, and no shorter for more cores


class Scheme(Protocol):
    """One protocol for trees, with a job's parameters."""

    @property
    def hides_rows(self) -> bool:
        """Whether partners are kept from seeing which rows share a node."""

    def check(self, table: Table, context: Context) -> None:
        """Refuse a job that the scheme cannot run within its own limits and this owner's."""

    def active_side(self, plan: Plan, context: Context) -> ActiveSide:
        """Return the active party's side of a run."""

    def passive_side(self, table: Table, rules: list[Rule], context: Context) -> PassiveSide:
        """Return a passive party's side of a run, which adds to `rules`."""

    def cost(self, plan: Plan, partner_bins: Sequence[Sequence[int]]) -> Cost:
        """Estimate a plan's cost, given the number of bins in each column of each partner."""
