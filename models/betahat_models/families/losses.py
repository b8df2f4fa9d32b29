"""What solvers know of a family: the loss of one row, and its derivatives, by its scores z (n, k) and targets y."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from betahat_models.core.arrays import Floats

_LARGEST_EXPONENT = 709.0


@dataclass(frozen=True)
class Curvature:
    """For each row, the symmetric k × k matrix diag(diagonal) + Σ u·vᵀ over `pairs`. All are (n, k)."""

    diagonal: Floats
    pairs: tuple[tuple[Floats, Floats], ...] = ()

    def entry(self, a: int, b: int) -> Floats:
        entry = self.diagonal[:, a] if a == b else np.zeros(len(self.diagonal))
        return sum((u[:, a] * v[:, b] for u, v in self.pairs), entry)

    def diagonal_entries(self) -> Floats:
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


class Loss(ABC):
    """A loss that declares no trait is minimised by plain Newton steps. Each trait allows a solver some shortcut."""

    quadratic: ClassVar[bool] = False
    """It is ½(y − z)², so sums of products stand in for the rows, and one linear solve finds the minimum."""
    has_corner: ClassVar[bool] = False
    """It is minimised through ever finer forms of `rounded`."""
    steady: ClassVar[bool] = False
    """A row's curvature changes little in a short step, so one Hessian can steer many steps."""
    flattens: ClassVar[bool] = False
    """Far from its minimum Newton's steps fall short, so longer ones are tried."""
    shift_invariant: ClassVar[bool] = False
    """Adding one number to all of a row's scores leaves its loss as it is."""
    drift: ClassVar[float] = 0.5
    """Where there is no minimum, each Newton step moves some score by more than this."""
    shares_slopes: ClassVar[bool] = False
    """Its scores differ by their intercepts alone."""
    couples_rows: ClassVar[bool] = False
    """It is no sum over separate rows, and has an objective of its own."""

    @property
    def max_curvature(self) -> float | None:
        """About the largest curvature, where that is bounded. A fit to a sample is then a safe start for all rows."""
        return None

    @property
    def typical_curvature(self) -> float:
        """Sets first step sizes and the range of penalties. A loss with no bound is scaled to start from 1."""
        return self.max_curvature or 1.0

    @abstractmethod
    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The loss (n,) and its gradient (n, k)."""

    @abstractmethod
    def curvature(self, z: Floats, y: Floats) -> Curvature:
        """The second derivatives of each row's loss."""

    def rounded(self, width: float) -> "Loss":
        """The loss with any corner rounded over this width."""
        return self

    def expected(self) -> "Loss":
        """The loss whose curvature gives the standard errors: the expected information, where that differs."""
        return self

    def log_curvature_slopes(self, z: Floats) -> tuple[Floats, Floats]:
        """The first two derivatives of the logarithm of the curvature. Only Firth's method asks for them."""
        raise NotImplementedError


@dataclass(frozen=True)
class NoncanonicalLoss(Loss):
    """The loss of a family under another link than its own, so that its curvature depends on the targets."""

    steady = True

    is_expected: bool = field(default=False, kw_only=True)
    """Whether `curvature` gives its mean over the targets."""

    def expected(self) -> Loss:
        return replace(self, is_expected=True)


@dataclass(frozen=True)
class Referenced(Loss):
    """A shift-invariant loss with one class's score fixed at 0, which makes the others unique."""

    loss: Loss
    reference: int

    @property
    def steady(self) -> bool:  # type: ignore[override]
        return self.loss.steady

    @property
    def max_curvature(self) -> float | None:
        return self.loss.max_curvature

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        loss, gradient = self.loss.evaluate(np.insert(z, self.reference, 0.0, axis=1), y)
        return loss, np.delete(gradient, self.reference, axis=1)

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        return self.loss.curvature(np.insert(z, self.reference, 0.0, axis=1), y).without(self.reference)


@dataclass(frozen=True)
class Recentred(Loss):
    """A loss whose scores are measured from `centre`, and whose values are in units of `unit`."""

    loss: Loss
    centre: float | tuple[float, ...]
    unit: float

    @property
    def steady(self) -> bool:  # type: ignore[override]
        return self.loss.steady

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        loss, gradient = self.loss.evaluate(z + self.centre, y)
        return loss / self.unit, gradient / self.unit

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        return self.loss.curvature(z + self.centre, y).scaled(np.array([1 / self.unit]))

    def expected(self) -> Loss:
        return Recentred(self.loss.expected(), self.centre, self.unit)

    def log_curvature_slopes(self, z: Floats) -> tuple[Floats, Floats]:
        return self.loss.log_curvature_slopes(z + self.centre)


@dataclass(frozen=True)
class PartialLikelihood(Loss):
    """Cox's, of times that are negative where they are censored. `PartialObjective` works it out."""

    steady = True
    couples_rows = True

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        raise NotImplementedError


def row_dot(a: Floats, b: Floats) -> Floats:
    """The dot product of each row, (n, 1)."""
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


def soft_norm(z: Floats) -> Floats:
    """sqrt(1 + ‖z‖²) of each row, (n, 1)."""
    return np.asarray(np.sqrt(1 + row_dot(z, z)))
