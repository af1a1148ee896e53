"""Hold float64 numbers in half the memory, where that loses nothing.

Most columns hold counts, codes, days or amounts with a few decimals. Times a power of ten, those
are whole numbers that float32 holds exactly, and dividing by that power gives back the very float64
that parsing their digits gave. Columns that were float32 in their file need no power at all.
"""

from dataclasses import dataclass

import numpy as np

_SCALES = 10.0 ** np.arange(10)
_SAMPLE = 64
_FEW_ROWS = 100_000


@dataclass(frozen=True)
class Packed:
    """The numbers `stored / scale`, or those of them at the positions `rows`. NaN stays NaN."""

    stored: np.ndarray
    scale: float = 1.0
    rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.stored if self.rows is None else self.rows)

    @classmethod
    def of(cls, values: np.ndarray) -> "Packed":
        """Store float64 `values` as float32 if they all come back bit for bit, else as they are."""
        suspects = values[:: len(values) // _SAMPLE + 1]
        # Each pass over all values either succeeds or finds some that rule its scale out.
        while len(fitting := _SCALES[~_changed(suspects, _SCALES[:, None]).any(axis=1)]):
            packed = cls(_narrowed(values, fitting[0]), float(fitting[0]))
            misfits = values[packed.unpack().view(np.int64) != values.view(np.int64)]
            if not len(misfits):
                return packed
            suspects = np.append(suspects, misfits[:_SAMPLE])
        return cls(values)

    def unpack(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the numbers of some rows as float64."""
        return self._scaled(self._stored_at(rows))

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct numbers other than NaN, as rising float64, and each one's count."""
        stored, counts = np.unique(self._stored_at(slice(None)), return_counts=True)
        present = ~np.isnan(stored)
        return self._scaled(stored[present]), counts[present]

    def take(self, rows: np.ndarray | slice) -> "np.ndarray | Packed":
        """Return some rows, without a copy for a slice or for as many as alignment gives."""
        if isinstance(rows, slice):
            if self.rows is None:
                return Packed(self.stored[rows], self.scale)
            return Packed(self.stored, self.scale, self.rows[rows])
        if self.rows is None and len(rows) > _FEW_ROWS and rows.dtype != bool:
            return Packed(self.stored, self.scale, rows)
        return self.unpack(rows)

    def _stored_at(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.stored[rows] if self.rows is None else self.stored.take(self.rows[rows])

    def _scaled(self, stored: np.ndarray) -> np.ndarray:
        return stored if stored.dtype == float else np.divide(stored, self.scale, dtype=float)


class PackedBlocks:
    """A column of numbers that grows block by block, as a file is read.

    The blocks share one buffer, with room for the `expected` rows as float64. The system provides
    its memory only where it is written to, and gets it all back when it is freed. Many small
    buffers, or one that keeps moving as it grows, would leave gaps as large as the table.
    """

    def __init__(self, expected: int) -> None:
        self._buffer = np.empty(8 * expected, np.uint8)
        self._used = 0
        self._blocks: list[tuple[np.dtype, int, int, float]] = []

    def __len__(self) -> int:
        return sum(count for _, count, _, _ in self._blocks)

    def append(self, values: np.ndarray) -> None:
        packed = Packed.of(values)
        self._blocks.append((packed.stored.dtype, len(values), self._used, packed.scale))
        end = self._used + packed.stored.nbytes
        if end > len(self._buffer):
            self._buffer = np.resize(self._buffer, 2 * end)
        self._buffer[self._used : end] = packed.stored.view(np.uint8)
        self._used = end

    def unpack(self) -> np.ndarray:
        """Return all numbers as float64."""
        values = np.empty(len(self))
        start = 0
        for dtype, count, offset, scale in self._blocks:
            stored = np.frombuffer(self._buffer, dtype, count, offset)
            values[start : start + count] = Packed(stored, scale).unpack()
            start += count
        return values


def _narrowed(values: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    # Rounding to float32 also turns 28.999999999999996, which is 0.29 * 100, into 29.
    with np.errstate(over="ignore"):
        return (values * scale).astype(np.float32)


def _changed(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Flag the values that each scale would not give back: bool (scales, values)."""
    return (_narrowed(values, scales) / scales).view(np.int64) != values.view(np.int64)
