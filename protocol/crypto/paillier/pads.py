"""Bin sums that name no row: one-time pads, whose sums by bin are made ahead under Paillier.

    ahead        active   draws a uniform pad R for each row, and sends Enc(R)
    ahead        passive  sums those by bin, adds a mask M, and re-randomises
    ahead        active   decrypts T = (sum of R) + M, for each bin
    each vector  active   sends the next digit of R + V, where V's digits are the row's values
    each vector  passive  sends the next digit of (the bin's sum of what it got) + M
    each vector  active   subtracts that digit of T, which leaves the bin's sum of the vector

The pads that share a plaintext are a *batch*, and each of its digits is a *slot* for one vector.

Each of the three additions keeps its carry from one digit to the next. The answers are then the
digits of T + (sum of V), so they follow from T and the sums. Without the carries, they would show
the active party how its pads overflowed in each bin, and so which rows are there.

The active party knows every pad and every randomiser, so a bare sum would show it a bin's rows. The
passive party therefore multiplies each sum by a uniform r^n, and its fresh M is 128 bits wider than
any sum of pads. T is then within 2^-128 of a number that does not depend on the bin. Empty bins are
answered like any other.
"""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from protocol.compute.compiling import kernel
from protocol.crypto.fields import from_fields, signed, to_fields, word_count
from protocol.crypto.paillier.numbers import below, random_below
from protocol.crypto.paillier.packing import OutOfRange
from protocol.crypto.randomness import KEY_BYTES, Stream

MAX_DIGIT_BITS = 43
_HIDING_BITS = 128  # by which a mask is wider than any sum of pads
# A piece is one message. Its digits must also add up within an int64.
_DIGITS_A_PIECE = 2**17


def slots_that_fit(key_bits: int, rows: int, bits: int) -> int:
    """The most slots of a batch, such that a masked sum of pads stays below the key's modulus."""
    return (key_bits - 2 - _HIDING_BITS - rows.bit_length()) // bits


def pieces(rows: int, vectors: int) -> list[slice]:
    """The rows whose digits travel in each message."""
    size = _DIGITS_A_PIECE // vectors
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


@dataclass(frozen=True)
class Batch:
    """The public shape of a batch: each of `rows` pads has `slots` digits of `bits` bits."""

    rows: int
    slots: int
    bits: int

    @property
    def mask_bits(self) -> int:
        return self.slots * self.bits + self.rows.bit_length() + _HIDING_BITS


class RowPads:
    """The active party's pads of one batch.

    They are not stored. Each slot has a secret key, whose stream gives that digit of every row's
    pad: once to be encrypted, and once to mask a vector. A slot masks one vector only, but its key
    stays in memory, inside the stream for encryption, until the batch is discarded.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._keys = [secrets.token_bytes(KEY_BYTES) for _ in range(batch.slots)]
        self._plaintext_streams = [Stream(key) for key in self._keys]
        self._carries = np.zeros(batch.rows, np.int8)

    @property
    def slots_left(self) -> int:
        return len(self._keys)

    def next_plaintexts(self, rows: int) -> np.ndarray:
        """The pads of this many more rows, as words."""
        batch = self.batch
        digits = self._digits(self._plaintext_streams, rows)
        words = word_count(batch.slots * batch.bits)
        return from_fields(digits.T.view(np.uint64), batch.bits, words)

    def mask(self, values: np.ndarray, places: np.ndarray, vectors: range) -> Iterator[np.ndarray]:
        """Use a slot for each vector. Yields the digits, int64 (rows, vectors), piece by piece.

        `values` is int64 (rows, statistics). Vector number node * statistics + s holds statistic s
        of the rows whose place is that node, and 0 for all other rows.
        """
        streams = [Stream(self._keys.pop(0)) for _ in vectors]
        for rows in pieces(self.batch.rows, len(vectors)):
            pads = self._digits(streams, rows.stop - rows.start)
            carries = self._carries[rows]
            yield _add_values(
                pads, values[rows], places[rows], vectors.start, self.batch.bits, carries
            )

    def _digits(self, streams: list[Stream], rows: int) -> np.ndarray:
        """The streams' next digits: int64 (streams, rows)."""
        digits = np.array([stream.words(rows) for stream in streams]).view(np.int64)
        digits &= 2**self.batch.bits - 1
        return digits


class BinMasks:
    """A passive party's masks for the sums of one batch. `words` has one for each bin."""

    def __init__(self, batch: Batch, bins: int) -> None:
        self.batch = batch
        self.words = random_below(2**batch.mask_bits, bins)
        self._digits = _by_slot(self.words, batch)
        self._carries = np.zeros(bins, np.int64)

    @property
    def slots_left(self) -> int:
        return len(self._digits)

    def answer(self, piece_sums: Iterable[np.ndarray], vectors: int) -> np.ndarray:
        """The next digits of the masked sums, from each piece's sums. All are (bins, vectors)."""
        bits = self.batch.bits
        # The sum over all rows can pass 64 bits, so it is kept as two digits.
        low, high = np.zeros((2, len(self._carries), vectors), np.int64)
        for sums in piece_sums:
            low += sums
            high += low >> bits
            low &= 2**bits - 1
        for vector in range(vectors):
            total = low[:, vector] + self._digits.pop(0) + self._carries
            low[:, vector] = total & (2**bits - 1)
            self._carries = high[:, vector] + (total >> bits)
        return low


class MaskedPadSums:
    """What the active party decrypted of one batch, with which it reads one partner's answers."""

    def __init__(self, batch: Batch, plaintexts: np.ndarray) -> None:
        """Take one plaintext for each bin. Raises OutOfRange if one is too large to be honest."""
        if not below(plaintexts, 2 ** (batch.mask_bits + 1)).all():
            raise OutOfRange
        self.batch = batch
        self._digits = _by_slot(plaintexts, batch)
        self._carries = np.zeros(len(plaintexts), np.int64)

    def open(self, answers: np.ndarray) -> np.ndarray:
        """The bins' sums of the next vectors. Both arrays are int64 (bins, vectors)."""
        bits = self.batch.bits
        sums = np.empty_like(answers)
        for vector in range(answers.shape[1]):
            known = self._digits.pop(0) + self._carries
            sums[:, vector] = signed(answers[:, vector] - known, bits)
            self._carries = (known + sums[:, vector]) >> bits
        return sums


def _by_slot(words: np.ndarray, batch: Batch) -> list[np.ndarray]:
    """For each slot, lowest first, that digit of every number."""
    return list(to_fields(words, batch.bits, batch.slots).view(np.int64).T)


@kernel
def _add_values(
    pads: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
    first_vector: int,
    bits: int,
    carries: np.ndarray,
) -> np.ndarray:
    """The digits of pad + values. `carries` has -1, 0 or 1 for each row, and is updated."""
    vectors, rows = pads.shape
    digits = np.empty((rows, vectors), np.int64)
    for vector in range(vectors):
        node, statistic = divmod(first_vector + vector, values.shape[1])
        for row in range(rows):
            value = values[row, statistic] * (places[row] == node)
            total = pads[vector, row] + value + carries[row]
            digits[row, vector] = total & ((1 << bits) - 1)
            carries[row] = total >> bits
    return digits
