"""What the owner is told about how its columns were read. None of it reaches another party."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from parties.labels import class_key
from parties.table import Column, Table
from vfl.tables.cells import listed, quote
from vfl.tables.ids import is_named_like_id
from vfl.tables.numbers import MISSING_AMONG_NUMBERS, looks_like_number
from vfl.tables.schema import Feature, Schema

_ENOUGH_ROWS = 20  # in fewer, any column may happen to differ in every row


def describe(table: Table, schema: Schema) -> Iterator[str]:
    """A line for each kind of column, and one for the gaps."""
    details = {
        "number": lambda feature: "",
        "date": lambda feature: f" ({feature.date_format})" if feature.date_format else "",
        "category": lambda feature: f" ({len(feature.categories):,})",
    }
    for title, kind in (("numbers", "number"), ("dates", "date"), ("categories", "category")):
        if named := [quote(f.name) + details[kind](f) for f in schema.features if f.kind == kind]:
            yield f"{title}: {_some(named)}"
    gaps = {column.name: np.isnan(column.values).sum() for column in table.columns}
    if any(gaps.values()):
        yield f"gaps: {_some([f'{quote(name)} ({n:,})' for name, n in gaps.items() if n])}"
    if schema.notation.decimal == ",":
        yield "the decimal mark is a comma"


def training_doubts(columns: Sequence[Column]) -> Iterator[str]:
    if empty := [c.name for c in columns if len(c.values) and np.isnan(c.values).all()]:
        yield f"no values in {listed(empty)}"
    for column in columns:
        if _looks_like_identifier(column):
            yield (
                f"column {quote(column.name)} looks like an identifier, which a model can only "
                f"memorise. --drop {quote(column.name)} leaves it out"
            )
        elif column.kind == "category":
            yield from _category_doubts(column)


def scoring_doubts(columns: Sequence[Column], features: Sequence[Feature]) -> Iterator[str]:
    for column, feature in zip(columns, features, strict=True):
        name = quote(column.name)
        if (
            len(column.values) >= _ENOUGH_ROWS
            and not feature.empty
            and np.isnan(column.values).all()
        ):
            yield f"no values in {name}, which had some at training"
        new = sorted(set(column.categories).difference(feature.categories))
        if new and feature.categories:
            rows = (~np.isnan(column.recode(new))).sum()
            yield (
                f"column {name}: {listed(new, 3)} did not occur at training, "
                f"and count as missing in {rows:,} of {len(column.values):,} rows"
            )


def _looks_like_identifier(column: Column) -> bool:
    values = column.values[~np.isnan(column.values)]
    if len(values) < _ENOUGH_ROWS or column.kind == "date":
        return False
    if column.kind == "category":
        return len(column.categories) >= 0.9 * len(values)
    if (values[:100] % 1).any():
        return False
    counts_rows = len(values) - 1 <= np.ptp(values) < 1.1 * len(values)
    if not counts_rows and not is_named_like_id(column.name) and values.min() < 1e8:
        return False
    return len(np.unique(values)) >= 0.99 * len(values)


def _category_doubts(column: Column) -> Iterator[str]:
    name, categories = quote(column.name), column.categories
    for mark in sorted(MISSING_AMONG_NUMBERS.intersection(categories)):
        yield f"column {name}: {mark!r} is read as a category. --missing={mark} makes it a gap"
    seen: dict[str, str] = {}
    for category in categories:
        key = " ".join(unicodedata.normalize("NFKC", category).casefold().rstrip(".").split())
        if (twin := seen.setdefault(key, category)) != category:
            yield f"column {name}: {quote(twin)} and {quote(category)} are different categories"
            break
    numbers = [c for c in categories if looks_like_number(c) or isinstance(class_key(c), float)]
    if 0 < len(numbers) < len(categories):
        yield f"column {name} is read as categories, the numbers {listed(numbers, 3)} among them"
    elif not numbers and len(categories) > _ENOUGH_ROWS and all(c[0].isdigit() for c in categories):
        yield f"column {name} is read as categories, without order: {listed(categories, 3)}"


def _some(items: Sequence[str], most: int = 30) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
