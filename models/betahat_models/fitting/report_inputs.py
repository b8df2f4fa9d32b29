"""What a report is made from: a fit's predictions for its training rows and its held-out ones, and sums over them.

Of rows that stream, the predictions are of a sample. The sums are always of all the rows.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.calibration.pooling import Grid
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import Dataset, gather
from betahat_models.core.errors import Notice
from betahat_models.core.hashing import uniform
from betahat_models.core.weights import Weighting
from betahat_models.evaluation.coverage import t_statistics
from betahat_models.evaluation.metrics import error_sums
from betahat_models.families.losses import log_softmax
from betahat_models.fitting.draft import with_exact_medians
from betahat_models.fitting.folds import NEVER
from betahat_models.fitting.identifiability import copied_columns
from betahat_models.fitting.leakage import leakage_warnings
from betahat_models.fitting.likelihood import LikelihoodSums, likelihood_sums
from betahat_models.fitting.plan import Plan
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.fitting.tuning import Tuned
from betahat_models.rows.training import Rows, Training, draw_sample
from betahat_models.schema.outcome import Outcome

MAX_SPREAD_WIDTH = 1_000
"""A wider model does not keep its covariance, which grows with the square of the width."""
_ROWS_A_TERM = 2_500
_LEAST_ROWS = 100_000
"""Past both, the training rows' intervals are checked at the mean leverage, which is under 0.04%."""
_INNER_FOLDS = 5
_MOST_POOLED_FOLDS = 10
"""Each has cells of its own, so more folds than this are judged together."""


@dataclass(frozen=True)
class Fitted:
    """The coefficients of a fit, and how they came about."""

    training: Training
    spec: Spec
    plan: Plan
    tuned: Tuned | None
    validated: list[Estimate] | None
    """Each fold's, at the chosen penalty."""
    estimate: Estimate
    notices: list[Notice]


@dataclass(frozen=True)
class HeldOutPredictions:
    """The rows on which a model is judged: those held out, or for want of any its training rows."""

    source: str
    among: Rows
    rows: Integers
    """The index of each in `among`."""
    y: Floats
    scores: Floats
    weights: Floats
    folds: Integers
    fold_count: int
    groups: Integers | None
    weighting: Weighting
    studentised: list[tuple[Floats, float | None]] | None
    """Of least squares: runs of errors over their standard errors, each with its degrees of freedom."""

    @property
    def row_count(self) -> int:
        """The number of distinct rows: one that counts many times has a piece in several folds."""
        return int(np.count_nonzero(np.bincount(self.rows)))


@dataclass(frozen=True)
class Totals:
    """Sums over all the rows."""

    likelihood: LikelihoodSums
    training: Any
    judged: Any
    """Each is a regression's `ErrorSums`; or a classifier's `Pool`, which is None where every row is at hand."""
    judged_count: int


@dataclass(frozen=True)
class ReportInputs:
    spec: Spec
    estimate: Estimate
    rows: Rows
    scores: Floats
    residuals: Floats
    """These three are of the training rows, or of a sample of them."""
    row_count: int
    judged: HeldOutPredictions
    totals: Totals
    path: dict[float, float]
    notices: list[Notice]
    copies: list[Notice]
    seconds: float
    out_of_time: dict[str, Any] | None

    @property
    def is_sampled(self) -> bool:
        return len(self.scores) < self.row_count

    @property
    def class_totals(self) -> Floats:
        return self.totals.likelihood[1][2:]


def report_inputs(fitted: Fitted, sample_size: int, started: float) -> ReportInputs:
    """Score a fit's rows, and give its model the exact medians by which later gaps are filled."""
    training, spec, estimate = fitted.training, fitted.spec, fitted.estimate
    rows, blocks = training.rows, training.blocks
    if rows is None:
        rows = draw_sample(blocks, sample_size, spec.options.seed)
        blocks = rows.in_blocks(blocks.threads)
    is_sampled = len(rows.y) < training.row_count
    scores = estimate.scores
    if scores is None:
        scores = gather(blocks, lambda block: estimate.scorer.scores(block.features))
    scorer = replace(estimate.scorer, design=with_exact_medians(estimate.scorer.design, blocks, len(scores)))
    likelihood, residuals = likelihood_sums(rows, spec, scores)
    if fitted.validated is None:
        judged = _on_training_rows(fitted, rows, blocks, scores)
    else:
        judged = _on_held_out_rows(fitted, rows, sample_size)
    if is_sampled:
        totals = _totals(fitted, scores, judged.scores)
    elif spec.outcome.classes:
        totals = Totals(likelihood, None, None, len(judged.y))
    else:
        errors = error_sums(spec.outcome, rows.y, scores, rows.weights)
        held = error_sums(spec.outcome, judged.y, judged.scores, judged.weights) if judged.fold_count else errors
        totals = Totals(likelihood, errors, (replace(held[0], count=judged.row_count), held[1]), len(judged.y))
    return ReportInputs(
        spec,
        replace(estimate, scorer=scorer),
        rows,
        scores,
        residuals,
        training.row_count,
        judged,
        totals,
        fitted.tuned.path if fitted.tuned else {},
        [*training.notices, *leakage_warnings(spec, rows), *fitted.notices],
        [] if is_sampled else copied_columns(rows, estimate),
        time.perf_counter() - started,
        _out_of_time(fitted),
    )


def _has_t_intervals(estimate: Estimate) -> bool:
    spread = estimate.spread
    return spread is not None and spread.residual_sd is not None and estimate.scorer.design.width <= MAX_SPREAD_WIDTH


def _on_training_rows(fitted: Fitted, rows: Rows, blocks: Dataset[Rows], scores: Floats) -> HeldOutPredictions:
    outcome = fitted.spec.outcome
    estimate = fitted.estimate
    runs = None
    if _has_t_intervals(estimate) and (spread := estimate.spread) is not None:
        width = estimate.scorer.design.width
        if fitted.training.row_count > max(_ROWS_A_TERM * width, _LEAST_ROWS):
            scale = max((spread.residual_sd or 0) * np.sqrt(1 + width / ((spread.df or 0) + width)), 1e-150)
            errors = np.abs(scores - outcome.fitted_scale(rows.y))[:, 0] / scale
        else:
            errors = gather(blocks, lambda block: _studentised(outcome, estimate, block)[0])
        runs = [(errors, spread.df)]
    indices = np.arange(len(scores))
    folds = np.full(len(scores), NEVER, dtype=np.int16)
    return HeldOutPredictions(
        "training", rows, indices, rows.y, scores, rows.weights, folds, 0, None, fitted.spec.weighting, runs
    )


def _on_held_out_rows(fitted: Fitted, among: Rows, sample_size: int) -> HeldOutPredictions:
    """Score each held-out row by its fold's model. `among` has all the training rows, or a sample."""
    assert fitted.tuned is not None and fitted.validated is not None
    outcome, plan, estimates, validation = fitted.spec.outcome, fitted.plan, fitted.validated, fitted.tuned.trial
    has_t_intervals = _has_t_intervals(fitted.estimate)
    drawn = None
    if len(among.y) < fitted.training.row_count:
        if (among.folds == NEVER).any():  # Those that are held out then get a sample of their own.
            held = plan.rows.map(lambda block: block.take(block.folds != NEVER))
            among = draw_sample(held, sample_size, fitted.spec.options.seed)
        drawn = among.in_blocks(plan.rows.threads)

    def scored(fold: int, rows: Rows) -> tuple[Any, ...]:
        run = _studentised(outcome, estimates[fold], rows) if has_t_intervals else None
        return (
            run,
            rows.groups,
            rows.places,
            rows.y,
            estimates[fold].scorer.scores(rows.features),
            rows.weights,
            rows.folds,
        )

    runs, keys, *arrays = zip(*validation.over_held_out(scored, drawn), strict=True)
    places, y, scores, weights, folds = map(np.concatenate, arrays)
    indices = places if among.places[-1] == len(among.y) - 1 else np.searchsorted(among.places, places)
    groups = None
    weighting = fitted.spec.weighting
    if keys[0] is not None:
        groups = np.concatenate(keys)
        errors = (
            y - np.exp(log_softmax(outcome.logits(scores))) if outcome.classes else outcome.family.residuals(y, scores)
        )
        weighting = weighting.clustered(errors, weights, groups, min(len(y) / validation.held_count, 1))
    studentised = list(runs) if has_t_intervals else None
    return HeldOutPredictions(
        plan.folds.source, among, indices, y, scores, weights, folds, len(estimates), groups, weighting, studentised
    )


def _studentised(outcome: Outcome, estimate: Estimate, rows: Rows) -> tuple[Floats, float | None]:
    if (spread := estimate.spread) is None:  # A fold with no rows to spare has intervals that hold everything.
        return np.zeros(len(rows.y)), None
    return t_statistics(estimate.scorer, spread, rows.features, outcome.fitted_scale(rows.y)), spread.df


def _totals(fitted: Fitted, drawn: Floats, drawn_held_out: Floats) -> Totals:
    """Sum over rows that stream, given the scores of a sample of the training rows and of the held-out ones."""
    spec, scorer = fitted.spec, fitted.estimate.scorer
    measure, measure_held_out = _measure(spec, drawn), _measure(spec, drawn_held_out)

    def of_training(block: Rows) -> tuple[LikelihoodSums, Any]:
        scores = scorer.scores(block.features)
        return likelihood_sums(block, spec, scores)[0], measure(block, scores, 0)

    likelihood, training = fitted.training.blocks.reduce(of_training)
    if fitted.tuned is None or fitted.validated is None:
        return Totals(likelihood, training, training, likelihood[0].count)
    scorers = [estimate.scorer for estimate in fitted.validated]

    def of_held_out(fold: int, block: Rows) -> Any:
        parts: Any = 0
        if spec.options.calibrate != "none":  # A calibrator is judged in folds, even those of a single holdout.
            inner = (uniform(block.places, spec.options.seed + 1) * _INNER_FOLDS).astype(int)
            parts = fold % _MOST_POOLED_FOLDS if len(scorers) > 1 else inner
        return measure_held_out(block, scorers[fold].scores(block.features), parts)

    return Totals(likelihood, training, fitted.tuned.trial.summed(of_held_out), fitted.tuned.trial.held_count)


def _measure(spec: Spec, drawn: Floats) -> Callable[[Rows, Floats, Any], Any]:
    """Make a function from rows, their scores and their parts of a pool to their `ErrorSums` or their `Pool`."""
    outcome = spec.outcome
    if not outcome.classes:
        return lambda rows, scores, _: error_sums(outcome, rows.y, scores, rows.weights)

    def sample(scores: Floats, y: Floats, weights: Floats) -> Sample:
        return Sample.of(outcome.classes, outcome.positive, outcome.logits(scores), y, weights, spec.weighting)

    unlabelled = sample(drawn, np.zeros((len(drawn), len(outcome.classes))), np.ones(len(drawn)))
    grid = Grid.over(unlabelled, [spec.options.cutoff or 0.5], 10)
    return lambda rows, scores, parts: grid.pooled(sample(scores, rows.y, rows.weights), parts)


def _out_of_time(fitted: Fitted) -> dict[str, Any] | None:
    """Where later rows validate earlier ones, say by which column, and the time at which each held-out span starts."""
    column, cutoffs = fitted.spec.options.time, fitted.plan.folds.cutoffs
    if not cutoffs:
        return None
    shown = map(_as_date if fitted.training.time_kind == "date" else float, cutoffs)
    return {"column": column if isinstance(column, str) else None, "cutoffs": list(shown)}


def _as_date(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00")
