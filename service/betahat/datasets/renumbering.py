"""Errors and warnings about a part of a data set, in the rows of the whole."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from betahat_models.errors import MAX_LISTED, BetahatError, Notice, counted

E = TypeVar("E", bound=BetahatError)

_COUNT = re.compile(r'"[^"]*"|(?P<count>\d[\d,]*) (?P<noun>row|gap|value|prediction|id)s?\b')
"""The first alternative passes over users' names and cells."""


def shifted_error(error: E, start: int) -> E:
    faults = [fault if fault.row is None else replace(fault, row=fault.row + start) for fault in error.faults]
    detail = error.detail
    if faults and faults[0].line is None:
        detail = detail.replace(f"row {error.faults[0].row}: ", f"row {faults[0].row}: ", 1)
    return type(error)(error.code, detail, faults)


def shifted(notices: Iterable[Notice], start: int) -> list[Notice]:
    return [replace(notice, rows=tuple(row + start for row in notice.rows)) for notice in notices]


def gathered(notices: Iterable[Notice]) -> list[Notice]:
    """One warning for all that the parts said of one thing: the first's words, with the sum of their counts."""
    whole: dict[tuple[str, str | None, str], Notice] = {}
    for notice in notices:
        first = whole.setdefault(key := (notice.code, notice.column, "" if notice.rows else notice.message), notice)
        if first is notice or not notice.rows:
            continue
        message, (own, more) = first.message, map(_count_in, (first.message, notice.message))
        if own and more:
            total = sum(int(found["count"].replace(",", "")) for found in (own, more))
            message = message[: own.start()] + counted(total, own["noun"]) + message[own.end() :]
        whole[key] = replace(first, message=message, rows=(first.rows + notice.rows)[:MAX_LISTED])
    return list(whole.values())


def _count_in(message: str) -> re.Match[str] | None:
    return next((found for found in _COUNT.finditer(message) if found["count"]), None)
