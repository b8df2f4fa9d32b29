"""Named columns of equal length: all that any reader returns."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from betahat_models.core.arrays import Floats
from betahat_models.core.errors import DataError, Notice, listed, quote
from betahat_models.core.lazy import lazy
from betahat_models.tables.cells import fold
from betahat_models.tables.column import Column
from betahat_models.tables.notation import NO_NOTATION, Notation
from betahat_models.tables.reading import cell_error
from betahat_models.tables.shapes import Gather, take_apart


def _loosely(name: str) -> str:
    """A file's header loses its line breaks and double spaces, which a DataFrame or a record keeps."""
    return " ".join(fold(name).split())


class _Made(dict[int, Column]):
    """The columns made so far."""

    __slots__ = ("line", "make")
    make: Callable[[int], Column]
    line: Callable[[int], int] | None

    def __missing__(self, index: int) -> Column:
        column = self[index] = self.make(index)
        if self.line is not None:
            column.line = self.line
        return column


@dataclass(frozen=True, init=False)
class Table:
    names: tuple[str, ...]
    row_count: int
    column: Callable[[int], Column]
    """Columns are made once, on demand, so that one which is passed over costs nothing and cannot fail."""
    matrix: Floats | None = None
    """The whole table as float64 (n, columns), where it came as numbers only. NaN is a gap.

    It may be the caller's own array, or read-only: never write to it.
    """
    named: bool = True
    """False where the source had no names: they are then x0, x1, ... and columns match by position."""
    line: Callable[[int], int] | None = None
    """The line of the file on which a row stands."""
    notices: tuple[Notice, ...] = ()
    gather: Gather | None = None
    """A source's own way to do `floats`, where there is no `matrix`."""

    def __init__(
        self,
        names: tuple[str, ...],
        row_count: int,
        column: Callable[[int], Column],
        matrix: Floats | None = None,
        named: bool = True,
        line: Callable[[int], int] | None = None,
        notices: tuple[Notice, ...] = (),
        gather: Gather | None = None,
    ) -> None:
        # Written out, because a frozen dataclass's own would be a fifth of the cost of reading one record.
        made = _Made()
        made.make, made.line = column, line
        self.__dict__.update(
            names=names,
            row_count=row_count,
            column=made.__getitem__,
            matrix=matrix,
            named=named,
            line=line,
            notices=notices,
            gather=gather,
        )

    def floats(self, positions: Sequence[int]) -> Floats | None:
        """Some columns as one matrix, if they came as numbers only and can be had at once. Never write to it."""
        if self.matrix is None:
            return None if self.gather is None else self.gather(positions)
        if isinstance(positions, range):
            whole = len(positions) == len(self.names)
            return self.matrix if whole else self.matrix[:, positions.start : positions.stop]
        return self.matrix.take(positions, axis=1)

    @lazy
    def _exact(self) -> dict[str, int]:
        """The position of each name, but for those that several columns share, as they may in a file to predict."""
        exact = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(exact) == len(self.names):
            return exact
        return {name: exact[name] for name, count in Counter(self.names).items() if count == 1}

    @lazy
    def _folded(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            positions.setdefault(_loosely(name), []).append(index)
        return positions

    def find(self, name: str) -> int | None:
        """The position of a column. An exact match wins over one that differs in case or spaces."""
        if (index := self._exact.get(name)) is not None:
            return index
        if len(matches := self._folded.get(_loosely(name), [])) > 1:
            matches = [index for index in matches if fold(self.names[index]) == fold(name)] or matches
        if len(matches) > 1:
            rivals = listed(self.names[index] for index in matches)
            raise DataError("duplicate_column", f"more than one column could be {quote(name)}: {rivals}")
        return matches[0] if matches else None

    def error(self, code: str, column: str | None, rows: Any, message: Callable[[int], str]) -> DataError:
        """The error for the wrong cells in `rows`, whose detail describes the first."""
        return cell_error(code, column, rows, message, self.line)

    @staticmethod
    def of(
        data: Any,
        names: Sequence[str] | None = None,
        notation: Notation | None = None,
        line: Callable[[int], int] | None = None,
    ) -> "Table":
        """A table from records, a list of rows, an array, a mapping of columns or a DataFrame.

        `names` is for rows and arrays. The other forms have names of their own.
        """
        if isinstance(data, Table):
            return data
        keys, row_count, column, matrix, named, notices, gather = take_apart(data, names, notation or NO_NOTATION, line)
        return Table(keys, row_count, column, matrix, named, line, notices, gather)
