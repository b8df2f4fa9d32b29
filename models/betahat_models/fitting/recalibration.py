"""New models from old: a calibrator fitted on fresh labels, for our own scores or for another model's."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from betahat_models.calibration.calibrator import check_repairable, fit_calibrator, prevalence_of
from betahat_models.calibration.report import Origin, calibration_report
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.seen import clustered
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import MemoryDataset
from betahat_models.core.declared import conflict
from betahat_models.core.documents import finished
from betahat_models.core.errors import DataError, Limits, Notice, OptionError, counted
from betahat_models.evaluation.labelled import Labelled, by_model, by_outputs, labelled_table
from betahat_models.evaluation.metrics import classification_metrics
from betahat_models.families.losses import log_softmax
from betahat_models.fitting.assessment import compare, inner_folds, judge
from betahat_models.fitting.directions import check_repair
from betahat_models.fitting.local_rows import validated_quantity, with_local_rows
from betahat_models.fitting.report import outcome_fields, validation_entry, with_served_intercepts
from betahat_models.fitting.screening import with_copies_grouped
from betahat_models.model.answers import faults, headline, identity
from betahat_models.model.baseline import Fingerprint
from betahat_models.model.predictor import HeldOut, ModelState, Predictor
from betahat_models.monitoring.completeness import outcomes_to_fit, rule_for
from betahat_models.monitoring.drift import summarise_outputs
from betahat_models.monitoring.history import History, shown_time
from betahat_models.monitoring.records import to_logits, to_true_values
from betahat_models.options import AdjustOptions, BinningOptions, Method, RecalibrateOptions, RepairOptions
from betahat_models.plot_data.building import with_new_probabilities
from betahat_models.rows.source import RowSource
from betahat_models.rows.training import Rows
from betahat_models.schema.columns import group_keys
from betahat_models.schema.external_predictions import ExternalPredictions
from betahat_models.tables import Table

_OUTDATED = (
    "miscalibrated",
    "biased_mean",
    "short_follow_up",
    "training_rows",
    "held_out_used",
    "repair_did_not_help",
    "not_validated",
    "validation_reduced",
    "prevalence_dropped",
    "prevalence_kept",
    "outcomes_used",
    "too_few_outcomes",
)
"""Warnings about probabilities that a recalibrated model no longer serves."""
_ENOUGH_OUTCOMES, _ENOUGH_EVENTS = 100, 10
_LEAST_RATE = 1e-12


def recalibrate(
    state: ModelState, table: Table | None, outputs: ExternalPredictions | None, y: Any, options: RepairOptions
) -> ModelState:
    """Put a new calibrator on a model's scores. With no table, only the prevalence changes."""
    state = _repairable(state, options)
    if table is None:
        return _with_prevalence(state, options)
    # The new calibrator replaces the old, so only rows that fitted the scores flatter it.
    state = replace(state, fingerprints=state.fingerprints[: state.was_fitted_here])
    source = RowSource.of(table)
    rows = labelled_table(source, by_model(state, source, outputs, y, options), options)
    if state.is_imported:
        return with_local_rows(_validated(_with_true_columns(state, options), rows, rows.offset, options), rows)
    options = _keeping_prevalence(state, rows, options)
    is_overfitted = any(entry["code"] == "overfitting" for entry in state.report["warnings"])
    if is_overfitted and any(notice.code == "training_rows" for notice in rows.notices):
        return _recalibrated(state, _held_out_rows(state), replace(options, groups=None))
    return _with_fingerprint(_recalibrated(state, rows, options), rows)


def _source(options: RepairOptions) -> str:
    """Say where the labelled rows came from."""
    return options.source if isinstance(options, RecalibrateOptions) else "request"


def _with_true_columns(state: ModelState, options: RepairOptions) -> ModelState:
    """Keep the names of the columns of true values that an equation did not give, so that later calls need not."""
    outcome = state.outcome
    event = options.event if isinstance(options.event, str) else None
    outcome = replace(outcome, name=outcome.name or options.target, paired=outcome.paired or event)
    named = {"target": outcome.name} | ({} if state.scorer is None else outcome_fields(outcome))
    return replace(state, outcome=outcome, report=state.report | named)


def _validated(state: ModelState, rows: Labelled, offset: Floats | None, options: RepairOptions) -> ModelState:
    """Measure an imported model, with a new calibrator or as it came."""
    if state.calibrator is None:
        return validated_quantity(state, rows, offset, _source(options), options.seed)
    if state.base_rates is None:  # If it is calibrated, the classes are as common as it predicts.
        shares = np.average(np.exp(log_softmax(rows.scores)), axis=0, weights=rows.weights)
        state = replace(state, base_rates=np.maximum(shares, _LEAST_RATE))
    if state.evidence is None and options.calibrate == "none" and options.prevalence is None:
        return _as_it_is(state, rows, options)
    if rows.features is None and state.scorer is not None:
        return _recalibrated(state, rows, options)
    return _with_fingerprint(_recalibrated(state, rows, _keeping_prevalence(state, rows, options)), rows)


def _as_it_is(state: ModelState, rows: Labelled, options: RepairOptions) -> ModelState:
    """Measure a classifier with any calibrator that its equation has, which these rows did not fit."""
    assert state.calibrator is not None
    weighting = clustered(state.outcome, rows.weighting, rows.sample(), _groups(rows, options))
    repaired = state.calibrator.apply(rows.scores) if state.calibrator.changes else None
    source = _source(options)
    held = HeldOut(source, len(rows.y), rows.weights, weighting, rows.y, rows.scores, repaired)
    seen = state.with_held_out(held).held_out_sample(AdjustOptions())
    changes = {"validation": validation_entry(source, 0, options.seed, None, {})}
    return _reported(state.with_held_out(held.sampled(options.seed)), seen, changes, rows.notices, options.seed)


def _held_out_rows(state: ModelState) -> Labelled:
    """Replace an overfitted model's training rows, from which a calibrator would learn to be surer still."""
    held = state.held_out
    message = (
        "the rows that were sent trained the model, which fits them far better than new ones, so the repair was "
        "fitted on its held-out predictions instead"
    )
    return _labelled(state, held, held.y, held.logits, [Notice("held_out_used", message)])


def _labelled(state: ModelState, kept: Any, y: Floats, logits: Floats, notices: list[Notice]) -> Labelled:
    """Make labelled rows, with no features, of predictions that were `kept` with their weights."""
    table = Table.of(np.empty((len(y), 0)))
    return Labelled(table, state.outcome, np.ones(len(y), bool), y, kept.weights, logits, notices, kept.weighting)


def _keeping_prevalence(state: ModelState, rows: Labelled, options: RepairOptions) -> RepairOptions:
    """Add the model's prevalence to the options, where these rows look sampled by class as its own were."""
    assert state.calibrator is not None
    if (prevalence := state.calibrator.prevalence) is None or options.prevalence is not None:
        return options
    sample = rows.sample()
    sampled = state.calibrator.base_rates
    if sample.base_rates @ np.log(sampled / prevalence) <= 0:
        return options
    if np.any(
        np.abs(sample.base_rates - sampled)
        > 3 * np.sqrt(sampled * (1 - sampled) / sample.effective_rows) + 0.1 * sampled
    ):
        shares = ",".join(f"{share:.3g}" for share in sample.base_rates)
        raise OptionError(
            "missing_option",
            "the shares of the classes in these rows are far from the prevalence that this version was corrected for; "
            f"give calibrate and the true prevalence, which is {shares} unless the rows were sampled by class",
        )
    message = (
        "the classes have the shares in these rows that they had in the earlier sample, so its prevalence is kept; "
        "give their own shares as prevalence if they are now the true ones"
    )
    rows.notices.append(Notice("prevalence_kept", message))
    return replace(options, calibrate=_method(options, rows), prevalence=prevalence.tolist())


def _method(options: RepairOptions, rows: Labelled) -> Literal["none"] | Method:
    usual: Method = "platt" if len(rows.outcome.classes) == 2 else "temperature"
    return options.calibrate or ("none" if options.prevalence is not None else usual)


def _with_fingerprint(state: ModelState, rows: Labelled) -> ModelState:
    assert state.calibrator is not None
    if state.calibrator.method == "none" or len(state.fingerprints) < state.was_fitted_here:
        return state
    are_cells = rows.weighting.kind == "counts" and rows.weights.max() > 1
    fingerprint = Fingerprint.of(MemoryDataset([(rows.keys, rows.weights)]), len(rows.y), are_cells)
    return replace(state, fingerprints=(*state.fingerprints, fingerprint))


def recalibrate_on_outcomes(state: ModelState, history: History, options: RecalibrateOptions) -> ModelState:
    """Fit a new calibrator to recorded outcomes: those since the last clear change, unless `since` is given."""
    state = _repairable(state, options)
    recent = outcomes_to_fit(state, history, whole=options.since is not None or not state.outcome.classes)
    message = (
        f"fitted on the {counted(len(recent), 'outcome')} of predictions made from {shown_time(recent.times[0])} "
        f"to {shown_time(recent.times[-1])}"
    )
    if earlier := len(history.labelled) - len(recent):
        message += f"; {earlier:,} earlier ones, from before a change, were left out, and since overrides that"
    count = len(recent)
    if not state.outcome.classes:
        rows = _labelled(
            state, recent, recent.outcomes[:, None], recent.scores[:, :1], [Notice("outcomes_used", message)]
        )
        offset = recent.scores[:, -1:] if state.has_exposure else None
        return with_local_rows(_validated(state, rows, offset, options), rows, recent.scores)
    seen = recent.seen(state, AdjustOptions(), count)
    if seen.follow_up is not None and seen.follow_up.shortfall:
        raise DataError("too_few_rows", f"{seen.follow_up.shortfall}, so wait: the repair would be {message}")
    notices = [Notice("outcomes_used", message)]
    rarest = round((seen.draws @ seen.y).min(), 1)
    worth = round(seen.effective_rows)
    if (worth < _ENOUGH_OUTCOMES or rarest < _ENOUGH_EVENTS) and options.calibrate != "none":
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
    y, trials = to_true_values(state, recent.outcomes)
    rows = _labelled(state, recent, y, to_logits(recent.scores), notices)
    rows = replace(rows, weights=recent.weights * trials, weighting=recent.weighting_of(state))
    if state.is_imported:
        return _with_classes_checked(with_local_rows(_validated(state, rows, None, options), rows, recent.scores))
    return _with_classes_checked(_recalibrated(state, rows, options))


def _with_classes_checked(state: ModelState) -> ModelState:
    """Check each of three or more classes, as the monitor will. The report checks the likeliest alone."""
    warnings = state.report["warnings"]
    if state.outcome.positive is not None or any(entry["code"] == "miscalibrated" for entry in warnings):
        return state
    origin = Origin(state.held_out.source, state.calibration["method"])
    checked = calibration_report(state.held_out_sample(AdjustOptions()), BinningOptions(kind="classwise"), origin)
    failed = [entry for entry in checked["warnings"] if entry["code"] == "miscalibrated"]
    return replace(state, report=state.report | {"warnings": warnings + failed})


def _repairable(state: ModelState, options: RepairOptions) -> ModelState:
    """Check that a model can be repaired. Its positive class is no longer a guess if the options confirm it."""
    only_measures = state.is_imported and options.calibrate in (None, "none") and options.prevalence is None
    if not state.outcome.classes and not only_measures:
        family = state.outcome.family
        lacks = (
            "whose probabilities follow from its mean, so refit it"
            if family.counts
            else "which has no probabilities to repair"
        )
        raise OptionError("not_a_classifier", f"this is a {family.name} model, {lacks}")
    state.check_event(AdjustOptions(prevalence=options.prevalence))
    if options.classes is not None:
        raise conflict("a stored model keeps its classes; leave out classes")
    others = [entry for entry in state.report["warnings"] if entry["code"] != "positive_class_guessed"]
    outcome = replace(state.outcome, positive_guessed=len(others) < len(state.report["warnings"]))
    if options.positive_class is None:
        return replace(state, outcome=outcome)
    outcome.confirm_positive(options.positive_class)
    return replace(state, outcome=replace(outcome, positive_guessed=False), report=state.report | {"warnings": others})


def _recalibrated(state: ModelState, rows: Labelled, options: RepairOptions) -> ModelState:
    before = rows.sample(state.served(rows.scores, AdjustOptions()))
    if state.calibrator is not None and state.calibrator.prevalence is not None and options.prevalence is None:
        message = (
            "the earlier version was corrected for a prevalence, and this one follows the shares of the classes "
            "in these rows; give prevalence again if they were sampled by class"
        )
        rows.notices.append(Notice("prevalence_dropped", message))
    return _repaired(state, rows, before, options)


def new_calibrator(outputs: ExternalPredictions, y: Any, options: RepairOptions, limits: Limits) -> ModelState:
    """Make a model that only repairs the probabilities of another."""
    if options.event is not None:
        raise conflict("a calibrator has no horizon to read event by; POST /calibration measures such probabilities")
    source = RowSource.of(outputs.table)
    labeller = by_outputs(source, outputs, y, options, limits)
    rows = labelled_table(source, labeller, options)
    if options.positive_class is not None and rows.outcome.positive is None:
        raise conflict(f"positive_class is for two classes, and there are {len(rows.outcome.classes)}")
    sample = rows.sample()
    threshold = None if rows.outcome.positive is None else 0.5
    rates = np.maximum(sample.base_rates, _LEAST_RATE)
    predictor = Predictor(rows.outcome, None, None, rates, threshold, input_classes=labeller.input_classes)
    report = {
        **identity(predictor),
        "row_count": len(rows.y),
        "weight_kind": rows.weighting.reported_kind,
        **dict.fromkeys(("offset", "exposure")),
        **{name: [] for name in ("features", "splines", "coefficients", "warnings")},
        **dict.fromkeys(("loss", "penalty", "l1_ratio", "firth", "reference_class", "network", "fit")),
        "metrics": {"training": None},
        "repair": None,
    }
    state = _repaired(ModelState(**vars(predictor), report=report, evidence=None), rows, sample, options)
    return _with_fingerprint(replace(state, baseline=summarise_outputs(state)), rows)


def _repaired(state: ModelState, rows: Labelled, before: Sample, options: RepairOptions) -> ModelState:
    raw = rows.sample()
    prevalence = _prevalence(state, options)
    method = _method(options, rows)
    groups = _groups(rows, options)
    folds = np.zeros(len(raw.y), dtype=int)
    scores = rows.scores
    if method != "none":
        check_repairable(rows.seen(raw))
        inner = inner_folds(raw, rows.weighting, options.folds, options.seed, groups)
        folds = np.asarray(inner.of_row)
        scores = scores if inner.pieces is None else scores[inner.pieces[0]]
        raw = raw.in_pieces(inner.pieces)
        before = before.in_pieces(inner.pieces)
    weighting = clustered(state.outcome, rows.weighting, raw, groups)
    further = weighting.design_effect / rows.weighting.design_effect
    raw, before = (sample.with_design_effect(further) for sample in (raw, before))
    before = rows.seen(before)
    calibrator = fit_calibrator(rows.seen(raw), method, prevalence, state.base_rates)
    source = _source(options) if method == "none" else "cross_validation"
    repaired, after, description = judge(raw, before, calibrator, folds, state.outcome, weighting, source, rows.notices)
    held = HeldOut(source, len(raw.y), raw.weights, weighting, raw.y, scores, repaired).sampled(options.seed)
    validation = validation_entry(source, 0 if method == "none" else int(folds.max()) + 1, options.seed, None, {})
    if description is None and state.scorer is None:
        description = calibrator.describe(state.outcome) | compare(before, after, source, [])
    state = replace(state, calibrator=calibrator).with_held_out(held)
    check_repair(state)
    return _reported(state, after, {"validation": validation, "repair": description}, rows.notices, options.seed)


def _prevalence(state: ModelState, options: RepairOptions) -> Floats | None:
    if isinstance(options.prevalence, float):
        state.outcome.check_positive("prevalence")
    return prevalence_of(options.prevalence, state.outcome)


def _groups(rows: Labelled, options: RepairOptions) -> Integers | None:
    """Give the groups that were named, or else each row with its copies."""
    if options.groups is not None:
        return group_keys(rows.table, options.groups, "groups", is_whole=True)[rows.used]
    if rows.features is None or options.weight_kind == "counts":
        return None
    count = len(rows.y)
    whole = Rows(rows.features, rows.y, rows.weights, np.zeros(count, dtype=np.int16), np.arange(count))
    grouped = with_copies_grouped(MemoryDataset([whole]), count, whole.width, rows.notices)
    return None if grouped is None else grouped.reduce(lambda block: block.groups)


def _with_prevalence(state: ModelState, options: RepairOptions) -> ModelState:
    prevalence = _prevalence(state, options)
    old = state.calibrator
    if prevalence is None or old is None or options.calibrate not in (None, "none"):
        raise OptionError("missing_option", "send labelled rows to fit a calibrator on, or prevalence alone")
    held = state.held_out
    before = state.held_out_sample(AdjustOptions()).reweighted(prevalence)
    logits = state.served(held.logits, AdjustOptions(prevalence=prevalence.tolist()), held.repaired)
    calibrator = replace(old, prevalence=prevalence)
    state = replace(state, calibrator=calibrator).with_held_out(replace(held, repaired=logits, row_count=len(logits)))
    after = state.held_out_sample(AdjustOptions())
    notices = list[Notice]()
    description = calibrator.describe(state.outcome) | compare(before, after, held.source, notices)
    if held.source == "training":
        notices.append(Notice("not_validated", "no rows were held out, so every figure is from the training rows"))
    return _reported(state, after, {"repair": description}, notices, options.seed)


def _reported(
    state: ModelState, after: Sample, changes: dict[str, Any], notices: list[Notice], seed: int
) -> ModelState:
    assert state.calibrator is not None
    trained = [notice for notice in notices if notice.code == "training_rows"]
    origin = Origin(
        state.held_out.source, state.calibrator.method, state.held_out.weighting.reported_kind, bool(trained)
    )
    state = state.with_calibration(calibration_report(after, BinningOptions(seed=seed), origin, trained))
    report = {name: value for name, value in state.report.items() if name != "warnings"} | changes
    if state.scorer is None:
        report["repair"] |= {"input_classes": state.input_classes or list(state.outcome.classes)}
    validation = None if origin.source == "training" else classification_metrics(after, state.threshold)
    report |= {"metrics": report["metrics"] | {"validation": validation}, "calibration": headline(state)}
    report = finished(report, notices + faults(state.calibration))
    kept = [
        entry
        for entry in state.report["warnings"]
        if entry["code"] not in _OUTDATED and entry not in report["warnings"]
    ]
    report["warnings"] = kept + report["warnings"]
    return with_served_intercepts(replace(state, report=report, summaries=with_new_probabilities(state)))
