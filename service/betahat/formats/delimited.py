"""CSV, TSV and the like, in batches. Every cell is read as text, and its column decides later what it means."""

import io
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.formats.dialects import find_dialect, find_quoting
from betahat.formats.errors import UnreadableError, unreadable
from betahat.formats.options import ReadLimits, ReadOptions, invalid_option
from betahat.formats.records import Dialect, count_byte, end_of_records, records, with_line_feeds
from betahat.formats.sheets.grid import MOST_RAGGED, Grid, Kind, ListGrid, Ragged, kind_of
from betahat.formats.sheets.header import Header, Row, find_header, head_of
from betahat.formats.sheets.layout import to_table
from betahat.formats.sources import Text, chunks_of, size_of
from betahat_models.core.errors import Notice
from betahat_models.tables import Table
from betahat_models.tables.numbers import parse_numeral

LARGE = 2**17
"""From this many bytes pyarrow reads the rows. Smaller files are not worth loading it for."""
_FEW_ROWS = 1000
_BLOCK_BYTES = 2**23
_FEWEST_LINES = 500
"""Each block costs something for each column, so a wide file needs larger ones. The header is among the first."""
_MOST_BYTES = 2**26
"""No block is larger, and so no record."""
_BATCH_CELLS = 2**18
_BYTES_A_CELL, _BYTES_A_LINE = 8, 16
_NOT_BLANK = re.compile(rb"\S")
_SEP_LINE = re.compile(rb'"?sep=([^\w\n"\x00\x80-\xff])"?[,;\t]*\n')
_NO_QUOTING = Notice(
    "quoting_guessed",
    "a quote is not closed, so all quotes were read as plain text; the option quoting settles it",
)


class Opening(NamedTuple):
    """What the first lines of a file settle."""

    dialect: Dialect
    header: Header
    rows: list[Row]
    """The first rows of data."""
    start: int
    """Where the data begins. It is an offset, since the rows are too many to copy."""

    @property
    def width(self) -> int:
        return len(self.header.names or self.rows[0].cells)


class Batch(NamedTuple):
    grid: Grid
    """It numbers its lines as the file does, and its rows from 0."""
    empty_rows: list[int]
    """When predicting, the empty lines that have cells, such as `,,,`, as against those that are blank."""


def read_csv(text: Text, options: ReadOptions, limits: ReadLimits) -> Table:
    """Read a whole file, as the concatenation of its batches."""
    size = _weigh(text, b"\n\r", _BYTES_A_LINE + _BYTES_A_CELL, 0, limits)
    reader = CsvReader(text, options, limits, is_whole=True)
    _weigh(text, reader.opening.dialect.delimiter.encode()[-1:], _BYTES_A_CELL, size, limits)
    grids: list[Grid] = []
    empty_rows: list[int] = []
    row_count = 0
    for batch in reader.batches():
        grids.append(batch.grid)
        empty_rows += batch.empty_rows
        row_count += len(batch.grid.lines) + len(batch.empty_rows)
        limits.check_shape(row_count, batch.grid.width)  # Short rows have been padded.
    grid = grids[0].followed_by(grids[1:])
    table = reader.to_table(grid, empty_rows)
    return table if options.predicting else grid.read_ahead(table, limits.threads)


def _weigh(text: Text, signs: bytes, bytes_each: int, size: int, limits: ReadLimits) -> int:
    """Add so many bytes to `size` for each of the commonest of these signs, and refuse a total past the limit."""
    if size + bytes_each * size_of(text.source) > limits.max_decompressed_bytes:  # If not, no count could pass it.
        for chunk in chunks_of(text.source):
            size += bytes_each * max(count_byte(chunk, sign) for sign in signs)
            limits.check_parsed(size, "CSV")
    return size


class CsvReader:
    """One pass over a file: its opening, and then its rows in batches of a few megabytes."""

    def __init__(self, text: Text, options: ReadOptions, limits: ReadLimits, is_whole: bool = False) -> None:
        """`is_whole` says that all the batches will be kept. If not, each is a `TextGrid`."""
        self._notices = text.notices
        self._options = options
        self._limits = limits
        self._is_whole = is_whole
        self._block_bytes = _BLOCK_BYTES * max(limits.threads // 2 if is_whole else 1, 1)
        self._chunks = with_line_feeds(text.chunks())
        self._pending = io.BytesIO()
        """The text that has been taken from the chunks, and is not yet parsed."""
        self._line = 1
        """The line on which that text starts."""
        self._is_all = False
        self.opening = self._read_opening()

    def batches(self) -> Iterator[Batch]:
        """Yield one batch or more. They stop early once more rows do not fit than could be footnotes."""
        self._cut(self.opening.start)
        # Arrow's cost for each column outweighs its speed where there are few rows.
        in_lists = self._is_whole and self._is_all and _is_small(self._text)
        ragged = 0
        while not self._is_all:
            line = self._line
            dialect = self.opening.dialect
            if end := end_of_records(dialect.masked(self._text), dialect.delimiter):
                batch = self._batch(self._cut(end), line)
                yield batch
                ragged += len(batch.grid.ragged)
                if ragged > MOST_RAGGED:
                    return
            elif len(self._text) >= _MOST_BYTES:
                if b'"' in self._text:
                    self._batch(self._cut(self._text.rfind(b"\n") + 1), line)  # It names a quote that is not closed.
                raise _too_long(line)
            self._take_more(_FEWEST_LINES)
            if dialect.quoting == "double" and self._options.quoting is None:  # The first quote to tell may come late.
                dialect = dialect._replace(quoting=find_quoting(self._text, dialect.delimiter, self._is_all))
                self.opening = self.opening._replace(dialect=dialect)
        yield self._batch(self._text, self._line, in_lists)

    def to_table(self, grid: Grid, empty_rows: Sequence[int] = ()) -> Table:
        """Lay out the grid of all the batches as a table."""
        dialect, header, rows, _ = self.opening
        table = to_table(grid, header, rows, self._options, empty_rows, semicolons=dialect.delimiter == ";")
        notices = self._notices
        if dialect.quoting == "none" and not dialect.edges and self._options.quoting is None:
            notices += (_NO_QUOTING,)
        return replace(table, notices=(*notices, *table.notices)) if notices else table

    def _read_opening(self) -> Opening:
        while True:
            self._take_more(_FEWEST_LINES + (self._options.header_line or 0))
            if b"\n" not in self._text and self._options.header is not False:
                _check_lone_line(self._text)
            end = self._text.rfind(b"\n") + 1
            if self._is_all and end < len(self._text):
                self._pending.write(b"\n")
                end = len(self._text)
            if not end:
                raise _too_long(1)
            try:
                return _find_opening(self._text[:end], self._options, self._limits, self._is_all)
            except UnreadableError:  # The first rows may be longer than this text, which then ends between quotes.
                if self._is_all or len(self._text) >= _MOST_BYTES:
                    raise

    @property
    def _text(self) -> bytes:
        return self._pending.getvalue()  # It makes no copy.

    def _take_more(self, lines: int) -> None:
        """Add a block's worth to the text, with at least so many lines."""
        enough = self._pending.seek(0, io.SEEK_END) + self._block_bytes
        for chunk in self._chunks:
            self._pending.write(chunk)
            if lines > 0:
                lines -= chunk.count(b"\n")
            if self._pending.tell() >= (_MOST_BYTES if lines > 0 else min(enough, _MOST_BYTES)):
                return
        self._is_all = True

    def _cut(self, end: int) -> bytes:
        """Remove the start of the text, and return it. Only the rest is copied."""
        start, self._pending = self._pending, io.BytesIO(self._text[end:])
        start.truncate(end)
        self._line += count_byte(start.getvalue(), ord("\n"))
        return start.getvalue()

    def _batch(self, block: bytes, line: int, in_lists: bool = False) -> Batch:
        block = block if block.endswith(b"\n") or not block else block + b"\n"
        grid = (_list_grid if in_lists else _arrow_grid)(block, line, self.opening, self._limits)
        empty_rows = (
            _lines_of_delimiters(block, line, self.opening.dialect.delimiter, grid) if self._options.predicting else []
        )
        return Batch(grid, empty_rows)


def _is_small(text: bytes) -> bool:
    return len(text) < LARGE or (len(text) < 256 * LARGE and count_byte(text, ord("\n")) < _FEW_ROWS)


def _too_long(line: int) -> UnreadableError:
    return unreadable(f"no row ends within the next {_MOST_BYTES:,} bytes", line)


def _check_lone_line(text: bytes) -> None:
    """Refuse a lone line that is no row of values, but a file whose line ends were stripped."""
    cells = re.split(r"[,;\t|]", text[:LARGE].decode(errors="ignore"))
    if len(text) > LARGE or any(kind_of(cell) is Kind.WORD for cell in cells):
        raise unreadable(
            "the data is a single line, and is not JSON. If it was sent with curl -d @file, which strips "
            "line ends, use --data-binary @file; if it is one row with no header, set header=false"
        )


def _find_opening(text: bytes, options: ReadOptions, limits: ReadLimits, is_all: bool) -> Opening:
    """Find the dialect and the header, in text whose lines all end in LF."""
    hint = _SEP_LINE.match(text)  # Excel's way to name the delimiter
    first_line = options.header_line or (2 if hint else 1)
    text = text[(skipped := _start_of(text, first_line)) :]
    if options.header_line and not text[: text.find(b"\n") + 1].strip():
        raise invalid_option(f"header is line {first_line}, but the file has nothing there")
    dialect = find_dialect(text, options.delimiter or (hint[1].decode() if hint else None), options.quoting, is_all)
    delimiter = dialect.delimiter

    head = head_of(records(text, dialect, first_line, limits))
    if delimiter == " " and head and head[0].cells[0] == "#":  # as numpy.savetxt starts its header
        head[0] = head[0]._replace(cells=head[0].cells[1:] or ["#"])
    header = find_header(head, options.header)
    rows = [row for row in head if row.line >= header.data_line]
    if options.predicting and header.names is None and rows[0] is head[0] and len(rows[0].cells) > 1:
        header = replace(header, data_line=first_line)  # The first row may be an empty one.
    start = _start_of(text, header.data_line - first_line + 1)
    if _has_row_names(header, rows, quoted=text.startswith(b'"', start), delimiter=delimiter):
        header = replace(header, names=["", *(header.names or ())])
    return Opening(dialect, header, rows, skipped + start)


def _lines_of_delimiters(block: bytes, first_line: int, delimiter: str, grid: Grid) -> list[int]:
    if grid.width == 1 or delimiter == " " or (len(grid.lines) and not len(grid.empty_lines)):
        return []
    sign, empty = delimiter.encode(), set(grid.empty_lines)
    lines = enumerate(io.BytesIO(block), first_line)
    return [number for number, line in lines if (number in empty or not len(grid.lines)) and sign in line]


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
    are_labels = all(label.isdecimal() for label in labels) or not all(map(parse_numeral, labels))
    return quoted or (delimiter != "," and len(rows) > 1 and are_labels)


def _list_grid(block: bytes, line: int, opening: Opening, limits: ReadLimits) -> Grid:
    splitter = _Splitter(opening, line)
    rows = [row for rows in splitter.split(block, limits) for row in rows]
    return ListGrid(opening.width, np.array(splitter.lines), splitter.ragged, splitter.empty_lines, rows)


def _arrow_grid(block: bytes, line: int, opening: Opening, limits: ReadLimits) -> Grid:
    from betahat.formats.columnar.text import TextGrid, collect, parse

    splitter = _Splitter(opening, line)
    if _NOT_BLANK.search(block) and opening.dialect.is_standard(block):
        grid = parse(block, opening.dialect.delimiter, opening.width, line, limits.threads)
        if grid is not None and (splitter.needed > 1 or not grid.ragged):
            return grid
    columns = collect(splitter.split(block, limits), opening.width)
    return TextGrid(columns, np.array(splitter.lines), splitter.ragged, splitter.empty_lines)


class _Splitter:
    """Brings records to one width, and remembers the lines that were empty or did not fit."""

    def __init__(self, opening: Opening, first_line: int) -> None:
        self._first_line = first_line
        self._width = opening.width
        self._dialect = opening.dialect
        named = [index for index, name in enumerate(opening.header.names or ()) if name]
        self.needed = named[-1] + 1 if named else opening.width
        """The fields that a row must have: those after the last named column may be left out."""
        self.lines = array("q")
        self.empty_lines = array("q")
        self.ragged: list[Ragged] = []

    def split(self, body: bytes, limits: ReadLimits) -> Iterator[list[list[str]]]:
        batch: list[list[str]] = []
        width = self._width
        spare = len(body) + _BATCH_CELLS  # cells of padding, lest a few bytes make a vast table
        body = b"" if not body or body.isspace() else body.rstrip(b"\n ") + b"\n"
        for line, cells in records(body, self._dialect, self._first_line, limits):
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
