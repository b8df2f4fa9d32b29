"""Each column's type, range and commonest levels, found a part at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from betahat.datasets.description import Layout, Profile, Segment
from betahat.datasets.segments import parts_of
from betahat.formats.columnar.buffers import release_memory
from betahat.formats.columnar.stored import rows_by_unit
from betahat.formats.columnar.text import TextColumn
from betahat.formats.sheets.grid import holds_values
from betahat.formats.storage_types import CELLS, TEXT, Field
from betahat_models.core.errors import DataError, Notice, listed, quote
from betahat_models.rows.source import renumbering
from betahat_models.schema.columns import read_as
from betahat_models.schema.inference import guess_type
from betahat_models.tables import Column, Reading, Table, cell_text
from betahat_models.tables.cells import DATE_ORDERS, Mark, is_placeholder

T = TypeVar("T")

_MOST_LEVELS = 1000
"""Up to this many are counted exactly. Past it, the commonest of each part are added up."""
_MOST_VALUES = 20
"""Numbers or dates are listed as levels only if they are this few."""
_EXAMPLES, _LONGEST_TEXT, _GLANCE = 5, 200, 200
_MARKS: tuple[Mark, ...] = (".", ",")


def profiles_of(layout: Layout, segments: Iterable[Segment], go_on: Callable[[], None]) -> tuple[Profile, ...]:
    release_memory()  # What reading the file took.
    profiles, start = (Profile(),) * len(layout.fields), 0
    for part in parts_of(layout, segments):
        go_on()
        loaded = part.load()
        of_part = (_profile(loaded.only(field), field, start) for field in layout.fields)
        profiles = tuple(map(merged, profiles, of_part, layout.names))
        start += part.row_count
    return profiles


def _profile(table: Table, field: Field, start: int) -> Profile:
    try:
        column = table.column(0)
    except DataError as error:
        return Profile("unreadable", fault=_fault(error, field.name))
    profile, values = Profile(), np.empty(0)
    if not field.is_floats and not column.distinct.cells:
        return Profile(missing_count=table.row_count)
    if field.form == TEXT and all(map(is_placeholder, column.distinct.cells)):
        counts = dict(zip(map(_shown, column.distinct.cells), column.distinct.counts.tolist(), strict=True))
        return Profile(missing_count=table.row_count - sum(counts.values()), placeholders=counts)
    if field.form in (TEXT, CELLS) and holds_values(tuple(column.distinct.cells[:_GLANCE])):
        doubt = _doubt(column, start)
        profile = replace(_with_notations(column), doubt=doubt)
    kind: Any = "text"
    try:
        with renumbering(start.__add__):
            if (kind := guess_type(table, column, [])) != "text":
                values = read_as(kind, table, column).values
    except DataError as error:
        profile = replace(profile, fault=_fault(error, field.name))
    if not len(values):
        return _with_levels(replace(profile, type=kind, missing_count=int((column.distinct.codes < 0).sum())), column)
    gaps = np.isnan(values)
    if gaps.all():
        return Profile(missing_count=table.row_count)
    profile = replace(profile, type=kind, missing_count=int(gaps.sum()))
    if kind != "boolean" and len(finite := values if np.isfinite(values).all() else values[np.isfinite(values)]):
        profile = replace(profile, range=(float(finite.min()), float(finite.max())))
    if kind == "number" and isinstance(column, TextColumn):
        units = {unit: _shown(column.cell(rows[0])) for unit, rows in rows_by_unit(column, values).items()}
        profile = replace(profile, units=units)
    first = np.flatnonzero(~gaps)[:_GLANCE]
    if len(np.unique(values[first])) <= _MOST_VALUES:
        return _with_levels(profile, column)
    return replace(profile, has_all_levels=False, examples=_examples(column.cell(row) for row in first[:_MOST_VALUES]))


def _doubt(column: Column, start: int) -> Notice | None:
    """Say why these cells alone do not show how their numbers or dates are written, if they do not."""
    try:
        with renumbering(start.__add__):
            column.numbers()
            column.dates()
    except DataError as error:
        return _fault(error, column.name)
    return None


def _with_notations(column: Column) -> Profile:
    """Find the decimal marks and date orders in which every cell can be read.

    It leaves the column with a notation that fits, since the rest of the data set may yet settle which is meant.
    """
    given = column.notation

    def fitting(option: str, choices: Sequence[T], read: Callable[[], Reading]) -> tuple[T, ...]:
        readable = []
        for choice in () if getattr(given, option) else choices:
            column.notation = replace(given, **{option: choice})  # type: ignore[arg-type]
            try:
                read()
            except DataError:
                continue
            readable.append(choice)
        return tuple(readable)

    marks, orders = fitting("decimal", _MARKS, column.numbers), fitting("date_format", DATE_ORDERS, column.dates)
    likely_mark = "," if "," in marks and (len(marks) == 1 or column.habits.suggest_commas) else next(iter(marks), None)
    if len(marks) > 1:
        column.notation = given
        with suppress(DataError):
            likely_mark = column.numbers().style.decimal or likely_mark
    likely_order = next((order for order in orders if order in column.habits.date_orders), next(iter(orders), None))
    column.notation = replace(
        given, decimal=given.decimal or likely_mark, date_format=given.date_format or likely_order
    )
    return Profile(marks=marks or _MARKS, date_orders=orders or DATE_ORDERS)


def _with_levels(profile: Profile, column: Column) -> Profile:
    cells, codes, counts = column.distinct.cells, column.distinct.codes, column.distinct.counts
    levels: Counter[str] = Counter()
    for code in np.argsort(-counts, kind="stable")[:_MOST_LEVELS].tolist():
        levels[_shown(cells[code])] += int(counts[code])
    examples = _examples(cells[code] for code in codes[codes >= 0][:_GLANCE].tolist())
    return _bounded(replace(profile, counts=levels, has_all_levels=len(cells) <= _MOST_LEVELS, examples=examples))


def _bounded(profile: Profile) -> Profile:
    most = _MOST_LEVELS if profile.type == "text" else _MOST_VALUES
    if profile.has_all_levels and len(profile.counts) <= most:
        return replace(profile, counts=dict(profile.counts))
    kept = Counter(profile.counts).most_common(most if profile.type == "text" else 0)
    return replace(profile, counts=dict(kept), has_all_levels=False)


def _shown(cell: Any) -> str:
    return cell_text(cell)[:_LONGEST_TEXT]


def _examples(cells: Iterable[Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_shown, cells)))[:_EXAMPLES]


def _fault(error: DataError, name: str) -> Notice:
    rows = tuple(fault.row for fault in error.faults if fault.row is not None)
    return Notice("column_unusable", error.detail, name, rows)


def notations_clash(first: Profile, second: Profile) -> bool:
    return set(first.marks).isdisjoint(second.marks) or set(first.date_orders).isdisjoint(second.date_orders)


def merged(first: Profile, second: Profile, name: str) -> Profile:
    """Merge the profiles of two runs of rows.

    Where their notations clash the first stands, so that reading the second's rows names them.
    """
    first, second = first.beside(second.type), second.beside(first.type)
    kinds = {first.type, second.type} - {None}
    kind = kinds.pop() if len(kinds) == 1 else "text" if kinds else None
    ends = [end for profile in (first, second) for end in profile.range or ()]
    # A stray word among one part's numbers is no fault where the column as a whole is text.
    fault = next((profile.fault for profile in (first, second) if profile.fault and profile.type == kind), None)
    if notations_clash(first, second):
        message = f"column {quote(name)} writes its numbers or dates in more than one way; use one"
        fault = fault or Notice("column_unusable", message, name)
    whole = Profile(
        kind,
        first.missing_count + second.missing_count,
        (min(ends), max(ends)) if ends and kind != "text" else None,
        Counter(first.counts) + Counter(second.counts),
        first.has_all_levels and second.has_all_levels,
        _examples(first.examples + second.examples),
        tuple(mark for mark in first.marks if mark in second.marks) or first.marks,
        tuple(order for order in first.date_orders if order in second.date_orders) or first.date_orders,
        fault,
        first.units | second.units | first.units,
        dict(Counter(first.placeholders) + Counter(second.placeholders)),
        first.doubt or second.doubt,
    )
    if whole.disputed_unit and not fault:
        examples = listed(whole.units.values())
        message = f"column {quote(name)} has numbers in different units, such as {examples}; use one"
        whole = replace(whole, fault=Notice("column_unusable", message, name))
    return _bounded(whole)
