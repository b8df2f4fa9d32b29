"""The rows of a large CSV file, split by pyarrow and held as its strings."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from betahat.formats.columnar.buffers import array_of, integers_of, mask_array, matrix_of, text_array
from betahat.formats.columnar.text_column import TextColumn
from betahat.formats.sheets.grid import Grid, Ragged
from betahat.formats.text.records import count_byte, is_well_quoted
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.threads import each
from betahat_models.tables import Cell, Column, Table

_BLOCK = 2**22
_MOST_NOTES = 20
_FEWEST_ROWS_A_BLOCK = 500
"""Each block makes an array for each column, so a wide file needs larger blocks."""


class TextGrid(Grid):
    def __init__(
        self, columns: list[Any], lines: Integers, ragged: Sequence[Ragged], empty_lines: Sequence[int]
    ) -> None:
        super().__init__(len(columns), lines, ragged, empty_lines)
        self.columns = columns
        self._rows: dict[int, list[Cell]] = {}

    def row(self, index: int) -> Sequence[Cell]:
        if index not in self._rows:
            self._rows[index] = [(column[index].as_py() or "").strip() for column in self.columns]
        return self._rows[index]

    def column(self, index: int, name: str, row_count: int) -> Column:
        return TextColumn(name, self.columns[index].slice(0, row_count), typed=False)

    def followed_by(self, others: Sequence[Grid]) -> "TextGrid":
        grids = [self, *cast(Sequence[TextGrid], others)]
        columns = [
            pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.string())
            for parts in zip(*(grid.columns for grid in grids), strict=True)
        ]
        starts = accumulate((len(grid.lines) for grid in grids), initial=0)
        ragged = [
            Ragged(start + row, count) for grid, start in zip(grids, starts, strict=False) for row, count in grid.ragged
        ]
        empty_lines = array("q", chain.from_iterable(grid.empty_lines for grid in grids))
        return TextGrid(columns, np.concatenate([grid.lines for grid in grids]), ragged, empty_lines)

    def rows_from(self, row: int) -> "TextGrid":
        return TextGrid([column.slice(row) for column in self.columns], self.lines[row:], (), ())

    def read_ahead(self, table: Table, threads: int) -> Table:
        """The columns are read side by side, and the numbers straight into the matrix that a fit will use."""
        columns = [cast(TextColumn, table.column(place)) for place in range(len(table.names))]
        slots = {
            place: slot for slot, place in enumerate(at for at, column in enumerate(columns) if column.seems_numbers)
        }
        block = np.empty((len(slots), table.row_count))
        rooms = {place: block[slot] for place, slot in slots.items()}
        waiting = iter(enumerate(columns))

        def work(_share: object) -> None:
            for place, column in waiting:
                column.read_ahead(rooms.get(place))

        each(work, range(threads), threads)

        def gather(places: Sequence[int]) -> Floats | None:
            if not columns[0].habits.marks:  # The model's training file may yet settle the decimal mark.
                return None
            if not all(place in rooms and columns[place].numbers().values is rooms[place] for place in places):
                return None
            return matrix_of(block, [slots[place] for place in places])

        return replace(table, gather=gather)

    def spread(self, rows: Integers, lines: Integers) -> Grid:
        indices = array_of(np.where(rows < 0, len(self.lines), rows).astype(np.int64))
        padded = (pa.chunked_array([*column.chunks, pa.nulls(1, column.type)]) for column in self.columns)
        return TextGrid([column.take(indices) for column in padded], lines, (), ())


def parse(text: bytes, delimiter: str, width: int, first_line: int, threads: int) -> TextGrid | None:
    """Parse a block of regular rows. For any other it is None, and the slower parser finds what is amiss."""
    if not delimiter.isascii() or (delimiter == " " and _is_padded(text)):
        return None
    has_quotes = b'"' in text
    if has_quotes and _has_space_before_quote(text, delimiter.encode()):
        return None
    text, end, note_count = _pad_notes(text, delimiter.encode(), width)
    line_count = count_byte(memoryview(text)[:end], ord("\n")) + 1
    if line_count * width > 2 * len(text):  # Mostly empty lines, each of which Arrow would make a whole row.
        return None
    pa.set_cpu_count(threads)
    names = [str(index) for index in range(width)]
    block = min(max(_BLOCK, _FEWEST_ROWS_A_BLOCK * len(text) // line_count), 2**30)
    try:
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(text).slice(0, end)),
            csv.ReadOptions(column_names=names, block_size=block, use_threads=threads > 1),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None

    lines = first_line + np.arange(table.num_rows)
    # Only a quote that is left open, on the last line or over several, can cost a row.
    suspect = 0 if table.num_rows != line_count else text.rfind(b"\n", 0, end) + 1
    if has_quotes and not is_well_quoted(text[suspect:], delimiter):
        return None
    if table.num_rows != line_count:
        breaks = sum(integers_of(pc.count_substring(column, "\n"), 0) for column in table.columns)
        lines += np.cumsum(breaks) - breaks
    if width == 1 or not (empty := _empty_rows(table)).any():
        return TextGrid(table.columns, lines, _notes(len(lines), note_count), ())
    kept = table.filter(mask_array(~empty))
    return TextGrid(kept.columns, lines[~empty], _notes(kept.num_rows, note_count), lines[empty].tolist())


def _is_padded(body: bytes) -> bool:
    """Whether some spaces do more than part two fields. Arrow would see an empty field there."""
    return body.startswith(b" ") or b"  " in body or b"\n " in body or b" \n" in body


def _empty_rows(table: Any) -> Mask:
    empty = np.ones(table.num_rows, dtype=bool)
    for column in table.columns:
        empty &= integers_of(pc.binary_length(pc.utf8_trim_whitespace(column)), 0) == 0
        if not empty.any():
            break
    return empty


def _has_space_before_quote(text: bytes, delimiter: bytes) -> bool:
    """Arrow would take such a quote as part of the cell."""
    if text.startswith(b" "):
        return True
    return b" " in text and b' "' in text and any(b'%b "' % end in text for end in (b"\n", delimiter))


def _pad_notes(text: bytes, delimiter: bytes, width: int) -> tuple[bytes, int, int]:
    """Give footnotes a full row of fields. Also returns where the text ends, and the number of notes."""
    end = len(text)
    while end and text[end - 1] in b"\n ":
        end -= 1
    start, tail = end, list[bytes]()
    while width > 1 and len(tail) < _MOST_NOTES and (above := text.rfind(b"\n", 0, start)) > 0:
        line = text[above + 1 : start]
        if delimiter in line or b'"' in line:
            break
        start, tail = above, [line.strip(), *tail]
    if not tail:
        return text, end, 0
    text = b"\n".join([memoryview(text)[:start], *(line + delimiter * (width - 1) for line in tail)])
    return text, len(text), sum(map(bool, tail))


def _notes(row_count: int, note_count: int) -> list[Ragged]:
    return [Ragged(row, 1) for row in range(row_count - note_count, row_count)]


def collect(batches: Iterable[list[list[str]]], width: int) -> list[Any]:
    """Columns from batches of rows, so that Python's own strings never hold the whole file."""
    chunks: list[list[Any]] = [[] for _ in range(width)]
    for batch in filter(None, batches):
        for column, texts in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(text_array(texts).cast(pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]
