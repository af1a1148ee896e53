"""`vfl evaluate`, `vfl calibrate` and `vfl explain --top`, as processes."""

import errno
import hashlib
import itertools
import json

import pandas as pd
import pytest

import vfl
from tests.helpers.afterwards import NEW, OLD, emptied, sides, trained_job
from tests.helpers.processes import SMALL_KEY, run_vfl, start_vfl, succeeded, together
from vfl.reports.evaluation.files import publish_evaluations
from vfl.store.folder import RunFolder
from vfl.system import open_private

pytestmark = pytest.mark.slow

TABLES = ["--active", "bank.csv", "--passive", "telco.csv"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("afterwards")
    trained_job(folder, "secureboost", trees=2, depth=2, **SMALL_KEY)
    for name, own in sides(NEW).items():
        own["data"].to_csv(folder / f"{name}.csv", index=False)
    sides(emptied(NEW))["telco"]["data"].to_csv(folder / "emptied.csv", index=False)
    return folder


def test_an_emptied_feed_is_named_and_exits_with_3(folder):
    done = run_vfl("evaluate", "run", *TABLES[:3], "emptied.csv", "--by", "month", cwd=folder)
    assert done.returncode == 3, done.stderr
    assert "moved past 0.25: telco's answers" in done.stdout and "'telco:1'" in done.stdout
    facts = json.loads((folder / "review" / "summary.json").read_text())["facts"]
    assert facts["match rate"] == 1 and facts["score psi"] > 0.25 and facts["auc"] < 0.8
    assert "telco&#39;s column &#39;c&#39;" in (folder / "review/telco/report.html").read_text()
    assert "&#39;c&#39;" not in (folder / "review/report.html").read_text()


def test_groups_stay_text_and_with_the_active_party(folder):
    hostile = "=cmd|<script>\x1b[2J"
    bank = pd.read_csv(folder / "bank.csv").assign(band=["007", hostile, None, "007"] * 100)
    bank.to_csv(folder / "banded.csv", index=False)
    options = ["--groups", "band", "--cutoff", "0.4", "--out", "fair"]
    done = run_vfl("evaluate", "run", "--active", "banded.csv", *TABLES[2:], *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "approved: rows whose probability of y = '1' is 0.4 or less" in done.stdout
    assert "swapped in" in done.stdout and "<script>\\x1b[2J" in done.stdout
    table = pd.read_csv(folder / "fair/groups.csv", dtype={"group": str}, keep_default_na=False)
    assert table.group.tolist() == ["", "007", "'" + hostile, "(empty)"]
    assert table.rows.tolist() == [400, 200, 100, 100]

    page = (folder / "fair/report.html").read_text()
    assert "=cmd|&lt;script&gt;" in page and "<script" not in page and "Swap sets" in page
    partners = "".join(path.read_text() for path in (folder / "fair/telco").iterdir())
    assert "=cmd" not in partners and "approval" not in partners
    own, theirs = (
        hashlib.sha256((folder / name).read_bytes()).hexdigest()
        for name in ("banded.csv", "telco.csv")
    )
    assert own in page and theirs in partners and theirs not in page and own not in partners
    assert RunFolder(folder / "run/bank").manifest().sources[0].sha256 in page

    # A later review without groups must not leave the earlier one's table beside its page.
    staged = folder / "staged"
    staged.mkdir()
    (staged / "summary.json").write_text("{}")
    publish_evaluations(staged, folder / "fair")
    assert not (folder / "fair/groups.csv").exists()


def test_an_evaluation_that_fails_leaves_every_partys_earlier_one(folder, monkeypatch):
    tables = {"active": folder / "bank.csv", "passive": folder / "telco.csv"}
    out = folder / "earlier"
    with vfl.load(folder / "run") as model:
        model.evaluate(**tables, out=out)
        before = {path: path.read_bytes() for path in out.rglob("*.*")}
        drafts = itertools.count(1)

        def full_at_the_last_file(path, flags):
            if next(drafts) == len(before):
                raise OSError(errno.ENOSPC, "No space left on device")
            return open_private(path, flags)

        monkeypatch.setattr("vfl.reports.outputs.open_private", full_at_the_last_file)
        with pytest.raises((OSError, vfl.VflError), match="No space left"):
            model.evaluate(**tables, by="month", out=out)
    assert len(before) == 4
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("task", "keyword", "out"),
    [
        ("predict", "scores", "emptied.csv"),
        ("evaluate", "results", "bank.csv/review"),
        ("calibrate", "results", "bank.csv/run"),
    ],
)
def test_an_output_is_refused_before_any_partner_is_met(folder, task, keyword, out):
    bank = sides(NEW, bank={keyword: folder / out})["bank"]
    refused = together(folder / "job.toml", {"bank": bank}, task=task)["bank"]
    assert isinstance(refused, vfl.InputError) and "`out`" in str(refused)


def test_each_organisation_runs_its_own_side(folder):
    def both(bank, telco):
        def side(name, command, *more):
            return [command, "job.toml", "--name", name, "--data", f"{name}.csv", *more]

        partner = start_vfl(*side("telco", *telco), "--identity", "keys", cwd=folder)
        try:
            done = run_vfl(*side("bank", *bank), "--identity", "keys", cwd=folder)
            assert done.returncode == 0, done.stderr
            assert partner.wait(60) == 0
        finally:
            partner.kill()
        return done.stdout

    printed = both(["calibrate", "--target-rate", "0.1", "--out", "run2"], ["predict"])
    assert "mean score after calibration: 0.1\n" in printed
    sources = RunFolder(folder / "run2/bank").manifest().sources
    assert [(table.use, table.name) for table in sources[1:]] == [("calibration", "bank.csv")]
    both(["explain", "--run", "run2", "--top", "2"], ["explain", "--allow-explain"])
    ranked = pd.read_csv(folder / "reasons.top.csv")
    assert ranked.id.tolist() == NEW.id.tolist() and "telco" in set(ranked.reason_1)
    mine = ["evaluate", "--run", "run2", "--against", "run", "--out", "mine"]
    printed = both(mine, ["party", "--task", "evaluate"])
    assert "auc change: 0\n" in printed and (folder / "run/review/telco/report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["evaluate", "run", *TABLES, "--max-drift", "-1"], "--max-drift"),
        (["evaluate", "run", *TABLES, "--name", "bank"], "--name needs a job file"),
        (["evaluate", "job.toml", *TABLES], "With a job file, give --data"),
        (["calibrate", "run", *TABLES, "--out", "x", "--target-rate", "3"], "--target-rate"),
        (["explain", "run", *TABLES, "--top", "0"], "--top"),
    ],
)
def test_a_wrong_option_is_named(folder, arguments, text):
    done = run_vfl(*arguments, cwd=folder)
    assert done.returncode == 1 and text in done.stderr


def test_a_split_that_was_inherited_can_be_cleared(tmp_path):
    frame = OLD.assign(shop=OLD.id % 10)
    bank = {"data": sides(frame)["bank"]["data"], "split_by": "shop"}
    job = trained_job(tmp_path, "secureboost", bank, trees=1, validation_fraction=0.2, **SMALL_KEY)
    more = {"init_model": tmp_path / "run", "out": tmp_path / "more"}
    assert "'shop'" in str(together(job, sides(NEW), **more)["bank"])
    summary = succeeded(together(job, sides(NEW, bank={"split_by": ""}), **more))["bank"]
    assert len(summary.validation.labels) == 80
    assert "split_by" not in (tmp_path / "more/bank/manifest.json").read_text()
