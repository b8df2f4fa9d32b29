"""A fitted model's metrics and calibration, on its training rows and on those that were held out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import fit_calibrator, prevalence_of
from betahat_models.calibration.report import calibration_report
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.verdict import Origin
from betahat_models.core.errors import Notice
from betahat_models.core.intervals import two_sided
from betahat_models.evaluation.coverage import Predicted, conformal_levels, coverage_report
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


def assess(evidence: ReportInputs) -> Assessment:
    estimate = evidence.estimate
    if estimate.scorer.design.width > MAX_SPREAD_WIDTH:
        estimate = replace(estimate, spread=None)
    assess_family = _assess_classifier if evidence.spec.outcome.classes else _assess_regression
    assessment = assess_family(evidence, estimate)
    if evidence.judged.fold_count:
        return assessment
    message = "no rows were held out, so every figure is from the training rows and flatters the model; see folds"
    return replace(assessment, notices=[Notice("not_validated", message), *assessment.notices])


def _assess_classifier(evidence: ReportInputs, estimate: Estimate) -> Assessment:
    rows, scored, totals = evidence.rows, evidence.judged, evidence.totals
    outcome, options = evidence.spec.outcome, evidence.spec.options
    logits, prevalence = outcome.logits(scored.scores), prevalence_of(options.prevalence, outcome)
    drawn = Sample.of(outcome.classes, outcome.positive, logits, scored.y, scored.weights, evidence.spec.weighting)
    drawn = raw = replace(drawn, whole_rows=scored.row_count)
    fitted = Sample.of(
        outcome.classes,
        outcome.positive,
        outcome.logits(evidence.scores),
        rows.y,
        rows.weights,
        evidence.spec.weighting,
    )
    base_rates, folds, of_cells = evidence.class_totals / evidence.class_totals.sum(), scored.folds, None
    if evidence.is_sampled:
        (raw, of_cells), fitted = totals.judged.standing_for(drawn), totals.training.standing_for(fitted)[0]
    if options.calibrate != "none" and of_cells is not None:
        check_enough(raw)
    elif options.calibrate != "none":
        own = inner_folds(raw, 5, options.seed, scored.groups)
        if scored.fold_count == 1:
            drawn = raw = raw.in_pieces(own.pieces)
            folds, logits = own.of_row, logits if own.pieces is None else logits[own.pieces[0]]
    raw = raw.with_design_effect(scored.weighting.design_effect)
    calibrator = fit_calibrator(raw, options.calibrate, prevalence, base_rates)
    repair = judge(raw, raw, calibrator, folds if of_cells is None else of_cells, outcome, scored.source)
    calibration = calibration_report(
        repair.after, BinningOptions(seed=options.seed), Origin(scored.source, calibrator.method, scored.weighting.kind)
    )
    threshold = None if outcome.positive is None else 0.5 if options.cutoff is None else options.cutoff
    repaired = repair.logits if of_cells is None or repair.logits is None else calibrator.apply(logits)
    count = totals.judged_count if evidence.is_sampled else len(logits)
    held = HeldOut(scored.source, count, drawn.weights, scored.weighting, drawn.y, logits, repaired).sampled(
        options.seed
    )
    state = ModelState(
        outcome, estimate.scorer, held, {}, calibration, calibrator, base_rates, threshold, estimate.spread
    )
    if calibrator.changes:
        fitted = fitted.with_logits(calibrator.apply(fitted.log_probabilities))
    return Assessment(
        state,
        classification_metrics(fitted if prevalence is None else fitted.reweighted(prevalence), threshold),
        None if scored.source == "training" else classification_metrics(repair.after, threshold),
        repair.description,
        repair.notices,
    )


def _assess_regression(evidence: ReportInputs, estimate: Estimate) -> Assessment:
    scored, totals, outcome = evidence.judged, evidence.totals, evidence.spec.outcome
    errors = np.abs(outcome.family.residuals(scored.y, scored.scores))[:, 0]
    classical = scored.studentised is not None
    draws = scored.weighting.draws(scored.weights)
    if scored.studentised is not None:
        levels = np.concatenate([1 - two_sided(*run) for run in scored.studentised])
    else:
        several = scored.folds.min() < scored.folds.max()
        levels = conformal_levels(
            errors, scored.weights, draws, scored.folds if several else np.arange(len(errors)) % 5
        )
    method, counted = "t" if classical else "conformal", {"row_count": scored.row_count}
    predicted = Predicted(levels, outcome.natural_scale(scored.scores)[:, 0], scored.y[:, 0], scored.weights, draws)
    calibration = (
        coverage_report(outcome.family, predicted, Origin(scored.source, method, scored.weighting.kind), None, [])
        | counted
    )
    held = HeldOut(scored.source, len(errors), scored.weights, scored.weighting, errors[:, None], levels[:, None])
    training, validation = (error_metrics(outcome, sums) for sums in (totals.training, totals.judged))
    state = ModelState(
        outcome, estimate.scorer, held.sampled(evidence.spec.options.seed), {}, calibration, spread=estimate.spread
    )
    return Assessment(state, training, validation if scored.fold_count else None, None, [])
