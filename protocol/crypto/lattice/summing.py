"""The summer is the side that has the bins, and adds up masked values that it cannot read."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from protocol.compute.workers import Workers
from protocol.crypto.bin_sums import BinnedRows
from protocol.crypto.lattice import kernels, ring
from protocol.crypto.lattice.ring import KEY_BLOCK, LIMBS, N
from protocol.crypto.placed_bins import PlacedBins

_BINS_A_CALL = 40
_ROWS_A_SUM = 64 * N  # more would leave floats too coarse to round
_ROWS_AT_ONCE = 4 * N  # whose spectra stay in the cache


def hint_parts(sizes: np.ndarray) -> Iterator[tuple[int, range]]:
    """Yield the column, and the bins of that column, in each part of the hint."""
    for column, size in enumerate(sizes.tolist()):
        for first in range(0, size, _BINS_A_CALL):
            yield column, range(first, min(first + _BINS_A_CALL, size))


class Summer:
    """The summer's state for the bins of one fit.

    U is drawn here, masks one hint and is never stored: two hints under one U would give away the
    difference of their bins.
    """

    def __init__(self, seed: bytes, binned: BinnedRows, workers: Workers) -> None:
        self._bins = PlacedBins(binned, workers)
        self._workers = workers
        masks = [ring.ternary(size, N) for size in binned.sizes]
        self._masks = np.concatenate(masks)
        self._patterns = kernels.sign_patterns(self._masks)
        # A generator, so that the hint is made once.
        self._hint_calls = (
            (seed, binned.codes[column], bins.start, masks[column][bins.start : bins.stop])
            for column, bins in hint_parts(binned.sizes)
        )

    def hint(self) -> Iterator[np.ndarray]:
        """Yield H = D A + U A0 + E, as coefficients (bins, N, 2), part by part."""
        return self._workers.map(hint_rows, self._hint_calls)

    def share(self, key: np.ndarray, pieces: Iterable[np.ndarray]) -> np.ndarray:
        """Return D b + U b0, as coefficients (bins, vectors, 2). `pieces` are b's rows in turn."""
        (products,) = kernels.ternary_products(key.reshape(1, N, -1), self._patterns)
        total = products[: len(self._masks)].reshape(len(self._masks), -1, 2)
        for sums in self._bins.sum_pieces(pieces):
            total = ring.reduced(total + sums)
        return total


def hint_rows(seed: bytes, codes: np.ndarray, first_bin: int, masks: np.ndarray) -> np.ndarray:
    """The hint for the bins of one column from `first_bin` on, one for each row of `masks`."""
    limbs = np.zeros((len(masks), LIMBS, N), np.int64)
    totals = np.zeros((len(masks), LIMBS, 2, N // 2))
    key_factors = _public_factors(seed, [KEY_BLOCK])
    for spectrum, total in zip(ring.spectrum(masks), totals, strict=True):
        kernels.add_products(spectrum[None].view(float), key_factors, total)
    for start in range(0, len(codes), _ROWS_AT_ONCE):
        end = start + _ROWS_AT_ONCE
        _add_blocks(seed, codes[start:end], start // N, first_bin, totals)
        if end >= len(codes) or end % _ROWS_A_SUM == 0:
            inverted = np.fft.ifft(totals[:, :, 0] + 1j * totals[:, :, 1])
            ring.check_rounding(kernels.round_limbs(inverted.view(float), limbs))
            totals[:] = 0
    hint = np.empty((len(masks), N, 2), np.int64)
    kernels.add_errors(limbs, ring.errors(len(masks), N), hint)
    return hint


def _add_blocks(
    seed: bytes, codes: np.ndarray, first_block: int, first_bin: int, totals: np.ndarray
) -> None:
    """Add the spectrum of D A, for the rows that have these codes, to each bin's total."""
    blocks = -(-len(codes) // N)
    factors = _public_factors(seed, range(first_block, first_block + blocks))
    by_code = codes.argsort(kind="stable")
    bounds = np.searchsorted(codes[by_code], first_bin + np.arange(len(totals) + 1))
    spectra = np.empty((blocks, N // 2), complex)
    for total, (start, end) in zip(totals, pairwise(bounds), strict=True):
        kernels.fold_members(by_code[start:end], spectra)
        np.fft.fft(spectra, out=spectra)
        kernels.add_products(spectra.view(float), factors, total)


def _public_factors(seed: bytes, blocks: Iterable[int]) -> np.ndarray:
    """The spectra of these blocks' public polynomials, as `kernels.add_products` takes them."""
    spectra = ring.spectrum(np.array([ring.public_limbs(seed, block) for block in blocks]))
    return np.stack([spectra.real, spectra.imag], axis=2)
