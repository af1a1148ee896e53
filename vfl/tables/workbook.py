"""Read Excel workbooks. Formulas are read as the values last saved with them."""

import itertools
import re
import warnings
import zipfile
from typing import Any

import numpy as np

from protocol.errors import InputError
from protocol.text import Option
from vfl.tables import guessing, limits
from vfl.tables.cells import RowNumbers, abridge, cell_text, from_objects, quote, quote_all
from vfl.tables.files import File
from vfl.tables.options import FileOptions
from vfl.tables.schema import Notation
from vfl.tables.sheet import Expected, Sheet, column_names, name_key


def read_workbook(
    workbook: File, options: FileOptions, expected: Expected, notation: Notation
) -> Sheet:
    try:
        with workbook.open() as file, zipfile.ZipFile(file) as archive:
            unzipped = sum(entry.file_size for entry in archive.infolist())
        limits.check_limit(unzipped, limits.MAX_WORKBOOK_BYTES, "bytes when unzipped")
        # openpyxl's warnings are about styles and drawings, not values.
        with workbook.open() as file, warnings.catch_warnings(action="ignore"):
            return _read(file, options, expected, notation)
    except InputError:
        raise
    except (zipfile.BadZipFile, LookupError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(f"it is not a readable xlsx workbook: {error}") from None


def _read(file: Any, options: FileOptions, expected: Expected, notation: Notation) -> Sheet:
    sheets = _worksheets(file, data_only=True)
    if not sheets:  # openpyxl passes over those whose XML has the namespaces of the strict form
        raise InputError("it has no sheet, or is Strict Open XML: save it as an Excel Workbook")
    if options.sheet is not None and options.sheet not in sheets:
        refusal = f"no sheet {quote(options.sheet)} for " + Option("sheet")
        raise InputError("{}. It has {}", refusal, quote_all(sheets))
    visible = [title for title in sheets if sheets[title].sheet_state == "visible"]
    titles = [options.sheet] if options.sheet else visible or [*sheets]
    headers = {title: _header(sheets[title], options, expected) for title in titles}
    title = max(headers, key=lambda title: headers[title][0])
    matches, top, header = headers[title]
    alike = [other for other in headers if headers[other][0] == matches]
    if header and len(alike) > 1:
        raise InputError("it has the sheets {}: pass {}", quote_all(alike), Option("sheet"))
    id_names = expected.ids if expected.version > 1 else ()
    ids = [i for i, name in enumerate(header) if name_key(name) in id_names]
    rows = {}
    blanks = set[str]()
    for number, cells in enumerate(sheets[title].iter_rows(min_row=top + 1), top + 1):
        row = [_unescaped(cell.value) for cell in cells]
        for i in ids:  # as the sheet shows them, and as a CSV file saved from it would have them
            if i < len(row) and type(row[i]) is int and re.fullmatch("00+", cells[i].number_format):
                row[i] = str(row[i]).zfill(len(cells[i].number_format))
        empty = (cell for cell in cells if cell.value is None and cell.data_type == "n")
        blanks.update(cell.coordinate for cell in empty if hasattr(cell, "row"))  # if it is stored
        if any(value is not None and str(value).strip() for value in row):
            rows[number] = row
            limits.check_size(len(rows), len(row))
    columns = list(itertools.zip_longest(header, *rows.values()))
    names = column_names(cell_text(c[0]) for c in columns)
    places = RowNumbers("sheet row", np.array([*rows]))
    sheet = Sheet(names, [from_objects(c[1:], notation.decimal) for c in columns], places, notation)
    sheet.notes.append(f"sheet {quote(title)}, with the header on row {top}")
    unevaluated = _worksheets(file, data_only=False)[title].iter_rows() if blanks else ()
    formulas = (cell.coordinate for row in unevaluated for cell in row if cell.data_type == "f")
    if unsaved := [place for place in formulas if place in blanks]:
        problem = f"the formulas in {abridge(unsaved, 5)} have no saved value"
        raise InputError(f"{problem}. Open the workbook in a spreadsheet and save it")
    return sheet


def _worksheets(file: Any, data_only: bool) -> dict[str, Any]:
    import openpyxl

    sheets = openpyxl.load_workbook(file, read_only=True, data_only=data_only).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs store wrong ones
    return {sheet.title: sheet for sheet in sheets}


def _header(worksheet: Any, options: FileOptions, expected: Expected) -> tuple[int, int, list[str]]:
    rows = ([cell_text(_unescaped(value)) for value in row] for row in worksheet.values)
    return guessing.header_row(enumerate(rows, 1), expected, options.skip_rows)


def _unescaped(value: Any) -> Any:
    """Decode control characters, which a workbook stores as in _x000D_ and openpyxl leaves."""
    if not isinstance(value, str):
        return value
    return re.sub("_x(00[01][0-9A-Fa-f])_", lambda code: chr(int(code[1], 16)), value)
