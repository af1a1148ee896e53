"""Models that an earlier release pickled still load."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from tests.helpers.in_memory import parties_in_memory
from vfl.api.remote import Membership

SAMPLE = Path(__file__).parents[2] / "samples" / "model-with-job-0.2.pickle"


def test_a_model_pickled_with_a_job_file_keeps_its_place_in_the_job():
    model = pickle.loads(SAMPLE.read_bytes())
    assert model.get_params()["depth"] == 2
    assert model._membership == Membership(Path("job.toml"), "bank", {"identity": "keys"})


def test_a_classifier_whose_model_has_positions_for_labels_scores_as_it_did():
    classifier = pickle.loads(SAMPLE.with_name("classifier-0.2.pickle").read_bytes())
    ids = np.array([0, 1, 23])
    classifier.set_params(passive=pd.DataFrame({"id": ids, "c": ids % 3}))
    bank = pd.DataFrame({"id": ids, "a": ids / 2})
    with parties_in_memory():
        assert classifier.predict(bank).tolist() == ["bad", "fair", "good"]
        highest = classifier.predict_proba(bank).max(axis=1)
    assert np.allclose(highest, [0.45653210158162993, 0.4632166767761826, 0.4629261070546276])
