"""Newton steps from products with the Hessian, for problems too large to form it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.objective.curvature import Curvature
from betahat_models.objective.objective import Objective
from betahat_models.objective.point import Point
from betahat_models.objective.terms import Block, Terms, with_values
from betahat_models.solvers.preconditioner import Curved, Preconditioner
from betahat_models.solvers.solution import CONVERGED, Accuracy

_MAX_PRODUCTS = 500
_STALE = 0.3
"""A preconditioner may be built again once the steps since the last one add up to this, in root relative gains."""
_LEAST_SINGLE_CELLS = 500_000
_MAX_SINGLE_STEPS = 25
"""At one penalty. Newton's method needs far fewer, unless its steps are poor."""


class ConjugateGradients:
    """Keeps its preconditioner from step to step, and from one penalty to the next.

    A large problem's products are in float32, which is twice as fast. That changes only the steps: the
    gradient that they follow, and by which they are judged, is always float64.
    """

    def __init__(self, objective: Objective) -> None:
        large = objective.row_count * objective.linear.width > _LEAST_SINGLE_CELLS
        self._single = objective.data.map(_in_single_precision).cached() if large else None
        self._l2, self._steps = objective.l2, 0

    def __call__(self, objective: Objective, accuracy: Accuracy, point: Point) -> Floats:
        shape, precision = objective.linear.matrix, np.float64 if self._single is None else np.float32
        theta, wear = point.theta.astype(precision), objective.hints.setdefault("preconditioner", _Wear())

        def with_curvature(block: Block) -> tuple[Terms, Curvature]:
            return block.terms, objective.curvature(block, theta).astype(precision)

        curved = (self._single or objective.data).map(with_curvature).cached()

        def times_hessian(vector: Floats) -> Floats:
            wear.products += 1
            size = np.abs(vector).max() + 1e-300  # A tiny vector would underflow in float32.
            change = shape((vector / size).astype(precision))
            # Blocks are added in float64, or the steps would depend on how they are shared between threads.
            product = curved.reduce(lambda b: b[0].transposed_times(b[1].times(b[0].times(change))).astype(np.float64))
            return np.asarray(size * product.ravel() + objective.l2 * vector)

        def balanced(values: Floats) -> Floats:
            # Where all classes can move together for nothing, the optimum is the one that sums to zero.
            return values - values.mean(axis=0) if objective.family.shift_invariant else values

        inverse = wear.preconditioner(objective, curved).at(shape(objective.l2))
        step, solved = _solve(times_hessian, lambda r: balanced(inverse(balanced(shape(r)))).ravel(), point, accuracy)
        wear.travelled += math.sqrt(max(point.gain(step), 0) / max(point.value, 1e-300))
        self._steps, self._l2 = self._steps + 1 if objective.l2 is self._l2 else 1, objective.l2
        if self._single is not None and (not solved or self._steps > _MAX_SINGLE_STEPS):
            self._single = wear.kept = None  # Too ill-conditioned for float32.
            wear.products = _MAX_PRODUCTS
        return step


@dataclass
class _Wear:
    """A preconditioner, and the use that it has had."""

    kept: Preconditioner | None = None
    products: int = 0
    travelled: float = 0.0

    def preconditioner(self, objective: Objective, curved: Curved) -> Preconditioner:
        """The first is only a diagonal. A new one is due when the products since the last have cost as much."""
        if self.kept is not None:
            cost = 4 + 5 * self.kept.width**3 / (17 * objective.row_count * objective.linear.width)
            if self.products < cost or (self.travelled < _STALE and self.products < 10 * cost):
                return self.kept
        self.kept = Preconditioner(curved, objective.linear.matrix(objective.l2), with_blocks=self.products > 0)
        self.products, self.travelled = 0, 0.0
        return self.kept


def _in_single_precision(block: Block) -> Block:
    used = block.weighed()
    terms = used.terms.explicit(np.float32)
    sparse = None if terms.sparse is None else with_values(terms.sparse, terms.sparse.data.astype(np.float32))
    return Block(Terms(terms.dense, sparse), used.y, used.weights)


def _solve(
    times: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], point: Point, accuracy: Accuracy
) -> tuple[Floats, bool]:
    """Solve roughly when far from the optimum, and more exactly when near it. Also tells whether that was reached."""
    step, residual = np.zeros_like(point.gradient), -point.gradient
    direction = precondition(residual)
    size = float(residual @ direction)
    if size <= accuracy.negligible and point.optimality <= CONVERGED:
        return direction, True
    # No more is asked of the last step than it takes to finish.
    enough = min(accuracy.negligible / 3, size * (CONVERGED / 4 / point.optimality) ** 2) if accuracy.checked else 0.0
    goal = max(size * float(np.clip(np.sqrt(max(size, 0)), 1e-4, 0.03)), enough)
    for _ in range(_MAX_PRODUCTS):
        product = times(direction)
        curvature = float(direction @ product)
        if curvature <= 0:  # Not convex here. What there is so far still leads downhill.
            return step if step.any() else direction, False
        step += size / curvature * direction
        residual -= size / curvature * product
        preconditioned = precondition(residual)
        size, previous = float(residual @ preconditioned), size
        if size <= goal:
            return step, True
        direction = preconditioned + size / previous * direction
    return step, False
