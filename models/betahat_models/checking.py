"""Measuring a model: its metrics on labelled rows, and its calibration on those or on its held-out ones."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from betahat_models.arrays import Mask
from betahat_models.calibration.coverage import coverage_report, t_levels
from betahat_models.calibration.report import HEADLINE, Origin, calibration_report
from betahat_models.documents import finished
from betahat_models.errors import LimitError, Notice, listed, quote
from betahat_models.features.columns import read_groups
from betahat_models.features.outcome import match_class
from betahat_models.labelled import Labelled, by_model, by_outputs
from betahat_models.limits import Limits
from betahat_models.metrics import classification_metrics, regression_metrics
from betahat_models.options import CalibrationOptions, EvaluateOptions
from betahat_models.options.base import conflict
from betahat_models.options.scoring import AdjustOptions, BinningOptions, StoredCalibrationOptions
from betahat_models.outputs import Outputs
from betahat_models.state import ModelState
from betahat_models.tables import Table, cell_text

_Reporter = Callable[[Mask | None, list[Notice]], dict[str, Any]]
"""Reports on some of the rows, or on all."""


def evaluate(
    state: ModelState, table: Table, outputs: Outputs | None, y: Any, options: EvaluateOptions
) -> dict[str, Any]:
    state.is_changed_by(options)
    threshold = state.cutoff(options)
    rows = by_model(state, table, outputs, y, options)
    if not state.outcome.classes:
        metrics = regression_metrics(state.outcome, rows.y, rows.scores, rows.weights)
        return finished({"classes": None, **metrics, "calibration": None}, rows.notices)
    sample = rows.sample(state.served(rows.scores, options))
    calibration = calibration_report(sample, BinningOptions(), _origin(state, options, "request"))
    failed = [Notice(**entry) for entry in calibration["warnings"] if entry["code"] == "miscalibrated"]
    report = {
        "classes": state.outcome.classes,
        "threshold": threshold,
        **classification_metrics(sample, threshold),
    }
    return finished(report | {"calibration": {name: calibration[name] for name in HEADLINE}}, rows.notices + failed)


def stored_calibration(state: ModelState, options: StoredCalibrationOptions, limits: Limits) -> dict[str, Any]:
    """The report made with the model or, for other options, one from the held-out predictions that it kept."""
    _check_bins(options, len(state.outcome.classes), 1, limits)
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
    if not state.outcome.classes:
        method = state.calibration["method"]
        return coverage_report(held.scores[:, 0], held.weights, method, held.source, options.coverage, notices) | whole
    return (
        calibration_report(state.held_out_sample(options), options, _origin(state, options, held.source), notices)
        | whole
    )


def model_calibration(
    state: ModelState,
    table: Table,
    outputs: Outputs | None,
    y: Any,
    options: CalibrationOptions,
    limits: Limits,
) -> dict[str, Any]:
    state.is_changed_by(options)
    _check_columns_are_the_models(state, outputs, options)
    rows = by_model(state, table, outputs, y, options)
    if not state.outcome.classes:
        return _by_group(_coverage_reporter(state, rows, options), table, rows, options, limits)
    reporter = _reporter(rows, state.served(rows.scores, options), options, _origin(state, options, "request"))
    return _by_group(reporter, table, rows, options, limits)


def _check_columns_are_the_models(state: ModelState, outputs: Outputs | None, options: CalibrationOptions) -> None:
    """A stored model has settled which class each column is of, and a call cannot say otherwise."""
    classes, positive = state.outcome.classes, state.outcome.positive
    order = state.input_classes or classes
    if options.classes is not None and list(map(cell_text, options.classes)) != list(map(cell_text, order)):
        raise conflict(f"this model's columns are of the classes {listed(order)}, in that order; leave out classes")
    flat = state.scorer is None and (outputs is None or outputs.values.shape[1] == 1)
    given = options.positive_class
    if flat and positive is not None and given is not None and match_class(classes, given) != positive:
        raise conflict(f"this calibrator takes the probabilities of {quote(classes[positive])}; see positive_class")


def outputs_calibration(outputs: Outputs, y: Any, options: CalibrationOptions, limits: Limits) -> dict[str, Any]:
    if options.prevalence is not None:
        raise conflict("prevalence corrects a stored model; POST /calibrators stores one for these probabilities")
    rows = by_outputs(outputs, y, options, limits)
    logits = rows.scores if options.temperature in (None, 1) else rows.scores / options.temperature
    return _by_group(_reporter(rows, logits, options, Origin("request")), outputs.table, rows, options, limits)


def _origin(state: ModelState, options: AdjustOptions, source: str) -> Origin:
    return Origin(source, state.calibration["method"] if options.calibrated else "none")


def _reporter(rows: Labelled, logits: Any, options: BinningOptions, origin: Origin) -> _Reporter:
    sample = rows.sample(logits)
    return lambda some, notices: calibration_report(
        sample if some is None else sample.take(some), options, origin, notices
    )


def _coverage_reporter(state: ModelState, rows: Labelled, options: BinningOptions) -> _Reporter:
    assert state.scorer is not None and rows.features is not None
    y, method = state.outcome.fitted_scale(rows.y), state.calibration["method"]
    if state.spread is not None and method == "t":
        levels = t_levels(state.scorer, state.spread, rows.features, y)
    else:
        levels = state.held_out.errors.levels(np.abs(rows.scores - y)[:, 0])

    def report(some: Mask | None, notices: list[Notice]) -> dict[str, Any]:
        part = slice(None) if some is None else some
        return coverage_report(levels[part], rows.weights[part], method, "request", options.coverage, notices)

    return report


def _by_group(
    report: _Reporter, table: Table, rows: Labelled, options: CalibrationOptions, limits: Limits
) -> dict[str, Any]:
    _check_bins(options, len(rows.outcome.classes), 1, limits)
    if options.by is None:
        return report(None, rows.notices)
    labels, groups = read_groups(table, options.by, "by")
    groups = groups[rows.used]
    present = sorted(
        np.unique(groups).tolist(), key=lambda g: (labels[g] is None, isinstance(labels[g], str), labels[g])
    )
    limits.check("max_subgroups", len(present), "by has {} groups", "use a column with fewer values")
    _check_bins(options, len(rows.outcome.classes), len(present), limits)
    subgroups = [{"group": labels[group], **report(groups == group, [])} for group in present]
    failed = [part["group"] for part in subgroups if any(w["code"] == "miscalibrated" for w in part["warnings"])]
    # Errors in opposite directions cancel in the whole, whose verdict may then be all that is read.
    message = f"{len(failed)} of {len(present)} subgroups failed the check: {listed(failed)}; see their verdicts"
    notices = rows.notices + [Notice("subgroup_miscalibrated", message)] * bool(failed)
    return report(None, notices) | {"subgroups": subgroups}


def _check_bins(options: BinningOptions, classes: int, reports: int, limits: Limits) -> None:
    """A small request can multiply bins, classes and groups into a very large answer."""
    limits.check("max_bins", options.bins, "{} bins were asked for")
    total = options.bins * (classes if options.kind == "classwise" else 1) * reports
    if total > (most := limits.max_bins * limits.max_subgroups):
        detail = f"this would list {total:,} bins, and max_bins × max_subgroups is {most:,}; use fewer bins or groups"
        raise LimitError("limit_exceeded", detail)
