"""A fitted model's metrics and calibration, on its training rows and on those that were held out."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.calibration.calibrator import fit_calibrator, prevalence_of
from betahat_models.calibration.coverage import conformal_levels, coverage_report, t_levels
from betahat_models.calibration.repair import inner_folds, judge
from betahat_models.calibration.report import Origin, calibration_report
from betahat_models.calibration.sample import Sample
from betahat_models.dataset import gather
from betahat_models.errors import Notice
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.features.outcome import Outcome
from betahat_models.features.training import Rows, Training
from betahat_models.held_out import HeldOut
from betahat_models.metrics import classification_metrics, regression_metrics
from betahat_models.options.scoring import BinningOptions
from betahat_models.state import ModelState
from betahat_models.validation.plan import Plan
from betahat_models.validation.tuning import Tuned

_MAX_SPREAD_WIDTH = 1_000
"""A wider model does not keep its covariance, which grows with the square of the width."""


@dataclass(frozen=True)
class Assessment:
    state: ModelState
    """Whole, but for its report."""
    training: dict[str, Any]
    validation: dict[str, Any] | None
    folds: int
    repair: dict[str, Any] | None
    notices: list[Notice]


@dataclass(frozen=True)
class _Scored:
    """The rows on which a model is judged: those held out, or for want of any its training rows."""

    source: str
    rows: Integers
    scores: Floats
    y: Floats
    weights: Floats
    folds: Integers

    @property
    def row_count(self) -> int:
        """A row that counts many times has a piece in several folds."""
        return int(np.count_nonzero(np.bincount(self.rows)))


def assess(
    training: Training, spec: Spec, plan: Plan, estimate: Estimate, scores: Floats, tuned: Tuned | None
) -> Assessment:
    rows, tuned = training.rows, tuned if plan.reported else None
    which = np.arange(len(scores)) if tuned is None else plan.folds.held_out
    source = "training" if tuned is None else plan.folds.source
    held_scores, folds = scores if tuned is None else tuned.best.scores, plan.folds.of_row[which]
    cut = tuned is not None and plan.folds.pieces
    which, weights = (cut[0][which], cut[1][which]) if cut else (which, rows.weights[which])
    scored = _Scored(source, which, held_scores, rows.y[which], weights, folds)
    if estimate.scorer.design.width > _MAX_SPREAD_WIDTH:
        estimate = replace(estimate, spread=None)
    if spec.outcome.classes:
        assessment = _assess_classifier(rows, spec, plan, estimate, scores, scored)
    else:
        assessment = _assess_regression(rows, spec, estimate, scores, scored, tuned)
    if tuned is not None:
        return replace(assessment, folds=len(plan.folds.numbers))
    message = "no rows were held out, so every figure is from the training rows and flatters the model; see folds"
    return replace(assessment, notices=[Notice("not_validated", message), *assessment.notices])


def _assess_classifier(
    rows: Rows, spec: Spec, plan: Plan, estimate: Estimate, scores: Floats, scored: _Scored
) -> Assessment:
    outcome, options = spec.outcome, spec.options
    logits, prevalence = outcome.logits(scored.scores), prevalence_of(options.prevalence, outcome)
    raw = Sample.of(outcome.classes, outcome.positive, logits, scored.y, scored.weights)
    raw = replace(raw, whole_rows=scored.row_count)
    base_rates, folds = rows.weights @ rows.y / rows.weights.sum(), scored.folds
    if options.calibrate != "none":
        own = inner_folds(raw, 5, options.seed, None if plan.groups is None else plan.groups[scored.rows])
        if len(plan.folds.numbers) == 1:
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
        0,
        repair.description,
        repair.notices,
    )


def _assess_regression(
    rows: Rows, spec: Spec, estimate: Estimate, scores: Floats, scored: _Scored, tuned: Tuned | None
) -> Assessment:
    outcome, seed = spec.outcome, spec.options.seed
    errors = np.abs(scored.scores - outcome.fitted_scale(scored.y))[:, 0]
    classical = estimate.spread is not None and estimate.spread.residual_sd is not None
    if not classical:
        several = len(np.unique(scored.folds)) > 1
        levels = conformal_levels(errors, scored.weights, scored.folds if several else np.arange(len(errors)) % 5)
    elif tuned is None:
        levels = _t_levels(estimate, outcome, rows)
    else:
        pairs = zip(tuned.best.estimates, tuned.trial.held, strict=True)
        levels = np.concatenate([gather(held, partial(_t_levels, fold, outcome)) for fold, held in pairs])
    method, counted = "t" if classical else "conformal", {"row_count": scored.row_count}
    calibration = coverage_report(levels, scored.weights, method, scored.source, None, []) | counted
    held = HeldOut(scored.source, len(errors), scored.weights, errors[:, None], levels[:, None]).sampled(seed)
    return Assessment(
        ModelState(outcome, estimate.scorer, held, {}, calibration, spread=estimate.spread),
        regression_metrics(outcome, rows.y, scores, rows.weights),
        None if tuned is None else regression_metrics(outcome, scored.y, scored.scores, scored.weights) | counted,
        0,
        None,
        [],
    )


def _t_levels(estimate: Estimate, outcome: Outcome, rows: Rows) -> Floats:
    if estimate.spread is None:  # A fold with no rows to spare has intervals that hold everything.
        return np.zeros(len(rows.y))
    return t_levels(estimate.scorer, estimate.spread, rows.features, outcome.fitted_scale(rows.y))
