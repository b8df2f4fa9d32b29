"""Measuring a model: its metrics on labelled rows, and its calibration on those or on its held-out ones.

The figures are exact for a table in memory, and wherever all the rows can be drawn. Those of more rows are from a
sample, and from sums over cells of nearly one probability.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from betahat_models.calibration.pooling import COARSE, FINE, Grid, Pool
from betahat_models.calibration.report import HEADLINE, calibration_report, kind_of
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.verdict import Origin
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset, MemoryDataset, add, collect
from betahat_models.core.documents import finished
from betahat_models.core.errors import LimitError, Notice, counted, listed, quote
from betahat_models.core.hashing import boosts, uniform
from betahat_models.core.limits import Limits
from betahat_models.core.weights import Weighting
from betahat_models.evaluation.coverage import Predicted, coverage_report, interval_report, t_levels
from betahat_models.evaluation.labelled import Labelled, Labeller, by_model, by_outputs, read_labelled
from betahat_models.evaluation.metrics import classification_metrics, error_metrics, error_sums
from betahat_models.model.answers import faults
from betahat_models.model.predictor import Predictor
from betahat_models.model.state import ModelState
from betahat_models.options import CalibrationOptions, EvaluateOptions
from betahat_models.options.base import conflict
from betahat_models.options.scoring import AdjustOptions, BinningOptions, LabelledOptions, StoredCalibrationOptions
from betahat_models.rows.source import RowSource
from betahat_models.schema.external_predictions import ExternalPredictions
from betahat_models.schema.outcome import Outcome, match_class
from betahat_models.tables import Cell, Table, cell_text

_MOST_DRAWN_CELLS = 2_000_000


def evaluate(
    state: Predictor, table: Table | RowSource, outputs: ExternalPredictions | None, y: Any, options: EvaluateOptions
) -> dict[str, Any]:
    """Score a model's predictions against true values. `outputs` are the other model's, for a calibrator."""
    state.is_changed_by(options)
    threshold = state.cutoff(options)
    outcome = state.outcome
    source = RowSource.of(table)
    outcome.confirm_positive(options.positive_class)
    labeller = by_model(state, source, outputs, y, options)
    if not outcome.classes:
        whole = read_labelled(
            source, labeller, options, lambda rows: error_sums(outcome, rows.y, rows.scores, rows.weights)
        )
        metrics = error_metrics(outcome, reduce(add, whole.measures))
        return finished(
            {"classes": None, "weight_kind": whole.weighting.kind, **metrics, "calibration": None}, whole.notices
        )
    predictions = _predictions(source, labeller, partial(_served, state, options), options, None, Limits())
    sample = predictions.draw(0, by_class=True)[0].sample(outcome)
    notices = predictions.notices
    if len(sample.y) < predictions.count:
        (pool,) = predictions.pooled([Grid.over(sample, [threshold or 0.5], BinningOptions().bins)])
        if len(outcome.classes) > 2:
            notices = [*notices, _sampled("the AUC and the average precision are", len(sample.y), predictions.count)]
        sample = pool.standing_for(sample)[0]
    origin = _origin(state, options, "request", predictions.weighting, notices)
    calibration = calibration_report(sample, BinningOptions(), origin)
    report: dict[str, Any] = {
        "classes": outcome.classes,
        "threshold": threshold,
        "weight_kind": predictions.weighting.kind,
    }
    report |= classification_metrics(sample, threshold)
    report["calibration"] = {name: calibration[name] for name in HEADLINE}
    return finished(report, notices + faults(calibration))


def measure_calibration(
    state: Predictor | None,
    table: Table | RowSource,
    outputs: ExternalPredictions | None,
    y: Any,
    options: CalibrationOptions,
    limits: Limits,
) -> dict[str, Any]:
    """Report on the calibration of a model on labelled rows or, with no `state`, of another model's `outputs`."""
    source = RowSource.of(table)
    if state is not None:
        _check_classes(state, outputs, options)
        labeller = by_model(state, source, outputs, y, options)
        predict = partial(_served, state, options)
    elif options.prevalence is not None:
        raise conflict("prevalence corrects a stored model; POST /calibrators stores one for these probabilities")
    else:
        assert outputs is not None
        labeller = by_outputs(source, outputs, y, options, limits)
        predict = partial(_tempered, options)
    outcome = labeller.outcome
    check_bins(options, len(outcome.classes), 1, limits)
    predictions = _predictions(source, labeller, predict, options, options.by, limits)
    check_bins(options, len(outcome.classes), len(predictions.groups), limits)
    origin = _origin(state, options, "request", predictions.weighting, predictions.notices)
    overall, by_group = predictions.draw(options.seed)
    pools = []
    if outcome.classes and len(overall.y) < predictions.count:
        sample = overall.sample(outcome)
        kind, positive = kind_of(sample, options)
        if len(outcome.classes) == 2 or kind != "classwise":
            event = positive if kind == "positive_class" else None
            sizes = (FINE, COARSE)[: 1 + bool(predictions.groups)]
            pools = predictions.pooled([Grid.over(sample, [], options.bins, event, cells) for cells in sizes])

    def report(group: int | None, notices: list[Notice]) -> dict[str, Any]:
        rows = overall if group is None else by_group.take(by_group.groups == group)
        is_all = len(rows.y) == (predictions.count if group is None else predictions.groups[group][1])
        if not is_all and not pools:
            notices = [*notices, _sampled("this report is", len(rows.y), predictions.count if group is None else None)]
        elif not is_all and len(outcome.classes) > 2 and group is None:
            notices = [*notices, _sampled("brier_decomposition is", len(rows.y), predictions.count)]
        if not outcome.classes:
            return coverage_report(outcome.family, rows.predicted(), origin, options.coverage, notices)
        sample = rows.sample(outcome)
        if not is_all and pools:
            sample = pools[group is not None].standing_for(sample, group)[0]
        return calibration_report(sample, options, origin, notices)

    if not predictions.groups:
        return report(None, predictions.notices)
    subgroups = [{"group": label, **report(group, [])} for group, (label, _) in enumerate(predictions.groups)]
    failed = [part["group"] for part in subgroups if any(w["code"] == "miscalibrated" for w in part["warnings"])]
    # Errors in opposite directions cancel in the whole, whose verdict may then be all that is read.
    message = f"{len(failed)} of {len(subgroups)} subgroups failed the check: {listed(failed)}; see their verdicts"
    notices = predictions.notices + [Notice("subgroup_miscalibrated", message)] * bool(failed)
    return report(None, notices) | {"subgroups": subgroups}


def stored_calibration(state: ModelState, options: StoredCalibrationOptions, limits: Limits) -> dict[str, Any]:
    """Give the report made with the model or, for other options, one from the held-out predictions that it kept."""
    check_bins(options, len(state.outcome.classes), 1, limits)
    usual = BinningOptions(kind=options.kind if options.kind == state.calibration["kind"] else None)
    is_usual = all(getattr(options, field.name) == getattr(usual, field.name) for field in fields(usual))
    if not state.is_changed_by(options) and is_usual:
        return state.calibration
    held = state.held_out
    notices = []
    whole = {"row_count": state.calibration["row_count"]}
    if len(held.y) < held.row_count:
        message = (
            f"these options are measured on the {len(held.y):,} of {held.row_count:,} held-out rows that were kept"
        )
        notices = [Notice("sampled", message)]
        whole = {}
    stored = [Notice(entry["code"], entry["message"]) for entry in state.calibration["warnings"]]
    origin = _origin(state, options, held.source, held.weighting, stored)
    if state.outcome.classes:
        return calibration_report(state.held_out_sample(options), options, origin, notices) | whole
    # The predictions are not kept, so what is wrong with them is as the stored report found it.
    fault = next((notice for notice in stored if notice.code in ("biased_mean", "no_skill")), None)
    return (
        interval_report(held.scores[:, 0], held.weights, held.draws, fault, origin, options.coverage, notices) | whole
    )


def check_bins(options: BinningOptions, classes: int, reports: int, limits: Limits) -> None:
    """Refuse a small request that multiplies bins, classes and groups into a very large answer."""
    limits.check("max_bins", options.bins, "{} bins were asked for")
    total = options.bins * (classes if options.kind == "classwise" else 1) * reports
    if total > (most := limits.max_bins * limits.max_subgroups):
        detail = f"this would list {total:,} bins, and max_bins × max_subgroups is {most:,}; use fewer bins or groups"
        raise LimitError("limit_exceeded", detail)


def _check_classes(state: Predictor, outputs: ExternalPredictions | None, options: CalibrationOptions) -> None:
    """Refuse a call that contradicts a stored model on which class each column is of."""
    state.is_changed_by(options)
    classes, positive = state.outcome.classes, state.outcome.positive
    order = state.input_classes or classes
    if options.classes is not None and list(map(cell_text, options.classes)) != list(map(cell_text, order)):
        raise conflict(f"this model's columns are of the classes {listed(order)}, in that order; leave out classes")
    is_flat = state.scorer is None and (outputs is None or outputs.values.shape[1] == 1)
    given = options.positive_class
    if is_flat and positive is not None and given is not None and match_class(classes, given) != positive:
        raise conflict(f"this calibrator takes the probabilities of {quote(classes[positive])}; see positive_class")


def _origin(
    state: Predictor | None, options: AdjustOptions, source: str, weighting: Weighting, notices: Iterable[Notice]
) -> Origin:
    is_trained = any(notice.code == "training_rows" for notice in notices)
    if state is None or (state.outcome.classes and not options.calibrated):
        return Origin(source, "none", weighting.kind, is_trained)
    return Origin(source, state.method, weighting.kind, is_trained)


def _served(state: Predictor, options: AdjustOptions, rows: Labelled) -> tuple[Floats, Floats]:
    """Give a classifier's probabilities and their logarithms, or a regression's coverage levels and values."""
    if state.outcome.classes:
        sample = rows.sample(state.served(rows.scores, options))
        return sample.probabilities, sample.log_probabilities
    assert state.scorer is not None and rows.features is not None
    if state.spread is not None and state.method == "t":
        levels = t_levels(state.scorer, state.spread, rows.features, state.outcome.fitted_scale(rows.y))
    elif isinstance(state, ModelState):
        levels = state.held_out.errors.levels(np.abs(state.outcome.family.residuals(rows.y, rows.scores))[:, 0])
    else:
        raise conflict("this model has no intervals to check, since it has no held-out rows")
    return levels, state.outcome.family.mean(rows.scores)[:, 0]


def _tempered(options: CalibrationOptions, rows: Labelled) -> tuple[Floats, Floats]:
    sample = rows.sample(rows.scores if options.temperature in (None, 1) else rows.scores / options.temperature)
    return sample.probabilities, sample.log_probabilities


def _sampled(what: str, drawn: int, count: int | None) -> Notice:
    among = "" if count is None else f" of the {count:,}"
    return Notice("sampled", f"{what} measured on a sample of {counted(drawn, 'row')}{among}")


class _Scored(NamedTuple):
    """Labelled rows, with the two arrays of `_served`."""

    places: Integers
    groups: Integers
    y: Floats
    weights: Floats
    draws: Floats
    first: Floats
    second: Floats

    @staticmethod
    def joined(runs: list["_Scored"]) -> "_Scored":
        return runs[0] if len(runs) == 1 else _Scored(*map(np.concatenate, zip(*runs, strict=True)))

    def take(self, rows: Mask) -> "_Scored":
        return _Scored(*(array[rows] for array in self))

    def sample(self, outcome: Outcome) -> Sample:
        return Sample(outcome.classes, outcome.positive, self.first, self.second, self.y, self.weights, self.draws)

    def predicted(self) -> Predicted:
        return Predicted(self.first, self.second, self.y[:, 0], self.weights, self.draws)


@dataclass(frozen=True)
class _Predictions:
    """The predictions for all the labelled rows of a source."""

    outcome: Outcome
    parts: Dataset[_Scored]
    count: int
    most: int
    """How many a sample may have."""
    class_sizes: Integers
    groups: list[tuple[Cell | None, int]]
    """The label and the size of each subgroup, in their order."""
    weighting: Weighting
    notices: list[Notice]

    def draw(self, seed: int, by_class: bool = False) -> tuple[_Scored, _Scored]:
        """Draw a sample of all the rows, and one that has enough of each subgroup too."""
        if self.count <= self.most:
            return (rows := _Scored.joined(collect(self.parts, lambda rows: rows))), rows
        share = self.most / self.count
        shares = np.maximum([self.most / len(self.groups) / size for _, size in self.groups] or [0], share)
        by_label = boosts(self.class_sizes, share) if by_class else np.ones(len(self.class_sizes))

        def part_sample(rows: _Scored) -> _Scored:
            boost = by_label[rows.y.argmax(axis=1)]
            is_drawn = uniform(rows.places, seed) < shares[rows.groups] * boost
            return rows._replace(weights=rows.weights / boost).take(is_drawn)

        drawn = _Scored.joined(collect(self.parts, part_sample))
        is_uniform = uniform(drawn.places, seed) < share
        return drawn.take(is_uniform) if self.groups and is_uniform.any() else drawn, drawn

    def pooled(self, grids: Sequence[Grid]) -> list[Pool]:
        """Pool all the rows together on the first grid, and on a second with the subgroups apart."""
        outcome = self.outcome

        def part_pools(rows: _Scored) -> list[Pool]:
            return [grid.pooled(rows.sample(outcome), rows.groups * index) for index, grid in enumerate(grids)]

        return self.parts.reduce(part_pools)


def _predictions(
    source: RowSource,
    labeller: Labeller,
    predict: Callable[[Labelled], tuple[Floats, Floats]],
    options: LabelledOptions,
    by: Any,
    limits: Limits,
) -> _Predictions:
    """Predict for every labelled row. Rows that are few enough to be kept are scored just once."""
    outcome = labeller.outcome
    most = min(source.sample_rows, _MOST_DRAWN_CELLS // max(len(outcome.classes), 1))
    most = source.row_count if source.is_whole else most
    are_few = source.row_count <= most

    def scored(rows: Labelled) -> _Scored:
        keys = np.zeros(len(rows.y), np.uint64) if rows.groups is None else rows.groups
        return _Scored(rows.start + np.flatnonzero(rows.used), keys, rows.y, rows.weights, rows.weights, *predict(rows))

    def class_sizes(rows: Labelled) -> Any:
        return np.bincount(rows.y.argmax(axis=1), minlength=rows.y.shape[1])

    whole = read_labelled(source, labeller, options, scored if are_few else class_sizes, by, limits)
    labels = whole.subgroups.labels()
    weighting = whole.weighting
    keys = sorted(labels, key=lambda key: (labels[key] is None, isinstance(labels[key], str), labels[key]))
    known = np.array(keys or [0], np.uint64)
    order = np.argsort(known)

    def settled(rows: _Scored) -> _Scored:
        groups = order[np.searchsorted(known[order], rows.groups)]
        return rows._replace(groups=groups, draws=weighting.draws(rows.weights))

    parts = MemoryDataset[_Scored](whole.measures) if are_few else whole.parts.map(scored)
    sizes = np.ones(1, dtype=int) if are_few else np.sum(whole.measures, axis=0)
    groups = [(labels[key], whole.subgroups.counts[key]) for key in keys]
    return _Predictions(outcome, parts.map(settled), whole.count, most, sizes, groups, weighting, whole.notices)
