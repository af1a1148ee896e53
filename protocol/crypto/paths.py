"""Path masks can be removed only along the path that a walker takes down a binary tree.

Each turn of each row is the choice in one oblivious transfer. The mask of a node is the XOR, over
the turns that lead to it, of that node's own bit of the turn's pad (Naor and Pinkas 1999). A node
off the path has a turn whose pad the walker lacks, and no other node uses the same bit of it.

`positions` (trees, slots) lists the nodes that get a mask: 1 is a root, 2 p and 2 p + 1 lie under
p, and 0 is an unused slot. Roots have no mask, since every path starts there.

The two parties may agree to skip a turn in some trees. The masks then do not hide the side that a
row does not take at that turn, so the guide must hide it in another way.
"""

import numpy as np

from protocol.compute.compiling import kernel
from protocol.crypto.bits import transpose
from protocol.crypto.transfer import Chooser, Pads, Sender


def level_of(positions: np.ndarray) -> np.ndarray:
    """Return each position's level: 0 for a root, and -1 for an unused slot."""
    return np.frexp(positions)[1] - 1


class _Masks:
    """A mask bit for every node and row, built up turn by turn."""

    def __init__(self, positions: np.ndarray, rows: int) -> None:
        self._positions = positions
        self._rows = rows
        self.turns = 0
        self._all_trees = np.arange(len(positions))
        self._words = np.zeros((-(-positions.shape[1] // 64), len(positions) * rows), np.uint64)

    def bits(self, trees: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Return each row's mask at these nodes, as bool (nodes, rows)."""
        return _bits(self._words, trees, slots, self._rows)

    def _add(self, trees: np.ndarray, paths: slice, pads: Pads, slots: np.ndarray) -> None:
        """XOR the pads of some of these trees' paths into their masks at the flagged slots."""
        for word in range(0, len(self._words), 2):
            block = pads.block(word // 2)
            _add_block(self._words[word:], trees, paths.start, block, slots[word:], self._rows)


class Walker(_Masks):
    """The side that knows the rows' paths. Its masks are right along them, and useless
    elsewhere.
    """

    def turn(self, right: np.ndarray, chooser: Chooser, trees: np.ndarray | None = None) -> None:
        """Take the next turn in these trees. `right` is bool (all trees, rows)."""
        trees = self._all_trees if trees is None else trees
        to_left, to_right = _beyond(self._positions, self.turns)
        for paths, pads in chooser.send(right[trees].ravel()):
            self._add(trees, paths, pads, to_left | to_right)
        self.turns += 1

    def read(
        self, masked: np.ndarray, trees: np.ndarray, slots: np.ndarray, places: np.ndarray
    ) -> np.ndarray:
        """Unmask one bit for each of `places`, which is (any number, rows), into bools like it.

        `masked` has every row's bit at each of some nodes, packed as uint8 (nodes, rows / 8). A
        place is an index among those nodes. A negative place gives False.
        """
        if places.shape[1] != self._rows:
            raise ValueError(f"the masks are for {self._rows} rows, not {places.shape[1]}")
        return _read(self._words, masked, trees, slots, places)


class Guide(_Masks):
    """The side that has every node's mask, and learns nothing about the paths."""

    def turn(self, sender: Sender, trees: np.ndarray | None = None) -> None:
        """Take part in the walker's next turn in these trees."""
        trees = self._all_trees if trees is None else trees
        left, right = _beyond(self._positions, self.turns)
        for paths, zero, one in sender.receive(len(trees) * self._rows):
            self._add(trees, paths, zero, left)
            self._add(trees, paths, one, right)
        self.turns += 1

    def reach(self, level: int, sender: Sender) -> None:
        """Take part in the turns of all trees, until the masks of this level are complete."""
        while self.turns < level:
            self.turn(sender)


def load_kernels() -> None:
    """Load the compiled code that path masks and their transfers need, by masking one row."""
    positions = np.ones((1, 1), np.int64)
    first = np.zeros(1, np.intp)
    walker = Walker(positions, 1)
    keys = transpose(np.zeros((128, 1), np.uint64))
    _add_block(walker._words, first, 0, keys[:1], _beyond(positions, 0)[0], 1)
    walker.bits(first, first)
    walker.read(np.zeros((1, 1), np.uint8), first, first, np.zeros((1, 1), np.int32))


@kernel
def _beyond(positions: np.ndarray, turns: int) -> np.ndarray:
    """The slots that lie to the left and to the right at the next turn: bits (2, words, trees)."""
    trees, slots = positions.shape
    flags = np.zeros((2, -(-slots // 64), trees), np.uint64)
    for tree in range(trees):
        for slot in range(slots):
            ancestor = positions[tree, slot]
            while ancestor >= 4 << turns:
                ancestor >>= 1
            if ancestor >= 2 << turns:
                flags[ancestor & 1, slot >> 6, tree] |= np.uint64(1) << np.uint64(slot & 63)
    return flags


@kernel
def _add_block(
    words: np.ndarray,
    trees: np.ndarray,
    first_path: int,
    block: np.ndarray,
    slots: np.ndarray,
    rows: int,
) -> None:
    """XOR a block of each path's pad into its first two words, at the slots flagged in its tree.

    Paths are numbered through the rows of the given `trees`.
    """
    end = first_path + len(block)
    for word in range(min(2, len(words))):
        for number in range(first_path // rows, -(-end // rows)):
            tree = trees[number]
            first_row = max(first_path - number * rows, 0)
            end_row = min(end - number * rows, rows)
            masks = words[word, tree * rows + first_row : tree * rows + end_row]
            pads = block[number * rows + first_row - first_path :]
            flagged = slots[word, tree]
            for i in range(len(masks)):
                masks[i] ^= pads[i, word] & flagged


@kernel
def _bits(words: np.ndarray, trees: np.ndarray, slots: np.ndarray, rows: int) -> np.ndarray:
    bits = np.empty((len(slots), rows), np.bool_)
    for node in range(len(slots)):
        octets = words[slots[node] >> 6, trees[node] * rows :].view(np.uint8)
        octet, shift = divmod(slots[node] & 63, 8)
        for row in range(rows):
            bits[node, row] = (octets[np.uint64(8 * row + octet)] >> shift) & 1
    return bits


@kernel
def _read(
    words: np.ndarray, masked: np.ndarray, trees: np.ndarray, slots: np.ndarray, places: np.ndarray
) -> np.ndarray:
    rows = places.shape[1]
    bits = np.empty(places.shape, np.bool_)
    for i in range(len(places)):
        for row in range(rows):
            node = max(places[i, row], 0)  # a branch would often be mispredicted
            slot = slots[node]
            mask = np.int64(words[slot >> 6, trees[node] * rows + row]) >> (slot & 63)
            sent = masked[node, row >> 3] >> (7 - (row & 7))
            bits[i, row] = (mask ^ sent) & (places[i, row] >= 0)
    return bits
