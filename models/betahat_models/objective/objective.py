"""Σ w·loss(y, z) / Σ w  +  ½·Σ l2·θ²  +  Σ l1·|θ|, over a flat vector of parameters θ."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from betahat_models.arrays import Floats, Mask
from betahat_models.dataset import Dataset
from betahat_models.objective.curvature import Curvature
from betahat_models.objective.families import Family, Squared
from betahat_models.objective.predictors import Linear, Network
from betahat_models.objective.terms import Block

T = TypeVar("T")

_MAX_KEPT_GRAM = 2_000
"""A constant Hessian of up to this many parameters is worked out once, even if only part is asked for."""


@dataclass(frozen=True)
class Point:
    """The objective's `value` at `theta`, and the gradient of its smooth part."""

    theta: Floats
    value: float
    gradient: Floats
    l1: Floats | None = None

    @property
    def violation(self) -> Floats:
        """How far each parameter is from its optimality condition: the least subgradient, in size."""
        if self.l1 is None:
            return np.asarray(np.abs(self.gradient))
        at_zero = np.maximum(np.abs(self.gradient) - self.l1, 0)
        return np.asarray(np.where(self.theta == 0, at_zero, np.abs(self.gradient + self.l1 * np.sign(self.theta))))

    @property
    def optimality(self) -> float:
        """Terms and targets have unit scale here, so this does not depend on the user's units."""
        return float(self.violation.max(initial=0.0))

    def rise_to(self, other: "Point") -> float:
        """The change in value. One too small to survive subtraction is found from the two gradients."""
        rise = other.value - self.value
        if not abs(rise) <= 1e-11 * max(abs(self.value), 1e-3):
            return rise
        return self.expected_rise(other.theta, (self.gradient + other.gradient) / 2)

    def expected_rise(self, theta: Floats, gradient: Floats) -> float:
        smooth = float(gradient @ (theta - self.theta))
        return smooth if self.l1 is None else smooth + float(self.l1 @ (np.abs(theta) - np.abs(self.theta)))


class TwiceDifferentiable(Protocol):
    def at(self, theta: Floats) -> Point: ...

    def hessian(self, theta: Floats) -> Floats: ...


@dataclass(frozen=True)
class Objective:
    data: Dataset[Block]
    row_count: int
    total_weight: float
    family: Family
    predictor: Linear | Network
    l2: Floats
    l1: Floats | None = None
    memo: dict[str, Any] = field(default_factory=dict)
    """Sums that do not depend on the penalty. Objectives along a path of penalties share them."""

    @property
    def linear(self) -> Linear:
        assert isinstance(self.predictor, Linear), "only gradient methods take a hidden layer"
        return self.predictor

    @property
    def quadratic(self) -> bool:
        return isinstance(self.family, Squared) and isinstance(self.predictor, Linear)

    def remembered(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self.memo:
            self.memo[name] = compute()
        value: T = self.memo[name]
        return value

    def block_sums(self, block: Block, theta: Floats) -> tuple[float, Floats]:
        """One block's weighted sum of losses, and its gradient."""
        z, backward = self.predictor.forward(block.terms, theta)
        loss, gradient = self.family.evaluate(z, block.y)
        return float(block.weights @ loss), backward(gradient * block.weights[:, None])

    def at(self, theta: Floats) -> Point:
        loss, gradient = self.data.reduce(lambda block: self.block_sums(block, theta))
        value = loss / self.total_weight + self.penalty(theta)
        return Point(theta, value, gradient / self.total_weight + self.l2 * theta, self.l1)

    def penalty(self, theta: Floats) -> float:
        return float(0.5 * self.l2 @ theta**2 + (0 if self.l1 is None else self.l1 @ np.abs(theta)))

    def shrink(self, theta: Floats, step: Floats) -> Floats:
        """The proximal step of the L1 penalty, which gives exact zeros."""
        if self.l1 is None:
            return theta
        return np.asarray(np.sign(theta) * np.maximum(np.abs(theta) - step * self.l1, 0))

    def curvature(self, block: Block, theta: Floats) -> Curvature:
        """Each row's share of the second derivative with respect to its scores."""
        z = block.terms.times(self.linear.matrix(theta))
        return self.family.curvature(z, block.y).scaled(block.weights / self.total_weight)

    def hessian(self, theta: Floats, active: Mask | None = None) -> Floats:
        """The Hessian of the smooth part, among the `active` parameters."""
        everything = np.ones(len(theta), dtype=bool)
        active = everything if active is None else active

        def of_loss(wanted: Mask) -> Floats:
            return self.outer_sum(lambda block: self.curvature(block, theta), wanted)

        if self.quadratic and (len(theta) <= _MAX_KEPT_GRAM or active.all()):
            hessian = self.remembered("gram", lambda: of_loss(everything))[np.ix_(active, active)]
        else:
            hessian = of_loss(active)
        hessian[np.diag_indices_from(hessian)] += self.l2[active]
        return hessian

    def outer_sum(self, middle: Callable[[Block], Curvature], active: Mask) -> Floats:
        """Σ M ⊗ xxᵀ over the rows, where `middle` gives each row's k × k matrix M."""
        wanted = self.linear.matrix(active)
        pairs = [(a, b) for a in range(len(wanted)) for b in range(a + 1)]

        def block_parts(block: Block) -> list[Any]:
            matrices, whole = middle(block), block.terms.explicit()
            terms = [whole.select(columns) for columns in wanted]
            return [
                terms[a].cross(matrices.entry(a, b), terms[b]) if a == b or matrices.pairs else 0.0 for a, b in pairs
            ]

        edges = np.concatenate([[0], np.cumsum(wanted.sum(axis=1))])
        total = np.empty((edges[-1], edges[-1]))
        for (a, b), part in zip(pairs, self.data.reduce(block_parts), strict=True):
            part = part.toarray() if hasattr(part, "toarray") else part
            total[edges[a] : edges[a + 1], edges[b] : edges[b + 1]] = part
            total[edges[b] : edges[b + 1], edges[a] : edges[a + 1]] = np.transpose(part)
        return total
