"""The rows of a fit: checked features, true values and weights, less the rows that cannot be used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, take_rows
from betahat_models.core.dataset import FEW_CELLS, Dataset, MemoryDataset, block_slices
from betahat_models.core.errors import DataError, Notice, counted, first_rows, listed
from betahat_models.core.limits import Limits
from betahat_models.core.quantiles import column_quantiles
from betahat_models.core.threads import Threads
from betahat_models.core.weights import Weighting
from betahat_models.options import FitOptions
from betahat_models.schema.columns import column_for, group_keys, time_kind
from betahat_models.schema.features import Features, Schema
from betahat_models.schema.inference import infer_schema
from betahat_models.schema.missing_codes import with_codes
from betahat_models.schema.outcome import Outcome, find_truth
from betahat_models.schema.ranges import column_ranges
from betahat_models.schema.target import infer_outcome
from betahat_models.schema.weights import Cases, read_weights, weighting_of
from betahat_models.tables import Table


@dataclass(frozen=True)
class Rows:
    """Some rows, with true values `y` as `Outcome.read` gives them, and the fold that holds each out."""

    features: Features
    y: Floats
    weights: Floats
    folds: Integers
    ignored: Mask | None = None
    """Rows that are scored when held out, but do not count in choosing between models."""
    places: Integers | None = None
    """The number of each in its table."""
    groups: Integers | None = None
    """A key for the group of each, where rows of one group are not independent."""

    def take(self, rows: Integers | Mask | slice) -> "Rows":
        ignored = None if self.ignored is None else self.ignored[rows]
        places = None if self.places is None else self.places[rows]
        groups = None if self.groups is None else self.groups[rows]
        y = take_rows(self.y, rows)
        return Rows(self.features.take(rows), y, self.weights[rows], self.folds[rows], ignored, places, groups)

    @staticmethod
    def joined(runs: Sequence["Rows"]) -> "Rows":
        """A copy, with the numbers column by column."""
        numbers, *rest = zip(*(run.arrays for run in runs), strict=True)
        whole = np.empty((sum(map(len, numbers)), numbers[0].shape[1]), order="F")
        return Rows.of_arrays(np.concatenate(numbers, out=whole), *map(np.concatenate, rest))

    @staticmethod
    def of_arrays(numbers: Floats, codes: Integers, offsets: Floats, *rest: Any) -> "Rows":
        """The inverse of `arrays`."""
        y, weights, folds, *keys = rest
        return Rows(Features(numbers, codes, offsets), np.ascontiguousarray(y), weights, folds, None, *keys)

    @property
    def arrays(self) -> tuple[Floats, ...]:
        assert self.places is not None
        keys = (self.places,) if self.groups is None else (self.places, self.groups)
        features = self.features
        return features.numbers, features.codes, features.offsets, self.y, self.weights, self.folds, *keys

    @property
    def width(self) -> int:
        return int(self.features.numbers.shape[1] + self.features.codes.shape[1] + self.y.shape[1])

    def in_blocks(self, threads: Threads) -> MemoryDataset["Rows"]:
        return MemoryDataset([self.take(rows) for rows in block_slices(len(self.y), self.width)], threads)


def feature_quantiles(
    rows: Dataset[Rows], columns: Integers, levels: Sequence[float], *, complete: bool = False
) -> Floats:
    """Find the weighted quantiles (columns, levels) of some number features. `complete` promises no gaps."""
    values = rows.map(lambda block: (block.features.numbers, block.weights))
    return column_quantiles(values, columns, levels, complete=complete)


def medians(rows: Dataset[Rows], columns: Integers, *, complete: bool = False) -> Floats:
    """Find the weighted medians of some number features: NaN for one with no values."""
    return feature_quantiles(rows, columns, (0.5,), complete=complete)[:, 0]


@dataclass(frozen=True)
class Training:
    schema: Schema
    outcome: Outcome
    rows: Rows
    """All of them; or of many that stream, a sample."""
    row_count: int
    notices: list[Notice]
    weighting: Weighting
    time_kind: str | None
    """Whether `time` holds dates or numbers."""
    sums: Floats | None = None
    """Of each feature and of its square, where all are numbers of equal weight and those are known already."""
    held_out: Rows | None = None
    """Where `rows` is a sample, another of those that are held out, with their folds."""

    @property
    def is_sampled(self) -> bool:
        return len(self.rows.y) < self.row_count

    @property
    def judged(self) -> Rows:
        return self.held_out or self.rows


def read_training(
    table: Table, y: Any, options: FitOptions, limits: Limits, threads: Threads = 1
) -> tuple[Training, Mask]:
    """With the mask of the table's rows that are used."""
    if table.row_count == 0:
        raise DataError("too_few_rows", "there are no rows to fit")
    truth = find_truth(table, y, options.target)
    weights, notices = read_weights(table, options.weights), list[Notice]()
    used = weights > 0
    if options.missing == "drop":
        draft = infer_schema(table, replace(options, reference_levels=None), used, limits)[0]
        used = _without_gaps(table, draft, used, notices)
        # The rows that showed the codes are gone, and the model must still know them.
        options = with_codes(options, {own.name: own.missing_values for own in draft.features}, are_all=False)
    outcome, targets, remarks = infer_outcome(table, truth, options, weights * used, limits)
    used = labelled_rows(targets, used, notices)
    check_row_count(count := int(np.count_nonzero(used)))
    everything, survey = bool(used.all()), None
    if table.matrix is not None:
        # Folds and tall least squares get their sums along with others that they need.
        no_gram = bool(outcome.classes) or len(table.names) > count
        alone = no_gram and bool(options.strength) and options.folds == 0 and options.weights is None
        survey = column_ranges(table.matrix, None if everything else used, threads, with_sums=alone)
    schema, guesses = infer_schema(table, options, used, limits, survey)
    as_given = options.features is None and schema.all_plain and len(schema.features) == len(table.names)
    sums = survey.sums if survey is not None and as_given and schema.complete else None
    features, gaps = schema.conform(table, used, surveyed=everything)
    if features.numbers.size + features.codes.size <= FEW_CELLS:
        features = replace(features, numbers=np.array(features.numbers, order="F"))
    groups = None if options.groups is None else group_keys(table, options.groups, "groups", is_whole=True)
    places = np.arange(table.row_count)
    rows = Rows(features, targets, weights, np.zeros(table.row_count, dtype=np.int16), None, places, groups)
    rows = rows if everything else rows.take(used)
    cases = Cases(table, used, rows.features.arrays, rows.y)
    weighting = weighting_of(options, MemoryDataset([rows.weights]), MemoryDataset([cases]), notices)
    times = None if options.time is None else time_kind(column_for(table, options.time, "time"))
    notices = [*table.notices, *remarks, *notices, *guesses, *gaps]
    return Training(schema, outcome, rows, count, notices, weighting, times, sums), used


def check_row_count(count: int) -> None:
    if count < 2:
        raise DataError("too_few_rows", f"a fit needs at least 2 usable rows, and there are {count}")


def labelled_rows(y: Floats, used: Mask, notices: list[Notice]) -> Mask:
    """The `used` rows that have a true value."""
    unlabelled = np.isnan(y[:, 0]) & used
    if len(rows := np.flatnonzero(unlabelled)):
        message = f"{counted(len(rows), 'row')} with no true value left out"
        notices.append(Notice("rows_dropped", message, None, first_rows(rows), (len(rows), "row")))
    return np.asarray(used & ~unlabelled)


def _without_gaps(table: Table, schema: Schema, used: Mask, notices: list[Notice]) -> Mask:
    gaps, names = rows_with_gaps(table, schema, used)
    rows = np.flatnonzero(gaps)
    notices += dropped_for_gaps(names, len(rows), first_rows(rows), int(np.count_nonzero(used)))
    return np.asarray(used & ~gaps)


def rows_with_gaps(table: Table, schema: Schema, used: Mask) -> tuple[Mask, set[str]]:
    """Among the `used` rows, and the features that have them."""
    features, notices = replace(schema, missing="impute", offsets=()).conform(table, used)
    gaps = np.isnan(features.numbers).any(axis=1)
    for feature, codes in zip(schema.texts, features.codes.T, strict=True):
        gaps |= codes == len(feature.levels)
    return gaps & used, {notice.column or "" for notice in notices if notice.code == "imputed"}


def dropped_for_gaps(names: set[str], count: int, rows: tuple[int, ...], among: int) -> list[Notice]:
    if count == among:
        raise DataError("too_few_rows", f"every row has a gap in {listed(sorted(names))}, and missing=drop leaves none")
    message = f"{counted(count, 'row')} with a gap in {listed(sorted(names))} left out; missing=impute keeps them"
    return [Notice("rows_dropped", message, rows=rows)] if count else []
