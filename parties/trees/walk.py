"""Prediction walks rows down every tree of a forest, one level of all trees at a time.

A *path* is one row's walk down one tree.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from parties.core.table import Table
from parties.evaluation.profile import AnswerObserver
from parties.trees.forest import LEAF, OWN, Forest
from parties.trees.questions import AnswerRecorder
from parties.trees.rules import BoundRules

MAX_PATHS = 2**20  # rows times trees under way at once


@dataclass(frozen=True)
class Level:
    """The nodes at which some rows stand, at one level. `at` and each turn are (trees, rows)."""

    rows: slice  # of the table
    at: np.ndarray  # the node, as a position in `Forest.flat`
    turns: Sequence[np.ndarray]  # for each level above: whether the row went right there
    own_rules: BoundRules


# Asks the partners about a level. For each partner, it yields bool (trees, rows): the paths that
# stand at one of its splits and go left.
Partners = Callable[[Level], Iterator[np.ndarray]]


def margins(
    forest: Forest,
    table: Table,
    partners: Partners | None = None,
    max_rows: int = MAX_PATHS,
    observer: AnswerObserver | None = None,
) -> np.ndarray:
    """Return the table's margins, of shape (rows, outputs).

    Trees are added in order, so a row's result does not depend on its batch.
    """
    result = np.tile(forest.base, (len(table), 1))
    nodes = forest.flat
    rules = forest.rule_book.bind(table)
    is_own = nodes.owner == OWN
    # A path that has reached a leaf stays there, and counts as going right.
    right_child = np.where(nodes.owner == LEAF, np.arange(len(nodes.left)), nodes.left + 1)
    recorder = AnswerRecorder(forest, len(table)) if observer else None
    part_rows = max(min(MAX_PATHS // max(len(forest.trees), 1), max_rows), 1)
    for start in range(0, len(table), part_rows):
        rows = slice(start, min(start + part_rows, len(table)))
        at = nodes.roots[:, None].repeat(rows.stop - start, axis=1)
        row_of = np.tile(np.arange(start, rows.stop), len(at))
        turns: list[np.ndarray] = []
        for _ in range(nodes.depth):
            # Partners are asked first, so that they work while this party does.
            answers = partners(Level(rows, at, turns, rules)) if partners else ()
            left = np.zeros(at.shape, bool)
            own_paths = np.flatnonzero(is_own.take(at))
            records = nodes.record.take(at.take(own_paths))
            left.ravel()[own_paths] = rules.goes_left(records, row_of.take(own_paths))
            for left_at_partner in answers:
                left |= left_at_partner
            at = right_child.take(at)
            at -= left
            turns.append(~left)
        _add_leaves(forest, at, result[rows])
        if recorder:
            recorder.record(rows, at)
    if observer and recorder:
        recorder.report(observer)
    return result


def _add_leaves(forest: Forest, leaves: np.ndarray, margins: np.ndarray) -> None:
    """Add the values of `leaves` (trees, rows) to `margins` (rows, outputs), tree after tree."""
    first_outputs = np.array([tree.output for tree in forest.trees], np.intp)
    cells = (first_outputs[:, None] + np.arange(0, margins.size, margins.shape[1])).ravel()
    for offset, values in enumerate(forest.flat.values.T):
        np.add.at(margins.ravel()[offset:], cells, values.take(leaves.ravel()))
