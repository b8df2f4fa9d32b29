"""Settling the types of a table's columns and its outcome, and then taking from each part what a fit uses.

A column with a role reaches a block in two steps. `Roles` reads the weights and the true values, which decide the
rows that are used, and `Reader.rows` adds the features with their offsets, and the groups or times.

Types and classes are settled on a type sample.
It has a uniform sample of the rows, and a few rows with each cell that is too rare to count on drawing
and could change a type: every label, text among numbers, and digits with a leading zero.
A table in memory is its own sample.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Threads, uniform
from betahat_models.core.errors import DataError, Limits, Notice, counted, first_rows, listed
from betahat_models.options import FitOptions
from betahat_models.rows.source import RowSource, Span, renumbered, renumbering
from betahat_models.rows.training import Rows
from betahat_models.schema.columns import (
    LARGEST,
    column_for,
    group_keys,
    position_of,
    read_times,
    time_kind,
)
from betahat_models.schema.identifiers import FEWEST_UNNAMED, are_all_different, has_id_name
from betahat_models.schema.inference import could_be_dates, feature_positions, infer_schema, positions_of
from betahat_models.schema.missing_codes import GapMarks, may_hold_codes, repeats_codes
from betahat_models.schema.outcome import Outcome, Truth, find_truth
from betahat_models.schema.roles import follow_up_warning, read_trials, read_weights
from betahat_models.schema.schema import Schema
from betahat_models.schema.target import check_shares, infer_outcome
from betahat_models.tables import Cell, Column, Table, column_of
from betahat_models.tables.cells import is_code
from betahat_models.tables.column import NumberColumn
from betahat_models.tables.marks import Marked, with_labels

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

    def renumbering_faults(self) -> AbstractContextManager[None]:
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
    labels: Mapping[str, frozenset[str]],
) -> TypeSample:
    """Draw the columns `wanted`, and that of the true values. The other columns of the `first` part hold ones.

    `labels` has the spellings of a gap that are a class or a level in a column.
    """
    if source.is_whole:
        return TypeSample(source, first)
    assert isinstance(truth, Column)
    target = truth.name
    names = list(dict.fromkeys([*wanted, target]))
    size = min(max(_MOST_CELLS // len(names), _FEWEST_ROWS), MOST_ROWS, source.sample_rows)
    share = size / source.row_count
    most = {name: limits.max_classes + 1 if name == target else _MOST_RARE_CELLS for name in names}

    def look(share_of_used: float, table: Table, span: Span) -> _Drawn:
        columns = [with_labels(table.column(index), labels.get(name, frozenset())) for index, name in enumerate(names)]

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


@dataclass(frozen=True)
class Dropped:
    """The rows that `missing=drop` leaves out, and the features in which they have their gaps."""

    count: int = 0
    rows: tuple[int, ...] = ()
    names: frozenset[str] = frozenset()

    def __add__(self, other: "Dropped") -> "Dropped":
        return Dropped(self.count + other.count, first_rows(self.rows + other.rows), self.names | other.names)

    def notices(self, any_left: bool) -> list[Notice]:
        if not self.count:
            return []
        names = listed(sorted(self.names))
        if not any_left:
            raise DataError("too_few_rows", f"every row has a gap in {names}, and missing=drop leaves none")
        message = (
            f"{counted(self.count, 'row')} with a gap in {names} left out; missing=impute fills in a feature's gaps"
        )
        return [Notice("rows_dropped", message, rows=self.rows)]


class Usable(NamedTuple):
    """Which rows of a part a fit uses, with the weights and the true values of them all."""

    used: Mask
    weights: Floats
    dropped: Dropped = Dropped()
    y: Floats = np.empty((0, 1))
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Roles:
    """Reads the columns that decide which rows are used."""

    options: FitOptions
    complete_in: Schema | None = None
    """With `missing=drop`, the features in which a row may have no gap."""

    def names(self, header: Table, features: Iterable[str]) -> list[str]:
        """List these columns, and then those that have a role or say which rows are used."""
        complete = [feature.name for feature in self.complete_in.features] if self.complete_in else []
        roles = [header.names[position_of(header, name, role)] for role, name in self.options.role_columns.items()]
        return list(dict.fromkeys([*features, *complete, *roles]))

    def weighted(self, table: Table, start: int = 0) -> Usable:
        """Read the weights, and use the rows that have one and are not dropped for a gap."""
        weights = read_weights(table, self.options.weights)
        if self.options.trials is not None:
            weights = weights * read_trials(table, self.options.trials)
        used = weights > 0
        if (schema := self.complete_in) is None:
            return Usable(used, weights)
        features, notices = schema.conform(table, used)
        gap_codes = [len(text.levels) for text in schema.texts]
        gaps = np.isnan(features.numbers).any(axis=1) | (features.codes == gap_codes).any(axis=1)
        names = frozenset(notice.column or "" for notice in notices if notice.code == "imputed")
        if (time := self.options.time) is not None and (untimed := np.isnan(read_times(table, time, None, None))).any():
            gaps |= untimed
            names |= {time if isinstance(time, str) else "time"}
        rows = start + np.flatnonzero(gaps & used)
        return Usable(used & ~gaps, weights, Dropped(len(rows), first_rows(rows), names))

    def labelled(self, table: Table, rows: Usable, outcome: Outcome, truth: Truth) -> Usable:
        """Add the true values to the `weighted` rows, and use those that have one."""
        if isinstance(truth, Column) and outcome.classes and not outcome.soft and self.options.paired is None:
            # A label that only unused rows have is no class, so it must not be looked up.
            truth = truth if rows.used.all() else Marked(outcome.cells_of(truth), ~rows.used)
        notices = list(rows.notices)
        y = outcome.read(table, truth, self.options.paired, notices)
        used = labelled_rows(y, rows.used, notices)
        return Usable(used, rows.weights, rows.dropped, y, tuple(notices))


@dataclass(frozen=True)
class Reader:
    """Reads any part of a table as its settled types say."""

    roles: Roles
    schema: Schema
    outcome: Outcome
    time_kind: str | None
    whole: Usable | None
    """Of a table in memory, which settling its types has read already."""

    def usable(self, table: Table, start: int) -> Usable:
        if self.whole is not None:
            return self.whole
        rows = self.roles.weighted(table, start)
        truth = self.outcome.cells_of(column_for(table, self.outcome.name, "target"))
        rows = rows._replace(notices=(truth.notice,)) if isinstance(truth, Marked) else rows
        return self.roles.labelled(table, rows, self.outcome, truth)

    def rows(self, table: Table, start: int) -> tuple[Rows, list[Notice]]:
        """Encode the usable rows, which are in no fold yet. Plain numbers are not copied, if every row is used."""
        options = self.roles.options
        usable = self.usable(table, start)
        is_whole = self.whole is not None
        all_used = bool(usable.used.all())
        features, notices = self.schema.conform(table, usable.used, measured=is_whole and all_used)
        groups = None if options.groups is None else group_keys(table, options.groups, "groups", is_whole)
        times = None if self.time_kind is None else read_times(table, options.time, self.time_kind, usable.used)
        folds = np.zeros(table.row_count, dtype=np.int16)
        rows = Rows(features, usable.y, usable.weights, folds, np.arange(start, start + table.row_count), groups, times)
        return rows if all_used else rows.take(usable.used), notices


class SettledTypes(NamedTuple):
    reader: Reader
    of_target: list[Notice]
    """The warnings about the file and its target."""
    of_features: list[Notice]


def settle_types(
    source: RowSource, y: Any, options: FitOptions, marks: GapMarks, limits: Limits, threads: Threads
) -> SettledTypes:
    """Infer the outcome and the types of the features, from a sample of a source that has many parts."""
    first = source.first_part()
    truth = find_truth(first, y, options.target)
    doubtful = [] if source.is_whole else _doubtful_columns(first, options)

    def draw(roles: Roles) -> tuple[TypeSample, Usable]:
        names = [] if source.is_whole else roles.names(first, doubtful)
        sample = type_sample_of(
            source, first, names, truth, limits, lambda table: roles.weighted(table).used, marks.all_labels
        )
        with sample.renumbering_faults():
            rows = roles.weighted(sample.table)
        if not rows.used.any():
            rows.dropped.notices(any_left=False)
            raise DataError("too_few_rows", "every weight is 0")
        return sample, rows

    roles = Roles(options)
    sample, rows = draw(roles)
    if options.missing == "drop":  # Which rows are dropped depends on the types, and the classes depend on that.
        with sample.renumbering_faults():
            draft, _ = infer_schema(sample.table, options, rows.used, marks, sample.rows, threads)
        roles = Roles(options, replace(_with_any_values(draft), missing="impute", offsets=()))
        sample, rows = draw(roles)
    table = sample.table
    with sample.renumbering_faults():
        truth = truth if source.is_whole else find_truth(table, None, options.target)
        outcome, truth, of_target = infer_outcome(table, truth, options, rows.weights * rows.used, marks, limits)
        rows = roles.labelled(table, rows, outcome, truth)
        check_shares(outcome, rows.y, rows.used)
        if source.is_whole:
            check_row_count(int(np.count_nonzero(rows.used)))
        schema, of_features = infer_schema(table, options, rows.used, marks, sample.rows, threads)
        kind = None if options.time is None else time_kind(column_for(table, options.time, "time"))
        if kind == "number" and outcome.positive is not None and options.paired is None:
            of_target += follow_up_warning(
                column_for(table, options.time, "time"), options.target, rows.y[:, 0], rows.used
            )
    notices = [*first.notices, *renumbered(of_target, sample.row_of)]
    if source.is_whole:
        return SettledTypes(Reader(roles, schema, outcome, kind, rows), notices, of_features)
    # Each part warns of its own.
    notices = [notice for notice in notices if notice.code not in ("read_as_missing", "flags_ignored")]
    return SettledTypes(Reader(roles, _with_any_values(schema), outcome, kind, None), notices, of_features)


def _doubtful_columns(first: Table, options: FitOptions) -> list[str]:
    """List the features whose type the first part does not settle."""
    as_text = positions_of(first, options, "categorical")
    positions = feature_positions(first, options)
    return [first.names[index] for index in positions if index in as_text or not is_plain(first.column(index))]


def _with_any_values(schema: Schema) -> Schema:
    """Let each feature have any value, and gaps, since a sample does not show them all."""
    features = (replace(feature, has_gaps=True, low=-LARGEST, high=LARGEST) for feature in schema.features)
    return replace(schema, features=tuple(features))


def check_row_count(count: int) -> None:
    if count < 2:
        raise DataError("too_few_rows", f"a fit needs at least 2 usable rows, and there are {count}")


def labelled_rows(y: Floats, used: Mask, notices: list[Notice]) -> Mask:
    """Find the `used` rows that have a true value, and warn of the others."""
    unlabelled = np.isnan(y[:, 0]) & used
    if len(rows := np.flatnonzero(unlabelled)):
        message = f"{counted(len(rows), 'row')} with no true value left out"
        notices.append(Notice("rows_dropped", message, None, first_rows(rows), (len(rows), "row")))
    return np.asarray(used & ~unlabelled)
