"""Samples of two long lists of ids, in which a shared id is either in both or in neither.

A hash under a salt that both parties chose decides whether an id is in. The shared ids of the two
samples are therefore a random sample of all shared ids, and their count gives an estimate.
"""

import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from parties.core.intervals import wilson_interval
from protocol.crypto.kkrt import bucket_capacity

MIN_SAMPLE = 1000  # ids of the shorter list
_SAMPLED_IDS = 40_000  # of both lists together, which take some seconds on the curve
_WIDENING = 8


@dataclass(frozen=True)
class Overlap:
    """How many ids are shared with a peer that has `their_total`.

    If the count is an estimate, `interval` holds the true one with 95% confidence. That estimate
    depends on the size of this party's sample, which the padding hides from the peer. Anything that
    the peer is sent must use `public_count`, a rougher one that the peer could compute too.
    """

    count: int
    their_total: int
    public_count: int
    interval: tuple[int, int] | None = None


@dataclass(frozen=True)
class Sample:
    """About one in `step` of a party's `total` ids. A step of 1 takes them all."""

    ids: np.ndarray
    step: int
    total: int

    def padded(self) -> np.ndarray:
        """Return the ids, and random ones up to a size that depends on no id.

        The peer knows the hash, so the sample's true size would say a little about each id.
        """
        missing = self.padded_size(self.total) - len(self.ids)
        padding = np.array([secrets.token_hex(16) for _ in range(missing)], self.ids.dtype)
        return np.concatenate([self.ids, padding])

    def padded_size(self, total: int) -> int:
        """Return the padded size of the like sample of a list of `total` ids."""
        return bucket_capacity(total, self.step)

    def overlap(self, shared: int, their_total: int) -> Overlap:
        """Scale up the count of this sample's shared ids. The interval is for 95%."""
        public_count = min(shared * self.step, self.total, their_total)
        if self.step == 1:
            return Overlap(shared, their_total, public_count)
        fraction = shared / len(self.ids)
        fractions = fraction, *wilson_interval(fraction, len(self.ids))
        count, low, high = (min(round(each * self.total), their_total) for each in fractions)
        return Overlap(count, their_total, public_count, (low, high))


def widening_samples(
    ids: np.ndarray, their_total: int, min_sample: int, salt: bytes
) -> Iterator[Sample]:
    """Yield ever larger samples of `ids`, and at last all of them. Short lists are not sampled.

    A sample has at least about `min_sample` ids of the shorter list.
    """
    total = len(ids)
    step = min((total + their_total) // _SAMPLED_IDS, min(total, their_total) // min_sample)
    if step > 1:
        digests = (hashlib.blake2s(salt + text.encode(), digest_size=8).digest() for text in ids)
        words = np.fromiter(digests, "S8", total).view("<u8")
    while step > 1:
        chosen = ids[words < 2**64 // step]
        yield Sample(chosen[: bucket_capacity(total, step)], step, total)
        step //= _WIDENING
    yield Sample(ids, 1, total)
