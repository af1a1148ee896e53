"""A passive party answers three requests of the hiding protocol:

HiddenFit     ->  bin the training rows, and set up the transfers and the scheme's sums
NextLevel     ->  sum the level's masked vectors by bin, and take part in the rows' turns
HiddenSplits  ->  keep a rule for each split, and answer for every row (see `hidden_directions`)
"""

import msgspec
import numpy as np

from parties.core.context import Context
from parties.core.table import Table
from parties.histograms import hidden_directions
from parties.histograms.columns import offer_columns, read_cut
from parties.histograms.hiding import shape
from parties.histograms.hiding.masking import StartSumming, Summing
from parties.trees.own_columns import BinCut
from parties.trees.rules import Rule
from protocol.crypto.bin_sums import BinnedRows
from protocol.crypto.paths import Guide
from protocol.crypto.transfer import Sender
from protocol.messages.base import Message
from protocol.messages.hiding import HiddenFit, HiddenRecords, HiddenSplits, NextLevel


class HidingPassive:
    """The `PassiveSide` of both hiding schemes, which differ only in `start_summing`."""

    requests = (HiddenFit, NextLevel, HiddenSplits)

    def __init__(
        self,
        start_summing: StartSumming,
        table: Table,
        rules: list[Rule],
        max_bins: int,
        depth: int,
        statistics: int | None,
        context: Context,
    ) -> None:
        self._start_summing = start_summing
        self._table = table
        self._rules = rules
        self._max_bins = max_bins
        self._depth = depth
        self._statistics = statistics  # if None, the first request settles it for the whole run
        self._context = context
        self._channel = context.peer("active")
        self._summing: Summing | None = None  # None before the first fit, or without columns
        self._next_level: shape.Level | None = None  # None between trees
        self._level_to_split: int | None = None

    def answer(self, request: Message) -> None:
        level_to_split = self._level_to_split
        self._level_to_split = None
        match request:
            case HiddenFit():
                self._start_fit(request)
            case NextLevel() if self._summing:
                with self._context.progress.phase("histograms"):
                    self._sum_level(request, self._summing)
            case HiddenSplits() if level_to_split is not None:
                with self._context.progress.phase("splitting"):
                    self._split(request, level_to_split)
            case _:
                raise self._channel.blame("a message out of order")

    def _start_fit(self, request: HiddenFit) -> None:
        channel = self._channel
        table = self._table
        training = np.ones(len(table), bool)
        if request.held_out is not None:
            training = ~channel.flags(request.held_out, len(table))
        channel.require(training.any(), "no rows to train on")
        own = offer_columns(table, training, self._max_bins, self._rules, self._context)
        self._own = own
        self._sender = Sender(channel)
        self._next_level = None
        if len(own.columns):
            codes = own.codes if training.all() else own.codes.compress(training, axis=1)
            self._summing = self._start_summing(BinnedRows(codes, own.columns.sizes), self._sender)

    def _sum_level(self, request: NextLevel, summing: Summing) -> None:
        self._statistics = self._statistics or request.statistics
        level = self._next_level or shape.Level(0, self._depth, self._statistics)
        possible = request.statistics == level.statistics and level.vectors <= shape.MAX_VECTORS
        self._channel.require(possible, "an impossible layout")
        if level.number == 0:
            self._context.budget.charge("trees", 1)
            self._guide = Guide(shape.every_position(self._depth), len(self._table))
        summing.answer(level)
        self._guide.reach(level.number, self._sender)
        self._next_level = level.following
        self._level_to_split = level.number

    def _split(self, request: HiddenSplits, level: int) -> None:
        channel = self._channel
        table = self._table
        positions = request.positions
        placed = len(positions) == len(request.cuts) and positions == sorted(set(positions))
        placed &= all(position.bit_length() == level + 1 for position in positions)
        channel.require(placed, "splits in impossible places")
        cuts = [read_cut(cut, self._own.columns, channel) for cut in request.cuts]
        rules = list(map(self._rule, cuts))

        def goes_left(splits: np.ndarray, use_mirrored: bool) -> np.ndarray:
            chosen = [_mirrored(cuts[split]) if use_mirrored else cuts[split] for split in splits]
            return np.array([self._own.all_go_left(cut) for cut in chosen])

        has_mirrored = np.array([rule.mirrored is not None for rule in rules])
        splits = hidden_directions.Splits(
            np.zeros(len(rules), int), np.array(positions), has_mirrored
        )
        directions = hidden_directions.packed_directions(splits, goes_left, len(table))
        hidden_directions.answer(splits, directions, len(table), self._guide, self._sender, channel)
        channel.send(HiddenRecords(len(self._rules)))
        self._rules += rules

    def _rule(self, cut: BinCut) -> Rule:
        """Return the cut's rule, with a mirrored rule if the side of missing values is withheld."""
        rule = self._own.rule(cut)
        if cut.next_bin is None and not self._own.columns.categorical[cut.column]:
            return rule
        return msgspec.structs.replace(rule, mirrored=self._own.rule(_mirrored(cut)))


def _mirrored(cut: BinCut) -> BinCut:
    """Return the cut with the bin of missing values on the other side."""
    return cut._replace(left=np.append(cut.left[:-1], not cut.left[-1]))
