"""What a fit takes from each part of a table, once the types of its columns have been settled on a specimen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.dataset import Dataset
from betahat_models.core.errors import Notice
from betahat_models.core.limits import Limits
from betahat_models.fitting.large_folds import Keys
from betahat_models.fitting.plan import keys_of
from betahat_models.options import FitOptions
from betahat_models.rows.source import Span, renumbered
from betahat_models.rows.training import dropped_for_gaps, labelled_rows, rows_with_gaps
from betahat_models.rows.type_sample import is_plain, type_sample_of
from betahat_models.schema.columns import LARGEST, column_for, group_keys, position_of, read_times, time_kind
from betahat_models.schema.features import Schema
from betahat_models.schema.inference import feature_positions, infer_schema
from betahat_models.schema.outcome import Outcome, find_truth
from betahat_models.schema.target import infer_outcome, without_weightless
from betahat_models.schema.weights import read_weights
from betahat_models.tables import Cell, Table
from betahat_models.tables.cells import is_placeholder
from betahat_models.tables.marks import Marked, without_marks

_OF_LEVELS = ("levels_merged", "rare_level")
"""Warnings that wait until every row has been counted."""


class Weighted(NamedTuple):
    used: Mask
    """The rows of a part that have a weight, and are not dropped for a gap."""
    weights: Floats
    dropped: Mask
    gappy: set[str]
    """The features in which those have their gaps."""
    notices: list[Notice]


class Usable(NamedTuple):
    """The rows of a part that a fit uses, with their true values and weights."""

    used: Mask
    y: Floats
    weights: Floats
    weighted: Weighted


@dataclass(frozen=True)
class Reader:
    options: FitOptions
    roles: tuple[str, ...]
    """The columns of the target, the weights, the groups and the times."""
    schema: Schema | None = None
    """Its features have their types, but any value may come."""
    outcome: Outcome | None = None
    time_kind: str | None = None
    orders: Mapping[str, Sequence[Cell]] = field(default_factory=dict)
    """Of the text features whose source gives their levels an order."""

    def names(self, features: Sequence[str] = ()) -> list[str]:
        """The columns that say which rows are used, after these."""
        gappy = self.schema.features if self.schema is not None and self.options.missing == "drop" else ()
        return list(dict.fromkeys([*features, *(feature.name for feature in gappy), *self.roles]))

    def weighted(self, table: Table) -> Weighted:
        weights = read_weights(table, self.options.weights, is_whole=False)
        gaps, names = np.zeros(table.row_count, dtype=bool), set[str]()
        if self.schema is not None and self.options.missing == "drop":
            gaps, names = rows_with_gaps(table, self.schema, weights > 0)
        return Weighted((weights > 0) & ~gaps, weights, gaps, names, [])

    def used_in(self, table: Table) -> Mask:
        return self.weighted(table).used

    def usable(self, table: Table) -> Usable:
        assert self.outcome is not None
        used, weights, _, _, notices = weighted = self.weighted(table)
        truth = without_marks(column_for(table, self.options.target, "target"), self.outcome.missing_values)
        notices += [truth.notice] if isinstance(truth, Marked) else []
        classes = self.outcome.classes
        if classes and not self.outcome.soft:
            labels = used.copy()
            if not isinstance(classes[0], str):  # Among numeric labels, `?` is a gap, though a part has few others.
                labels[truth.distinct.rows([is_placeholder(cell) for cell in truth.distinct.cells])] = False
            truth = without_weightless(truth, labels)
        y = self.outcome.read(table, truth)
        used = labelled_rows(y, used, notices)
        rows = slice(None) if used.all() else used
        return Usable(used, y[rows], weights[rows], weighted)

    def keys(self, table: Table, usable: Usable, run: int) -> Keys:
        """What decides the folds of the usable rows."""
        options, used = self.options, usable.used
        groups = None if options.groups is None else group_keys(table, options.groups, "groups", is_whole=False)[used]
        times = None if options.time is None else read_times(table, options.time, self.time_kind)[used]
        return keys_of(usable.y, usable.weights, groups, times, run)


def reader_for(
    spans: Dataset[Span], first: Table, row_count: int, options: FitOptions, limits: Limits
) -> tuple[Reader, list[Notice], list[Notice]]:
    """With the warnings about the file and the target, and those about the features."""
    find_truth(first, None, options.target)
    reader = Reader(options, tuple(column_for(first, name, role).name for role, name in options.role_columns.items()))
    as_text = {position_of(first, name, "categorical") for name in options.categorical or ()}
    doubtful = [
        first.names[place]
        for place in feature_positions(first, options)
        if place in as_text or not is_plain(first.column(place))
    ]
    # Which rows are dropped for their gaps depends on the types, and the classes depend on that.
    for is_last in (False, True) if options.missing == "drop" else (True,):
        names, most = reader.names(doubtful), limits.max_classes + 1
        found = type_sample_of(spans, first, row_count, names, reader.roles[0], most, reader.used_in)
        table = found.table
        with found.placing_faults():
            read_weights(table, options.weights)
            used, weights, gaps, gappy, _ = reader.weighted(table)
            dropped_for_gaps(gappy, int(gaps.sum()), (), int(np.count_nonzero(weights)))
            if is_last:
                truth = find_truth(table, None, options.target)
                outcome, y, remarks = infer_outcome(table, truth, options, weights * used, limits)
                used = labelled_rows(y, used, [])
            schema, guesses = infer_schema(table, options, used, limits, places=found.rows)
            kind = None if options.time is None else time_kind(column_for(table, options.time, "time"))
        loose = (replace(own, has_gaps=True, low=-LARGEST, high=LARGEST) for own in schema.features)
        reader = replace(reader, schema=replace(schema, features=tuple(loose)), time_kind=kind)
    guesses = [notice for notice in guesses if notice.code not in _OF_LEVELS]
    remarks = [notice for notice in remarks if notice.code != "read_as_missing"]  # The census counts those.
    remarks = [*first.notices, *renumbered(remarks, found.row_of)]
    orders = {own.name: column_for(first, own.name, "features").order for own in schema.texts}
    return replace(reader, outcome=outcome, orders=orders), remarks, renumbered(guesses, found.row_of)
