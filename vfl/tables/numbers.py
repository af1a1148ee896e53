"""Text to numbers. Every float is the nearest one to its digits, as Python's `float` gives."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from protocol.errors import InputError
from vfl.tables.cells import Cells, Values, quote
from vfl.tables.options import FileOptions
from vfl.tables.schema import Notation

# These mean "missing" in any column but an id.
MISSING = frozenset(
    {"", "?", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"}
)
# These do so among numbers and dates. Among text they may be real: NA is Namibia.
MISSING_AMONG_NUMBERS = MISSING | {
    spelling
    for mark in ("na", "n/a", "n.a.", "#na", "nan", "none", "null", "nil", "-", "--", ".", "\u2014")
    for spelling in (mark, mark.upper(), mark.title())
}

LARGEST = float(np.finfo(np.float32).max)

_PLAIN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# What a person would call a number: 1,200 or 12% or $5 or (3.50) as well.
_LOOSE = re.compile(
    r"[-+\u2212(<>~'$\u20ac\u00a3\u00a5\s]*[.,]?\d[\d.,'\u2019\s]*"
    r"([eE][+-]?\d+)?[-%)$\u20ac\u00a3\u00a5\s]*"
)
_THOUSANDS = {",": ",", ".": r"\.", " ": "[ \u00a0\u202f]", "'": "['\u2019]", "_": "_"}


def parse_numbers(text: Values, notation: Notation) -> np.ndarray | None:
    """Float64 with NaN for a missing mark; None if some cell is neither that nor a number."""
    # A cast is slow to fail, so each is first tried on a few cells.
    if notation.decimal == "." and notation.thousands is None:
        with suppress(pa.ArrowInvalid):
            _cast(text[:32])
            return _cast(text)
    with suppress(pa.ArrowInvalid):
        _cast(_standard(text[:32], notation))
        return _cast(_standard(text, notation))
    return None


def are_numbers(words: list[str], notation: Notation) -> np.ndarray:
    """True for each word that is a number or a missing mark."""
    standard = _standard(pa.array(words, pa.large_string()), notation)
    return np.asarray(pc.match_substring_regex(standard, _PLAIN).fill_null(True))


def looks_like_number(word: str) -> bool:
    return _LOOSE.fullmatch(word) is not None


def checked(values: np.ndarray, cells: Cells, notation: Notation) -> np.ndarray:
    """A copy with the owner's missing marks, such as -999, as NaN. Refuses what no model takes."""
    values = values + 0.0  # which also turns -0.0 into 0.0
    for mark in marked_numbers(notation):
        values[values == mark] = np.nan
    beyond = np.abs(values) > LARGEST
    if beyond.any():
        value = values[beyond][0]
        problem = "is infinite" if np.isinf(value) else f"is beyond the limit of {LARGEST:.1e}"
        raise cells.fault(
            beyond, f"{value} {problem}. Replace it, or pass --missing={value} to read it as a gap"
        )
    return values


@cache
def marked_numbers(notation: Notation) -> tuple[float, ...]:
    """The owner's missing marks that are numbers, so that -999 also covers -999.0."""
    numbers = []
    for mark in notation.missing:
        with suppress(ValueError):
            numbers.append(float(mark.replace(notation.decimal, ".")))
    return tuple(numbers)


def not_a_number(cells: Cells, notation: Notation, otherwise: str = "") -> InputError:
    """The error for a column of numbers with something else in it, naming the likely cure."""
    words, codes = cells.distinct()
    bad = ~are_numbers(words, notation)[codes]
    if not bad.any():
        return InputError(f"column {quote(cells.name)} has invisible characters among its numbers")
    word = words[codes[bad][0]]
    cures = [flags for flags, other in _OTHER_NOTATIONS.items() if are_numbers([word], other)[0]]
    if cures:
        cure = f"Pass {' or '.join(cures[:2] if _is_grouped(word) else cures[:1])} to read it"
    elif looks_like_number(word):
        cure = "Write it as a plain number"
    else:
        cure = f"Correct it, or pass --missing {quote(word)} if it marks a gap"
    return cells.fault(bad, f"{quote(word)} is not a number. {cure}{otherwise}")


_OTHER_NOTATIONS = {
    "--decimal '.'": Notation(),
    "--thousands ','": Notation(".", ","),
    "--decimal ','": Notation(","),
    "--thousands '.'": Notation(",", "."),
    "--thousands ' '": Notation(".", " "),
    "--thousands ' ' --decimal ','": Notation(",", " "),
    '--thousands "\'"': Notation(".", "'"),
}


def declared_notation(options: FileOptions, trained: Notation | None = None) -> Notation:
    """What the options say, with `trained` for whatever they leave open."""
    trained = trained or Notation()
    decimal, thousands = trained.decimal, trained.thousands
    if options.decimal or options.thousands:
        decimal = options.decimal or ("," if options.thousands == "." else ".")
        thousands = options.thousands
    missing = tuple(dict.fromkeys(mark.strip() for mark in (*trained.missing, *options.missing)))
    return Notation(decimal, thousands, missing, options.date_format)


def decimal_marks(words: Iterable[str]) -> tuple[set[str], str | None]:
    """The decimal marks that these cells prove, and a cell such as 1.200 that could be either."""
    proven, unclear = set(), None
    for word in words:
        if found := re.fullmatch(r"\s*[+-]?\d*([.,])\d+([eE][+-]?\d+)?\s*", word):
            if not _is_grouped(word):
                proven.add(found[1])
            elif found[1] == ".":
                unclear = unclear or word
    return proven, unclear


def _is_grouped(word: str) -> bool:
    return re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", word.strip()) is not None


def _standard(text: Values, notation: Notation) -> Values:
    """Numbers with a decimal point and nothing between thousands; null for a missing mark."""
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.is_in(text, value_set=_marks(notation)), None, text)
    if notation.thousands is not None:
        mark = _THOUSANDS[notation.thousands]
        # Groups of two are for lakhs and crores, as in 12,34,567.
        grouped = rf"^[+-]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}(\{notation.decimal}\d*)?$"
        joined = pc.replace_substring_regex(text, mark, "")
        text = pc.if_else(pc.match_substring_regex(text, grouped), joined, text)
    if notation.decimal == ",":
        # A point that is still there must fail to parse, and not pass for the decimal mark.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text


@cache
def _marks(notation: Notation) -> pa.Array:
    return pa.array([*MISSING_AMONG_NUMBERS, *notation.missing])


def _cast(text: Values) -> np.ndarray:
    return np.asarray(text.cast(pa.float64()))
