"""Logistic regression: one score, the log odds of the positive one of two classes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.container import Fields, Number
from betahat_models.core.expressions import Expression
from betahat_models.families.classifier import TwoClasses, focal_terms
from betahat_models.families.losses import Curvature, Loss, expit, softplus


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """Bernoulli cross-entropy of targets in [0, 1], summed over columns: several are one-versus-rest."""

    steady = True
    flattens = True

    @property
    def max_curvature(self) -> float:
        return 0.25

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        # One exponential serves both, and each keeps its digits where a probability rounds to 1.
        small = np.exp(-np.abs(z))
        wrong = ~np.signbit(z) - y
        loss = wrong * z + np.log1p(small)
        wrong -= np.copysign(small / (1 + small), z)
        return loss[:, 0] if z.shape[1] == 1 else loss.sum(axis=1), wrong

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        # p(1 − p) in a form that keeps its digits where p rounds to 1.
        small = np.exp(-np.abs(z))
        return Curvature(small / np.square(1 + small))

    def log_curvature_slopes(self, z: Floats) -> tuple[Floats, Floats]:
        p = expit(z)
        return 1 - 2 * p, -2 * p * (1 - p)


@dataclass(frozen=True)
class BinaryFocal(Loss):
    """−(1 − p)^γ·log p, where p is the sigmoid's probability of the true side; summed over columns."""

    steady = True

    gamma: float

    @property
    def max_curvature(self) -> float:
        return 0.25

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        side = 2 * y - 1
        loss, first, _ = focal_terms(-softplus(-side * z), self.gamma)
        return loss.sum(axis=1), first * side * expit(-side * z)

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        margin = (2 * y - 1) * z
        _, first, second = focal_terms(-softplus(-margin), self.gamma)
        q = expit(-margin)
        return Curvature(second * q * q - first * q * expit(margin))


@dataclass(frozen=True)
class Logistic(TwoClasses):
    link_name = "logit"
    ratio_name: ClassVar[str | None] = "odds_ratio"
    title = "Logistic regression"
    linear_logits = True
    takes_firth = True

    @property
    def loss(self) -> Loss:
        return BinaryCrossEntropy()

    @property
    def likelihood(self) -> Loss:
        return BinaryCrossEntropy()

    def errors(self, y: Floats, scores: Floats, positive: int | None) -> Floats:
        return np.asarray(softplus(scores) - self.targets(y, positive) * scores)

    def score_name(self, target: str) -> str:
        return "log odds"

    def mean(self, scores: Floats) -> Floats:
        return expit(scores)

    def logits(self, scores: Floats, positive: int | None) -> Floats:
        logits = np.zeros((len(scores), 2))
        logits[:, positive or 0] = scores[:, 0]
        return logits

    def expression(self, scores: Expression, positive: int | None, class_count: int) -> Expression:
        return scores * np.array([0.0, 1.0] if positive else [1.0, 0.0])


@dataclass(frozen=True)
class FocalLogistic(Logistic):
    loss_name = "focal"
    ratio_name = None
    needs_hard_labels = True
    takes_firth = False
    takes_trials = False
    stored: ClassVar[Fields] = {"focal_gamma": Number(0, 100)}

    focal_gamma: float = 2.0

    @property
    def loss(self) -> Loss:
        return BinaryFocal(self.focal_gamma)
