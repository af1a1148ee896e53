"""Small linear jobs, with every role in a thread."""

from functools import partial
from unittest import mock

import msgspec
import numpy as np
import pandas as pd
import pytest

from parties.core.context import Progress
from parties.core.limits import Limits
from parties.core.table import Column, Labels, Table
from parties.core.threads import MemoryCheckpoints, run_in_threads
from parties.inference.scorer import answer_requests, score_table
from parties.linear import screening
from parties.linear.algorithm import HETERO_LR
from parties.linear.parameters import LinearParameters
from parties.linear.products import checkpoint
from protocol.text import Text
from vfl.config.algorithms import parameters_for

NAMES = ["bank", "telco", "shop"]


class Warnings(Progress):
    def __init__(self):
        self.lines = []

    def warn(self, text):
        self.lines.append(Text(text).flags)


class Killed(Exception):
    pass


class Mortal(MemoryCheckpoints):
    """Checkpoints whose party dies instead of saving step `fatal`."""

    fatal = None

    def save(self, step, state):
        if step == self.fatal:
            raise Killed
        super().save(step, state)


def column(name, values):
    values = np.asarray(values)
    if values.dtype.kind in "fiub":
        return Column(name, "number", values.astype(float))
    known = sorted({value for value in values if value is not None})
    codes = [np.nan if value is None else known.index(value) for value in values]
    return Column(name, "category", np.array(codes, float), tuple(known))


def table(columns, y=None, rows=None, **fields):
    """Build a table from `columns`, which is a matrix or a dict of name to values."""
    if isinstance(columns, np.ndarray):
        rows = len(columns)
        columns = {f"x{i}": values for i, values in enumerate(columns.T)}
    rows = rows or len(next(iter(columns.values())))
    ids = np.array([f"{i:07}" for i in range(rows)], object)
    if y is not None:
        y = np.asarray(y, float)
        fields["labels"] = Labels("y", np.array([f"{value:.17g}" for value in y], object), y)
    return Table(ids, tuple(column(*item) for item in columns.items()), **fields)


def correlated(seed, rows=160, features=7):
    """Columns on very different scales, a numeric label and a 0/1 one."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, features)) + random.normal(size=(rows, 1))
    amount = x @ random.normal(size=features) + 2 * random.normal(size=rows)
    units = 10.0 ** random.integers(-3, 6, features)
    return (x + 3) * units, amount, (amount > 1).astype(float)


def split(x, y, *cuts, **fields):
    """The active party's table, then a passive party's after each cut."""
    active, *passives = np.split(x, cuts, axis=1)
    return [table(active, y, **fields), *map(table, passives)]


def names(tables):
    return NAMES[: len(tables)]


def consenting(fields):
    """A party's overrides, with the consents that small test tables need."""
    limits = fields.get("limits", Limits())
    more = {"allow_weight": True, "allow_single_column": True}
    return fields | {"limits": msgspec.structs.replace(limits, **more)}


def fit_unprotected(*args, **parameter_values):
    """Fit without label protection, as when resuming a fit that an earlier release began.

    The pass and the solver are those of any other fit, so the result can be held to an oracle.
    """
    with mock.patch.object(checkpoint, "is_protected", return_value=False):
        return fit(*args, **parameter_values)


def fit(tables, overrides=None, tap=None, arbiter=True, consent=True, **parameter_values):
    if consent:
        overrides = overrides or {}
        overrides = overrides | {name: consenting(overrides.get(name, {})) for name in NAMES}
    parameters = parameters_for(
        HETERO_LR, {"key_bits": 512, "insecure_small_key": True} | parameter_values
    )
    roles = ["active"] + ["passive"] * (len(tables) - 1)
    members = list(zip(names(tables), roles, tables, strict=True))
    if arbiter:
        members.append(("notary", "arbiter", None))
    parts = {
        name: (role, partial(HETERO_LR.train, data, parameters)) for name, role, data in members
    }
    return run_in_threads(parts, overrides, tap)


def screen(tables, overrides=None, tap=None, **parameter_values):
    """Run a screening. Every party consents to correlations, unless it is given other limits."""
    parameters = LinearParameters(key_bits=512, insecure_small_key=True, **parameter_values)
    parts = {
        name: (
            "active" if name == "bank" else "passive",
            partial(screening.screen, data, parameters),
        )
        for name, data in zip(names(tables), tables, strict=True)
    }
    consent = {"limits": Limits(allow_correlation=True)}
    return run_in_threads(parts, {n: consent | (overrides or {}).get(n, {}) for n in parts}, tap)


def predict(trained, tables, overrides=None, tap=None, ask=score_table):
    parts = {
        name: (role, partial(function, HETERO_LR, trained[name].share, data))
        for name, data in zip(names(tables), tables, strict=True)
        for role, function in [("active", ask) if name == "bank" else ("passive", answer_requests)]
    }
    return run_in_threads(parts, overrides, tap)["bank"]


def coefficients(trained, field="coefficient"):
    """Every party's coefficients in order, and the sum of their intercepts."""
    tables = [trained[name].summary.tables["coefficients"] for name in NAMES if name in trained]
    values = [row[field] for rows in tables for row in rows[:-1]]
    return np.array(values), sum(rows[-1]["coefficient"] for rows in tables)


def fit_exact(tables, overrides=None, tap=None, arbiter=False, **parameter_values):
    consent = {"limits": Limits(allow_exact=True)}
    overrides = {name: consent | (overrides or {}).get(name, {}) for name in NAMES}
    return fit(tables, overrides, tap, arbiter, loss="exact", **parameter_values)


def pooled_rows(trained):
    """Every party's coefficients, then the active party's intercept."""
    tables = [trained[name].summary.tables["coefficients"] for name in NAMES if name in trained]
    assert all(rows[-1]["coefficient"] == 0 for rows in tables[1:])
    return pd.DataFrame([*(row for rows in tables for row in rows[:-1]), tables[0][-1]])


def assert_equal_to(result, trained):
    rows = pooled_rows(trained)
    assert rows.coefficient.tolist() == pytest.approx(result.params, rel=1e-5)
    assert rows.std_error.tolist() == pytest.approx(result.bse, rel=1e-4)
    assert rows.p_value.tolist() == pytest.approx(result.pvalues, abs=1e-4)


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])
