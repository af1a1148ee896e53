"""The names that programs may rely on: commands, flags, Python names and their arguments.

Each line is a path of names, from the outermost in, and may end with a remark on how the last
one is used: `vfl train --drop: takes a value`, or `SecureBoost predict data: argument 1`.

`python -m tests.helpers.surface` prints the lines whose names the manual shows. Each release keeps
that list under tests/samples.
"""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import typer

import vfl
import vfl.cli

ROOT = Path(__file__).parents[2]


def main_command():
    """Return the `vfl` command, with every subcommand loaded."""
    for module in pkgutil.iter_modules(vfl.cli.__path__):
        importlib.import_module(f"vfl.cli.{module.name}")
    return typer.main.get_command(importlib.import_module("vfl.cli.app").app)


def surface():
    return sorted({*_commands(), *_python_names()})


def documented(lines, manual):
    """The lines all of whose names appear in the text `manual`."""
    shown = _words(manual)
    return [line for line in lines if all(_plain(name) in shown for name in _path(line))]


def unannounced(released, current, changelog):
    """The released lines that are gone, although the changelog does not mention what went.

    A mention is in backticks. That of a command or a method covers all its flags or arguments.
    """
    mentioned = _words(" ".join(re.findall(r"`([^`\n]+)`", changelog)))
    paths = {_path(line) for line in current}
    broken = []
    for line in sorted(set(released) - set(current)):
        path = _path(line)
        lost = [name for end, name in enumerate(path, 1) if path[:end] not in paths]
        changed = lost[0] if lost else path[-1]
        if _plain(changed) not in mentioned:
            broken.append(line)
    return broken


def _path(line):
    return tuple(line.partition(":")[0].split())


def _words(text):
    return {_plain(word) for word in re.findall(r"[\w-]+", text)}


def _plain(name):
    """A flag and its keyword are one name."""
    return name.lstrip("-").replace("-", "_")


def _commands():
    main = main_command()
    for name, command in {"": main, **main.commands}.items():
        start = f"vfl {name}".strip()
        yield start
        arguments = [param for param in command.params if param.param_type_name == "argument"]
        for position in range(1, len(arguments) + 1):
            yield f"{start}: takes argument {position}"
        for option in (param for param in command.params if param not in arguments):
            for spelling in (*option.opts, *option.secondary_opts):
                yield f"{start} {spelling}"
                yield f"{start} {spelling}: takes {'no' if option.is_flag else 'a'} value"
                if option.multiple:
                    yield f"{start} {spelling}: may be repeated"


def _python_names():
    for name in vfl.__all__:
        exported = getattr(vfl, name)
        yield name
        if not inspect.isclass(exported):
            yield from _arguments(name, exported)
        elif issubclass(exported, Exception):
            yield from (f"{name}: is a {base.__name__}" for base in exported.__mro__[1:-2])
        else:
            if hasattr(exported, "get_params"):
                yield from _arguments(name, exported)
            yield from _members(name, exported)


def _members(name, cls):
    for member, value in inspect.getmembers(cls):
        if member.startswith("_"):
            continue
        if inspect.isfunction(value):
            yield f"{name} {member}"
            yield from _arguments(f"{name} {member}", value)
        elif isinstance(value, property):
            yield f"{name} {member}"


def _arguments(name, function):
    parameters = inspect.signature(function).parameters.values()
    arguments = [parameter for parameter in parameters if parameter.name != "self"]
    for position, parameter in enumerate(arguments, 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{name}: takes further keywords"
            continue
        yield f"{name} {parameter.name}"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name} {parameter.name}: argument {position}"


if __name__ == "__main__":
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    manual = "\n".join(page.read_text("utf-8") for page in pages)
    print(*documented(surface(), manual), sep="\n")
