"""Encrypted values times plain integers, for a party without the key.

Like all terms, the results of `weighted_sums` and `add` can leave only through `rerandomise`.
"""

import math
from collections.abc import Iterable

import gmpy2
import numpy as np

from protocol.crypto.paillier.keys import PublicKey, ciphertext_words
from protocol.crypto.paillier.numbers import BATCH, from_ints, to_blocks, to_ints, to_words, zeros
from protocol.crypto.paillier.square import Square, square_of
from protocol.crypto.paillier.storing import to_ciphertexts
from protocol.crypto.paillier.sums import histogram, sum_by_label, to_terms
from protocol.crypto.paillier.vectors import LANES

WEIGHT_BITS = 61  # the difference of two weights must fit an int64


def zero_terms(key: PublicKey, *shape: int) -> np.ndarray:
    """An array of this shape whose entries are terms for 0, without any randomness."""
    one = square_of(key.n).one[0]
    return np.broadcast_to(one, (*shape, *one.shape)).copy()


def add(key: PublicKey, *parts: np.ndarray) -> np.ndarray:
    """The sum of equally shaped arrays of terms."""
    terms = np.stack(parts).reshape(-1, parts[0].shape[-1])
    rows = np.arange(len(terms))
    labels = np.tile(np.arange(len(terms) // len(parts)), len(parts))
    return sum_by_label(key, terms, rows, labels)[1].reshape(parts[0].shape)


def weighted_sums(key: PublicKey, terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """weights.T @ terms, for (rows, k) terms and (rows, d) signed int64: (d, k) terms.

    This is the bucket method. Rows are first added up by each digit of their weights, then those
    sums by each bit of their digit, and only the few bit planes are ever doubled.
    """
    rows, k = terms.shape[:2]
    d = weights.shape[1]
    result = zero_terms(key, d, k)
    if not (k and weights.any()):
        return result
    if weights.min() < -(2**WEIGHT_BITS) or weights.max() > 2**WEIGHT_BITS:
        raise ValueError(f"a weight has more than {WEIGHT_BITS} bits")
    terms = terms.reshape(rows * k, -1)
    if weights.min() < 0:
        # sum w c = sum (w - low) c + (-low) (-sum c): one more row, and no weight is negative.
        low = np.minimum(weights.min(axis=0), 0)
        everything = np.arange(rows * k)
        total = sum_by_label(key, terms, everything, everything % k)[1]
        terms = np.concatenate([terms, _negated(key, total)])
        weights = np.vstack([weights - low, -low])

    window, places = _digit_shape(rows, int(weights.max()).bit_length())
    shifts = window * np.arange(places)[:, None]
    digits = (weights.T[:, None, :] >> shifts & (2**window - 1))[..., None]  # d, places, rows, 1
    # A bucket's label holds its place, its result and its digit, in falling order.
    slots = (np.arange(places)[:, None, None] * d + np.arange(d)[:, None, None, None]) * k
    cells = np.where(digits > 0, (slots + np.arange(k)) << window | digits, -1)
    labels, buckets = histogram(key, terms, np.arange(len(terms)), cells.reshape(d * places, -1))

    bucket, bit = np.nonzero(labels[:, None] >> np.arange(window) & 1)
    place, position = np.divmod(labels[bucket] >> window, d * k)
    used, sums = sum_by_label(key, buckets, bucket, (place * window + bit) * d * k + position)
    planes = zero_terms(key, (used[-1] // (d * k) + 1) * d * k)
    planes[used] = sums
    by_bit = planes.reshape(-1, d * k, planes.shape[1])
    return _sum_of_planes(square_of(key.n), by_bit).reshape(result.shape)


def scale_each(
    key: PublicKey, ciphertexts: np.ndarray, factors: np.ndarray, randomisers: np.ndarray
) -> np.ndarray:
    """Each ciphertext times its own int64 factor of 0 or more, under a fresh randomiser."""
    square = square_of(key.n)
    pairs = square.from_wide(to_blocks(ciphertexts, 2 * square.base.limbs))
    fresh = square.from_wide(to_blocks(randomisers, 2 * square.base.limbs))
    by_lane = np.resize(factors, len(pairs) * LANES).reshape(-1, 1, 1, LANES)
    nothing = square.unfactor(square.one)

    def plane(bit: int) -> np.ndarray:
        chosen = zeros(*pairs.shape)
        chosen[:] = np.where(by_lane >> bit & 1, pairs, nothing)
        return chosen

    bits = range(max(int(factors.max()).bit_length(), 1))
    scaled = square.multiply(_double_and_add(square, map(plane, reversed(bits))), fresh)
    return to_words(square.to_wide(scaled), len(ciphertexts), ciphertext_words(key))


def _sum_of_planes(square: Square, planes: np.ndarray) -> np.ndarray:
    """The sum of planes[i] 2^i, for (bits, count) terms: count terms."""
    bits, count, width = planes.shape
    # Spare lanes repeat the last sum, so that each plane fills whole blocks.
    lanes = np.minimum(np.arange(count + -count % LANES), count - 1)
    step = LANES * math.ceil(BATCH / (bits * LANES))
    totals = []
    for start in range(0, count, step):
        pairs = square.unfactor(planes[:, lanes[start : start + step]].reshape(-1, width))
        totals.append(square.horner(pairs.reshape(bits, -1, *pairs.shape[1:])))
    return square.factor(np.concatenate(totals), count)


def _double_and_add(square: Square, planes: Iterable[np.ndarray]) -> np.ndarray:
    """The sum of pairs that each count twice as much as the next."""
    rest = iter(planes)
    total = next(rest)
    for plane in rest:
        total = square.multiply(square.multiply(total, total), plane)
    return total


def _negated(key: PublicKey, terms: np.ndarray) -> np.ndarray:
    values = to_ints(to_ciphertexts(key, terms))
    words = ciphertext_words(key)
    return to_terms(key, from_ints((gmpy2.invert(c, key.nsquare) for c in values), words))


def _digit_shape(rows: int, bits: int) -> tuple[int, int]:
    """The cheapest width of a digit, and their number.

    A digit costs an addition a row. A bucket costs about three to finish, and one a set bit.
    """
    window = min(
        range(1, 14), key=lambda w: math.ceil(bits / w) * (rows + min(rows, 2**w) * (3 + w / 2))
    )
    return window, math.ceil(bits / window)
