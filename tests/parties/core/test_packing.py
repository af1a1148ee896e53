import numpy as np
import pytest

from parties.core import packing
from parties.core.packing import Packed, PackedBlocks
from parties.core.table import Column, Table
from vfl.tasks.fingerprint import fingerprint

RANDOM = np.random.default_rng(0)


def typed(decimals):
    """Numbers of seven digits as Python parses them, some of them missing."""
    digits = RANDOM.integers(-(10**7) + 1, 10**7, 2000)
    values = np.array([float(f"{number}e-{decimals}") for number in digits])
    values[::7] = np.nan
    return values


NARROW = [
    *map(typed, range(10)),
    RANDOM.normal(size=2000).astype(np.float32).astype(float),
    np.append(np.ones(2000), [1.0, 0.29]),  # one value that the first sample misses
    np.array([-0.0, np.nan]),
    np.empty(0),
]
WIDE = [
    RANDOM.normal(size=2000),
    np.append(np.ones(2000), [1.0, 2**24 + 1]),
    np.array([1e300, 1e-300]),
]


@pytest.mark.parametrize(
    ("values", "size"), [*((values, 4) for values in NARROW), *((values, 8) for values in WIDE)]
)
def test_numbers_come_back_bit_for_bit(values, size):
    packed = Packed.of(values)
    assert packed.stored.itemsize == size
    assert packed.unpack().tobytes() == values.tobytes()


def test_blocks_of_different_kinds_make_one_column():
    blocks = PackedBlocks(expected=5000)
    for values in NARROW + WIDE:
        blocks.append(values)
    assert blocks.unpack().tobytes() == np.concatenate(NARROW + WIDE).tobytes()


def test_an_aligned_table_shares_its_columns_and_has_the_same_fingerprint(monkeypatch):
    monkeypatch.setattr(packing, "_FEW_ROWS", 10)
    column = Column("x", "number", typed(2), kept_edges=(0.5,))
    ids = np.arange(2000).astype(str).astype(object)
    rows = RANDOM.permutation(2000)[:1500]
    plain = Table(ids, (column,)).take(rows)
    whole = Table(ids, (column.packed(),))
    aligned = whole.take(rows)
    rows[:] = 0
    assert aligned.columns[0].data.stored is whole.columns[0].data.stored
    assert aligned.columns[0].kept_edges == (0.5,)
    assert fingerprint(aligned) == fingerprint(plain)
    for some in (np.arange(1500) % 3 == 0, np.arange(3), np.arange(1000)[::-1], slice(5, 50)):
        assert fingerprint(aligned.take(some)) == fingerprint(plain.take(some))


def test_compact_ids_keep_their_text_and_the_fingerprint():
    ids = ["007", "é中", "a\0", "long" * 20]
    table = Table(np.array(ids, object), ())
    assert table.with_compact_ids().ids.tolist() == ids
    assert fingerprint(table.with_compact_ids()) == fingerprint(table)


def test_distinct_values_of_some_rows_are_counted_without_the_missing_ones():
    packed = Packed.of(np.array([0.29, np.nan, -1.5, 0.29, 7.0, np.nan]))
    some = Packed(packed.stored, packed.scale, np.array([4, 3, 1, 0, 0, 5, 2])).take(slice(1, None))
    values, counts = some.distinct()
    assert (values.tolist(), counts.tolist()) == ([-1.5, 0.29], [1, 3])
