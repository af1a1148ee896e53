"""The plan of a run on one machine: who takes part, with which table and private settings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from parties.core.context import Role
from protocol.errors import InputError
from protocol.text import Option, key_and_flag
from vfl.config.algorithms import find_algorithm
from vfl.config.fields import build
from vfl.config.file import check_names
from vfl.config.settings import COLUMN_SETTINGS, QUERIES, Settings
from vfl.store.folder import RunFolder
from vfl.store.manifest import Manifest
from vfl.store.runs import leading_folder
from vfl.tables.locations import is_database, refuse_url
from vfl.tables.options import FileOptions

_SET_BY_LAUNCHER = ("data", "identity", "out")
_NEED_A_TABLE = ("dask", "local_steps")

NamedTable = tuple[str | None, Any]  # a party's name, if the user gave one, and its table


@dataclass(frozen=True)
class LocalParty:
    """A party on this machine. `data` is its table, which a server or an arbiter lacks."""

    name: str
    role: Role
    data: Any = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The job of a `LocalRunner`, and the parties that it runs, with the coordinator first."""

    run: Path  # the folder that holds every party's folder
    algorithm: str
    parameters: Mapping[str, Any]
    roles: dict[str, Role]  # of the whole job, so an arbiter is here even when it does not run
    parties: Sequence[LocalParty]
    search: dict[str, Any] | None = None
    run_id: str | None = None  # of a finished model
    whole_model: RunFolder | None = None  # the folder of a finished horizontal model

    @classmethod
    def for_training(
        cls,
        algorithm: str,
        parameters: Mapping[str, Any],
        holders: Sequence[LocalParty],
        out: Path,
        search: dict[str, Any] | None = None,
    ) -> Self:
        """Plan a new run for the `holders` of tables, and add any server or arbiter."""
        definition = find_algorithm(algorithm, horizontal=holders[0].role == "client")
        parties = list(holders)
        if definition.horizontal:
            parties.insert(0, LocalParty("server", "server"))
        if definition.has_arbiter(parameters):
            parties.append(LocalParty("arbiter", "arbiter"))
        check_names(party.name for party in parties)
        refuse_url(out)
        if out.exists() and not out.is_dir():
            raise InputError("{} is a file, and {} names a folder", out, Option("out"))
        return cls(
            run=out,
            algorithm=algorithm,
            parameters=parameters,
            roles={party.name: party.role for party in parties},
            parties=parties,
            search=search,
        )

    @classmethod
    def for_screening(
        cls, parameters: Mapping[str, Any], holders: Sequence[LocalParty], out: Path
    ) -> Self:
        """Plan a screening, whose parameters are those of a linear job without an arbiter."""
        return cls.for_training("hetero-lr", {**parameters, "arbiter": False}, holders, out)

    @classmethod
    def for_vertical_model(
        cls, run: Path, active: NamedTable | None, passive: Sequence[NamedTable]
    ) -> Self:
        """Plan to use a finished vertical model, with a new table for each of its parties."""
        manifest = vertical_manifest(run)
        parties = _bind_tables(manifest.roles, "active", [active] if active else [])
        parties += _bind_tables(manifest.roles, "passive", passive)
        return cls._for_model(run, manifest, parties)

    @classmethod
    def for_horizontal_model(cls, run: Path, data: Any) -> Self:
        """Plan to use a finished horizontal model. `run` may also be one party's folder."""
        folder = leading_folder(run)
        manifest = folder.manifest()
        if not manifest.horizontal:
            raise InputError(
                "this model needs every party's table: use {} and {}, or name the job file",
                Option("active"),
                Option("passive"),
            )
        party = LocalParty(manifest.name, manifest.role, data)
        return cls._for_model(run, manifest, [party], whole_model=folder)

    @classmethod
    def _for_model(
        cls,
        run: Path,
        manifest: Manifest,
        parties: Sequence[LocalParty],
        whole_model: RunFolder | None = None,
    ) -> Self:
        return cls(
            run=run,
            algorithm=manifest.algorithm,
            parameters=manifest.parameters,
            roles=manifest.roles,
            parties=parties,
            run_id=manifest.run,
            whole_model=whole_model,
        )


@dataclass
class LocalSettings:
    """The private settings of a run on one machine: those for all parties, and each one's own."""

    shared: dict[str, Any] = field(default_factory=dict)
    by_party: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add_validation(self, tables: Sequence[NamedTable], names: Sequence[str]) -> None:
        """Give each validation table to its party. Unnamed ones go to the others, in order."""
        remaining = [name for name in names if name not in dict(tables)]
        for name, table in tables:
            if name is None and not remaining:
                raise InputError("there are more {} tables than parties", Option("validation"))
            owner = name or remaining.pop(0)
            self.by_party.setdefault(owner, {})["validation"] = table

    def check(self, names: Collection[str]) -> None:
        """Refuse settings for a party that is not in `names`, and any that the launcher makes."""
        if unknown := self.by_party.keys() - set(names):
            raise InputError(
                f"there are settings for {min(unknown)!r}, but the parties are {list(names)}"
            )
        for settings in (self.shared, *self.by_party.values()):
            if reserved := settings.keys() & _SET_BY_LAUNCHER:
                name = min(reserved)
                raise InputError("the setting {} is for `vfl party` only", key_and_flag(name))
        if "validation" in self.shared:
            raise InputError("a validation table belongs to one party, not to settings for all")

    def check_queries(self, parties: Sequence[LocalParty]) -> None:
        """Refuse a query for all parties that none would run."""
        for name in QUERIES:
            if self.shared.get(name) and not any(map(self._reads_database, parties)):
                raise InputError("{} needs a table that is the URL of a database", Option(name))

    def of_party(self, party: LocalParty) -> dict[str, Any]:
        """Merge one party's settings. Its own replace shared ones, but lists of columns add up."""
        shared = Settings(self.shared).given
        own_settings = Settings(self.by_party.get(party.name, {}))
        own = own_settings.given
        if not self._reads_database(party):
            shared = {name: value for name, value in shared.items() if name not in QUERIES}
        merged = shared | own
        for name in shared.keys() & own.keys() & set(COLUMN_SETTINGS):
            if isinstance(own[name], dict):
                merged[name] = shared[name] | own[name]
            elif shared[name] is not None and own[name] is not None:
                merged[name] = tuple(dict.fromkeys(shared[name] + own[name]))
        if party.role == "passive" and "id" in own and "join_on" not in own:
            merged.pop("join_on", None)
        if party.role == "passive" and "id_lag" in shared and "id_lag" not in own:
            # The lag is the active party's, but the partners' months need the same form.
            formats = build(FileOptions, merged).id_formats()
            merged["id_format"] = tuple(f"{column}={form}" for column, form in formats.items())
            del merged["id_lag"]
        if party.data is None:
            return {
                name: value
                for name, value in merged.items()
                if name in own or name not in _NEED_A_TABLE
            }
        merged["data"] = Settings({"data": party.data}).data
        if own_settings.validation is not None:
            merged["validation"] = own_settings.validation
        return merged

    def _reads_database(self, party: LocalParty) -> bool:
        validation = self.by_party.get(party.name, {}).get("validation")
        return is_database(party.data) or is_database(validation)

    def optional_columns(self, name: str) -> list[str]:
        """Return the columns that a party's table may lack, because they were named for all."""
        return sorted(_named_columns(self.shared) - _named_columns(self.by_party.get(name, {})))


def name_parties(
    active: NamedTable | None, passive: Sequence[NamedTable], clients: Sequence[NamedTable]
) -> list[LocalParty]:
    """Return the parties that hold tables in a new run, with default names where they have none."""
    if clients and (active or passive):
        raise InputError(
            "give either {} files, or {} and {} files",
            Option("client", keyword="clients"),
            Option("active"),
            Option("passive"),
        )
    if len(clients) == 1:
        raise InputError("give at least two {} files", Option("client", keyword="clients"))
    if clients:
        return _numbered("client", clients)
    if not (active and passive):
        raise InputError(
            "give {} and at least one {} file, or {} files",
            Option("active"),
            Option("passive"),
            Option("client", keyword="clients"),
        )
    name, table = active
    return [LocalParty(name or "active", "active", table), *_numbered("passive", passive)]


def vertical_manifest(run: Path) -> Manifest:
    """Return the active party's manifest. Refuse a horizontal run, or a single party's folder."""
    folder = leading_folder(run)
    manifest = folder.manifest()
    if manifest.horizontal:
        raise InputError(
            "{} was trained by clients, so it scores one table: use {}", run, Option("data")
        )
    if folder.path == run:
        raise InputError(f"{run} is one party's folder; give the folder that holds them all")
    return manifest


def _numbered(role: Role, tables: Sequence[NamedTable]) -> list[LocalParty]:
    return [
        LocalParty(name or f"{role}{number}", role, table)
        for number, (name, table) in enumerate(tables, 1)
    ]


def _bind_tables(
    roles: Mapping[str, Role], role: Role, tables: Sequence[NamedTable]
) -> list[LocalParty]:
    """Give a model's parties in `role` their tables. Unnamed ones go to the others, in order."""
    names = [name for name in roles if roles[name] == role]
    named = {name: table for name, table in tables if name is not None}
    unnamed = [table for name, table in tables if name is None]
    if unknown := named.keys() - set(names):
        raise InputError(f"the model has no {role} party {min(unknown)!r}, only {', '.join(names)}")
    if not len(tables) == len(named) + len(unnamed) == len(names):
        raise InputError(f"give one --{role} table for each of: {', '.join(names)}")
    return [
        LocalParty(name, role, named[name] if name in named else unnamed.pop(0)) for name in names
    ]


def _named_columns(settings: Mapping[str, Any]) -> set[str]:
    stated = Settings(settings).given
    return {column for setting in COLUMN_SETTINGS for column in stated.get(setting) or ()}
