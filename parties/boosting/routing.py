"""Routed prediction: the active party walks the trees and asks each split's owner the way.

One exchange moves every row of every tree on as far as it can go, so a batch takes at most one
exchange a level. A partner learns which of its splits a record reaches, and never a score.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from parties.boosting.trees import Forest, Node, PassiveShare
from parties.context import Context
from parties.table import Table
from protocol.channel import Channel, pack_flags
from protocol.errors import LimitError
from protocol.messages.boosting import RoutingDone, WayQuestions, Ways

_MOST_PATHS = 2**22  # rows times trees under way at once

_Stop = tuple[int, Node, np.ndarray]  # a tree's number, a node of it, and the rows that are there


def margins(forest: Forest, table: Table, channels: Sequence[Channel] = ()) -> np.ndarray:
    """Shape (rows, outputs). Trees are added in order, so a row's batch makes no difference."""
    result = np.tile(forest.base, (len(table), 1))
    size = max(_MOST_PATHS // max(len(forest.trees), 1), 1)
    for start in range(0, len(table), size):
        rows = np.arange(start, min(start + size, len(table)), dtype="<u4")
        leaves = _walk(forest, table, rows, {channel.peer: channel for channel in channels})
        for number, leaf, there in sorted(leaves, key=lambda stop: stop[0]):
            for output, value in enumerate(leaf.value, forest.trees[number].output):
                result[there, output] += value
    for channel in channels:
        channel.send(RoutingDone())
    return result


def _walk(
    forest: Forest, table: Table, rows: np.ndarray, channels: dict[str, Channel]
) -> list[_Stop]:
    moving = [(number, tree.nodes[0], rows) for number, tree in enumerate(forest.trees)]
    leaves = []

    def descend(stop: _Stop, left: np.ndarray) -> None:
        number, node, there = stop
        for child, some in enumerate((there[left], there[~left]), node.left):
            if len(some):
                moving.append((number, forest.trees[number].nodes[child], some))

    while moving:
        waiting: dict[str, list[_Stop]] = defaultdict(list)
        while moving:
            _, node, there = stop = moving.pop()
            if not node.left:
                leaves.append(stop)
            elif node.party is None:
                rule = forest.rules[node.record]
                descend(stop, rule.goes_left(table.column(rule.column), there))
            else:
                waiting[node.party].append(stop)
        for party, stops in waiting.items():
            records, parts = [node.record for _, node, _ in stops], [there for *_, there in stops]
            asked = np.concatenate(parts).tobytes()
            channels[party].send(WayQuestions(records, list(map(len, parts)), asked))
        for party, stops in waiting.items():
            channel, start = channels[party], 0
            left = channel.flags(channel.receive(Ways).left, sum(len(stop[2]) for stop in stops))
            for stop in stops:
                descend(stop, left[start : (start := start + len(stop[2]))])
    return leaves


def answer(share: PassiveShare, table: Table, context: Context) -> None:
    """A passive party's part in `margins`."""
    channel, asked = context.peer("active"), np.zeros(len(table), np.int64)
    while isinstance(request := channel.receive(WayQuestions, RoutingDone), WayQuestions):
        records, counts = request.records, request.counts
        channel.require(len(records) == len(counts) > 0, "questions of the wrong shape")
        channel.require(max(records) < len(share.rules), "an unknown record number")
        rows = channel.array(request.rows, "<u4", (sum(counts),), within=(0, len(table) - 1))
        asked += np.bincount(rows, minlength=len(table))
        if asked.max() > share.most_questions:
            raise LimitError(
                f"{channel.peer} asked more about a record than routing needs", "consent"
            )
        left, start = [], 0
        for record, count in zip(records, counts, strict=True):
            rule, there = share.rules[record], rows[start : (start := start + count)]
            left.append(rule.goes_left(table.column(rule.column), there))
        channel.send(Ways(pack_flags(np.concatenate(left))))
