"""An exposure that is given as an offset without its logarithm."""

import numpy as np
import pandas as pd
import pytest

from parties.core.context import Progress
from parties.core.exposures import check_logarithms
from protocol.errors import InputError
from tests.helpers.trees import table

random = np.random.default_rng(0)
YEARS = np.append(random.uniform(0.01, 1, 1000), 0)
CLAIMS = random.poisson(0.3 * YEARS).astype(float)


def warnings_of(offsets, y=CLAIMS, objective="poisson"):
    warnings = []
    progress = Progress()
    progress.warn = warnings.append
    rows = table(pd.DataFrame({"years": YEARS}), y, offsets=offsets)
    check_logarithms(rows, objective, progress)
    return warnings


@pytest.mark.parametrize(("objective", "unit"), [("poisson", 1), ("tweedie", 2500)])
def test_the_labels_tell_an_exposure_from_its_logarithm(objective, unit):
    y = unit * CLAIMS
    for exposures in (YEARS, 12 * YEARS):
        (warning,) = warnings_of(exposures, y, objective)
        assert "holds its logarithm" in warning
    days = np.maximum(365 * YEARS, 1)
    for logarithms in (np.log(days), np.log(days / 365), np.ones(len(y)), np.zeros(len(y))):
        assert not warnings_of(logarithms, y, objective)


def test_an_exposure_in_days_is_refused_unless_the_model_has_no_log_link():
    with pytest.raises(InputError, match=r"runs from 0 to 36.*holds its logarithm"):
        warnings_of(365 * YEARS)
    assert not warnings_of(365 * YEARS, objective="regression")
