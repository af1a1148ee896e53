"""The summary of a linear fit, which each data party keeps for its own user."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from parties.algorithm import Summary, Validation
from parties.core.context import Progress
from parties.core.table import Table
from parties.evaluation.metrics import evaluate
from parties.linear.features import Design, Encoder, Row
from parties.linear.fitting.fit import Errors, Fit, Solution
from parties.linear.fitting.signs import warn_of_reversed
from parties.linear.fitting.uncertainty import with_errors
from parties.linear.model import Effect, importance
from parties.linear.problem import Problem
from parties.linear.protection.noise import Cost
from parties.linear.scorecard import card_step, on_card, points_of, points_table

Statistics = dict[str, int | float | str]

_MAX_LISTED = 10
_MAX_EXPONENT = 700  # exp() of this still fits a float64


@dataclass(frozen=True)
class Fitted:
    """A party's columns that stay in the model, with their coefficients and effects."""

    design: Design
    coefficients: np.ndarray  # of the standardised features
    effects: tuple[Effect, ...]
    errors: Errors | None  # in the owner's units, with one more for the intercept

    @classmethod
    def of(cls, fit: Fit, solution: Solution, factor: float) -> "Fitted":
        """Scale a solution by `factor`, which turns the solver's scores into margins.

        A partner that is not told the factor passes 1.
        """
        kept = np.flatnonzero(solution.free[: fit.design.width])
        errors = solution.errors
        design = fit.design.keeping(kept)
        coefficients = factor * solution.coefficients[kept]
        if errors is not None:
            intercept = errors.values[-1] if fit.leads else np.nan
            errors = Errors(
                np.append(errors.values[kept] / design.spreads, intercept), errors.freedom
            )
        effects = design.effects(coefficients)
        if fit.parameters.whole_points or (fit.makes_rounded_card and not fit.leads):
            effects = on_card(effects, card_step(fit.parameters))
        return cls(design, coefficients, effects, errors)

    @property
    def intercept(self) -> float:
        """What this party's columns add to the margin of a row whose features are all 0."""
        return -float(self.coefficients @ (self.design.means / self.design.spreads))


@dataclass(frozen=True)
class Margins:
    """The margins that training has shown the active party."""

    scored: np.ndarray  # True for the training rows that were scored
    training: np.ndarray  # of those
    validation: np.ndarray
    baseline: np.ndarray  # of the validation rows, from the active party's columns only


def of_party(
    fit: Fit,
    fitted: Fitted,
    intercept: float,
    bias: float | None,
    information_values: list[Row],
    validation_rows: int,
) -> Summary:
    """Return the part of the summary that every data party has.

    `intercept` is for this party's table of coefficients. A passive party has no `bias`.
    """
    design = fitted.design
    training = fit.training
    parameters = fit.parameters
    statistics: Statistics = {"matched rows": len(training) + validation_rows}
    if validation_rows:
        statistics["validation rows"] = validation_rows
    statistics |= {"own features": design.width, "importance": "mean size of contribution"}
    if fit.capped is not None:
        statistics["leverage cap"] = fit.capped.cap
        statistics["rows past the cap"] = int(np.count_nonzero(~fit.capped.kept))
    rows = design.coefficient_table(fitted.coefficients, intercept)
    if parameters.log_linked:
        rows = [row | {"relativity": _relativity(row)} for row in rows]
    if fitted.errors is not None:
        rows = with_errors(rows, fitted.errors.values, fitted.errors.freedom)
    tables = {"coefficients": rows}
    if information_values:
        tables["information_values"] = information_values
    if (points := points_of(parameters)) is not None:
        warn_of_reversed(design, fitted.coefficients, fit.context.progress)
        pools = parameters.min_bin_fraction > 0
        if rows := points_table(design, fitted.effects, bias, training, points, pools):
            tables["points"] = rows
    return Summary(facts=statistics, importance=importance(fitted.effects, training), tables=tables)


def _relativity(row: Row) -> float | None:
    """Return the factor by which one unit of a row's feature multiplies the prediction."""
    coefficient = float(row["coefficient"] or 0)
    return math.exp(coefficient) if abs(coefficient) < _MAX_EXPONENT else None


def for_active(
    own_summary: Summary,
    problem: Problem,
    solution: Solution,
    margins: Margins,
    training: Table,
    validation: Table,
    partner_importance: dict[str, float],
) -> Summary:
    """Add to the active party's summary what needs labels: metrics, history and validation."""
    target = problem.target
    by_passes = solution.margins is not None
    statistics = {"objective": target.describe(), **own_summary.facts}
    statistics["passes" if by_passes else "steps"] = len(solution.history)
    statistics["converged"] = "yes" if solution.converged else "no"
    if solution.dispersion is not None:
        statistics["dispersion"] = solution.dispersion
    if problem.calibrating.any():
        statistics["calibration rows"] = len(margins.training)
    if len(margins.training):
        weights = None if training.weights is None else training.weights[margins.scored]
        y = problem.y[margins.scored]
        offsets = None if training.offsets is None else training.offsets[margins.scored]
        outputs = target.outputs(margins.training)
        statistics |= {
            f"train {metric}": value
            for metric, value in evaluate(target, y, outputs, weights, offsets).items()
        }
    held_out = None
    if len(validation):
        y = target.encode(validation.labelled())
        outputs = target.outputs(margins.validation)
        weights = validation.weights
        offsets = validation.offsets
        statistics |= {
            f"validation {metric}": value
            for metric, value in evaluate(target, y, outputs, weights, offsets).items()
        }
        baseline = target.outputs(margins.baseline).tolist()
        held_out = Validation(
            y.tolist(),
            outputs.tolist(),
            baseline,
            None if weights is None else weights.tolist(),
            None if offsets is None else offsets.tolist(),
        )
    return msgspec.structs.replace(
        own_summary,
        facts=statistics,
        unit="pass" if by_passes else "step",
        history=solution.history,
        validation=held_out,
        partner_importance=partner_importance,
    )


def noise_statistics(
    fit: Fit, problem: Problem, solution: Solution, partner_scale: float
) -> Statistics:
    """Return the active party's figures on the label noise, and warn if its cost is large."""
    assert problem.noise is not None
    cost = Cost.expected(problem, fit.plan.features, solution.gain)
    cost.warn_if_large(fit.context.progress)
    label_unit = 1.0 if problem.target.classes else problem.scale
    statistics: Statistics = {
        "label noise": label_unit * problem.noise.deviation,
        "expected cost of the noise": str(cost),
    }
    if not fit.shares_scale:
        statistics["scale of partners' parts"] = partner_scale
    return statistics


def warn_of_unused_columns(
    encoder: Encoder, design: Design, training: Table, progress: Progress
) -> None:
    """Name the columns that a protected fit leaves out, although they were chosen and vary."""
    unused = [
        repr(column.name)
        for column, chosen, width in zip(
            training.columns, encoder.selected, design.widths, strict=True
        )
        if chosen and not width and len(np.unique(column.values)) > 1
    ]
    if unused:
        more = ", ..." if len(unused) > _MAX_LISTED else ""
        progress.warn(
            f"the model leaves out {', '.join(unused[:_MAX_LISTED])}{more}: "
            "a column that rests on so few rows would single them out"
        )
