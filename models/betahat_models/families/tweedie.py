"""Tweedie regression: amounts that are often exactly 0, as a year's claims are. The variance is φ·μ^p."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from betahat_models.core.arrays import Floats
from betahat_models.core.container import Fields, Number
from betahat_models.families.glm import LogLinkGlm, VarianceLoss, bounded_exp


@dataclass(frozen=True)
class HalfDeviance(VarianceLoss):
    """μ^(2−p)/(2 − p) + y·μ^(1−p)/(p − 1) − y^(2−p)/((p − 1)(2 − p)), where μ = exp(z)."""

    power: float

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        up = 2 - self.power
        down = self.power - 1
        rising = bounded_exp(up * z)
        falling = y / rising if up == down else y * bounded_exp(-down * z)
        return (rising / up + falling / down - y**up / (up * down))[:, 0], rising - falling

    def second_derivative(self, z: Floats, y: Floats) -> Floats:
        down = self.power - 1
        return np.asarray((1 - down) * self.information(z) + down * y * bounded_exp(-down * z))

    def information(self, z: Floats) -> Floats:
        return bounded_exp((2 - self.power) * z)


@dataclass(frozen=True)
class Tweedie(LogLinkGlm):
    name = "tweedie"
    loss_name = "tweedie"
    title = "Tweedie regression"
    out_of_bounds = "is negative, and family=tweedie predicts amounts from 0 up"
    has_scale = True
    stored: ClassVar[Fields] = {"tweedie_power": Number(1.001, 1.999)}

    tweedie_power: float = 1.5

    @property
    def loss(self) -> VarianceLoss:
        return HalfDeviance(self.tweedie_power)

    def deviation(self, mean: Floats) -> Floats:
        return np.asarray(mean ** (self.tweedie_power / 2))

    def saturated_log_likelihood(self, y: Floats) -> Floats:
        """The density has no closed form so, as in R, there is no likelihood or AIC."""
        return np.full_like(y, np.nan)

    def cumulative(self, values: Floats, scores: Floats, dispersion: float) -> Floats:
        """The exact chance of 0, and above that a gamma distribution with the right mean and variance."""
        means = bounded_exp(scores)
        claims = means ** (2 - self.tweedie_power) / (dispersion * (2 - self.tweedie_power))
        positive = np.maximum(-np.expm1(-claims), 1e-100)
        shape = 1 / np.maximum(positive * (1 + 1 / (claims * (2 - self.tweedie_power))) - 1, 1e-12)
        below = scipy.special.gammainc(shape, values.clip(0) * shape * positive / means)
        return np.where(values < 0, 0.0, 1 - positive * (1 - below))
