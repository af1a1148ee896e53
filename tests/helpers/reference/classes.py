"""The page of Python classes and functions, from their signatures and docstrings."""

import inspect
import re
import textwrap
from functools import cached_property

import vfl
from tests.helpers.reference.markdown import document
from vfl.api import models

INTRODUCTION = (
    "These are the names in `vfl.__all__`. Everything else, including the packages `parties` and "
    "`protocol`, is internal. [Work from Python](../how-to/python.md) is the guide."
)
ARGUMENT = re.compile(r"^([a-z_]+(?:, [a-z_]+)*): ", re.M)
OUR_PACKAGES = ("vfl", "parties", "protocol")


def page():
    exported = [getattr(vfl, name) for name in sorted(vfl.__all__)]
    algorithms = [value for value in exported if value.__module__ == models.__name__]
    functions = [value for value in exported if inspect.isfunction(value)]
    errors = [value for value in exported if _is_error(value)]
    others = [
        value for value in exported if value not in [vfl.Model, *algorithms, *functions, *errors]
    ]
    blocks = ["## Models", *_class(vfl.Model, show_constructor=False)]
    for algorithm in algorithms:
        takes = f"It takes the [parameters](parameters.md) of `{algorithm.algorithm}` as keywords."
        blocks += [f"### {algorithm.__name__}", algorithm.__doc__.splitlines()[0], takes]
    blocks.append("## Functions")
    for function in functions:
        blocks += _callable(f"### {function.__name__}", f"vfl.{function.__name__}", function)
    blocks.append("## Other classes")
    for kind in others:
        blocks += _class(kind, show_constructor=True)
    blocks.append("## Exceptions")
    for error in errors:
        bases = " and ".join(f"`{base.__name__}`" for base in error.__bases__)
        blocks += [f"### {error.__name__}", _docstring(error), f"It is a kind of {bases}."]
    return document("Python", INTRODUCTION, *blocks)


def _is_error(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def _class(kind, show_constructor):
    yield f"### {kind.__name__}"
    if show_constructor and kind.__init__ is not object.__init__:
        yield _signature(f"vfl.{kind.__name__}", kind.__init__)
    yield _docstring(kind)
    for name in _public_members(kind):
        member = inspect.getattr_static(kind, name)
        heading = f"#### {kind.__name__}.{name}"
        if inspect.isfunction(member):
            yield from _callable(heading, name, member)
        else:
            yield from (heading, _docstring(member))


def _public_members(kind):
    """Return the names of the methods and properties that our own classes define."""
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in OUR_PACKAGES]
    names = [name for base in ours for name in vars(base) if not name.startswith("_")]
    members = {name: inspect.getattr_static(kind, name) for name in names}
    return [
        name
        for name, member in members.items()
        if isinstance(member, property | cached_property)
        or (inspect.isfunction(member) and member.__module__.startswith(OUR_PACKAGES))
    ]


def _callable(heading, name, function):
    return [heading, _signature(name, function), _docstring(function)]


def _signature(name, function):
    """Return a signature without its annotations, whose text differs between Python versions."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    text = f"{name}{inspect.Signature(parameters)}"
    wrapped = textwrap.fill(text, 88, subsequent_indent="    ", break_on_hyphens=False)
    return f"```python\n{wrapped}\n```"


def _docstring(value):
    """Return a docstring, in which a paragraph of `name: meaning` lines has become a list."""
    paragraphs = (inspect.getdoc(value) or "").split("\n\n")
    return "\n\n".join(
        ARGUMENT.sub(r"- `\1`: ", paragraph) if ARGUMENT.match(paragraph) else paragraph
        for paragraph in paragraphs
    )
