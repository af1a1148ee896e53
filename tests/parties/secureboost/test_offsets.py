"""Offsets and unbounded gradients under encryption, with the parties as threads."""

import numpy as np
import pytest

from parties.core.context import Progress
from parties.core.holdout import fold_numbers
from parties.evaluation.metrics import gini
from parties.trees import walk
from protocol.errors import InputError
from tests.helpers.trees import (
    ask,
    boost,
    boost_open,
    fit_plain,
    fit_xgboost,
    matrix,
    sample,
    table,
    train,
)


def rows_of(objective, rows=160):
    frame, y = sample(objective, rows=rows, missing=0)
    return frame, y, np.random.default_rng(0).normal(0, 0.5, rows)


def two_tables(frame, y, offsets, weights=None):
    bank = table(frame.iloc[:, :2], y, offsets=offsets, weights=weights)
    return {"bank": bank, "telco": table(frame.iloc[:, 2:])}


def margins_of(booster, frame, offsets):
    return booster.predict(matrix(frame, offsets=offsets), output_margin=True)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["paillier", "lattice", "paillier-open"])
@pytest.mark.parametrize("objective", ["gamma", "cox"])
def test_every_scheme_grows_xgboosts_trees(objective, scheme):
    frame, y, offsets = rows_of(objective)
    weights = np.random.default_rng(1).lognormal(10, 1, len(y))  # for gradients far above 1
    parameters = boost(objective=objective, scheme=scheme, trees=2, depth=2, min_child_weight=2e5)
    tables = two_tables(frame, y, offsets, weights)
    trained = train(tables, parameters)
    assert list(trained["bank"].share.forest.splits("telco"))
    booster = fit_xgboost(frame, y, parameters, weights, offsets=offsets)
    expected = margins_of(booster, frame, offsets)
    np.testing.assert_allclose(ask(trained, tables)[:, 0] + offsets, expected, atol=1e-4)


def test_added_trees_and_the_local_model_count_the_offset_once():
    frame, y, offsets = rows_of("poisson")
    tables = two_tables(frame, y, offsets)
    settings = {"objective": "poisson", "depth": 2, "unmatched": "local"}
    first = train(tables, boost_open(trees=1, **settings))
    second = train(tables, boost_open(trees=2, **settings), first)
    whole = boost(trees=3, **settings)
    expected = margins_of(fit_xgboost(frame, y, whole, offsets=offsets), frame, offsets)
    np.testing.assert_allclose(ask(second, tables)[:, 0] + offsets, expected, atol=1e-4)
    own = frame.iloc[:, :2]
    expected = margins_of(fit_xgboost(own, y, whole, offsets=offsets), own, offsets)
    local = walk.margins(second["bank"].share.local, tables["bank"])
    np.testing.assert_allclose(local[:, 0] + offsets, expected, atol=1e-4)


def test_folds_and_their_baselines_have_the_offsets_and_only_their_own_risk_sets():
    frame, y, offsets = rows_of("cox")
    frame = (frame * 2).round()  # so that each fold sees every value
    tables = two_tables(frame, y, offsets)
    parameters = boost_open(objective="cox", trees=2, depth=2, folds=2, min_child_weight=5)
    validation = train(tables, parameters)["bank"].summary.validation
    by_label = dict(zip(y, range(len(y)), strict=True))
    rows = [by_label[label] for label in validation.labels]
    folds = fold_numbers(tables["bank"], 2, 0)
    for outputs, columns in ((validation.outputs, frame), (validation.alone, frame.iloc[:, :2])):
        expected = np.zeros(len(y))
        for held in (folds == 0, folds == 1):
            booster = fit_xgboost(columns[~held], y[~held], parameters, offsets=offsets[~held])
            expected[held] = margins_of(booster, columns[held], offsets[held])
        np.testing.assert_allclose(np.log(outputs)[:, 0], expected[rows], atol=1e-4)


def test_a_model_that_is_far_from_its_labels_level_says_what_to_add_to_the_offset():
    class Warnings(Progress):
        def warn(self, text):
            warnings.append(str(text))

    frame, y, offsets = rows_of("poisson")
    level = np.log(y.sum() / np.exp(offsets).sum())
    for shift, expected in ((3, ["add -3 to the offset"]), (0, [])):
        warnings = []
        tables = two_tables(frame, y, offsets + level + shift)
        parameters = boost_open(objective="poisson", trees=1, depth=1)
        train(tables, parameters, overrides={"bank": {"progress": Warnings()}})
        found = [text for text in warnings if "offset" in text]
        assert all(part in text for part, text in zip(expected, found, strict=True))


@pytest.mark.parametrize(
    ("settings", "text"),
    [({"objective": "multiclass"}, "one margin a row"), ({"base_score": 0.4}, "replaces")],
)
def test_what_an_offset_does_not_go_with(settings, text):
    with pytest.raises(InputError, match=text):
        train(two_tables(*rows_of("multiclass", 40)), boost_open(**settings))


def test_the_recorded_gini_gives_no_credit_for_the_exposure():
    frame, _, offsets = rows_of("poisson")
    claims = np.random.default_rng(0).poisson(3 * np.exp(offsets)).astype(float)
    no_splits = boost(objective="poisson", trees=1, gamma=1e9)
    fit, outputs = fit_plain(table(frame, claims, offsets=offsets), no_splits)
    assert gini(claims, outputs) > 0.5
    assert fit.history[0]["train_gini"] == pytest.approx(0, abs=1e-12)
