"""The page of commands, from the same text as their help."""

import inspect
import textwrap

import typer

from tests.helpers.reference.markdown import document, one_line, table
from tests.helpers.surface import main_command
from vfl.cli.help import COMMAND_GROUPS, help_record, topics_of

INTRODUCTION = (
    "Each command's own options are below, with their defaults in square brackets. Most commands "
    "also take [private settings](settings.md), and those that train take "
    "[parameters](parameters.md). `vfl COMMAND --help all` lists everything that one takes."
)


def page():
    commands = main_command().commands
    blocks = []
    for group, names in COMMAND_GROUPS.items():
        blocks.append(f"## {group}")
        for name in names:
            command = commands[name]
            blocks += [f"### vfl {name}", *_description(command), _options(command)]
    return document("Commands", INTRODUCTION, *blocks)


def _description(command):
    """Yield the paragraphs of a command's help. One that keeps its lines holds examples."""
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        if paragraph.startswith("\b"):
            lines = textwrap.dedent(paragraph.removeprefix("\b\n"))
            yield f"```text\n{lines}\n```"
        else:
            yield one_line(paragraph)


def _options(command):
    context = typer.Context(command)
    own = [parameter for parameter in command.params if not topics_of(parameter)]
    records = filter(None, (help_record(parameter, context) for parameter in own))
    return table(("Option", "Meaning"), [(f"`{name}`", one_line(text)) for name, text in records])
