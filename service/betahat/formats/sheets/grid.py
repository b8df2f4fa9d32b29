"""The cells of a CSV file or a sheet, before their columns have names."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from betahat_models.core.arrays import Integers
from betahat_models.core.lazy import lazy
from betahat_models.tables import Cell, Column, Reading, Table
from betahat_models.tables.cells import as_truth, is_gap, is_placeholder
from betahat_models.tables.column import ListColumn, read_once
from betahat_models.tables.dates import MAY_BE_DATE, parse_moment
from betahat_models.tables.numbers import MAY_BE_NUMBER, parse_numeral

MOST_RAGGED = 40
"""Reading stops once more rows than this do not fit."""

_ROWS_COMPARED = 20
_PLAIN = re.compile(r"[0-9.eE+\-\nNA]*")
_AS_NAN = {"": "nan", "NA": "nan"}
_CODE = re.compile(r"\n0[0-9]+\n")


class Kind(Enum):
    """The three kinds of cell that tell a header from the rows around it."""

    GAP = auto()
    VALUE = auto()
    """A number, a date or a truth value."""
    WORD = auto()


def kind_of(cell: Cell) -> Kind:
    if not isinstance(cell, str):
        return Kind.VALUE
    if cell.isascii() and cell.removeprefix("-").replace(".", "", 1).isdigit():
        return Kind.VALUE
    if is_gap(cell) or is_placeholder(cell):
        return Kind.GAP
    if MAY_BE_NUMBER.match(cell) and parse_numeral(cell):
        return Kind.VALUE
    if as_truth(cell) is not None or (MAY_BE_DATE.match(cell) and parse_moment(cell)):
        return Kind.VALUE
    return Kind.WORD


def holds_values(cells: tuple[Cell, ...]) -> bool:
    kinds = list(map(kind_of, cells))
    return kinds.count(Kind.VALUE) > kinds.count(Kind.WORD)


class Ragged(NamedTuple):
    """A row that was padded or cut to fit. Unless it is a footnote, that is an error."""

    row: int
    field_count: int


@dataclass(eq=False)
class Grid(ABC):
    """Rows of one width. An empty cell is the empty string, and empty rows are left out."""

    width: int
    lines: Integers
    ragged: Sequence[Ragged]
    empty_lines: Sequence[int]

    def top(self, row: int) -> list[tuple[Cell, ...]]:
        """Column by column, some cells from the top of the table, above a row."""
        return list(zip(*map(self.row, range(min(row, _ROWS_COMPARED))), strict=True))

    def stretches(self, index: int, row_count: int) -> Iterable[Column]:
        """The first `row_count` cells of a column, in one piece unless they are too many to hold."""
        return (self.column(index, "", row_count),)

    def followed_by(self, others: Sequence["Grid"]) -> "Grid":
        """Concatenate the batches of a file. Only a small file has this kind of grid, and it has one batch."""
        assert not others
        return self

    def read_ahead(self, table: Table, threads: int) -> Table:
        """The table of this grid's columns, for a caller who will read most of them."""
        return table

    @abstractmethod
    def row(self, index: int) -> Sequence[Cell]: ...

    @abstractmethod
    def column(self, index: int, name: str, row_count: int) -> Column:
        """The first `row_count` cells of a column."""

    @abstractmethod
    def spread(self, rows: Integers, lines: Integers) -> "Grid":
        """A grid of these rows, with an empty one for each −1."""


@dataclass(eq=False)
class ListGrid(Grid):
    _rows: Sequence[Sequence[Cell]]

    def row(self, index: int) -> Sequence[Cell]:
        return self._rows[index]

    def column(self, index: int, name: str, row_count: int) -> Column:
        return _SheetColumn(name, list(map(itemgetter(index), self._rows[:row_count])))

    def spread(self, rows: Integers, lines: Integers) -> Grid:
        choices = [*self._rows, [""] * self.width]
        return ListGrid(self.width, lines, (), (), [choices[row] for row in rows.tolist()])


class _SheetColumn(ListColumn):
    typed = False

    @lazy
    def _plain_text(self) -> str | None:
        """The cells, a line each, if they are all made of the signs in a program's numbers."""
        try:
            text = "\n".join(self._raw)
        except TypeError:
            return None
        return text if _PLAIN.fullmatch(text) and "NAN" not in text and text.count("\n") < len(self._raw) else None

    @read_once
    def numbers(self) -> Reading:
        if self.expects_points and self._plain_text is not None:
            with suppress(ValueError):
                has_gaps = "N" in self._plain_text or "" in self._raw
                texts: Iterable[Any] = map(_AS_NAN.get, self._raw, self._raw) if has_gaps else self._raw
                return Reading(np.fromiter(map(float, texts), np.float64, len(self._raw)))
        return super().numbers()

    def looks_like_codes(self) -> bool:
        if self._plain_text is None:
            return super().looks_like_codes()
        return _CODE.search(f"\n{self._plain_text}\n") is not None

    def verbatim(self) -> list[Cell | None]:
        return [None if cell == "" else cell for cell in self._raw]
