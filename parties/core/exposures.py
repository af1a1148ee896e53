"""The check that a log-linked model's offset is an exposure's logarithm, and not the exposure."""

import numpy as np

from parties.core.context import Progress
from parties.core.labels import LOG_LINKED
from parties.core.parameters import Objective
from parties.core.table import Table
from protocol.errors import InputError
from protocol.text import Option

MAX_LOGARITHM = 50  # no exposure is exp(50), nor that many times another
_EVIDENCE = 3  # a log-likelihood ratio, which right offsets reach by chance once in 20 at most
_ADVICE = "for an exposure, give a column that holds its logarithm"


def check_logarithms(table: Table, objective: Objective | None, progress: Progress) -> None:
    """Refuse offsets that can be no logarithms, and warn of those that the labels speak against."""
    offsets = table.offsets
    if offsets is None or objective not in LOG_LINKED:
        return
    if max(np.ptp(offsets), np.abs(offsets).max()) > MAX_LOGARITHM:
        raise InputError(
            "{} is added to the logarithm of the prediction, but it runs from {:g} to {:g}: {}",
            Option("offset"),
            offsets.min(),
            offsets.max(),
            _ADVICE,
        )
    y = table.labelled().numbers
    if y is None or not y.any():  # training refuses such labels
        return
    # Positive offsets may well be logarithms, of days for example, so only the labels can tell.
    exposed = offsets > 0
    if offsets.min() < 0 or y[~exposed].any():
        return
    if _evidence_for_exposures(y[exposed], offsets[exposed]) > _EVIDENCE:
        progress.warn(
            "the labels grow in proportion to the offset, but the model multiplies its "
            f"predictions by exp(offset): {_ADVICE}"
        )


def _evidence_for_exposures(y: np.ndarray, offsets: np.ndarray) -> float:
    """Return the log-likelihood ratio of labels in proportion to `offsets` and to their exp()."""
    gains = np.log(offsets / offsets.sum()) - (offsets - np.logaddexp.reduce(offsets))
    typical_claim = (y @ y) / y.sum()  # so that amounts weigh as counts do, whatever their unit
    return float(y @ gains / typical_claim)
