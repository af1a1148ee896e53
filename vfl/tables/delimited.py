"""CSV and TSV files, block by block, so that a large file is never held as text.

Arrow splits a block in which every line is one full row. Any other block (blank lines, line
breaks in cells, faults) goes through Python's `csv`, which knows the line that it is on.
"""

import csv
import gzip
import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from protocol.errors import InputError
from vfl.tables import limits
from vfl.tables.cells import Places, quote
from vfl.tables.numbers import decimal_marks, parse_numbers
from vfl.tables.options import FileOptions
from vfl.tables.schema import Notation
from vfl.tables.sheet import (
    HEADER_SEARCH_ROWS,
    Sheet,
    Wanted,
    column_names,
    find_header,
    name_key,
)

# Each column of a block costs a few calls, so a wide file gets larger blocks.
BLOCK_CHARACTERS_A_COLUMN = 150_000
_LARGEST_BLOCK = 48_000_000
_SAMPLE_CELLS = 100_000

Block = tuple[list[pa.ChunkedArray], np.ndarray]  # the text of each column, and each row's line


@dataclass(frozen=True)
class TextFile:
    """A file whose header has been found."""

    path: Path
    encoding: str | None
    separator: str
    names: list[str]
    header_line: int
    lines_before_data: int

    @classmethod
    def open(cls, path: Path, options: FileOptions, wanted: Wanted) -> "TextFile":
        limits.check_limit(path.stat().st_size, limits.MAX_TEXT_BYTES, "bytes")
        skipped = options.skip_rows or 0
        with _text(path, options.encoding) as stream:
            head = list(itertools.islice(_lines(stream), skipped, skipped + HEADER_SEARCH_ROWS))
        if options.skip_rows is not None:
            searched = next((i + 1 for i, line in enumerate(head) if line.strip()), 0)
        else:
            searched = len(head)
        choices = []
        for separator in options.delimiter or ",;\t|":
            rows = [_split_loosely(line, separator) for line in head[:searched]] or [[]]
            position, found = find_header(rows, wanted)
            choices.append((found, len(rows[position]), separator, position))
        _, _, separator, position = max(choices, key=lambda choice: choice[:2])
        while position and sum(line.count('"') for line in head[:position]) % 2:
            position -= 1  # a name with a line break in it began further up
        records = _records(head[position:], separator, skipped + position)
        first, last, header = next(records, (0, 0, []))
        limits.check_size(0, len(header))
        return cls(path, options.encoding, separator, column_names(header), first, last)

    def evident_notation(self, notation: Notation, wanted: Wanted, settled: bool) -> Notation:
        """`notation`, unless the first rows prove another decimal mark.

        `settled` says that training met the same kind of file, so 1.200 is read as it was then.
        """
        if self.separator == "," and notation.decimal == ".":
            return notation
        with _text(self.path, self.encoding) as stream:
            lines = itertools.islice(_lines(stream), self.lines_before_data, None)
            sample = itertools.islice(lines, _SAMPLE_CELLS // max(len(self.names), 1))
            numeric = [name_key(name) not in wanted.as_text for name in self.names]
            proven, unclear = decimal_marks(
                cell
                for line in sample
                for cell in itertools.compress(_split_loosely(line, self.separator), numeric)
            )
        if proven == {","} and notation.decimal == ".":
            return msgspec.structs.replace(notation, decimal=",", thousands=None)
        if proven == {"."} and notation.decimal == ",":
            return msgspec.structs.replace(notation, decimal=".", thousands=None)
        if unclear and not proven and not settled and self.separator == ";":
            raise InputError(
                f"{quote(unclear)} is ambiguous in a file with semicolons: "
                "pass --decimal '.' if it is a fraction, or --thousands '.' if it is whole"
            )
        return notation

    def read(self, notation: Notation, wanted: Wanted) -> Sheet:
        spelled = wanted.as_text | wanted.labels
        as_text = {i for i, name in enumerate(self.names) if name_key(name) in spelled}
        columns, lines = self._columns(notation, as_text)
        if late := {i for i, column in enumerate(columns) if column is None}:
            # These began as numbers and turned out to hold text, which is needed as it was typed.
            del columns
            columns, lines = self._columns(notation, as_text | late)
        sheet = Sheet(self.names, columns, Places("line", lines), notation, self.separator)
        if self.header_line > 1:
            sheet.notes.append(f"the header is on line {self.header_line}")
        return sheet

    def _columns(
        self, notation: Notation, as_text: set[int]
    ) -> tuple[list[pa.ChunkedArray | None], np.ndarray]:
        """Float64 for a column of nothing but numbers; None for one that stopped being so."""
        width = len(self.names)
        texts: dict[int, list[pa.ChunkedArray]] = {i: [] for i in as_text}
        numbers = {i: bytearray() for i in range(width) if i not in as_text}
        lines, rows = [np.empty(0, np.int64)], 0
        for block, block_lines in self._blocks():
            for i, text in enumerate(block):
                if i in numbers and (values := parse_numbers(text, notation)) is not None:
                    numbers[i] += values.tobytes()
                elif i in numbers and not numbers.pop(i):
                    texts[i] = []
                if i in texts:
                    texts[i].append(text)
            lines.append(block_lines)
            rows += len(block_lines)
            limits.check_size(rows, width)
        columns: list[pa.ChunkedArray | None] = [None] * width
        for i, chunks in texts.items():
            columns[i] = pa.chunked_array([c for part in chunks for c in part.chunks], pa.string())
        for i, buffer in numbers.items():
            columns[i] = pa.chunked_array([np.frombuffer(buffer)])
        return columns, np.concatenate(lines)

    def _blocks(self) -> Iterator[Block]:
        if not self.names:
            return
        with _text(self.path, self.encoding) as stream:
            line = sum(1 for _ in itertools.islice(_lines(stream), self.lines_before_data))
            size = min(BLOCK_CHARACTERS_A_COLUMN * len(self.names), _LARGEST_BLOCK)
            while text := stream.read(size):
                text += next(_lines(stream), "")
                text += "" if text.endswith("\n") else "\n"
                count = text.count("\n")
                if line == self.lines_before_data:
                    self._refuse_early(count / len(text))
                if columns := self._split_regular(text, count):
                    lines = np.arange(line, line + count) + 1
                    line += count
                else:
                    (columns, lines), line = self._split_irregular(text, stream, line, line + count)
                yield _without_empty_rows(columns, lines)

    def _split_regular(self, text: str, lines: int) -> list[pa.ChunkedArray] | None:
        """None unless each of the lines is exactly one row."""
        if '"' in text and f'{self.separator} "' in text:
            return None  # Arrow takes a quote after a space literally
        names = [str(i) for i in range(len(self.names))]
        data = text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data), column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != lines or "\n" in (table[-1][-1].as_py() or ""):
            return None
        return table.columns

    def _split_irregular(self, text: str, more: TextIO, line: int, end: int) -> tuple[Block, int]:
        """Also gives the last line read, which is past `end` if a quoted cell ran on."""
        width = len(self.names)
        rows, lines = [], []
        source = itertools.chain(io.StringIO(text), _lines(more))
        for first, last, row in _records(source, self.separator, line):
            if "".join(row).strip():
                if len(row) < width or "".join(row[width:]).strip():
                    raise InputError(
                        f"line {first} does not have the {width:,} cells of the header on line "
                        f"{self.header_line} but {len(row):,}: {quote(self.separator.join(row))}. "
                        f"Put quotes around a cell with {self.separator!r} in it, "
                        "or pass --separator or --skip-rows"
                    )
                rows.append(row)
                lines.append(first)
            if last >= end:
                end = last
                break
        columns = [
            pa.chunked_array([[row[i] or None for row in rows]], pa.string()) for i in range(width)
        ]
        return (columns, np.array(lines, np.int64)), end

    def _refuse_early(self, lines_per_character: float) -> None:
        """Counting lines is far quicker than parsing up to the limit, so count if it looks near."""
        width = len(self.names)
        expected = self.path.stat().st_size * lines_per_character
        if _is_gzip(self.path) or expected > min(limits.MAX_ROWS, limits.MAX_CELLS // width):
            with _text(self.path, self.encoding) as stream:
                rows, characters = -self.lines_before_data, 0
                while text := stream.read(2**20):
                    rows, characters = rows + text.count("\n"), characters + len(text)
                    limits.check_size(rows, width)
                    limits.check_limit(characters, limits.MAX_TEXT_BYTES, "bytes")


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def _text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    opener = gzip.open if _is_gzip(path) else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig") as stream:
            yield stream
    except UnicodeError:
        raise InputError(
            f"it is not {encoding or 'UTF-8'} text. Pass --encoding with the one it was saved in, "
            "such as gbk, cp1252, latin-1 or utf-16"
        ) from None


def _lines(stream: TextIO) -> Iterator[str]:
    while line := stream.readline(limits.MAX_LINE_CHARACTERS + 1):
        limits.check_limit(len(line), limits.MAX_LINE_CHARACTERS, "characters in a line")
        yield line


def _split_loosely(line: str, separator: str) -> list[str]:
    """The cells of one line, which may be no row of the table at all."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
    except csv.Error:
        return []


def _records(
    lines: Iterable[str], separator: str, before: int
) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's first line, last line and cells, given how many lines came before."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=True)
    first = before + 1
    try:
        for row in reader:
            yield first, before + reader.line_num, row
            first = before + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {first} has a quote that is not closed at the end of its cell ({error})"
        ) from None


def _without_empty_rows(columns: list[pa.ChunkedArray], lines: np.ndarray) -> Block:
    """Spreadsheets save rows of bare separators."""
    empty = np.ones(len(lines), bool)
    for column in columns:
        empty &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True))
        if not empty.any():
            return columns, lines
    return [column.filter(~empty) for column in columns], lines[~empty]
