"""Labelled rows of a request, scored by a stored model or by the outputs that came with them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import MemoryDataset
from betahat_models.core.errors import DataError, Notice
from betahat_models.core.limits import Limits
from betahat_models.core.weights import Weighting
from betahat_models.model.answers import score
from betahat_models.model.fingerprint import Fingerprint, case_keys, training_row_warnings
from betahat_models.model.state import ModelState
from betahat_models.options.scoring import CalibrationOptions, LabelledOptions, RepairOptions
from betahat_models.rows.training import labelled_rows
from betahat_models.schema.external_predictions import ExternalPredictions, infer_classes, label_column
from betahat_models.schema.features import Features
from betahat_models.schema.outcome import Outcome, Truth, find_truth
from betahat_models.schema.weights import Cases, read_weights, weighting_of
from betahat_models.tables import Cell, Table


@dataclass(frozen=True)
class Labelled:
    """The rows that have a true value and a weight."""

    outcome: Outcome
    used: Mask
    y: Floats
    weights: Floats
    scores: Floats
    """A regression's scores, or a classifier's logits (n, K) before any calibrator."""
    notices: list[Notice]
    weighting: Weighting = Weighting()
    features: Features | None = None
    probabilities: Floats | None = None
    """As they were sent. Going through logits would move some across the edge of a bin."""
    input_classes: list[Cell] | None = None
    """The class of each column of those, as they were sent."""

    def sample(self, logits: Floats | None = None) -> Sample:
        scores = self.scores if logits is None else logits
        sample = Sample.of(self.outcome.classes, self.outcome.positive, scores, self.y, self.weights, self.weighting)
        if self.probabilities is None or scores is not self.scores:
            return sample
        return replace(sample, probabilities=self.probabilities)

    def cases(self, table: Table) -> Cases:
        inputs = (self.scores,) if self.features is None else self.features.arrays
        return Cases(table, self.used, inputs, self.y)

    @cached_property
    def keys(self) -> Integers:
        return case_keys(self.scores if self.features is None else self.features, self.y)

    def tallies(self, fingerprints: tuple[Fingerprint, ...]) -> Integers:
        return np.array([own.tally(self.keys, self.weights) for own in fingerprints], np.uint64)

    def settled(self, table: Table, options: LabelledOptions, fingerprints: tuple[Fingerprint, ...] = ()) -> "Labelled":
        """With what only the whole of a table can tell: the kind of its weights, and whether it trained the model."""
        notices = self.notices + training_row_warnings(fingerprints, self.tallies(fingerprints))
        weighting = weighting_of(options, MemoryDataset([self.weights]), MemoryDataset([self.cases(table)]), notices)
        return replace(self, notices=notices, weighting=weighting)


def by_model(
    state: ModelState,
    table: Table,
    outputs: ExternalPredictions | None,
    y: Any,
    options: LabelledOptions,
    is_whole: bool = True,
) -> Labelled:
    """A table that is not the whole may have no row that counts."""
    _check_rows(table)
    trained_on = state.outcome.name
    if trained_on is None or (state.scorer is None and table.find(trained_on) is None):
        trained_on = label_column(table)
    truth = find_truth(table, y, options.target, trained_on)
    scored = score(state, table, outputs)
    scores = scored.logits(state) if state.outcome.classes else scored.scores
    labelled = _labelled(state.outcome, table, truth, scores, options, scored.notices, is_whole)
    labelled = replace(labelled, features=None if scored.features is None else scored.features.take(labelled.used))
    return labelled.settled(table, options, state.fingerprints) if is_whole else labelled


def by_outputs(
    outputs: ExternalPredictions, y: Any, options: CalibrationOptions | RepairOptions, limits: Limits
) -> Labelled:
    table = outputs.table
    _check_rows(table)
    notices = list(table.notices)
    truth = find_truth(table, y, options.target, label_column(table))
    outcome, order, truth = infer_classes(outputs, truth, options.classes, options.positive_class, limits, notices)
    return by_known_outputs(outputs, truth, outcome, order, options, notices).settled(table, options)


def by_known_outputs(
    outputs: ExternalPredictions,
    truth: Truth,
    outcome: Outcome,
    order: list[Cell] | None,
    options: CalibrationOptions | RepairOptions,
    notices: list[Notice],
    is_whole: bool = True,
) -> Labelled:
    if options.positive_class is not None and len(outputs.names) == 1:
        outputs = replace(outputs, heeds_name=False)
    probabilities, logs = outputs.probabilities(outcome, order)
    labelled = _labelled(outcome, outputs.table, truth, logs, options, notices, is_whole)
    return replace(labelled, probabilities=probabilities.compress(labelled.used, axis=0), input_classes=order)


def _check_rows(table: Table) -> None:
    if not table.row_count:
        raise DataError("too_few_rows", "there are no rows to measure")


def _labelled(
    outcome: Outcome,
    table: Table,
    truth: Truth,
    scores: Floats,
    options: LabelledOptions,
    notices: list[Notice],
    is_whole: bool,
) -> Labelled:
    y = outcome.read(table, truth)
    weights, notices = read_weights(table, options.weights, is_whole), list(notices)
    used = labelled_rows(y, weights > 0, notices)
    if is_whole and not used.any():
        raise DataError("too_few_rows", "no row has a true value")
    rows = slice(None) if np.all(used) else used
    return Labelled(outcome, used, y[rows], weights[rows], scores[rows], notices)
