"""A table whose columns no longer mean what they did is refused. Drift is not."""

import msgspec
import numpy as np
import pandas as pd
import pytest

from parties.evaluation.profile import Profile
from parties.inference import changes
from protocol.errors import InputError
from tests.helpers import afterwards
from tests.helpers.errors import raises_with_flags
from tests.helpers.processes import SMALL_KEY, succeeded, together
from tests.helpers.tables import score, train
from vfl.session import links
from vfl.tables.schema import Schema
from vfl.tasks.changes import refuse_changes, with_summaries


def customers(rows, seed):
    rng = np.random.default_rng(seed)

    def sometimes(chance, value, others):
        return np.where(rng.random(rows) < chance, value, others)

    return pd.DataFrame(
        {
            "id": range(rows),
            "income": sometimes(0.2, np.nan, rng.lognormal(8, 0.8, rows).round()),
            "age": rng.integers(18, 80, rows),
            "score": rng.normal(25, 8, rows),
            "weight": rng.normal(75, 10, rows),
            "arrears": sometimes(0.8, 0, rng.uniform(1, 100, rows)),
            "flag": rng.integers(2, size=rows),
            "seldom": sometimes(0.98, np.nan, 1),
            "housing": rng.choice(["Rents", "Owns", "None"], rows, p=[0.3, 0.5, 0.2]),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(999, size=rows), "D"),
        }
    )


OLD = customers(2000, seed=0)
TRAINED = train(OLD)
STORED = msgspec.json.encode(with_summaries(TRAINED.schema, TRAINED.table))
SCHEMA = msgspec.json.decode(STORED, type=Schema)
NEW = customers(400, seed=1)


def check(frame, accepted=(), schema=SCHEMA, profile=None):
    refuse_changes(score(frame, TRAINED).table, schema, accepted, "bank", profile)


CHANGES = {
    "emptied": ("age", np.nan, "is missing in 100% of its rows"),
    "half a join": ("age", NEW.age.where(NEW.id < 100), "is missing in 75%"),
    "no categories": ("housing", None, "is missing in 100%"),
    "cents": ("income", NEW.income * 100, "values such as"),
    "yearly": ("income", NEW.income * 12, "has values of about"),
    "thousands": ("income", NEW.income / 1000, "has values of about"),
    "pounds": ("weight", NEW.weight * 2.2, "has values of about"),
    "among zeros": ("arrears", NEW.arrears / 100, "has values of about"),
    "code for a gap": ("income", NEW.income.fillna(-1), "values such as -1"),
    "large code for a gap": ("income", NEW.income.fillna(9999999), "values such as 1e"),
    "true as -1": ("flag", -NEW.flag, "values such as -1"),
    "gaps filled": ("income", NEW.income.fillna(0), "zeros in place of the missing"),
    "zeros left out": ("flag", NEW.flag.where(NEW.flag > 0), "in place of the zeros|missing"),
    "all zeros": ("weight", 0, "is 0 in all its rows"),
    "recoded": ("housing", pd.factorize(NEW.housing)[0], "categories unknown to the model"),
    "renamed": ("housing", NEW.housing.replace("Rents", "Tenant"), "no longer has 'Rents'"),
    "None as a gap": ("housing", NEW.housing.mask(NEW.housing == "None"), "no longer has 'None'"),
    "another epoch": ("joined", NEW.joined + pd.DateOffset(years=70), "decades"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_column_is_refused_unless_it_is_accepted(change):
    name, cells, message = CHANGES[change]
    with raises_with_flags(
        InputError, match=f"column '{name}'.*({message}).*--accept-changed '{name}'"
    ):
        check(NEW.assign(**{name: cells}))
    check(NEW.assign(**{name: cells}), accepted=[name.upper()])


def test_a_column_from_which_the_model_learned_nothing_may_change():
    old = train(NEW.assign(month=1, batch="first"))
    table = score(NEW.assign(month=12, batch="second"), old).table
    refuse_changes(table, with_summaries(old.schema, old.table), (), "bank")


def test_a_large_table_is_judged_by_a_sample(monkeypatch):
    monkeypatch.setattr(changes, "_SAMPLE", 300)
    schema = with_summaries(TRAINED.schema, TRAINED.table)
    deciles = schema.features[0].summary.deciles
    assert (deciles[0], deciles[-1]) == (OLD.income.min(), OLD.income.max())
    check(NEW, schema=schema)
    with pytest.raises(InputError, match="column 'income'"):
        check(NEW.assign(income=NEW.income * 100), schema=schema)


def test_swapped_columns_are_refused():
    with pytest.raises(InputError, match="column 'age' seems to be swapped with 'score'"):
        check(NEW.rename(columns={"age": "score", "score": "age"}))


@pytest.mark.parametrize("rows", [1, 5, 20, 50])
def test_batches_like_the_training_rows_pass(rows):
    table = score(NEW, TRAINED).table
    for start in range(0, len(NEW), rows):
        refuse_changes(table.take(np.arange(start, start + rows)), SCHEMA, (), "bank")


def test_segments_drift_and_single_odd_records_pass():
    check(NEW[NEW.housing == "Owns"])
    check(NEW[NEW.age > 70])
    check(NEW[NEW.flag == 0])
    check(NEW[NEW.arrears == 0])
    check(NEW[NEW.income.notna()])
    check(NEW.assign(income=NEW.income * 1.6, joined=NEW.joined + pd.DateOffset(years=5)))
    check(NEW.assign(housing=NEW.housing.mask(NEW.id < 60, "Boat")))
    check(NEW[:1].assign(age=np.nan, housing="Boat", income=10**9))


@pytest.mark.parametrize("change", ["emptied", "cents", "thousands", "recoded", "renamed"])
def test_a_model_without_summaries_is_held_against_its_profile(change):
    name, cells, message = CHANGES[change]
    older = {"schema": TRAINED.schema, "profile": Profile.of(TRAINED.table)}
    check(NEW, **older)
    with pytest.raises(InputError, match=f"column '{name}'.*{message}"):
        check(NEW.assign(**{name: cells}), **older)


def test_a_model_with_neither_refuses_only_a_large_empty_column():
    check(NEW[:50].assign(age=np.nan), schema=TRAINED.schema)
    with pytest.raises(InputError, match="column 'age' is missing"):
        check(NEW.assign(age=np.nan), schema=TRAINED.schema)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return afterwards.trained_job(folder, "secureboost", trees=1, depth=1, **SMALL_KEY)


IN_CENTS = afterwards.NEW.assign(d=afterwards.NEW.d * 100)


@pytest.mark.slow
def test_a_partner_refuses_its_changed_column_and_tells_nobody_its_name(job):
    results = together(job, afterwards.sides(IN_CENTS), task="predict")
    assert isinstance(results["telco"], InputError) and "column 'd'" in str(results["telco"])
    assert isinstance(results["bank"], Exception) and "'d'" not in str(results["bank"])
    accepting = afterwards.sides(IN_CENTS, telco={"accept_changed": ["d"]})
    assert succeeded(together(job, accepting, task="predict"))["bank"].probability.notna().all()


@pytest.mark.slow
def test_evaluation_measures_what_scoring_refuses(job):
    evaluations = succeeded(together(job, afterwards.sides(IN_CENTS), task="evaluate"))
    assert any("column 'd'" in text for text in evaluations["telco"].moved)


@pytest.mark.parametrize("later", ["validation", "init_model"])
def test_training_holds_a_later_table_against_the_earlier(job, tmp_path, monkeypatch, later):
    monkeypatch.setattr(links, "_TELLING_SECONDS", 0)  # no bank will come to hear the refusal
    old, new = (afterwards.sides(rows)["telco"]["data"] for rows in (afterwards.OLD, IN_CENTS))
    telco = {"data": old, "validation": new}
    if later == "init_model":
        telco = {"data": new, "init_model": job.parent / "run"}
    refusal = together(job, {"telco": telco | {"out": tmp_path}}, wait=1)["telco"]
    assert isinstance(refusal, InputError) and "accept_changed='d'" in str(refusal)
