"""In routed prediction, the active party walks the trees and asks partners for split directions.

One exchange takes every row of every tree down a level. A partner learns which of its splits a
record reaches, unless paths are hidden (see `hidden_routing`), and never a score.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from parties.core.context import Context
from parties.core.table import Table
from parties.evaluation.profile import AnswerObserver
from parties.trees import walk
from parties.trees.forest import Forest
from parties.trees.rules import RuleBook
from protocol.errors import LimitError
from protocol.messages.hiding import HiddenRows, SplitPlaces
from protocol.messages.scoring import GarbledRows
from protocol.messages.secureboost import DirectionQuestions, Directions, RoutingDone
from protocol.text import Option, Text
from protocol.transport.channel import Channel, pack_flags

if TYPE_CHECKING:  # it loads kernels, which plain routing does without
    from parties.histograms.hidden_routing import HiddenAnswers


def router(forest: Forest, hidden: bool, context: Context) -> Callable[[Table], np.ndarray]:
    """Return the active party's side of one connection, which computes a table's margins."""
    if not (hidden or context.limits.hides_paths):
        return partial(_margins, forest, context.peers("passive"), context.observer)
    from parties.histograms.hidden_routing import HiddenRouter

    return HiddenRouter(forest, context.peers("passive"), context.observer)


def _margins(
    forest: Forest, channels: Sequence[Channel], observer: AnswerObserver | None, table: Table
) -> np.ndarray:
    """Compute a table's margins with open paths."""
    nodes = forest.flat
    by_name = {channel.peer: channel for channel in channels}

    def ask(level: walk.Level) -> Iterator[np.ndarray]:
        at = level.at.ravel()
        asked = []
        for owner, name in enumerate(nodes.partners):
            paths = np.flatnonzero(nodes.owner[at] == owner)
            if len(paths):
                records = nodes.record[at[paths]]
                rows = (level.rows.start + paths % level.at.shape[1]).astype("<u4")
                by_name[name].send(DirectionQuestions(records.tobytes(), rows.tobytes()))
                asked.append((by_name[name], paths))
        for channel, paths in asked:
            left = np.zeros(level.at.shape, bool)
            left.ravel()[paths] = channel.flags(channel.receive(Directions).left, len(paths))
            yield left

    result = walk.margins(forest, table, ask, observer=observer)
    for channel in channels:
        channel.send(RoutingDone())
    return result


class Answerer:
    """A passive party's side of one connection. It answers no more than routing needs."""

    def __init__(self, rules: RuleBook, max_questions: int, context: Context) -> None:
        self._rules = rules
        self._max_questions = max_questions
        self._limits = context.limits
        self._channel = context.peer("active")
        self._hidden: HiddenAnswers | None = None  # once the active party has asked for it

    def prepare(self) -> None:
        """Make the keys for hidden paths now, so that the first batch does not wait for them."""
        if len(self._rules) and not self._limits.shows_paths:
            _ = self._hidden_answers

    @cached_property
    def _hidden_answers(self) -> "HiddenAnswers":
        from parties.histograms.hidden_routing import HiddenAnswers

        return HiddenAnswers(self._channel)

    def __call__(self, table: Table) -> None:
        channel = self._channel
        rules = self._rules.bind(table)
        asked = np.zeros(len(table), np.int64)
        done = 0
        while True:
            match request := channel.receive(
                DirectionQuestions, SplitPlaces, HiddenRows, GarbledRows, RoutingDone
            ):
                case RoutingDone():
                    return
                case DirectionQuestions() if self._hidden is None:
                    records, rows = self._read(request, asked)
                    channel.send(Directions(pack_flags(rules.goes_left(records, rows))))
                case SplitPlaces() if self._hidden is None and not asked.any():
                    self._hidden = self._hidden_answers
                    self._hidden.start(request, self._rules, self._max_questions)
                case HiddenRows(count) if self._hidden and done + count <= len(table):
                    self._hidden.answer_by_level(range(done, done + count), rules)
                    done += count
                case GarbledRows(count) if self._hidden and done + count <= len(table):
                    self._hidden.answer_garbled(range(done, done + count), rules)
                    done += count
                case _:
                    raise channel.blame("a message out of order")

    def _read(
        self, request: DirectionQuestions, asked: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Check and return the records and rows. `asked` counts the questions about each row."""
        channel = self._channel
        if self._limits.hides_paths:
            raise LimitError(
                Text(
                    "{} showed a record's path, and this party wants paths hidden: "
                    "predict without {}",
                    channel.peer,
                    Option("hide_paths", False),
                ),
                "hide_paths",
            )
        records = channel.array(request.records, "<u4", (-1,), within=(0, len(self._rules) - 1))
        rows = channel.array(request.rows, "<u4", records.shape, within=(0, len(asked) - 1))
        asked += np.bincount(rows, minlength=len(asked))
        if asked.max() > self._max_questions:
            raise LimitError(
                f"{channel.peer} asked more about a record than routing needs", "consent"
            )
        return records, rows
