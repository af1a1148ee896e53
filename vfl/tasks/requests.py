"""The requests: one small record for each task, which says what is asked of the parties.

A request holds no table, connection or callback, so it can be sent to a child process. A runner
(see `vfl.runtime`) carries it out. This module imports no task, and so neither pandas nor gRPC.
"""

from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

import msgspec
from msgspec import Meta

from parties.core.calibration import Method
from parties.evaluation.stability import LARGE_PSI
from vfl.reports.evaluation.result import Evaluation
from vfl.reports.screening import Screening
from vfl.store.summary import RunSummary

R = TypeVar("R")

Figures = dict[str, int | float | str]  # printed as "name: value"
Finding = tuple[str, str]  # a topic, and what a check found about it


class Request(msgspec.Struct, Generic[R], frozen=True, kw_only=True):
    """What a user asks of a task, beyond each party's private settings.

    `R` is the type of the result. It may cross a pipe, so it consists of what msgspec can encode,
    and of DataFrames in fields of type `Any`.
    """

    task: ClassVar[str]  # the name in handshakes, grants and audit logs

    @classmethod
    def result_type(cls) -> Any:
        """Return the `R` that the subclass declares."""
        (base,) = cls.__orig_bases__  # type: ignore[attr-defined]
        return get_args(base)[0]


class Predictions(msgspec.Struct, frozen=True):
    """The result of predicting or explaining. A passive party gets None instead."""

    rows: int
    empty_rows: int  # the rows that got no score, because a partner lacks them
    has_codes: bool  # whether any partner gave reason codes
    # DataFrames with a row for each row of the table, if the request has `return_frames`.
    frame: Any = None
    codes: Any = None
    own_values: Any = None  # the active party's features as it read them, on request


class TrainRequest(Request[RunSummary], frozen=True, kw_only=True):
    """A request to train the job's model, or to run its search."""

    task = "train"

    resume: bool = False
    overwrite: bool = False
    init_model: str | None = None  # a run folder with the model to add to


class PredictRequest(Request[Predictions | None], frozen=True, kw_only=True):
    """A request to score each row of a table."""

    task = "predict"

    out: str | None = None  # the file to write, at the party that gets the results
    return_frames: bool = True


class ExplainRequest(PredictRequest, frozen=True, kw_only=True):
    """A request to divide each row's margin among columns and partners."""

    task = "explain"

    top: Annotated[int, Meta(ge=1, le=100)] | None = None  # how many adverse reasons to rank
    return_own_values: bool = False


class EvaluateRequest(Request[Evaluation], frozen=True, kw_only=True):
    """A request to measure a model's quality and drift on new rows."""

    task = "evaluate"

    out: str | None = None  # without it, nothing is written
    by: str | None = None  # the column of periods
    groups: str | None = None  # the column of groups, such as age bands
    cutoff: float | None = None  # the highest probability, or the fewest points, to approve
    against: str | None = None  # the run folder of a challenger model
    max_drift: Annotated[float, Meta(ge=0)] = LARGE_PSI
    staging: str | None = None  # a folder to write in instead, from which the launcher fills `out`


class CalibrateRequest(Request[Figures], frozen=True, kw_only=True):
    """A request to copy a binary model into the new run `out`, with calibrated probabilities."""

    task = "calibrate"

    out: str
    method: Method | None = None
    target_rate: Annotated[float, Meta(gt=0, lt=1)] | None = None
    overwrite: bool = False
    with_clients: bool = False  # whether to copy the clients' folders that lie beside a server's


class ScreenRequest(Request[Screening], frozen=True, kw_only=True):
    """A request to measure what every party's columns are worth, without a model."""

    task = "screen"


class CheckRequest(Request[list[Finding]], frozen=True, kw_only=True):
    """A request to try a job out without training."""

    task = "check"


class ServeRequest(Request[None], frozen=True, kw_only=True):
    """A request to score records over HTTP until the parties are stopped."""

    task = "serve"

    web: dict[str, Any] = {}  # the fields of `WebOptions` that the user gave


REQUEST_TYPES: dict[str, type[Request[Any]]] = {
    kind.task: kind
    for kind in (
        TrainRequest,
        PredictRequest,
        ExplainRequest,
        EvaluateRequest,
        CalibrateRequest,
        ScreenRequest,
        CheckRequest,
        ServeRequest,
    )
}
