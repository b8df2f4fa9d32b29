"""A column's distinct cells, and the result of reading them as one type."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.errors import MAX_LISTED, DataError, Fault, Notice, counted, first_rows, listed, quote
from betahat_models.core.lazy import lazy
from betahat_models.tables.cells import TRUTH_LETTERS, Cell, as_letter, as_truth, is_placeholder

Line: TypeAlias = Callable[[int], int] | None
"""Gives the line of the file on which a row stands."""

NO_ROWS: Integers = np.empty(0, dtype=np.intp)


@dataclass(frozen=True)
class Distinct:
    """Row i holds `cells[codes[i]]`, or a gap where its code is −1."""

    cells: Sequence[Cell]
    codes: Integers

    @lazy
    def counts(self) -> Integers:
        """The number of rows that hold each cell."""
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def among(self, used: Mask) -> "Distinct":
        """The same cells in only some of the rows, so that a cell may have none."""
        return Distinct(self.cells, self.codes[used])

    def rows(self, cells: Any) -> Integers:
        """The rows that hold any of some cells, which are given by position or as a mask."""
        chosen: Mask = np.zeros(len(self.cells) + 1, dtype=bool)
        chosen[:-1][cells] = True
        return np.flatnonzero(chosen[self.codes])

    def are_most(self, cells: Sequence[int]) -> bool:
        """Whether the cells at these positions fill more rows than all other text does."""
        if len(cells) == len(self.cells):
            return True
        count = int(self.counts[list(cells)].sum())
        if count == 0 or 2 * count > self.counts.sum():
            return count > 0
        placeholders = [index for index, cell in enumerate(self.cells) if is_placeholder(cell)]
        return bool(2 * count > self.counts.sum() - self.counts[placeholders].sum())


@dataclass(frozen=True)
class Reading:
    """A column read as one type. `values` is NaN in gaps, and in the `unread` rows of another type."""

    values: Floats
    unread: Integers = field(default_factory=lambda: NO_ROWS)
    notices: tuple[Notice, ...] = ()


def spread(distinct: Distinct, values: Floats, notices: Sequence[Notice] = ()) -> Reading:
    """Give each row its cell's value. A cell whose value is NaN is unread."""
    failed = np.isnan(values)
    unread = distinct.rows(failed) if failed.any() else NO_ROWS
    return Reading(np.append(values, np.nan)[distinct.codes], unread, tuple(notices))


def read_truths(distinct: Distinct) -> Reading:
    values = [TRUTH_LETTERS.get(as_letter(cell), as_truth(cell)) for cell in distinct.cells]
    return spread(distinct, np.array(values, dtype=np.float64))


def excuse_placeholders(name: str, distinct: Distinct, values: Floats, notices: Sequence[Notice]) -> Reading:
    """Spread values to their rows, with `?`, `-` or `None` as a gap where the column is otherwise of the type."""
    reading = spread(distinct, values, notices)
    if not len(reading.unread):
        return reading
    failed = np.isnan(values)
    if len(values) > 1 and not distinct.are_most(np.flatnonzero(~failed).tolist()):
        return reading
    excused = [index for index in np.flatnonzero(failed).tolist() if is_placeholder(distinct.cells[index])]
    if not excused:
        return reading
    failed[excused] = False
    rows = distinct.rows(excused)
    notice = missing_notice(name, (distinct.cells[index] for index in excused), rows)
    return Reading(reading.values, distinct.rows(failed), (*notices, notice))


def as_gaps(name: str, distinct: Distinct) -> Reading | None:
    """Read a column of numbers or dates as all gaps, if it holds placeholders and nothing else."""
    if not distinct.cells or not all(map(is_placeholder, distinct.cells)):
        return None
    as_one = Distinct(distinct.cells[:1], np.minimum(distinct.codes, 0))  # Several would be taken for levels.
    return excuse_placeholders(name, as_one, np.full(1, np.nan), ())


def missing_notice(name: str, cells: Iterable[Cell], rows: Integers, advice: str = "") -> Notice:
    """Warn that these cells of a column were read as gaps."""
    remark = f"{listed(cells)} was read as a missing value in {counted(len(rows), 'row')}{advice}"
    return column_notice("read_as_missing", name, remark, rows, "row")


def column_notice(code: str, name: str, remark: str, rows: Any = (), noun: str | None = None) -> Notice:
    """Warn about a column. Where the remark counts the `rows`, `noun` is its word for them."""
    return Notice(code, f"column {quote(name)}: {remark}", name, first_rows(rows), (len(rows), noun) if noun else None)


def cell_error(
    code: str, column: str | None, rows: Any, message: Callable[[int], str] | str, line: Line, are_all: bool = True
) -> DataError:
    """The error for the wrong cells in `rows`, whose detail describes the first. `message` may depend on the row."""
    describe = message if callable(message) else lambda _: message
    faults = [Fault(row, column, describe(row), line(row) if line else None) for row in map(int, rows[:MAX_LISTED])]
    first = faults[0]
    where = f"row {first.row}" if first.line is None else f"line {first.line}"
    if column is not None:
        where = f"column {quote(column)}, {where}"
    more = f" (and {'' if are_all else 'at least '}{counted(len(rows) - 1, 'more row')})" if len(rows) > 1 else ""
    return DataError(code, f"{where}: {first.message}{more}", faults)
