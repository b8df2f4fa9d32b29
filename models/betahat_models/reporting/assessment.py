"""A fitted model's metrics and calibration, on its training rows and on those that were held out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.arrays import Floats, take_rows
from betahat_models.calibration.calibrator import fit_calibrator, prevalence_of
from betahat_models.calibration.coverage import conformal_levels, coverage_report
from betahat_models.calibration.repair import inner_folds, judge
from betahat_models.calibration.report import Origin, calibration_report
from betahat_models.calibration.sample import Sample
from betahat_models.errors import Notice
from betahat_models.estimation.intervals import two_sided
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.features.training import Rows
from betahat_models.held_out import HeldOut
from betahat_models.metrics import classification_metrics, regression_metrics
from betahat_models.options.scoring import BinningOptions
from betahat_models.reporting.evidence import MAX_SPREAD_WIDTH, Evidence, Judged
from betahat_models.state import ModelState


@dataclass(frozen=True)
class Assessment:
    state: ModelState
    """Whole, but for its report."""
    training: dict[str, Any]
    validation: dict[str, Any] | None
    repair: dict[str, Any] | None
    notices: list[Notice]


def assess(evidence: Evidence) -> Assessment:
    estimate = evidence.estimate
    if estimate.scorer.design.width > MAX_SPREAD_WIDTH:
        estimate = replace(estimate, spread=None)
    assess_family = _assess_classifier if evidence.spec.outcome.classes else _assess_regression
    assessment = assess_family(evidence.rows, evidence.spec, estimate, evidence.scores, evidence.judged)
    if evidence.judged.fold_count:
        return assessment
    message = "no rows were held out, so every figure is from the training rows and flatters the model; see folds"
    return replace(assessment, notices=[Notice("not_validated", message), *assessment.notices])


def _assess_classifier(rows: Rows, spec: Spec, estimate: Estimate, scores: Floats, scored: Judged) -> Assessment:
    outcome, options = spec.outcome, spec.options
    logits, prevalence = outcome.logits(scored.scores), prevalence_of(options.prevalence, outcome)
    raw = Sample.of(outcome.classes, outcome.positive, logits, take_rows(rows.y, scored.rows), scored.weights)
    raw = replace(raw, whole_rows=scored.row_count)
    base_rates, folds = rows.weights @ rows.y / rows.weights.sum(), scored.folds
    if options.calibrate != "none":
        own = inner_folds(raw, 5, options.seed, None if scored.groups is None else scored.groups[scored.rows])
        if scored.fold_count == 1:
            folds, raw = own.of_row, raw.in_pieces(own.pieces)
            logits = logits if own.pieces is None else logits[own.pieces[0]]
    calibrator = fit_calibrator(raw, options.calibrate, prevalence, base_rates)
    repair = judge(raw, raw, calibrator, folds, outcome, scored.source)
    calibration = calibration_report(
        repair.after, BinningOptions(seed=options.seed), Origin(scored.source, calibrator.method)
    )
    threshold = None if outcome.positive is None else 0.5 if options.cutoff is None else options.cutoff
    held = HeldOut(scored.source, len(logits), raw.weights, raw.y, logits, repair.logits).sampled(options.seed)
    state = ModelState(
        outcome, estimate.scorer, held, {}, calibration, calibrator, base_rates, threshold, estimate.spread
    )
    fitted = Sample.of(
        outcome.classes, outcome.positive, calibrator.apply(outcome.logits(scores)), rows.y, rows.weights
    )
    return Assessment(
        state,
        classification_metrics(fitted if prevalence is None else fitted.reweighted(prevalence), threshold),
        None if scored.source == "training" else classification_metrics(repair.after, threshold),
        repair.description,
        repair.notices,
    )


def _assess_regression(rows: Rows, spec: Spec, estimate: Estimate, scores: Floats, scored: Judged) -> Assessment:
    outcome, seed, y = spec.outcome, spec.options.seed, take_rows(rows.y, scored.rows)
    errors, classical = np.abs(scored.scores - outcome.fitted_scale(y))[:, 0], scored.studentised is not None
    if scored.studentised is not None:
        levels = np.concatenate([1 - two_sided(*run) for run in scored.studentised])
    else:
        several = scored.folds.min() < scored.folds.max()
        levels = conformal_levels(errors, scored.weights, scored.folds if several else np.arange(len(errors)) % 5)
    method, counted = "t" if classical else "conformal", {"row_count": scored.row_count}
    calibration = coverage_report(levels, scored.weights, method, scored.source, None, []) | counted
    held = HeldOut(scored.source, len(errors), scored.weights, errors[:, None], levels[:, None]).sampled(seed)
    return Assessment(
        ModelState(outcome, estimate.scorer, held, {}, calibration, spread=estimate.spread),
        regression_metrics(outcome, rows.y, scores, rows.weights),
        regression_metrics(outcome, y, scored.scores, scored.weights) | counted if scored.fold_count else None,
        None,
        [],
    )
