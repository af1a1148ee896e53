"""Some of the partners' splits are watched as questions, to detect drift in their columns.

The active party compares the answers for new rows with those for the training rows. It learns a
row's direction at each split on the row's path anyway, whether or not paths are hidden.
"""

import math
from collections import defaultdict

import numpy as np

from parties.evaluation.profile import AnswerObserver
from parties.trees.forest import Forest, Tree

_MAX_COLUMNS = 30  # that are watched, of each partner
_SPLITS_A_COLUMN = 2


def question(tree: int, node: int) -> str:
    """Return the name under which a split's answers are stored."""
    return f"{tree}:{node}"


def watched_splits(forest: Forest) -> list[tuple[str, int, int]]:
    """Return the owner, tree and node of each split to watch.

    These are the splits that most rows reach, on each partner's most useful columns.
    """
    gains: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    splits = defaultdict(list)
    for number, tree in enumerate(forest.trees):
        for index, node in enumerate(tree.nodes):
            if node.left and node.party is not None:
                gains[node.party][node.column] += node.gain
                splits[node.party, node.column].append((-node.cover, number, index))
    watched = []
    for party, by_column in gains.items():
        best_first = sorted(by_column, key=by_column.__getitem__, reverse=True)
        for column in best_first[:_MAX_COLUMNS]:
            for _, number, index in sorted(splits[party, column])[:_SPLITS_A_COLUMN]:
                watched.append((party, number, index))
    return watched


def count_directions(tree: Tree, number: int, leaves: np.ndarray) -> dict[str, tuple[int, int]]:
    """Count the rows that went right and left at each partner's split, given their `leaves`."""
    rows = np.bincount(leaves, minlength=len(tree.nodes)).tolist()
    counts = {}
    for index, node in reversed(list(enumerate(tree.nodes))):
        if node.left:
            left, right = rows[node.left : node.left + 2]
            rows[index] = left + right
            if node.party is not None:
                counts[question(number, index)] = right, left
    return counts


class AnswerRecorder:
    """A record of the answers at the watched splits, as one table goes down the trees.

    An answer is 1 for left, 0 for right, and NaN for a row that does not come by.
    """

    def __init__(self, forest: Forest, rows: int) -> None:
        self._watched = watched_splits(forest)
        self._roots = forest.flat.roots
        self._by_leaf = [
            _answers_below(forest.trees[tree], node) for _, tree, node in self._watched
        ]
        self._answers = np.empty((len(self._watched), rows), np.float16)

    def record(self, rows: slice, leaves: np.ndarray) -> None:
        """Keep the answers of rows that ended in `leaves` (trees, rows) of `Forest.flat`."""
        for (_, tree, _), by_leaf, answers in zip(
            self._watched, self._by_leaf, self._answers, strict=True
        ):
            answers[rows] = by_leaf.take(leaves[tree] - self._roots[tree])

    def report(self, observer: AnswerObserver) -> None:
        """Pass each watched split's answers to the observer."""
        for (party, tree, node), answers in zip(self._watched, self._answers, strict=True):
            observer(party, question(tree, node), answers)


def _answers_below(tree: Tree, split: int) -> np.ndarray:
    """Return, for each node of the tree, the answer at `split` of the rows that reach the node."""
    answers = [math.nan] * len(tree.nodes)
    for index, node in enumerate(tree.nodes):
        if node.left:
            inherited = [answers[index]] * 2
            answers[node.left : node.left + 2] = [1, 0] if index == split else inherited
    return np.array(answers, np.float16)
