"""What can go wrong, what is worth a warning, and the limits and progress of long work.

BetahatError
├── DataError        the rows were read, but are wrong
├── OptionError      an option is unknown, or cannot be honoured
├── LimitError       the work is past a stated limit
└── ArtifactError    a model's file is damaged, or from a later release
"""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

MAX_LISTED = 20
"""Errors and warnings list this many rows at most, so that no answer outgrows its request."""


@dataclass(frozen=True)
class Fault:
    """One wrong cell. `row` counts data rows from 0, and `line` the lines of a file from 1."""

    row: int | None
    column: str | None
    message: str
    line: int | None = None


class BetahatError(Exception):
    """A failure with a stable `code`, a `detail` that names the cause, and the cells at fault."""

    def __init__(self, code: str, detail: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(code, detail, tuple(faults[:MAX_LISTED]))
        self.code = code
        self.detail = detail
        self.faults = tuple(faults[:MAX_LISTED])

    def __str__(self) -> str:
        return self.detail


class DataError(BetahatError, ValueError):
    """The rows were read, but are wrong."""

    rows: Sequence[int] = ()
    """Where only some rows have the fault, all of those. `faults` has the first few."""


class OptionError(BetahatError, ValueError):
    """An option is unknown, or cannot be honoured."""


class LimitError(BetahatError):
    """The work is past a stated limit."""


class ArtifactError(BetahatError):
    """A model's file is damaged, or from a later release."""


@dataclass(frozen=True)
class Notice:
    """A warning, as data: something was guessed, dropped or filled in."""

    code: str
    message: str
    column: str | None = None
    rows: tuple[int, ...] = ()
    tally: tuple[int, str] | None = field(default=None, compare=False)
    """What the message has `counted`, so that those of several parts of a table can be added up."""

    def as_dict(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"code": self.code, "message": self.message}
        if self.column is not None:
            entry["column"] = self.column
        if self.rows:
            entry["rows"] = list(self.rows)
        return entry


def first_rows(rows: Any) -> tuple[int, ...]:
    """The row numbers that a warning lists."""
    return tuple(int(row) for row in rows[:MAX_LISTED])


def quote(value: object) -> str:
    """A user's name or cell, fit to stand in a message."""
    if isinstance(value, bool):
        return "true" if value else "false"
    text = str(value)
    if len(text) > 60:
        text = text[:57] + "..."
    return f'"{text}"' if isinstance(value, str) else text


def listed(values: Iterable[object], most: int = 8) -> str:
    """Several quoted values: `"a", "b" and 3 more`."""
    values = list(values)
    shown = ", ".join(quote(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(count: int, noun: str) -> str:
    """Write a number with its noun: `1 row`, `1,200 rows`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def suggestion(name: str, known: Iterable[str], least_likeness: float = 0.0) -> str:
    """The end of a sentence about an unknown name, which offers the nearest real one, if that is so alike."""
    nearest = difflib.get_close_matches(name[:100], list(known), n=1, cutoff=least_likeness)
    return f"; the nearest is {quote(nearest[0])}" if nearest else ""


@dataclass(frozen=True)
class Limits:
    max_levels: int = 100_000
    max_classes: int = 1_000
    max_bins: int = 1_000
    max_subgroups: int = 200
    max_fit_memory_bytes: int = 8 * 2**30

    def check(self, name: str, size: float, what: str, way_out: str = "") -> None:
        """Refuse a number that is past a limit. `what` says what was counted, with {} for the number."""
        limit: int = getattr(self, name)
        if size > limit:
            detail = f"{what.replace('{}', f'{size:,.0f}', 1)}, and the limit {name} is {limit:,}"
            raise LimitError("limit_exceeded", f"{detail}; {way_out}" if way_out else detail)

    def check_memory(self, numbers: float) -> None:
        """Refuse work that would hold too many float64 `numbers` at once."""
        way_out = "use fewer rows, columns, classes or hidden units"
        self.check("max_fit_memory_bytes", 8 * numbers, "this would need about {} bytes of memory", way_out)


Progress: TypeAlias = Callable[[float, str], None]
"""Takes the share of the work that is done, which never falls, and the name of the stage. It may raise to cancel."""


def unwatched(_share: float, _stage: str) -> None:
    pass


def within(progress: Progress, start: float, end: float) -> Progress:
    """Scale progress to a part of the work, which counts from 0 to 1 itself."""
    return lambda share, stage: progress(start + share * (end - start), stage)
