"""Two classes under the probit and the complementary log-log link."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import scipy

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats
from betahat_models.families.classifier import TwoClasses
from betahat_models.families.losses import Curvature, Loss, NoncanonicalLoss

_LARGEST_Z = 30.0
"""Past this, exp(exp(z)) and the normal tails leave nothing of a probability, and derivatives lose their digits."""
_SMALL_HAZARD = -15.0
"""Below this z, log(1 − exp(−exp(z))) is z − exp(z)/2 to rounding."""
_TAIL_DEGREE = 26
"""Of the polynomial that gives the normal tail to rounding."""


class Side(NamedTuple):
    """The logarithm of one class's probability, with its first two derivatives by the score."""

    log: Floats
    slope: Floats
    bend: Floats


@dataclass(frozen=True)
class LinkedCrossEntropy(NoncanonicalLoss):
    """−y·log F(z) − (1 − y)·log(1 − F(z)), for a distribution function F."""

    drift = 0.01  # These tails fall faster than the logistic's, so steps along them shrink.

    @abstractmethod
    def sides(self, z: Floats) -> tuple[Side, Side]:
        """Of 1 − F(z), and of F(z)."""

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        no, yes = self.sides(z)
        return -(y * yes.log + (1 - y) * no.log)[:, 0], -(y * yes.slope + (1 - y) * no.slope)

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        no, yes = self.sides(z)
        return Curvature(-yes.slope * no.slope if self.is_expected else -(y * yes.bend + (1 - y) * no.bend))


@dataclass(frozen=True)
class ProbitLoss(LinkedCrossEntropy):
    @property
    def max_curvature(self) -> float:
        return 1.0

    def sides(self, z: Floats) -> tuple[Side, Side]:
        """Both follow from the smaller tail, which takes one special function."""
        scaled = scipy.special.erfcx(np.abs(z) / np.sqrt(2))
        log_small, small_mills = np.log(scaled / 2) - z * z / 2, np.sqrt(2 / np.pi) / scaled
        small = np.exp(log_small)
        log_large, large_mills = np.log1p(-small), small_mills * small / (1 - small)

        def side(sign: int) -> Side:
            x = sign * z
            log, mills = np.where(x < 0, log_small, log_large), np.where(x < 0, small_mills, large_mills)
            return Side(log, sign * mills, -np.clip(mills * (mills + x), 0, 1))

        return side(-1), side(1)


@dataclass(frozen=True)
class CloglogLoss(LinkedCrossEntropy):
    def sides(self, z: Floats) -> tuple[Side, Side]:
        z = np.minimum(z, _LARGEST_Z)
        hazard = np.exp(z)
        log_risk = _log_risk(z)
        slope = np.exp(z - hazard - log_risk)
        return Side(-hazard, -hazard, -hazard), Side(log_risk, slope, np.minimum(slope * (1 - hazard - slope), 0))


@dataclass(frozen=True)
class Linked(TwoClasses):
    """Two classes whose logits are the logarithms of their probabilities."""

    @abstractmethod
    def log_probabilities(self, scores: Floats) -> tuple[Floats, Floats]:
        """Of the negative class, and of the positive one."""

    @abstractmethod
    def log_expressions(self, scores: ex.Expression) -> tuple[ex.Expression, ex.Expression]:
        """The same, for exports."""

    def mean(self, scores: Floats) -> Floats:
        return np.exp(self.log_probabilities(scores)[1])

    def logits(self, scores: Floats, positive: int | None) -> Floats:
        return np.hstack(self.log_probabilities(scores)[:: 1 if positive else -1])

    def expression(self, scores: ex.Expression, positive: int | None, class_count: int) -> ex.Expression:
        return ex.Join(self.log_expressions(scores)[:: 1 if positive else -1])


@dataclass(frozen=True)
class Probit(Linked):
    link_name = "probit"
    title = "Probit regression"

    @property
    def loss(self) -> Loss:
        return ProbitLoss()

    def score_name(self, target: str) -> str:
        return "the probit"

    def log_probabilities(self, scores: Floats) -> tuple[Floats, Floats]:
        return scipy.special.log_ndtr(-scores), scipy.special.log_ndtr(scores)

    def log_expressions(self, scores: ex.Expression) -> tuple[ex.Expression, ex.Expression]:
        """Few runtimes have erf in double precision, so the smaller tail is written as t·exp(P(t) − z²/2)."""
        t = 3.0 / (abs(scores) + 3.0)
        smooth = np.polynomial.Chebyshev.interpolate(
            lambda t: np.log(scipy.special.erfcx((3 / t - 3) / np.sqrt(2)) / (2 * t)), _TAIL_DEGREE, [0, 1]
        )
        x = 2.0 * t - 1.0
        polynomial = ex.constant(0.0)
        for coefficient in np.polynomial.chebyshev.cheb2poly(smooth.coef)[::-1]:
            polynomial = polynomial * x + coefficient
        smaller = ex.log(t) + polynomial - scores * scores / 2.0
        larger = ex.log(1.0 - ex.exp(smaller))
        return ex.where(scores < 0.0, larger, smaller), ex.where(scores < 0.0, smaller, larger)


@dataclass(frozen=True)
class Cloglog(Linked):
    """The score is the logarithm of a cumulative hazard, so an exposure multiplies that hazard."""

    link_name: ClassVar[str | None] = "cloglog"
    title = "Complementary log-log regression"
    ratio_name = "hazard_ratio"
    takes_exposure = True

    @property
    def loss(self) -> Loss:
        return CloglogLoss()

    def score_name(self, target: str) -> str:
        return "the log cumulative hazard"

    def log_probabilities(self, scores: Floats) -> tuple[Floats, Floats]:
        scores = np.minimum(scores, _LARGEST_Z)
        return -np.exp(scores), _log_risk(scores)

    def log_expressions(self, scores: ex.Expression) -> tuple[ex.Expression, ex.Expression]:
        hazard = ex.exp(ex.minimum(scores, _LARGEST_Z))
        log_risk = ex.log(1.0 - ex.exp(-ex.maximum(hazard, float(np.exp(_SMALL_HAZARD)))))
        return -hazard, ex.where(scores < _SMALL_HAZARD, scores - hazard / 2.0, log_risk)


def _log_risk(z: Floats) -> Floats:
    """log(1 − exp(−exp(z)))."""
    hazard = np.exp(np.maximum(z, -700.0))
    return np.where(z < _SMALL_HAZARD, z - hazard / 2, np.log(-np.expm1(-hazard)))
