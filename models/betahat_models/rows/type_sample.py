"""A small table on which the types of a large one's columns, and its classes, can be settled as for any other.

It has a uniform sample of the rows, and a few rows with each cell that is too rare to count on drawing
and could change a type: every label, text among numbers, and digits with a leading zero.
A table in memory is its own sample.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from betahat_models.core.arrays import Integers, Mask
from betahat_models.core.errors import DataError
from betahat_models.core.hashing import uniform
from betahat_models.core.limits import Limits
from betahat_models.rows.source import RowSource, Span, renumbering
from betahat_models.schema.identifiers import FEWEST_UNNAMED, are_all_different, has_id_name
from betahat_models.schema.inference import could_be_dates
from betahat_models.schema.missing_codes import may_hold_codes, repeats_codes
from betahat_models.schema.outcome import Truth
from betahat_models.tables import Cell, Column, Table, column_of
from betahat_models.tables.cells import is_code
from betahat_models.tables.in_memory import NumberColumn

_Cells: TypeAlias = dict[int, tuple[Cell | None, ...]]
"""By the number of their row."""

MOST_ROWS = 50_000
_MOST_CELLS = 1_000_000
_FEWEST_ROWS = 2_000
_REPEATS = 3
"""No rule about a rare cell counts further."""
_MOST_ODD_CELLS = 16
_MOST_RARE_CELLS = 64
_GLANCE = 100


@dataclass(frozen=True)
class TypeSample:
    source: RowSource
    table: Table
    rows: Integers | None = None
    """The number of each in the whole, unless this is the whole."""

    def row_of(self, row: int) -> int:
        return row if self.rows is None else int(self.rows[row])

    def placing_faults(self) -> AbstractContextManager[None]:
        """Give an error in the sample the rows of the whole, and the lines of its file."""
        return nullcontext() if self.rows is None else renumbering(self.row_of, self._line_of)

    def _line_of(self, row: int) -> int | None:
        span = next(span for span in reversed(self.source.spans) if span.start <= row)
        part = replace(self.source, spans=(span,))
        lines = part.map(lambda table, _: table.line and table.line(row - span.start), self.table.names[:1])
        return lines.reduce(lambda line: line)


@runtime_checkable
class Settled(Protocol):
    """A column of one part that knows how the whole writes its numbers or dates, which a sample may not show."""

    def with_cells(self, cells: Sequence[Cell | None]) -> Column: ...


class _Drawn(NamedTuple):
    drawn: _Cells
    rare: dict[str, dict[Cell, _Cells]]
    used: int


def is_plain(column: Column) -> bool:
    """Whether one part of a column shows that the whole is of quantities."""
    if not isinstance(column, NumberColumn) or has_id_name(column.name) or column.notation.date_pattern:
        return False
    values = column.numbers().values
    low = np.fmin.reduce(values)
    high = np.fmax.reduce(values)
    may_be_id = len(values) >= FEWEST_UNNAMED and are_all_different(values)
    may_be_coded = may_hold_codes(low, high) or repeats_codes(values, low, high)
    return not (np.isnan(low) or could_be_dates(low, high) or may_be_coded or may_be_id)


def type_sample_of(
    source: RowSource,
    first: Table,
    wanted: Sequence[str],
    truth: Truth,
    limits: Limits,
    used_in: Callable[[Table], Mask],
) -> TypeSample:
    """Draw the columns `wanted`, and that of the true values. The other columns of the `first` part hold ones."""
    if source.is_whole:
        return TypeSample(source, first)
    assert isinstance(truth, Column)
    target = truth.name
    names = list(dict.fromkeys([*wanted, target]))
    size = min(max(_MOST_CELLS // len(names), _FEWEST_ROWS), MOST_ROWS, source.sample_rows)
    share = size / source.row_count
    most = {name: limits.max_classes + 1 if name == target else _MOST_RARE_CELLS for name in names}

    def look(share_of_used: float, table: Table, span: Span) -> _Drawn:
        columns = [table.column(index) for index in range(len(names))]

        def cells(rows: Integers) -> _Cells:
            records = zip(*(_cells_at(column, rows) for column in columns), strict=True)
            return dict(zip((span.start + rows).tolist(), records, strict=True))

        if share >= 1:
            return _Drawn(cells(np.arange(table.row_count)), {}, table.row_count)
        used = used_in(table) & (columns[names.index(target)].distinct.codes >= 0)
        rare = {}
        chances = uniform(span.start + np.arange(table.row_count), 0)
        drawn = cells(np.flatnonzero(chances < np.where(used, share_of_used, share)))
        for name, column in zip(names, columns, strict=True):
            rows = np.flatnonzero(used) if name == target else _odd_rows(column, table.row_count)
            rare[name] = {cell: cells(firsts) for cell, firsts in _first_rows(column, rows, most[name]).items()}
        return _Drawn(drawn, rare, int(used.sum()))

    def combine(left: _Drawn, right: _Drawn) -> _Drawn:
        left.drawn.update(right.drawn)
        for name, by_cell in right.rare.items():
            for cell, rows in by_cell.items():
                if cell in left.rare[name] or len(left.rare[name]) < most[name]:
                    left.rare[name][cell] = dict([*left.rare[name].get(cell, {}).items(), *rows.items()][:_REPEATS])
        return left._replace(used=left.used + right.used)

    drawn, rare, used = source.map(partial(look, share), names).reduce(lambda part: part, combine)
    if 0 < used < source.row_count / 2:  # Some guesses go by the used rows alone.
        drawn, rare, _ = source.map(partial(look, size / used), names).reduce(lambda part: part, combine)
    for by_cell in rare.values():
        for rows in by_cell.values():
            drawn.update(rows)
    order = sorted(drawn)

    def column(position: int) -> Column:
        name = first.names[position]
        like = first.column(position)
        if name not in most:
            made = column_of(name, np.ones(len(order)))
        else:
            index = names.index(name)
            cells = [drawn[row][index] for row in order]
            made = like.with_cells(cells) if isinstance(like, Settled) else column_of(name, cells)
        made.typed, made.notation, made.habits = like.typed, like.notation, like.habits
        return made

    return TypeSample(source, Table(first.names, len(order), column, named=first.named), np.array(order))


def _cells_at(column: Column, rows: Integers) -> list[Cell | None]:
    if isinstance(column, NumberColumn):
        cells = column.distinct.cells
        return [None if code < 0 else cells[code] for code in column.distinct.codes[rows].tolist()]
    return list(map(column.cell, rows.tolist()))


def _odd_rows(column: Column, row_count: int) -> Integers:
    """Find the rows whose cells could change a column's type.

    All, where few cells repeat. Otherwise the ends of numbers; or a code, and the first cells of other text.
    """
    glanced = {column.cell(row) for row in range(min(_GLANCE, row_count))}
    if len(glanced) <= _MOST_ODD_CELLS and len(column.distinct.cells) <= _MOST_RARE_CELLS:
        return np.arange(row_count)
    rows = np.empty(0, dtype=int)
    with suppress(DataError):  # It is raised again, if the column turns out to be of numbers.
        rows = column.numbers().unread
    if isinstance(column, NumberColumn):  # Its ends tell whether numbers such as 20240131 are all dates.
        return np.append(rows, [column.distinct.codes.argmax(), column.distinct.rows([0])[0]])
    if column.looks_like_codes():
        rows = np.append(column.distinct.rows([is_code(cell) for cell in column.distinct.cells])[:1], rows)
    return rows[: _REPEATS * _MOST_ODD_CELLS]


def _first_rows(column: Column, rows: Integers, most: int) -> dict[Cell, Integers]:
    """The first few of these rows that hold each cell."""
    if len(rows) <= _REPEATS * _MOST_ODD_CELLS:
        cells = [column.cell(row) for row in rows.tolist()]
        held = {cell: rows[[other == cell for other in cells]] for cell in cells if cell is not None}
        return {cell: holders[:_REPEATS] for cell, holders in held.items()}
    rows = rows[column.distinct.codes[rows] >= 0]
    rows = rows[np.argsort(column.distinct.codes[rows], kind="stable")]
    codes, starts, counts = np.unique(column.distinct.codes[rows], return_index=True, return_counts=True)
    ends = starts + np.minimum(counts, _REPEATS)
    return {
        column.distinct.cells[code]: rows[start:end]
        for code, start, end in zip(codes[:most], starts, ends, strict=False)
    }
