"""`make reference`: rewrite all that is derived from the structs of parameters."""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import msgspec
from msgspec import inspect

from vfl.api import aliases, models
from vfl.config.algorithms import ALGORITHMS, XGBOOST_VALUES, algorithm_names
from vfl.config.fields import fields_of

ROOT = Path(__file__).parents[2]
CONSTRUCTORS = ROOT / "vfl/api/models.pyi"
PAGE = ROOT / "docs/parameters.md"
INTRODUCTION = """# Parameters

<!-- `make reference` writes this page from the structs of parameters. -->

Parameters are what every party may know. Each is a keyword of the [Python class](python.md), \
a key under `[parameters]` in a [job file](deployment.md#the-job-file), and a flag of \
`vfl train` with hyphens for its underscores. What only one party knows is a \
[private setting](deployment.md#private-settings).
"""
STUB_HEADER = """# `make reference` writes this file from the structs of parameters.

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from parties.core.parameters import Objective
from vfl.api.aliases import XGBoostObjective
from vfl.api.model import Model
"""
SCALARS = {
    inspect.BoolType: "true or false",
    inspect.IntType: "whole number",
    inspect.FloatType: "number",
    inspect.StrType: "text",
    inspect.NoneType: "",
}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def constructors():
    """The stub of the model classes, in which each constructor lists its keywords."""
    parts = [STUB_HEADER]
    for kind in models.Model.__subclasses__():
        if kind.__module__ == models.__name__:
            keywords = ", ".join(
                f"{name}: {one.annotation} = {one.default!r}"
                for name, one in kind.__signature__.parameters.items()
            )
            parts.append(
                f"class {kind.__name__}(Model):\n"
                f'    """{kind.__doc__.splitlines()[0]}"""\n\n'
                f"    def __init__(self, *, {keywords},) -> None: ...\n"
            )
    return "\n".join(parts)


def page():
    users = defaultdict(list)
    for algorithm in ALGORITHMS:
        defaults = msgspec.structs.asdict(algorithm.parameters())
        for name, field in fields_of(algorithm.parameters).items():
            meaning = field.type.extra_json_schema["description"]
            users[f"`{name}`", _values(field.type), _default(defaults[name]), meaning].append(
                algorithm
            )
    sections = defaultdict(list)
    for row, algorithms in users.items():
        sections[_heading(algorithms)].append(row)
    parts = [INTRODUCTION]
    for heading, rows in sections.items():
        parts.append(_table(heading, ("Parameter", "Values", "Default", "Meaning"), rows))
    spellings = [*aliases.NAMES.items()]
    for name, values in XGBOOST_VALUES.items():
        spellings += [(f'{name}="{k}"', f'{name}="{v}"') for k, v in values.items()]
    rows = [(f"`{theirs}`", f"`{ours}`") for theirs, ours in spellings]
    parts.append(_table("XGBoost's spellings", ("Alias", "Stands for"), rows))
    parts.append("The other names of parameters are for Python alone. The values work anywhere.\n")
    return "\n".join(parts)


def _values(kind):
    match kind:
        case inspect.Metadata():
            return _values(kind.type)
        case inspect.UnionType():
            return ", or ".join(filter(None, map(_values, kind.types)))
        case inspect.LiteralType():
            return ", ".join(f"`{value}`" for value in kind.values)
        case inspect.VarTupleType():
            return f"list of {_values(kind.item_type)}"
        case inspect.DictType():
            return f"{_values(kind.key_type)} to {_values(kind.value_type)}"
    limits = {sign: getattr(kind, name, None) for name, sign in BOUNDS.items()}
    bounds = [f"{sign} {_number(limit)}" for sign, limit in limits.items() if limit is not None]
    return f"{SCALARS[type(kind)]} {', '.join(bounds)}".strip()


def _default(value):
    if isinstance(value, bool | str):
        return f"`{value}`".lower()
    return _number(value) if isinstance(value, int | float) else str(value or "")


def _number(value):
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.7g}")


def _heading(algorithms):
    if algorithms == ALGORITHMS:
        return "Every algorithm"
    names = []
    for name in algorithm_names():
        kinds = [one for one in ALGORITHMS if one.name == name]
        having = [one for one in kinds if one in algorithms]
        if having == kinds:
            names.append(name)
        elif having:
            names.append(f"{'horizontal' if having[0].horizontal else 'vertical'} {name}")
    return f"For {', '.join(names)}"


def _table(heading, header, rows):
    cells = [header, ["---"] * len(header), *rows]
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in cells]
    return f"## {heading}\n\n" + "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    CONSTRUCTORS.write_text(constructors(), "utf-8")
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", CONSTRUCTORS], check=True)
