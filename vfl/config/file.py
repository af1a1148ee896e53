"""The job, which holds what every party may know, and the job file that describes one."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from parties.algorithm import Algorithm
from parties.core.context import Role, talks_to
from parties.core.exclusion import check_exclusions
from parties.core.parameters import Parameters
from parties.tuning.search import Search
from protocol.errors import InputError, text_of
from protocol.messages.base import PartyName
from protocol.transport.address import host_of
from protocol.transport.certificates import Certificate, Pins
from vfl import system
from vfl.config.algorithms import find_algorithm, parameters_for
from vfl.config.fields import read_toml, underscored
from vfl.config.pins import PinEntry, parse_pins, read_pins
from vfl.config.search import plan_search

JOB_VERSION = 1
KEYS = "keys"  # the folder beside a job file that holds identities, unless the user names another
# Of two parties, the one whose role ranks higher listens and the other dials.
_RANK: dict[Role, int] = {"arbiter": 2, "active": 1, "server": 1, "passive": 0, "client": 0}


class Member(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One party's entry in a job file."""

    role: Role
    certificate: PinEntry  # in PEM; a job file may give paths instead
    address: str | None = None  # what the others dial
    listen: str | None = None  # what it binds, if that differs, as behind a port forward


class JobFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The content of a job file, before it is checked. `Job.from_file` checks it."""

    version: int = JOB_VERSION
    algorithm: str = "secureboost"
    parameters: dict[str, Any] = {}
    search: dict[str, Any] | None = None
    parties: dict[str, Member]


@dataclass(frozen=True)
class Job:
    """A checked job: its algorithm, its parameters and its parties, with their pinned certificates.

    It is read from a job file, or built by the launcher when all parties run on one machine.
    """

    algorithm: Algorithm[Any]
    parameters: Parameters
    parties: dict[str, Member]
    trusted: dict[str, Pins]  # every certificate that is listed for each party
    search: Search | None = None  # if set, training runs this hyperparameter search
    unstated: frozenset[str] = frozenset()  # the parameters that were left at their defaults
    path: Path | None = None  # the job file, if there is one

    @classmethod
    def from_file(cls, file: JobFile, path: Path | None = None) -> "Job":
        """Check a job file's parties and parameters, and return the job that it describes."""
        check_names(file.parties)
        roles = Counter(member.role for member in file.parties.values())
        algorithm = find_algorithm(file.algorithm, bool(roles["server"] or roles["client"]))
        values = underscored(file.parameters)
        if algorithm.arbiter:  # whether the file lists an arbiter settles this parameter
            values.setdefault("arbiter", bool(roles["arbiter"]))
        check_roles(algorithm, roles, algorithm.has_arbiter(values))
        for name, member in file.parties.items():
            _check_addresses(name, member)
        pins = _pins_of(file)
        parameters = parameters_for(algorithm, values)
        data_parties = [name for name, member in file.parties.items() if member.role != "arbiter"]
        check_exclusions(algorithm.excluded(parameters), data_parties)
        search = None if file.search is None else plan_search(algorithm, parameters, file.search)
        unstated = frozenset(parameters.__struct_fields__).difference(values)
        return cls(algorithm, parameters, file.parties, pins, search, unstated, path)

    def to_file(self, omit: Collection[str] = ()) -> JobFile:
        """Return the job as a file that states every parameter except those in `omit`."""
        parameters = msgspec.to_builtins(self.parameters)
        return JobFile(
            algorithm=self.algorithm.name,
            parameters={name: value for name, value in parameters.items() if name not in omit},
            search=msgspec.to_builtins(self.search.settings) if self.search else None,
            parties=self.parties,
        )

    def with_parameters(self, **changes: Any) -> "Job":
        """Return a copy in which the job, and every trial of its search, has these parameters."""
        search = self.search
        if search is not None:
            trials = [msgspec.structs.replace(trial, **changes) for trial in search.trials]
            search = replace(search, trials=trials)
        parameters = msgspec.structs.replace(self.parameters, **changes)
        return replace(self, parameters=parameters, search=search)

    def with_current_pins(self) -> "Job":
        """Return a copy with the certificates that the job file lists by now."""
        if self.path is None:
            return self
        file = read_job_file(self.path)
        with _naming_file_in_errors(self.path):
            if file.parties.keys() != self.parties.keys():
                raise InputError("a change of parties needs a restart")
            return replace(self, trusted=_pins_of(file))

    def fits(self) -> list[Parameters]:
        """Return the parameters of every model that training may fit."""
        return self.search.fits() if self.search else [self.parameters]

    @property
    def pins(self) -> dict[str, Certificate]:
        """The certificate that each party is expected to show: the first that is valid."""
        return {
            name: min(listed, key=lambda pin: bool(pin.lapse))
            for name, listed in self.trusted.items()
        }

    @property
    def roles(self) -> dict[str, Role]:
        return {name: member.role for name, member in self.parties.items()}

    @property
    def horizontal(self) -> bool:
        return "server" in self.roles.values()

    @property
    def coordinator(self) -> str:
        """The name of the active party or the server, which has a link to every other party."""
        return next(name for name, role in self.roles.items() if role in ("active", "server"))

    def role_of(self, name: str) -> Role:
        if name not in self.parties:
            raise InputError(f"the job has no party {name!r}, only {', '.join(self.parties)}")
        return self.parties[name].role

    def peers_of(self, name: str) -> list[str]:
        return [peer for peer, role in self.roles.items() if talks_to(self.role_of(name), role)]

    def dials(self, name: str, peer: str) -> bool:
        """Whether the party `name` opens the connection to `peer`, which then listens."""
        return _RANK[self.role_of(name)] < _RANK[self.role_of(peer)]

    def terms(self) -> dict[str, Any]:
        """Return what the parties must agree on. Addresses may differ, as with a tunnel."""
        parties = {
            f"party {number}": f"{name} ({role})"
            for number, (name, role) in enumerate(self.roles.items(), 1)
        }
        parameters = msgspec.to_builtins(self.parameters, order="deterministic")
        search = {"search": self.to_file().search} if self.search else {}
        return {"algorithm": self.algorithm.name, **parties, **search, **parameters}


def load_job(
    path: str | os.PathLike[str],
    parameters: Mapping[str, Any] | None = None,
    search: Mapping[str, Any] | None = None,
) -> Job:
    """Read and check a job file. `parameters` and `search` override the file's values."""
    file = read_job_file(path)
    with _naming_file_in_errors(path):
        job = Job.from_file(file, Path(path))
    if not parameters and search is None:
        return job
    parameters = {**underscored(file.parameters), **(parameters or {})}
    search = file.search if search is None else {**underscored(file.search or {}), **search}
    file = msgspec.structs.replace(file, parameters=parameters, search=search)
    return Job.from_file(file, Path(path))


def read_job_file(path: str | os.PathLike[str]) -> JobFile:
    """Parse a job file, and replace the paths of certificates with their content."""
    path = Path(path)
    content = read_toml(path, "job file")
    with _naming_file_in_errors(path):
        if content.get("version") != JOB_VERSION:
            raise InputError(f"this release reads job files that say `version = {JOB_VERSION}`")
        file = msgspec.convert(content, JobFile)
        parties = {
            name: msgspec.structs.replace(
                member, certificate=read_pins(name, member.certificate, path.parent)
            )
            for name, member in file.parties.items()
        }
        return msgspec.structs.replace(file, parties=parties)


def check_names(names: Iterable[str]) -> None:
    """Refuse invalid or repeated party names.

    A name is also a folder's name, and file systems may ignore case, so names must differ by more
    than case.
    """
    seen = set()
    for name in names:
        try:
            msgspec.convert(name, PartyName)
        except msgspec.ValidationError:
            raise InputError(
                f"{name!r} cannot name a party: use up to 64 letters, digits, '_', '-' and '.'"
            ) from None
        if system.is_reserved_name(name):
            raise InputError(f"{name!r} cannot name a party, because Windows reserves it")
        if name.casefold() in seen:
            raise InputError(f"two parties are named {name}")
        seen.add(name.casefold())


def check_roles(algorithm: Algorithm[Any], roles: Counter[Role], has_arbiter: bool) -> None:
    """Raise `InputError` unless the counts of the roles are those that the algorithm needs."""
    if algorithm.horizontal:
        needs = "one server and at least two clients"
        is_valid = roles["client"] >= 2 and roles == Counter(server=1, client=roles["client"])
    else:
        arbiter = ", one arbiter" if has_arbiter else ""
        needs = f"one active party{arbiter} and at least one passive party"
        expected = Counter(active=1, passive=max(roles["passive"], 1), arbiter=int(has_arbiter))
        is_valid = roles == expected
    if not is_valid:
        actual = ", ".join(f"{count} {role}" for role, count in roles.items()) or "none"
        raise InputError(f"{algorithm.name} needs {needs}, but the parties are: {actual}")


@contextmanager
def _naming_file_in_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (InputError, msgspec.ValidationError) as error:
        raise InputError("job file {}: {}", Path(path), text_of(error)) from None


def _pins_of(file: JobFile) -> dict[str, Pins]:
    pins = {name: parse_pins(name, member.certificate) for name, member in file.parties.items()}
    hosts = [host for listed in pins.values() for host in {pin.host for pin in listed}]
    if len(set(hosts)) < len(hosts):
        raise InputError("two parties have the same certificate; each needs its own")
    return pins


def _check_addresses(name: str, member: Member) -> None:
    listens = _RANK[member.role] > 0
    if listens and member.address is None:
        raise InputError(f'{name} listens, so it needs an address, such as "10.0.0.1:7000"')
    if not listens and (member.address or member.listen):
        raise InputError(f"{name} only dials out, so it has no address")
    for address in (member.address, member.listen):
        if address is not None:
            host_of(address)
