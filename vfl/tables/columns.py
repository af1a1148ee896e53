"""Read a column's cells as numbers, dates or categories, at training and at prediction."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from parties.core.labels import class_key
from parties.core.table import Column, Kind
from protocol.errors import InputError
from protocol.text import Option, Text
from vfl.tables import guessing, limits, numbers
from vfl.tables.cells import Cells, quote, quoted_option, tidy
from vfl.tables.dates import in_format, parse_dates
from vfl.tables.schema import Feature

_TRUTH = {"true": "1", "false": "0"}
_FLAGS = dict.fromkeys(["yes", "y", "t"], 1.0) | dict.fromkeys(["no", "n", "f"], 0.0)
RATES = ("%", "\uff05", "‰")


def learn_column(
    cells: Cells, kind: Kind | None, earlier: Feature | None = None
) -> tuple[Column, Feature]:
    """Read a training column as `kind`, or as an `earlier` run did, or as its cells suggest."""
    if earlier is not None and kind in (None, earlier.kind):
        column = read_column(cells, earlier)
        return column, replace(earlier, categories=column.categories)
    name = cells.name
    advice = ". If the column holds categories, pass " + quoted_option("categorical", name)
    if kind is None and pa.types.is_dictionary(cells.source_type):
        kind = "category"
    if kind is None and pa.types.is_timestamp(cells.values.type):
        kind = "date"
    if kind is None and (parsed := as_numbers(cells)) is not None:
        values, unit = parsed
        feature = Feature(name, "number", unit=unit, empty=bool(np.isnan(values).all()))
        return Column(name, "number", values), feature
    if kind is None:
        date_format = cells.notation.date_format
        fits_format = ~np.isnat(in_format(cells.words, date_format)) if date_format else False
        kind = guessing.evident_kind(cells, fits_format)
    if kind == "number":
        refuse_non_numbers(cells, advice)
    if kind == "date":
        column, feature = _as_dates(cells, Feature(name, kind, past=None), advice)
    else:
        column = _as_categories(cells, Feature(name, kind))
        feature = Feature(name, kind, column.categories)
    if len(column.categories) > limits.MAX_CATEGORIES:
        count = f"{len(column.categories):,} categories, over {limits.MAX_CATEGORIES:,}"
        raise InputError(f"column {quote(name)} has {count}. Pass " + quoted_option("drop", name))
    return column, replace(feature, empty=bool(np.isnan(column.values).all()))


def read_column(cells: Cells, feature: Feature) -> Column:
    """Read a column as the kind that it was at training, whatever it looks like now."""
    if feature.kind == "category":
        return _as_categories(cells, feature)
    if feature.kind == "date":
        return _as_dates(cells, feature)[0]
    if (parsed := as_numbers(cells, feature.unit)) is None:
        if not feature.empty:
            sign = f" in {feature.unit}" if feature.unit else ""
            refuse_non_numbers(cells, f". The column held numbers{sign} at training", feature.unit)
        # The model learned nothing from a column that was empty, so text in it changes nothing.
        return Column(feature.name, "number", np.full(len(cells.values), np.nan))
    values, _ = parsed
    if feature.unit in RATES:
        _refuse_fractions(cells, values, feature.unit)
    return Column(feature.name, "number", values)


def as_numbers(cells: Cells, unit: str | None = None) -> tuple[np.ndarray, str] | None:
    """The values as float64, and their unit; None if a cell is neither a number nor missing."""
    if pa.types.is_timestamp(cells.values.type):
        return None
    if not cells.is_text:
        values = np.asarray(cells.values.cast(pa.float64(), safe=False))
        return numbers.check_values(values, cells), ""
    if (parsed := numbers.parse_numbers(cells.values, cells.notation)) is not None:
        return numbers.check_values(parsed, cells), ""
    words, unit = _plain_words(cells, unit)
    parsed = numbers.parse_numbers(pa.array(words, pa.large_string()), cells.notation)
    return None if parsed is None else (numbers.check_values(parsed[cells.codes], cells), unit)


def refuse_non_numbers(cells: Cells, advice: str | Text = "", unit: str | None = None) -> NoReturn:
    """Refuse a column of numbers with something else in it, and name the likely remedy."""
    words, _ = _plain_words(cells, unit)
    bad = ~numbers.are_numbers(words, cells.notation)
    word = words[bad.argmax()]
    if options := guessing.options_that_read(word):
        remedy = Text(". Pass {} to read it{}", options, advice)
    elif re.match(r"(?!#).*\d", word) and (word[0] in "<>" or not guessing.looks_like_number(word)):
        # Such as 3+ or <18.
        remedy = Text("{}. Otherwise correct it", advice) if advice else Text(". Correct it")
    elif guessing.looks_like_number(word):
        signs = "one currency or percent sign"
        remedy = Text(". Write plain numbers, or {} in every cell{}", signs, advice)
    else:
        option = quoted_option("missing", word)
        remedy = Text(". Correct it, or pass {} if it marks a missing value{}", option, advice)
    raise cells.error_about(bad if bad.any() else ~bad, "is not a number" + remedy)


def missing_words(cells: Cells, known: Sequence[str] = ()) -> np.ndarray:
    """True for each word that means missing even among text. Refuse a failed formula's error."""
    errors = cells.among(numbers.ERRORS.difference(known, cells.notation.missing))
    problem = "is a spreadsheet's error. Correct it, or name it in " + Option("missing")
    cells.refuse_words(errors, problem)
    missing = cells.among({*numbers.MISSING, *cells.notation.missing})
    if marks := numbers.marked_numbers(cells.notation):
        missing |= np.array([class_key(word) in marks for word in cells.words], bool)
    return missing


@lru_cache(limits.MAX_CATEGORIES)  # a service asks again for each record with a new word
def category_key(word: str) -> float | str:
    """What another program's spellings of a category share: 007 and 7, Rents and RENTS."""
    key = " ".join(unicodedata.normalize("NFKC", tidy(word)).casefold().rstrip(".").split())
    # A float cannot tell longer codes apart.
    return class_key(_TRUTH.get(key, key)) if len(key) <= 15 else key


def spelling_problem(categories: Iterable[str]) -> str | None:
    """Name two categories that seem to be spellings of one, if there are such."""
    seen: dict[float | str, str] = {}
    for category in categories:
        if (first := seen.setdefault(category_key(category), category)) != category:
            return f"has both {quote(first)} and {quote(category)}. Spell them alike"
    return None


def _refuse_fractions(cells: Cells, values: np.ndarray, unit: str) -> None:
    """Refuse small rates without their sign, because a spreadsheet saves 8.9% as 0.089."""
    bare = np.array([unit not in word for word in cells.words], bool)[cells.codes]
    small = bare & (values != 0) & (np.abs(values) <= 2)
    large = bare & (np.abs(values) > 2)
    if small.sum() >= large.sum() or cells.places.unit == "record":  # each record stands alone
        problem = f"the column had {unit} signs at training, and 0.5 may mean 0.5{unit} or a half"
        cells.refuse(small, f"{problem}. Write each value with its sign")


def _plain_words(cells: Cells, unit: str | None) -> tuple[list[str], str]:
    """The words without their unit, and that unit: `unit`, or else the one that all have."""
    words = np.where(numbers.present_words(cells), cells.words, "")
    detected = unit or guessing.common_unit(words)
    # A percent sign that training did not see could mean either 12 or 0.12.
    unit = "" if unit == "" and detected in RATES else detected
    plain = [numbers.plain_amount(word, unit) for word in words]
    return [_TRUTH.get(word.lower(), word) for word in plain], unit


def _as_dates(cells: Cells, feature: Feature, advice: str | Text = "") -> tuple[Column, Feature]:
    if pa.types.is_timestamp(cells.values.type) and not cells.notation.missing:
        moments = np.asarray(cells.values)
    else:
        moments, feature = parse_dates(cells, feature, advice)
        moments = moments[cells.codes]
    days = (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return Column(feature.name, "date", days), feature


def _as_categories(cells: Cells, feature: Feature) -> Column:
    known = feature.categories
    words = list(cells.words)
    missing = missing_words(cells, known)
    if numbers.are_numbers(cells.words[~missing], cells.notation).all():
        missing |= cells.among(numbers.MISSING_AMONG_NUMBERS.difference(known))
    if cells.notation.decimal == ",":
        words = [w.replace(",", ".") if re.fullmatch(r"-?\d+,\d+", w) else w for w in words]
    # Most programs save whole numbers as floats once their column has a missing value.
    words = [w.partition(".")[0] if re.fullmatch(r"-?\d+\.0", w) else w for w in words]
    words = _spelled_as_known(words, known)
    categories = sorted(set(compress(words, ~missing)))
    position = {category: i for i, category in enumerate(categories)}
    lookup = np.where(missing, np.nan, [position.get(word, np.nan) for word in words])
    return Column(feature.name, "category", lookup[cells.codes], tuple(categories))


def _spelled_as_known(words: list[str], known: Sequence[str]) -> list[str]:
    """Replace each new word by the `known` category that it respells, if there is just one."""
    new = set(words).difference(known, [""])
    if not known or not new:
        return words
    alike: dict[float | str, list[str]] = {}
    for category in known:
        alike.setdefault(category_key(category), []).append(category)
    # Y and true are one value only in a column of flags: elsewhere, F may mean female.
    flags: dict[Any, float] = _FLAGS if alike.keys() <= {*_FLAGS, 0, 1} else {}
    unique = {flags.get(key, key): names[0] for key, names in alike.items() if len(names) == 1}
    keys = {word: category_key(word) for word in new}
    respelled = {word: unique.get(flags.get(key, key), word) for word, key in keys.items()}
    return [respelled.get(word, word) for word in words]
