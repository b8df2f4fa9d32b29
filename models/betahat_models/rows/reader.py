"""Settling the types of a table's columns and its outcome, and then taking from each part what a fit uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.errors import DataError, Notice, counted, first_rows, listed
from betahat_models.core.limits import Limits
from betahat_models.core.threads import Threads
from betahat_models.options import FitOptions
from betahat_models.rows.source import RowSource, renumbered
from betahat_models.rows.training import Rows
from betahat_models.rows.type_sample import is_plain, type_sample_of
from betahat_models.schema.columns import (
    LARGEST,
    column_for,
    column_ranges,
    group_keys,
    position_of,
    read_times,
    time_kind,
)
from betahat_models.schema.features import Schema
from betahat_models.schema.inference import feature_positions, infer_schema
from betahat_models.schema.missing_codes import GapMarks
from betahat_models.schema.outcome import Outcome, find_truth
from betahat_models.schema.target import infer_outcome, without_weightless
from betahat_models.schema.weights import read_weights
from betahat_models.tables import Cell, Table
from betahat_models.tables.cells import is_placeholder
from betahat_models.tables.marks import Marked, without_marks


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
        message = f"{counted(self.count, 'row')} with a gap in {names} left out; missing=impute keeps them"
        return [Notice("rows_dropped", message, rows=self.rows)]


class Usable(NamedTuple):
    """Which rows of a part a fit uses, with the true values and the weights of them all."""

    used: Mask
    y: Floats
    weights: Floats
    dropped: Dropped
    notices: list[Notice]


@dataclass(frozen=True)
class RowFilter:
    """Finds the rows that have a weight, and are not dropped for a gap."""

    options: FitOptions
    complete_in: Schema | None = None
    """With `missing=drop`, the features in which a row may have no gap."""

    def names(self, header: Table, features: Sequence[str]) -> list[str]:
        """List these columns, and then those that have a role or say which rows are used."""
        complete = [feature.name for feature in self.complete_in.features] if self.complete_in else []
        roles = [header.names[position_of(header, name, role)] for role, name in self.options.role_columns.items()]
        return list(dict.fromkeys([*features, *complete, *roles]))

    def apply(self, table: Table, start: int = 0) -> tuple[Mask, Floats, Dropped]:
        """Give the mask of those rows, and the weights of all."""
        weights = read_weights(table, self.options.weights)
        used = weights > 0
        if (schema := self.complete_in) is None:
            return used, weights, Dropped()
        features, notices = schema.conform(table, used)
        gaps = np.isnan(features.numbers).any(axis=1)
        for feature, codes in zip(schema.texts, features.codes.T, strict=True):
            gaps |= codes == len(feature.levels)
        rows = start + np.flatnonzero(gaps & used)
        names = frozenset(notice.column or "" for notice in notices if notice.code == "imputed")
        return used & ~gaps, weights, Dropped(len(rows), first_rows(rows), names)


@dataclass(frozen=True)
class Reader:
    """Reads any part of a table as its settled types say."""

    filter: RowFilter
    schema: Schema
    outcome: Outcome
    time_kind: str | None
    is_whole: bool

    def usable(self, table: Table, start: int) -> Usable:
        used, weights, dropped = self.filter.apply(table, start)
        truth = without_marks(column_for(table, self.filter.options.target, "target"), self.outcome.missing_values)
        notices = [truth.notice] if isinstance(truth, Marked) else []
        classes = self.outcome.classes
        if classes and not self.outcome.soft:
            labels = used.copy()
            if not isinstance(classes[0], str):  # Among numeric labels, `?` is a gap, though a part has few others.
                labels[truth.distinct.rows([is_placeholder(cell) for cell in truth.distinct.cells])] = False
            truth = without_weightless(truth, labels)
        y = self.outcome.read(table, truth)
        return Usable(labelled_rows(y, used, notices), y, weights, dropped, notices)

    def rows(self, table: Table, usable: Usable, start: int) -> tuple[Rows, list[Notice]]:
        """Encode the usable rows, which are in no fold yet. Plain numbers are not copied, if every row is used."""
        options = self.filter.options
        all_used = bool(usable.used.all())
        features, notices = self.schema.conform(table, usable.used, surveyed=self.is_whole and all_used)
        groups = None if options.groups is None else group_keys(table, options.groups, "groups", self.is_whole)
        times = None if options.time is None else read_times(table, options.time, self.time_kind)
        folds = np.zeros(table.row_count, dtype=np.int16)
        places = np.arange(start, start + table.row_count)
        rows = Rows(features, usable.y, usable.weights, folds, places, groups, times)
        return rows if all_used else rows.take(usable.used), notices


class SettledTypes(NamedTuple):
    """What the type sample shows. Of a table in memory, which is its own sample, that is everything."""

    reader: Reader
    usable: Usable
    of_target: list[Notice]
    """The warnings about the file and its target."""
    of_features: list[Notice]
    orders: Mapping[str, Sequence[Cell]]
    """Of the text features whose source gives their levels an order."""
    sums: Floats | None
    """`Training.sums`."""


def settle_types(
    source: RowSource, y: Any, options: FitOptions, marks: GapMarks, limits: Limits, threads: Threads
) -> SettledTypes:
    """Infer the outcome and the schema, from a sample of a source that has many parts."""
    first = source.first_part()
    row_filter = RowFilter(options)
    truth = find_truth(first, y, options.target)
    names = [] if source.is_whole else row_filter.names(first, _doubtful_columns(first, options))
    # Which rows are dropped for their gaps depends on the types, and the classes depend on that.
    if options.missing == "drop":
        sample = type_sample_of(source, first, names, truth, limits, lambda table: RowFilter(options).apply(table)[0])
        with sample.placing_faults():
            draft, _ = infer_schema(
                sample.table, options, _weighted(sample.table, row_filter)[0], marks, limits, sample.rows
            )
        row_filter = RowFilter(options, replace(with_any_values(draft), missing="impute", offsets=()))
        names = names and row_filter.names(first, names)
    sample = type_sample_of(source, first, names, truth, limits, lambda table: row_filter.apply(table)[0])
    table = sample.table
    notices = list[Notice]()
    with sample.placing_faults():
        used, weights, dropped = _weighted(table, row_filter)
        truth = truth if table is first else find_truth(table, None, options.target)
        outcome, targets, of_target = infer_outcome(table, truth, options, weights * used, marks, limits)
        used = labelled_rows(targets, used, notices)
        count = int(np.count_nonzero(used))
        if source.is_whole:
            check_row_count(count)
        ranges = None
        if table.matrix is not None:
            # Folds and tall least squares get their sums along with others that they need.
            has_no_gram = bool(outcome.classes) or len(table.names) > count
            with_sums = has_no_gram and bool(options.strength) and options.folds == 0 and options.weights is None
            ranges = column_ranges(table.matrix, None if count == len(used) else used, threads, with_sums)
        schema, of_features = infer_schema(table, options, used, marks, limits, sample.rows, ranges)
        kind = None if options.time is None else time_kind(column_for(table, options.time, "time"))
    as_given = options.features is None and schema.all_plain and len(schema.features) == len(table.names)
    return SettledTypes(
        Reader(row_filter, schema, outcome, kind, source.is_whole),
        Usable(used, targets, weights, dropped, notices),
        [*first.notices, *renumbered(of_target, sample.row_of)],
        renumbered(of_features, sample.row_of),
        {feature.name: column_for(first, feature.name, "features").order for feature in schema.texts},
        ranges.sums if ranges is not None and as_given and schema.complete else None,
    )


def _weighted(sample: Table, row_filter: RowFilter) -> tuple[Mask, Floats, Dropped]:
    """Apply a filter to the type sample, and refuse one of which it leaves nothing."""
    used, weights, dropped = row_filter.apply(sample)
    if not used.any():
        dropped.notices(any_left=False)
        raise DataError("too_few_rows", "every weight is 0")
    return used, weights, dropped


def _doubtful_columns(first: Table, options: FitOptions) -> list[str]:
    """List the features whose type the first part does not settle."""
    as_text = {position_of(first, name, "categorical") for name in options.categorical or ()}
    positions = feature_positions(first, options)
    return [first.names[index] for index in positions if index in as_text or not is_plain(first.column(index))]


def with_any_values(schema: Schema) -> Schema:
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
