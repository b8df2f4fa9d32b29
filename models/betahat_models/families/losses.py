"""The loss of one row, and its derivatives, as a function of its scores z (n, k) and targets y."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats


@dataclass(frozen=True)
class Curvature:
    """For each row, the symmetric k × k matrix diag(diagonal) + Σ u·vᵀ over `pairs`. All are (n, k)."""

    diagonal: Floats
    pairs: tuple[tuple[Floats, Floats], ...] = ()

    def entry(self, a: int, b: int) -> Floats:
        own = self.diagonal[:, a] if a == b else np.zeros(len(self.diagonal))
        for u, v in self.pairs:
            own = own + u[:, a] * v[:, b]
        return own

    def own(self) -> Floats:
        """The diagonal entries, (n, k)."""
        return sum((u * v for u, v in self.pairs), self.diagonal)

    def times(self, change: Floats) -> Floats:
        product = self.diagonal * change
        for u, v in self.pairs:
            product += u * np.einsum("nk,nk->n", v, change)[:, None]
        return product

    def scaled(self, factor: Floats) -> "Curvature":
        """Each row's matrix times that row's factor."""
        column = factor[:, None]
        return Curvature(self.diagonal * column, tuple((u * column, v) for u, v in self.pairs))

    def astype(self, precision: Any) -> "Curvature":
        pairs = tuple((u.astype(precision, copy=False), v.astype(precision, copy=False)) for u, v in self.pairs)
        return Curvature(self.diagonal.astype(precision, copy=False), pairs)

    def without(self, score: int) -> "Curvature":
        def cut(values: Floats) -> Floats:
            return np.delete(values, score, axis=1)

        return Curvature(cut(self.diagonal), tuple((cut(u), cut(v)) for u, v in self.pairs))

    def matrices(self) -> Floats:
        """Written out, (n, k, k)."""
        diagonal = self.diagonal[:, :, None] * np.eye(self.diagonal.shape[1])
        return sum((u[:, :, None] * v[:, None, :] for u, v in self.pairs), diagonal)


_LARGEST_EXPONENT = 709.0


class Family(ABC):
    shift_invariant = False
    """Whether adding one number to all of a row's scores leaves its loss as it is."""

    @property
    def steepest(self) -> float:
        """About the largest curvature of the loss, which sets step sizes and the range of penalties."""
        return 0.25

    @abstractmethod
    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The loss (n,) and its gradient (n, k)."""

    @abstractmethod
    def curvature(self, z: Floats, y: Floats) -> Curvature: ...


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("nk,nk->n", a, b))[:, None]


def log_softmax(z: Floats) -> Floats:
    # NumPy reduces short rows slowly, and whole columns quickly.
    shifted = np.array(z, order="F" if z.shape[1] < 8 else "C")
    shifted -= np.maximum.reduce(shifted, 1, keepdims=True)
    logs: Floats = np.subtract(shifted, np.log(np.add.reduce(np.exp(shifted), 1, keepdims=True)), order="C")
    return logs


def expit(z: Floats) -> Floats:
    """1 / (1 + exp(−z)). SciPy's own takes longer to import than the rest of a server that predicts."""
    return np.asarray(1 / (1 + np.exp(np.minimum(-z, _LARGEST_EXPONENT))))


def softplus(z: Floats) -> Floats:
    """log(1 + exp(z)), finite where exp(z) would overflow."""
    return np.asarray(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))))


@dataclass(frozen=True)
class Squared(Family):
    """½(y − z)²."""

    @property
    def steepest(self) -> float:
        return 1.0

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        residual = z - y
        return 0.5 * residual[:, 0] ** 2, residual

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        return Curvature(np.ones_like(z))


@dataclass(frozen=True)
class Absolute(Family):
    """|y − z| with its corner rounded over a width μ: s − μ·log((μ + s)/2μ), where s² = (y − z)² + μ².

    This is the log-barrier form of the linear programme, on which Newton's method is reliable. Its
    minimiser's mean absolute error is within μ of the least.
    """

    width: float = 1.0

    @property
    def steepest(self) -> float:
        return 0.5 / self.width

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        s = np.hypot(z - y, self.width)
        loss = s - self.width * np.log((self.width + s) / (2 * self.width))
        return loss[:, 0], (z - y) / (self.width + s)

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        s = np.hypot(z - y, self.width)
        return Curvature(self.width / (s * (self.width + s)))


@dataclass(frozen=True)
class Logistic(Family):
    """Bernoulli cross-entropy of targets in [0, 1], summed over columns: several are one-versus-rest."""

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        # One exponential serves both, and each keeps its digits where a probability rounds to 1.
        small = np.exp(np.copysign(z, -1.0))
        wrong = ~np.signbit(z) - y
        loss = wrong * z + np.log1p(small)
        wrong -= np.copysign(small / (1 + small), z)
        return loss[:, 0] if z.shape[1] == 1 else loss.sum(axis=1), wrong

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        # p(1 − p) in a form that keeps its digits where p rounds to 1.
        small = np.exp(np.copysign(z, -1.0))
        return Curvature(small / np.square(1 + small))


@dataclass(frozen=True)
class Softmax(Family):
    """−Σ y·log softmax(z), for y on the simplex."""

    shift_invariant = True

    @property
    def steepest(self) -> float:
        return 0.5

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        log_p = log_softmax(z)
        return -_dot(y, log_p)[:, 0], np.exp(log_p) - y

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        p = np.exp(log_softmax(z))
        return Curvature(p, ((-p, p),))


def _focal(log_p: Floats, gamma: float) -> tuple[Floats, Floats, Floats]:
    """f(t) = −(1 − eᵗ)^γ·t at t = log p, and its first two derivatives."""
    p = np.exp(log_p)
    q = np.maximum(-np.expm1(log_p), 1e-100)
    ratio, power = p * log_p / q, q**gamma
    first = power * (gamma * ratio - 1)
    second = gamma * power * (ratio + p / q * (2 - (gamma - 1) * ratio))
    return -power * log_p, first, second


@dataclass(frozen=True)
class BinaryFocal(Family):
    """−(1 − p)^γ·log p, where p is the sigmoid's probability of the true side; summed over columns."""

    gamma: float

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        side = 2 * y - 1
        loss, first, _ = _focal(-softplus(-side * z), self.gamma)
        return loss.sum(axis=1), first * side * expit(-side * z)

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        margin = (2 * y - 1) * z
        _, first, second = _focal(-softplus(-margin), self.gamma)
        q = expit(-margin)
        return Curvature(second * q * q - first * q * expit(margin))


@dataclass(frozen=True)
class SoftmaxFocal(Softmax):
    """−(1 − p)^γ·log p, where p is the softmax probability of the true class."""

    gamma: float

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        log_p = log_softmax(z)
        loss, first, _ = _focal(_dot(y, log_p), self.gamma)
        return loss[:, 0], first * (y - np.exp(log_p))

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        log_p = log_softmax(z)
        _, first, second = _focal(_dot(y, log_p), self.gamma)
        p = np.exp(log_p)
        return Curvature(-first * p, ((first * p, p), (second * (y - p), y - p)))


def soft_norm(z: Floats) -> Floats:
    """sqrt(1 + ‖z‖²) of each row, (n, 1)."""
    return np.asarray(np.sqrt(1 + _dot(z, z)))


@dataclass(frozen=True)
class LogitNorm(Family):
    """Cross-entropy of the logits z / (τ·sqrt(1 + ‖z‖²)).

    Without the 1, the loss would not depend on the size of z, and a penalty would leave no minimum.
    """

    tau: float

    @property
    def steepest(self) -> float:
        return 0.5 / self.tau**2

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        norm = soft_norm(z)
        u = z / norm
        loss, g = Softmax().evaluate(u / self.tau, y)
        return loss, (g - u * _dot(u, g)) / (self.tau * norm)

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        # J·(diag p − ppᵀ)·J + Σ gₐ·∇²logitₐ, where J = (I − uuᵀ)/(τ·norm) is the logits' Jacobian.
        norm = soft_norm(z)
        u = z / norm
        p = np.exp(log_softmax(u / self.tau))
        g = p - y
        outer, inner = 1 / (self.tau * norm) ** 2, 1 / (self.tau * norm**2)
        moved = p * (u - _dot(p, u))
        mixed = -outer * moved - inner * g
        along = outer * _dot(u, moved) + 3 * inner * _dot(u, g)
        pairs = ((-outer * p, p), (mixed + along * u, u), (u, mixed))
        return Curvature(outer * p - inner * _dot(u, g), pairs)


@dataclass(frozen=True)
class Referenced(Family):
    """A shift-invariant family with one class's score fixed at 0, which makes the others unique."""

    family: Family
    reference: int

    @property
    def steepest(self) -> float:
        return self.family.steepest

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        loss, gradient = self.family.evaluate(np.insert(z, self.reference, 0.0, axis=1), y)
        return loss, np.delete(gradient, self.reference, axis=1)

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        return self.family.curvature(np.insert(z, self.reference, 0.0, axis=1), y).without(self.reference)
