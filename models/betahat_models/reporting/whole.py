"""The figures of all the rows of a fit that streams, of which its evidence holds only a sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.calibration.pooling import Grid, Pool
from betahat_models.calibration.sample import Sample
from betahat_models.dataset import Dataset
from betahat_models.draws import uniform
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.features.training import Rows
from betahat_models.metrics import ErrorSums, error_sums
from betahat_models.reporting.likelihood import LikelihoodSums, likelihood_sums
from betahat_models.validation.trial import Trial
from betahat_models.weighted import Weighting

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
    validated: tuple[Trial, list[Estimate]] | None,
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
