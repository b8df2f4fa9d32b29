"""Softmax regression: a logit for each class, all fitted together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.container import Fields, Number
from betahat_models.core.expressions import Expression
from betahat_models.families.classifier import Classifier, focal_terms
from betahat_models.families.losses import Curvature, Loss, log_softmax, row_dot, soft_norm


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """−Σ y·log softmax(z), for y on the simplex."""

    steady = True
    shift_invariant = True

    @property
    def max_curvature(self) -> float:
        return 0.5

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        log_p = log_softmax(z)
        return -row_dot(y, log_p)[:, 0], np.exp(log_p) - y

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        p = np.exp(log_softmax(z))
        return Curvature(p, ((-p, p),))


@dataclass(frozen=True)
class Focal(CrossEntropy):
    """−(1 − p)^γ·log p, where p is the softmax probability of the true class."""

    gamma: float

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        log_p = log_softmax(z)
        loss, first, _ = focal_terms(row_dot(y, log_p), self.gamma)
        return loss[:, 0], first * (y - np.exp(log_p))

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        log_p = log_softmax(z)
        _, first, second = focal_terms(row_dot(y, log_p), self.gamma)
        p = np.exp(log_p)
        return Curvature(-first * p, ((first * p, p), (second * (y - p), y - p)))


@dataclass(frozen=True)
class LogitNorm(Loss):
    """Cross-entropy of the logits z / (τ·sqrt(1 + ‖z‖²)).

    Without the 1, the loss would not depend on the size of z, and a penalty would leave no minimum.
    """

    steady = True

    tau: float

    @property
    def max_curvature(self) -> float:
        return 0.5 / self.tau**2

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        norm = soft_norm(z)
        u = z / norm
        loss, g = CrossEntropy().evaluate(u / self.tau, y)
        return loss, (g - u * row_dot(u, g)) / (self.tau * norm)

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        # J·(diag p − ppᵀ)·J + Σ gₐ·∇²logitₐ, where J = (I − uuᵀ)/(τ·norm) is the logits' Jacobian.
        norm = soft_norm(z)
        u = z / norm
        p = np.exp(log_softmax(u / self.tau))
        g = p - y
        outer = 1 / (self.tau * norm) ** 2
        inner = 1 / (self.tau * norm**2)
        moved = p * (u - row_dot(p, u))
        mixed = -outer * moved - inner * g
        along = outer * row_dot(u, moved) + 3 * inner * row_dot(u, g)
        pairs = ((-outer * p, p), (mixed + along * u, u), (u, mixed))
        return Curvature(outer * p - inner * row_dot(u, g), pairs)


@dataclass(frozen=True)
class Softmax(Classifier):
    name = "softmax"
    link_name = "logit"
    title = "Softmax regression"
    score_per_class = True
    linear_logits = True

    @property
    def loss(self) -> Loss:
        return CrossEntropy()

    @property
    def likelihood(self) -> Loss | None:
        return CrossEntropy()

    def score_name(self, target: str) -> str:
        return "the logit"

    def logits(self, scores: Floats, positive: int | None) -> Floats:
        return scores

    def expression(self, scores: Expression, positive: int | None, class_count: int) -> Expression:
        return scores


@dataclass(frozen=True)
class FocalSoftmax(Softmax):
    loss_name = "focal"
    ratio_name = None
    needs_hard_labels = True
    stored: ClassVar[Fields] = {"focal_gamma": Number(0, 100)}

    focal_gamma: float = 2.0

    @property
    def loss(self) -> Loss:
        return Focal(self.focal_gamma)


@dataclass(frozen=True)
class LogitNormSoftmax(Softmax):
    loss_name = "logit_norm"
    ratio_name = None
    normalises_scores = True
    stored: ClassVar[Fields] = {"logit_norm_tau": Number(0, 100)}

    logit_norm_tau: float = 0.04

    @property
    def loss(self) -> Loss:
        return LogitNorm(self.logit_norm_tau)

    @property
    def likelihood(self) -> None:
        """Normalised logits leave the size of the coefficients nearly free."""
        return None

    def class_refusal(self, classes: Sequence[Any]) -> str | None:
        return "loss=logit_norm needs family=softmax and three or more classes" if len(classes) < 3 else None
