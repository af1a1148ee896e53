"""The options that say how a table is read. They are private: no other party sees them."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from protocol.errors import InputError
from protocol.text import Option


def _help(text: str) -> Meta:
    return Meta(description=text)


class FileOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a file was saved, and where its ids are. Prediction uses these and no others."""

    id: Annotated[
        tuple[str, ...],
        _help("Column that identifies a row; repeat it for an id of several columns."),
    ] = ()
    id_format: Annotated[
        tuple[str, ...],
        _help("Put ids into one form: integer, phone:COUNTRY, email, month, date or text."),
    ] = ()
    join_on: Annotated[
        tuple[str, ...],
        _help("Column that partners are matched on; the active party may repeat its values."),
    ] = ()
    id_lag: Annotated[
        dict[str, int], _help("COLUMN=1: the active party's June meets the partners' May.")
    ] = {}
    query: Annotated[
        str | None, _help("The SELECT that gives the table, if that is the URL of a database.")
    ] = None
    encoding: Annotated[
        str | None, _help("Encoding of a text file, such as gbk. Default: UTF-8.")
    ] = None
    separator: Annotated[
        str | None, _help("Character between cells, or 'tab'. Default: the one in the header.")
    ] = None
    escape: Annotated[
        Literal["backslash"] | None, _help('For a file that writes a quote in a cell as \\".')
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        _help("Decimal mark. Default: a point, unless the file shows it is a comma."),
    ] = None
    thousands: Annotated[str | None, _help("Mark between thousands, such as ',' for 1,200.")] = None
    missing: Annotated[
        tuple[str, ...], _help("A value that means missing, such as -999, beside the usual ones.")
    ] = ()
    date_format: Annotated[
        tuple[str, ...] | None, _help("How dates are written, such as %d/%m/%Y.")
    ] = None
    skip_rows: Annotated[
        Annotated[int, Meta(ge=0, le=1_000_000)] | None,
        _help("Lines above the header, such as a title."),
    ] = None
    sheet: Annotated[
        str | None, _help("Sheet of a workbook. Default: the one with the columns.")
    ] = None
    accept_changed: Annotated[
        tuple[str, ...], _help("Column to accept although it is plainly unlike that of training.")
    ] = ()

    def __post_init__(self) -> None:
        for name, columns in (("id", self.id), ("join_on", self.join_on)):
            _require(len(set(columns)) == len(columns), name, "names the same column twice")
        for form in by_column(self.id_format).values():
            is_known = re.fullmatch("integer|phone(:[A-Za-z]{2})?|email|month|date|text", form)
            choices = "integer, phone:GB (or another country), email, month, date or text"
            _require(is_known, "id_format", f"is {choices}, not {form!r}")
        in_range = all(0 <= lag <= 10_000 for lag in self.id_lag.values())
        _require(in_range, "id_lag", "is from 0 to 10,000: a later month would leak the future")
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            option = Option("encoding", self.encoding, quoted=True)
            raise InputError("{} is not a text encoding", option) from None
        if self.delimiter is not None:
            fits = re.fullmatch(r'[^"\r\n\0\x80-\U0010ffff]', self.delimiter)
            _require(fits, "separator", f"must be one character or 'tab', not {self.separator!r}")
        is_mark = self.thousands in (None, ",", ".", " ", "'", "_")
        _require(is_mark, "thousands", f"must be one of , . ' _ or a space: {self.thousands!r}")
        if self.thousands is not None and self.thousands == self.decimal:
            raise InputError("{} and {} must differ", Option("thousands"), Option("decimal"))

    @property
    def delimiter(self) -> str | None:
        """`separator` as a character."""
        return "\t" if self.separator in ("tab", "\\t") else self.separator

    def id_formats(self) -> dict[str, str]:
        """The format by column, with "" for all others. A lagged column holds months or dates."""
        formats = by_column(self.id_format)
        lagged_format = "date" if formats.get("") == "date" else "month"
        return dict.fromkeys(self.id_lag, lagged_format) | formats


class TableOptions(FileOptions, frozen=True, kw_only=True):
    """`FileOptions` and what the columns mean, which training stores for prediction."""

    label: Annotated[str | None, _help("Column to predict.")] = None
    positive_label: Annotated[
        str | None, _help("The event in a binary label. Default: 1, true or yes.")
    ] = None
    weight: Annotated[str | None, _help("Column with each row's weight.")] = None
    offset: Annotated[
        str | None,
        _help("Column added to each row's margin, such as log exposure. Prediction needs it too."),
    ] = None
    class_weight: Annotated[
        dict[str, float] | Literal["balanced"] | None,
        _help("A class's weight as LABEL=WEIGHT, or 'balanced'."),
    ] = None
    drop: Annotated[tuple[str, ...], _help("Column to leave out.")] = ()
    categorical: Annotated[
        tuple[str, ...], _help("Column to read as categories, even if it holds numbers.")
    ] = ()
    dates: Annotated[
        tuple[str, ...], _help("Column to read as dates, even if it holds numbers.")
    ] = ()
    split_by: Annotated[
        str | None,
        _help("Column whose latest dates, or whole groups, validate. Not a feature. '' clears it."),
    ] = None
    validation_query: Annotated[
        str | None,
        _help("The SELECT that gives validation rows, by default from the table's own database."),
    ] = None
    monotone: Annotated[
        dict[str, int], _help("COLUMN=1 if scores may only rise with it, COLUMN=-1 if only fall.")
    ] = {}
    edges: Annotated[
        dict[str, tuple[str, ...]], _help("On a scorecard, where a column's ranges start.")
    ] = {}
    special_codes: Annotated[
        dict[str, tuple[str, ...]], _help("On a scorecard, a column's values that get a bin each.")
    ] = {}
    publish: Annotated[
        dict[str, str], _help("A name that other parties see for a column, in place of its number.")
    ] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        for column, sign in self.monotone.items():
            _require(sign in (-1, 1), "monotone", f"takes 1 or -1, not {sign!r} for {column!r}")
        if isinstance(self.class_weight, dict):
            for label, weight in self.class_weight.items():
                rule = f"of {label!r} must be above 0, not {weight}"
                _require(0 < weight < math.inf, "class_weight", rule)


def by_column(entries: Iterable[str] | None) -> dict[str, str]:
    """Parse entries of the form COLUMN=VALUE. A bare VALUE, for any column, goes under ""."""
    return dict(entry.rpartition("=")[::2] for entry in entries or ())


def _require(condition: object, option: str, rule: str) -> None:
    if not condition:
        raise InputError("{} {}", Option(option), rule)
