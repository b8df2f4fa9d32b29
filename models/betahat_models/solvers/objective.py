"""Σ w·loss(y, z) / Σ w  +  ½·Σ l2·θ²  +  Σ l1·|θ|, over a flat vector of parameters θ."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.dataset import Dataset
from betahat_models.families.losses import Curvature, Loss
from betahat_models.solvers.solution import Point
from betahat_models.terms.blocks import Block, Linear, Network, Products, SharedSlopes, assembled

T = TypeVar("T")

MAX_KEPT_GRAM = 2_000
"""A constant Hessian of up to this many parameters is worked out once, even if only part is asked for."""


@dataclass(frozen=True)
class Quadratic:
    """The mean squared loss written out: its value and gradient at zero, and its Hessian."""

    value: float
    gradient: Floats
    gram: Floats

    def at(self, theta: Floats) -> tuple[float, Floats]:
        gradient = self.gradient + self.gram @ theta
        return max(self.value + float((self.gradient + gradient) @ theta) / 2, 0.0), gradient


@dataclass(frozen=True)
class Objective:
    """The penalised mean loss of some rows, with its derivatives."""

    data: Dataset[Block]
    row_count: int
    total_weight: float
    row_loss: Loss
    predictor: Linear | Network
    l2: Floats
    l1: Floats | None = None
    memo: dict[str, Any] = field(default_factory=dict)
    """Sums that do not depend on the penalty. Objectives along a path of penalties share them."""
    hints: dict[str, Any] = field(default_factory=dict)
    """Approximations that only steer a solver, so that the folds of a fit can share them too."""
    summary: Quadratic | None = None
    """Where it is given, it stands in for the rows."""
    constraints: Floats | None = None
    """Rows of unit length, whose products with the parameters may not be negative."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the data and all that was worked out: a block's function takes this to where the rows are."""
        return self.__dict__ | {"data": None, "memo": {}, "hints": {}, "summary": None, "constraints": None}

    @property
    def linear(self) -> Linear:
        assert isinstance(self.predictor, Linear), "only gradient methods take a hidden layer"
        return self.predictor

    @property
    def quadratic(self) -> bool:
        return self.row_loss.quadratic and isinstance(self.predictor, Linear)

    @property
    def flattens(self) -> bool:
        """Whether its loss flattens out and a ridge gives it a minimum, so that it can take bold steps."""
        return self.row_loss.flattens and self.l1 is None and bool(self.l2.any())

    def penalised(self, l2: Floats, l1: Floats | None, summary: Quadratic | None = None) -> "Objective":
        """Put the same loss under another penalty. A path makes hundreds, which `dataclasses.replace` would slow."""
        rows = (self.data, self.row_count, self.total_weight)
        return type(self)(
            *rows, self.row_loss, self.predictor, l2, l1, self.memo, self.hints, summary, self.constraints
        )

    def remembered(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self.memo:
            self.memo[name] = compute()
        value: T = self.memo[name]
        return value

    def _latest(self, name: str, theta: Floats, compute: Callable[[], T]) -> T:
        """Keep one answer, since the next penalty, or the standard errors, start where a solver stopped."""
        if self.memo.get(name, (None,))[0] != (key := self._key(theta)):
            self.memo[name] = key, compute()
        value: T = self.memo[name][1]
        return value

    def _key(self, theta: Floats) -> tuple[Any, ...]:
        return theta.tobytes(), self.row_loss, self.predictor

    def knows_loss(self, theta: Floats) -> bool:
        return bool(self.memo.get("loss", (None,))[0] == self._key(theta))

    def keep_loss(self, theta: Floats, sums: tuple[float, Floats]) -> None:
        """Keep the total of `block_sums`, from a pass that someone else made."""
        self.memo["loss"] = self._key(theta), sums

    def written_out(self) -> Quadratic:
        def compute() -> Quadratic:
            zero = np.zeros_like(self.l2)
            return Quadratic(*self.loss(zero), self.loss_hessian(zero))

        return self.remembered("quadratic", compute)

    def summarised(self) -> "Objective":
        """Give the same least squares with no more passes. Its gradient has the rounding of the normal equations."""
        return self.penalised(self.l2, self.l1, self.written_out())

    def block_sums(self, block: Block, theta: Floats) -> tuple[float, Floats]:
        """Sum one block's weighted losses, and their gradient."""
        z, backward = self.predictor.forward(block.terms, theta)
        loss, slopes = self.weighted(block, z)
        if z.shape[1] == 1:
            block.latest[:] = [(theta, z)]
        return loss, backward(slopes)

    def weighted(self, block: Block, z: Floats) -> tuple[float, Floats]:
        """Add the offset to some scores, in place. Give the sum of the weighted losses there, and their slopes."""
        loss, slopes = self.row_loss.evaluate(block.with_offset(z), block.y)
        slopes *= block.weights[:, None]
        return float(block.weights @ loss), slopes

    def loss(self, theta: Floats) -> tuple[float, Floats]:
        """Find the mean loss and its gradient."""
        if self.summary is not None:
            return self.summary.at(theta)
        loss, gradient = self._latest("loss", theta, lambda: self.data.reduce(lambda b: self.block_sums(b, theta)))
        return loss / self.total_weight, gradient / self.total_weight

    def at(self, theta: Floats) -> Point:
        loss, gradient = self.loss(theta)
        ridge = self.l2 * theta
        penalty = 0.5 * (ridge @ theta) + (0 if self.l1 is None else self.l1 @ np.abs(theta))
        return Point(theta, float(loss + penalty), gradient + ridge, self.l1)

    def shrink(self, theta: Floats, step: Floats) -> Floats:
        """Take the proximal step of the L1 penalty, which gives exact zeros."""
        if self.l1 is None:
            return theta
        return np.asarray(np.sign(theta) * np.maximum(np.abs(theta) - step * self.l1, 0))

    def scores(self, block: Block, theta: Floats) -> Floats:
        known = block.latest and block.latest[0][0] is theta
        return block.latest[0][1] if known else block.with_offset(block.terms.times(self.linear.matrix(theta)))

    def curvature(self, block: Block, theta: Floats) -> Curvature:
        """Find each row's share of the second derivative with respect to its scores."""
        return self.row_loss.curvature(self.scores(block, theta), block.y).scaled(block.weights / self.total_weight)

    def hessian(self, theta: Floats, active: Mask | None = None) -> Floats:
        """Find the Hessian of the smooth part, among the `active` parameters."""
        if active is None or active.all() or (self.quadratic and len(theta) <= MAX_KEPT_GRAM):
            return self.with_ridge(self.whole_hessian(theta), active)
        return np.asarray(self.loss_hessian(theta, active) + np.diag(self.l2[active]))

    def whole_hessian(self, theta: Floats) -> Floats:
        """Find the Hessian of the loss alone. It is shared, so never write to it."""
        if self.quadratic:
            return self.written_out().gram
        return self._latest("hessian", theta, lambda: self.loss_hessian(theta))

    def regular(self, loss_hessian: Floats) -> Floats:
        """Add the ridge, and curvature where all classes move together: the optimum has no part in that."""
        hessian = self.with_ridge(loss_hessian)
        scores = self.linear.scores
        if self.row_loss.shift_invariant:
            terms = np.arange(self.linear.width)
            hessian.reshape(scores, len(terms), scores, len(terms))[:, terms, :, terms] += 1 / scores
        return hessian

    def with_ridge(self, loss_hessian: Floats, active: Mask | None = None) -> Floats:
        hessian = loss_hessian.copy() if active is None else loss_hessian[np.ix_(active, active)]
        hessian.flat[:: len(hessian) + 1] += self.l2 if active is None else self.l2[active]
        return hessian

    def loss_hessian(self, theta: Floats, active: Mask | None = None, precision: Any = np.float64) -> Floats:
        return self.outer_sum(lambda block: self.curvature(block, theta), active, precision)

    def outer_sum(
        self, middle: Callable[[Block], Curvature], active: Mask | None = None, precision: Any = np.float64
    ) -> Floats:
        """Sum M ⊗ xxᵀ over the rows, where `middle` gives each row's k × k matrix M."""
        if isinstance(self.linear, SharedSlopes):
            whole = self._shared_outer_sum(middle, precision)
            return whole if active is None else whole[np.ix_(active, active)]
        scores, width = self.linear.scores, self.linear.width
        wanted = None if active is None else self.linear.matrix(active)

        def block_parts(block: Block) -> list[list[Products]]:
            matrices = middle(block)
            whole = block.terms.explicit(precision)
            terms = [whole] * scores if wanted is None else [whole.select(columns) for columns in wanted]
            return [
                [terms[a].cross(matrices.entry(a, b), terms[b]) for b in range(0 if matrices.pairs else a, a + 1)]
                for a in range(scores)
            ]

        parts = self.data.reduce(block_parts)
        if scores == 1:
            return assembled(parts[0][0])
        edges = np.cumsum([0, *([width] * scores if wanted is None else wanted.sum(axis=1))])
        total = np.zeros((edges[-1], edges[-1]))
        for a, row in enumerate(parts):
            for b, part in enumerate(map(assembled, row), a + 1 - len(row)):
                total[edges[a] : edges[a + 1], edges[b] : edges[b + 1]] = part
                total[edges[b] : edges[b + 1], edges[a] : edges[a + 1]] = part.T
        return total

    def _shared_outer_sum(self, middle: Callable[[Block], Curvature], precision: Any) -> Floats:
        """Slopes move all the scores together, so they need only the sums of M's rows, and one product of the terms."""

        def block_parts(block: Block) -> tuple[Floats, Floats, Products]:
            matrices = middle(block)
            together = matrices.times(np.ones_like(matrices.diagonal))
            terms = block.terms.explicit(precision)
            constant = float(terms.dense[:1, 0].sum())  # Whitening may have scaled the column of ones.
            corner = sum((u.T @ v for u, v in matrices.pairs), np.diag(matrices.diagonal.sum(axis=0)))
            side = block.terms.transposed_times(together)[:, 1:]
            return corner * constant**2, side * constant, terms.cross(together @ np.ones(len(corner)), terms)

        corner, side, products = self.data.reduce(block_parts)
        return np.block([[corner, side], [side.T, assembled(products)[1:, 1:]]])

    @property
    def needs_hessian(self) -> bool:
        """Whether its Hessian must be written out, since conjugate gradients know only free rows and parameters."""
        return self.row_loss.couples_rows or isinstance(self.predictor, SharedSlopes) or self.constraints is not None
