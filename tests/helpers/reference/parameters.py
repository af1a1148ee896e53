"""The page of parameters, and the constructors of the model classes, which list them."""

from collections import defaultdict

import msgspec

from tests.helpers.reference.markdown import document, field_row, table
from vfl.api import aliases, models
from vfl.config.algorithms import ALGORITHMS, XGBOOST_VALUES, algorithm_names
from vfl.config.fields import fields_of

INTRODUCTION = (
    "Parameters are what every party may know. Each is a keyword of a [model class](python.md), "
    "a key under `[parameters]` in a [job file](job-and-policy.md#the-job-file), and a flag of "
    "`vfl train` with hyphens for its underscores. What only one party knows is a "
    "[private setting](settings.md)."
)
ALIASES = "The other names of parameters are for Python alone. The values work anywhere."
STUB_HEADER = """# `make reference` writes this file from the structs of parameters.

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from parties.core.parameters import Objective
from vfl.api.aliases import XGBoostObjective
from vfl.api.model import Model
"""


def constructors():
    """The stub of the model classes, in which each constructor lists its keywords."""
    parts = [STUB_HEADER]
    for kind in models.Model.__subclasses__():
        if kind.__module__ == models.__name__:
            keywords = ", ".join(
                f"{name}: {keyword.annotation} = {keyword.default!r}"
                for name, keyword in kind.__signature__.parameters.items()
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
            users[field_row(name, field, defaults[name])].append(algorithm)
    sections = defaultdict(list)
    for row, algorithms in users.items():
        sections[_heading(algorithms)].append(row)
    blocks = []
    for heading, rows in sections.items():
        blocks += [f"## {heading}", table(("Parameter", "Values", "Default", "Meaning"), rows)]
    return document(
        "Parameters", INTRODUCTION, *blocks, "## XGBoost's spellings", ALIASES, _aliases()
    )


def _aliases():
    spellings = list(aliases.NAMES.items())
    for name, values in XGBOOST_VALUES.items():
        spellings += [(f'{name}="{theirs}"', f'{name}="{ours}"') for theirs, ours in values.items()]
    rows = [(f"`{theirs}`", f"`{ours}`") for theirs, ours in spellings]
    return table(("Alias", "Stands for"), rows)


def _heading(algorithms):
    if algorithms == ALGORITHMS:
        return "Every algorithm"
    names = []
    for name in algorithm_names():
        kinds = [kind for kind in ALGORITHMS if kind.name == name]
        having = [kind for kind in kinds if kind in algorithms]
        if having == kinds:
            names.append(name)
        elif having:
            names.append(f"{'horizontal' if having[0].horizontal else 'vertical'} {name}")
    return f"For {', '.join(names)}"
