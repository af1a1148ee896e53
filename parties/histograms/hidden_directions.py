"""A partner sends a level's directions for all rows, readable only along each row's own path.

    active -> passive   Choices            for each split with a mirrored rule, which applies
    passive -> active   Offered            the directions under both rules of those splits
    passive -> active   HiddenDirections   the directions at the other splits

The rows must have taken their turns down to that level (see `protocol.crypto.paths`). Training
takes every turn. Prediction skips some, so it must blank its directions (see `known_turns`). The
messages' sizes depend on the partner's splits alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from protocol.crypto.paths import Guide, Walker
from protocol.crypto.transfer import Chooser, Sender
from protocol.messages.hiding import HiddenDirections
from protocol.transport.channel import Channel

_MAX_CELLS = 2**21  # splits times rows at once
_MAX_BYTES = 2**24  # of directions in one message, and as many again for mirrored rules


@dataclass(frozen=True)
class Splits:
    """A partner's splits of one level. `trees` and `slots` are as in `protocol.crypto.paths`."""

    trees: np.ndarray
    slots: np.ndarray
    has_mirrored: np.ndarray


def ask(
    splits: Splits,
    uses_mirrored: np.ndarray,
    rows: int,
    walker: Walker,
    chooser: Chooser,
    channel: Channel,
) -> Callable[[np.ndarray], np.ndarray]:
    """Ask for the directions at these splits. `uses_mirrored` flags those whose mirrored rule
    applies.

    The result reads the answer. It takes int32 (trees, rows): the number of the split at which each
    path stands, or a negative number for none. It returns which paths go left at those splits.
    """
    picked = [
        (part, chooser.pick(uses_mirrored[part])) for part in _by_message(splits.has_mirrored, rows)
    ]

    def read(places: np.ndarray) -> np.ndarray:
        masked = np.empty((len(uses_mirrored), -(-rows // 8)), np.uint8)
        for part, read_picked in picked:
            masked[part] = [
                np.frombuffer(answer, np.uint8) for answer in read_picked(masked.shape[1])
            ]
        for part in _by_message(~splits.has_mirrored, rows):
            data = channel.receive(HiddenDirections).left
            masked[part] = channel.array(data, np.uint8, (len(part), masked.shape[1]))
        return walker.read(masked, splits.trees, splits.slots, places)

    return read


def packed_directions(
    splits: Splits, goes_left: Callable[[np.ndarray, bool], np.ndarray], rows: int
) -> np.ndarray:
    """Return a bit for each row that goes left, as uint8 (2, splits, rows / 8).

    The second half is for the mirrored rules, and is 0 where there is none. `goes_left` takes
    numbers of splits and whether to use their mirrored rules, and returns bool (splits, rows).
    """
    directions = np.zeros((2, len(splits.trees), -(-rows // 8)), np.uint8)
    for part in _in_parts(np.arange(len(splits.trees)), _MAX_CELLS // rows):
        directions[0, part] = np.packbits(goes_left(part, False), axis=1)
    for part in _in_parts(np.flatnonzero(splits.has_mirrored), _MAX_CELLS // rows):
        directions[1, part] = np.packbits(goes_left(part, True), axis=1)
    return directions


def answer(
    splits: Splits,
    directions: np.ndarray,
    rows: int,
    guide: Guide,
    sender: Sender,
    channel: Channel,
) -> None:
    """Mask and send the `packed_directions` of all rows at these splits."""

    def masks(numbers: np.ndarray) -> np.ndarray:
        parts = _in_parts(numbers, _MAX_CELLS // rows)
        bits = (guide.bits(splits.trees[part], splits.slots[part]) for part in parts)
        return np.concatenate([np.packbits(some, axis=1) for some in bits])

    for part in _by_message(splits.has_mirrored, rows):
        pairs = zip(*(directions[:, part] ^ masks(part)), strict=True)
        sender.offer([(plain.tobytes(), mirrored.tobytes()) for plain, mirrored in pairs])
    for part in _by_message(~splits.has_mirrored, rows):
        channel.send(HiddenDirections((directions[0, part] ^ masks(part)).tobytes()))


def _by_message(flagged: np.ndarray, rows: int) -> Sequence[np.ndarray]:
    return _in_parts(np.flatnonzero(flagged), _MAX_BYTES // -(-rows // 8))


def _in_parts(numbers: np.ndarray, size: int) -> Sequence[np.ndarray]:
    size = max(size, 1)
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]
