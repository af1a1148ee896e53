"""One organisation's side of a job."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from protocol.errors import InputError
from vfl.assignment import Assignment
from vfl.display import Display
from vfl.folder import RunSummary
from vfl.job import load_job
from vfl.settings import Settings, read_settings
from vfl.training import train

if TYPE_CHECKING:
    import pandas as pd

    from vfl.prediction import Scored

PathLike = str | os.PathLike[str]


def chosen_task(task: Any) -> Literal["train", "predict", "explain"]:
    if task not in ("train", "predict", "explain"):
        raise InputError(f"the task is train, predict or explain, not {task!r}")
    return task


def perform(order: Assignment) -> "RunSummary | Scored | None":
    role = order.job.role_of(order.name)
    if order.task == "serve":
        from vfl.serve.party import serve

        serve(order)
    if order.scores is not None and (order.task == "train" or role in ("passive", "arbiter")):
        raise InputError("--scores is for the party that gets predictions or explanations")
    if order.task == "train":
        return train(order)
    if order.resume or order.overwrite or order.init_model:
        raise InputError("--resume, --overwrite and --init-model are for training")
    if order.settings.out.suffix == ".csv":
        raise InputError("--out is the run folder of training; name the results with --scores")
    from vfl.prediction import predict  # a server or an arbiter trains without pandas

    return predict(order)


def run_party(
    job: PathLike,
    *,
    name: str,
    task: Literal["train", "predict", "explain"] = "train",
    settings: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    init_model: PathLike | None = None,
    scores: PathLike | None = None,
    model: Any = None,
    verbose: bool = True,
    **private: Any,
) -> "RunSummary | pd.DataFrame | None":
    """Take part in the job file `job` as the party `name`, in this process, like `vfl party`.

    `private` takes `data` (a path, a DataFrame or a client's `(X, y)`), `identity`, `out`, `id`,
    `label` and any other private setting, over those in the file `settings`.

    Training returns this party's summary. Predicting and explaining return a DataFrame to the
    party that gets the results, also written to `scores` if given, and None to a passive party.
    """
    given = (read_settings(settings) if settings else {}) | private
    with Display(verbose) as progress:
        result = perform(
            Assignment(
                job=load_job(job),
                name=name,
                task=chosen_task(task),
                settings=Settings(given),
                progress=progress,
                resume=resume,
                overwrite=overwrite,
                init_model=Path(init_model) if init_model else None,
                scores=Path(scores) if scores else None,
                model=model,
            )
        )
    return result if isinstance(result, RunSummary | None) else result.for_python()
