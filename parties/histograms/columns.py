"""What every scheme sends about a partner's columns, and the checks on it.

The columns cross the wire only as shapes and as cuts of bins. `SumRange` checks the sums that a
partner returns for those bins.
"""

from collections.abc import Iterable

import numpy as np

from parties.core.context import Context
from parties.core.table import Table
from parties.trees.own_columns import BinCut, OwnColumns, bin_table, signed_totals
from parties.trees.rules import Rule
from parties.trees.splits import Columns, Split
from protocol.messages.secureboost import ColumnShape, ColumnShapes, Cut
from protocol.transport.channel import Channel, pack_flags

MAX_PARTNER_BINS = 2**24


def offer_columns(
    table: Table, training: np.ndarray, max_bins: int, rules: list[Rule], context: Context
) -> OwnColumns:
    """Bin this party's training rows, and tell the active party the columns' shapes."""
    with context.progress.phase("binning"):
        column_bins = bin_table(table, training, max_bins, context.limits.min_bin_rows)
        own = OwnColumns(table, column_bins, rules)
    columns = own.columns
    shapes = [
        ColumnShape(bins, categorical, monotone)
        for bins, categorical, monotone in zip(
            columns.sizes.tolist(),
            columns.categorical.tolist(),
            columns.monotone.tolist(),
            strict=True,
        )
    ]
    context.peer("active").send(ColumnShapes(shapes, context.limits.min_node_rows))
    return own


def read_columns(channel: Channel) -> tuple[Columns, int]:
    """Receive a partner's column shapes, and the size of the smallest node that it answers for."""
    shapes = channel.receive(ColumnShapes)
    columns = Columns(
        np.array([shape.bins for shape in shapes.columns], np.int64),
        np.array([shape.categorical for shape in shapes.columns], bool),
        np.array([shape.monotone for shape in shapes.columns], np.int8),
    )
    channel.require(columns.bin_count <= MAX_PARTNER_BINS, "too many bins")
    return columns, shapes.min_node_rows


def cuts_of(splits: Iterable[Split]) -> list[Cut]:
    """Return the splits as they are sent to their columns' owner."""
    return [Cut(split.column, pack_flags(split.left), split.next_bin) for split in splits]


def read_cut(cut: Cut, columns: Columns, channel: Channel) -> BinCut:
    """Check and unpack a cut that the active party sent."""
    channel.require(cut.column < len(columns), "a column that does not exist")
    left = channel.flags(cut.left, int(columns.sizes[cut.column]))
    if not columns.categorical[cut.column]:
        # The last bin holds the missing values, which may go either way. Of the others, a threshold
        # sends a leading run left.
        left_count = int(left[:-1].sum())
        channel.require(left[:left_count].all(), "a split that is no threshold")
        next_is_right = cut.next_bin is None or left_count <= cut.next_bin < len(left) - 1
        channel.require(next_is_right, "a split that is no threshold")
    return BinCut(cut.column, left, cut.next_bin)


class SumRange:
    """The lowest and highest sum that a bin can have in each node.

    `values` has a row for each training row, and a column (a slot) for each statistic, such as the
    gradient. `places[i]` is the node of row i.
    """

    def __init__(self, values: np.ndarray, places: np.ndarray, nodes: int) -> None:
        self._lowest, self._highest = signed_totals(values, places, nodes)
        self.totals = self._lowest + self._highest  # (nodes, slots)

    def check(self, sums: np.ndarray, sender: Channel) -> None:
        """Blame the sender if any of its sums, int64 (nodes, bins, slots), is impossible."""
        possible = (self._lowest[:, None] <= sums) & (sums <= self._highest[:, None])
        sender.require(possible.all(), "a sum that is out of range")
