"""A check that masks of bits look random."""

from itertools import combinations

import pytest


def assert_random_and_unrelated(masks):
    # A mean of at least 400 fair bits is this far from a half once in a billion times.
    for mask in masks:
        assert mask.mean() == pytest.approx(0.5, abs=0.16)
    for first, second in combinations(masks, 2):
        assert (first ^ second).mean() == pytest.approx(0.5, abs=0.16)
