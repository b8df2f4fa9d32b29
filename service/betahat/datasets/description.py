"""What the database keeps of a data set. It is stored as JSON, so a field can be added but never renamed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from betahat.formats.storage_types import (
    CELLS,
    DATES,
    EMPTY,
    NUMBERS,
    TEXT,
    UNREADABLE,
    VAST_NUMBERS,
    WHOLE_NUMBERS,
    Field,
    wider,
)
from betahat_models.core.errors import DataError, Notice, listed, quote
from betahat_models.tables import Cell, cell_text
from betahat_models.tables.cells import DATE_ORDERS, NO_HABITS, NO_NOTATION, Habits, Mark, Notation
from betahat_models.tables.dates import day_text
from betahat_models.tables.numbers import units_differ

Kind = Literal["number", "boolean", "date", "text", "unreadable"]

_LISTED_LEVELS = 20
_WORDS = {NUMBERS: "numbers", WHOLE_NUMBERS: "whole numbers", VAST_NUMBERS: "very large whole numbers", TEXT: "text"}
_WORDS |= {"uint64": _WORDS[VAST_NUMBERS], "bool": "truth values", "binary": "bytes", CELLS: "cells of several types"}
_WORDS |= {UNREADABLE: "lists or objects"}


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]
    named: bool = True
    notation: Notation = NO_NOTATION
    habits: Habits = NO_HABITS

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.fields)

    def with_orders(self, orders: Iterable[Sequence[Cell]]) -> "Layout":
        """The layout with an order of levels for each field, which is empty unless it is a categorical."""
        pairs = zip(self.fields, orders, strict=True)
        return replace(self, fields=tuple(replace(each, order=tuple(map(cell_text, order))) for each, order in pairs))


@dataclass(frozen=True)
class File:
    url: str
    """A path, or an s3:// URL. In the database, one of our own files has only its name."""
    endpoint: str | None = None
    stamp: str | None = None
    """Of a registered file, which must still have it."""


@dataclass(frozen=True)
class Segment:
    """Some rows of one file, which are read at once."""

    file: File
    row_count: int
    size: int
    """In memory."""
    start: int = 0
    first_line: int | None = None
    """Of the text from which the rows came."""
    lists_lines: bool = False
    """Whether the file's last column has each row's line. If not, a line follows the one before."""
    is_bare: bool = False
    """Whether each column of numbers with no nulls ends in its values, one after another."""
    constants: tuple[tuple[str, str | None], ...] = ()
    """The columns that the folders above a registered file give, as in year=2024/."""


@dataclass(frozen=True)
class Imported:
    """Rows that have been cut into segments, and are yet to join a data set."""

    layout: Layout
    segments: tuple[Segment, ...]
    notices: tuple[Notice, ...] = ()
    remarks: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Profile:
    """What is known of one column's values: their type, range and commonest levels."""

    type: Kind | None = None
    """None while it has only gaps and placeholders."""
    missing_count: int = 0
    range: tuple[float, float] | None = None
    counts: dict[str, int] = field(default_factory=dict)
    has_all_levels: bool = True
    examples: tuple[str, ...] = ()
    marks: tuple[Mark, ...] = (".", ",")
    date_orders: tuple[str, ...] = DATE_ORDERS
    """These two are the notations in which every cell can be read."""
    fault: Notice | None = None
    """Why a fit would refuse the column."""
    units: dict[str, str] = field(default_factory=dict)
    """A cell with each percent or currency sign, or with none, of numbers that are stored as text."""
    placeholders: dict[str, int] = field(default_factory=dict)
    """The counts of `?`, `None` and the like, while it has nothing else to tell whether they are gaps or levels."""
    doubt: Notice | None = None
    """Why a fit would refuse some of its rows, if the others did not settle the decimal mark or the order of dates."""

    @property
    def disputed_unit(self) -> tuple[str, str] | None:
        disputed = (each for each in self.units.items() if any(units_differ(each[0], other) for other in self.units))
        return next(disputed, None) if self.type == "number" else None

    def beside(self, kind: Kind | None) -> "Profile":
        """Return the profile with its placeholders as what they are among cells of that kind."""
        if kind is None or not self.placeholders:
            return self
        if kind in ("number", "date"):
            return Profile(missing_count=self.missing_count + sum(self.placeholders.values()))
        return Profile("text", self.missing_count, counts=self.placeholders, examples=tuple(self.placeholders)[:5])

    def shown(self, name: str) -> dict[str, Any]:
        if self.placeholders:  # As a fit reads them: one alone is a gap, and several are levels.
            return self.beside("text" if len(self.placeholders) > 1 else "number").shown(name)
        commonest = sorted(self.counts.items(), key=lambda level: (-level[1], level[0]))[:_LISTED_LEVELS]
        return {
            "name": name,
            "type": self.type or "number",
            "missing_count": self.missing_count,
            "range": self.range and list(map(day_text if self.type == "date" else float, self.range)),
            "distinct_count": len(self.counts) if self.has_all_levels else None,
            "levels": [{"value": value, "count": count} for value, count in commonest],
            "examples": list(self.examples),
        }


@dataclass(frozen=True)
class Description:
    layout: Layout
    profiles: tuple[Profile, ...]
    notices: tuple[Notice, ...] = ()
    """What reading the file gave, which every use of the rows repeats."""
    remarks: tuple[Notice, ...] = ()
    """The data set's other warnings."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those with which the first file was read."""

    def shown(self) -> dict[str, Any]:
        faults = filter(None, map(_refusal, self.layout.fields, self.profiles))
        return {
            "columns": list(map(Profile.shown, self.profiles, self.layout.names)),
            "warnings": [notice.as_dict() for notice in (*self.notices, *self.remarks, *faults)],
        }

    @property
    def settled_layout(self) -> Layout:
        return replace(self.layout, fields=tuple(map(_settled, self.layout.fields, self.profiles)))


def _refusal(column: Field, profile: Profile) -> Notice | None:
    """Say why a fit would refuse a column, if it would."""
    if profile.fault or not profile.doubt:
        return profile.fault
    settled = _settled(column, profile)
    is_open = (profile.type, None) in (("number", settled.decimal), ("date", settled.date_order))
    return profile.doubt if is_open else None


def _settled(column: Field, profile: Profile) -> Field:
    marks, orders = profile.marks, profile.date_orders
    if len(orders) == 2 and not any("-" in example for example in profile.examples):
        orders = tuple(order for order in orders if order != "ymd")  # A short year comes first only before a dash.
    mark, order = marks[0] if len(marks) == 1 else None, orders[0] if len(orders) == 1 else None
    has_values = profile.type in ("number", "date")
    return replace(column, decimal=mark, date_order=order, unit=profile.disputed_unit, has_values=has_values)


def joined(earlier: Layout, later: Layout, what: str = "this part") -> Layout:
    """Return the layout of both, which must have the same columns, in any order."""
    fields = {each.name: each for each in later.fields}
    lacking, extra = [name for name in earlier.names if name not in fields], fields.keys() - set(earlier.names)
    if lacking or extra:
        faults = [f"lacks {listed(lacking)}"] * bool(lacking) + [f"also has {listed(sorted(extra))}"] * bool(extra)
        way_out = "" if later.named == earlier.named else f"; send it with header={str(earlier.named).lower()}"
        detail = f"{what} must have the data set's columns, but {' and '.join(faults)}"
        raise DataError("columns_differ", detail + way_out)
    return replace(earlier, fields=tuple(_widened(each, fields[each.name], what) for each in earlier.fields))


def _widened(earlier: Field, later: Field, what: str) -> Field:
    if (form := wider(earlier.form, later.form)) is None:
        before, now = (_WORDS.get(each.form, "dates") for each in (earlier, later))
        detail = f"column {quote(earlier.name)} has {before} in the data set, and {now} in {what}"
        way_out = "; write them as 2024-01-31 or 2024-01-31T09:30:00" * (earlier.form in DATES and later.form == TEXT)
        raise DataError("columns_differ", detail + way_out)
    return replace(later if earlier.form == EMPTY else earlier, form=form)
