"""New models from old: a calibrator fitted on fresh labels, for our own scores or for another model's."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import fit_calibrator, prevalence_of
from betahat_models.calibration.repair import compare, inner_folds, judge
from betahat_models.calibration.report import Origin, calibration_report
from betahat_models.calibration.sample import Sample
from betahat_models.documents import finished
from betahat_models.errors import DataError, Notice, OptionError, counted
from betahat_models.features.columns import read_groups
from betahat_models.held_out import HeldOut
from betahat_models.labelled import Labelled, by_model, by_outputs
from betahat_models.limits import Limits
from betahat_models.metrics import classification_metrics
from betahat_models.monitoring.change_point import outcomes_to_fit
from betahat_models.monitoring.completeness import rule_for
from betahat_models.monitoring.history import History, shown_time
from betahat_models.monitoring.records import to_logits, to_shares
from betahat_models.monitoring.summary import summarise_outputs
from betahat_models.options import RecalibrateOptions, RepairOptions
from betahat_models.options.base import conflict
from betahat_models.options.scoring import AdjustOptions, BinningOptions
from betahat_models.outputs import Outputs
from betahat_models.reporting.headline import headline, identity, miscalibration
from betahat_models.state import ModelState
from betahat_models.summaries.making import with_new_probabilities
from betahat_models.tables import Table

_OUTDATED = (
    "miscalibrated",
    "repair_did_not_help",
    "not_validated",
    "validation_reduced",
    "prevalence_dropped",
    "outcomes_used",
    "too_few_outcomes",
)
"""Warnings about probabilities that a recalibrated model no longer serves."""
_ENOUGH_OUTCOMES, _ENOUGH_EVENTS = 100, 10


def recalibrate(
    state: ModelState, table: Table | None, outputs: Outputs | None, y: Any, options: RepairOptions
) -> ModelState:
    """The same scores under a new calibrator. With no table, only the prevalence changes."""
    _check_repairable(state, options)
    if table is None:
        return _with_prevalence(state, options)
    return _recalibrated(state, table, by_model(state, table, outputs, y, options), options)


def recalibrate_on_outcomes(state: ModelState, history: History, options: RecalibrateOptions) -> ModelState:
    """Unless `since` says otherwise, outcomes from before the last clear change are left out."""
    _check_repairable(state, options)
    recent = outcomes_to_fit(state, history, whole=options.since is not None)
    message = (
        f"fitted on the {counted(len(recent), 'outcome')} of predictions made from {shown_time(recent.times[0])} "
        f"to {shown_time(recent.times[-1])}"
    )
    if earlier := len(history.labelled) - len(recent):
        message += f"; {earlier:,} earlier ones, from before a change, were left out, and since overrides that"
    count, y = len(recent), to_shares(recent.outcomes, len(state.outcome.classes))
    notices = [Notice("outcomes_used", message)]
    rarest, worth = float(y.sum(axis=0).min()), round(recent.effective_count)
    if worth < _ENOUGH_OUTCOMES or rarest < _ENOUGH_EVENTS:
        weighted = f" with the weight of {worth:,}" * (worth < count)
        message = (
            f"{counted(count, 'outcome')}{weighted}, {rarest:g} of them of the rarest class, fix a calibrator only "
            f"roughly, and it may do harm; it wants {_ENOUGH_OUTCOMES}, with {_ENOUGH_EVENTS} of each class"
        )
        if options.calibrate is None and not rule_for(state, AdjustOptions()).judge(recent, lambda _: True).findings:
            raise DataError("too_few_rows", f"{message}. They show no error, so wait for more, or give calibrate")
        notices.append(Notice("too_few_outcomes", message))
    if options.calibrate is None and options.prevalence is None:
        # Whatever the number of classes: a temperature cannot move one class's level, which is what mostly shifts.
        options = replace(options, calibrate="intercept" if worth < _ENOUGH_OUTCOMES else "platt")
    rows = Labelled(state.outcome, np.ones(count, dtype=bool), y, recent.weights, to_logits(recent.scores), notices)
    return _with_classes_checked(_recalibrated(state, Table.of(np.empty((count, 0))), rows, options))


def _with_classes_checked(state: ModelState) -> ModelState:
    """The report of three or more classes checks the likeliest alone, and the monitor checks each."""
    warnings = state.report["warnings"]
    if state.outcome.positive is not None or any(entry["code"] == "miscalibrated" for entry in warnings):
        return state
    origin = Origin(state.held_out.source, state.calibration["method"])
    checked = calibration_report(state.held_out_sample(AdjustOptions()), BinningOptions(kind="classwise"), origin)
    failed = [entry for entry in checked["warnings"] if entry["code"] == "miscalibrated"]
    return replace(state, report=state.report | {"warnings": warnings + failed})


def _check_repairable(state: ModelState, options: RepairOptions) -> None:
    if not state.outcome.classes:
        raise OptionError("not_a_classifier", "this is a linear model, which has no probabilities to repair")
    if options.classes is not None or options.positive_class is not None:
        raise conflict("a stored model keeps its classes; leave out classes and positive_class")


def _recalibrated(state: ModelState, table: Table, rows: Labelled, options: RepairOptions) -> ModelState:
    before = rows.sample(state.served(rows.scores, AdjustOptions()))
    if state.calibrator is not None and state.calibrator.prevalence is not None and options.prevalence is None:
        message = (
            "the earlier version was corrected for a prevalence, and this one follows the shares of the classes "
            "in these rows; give prevalence again if they were sampled by class"
        )
        rows.notices.append(Notice("prevalence_dropped", message))
    return _repaired(state, table, rows, before, options)


def new_calibrator(outputs: Outputs, y: Any, options: RepairOptions, limits: Limits) -> ModelState:
    rows = by_outputs(outputs, y, options, limits)
    if options.positive_class is not None and rows.outcome.positive is None:
        raise conflict(f"positive_class is for two classes, and there are {len(rows.outcome.classes)}")
    sample, threshold = rows.sample(), None if rows.outcome.positive is None else 0.5
    held = HeldOut("request", len(rows.y), rows.weights, rows.y, rows.scores)
    rates = np.maximum(sample.base_rates, 1e-12)
    state = ModelState(rows.outcome, None, held, {}, {}, None, rates, threshold)
    report = {
        **identity(state),
        "row_count": len(rows.y),
        **{name: [] for name in ("features", "splines", "coefficients", "warnings")},
        **dict.fromkeys(("loss", "penalty", "l1_ratio", "firth", "reference_class", "network", "fit")),
        "metrics": {"training": None},
        "repair": {"input_classes": rows.input_classes},
    }
    state = _repaired(replace(state, report=report), outputs.table, rows, sample, options)
    return replace(state, baseline=summarise_outputs(state))


def _repaired(state: ModelState, table: Table, rows: Labelled, before: Sample, options: RepairOptions) -> ModelState:
    raw, prevalence = rows.sample(), prevalence_of(options.prevalence, state.outcome)
    method = options.calibrate or (
        "none" if prevalence is not None else "platt" if len(raw.classes) == 2 else "temperature"
    )
    groups = None if options.groups is None else read_groups(table, options.groups, "groups")[1][rows.used]
    folds, scores = np.zeros(len(raw.y), dtype=int), rows.scores
    if method != "none":
        own = inner_folds(raw, options.folds, options.seed, groups)
        folds, scores = np.asarray(own.of_row), scores if own.pieces is None else scores[own.pieces[0]]
        raw, before = raw.in_pieces(own.pieces), before.in_pieces(own.pieces)
    calibrator = fit_calibrator(raw, method, prevalence, state.base_rates)
    source = "request" if method == "none" else "cross_validation"
    repair = judge(raw, before, calibrator, folds, state.outcome, source)
    held = HeldOut(source, len(raw.y), raw.weights, raw.y, scores, repair.logits).sampled(options.seed)
    validation = {
        "source": source,
        "folds": int(folds.max()) + 1 if method != "none" else 0,
        "seed": options.seed,
    }
    description = repair.description
    if description is None and state.scorer is None:
        description = compare(before, repair.after, calibrator, state.outcome, source)[0]
    changes = {"validation": validation | {"penalty_path": []}, "repair": description}
    state = replace(state, calibrator=calibrator, held_out=held)
    return _reported(state, repair.after, changes, rows.notices + repair.notices, options.seed)


def _with_prevalence(state: ModelState, options: RepairOptions) -> ModelState:
    prevalence, old, held = prevalence_of(options.prevalence, state.outcome), state.calibrator, state.held_out
    if prevalence is None or old is None or options.calibrate not in (None, "none"):
        raise OptionError("missing_option", "send labelled rows to fit a calibrator on, or prevalence alone")
    before = state.held_out_sample(AdjustOptions()).reweighted(prevalence)
    logits = state.served(held.logits, AdjustOptions(prevalence=prevalence.tolist()), held.repaired)
    calibrator = replace(old, prevalence=prevalence)
    state = replace(state, calibrator=calibrator, held_out=replace(held, repaired=logits, row_count=len(logits)))
    after = state.held_out_sample(AdjustOptions())
    description, notices = compare(before, after, calibrator, state.outcome, held.source)
    if held.source == "training":
        notices.append(Notice("not_validated", "no rows were held out, so every figure is from the training rows"))
    return _reported(state, after, {"repair": description}, notices, options.seed)


def _reported(
    state: ModelState, after: Sample, changes: dict[str, Any], notices: list[Notice], seed: int
) -> ModelState:
    assert state.calibrator is not None
    origin = Origin(state.held_out.source, state.calibrator.method)
    state = replace(state, calibration=calibration_report(after, BinningOptions(seed=seed), origin))
    report = {name: value for name, value in state.report.items() if name != "warnings"} | changes
    if state.scorer is None:
        report["repair"] |= {"input_classes": state.input_classes or list(state.outcome.classes)}
    validation = None if origin.source == "training" else classification_metrics(after, state.threshold)
    report |= {"metrics": report["metrics"] | {"validation": validation}, "calibration": headline(state)}
    report = finished(report, notices + miscalibration(state))
    kept = [
        entry
        for entry in state.report["warnings"]
        if entry["code"] not in _OUTDATED and entry not in report["warnings"]
    ]
    report["warnings"] = kept + report["warnings"]
    return replace(state, report=report, summaries=with_new_probabilities(state))
