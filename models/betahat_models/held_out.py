"""What a model keeps of its held-out predictions. They have no features, ids or order."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.calibration.conformal import Misfits
from betahat_models.weighted import Weighting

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
        """Of a classifier."""
        return np.where(self.scores > _LOG_OF_ZERO, self.scores, -np.inf)

    @cached_property
    def errors(self) -> Misfits:
        """Of a regression."""
        return Misfits.of(self.y[:, 0], self.weights, self.draws)
