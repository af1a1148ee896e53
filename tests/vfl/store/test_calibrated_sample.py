"""A stored run with a calibration, a profile and its rows of training, and a stored review."""

import shutil
from pathlib import Path

import msgspec
import pandas as pd
import pytest

from protocol.errors import InputError
from tests.helpers.samples import run, working_copy
from vfl.reports.evaluation.result import Evaluation
from vfl.reports.report import write_report

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.mark.slow
def test_it_scores_and_evaluates_as_when_it_was_stored(tmp_path):
    folder = working_copy(SAMPLES / "format-1" / "secureboost", tmp_path / "job")
    out = shutil.copytree(SAMPLES / "calibrated" / "run", tmp_path / "run")
    expected = pd.read_csv(SAMPLES / "calibrated" / "scores.csv").probability
    assert run(folder, "predict", out=out).probability.tolist() == pytest.approx(
        expected.tolist(), nan_ok=True
    )
    stored = msgspec.json.decode(
        (SAMPLES / "calibrated" / "review.json").read_bytes(), type=Evaluation
    )
    facts = run(folder, "evaluate", out=out, keep_training_rows=True, cutoff=0.2).facts
    assert "Train again" in facts["swaps"] and "approval rate" in facts
    assert "was not recorded" in write_report(out).read_text()
    assert {name: facts[name] for name in stored.facts} == pytest.approx(stored.facts)
    assert stored.facts["mean score"] == pytest.approx(0.2) and stored.facts["score psi"] == 0

    run(folder, init_model=out, out=tmp_path / "more")

    # The stored model trained on every row, so none is left to validate on.
    job = folder / "job.toml"
    job.write_text(job.read_text().replace("depth = 2", "depth = 2\nvalidation_fraction = 0.3"))
    with pytest.raises(InputError, match="trained on all the rows that were to validate"):
        run(folder, init_model=out, out=tmp_path / "validated")


@pytest.mark.slow
def test_a_model_of_format_1_is_continued_without_a_claim_of_lift(tmp_path):
    folder = working_copy(SAMPLES / "format-1" / "secureboost", tmp_path / "job")
    bank = pd.read_csv(folder / "bank.csv")
    bank[:60].to_csv(folder / "bank.csv", index=False)
    bank[60:].to_csv(folder / "held_out.csv", index=False)
    with (folder / "bank.toml").open("a") as settings:
        settings.write('validation = "held_out.csv"\n')
    summary = run(folder, init_model=folder / "run", out=tmp_path / "more")
    assert summary.validation.alone is None
    page = write_report(tmp_path / "more").read_text()
    assert "no lift is claimed" in page and "neither model trained on" not in page
