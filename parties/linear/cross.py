"""The encrypted cross products that one data party holds.

The gradient is linear in the coefficients. So after one pass over the rows, in which a party
multiplies the others' encrypted features with its own, no step depends on the number of rows.
"""

import itertools
import math
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from parties.context import Context
from parties.linear.plan import DIRECTION_BITS, FEATURE_BITS, WEIGHT_BITS, Plan
from protocol.channel import Channel
from protocol.errors import InputError, ProtocolError
from protocol.messages.linear import (
    ArbiterKey,
    EncryptedFeatures,
    EncryptedZeros,
    GradientShares,
    OpenedGradient,
)
from protocol.paillier import products
from protocol.paillier.encryption import PublicRandomisers, add_plaintexts, encrypt
from protocol.paillier.kernels import LANES
from protocol.paillier.keys import (
    ciphertext_words,
    plaintext_words,
    read_ciphertexts,
    read_key,
)
from protocol.paillier.masks import Mask, WideLayout
from protocol.paillier.modular import NotInvertible
from protocol.paillier.numbers import below
from protocol.paillier.packing import OutOfRange
from protocol.paillier.sums import rerandomise, to_terms

Encrypted = EncryptedFeatures | EncryptedZeros | GradientShares

_TASK_CIPHERTEXTS = 1024
_TASK_PRODUCTS = 2**18  # bounds a task's memory


class SavedProducts(msgspec.Struct):
    """The checkpoint after some batches of rows. Before the first, it is empty."""

    terms: bytes = b""  # factored as in `square`, so a change to that form changes this format


def begin(context: Context, step: int, scored: int) -> None:
    """Count the rows that training will score, once however often the run is resumed."""
    if not context.checkpoints.steps():
        context.count_scored(scored)
    if step == 0:
        # This also forgets later steps, which were under a key that the arbiter now replaces.
        context.checkpoints.save(0, SavedProducts())


class CrossProducts:
    """For each of this party's `multipliers`, its products with the features of its sources."""

    def __init__(self, plan: Plan, multipliers: int, key_bits: int, context: Context) -> None:
        self.plan, self._context, self._workers = plan, context, context.workers
        self._arbiter = context.peer("arbiter")
        self.key = key = read_key(self._arbiter, self._arbiter.receive(ArbiterKey).n, key_bits)
        self.layouts = {name: WideLayout(key, d, plan.slot_bits) for name, d in plan.widths.items()}
        self.sizes = {name: layout.plaintexts for name, layout in self.layouts.items()}
        self.sources = plan.sources(context.name)
        self.batches = plan.batches(sum(self.sizes.values()))
        self._layout = self.layouts[context.name]
        self._terms = products.zero_terms(
            key, multipliers, sum(self.sizes[s] for s in self.sources)
        )
        expected = plan.rows * self._layout.plaintexts
        self._randomisers = self._workers.submit(PublicRandomisers, key, expected)

    # The pass over the rows.

    def batches_after(self, step: int) -> Iterator[np.ndarray]:
        """The batches that are left. Each is saved once the caller has added it."""
        checkpoints, progress = self._context.checkpoints, self._context.progress
        if step:
            saved = checkpoints.load(step, SavedProducts).terms
            if len(saved) != self._terms.nbytes:
                raise InputError(
                    "the checkpoint is for other columns: start again with --overwrite"
                )
            self._terms = np.frombuffer(saved, "<u8").reshape(self._terms.shape)
        progress.step("batch", step, len(self.batches), {})
        for done, batch in enumerate(self.batches[step:], step + 1):
            yield batch
            checkpoints.save(done, SavedProducts(self._terms.tobytes()))
            progress.step("batch", done, len(self.batches), {})

    def fixed_point(self, standardised: np.ndarray) -> np.ndarray:
        return np.rint(standardised * (2**FEATURE_BITS / math.sqrt(self.plan.rows))).astype(
            np.int64
        )

    def encrypt(self, features: np.ndarray) -> np.ndarray:
        """This party's integer features, (rows, width), as ciphertexts row by row."""
        plain = self._layout.pack(features)
        calls = ((self._randomisers, part) for part in _parts(plain))
        return self._joined(self._workers.map(encrypt, calls))

    def scale_rows(
        self, ciphertexts: np.ndarray, weights: np.ndarray, zeros: np.ndarray
    ) -> np.ndarray:
        """Each row's ciphertexts times its weight, each randomised by one of the `zeros`."""
        factors = weights.repeat(len(ciphertexts) // len(weights))
        parts = zip(_parts(ciphertexts), _parts(factors), _parts(zeros), strict=True)
        calls = ((self.key, *part) for part in parts)
        return self._joined(self._workers.map(products.scale_each, calls))

    def read(
        self, channel: Channel, kind: type[Encrypted], count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ciphertexts of the peer's next message, checked: as words and as terms."""
        words = read_ciphertexts(channel, self.key, channel.receive(kind).ciphertexts, count)
        try:
            return words, self.to_terms(words)
        except NotInvertible:
            raise channel.blame("an invalid ciphertext") from None

    def to_terms(self, ciphertexts: np.ndarray) -> np.ndarray:
        parts = self._workers.map(to_terms, ((self.key, part) for part in _parts(ciphertexts)))
        return np.concatenate([products.zero_terms(self.key, 0), *parts])

    def add_rows(self, terms: list[np.ndarray], multipliers: np.ndarray) -> None:
        """Take a batch: each source's terms row by row, and our integers, (rows, multipliers)."""
        rows, width = multipliers.shape
        if not self._terms.size:
            return
        table = np.hstack([t.reshape(rows, len(t) // rows, *t.shape[1:]) for t in terms])
        tasks = max(self._workers.count, rows * width * table.shape[1] // _TASK_PRODUCTS)
        groups = np.array_split(multipliers, min(tasks, width), axis=1)
        sums = self._workers.map(products.weighted_sums, ((self.key, table, g) for g in groups))
        self._terms = products.add(self.key, self._terms, np.concatenate(list(sums)))

    # A step of the solver.

    def times(self, direction: np.ndarray) -> np.ndarray:
        """Our share of every party's product with the direction: terms, party after party."""
        factors = np.rint(direction * 2.0**DIRECTION_BITS).astype(np.int64)[:, None]
        shares = products.zero_terms(self.key, sum(self.sizes.values()))
        held = np.repeat([name in self.sources for name in self.sizes], list(self.sizes.values()))
        shares[held] = products.weighted_sums(self.key, self._terms, factors)[0]
        return shares

    def seal(self, shares: np.ndarray) -> tuple[list[np.ndarray], Mask]:
        """Each party's part as freshly randomised ciphertexts, with a new mask on our own."""
        calls = ((self.key, part) for part in _parts(shares, LANES))
        fresh = self._joined(self._workers.map(rerandomise, calls))
        parts = np.split(fresh, np.cumsum(list(self.sizes.values()))[:-1])
        mask, own = Mask(self._layout), list(self.sizes).index(self._context.name)
        if len(parts[own]):
            parts[own] = add_plaintexts(self.key, parts[own], mask.words)
        return parts, mask

    def unmask(self, mask: Mask) -> np.ndarray:
        """The sum of all parties' shares for our features, from the arbiter's next message."""
        arbiter, shape = self._arbiter, (self._layout.plaintexts, plaintext_words(self.key))
        masked = arbiter.array(arbiter.receive(OpenedGradient).plaintexts, "<u8", shape)
        arbiter.require(below(masked, self.key.n).all(), "a plaintext out of range")
        try:
            return np.array([value / 2**self.plan.unit_bits for value in mask.remove(masked)])
        except OutOfRange:
            raise ProtocolError(
                f"a gradient decrypted out of range: {arbiter.peer} sent a wrong plaintext, "
                "or a data party a wrong ciphertext",
                arbiter.peer,
            ) from None

    def _joined(self, parts: Iterator[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty((0, ciphertext_words(self.key)), np.uint64), *parts])


def gram_matrix(batches: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> np.ndarray:
    """A party's own block, in the clear, from batches of fixed-point features and weights."""

    def block(features: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        x = features * 2.0**-FEATURE_BITS
        return x.T @ x if weights is None else x.T * (weights * 2.0**-WEIGHT_BITS) @ x

    return np.asarray(sum(itertools.starmap(block, batches)))


def _parts(array: np.ndarray, size: int = _TASK_CIPHERTEXTS) -> Iterator[np.ndarray]:
    return (array[start : start + size] for start in range(0, len(array), size))
