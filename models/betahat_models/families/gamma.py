"""Gamma regression: positive amounts, whose standard deviation is in proportion to their mean exp(z)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Mask
from betahat_models.families.family import Family, FitTotals
from betahat_models.families.glm import LogLinkGlm, VarianceLoss, bounded_exp


@dataclass(frozen=True)
class HalfDeviance(VarianceLoss):
    """y/μ − 1 − log(y/μ), where μ = exp(z)."""

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        logs = np.log(y) - z
        ratios = bounded_exp(logs)
        return (ratios - 1 - logs)[:, 0], 1 - ratios

    def second_derivative(self, z: Floats, y: Floats) -> Floats:
        return bounded_exp(np.log(y) - z)

    def information(self, z: Floats) -> Floats:
        return np.ones_like(z)


@dataclass(frozen=True)
class Gamma(LogLinkGlm):
    name = "gamma"
    loss_name = "gamma"
    title = "Gamma regression"
    out_of_bounds = "is not above 0, as family=gamma needs; family=tweedie takes amounts with zeros"
    has_scale = True
    # Residuals are on the scale of the link, not Pearson's, so that an interval stays above 0.
    residuals = Family.residuals
    interval = Family.interval

    @property
    def loss(self) -> VarianceLoss:
        return HalfDeviance()

    @property
    def extra_parameters(self) -> int:
        return 1

    def is_impossible(self, y: Floats) -> Mask:
        return y <= 0

    def deviation(self, mean: Floats) -> Floats:
        return mean

    def saturated_log_likelihood(self, y: Floats) -> Floats:
        """The part that does not depend on the shape."""
        return np.asarray(-np.log(y))

    def likelihood_figures(self, totals: FitTotals) -> dict[str, Any]:
        """As in R, the likelihood is taken at the shape that the mean deviance implies."""
        figures = super().likelihood_figures(totals)
        weight = totals.targets.weight / totals.unit
        half = max(figures["deviance"], 1e-300) / 2
        shape = weight / (2 * half)
        of_shape = weight * (shape * np.log(shape) - shape - scipy.special.gammaln(shape)) - shape * half
        return figures | {"log_likelihood": figures["log_likelihood"] + half + of_shape}

    def cumulative(self, values: Floats, scores: Floats, dispersion: float) -> Floats:
        return np.asarray(scipy.special.gammainc(1 / dispersion, values.clip(0) * bounded_exp(-scores) / dispersion))
