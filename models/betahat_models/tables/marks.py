"""Reading the cells that a model knows to mean "no value", such as -999 or `:`, as gaps."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.errors import DataError, Notice
from betahat_models.tables.cells import Cell, as_labels, cell_text, fold
from betahat_models.tables.column import Column
from betahat_models.tables.reading import Distinct, Reading, missing_notice

GapMark: TypeAlias = float | str

MOST_MARKS = 100
"""The most that one column may have."""
_ROWS_SHOWN = 1000
"""A warning quotes the marks of this many rows."""


def as_mark(cell: Cell) -> GapMark:
    """The form in which a cell matches a mark: `-200.0` is the number −200, and text has no case."""
    [label] = as_labels([cell])
    return fold(cell_text(label)) if isinstance(label, str | bool) else float(label)


def shown_mark(mark: GapMark) -> Cell:
    return int(mark) if isinstance(mark, float) and mark.is_integer() and abs(mark) < 2**53 else mark


def codes_of(marks: Sequence[GapMark]) -> Floats:
    """The marks that are numbers. One such as 999.9 is also what a column of float32 makes of it."""
    codes = [mark for mark in marks if not isinstance(mark, str)]
    rounded = [float(np.float32(code)) for code in codes if code % 1]
    return np.array(codes + [code for code in rounded if code % 1], dtype=np.float64)


def without_marks(column: Column, marks: Sequence[GapMark], as_text: bool = False) -> Column:
    """The column with gaps in place of the marks. Unless it is read `as_text`, a number matches in any notation."""
    if not marks:
        return column
    numbers = None
    if not as_text:
        with suppress(DataError):  # It is raised again, if the column turns out to be of numbers.
            numbers = column.numbers()
    if numbers is None:
        is_marked = _cells_among(column.distinct, range(len(column.distinct.cells)), marks)
    else:
        is_marked = np.isin(numbers.values, codes_of(marks))
        if len(numbers.unread):
            is_marked |= _cells_among(column.distinct, np.unique(column.distinct.codes[numbers.unread]).tolist(), marks)
    return Marked(column, is_marked) if is_marked.any() else column


def _cells_among(distinct: Distinct, codes: Sequence[int], marks: Sequence[GapMark]) -> Mask:
    """Find the rows whose cell has one of these codes, and is a mark."""
    return np.isin(distinct.codes, [code for code in codes if as_mark(distinct.cells[code]) in marks])


class Marked(Column):
    """Another column, with gaps in some of its rows."""

    def __init__(self, source: Column, is_marked: Mask) -> None:
        self.name, self.typed, self.absent, self.order = source.name, source.typed, source.absent, source.order
        self.notation, self.habits, self.line = source.notation, source.habits, source.line
        self.source = source
        self.rows = np.flatnonzero(is_marked)
        self._is_marked = is_marked

    @property
    def notice(self) -> Notice:
        """The warning that the marks were read as gaps."""
        cells = dict.fromkeys(map(self.source.cell, self.rows[:_ROWS_SHOWN].tolist()))
        marks = dict.fromkeys(shown_mark(as_mark(cell)) for cell in cells if cell is not None)
        advice = "; a fit with an empty missing_values takes every cell as it is"
        return missing_notice(self.name, marks, self.rows, advice)

    def _find_distinct(self) -> Distinct:
        cells = self.source.distinct.cells
        codes = np.where(self._is_marked, -1, self.source.distinct.codes)
        kept = np.flatnonzero(np.bincount(codes + 1)[1:])
        new_codes = np.full(len(cells) + 1, -1)
        new_codes[kept] = np.arange(len(kept))
        return Distinct([cells[code] for code in kept.tolist()], new_codes[codes])

    def cell(self, row: int) -> Cell | None:
        return None if self._is_marked[row] else self.source.cell(row)

    def verbatim(self) -> list[Cell | None]:
        return self.source.verbatim()

    def looks_like_codes(self) -> bool:
        return self.source.looks_like_codes()

    def numbers(self) -> Reading:
        return self._borrowed(self.source.numbers) or super().numbers()

    def dates(self) -> Reading:
        return self._borrowed(self.source.dates) or super().dates()

    def _borrowed(self, read: Callable[[], Reading]) -> Reading | None:
        """The source's own quicker reading, if the marks were all that it could not read, and too few to mislead it."""
        with suppress(DataError):
            reading = read()
            if self._is_marked[reading.unread].all() and len(reading.unread) < np.isfinite(reading.values).sum():
                return Reading(np.where(self._is_marked, np.nan, reading.values), notices=reading.notices)
        return None
