"""Named columns of equal length: all that any reader returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.errors import MAX_LISTED, DataError, Fault, Notice, counted, quote
from betahat_models.tables.cells import Notation, fold
from betahat_models.tables.column import Column, column_of


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    row_count: int
    column: Callable[[int], Column]
    """Columns are made on demand, so that one which is passed over costs nothing and cannot fail."""
    matrix: Floats | None = None
    """The whole table as float64 (n, columns), where it came as numbers only. NaN is a gap."""
    named: bool = True
    """False where the source had no names: they are then x0, x1, ... and columns match by position."""
    line: Callable[[int], int] | None = None
    """The line of the file on which a row stands."""
    notices: tuple[Notice, ...] = ()

    def find(self, name: str) -> int | None:
        """The position of a column. An exact match wins over one that differs in case or spaces."""
        if name in self.names:
            return self.names.index(name)
        matches = [index for index, own in enumerate(self.names) if fold(own) == fold(name)]
        if len(matches) > 1:
            raise DataError("duplicate_column", f"more than one column could be {quote(name)}")
        return matches[0] if matches else None

    def error(self, code: str, column: str | None, rows: Any, message: Callable[[int], str]) -> DataError:
        """The error for the wrong cells in `rows`, whose detail describes the first."""
        faults = [
            Fault(row, column, message(row), self.line(row) if self.line else None)
            for row in map(int, rows[:MAX_LISTED])
        ]
        first = faults[0]
        place = f"row {first.row}" if first.line is None else f"line {first.line}"
        if column is not None:
            place = f"column {quote(column)}, {place}"
        more = f" (and {counted(len(rows) - 1, 'more row')})" if len(rows) > 1 else ""
        return DataError(code, f"{place}: {first.message}{more}", faults)

    @staticmethod
    def of(data: Any, names: Sequence[str] | None = None, notation: Notation | None = None) -> "Table":
        """A table from records, a list of rows, an array, a mapping of columns or a DataFrame."""
        if isinstance(data, Table):
            return data
        if hasattr(data, "columns"):
            data = {str(name): data[name] for name in data.columns}
        if isinstance(data, Mapping):
            keys = tuple(data)
            return Table(keys, len(data[keys[0]]), lambda index: column_of(keys[index], data[keys[index]]))
        if len(data) and isinstance(data[0], Mapping):
            keys = tuple(dict.fromkeys(key for row in data for key in row))
            return Table(keys, len(data), lambda i: column_of(keys[i], [row.get(keys[i]) for row in data]))
        keys = tuple(names or (f"x{index}" for index in range(len(data[0]))))
        if isinstance(data, np.ndarray) and data.dtype.kind in "fiu":
            matrix = np.asarray(data, dtype=np.float64)
            return Table(keys, len(data), lambda i: column_of(keys[i], data[:, i]), matrix, names is not None)
        return Table(
            keys, len(data), lambda i: column_of(keys[i], [row[i] for row in data]), named=names is not None
        )
