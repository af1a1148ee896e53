"""Flags generated from the fields of parameters and settings, which are defined once."""

import csv
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from msgspec import inspect as types

from parties.core.limits import Limits
from protocol.errors import InputError
from protocol.text import Option, flag
from vfl.config.algorithms import ALGORITHMS, algorithm_names, users_of
from vfl.config.fields import bare, fields_of
from vfl.config.settings import QUERIES, Machine, Paths, Settings, read_settings
from vfl.tables.options import FileOptions, TableOptions

Command = Callable[..., None]
# The headings of the options that the help folds away.
READING = "Reading the table"
LIMITS = "The owner's limits and consents"
MACHINE = "The machine"
PARAMETERS = "Parameters of"
_WAITS = ("wait", "reconnect", "liveness")
_AT_SCORING = (
    "max_scored",
    "max_lookups",
    "allow_explain",
    "allow_single_column",
    "allow_drift",
    "hide_paths",
    "reason_codes",
    "threads",
    "max_audit_bytes",
    "max_stale",
    "refresh",
    *_WAITS,
)
_NOT_SPLIT_AT_COMMAS = ("missing", "date_format")
_METAVARS = {
    "monotone": "COLUMN=SIGN",
    **dict.fromkeys(("edges", "special_codes"), "COLUMN=X,X"),
    "publish": "COLUMN=NAME",
    "exclude": "PARTY:COLUMN",
    **dict.fromkeys(QUERIES, "SQL"),
    "id_lag": "COLUMN=N",
    **dict.fromkeys(("id_format", "date_format"), "[COLUMN=]FORMAT"),
    "class_weight": "LABEL=WEIGHT",
    "reason_codes": "COLUMN=REASON",
    "categories": "COLUMN=A,B,C",
    "classes": "A,B,C",
    "dp_scales": "COLUMN=X,X",
    **dict.fromkeys(("dask", "host"), "ADDRESS"),
    **dict.fromkeys((*_WAITS, "max_stale", "refresh", "deadline", "round_deadline"), "SECONDS"),
    **dict.fromkeys(("data", "validation", "token_file", "access_log"), "FILE"),
    **dict.fromkeys(("tls_certificate", "tls_key"), "FILE"),
    **dict.fromkeys(("identity", "out", "alignments", "table_state"), "FOLDER"),
    **dict.fromkeys(("columns", "offset"), "COLUMN"),
    **dict.fromkeys(
        ("id", "join_on", "label", "weight", "drop", "categorical", "dates", "split_by"), "COLUMN"
    ),
}


@dataclass(frozen=True)
class Flag:
    """The command-line option for one field of a struct of parameters or settings.

    Every value is taken as text. `vfl.config.fields` converts and checks it, as for a file.
    """

    name: str
    kind: types.Type
    help: str
    section: str

    @classmethod
    def of(cls, field: types.Field, section: str, default: str | None = None) -> "Flag":
        described: Any = field.type
        text = described.extra_json_schema["description"]
        default = _shown(field.default) if default is None else default
        return cls(field.name, bare(described), f"{text} [{default}]" if default else text, section)

    def parameter(self, prefix: str = "") -> inspect.Parameter:
        """Declare the option for typer. With a `prefix` before its placeholder, it may repeat."""
        spelled = flag(self.name)
        kind: Any
        if isinstance(self.kind, types.BoolType):
            if self.help.endswith("[on]") or self.name.startswith(("allow_", "hide_")):
                spelled += f"/--no-{spelled[2:]}"
            kind = bool | None
            metavar = None
        else:
            repeats = prefix or isinstance(self.kind, types.VarTupleType | types.DictType)
            kind = list[str] | None if repeats else str | None
            metavar = prefix + self._metavar()
        option = typer.Option(
            spelled, help=self.help, metavar=metavar, rich_help_panel=self.section
        )
        return keyword(self.name, Annotated[kind, option])

    def value(self, typed: Any) -> Any:
        """Turn the texts typed after this flag into a single value, a list or a mapping."""
        if isinstance(self.kind, types.VarTupleType):
            whole = self.name in _NOT_SPLIT_AT_COMMAS
            return [item for text in typed for item in ([text] if whole else _items(text))]
        if isinstance(self.kind, types.DictType):
            return typed[0] if typed == ["balanced"] else self._mapping(typed, self.kind)
        return typed[-1] if isinstance(typed, list) else typed

    def _mapping(self, texts: Sequence[str], kind: types.DictType) -> dict[str, Any]:
        values = bare(kind.value_type)
        numeric = isinstance(values, types.IntType | types.FloatType)
        mapping: dict[str, Any] = {}
        for text in texts:
            for entry in _items(text) if numeric else [text]:
                key, sign, value = entry.rpartition("=") if numeric else entry.partition("=")
                if not sign:
                    raise InputError(
                        "{} takes {}, not {!r}", Option(self.name), self._metavar(), entry
                    )
                mapping[key] = _items(value) if isinstance(values, types.VarTupleType) else value
        return mapping

    def _metavar(self) -> str:
        kind = self.kind
        if isinstance(kind, types.LiteralType):
            return "|".join(map(str, kind.values))
        if isinstance(kind, types.VarTupleType) and self.name not in _METAVARS:
            return "N,N" if isinstance(bare(kind.item_type), types.IntType) else "TEXT"
        number = {types.IntType: "N", types.FloatType: "X"}.get(type(kind), "TEXT")
        return _METAVARS.get(self.name, number)


def parameter_flags() -> list[Flag]:
    """Return a flag for each parameter of any algorithm, under a heading that says whose."""
    fields = [(algorithm.name, fields_of(algorithm.parameters)) for algorithm in ALGORITHMS]
    sections: dict[tuple[str, ...], list[Flag]] = defaultdict(list)
    for name in dict.fromkeys(name for _, by_name in fields for name in by_name):
        users = tuple(users_of(name))
        uses = [(algorithm, by_name[name]) for algorithm, by_name in fields if name in by_name]
        defaults: dict[str, dict[str, None]] = defaultdict(dict)  # the algorithms that have each
        for algorithm, field in uses:
            defaults[_shown(field.default)][algorithm] = None
        spelled = [f"{', '.join(who)}: {value or 'automatic'}" for value, who in defaults.items()]
        default = "; ".join(spelled) if len(defaults) > 1 else None
        whose = "every algorithm" if list(users) == algorithm_names() else ", ".join(users)
        having = [entry for entry in ALGORITHMS if name in entry.parameters.__struct_fields__]
        if all(entry.horizontal for entry in having):
            whose += " (with --client)"
        sections[users].append(Flag.of(uses[0][1], f"{PARAMETERS} {whose}", default))
    return [option for flags in sections.values() for option in flags]


def setting_flags(training: bool, paths: bool) -> list[Flag]:
    """Return the flags of private settings: all for `training`, and else those of scoring.

    Only a command of one organisation has the `paths`, such as --identity.
    """
    sections = {
        "Options": fields_of(Paths) if paths else {},
        READING: fields_of(TableOptions if training else FileOptions),
        LIMITS: fields_of(Limits),
        MACHINE: fields_of(Machine),
    }
    skipped = {*Limits.__struct_fields__, *Machine.__struct_fields__, "validation"} - {*_AT_SCORING}
    return [
        # The launcher has its own deadlines.
        Flag.of(field, section, "" if name in ("wait", "reconnect") and not paths else None)
        for section, fields in sections.items()
        for name, field in fields.items()
        if training or name not in skipped
    ]


def keyword(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
    """Declare a keyword parameter, from which typer makes an option."""
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default
    )


def with_options(
    command: Command,
    before: Iterable[inspect.Parameter],
    after: Iterable[inspect.Parameter],
    filled: Collection[str],
    fill: Callable[[dict[str, Any]], dict[str, Any]],
) -> Command:
    """Show typer more options than `command` has, and turn them into its `filled` arguments.

    The options `before` and `after` surround its own. `fill` gets all that was typed.
    """
    declared = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(command).parameters.values()
        if parameter.name not in filled
    ]

    @functools.wraps(command)
    def wrapper(**typed: Any) -> None:
        command(**{parameter.name: typed[parameter.name] for parameter in declared}, **fill(typed))

    parameters = [*before, *declared, *after]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def given_values(flags: Iterable[Flag], typed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of those `flags` that the user typed."""
    return {f.name: f.value(typed[f.name]) for f in flags if typed[f.name] not in (None, [])}


def party_command(training: bool, parameters: Sequence[Flag] = ()) -> Callable[[Command], Command]:
    """Add the options of one organisation's side, and fill `job`, `name` and `settings`.

    The flags `parameters` go over those of the job file.
    """
    flags = setting_flags(training, paths=True)
    required = inspect.Parameter.empty
    job = typer.Argument(metavar="JOB", help="The job file that all parties share.")
    name = typer.Option(
        "--name", metavar="NAME", help="This party's name. [the one whose key is here]"
    )
    file = typer.Option(
        "--settings", metavar="FILE", help="Private TOML file with any of the options below."
    )
    before = [
        keyword("job", Annotated[Path, job], required),
        keyword("name", Annotated[str | None, name]),
    ]
    after = [keyword("settings", Annotated[Path | None, file])]
    after += [flag.parameter() for flag in (*flags, *parameters)]

    def fill(typed: dict[str, Any]) -> dict[str, Any]:
        from vfl.config.file import load_job
        from vfl.store.identity import own_name

        stated = read_settings(typed["settings"]) if typed["settings"] else {}
        settings = Settings(stated | given_values(flags, typed))
        job = load_job(typed["job"], given_values(parameters, typed))
        name = typed["name"] or own_name(job, settings.identity)
        return {"job": job, "name": name, "settings": settings}

    return lambda command: with_options(command, before, after, ("job", "name", "settings"), fill)


def _items(text: str) -> list[str]:
    """Split at commas, except within double quotes."""
    return next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), None) or [""]


def _shown(default: object) -> str:
    if default is True:
        return "on"
    unset = default is msgspec.NODEFAULT or default is None or default is False or default == ()
    return "" if unset else str(default)
