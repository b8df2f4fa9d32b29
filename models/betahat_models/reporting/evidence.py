"""What a report is made from, taken out of a fit so that its rows can be let go."""

import time
from dataclasses import dataclass, replace

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.calibration.coverage import t_statistics
from betahat_models.dataset import Dataset, gather
from betahat_models.errors import Notice
from betahat_models.estimation.collinearity import copied_columns
from betahat_models.estimation.draft import with_exact_medians
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.features.suspects import suspect_features
from betahat_models.features.training import Rows, Training
from betahat_models.validation.plan import Plan
from betahat_models.validation.trial import Result
from betahat_models.validation.tuning import Tuned

MAX_SPREAD_WIDTH = 1_000
"""A wider model does not keep its covariance, which grows with the square of the width."""
_ROWS_A_TERM = 2_500
_LEAST_ROWS = 100_000
"""Past both, the training rows' intervals are checked at the mean leverage, which is under 0.04%."""


@dataclass(frozen=True)
class Fitted:
    training: Training
    blocks: Dataset[Rows]
    spec: Spec
    plan: Plan
    tuned: Tuned | None
    validated: Result | None
    estimate: Estimate
    notices: list[Notice]
    seconds: float


@dataclass(frozen=True)
class Judged:
    """The rows on which a model is judged: those held out, or for want of any its training rows."""

    source: str
    rows: Integers
    scores: Floats
    weights: Floats
    folds: Integers
    fold_count: int
    groups: Integers | None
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


def evidence_of(fitted: Fitted) -> Evidence:
    started, training, estimate = time.perf_counter(), fitted.training, fitted.estimate
    scores = _scores(estimate, fitted.blocks) if estimate.scores is None else estimate.scores
    return Evidence(
        fitted.spec,
        estimate,
        training.rows.without_features(),
        scores,
        _judged(fitted, scores),
        fitted.tuned.path if fitted.tuned else {},
        [*training.notices, *suspect_features(training), *fitted.notices],
        copied_columns(training.rows, estimate),
        fitted.seconds + time.perf_counter() - started,
    )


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
    rows, spec, plan, estimate = fitted.training.rows, fitted.spec, fitted.plan, fitted.estimate
    tuned, validated = fitted.tuned, fitted.validated
    spread, width, folds = estimate.spread, estimate.scorer.design.width, plan.folds
    deviation = spread.residual_sd if spread is not None and width <= MAX_SPREAD_WIDTH else None

    def studentised(own: Estimate, some: Rows) -> tuple[Floats, float | None]:
        if own.spread is None:  # A fold with no rows to spare has intervals that hold everything.
            return np.zeros(len(some.y)), None
        return t_statistics(own.scorer, own.spread, some.features, spec.outcome.fitted_scale(some.y)), own.spread.df

    runs = None
    if tuned is None or validated is None:
        if spread is not None and deviation is not None:
            if len(scores) > max(_ROWS_A_TERM * width, _LEAST_ROWS):
                scale = max(deviation * np.sqrt(1 + width / rows.weights.sum()), 1e-150)
                errors = np.abs(scores - spec.outcome.fitted_scale(rows.y))[:, 0] / scale
            else:
                errors = gather(fitted.blocks, lambda some: studentised(estimate, some)[0])
            runs = [(errors, spread.df)]
        return Judged(
            "training", np.arange(len(scores)), scores, rows.weights.copy(), folds.of_row, 0, plan.groups, runs
        )
    if deviation is not None:
        by_fold = tuned.trial.over_held_out(lambda fold, some: studentised(validated.estimates[fold], some))
        runs = [run for fold in by_fold for run in fold]
    held = folds.held_out
    places, weights = (held, rows.weights[held]) if folds.pieces is None else (own[held] for own in folds.pieces)
    return Judged(
        folds.source, places, validated.scores, weights, folds.of_row[held], len(folds.numbers), plan.groups, runs
    )
