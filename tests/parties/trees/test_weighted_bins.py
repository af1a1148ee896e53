import numpy as np
import pytest

from parties.core.table import Column, Table
from parties.trees.own_columns import bin_table
from parties.trees.weighted_bins import bin_by_weight


@pytest.mark.parametrize("seed", range(20))
def test_whole_weights_give_the_bins_of_repeated_rows(seed):
    random = np.random.default_rng(seed)
    rows = 200
    amounts = random.normal(size=rows).round(seed % 3)
    amounts[random.random(rows) < 0.1] = np.nan
    columns = (
        Column("amount", "number", amounts),
        Column("empty", "number", np.full(rows, np.nan)),
        Column("grade", "category", random.binomial(3, 0.2, rows).astype(float), tuple("abcd")),
    )
    table = Table(np.arange(rows), columns)
    training = random.random(rows) < 0.8
    weights = random.geometric(0.3, rows) - 1
    max_bins = int(random.integers(2, 40))

    repeats = np.repeat(np.arange(rows), weights)
    expected = bin_table(table.take(repeats), training[repeats], max_bins)
    for scale in (1.0, 2.0**-30):
        found = bin_by_weight(table, training, weights * scale, max_bins)
        for ours, theirs in zip(found, expected, strict=True):
            assert np.array_equal(ours.cuts, theirs.cuts)
            assert np.array_equal(ours.highest, theirs.highest)
            assert ours.categories == theirs.categories


def test_a_value_of_very_little_weight_keeps_its_bin_if_there_are_enough():
    table = Table(np.arange(3), (Column("x", "number", np.array([1.0, 2.0, 3.0])),))
    (bins,) = bin_by_weight(table, np.ones(3, bool), np.array([1e-30, 1e30, 1.0]), 8)
    assert bins.cuts.tolist() == [2.0, 3.0]
