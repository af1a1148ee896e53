"""An agent's policy file, which lists its tables and the grants of its partners."""

import datetime
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta

from parties.core.limits import STANDING_DEFAULTS, Limits, SchemeName
from protocol.errors import InputError, text_of
from protocol.transport.address import host_of
from protocol.transport.certificates import Certificate, Pins
from vfl.config.algorithms import ALGORITHMS, algorithm_names
from vfl.config.fields import build, checked, read_toml, refuse_unknown, underscored
from vfl.config.file import check_names
from vfl.config.grant import BUDGETS, DEFAULT_QUOTAS, Budget, Contact, Grant, Quota, Range
from vfl.config.pins import PinEntry, parse_pins, read_pins
from vfl.config.settings import resolved_settings
from vfl.tables.locations import is_database, is_readable, shown

POLICY_VERSION = 1
_AGENT_SETTINGS = ("identity", "out", "alignments", "reconnect")  # settings that no table has
_TASK_OF_COMMAND = {"tune": "train", "calibrate": "predict"}  # as a partner sees them
_Names = Annotated[tuple[str, ...], Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=0, lt=2**53)]
S = TypeVar("S", bound=msgspec.Struct)


class _PolicyFile(msgspec.Struct, kw_only=True):
    version: int
    name: str
    identity: str
    out: str = "runs"
    metrics: str | None = None
    tables: dict[str, dict[str, Any]] = {}
    grants: list[dict[str, Any]] = []


class _ArbiterEntry(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    certificate: PinEntry
    address: str


class _PerMonth(msgspec.Struct, forbid_unknown_fields=True):
    per_month: _Count


class _GrantEntry(msgspec.Struct, kw_only=True):
    partner: str
    certificate: PinEntry
    address: str | _Names
    arbiter: _ArbiterEntry | None = None
    table: str
    tasks: _Names
    algorithms: _Names
    schemes: Annotated[tuple[SchemeName, ...], Meta(min_length=1)] = get_args(SchemeName)
    parameters: dict[str, Any] = {}
    expires: Any = None
    max_runs: Any = None
    max_trees: Any = None
    max_scored: Any = None
    max_lookups: Any = None
    max_epsilon: Annotated[float, Meta(gt=0, le=1e9)] | None = None  # privacy is never renewed
    free_repeats: Annotated[int, Meta(ge=0)] = 10


class _BadCertificate(InputError):
    """The error for a certificate that cannot be used, which disables only its own grant.

    A certificate may expire while the policy stays the same, and that must not stop other partners.
    """


@dataclass(frozen=True)
class Policy:
    """A checked policy: the agent's identity, its output folder and its grants."""

    name: str
    identity: Path
    certificate: Certificate
    out: Path
    grants: tuple[Grant, ...]
    problems: tuple[str, ...]  # messages about faults that keep some grant from working
    metrics: str | None = None  # the address of /health and /metrics

    @property
    def contacts(self) -> list[Contact]:
        return list(dict.fromkeys(contact for grant in self.grants for contact in grant.contacts))

    def pins_at(self, contact: Contact) -> Pins:
        """Return the certificates that any grant lists for the partner at `contact`."""
        grants = [grant for grant in self.grants if contact in grant.contacts]
        return tuple(dict.fromkeys(pin for grant in grants for pin in grant.pins[contact.name]))


def load_policy(path: Path, tasks: Collection[str]) -> Policy:
    """Read and check a policy file, in which paths are relative to the file.

    `tasks` are the tasks that a grant may name.
    """
    content = read_toml(path, "policy file")
    folder = path.parent
    with _prefixing_errors(f"policy file {path}"):
        if content.get("version") != POLICY_VERSION:
            raise InputError(f"this release reads policies that say `version = {POLICY_VERSION}`")
        file = _convert(content, _PolicyFile, "a key of a policy")
        check_names([file.name])
        if file.metrics is not None:
            with _prefixing_errors("metrics"):
                host_of(file.metrics)
        identity = folder / os.path.expanduser(file.identity)
        key = identity / f"{file.name}.key" if identity.is_dir() else identity
        (certificate,) = _pins(file.name, str(key.with_suffix(".crt")), Path())
        tables = {}
        grants = []
        problems = []
        for name, entry in file.tables.items():
            with _prefixing_errors(f"table {name}"):
                tables[name] = _table(entry, folder)
            if not is_readable(data := tables[name]["data"]):
                problems.append(f"table {name}: cannot read {shown(data)}")
        for number, entry in enumerate(file.grants, 1):
            with _prefixing_errors(f"grant {number}"):
                try:
                    grants.append(_grant(underscored(entry), tables, tasks, folder))
                except _BadCertificate as error:
                    problems.append(f"grant {number} is left out: {error}")
        check_names([file.name, *dict.fromkeys(grant.partner for grant in grants)])
    out = folder / os.path.expanduser(file.out)
    return Policy(
        file.name, identity, certificate, out, tuple(grants), tuple(problems), file.metrics
    )


@contextmanager
def _prefixing_errors(place: str) -> Iterator[None]:
    try:
        yield
    except (InputError, msgspec.ValidationError) as error:
        raise InputError("{}: {}", place, text_of(error)) from None


def _convert(
    values: Mapping[str, Any], kind: type[S], what: str, extra_keys: Collection[str] = ()
) -> S:
    refuse_unknown(values, [*kind.__struct_fields__, *extra_keys], what)
    return msgspec.convert(values, kind)


def _table(entry: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    misplaced = underscored(entry).keys() & _AGENT_SETTINGS
    if misplaced:
        raise InputError(f"{min(misplaced)} is not a setting of a table")
    if not isinstance(entry.get("data"), str):
        raise InputError('it needs a file or a URL, such as data = "customers.csv"')
    settings = resolved_settings(entry, folder)
    if is_database(settings["data"]) and not settings.get("query"):
        raise InputError('a database needs a query, such as query = "SELECT * FROM customers"')
    return settings


def _grant(
    values: Mapping[str, Any], tables: Mapping[str, Any], tasks: Collection[str], folder: Path
) -> Grant:
    entry = _convert(values, _GrantEntry, "a key of a grant", Limits.__struct_fields__)
    refuse_unknown([entry.table], tables, "a table of this policy")
    refuse_unknown(entry.tasks, [*tasks, *_TASK_OF_COMMAND], f"a task ({', '.join(tasks)})")
    refuse_unknown(entry.algorithms, algorithm_names(), "an algorithm")
    rules = _rules(underscored(entry.parameters), entry.algorithms)
    expires = _expiry_time(entry.expires)
    settings = _settings(entry, values, tables[entry.table])
    addresses = [entry.address] if isinstance(entry.address, str) else entry.address
    arbiter = entry.arbiter
    quotas = {name: _quota(name, getattr(entry, f"max_{name}")) for name in BUDGETS}
    contacts = tuple(_contact(entry.partner, address) for address in addresses)
    pins = {entry.partner: _pins(entry.partner, entry.certificate, folder)}
    if arbiter is not None:
        check_names([entry.partner, arbiter.name])
        pins[arbiter.name] = _pins(arbiter.name, arbiter.certificate, folder)
    return Grant(
        partner=entry.partner,
        contacts=contacts,
        arbiter=_contact(arbiter.name, arbiter.address) if arbiter else None,
        pins=pins,
        table=entry.table,
        settings=settings,
        tasks=tuple(dict.fromkeys(_TASK_OF_COMMAND.get(task, task) for task in entry.tasks)),
        algorithms=entry.algorithms,
        schemes=entry.schemes,
        parameters=rules,
        expires=expires,
        budgets={name: quota for name, quota in quotas.items() if quota is not None},
        free_repeats=entry.free_repeats,
    )


def _quota(name: Budget, stated: Any) -> Quota | None:
    """Return the size of a budget from what the grant states, or None if it is unlimited."""
    if stated is None:
        return DEFAULT_QUOTAS.get(name)
    if name == "epsilon":
        return Quota(stated)
    if isinstance(stated, dict):
        stated = underscored(stated)
    try:
        size = msgspec.convert(stated, _Count | _PerMonth | Literal["unlimited"])
    except msgspec.ValidationError:
        raise InputError(
            f"max_{name} is {{ per_month = N }}, a whole number N for all time, "
            f'or "unlimited", not {stated!r}'
        ) from None
    if isinstance(size, _PerMonth):
        return Quota(size.per_month, monthly=True)
    return None if size == "unlimited" else Quota(size)


def _settings(
    entry: _GrantEntry, values: Mapping[str, Any], table: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the settings of a grant's jobs: the table's, overridden by the grant's limits.

    Every limit is stated, so that a consent stored with a model never outlasts the policy's.
    Only those of a standing partner are left to the task, since a client has none of them.
    """
    settings = {"allow_explain": "explain" in entry.tasks, **table}
    if len(set(entry.schemes)) == 1:
        settings["require_scheme"] = entry.schemes[0]
    grant_limits = {
        name: value for name, value in values.items() if name not in _GrantEntry.__struct_fields__
    }
    settings |= checked(Limits, grant_limits)
    # A budget for all runs also limits each single run, whose role then enforces it.
    if settings.get("max_epsilon") is None:
        settings["max_epsilon"] = entry.max_epsilon
    limits = msgspec.structs.asdict(build(Limits, settings))
    return settings | {name: limits[name] for name in limits if name not in STANDING_DEFAULTS}


def _rules(entries: Mapping[str, Any], algorithms: Collection[str]) -> dict[str, Range | list[Any]]:
    structs = [algorithm.parameters for algorithm in ALGORITHMS if algorithm.name in algorithms]
    known = {name for struct in structs for name in struct.__struct_fields__}
    refuse_unknown(entries, known, f"a parameter of {' or '.join(algorithms)}")
    rules: dict[str, Range | list[Any]] = {}
    for name, rule in entries.items():
        with _prefixing_errors(f"parameter {name}"):
            if rule in ({}, []):
                raise InputError("give a range, such as { max = 5 }, or a list of values")
            if isinstance(rule, dict):
                rules[name] = _convert(rule, Range, "an end of a range (min or max)")
            else:
                rules[name] = rule if isinstance(rule, list) else [rule]
    return rules


def _expiry_time(expires: Any) -> datetime.datetime | None:
    """Return when a grant ends.

    A date lasts the whole day, in UTC. A time without a zone is in the machine's zone.
    """
    try:
        match expires:
            case None:
                return None
            case datetime.datetime():
                return expires.astimezone(datetime.UTC)
            case datetime.date():
                return datetime.datetime.combine(expires, datetime.time.max, datetime.UTC)
    except (OverflowError, ValueError):
        pass
    raise InputError(f"expires is a date without quotes, such as 2031-06-30, not {expires!r}")


def _contact(name: str, address: str) -> Contact:
    check_names([name])
    host_of(address)
    return Contact(name, address)


def _pins(name: str, entry: PinEntry, folder: Path) -> Pins:
    try:
        return parse_pins(name, read_pins(name, entry, folder))
    except InputError as error:
        raise _BadCertificate(error.text) from None
