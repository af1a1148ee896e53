"""Searches with every role in a thread, against XGBoost, scikit-learn and ordinary training."""

import itertools
import re
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import (
    average_precision_score,
    log_loss,
    mean_tweedie_deviance,
    roc_auc_score,
    root_mean_squared_error,
)
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

from parties.core.holdout import fold_numbers
from parties.core.limits import Limits
from parties.core.table import Column
from parties.core.threads import run_in_threads
from parties.linear import active, passive
from parties.linear.algorithm import HETERO_LR
from parties.linear.protection import noise
from parties.linear.protection.leverage import cap_leverage
from parties.secureboost.algorithm import CART, SECUREBOOST
from parties.tuning.fits import STEPS_PER_FIT
from parties.tuning.folds import period_numbers
from parties.tuning.roles import tune
from protocol.crypto.randomness import Stream
from protocol.errors import InputError, LimitError, ProtocolError
from protocol.messages.alignment import SharedIds
from protocol.messages.tuning import FinalFit, FoldSizes, TrialFit
from tests.helpers import trees
from tests.helpers.budgets import WatchedBudget
from tests.helpers.errors import raises_with_flags
from tests.helpers.linear import Killed, Mortal
from tests.helpers.noise import fresh_label_noise
from tests.helpers.wire import Recorder, rewriting
from vfl.config.algorithms import parameters_for
from vfl.config.search import plan_search

ROLES = {"bank": "active", "telco": "passive", "shop": "passive", "judge": "arbiter"}
BOOST = {"trees": 2, "depth": 2, **trees.SMALL_KEY}
DEPTHS = {"depth": [1, 2]}


def make_search(algorithm=SECUREBOOST, parameters=BOOST, **search):
    return plan_search(algorithm, parameters_for(algorithm, parameters), search)


def two_tables(frame, y, **fields):
    """Return the bank's and the telco's tables. The telco has its rows in another order."""
    telco = trees.table(frame.iloc[::-1, 2:])
    return {"bank": trees.table(frame.iloc[:, :2], y, **fields), "telco": telco}


def run_search(search, tables, **options):
    """Return each party's chosen parameters and `Trained`, by name."""
    parts = {name: (ROLES[name], partial(tune, search, table)) for name, table in tables.items()}
    return run_in_threads(parts, **options)


def leaderboard_of(results, *columns):
    rows = results["bank"][1].summary.tables["leaderboard"]
    return [[row[column] for column in columns] for row in rows] if columns else rows


def shares_of(results):
    return {name: trained.share for name, (_, trained) in results.items()}


def xgboost_outputs(frame, y, parameters, training, validating):
    booster = trees.fit_xgboost(frame.iloc[training], y[training], parameters)
    return booster.predict(trees.matrix(frame.iloc[validating]))


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["paillier", "lattice"])
def test_folds_score_as_xgboost_on_one_alignment_and_the_winner_is_an_ordinary_model(scheme):
    frame, y = trees.sample(rows=400, missing=0)
    tables = two_tables(frame, y)
    recorder = Recorder()
    parameters = BOOST | {"scheme": scheme, "objective": "binary"}
    search = make_search(
        parameters=parameters, grid={"depth": [1, 3, 2]}, folds=2, metric="logloss"
    )
    results = run_search(search, tables, tap=recorder)

    fold = fold_numbers(tables["bank"], 2, 0)
    expected = []
    for trial in search.trials:
        scores = [
            log_loss(y[fold == n], xgboost_outputs(frame, y, trial, fold != n, fold == n))
            for n in (0, 1)
        ]
        expected.append([np.mean(scores), np.std(scores), *scores, trial.depth])
    columns = "validation_logloss", "validation_logloss_std", "fold_1", "fold_2", "depth"
    np.testing.assert_allclose(leaderboard_of(results, *columns), sorted(expected), atol=2e-3)
    assert len(recorder.messages(SharedIds)) == 1

    chosen, trained = results["bank"]
    assert chosen == results["telco"][0] and chosen.depth == min(expected)[-1]
    assert shares_of(results) == {n: t.share for n, t in trees.train(tables, chosen).items()}
    pooled = trained.summary.validation
    assert log_loss(pooled.labels, pooled.outputs) == pytest.approx(min(expected)[0], abs=2e-3)
    assert not results["telco"][1].summary.tables


@pytest.mark.parametrize(
    ("settings", "metric", "oracle"),
    [
        ({"objective": "binary", "eval_metric": "aucpr"}, "aucpr", average_precision_score),
        ({"objective": "tweedie"}, "deviance", partial(mean_tweedie_deviance, power=1.5)),
    ],
)
def test_trials_are_ranked_by_the_watched_or_the_customary_metric(settings, metric, oracle):
    frame, y = trees.sample(settings["objective"], rows=150, missing=0)
    parameters = BOOST | settings | {"scheme": "paillier-open", "trees": 1}
    search = make_search(parameters=parameters, grid=DEPTHS, folds=2)
    results = run_search(search, two_tables(frame, y))
    summary = results["bank"][1].summary
    (best, first_fold), (second, _) = leaderboard_of(results, f"validation_{metric}", "fold_1")
    assert summary.facts["ranked by"] == metric
    assert best > second if metric == "aucpr" else best < second
    pooled = summary.validation
    assert first_fold == pytest.approx(oracle(pooled.labels[:75], np.ravel(pooled.outputs[:75])))


def test_walking_forward_scores_each_period_by_its_past_alone():
    frame, y = trees.sample(rows=450, missing=0)
    days = np.random.default_rng(1).permutation(450)
    search = make_search(parameters=BOOST | {"objective": "binary"}, grid=DEPTHS, walk_forward=2)
    results = run_search(search, two_tables(frame, y, split_by=Column("day", "date", days * 1.0)))
    in_time = days.argsort()
    for trial, *scores in leaderboard_of(results, "trial", "fold_1", "fold_2"):
        parameters = search.trials[trial - 1]
        expected = []
        for past, next_ in TimeSeriesSplit(2).split(in_time):
            outputs = xgboost_outputs(frame, y, parameters, in_time[past], in_time[next_])
            expected.append(roc_auc_score(y[in_time[next_]], outputs))
        assert scores == pytest.approx(expected, abs=5e-3)
    assert results["bank"][1].summary.facts["matched rows"] == 450


@pytest.mark.parametrize("seed", range(20))
def test_periods_keep_dates_whole_and_in_order_and_none_is_empty(seed):
    random = np.random.default_rng(seed)
    days = random.geometric(random.uniform(0.05, 0.6), 200) * random.choice([-1.0, 1.0])
    periods = int(random.integers(2, len(set(days)) + 1))
    number = period_numbers(Column("day", "date", np.append(days, np.nan)), periods)
    assert number[-1] == 0 and set(number[:-1]) == set(range(periods))
    for n in range(1, periods):
        assert days[number[:-1] == n - 1].max() < days[number[:-1] == n].min()


@pytest.mark.slow
@pytest.mark.parametrize("arbiter", [True, False])
def test_a_linear_search_scores_as_ridge_regression(arbiter, monkeypatch):
    # Without noise and rounding, so that the oracle can check each fold's rows and penalty.
    monkeypatch.setattr("parties.linear.products.checkpoint.is_protected", lambda *_: False)
    frame, y = trees.sample("regression", rows=90, missing=0)
    tables = two_tables(frame, y) | ({"judge": None} if arbiter else {})
    parameters = trees.SMALL_KEY | {"arbiter": arbiter}
    search = make_search(HETERO_LR, parameters, grid={"reg_lambda": [300, 1]}, folds=2)
    fold = fold_numbers(tables["bank"], 2, 0)

    def error(penalty, n):
        x = StandardScaler().fit(frame[fold != n]).transform(frame)
        ridge = Ridge(penalty).fit(x[fold != n], y[fold != n])
        return root_mean_squared_error(y[fold == n], ridge.predict(x[fold == n]))

    expected = [[penalty, error(penalty, 0), error(penalty, 1)] for penalty in (1, 300)]
    actual = leaderboard_of(run_search(search, tables), "reg_lambda", "fold_1", "fold_2")
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def noise_keys_of_search(monkeypatch, grid, interrupt=False):
    """Return the key of the label noise in each fit of a linear search with two folds."""
    keys = []
    monkeypatch.setattr(noise, "Stream", lambda key: keys.append(key) or Stream(key))
    tables = two_tables(*trees.sample("regression", rows=90, missing=0))
    search = make_search(HETERO_LR, trees.SMALL_KEY | {"arbiter": False}, grid=grid, folds=2)
    overrides = {name: {"checkpoints": Mortal()} for name in tables}
    with fresh_label_noise():
        if interrupt:
            overrides["bank"]["checkpoints"].fatal = 3 * STEPS_PER_FIT
            with pytest.raises(Killed):
                run_search(search, tables, overrides=overrides)
            overrides["bank"]["checkpoints"].fatal = None
        run_search(search, tables, overrides=overrides)
    return keys


@pytest.mark.parametrize("interrupt", [False, True], ids=["unbroken", "resumed"])
def test_the_trials_of_a_linear_search_share_each_folds_noise(interrupt, monkeypatch):
    keys = noise_keys_of_search(monkeypatch, {"reg_lambda": [3, 1]}, interrupt)
    assert set(keys[2:-1]) == set(keys[:2]) and len(set(keys)) == 3


def test_another_search_draws_other_noise(monkeypatch):
    first, second = (noise_keys_of_search(monkeypatch, {"reg_lambda": [1]}) for _ in range(2))
    assert not set(first) & set(second)


@pytest.mark.parametrize("owner", ["bank", "telco"])
def test_a_trial_with_other_features_draws_its_own_noise(owner, monkeypatch):
    """Here one party blanks one more row in each fit, which changes no count that is sent."""
    module = active if owner == "bank" else passive
    rows = itertools.count()

    def blank_another_row(encoder, training):
        capped = cap_leverage(encoder, training)
        capped.kept[np.flatnonzero(capped.kept)[next(rows)]] = False
        return capped

    monkeypatch.setattr(module, "cap_leverage", blank_another_row)
    assert len(set(noise_keys_of_search(monkeypatch, {"reg_lambda": [3, 1]}))) == 5


def test_validation_rows_are_those_of_an_ordinary_run_and_ties_go_to_the_earlier_trial():
    frame, y = trees.sample("multiclass", rows=200)
    tables = two_tables(frame, y)
    parameters = {"objective": "multiclass", "depth": 2, **trees.SMALL_KEY}
    results = run_search(make_search(CART, parameters, grid={"min_samples_split": [3, 2]}), tables)
    chosen, trained = results["bank"]
    assert (chosen.min_samples_split, chosen.validation_fraction) == (3, 0.2)
    facts = trained.summary.facts
    assert facts["best score"] == facts["validation logloss"]
    assert leaderboard_of(results, "trial", "validation_logloss") == [
        [n, facts["best score"]] for n in (1, 2)
    ]


def test_the_winner_gets_the_rounds_that_early_stopping_kept_in_its_folds():
    frame, y = trees.sample(rows=120)
    stopping = {"trees": 30, "early_stopping_rounds": 1, "learning_rate": 1.0, "depth": 3}
    results = run_search(
        make_search(parameters=BOOST | stopping, grid={"gamma": [0]}, folds=2), two_tables(frame, y)
    )
    ordinary = trees.train(two_tables(frame, y), trees.boost(**stopping, folds=2))
    assert shares_of(results) == {name: trained.share for name, trained in ordinary.items()}
    rounds = len(ordinary["bank"].share.forest.trees)
    assert rounds < 10 and leaderboard_of(results, "rounds") == [[rounds]]
    assert {(p.trees, p.early_stopping_rounds) for p, _ in results.values()} == {(rounds, 0)}


def test_patience_ends_a_search_that_has_stopped_improving():
    frame, y = trees.sample(rows=200)
    search = make_search(grid={"gamma": [1e6, 0, 2e6, 3e6, 0.001]}, patience=2)
    assert leaderboard_of(run_search(search, two_tables(frame, y)), "trial") == [[2], [1], [3], [4]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "victim", "fit", "step"),
    [
        (SECUREBOOST, "bank", 2, 0),
        (SECUREBOOST, "telco", 3, 0),
        (SECUREBOOST, "telco", 1, 3),
        (SECUREBOOST, "bank", 4, 3),
        (HETERO_LR, "judge", 3, 2),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_a_search_resumes_to_the_same_end_without_repeating_a_finished_fit(
    algorithm, victim, fit, step
):
    frame, y = trees.sample(rows=90, missing=0)
    tables = two_tables(frame, y)
    search = make_search(grid=DEPTHS, folds=2)
    if algorithm is HETERO_LR:
        tables["judge"] = None
        search = make_search(HETERO_LR, trees.SMALL_KEY, grid={"reg_lambda": [1, 99]}, folds=2)
    stores = {name: {"checkpoints": Mortal()} for name in tables}
    recorder = Recorder()
    stores[victim]["checkpoints"].fatal = fit * STEPS_PER_FIT + step
    with pytest.raises(Killed):
        run_search(search, tables, overrides=stores)
    stores[victim]["checkpoints"].fatal = None
    resumed = run_search(search, tables, overrides=stores, tap=recorder)
    unbroken = run_search(search, tables)
    columns = "trial", "fold_1", "fold_2"
    assert leaderboard_of(resumed, *columns) == leaderboard_of(unbroken, *columns)
    assert shares_of(resumed) == shares_of(unbroken)
    assert resumed["bank"][1].summary.validation == unbroken["bank"][1].summary.validation
    first = fit - 1 if (victim, step) == ("bank", 0) else fit  # it died recording the one before
    assert [message.number for message in recorder.messages(TrialFit, "telco")] == [
        *range(first, 4)
    ]


def with_dates(y):
    return {"split_by": Column("day", "number", np.arange(len(y)) // 30 * 1.0)}


@pytest.mark.parametrize(
    ("search", "change", "message"),
    [
        ({"walk_forward": 2}, lambda y: {}, "needs --split-by"),
        ({"walk_forward": 3}, with_dates, "needs 4 different values of 'day'"),
        ({"folds": 2}, lambda y: {"held_out": y > 0}, "a validation file goes with neither"),
        ({"metric": "rmse"}, lambda y: {}, "choose from auc, ks, aucpr"),
        ({}, lambda y: {"held_out": y > 0}, "no training row has the label '1'"),
        ({}, lambda y: {"held_out": np.arange(len(y)) == 0}, "auc cannot be measured"),
    ],
)
def test_rows_that_cannot_rank_trials_are_refused_before_any_fit(search, change, message):
    frame, y = trees.sample(rows=90)
    recorder = Recorder()
    with raises_with_flags(InputError, match=re.escape(message)):
        run_search(
            make_search(grid=DEPTHS, **search), two_tables(frame, y, **change(y)), tap=recorder
        )
    assert not recorder.messages(TrialFit)


def test_a_partner_refuses_a_whole_search_that_its_last_trial_or_its_budget_rules_out():
    frame, y = trees.sample(rows=90, missing=0)
    linear = trees.SMALL_KEY | {"arbiter": False}
    counted = []

    def attempt(grid, **limits):
        telco = {"limits": Limits(**limits), "budget": WatchedBudget(scored=counted.append)}
        overrides = {"telco": telco, "bank": {"limits": Limits(allow_exact=True)}}
        run_search(
            make_search(HETERO_LR, linear, grid=grid, folds=2),
            two_tables(frame, y),
            overrides=overrides,
        )

    with raises_with_flags(LimitError, match="allow-exact"):
        attempt({"loss": ["taylor", "exact"]})
    with pytest.raises(LimitError, match="may score 450 records"):
        attempt({"reg_lambda": [1, 2]}, max_scored=449)
    assert not counted
    attempt({"reg_lambda": [1, 2]}, max_scored=450)
    assert sum(counted) == 450


def test_a_fold_may_not_single_out_a_few_rows():
    frame, y = trees.sample(rows=90, missing=0)
    linear = make_search(
        HETERO_LR, trees.SMALL_KEY | {"arbiter": False}, grid={"tol": [1]}, folds=6
    )
    with pytest.raises(InputError, match="too few rows: with 15 in a fold"):
        run_search(linear, two_tables(frame, y))
    with pytest.raises(LimitError, match="a fold has 60 ids"):
        run_search(
            make_search(grid=DEPTHS, walk_forward=2),
            two_tables(frame, y, **with_dates(y)),
            overrides={"telco": {"limits": Limits(min_overlap=61)}},
        )


@pytest.mark.parametrize(
    ("kind", "fields", "fault"),
    [
        (FoldSizes, {"sizes": []}, "folds that do not fit"),
        (FoldSizes, {"sizes": [(1, 1)]}, "folds that do not fit"),
        (TrialFit, {"number": 2}, "a fit that the job does not have"),
        (TrialFit, {"number": 0}, "a fit that the job does not have"),
        (TrialFit, {"later": b"\x01" * 12}, "without walking forward"),
        (FinalFit, {"trial": 2}, "a trial that the job does not have"),
    ],
)
def test_a_partner_follows_only_the_fits_of_the_job(kind, fields, fault):
    frame, y = trees.sample(rows=90)
    search = make_search(parameters=BOOST | {"trees": 1}, grid=DEPTHS)
    with pytest.raises(ProtocolError, match=fault):
        run_search(search, two_tables(frame, y), tap=rewriting(kind, lambda _: fields))
