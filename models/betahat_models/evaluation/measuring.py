"""Measuring a model: its metrics on labelled rows, and its calibration on those or on its held-out ones.

The figures are exact for a table in memory, and wherever all the rows can be drawn. Those of more rows are from a
sample, and from sums over cells of nearly one probability.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import partial, reduce
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from betahat_models.calibration.pooling import COARSE, FINE, Grid, Pool
from betahat_models.calibration.report import HEADLINE, Origin, calibration_report, kind_of
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.seen import as_classes, as_seen, overdispersion
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset, MemoryDataset, add, boosts, collect, uniform
from betahat_models.core.declared import conflict
from betahat_models.core.documents import finished, plain
from betahat_models.core.errors import DataError, LimitError, Limits, Notice, counted, listed, quote
from betahat_models.core.statistics import Weighting
from betahat_models.evaluation.labelled import Labelled, Labeller, Subgroups, by_model, by_outputs, read_labelled
from betahat_models.evaluation.means import Predicted
from betahat_models.evaluation.metrics import (
    ErrorSums,
    classification_metrics,
    coverage_levels,
    coverage_report,
    error_metrics,
    error_sums,
    interval_report,
    prediction_errors,
    ranking_metrics,
)
from betahat_models.model.answers import faults
from betahat_models.model.events import NO_COUNTS, asked_of, event_fields
from betahat_models.model.predictor import ModelState, Predictor
from betahat_models.options import (
    AdjustOptions,
    BinningOptions,
    CalibrationOptions,
    EvaluateOptions,
    LabelledOptions,
    StoredCalibrationOptions,
)
from betahat_models.rows.source import RowSource
from betahat_models.schema.external_predictions import ExternalPredictions
from betahat_models.schema.outcome import Outcome, match_class
from betahat_models.tables import Table, cell_text

_MOST_DRAWN_CELLS = 2_000_000


def evaluate(
    state: Predictor,
    table: Table | RowSource,
    outputs: ExternalPredictions | None,
    y: Any,
    options: EvaluateOptions,
    limits: Limits = Limits(),  # noqa: B008
) -> dict[str, Any]:
    """Score a model's predictions against true values. `outputs` are the other model's, for a calibrator."""
    state = asked_of(state, options)
    state.is_changed_by(options)
    threshold = state.cutoff(options)
    outcome = state.outcome
    source = RowSource.of(table)
    outcome.confirm_positive(options.positive_class)
    labeller = by_model(state, source, outputs, y, options)
    if not outcome.classes:
        return _evaluate_quantity(source, labeller, options, limits)
    predictions = _Predictions(source, labeller, partial(_served, state, options), options, options.by, limits)
    origin = _origin(state, options, "request", predictions.weighting, predictions.notices)

    def report(sample: Sample, notices: list[Notice]) -> dict[str, Any]:
        calibration = calibration_report(sample, BinningOptions(), origin)
        brief = {name: calibration[name] for name in HEADLINE}
        return finished(
            classification_metrics(sample, threshold) | {"calibration": brief}, notices + faults(calibration)
        )

    (overall, sampled), *by_group = predictions.stand_ins(BinningOptions(), [threshold or 0.5], for_metrics=True)
    about = {"classes": list(outcome.classes), **event_fields(outcome), "threshold": threshold}
    whole = about | {"weight_kind": origin.weight_kind} | report(overall, predictions.notices + sampled)
    return _with_subgroups(whole, predictions.groups, starmap(report, by_group))


def _evaluate_quantity(
    source: RowSource, labeller: Labeller, options: EvaluateOptions, limits: Limits
) -> dict[str, Any]:
    outcome = labeller.outcome
    is_whole = source.is_whole

    def measure(rows: Labelled) -> tuple[Subgroups, dict[int | None, ErrorSums]]:
        keys, subgroups = Subgroups.of(rows, options.by, is_whole, limits)
        members = {None: rows} | {key: rows.take(keys == key) for key in subgroups.cells}
        sums = {key: error_sums(outcome, of.y, of.scores, of.weights, of.offset) for key, of in members.items()}
        return subgroups, sums

    whole = read_labelled(source, labeller, options, measure)
    subgroups, sums = zip(*whole.measures, strict=True)
    labels = reduce(add, subgroups).labels(limits)

    def report(key: int | None, notices: Sequence[Notice] = ()) -> dict[str, Any]:
        metrics = error_metrics(outcome, reduce(add, [part[key] for part in sums if key in part]))
        return finished(metrics | {"calibration": None}, notices)

    overall = {"classes": None, "weight_kind": whole.weighting.reported_kind} | report(None, whole.notices)
    return _with_subgroups(overall, labels.values(), map(report, labels))


def _with_subgroups(whole: dict[str, Any], labels: Iterable[Any], reports: Iterable[dict[str, Any]]) -> dict[str, Any]:
    subgroups = [{"group": label, **report} for label, report in zip(labels, reports, strict=True)]
    return whole | ({"subgroups": subgroups} if subgroups else {})


def _with_auc(report: dict[str, Any], metrics: dict[str, Any]) -> dict[str, Any]:
    """Put the AUC beside a calibration report's other figures, since a constant can be perfectly calibrated."""
    figures: dict[str, Any] = plain({name: metrics[name] for name in ("auc", "auc_interval")})
    last = {name: report[name] for name in ("verdict", "warnings")}
    return {name: value for name, value in report.items() if name not in last} | figures | last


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
        state = asked_of(state, options)
        _check_classes(state, outputs, options)
        labeller = by_model(state, source, outputs, y, options)
        predict = partial(_served, state, options)
    elif options.prevalence is not None:
        raise conflict("prevalence corrects a stored model; POST /calibrators stores one for these probabilities")
    elif options.above is not None:
        raise conflict("above is for a stored model of counts; with probabilities, send whether each count passed")
    elif (options.horizon is None) != (options.event is None):
        raise conflict("event and horizon go together: the probabilities are then of an event by that time")
    else:
        assert outputs is not None
        labeller = by_outputs(source, outputs, y, options, limits)
        predict = partial(_tempered, options)
    outcome = labeller.outcome
    _check_bins(options, len(outcome.classes), 1, limits)
    predictions = _Predictions(source, labeller, predict, options, options.by, limits)
    _check_bins(options, len(outcome.classes), len(predictions.groups), limits)
    origin = _origin(state, options, "request", predictions.weighting, predictions.notices)
    (overall, sampled), *by_group = predictions.stand_ins(options)

    def report(rows: Sample | Predicted, notices: list[Notice]) -> dict[str, Any]:
        if isinstance(rows, Sample):
            return _with_auc(calibration_report(rows, options, origin, notices), ranking_metrics(rows))
        return coverage_report(outcome.family, rows, origin, options.coverage, notices)

    subgroups = [{"group": label, **report(*rows)} for label, rows in zip(predictions.groups, by_group, strict=True)]
    failed = [part["group"] for part in subgroups if any(w["code"] == "miscalibrated" for w in part["warnings"])]
    # Errors in opposite directions cancel in the whole, whose verdict may then be all that is read.
    message = f"{len(failed)} of {len(subgroups)} subgroups failed the check: {listed(failed)}; see their verdicts"
    notices = predictions.notices + [Notice("subgroup_miscalibrated", message)] * bool(failed)
    whole = event_fields(outcome) | report(overall, notices + sampled)
    return whole | ({"subgroups": subgroups} if subgroups else {})


def stored_calibration(state: ModelState, options: StoredCalibrationOptions, limits: Limits) -> dict[str, Any]:
    """Give the report made with the model or, for other options, one from the held-out predictions that it kept."""
    asked = asked_of(state, options)
    if not isinstance(asked, ModelState):
        raise conflict(f"this model has no stored calibration for above: {NO_COUNTS}")
    is_own = asked is state
    state = asked
    _check_bins(options, len(state.outcome.classes), 1, limits)
    usual = BinningOptions(kind=options.kind if options.kind == state.calibration["kind"] else None)
    is_usual = all(getattr(options, field.name) == getattr(usual, field.name) for field in fields(usual))
    if not state.is_changed_by(options) and is_usual and is_own:
        if not state.outcome.classes:
            return state.calibration
        metrics = state.report["metrics"]["validation"] or ranking_metrics(state.held_out_sample(options))
        return event_fields(state.outcome) | _with_auc(state.calibration, metrics)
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
        sample = state.held_out_sample(options)
        report = _with_auc(calibration_report(sample, options, origin, notices), ranking_metrics(sample))
        return event_fields(state.outcome) | report | whole
    # The predictions are not kept, so what is wrong with them is as the stored report found it.
    fault = next((notice for notice in stored if notice.code in ("biased_mean", "no_skill")), None)
    report = interval_report(
        held.scores[:, 0], held.weights, held.draws, fault, origin, options.coverage, notices, state.calibration
    )
    return report | whole


def _check_bins(options: BinningOptions, classes: int, reports: int, limits: Limits) -> None:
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
    method = "none" if state is None or (state.outcome.classes and not options.calibrated) else state.method
    return Origin(source, method, weighting.reported_kind, is_trained)


def _served(state: Predictor, options: AdjustOptions, rows: Labelled) -> tuple[Floats, Floats]:
    """Give a classifier's probabilities and their logarithms, or a regression's coverage levels and [value, offset]."""
    if state.outcome.classes:
        sample = rows.sample(state.served(rows.scores, options))
        return sample.probabilities, sample.log_probabilities
    assert state.scorer is not None and rows.features is not None
    errors = None
    if state.spread is not None and state.method == "t":
        errors = prediction_errors(state.scorer, state.spread, rows.features)
    scores = rows.scores[:, 0]
    values = np.column_stack([state.outcome.family.mean(scores), rows.features.offsets.sum(axis=1)])
    return coverage_levels(state, rows.y[:, 0], scores, errors), values


def _tempered(options: CalibrationOptions, rows: Labelled) -> tuple[Floats, Floats]:
    sample = rows.sample(rows.scores if options.temperature in (None, 1) else rows.scores / options.temperature)
    return sample.probabilities, sample.log_probabilities


class _Scored(NamedTuple):
    """Labelled rows, with the two arrays of `_served`."""

    numbers: Integers
    """Of the rows, in the whole source."""
    groups: Integers
    y: Floats
    weights: Floats
    draws: Floats
    first: Floats
    second: Floats

    def take(self, rows: Mask) -> "_Scored":
        return _Scored(*(array[rows] for array in self))

    def for_measuring(self, outcome: Outcome) -> Any:
        """The rows as a classifier's `Sample`, or as a regression's `Predicted`."""
        if not outcome.classes:
            return Predicted(self.first, self.second[:, 0], self.y[:, 0], self.weights, self.draws, self.second[:, 1:])
        return Sample(outcome.classes, outcome.positive, self.first, self.second, self.y, self.weights, self.draws)


class _Predictions:
    """The predictions for all the labelled rows of a source. Rows that are few enough to keep are scored just once."""

    def __init__(
        self,
        source: RowSource,
        labeller: Labeller,
        predict: Callable[[Labelled], tuple[Floats, Floats]],
        options: LabelledOptions,
        by: Any,
        limits: Limits,
    ) -> None:
        self._outcome = labeller.outcome
        is_whole = source.is_whole
        most = min(source.sample_rows, _MOST_DRAWN_CELLS // max(len(self._outcome.classes), 1))
        self._most = source.row_count if is_whole else most
        are_few = source.row_count <= self._most

        def scored(rows: Labelled, keys: Integers) -> _Scored:
            numbers = rows.start + np.flatnonzero(rows.used)
            return _Scored(numbers, keys, as_classes(rows.outcome, rows.y), rows.weights, rows.weights, *predict(rows))

        def first_look(rows: Labelled) -> tuple[Subgroups, Any]:
            keys, subgroups = Subgroups.of(rows, by, is_whole, limits)
            if are_few:
                return subgroups, scored(rows, keys)
            y = as_classes(rows.outcome, rows.y)
            return subgroups, np.bincount(y.argmax(axis=1), minlength=y.shape[1])

        whole = read_labelled(source, labeller, options, first_look)
        of_parts, measures = zip(*whole.measures, strict=True)
        subgroups = reduce(add, of_parts)
        labels = subgroups.labels(limits)
        known = np.array(list(labels) or [0], np.uint64)
        order = np.argsort(known)
        weighting = whole.weighting

        def settled(rows: _Scored) -> _Scored:
            groups = order[np.searchsorted(known[order], rows.groups)]
            return rows._replace(groups=groups, draws=weighting.draws(rows.weights))

        parts: Dataset[_Scored] = MemoryDataset(measures)
        if not are_few:
            parts = whole.parts.map(lambda rows: scored(rows, Subgroups.of(rows, by, is_whole, limits)[0]))
        self._parts = parts.map(settled)
        self._class_sizes = np.ones(1, dtype=int) if are_few else np.sum(measures, axis=0)
        self._count = whole.count
        self._group_sizes = [subgroups.counts[key] for key in labels]
        self.groups = list(labels.values())
        self.weighting = weighting
        self.notices = whole.notices

    def stand_ins(
        self, options: BinningOptions, edges: Sequence[float] = (), for_metrics: bool = False
    ) -> Iterator[tuple[Any, list[Notice]]]:
        """Give the rows to measure, of the whole and then of each subgroup, with a warning of what is only sampled.

        They are all the rows if those are few; else cells that span none of the `edges`; and failing that, a sample.
        """
        outcome = self._outcome
        can_pool = bool(outcome.classes) and not outcome.family.is_censored  # A cell has no room for its rows' times.
        overall, by_group = self._draw(options.seed, by_class=for_metrics and can_pool and not self.weighting.of_trials)
        pools = self._pools(overall, options, edges) if can_pool and len(overall.y) < self._count else []
        for group, size in [(None, self._count), *enumerate(self._group_sizes)]:
            drawn = overall if group is None else by_group.take(by_group.groups == group)
            rows = drawn.for_measuring(outcome)
            effect = overdispersion(self.weighting, rows)
            sampled = None
            if len(drawn.y) < size and not pools:
                sampled = "this report is"
            elif len(drawn.y) < size:
                rows = pools[group is not None].standing_for(rows, group)[0]
                if len(outcome.classes) > 2:
                    parts = (
                        ", brier_decomposition and cuts" if outcome.family.is_ordered else " and brier_decomposition"
                    )
                    sampled = f"the AUC{' and the average precision' if for_metrics else parts} are"
            if outcome.classes:
                rows = as_seen(outcome, self.weighting, rows.with_design_effect(effect))
                if group is None and rows.follow_up and rows.follow_up.shortfall:
                    raise DataError("too_few_rows", f"{rows.follow_up.shortfall}; ask for an earlier horizon")
            among = f" of the {size:,}" if group is None else ""
            message = f"{sampled} measured on a sample of {counted(len(drawn.y), 'row')}{among}"
            yield rows, [Notice("sampled", message)] if sampled else []

    def _draw(self, seed: int, by_class: bool) -> tuple[_Scored, _Scored]:
        """Draw a sample of all the rows, and one that has enough of each subgroup too."""
        if self._count <= self._most:
            rows = _joined(self._parts)
            return rows, rows
        share = self._most / self._count
        shares = np.maximum([self._most / len(self.groups) / size for size in self._group_sizes] or [0], share)
        by_label = boosts(self._class_sizes, share) if by_class else np.ones(len(self._class_sizes))

        def part_sample(rows: _Scored) -> _Scored:
            boost = by_label[rows.y.argmax(axis=1)]
            is_drawn = uniform(rows.numbers, seed) < shares[rows.groups] * boost
            return rows._replace(weights=rows.weights / boost).take(is_drawn)

        drawn = _joined(self._parts.map(part_sample))
        is_uniform = uniform(drawn.numbers, seed) < share * by_label[drawn.y.argmax(axis=1)]
        return drawn.take(is_uniform) if self.groups and is_uniform.any() else drawn, drawn

    def _pools(self, drawn: _Scored, options: BinningOptions, edges: Sequence[float]) -> list[Pool]:
        """Pool all the rows together, and then with any subgroups apart. Cells cannot serve `classwise`."""
        outcome = self._outcome
        sample = drawn.for_measuring(outcome)
        kind, positive = kind_of(sample, options)
        if len(outcome.classes) > 2 and kind == "classwise":
            return []
        event = positive if kind == "positive_class" else None
        sizes = (FINE, COARSE) if self.groups else (FINE,)
        grids = [Grid.over(sample, edges, options.bins, event, cells) for cells in sizes]

        def part_pools(rows: _Scored) -> list[Pool]:
            return [grid.pooled(rows.for_measuring(outcome), rows.groups * index) for index, grid in enumerate(grids)]

        return self._parts.reduce(part_pools)


def _joined(parts: Dataset[_Scored]) -> _Scored:
    runs = collect(parts, lambda rows: rows)
    return runs[0] if len(runs) == 1 else _Scored(*map(np.concatenate, zip(*runs, strict=True)))
