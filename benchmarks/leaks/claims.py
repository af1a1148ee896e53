"""What the exact Poisson, gamma and Tweedie fits show of an insurer's claims.

    python -m benchmarks.leaks.claims

The real roles fit made-up tables, of which the partner has all the features. It takes ten minutes.
"""

from contextlib import suppress
from unittest import mock

import numpy as np

from parties.linear.products.cross import CrossProducts
from protocol.messages.linear import PartialScores
from tests.helpers.linear import fit_exact, table
from tests.helpers.wire import Recorder

ROWS = 2000
FEATURES = 30
CLAIM_RATE = 0.05
TABLES_FOR_GRADIENT = 50
TABLES_FOR_PASSES = 3


class SeenEnough(Exception):
    """Ends a fit once the partner has its first gradient."""


def portfolio(random, objective):
    """Return normal features, and labels of the kind that the objective is for."""
    x = random.normal(size=(ROWS, FEATURES))
    risk = np.exp(x @ random.normal(0, 0.1, FEATURES))
    if objective == "poisson":
        return x, random.poisson(CLAIM_RATE * risk)
    if objective == "gamma":
        return x, risk * random.lognormal(0, 1.5, ROWS)
    has_claim = random.random(ROWS) < CLAIM_RATE * risk
    return x, has_claim * random.lognormal(0, 1.5, ROWS)


def fit_claims(x, y, objective, tap=None):
    fit_exact([table({}, y, rows=ROWS), table(x)], tap=tap, objective=objective)


def names_largest_claim(x, y):
    """Whether the shortest labels that explain the first gradient peak at the largest claim."""
    guesses = []
    times = CrossProducts.times

    def watch(cross, direction, goal=0.0):
        gradient = times(cross, direction, goal)
        if cross._context.name != "telco":
            return gradient
        features = cross._features(np.arange(ROWS))
        guesses.append(np.linalg.lstsq(features.T, gradient)[0].argmax())
        raise SeenEnough

    with mock.patch.object(CrossProducts, "times", watch), suppress(SeenEnough):
        fit_claims(x, y, "tweedie")
    return guesses[0] == y.argmax()


def passes(x, y, objective):
    wire = Recorder()
    fit_claims(x, y, objective, wire)
    return len(wire.messages(PartialScores))


def main():
    random = np.random.default_rng(0)
    tables = (portfolio(random, "tweedie") for _ in range(TABLES_FOR_GRADIENT))
    named = sum(names_largest_claim(x, y) for x, y in tables)
    print(f"one gradient names the largest claim in {named} of {TABLES_FOR_GRADIENT} tables")
    for objective in ("poisson", "gamma", "tweedie"):
        tables = (portfolio(random, objective) for _ in range(TABLES_FOR_PASSES))
        counts = sorted(passes(x, y, objective) for x, y in tables)
        print(f"passes of the {objective} fit: {counts}", flush=True)


if __name__ == "__main__":
    main()
