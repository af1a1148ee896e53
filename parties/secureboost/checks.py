"""A party makes these checks of a job before it sends anything."""

from parties.core.context import Context
from parties.core.hooks import HookPlan
from parties.core.labels import Target
from parties.core.table import Table
from parties.secureboost.parameters import VerticalParameters
from parties.secureboost.schemes import scheme_for
from parties.trees.parameters import check_monotone
from protocol.errors import InputError
from protocol.text import Option, Text

FOLDS_CONFLICT = Text(
    "{} goes with neither a validation file nor an earlier model", Option("folds")
)


def check_job(table: Table, parameters: VerticalParameters, context: Context) -> None:
    """Refuse a job that the scheme, this party's limits or its table do not allow."""
    scheme_for(parameters).check(table, context)
    check_monotone(parameters, table.monotone)
    if context.role != "active":
        return
    _check_nodes_can_hide(table, parameters, context)
    draws_rows = parameters.validation_fraction or parameters.folds
    if parameters.early_stopping_rounds and not draws_rows and table.held_out is None:
        raise InputError(
            "early stopping needs {}, a validation file or {}",
            Option("validation_fraction"),
            Option("folds"),
        )
    if table.split_by is not None and not draws_rows:
        raise InputError(
            "{} needs {} or {}", Option("split_by"), Option("validation_fraction"), Option("folds")
        )
    if parameters.folds and table.held_out is not None:
        raise InputError(FOLDS_CONFLICT)
    if table.offsets is not None and getattr(parameters, "base_score", None) is not None:
        raise InputError(
            "{} replaces {}, as in XGBoost: leave that out, and add its margin to the column",
            Option("offset"),
            Option("base_score"),
        )


def check_hooks(parameters: VerticalParameters, plan: HookPlan, earlier: Target | None) -> None:
    """Refuse to train without a function that the job, or the `earlier` model, stands on."""
    objective = earlier.objective if earlier else parameters.objective
    for name, value, is_given in (
        ("objective", objective, plan.objective),
        ("eval_metric", parameters.eval_metric, plan.metric is not None),
    ):
        if value == "custom" and not is_given:
            raise InputError(
                f"this model's {name} is a Python function, which no run folder holds: train or "
                f"resume it from Python, with vfl.SecureBoost({name}=function)"
            )
    if plan.callbacks and parameters.folds:
        raise InputError("callbacks follow one fit, so they do not go with {}", Option("folds"))


def _check_nodes_can_hide(table: Table, parameters: VerticalParameters, context: Context) -> None:
    """Refuse a hiding scheme if the active party has no columns.

    A partner that owns all the splits above a node knows the node's rows, under any scheme. Earlier
    releases began such runs, so one that has checkpoints may finish.
    """
    if table.columns or not scheme_for(parameters).hides_rows or context.checkpoints.steps():
        return
    raise InputError(
        "this party has no columns, so partners would own every split, see which rows share a "
        "node, and rank the labels from that: add a column of this party's own, or accept that "
        "with {}",
        Option("scheme", "paillier-open"),
    )
