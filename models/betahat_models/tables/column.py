"""One column of cells, and the ways to read it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.errors import DataError, Fault, Notice
from betahat_models.tables.cells import Cell, as_number, as_truth, is_gap

_NO_ROWS: Integers = np.empty(0, dtype=np.intp)


@dataclass(frozen=True)
class Distinct:
    """Row i holds `cells[codes[i]]`, or a gap where its code is −1."""

    cells: Sequence[Cell]
    codes: Integers


@dataclass(frozen=True)
class Reading:
    """A column read as one type. `values` is NaN in gaps, and in the `unread` rows of another type."""

    values: Floats
    unread: Integers = field(default_factory=lambda: _NO_ROWS)
    notices: tuple[Notice, ...] = ()


class Column(ABC):
    """Cells of any type. A subclass gives `distinct`, and may give faster ways to read itself."""

    name: str
    typed: bool = True
    """Whether the source tells the number 1 from the text "1", as JSON does and CSV does not."""
    absent: Integers = _NO_ROWS
    """Records that lack this key altogether."""

    @property
    @abstractmethod
    def distinct(self) -> Distinct: ...

    def cell(self, row: int) -> Cell | None:
        code = self.distinct.codes[row]
        return None if code < 0 else self.distinct.cells[code]

    def verbatim(self) -> list[Cell | None]:
        """Every cell as it was sent, even one that spells a gap: for ids."""
        return [self.cell(row) for row in range(len(self.distinct.codes))]

    def looks_like_codes(self) -> bool:
        """Whether some cell is digits with a leading zero, such as `007`, which no quantity has."""
        return any(
            isinstance(cell, str) and len(cell) > 1 and cell[0] == "0" and cell.isdigit()
            for cell in self.distinct.cells
        )

    def numbers(self) -> Reading:
        """Infinite values are left for the caller to refuse."""
        return self._read(as_number)

    def truths(self) -> Reading:
        """1 for true or yes, 0 for false or no."""
        return self._read(as_truth)

    def dates(self) -> Reading:
        """Days since 1970-01-01."""
        return self._read(lambda cell: None)

    def _read(self, parse: Callable[[Cell], float | None]) -> Reading:
        codes = self.distinct.codes
        values = np.array([*map(parse, self.distinct.cells), None], dtype=np.float64)[codes]
        return Reading(values, np.flatnonzero(np.isnan(values) & (codes >= 0)))


class _Numbers(Column):
    def __init__(self, name: str, values: Floats) -> None:
        self.name = name
        self._values = values

    @cached_property
    def distinct(self) -> Distinct:
        cells, codes = np.unique(self._values, return_inverse=True)
        if len(cells) and np.isnan(cells[-1]):
            cells, codes = cells[:-1], np.where(codes == len(cells) - 1, -1, codes)
        return Distinct(cells.tolist(), codes)

    def looks_like_codes(self) -> bool:
        return False

    def numbers(self) -> Reading:
        return Reading(np.asarray(self._values, dtype=np.float64))


class _Cells(Column):
    def __init__(self, name: str, cells: Sequence[Any]) -> None:
        self.name = name
        self._cells = cells

    @cached_property
    def distinct(self) -> Distinct:
        seen: dict[tuple[bool, Cell], int] = {}
        codes = np.full(len(self._cells), -1, dtype=np.intp)
        for row, cell in enumerate(self._cells):
            if isinstance(cell, np.generic):
                cell = cell.item()
            if cell is None or (isinstance(cell, float) and math.isnan(cell)):
                continue
            if not isinstance(cell, Cell):
                message = "a cell must be a number, text, true, false or null"
                detail = f'column "{self.name}", row {row}: {message}'
                raise DataError("invalid_value", detail, [Fault(row, self.name, message)])
            if not (isinstance(cell, str) and is_gap(cell)):
                codes[row] = seen.setdefault((isinstance(cell, bool), cell), len(seen))
        return Distinct([cell for _, cell in seen], codes)


def column_of(name: str, values: Any) -> Column:
    """A column from a list, a one-dimensional array or a pandas Series."""
    if hasattr(values, "__array__"):
        array = np.asarray(values)
        return _Numbers(name, array) if array.dtype.kind in "fiu" else _Cells(name, array.tolist())
    return _Cells(name, values)
