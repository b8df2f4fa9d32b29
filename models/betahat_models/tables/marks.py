"""Columns that are read otherwise than usual: -999 becomes a gap, `NA` stays a label, and `5 kg` loses its unit."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.errors import DataError, Notice
from betahat_models.tables.cells import (
    NO_ROWS,
    Cell,
    Distinct,
    Reading,
    as_labels,
    cell_text,
    fold,
    is_gap,
    missing_notice,
)
from betahat_models.tables.column import Column, NumberColumn
from betahat_models.tables.numbers import parse_numeral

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
        if len(numbers.unread) or numbers.notices:  # A mark such as `:` has been read as a gap, with a warning.
            codes = np.unique(column.distinct.codes[np.isnan(numbers.values)])
            is_marked |= _cells_among(column.distinct, codes[codes >= 0].tolist(), marks)
    return Marked(column, is_marked) if is_marked.any() else column


def _cells_among(distinct: Distinct, codes: Sequence[int], marks: Sequence[GapMark]) -> Mask:
    """Find the rows whose cell has one of these codes, and is a mark."""
    return np.isin(distinct.codes, [code for code in codes if as_mark(distinct.cells[code]) in marks])


class _Derived(Column):
    """Another column, with some of its cells changed."""

    def __init__(self, source: Column) -> None:
        self.name, self.typed, self.absent, self.order = source.name, source.typed, source.absent, source.order
        self.notation, self.habits, self.style, self.line = source.notation, source.habits, source.style, source.line
        self.source = source

    def verbatim(self) -> list[Cell | None]:
        return self.source.verbatim()

    def looks_like_codes(self) -> bool:
        return self.source.looks_like_codes()


def gap_spellings(labels: Iterable[Cell]) -> frozenset[str]:
    """Pick the labels, such as `NA` for North America, that are spelt as a gap is. An empty cell is always one."""
    return frozenset(label.strip().lower() for label in labels if isinstance(label, str) and is_gap(label)) - {""}


def with_labels(column: Column, spellings: frozenset[str]) -> Column:
    """The column with labels in place of the gaps that have these spellings, which `gap_spellings` gives."""
    if not spellings or isinstance(column, NumberColumn) or not len(gaps := np.flatnonzero(column.distinct.codes < 0)):
        return column
    sent = column.verbatim()
    cells = {row: str(sent[row]).strip() for row in gaps.tolist() if sent[row] is not None}
    labels = {row: cell for row, cell in cells.items() if cell.lower() in spellings}
    return _Labelled(column, labels) if labels else column


class _Labelled(_Derived):
    def __init__(self, source: Column, labels: dict[int, str]) -> None:
        super().__init__(source)
        self._labels = labels

    def _find_distinct(self) -> Distinct:
        cells = self.source.distinct.cells
        added = {label: code for code, label in enumerate(dict.fromkeys(self._labels.values()), len(cells))}
        codes = self.source.distinct.codes.copy()
        codes[list(self._labels)] = [added[label] for label in self._labels.values()]
        return Distinct([*cells, *added], codes)


def without_unit(column: Column, unit: str) -> Column:
    """The column with a unit such as `kg` taken off its cells. A currency or `%` is part of a number, and stays."""
    return column if not unit or parse_numeral(f"1{unit}") or parse_numeral(f"{unit}1") else _Measured(column, unit)


class _Measured(_Derived):
    def __init__(self, source: Column, unit: str) -> None:
        super().__init__(source)
        self.typed = False  # No number can be sent with its unit but as text.
        name = re.escape(unit.removesuffix("s")) + "s?" if len(unit) > 2 else re.escape(unit)
        self._ending = re.compile(rf"(?<=\d)\s?{name}\s*$")

    def _find_distinct(self) -> Distinct:
        distinct = self.source.distinct
        cells = [self._ending.sub("", cell) if isinstance(cell, str) else cell for cell in distinct.cells]
        return Distinct(cells, distinct.codes)

    def cell(self, row: int) -> Cell | None:
        return self.source.cell(row)

    def looks_like_codes(self) -> bool:
        return Column.looks_like_codes(self)


class Marked(_Derived):
    """Another column, with gaps in some of its rows."""

    def __init__(self, source: Column, is_marked: Mask) -> None:
        super().__init__(source)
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

    def numbers(self) -> Reading:
        return self._borrowed(self.source.numbers) or super().numbers()

    def dates(self) -> Reading:
        return self._borrowed(self.source.dates) or super().dates()

    def _borrowed(self, read: Callable[[], Reading]) -> Reading | None:
        """The source's own quicker reading, if the marks were all that it could not read, and too few to mislead it."""
        with suppress(DataError):
            reading = read()
            is_clean = self._is_marked[reading.unread].all()
            is_clean &= all(notice.code != "read_as_missing" for notice in reading.notices)  # It may count the marks.
            if is_clean and len(reading.unread) < np.isfinite(reading.values).sum():
                return replace(reading, values=np.where(self._is_marked, np.nan, reading.values), unread=NO_ROWS)
        return None
