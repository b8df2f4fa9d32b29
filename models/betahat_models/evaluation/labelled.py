"""Labelled rows of a request, scored by a stored model or by the outputs that came with them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset
from betahat_models.core.errors import DataError, Notice
from betahat_models.core.lazy import lazy
from betahat_models.core.limits import Limits
from betahat_models.core.weights import Weighting
from betahat_models.model.answers import score
from betahat_models.model.fingerprint import Fingerprint, case_keys, training_row_warnings
from betahat_models.model.predictor import Predictor
from betahat_models.model.state import ModelState
from betahat_models.options.scoring import CalibrationOptions, LabelledOptions, RepairOptions
from betahat_models.rows.reader import labelled_rows
from betahat_models.rows.source import RowSource, Span, merged, renumbered
from betahat_models.rows.type_sample import type_sample_of
from betahat_models.schema.columns import cell_keys, column_for
from betahat_models.schema.external_predictions import ExternalPredictions, infer_classes, label_column, read_outputs
from betahat_models.schema.features import Features
from betahat_models.schema.outcome import Outcome, Truth, find_truth
from betahat_models.schema.weights import WeightSums, read_weights, weighting_of
from betahat_models.tables import Cell, Table, as_labels

R = TypeVar("R")

_USUAL_LIMITS = Limits()


@dataclass(frozen=True)
class Subgroups:
    """The values of `by` among the rows that count, by their keys. Those of parts add up."""

    cells: dict[int, Cell | None] = field(default_factory=dict)
    counts: dict[int, int] = field(default_factory=dict)
    kinds: frozenset[type] = frozenset()
    """Of the labels that a text file's cells spell. One word keeps them all text, even in a row that is not used."""

    def __add__(self, other: "Subgroups") -> "Subgroups":
        counts = self.counts | {key: count + self.counts.get(key, 0) for key, count in other.counts.items()}
        return Subgroups(other.cells | self.cells, counts, self.kinds | other.kinds)

    def labels(self) -> dict[int, Cell | None]:
        cells = {key: cell for key, cell in self.cells.items() if cell is not None}
        are_alike = len(self.kinds) == 1 and str not in self.kinds
        labels = as_labels(list(cells.values())) if are_alike else cells.values()
        return self.cells | dict(zip(cells, labels, strict=True))


@dataclass(frozen=True)
class Labelled:
    """The rows of one part that have a true value and a weight."""

    table: Table
    outcome: Outcome
    used: Mask
    y: Floats
    weights: Floats
    scores: Floats
    """A regression's scores, or a classifier's logits (n, K) before any calibrator."""
    notices: list[Notice]
    weighting: Weighting = Weighting()
    """Only the whole can tell it."""
    features: Features | None = None
    probabilities: Floats | None = None
    """As they were sent. Going through logits would move some across the edge of a bin."""
    start: int = 0
    """The number of the table's first row in the whole."""
    groups: Integers | None = None
    """The key of each row's subgroup."""
    subgroups: Subgroups = Subgroups()

    def sample(self, logits: Floats | None = None) -> Sample:
        scores = self.scores if logits is None else logits
        sample = Sample.of(self.outcome.classes, self.outcome.positive, scores, self.y, self.weights, self.weighting)
        if self.probabilities is None or scores is not self.scores:
            return sample
        return replace(sample, probabilities=self.probabilities)

    @lazy
    def keys(self) -> Integers:
        return case_keys(self.scores if self.features is None else self.features, self.y)


class Labeller(NamedTuple):
    """A way to score and label any part of a source."""

    outcome: Outcome
    label: Callable[[Table], Labelled]
    fingerprints: tuple[Fingerprint, ...] = ()
    """Of the rows that made the scores."""
    input_classes: list[Cell] | None = None
    """The class of each column of another model's outputs, as they were sent."""


def by_model(
    predictor: Predictor, source: RowSource, outputs: ExternalPredictions | None, y: Any, options: LabelledOptions
) -> Labeller:
    source.check("measure", options, y)
    outputs_in = _outputs_reader(source, outputs)

    def label(table: Table) -> Labelled:
        trained_on = predictor.outcome.name
        if trained_on is None or (predictor.scorer is None and table.find(trained_on) is None):
            trained_on = label_column(table)
        truth = find_truth(table, y, options.target, trained_on)
        scored = score(predictor, table, outputs_in(table))
        scores = scored.logits(predictor) if predictor.outcome.classes else scored.scores
        rows = _labelled(predictor.outcome, table, truth, scores, options, scored.notices)
        if scored.features is None:
            return rows
        return replace(rows, features=scored.features if rows.used.all() else scored.features.take(rows.used))

    return Labeller(predictor.outcome, label, predictor.fingerprints if isinstance(predictor, ModelState) else ())


def by_outputs(
    source: RowSource, outputs: ExternalPredictions, y: Any, options: CalibrationOptions | RepairOptions, limits: Limits
) -> Labeller:
    """Settle the classes of another model's outputs, on a sample that has every label."""
    source.check("measure", options, y)
    outputs_in = _outputs_reader(source, outputs)
    first = source.first_part()
    notices = list[Notice]()
    truth = find_truth(first, y, options.target, label_column(first))
    sample = type_sample_of(source, first, outputs.names, truth, limits, lambda table: np.ones(table.row_count, bool))
    with sample.placing_faults():
        truth = truth if source.is_whole else find_truth(sample.table, None, options.target, label_column(first))
        sampled = outputs_in(sample.table) or outputs
        outcome, order, truth = infer_classes(sampled, truth, options.classes, options.positive_class, limits, notices)
    known = truth if source.is_whole else None

    def label(table: Table) -> Labelled:
        given = outputs_in(table)
        assert given is not None
        if options.positive_class is not None and len(given.names) == 1:
            given = replace(given, heeds_name=False)
        probabilities, logs = given.probabilities(outcome, order)
        truth = find_truth(table, None, options.target, label_column(table)) if known is None else known
        rows = _labelled(outcome, table, truth, logs, options, [*table.notices, *notices])
        return replace(rows, probabilities=probabilities.compress(rows.used, axis=0))

    return Labeller(outcome, label, (), order)


_OutputsReader: TypeAlias = Callable[[Table], ExternalPredictions | None]


def _outputs_reader(source: RowSource, outputs: ExternalPredictions | None) -> _OutputsReader:
    """Make a reader of each part's outputs. Of many parts, `outputs` are the header's and only name the columns."""
    if outputs is None or source.is_whole:
        return lambda _: outputs
    names = (list(outputs.names), None) if outputs.kind == "probabilities" else (None, list(outputs.names))
    return lambda table: read_outputs(table, *names)


def _labelled(
    outcome: Outcome, table: Table, truth: Truth, scores: Floats, options: LabelledOptions, notices: list[Notice]
) -> Labelled:
    y = outcome.read(table, truth)
    weights = read_weights(table, options.weights)
    used = labelled_rows(y, weights > 0, notices)
    rows = slice(None) if np.all(used) else used
    return Labelled(table, outcome, used, y[rows], weights[rows], scores[rows], notices)


@dataclass(frozen=True)
class LabelledSource(Generic[R]):
    """All the labelled rows of a source, after one look at them."""

    parts: Dataset[Labelled]
    count: int
    weighting: Weighting
    notices: list[Notice]
    subgroups: Subgroups
    measures: list[R]
    """What the caller wanted of each part."""


class _Tally(NamedTuple):
    count: int  # type: ignore[assignment]
    weights: WeightSums | None
    overlaps: Integers
    notices: list[Notice]
    subgroups: Subgroups
    measures: list[Any]


def read_labelled(
    source: RowSource,
    labeller: Labeller,
    options: LabelledOptions,
    measure: Callable[[Labelled], R],
    by: Any = None,
    limits: Limits = _USUAL_LIMITS,
) -> LabelledSource[R]:
    """Score every part, and in that one pass `measure` it and learn what only the whole can tell.

    That is the kind of the weights, whether these rows trained the model, and the subgroups of `by`.
    """
    is_whole = source.is_whole

    def label(table: Table, span: Span) -> Labelled:
        rows = labeller.label(table)
        rows = replace(rows, start=span.start, notices=renumbered(rows.notices, span.row_of))
        return rows if by is None else _with_subgroups(rows, by, is_whole, limits)

    def tally(rows: Labelled) -> _Tally:
        inputs = (rows.scores,) if rows.features is None else rows.features.arrays
        weights = WeightSums.of(rows.weights, inputs, rows.y) if options.guesses_weight_kind else None
        overlaps = np.array([prints.tally(rows.keys, rows.weights) for prints in labeller.fingerprints], np.uint64)
        return _Tally(len(rows.y), weights, overlaps, rows.notices, rows.subgroups, [measure(rows)])

    def combine(left: _Tally, right: _Tally) -> _Tally:
        subgroups = left.subgroups + right.subgroups
        _check_groups(len(subgroups.cells), limits)
        return _Tally(
            left.count + right.count,
            left.weights and right.weights and left.weights + right.weights,
            left.overlaps + right.overlaps,
            merged(left.notices + right.notices),
            subgroups,
            left.measures + right.measures,
        )

    parts = source.map(label).cached()
    whole = parts.reduce(tally, combine)
    if not whole.count:
        raise DataError("too_few_rows", "no row has a true value and a weight above 0")
    weighting, of_weights = weighting_of(options, whole.weights, parts.map(lambda rows: (rows.table, rows.used)))
    notices = whole.notices + training_row_warnings(labeller.fingerprints, whole.overlaps) + of_weights
    return LabelledSource(parts, whole.count, weighting, notices, whole.subgroups, whole.measures)


def labelled_table(source: RowSource, labeller: Labeller, options: LabelledOptions) -> Labelled:
    """Give the labelled rows of a source of one part."""
    whole = read_labelled(source, labeller, options, lambda rows: rows)
    return replace(whole.measures[0], notices=whole.notices, weighting=whole.weighting)


def _with_subgroups(rows: Labelled, by: Any, is_whole: bool, limits: Limits) -> Labelled:
    column = column_for(rows.table, by, "by")
    cells = [*column.distinct.cells, None]
    keys = cell_keys(column, is_whole)
    codes = column.distinct.codes[rows.used]
    distinct, firsts, members = np.unique(keys, return_index=True, return_inverse=True)
    counts = np.bincount(members[codes], minlength=len(distinct))
    _check_groups(len(present := np.flatnonzero(counts)), limits)
    labels = [] if column.typed else as_labels(column.distinct.cells)
    subgroups = Subgroups(
        {int(distinct[group]): cells[firsts[group]] for group in present},
        {int(distinct[group]): int(counts[group]) for group in present},
        frozenset(float if type(label) is int else type(label) for label in labels),
    )
    return replace(rows, groups=keys[codes], subgroups=subgroups)


def _check_groups(count: int, limits: Limits) -> None:
    limits.check("max_subgroups", count, "by has {} groups", "use a column with fewer values")
