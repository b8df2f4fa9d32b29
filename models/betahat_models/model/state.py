"""A predictor with the evidence for it: its held-out rows, its report, and what monitoring and plots go by."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import prevalence_of
from betahat_models.calibration.conformal import ConformityScores, class_conformity
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.weights import Weighting
from betahat_models.model.baseline import Baseline
from betahat_models.model.fingerprint import Fingerprint
from betahat_models.model.predictor import Predictor
from betahat_models.options.scoring import AdjustOptions

SOURCES = ("cross_validation", "holdout", "request", "outcomes", "training")
"""Where held-out rows can come from."""
_MAX_KEPT_NUMBERS = 400_000
_LOG_OF_ZERO = -1e250
"""A stored array is finite, so this stands for the logarithm of a probability of 0."""


@dataclass(frozen=True)
class HeldOut:
    source: str
    row_count: int
    """How many there were. The arrays may hold a sample."""
    weights: Floats
    weighting: Weighting
    y: Floats
    """A classifier's true shares (n, K), or a regression's absolute errors (n, 1)."""
    scores: Floats
    """A classifier's logits (n, K), or the coverage (n, 1) above which a row's interval held it."""
    repaired: Floats | None = None
    """The logits after a calibrator that was fitted without that row."""

    def sampled(self, seed: int) -> "HeldOut":
        """Shuffled, and cut to a size that keeps the model's file small."""
        rows: Integers = np.random.default_rng(seed).permutation(len(self.y))
        rows = rows[: max(_MAX_KEPT_NUMBERS // max(self.y.shape[1], 2), 2_000)]
        repaired = None if self.repaired is None else self.repaired[rows]
        scores = np.maximum(self.scores[rows], _LOG_OF_ZERO)
        return replace(self, weights=self.weights[rows], y=self.y[rows], scores=scores, repaired=repaired)

    @property
    def draws(self) -> Floats:
        return self.weighting.draws(self.weights)

    @property
    def logits(self) -> Floats:
        """A classifier's held-out logits."""
        return np.where(self.scores > _LOG_OF_ZERO, self.scores, -np.inf)

    @cached_property
    def errors(self) -> ConformityScores:
        """A regression's conformity scores."""
        return ConformityScores.of(self.y[:, 0], self.weights, self.draws)


@dataclass(frozen=True, kw_only=True)
class ModelState(Predictor):
    """A predictor with its evidence. What takes a `Predictor` works without any."""

    held_out: HeldOut
    report: dict[str, Any]
    calibration: dict[str, Any]
    """The full report, from all the held-out rows."""
    baseline: Baseline | None = None
    """What drift is measured from. Only a model that the service fitted has one."""
    summaries: bytes | None = None
    """What its plots are drawn from, as `plot_data.storage` reads it. Only a model that the service made has them."""
    fingerprints: tuple[Fingerprint, ...] = ()
    """Of the rows that fitted its scores, and then of any that fitted its calibrator. Only the service takes them."""

    def held_out_sample(self, options: AdjustOptions) -> Sample:
        """The held-out rows as these options would serve them, weighted to the prevalence in force."""
        assert self.calibrator is not None
        held = self.held_out
        logits = self.served(held.logits, options, held.repaired)
        sample = Sample.of(self.outcome.classes, self.outcome.positive, logits, held.y, held.weights, held.weighting)
        if self.scorer is None:  # A 0.3 that was sent must come back from its logarithm into the same bin.
            sample = replace(sample, probabilities=sample.probabilities.round(14))
        prevalence = prevalence_of(options.prevalence, self.outcome)
        if prevalence is None and options.calibrated:
            prevalence = self.calibrator.prevalence
        return sample if prevalence is None else sample.reweighted(prevalence)

    @cached_property
    def conformity_scores(self) -> ConformityScores:
        """A classifier's conformity scores, as it serves by default."""
        return class_conformity(self.held_out_sample(AdjustOptions()))
