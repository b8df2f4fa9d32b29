"""Metrics and calibration on the parts of a table. They are exact where all the rows can be drawn."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat_models import checking
from betahat_models.arrays import Floats
from betahat_models.calibration.coverage import coverage_report
from betahat_models.calibration.pooling import COARSE, FINE, Grid, Pool
from betahat_models.calibration.report import calibration_report, kind_of
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.verdict import Origin
from betahat_models.dataset import Dataset, add
from betahat_models.errors import DataError, Notice, counted
from betahat_models.features.outcome import Outcome, find_truth
from betahat_models.features.weights import weighting_of
from betahat_models.fingerprint import Fingerprint, training_row_warnings
from betahat_models.labelled import Labelled, by_known_outputs, by_model, by_outputs
from betahat_models.limits import Limits
from betahat_models.metrics import error_metrics, error_sums
from betahat_models.options import CalibrationOptions, EvaluateOptions
from betahat_models.options.scoring import BinningOptions, LabelledOptions
from betahat_models.outputs import label_column, read_outputs
from betahat_models.state import ModelState
from betahat_models.streaming.parts import Parts
from betahat_models.streaming.place import Place
from betahat_models.streaming.remarks import merged, renumbered
from betahat_models.streaming.scored import Scored, stream_of
from betahat_models.streaming.spans import Span, spans_of
from betahat_models.streaming.specimen import specimen_of
from betahat_models.tables import Cell, Table
from betahat_models.weighted import Weighting

Columns = str | Sequence[str] | None
"""The names of those that hold another model's outputs."""


def evaluate_parts(
    state: ModelState, parts: Parts, outputs: tuple[Columns, Columns], options: EvaluateOptions, place: Place
) -> dict[str, Any]:
    """`outputs` names the columns of probabilities, or of logits, that a calibrator takes."""
    checking.check_for_evaluation(state, options)
    threshold, spans, outcome = state.cutoff(options), place.over(spans_of(parts, options)), state.outcome
    label = partial(_by_model, state, outputs, options)
    weighting, of_whole = _settled(spans, label, options, state.fingerprints)
    if not outcome.classes:

        def of_part(span: Span) -> tuple[Any, list[Notice]]:
            with span.reading() as table:
                rows = label(table)
            return error_sums(outcome, rows.y, rows.scores, rows.weights), renumbered(rows.notices, span.row_of)

        sums, notices = spans.reduce(of_part, lambda a, b: (add(a[0], b[0]), merged(a[1] + b[1])))
        if not sums[0].count:
            raise DataError("too_few_rows", "no row has a true value and a weight")
        return checking.regression_evaluation(error_metrics(outcome, sums), weighting, notices + of_whole)
    stream = stream_of(
        outcome, spans, parts.row_count, label, partial(_served, state, options), weighting, None, 0, Limits()
    )
    drawn, count, notices = stream.draw(by_class=True)
    sample = drawn.sample(outcome)
    if len(drawn.y) < count:
        (pool,) = stream.pooled([Grid.over(sample, [threshold or 0.5], BinningOptions().bins)])
        notices += [_sampled("the AUC and the average precision are", sample, count)] * (len(outcome.classes) > 2)
        sample = pool.standing_for(sample)[0]
    return checking.classifier_evaluation(state, sample, options, weighting, notices + of_whole)


def calibration_of_parts(
    state: ModelState | None,
    parts: Parts,
    outputs: tuple[Columns, Columns],
    options: CalibrationOptions,
    place: Place,
    limits: Limits,
) -> dict[str, Any]:
    """With no `state`, of the other model's outputs that the parts hold."""
    spans, notices = place.over(listed := spans_of(parts, options)), list[Notice]()
    if state is None:
        checking.check_for_outputs(options)
        known = _classes_of(spans, listed[0].part.read(), parts.row_count, outputs, options, limits)
        outcome, notices = known.outcome, known.notices
        label = partial(_by_outputs, outcome, known.input_classes, outputs, options)
        measure = partial(_tempered, options)
    else:
        checking.check_for_model(state, _outputs_in(listed[0].part.read(), outputs), options)
        outcome = state.outcome
        label, measure = partial(_by_model, state, outputs, options), partial(_served, state, options)
    checking.check_bins(options, len(outcome.classes), 1, limits)
    weighting, of_whole = _settled(spans, label, options, () if state is None else state.fingerprints)
    origin = Origin("request", "none", weighting.kind)
    if state is not None:
        origin = checking.origin_of(state, options, "request", weighting, of_whole)
    stream = stream_of(outcome, spans, parts.row_count, label, measure, weighting, options.by, options.seed, limits)
    drawn, count, remarks = stream.draw()
    overall, pools = drawn.take(drawn.chance < stream.share), list[Pool]()
    if not len(overall.y):
        overall = drawn
    if outcome.classes and len(overall.y) < count:
        sample = overall.sample(outcome)
        kind, positive = kind_of(sample, options)
        event, sizes = positive if kind == "positive_class" else None, (FINE, COARSE)[: 1 + bool(stream.groups)]
        if len(outcome.classes) == 2 or kind != "classwise":
            pools = stream.pooled([Grid.over(sample, [], options.bins, event, cells) for cells in sizes])

    def report(group: int | None, notices: list[Notice]) -> dict[str, Any]:
        rows = overall if group is None else drawn.take(drawn.group == group)
        is_all = len(rows.y) == count if group is None else max(stream.groups[group][1], stream.share) >= 1
        if not is_all and not pools:
            notices = [*notices, _sampled("this report is", rows, count if group is None else None)]
        elif not is_all and len(outcome.classes) > 2 and group is None:
            notices = [*notices, _sampled("brier_decomposition is", rows, count)]
        if not outcome.classes:
            return coverage_report(rows.predicted(), origin, options.coverage, notices)
        sample = rows.sample(outcome)
        if not is_all and pools:
            sample = pools[group is not None].standing_for(sample, group)[0]
        return calibration_report(sample, options, origin, notices)

    groups = {group: stream.groups[group][0] for group in np.unique(drawn.group).tolist()} if stream.groups else None
    return checking.with_subgroups(
        report, groups, len(outcome.classes), merged(notices + remarks) + of_whole, options, limits
    )


def _settled(
    spans: Dataset[Span],
    label: Callable[[Table], Labelled],
    options: LabelledOptions,
    fingerprints: tuple[Fingerprint, ...],
) -> tuple[Weighting, list[Notice]]:
    """As `Labelled.settled`."""

    def labelled(span: Span) -> tuple[Labelled, Table]:
        with span.reading() as table:
            return label(table), table

    parts, notices = spans.map(labelled), list[Notice]()
    if fingerprints:
        notices += training_row_warnings(fingerprints, parts.reduce(lambda part: part[0].tallies(fingerprints)))
    weights, cases = parts.map(lambda part: part[0].weights), parts.map(lambda part: part[0].cases(part[1]))
    return weighting_of(options, weights, cases, notices), notices


def _outputs_in(table: Table, outputs: tuple[Columns, Columns]) -> Any:
    return None if outputs == (None, None) else read_outputs(table, *outputs)


def _by_model(state: ModelState, outputs: tuple[Columns, Columns], options: Any, table: Table) -> Labelled:
    return by_model(state, table, _outputs_in(table, outputs), None, options, is_whole=False)


def _by_outputs(
    outcome: Outcome,
    order: list[Cell] | None,
    outputs: tuple[Columns, Columns],
    options: CalibrationOptions,
    table: Table,
) -> Labelled:
    truth = find_truth(table, None, options.target, label_column(table))
    found = read_outputs(table, *outputs)
    return by_known_outputs(found, truth, outcome, order, options, list(table.notices), False)


def _classes_of(
    spans: Dataset[Span],
    first: Table,
    row_count: int,
    outputs: tuple[Columns, Columns],
    options: CalibrationOptions,
    limits: Limits,
) -> Labelled:
    """Of a specimen, which has every label. Its warnings are only those about the classes."""
    target = getattr(find_truth(first, None, options.target, label_column(first)), "name", "")
    names = list(dict.fromkeys([target, *read_outputs(first, *outputs).names]))
    most = limits.max_classes + 1
    found = specimen_of(spans, first, row_count, names, target, most, lambda table: np.ones(table.row_count, bool))
    with found.placing_faults():
        known = by_outputs(read_outputs(found.table, *outputs), None, replace(options, weights=None), limits)
    return replace(known, notices=[notice for notice in known.notices if not notice.rows])


def _served(state: ModelState, options: Any, rows: Labelled) -> tuple[Floats, Floats]:
    if not state.outcome.classes:
        predicted = checking.predicted_values(state, rows)
        return predicted.levels[:, None], predicted.values[:, None]
    sample = rows.sample(state.served(rows.scores, options))
    return sample.probabilities, sample.log_probabilities


def _tempered(options: CalibrationOptions, rows: Labelled) -> tuple[Floats, Floats]:
    sample = checking.tempered(rows, options)
    return sample.probabilities, sample.log_probabilities


def _sampled(what: str, rows: Scored | Sample, count: int | None) -> Notice:
    among = "" if count is None else f" of the {count:,}"
    return Notice("sampled", f"{what} measured on a sample of {counted(len(rows.y), 'row')}{among}")
