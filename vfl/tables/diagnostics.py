"""Notes, warnings and refusals about a party's own columns. None reaches another party."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from parties.core.table import Column, Table
from protocol.errors import InputError
from protocol.text import Option, Text
from vfl.tables import guessing
from vfl.tables.cells import abridge, quote, quote_all, quoted_option
from vfl.tables.columns import spelling_problem
from vfl.tables.schema import Feature, Schema

_ENOUGH_ROWS = 20  # in fewer, any column may happen to differ in every row
_IDENTIFIER = "looks like an identifier, which a model can only memorise. Leave it out with "
_COUNTER = re.compile(r"(?i)index|level_0|rownum|(.*[\W_])?(row|no\.?|nr|num|number|#)")
# What is neither a number nor a date here, yet seems to be ordered: 12 kg, Rs. 1.50, janv. 2024.
_LIKE_A_QUANTITY = re.compile(
    r"\W*\d[\d.,]* ?\D{1,12}|\S{1,4} ?\d+[.,]\d+|.*\W(19|20)\d\d|[^\W\d]{3,4}\.?-\d\d"
)


def describe(table: Table, schema: Schema) -> Iterator[str]:
    """A line for each kind of column, and one for the missing values."""
    for title, kind in (("numbers", "number"), ("dates", "date"), ("categories", "category")):
        if named := [_describe_feature(f) for f in schema.features if f.kind == kind]:
            yield f"{title}: {abridge(named, 30)}"
    counts = {column.name: np.isnan(column.values).sum() for column in table.columns}
    if incomplete := [f"{quote(name)} ({count:,})" for name, count in counts.items() if count]:
        yield f"missing values: {abridge(incomplete, 30)}"
    if by := table.split_by:
        how = "dates" if by.kind == "date" else "groups"
        yield f"rows are split by the {how} of {quote(by.name)}"
    if schema.notation.decimal == ",":
        yield "the decimal mark is a comma"


def validation_warnings(table: Table) -> Iterator[str]:
    groups = table.held_out if table.split_by is None else np.nan_to_num(table.split_by.values)
    if table.own_ids is None or groups is None:
        return
    if len(set(zip(table.ids, groups, strict=True))) > len(set(table.ids)):
        yield (
            "rows that meet one row of a partner can fall on both sides of this validation, "
            "so it says little about customers that the model has not seen"
        )


def scoring_warnings(columns: Sequence[Column], features: Sequence[Feature]) -> Iterator[str]:
    for column, feature in zip(columns, features, strict=True):
        new = sorted(set(column.categories).difference(feature.categories))
        if new and feature.categories:
            rows = (~np.isnan(column.recode(new))).sum()
            problem = f"column {quote(column.name)}: {quote_all(new, 3)} did not occur at training"
            yield f"{problem}, and count as missing in {rows:,} of {len(column.values):,} rows"


def _describe_feature(feature: Feature) -> str:
    count = f"{len(feature.categories):,}" if feature.kind == "category" else None
    detail = count or feature.unit or feature.date_format
    return quote(feature.name) + (f" ({detail})" if detail else "")


def refuse_doubtful(column: Column) -> None:
    """Refuse a feature that its owner must first drop, correct or declare as categories."""
    problem = _category_problem(column) if column.kind == "category" else _number_problem(column)
    if problem:
        advice = Text("pass {} for categories", quoted_option("categorical", column.name))
        raise InputError("column {} {}, or {}", quote(column.name), problem, advice)


def _number_problem(column: Column) -> str | Text | None:
    values = column.present()
    if column.kind == "date" or len(values) < _ENOUGH_ROWS or (values[:100] % 1).any():
        return None
    named = guessing.is_named_like_id(column.name) or _COUNTER.fullmatch(column.name)
    if named and len(np.unique(values)) >= 0.99 * len(values):
        return _IDENTIFIER + Option("drop") + ", rename it if it is an amount"
    sample = np.unique(values[:: len(values) // 2000 + 1])
    merged = len(np.unique(sample.astype(np.float32))) < min(0.75 * len(sample), 256)
    if merged and not 19000101 <= sample[0] <= 21000101:  # such dates lose only a day
        return "has values that float32, in which trees compare, merges. Subtract a base value"
    return None


def _category_problem(column: Column) -> str | Text | None:
    categories = column.categories
    if len(categories) >= max(0.9 * len(column.present()), _ENOUGH_ROWS):
        return _IDENTIFIER + Option("drop")
    if problem := spelling_problem(categories):
        return problem
    ordered = list(filter(_LIKE_A_QUANTITY.fullmatch, categories))
    if len(ordered) > max(len(categories) / 2, _ENOUGH_ROWS):
        return f"would lose the order of {quote_all(ordered, 3)}. Write plain numbers or dates"
    return None
