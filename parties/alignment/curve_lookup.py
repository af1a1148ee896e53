"""The Diffie-Hellman lookup of ids (see `protocol.crypto.psi`), which can be repeated at will.

    passive -> active   IdTokens ...    once
    active -> passive   BlindedIds      for each block of ids that is looked up
    passive -> active   BlindedTokens

Each party sends its list sorted by the blinded values. That shuffles the list under a fresh secret,
so the order of the rows in a party's file does not show.
"""

import itertools
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from protocol.compute.workers import Workers
from protocol.crypto import psi
from protocol.messages.alignment import (
    BLOCK_IDS,
    BlindedIds,
    BlindedTokens,
    IdListSize,
    IdTokens,
)
from protocol.transport.channel import Channel

_POINT = np.dtype(f"S{psi.POINT_BYTES}")
_TOKEN = np.dtype(f"S{psi.TOKEN_BYTES}")
_TOKENS_A_MESSAGE = 2**15
_IDS_A_CALL = 512
_BLOCKS_AHEAD = 4  # enough to hide a round trip, and too few to fill the channel's queues

_ListPart = type[BlindedIds] | type[IdTokens]


class TokenList:
    """One partner's list of id tokens, in which the active party looks up its own ids."""

    def __init__(self, header: IdListSize, channel: Channel, workers: Workers) -> None:
        self._header = header
        self._channel = channel
        self._workers = workers
        self._tokens: np.ndarray | None = None

    def ask(self, ids: np.ndarray, positions: np.ndarray) -> Iterator[None]:
        """Write each id's position in the list into `positions`, and leave those of absent ids.

        The generator yields between steps, so that the caller can work with several partners.
        """
        channel = self._channel
        workers = self._workers
        scalar, inverse = psi.new_blinding()
        points = blinded_points(ids, self._header.salt, scalar, workers)
        order = points.argsort()
        tokens = np.empty(len(ids), _TOKEN)
        yield
        # The list is read only now, so that we blind our ids while the partner makes it.
        if self._tokens is None:
            self._tokens = receive_tokens(channel, self._header.size)
        blocks = [order[start : start + BLOCK_IDS] for start in range(0, len(ids), BLOCK_IDS)]
        for step in range(len(blocks) + _BLOCKS_AHEAD):
            if step < len(blocks):
                channel.send(BlindedIds(points[blocks[step]].tobytes()))
            if step >= _BLOCKS_AHEAD:
                rows = blocks[step - _BLOCKS_AHEAD]
                reply = channel.array(channel.receive(BlindedTokens).points, _POINT, (len(rows),))
                tokens[rows] = tokens_of_points(reply, inverse, channel, workers)
            yield
        first = self._tokens.searchsorted(tokens, "left")
        is_present = self._tokens.searchsorted(tokens, "right") > first
        positions[is_present] = first[is_present]


class BlindedList:
    """A passive party's ids, blinded with a secret that serves one connection."""

    def __init__(self, ids: np.ndarray) -> None:
        self.ids = ids
        self.salt = psi.new_salt()
        self._scalar = psi.new_scalar()
        self._tokens: np.ndarray | None = None

    def tokens(self, workers: Workers) -> np.ndarray:
        """The token of each id. They are computed once, and a service does so before it starts."""
        if self._tokens is None:
            calls = _id_batches(self.ids, self.salt, self._scalar)
            self._tokens = _run_batches(workers, psi.holder_tokens, _TOKEN, calls)
        return self._tokens

    def publish(self, channel: Channel, workers: Workers) -> np.ndarray:
        """Send the tokens, and return the row behind each."""
        tokens = self.tokens(workers)
        rows = tokens.argsort()
        send_tokens(channel, tokens[rows])
        return rows

    def answer(
        self, asked: BlindedIds, channel: Channel, workers: Workers, charge: Callable[[int], object]
    ) -> None:
        """Apply the secret to a block of blinded ids and reply. `charge` counts them first."""
        points = channel.array(asked.points, _POINT, (-1,))
        charge(len(points))
        reply = _multiply(workers, psi.answer, _POINT, points, self._scalar, channel)
        channel.send(BlindedTokens(reply.tobytes()))


# A function that blinds a passive party's ids. A service passes one that has worked ahead.
Blind = Callable[[np.ndarray], BlindedList]


def blinded_points(ids: np.ndarray, salt: bytes, scalar: int, workers: Workers) -> np.ndarray:
    """Hash each id to a point, and multiply that by `scalar`."""
    return _run_batches(workers, psi.blind, _POINT, _id_batches(ids, salt, scalar))


def tokens_of_points(
    points: np.ndarray, scalar: int, sender: Channel, workers: Workers
) -> np.ndarray:
    """Multiply each of the points that `sender` sent by `scalar`, and hash it to a token."""
    return _multiply(workers, psi.unblind, _TOKEN, points, scalar, sender)


def send_points(channel: Channel, points: np.ndarray) -> None:
    _send_blocks(channel, BlindedIds, points, BLOCK_IDS)


def receive_points(channel: Channel, size: int) -> np.ndarray:
    return _receive_blocks(channel, BlindedIds, _POINT, size, BLOCK_IDS)


def send_tokens(channel: Channel, tokens: np.ndarray) -> None:
    _send_blocks(channel, IdTokens, tokens, _TOKENS_A_MESSAGE)


def receive_tokens(channel: Channel, size: int) -> np.ndarray:
    """Receive `size` tokens, which must be sorted."""
    tokens = _receive_blocks(channel, IdTokens, _TOKEN, size, _TOKENS_A_MESSAGE)
    channel.require((tokens[:-1] < tokens[1:]).all(), "id tokens that are not in order")
    return tokens


def _send_blocks(channel: Channel, kind: _ListPart, entries: np.ndarray, block_size: int) -> None:
    for start in range(0, len(entries), block_size):
        channel.send(kind(entries[start : start + block_size].tobytes()))


def _receive_blocks(
    channel: Channel, kind: _ListPart, dtype: np.dtype, size: int, block_size: int
) -> np.ndarray:
    blocks = [np.empty(0, dtype)]
    for start in range(0, size, block_size):
        (data,) = msgspec.structs.astuple(channel.receive(kind))
        blocks.append(channel.array(data, dtype, (min(block_size, size - start),)))
    return np.concatenate(blocks)


def _id_batches(ids: np.ndarray, salt: bytes, scalar: int) -> Iterator[tuple]:
    for start in range(0, len(ids), _IDS_A_CALL):
        yield ids[start : start + _IDS_A_CALL], salt, scalar


def _run_batches(
    workers: Workers, function: Callable[..., bytes], dtype: np.dtype, calls: Iterator[tuple]
) -> np.ndarray:
    """Call `function` with each tuple of arguments, and join the results into one array."""
    first = list(itertools.islice(calls, 2))
    if len(first) == 1:  # as in online scoring, where handing it to a worker would cost more
        return np.frombuffer(function(*first[0]), dtype)
    return np.frombuffer(b"".join(workers.map(function, itertools.chain(first, calls))), dtype)


def _multiply(
    workers: Workers,
    function: Callable[[bytes, int], bytes],
    dtype: np.dtype,
    points: np.ndarray,
    scalar: int,
    sender: Channel,
) -> np.ndarray:
    """Apply `function` to points that `sender` sent, and blame it for a bad one."""
    starts = range(0, len(points), _IDS_A_CALL)
    calls = ((points[start : start + _IDS_A_CALL].tobytes(), scalar) for start in starts)
    try:
        return _run_batches(workers, function, dtype, calls)
    except psi.BadPointError:
        raise sender.blame("a blinded id that is not a valid point") from None
