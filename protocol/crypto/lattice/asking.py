"""The asker is the side that has the values, and learns their sums by bin."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future

import numpy as np

from protocol.compute.workers import Workers
from protocol.crypto.lattice import kernels, ring
from protocol.crypto.lattice.ring import KEY_BLOCK, LIMBS, N

_POLYNOMIALS_AHEAD = 512  # of pads, 32 MiB: work for as long as it takes to split a million rows
_PRODUCTS_AT_ONCE = 4  # which stay in the second-level cache


class PublicPolynomials:
    """The spectra of A0, and of A for this many rows. Every question of a fit uses them."""

    def __init__(self, seed: bytes, rows: int, workers: Workers) -> None:
        self.rows = rows
        self.key_block = _public_spectrum(seed, KEY_BLOCK)
        # Futures, so that the spectra stay with the workers.
        self.blocks = [workers.submit(_public_spectrum, seed, i) for i in range(-(-rows // N))]


class Question:
    """A request for the bin sums of `statistics` numbers a row, in each of `nodes` sets of rows.

    There is a vector for every node and every two statistics. Each has a secret that is drawn here
    and masks it once: a secret that masked two vectors would give their difference away.

    `key` is b0, as coefficients (N, vectors, 2). It needs no values, so it can be sent ahead. Nor
    do the pads A s + e, so the workers start on those at once.
    """

    def __init__(
        self, public: PublicPolynomials, nodes: int, statistics: int, workers: Workers
    ) -> None:
        vectors = ring.vector_count(nodes, statistics)
        self._public = public
        self._workers = workers
        self._secrets = ring.ternary(vectors, N)
        self._spectra = ring.spectrum(self._secrets)
        self._used = False
        self.key = make_pads(self._spectra, public.key_block)[0].swapaxes(0, 1)
        pieces = ring.pieces(public.rows, vectors)
        self._unstarted = deque(enumerate(pieces))
        self._started: deque[tuple[slice, Future[np.ndarray]]] = deque()
        polynomials_a_piece = vectors * -(-pieces[0].stop // N)
        for _ in range(max(_POLYNOMIALS_AHEAD // polynomials_a_piece, 2 * workers.count)):
            self._start_pads()

    def pieces(self, values: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
        """Yield b = A s + e + 2^19 m, piece by piece, as coefficients (rows, vectors, 2).

        `places` has each row's node, or a negative number for none.
        """
        if self._used:
            raise RuntimeError("these secrets have masked a vector already")
        if not len(values) == len(places) == self._public.rows:
            raise ValueError(f"the pads are for {self._public.rows} rows, not {len(values)}")
        self._used = True
        return self._mask(values, places)

    def share(self, hint: np.ndarray) -> np.ndarray:
        """Return -H s, as coefficients (bins, vectors, 2), for a hint of shape (bins, N, 2)."""
        products = kernels.ternary_products(hint, kernels.sign_patterns(self._secrets))
        return ring.reduced(-products[:, : len(self._secrets)])

    def _mask(self, values: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
        while self._started:
            rows, pads = self._started.popleft()
            self._start_pads()
            yield kernels.add_values(self._workers.result(pads), values[rows], places[rows])

    def _start_pads(self) -> None:
        """Have the workers make the pads of one more piece, if any is left.

        The machines take the pieces in turn. Left to itself, a cluster would send every call to
        the few machines that happen to have the spectra.
        """
        if self._unstarted:
            number, rows = self._unstarted.popleft()
            blocks = self._public.blocks[rows.start // N : -(-rows.stop // N)]
            machine = number % self._workers.machines
            pads = self._workers.submit_to(machine, make_pads, self._spectra, *blocks)
            self._started.append((rows, pads))


def make_pads(secrets: np.ndarray, *blocks: np.ndarray) -> np.ndarray:
    """Return A s + e with fresh errors, as coefficients (blocks, vectors, N, 2).

    The arguments are the spectra of each vector's secret, and of each block's public polynomial.
    """
    factors = [(public, secret) for public in blocks for secret in secrets]
    errors = ring.errors(len(factors), N)
    pads = np.empty((len(factors), N, 2), np.int64)
    for first in range(0, len(factors), _PRODUCTS_AT_ONCE):
        some = slice(first, first + _PRODUCTS_AT_ONCE)
        products = np.empty((len(factors[some]), LIMBS, N // 2), complex)
        for (public, secret), product in zip(factors[some], products, strict=True):
            np.multiply(public, secret, out=product)
        np.fft.ifft(products, out=products)
        limbs = np.zeros((len(products), LIMBS, N), np.int64)
        ring.check_rounding(kernels.round_limbs(products.view(float), limbs))
        kernels.add_errors(limbs, errors[some], pads[some])
    return pads.reshape(len(blocks), len(secrets), N, 2)


def _public_spectrum(seed: bytes, block: int) -> np.ndarray:
    return ring.spectrum(ring.public_limbs(seed, block))
