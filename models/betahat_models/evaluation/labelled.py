"""Labelled rows of a request, scored by a stored model or by the outputs that came with them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from betahat_models.calibration.sample import Sample
from betahat_models.calibration.seen import as_seen
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset, add
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, Limits, Notice
from betahat_models.core.lazy import lazy
from betahat_models.core.statistics import Weighting
from betahat_models.families.registry import VARIANTS
from betahat_models.model.answers import score
from betahat_models.model.baseline import Fingerprint, case_keys, training_row_warnings
from betahat_models.model.predictor import ModelState, Predictor
from betahat_models.options import CalibrationOptions, LabelledOptions, RepairOptions
from betahat_models.rows.reader import labelled_rows, type_sample_of
from betahat_models.rows.source import RowSource, Span, merged, renumbered
from betahat_models.schema.columns import cell_keys, column_for
from betahat_models.schema.external_predictions import ExternalPredictions, infer_classes, label_column, read_outputs
from betahat_models.schema.features import Features
from betahat_models.schema.missing_codes import named_labels
from betahat_models.schema.outcome import Outcome, Truth, find_truth
from betahat_models.schema.roles import WeightSums, read_weights, weighting_of
from betahat_models.tables import Cell, Column, Table, as_labels
from betahat_models.tables.marks import gap_spellings

R = TypeVar("R")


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

    def seen(self, sample: Sample) -> Sample:
        """Give the cases that were seen in some `sample` of these rows."""
        return as_seen(self.outcome, self.weighting, sample)

    def sample(self, logits: Floats | None = None) -> Sample:
        """Give each row its probabilities, beside its true value as it was read."""
        scores = self.scores if logits is None else logits
        sample = Sample.of(self.outcome.classes, self.outcome.positive, scores, self.y, self.weights, self.weighting)
        if self.probabilities is None or scores is not self.scores:
            return sample
        return replace(sample, probabilities=self.probabilities)

    def take(self, kept: Mask) -> "Labelled":
        """Keep some of the rows that a stored model has scored."""
        used = self.used.copy()
        used[self.used] = kept
        features = None if self.features is None else self.features.take(kept)
        return replace(
            self, used=used, y=self.y[kept], weights=self.weights[kept], scores=self.scores[kept], features=features
        )

    @property
    def offset(self) -> Floats | None:
        return None if self.features is None else self.features.offset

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
    """Score rows by a stored model. `outputs` are the other model's, for a calibrator."""
    source.check("measure", options, y)
    outputs_in = partial(_outputs_in, outputs, source.is_whole)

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
    outputs_in = partial(_outputs_in, outputs, source.is_whole)
    first = source.first_part()
    notices = list[Notice]()
    truth = find_truth(first, y, options.target, label_column(first))
    order: list[Cell] = [False, True]
    if options.paired is not None:
        outcome = _paired_outcome(options)
    else:
        labels = {truth.name: gap_spellings(named_labels(options))} if isinstance(truth, Column) else {}
        sample = type_sample_of(
            source, first, outputs.names, truth, limits, lambda part: np.ones(part.row_count, bool), labels
        )
        with sample.renumbering_faults():
            truth = truth if source.is_whole else find_truth(sample.table, None, options.target, label_column(first))
            sampled = outputs_in(sample.table) or outputs
            positive = options.positive_class
            outcome, order, truth = infer_classes(sampled, truth, options.classes, positive, limits, notices)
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


def _paired_outcome(options: CalibrationOptions | RepairOptions) -> Outcome:
    """Make the outcome of another model's probabilities of an event: by a horizon, or in each of some trials."""
    if options.classes is not None or options.positive_class is not None:
        raise conflict("with event or trials the probabilities are of the event; leave out classes and positive_class")
    family = next(each for each in VARIANTS if (each.takes_trials if options.event is None else each.is_censored))
    paired = options.paired if isinstance(options.paired, str) else None
    return Outcome(options.target, family.with_settings(vars(options)), (False, True), 1, paired=paired)


def _outputs_in(outputs: ExternalPredictions | None, is_whole: bool, table: Table) -> ExternalPredictions | None:
    """Read one part's outputs. Of many parts, `outputs` are the header's and only name the columns."""
    if outputs is None or is_whole:
        return outputs
    names = list(outputs.names)
    return read_outputs(table, names, None) if outputs.kind == "probabilities" else read_outputs(table, None, names)


def _labelled(
    outcome: Outcome, table: Table, truth: Truth, scores: Floats, options: LabelledOptions, notices: list[Notice]
) -> Labelled:
    if (options.trials if outcome.family.is_censored else options.event) is not None:
        raise conflict(f"event is for survival and trials for two classes, and this model is {outcome.family.name}")
    y = outcome.read(table, truth, options.paired, notices)
    weights = read_weights(table, options.weights) * outcome.row_weights(table, options.paired)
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
    measures: list[R]
    """What the caller wanted of each part."""


def read_labelled(
    source: RowSource, labeller: Labeller, options: LabelledOptions, measure: Callable[[Labelled], R]
) -> LabelledSource[R]:
    """Score every part, and in that one pass `measure` it and learn what only the whole can tell.

    That is the kind of the weights, and whether these rows trained the model.
    """

    def label(table: Table, span: Span) -> Labelled:
        rows = labeller.label(table)
        return replace(rows, start=span.start, notices=renumbered(rows.notices, span.row_of))

    def tally(rows: Labelled) -> tuple[Any, list[Notice], list[R]]:
        inputs = (rows.scores,) if rows.features is None else rows.features.arrays
        weights = WeightSums.of(rows.weights, inputs, rows.y) if options.guesses_weight_kind else 0
        overlaps = np.array([prints.tally(rows.keys, rows.weights) for prints in labeller.fingerprints], np.uint64)
        return (len(rows.y), weights, overlaps), rows.notices, [measure(rows)]

    parts = source.map(label).cached()
    sums, notices, measures = parts.reduce(tally, lambda a, b: (add(a[0], b[0]), merged(a[1] + b[1]), a[2] + b[2]))
    count, weights, overlaps = sums
    if not count:
        raise DataError("too_few_rows", "no row has a true value and a weight above 0")
    weighting, of_weights = weighting_of(options, weights or None, parts.map(lambda rows: (rows.table, rows.used)))
    outcome = labeller.outcome
    is_in_column = outcome.paired is not None and source.header.find(outcome.paired) is not None
    if not outcome.family.is_censored and (options.trials is not None or is_in_column):
        weighting = weighting.with_trials()
    notices = notices + training_row_warnings(labeller.fingerprints, overlaps) + of_weights
    return LabelledSource(parts, count, weighting, notices, measures)


def labelled_table(source: RowSource, labeller: Labeller, options: LabelledOptions) -> Labelled:
    """Give the labelled rows of a source of one part."""
    whole = read_labelled(source, labeller, options, lambda rows: rows)
    return replace(whole.measures[0], notices=whole.notices, weighting=whole.weighting)


@dataclass(frozen=True)
class Subgroups:
    """The values of `by` among the rows that count, by their keys. Those of parts add up."""

    cells: dict[int, Cell | None]
    counts: Counter[int]
    kinds: set[type]
    """Of the labels that a text file's cells spell. One word keeps them all text, even in a row that is not used."""

    @staticmethod
    def of(rows: Labelled, by: Any, is_whole: bool, limits: Limits) -> tuple[Integers, "Subgroups"]:
        """Give the key of each row's subgroup, and the subgroups. With no `by`, there are none and every key is 0."""
        if by is None:
            return np.zeros(len(rows.y), np.uint64), Subgroups({}, Counter(), set())
        column = column_for(rows.table, by, "by")
        cells = [*column.distinct.cells, None]
        keys = cell_keys(column, is_whole)
        codes = column.distinct.codes[rows.used]
        distinct, firsts, members = np.unique(keys, return_index=True, return_inverse=True)
        counts = np.bincount(members[codes], minlength=len(distinct))
        present = np.flatnonzero(counts)
        _check_groups(len(present), limits)
        labels = [] if column.typed else as_labels(column.distinct.cells)
        return keys[codes], Subgroups(
            {int(distinct[group]): cells[firsts[group]] for group in present},
            Counter({int(distinct[group]): int(counts[group]) for group in present}),
            {float if type(label) is int else type(label) for label in labels},
        )

    def __add__(self, other: "Subgroups") -> "Subgroups":
        return Subgroups(other.cells | self.cells, self.counts + other.counts, self.kinds | other.kinds)

    def labels(self, limits: Limits) -> dict[int, Cell | None]:
        """Give each key its label, in the order of a report: numbers, texts and then the gap."""
        _check_groups(len(self.cells), limits)
        cells = {key: cell for key, cell in self.cells.items() if cell is not None}
        are_alike = len(self.kinds) == 1 and str not in self.kinds
        labels = zip(cells, as_labels(list(cells.values())) if are_alike else cells.values(), strict=True)
        ordered = sorted(labels, key=lambda pair: (isinstance(pair[1], str), pair[1]))
        return dict(ordered) | dict.fromkeys(self.cells.keys() - cells)


def _check_groups(count: int, limits: Limits) -> None:
    limits.check("max_subgroups", count, "by has {} groups", "use a column with fewer values")
