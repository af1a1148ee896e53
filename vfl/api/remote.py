"""A model's place in a job whose other parties run elsewhere, as under `vfl party`."""

import hashlib
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from parties.core.context import Progress
from parties.core.hooks import NO_HOOKS, Hooks
from protocol.errors import InputError
from vfl import system
from vfl.config.algorithms import users_of
from vfl.config.fields import underscored
from vfl.config.file import Job, read_job_file
from vfl.config.settings import Machine, Settings
from vfl.runtime.party import PartyRunner
from vfl.runtime.plan import LocalSettings
from vfl.session.party import Host
from vfl.store.folder import RunFolder
from vfl.store.locks import locked


@dataclass(frozen=True)
class Membership:
    """One organisation's place in a job file, which a model remembers for later calls."""

    job_file: Path
    name: str
    remembered: dict[str, Any]  # the identity, and the settings of the machine

    @classmethod
    def of(
        cls, job_file: str | os.PathLike[str], name: str | None, settings: LocalSettings
    ) -> Self:
        """Take the place of the party `name` or, without one, of the active party or the server."""
        members = read_job_file(job_file).parties
        leaders = (party for party in members if members[party].role in ("active", "server"))
        name = name or next(leaders, "")
        stated = _own_settings(settings, name)
        remembered = {key: stated[key] for key in stated if key in Machine.__struct_fields__}
        if identity := Settings(stated).identity:
            remembered["identity"] = os.path.abspath(identity)
        return cls(Path(job_file).absolute(), name, remembered)

    @classmethod
    def of_run(cls, folder: RunFolder) -> Self | None:
        """Take the place in which the vertical model in `folder` was trained, if it had a job."""
        manifest = folder.manifest()
        if manifest.job is None or manifest.horizontal:
            return None
        job_file, identity = manifest.job.find(folder.path)
        return cls(job_file, manifest.name, {"identity": identity} if identity else {})

    def training_job(
        self,
        algorithm: str,
        stated: Mapping[str, Any],
        chosen: Collection[str],
        search: dict[str, Any] | None = None,
    ) -> Job:
        """Build the job that trains a model with the `stated` parameters.

        The file's parameters fill in for those that the model's user has not `chosen`.
        """
        file = read_job_file(self.job_file)
        from_file = {
            name: value
            for name, value in underscored(file.parameters).items()
            if name not in chosen and (file.algorithm == algorithm or algorithm in users_of(name))
        }
        if search is not None:
            file = replace(file, search=underscored(file.search or {}) | search)
        file = replace(file, algorithm=algorithm, parameters={**from_file, **stated})
        return Job.from_file(file, self.job_file)

    @contextmanager
    def runner(
        self,
        job: Job,
        run: Path,
        table: Any,
        settings: LocalSettings,
        progress: Progress,
        model_object: Any = None,
        hooks: Hooks = NO_HOOKS,
    ) -> Iterator[PartyRunner]:
        """Open a runner of this party's side of `job`, with its `table` and the run folder."""
        stated = self.remembered | _own_settings(settings, self.name) | {"out": run}
        if table is not None:
            stated["data"] = table
        host = Host()
        host.hooks = hooks
        runner = PartyRunner(
            job, self.name, Settings(stated), progress, host=host, model_object=model_object
        )
        with _address_lock(job) if self.name == job.coordinator else nullcontext():
            yield runner


class Side:
    """The stored form of a `Membership` in the pickles of release 0.2, which name this class."""

    job_file: Path
    name: str
    lasting: dict[str, Any]

    def upgrade(self) -> Membership:
        return Membership(self.job_file, self.name, self.lasting)


@contextmanager
def _address_lock(job: Job) -> Iterator[None]:
    """Make parallel calls, as in a search, take turns at the coordinator's one address.

    Each call has its own run folder, and the job file and the keys may be read-only. So the lock
    file lies among the temporary files, under a name that follows from the user and the address.
    """
    member = job.parties[job.coordinator]
    digest = hashlib.sha256(str(member.listen or member.address).encode()).hexdigest()
    path = Path(tempfile.gettempdir(), f"vfl-{system.current_user()}-{digest[:16]}.lock")
    with locked(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _own_settings(settings: LocalSettings, name: str) -> dict[str, Any]:
    if others := settings.by_party.keys() - {name}:
        raise InputError(
            f"with a `job`, this process is only {name}, so {min(others)} sets its own"
        )
    return settings.by_party.get(name, {}) | settings.shared
