"""Garbled trees show a walker its whole path through each tree in one exchange.

    walker -> garbler   Choices        for each row: its turn at each fork, and the rule that
                                       applies at each mirrored split
    garbler -> walker   GarbledTrees

The garbler owns some splits of each tree, and the walker all the others. A *fork* is a split of the
walker's with one of the garbler's below it. A row and a tree have one word, whose bit p stands for
the node at position p (see `paths`). The word is the XOR of one part for each split and fork:

- A split's part has the row's direction in the split's own bit, and random bits for all nodes on
  the side that the row does not take.
- A fork's part masks the nodes on each side with that side's pad of one oblivious transfer. The
  walker removes the mask of the side that it chose.
- A mirrored split's part is a random word. The same transfers give the walker that word XOR the
  split's real part, under the rule that it chose.

A node off the path lies on the wrong side of the first node at which the path leaves it. There its
bit got a mask that the walker lacks, and that no other bit has. This is a garbled branching program
(Brickell, Porter, Shmatikov and Witchel 2007), with a bit for each node in place of a key.

It takes a transfer for each fork, where `paths` takes one for each level and a round trip too.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from protocol.crypto.randomness import Stream
from protocol.crypto.transfer import Chooser, Sender
from protocol.messages.scoring import GarbledTrees
from protocol.transport.channel import Channel

POSITIONS = 64  # every split's position must be lower, so trees have up to six levels


def _subtree(root: int) -> int:
    """Return a word with the bits of the node at `root` and of all nodes below it."""
    if not 0 < root < POSITIONS:
        return 0
    return 1 << root | _subtree(2 * root) | _subtree(2 * root + 1)


_SUBTREES = np.array([_subtree(root) for root in range(2 * POSITIONS)], np.uint64)


class Nodes:
    """Some nodes of some trees, in the order of the trees. Parts and flags are (nodes, rows)."""

    def __init__(self, trees: np.ndarray, positions: np.ndarray, tree_count: int) -> None:
        self.trees = trees
        self.positions = positions
        self.own_bit = np.uint64(1) << positions.astype(np.uint64)[:, None]
        self.left_side = _SUBTREES[2 * positions, None]
        self.right_side = _SUBTREES[2 * positions + 1, None]
        self._tree_count = tree_count
        self._present, self._firsts = np.unique(trees, return_index=True)

    def __len__(self) -> int:
        return len(self.trees)

    def combine(self, parts: np.ndarray) -> np.ndarray:
        """Return the XOR of each tree's parts, as uint64 (trees, rows)."""
        words = np.zeros((self._tree_count, parts.shape[1]), np.uint64)
        words[self._present] = np.bitwise_xor.reduceat(parts, self._firsts)
        return words


@dataclass(frozen=True)
class Layout:
    """What both sides know: where the garbler's splits are, and so where the forks are."""

    plain: Nodes
    mirrored: Nodes
    forks: Nodes

    @classmethod
    def of(cls, positions: np.ndarray, has_mirrored: np.ndarray) -> "Layout":
        """Lay out the splits at `positions` (trees, slots), in which 0 is an unused slot."""

        def nodes(flags: np.ndarray, where: np.ndarray) -> Nodes:
            return Nodes(np.nonzero(flags)[0], where[flags], len(positions))

        is_split = positions > 0
        bits = np.where(is_split, np.uint64(1) << positions.astype(np.uint64), np.uint64(0))
        splits = np.bitwise_or.reduce(bits, axis=1, keepdims=True)
        every = np.broadcast_to(np.arange(POSITIONS), (len(positions), POSITIONS))
        is_above_split = splits & _SUBTREES[every] != 0
        is_walkers = splits >> every.astype(np.uint64) & np.uint64(1) == 0
        return cls(
            nodes(is_split & ~has_mirrored, positions),
            nodes(is_split & has_mirrored, positions),
            nodes(is_above_split & is_walkers, every),
        )

    @property
    def size(self) -> int:
        """The number of parts that one row takes."""
        return len(self.plain) + len(self.mirrored) + len(self.forks)


def ask(
    layout: Layout, right: np.ndarray, uses_mirrored: np.ndarray, chooser: Chooser, channel: Channel
) -> Callable[[], np.ndarray]:
    """Ask for some rows' paths. `right` (forks, rows) has their turns at all forks, reached or not.

    The result reads the answer, as uint64 (trees, rows). At each of the garbler's splits on a row's
    path, the word's bit is set if the row goes left. At its other splits the bit is random.
    """
    forks = layout.forks
    rows = right.shape[1]
    picks = np.broadcast_to(uses_mirrored[:, None], (len(layout.mirrored), rows))
    choices = np.concatenate([right, picks])
    pads = np.empty(choices.shape, np.uint64)
    for piece, chosen in chooser.send(choices.ravel()):
        pads.ravel()[piece] = chosen.block(0)[:, 0]
    masks = forks.combine(pads[: len(forks)] & np.where(right, forks.right_side, forks.left_side))

    def read() -> np.ndarray:
        message = channel.receive(GarbledTrees)
        words = channel.array(message.words, "<u8", masks.shape)
        offers = channel.array(message.offers, "<u8", (2, *picks.shape))
        opened = np.where(picks, offers[1], offers[0]) ^ pads[len(forks) :]
        return words ^ masks ^ layout.mirrored.combine(opened)

    return read


def answer(
    layout: Layout, left: np.ndarray, mirrored_left: np.ndarray, sender: Sender, channel: Channel
) -> None:
    """Garble the trees for some rows, and send them.

    `left` (splits, rows) has the rows' directions at the plain splits. `mirrored_left` (2, splits,
    rows) has those at the mirrored ones, under the first rule and under the second.
    """
    forks = layout.forks
    rows = left.shape[1]
    random = Stream()
    shares = random.words(len(layout.mirrored), rows)
    offers = _split_parts(layout.mirrored, mirrored_left, random) ^ shares
    words = layout.plain.combine(_split_parts(layout.plain, left, random))
    words ^= layout.mirrored.combine(shares)

    pads = np.empty((2, len(forks) + len(layout.mirrored), rows), np.uint64)
    for piece, zero, one in sender.receive(pads[0].size):
        pads[0].ravel()[piece] = zero.block(0)[:, 0]
        pads[1].ravel()[piece] = one.block(0)[:, 0]
    left_pads, right_pads = pads[:, : len(forks)]
    words ^= forks.combine((left_pads & forks.left_side) ^ (right_pads & forks.right_side))
    offers ^= pads[:, len(forks) :]
    channel.send(GarbledTrees(words.tobytes(), offers.tobytes()))


def _split_parts(splits: Nodes, left: np.ndarray, random: Stream) -> np.ndarray:
    """Return each split's part: the direction, and noise on the side that is not taken."""
    noise = random.words(*left.shape)
    return np.where(left, splits.own_bit | (noise & splits.right_side), noise & splits.left_side)
