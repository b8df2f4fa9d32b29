"""The rows of a fit: checked features, true values and weights, less the rows that cannot be used."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.arrays import Floats, Integers, Mask, take_rows
from betahat_models.dataset import FEW_CELLS, MemoryDataset, block_slices
from betahat_models.errors import DataError, Notice, counted, first_rows, listed
from betahat_models.features.columns import read_weights
from betahat_models.features.infer import infer_schema
from betahat_models.features.outcome import Outcome, find_truth
from betahat_models.features.schema import Features, Schema
from betahat_models.features.survey import survey_of
from betahat_models.features.target import infer_outcome
from betahat_models.limits import Limits
from betahat_models.options import FitOptions
from betahat_models.tables import Table
from betahat_models.threads import Threads


@dataclass(frozen=True)
class Rows:
    """Some rows, with true values `y` as `Outcome.read` gives them, and the fold that holds each out."""

    features: Features
    y: Floats
    weights: Floats
    folds: Integers
    ignored: Mask | None = None
    """Rows that are scored when held out, but do not count in choosing between models."""

    def take(self, rows: Integers | Mask | slice) -> "Rows":
        ignored = None if self.ignored is None else self.ignored[rows]
        return Rows(self.features.take(rows), take_rows(self.y, rows), self.weights[rows], self.folds[rows], ignored)

    def without_features(self) -> "Rows":
        """A copy of the rest, which may have been the caller's own arrays."""
        nothing = np.empty((len(self.y), 0))
        return Rows(Features(nothing, nothing.astype(int)), self.y.copy(), self.weights.copy(), self.folds)

    def in_blocks(self, threads: Threads) -> MemoryDataset["Rows"]:
        width = self.features.numbers.shape[1] + self.features.codes.shape[1] + self.y.shape[1]
        return MemoryDataset([self.take(rows) for rows in block_slices(len(self.y), width)], threads)


@dataclass(frozen=True)
class Training:
    schema: Schema
    outcome: Outcome
    rows: Rows
    used: Mask
    """Which of the table's rows these are."""
    notices: list[Notice]
    is_copy: bool
    """Whether the rows are few, and share no memory with the table."""
    sums: Floats | None
    """Of each feature and of its square, where all are numbers of equal weight and those are known already."""


def read_training(table: Table, y: Any, options: FitOptions, limits: Limits, threads: Threads = 1) -> Training:
    if table.row_count == 0:
        raise DataError("too_few_rows", "there are no rows to fit")
    truth = find_truth(table, y, options.target)
    weights, notices = read_weights(table, options.weights)
    used = weights > 0
    if options.missing == "drop":
        used = _without_gaps(table, options, used, limits, notices)
    outcome, targets, remarks = infer_outcome(table, truth, options, weights * used, limits)
    used = labelled_rows(targets, used, notices)
    if np.count_nonzero(used) < 2:
        raise DataError("too_few_rows", f"a fit needs at least 2 usable rows, and there are {used.sum()}")
    everything, survey = bool(used.all()), None
    if table.matrix is not None:
        # Folds and least squares get their sums along with others that they need.
        alone = bool(outcome.classes and options.strength and options.folds == 0) and options.weights is None
        survey = survey_of(table.matrix, None if everything else used, threads, with_sums=alone)
    schema, guesses = infer_schema(table, options, used, limits, survey)
    as_given = options.features is None and schema.all_plain and len(schema.features) == len(table.names)
    sums = survey.sums if survey is not None and as_given else None
    features, gaps = schema.conform(table, used)
    if small := features.numbers.size + features.codes.size <= FEW_CELLS:
        features = Features(np.array(features.numbers, order="F"), features.codes)
        targets, weights = targets.copy(), weights.copy()
    rows = Rows(features, targets, weights, np.zeros(table.row_count, dtype=np.int16))
    notices = [*table.notices, *remarks, *notices, *guesses, *gaps]
    return Training(schema, outcome, rows if everything else rows.take(used), used, notices, small, sums)


def labelled_rows(y: Floats, used: Mask, notices: list[Notice]) -> Mask:
    """The `used` rows that have a true value."""
    unlabelled = np.isnan(y[:, 0]) & used
    if len(rows := np.flatnonzero(unlabelled)):
        message = f"{counted(len(rows), 'row')} with no true value left out"
        notices.append(Notice("rows_dropped", message, rows=first_rows(rows)))
    return np.asarray(used & ~unlabelled)


def _without_gaps(table: Table, options: FitOptions, used: Mask, limits: Limits, notices: list[Notice]) -> Mask:
    schema = replace(infer_schema(table, options, used, limits)[0], missing="impute")
    features = schema.conform(table, used)[0]
    gaps = np.isnan(features.numbers).any(axis=1)
    for feature, codes in zip(schema.texts, features.codes.T, strict=True):
        gaps |= codes == len(feature.levels)
    names = listed(feature.name for feature in schema.features if feature.has_gaps)
    if not (used & ~gaps).any():
        raise DataError("too_few_rows", f"every row has a gap in {names}, and missing=drop leaves none")
    if len(rows := np.flatnonzero(used & gaps)):
        message = f"{counted(len(rows), 'row')} with a gap in {names} left out; missing=impute keeps them"
        notices.append(Notice("rows_dropped", message, rows=first_rows(rows)))
    return np.asarray(used & ~gaps)
