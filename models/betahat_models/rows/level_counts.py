"""One look at every row's label, weight and text: how many rows each part gives a fit, and all the levels."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from betahat_models.core.arrays import Integers
from betahat_models.core.dataset import Dataset
from betahat_models.core.errors import Notice, first_rows
from betahat_models.core.limits import Limits
from betahat_models.rows.reader import Reader
from betahat_models.rows.source import Span, merged, renumbered
from betahat_models.rows.training import check_row_count, dropped_for_gaps
from betahat_models.schema.columns import column_for, position_of
from betahat_models.schema.features import Schema
from betahat_models.schema.inference import check_levels, in_order, level_counts, text_feature, with_references
from betahat_models.tables import Table, as_labels
from betahat_models.tables.marks import without_marks


@dataclass
class _Tally:
    counts: list[int]
    classes: Integers
    levels: list[Counter[str]]
    gaps: list[int]
    notices: list[Notice]
    dropped: int
    first_dropped: tuple[int, ...]
    gappy: set[str]


@dataclass(frozen=True)
class LevelCounts:
    counts: list[int]
    """Of the rows that are used in each part."""
    classes: Integers
    """And of each class."""
    schema: Schema
    """Its text features are final."""
    notices: list[Notice]
    of_levels: list[Notice]


def count_levels(spans: Dataset[Span], reader: Reader, header: Table, limits: Limits) -> LevelCounts:
    assert reader.schema is not None
    schema, texts = reader.schema, [feature.name for feature in reader.schema.texts]

    def count(span: Span) -> _Tally:
        with span.reading(reader.names(texts)) as table:
            used, y, _, (_, _, dropped, gappy, notices) = reader.usable(table)
            columns = (
                without_marks(column_for(table, own.name, "features"), own.missing_values, as_text=True)
                for own in schema.texts
            )
            found = [level_counts(column, used) for column in columns]
        rows = span.start + np.flatnonzero(dropped)
        levels, gaps = [_present(own) for own, _ in found], [own for _, own in found]
        return _Tally(
            [int(used.sum())],
            np.bincount(y.argmax(axis=1), minlength=y.shape[1]),
            levels,
            gaps,
            renumbered(notices, span.row_of),
            len(rows),
            first_rows(rows),
            gappy,
        )

    def combine(left: _Tally, right: _Tally) -> _Tally:
        for name, own, more in zip(texts, left.levels, right.levels, strict=True):
            own.update(more)
            check_levels(name, own, limits)
        left.counts += right.counts
        left.classes = left.classes + right.classes
        left.gaps = [a + b for a, b in zip(left.gaps, right.gaps, strict=True)]
        left.notices = merged(left.notices + right.notices)
        left.dropped += right.dropped
        left.first_dropped = first_rows(left.first_dropped + right.first_dropped)
        left.gappy |= right.gappy
        return left

    tally, remarks = spans.reduce(count, combine), list[Notice]()
    check_row_count(sum(tally.counts))
    exact = {header.names[position_of(header, name, "categorical")] for name in reader.options.categorical or ()}
    features = {feature.name: feature for feature in schema.features}
    for name, levels, gaps in zip(texts, tally.levels, tally.gaps, strict=True):
        final = text_feature(name, levels, gaps, name in exact, limits, remarks)
        final = in_order(final, reader.orders.get(name, ()))
        features[name] = replace(final, missing_values=features[name].missing_values)
    schema = with_references(replace(schema, features=tuple(features.values())), header, reader.options)
    dropped = dropped_for_gaps(tally.gappy, tally.dropped, tally.first_dropped, tally.dropped + sum(tally.counts))
    return LevelCounts(tally.counts, tally.classes, schema, tally.notices + dropped, remarks)


def _present(counts: dict[str, int]) -> Counter[str]:
    """With one word that only unused rows hold, since that too keeps `1.0` from being read as the number 1."""
    word = next((cell for cell, count in counts.items() if not count and as_labels([cell]) == [cell]), None)
    return Counter({cell: count for cell, count in counts.items() if count or cell == word})
