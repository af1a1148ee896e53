"""One organisation's side of a job, in the caller's process."""

from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from parties.core.calibration import Method
from protocol.errors import InputError
from vfl.api.arguments import PathLike
from vfl.api.indexes import indexed_like
from vfl.config.file import load_job
from vfl.config.settings import Settings, read_settings
from vfl.console.display import PythonDisplay
from vfl.reports.evaluation.result import Evaluation
from vfl.reports.screening import Screening
from vfl.runtime.party import PartyRunner, request_for_task
from vfl.store.summary import RunSummary
from vfl.tasks.requests import Predictions

# For each task, the keywords of `run_party` that only some tasks take.
_KEYWORDS = {
    "train": (),
    "predict": (),
    "explain": ("top",),
    "evaluate": ("by", "groups", "cutoff", "against", "max_drift", "results"),
    "calibrate": ("method", "target_rate", "results"),
    "screen": ("by",),
}


def run_party(
    job: PathLike,
    *,
    name: str,
    task: Literal["train", "predict", "explain", "evaluate", "calibrate", "screen"] = "train",
    settings: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    init_model: PathLike | None = None,
    scores: PathLike | None = None,
    model: Any = None,
    strategy: Any = None,
    verbose: bool = True,
    keep_index: bool = True,
    top: int | None = None,
    by: str | None = None,
    groups: str | None = None,
    cutoff: float | None = None,
    against: PathLike | None = None,
    max_drift: float | None = None,
    method: Method | None = None,
    target_rate: float | None = None,
    results: PathLike | None = None,
    **private: Any,
) -> RunSummary | pd.DataFrame | Evaluation | Screening | dict[str, Any] | None:
    """Take part in the job file `job` as the party `name`, in this process, like `vfl party`.

    task: What all parties do.
    private: Any further keyword is a private setting. Among them are `identity`, `out`, `id`,
        `label` and `data`, which is a table or a client's `(X, y)`.
    settings: A TOML file of private settings, which those keywords go over.
    resume, overwrite, init_model, verbose, keep_index: As for `vfl.Model`.
    scores: A file to which predicting and explaining also write their results.
    model: This party's own copy of a torch module or a `vfl.HorizontalModel`. Training starts from
        the weights of the server's copy.
    strategy: The server's own `vfl.Strategy`. Clients pass none.
    top: As for `Model.explain`.
    by, groups, cutoff, against, max_drift: As for `Model.evaluate`. Screening also takes `by`.
    method, target_rate: As for `Model.calibrate`.
    results: The folder for an evaluation's report, or for the calibrated run.

    Training returns this party's summary. Predicting and explaining return a DataFrame, or None at
    a passive party. Evaluating and screening return what `Model.evaluate` and `vfl.screen` do, as
    this party sees it. Calibrating returns a dict of its figures.
    """
    stated = (read_settings(settings) if settings else {}) | private
    agreed = load_job(job)
    role = agreed.role_of(name)
    if strategy is not None:
        if (role, task) != ("server", "train"):
            raise InputError("a strategy is for the server, when it trains")
        agreed = replace(agreed, algorithm=agreed.algorithm.with_strategy(strategy))
    fields = _request_fields(
        task,
        top=top,
        by=by,
        groups=groups,
        cutoff=cutoff,
        against=against,
        max_drift=max_drift,
        method=method,
        target_rate=target_rate,
        results=results,
    )
    if task == "screen" and by is not None:
        stated["split_by"] = by
    request = request_for_task(
        task,
        role,
        scores=scores,
        resume=resume,
        overwrite=overwrite,
        init_model=init_model,
        **fields,
    )
    with PythonDisplay(verbose) as progress:
        runner = PartyRunner(agreed, name, Settings(stated), progress, model_object=model)
        result = runner.run(request)
    if isinstance(result, Predictions):
        return indexed_like(stated.get("data"), result.frame, keep_index)
    return result


def _request_fields(task: str, **keywords: Any) -> dict[str, Any]:
    """Turn the keywords that were given into fields of a request. Refuse any of another task."""
    if task not in _KEYWORDS:
        raise InputError(f"the task is one of {', '.join(_KEYWORDS)}, not {task!r}")
    fields = {name: value for name, value in keywords.items() if value is not None}
    if misplaced := fields.keys() - set(_KEYWORDS[task]):
        raise InputError(f"the task {task!r} takes no `{min(misplaced)}`")
    if "results" in fields:
        fields["out"] = fields.pop("results")
    elif task == "calibrate":
        raise InputError("calibrating needs `results`, the folder of the new run")
    return fields
