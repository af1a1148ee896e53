"""Read CSV and TSV files block by block, so that none is ever held whole as text.

Arrow splits a block into cells. But it overlooks a quote that is never closed, takes a quote after
a space for text, allows no spare separator, and counts no lines. A block for which any of that
matters goes to the csv module, which is three times as slow.
"""

import csv
import gzip
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain, cycle, islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from parties.core.packing import PackedBlocks
from protocol.errors import InputError
from protocol.text import Option, Text
from vfl.tables import guessing, limits
from vfl.tables.cells import RowNumbers, quote
from vfl.tables.files import File
from vfl.tables.numbers import parse_numbers
from vfl.tables.options import FileOptions
from vfl.tables.schema import Notation
from vfl.tables.sheet import Expected, Sheet, column_names, name_key

BLOCK_CHARACTERS = 100_000  # for each column, since each column of a block costs some calls
_MAX_BLOCK_CHARACTERS = 32_000_000
_SAMPLE_CELLS = 100_000
_ESCAPE_HINT = '. If \\" stands for a quote, pass ' + Option("escape", "backslash")

_Block = tuple[pa.Table, np.ndarray]


class TextFile:
    """A delimited text file. Opening it finds the separator and the header."""

    def __init__(self, file: File, options: FileOptions, expected: Expected) -> None:
        limits.check_limit(file.size, limits.MAX_TEXT_BYTES, "bytes")
        self._file = file
        self._options = options
        self._expected = expected
        headers = map(self._header, options.delimiter or guessing.SEPARATORS)
        _, self.separator, header, self._header_end = max(headers, key=lambda choice: choice[0])
        self._names = column_names(header)
        self._line_count = self._count_lines()

    def read(self, notation: Notation, settled: bool) -> Sheet:
        """Read all rows. `settled` means that training decided how such a file writes 1.200."""
        keys = list(map(name_key, self._names))
        expected = self._expected
        is_usual = self.separator == "," and notation.decimal == "."
        if not (is_usual or self._options.decimal or self._options.thousands):
            parts = (part for block, _ in self._blocks() for part in block.to_batches(100))
            cells = (cell for part in parts for row in part.to_pylist() for cell in row.values())
            keyed = zip(cycle(keys), islice(cells, _SAMPLE_CELLS))
            sample = (cell.strip() for key, cell in keyed if cell and key not in expected.as_text)
            notation = guessing.evident_notation(sample, notation, settled)
        as_text = {i for i, key in enumerate(keys) if key in expected.as_text | expected.labels}
        columns, lines = self._columns(notation, as_text)
        notes = [f"the header ends on line {self._header_end}"] if self._header_end > 1 else []
        places = RowNumbers("line", lines)
        return Sheet(self._names, columns, places, notation, self.separator, notes=notes)

    def _header(self, separator: str) -> tuple[tuple[int, int], str, list[str], int]:
        """How well the separator fits, and under it the header's cells and last line."""
        skipped = self._options.skip_rows or 0
        head: list[tuple[int, list[str]]] = []
        # With the wrong separator, a line is one endless cell.
        with self._open(skipped) as stream, suppress(csv.Error):
            reader = self._reader(_lines(stream), separator, strict=False)
            for row in islice(reader, guessing.HEADER_SEARCH_ROWS):
                head.append((skipped + reader.line_num, row))
        matches, end, header = guessing.header_row(head, self._expected, self._options.skip_rows)
        return (matches, len(header)), separator, header, end

    def _columns(self, notation: Notation, as_text: set[int]) -> tuple[list[Any], np.ndarray]:
        """Numbers for a column of nothing but numbers, and text for any other."""
        numbers = [PackedBlocks(self._line_count) for _ in self._names]
        lines = [np.empty(0, np.int64)]
        texts: dict[int, list[pa.Array]] = {i: [] for i in as_text}
        for block, block_lines in _ahead(self._blocks()):
            for i, text in enumerate(block.columns):
                if i not in texts and (values := parse_numbers(text, notation)) is not None:
                    numbers[i].append(values)
                else:
                    texts.setdefault(i, []).extend(text.chunks)
            lines.append(block_lines)
            limits.check_size(sum(map(len, lines)), len(self._names))
        if any(numbers[i] for i in texts):  # it began as numbers, but is needed as it was typed
            numbers.clear()
            return self._columns(notation, set(texts))
        columns = [lambda blocks=blocks: pa.array(blocks.unpack()) for blocks in numbers]
        for i, chunks in texts.items():
            columns[i] = pa.chunked_array(chunks, pa.large_string())
        return columns, np.concatenate(lines)

    def _blocks(self) -> Iterator[_Block]:
        """Some rows as text, with null for an empty cell, and the line on which each row starts."""
        size = min(BLOCK_CHARACTERS * max(len(self._names), 1), _MAX_BLOCK_CHARACTERS)
        first = self._header_end + 1
        with self._open(self._header_end) as stream:
            while text := _read_lines(stream, size):
                if (block := self._split_by_arrow(text)) is not None:
                    lines = first + np.arange(len(block))
                    first += len(block)
                else:
                    block, lines, first = self._split_by_row(text, stream, first)
                blank = np.ones(len(block), bool)
                for column in block.columns:
                    if blank.any():
                        blank &= np.asarray(pc.utf8_is_space(column).fill_null(True))
                yield (block.filter(~blank), lines[~blank]) if blank.any() else (block, lines)

    def _split_by_arrow(self, text: str) -> pa.Table | None:
        """None unless each line is a full row, whose cells are bare or wholly in quotes."""
        if not self._names or (self._options.escape and "\\" in text):
            return None
        if '"' in text:
            mark = rf"\x{ord(self.separator):02x}"
            cell = f'(("[^"]*")+|[^"{mark}]*)'
            lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
            fits = pc.all(pc.match_substring_regex(lines, f"^({cell}{mark})*{cell}$")).as_py()
            longest = pc.max(pc.binary_length(lines)).as_py()
            if not fits or longest > csv.field_size_limit() or self.separator == " ":
                return None
        data = f"-\n{text}".encode()  # after a line to skip, or Arrow would drop a leading U+FEFF
        names = list(map(str, range(len(self._names))))
        rows = ReadOptions(use_threads=False, block_size=len(data), skip_rows=1, column_names=names)
        layout = ParseOptions(delimiter=self.separator, ignore_empty_lines=False)
        types = dict.fromkeys(names, pa.large_string())
        as_text = ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False
        )
        with suppress(pa.ArrowInvalid):  # a row has too few or too many cells
            return read_csv(pa.py_buffer(data), rows, layout, as_text)
        return None

    def _split_by_row(self, text: str, stream: TextIO, first: int) -> tuple[pa.Table, Any, int]:
        """The rows that start in `text`, the line on which each does, and the next line."""
        lines = io.StringIO(text).readlines()
        reader = self._reader(chain(lines, _lines(stream)), self.separator, strict=True)
        rows = {}
        while reader.line_num < len(lines):  # the last row may run on past the block
            line = first + reader.line_num
            if row := self._next_row(reader, line):
                rows[line] = row
        cells = pa.array(chain.from_iterable(rows.values()), pa.large_string())
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        width = len(self._names)
        columns = {str(i): cells.take(np.arange(i, len(cells), width)) for i in range(width)}
        return pa.table(columns), np.fromiter(rows, np.int64), first + reader.line_num

    def _next_row(self, reader: Iterator[list[str]], line: int) -> list[str]:
        """The next row's cells: none for a blank row, nor for spare separators at its end."""
        try:
            row = next(reader)
        except csv.Error as error:
            problem = f"has a quote that is not closed, or too long a cell ({error})"
            raise InputError(f"line {line} {problem}" + _ESCAPE_HINT) from None
        width = len(self._names)
        if not any(map(str.strip, row)):
            return []
        if len(row) < width or any(map(str.strip, row[width:])):
            text = self.separator.join(row)
            raise InputError(
                f"line {line} does not have the {width:,} cells of the header on line "
                f"{self._header_end} but {len(row):,}: {quote(text)}. Put quotes around a cell "
                f"with {self.separator!r} in it, or pass "
                + Text("{} or {}{}", Option("separator"), Option("skip_rows"), _ESCAPE_HINT)
            )
        return row[:width]

    def _reader(self, lines: Iterator[str], separator: str, strict: bool) -> Any:
        if self._options.escape:  # only \" and \\ are escapes: \N and C:\dir keep their backslash
            lines = (re.sub(r'(\\["\\])|(\\)', r"\1\2\2", line) for line in lines)
        # The csv module skips spaces before an opening quote, but not after a closing one.
        mark = re.escape(separator)
        padded = re.compile(rf'(?<![^{mark}])( *"(?:[^"]|"")*+(?<!\\)") *(?={mark}|$)')
        return csv.reader(
            (padded.sub(r"\1", line) if '" ' in line else line for line in lines),
            delimiter=separator,
            escapechar="\\" if self._options.escape else None,
            skipinitialspace=separator != " ",
            strict=strict,
        )

    @contextmanager
    def _open(self, skipped_lines: int) -> Iterator[TextIO]:
        encoding = self._options.encoding
        try:
            with (
                self._open_bytes() as raw,
                io.TextIOWrapper(raw, encoding or "utf-8-sig") as stream,
            ):
                next(islice(_lines(stream), skipped_lines, skipped_lines), None)
                yield stream
        except UnicodeError:
            examples = "such as gbk, cp1252, latin-1 or utf-16"
            advice = Text("Pass {} with the one it was saved in, {}", Option("encoding"), examples)
            raise InputError("it is not {} text. {}", encoding or "UTF-8", advice) from None

    @contextmanager
    def _open_bytes(self) -> Iterator[Any]:
        with self._file.open() as stream:
            yield gzip.GzipFile(fileobj=stream, mode="rb") if self._file.suffix == ".gz" else stream

    def _count_lines(self) -> int:
        """Count roughly, and so refuse a file that is too large far sooner than parsing would."""
        lines = 0
        with self._open_bytes() as stream:
            while data := stream.read(2**20):
                lines += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
                limits.check_size(lines - self._header_end, len(self._names))
                limits.check_limit(stream.tell(), limits.MAX_TEXT_BYTES, "bytes")
        return lines


def _ahead(blocks: Iterator[_Block]) -> Iterator[_Block]:
    """Yield the blocks, and split the next one on a second thread while this one is parsed."""
    with ThreadPoolExecutor(1, thread_name_prefix="vfl-reader") as thread:
        coming = thread.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = thread.submit(next, blocks, None)
            yield block


def _read_lines(stream: TextIO, size: int) -> str:
    """Read at least `size` characters, and on to the end of a line."""
    limit = limits.MAX_LINE_CHARACTERS
    pieces = []
    for start in range(0, size + 1, limit):
        piece = stream.read(min(size - start, limit))  # so only its last line can be too long
        rest = stream.readline(limit + 1)
        last_line = len(piece) - piece.rfind("\n") - 1 + len(rest)
        limits.check_limit(last_line, limit, "characters a line")
        pieces += [piece, rest]
    return "".join(pieces)


def _lines(stream: TextIO) -> Iterator[str]:
    return iter(lambda: _read_lines(stream, 0), "")
