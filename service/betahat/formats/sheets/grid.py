"""The cells below a header, before their columns have names."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from betahat_models.arrays import Integers
from betahat_models.tables import Cell, Column
from betahat_models.tables.in_memory import ListColumn


class Ragged(NamedTuple):
    """A row that was padded or cut to fit. Unless it is a footnote, that is an error."""

    row: int
    field_count: int


class Grid(ABC):
    """Rows of one width. An empty cell is the empty string, and empty rows are left out."""

    def __init__(
        self, width: int, lines: Integers, ragged: Sequence[Ragged], empty_lines: Sequence[int]
    ) -> None:
        self.width = width
        self.lines = lines
        self.ragged = ragged
        self.empty_lines = empty_lines

    @abstractmethod
    def row(self, index: int) -> Sequence[Cell]: ...

    @abstractmethod
    def column(self, index: int, name: str, row_count: int) -> Column:
        """The first `row_count` cells of a column."""


class ListGrid(Grid):
    def __init__(
        self,
        rows: Sequence[Sequence[Cell]],
        width: int,
        lines: Integers,
        ragged: Sequence[Ragged] = (),
        empty_lines: Sequence[int] = (),
    ) -> None:
        super().__init__(width, lines, ragged, empty_lines)
        self._rows = rows

    def row(self, index: int) -> Sequence[Cell]:
        return self._rows[index]

    def column(self, index: int, name: str, row_count: int) -> Column:
        return _SheetColumn(
            name, [None if row[index] == "" else row[index] for row in self._rows[:row_count]]
        )


class _SheetColumn(ListColumn):
    typed = False
