"""Poisson regression: counts, whose mean exp(z) is also their variance."""

from dataclasses import dataclass

import numpy as np
import scipy

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset
from betahat_models.families.family import OVERDISPERSED, SIGNIFICANT, ScoredRows
from betahat_models.families.glm import LARGEST_LOG, LogLinkGlm, bounded_exp
from betahat_models.families.losses import Curvature, Loss

_WHOLE = 1e-6


@dataclass(frozen=True)
class HalfDeviance(Loss):
    """μ − y + y·log(y/μ), where μ = exp(z)."""

    steady = True

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        z = np.minimum(z, LARGEST_LOG)
        excess = np.exp(z) - y
        return (excess + y * (np.log(np.maximum(y, 1e-300)) - z))[:, 0], excess

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        return Curvature(np.exp(np.minimum(z, LARGEST_LOG)))

    def log_curvature_slopes(self, z: Floats) -> tuple[Floats, Floats]:
        return np.ones_like(z), np.zeros_like(z)


@dataclass(frozen=True)
class Poisson(LogLinkGlm):
    name = "poisson"
    loss_name = "poisson"
    title = "Poisson regression"
    out_of_bounds = "is negative, and family=poisson predicts counts"
    takes_firth = True
    counts = True

    @property
    def loss(self) -> Loss:
        return HalfDeviance()

    def deviation(self, mean: Floats) -> Floats:
        return np.sqrt(mean)

    def saturated_log_likelihood(self, y: Floats) -> Floats:
        return np.asarray(scipy.special.xlogy(y, y) - y - scipy.special.gammaln(y + 1))

    def cumulative(self, values: Floats, scores: Floats, dispersion: float) -> Floats:
        """Poisson's own, or for overdispersed counts the negative binomial's whose variance is φ·μ."""
        counts = np.floor(np.maximum(values, 0))
        means = bounded_exp(scores)
        excess = dispersion - 1
        if excess < OVERDISPERSED:
            return np.where(values < 0, 0.0, scipy.special.pdtr(counts, means))
        return np.where(values < 0, 0.0, scipy.special.betainc(means / excess, counts + 1, 1 / dispersion))

    def tails(self, count: Floats | float, scores: Floats) -> tuple[Floats, Floats]:
        means = bounded_exp(scores)
        return scipy.special.pdtr(count, means), scipy.special.pdtrc(count, means)

    def dispersion_fault(self, rows: Dataset[ScoredRows], parameters: int) -> str | None:
        """Score tests against an excess of variance that grows with the mean, and with its square."""
        fractions, sizes, variances, excess = rows.reduce(self._dispersion_sums)
        if fractions:
            return "some true values are not whole counts, and need not vary as counts do"
        # Fitting has taken about one row's variance out of the residuals for each parameter.
        excess = excess + parameters * sizes / sizes[0]
        is_large = (excess > SIGNIFICANT * np.sqrt(variances)) & (excess > OVERDISPERSED * sizes)
        if not is_large.any():
            return None
        return "the counts vary more than Poisson counts do (see fit.dispersion, and family=negative_binomial)"

    def _dispersion_sums(self, rows: ScoredRows) -> tuple[int, Floats, Floats, Floats]:
        """How many values are not whole; and for each test, the variance that is due, its noise, and the excess."""
        # Under precision weights a row is one count, which is its rate times its weight.
        exposure = 1.0 if rows.weighting.counts_cases else rows.weights
        cases = rows.weights / exposure
        counts = rows.y[:, 0] * exposure
        means = bounded_exp(rows.scores[:, 0]) * exposure
        excess = (counts - means) ** 2 - counts
        fractions = int(np.count_nonzero(np.abs(counts - np.round(counts)) > _WHOLE))
        sizes = np.array([cases.sum(), cases @ means])
        variances = 2 * np.array([cases.sum(), cases @ means**2])
        return fractions, sizes, variances, np.array([cases @ (excess / means), cases @ excess])
