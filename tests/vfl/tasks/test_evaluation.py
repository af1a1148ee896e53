"""Evaluating and the warning of drift, with parties as threads over real connections."""

import json
import shutil

import numpy as np
import pytest
from sklearn import metrics

import vfl
from tests.helpers.afterwards import NEW, OLD, emptied, plain_psi, sides, trained_job
from tests.helpers.processes import SMALL_KEY, succeeded, together
from vfl.store.folder import RunFolder

pytestmark = pytest.mark.slow

JOBS = {
    "paillier": ("secureboost", {"trees": 3, "depth": 2, **SMALL_KEY}),
    "lattice": ("secureboost", {"trees": 2, "depth": 2, "bins": 8, "scheme": "lattice"}),
    "linear": ("hetero-lr", {"arbiter": False, **SMALL_KEY}),
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    made = {}

    def job(name):
        if name not in made:
            algorithm, parameters = JOBS[name]
            made[name] = trained_job(tmp_path_factory.mktemp(name), algorithm, **parameters)
        return made[name]

    return job


def evaluate(job, frame=NEW, bank=None, telco=None, **shared):
    parties = sides(frame, bank=bank, telco=telco)
    return succeeded(together(job, parties, task="evaluate", **shared))


def scores(job, frame, **shared):
    return succeeded(together(job, sides(frame), task="predict", **shared))["bank"].probability


@pytest.mark.parametrize(
    ("name", "hide"),
    [("paillier", False), ("paillier", True), ("lattice", False), ("linear", False)],
)
def test_only_an_emptied_feed_warns_at_prediction(jobs, name, hide, capsys):
    job = jobs(name)
    for frame in (NEW, NEW[:7]):
        scores(job, frame, hide_paths=hide)
    assert "moved" not in capsys.readouterr().err
    scores(job, emptied(NEW), hide_paths=hide, accept_changed=["c"])
    assert "telco's answers have moved far from training" in capsys.readouterr().err


@pytest.mark.parametrize("name", JOBS)
def test_the_training_rows_have_not_moved_at_all(jobs, name):
    evaluations = evaluate(jobs(name), OLD, keep_training_rows=True)
    assert (
        evaluations["bank"].facts["score psi"]
        == evaluations["bank"].facts["telco answers psi"]
        == 0
    )
    assert [row["psi"] for row in evaluations["telco"].tables["drift"]] == [0, 0]


def test_figures_equal_those_of_scikit_learn_and_the_plain_formula(jobs):
    job = jobs("linear")
    before = scores(job, OLD)
    p = scores(job, NEW)
    evaluation = evaluate(job, bank={"by": "month"})["bank"]
    assert evaluation.facts["score psi"] == pytest.approx(plain_psi(before, p))
    assert evaluation.table("drift").set_index("column").psi["a"] == pytest.approx(
        plain_psi(OLD.a, NEW.a)
    )
    by_month = {row["period"]: row for row in evaluation.tables["periods"]}
    assert list(by_month) == ["2031-01", "2031-02"] and not evaluation.moved
    for month, figures in [("", evaluation.facts), *by_month.items()]:
        rows = NEW.month.str.startswith(month)
        false, true, _ = metrics.roc_curve(NEW.y[rows], p[rows])
        assert figures["auc"] == pytest.approx(metrics.roc_auc_score(NEW.y[rows], p[rows]))
        assert figures["ks"] == pytest.approx(np.max(true - false))
        assert figures["logloss"] == pytest.approx(metrics.log_loss(NEW.y[rows], p[rows]))
    for band in evaluation.table("gains").query("period.isna()").itertuples():
        assert band.approval_rate == pytest.approx((p <= band.highest).mean())
        assert band.approved_bad_rate == pytest.approx(NEW.y[p <= band.highest].mean())
        assert band.rate == pytest.approx(NEW.y[p.between(band.lowest, band.highest)].mean())


def test_a_partner_sees_its_columns_and_shows_them_only_by_consent(jobs, tmp_path):
    job = jobs("paillier")
    broken = emptied(NEW).drop(columns="y")
    evaluations = evaluate(job, broken)
    assert any("telco's column 'c'" in text for text in evaluations["telco"].moved)
    assert any("telco's answers" in text for text in evaluations["bank"].moved)
    assert "auc" not in evaluations["bank"].facts
    assert set(evaluations["bank"].table("drift").column.dropna()) == {"a", "b"}

    consent = {"allow_drift": True, "reason_codes": {"c": "usage"}}
    evaluations = evaluate(job, broken, telco=consent, results=tmp_path)
    assert any("'telco:1 (usage)'" in text for text in evaluations["bank"].moved)
    assert json.loads((tmp_path / "summary.json").read_text())["facts"] == evaluations["bank"].facts
    assert json.loads((tmp_path / "telco" / "summary.json").read_text())["party"] == "telco"


def test_one_broken_month_and_missing_rows_show_by_period(jobs):
    late = NEW.month > "2031-02"
    telco = NEW.assign(c=NEW.c.mask(late))[["id", "c", "d"]][20:]
    evaluation = evaluate(
        jobs("linear"), bank={"by": "month", "max_drift": 1.5}, telco={"data": telco}
    )
    periods = evaluation["bank"].table("periods")
    rows = evaluation["bank"].table("drift_by_period")
    assert periods.match_rate.tolist() == pytest.approx([0.9, 1])
    assert rows.query("kind == 'answers'").status.tolist() == ["stable", "moved"]


def test_a_comparison_is_paired_and_needs_the_partners_folder(jobs):
    job = jobs("linear")
    other = jobs("paillier")
    against = other.parent / "run"
    row = evaluate(job, against=against)["bank"].tables["comparison"][0]
    ours, theirs = (metrics.roc_auc_score(NEW.y, scores(one, NEW)) for one in (job, other))
    assert (row["value"], row["other"]) == pytest.approx((ours, theirs))
    assert row["low"] < ours - theirs < row["high"]
    refused = together(job, sides(NEW, bank={"against": against}), task="evaluate")
    assert "give its folder with `against`" in str(refused["telco"])


@pytest.mark.parametrize("name", ["paillier", "linear"])
def test_swap_sets_come_from_the_model_that_validation_calls_alone(name, tmp_path):
    algorithm, parameters = JOBS[name]
    job = trained_job(tmp_path, algorithm, validation_fraction=0.3, **parameters)
    folder = RunFolder(tmp_path / "run" / "bank")
    rows = folder.summary().validation
    approved, alone = (np.ravel(outputs) <= 0.4 for outputs in (rows.outputs, rows.alone))
    # An evaluation leaves the training rows out, so only the validation rows remain.
    swaps = evaluate(job, OLD, bank={"cutoff": 0.4})["bank"].table("swaps")
    swaps = swaps[swaps.basis == "same cutoff"].set_index("set")
    for swapped, members in {"in": approved & ~alone, "out": ~approved & alone}.items():
        row = swaps.loc[f"swapped {swapped}"]
        assert row.rows == members.sum() > 0
        assert row.bad_rate == pytest.approx(np.array(rows.labels)[members].mean())


def test_a_run_without_a_profile_says_so(jobs, tmp_path, capsys):
    job = jobs("paillier")
    shutil.copytree(job.parent / "run", tmp_path / "run")
    (tmp_path / "run" / "bank" / "summary.json").unlink()
    evaluation = evaluate(job, out=tmp_path / "run")["bank"]
    assert "no profile of its columns or scores" in capsys.readouterr().err
    assert "score psi" not in evaluation.facts and evaluation.facts["auc"] > 0.8


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"by": "week"}, "week"),
        ({"by": "a"}, "the limit is 60"),
        ({"label": "bad"}, "bad"),
        ({"groups": "sex"}, "no column 'sex' for `groups`"),
        ({"groups": "id"}, "makes 400 groups"),
        ({"cutoff": 20}, "above 0 and below 1"),
    ],
)
def test_a_wrong_column_is_refused_before_anything_is_scored(jobs, given, text):
    job = jobs("paillier")
    count = job.parent / "run" / "telco" / "scored.json"
    before = count.read_text() if count.exists() else None
    refused = together(job, sides(NEW, bank=given), task="evaluate")["bank"]
    assert isinstance(refused, vfl.InputError) and text in str(refused)
    assert (count.read_text() if count.exists() else None) == before


@pytest.mark.parametrize(
    "kind", [vfl.FedAvg(rounds=3), vfl.SecureBoost(trees=2, depth=2)], ids=repr
)
def test_a_model_of_clients_is_compared_with_all_their_rows(kind, tmp_path):
    old, new = (frame.rename(columns={"a": "<script>alert(1)</script>"}) for frame in (OLD, NEW))
    new = new.assign(**{"$x^$": ["<img src=x>", "$a^$"] * 200})
    model = kind.fit(clients=[old[i::3] for i in range(3)], id="id", label="y", verbose=False)
    evaluation = model.evaluate(new, by="$x^$", out=tmp_path)
    p = model.predict(new).probability
    assert evaluation.facts["auc"] == pytest.approx(metrics.roc_auc_score(new.y, p))
    assert not evaluation.moved
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<img src=x" not in page
    for refusing in (model.predict, model.calibrate):
        with pytest.raises(vfl.InputError, match="column 'c' is missing"):
            refusing(emptied(new))
    with pytest.warns(UserWarning, match="the scores have moved"):
        model.predict(emptied(new), accept_changed="c")
    assert any("column 'c'" in text for text in model.evaluate(emptied(new)).moved)
