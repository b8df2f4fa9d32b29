"""Errors and warnings about some of a table's rows, made into those about the whole."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from betahat_models.errors import BetahatError, Notice, counted, first_rows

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
