"""Negative binomial regression: counts whose variance is μ + μ²/θ, with θ by maximum likelihood."""

import functools
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from betahat_models.core.arrays import Floats
from betahat_models.core.container import Fields, Number
from betahat_models.core.dataset import Dataset
from betahat_models.families.family import FitTotals, ScoredRows
from betahat_models.families.glm import LARGEST_LOG, LogLinkGlm, VarianceLoss, bounded_exp

_LEAST_THETA = 1e-6
_AS_POISSON = 1e4
"""θ stops at this many times the mean count, where the variance is within 0.01% of Poisson's."""


@dataclass(frozen=True)
class HalfDeviance(VarianceLoss):
    """y·log(y/μ) − (y + θ)·log((y + θ)/(μ + θ)), where μ = exp(z)."""

    theta: float

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        z = np.minimum(z, LARGEST_LOG)
        mean = np.exp(z)
        logs = np.log1p(mean / self.theta) - np.log1p(y / self.theta)
        loss = y * (np.log(np.maximum(y, 1e-300)) - z) + (y + self.theta) * logs
        return loss[:, 0], (mean - y) / (1 + mean / self.theta)

    def second_derivative(self, z: Floats, y: Floats) -> Floats:
        return np.asarray(self.information(z) * (y + self.theta) / (bounded_exp(z) + self.theta))

    def information(self, z: Floats) -> Floats:
        return np.asarray(1 / (bounded_exp(-z) + 1 / self.theta))


@dataclass(frozen=True)
class NegativeBinomial(LogLinkGlm):
    name = "negative_binomial"
    loss_name = "negative_binomial"
    title = "Negative binomial regression"
    out_of_bounds = "is negative, and family=negative_binomial predicts counts"
    counts = True
    learns_loss = True
    stored: ClassVar[Fields] = {"theta": Number(_LEAST_THETA / 2, 1e105)}

    theta: float = 1.0

    @property
    def loss(self) -> VarianceLoss:
        return HalfDeviance(self.theta)

    @property
    def extra_parameters(self) -> int:
        return 1

    def deviation(self, mean: Floats) -> Floats:
        return np.asarray(np.sqrt(mean + mean**2 / self.theta))

    def saturated_log_likelihood(self, y: Floats) -> Floats:
        theta = self.theta
        ways = -scipy.special.betaln(theta, y + 1) - np.log(y + theta)
        return np.asarray(ways - theta * np.log1p(y / theta) + scipy.special.xlogy(y, y / (y + theta)))

    def likelihood_figures(self, totals: FitTotals) -> dict[str, Any]:
        return super().likelihood_figures(totals) | {"theta": self.theta}

    def cumulative(self, values: Floats, scores: Floats, dispersion: float) -> Floats:
        return np.where(values < 0, 0.0, self.tails(np.floor(values.clip(0)), scores)[0])

    def tails(self, count: Floats | float, scores: Floats) -> tuple[Floats, Floats]:
        odds = bounded_exp(scores) / self.theta
        at_most = scipy.special.betainc(self.theta, count + 1, 1 / (1 + odds))
        return at_most, scipy.special.betainc(count + 1, self.theta, odds / (1 + odds))

    def learnt(self, rows: Dataset[ScoredRows]) -> Self:
        """Find θ where the likelihood's slope is 0, in a bracket that widens from the last θ."""
        total, weight = rows.reduce(lambda block: (block.weights @ block.y[:, 0], block.weights.sum()))
        bounds = np.log([_LEAST_THETA, _AS_POISSON * max(total / weight, 1)])
        slope = functools.cache(lambda log_theta: rows.reduce(functools.partial(_slope, np.exp(log_theta))))
        near = float(np.clip(np.log(self.theta), *bounds))
        step = 0.1 if slope(near) > 0 else -0.1
        while (far := float(np.clip(near + step, *bounds))) != near:
            if slope(near) * slope(far) <= 0:
                near = scipy.optimize.brentq(slope, near, far, xtol=1e-11)
                break
            near = far
            step *= 4
        return replace(self, theta=float(np.exp(near)))


def _slope(theta: float, rows: ScoredRows) -> float:
    """The derivative of the log likelihood with respect to log θ."""
    y = rows.y[:, 0]
    mean = bounded_exp(rows.scores[:, 0])
    of_counts = scipy.special.digamma(y + theta) - scipy.special.digamma(theta)
    return float(theta * rows.weights @ (of_counts - np.log1p(mean / theta) + (mean - y) / (mean + theta)))
