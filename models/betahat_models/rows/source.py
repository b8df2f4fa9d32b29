"""A table that is read a part at a time, with its errors and warnings numbered as in the whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Protocol

from betahat_models.core.errors import BetahatError, DataError, Notice, counted, first_rows
from betahat_models.options.base import Options, conflict
from betahat_models.tables import Table


class Part(Protocol):
    """The address of some rows. It is small, can be pickled, and can be read by any process that sees the storage."""

    @property
    def row_count(self) -> int: ...

    def read(self, names: Sequence[str] | None = None) -> Table:
        """All the columns, or only these, in this order."""


@dataclass(frozen=True)
class RowSource:
    """A column is of numbers in every part, or of text in every part."""

    names: tuple[str, ...]
    parts: tuple[Part, ...]

    @property
    def row_count(self) -> int:
        return sum(part.row_count for part in self.parts)


_WAY_OUT = 20
"""Warnings of one cause end alike, whatever examples they give: after a semicolon, or in this many characters."""


@contextmanager
def renumbering(row_of: Callable[[int], int], line_of: Callable[[int], int | None] | None = None) -> Iterator[None]:
    """`line_of` is for a table that does not know its lines. It takes a row of the whole."""
    try:
        yield
    except BetahatError as error:
        if not error.faults or (row := error.faults[0].row) is None:
            raise
        faults = [fault if fault.row is None else replace(fault, row=row_of(fault.row)) for fault in error.faults]
        if line_of is not None:
            faults = [fault if fault.row is None else replace(fault, line=line_of(fault.row)) for fault in faults]
        place = f"row {faults[0].row}" if faults[0].line is None else f"line {faults[0].line}"
        detail = error.detail.replace(f"row {row}: ", f"{place}: ", 1)
        if "(and at least " not in detail:
            detail = "(and at least ".join(detail.rsplit("(and ", 1))
        raise type(error)(error.code, detail, faults) from None


def renumbered(notices: Iterable[Notice], row_of: Callable[[int], int]) -> list[Notice]:
    return [replace(notice, rows=tuple(map(row_of, notice.rows))) for notice in notices]


def merged(notices: Iterable[Notice]) -> list[Notice]:
    """One for each cause, with its counts added up and the first of its rows."""
    found: dict[tuple[str, str | None, str], Notice] = {}
    for notice in notices:
        key = notice.code, notice.column, _recounted(notice, 0).message[-_WAY_OUT:].rpartition(";")[2]
        if (earlier := found.get(key)) is not None:
            total = (earlier.tally or (0,))[0] + (notice.tally or (0,))[0]
            notice = replace(_recounted(earlier, total), rows=first_rows(earlier.rows + notice.rows))
        found[key] = notice
    return list(found.values())


def _recounted(notice: Notice, count: int) -> Notice:
    if notice.tally is None:
        return notice
    tally = count, notice.tally[1]
    return replace(notice, message=counted(*tally).join(notice.message.rsplit(counted(*notice.tally), 1)), tally=tally)


_VALUES = {"loss": "absolute", "solver": "dual"}


def unsupported_option(options: Options, y: Any = None, **outputs: Any) -> str | None:
    """What stands in the way of streaming, and the way round it. `outputs` are columns' names, or numbers."""
    for name, value in _VALUES.items():
        if getattr(options, name, None) == value:
            return f"{name}={value} needs all the rows in memory, and these stream; leave it out, or use fewer rows"
    lists = [*options.role_lists, *(name for name, given in outputs.items() if not _are_names(given))]
    if y is not None:
        return "y lists a value for each row, and these rows stream; name a column with target"
    return f"{lists[0]} lists a value for each row, and these rows stream; name a column instead" if lists else None


def check_streams(options: Options, y: Any = None, **outputs: Any) -> None:
    if (detail := unsupported_option(options, y, **outputs)) is not None:
        raise conflict(detail)


def _are_names(given: Any) -> bool:
    return isinstance(given, str | None) or (isinstance(given, list) and all(isinstance(own, str) for own in given))


@dataclass(frozen=True)
class Span:
    part: Part
    run: int
    """Its place among the parts that have rows."""
    start: int

    def row_of(self, row: int) -> int:
        return self.start + row

    @contextmanager
    def reading(self, names: Sequence[str] | None = None) -> Iterator[Table]:
        with renumbering(self.row_of):
            table = self.part.read(names)
            # Some of a table's columns are found by name, even if the whole is matched by position.
            yield table if table.named or names is None else replace(table, named=True)


def spans_of(parts: RowSource, options: Options | None = None) -> list[Span]:
    """With `options`, the rows are to be measured or fitted, and there must be some."""
    if options is not None:
        check_streams(options)
        if not parts.row_count:
            raise DataError("too_few_rows", "the data set has no rows")
    filled = [part for part in parts.parts if part.row_count]
    starts = accumulate((part.row_count for part in filled), initial=0)
    return [Span(part, run, start) for run, (part, start) in enumerate(zip(filled, starts, strict=False))]
