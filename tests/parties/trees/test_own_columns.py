import numpy as np
import pytest

from parties.core.table import Column, Table
from parties.trees import binning
from parties.trees.own_columns import NOWHERE, BinCut, OwnColumns, bin_table

ROWS = 300


def own_columns(random, min_rows):
    """Numbers with many and with few missing values, and categories of which one is rare."""
    numbers = random.normal(size=(2, ROWS)).round(2)
    numbers[0, random.random(ROWS) < 0.2] = np.nan
    numbers[1, :2] = np.nan
    levels = random.choice([0, 1, 2, 3, np.nan], ROWS, p=[0.4, 0.3, 0.2, 0.01, 0.09])
    columns = (
        Column("many", "number", numbers[0]).packed(),
        Column("few", "number", numbers[1], kept_edges=(-1.0, 0.0, 0.5)),
        Column("level", "category", levels, tuple("abcd")).packed(),
    )
    table = Table(np.arange(ROWS).astype(object), columns)
    return table, OwnColumns(table, bin_table(table, np.arange(ROWS) < 200, 6, min_rows), [])


@pytest.mark.parametrize("seed", range(6))
def test_rows_go_by_their_bins_as_the_stored_rules_send_them(seed, monkeypatch):
    monkeypatch.setattr(binning, "_TILE_ROWS", 64)
    random = np.random.default_rng(seed)
    table, own = own_columns(random, min_rows=10 if seed % 2 else 1)
    cuts = [BinCut(2, random.random(own.bins[2].size) < 0.5, None)]
    for column in (0, 1):
        size = own.bins[column].size
        for left_count in range(size):
            left = np.append(np.arange(size - 1) < left_count, random.random() < 0.5)
            cuts.append(BinCut(column, left, None))
    cuts.append(BinCut(0, np.arange(own.bins[0].size) < 1, 4))  # centred over three empty bins
    places = random.integers(NOWHERE, len(cuts), ROWS, np.int32)

    first_record, left = own.split(cuts, places)

    expected = np.zeros(ROWS, bool)
    for place, rule in enumerate(own.rules[first_record:]):
        rows = np.flatnonzero(places == place)
        everywhere = rule.goes_left(table.column(rule.column), slice(None))
        assert own.all_go_left(cuts[place]).tolist() == everywhere.tolist()
        expected[rows] = everywhere[rows]
    assert left.tolist() == expected.tolist()


@pytest.mark.parametrize("slots", [1, 2, 3])
def test_histograms_are_the_sums_of_each_node_s_rows(slots):
    random = np.random.default_rng(slots)
    _, own = own_columns(random, min_rows=1)
    values = random.integers(-(2**40), 2**40, (ROWS, slots))
    places = random.integers(NOWHERE, 3, ROWS, np.int32)
    expected = np.zeros((4, own.columns.bin_count, slots), np.int64)
    for codes, start in zip(own.codes, own.columns.starts, strict=True):
        np.add.at(expected, (places, start + codes), values)
    assert (own.histograms(values, places, 3) == expected[:3]).all()


def test_values_that_float32_merges_stay_in_one_bin():
    column = Column("x", "number", np.array([1, 1 + 1e-12, 2, 2 + 1e-12, 3]))
    assert binning.find_bins(column, 32).cuts.tolist() == [2, 3]
