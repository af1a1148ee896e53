"""Encryption and decryption. A ciphertext is (1 + m n) r^n modulo n^2.

Nearly all the cost of encrypting is the randomiser r^n, which is an encryption of zero and does
not depend on the data. So it can be made ahead of time, and `add_plaintexts` finishes it.
A randomiser must never be used twice.

Shorter exponents for the key's owner, or a pool of randomisers to combine, would be faster. Both
would weaken the encryption, so the owner's r^n is distributed exactly as in the textbook.
"""

import math
import secrets
from concurrent.futures import Future
from typing import NamedTuple

import gmpy2
import numpy as np
from phe import PaillierPrivateKey

from protocol.compute.compiling import kernel
from protocol.compute.workers import Workers
from protocol.crypto.fields import word_count
from protocol.crypto.paillier.kernels import carry_all
from protocol.crypto.paillier.keys import PrivateKey, PublicKey, ciphertext_words, plaintext_words
from protocol.crypto.paillier.modular import NotInvertible, Remainders, exact, times
from protocol.crypto.paillier.numbers import (
    BATCH,
    constant,
    from_ints,
    interleave,
    random_below,
    to_blocks,
    to_words,
    zeros,
)
from protocol.crypto.paillier.square import square_of
from protocol.crypto.paillier.vectors import LANES

_TABLE_BYTES = 2**27
_MAX_ROUNDS = 7  # each round doubles the sum of the rows' t, which must stay under R
_ENTRY_COST = 6  # making a table entry costs about as much as using one this many times


class Comb(NamedTuple):
    """The shape of Lim and Lee's comb, a method for powers of a fixed base.

    An exponent's bits are dealt out in turn to `rounds` rounds. Each round's bits are then cut into
    `digits` digits of `window` bits. So bit b of digit d in round r is the exponent's bit
    (d window + b) rounds + r. All rounds share one table, with a row for each value of each digit.
    """

    window: int
    digits: int
    rounds: int

    @property
    def table_rows(self) -> int:
        return self.digits << self.window

    @property
    def operations(self) -> int:
        """The products and squarings in one power. The two cost about the same."""
        return self.digits * self.rounds + self.rounds - 1

    @classmethod
    def cheapest(cls, bits: int, max_rows: int, expected: int) -> "Comb":
        """The comb that costs least for its table and `expected` exponents of this many bits."""
        combs = [
            # The number of digits is even, because the kernel takes two rows at a time.
            cls(window, 2 * math.ceil(bits / (2 * window * rounds)), rounds)
            for window in range(2, 17)
            for rounds in range(1, _MAX_ROUNDS + 1)
        ]
        return min(
            (comb for comb in combs if comb.table_rows <= max_rows),
            key=lambda comb: expected * comb.operations + _ENTRY_COST * comb.table_rows,
        )


class RandomPowers:
    """Powers base^e modulo N^2, for fresh exponents that are uniform below `bound`.

    They are products of the rows of a `Comb`'s table. `expected` is about how many powers will be
    drawn in all. It only tunes the speed.
    """

    def __init__(self, n: int, base: int, bound: int, expected: int) -> None:
        self._square = square_of(n)
        self._bound = bound
        max_rows = _TABLE_BYTES // self._square.one.nbytes
        self._comb = Comb.cheapest((bound - 1).bit_length(), max_rows, expected)
        self._table = self._tabulate(n, base)

    def draw(self, count: int) -> np.ndarray:
        """Blocks of `count` powers, rounded up to whole blocks."""
        return self.powers(random_below(self._bound, count))

    def powers(self, exponents: np.ndarray) -> np.ndarray:
        """Blocks of the powers for these exponents, which are words."""
        square = self._square
        window, digits, rounds = self._comb
        width = max(exponents.shape[1], word_count(window * digits * rounds))
        words = interleave(exponents, width)
        blocks = len(words)
        picks = np.empty((rounds, blocks, digits, LANES), np.int64)
        _pick_rows(words.view(np.int64), window, picks)
        ends = digits * np.arange(1, rounds * blocks + 1)
        pairs, tails = square.products(self._table, picks.reshape(-1, LANES), ends)
        # Round r counts 2^r times. Squaring a factor (1 + t N) doubles its t.
        pairs = square.horner(pairs.reshape(rounds, blocks, *pairs.shape[1:]))
        total = zeros(blocks, *tails.shape[1:])
        for round_tails in np.split(tails, rounds)[::-1]:
            total += total + round_tails
        carry_all(total)
        return square.to_wide(square.with_tails(pairs, total))

    def _tabulate(self, n: int, base: int) -> np.ndarray:
        """The comb's table, as factored rows. Value v of digit d has row d 2^window + v."""
        square = self._square
        window, digits, rounds = self._comb
        bit_powers = [gmpy2.mpz(base)]
        while len(bit_powers) < digits * window:
            bit_powers.append(gmpy2.powmod(bit_powers[-1], 2**rounds, n * n))
        words = from_ints(bit_powers, word_count(2 * n.bit_length()))
        seeds = square.from_wide(to_blocks(words, 2 * square.base.limbs))
        table = np.empty((digits << window, square.one.size), square.one.dtype)
        starts = np.arange(digits)[:, None] << window
        table[starts] = square.one
        table[(starts + (1 << np.arange(window))).ravel()] = square.factor(seeds, len(bit_powers))
        # Every other value's row is that of its top bit times that of a smaller value.
        for top in 1 << np.arange(1, window):
            smaller = (starts + np.arange(1, top)).ravel()
            for rest in np.array_split(smaller, -(-len(smaller) // BATCH)):
                rows = np.column_stack([rest, (rest >> window << window) + top]).ravel()
                table[rest + top] = square.group_products(table, rows, np.full(len(rest), 2))
        return table


@kernel
def _pick_rows(exponents: np.ndarray, window: int, picks: np.ndarray) -> None:
    """Fill `picks`, (rounds, blocks, digits, LANES), with the rows of a comb's table.

    `exponents` is (blocks, words, LANES), with a bit for every place of the comb.
    """
    rounds, blocks, digits, lanes = picks.shape
    for block in range(blocks):
        for r in range(rounds):
            for digit in range(digits):
                for lane in range(lanes):
                    row = digit
                    for bit in range(window - 1, -1, -1):
                        position = (digit * window + bit) * rounds + r
                        word = exponents[block, position >> 6, lane]
                        row = 2 * row + (word >> (position & 63) & 1)
                    picks[r, block, digit, lane] = row


class OwnerRandomisers:
    """Randomisers for the key's owner, distributed exactly as r^n is for a uniform r.

    Modulo p^2 the n-th powers form a cyclic group of order p - 1, which g^p generates for a
    generator g modulo p; likewise for q. So independent exponents, uniform below p - 1 and q - 1,
    reach every n-th power equally often.
    """

    def __init__(self, key: PrivateKey, expected: int, *halves: RandomPowers) -> None:
        self.key = key.public_key
        self._halves = halves or [_half(key, p, expected) for p in key.generators]
        self._remainders = Remainders(*(p * p for p in key.generators))

    @classmethod
    def start(cls, key: PrivateKey, expected: int, workers: Workers) -> Future["OwnerRandomisers"]:
        """Make one on the workers, with the two primes' tables at the same time."""
        halves = [workers.submit(_half, key, p, expected) for p in key.generators]
        return workers.submit(cls, key, expected, *halves)

    def draw(self, count: int) -> np.ndarray:
        """The words of `count` fresh randomisers."""
        joined = self._remainders.join(*(half.draw(count) for half in self._halves))
        return to_words(joined, count, ciphertext_words(self.key))


def _half(key: PrivateKey, p: int, expected: int) -> RandomPowers:
    """The randomisers modulo p^2, for one of the key's two primes."""
    base = int(gmpy2.powmod(key.generators[p], p, p * p))
    return RandomPowers(p, base, p - 1, expected)


class PublicRandomisers:
    """Randomisers after Damgard, Jurik and Nielsen: (h^n)^e, for h = -x^2 and e of half length.

    They are for fresh encryptions by a party without the key. They hide nothing from the key's
    owner, so a computed ciphertext that goes to it needs `sums.rerandomise` instead.
    """

    def __init__(self, key: PublicKey, expected: int) -> None:
        self.key = key
        h = -((2 + secrets.randbelow(key.n - 3)) ** 2) % key.n
        base = int(gmpy2.powmod(h, key.n, key.nsquare))
        self._powers = RandomPowers(key.n, base, 2 ** (key.n.bit_length() // 2), expected)

    def draw(self, count: int) -> np.ndarray:
        """The words of `count` fresh randomisers."""
        return to_words(self._powers.draw(count), count, ciphertext_words(self.key))


def encrypt(randomisers: OwnerRandomisers | PublicRandomisers, plain: np.ndarray) -> np.ndarray:
    """A fresh ciphertext for each plaintext. Both are words."""
    return add_plaintexts(randomisers.key, randomisers.draw(len(plain)), plain)


def add_plaintexts(key: PublicKey, ciphertexts: np.ndarray, plain: np.ndarray) -> np.ndarray:
    """Add a plaintext m to what each ciphertext c holds. The randomness stays as it was.

    The result is c (1 + m n), which is c + (c m mod n) n.
    """
    base = square_of(key.n).base
    c = to_blocks(ciphertexts, 2 * base.limbs)
    product = base.multiply(base.divide(c)[0], to_blocks(plain, base.limbs))
    total = times(base.scale(product, base.radix**2), constant(key.n, base.limbs), c)
    return to_words(exact(total, key.nsquare), len(plain), ciphertext_words(key))


def decrypt(key: PaillierPrivateKey, ciphertexts: np.ndarray) -> np.ndarray:
    """The plaintexts, as words. Raises NotInvertible if some ciphertext is not a valid one.

    Modulo p^2, c^(p - 1) is 1 - m q p. That gives m modulo p, and likewise modulo q.
    """
    squares = Remainders(key.p**2, key.q**2)
    halves = []
    for p, q, p_squared in ((key.p, key.q, squares.first), (key.q, key.p, squares.second)):
        square = square_of(p)
        c = p_squared.scale(to_blocks(ciphertexts, 2 * p_squared.limbs), 1)
        low, high = square.digits(square.power(square.from_wide(c), p - 1))
        if (low != constant(1, square.base.limbs)).any():
            raise NotInvertible
        halves.append(square.base.scale(high, -int(gmpy2.invert(q, p))))
    plain = Remainders(key.p, key.q).join(*halves)
    return to_words(plain, len(ciphertexts), plaintext_words(key.public_key))
