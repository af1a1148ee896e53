"""These are the compiled loops of the lattice scheme. `plain` has their reference arithmetic."""

from typing import Any

import numpy as np
from numba import njit

from protocol.compute.compiling import kernel
from protocol.crypto.bin_sums import sum_by_bin
from protocol.crypto.lattice.ring import (
    LIMB_BITS,
    LIMBS,
    LOW,
    LOW_BITS,
    NOISE_BITS,
    SUM_BITS,
    TOP,
    TWIST,
    N,
)

_LOW_MASK = 2**LOW_BITS - 1
_OVERLAP = LOW_BITS - LIMB_BITS  # the middle limb's bits that lie in the low word
# Adding this to a float within 2^51 rounds it, and leaves the integer in the sum's lowest bits.
# Most processors cannot convert vectors of floats to 64-bit integers in any other way.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_COSINES = TWIST.real.copy()
_SINES = TWIST.imag.copy()
_ROOTS = np.concatenate([TWIST, 1j * TWIST])  # what each coefficient counts for in a folded one
_SIGNS = 4  # in a pattern
_TILE = 256  # coefficients of each polynomial that a loop keeps in the first-level cache


@kernel
def round_limbs(inverted: np.ndarray, limbs: np.ndarray) -> float:
    """Finish an inverse FFT, and add its integers to `limbs` (count, LIMBS, N).

    `inverted` is complex (count, LIMBS, N / 2), viewed as floats. Returns the largest distance from
    an integer.
    """
    worst = 0
    for k in range(len(inverted)):
        for limb in range(LIMBS):
            values = inverted[k, limb]
            total = limbs[k, limb]
            for i in range(N // 2):
                real = values[2 * i]
                imaginary = values[2 * i + 1]
                lower, lower_distance = _rounded(real * _COSINES[i] + imaginary * _SINES[i])
                upper, upper_distance = _rounded(imaginary * _COSINES[i] - real * _SINES[i])
                total[i] += lower
                total[N // 2 + i] += upper
                worst = max(worst, lower_distance, upper_distance)
    return np.int64(worst).view(np.float64)


@njit(inline="always")
def _rounded(value: float) -> tuple[Any, Any]:
    """The nearest integer, and the bits of the distance to it, which sort as the distances do."""
    shifted = np.float64(value + _ROUNDER)
    distance = np.float64(abs(value - (shifted - _ROUNDER)))
    return shifted.view(np.int64) - _ROUNDER_BITS, distance.view(np.int64)


@kernel
def add_errors(limbs: np.ndarray, errors: np.ndarray, out: np.ndarray) -> None:
    """Write polynomials (count, LIMBS, N) plus errors (count, N) as coefficients (count, N, 2)."""
    for k in range(len(limbs)):
        words = out[k].reshape(2 * N)
        for i in range(N):
            middle = limbs[k, 1, i]
            low = limbs[k, 0, i] + errors[k, i] + ((middle & (2**_OVERLAP - 1)) << LIMB_BITS)
            top = (limbs[k, 2, i] << (2 * LIMB_BITS - LOW_BITS)) + (middle >> _OVERLAP)
            words[2 * i + TOP] = top + (low >> LOW_BITS)
            words[2 * i + LOW] = low & _LOW_MASK


@kernel
def add_values(pads: np.ndarray, values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return pad + 2^19 m as coefficients (rows, vectors, 2), from pads (blocks, vectors, N, 2)."""
    rows, statistics = values.shape
    vectors = pads.shape[1]
    out = np.empty((rows, vectors, 2), np.int64)
    for first_row in range(0, rows, _TILE):
        block, offset = divmod(first_row, N)
        tile_values = values[first_row:]
        tile_places = places[first_row:]
        tile = out[first_row : first_row + _TILE]
        for vector in range(vectors):
            node, pair = divmod(vector, (statistics + 1) // 2)
            has_second = 2 * pair + 1 < statistics
            slot = np.uint64(2 * pair)
            second_slot = np.uint64(2 * pair + has_second)
            pad = pads[block, vector, offset:]
            for i in range(len(tile)):
                inside = -np.int64(tile_places[i] == node)
                first = tile_values[i, slot] & inside
                second = tile_values[i, second_slot] & inside & -np.int64(has_second)
                low = pad[i, LOW] + (first << NOISE_BITS)
                top = pad[i, TOP] + (second << (NOISE_BITS + SUM_BITS - LOW_BITS))
                tile[i, vector, TOP] = top + (low >> LOW_BITS)
                tile[i, vector, LOW] = low & _LOW_MASK
    return out


@kernel
def fold_members(rows: np.ndarray, folded: np.ndarray) -> None:
    """Write what `ring.spectrum` transforms, for the polynomials that are 1 at these rows only.

    `folded` is complex (blocks, N / 2).
    """
    folded[:] = 0
    for row in rows:
        block, i = divmod(row, N)
        folded[block, i % (N // 2)] += _ROOTS[i]


@kernel
def add_products(spectra: np.ndarray, factors: np.ndarray, totals: np.ndarray) -> None:
    """For each block and limb, totals[limb] += spectra[block] * conjugate(factors[block, limb]).

    `spectra` is complex (blocks, N / 2), viewed as floats. The other two have their real and
    imaginary parts apart: (blocks, LIMBS, 2, N / 2) and (LIMBS, 2, N / 2).
    """
    real = np.empty(_TILE)
    imaginary = np.empty(_TILE)
    for first in range(0, N // 2, _TILE):
        for block in range(len(spectra)):
            values = spectra[block, 2 * first :]
            for i in range(_TILE):
                real[i] = values[2 * i]
                imaginary[i] = values[2 * i + 1]
            for limb in range(LIMBS):
                factor_real = factors[block, limb, 0, first:]
                factor_imaginary = factors[block, limb, 1, first:]
                total_real = totals[limb, 0, first:]
                total_imaginary = totals[limb, 1, first:]
                for i in range(_TILE):
                    x = factor_real[i]
                    y = factor_imaginary[i]
                    total_real[i] += real[i] * x + imaginary[i] * y
                    total_imaginary[i] += imaginary[i] * x - real[i] * y


def sign_patterns(signs: np.ndarray) -> np.ndarray:
    """Join ternary rows (others, N) in fours, as numbers in base 3: uint8 (others / 4, N)."""
    digits = np.zeros((-(-len(signs) // _SIGNS), _SIGNS, N), np.uint8)
    digits.reshape(-1, N)[: len(signs)] = signs + 1
    weights = 3 ** np.arange(_SIGNS, dtype=np.uint8)
    return (digits * weights[:, None]).sum(axis=1, dtype=np.uint8)


@kernel
def ternary_products(words: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """Inner products of words (count, N, width) with the ternary rows that `patterns` holds.

    The words are first summed by pattern, which takes one addition for four rows. The result,
    (count, rows, width), is not reduced. It has spare rows up to a multiple of four.
    """
    count, _, width = words.shape
    starts = np.arange(len(patterns)) * 3**_SIGNS
    products = np.zeros((count, len(patterns) * _SIGNS, width), np.int64)
    for k in range(count):
        sums = sum_by_bin(words[k], patterns, starts, len(patterns) * 3**_SIGNS)
        for group in range(len(patterns)):
            # Take the highest digit's products, and then merge the sums that differ only in it.
            by_pattern = sums[starts[group] :]
            third = 3**_SIGNS
            for digit in range(_SIGNS - 1, -1, -1):
                third //= 3
                for lower in range(third):
                    for word in range(width):
                        minus = by_pattern[lower, word]
                        plus = by_pattern[2 * third + lower, word]
                        products[k, group * _SIGNS + digit, word] += plus - minus
                        by_pattern[lower, word] += by_pattern[third + lower, word] + plus
    return products
