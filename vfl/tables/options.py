"""How an owner's table is to be read. These settings are private: no other party sees them."""

import codecs
import math
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from protocol.errors import InputError


class FileOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a file was saved, and where its ids are. Prediction uses these and no others."""

    id: Annotated[
        tuple[str, ...],
        Meta(description="Column that identifies a row; repeat it for an id of several columns."),
    ] = ()
    encoding: Annotated[
        str | None, Meta(description="Encoding of a text file, such as gbk. Default: UTF-8.")
    ] = None
    separator: Annotated[
        str | None,
        Meta(description="Character between cells, or 'tab'. Default: the one in the header."),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        Meta(description="Decimal mark. Default: a point, unless the file shows it is a comma."),
    ] = None
    thousands: Annotated[
        str | None, Meta(description="Mark between thousands, such as ',' for 1,200.")
    ] = None
    missing: Annotated[
        tuple[str, ...],
        Meta(description="A value that means missing, such as -999, beside the usual ones."),
    ] = ()
    date_format: Annotated[
        str | None, Meta(description="How dates are written, such as %d/%m/%Y.")
    ] = None
    skip_rows: Annotated[
        Annotated[int, Meta(ge=0, le=1_000_000)] | None,
        Meta(description="Lines above the header, such as a title."),
    ] = None
    sheet: Annotated[
        str | None, Meta(description="Sheet of a workbook. Default: the one with the columns.")
    ] = None

    def __post_init__(self) -> None:
        if len(set(self.id)) < len(self.id):
            raise InputError("--id names the same column twice")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, UnicodeError):
                raise InputError(f"--encoding {self.encoding!r} is not a text encoding") from None
        delimiter = self.delimiter
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'
        ):
            raise InputError(f"--separator must be one character or 'tab', not {self.separator!r}")
        if self.thousands not in (None, ",", ".", " ", "'", "_"):
            raise InputError(f"--thousands must be one of , . ' _ or a space: {self.thousands!r}")
        if self.thousands is not None and self.thousands == self.decimal:
            raise InputError("--thousands and --decimal must differ")

    @property
    def delimiter(self) -> str | None:
        """`separator` as a character."""
        return "\t" if self.separator in ("tab", "\\t") else self.separator


class TableOptions(FileOptions, frozen=True, kw_only=True):
    """Adds what the columns mean. Training stores that, so prediction need not be told again."""

    label: Annotated[str | None, Meta(description="Column to predict.")] = None
    positive_label: Annotated[
        str | None,
        Meta(description="The event in a binary label. Default: the one that sorts last."),
    ] = None
    weight: Annotated[str | None, Meta(description="Column with each row's weight.")] = None
    class_weight: Annotated[
        dict[str, float] | Literal["balanced"] | None,
        Meta(description="A class's weight as LABEL=WEIGHT, or 'balanced'."),
    ] = None
    drop: Annotated[tuple[str, ...], Meta(description="Column to leave out.")] = ()
    categorical: Annotated[
        tuple[str, ...], Meta(description="Column to read as categories, even if it holds numbers.")
    ] = ()
    dates: Annotated[
        tuple[str, ...], Meta(description="Column to read as dates, even if it holds numbers.")
    ] = ()
    split_by: Annotated[
        str | None,
        Meta(description="Column whose latest dates, or whole groups, validate. Not a feature."),
    ] = None
    monotone: Annotated[
        dict[str, int],
        Meta(description="COLUMN=1 if scores may only rise with it, COLUMN=-1 if only fall."),
    ] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        for column, direction in self.monotone.items():
            if direction not in (-1, 1):
                raise InputError(f"--monotone takes 1 or -1, not {direction!r} for {column!r}")
        if isinstance(self.class_weight, dict):
            for label, weight in self.class_weight.items():
                if not 0 < weight < math.inf:
                    raise InputError(f"--class-weight of {label!r} must be above 0, not {weight}")
