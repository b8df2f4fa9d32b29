"""CSV, TSV and the like. Every cell is read as text, and its column decides later what it means."""

import io
import re
from array import array
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.formats.errors import unreadable
from betahat.formats.options import ReadLimits, ReadOptions, invalid_option
from betahat.formats.sheets.grid import MOST_RAGGED, Grid, ListGrid, Ragged
from betahat.formats.sheets.header import Header, Row, find_header, head_of
from betahat.formats.sheets.kinds import Kind, kind_of
from betahat.formats.sheets.layout import to_table
from betahat.formats.text.delimiter import find_delimiter
from betahat.formats.text.records import count_byte, count_lines, records
from betahat_models.tables import Table

if TYPE_CHECKING:
    from betahat.formats.columnar.text_grid import TextGrid

END_OF_FILE = b"\x1a"
"""The mark with which DOS ends a file."""
LARGE = 2**17
"""From this many bytes pyarrow reads the rows. Smaller files are not worth loading it for."""
_FEW_ROWS = 1000
_BATCH_CELLS = 2**18
_BYTES_A_CELL, _BYTES_A_LINE = 8, 16
_LONE_RETURN = re.compile(rb"\r(?!\r?\n)")
_NOT_BLANK = re.compile(rb"\S")
_SEP_LINE = re.compile(rb'"?sep=([^\w\n"\x00\x80-\xff])"?[,;\t]*\n')


class Opening(NamedTuple):
    """What the first lines of a file settle."""

    delimiter: str
    header: Header
    rows: list[Row]
    """The first rows of data."""
    start: int
    """Where the data begins. It is a place, since the rows are too many to copy."""

    @property
    def width(self) -> int:
        return len(self.header.names or self.rows[0].cells)


def read_delimited(text: bytes, options: ReadOptions, limits: ReadLimits) -> Table:
    size = (_BYTES_A_LINE + _BYTES_A_CELL) * max(count_byte(text, end) for end in b"\n\r")
    limits.check_parsed(size, "CSV")
    text = with_line_feeds(text.removesuffix(END_OF_FILE))
    if not text.endswith(b"\n"):
        if b"\n" not in text and options.header is not False:
            check_lone_line(text)
        text += b"\n"
    delimiter, header, rows, start = opening = find_opening(text, options, limits)
    limits.check_parsed(size + _BYTES_A_CELL * count_byte(text, delimiter.encode()[-1]), "CSV")
    grid = _grid(text, opening, limits)
    empty_rows = _lines_of_delimiters(text, start, delimiter, header.data_line, grid) if options.predicting else []
    del text
    if empty_rows:
        limits.check_shape(len(empty_rows), grid.width)
    table = to_table(grid, header, rows, options, empty_rows, semicolons=delimiter == ";")
    return table if options.predicting else grid.read_ahead(table, limits.threads)


def find_opening(text: bytes, options: ReadOptions, limits: ReadLimits) -> Opening:
    """Of text whose lines all end in LF."""
    hint = _SEP_LINE.match(text)  # Excel's way to name the delimiter
    first_line = options.header_line or (2 if hint else 1)
    text = text[(skipped := _start_of(text, first_line)) :]
    if options.header_line and not text[: text.find(b"\n") + 1].strip():
        raise invalid_option(f"header is line {first_line}, but the file has nothing there")
    delimiter = options.delimiter or (hint[1].decode() if hint else find_delimiter(text))

    head = head_of(records(text, delimiter, first_line, limits))
    if delimiter == " " and head and head[0].cells[0] == "#":  # as numpy.savetxt starts its header
        head[0] = head[0]._replace(cells=head[0].cells[1:] or ["#"])
    header = find_header(head, options.header)
    rows = [row for row in head if row.line >= header.data_line]
    if options.predicting and header.names is None and rows[0] is head[0] and len(rows[0].cells) > 1:
        header = replace(header, data_line=first_line)  # The first row may be an empty one.
    start = _start_of(text, header.data_line - first_line + 1)
    if _has_row_names(header, rows, quoted=text.startswith(b'"', start), delimiter=delimiter):
        header = replace(header, names=["", *(header.names or ())])
    return Opening(delimiter, header, rows, skipped + start)


def _lines_of_delimiters(text: bytes, start: int, delimiter: str, first_line: int, grid: Grid) -> list[int]:
    """The empty lines that have cells, such as `,,,`, as against those that are blank."""
    if grid.width == 1 or delimiter == " " or (len(grid.lines) and not len(grid.empty_lines)):
        return []
    sign, empty = delimiter.encode(), set(grid.empty_lines)
    lines = enumerate(io.BytesIO(text[start:]), first_line)
    return [number for number, line in lines if (number in empty or not len(grid.lines)) and sign in line]


def with_line_feeds(text: bytes) -> bytes:
    """CR CR LF is one line end too: Python's csv module writes it on Windows."""
    if b"\r" not in text:
        return text
    if _LONE_RETURN.search(text):
        return re.sub(rb"\r{1,2}\n|\r", b"\n", text)
    return text.replace(b"\r", b"")


def check_lone_line(text: bytes) -> None:
    """One line with no end is either one row of values, or a file whose line ends were stripped."""
    cells = re.split(r"[,;\t|]", text[:LARGE].decode(errors="ignore"))
    if len(text) > LARGE or any(kind_of(cell) is Kind.WORD for cell in cells):
        raise unreadable(
            "the data is a single line, and is not JSON. If it was sent with curl -d @file, which strips "
            "line ends, use --data-binary @file; if it is one row with no header, set header=false"
        )


def _start_of(text: bytes, line: int) -> int:
    start = 0
    for _ in range(line - 1):
        start = text.find(b"\n", start) + 1
        if start == 0:
            return len(text)
    return start


def _has_row_names(header: Header, rows: list[Row], quoted: bool, delimiter: str) -> bool:
    """Whether this is from R's write.table, whose header has no field for the first column."""
    if header.names is None or {len(row.cells) for row in rows} != {len(header.names) + 1}:
        return False
    labels = [str(row.cells[0]) for row in rows]
    if len(set(labels)) < len(labels) or not any(row.cells[-1] for row in rows):
        return False
    # Unquoted decimal commas also make rows longer than their header.
    counts_up = all(a.isdecimal() and (len(a), a) < (len(b), b) for a, b in pairwise(labels))
    return quoted or (delimiter != "," and len(rows) > 1 and counts_up)


def _grid(text: bytes, opening: Opening, limits: ReadLimits) -> Grid:
    start, size = opening.start, len(text) - opening.start
    # Arrow's cost for each column outweighs its speed where there are few rows.
    if size < LARGE or (size < 256 * LARGE and count_lines(text, start, len(text)) < _FEW_ROWS):
        splitter = _Splitter(opening.header, opening.width)
        rows = [row for batch in splitter.batches(text[start:], opening.delimiter, limits) for row in batch]
        return ListGrid(rows, opening.width, np.array(splitter.lines), splitter.ragged, splitter.empty_lines)
    return arrow_grid(text, opening, limits)


def arrow_grid(text: bytes, opening: Opening, limits: ReadLimits) -> "TextGrid":
    from betahat.formats.columnar import text_grid

    (delimiter, header, _, start), width = opening, opening.width
    splitter = _Splitter(header, width)
    if _NOT_BLANK.search(text, start):
        grid = text_grid.parse(text, start, delimiter, width, header.data_line, limits.threads)
        if grid is not None and (splitter.needed > 1 or not grid.ragged):
            return grid
    columns = text_grid.collect(splitter.batches(text[start:], delimiter, limits), width)
    return text_grid.TextGrid(columns, np.array(splitter.lines), splitter.ragged, splitter.empty_lines)


class _Splitter:
    """Brings records to one width, and remembers the lines that were empty or did not fit."""

    def __init__(self, header: Header, width: int) -> None:
        self._first_line = header.data_line
        self._width = width
        named = [index for index, name in enumerate(header.names or ()) if name]
        self.needed = named[-1] + 1 if named else width
        """The fields that a row must have: those after the last named column may be left out."""
        self.lines = array("q")
        self.empty_lines = array("q")
        self.ragged: list[Ragged] = []

    def batches(self, body: bytes, delimiter: str, limits: ReadLimits) -> Iterator[list[list[str]]]:
        batch: list[list[str]] = []
        width = self._width
        spare = len(body) + _BATCH_CELLS  # cells of padding, lest a few bytes make a vast table
        body = b"" if not body or body.isspace() else body.rstrip(b"\n ") + b"\n"
        for line, cells in records(body, delimiter, self._first_line, limits):
            if width > 1 and not any(cells):  # In a lone column, an empty line is a missing value.
                self.empty_lines.append(line)
                continue
            if len(cells) != width:
                spare -= max(width - len(cells), 0)
                if 0 < len(cells) < (self.needed if spare > 0 else width) or any(cells[width:]):
                    self.ragged.append(Ragged(len(self.lines), len(cells)))
                cells = (cells + [""] * width)[:width]
            batch.append(cells)
            self.lines.append(line)
            if len(self.ragged) > MOST_RAGGED:
                break  # These are more than footnotes, so the file will be refused.
            if len(batch) * width >= _BATCH_CELLS:
                yield batch
                batch = []
        yield batch
