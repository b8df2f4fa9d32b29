"""What a report is made from, taken out of a fit so that its rows can be let go."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.calibration.pooling import Grid, Pool
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import Dataset, gather
from betahat_models.core.errors import Notice
from betahat_models.core.hashing import uniform
from betahat_models.core.lazy import lazy
from betahat_models.core.weights import Weighting
from betahat_models.evaluation.coverage import t_statistics
from betahat_models.evaluation.metrics import ErrorSums, error_sums
from betahat_models.families.losses import log_softmax
from betahat_models.fitting.cross_validation import CrossValidation
from betahat_models.fitting.draft import with_exact_medians
from betahat_models.fitting.folds import NEVER
from betahat_models.fitting.identifiability import copied_columns
from betahat_models.fitting.leakage import leakage_warnings
from betahat_models.fitting.likelihood import LikelihoodSums, class_totals, likelihood_sums
from betahat_models.fitting.plan import Plan
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.fitting.tuning import Tuned
from betahat_models.rows.training import Rows, Training
from betahat_models.schema.outcome import Outcome

_INNER_FOLDS = 5
_MOST_PARTS = 10
"""Each has cells of its own, so more folds than this are judged together."""


@dataclass(frozen=True)
class Whole:
    likelihood: LikelihoodSums
    training: Any
    judged: Any
    """Each is a classifier's `Pool`, or a regression's `ErrorSums`."""
    judged_count: int


def whole_of(
    spec: Spec,
    rows: Dataset[Rows],
    estimate: Estimate,
    drawn: tuple[Floats, Floats],
    validated: tuple[CrossValidation, list[Estimate]] | None,
) -> Whole:
    """`drawn` has the scores of a sample of the training rows, and of the held-out ones."""
    (measure, measure_held), scorer = (_measure(spec, scores) for scores in drawn), estimate.scorer

    def of_training(block: Rows) -> tuple[LikelihoodSums, Pool | ErrorSums]:
        scores = scorer.scores(block.features)
        return likelihood_sums(block, spec, scores)[0], measure(block, scores, 0)

    likelihood, training = rows.reduce(of_training)
    if validated is None:
        return Whole(likelihood, training, training, likelihood[0].count)
    trial, scorers = validated[0], [own.scorer for own in validated[1]]

    def of_held_out(fold: int, block: Rows) -> Pool | ErrorSums:
        parts: Any = 0
        if spec.options.calibrate != "none":  # A calibrator is judged in folds, even those of a single holdout.
            places = np.asarray(block.places)
            parts = (
                fold % _MOST_PARTS
                if len(scorers) > 1
                else (uniform(places, spec.options.seed + 1) * _INNER_FOLDS).astype(int)
            )
        return measure_held(block, scorers[fold].scores(block.features), parts)

    return Whole(likelihood, training, trial.summed(of_held_out), trial.held_count)


def _measure(spec: Spec, drawn: Floats) -> Callable[[Rows, Floats, Any], Pool | ErrorSums]:
    outcome = spec.outcome
    if not outcome.classes:
        return lambda rows, scores, _: error_sums(outcome, rows.y, scores, rows.weights)

    def sample(rows: Rows, scores: Floats) -> Sample:
        return Sample.of(
            outcome.classes, outcome.positive, outcome.logits(scores), rows.y, rows.weights, spec.weighting
        )

    logits = outcome.logits(drawn)  # The grid goes by them alone.
    unlabelled = Sample.of(
        outcome.classes, outcome.positive, logits, np.zeros_like(logits), np.ones(len(logits)), Weighting()
    )
    grid = Grid.over(unlabelled, [spec.options.cutoff or 0.5], 10)
    return lambda rows, scores, parts: grid.pooled(sample(rows, scores), parts)


MAX_SPREAD_WIDTH = 1_000
"""A wider model does not keep its covariance, which grows with the square of the width."""
_ROWS_A_TERM = 2_500
_LEAST_ROWS = 100_000
"""Past both, the training rows' intervals are checked at the mean leverage, which is under 0.04%."""


@dataclass(frozen=True)
class Fitted:
    training: Training
    blocks: Dataset[Rows]
    """Of all the rows."""
    spec: Spec
    plan: Plan
    tuned: Tuned | None
    validated: list[Estimate] | None
    """Each fold's, at the chosen penalty."""
    estimate: Estimate
    notices: list[Notice]
    seconds: float

    @lazy
    def drawn(self) -> Dataset[Rows]:
        """`training.rows`."""
        return self.training.rows.in_blocks(self.blocks.threads) if self.blocks.streams else self.blocks


@dataclass(frozen=True)
class HeldOutPredictions:
    """The rows on which a model is judged: those held out, or for want of any its training rows."""

    source: str
    rows: Integers
    """Their places in `Training.judged`."""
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
        """A row that counts many times has a piece in several folds."""
        return int(np.count_nonzero(np.bincount(self.rows)))


@dataclass(frozen=True)
class ReportInputs:
    """What a report is made from."""

    spec: Spec
    estimate: Estimate
    rows: Rows
    scores: Floats
    """Of the training rows."""
    judged: HeldOutPredictions
    path: dict[float, float]
    notices: list[Notice]
    copies: list[Notice]
    seconds: float
    row_count: int
    whole: Whole | None
    """Where `rows` and `judged` are samples."""
    out_of_time: dict[str, Any] | None

    @lazy
    def class_totals(self) -> Floats:
        return class_totals(self.rows, self.likelihood)

    @property
    def likelihood(self) -> LikelihoodSums | None:
        return None if self.whole is None else self.whole.likelihood


def report_inputs(fitted: Fitted) -> ReportInputs:
    started, training, estimate = time.perf_counter(), fitted.training, fitted.estimate
    scores = _scores(estimate, fitted.drawn) if estimate.scores is None else estimate.scores
    whole, tuned, judged = None, fitted.tuned, _judged(fitted, scores)
    if training.is_sampled:
        validated = None if tuned is None or fitted.validated is None else (tuned.trial, fitted.validated)
        whole = whole_of(fitted.spec, fitted.blocks, estimate, (scores, judged.scores), validated)
    return ReportInputs(
        fitted.spec,
        estimate,
        training.rows,
        scores,
        judged,
        tuned.path if tuned else {},
        [*training.notices, *leakage_warnings(training), *fitted.notices],
        [] if training.is_sampled else copied_columns(training.rows, estimate),
        fitted.seconds + time.perf_counter() - started,
        training.row_count,
        whole,
        _out_of_time(fitted),
    )


def _out_of_time(fitted: Fitted) -> dict[str, Any] | None:
    """Where later rows validate earlier ones: by which column, and the time at which each held-out span starts."""
    column, cutoffs = fitted.spec.options.time, fitted.plan.folds.cutoffs
    if not cutoffs:
        return None
    shown = map(_as_date if fitted.training.time_kind == "date" else float, cutoffs)
    return {"column": column if isinstance(column, str) else None, "cutoffs": list(shown)}


def _as_date(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00")


def completed(evidence: ReportInputs, blocks: Dataset[Rows]) -> ReportInputs:
    """With the exact medians, by which later gaps are filled."""
    started, scorer = time.perf_counter(), evidence.estimate.scorer
    scorer = replace(scorer, design=with_exact_medians(scorer.design, blocks, len(evidence.scores)))
    seconds = evidence.seconds + time.perf_counter() - started
    return replace(evidence, estimate=replace(evidence.estimate, scorer=scorer), seconds=seconds)


def _scores(estimate: Estimate, blocks: Dataset[Rows]) -> Floats:
    return np.asarray(gather(blocks, lambda rows: estimate.scorer.scores(rows.features)))


def _judged(fitted: Fitted, scores: Floats) -> HeldOutPredictions:
    training, outcome, plan, estimate = fitted.training, fitted.spec.outcome, fitted.plan, fitted.estimate
    tuned, validated, rows = fitted.tuned, fitted.validated, training.rows
    spread, width = estimate.spread, estimate.scorer.design.width
    deviation = spread.residual_sd if spread is not None and width <= MAX_SPREAD_WIDTH else None
    if tuned is None or validated is None:
        runs = None
        if spread is not None and deviation is not None:
            if training.row_count > max(_ROWS_A_TERM * width, _LEAST_ROWS):
                scale = max(deviation * np.sqrt(1 + width / ((spread.df or 0) + width)), 1e-150)
                errors = np.abs(scores - outcome.fitted_scale(rows.y))[:, 0] / scale
            else:
                errors = gather(fitted.drawn, lambda some: _studentised(outcome, estimate, some)[0])
            runs = [(errors, spread.df)]
        places, folds = np.arange(len(scores)), np.full(len(scores), NEVER, dtype=np.int16)
        return HeldOutPredictions(
            "training", places, rows.y, scores, rows.weights, folds, 0, None, fitted.spec.weighting, runs
        )

    def scored(fold: int, some: Rows) -> tuple[Any, ...]:
        own = validated[fold]
        run = None if deviation is None else _studentised(outcome, own, some)
        return run, some.groups, some.places, some.y, own.scorer.scores(some.features), some.weights, some.folds

    drawn = training.judged.in_blocks(fitted.blocks.threads) if training.is_sampled else None
    found, keys, *arrays = zip(*tuned.trial.over_held_out(scored, drawn), strict=True)
    places, y, scores, weights, folds = map(np.concatenate, arrays)
    known = np.asarray(training.judged.places)
    places = places if known[-1] == len(known) - 1 else np.searchsorted(known, places)
    groups, weighting = None, fitted.spec.weighting
    if keys[0] is not None:
        groups = np.concatenate(keys)
        errors = (
            y - np.exp(log_softmax(outcome.logits(scores))) if outcome.classes else outcome.family.residuals(y, scores)
        )
        weighting = weighting.clustered(errors, weights, groups, min(len(y) / tuned.trial.held_count, 1))
    runs = None if deviation is None else list(found)
    return HeldOutPredictions(
        plan.folds.source, places, y, scores, weights, folds, len(plan.folds.numbers), groups, weighting, runs
    )


def _studentised(outcome: Outcome, estimate: Estimate, rows: Rows) -> tuple[Floats, float | None]:
    if (spread := estimate.spread) is None:  # A fold with no rows to spare has intervals that hold everything.
        return np.zeros(len(rows.y)), None
    return t_statistics(estimate.scorer, spread, rows.features, outcome.fitted_scale(rows.y)), spread.df
