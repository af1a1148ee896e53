"""In prediction, a partner knows some of a row's turns: those at its own splits, unless mirrored.

Call such a split *plain*. A level of a tree needs no oblivious transfer if every node there that
leads to a partner's split is a plain one. A plain root, for example, saves its tree's first.

Without the transfer, the two sides of such a node have the same masks, so the masks no longer keep
the active party from the side that a row does not take. The partner therefore *blanks* directions:
it answers "right" at every split from which one of its plain splits turns the row away.

A split off a row's path lies on the wrong side of the node at which the path leaves it. If that
node is plain, the answer is blank. If not, its level has a transfer, and the answer is masked.
"""

from collections import defaultdict

import numpy as np

from parties.histograms.hidden_directions import Splits


class KnownTurns:
    """What follows from the places of a partner's splits, and is therefore known to both sides.

    `positions` and `is_plain` are (trees, slots), as in `protocol.crypto.paths`. So are `above`,
    the slot of the nearest plain split above each split or else -1, and `side`, which is 1 for a
    split to the right of that one.
    """

    def __init__(self, positions: np.ndarray, is_plain: np.ndarray) -> None:
        self.above: np.ndarray = np.full(positions.shape, -1)
        self.side = np.zeros(positions.shape, int)
        self._unknown: dict[int, set[int]] = defaultdict(set)  # by level, the trees
        for tree, in_tree in enumerate(positions.tolist()):
            plain = {in_tree[slot]: slot for slot in np.flatnonzero(is_plain[tree]).tolist()}
            for slot, position in enumerate(in_tree):
                while position > 1 and position // 2 not in plain:
                    position //= 2
                    self._unknown[position.bit_length() - 1].add(tree)
                if position > 1:
                    self.above[tree, slot] = plain[position // 2]
                    self.side[tree, slot] = position % 2

    def trees_with_transfer(self, level: int) -> np.ndarray:
        """Return the trees in which the turn at this level takes a transfer."""
        return np.array(sorted(self._unknown[level]), np.intp)


class Blanker:
    """A partner's record of the rows that its plain splits let through, on either side."""

    def __init__(self, known: KnownTurns, rows: int) -> None:
        self._known = known
        trees, slots = known.above.shape
        # A bit for each row. The last slot stands for no split, and lets all rows through.
        self._through = np.zeros((trees, slots + 1, 2, -(-rows // 8)), np.uint8)
        self._through[:, -1] = 0xFF

    def blank(self, splits: Splits, directions: np.ndarray) -> np.ndarray:
        """Blank a level's `packed_directions`. The levels must come in order, from the roots."""
        known = self._known
        trees, slots = splits.trees, splits.slots
        arriving = self._through[trees, known.above[trees, slots], known.side[trees, slots]]
        left = directions[0]
        self._through[trees, slots, 0] = arriving & left
        self._through[trees, slots, 1] = arriving & ~left
        return directions & arriving
