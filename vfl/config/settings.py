"""A party's private settings: paths, how its table is read, its limits and its machine.

They form one flat namespace, spelled alike as flags, in a settings file and as keywords.
"""

import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from parties.core.limits import Limits
from protocol.errors import InputError
from vfl.config.fields import build, checked, read_toml, refuse_unknown, underscored
from vfl.tables.foreign import as_pandas
from vfl.tables.locations import is_database, refuse_url, resolved
from vfl.tables.options import FileOptions, TableOptions

SETTINGS_VERSION = 1


class Paths(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that name a party's files and folders."""

    data: Annotated[str | None, Meta(description="This party's table: a path or a URL.")] = None
    validation: Annotated[
        str | None, Meta(description="A second table, whose rows validate the model.")
    ] = None
    identity: Annotated[
        str | None, Meta(description="Folder with this party's private key, from `vfl identity`.")
    ] = None
    out: Annotated[
        str, Meta(description="Run folder. This party uses only the folder of its name in it.")
    ] = "run"
    alignments: Annotated[
        str | None,
        Meta(
            description="Folder that keeps alignments for later jobs on the same ids. Default: "
            "that of --identity at the active party, and none at a partner."
        ),
    ] = None
    table_state: Annotated[
        str | None,
        Meta(
            description="Folder that keeps a partner's agreed columns and bin edges. Default: "
            "NAME.table, beside its key."
        ),
    ] = None


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """The settings for a party's computing resources, connections and logging."""

    threads: Annotated[
        Annotated[int, Meta(ge=1, le=4096)] | None,
        Meta(description="Most threads that compute. Default: one a core."),
    ] = None
    dask: Annotated[str | None, Meta(description="Address of this party's own Dask scheduler.")] = (
        None
    )
    insecure_dask: Annotated[
        bool, Meta(description="Allow --dask without TLS where other machines can reach it.")
    ] = False
    local_steps: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="A client's own number of steps a round, in place of --local-epochs."),
    ] = None
    wait: Annotated[
        float, Meta(gt=0, description="Seconds to wait for the other parties to connect.")
    ] = 600.0
    reconnect: Annotated[
        float, Meta(ge=0, description="Seconds to try to meet again after a lost link; 0 stops.")
    ] = 60.0
    liveness: Annotated[
        float,
        Meta(ge=1, le=86_400, description="Seconds in which a silent link counts as lost."),
    ] = 20.0
    max_stale: Annotated[
        float,
        Meta(ge=0, description="Seconds that a service goes on after its table became unreadable."),
    ] = 3600.0
    refresh: Annotated[
        float,
        Meta(ge=1, description="Seconds after which a service reloads a table that is at a URL."),
    ] = 3600.0
    reuse_alignment: Annotated[
        bool, Meta(description="Keep and reuse alignments, with partners that keep them too.")
    ] = True
    max_audit_bytes: Annotated[
        int, Meta(ge=4096, description="Size at which the audit log starts a new file.")
    ] = 2**26


class Measuring(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that apply only to evaluating and calibrating."""

    keep_training_rows: Annotated[
        bool, Meta(description="Evaluate or calibrate on rows that trained the model too.")
    ] = False


GROUPS = (Paths, TableOptions, Limits, Machine, Measuring)
NAMES = tuple(name for group in GROUPS for name in group.__struct_fields__)
COLUMN_SETTINGS = (
    "columns",
    "drop",
    "categorical",
    "dates",
    "monotone",
    "edges",
    "special_codes",
    "publish",
    "reason_codes",
)
_LABEL_SETTINGS = ("label", "positive_label", "weight", "offset", "class_weight", "split_by")
_CLEARABLE = ("weight", "split_by")
_KEPT_IN_SCHEMA = {"id_format", "join_on", "id_lag", "date_format"}  # for its own columns alone
QUERIES = ("query", "validation_query")  # never stored, since one may hold a secret
_PER_FILE_SETTINGS = set(FileOptions.__struct_fields__) - {"id", "missing"}


class Settings:
    """One party's checked private settings.

    `given` holds only what the owner stated, so that the settings stored with a model can fill in
    the rest.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        refuse_unknown(given, NAMES, "a setting")
        # From Python, a table may be a DataFrame of any kind, or arrays, instead of a path.
        tables = {
            name: given[name]
            for name in ("data", "validation")
            if not isinstance(given.get(name), str | os.PathLike | None)
        }
        plain = {name: value for name, value in given.items() if name not in tables}
        self.given: dict[str, Any] = {}
        for group in GROUPS:
            self.given |= checked(group, plain)
        paths = build(Paths, plain)
        machine = build(Machine, plain)
        self._data = tables.get("data", paths.data)
        self._validation = tables.get("validation", paths.validation)
        refuse_url(paths.out)
        self.identity = paths.identity
        self.out = Path(paths.out)
        self.alignments = None if paths.alignments is None else Path(paths.alignments)
        self.table_state = None if paths.table_state is None else Path(paths.table_state)
        self.reuse_alignment = machine.reuse_alignment
        self.threads = machine.threads
        self.dask = machine.dask
        self.insecure_dask = machine.insecure_dask
        self.local_steps = machine.local_steps
        self.wait = machine.wait
        self.reconnect = machine.reconnect
        self.liveness = machine.liveness
        self.max_stale = machine.max_stale
        self.refresh = machine.refresh
        self.max_audit_bytes = machine.max_audit_bytes
        self.keep_training_rows = build(Measuring, plain).keep_training_rows

    @cached_property
    def data(self) -> Any:
        """The party's table. One of Polars or Arrow is converted when it is first needed."""
        return as_pandas(self._data)

    @cached_property
    def validation(self) -> Any:
        """The validation table, which `validation_query` alone finds in the party's database."""
        has_query = self._validation is None and self.given.get("validation_query")
        if has_query and is_database(self._data):
            return self._data
        return as_pandas(self._validation)

    def changed(self, **changes: Any) -> "Settings":
        """Return a copy in which the owner has also stated `changes`."""
        tables = {"data": self.data, "validation": self.validation}
        return Settings(self.given | tables | changes)

    def table_options(self, stored: Mapping[str, Any] | None = None) -> TableOptions:
        """Return the options for reading a table, with `stored` ones filling in those not stated.

        Options that describe how one file was saved say nothing about another, so they are not
        taken from `stored`.
        """
        carried = {
            name: value for name, value in (stored or {}).items() if name not in _PER_FILE_SETTINGS
        }
        return build(TableOptions, self._merged_over(carried))

    def limits(self, stored: Mapping[str, Any] | None = None) -> Limits:
        """Return the party's limits and consents. `stored` ones fill in those not stated."""
        return build(Limits, {**(stored or {}), **self.given})

    def lasting(
        self, stored: Mapping[str, Any], role: str, absent: Collection[str]
    ) -> dict[str, Any]:
        """Return the table options and limits to store with a model.

        The launcher hands some settings to every party. A party keeps none that speaks of
        another's table: its label, or the columns that are `absent` from this one.
        """
        names = set(Limits.__struct_fields__)
        if role != "arbiter":
            names |= set(TableOptions.__struct_fields__)
        if role == "passive":
            names -= set(_LABEL_SETTINGS)
        names -= {*_KEPT_IN_SCHEMA, *QUERIES}
        kept = {name: value for name, value in self._merged_over(stored).items() if name in names}
        for name in kept.keys() & COLUMN_SETTINGS:
            value = kept[name]
            if value is None:
                continue
            held_columns = [
                column for column in value if column not in absent and role != "arbiter"
            ]
            kept[name] = (
                {column: value[column] for column in held_columns}
                if isinstance(value, dict)
                else held_columns
            )
        return kept

    def _merged_over(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Override stored settings with the stated ones.

        An empty name clears a stored column, and a validation file replaces a stored split.
        """
        cleared = {"split_by": ""} if self.validation is not None else {}
        merged = {**stored, **cleared, **self.given}
        return {
            name: value
            for name, value in merged.items()
            if not (name in _CLEARABLE and value == "")
        }


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read and check a settings file, in which paths are relative to the file."""
    path = Path(path)
    content = read_toml(path, "settings file")
    try:
        if content.pop("version", SETTINGS_VERSION) != SETTINGS_VERSION:
            raise InputError(f"this release reads version {SETTINGS_VERSION}")
        return resolved_settings(content, path.parent)
    except InputError as error:
        raise InputError("settings file {}: {}", path, error.text) from None


def resolved_settings(content: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Check the settings from a file in `folder`, and resolve their paths against that folder."""
    content = underscored(content)
    settings = Settings(content).given | checked(Paths, content)
    for name in settings.keys() & Paths.__struct_fields__:
        settings[name] = resolved(settings[name], folder)
    return settings
