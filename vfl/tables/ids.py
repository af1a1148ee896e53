"""Which rows these are. Ids are text, compared as typed less the spaces around them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from protocol.errors import InputError
from vfl.tables.cells import Cells, Places, quote
from vfl.tables.schema import ID_JOINER
from vfl.tables.sheet import FIRST_UNNAMED, Sheet, name_key

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|uid|uuid|guid|key)$|^id[\W_])|[a-z](Id|ID)$")


def is_named_like_id(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def find_id_columns(sheet: Sheet, names: Sequence[str], warnings: list[str]) -> dict[str, int]:
    """For each part of the id, its name in our output and its column."""
    if (
        [name_key(name) for name in names] == ["id"]
        and sheet.names[:1] == [FIRST_UNNAMED]
        # Beside a customer_id, an unnamed column is only row numbers, and would match wrong rows.
        and not any(map(is_named_like_id, sheet.names))
    ):
        warnings.append(
            f"no column is named {quote(names[0])}, so the unnamed first column is the id. "
            "Check that it identifies the same rows at every party"
        )
        return {names[0]: 0}
    return {name or "id": sheet.require(name, "--id") for name in names}


def id_text(cells: Cells) -> np.ndarray:
    """One part of the id for each row (dtype object); "" where it is empty."""
    values = cells.values
    if pa.types.is_floating(values.type):
        exact = 2 ** (24 if pa.types.is_float32(values.type) else 53)
        if (rounded := np.abs(np.asarray(values)) >= exact).any():
            raise cells.fault(
                rounded, "the id is a float too large to keep all its digits. Store ids as text"
            )
    if cells.is_text or pa.types.is_integer(values.type):
        text = pc.utf8_trim_whitespace(values.cast(pa.large_string())).fill_null("")
        return np.asarray(text, dtype=object)
    words, codes = cells.distinct()
    return np.array(words, dtype=object)[codes]


def read_ids(parts: Sequence[Cells], warnings: list[str]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The rows' distinct ids, and the parts that they were joined from."""
    texts = [id_text(cells) for cells in parts]
    for cells, text in zip(parts, texts, strict=True):
        if (empty := text == "").any():
            raise cells.fault(empty, "the id is empty")
        array = pa.array(text, pa.large_string())
        if (joined := np.asarray(pc.match_substring(array, ID_JOINER))).any():
            raise cells.fault(joined, "the id has a control character in it")
        shortened = np.asarray(pc.match_substring_regex(array, r"^\d(\.\d+)?[eE]\+\d+$"))
        if shortened.any():
            warnings.append(
                f"the id {quote(text[shortened][0])} ({cells.places.name(shortened)}) looks "
                "shortened by a spreadsheet, and matches only an id with the same spelling"
            )
    ids = texts[0]
    for text in texts[1:]:
        ids = ids + ID_JOINER + text
    _refuse_duplicates(ids, parts[0].places)
    return ids, texts


def shown(joined_id: str) -> str:
    return quote(joined_id.replace(ID_JOINER, ", "))


def _refuse_duplicates(ids: np.ndarray, places: Places) -> None:
    if len(set(ids)) == len(ids):
        return
    repeated = ids[pd.Index(ids, dtype=object).duplicated()]
    others = len(set(repeated)) - 1
    raise InputError(
        f"duplicate id {shown(repeated[0])} on {places.name(ids == repeated[0])}"
        + (f", and {others:,} other ids repeat too" if others else "")
        + ". Keep one row for each id, or repeat --id if several columns identify a row"
    )
