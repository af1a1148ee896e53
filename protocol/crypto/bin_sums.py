"""Sums of masked integers by bin: a passive party's work at each level of a hidden tree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from protocol.compute.compiling import kernel

_intrinsic: Callable[..., Any] = intrinsic
_TILE_BYTES = 2**16  # of rows, which stay in the second-level cache while every column adds them


@dataclass(frozen=True)
class BinnedRows:
    """The bin of each row in each column. Bins are numbered through all columns in turn."""

    codes: np.ndarray  # unsigned (columns, rows): the bin within its column
    sizes: np.ndarray  # the number of bins in each column

    @property
    def rows(self) -> int:
        return self.codes.shape[1]

    @property
    def bin_count(self) -> int:
        return int(self.sizes.sum())

    @property
    def starts(self) -> np.ndarray:
        """The number of each column's first bin."""
        return np.cumsum(self.sizes) - self.sizes


@_intrinsic(prefer_literal=True)
def add_words(_: Any, sums: Any, cells: Any, words: Any, start: Any, count: Any) -> Any:
    """sums[cell : cell + count] += words[start : start + count], for each of a tuple of cells.

    `count` is a constant, and the words are loaded once, into vector registers. The compiler does
    not make vectors of loops as short as a row's.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(64), count.literal_value)

        def address(argument: int, index: Any) -> Any:
            array = context.make_array(signature.args[argument])
            data = array(context, builder, arguments[argument]).data
            return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

        row = builder.load(address(2, arguments[3]), align=8)
        for i in range(len(cells)):
            target = address(0, builder.extract_value(arguments[1], i))
            builder.store(builder.add(builder.load(target, align=8), row), target, align=8)
        return context.get_dummy_value()

    return types.void(sums, cells, words, types.int64, count), generate


@njit(inline="always")
def _add_part(
    sums: np.ndarray,
    words: np.ndarray,
    codes: np.ndarray,
    starts: np.ndarray,
    offset: int,
    count: int,
) -> None:
    """Add the `count` words from `offset` on, of every row, to the row's bin in every column."""
    rows, width = words.shape
    tile_rows = _TILE_BYTES // (8 * count)
    in_fours = len(codes) // 4 * 4
    origins = starts * width + offset
    for first in range(0, rows, tile_rows):
        tile = range(first, min(first + tile_rows, rows))
        for column in range(0, in_fours, 4):
            a, b, c, d = origins[column : column + 4]
            for row in tile:
                i = np.uint64(row)  # spares the test for a negative index
                cells = (
                    a + codes[column, i] * width,
                    b + codes[column + 1, i] * width,
                    c + codes[column + 2, i] * width,
                    d + codes[column + 3, i] * width,
                )
                add_words(sums, cells, words, row * width + offset, count)
        for column in range(in_fours, len(codes)):
            for row in tile:
                cell = origins[column] + codes[column, np.uint64(row)] * width
                add_words(sums, (cell,), words, row * width + offset, count)


@kernel
def sum_by_bin(words: np.ndarray, codes: np.ndarray, starts: np.ndarray, bins: int) -> np.ndarray:
    """Sum int64 (rows, width) by bin into (bins, width), up to 16 words of a row at a time."""
    width = words.shape[1]
    sums = np.zeros((bins, width), np.int64)
    for offset in range(0, width - 15, 16):
        _add_part(sums, words, codes, starts, offset, 16)
    # Each bit of the remaining width has a loop of its own. It starts where the higher bits end.
    if width & 8:
        _add_part(sums, words, codes, starts, width & -16, 8)
    if width & 4:
        _add_part(sums, words, codes, starts, width & -8, 4)
    if width & 2:
        _add_part(sums, words, codes, starts, width & -4, 2)
    if width & 1:
        _add_part(sums, words, codes, starts, width & -2, 1)
    return sums
