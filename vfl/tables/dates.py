"""Text to dates, as days since 1970-01-01 in UTC. The order of day and month is never guessed."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from protocol.errors import InputError
from vfl.tables.cells import Cells, quote
from vfl.tables.numbers import MISSING_AMONG_NUMBERS
from vfl.tables.schema import Notation

_YEAR_FIRST = re.compile(r"\d{4}(-\d\d$|([-/.])\d\d?\2\d\d?($|[T ]\d))")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_LAST = re.compile(
    rf"(\d\d?([-/.])\d\d?\2(\d\d|\d{{4}})|\d\d?[- ]{_MONTH}[- ](\d\d|\d{{4}})"
    rf"|{_MONTH}( \d\d?,?)?[- ]\d{{4}})( \d\d?:.*)?$",
    re.IGNORECASE,
)
_DAYS = [
    *(
        mark.join(order)
        for mark in "/.-"
        for order in (
            ("%d", "%m", "%Y"),
            ("%m", "%d", "%Y"),
            ("%d", "%m", "%y"),
            ("%m", "%d", "%y"),
            ("%y", "%m", "%d"),
        )
    ),
    *(
        day.replace("%b", month)
        for month in ("%b", "%B")
        for day in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y", "%b %Y", "%b-%Y")
    ),
]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


def looks_like_date(word: str) -> bool:
    return bool(_YEAR_FIRST.match(word) or _YEAR_LAST.match(word))


def days_since_1970(moments: np.ndarray) -> np.ndarray:
    return (moments.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def parse_dates(
    cells: Cells, notation: Notation, trained: str | None, otherwise: str = ""
) -> tuple[np.ndarray, str | None]:
    """Each row's date, NaN for a gap, and the format that was needed beside ISO 8601.

    `trained` is the column's format at training, which settles what this file leaves open.
    """
    distinct, codes = cells.distinct()
    words = np.array(distinct, dtype=object)
    marks = MISSING_AMONG_NUMBERS.union(notation.missing)
    filled = np.array([word not in marks for word in distinct], bool)
    days = np.full(len(words), np.nan)

    def unread() -> np.ndarray:
        return filled & np.isnan(days)

    used = notation.date_format
    if used is not None:
        days[filled] = in_format(words[filled], used)
    iso = unread() & np.array([bool(_YEAR_FIRST.match(word)) for word in distinct], bool)
    days[iso] = in_format(words[iso], "ISO8601")
    if used is None and (rest := unread()).any():
        used, rival = _best_format(words[rest], trained)
        if used is not None:
            days[rest] = in_format(words[rest], used)
        if used is not None and rival is not None and not unread().any():
            unclear = (rest & (days != in_format(words, rival)))[codes]
            raise cells.fault(
                unclear,
                f"the date {quote(words[codes[unclear][0]])} is ambiguous. "
                f"Pass --date-format '{used}' or --date-format '{rival}'{otherwise}",
            )
    if (bad := unread()[codes]).any():
        raise cells.fault(
            bad,
            f"{quote(words[codes[bad][0]])} is not a date{f' like {used}' if used else ''}. "
            f"Correct it, or pass --date-format, or --missing if it marks a gap{otherwise}",
        )
    return days[codes], used


def in_format(words: Sequence[str] | np.ndarray, date_format: str) -> np.ndarray:
    """Days since 1970 for each word, and NaN for one that does not fit the format."""
    # pandas would read these two as the time on the clock.
    known = pd.Index([None if word in ("now", "today") else word for word in words], dtype=object)
    try:
        moments = pd.to_datetime(known, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {quote(date_format)} is not valid: {error}") from None
    return days_since_1970(moments.tz_localize(None).to_numpy())


def _best_format(words: np.ndarray, trained: str | None) -> tuple[str | None, str | None]:
    """The format that reads most words, and another that reads as many but as other dates."""
    if trained is not None and not np.isnan(in_format(words, trained)).any():
        return trained, None
    example = next((word for word in words if _YEAR_LAST.match(word)), None)
    if example is None:
        return trained, None
    formats = [day + time for day in _DAYS for time in _TIMES if bool(time) == (":" in example)]
    readings = {f: in_format(words, f) for f in formats if not np.isnan(in_format([example], f)[0])}
    if not readings:
        return trained, None
    best = min(readings, key=lambda f: np.isnan(readings[f]).sum())
    rivals = (
        other
        for other, days in readings.items()
        if not np.isnan(days).any() and (days != readings[best]).any()
    )
    return best, next(rivals, None)
