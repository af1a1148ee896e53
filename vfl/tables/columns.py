"""What a column is (numbers, dates or categories), and its values as that kind."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from parties.labels import class_key
from parties.table import Column, Kind
from protocol.errors import InputError
from vfl.tables import limits
from vfl.tables.cells import Cells, listed, quote
from vfl.tables.dates import days_since_1970, in_format, looks_like_date, parse_dates
from vfl.tables.numbers import (
    MISSING,
    MISSING_AMONG_NUMBERS,
    are_numbers,
    checked,
    looks_like_number,
    marked_numbers,
    not_a_number,
    parse_numbers,
)
from vfl.tables.schema import Feature, Notation

_TRUTH = {"true": "1", "false": "0"}


def learn_column(cells: Cells, notation: Notation, kind: Kind | None) -> tuple[Column, Feature]:
    """Reads a training column as `kind`, or as the kind that its cells show."""
    name, date_format = cells.name, None
    otherwise = f". If the column holds categories, pass --categorical {quote(name)}"
    if kind is None and cells.categorical:
        kind = "category"
    if kind is None and pa.types.is_timestamp(cells.values.type):
        kind = "date"
    if kind is None and (values := as_numbers(cells, notation)) is not None:
        column = Column(name, "number", values)
    elif (kind := kind or evident_kind(cells, notation)) == "number":
        raise not_a_number(cells, notation, otherwise)
    elif kind == "date":
        values, date_format = _as_dates(cells, notation, None, otherwise)
        column = Column(name, "date", values)
    else:
        column = _as_categories(cells, notation, ())
    empty = bool(np.isnan(column.values).all())
    return column, Feature(name, column.kind, column.categories, date_format, empty)


def read_column(cells: Cells, notation: Notation, feature: Feature) -> Column:
    """Reads a column as the kind that it was at training, whatever it looks like now."""
    if feature.kind == "category":
        column = _as_categories(cells, notation, feature.categories)
        return Column(feature.name, "category", column.values, column.categories)
    if feature.kind == "date":
        return Column(feature.name, "date", _as_dates(cells, notation, feature.date_format)[0])
    values = as_numbers(cells, notation)
    if values is None and not feature.empty:
        raise not_a_number(cells, notation, ". The column held numbers at training")
    # The model learned nothing from a column that was empty, so any text in it changes nothing.
    gaps = np.full(len(cells.values), np.nan)
    return Column(feature.name, "number", gaps if values is None else values)


def as_numbers(cells: Cells, notation: Notation) -> np.ndarray | None:
    """None unless every cell is a number or a gap. True and false are 1 and 0."""
    if pa.types.is_timestamp(cells.values.type):
        return None
    if not cells.is_text:
        return checked(np.asarray(cells.values.cast(pa.float64(), safe=False)), cells, notation)
    if (values := parse_numbers(cells.values, notation)) is not None:
        return checked(values, cells, notation)
    words, codes = cells.distinct()
    values = parse_numbers(pa.array([_TRUTH.get(w.lower(), w) for w in words]), notation)
    return None if values is None else checked(values[codes], cells, notation)


def evident_kind(cells: Cells, notation: Notation) -> Kind:
    """What most of a text column is. The rest is then a fault, and no reason for categories."""
    words, codes = cells.distinct()
    marks = MISSING_AMONG_NUMBERS.union(notation.missing)
    filled = np.array([word not in marks for word in words], bool)
    counts = np.bincount(codes, minlength=len(words)) * filled

    def mostly(fits: Sequence[bool] | np.ndarray) -> bool:
        fitting = filled & fits
        return 2 * counts[fitting].sum() >= counts.sum() or 2 * fitting.sum() > filled.sum()

    if notation.date_format and mostly(~np.isnan(in_format(words, notation.date_format))):
        return "date"
    if mostly(list(map(looks_like_date, words))):
        return "date"
    if mostly(are_numbers(words, notation) | list(map(looks_like_number, words))):
        return "number"
    return "category"


def marked_missing(words: Sequence[str], notation: Notation) -> np.ndarray:
    """True for each word that is a gap even among text."""
    marks = MISSING.union(notation.missing)
    numbers = marked_numbers(notation)
    return np.array(
        [w in marks or (bool(numbers) and class_key(w) in numbers) for w in words], bool
    )


def _as_dates(
    cells: Cells, notation: Notation, trained: str | None, otherwise: str = ""
) -> tuple[np.ndarray, str | None]:
    if pa.types.is_timestamp(cells.values.type) and not notation.missing:
        return days_since_1970(np.asarray(cells.values)), None
    return parse_dates(cells, notation, trained, otherwise)


def _as_categories(cells: Cells, notation: Notation, known: Sequence[str]) -> Column:
    words, codes = cells.distinct()
    gaps = marked_missing(words, notation)
    if not known and are_numbers(words, notation).all():
        gaps |= [word in MISSING_AMONG_NUMBERS for word in words]
    if notation.decimal == ",":
        words = [w.replace(",", ".") if re.fullmatch(r"-?\d+,\d+", w) else w for w in words]
    # A gap turns a column of whole numbers into floats in most programs that save one.
    words = [w.partition(".")[0] if re.fullmatch(r"-?\d+\.0", w) else w for w in words]
    if known:
        words = _spelled_as_known(words, known)
    categories = sorted({word for word, gap in zip(words, gaps, strict=True) if not gap})
    if not known and len(categories) > limits.MAX_CATEGORIES:
        raise InputError(
            f"column {quote(cells.name)} has {len(categories):,} categories "
            f"({listed(categories, 3)}), and the limit is {limits.MAX_CATEGORIES:,}. "
            f"Pass --drop {quote(cells.name)}"
        )
    position = {category: i for i, category in enumerate(categories)}
    lookup = np.where(gaps, np.nan, [position.get(word, np.nan) for word in words])
    return Column(cells.name, "category", lookup[codes], tuple(categories))


def _spelled_as_known(words: list[str], known: Sequence[str]) -> list[str]:
    """Another program may save category 007 as 7, or true as TRUE."""
    new = set(words).difference(known)
    if not any(isinstance(_value_of(word), float) for word in new):
        return words
    alike: dict[float | str, list[str]] = {}
    for category in known:
        alike.setdefault(_value_of(category), []).append(category)
    same = {word: found[0] for word in new if len(found := alike.get(_value_of(word), [])) == 1}
    return [same.get(word, word) for word in words]


def _value_of(word: str) -> float | str:
    # A float cannot tell longer codes apart.
    return class_key(_TRUTH.get(word.lower(), word)) if len(word) <= 15 else word
