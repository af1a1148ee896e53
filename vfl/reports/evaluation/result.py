"""The result of an evaluation, which is returned to Python and stored as summary.json."""

import math
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]


class Evaluation(msgspec.Struct, kw_only=True):
    """One party's figures for a model on new rows.

    `moved` describes each score, partner or column whose stability index exceeds `max_drift`.
    """

    format: int = 1
    party: str
    run: str
    evaluated: str
    max_drift: float
    report: str | None = None  # where the page was written
    moved: list[str] = []
    facts: dict[str, int | float | str] = {}
    tables: dict[str, list[Row]] = {}
    parameters: dict[str, Any] = {}  # of the job that trained the model
    settings: dict[str, Any] = {}  # this party's own, at that training

    def table(self, name: str) -> "pd.DataFrame":
        """Return one of `tables` as a DataFrame, which is empty if there is no such table."""
        import pandas as pd

        return pd.DataFrame(self.tables.get(name, []))


def defined(value: float) -> float | None:
    """Return the value, or None if it is NaN or infinite, which JSON cannot hold."""
    return float(value) if math.isfinite(value) else None
