"""Measuring a model: its metrics on labelled rows, and its calibration on those or on its held-out ones."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any

import numpy as np

from betahat_models.calibration.report import HEADLINE, calibration_report
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.verdict import Origin
from betahat_models.core.documents import finished
from betahat_models.core.errors import LimitError, Notice, listed, quote
from betahat_models.core.limits import Limits
from betahat_models.core.weights import Weighting
from betahat_models.evaluation.coverage import Predicted, coverage_report, interval_report, t_levels
from betahat_models.evaluation.labelled import Labelled, by_model, by_outputs
from betahat_models.evaluation.metrics import classification_metrics, regression_metrics
from betahat_models.model.answers import faults
from betahat_models.model.state import ModelState
from betahat_models.options import CalibrationOptions, EvaluateOptions
from betahat_models.options.base import conflict
from betahat_models.options.scoring import AdjustOptions, BinningOptions, StoredCalibrationOptions
from betahat_models.schema.columns import read_groups
from betahat_models.schema.external_predictions import ExternalPredictions
from betahat_models.schema.outcome import match_class
from betahat_models.tables import Cell, Table, cell_text

Reporter = Callable[[int | None, list[Notice]], dict[str, Any]]
"""Reports on the rows of one group, or on all."""


def evaluate(
    state: ModelState, table: Table, outputs: ExternalPredictions | None, y: Any, options: EvaluateOptions
) -> dict[str, Any]:
    check_for_evaluation(state, options)
    rows = by_model(state, table, outputs, y, options)
    if not state.outcome.classes:
        metrics = regression_metrics(state.outcome, rows.y, rows.scores, rows.weights)
        return regression_evaluation(metrics, rows.weighting, rows.notices)
    sample = rows.sample(state.served(rows.scores, options))
    return classifier_evaluation(state, sample, options, rows.weighting, rows.notices)


def check_for_evaluation(state: ModelState, options: EvaluateOptions) -> None:
    state.is_changed_by(options)
    state.cutoff(options)
    state.outcome.confirm_positive(options.positive_class)


def regression_evaluation(metrics: dict[str, Any], weighting: Weighting, notices: list[Notice]) -> dict[str, Any]:
    return finished({"classes": None, "weight_kind": weighting.kind, **metrics, "calibration": None}, notices)


def classifier_evaluation(
    state: ModelState, sample: Sample, options: EvaluateOptions, weighting: Weighting, notices: list[Notice]
) -> dict[str, Any]:
    calibration = calibration_report(sample, BinningOptions(), origin_of(state, options, "request", weighting, notices))
    threshold = state.cutoff(options)
    report = {"classes": state.outcome.classes, "threshold": threshold, "weight_kind": weighting.kind}
    report |= classification_metrics(sample, threshold)
    return finished(
        report | {"calibration": {name: calibration[name] for name in HEADLINE}}, notices + faults(calibration)
    )


def stored_calibration(state: ModelState, options: StoredCalibrationOptions, limits: Limits) -> dict[str, Any]:
    """The report made with the model or, for other options, one from the held-out predictions that it kept."""
    check_bins(options, len(state.outcome.classes), 1, limits)
    usual = BinningOptions(kind=options.kind if options.kind == state.calibration["kind"] else None)
    same = all(getattr(options, field.name) == getattr(usual, field.name) for field in fields(usual))
    if not state.is_changed_by(options) and same:
        return state.calibration
    held, notices, whole = state.held_out, [], {"row_count": state.calibration["row_count"]}
    if len(held.y) < held.row_count:
        message = (
            f"these options are measured on the {len(held.y):,} of {held.row_count:,} held-out rows that were kept"
        )
        notices, whole = [Notice("sampled", message)], {}
    stored = [Notice(entry["code"], entry["message"]) for entry in state.calibration["warnings"]]
    origin = origin_of(state, options, held.source, held.weighting, stored)
    if state.outcome.classes:
        return calibration_report(state.held_out_sample(options), options, origin, notices) | whole
    # The predictions are not kept, so what is wrong with them is as the stored report found it.
    fault = next((notice for notice in stored if notice.code in ("biased_mean", "no_skill")), None)
    return (
        interval_report(held.scores[:, 0], held.weights, held.draws, fault, origin, options.coverage, notices) | whole
    )


def model_calibration(
    state: ModelState,
    table: Table,
    outputs: ExternalPredictions | None,
    y: Any,
    options: CalibrationOptions,
    limits: Limits,
) -> dict[str, Any]:
    check_for_model(state, outputs, options)
    rows = by_model(state, table, outputs, y, options)
    origin = origin_of(state, options, "request", rows.weighting, rows.notices)
    if state.outcome.classes:
        return _of_sample(rows.sample(state.served(rows.scores, options)), table, rows, origin, options, limits)
    predicted, (places, groups) = predicted_values(state, rows), _groups(table, rows, options)

    def report(group: int | None, notices: list[Notice]) -> dict[str, Any]:
        some = slice(None) if group is None else places == group
        return coverage_report(state.outcome.family, predicted.take(some), origin, options.coverage, notices)

    return with_subgroups(report, groups, 0, rows.notices, options, limits)


def check_for_model(state: ModelState, outputs: ExternalPredictions | None, options: CalibrationOptions) -> None:
    """A stored model has settled which class each column is of, and a call cannot say otherwise."""
    state.is_changed_by(options)
    classes, positive = state.outcome.classes, state.outcome.positive
    order = state.input_classes or classes
    if options.classes is not None and list(map(cell_text, options.classes)) != list(map(cell_text, order)):
        raise conflict(f"this model's columns are of the classes {listed(order)}, in that order; leave out classes")
    flat = state.scorer is None and (outputs is None or outputs.values.shape[1] == 1)
    given = options.positive_class
    if flat and positive is not None and given is not None and match_class(classes, given) != positive:
        raise conflict(f"this calibrator takes the probabilities of {quote(classes[positive])}; see positive_class")


def outputs_calibration(
    outputs: ExternalPredictions, y: Any, options: CalibrationOptions, limits: Limits
) -> dict[str, Any]:
    check_for_outputs(options)
    rows = by_outputs(outputs, y, options, limits)
    return _of_sample(
        tempered(rows, options), outputs.table, rows, Origin("request", "none", rows.weighting.kind), options, limits
    )


def check_for_outputs(options: CalibrationOptions) -> None:
    if options.prevalence is not None:
        raise conflict("prevalence corrects a stored model; POST /calibrators stores one for these probabilities")


def tempered(rows: Labelled, options: CalibrationOptions) -> Sample:
    return rows.sample(rows.scores if options.temperature in (None, 1) else rows.scores / options.temperature)


def origin_of(
    state: ModelState, options: AdjustOptions, source: str, weighting: Weighting, notices: Iterable[Notice]
) -> Origin:
    is_bypassed = state.outcome.classes and not options.calibrated
    trained = any(notice.code == "training_rows" for notice in notices)
    return Origin(source, "none" if is_bypassed else state.calibration["method"], weighting.kind, trained)


def predicted_values(state: ModelState, rows: Labelled) -> Predicted:
    assert state.scorer is not None and rows.features is not None
    y = state.outcome.fitted_scale(rows.y)
    if state.spread is not None and state.calibration["method"] == "t":
        levels = t_levels(state.scorer, state.spread, rows.features, y)
    else:
        levels = state.held_out.errors.levels(np.abs(state.outcome.family.residuals(rows.y, rows.scores))[:, 0])
    values = state.outcome.natural_scale(rows.scores)[:, 0]
    return Predicted(levels, values, rows.y[:, 0], rows.weights, rows.weighting.draws(rows.weights))


def _of_sample(
    sample: Sample, table: Table, rows: Labelled, origin: Origin, options: CalibrationOptions, limits: Limits
) -> dict[str, Any]:
    places, groups = _groups(table, rows, options)

    def report(group: int | None, notices: list[Notice]) -> dict[str, Any]:
        return calibration_report(sample if group is None else sample.take(places == group), options, origin, notices)

    return with_subgroups(report, groups, len(sample.classes), rows.notices, options, limits)


def _groups(table: Table, rows: Labelled, options: CalibrationOptions) -> tuple[Any, dict[int, Cell | None] | None]:
    """Each row's group, and the label of each that has a row."""
    if options.by is None:
        return None, None
    labels, places = read_groups(table, options.by, "by")
    return places[rows.used], {group: labels[group] for group in np.unique(places[rows.used]).tolist()}


def with_subgroups(
    report: Reporter,
    groups: dict[int, Cell | None] | None,
    classes: int,
    notices: list[Notice],
    options: CalibrationOptions,
    limits: Limits,
) -> dict[str, Any]:
    check_bins(options, classes, 1, limits)
    if groups is None:
        return report(None, notices)
    check_groups(len(groups), limits)
    check_bins(options, classes, len(groups), limits)
    ordered = sorted(groups.items(), key=lambda pair: (pair[1] is None, isinstance(pair[1], str), pair[1]))
    subgroups = [{"group": label, **report(group, [])} for group, label in ordered]
    failed = [part["group"] for part in subgroups if any(w["code"] == "miscalibrated" for w in part["warnings"])]
    # Errors in opposite directions cancel in the whole, whose verdict may then be all that is read.
    message = f"{len(failed)} of {len(groups)} subgroups failed the check: {listed(failed)}; see their verdicts"
    return report(None, notices + [Notice("subgroup_miscalibrated", message)] * bool(failed)) | {"subgroups": subgroups}


def check_groups(count: int, limits: Limits) -> None:
    limits.check("max_subgroups", count, "by has {} groups", "use a column with fewer values")


def check_bins(options: BinningOptions, classes: int, reports: int, limits: Limits) -> None:
    """A small request can multiply bins, classes and groups into a very large answer."""
    limits.check("max_bins", options.bins, "{} bins were asked for")
    total = options.bins * (classes if options.kind == "classwise" else 1) * reports
    if total > (most := limits.max_bins * limits.max_subgroups):
        detail = f"this would list {total:,} bins, and max_bins × max_subgroups is {most:,}; use fewer bins or groups"
        raise LimitError("limit_exceeded", detail)
