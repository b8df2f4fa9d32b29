"""What a report is made from, taken out of a fit so that its rows can be let go."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.calibration.coverage import t_statistics
from betahat_models.dataset import Dataset, gather
from betahat_models.errors import Notice
from betahat_models.estimation.collinearity import copied_columns
from betahat_models.estimation.draft import with_exact_medians
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.features.outcome import Outcome
from betahat_models.features.suspects import suspect_features
from betahat_models.features.training import Rows, Training
from betahat_models.objective.families import log_softmax
from betahat_models.reporting.likelihood import LikelihoodSums, class_totals
from betahat_models.reporting.whole import Whole, whole_of
from betahat_models.tables.lazy import lazy
from betahat_models.validation.folds import NEVER
from betahat_models.validation.plan import Plan
from betahat_models.validation.tuning import Tuned
from betahat_models.weighted import Weighting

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
class Judged:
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
class Evidence:
    """It holds no features, and nothing that the caller could still change."""

    spec: Spec
    estimate: Estimate
    rows: Rows
    scores: Floats
    """Of the training rows."""
    judged: Judged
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


def evidence_of(fitted: Fitted) -> Evidence:
    started, training, estimate = time.perf_counter(), fitted.training, fitted.estimate
    scores = _scores(estimate, fitted.drawn) if estimate.scores is None else estimate.scores
    whole, tuned, judged = None, fitted.tuned, _judged(fitted, scores)
    if training.is_sampled:
        validated = None if tuned is None or fitted.validated is None else (tuned.trial, fitted.validated)
        whole = whole_of(fitted.spec, fitted.blocks, estimate, (scores, judged.scores), validated)
    return Evidence(
        fitted.spec,
        estimate,
        training.rows.without_features(),
        scores,
        judged,
        tuned.path if tuned else {},
        [*training.notices, *suspect_features(training), *fitted.notices],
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


def completed(evidence: Evidence, blocks: Dataset[Rows]) -> Evidence:
    """With the exact medians, by which later gaps are filled."""
    started, scorer = time.perf_counter(), evidence.estimate.scorer
    scorer = replace(scorer, design=with_exact_medians(scorer.design, blocks, len(evidence.scores)))
    seconds = evidence.seconds + time.perf_counter() - started
    return replace(evidence, estimate=replace(evidence.estimate, scorer=scorer), seconds=seconds)


def completed_later(evidence: Evidence, blocks: Dataset[Rows]) -> Evidence:
    """The same, for rows that their owner may have written over since. Their scores would show that."""
    with np.errstate(all="ignore"):
        scores, design = evidence.scores, evidence.estimate.scorer.design
        rounding = 1e-11 * (
            np.abs(scores).max() + (np.abs(evidence.estimate.scorer.coefficients) @ np.abs(design.means)).max()
        )
        if np.abs(_scores(evidence.estimate, blocks) - scores).max() <= rounding:
            return completed(evidence, blocks)
    message = (
        "the training array was changed before the model was first used, so gaps in columns that had none are "
        "filled with the median of a sample of its rows; call report() before reusing the array"
    )
    return replace(evidence, notices=[*evidence.notices, Notice("imputed", message)])


def _scores(estimate: Estimate, blocks: Dataset[Rows]) -> Floats:
    return np.asarray(gather(blocks, lambda rows: estimate.scorer.scores(rows.features)))


def _judged(fitted: Fitted, scores: Floats) -> Judged:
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
        return Judged(
            "training", places, rows.y.copy(), scores, rows.weights.copy(), folds, 0, None, fitted.spec.weighting, runs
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
            y - np.exp(log_softmax(outcome.logits(scores))) if outcome.classes else outcome.fitted_scale(y) - scores
        )
        weighting = weighting.clustered(errors, weights, groups, min(len(y) / tuned.trial.held_count, 1))
    runs = None if deviation is None else list(found)
    return Judged(
        plan.folds.source, places, y, scores, weights, folds, len(plan.folds.numbers), groups, weighting, runs
    )


def _studentised(outcome: Outcome, estimate: Estimate, rows: Rows) -> tuple[Floats, float | None]:
    if (spread := estimate.spread) is None:  # A fold with no rows to spare has intervals that hold everything.
        return np.zeros(len(rows.y)), None
    return t_statistics(estimate.scorer, spread, rows.features, outcome.fitted_scale(rows.y)), spread.df
