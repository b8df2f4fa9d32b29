"""A fitted model's predictions for its training rows and its held-out ones, with their metrics and any repair.

Of rows that stream, the predictions are of a sample. The sums are always of all the rows. A calibrator is fitted to
held-out predictions, and judged on rows that it has not seen.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from betahat_models.calibration.calibrator import (
    Calibrator,
    check_repairable,
    cross_fitted,
    fit_calibrator,
    prevalence_of,
)
from betahat_models.calibration.conformal import conformal_levels
from betahat_models.calibration.pooling import Grid
from betahat_models.calibration.report import Origin, brief_headline, calibration_report
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.seen import as_seen, clustered, overdispersion
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import gather, meanwhile, uniform
from betahat_models.core.errors import DataError, Notice
from betahat_models.core.statistics import Moments, Weighting, are_counts, interpolated_quantiles, two_sided
from betahat_models.evaluation.means import Predicted
from betahat_models.evaluation.metrics import (
    classification_metrics,
    coverage_report,
    error_metrics,
    error_sums,
    t_statistics,
)
from betahat_models.fitting.cross_validation import CrossValidation
from betahat_models.fitting.encoded import with_medians
from betahat_models.fitting.folds import Folds, split, split_counts
from betahat_models.fitting.spec import NEVER, Estimate, Spec
from betahat_models.model.predictor import Evidence, HeldOut, ModelState
from betahat_models.model.scorer import Scorer
from betahat_models.options import BinningOptions
from betahat_models.rows.training import Rows, Training, draw_sample
from betahat_models.schema.outcome import Outcome

T = TypeVar("T")

_FEWEST_SHARED_ROWS = 20_000
"""On fewer, threads would mostly wait for the interpreter's lock."""
_MAX_SPREAD_WIDTH = 1_000
"""A wider model does not keep its covariance, which grows with the square of the width."""
_ROWS_A_TERM = 2_500
_LEAST_ROWS = 100_000
"""Past both, the training rows' intervals are checked at the mean leverage, which is under 0.04%."""
_NORMAL_DF = 20_000
"""Past it, the first term of Fisher's expansion gives Student's distribution to 1e-9, in a tenth of the time."""
_LEAST_RATE = 1e-12
_INNER_FOLDS = 5
_MOST_POOLED_FOLDS = 10
"""Each has cells of its own, so more folds than this are judged together."""

LikelihoodSums: TypeAlias = tuple[Moments, Floats, Moments]
"""Of the deviance residuals; the sums that the family needs; and of a quantity's targets."""


@dataclass(frozen=True)
class Predictions:
    """Scores beside true values: the served model's for its training rows, or each fold's for those it held out."""

    source: str
    among: Rows
    """The training rows, or a sample of them."""
    rows: Integers
    """The index of each in `among`."""
    y: Floats
    scores: Floats
    weights: Floats
    folds: Integers
    weighting: Weighting
    totals: Any
    """Of all the rows: a regression's `ErrorSums`; or a classifier's `Pool`, which is None where all are at hand."""
    total_count: int
    fold_count: int = 0
    groups: Integers | None = None
    studentised: Sequence[tuple[Floats, float | None]] = ()
    """Of least squares: runs of errors over their standard errors, each with its degrees of freedom."""

    @property
    def row_count(self) -> int:
        """The number of distinct rows: one that counts many times has a piece in several folds."""
        return int(np.count_nonzero(np.bincount(self.rows)))

    @property
    def offset(self) -> Floats | None:
        offset = self.among.features.offset
        return None if offset is None else offset[self.rows]


@dataclass(frozen=True)
class ScoredFit:
    """All that a report is made from."""

    training: Training
    spec: Spec
    estimate: Estimate
    trained: Predictions
    judged: Predictions
    """Those by which the model is judged: the held-out ones, or for want of any `trained` again."""
    likelihood: LikelihoodSums
    observations: float
    residual_quartiles: Floats
    """Of the deviance residuals of `trained`."""

    @property
    def is_sampled(self) -> bool:
        return len(self.trained.y) < self.training.row_count

    def meanwhile(self, task: Callable[[], T]) -> Callable[[], T]:
        """Start a part of the report beside the others, and give the function that finishes it."""
        is_shared = len(self.trained.y) >= _FEWEST_SHARED_ROWS and not self.is_sampled  # A pass shares itself out.
        return meanwhile(task, self.training.blocks.threads if is_shared else 1)

    @property
    def class_totals(self) -> Floats:
        return self.likelihood[1][-len(self.spec.outcome.classes) :]


def predict_held_out(
    validation: CrossValidation, served: Estimate, among: Rows, is_sampled: bool, sample_size: int
) -> Predictions:
    """Score each held-out row by its fold's model. `among` has all the training rows, or a sample."""
    spec, plan, estimates = validation.spec, validation.plan, validation.reported
    outcome = spec.outcome
    scorers = [estimate.scorer for estimate in estimates]
    has_t_intervals = _has_t_intervals(served)
    if is_sampled and (among.folds == NEVER).any():  # Those that are held out then get a sample of their own.
        held = plan.rows.map(lambda block: block.take(block.folds != NEVER))
        among = draw_sample(held, sample_size, spec.options.seed)

    def scored(fold: int, rows: Rows) -> tuple[Any, ...]:
        run = _studentised(outcome, estimates[fold], rows) if has_t_intervals else None
        return run, rows.groups, rows.row_numbers, rows.y, scorers[fold].scores(rows.features), rows.weights, rows.folds

    drawn = among.in_blocks(plan.rows.threads) if is_sampled else None
    runs, keys, *arrays = zip(*validation.over_held_out(scored, drawn), strict=True)
    row_numbers, y, scores, weights, folds = map(np.concatenate, arrays)
    indices = (
        row_numbers if among.row_numbers[-1] == len(among.y) - 1 else np.searchsorted(among.row_numbers, row_numbers)
    )
    groups = None if keys[0] is None else np.concatenate(keys)
    weighting = spec.weighting
    share = min(len(y) / validation.held_count, 1)
    if outcome.classes and (groups is not None or weighting.of_trials):
        weighting = clustered(outcome, weighting, _sample(spec, outcome.logits(scores), y, weights), groups, share)
    elif groups is not None:
        weighting = weighting.clustered(outcome.family.residuals(y, scores), weights, groups, share)
    predictions = Predictions(plan.folds.source, among, indices, y, scores, weights, folds, weighting, None, len(y))
    studentised = runs if has_t_intervals else ()
    predictions = replace(predictions, fold_count=len(scorers), groups=groups, studentised=studentised)
    if is_sampled:
        totals = validation.summed(partial(_held_out_totals, spec, scorers, _measure(spec, scores)))
        return replace(predictions, totals=totals, total_count=validation.held_count)
    if outcome.classes:
        return predictions
    moments, *sums = error_sums(outcome, y, scores, weights, predictions.offset)
    return replace(predictions, totals=(replace(moments, count=predictions.row_count), *sums))


def _held_out_totals(spec: Spec, scorers: list[Scorer], measure: Callable[..., Any], fold: int, rows: Rows) -> Any:
    parts: Any = 0
    if spec.options.calibrate != "none":  # A calibrator is judged in folds, even those of a single holdout.
        inner = (uniform(rows.row_numbers, spec.options.seed + 1) * _INNER_FOLDS).astype(int)
        parts = fold % _MOST_POOLED_FOLDS if len(scorers) > 1 else inner
    return measure(rows, scorers[fold].scores(rows.features), parts)


def score_fit(
    training: Training, spec: Spec, estimate: Estimate, rows: Rows, held_out: Predictions | None
) -> ScoredFit:
    """Score the training `rows`, or that sample of them, and give the model the medians that fill later gaps."""
    blocks = training.blocks if rows is training.rows else rows.in_blocks(training.blocks.threads)
    scorer = estimate.scorer
    scores = estimate.scores
    if scores is None:
        scores = gather(blocks, lambda block: scorer.scores(block.features))
    threads = blocks.threads if len(scores) >= _FEWEST_SHARED_ROWS else 1
    filling = meanwhile(partial(with_medians, scorer.design, blocks, len(scores)), threads)
    likelihood, residuals = _likelihood_sums(rows, spec, scores)
    estimate = replace(estimate, scorer=replace(scorer, design=filling()))
    if len(scores) < training.row_count:
        measure = _measure(spec, scores)

        def block_totals(block: Rows) -> tuple[LikelihoodSums, Any]:
            block_scores = scorer.scores(block.features)
            return _likelihood_sums(block, spec, block_scores)[0], measure(block, block_scores, 0)

        likelihood, totals = training.blocks.reduce(block_totals)
    else:
        offset = rows.features.offset
        totals = None if spec.outcome.classes else error_sums(spec.outcome, rows.y, scores, rows.weights, offset)
    deviances = likelihood[0]
    observations = float(deviances.weight if spec.weighting.counts_cases else deviances.count)
    repeats = np.ones(len(scores)) if spec.weighting.is_implied else rows.weights * (observations / deviances.weight)
    quartiles = interpolated_quantiles(residuals, repeats, [0.25, 0.5, 0.75])
    indices = np.arange(len(scores), dtype=np.int32)
    folds = np.full(len(scores), NEVER, dtype=np.int16)
    weighting = spec.weighting
    if weighting.of_trials:
        sample = _sample(spec, spec.outcome.logits(scores), rows.y, rows.weights)
        weighting = replace(weighting, design_effect=overdispersion(weighting, sample))
    trained = Predictions(
        "training", rows, indices, rows.y, scores, rows.weights, folds, weighting, totals, deviances.count
    )
    if held_out is None and _has_t_intervals(estimate) and (spread := estimate.spread) is not None:
        width = scorer.design.width
        if training.row_count > max(_ROWS_A_TERM * width, _LEAST_ROWS):
            scale = max((spread.residual_sd or 0) * np.sqrt(1 + width / ((spread.df or 0) + width)), 1e-150)
            errors = np.abs(scores - spec.outcome.fitted_scale(rows.y))[:, 0] / scale
        else:
            errors = gather(blocks, lambda block: _studentised(spec.outcome, estimate, block)[0])
        trained = replace(trained, studentised=[(errors, spread.df)])
    return ScoredFit(training, spec, estimate, trained, held_out or trained, likelihood, observations, quartiles)


def _likelihood_sums(rows: Rows, spec: Spec, scores: Floats) -> tuple[LikelihoodSums, Floats]:
    """Give the sums over these rows, and each one's deviance residual."""
    weights = rows.weights
    residuals, sums = spec.family.likelihood_sums(spec.scored(rows, scores))
    if spec.weighting.is_implied:  # As in R, a row's residual is that of all its trials.
        residuals = residuals * np.sqrt(weights)
    quantities = slice(0 if spec.family.kind == "classes" else None)
    targets = spec.outcome.fitted_scale(rows.y[quantities])
    if spec.family.is_additive and (offset := rows.features.offset) is not None:
        targets = targets - offset
    return (Moments.of(residuals, weights), sums, Moments.of(targets[:, 0], weights[quantities])), residuals


def _has_t_intervals(estimate: Estimate) -> bool:
    spread = estimate.spread
    return spread is not None and spread.residual_sd is not None and estimate.scorer.design.width <= _MAX_SPREAD_WIDTH


def _studentised(outcome: Outcome, estimate: Estimate, rows: Rows) -> tuple[Floats, float | None]:
    if (spread := estimate.spread) is None:  # A fold with no rows to spare has intervals that hold everything.
        return np.zeros(len(rows.y)), None
    return t_statistics(estimate.scorer, spread, rows.features, outcome.fitted_scale(rows.y)), spread.df


def _sample(spec: Spec, logits: Floats, y: Floats, weights: Floats) -> Sample:
    return Sample.of(spec.outcome.classes, spec.outcome.positive, logits, y, weights, spec.weighting)


def _measure(spec: Spec, drawn: Floats) -> Callable[[Rows, Floats, Any], Any]:
    """Make a function from rows, their scores and their parts of a pool to their `ErrorSums` or their `Pool`.

    The scores that were `drawn` from all the rows settle the cells of a pool.
    """
    outcome = spec.outcome
    if not outcome.classes:
        return lambda rows, scores, _: error_sums(outcome, rows.y, scores, rows.weights, rows.features.offset)
    unlabelled = _sample(spec, outcome.logits(drawn), np.zeros((len(drawn), len(outcome.classes))), np.ones(len(drawn)))
    grid = Grid.over(unlabelled, [spec.options.cutoff or 0.5], 10)
    return lambda rows, scores, parts: grid.pooled(_sample(spec, outcome.logits(scores), rows.y, rows.weights), parts)


def assess(fit: ScoredFit, notices: list[Notice]) -> ModelState:
    """Measure a fit, fit any calibrator that was asked for, and keep a sample of the held-out predictions.

    The model's report has only its `metrics` and its `repair` so far.
    """
    if not fit.judged.fold_count:
        message = "no rows were held out, so every figure is from the training rows and flatters the model; see folds"
        notices.append(Notice("not_validated", message))
    if fit.spec.outcome.classes:
        state, validation = _assess_classifier(fit, notices)
        # The held-out probabilities are gone by now, so only one set of them is held at a time.
        training = _training_metrics(fit, state) if fit.judged.fold_count else validation
    else:
        evidence = quantity_evidence(fit.judged, fit.spec.outcome, fit.spec.options.seed)
        state = ModelState(fit.spec.outcome, fit.estimate.scorer, report={"repair": None}, evidence=evidence)
        training, validation = (error_metrics(state.outcome, each.totals) for each in (fit.trained, fit.judged))
    metrics = {"training": training, "validation": validation if fit.judged.fold_count else None}
    spread = fit.estimate.spread if fit.estimate.scorer.design.width <= _MAX_SPREAD_WIDTH else None
    return replace(state, spread=spread, report=state.report | {"metrics": metrics})


def _training_metrics(fit: ScoredFit, state: ModelState) -> dict[str, Any]:
    trained, calibrator = fit.trained, state.calibrator
    assert calibrator is not None
    sample = _sample(fit.spec, state.outcome.logits(trained.scores), trained.y, trained.weights)
    if fit.is_sampled:
        sample = trained.totals.standing_for(sample)[0]
    if calibrator.changes:
        sample = sample.with_logits(calibrator.apply(sample.log_probabilities))
    sample = as_seen(state.outcome, trained.weighting, sample.with_design_effect(trained.weighting.design_effect))
    if calibrator.prevalence is not None:
        sample = sample.reweighted(calibrator.prevalence)
    return classification_metrics(sample, state.threshold)


def _assess_classifier(fit: ScoredFit, notices: list[Notice]) -> tuple[ModelState, dict[str, Any]]:
    """Repair the judged predictions, and give the model with their metrics."""
    judged, outcome, options = fit.judged, fit.spec.outcome, fit.spec.options
    logits = outcome.logits(judged.scores)
    drawn = replace(_sample(fit.spec, logits, judged.y, judged.weights), whole_rows=judged.row_count)
    raw, cell_folds = judged.totals.standing_for(drawn) if fit.is_sampled else (drawn, None)
    folds = judged.folds if cell_folds is None else cell_folds
    weighting = judged.weighting
    if options.calibrate != "none":
        check_repairable(as_seen(outcome, weighting, raw))
    if options.calibrate != "none" and cell_folds is None and judged.fold_count == 1:
        inner = inner_folds(raw, weighting, _INNER_FOLDS, options.seed, judged.groups)
        drawn = raw = raw.in_pieces(inner.pieces)
        folds = inner.of_row
        logits = logits if inner.pieces is None else logits[inner.pieces[0]]
    raw = raw.with_design_effect(weighting.design_effect)
    seen = as_seen(outcome, weighting, raw)
    base_rates = fit.class_totals / fit.class_totals.sum()
    if outcome.family.is_censored:  # Those totals are of all the follow-up, and not by the horizon.
        base_rates = np.maximum(seen.base_rates, _LEAST_RATE)
    calibrator = fit_calibrator(seen, options.calibrate, prevalence_of(options.prevalence, outcome), base_rates)
    repaired, after, description = None, seen, None
    if calibrator.changes:
        repaired, after, description = judge(raw, seen, calibrator, folds, outcome, weighting, judged.source, notices)
    origin = Origin(judged.source, calibrator.method, judged.weighting.reported_kind)
    threshold = None if outcome.positive is None else 0.5 if options.cutoff is None else options.cutoff
    metrics = fit.meanwhile(partial(classification_metrics, after, threshold))
    if cell_folds is not None and repaired is not None:  # It was judged on a pool's cells, but drawn rows are kept.
        repaired = calibrator.apply(logits)
    count = judged.total_count if fit.is_sampled else len(logits)
    held = HeldOut(judged.source, count, drawn.weights, judged.weighting, drawn.y, logits, repaired)
    predictor = (outcome, fit.estimate.scorer, calibrator, base_rates, threshold)
    kept = fit.meanwhile(partial(held.sampled, options.seed))
    calibration = calibration_report(after, BinningOptions(seed=options.seed), origin)
    return ModelState(*predictor, report={"repair": description}, evidence=Evidence(kept(), calibration)), metrics()


def quantity_evidence(judged: Predictions, outcome: Outcome, seed: int) -> Evidence:
    """Check the coverage of prediction intervals: Student's where the fit has them, and otherwise conformal ones."""
    errors = np.abs(outcome.family.residuals(judged.y, judged.scores))[:, 0]
    draws = judged.weighting.draws(judged.weights)
    if judged.studentised:
        levels = np.concatenate([_coverage_levels(*run) for run in judged.studentised])
    else:
        folds = judged.folds if judged.folds.min() < judged.folds.max() else np.arange(len(errors)) % _INNER_FOLDS
        levels = conformal_levels(errors, judged.weights, draws, folds)
    origin = Origin(judged.source, "t" if judged.studentised else "conformal", judged.weighting.reported_kind)
    values = outcome.family.mean(judged.scores)[:, 0]
    predicted = Predicted(levels, values, judged.y[:, 0], judged.weights, draws, judged.offset)
    calibration = coverage_report(outcome.family, predicted, origin, None, []) | {"row_count": judged.row_count}
    held = HeldOut(judged.source, len(errors), judged.weights, judged.weighting, errors[:, None], levels[:, None])
    if outcome.family.counts and judged.weighting.kind != "precision" and are_counts(judged.y):
        held = replace(held, counts=np.hstack([judged.y, judged.scores]))
    return Evidence(held.sampled(seed), calibration)


def _coverage_levels(statistics: Floats, df: float | None) -> Floats:
    """Give the coverage above which each row's interval holds it."""
    if df is not None and df > _NORMAL_DF:
        return 1 - two_sided(statistics / np.sqrt(1 + (1 + statistics.clip(0, 40) ** 2) / (2 * df)), None)
    return 1 - two_sided(statistics, df)


def inner_folds(sample: Sample, weighting: Weighting, count: int, seed: int, groups: Integers | None) -> Folds:
    """Make the folds in which to judge a calibrator. Each row is in one, even where a class is too rare for that."""
    for labels in (sample.labels, None):
        if groups is None:
            folds = split_counts(labels, weighting.repeats(sample.weights), count, None, seed, len(sample.classes))
        else:
            folds = split(labels, len(sample.y), count, None, seed, groups)
        if len(folds.numbers) > 1:
            return folds
    raise DataError("too_few_rows", "there are too few rows or groups to judge a calibrator out of sample")


def judge(
    raw: Sample,
    before: Sample,
    calibrator: Calibrator,
    folds: Integers,
    outcome: Outcome,
    weighting: Weighting,
    source: str,
    notices: list[Notice],
) -> tuple[Floats | None, Sample, dict[str, Any] | None]:
    """Give a calibrator's logits out of sample, the cases seen under them, and its description if it changes anything.

    `raw` has the rows as it takes them, and `before` the cases under what was served without it.
    """
    seen = partial(as_seen, outcome, weighting)
    if not calibrator.changes:
        return None, seen(raw), None
    logits = cross_fitted(raw, calibrator, folds, seen)
    after = seen(raw.with_logits(logits))
    if calibrator.prevalence is not None:
        before = before.reweighted(calibrator.prevalence)
        after = after.reweighted(calibrator.prevalence)
    return logits, after, calibrator.describe(outcome) | compare(before, after, source, notices)


def compare(before: Sample, after: Sample, source: str, notices: list[Notice]) -> dict[str, Any]:
    """Score the rows before and after a repair, and warn if they are no better."""
    old, new = _scores(before, source), _scores(after, source)
    if not new["log_loss"] < old["log_loss"] * (1 - 1e-3):
        message = (
            f"the repair did not help: held-out log loss went from {old['log_loss']:.4g} to {new['log_loss']:.4g}, "
            f"and the ECE from {old['ece']:.3f} to {new['ece']:.3f}; the probabilities are as good without it"
        )
        notices.append(Notice("repair_did_not_help", message))
    return {"before": old, "after": new}


def _scores(sample: Sample, source: str) -> dict[str, Any]:
    figures = brief_headline(sample, Origin(source))
    del figures["method"]
    return figures | {"log_loss": sample.log_loss(), "brier": sample.brier()}
