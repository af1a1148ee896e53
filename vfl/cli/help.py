"""Help that fits on a page: commands by purpose, and the rarer options folded into topics."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

from parties.algorithm import Algorithm
from vfl.cli.options import LIMITS, MACHINE, PARAMETERS, READING
from vfl.config.algorithms import ALGORITHMS

COMMAND_GROUPS = {
    "Train": ("demo", "screen", "train", "tune"),
    "Use a model": ("predict", "explain", "serve", "export"),
    "Review a model": ("report", "evaluate", "calibrate", "audit"),
    "Work across organisations": ("invite", "accept", "check", "identity", "party"),
    "Run a standing partner": ("agent", "withdraw", "erase"),
}
_SETTINGS = {READING: "table", LIMITS: "limits", MACHINE: "machine"}
_FAMILIES: dict[str, Callable[[Algorithm[Any]], bool]] = {
    "trees": lambda algorithm: not (algorithm.horizontal or algorithm.scorecards),
    "linear": lambda algorithm: algorithm.scorecards,
    "clients": lambda algorithm: algorithm.horizontal,
}
# The options that most people need. Those of a command that has more lead its help.
_EVERYDAY = {"active", "passive", "data", "id", "label", "out", "grid", "by", "top", "port"}
_EVERYDAY |= {"trees", "depth", "scheme", "validation_fraction"}
_FEW_OPTIONS = 6
_TOPIC = "vfl.help_topic"


class GroupedCommands(TyperGroup):
    """The main command, whose help lists the subcommands by purpose."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        listed = {name for names in COMMAND_GROUPS.values() for name in names}
        width = max(map(len, self.commands))
        for title, names in (COMMAND_GROUPS | {"Other": sorted({*self.commands} - listed)}).items():
            rows = [
                (name.ljust(width), str(self.commands[name].help).splitlines()[0])
                for name in names
                if name in self.commands
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class SectionedCommand(TyperCommand):
    """A command whose `--help` leads with the usual options, and only names the rarest.

    `--help TOPIC` describes the options of one topic, and `--help all` every option.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if len(args) > 1 and args[-2] in ctx.help_option_names:
            ctx.meta[_TOPIC] = args[-1]
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        topic = ctx.meta.get(_TOPIC)
        if chosen := [item for item in parameters if topic in topics_of(item)]:
            _describe(chosen, _heading, ctx, formatter)
        else:
            super().format_help(ctx, formatter)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        if ctx.meta.get(_TOPIC) == "all":
            _describe(parameters, _heading, ctx, formatter)
            return
        folded = [item for item in parameters if topics_of(item) and item.name not in _EVERYDAY]
        shown = [item for item in parameters if item not in folded]
        leading = shown
        if len(shown) > _FEW_OPTIONS:
            leading = [item for item in shown if item.name in _EVERYDAY or _is_argument(item)]
        further = [item for item in shown if item not in leading]
        _describe(leading, _kind, ctx, formatter)
        _describe(further, lambda item: _panel(item) or "Further options", ctx, formatter)
        if folded:
            title = f"More options, described by `{ctx.command_path} --help TOPIC` or `--help all`"
            with formatter.section(title):
                _list_flags(folded, formatter)


def _heading(parameter: Any) -> str:
    return _panel(parameter) or _kind(parameter)


def _panel(parameter: Any) -> str | None:
    return getattr(parameter, "rich_help_panel", None)


def _kind(parameter: Any) -> str:
    return "Arguments" if _is_argument(parameter) else "Options"


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def topics_of(parameter: Any) -> list[str]:
    """Return the topics of help under which a shared setting or parameter is described."""
    heading = _heading(parameter)
    if heading.startswith(PARAMETERS):
        users = [item for item in ALGORITHMS if parameter.name in item.parameters.__struct_fields__]
        return [topic for topic, belongs in _FAMILIES.items() if any(map(belongs, users))]
    return [_SETTINGS[heading]] if heading in _SETTINGS else []


def _describe(
    parameters: Iterable[Any], heading: Callable[[Any], str], ctx: Any, formatter: Any
) -> None:
    sections = defaultdict(list)
    for parameter in parameters:
        if record := help_record(parameter, ctx):
            sections[heading(parameter)].append(record)
    for title, records in sections.items():
        with formatter.section(title):
            formatter.write_dl(records)


def help_record(parameter: Any, ctx: Any) -> tuple[str, str] | None:
    """Return an option's spelling and description, or None if the option is hidden.

    Unlike typer's, they leave out an argument's Python type, and have defaults in our style.
    """
    record = parameter.get_help_record(ctx)
    if record is None:
        return None
    name, text = record
    if _is_argument(parameter):
        name = parameter.metavar or name
    return name, text.replace("  [default: ", " [").replace("  [required]", " [required]")


def _list_flags(parameters: Iterable[Any], formatter: Any) -> None:
    """List each flag under its first topic. The formatter would wrap a flag at its hyphen."""
    flags = defaultdict(list)
    for parameter in parameters:
        flags[topics_of(parameter)[0]].append(parameter.opts[0])
    for topic in [*_SETTINGS.values(), *_FAMILIES]:
        text = textwrap.fill(
            " ".join(flags[topic]),
            formatter.width,
            initial_indent=f"  {topic:<9}",
            subsequent_indent=" " * 11,
            break_on_hyphens=False,
        )
        formatter.write(text and text + "\n")
