"""Trees grow on statistics of each row, such as gradients and hessians, held in fixed point.

Sums of integers are exact, so a tree depends on neither encryption, threads nor the rows' order.
"""

from dataclasses import dataclass

import numpy as np

from protocol.errors import InputError

WIDE_BITS = 62  # the widest sums that an int64 leaves room for
# The widest sums of a tree. Every scheme can carry these, so all of them grow the same trees.
TREE_BITS = 43


def sum_bits(rows: int, is_bounded: bool) -> int:
    """Return the width in bits of a tree's signed sums.

    The statistics of unweighted classes are bounded by 1. A narrower width still gives one of
    average size the precision of a float32, and costs less to encrypt.
    """
    return min(25 + rows.bit_length(), TREE_BITS) if is_bounded else TREE_BITS


def steps_for(magnitudes: np.ndarray, bits: int) -> np.ndarray:
    """Return the fixed-point step for each sum of absolute values.

    The step is the power of two that makes the sum at most a quarter of 2^bits.

    Then no sum over any rows can leave a signed slot of that width, rounding included.
    """
    if not np.isfinite(magnitudes).all():
        raise InputError("the gradients overflowed: lower the learning rate or scale the label")
    return np.ldexp(1.0, np.maximum(np.frexp(magnitudes)[1] - (bits - 2), -1000))


@dataclass(frozen=True)
class Statistics:
    """One round's statistics in fixed point, with a slot for each statistic."""

    values: np.ndarray  # int64 (rows, slots); zero in rows that are not sampled
    steps: np.ndarray  # what 1 stands for in each slot; partners never learn it
    bits: int
    sampled: np.ndarray  # the rows that count

    @classmethod
    def of(cls, values: np.ndarray, sampled: np.ndarray, bits: int) -> "Statistics":
        """Convert the sampled rows' `values`, float (rows, slots), so that sums fit in `bits`."""
        integers = np.empty(values.shape, np.int64)
        steps = np.empty(values.shape[1])
        for slot, column in enumerate(values.T):  # numpy is slow to work along short rows
            counted = column if sampled.all() else np.where(sampled, column, 0.0)
            steps[slot] = steps_for(np.abs(counted).sum(), bits)
            integers[:, slot] = np.rint(counted / steps[slot])
        return cls(integers, steps, bits, sampled)
