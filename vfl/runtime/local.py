"""The runner of every party on this machine, which the manual calls the launcher.

It writes a job with throwaway certificates, and starts a child process for each party. The parties
then talk over real connections, just as they do across organisations. The launcher opens no table,
and loads neither pandas, numba nor gRPC.
"""

import os
import socket
import tempfile
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from parties.core.context import Progress
from parties.core.hooks import NO_HOOKS, Hooks
from protocol.compute.workers import core_count
from protocol.errors import InputError
from protocol.text import Option
from protocol.transport.certificates import Identity
from vfl.config.algorithms import parameters_for
from vfl.config.file import Job, JobFile, Member
from vfl.config.settings import Settings
from vfl.console.failures import advising_resume
from vfl.reports.outputs import check_output_folder, refuse_input
from vfl.runtime import pipe
from vfl.runtime.party import PartyRunner
from vfl.runtime.plan import LocalParty, LocalSettings, Plan
from vfl.runtime.processes import ProcessPool, run_service
from vfl.session.machine import library_threads
from vfl.store.folder import RunFolder
from vfl.store.runs import locked_run, party_folders, refuse_existing
from vfl.tasks.inheriting import INHERITED
from vfl.tasks.requests import (
    CalibrateRequest,
    EvaluateRequest,
    Figures,
    PredictRequest,
    Request,
    ServeRequest,
    TrainRequest,
)

R = TypeVar("R")

# And one more for each party. On a busy machine, or under a virus scanner, a party may take long to
# import its libraries. Nobody waits for one that has died, because the launcher notices that.
_CONNECT_SECONDS = 120
# Whoever runs every party can consent for all of them.
_LINEAR_CONSENTS = ("allow_exact", "allow_correlation", "allow_weight", "allow_single_column")
_SCORING_CONSENTS = ("allow_explain", "allow_drift")


class LocalRunner:
    """A runner of requests with all the parties of `plan` on this machine.

    The processes of a `pool` stay up for later requests. Without one, each request has its own.
    `model_object` is for a finished horizontal model that the user supplied as an object.
    `hooks` are the user's functions, which run in this process when the active party calls them.
    """

    def __init__(
        self,
        plan: Plan,
        settings: LocalSettings,
        progress: Progress,
        *,
        pool: ProcessPool | None = None,
        model_object: Any = None,
        hooks: Hooks = NO_HOOKS,
    ) -> None:
        settings.check([party.name for party in plan.parties])
        settings.check_queries(plan.parties)
        self.plan = plan
        self.settings = settings
        self._progress = progress
        self._pool = pool
        self._model_object = model_object
        self._hooks = hooks

    def run(self, request: Request[R]) -> R:
        """Have every party carry out `request`, and return the coordinator's result.

        A request needs a case here only if the launcher must guard files that parties share.
        """
        result: Any
        match request:
            case TrainRequest():
                result = self._train(request)
            case PredictRequest(out=str(out)):
                self._refuse_to_replace_input(Path(out))
                result = self._run_parties(request)
            case EvaluateRequest(out=str(out)):
                result = self._evaluate(request, Path(out))
            case CalibrateRequest():
                result = self._calibrate(request)
            case _:
                result = self._run_parties(request)
        return result

    def _run_parties(self, request: Request[R]) -> R:
        if self.plan.whole_model is not None:
            return self._run_in_this_process(request, self.plan.whole_model)
        self._finish_commits()
        return self._run_processes(request, self._start_messages(request))

    def _run_processes(self, request: Request[R], starts: list[pipe.Start]) -> R:
        if isinstance(request, ServeRequest):
            done = run_service(starts, self._progress)
        else:
            with nullcontext(self._pool) if self._pool else ProcessPool() as pool:
                done = pool.run(starts, self._progress, hooks=self._hooks)
        return pipe.decode(done.result, request.result_type())

    def _run_in_this_process(self, request: Request[R], folder: RunFolder) -> R:
        """Run as the holder of a horizontal model, which has no partner to start."""
        (party,) = self.plan.parties
        manifest = folder.manifest()
        members = {name: Member(role, certificate="") for name, role in manifest.roles.items()}
        parameters = parameters_for(manifest.definition, manifest.parameters)
        job = Job(manifest.definition, parameters, members, trusted={})
        own_settings = self.settings.by_party.get(party.name, {})
        settings = Settings(self.settings.shared | own_settings | {"data": party.data})
        runner = PartyRunner(
            job,
            party.name,
            settings,
            self._progress,
            folder=folder,
            model_object=self._model_object,
        )
        with library_threads(settings.threads):
            return runner.run(request)

    # What the launcher does around the parties' work.

    def _train(self, request: TrainRequest) -> Any:
        """Train under the run's lock. With --overwrite, remove the folders of former parties."""
        run = self.plan.run
        starts = self._start_messages(request)  # refuses a wrong job before any folder is made
        with locked_run(run):
            folders = party_folders(run)
            former = [folder for folder in folders if folder.path.name not in self.plan.roles]
            if not request.overwrite:
                for folder in former if request.resume else folders:
                    refuse_existing(folder)
            with advising_resume():
                summary = self._run_processes(request, starts)
            if request.overwrite:
                for folder in former:
                    with folder.locked():
                        folder.remove()
        return summary

    def _evaluate(self, request: EvaluateRequest, out: Path) -> Any:
        """Replace no party's earlier evaluation until every party has written its new one."""
        from vfl.reports.evaluation.files import publish_evaluations

        with tempfile.TemporaryDirectory(prefix="vfl-") as staging:
            evaluation = self._run_parties(replace(request, staging=staging))
            publish_evaluations(Path(staging), out)
        return evaluation

    def _calibrate(self, request: CalibrateRequest) -> Figures:
        """Calibrate every party's folder into a new run, under that run's lock."""
        out = Path(request.out)
        check_output_folder(out, {})
        is_new = not out.exists()
        try:
            with locked_run(out):
                for folder in party_folders(out):
                    if folder.path.name not in self.plan.roles and folder.has_model():
                        raise InputError(
                            "{} holds other parties' model: choose another {}", out, Option("out")
                        )
                return self._run_parties(replace(request, with_clients=True))
        finally:
            if is_new:
                with suppress(OSError):  # it is empty only after a refusal
                    out.rmdir()

    def _refuse_to_replace_input(self, out: Path) -> None:
        tables = [party.data for party in self.plan.parties]
        run_files = [file for folder in party_folders(self.plan.run) for file in folder.own_files()]
        refuse_input(out, tables + run_files)

    def _finish_commits(self) -> None:
        """Put in place any share that was left staged when training was stopped at its very end."""
        if self.plan.run_id is None:
            return
        for folder in party_folders(self.plan.run):
            if folder.awaits_commit(self.plan.run_id):
                with folder.locked():
                    folder.commit()

    # What each child process is sent.

    def _start_messages(self, request: Request[Any]) -> list[pipe.Start]:
        """Build the message that starts each party, with the coordinator's first."""
        plan = self.plan
        identities = {name: Identity.create(name) for name in plan.roles}
        job = _job(plan, identities)
        defaults = self._default_settings(job)
        starts = []
        for party in plan.parties:
            settings = defaults | self.settings.of_party(party) | {"out": str(plan.run)}
            frames = {}
            for name in ("data", "validation"):
                if _is_frame(settings.get(name)):
                    frames[name] = settings.pop(name)
            start = pipe.Start(
                job=job.to_file(omit=job.unstated & INHERITED),
                name=party.name,
                key=identities[party.name].key,
                task=request.task,
                request=pipe.encode(_request_for(party, request)),
                settings=settings,
                frames=pipe.encode(frames),
                optional_columns=self.settings.optional_columns(party.name),
                hooks=(self._hooks if party.role == "active" else NO_HOOKS).plan,
            )
            starts.append(start)
        return starts

    def _default_settings(self, job: Job) -> dict[str, Any]:
        count = len(self.plan.parties)
        # On one machine a link breaks only when a process dies, and nobody would start it again.
        defaults: dict[str, Any] = {"wait": _CONNECT_SECONDS + count, "reconnect": 0}
        if self.plan.run_id is not None:
            defaults |= dict.fromkeys(_SCORING_CONSENTS, True)
        elif job.algorithm.scorecards:
            defaults |= dict.fromkeys(_LINEAR_CONSENTS, True)
        if job.horizontal:  # clients compute at the same time, whereas vertical parties take turns
            defaults["threads"] = max(core_count() // (count - 1), 1)
        return defaults


def _job(plan: Plan, identities: dict[str, Identity]) -> Job:
    listeners = [name for name, role in plan.roles.items() if role not in ("passive", "client")]
    addresses = _free_addresses(listeners)
    members = {
        name: Member(role, identities[name].certificate.pem.decode(), addresses.get(name))
        for name, role in plan.roles.items()
    }
    file = JobFile(
        algorithm=plan.algorithm,
        parameters=dict(plan.parameters),
        search=plan.search,
        parties=members,
    )
    return Job.from_file(file)


def _request_for(party: LocalParty, request: Request[Any]) -> Request[Any]:
    """Return `request` as `party` gets it: only the active party has HTTP options."""
    if isinstance(request, ServeRequest) and party.role != "active":
        return ServeRequest()
    return request


def _is_frame(table: object) -> bool:
    if isinstance(table, str | os.PathLike | None):
        return False
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        raise InputError(f"a table is a path, a URL or a DataFrame, not a {type(table).__name__}")
    return True


def _free_addresses(names: list[str]) -> dict[str, str]:
    """Find a free loopback port for each name. All are held at once, so that they differ."""
    addresses = {}
    with ExitStack() as sockets:
        for name in names:
            probe = sockets.enter_context(socket.socket())
            probe.bind(("127.0.0.1", 0))
            addresses[name] = f"127.0.0.1:{probe.getsockname()[1]}"
    return addresses
