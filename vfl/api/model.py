"""The Python interface to a model. A fitted one is a run folder, as `vfl train` writes."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from parties.core.calibration import Method
from parties.core.context import Progress
from parties.core.hooks import Hooks
from protocol.errors import InputError
from vfl.api import saving
from vfl.api.arguments import PartySettings, PathLike, active_table, local_settings, named_tables
from vfl.api.fitted import Fitted
from vfl.api.functions import UserFunctions
from vfl.api.indexes import indexed_like
from vfl.api.remote import Membership
from vfl.api.shap_format import require_shap, shap_explanation
from vfl.config.algorithms import find_algorithm
from vfl.config.fields import build
from vfl.console.display import PythonDisplay
from vfl.reports.evaluation.result import Evaluation
from vfl.runtime import Runner
from vfl.runtime.local import LocalRunner
from vfl.runtime.party import PartyRunner
from vfl.runtime.plan import (
    LocalParty,
    LocalSettings,
    NamedTable,
    Plan,
    name_parties,
    vertical_manifest,
)
from vfl.runtime.pools import PoolHandle
from vfl.store.folder import RunFolder
from vfl.store.loading import scoring_job
from vfl.store.runs import party_folders
from vfl.tasks.requests import (
    CalibrateRequest,
    EvaluateRequest,
    ExplainRequest,
    PredictRequest,
    TrainRequest,
)

if TYPE_CHECKING:
    import shap


class Model(Fitted):
    """The base class of every algorithm's model, which trains it and uses it on new rows.

    A table is a DataFrame, a path or a URL. The methods that take tables share these arguments:

    active: The table of the party that has the label.
    passive: The partners' tables, as one table or a list. A dict also names the parties, as in
        `{"telco": telco}`, and so does a dict of one table for `active`.
    data: The one table or array to score with a model that clients trained. For a model that was
        trained with a job file, it is this party's table.
    job, name, identity: In place of `passive`, a job file whose other parties run elsewhere. This
        process is its active party or server, unless `name` says otherwise. Its private key is in
        `keys/` beside that file, unless `identity` names another place.
    shared: Any further keyword, such as `id`, `label` or `drop`, is a private setting for all
        parties. A column that it names is for whoever has it.
    settings: Single parties' own private settings, each as a dict or a file: `{"telco": {"id":
        "msisdn"}}`.
    keep_index: A result has the order and the index of your DataFrame. With False, its rows are
        numbered from 0.

    With a `job`, the class chooses the algorithm, and the parameters that you gave it go over the
    file's. The model remembers the job, the identity and machine settings such as `wait`, and a
    loaded model remembers the first two. This process listens only during a call, and parallel
    calls on one job file take turns.

    Without a `job`, a vertical model keeps its parties' processes between calls, so that the next
    call need not wait for Python to start. Every call still reads its tables anew. The processes
    end when the model is closed or collected, when a call fails, and when your program ends. At
    most three sets of them wait in one program.

    A pickle or a copy of a model has no processes. It holds the whole run folder if the model was
    fitted without `out`, and otherwise that folder's path.
    """

    _search: dict[str, Any] | None = None  # while `vfl.tune` fits this model
    _membership: Membership | None = None  # if it was fitted with a job file

    def __setstate__(self, state: dict[str, Any]) -> None:
        if side := state.pop("_side", None):  # in a pickle of release 0.2
            state["_membership"] = side.upgrade()
        super().__setstate__(state)

    def fit(
        self,
        *,
        active: Any = None,
        passive: Any = None,
        clients: Any = None,
        job: PathLike | None = None,
        name: str | None = None,
        validation: Any = None,
        settings: PartySettings = None,
        out: PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
        init_model: "Model | PathLike | None" = None,
        callbacks: Sequence[Any] | None = None,
        verbose: bool = True,
        **shared: Any,
    ) -> Self:
        """Train, with each party in its own process.

        clients: In place of `active` and `passive`, the tables of parties that hold different rows.
            A client may also be a pair of arrays `(x, y)`, where x has no missing value. Such
            clients, and those that train a model object, run as threads of this process.
        validation: Rows to validate on: the active party's table, a list in the parties' order, or
            a dict.
        out: The run folder. Without it the model lives in a temporary one, which `save` copies.
        resume, overwrite: Go on with the run in `out`, or replace it.
        init_model: A fitted `SecureBoost`, or its folder, to which `trees` more rounds are added.
            Its private settings carry over, and its scheme and key size are never weakened.
        callbacks: Objects that follow XGBoost's `TrainingCallback`, and can stop vertical
            SecureBoost. They run in this process, as does a function that was given as `objective`
            or `eval_metric`.
        verbose: False hides the progress, and turns warnings into Python's.
        """
        if resume and out is None:
            raise InputError("resume needs `out`, the folder of the interrupted run")
        scratch, run = _new_run(out)
        earlier = _run_of(init_model)
        request = TrainRequest(
            resume=bool(resume),
            overwrite=bool(overwrite),
            init_model=str(earlier) if earlier else None,
        )
        private = local_settings(shared, settings)
        stated = self._stated(self.get_params())
        others = named_tables(passive) + named_tables(clients)
        membership = _membership_in(job, name, active, others, private)
        parameters = self.get_params()
        functions = UserFunctions(parameters["objective"], parameters.get("eval_metric"), callbacks)
        hooks = functions.hooks
        with PythonDisplay(verbose) as progress, functions.training(progress):
            if membership is None:
                holders = name_parties(
                    active_table(active), named_tables(passive), named_tables(clients)
                )
                names = [party.name for party in holders]
                private.add_validation(named_tables(validation), names)
                self._check_callbacks(hooks, holders[0].role)
                self._fit_locally(request, stated, holders, private, run, progress, hooks)
            else:
                private.add_validation(named_tables(validation), [membership.name])
                agreed = membership.training_job(self.algorithm, stated, self._chosen, self._search)
                self._check_callbacks(hooks, agreed.role_of(membership.name))
                with membership.runner(
                    agreed, run, _table(active), private, progress, self._model_object(), hooks
                ) as runner:
                    runner.run(request)
                run = run / membership.name
        self._scratch = scratch
        self._membership = membership
        return self._attach(run)

    def predict(
        self,
        data: Any = None,
        *,
        active: Any = None,
        passive: Any = None,
        job: PathLike | None = None,
        keep_index: bool = True,
        settings: PartySettings = None,
        **shared: Any,
    ) -> pd.DataFrame:
        """Score new rows, and return the table that `vfl predict` would write.

        Ids keep the type that your DataFrame gave them, and labels that are whole numbers or
        booleans come back as such. A row that a partner lacks has missing values, unless a local
        model scores it.
        """
        table = _table(active) if data is None else data
        with self._runner(data, active, passive, job, settings, shared) as runner:
            predictions = runner.run(PredictRequest())
        if predictions is None:  # this is a passive party
            return pd.DataFrame()
        return indexed_like(table, predictions.frame, keep_index)

    def predict_proba(
        self,
        data: Any = None,
        *,
        active: Any = None,
        passive: Any = None,
        job: PathLike | None = None,
        settings: PartySettings = None,
        **shared: Any,
    ) -> np.ndarray:
        """Return probabilities of shape (rows, classes), in the order of `classes_`.

        A row without a score is NaN.
        """
        target = self._target()
        if not target.classes:
            raise InputError(f"a {target.objective} model has no probabilities: use predict")
        scores = self.predict(
            data, active=active, passive=passive, job=job, settings=settings, **shared
        )
        return self._probabilities(scores)

    def explain(
        self,
        data: Any = None,
        *,
        active: Any = None,
        passive: Any = None,
        job: PathLike | None = None,
        keep_index: bool = True,
        top: int | None = None,
        format: Literal["frame", "shap"] = "frame",
        settings: PartySettings = None,
        **shared: Any,
    ) -> "pd.DataFrame | shap.Explanation":
        """Divide each row's margin among `bias`, the active party's columns and the partners.

        The result starts with the id. With `top`, it has that many of each row's most adverse
        reasons in place of the parts.

        With `format="shap"` it is a `shap.Explanation`, in which each partner is one feature that
        has no value. That leaves out any row without a score, and its `instance_names` are the
        index of the others. A date is given as a year with a fraction.
        """
        if format not in ("frame", "shap"):
            raise InputError(f"format is 'frame' or 'shap', not {format!r}")
        as_shap = format == "shap"
        if as_shap and top is not None:
            raise InputError("`top` does not go with format='shap', whose plots take max_display")
        if as_shap:
            require_shap()
        request = build(ExplainRequest, {"top": top, "return_own_values": as_shap})
        table = _table(active) if data is None else data
        with self._runner(data, active, passive, job, settings, shared) as runner:
            predictions = runner.run(request)
        if predictions is None:  # this is a passive party
            return pd.DataFrame()
        reasons = indexed_like(table, predictions.frame, keep_index)
        if as_shap:
            return shap_explanation(reasons, predictions.own_values, self._target())
        return reasons

    def explain_codes(
        self,
        *,
        active: Any,
        passive: Any = None,
        job: PathLike | None = None,
        keep_index: bool = True,
        settings: PartySettings = None,
        **shared: Any,
    ) -> pd.DataFrame:
        """Divide the partners' parts of each margin among the `reason_codes` that they give."""
        with self._runner(None, active, passive, job, settings, shared) as runner:
            predictions = runner.run(ExplainRequest())
        if predictions is None or not predictions.has_codes:
            raise InputError("no partner gives reason codes: set its `reason_codes`")
        return indexed_like(_table(active), predictions.codes, keep_index)

    def evaluate(
        self,
        data: Any = None,
        *,
        active: Any = None,
        passive: Any = None,
        job: PathLike | None = None,
        by: str | None = None,
        groups: str | None = None,
        cutoff: float | None = None,
        against: "Model | PathLike | None" = None,
        max_drift: float | None = None,
        out: PathLike | None = None,
        settings: PartySettings = None,
        **shared: Any,
    ) -> Evaluation:
        """Measure how far new rows have moved from training and, with labels, the scores' quality.

        by: A column of up to 60 periods or segments, for each of which the figures are repeated.
        groups: A column whose groups are compared for fairness.
        cutoff: Approves the rows whose probability is at most this or, on a scorecard, those with
            at least this many points.
        against: Another model, or its folder, to compare with on the same rows.
        max_drift: The stability index past which something has moved. Default: 0.25.
        out: A folder for the report. Without it, nothing is written.

        If the table has labels, rows that trained or calibrated a model are left out, unless
        `keep_training_rows=True`. The result has these members:

        moved: A line for each score, partner or column that has moved.
        facts: The figures that `vfl evaluate` prints, such as `facts["score psi"]`.
        table: `table(name)` returns a DataFrame, which is empty if the review has no such table.
            The names include `drift`, `periods`, `metrics`, `gains`, `comparison`, `groups`,
            `disparities` and `swaps`.
        report: The path of the page, if one was written.
        """
        fields: dict[str, Any] = {"by": by, "against": _run_of(against), "out": out}
        fields |= {"groups": groups, "cutoff": cutoff}
        if max_drift is not None:
            fields["max_drift"] = max_drift
        request = build(EvaluateRequest, fields)
        with self._runner(data, active, passive, job, settings, shared) as runner:
            return runner.run(request)

    def calibrate(
        self,
        data: Any = None,
        *,
        active: Any = None,
        passive: Any = None,
        job: PathLike | None = None,
        method: Method | None = None,
        target_rate: float | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        settings: PartySettings = None,
        **shared: Any,
    ) -> Self:
        """Return a new model, whose probabilities match these rows' labels or `target_rate`.

        The model must be binary, and this one stays as it is.

        method: "platt" fits a line through the log-odds, and "isotonic" a rising curve. The default
            is "platt", unless `target_rate` stands alone. Rows that trained the model are left out,
            unless `keep_training_rows=True`.
        target_rate: The mean probability to give these rows. It needs no labels.
        out, overwrite: The new run folder, and whether to replace a run there. Without `out`, the
            folder is a temporary one.
        """
        scratch, new_run = _new_run(out)
        request = build(
            CalibrateRequest,
            {"method": method, "target_rate": target_rate, "out": new_run, "overwrite": overwrite},
        )
        name = shared.get("name")
        with self._runner(data, active, passive, job, settings, shared) as runner:
            runner.run(request)
        calibrated = self.__sklearn_clone__()
        calibrated._scratch = scratch
        if isinstance(runner, PartyRunner):
            private = local_settings(shared, settings)
            calibrated._membership = self._scoring_membership(job, name, active, passive, private)
            new_run = new_run / runner.party.name
        return calibrated._attach(new_run)

    def close(self) -> None:
        """End the parties' processes, which wait between calls. A later call starts them again.

        Leaving a `with` block on the model does the same.
        """
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _pool(self) -> PoolHandle:
        return PoolHandle()

    def _check_callbacks(self, hooks: Hooks, role: str) -> None:
        if hooks.plan.callbacks and (self.algorithm, role) != ("secureboost", "active"):
            raise InputError("callbacks are for the active party of vertical SecureBoost")

    def _fit_locally(
        self,
        request: TrainRequest,
        stated: dict[str, Any],
        holders: list[LocalParty],
        settings: LocalSettings,
        run: Path,
        progress: Progress,
        hooks: Hooks,
    ) -> None:
        """Train with every party on this machine: in processes or, if that cannot be, threads."""
        horizontal = holders[0].role == "client"
        tables = [party.data for party in holders]
        model_object = self._model_object()
        if model_object is None and not any(isinstance(table, tuple) for table in tables):
            plan = Plan.for_training(self.algorithm, stated, holders, run, self._search)
            # Clients have no part in scoring, so their processes need not stay.
            with nullcontext() if horizontal else self._pool.borrow() as pool:
                LocalRunner(plan, settings, progress, pool=pool, hooks=hooks).run(request)
        elif settings.by_party or request.resume or request.init_model:
            raise InputError(
                "arrays and model objects train in this process, which has no "
                "`settings`, `validation`, `resume` or `init_model`"
            )
        else:
            algorithm = find_algorithm(self.algorithm, horizontal)
            saving.simulate_into(
                run, algorithm, stated, tables, settings.shared, model_object, request.overwrite
            )

    @contextmanager
    def _runner(
        self,
        data: Any,
        active: Any,
        passive: Any,
        job: PathLike | None,
        settings: PartySettings,
        shared: dict[str, Any],
    ) -> Iterator[Runner]:
        """Open a runner of this model on new rows: all parties here, or one organisation's side."""
        folder = self._folder()
        progress = PythonDisplay(False)
        if data is not None and active is None and _is_one_partys_share(folder, job):
            active = data
        elif data is not None:
            if not (active is passive is job is settings is None):
                raise InputError("give either `data`, or `active` with `passive` or a `job`")
            plan = Plan.for_horizontal_model(folder.path, data)
            private = local_settings(shared, None)
            yield LocalRunner(plan, private, progress, model_object=self._model_object())
            return
        run = folder.path.parent
        name = shared.pop("name", None)
        private = local_settings(shared, settings)
        if membership := self._scoring_membership(job, name, active, passive, private):
            agreed = scoring_job(membership.job_file, folder.manifest())
            with membership.runner(agreed, run, _table(active), private, progress) as runner:
                yield runner
            return
        vertical_manifest(run)  # refuses a horizontal model, which takes `data`
        if passive is None and len(party_folders(run)) == 1:
            raise InputError("this is one party's share of the model: give a `job` and `identity`")
        plan = Plan.for_vertical_model(run, active_table(active), named_tables(passive))
        with self._pool.borrow() as pool:
            yield LocalRunner(plan, private, progress, pool=pool)

    def _scoring_membership(
        self,
        job: PathLike | None,
        name: str | None,
        active: Any,
        passive: Any,
        settings: LocalSettings,
    ) -> Membership | None:
        """Return the place in the call's `job` or else, without `passive`, in that of training."""
        if job is not None:
            name = name or self._folder().manifest().name
        membership = _membership_in(job, name, active, named_tables(passive), settings)
        if membership is None and passive is None:
            return self._membership or Membership.of_run(self._folder())
        return membership

    def _probabilities(self, scores: pd.DataFrame) -> np.ndarray:
        """Return the probabilities in the results of `predict`, of shape (rows, classes)."""
        target = self._target()
        if target.objective == "binary":
            return np.column_stack([1 - scores["probability"], scores["probability"]])
        return scores[[f"probability_{label}" for label in target.classes]].to_numpy(copy=True)

    def _model_object(self) -> Any:
        """Return the parameter `model` if it is an object, and not a built-in model's name."""
        model = getattr(self, "model", None)
        return None if isinstance(model, str) else model


def _new_run(out: PathLike | None) -> tuple[tempfile.TemporaryDirectory | None, Path]:
    """Return the temporary folder, if `out` makes one necessary, and the new run's path."""
    if out is not None:
        return None, Path(out).absolute()
    scratch = tempfile.TemporaryDirectory(prefix="vfl-")
    return scratch, Path(scratch.name).absolute()


def _run_of(model: Model | PathLike | None) -> Path | None:
    if isinstance(model, Model):
        return model._folder().path.parent
    return Path(model) if model else None


def _is_one_partys_share(folder: RunFolder, job: PathLike | None) -> bool:
    """Whether the model is a vertical one whose partners a job file names."""
    manifest = folder.manifest()
    return not manifest.horizontal and (job is not None or manifest.job is not None)


def _table(active: Any) -> Any:
    named = active_table(active)
    return None if named is None else named[1]


def _membership_in(
    job: PathLike | None,
    name: str | None,
    active: Any,
    others: list[NamedTable],
    settings: LocalSettings,
) -> Membership | None:
    if job is None:
        if name is not None:
            raise InputError("`name` goes with a `job`")
        return None
    if others:
        raise InputError("with a `job`, the other parties read their own tables: give only yours")
    name_of_table, _ = active_table(active) or (None, None)
    return Membership.of(job, name or name_of_table, settings)
