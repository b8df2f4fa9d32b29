"""A fitted model's metrics and calibration, on its training rows and on those that were held out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import fit_calibrator, prevalence_of
from betahat_models.calibration.conformal import conformal_levels
from betahat_models.calibration.report import calibration_report
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.verdict import Origin
from betahat_models.core.errors import Notice
from betahat_models.core.intervals import two_sided
from betahat_models.evaluation.coverage import Predicted, coverage_report
from betahat_models.evaluation.metrics import classification_metrics, error_metrics
from betahat_models.fitting.repair import check_enough, inner_folds, judge
from betahat_models.fitting.report_inputs import MAX_SPREAD_WIDTH, ReportInputs
from betahat_models.fitting.spec import Estimate
from betahat_models.model.state import HeldOut, ModelState
from betahat_models.options.scoring import BinningOptions


@dataclass(frozen=True)
class Assessment:
    state: ModelState
    """Whole, but for its report."""
    training: dict[str, Any]
    validation: dict[str, Any] | None
    repair: dict[str, Any] | None
    notices: list[Notice]


def assess(inputs: ReportInputs) -> Assessment:
    """Measure a fit, fit any calibrator that was asked for, and keep a sample of the held-out predictions."""
    estimate = inputs.estimate
    if estimate.scorer.design.width > MAX_SPREAD_WIDTH:
        estimate = replace(estimate, spread=None)
    assess_kind = _assess_classifier if inputs.spec.outcome.classes else _assess_quantity
    assessment = assess_kind(inputs, estimate)
    if inputs.judged.fold_count:
        return assessment
    message = "no rows were held out, so every figure is from the training rows and flatters the model; see folds"
    return replace(assessment, notices=[Notice("not_validated", message), *assessment.notices])


def _assess_classifier(inputs: ReportInputs, estimate: Estimate) -> Assessment:
    """Measure the held-out rows and then the training rows, so that only one's probabilities are held at a time."""
    assessment = _assess_held_out(inputs, estimate)
    state, rows = assessment.state, inputs.rows
    outcome, calibrator = state.outcome, state.calibrator
    assert calibrator is not None
    if not inputs.judged.fold_count:
        return assessment
    logits = outcome.logits(inputs.scores)
    sample = Sample.of(outcome.classes, outcome.positive, logits, rows.y, rows.weights, inputs.spec.weighting)
    if inputs.is_sampled:
        sample = inputs.totals.training.standing_for(sample)[0]
    if calibrator.changes:
        sample = sample.with_logits(calibrator.apply(sample.log_probabilities))
    if calibrator.prevalence is not None:
        sample = sample.reweighted(calibrator.prevalence)
    return replace(assessment, training=classification_metrics(sample, state.threshold))


def _assess_held_out(inputs: ReportInputs, estimate: Estimate) -> Assessment:
    """Repair and measure the judged rows. Their metrics stand as `training`, which they are if none was held out."""
    scored, totals = inputs.judged, inputs.totals
    outcome, options = inputs.spec.outcome, inputs.spec.options
    logits = outcome.logits(scored.scores)
    prevalence = prevalence_of(options.prevalence, outcome)
    drawn = Sample.of(outcome.classes, outcome.positive, logits, scored.y, scored.weights, inputs.spec.weighting)
    drawn = raw = replace(drawn, whole_rows=scored.row_count)
    base_rates = inputs.class_totals / inputs.class_totals.sum()
    folds = scored.folds
    cell_folds = None
    if inputs.is_sampled:
        raw, cell_folds = totals.judged.standing_for(drawn)
    if options.calibrate != "none" and cell_folds is not None:
        check_enough(raw)
    elif options.calibrate != "none":
        inner = inner_folds(raw, 5, options.seed, scored.groups)
        if scored.fold_count == 1:
            drawn = raw = raw.in_pieces(inner.pieces)
            folds = inner.of_row
            logits = logits if inner.pieces is None else logits[inner.pieces[0]]
    raw = raw.with_design_effect(scored.weighting.design_effect)
    calibrator = fit_calibrator(raw, options.calibrate, prevalence, base_rates)
    repair = judge(raw, raw, calibrator, folds if cell_folds is None else cell_folds, outcome, scored.source)
    calibration = calibration_report(
        repair.after, BinningOptions(seed=options.seed), Origin(scored.source, calibrator.method, scored.weighting.kind)
    )
    threshold = None if outcome.positive is None else 0.5 if options.cutoff is None else options.cutoff
    metrics = classification_metrics(repair.after, threshold)
    repaired = repair.logits if cell_folds is None or repair.logits is None else calibrator.apply(logits)
    count = totals.judged_count if inputs.is_sampled else len(logits)
    held = HeldOut(scored.source, count, drawn.weights, scored.weighting, drawn.y, logits, repaired).sampled(
        options.seed
    )
    state = ModelState(
        outcome,
        estimate.scorer,
        calibrator,
        base_rates,
        threshold,
        estimate.spread,
        held_out=held,
        report={},
        calibration=calibration,
    )
    return Assessment(state, metrics, metrics if scored.fold_count else None, repair.description, repair.notices)


def _assess_quantity(inputs: ReportInputs, estimate: Estimate) -> Assessment:
    scored = inputs.judged
    totals = inputs.totals
    outcome = inputs.spec.outcome
    errors = np.abs(outcome.family.residuals(scored.y, scored.scores))[:, 0]
    draws = scored.weighting.draws(scored.weights)
    if scored.studentised is not None:
        levels = np.concatenate([1 - two_sided(*run) for run in scored.studentised])
    else:
        several = scored.folds.min() < scored.folds.max()
        levels = conformal_levels(
            errors, scored.weights, draws, scored.folds if several else np.arange(len(errors)) % 5
        )
    origin = Origin(scored.source, "conformal" if scored.studentised is None else "t", scored.weighting.kind)
    predicted = Predicted(levels, outcome.family.mean(scored.scores)[:, 0], scored.y[:, 0], scored.weights, draws)
    calibration = coverage_report(outcome.family, predicted, origin, None, []) | {"row_count": scored.row_count}
    held = HeldOut(scored.source, len(errors), scored.weights, scored.weighting, errors[:, None], levels[:, None])
    training, validation = (error_metrics(outcome, sums) for sums in (totals.training, totals.judged))
    state = ModelState(
        outcome,
        estimate.scorer,
        spread=estimate.spread,
        held_out=held.sampled(inputs.spec.options.seed),
        report={},
        calibration=calibration,
    )
    return Assessment(state, training, validation if scored.fold_count else None, None, [])
