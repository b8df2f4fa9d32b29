"""Newton steps by preconditioned conjugate gradients, for problems whose Hessian is too large to form."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.linalg import blas, lapack

from betahat_models.core.arrays import Floats, Integers, take_rows
from betahat_models.core.dataset import Dataset, gather
from betahat_models.core.threads import each
from betahat_models.families.losses import Curvature
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import CONVERGED, Accuracy, Point
from betahat_models.terms.blocks import Block, DesignMatrix, with_values

Curved: TypeAlias = Dataset[tuple[DesignMatrix, Curvature]]

_ROUNDING = 1e-5
"""This share of its diagonal keeps a block positive definite, though it was summed in float32."""
_MAX_BLOCK_WIDTH = 2_000
_STRONG = 0.3
"""A term whose curvature is less than this share of its penalty's is left to the diagonal."""
_SAMPLED_ROWS_A_TERM = 4
_STALE_PENALTY = 4


class Preconditioner:
    """Approximates the Hessian by its diagonal, with a sampled block for each score's strong terms. `l2` is (k, d)."""

    def __init__(self, curved: Curved, l2: Floats, with_blocks: bool) -> None:
        def block_sums(block: tuple[DesignMatrix, Curvature]) -> tuple[Floats, Floats]:
            curvatures = np.maximum(block[1].diagonal_entries(), 0)
            return curvatures.sum(axis=0, dtype=np.float64), block[0].squares(
                curvatures.astype(block[0].dense.dtype)
            ).astype(np.float64)

        totals, self._diagonal = curved.reduce(block_sums)
        dense = curved.reduce(lambda block: block[0].dense_width, max)
        strong = [np.flatnonzero(row[:dense]) for row in self._diagonal > _STRONG * l2]
        self.width = max(map(len, strong))
        self._strong = strong if with_blocks and 0 < self.width <= _MAX_BLOCK_WIDTH else []
        self._blocks = each(
            lambda score: self._block(curved, score, totals[score]), range(len(self._strong)), curved.threads
        )
        self._roots: tuple[float, list[Floats]] | None = None

    def _block(self, curved: Curved, score: int, total: float) -> Floats:
        terms = self._strong[score]
        threshold = total / (_SAMPLED_ROWS_A_TERM * len(terms) + 500) + 1e-300
        rows = gather(curved, partial(_sample, score, terms, threshold))
        block = rows.T @ rows
        # A rare term may be missing from the sample, but not from the exact diagonal.
        np.fill_diagonal(block, np.maximum(np.diag(block), self._diagonal[score, terms]) * (1 + _ROUNDING))
        return np.asarray(block)

    def at(self, l2: Floats) -> Callable[[Floats], Floats]:
        """Takes and gives (k, d)."""
        if self._roots is None or not 1 / _STALE_PENALTY < l2.max() / self._roots[0] < _STALE_PENALTY:
            self._roots = (
                l2.max(),
                [_root(*pair) for pair in zip(self._blocks, map(np.take, l2, self._strong), strict=True)],
            )
        diagonal = self._diagonal + l2 + 1e-14
        roots = self._roots[1]

        def inverse(residual: Floats) -> Floats:
            size = np.abs(residual).max() + 1e-300  # A tiny vector would underflow in float32.
            result: Floats = residual / diagonal
            for score, (terms, root) in enumerate(zip(self._strong, roots, strict=True)):
                if len(root):
                    solve = blas.strsv if root.dtype == np.float32 else blas.dtrsv
                    result[score, terms] = solve(
                        root, solve(root, residual[score, terms] / size, trans=1)
                    ) * np.float64(size)
            return result

        return inverse


def _sample(score: int, terms: Integers, threshold: float, block: tuple[DesignMatrix, Curvature]) -> Floats:
    """Systematic sampling in proportion to curvature: most rows have almost none for a given class."""
    curvatures = np.maximum(block[1].entry(score, score), 0)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(np.minimum(curvatures / threshold, 1)) + 0.5), prepend=0))
    dense = block[0].take(rows).explicit(block[0].dense.dtype).dense
    dense = take_rows(dense.T, terms).T
    dense *= np.sqrt(np.maximum(curvatures[rows], threshold)).astype(dense.dtype)[:, None]
    return dense


def _root(block: Floats, l2: Floats) -> Floats:
    """The upper Cholesky factor; or an empty one, which leaves these terms to the diagonal."""
    if not len(block):
        return block
    matrix = block.T.copy(order="F")
    matrix[np.diag_indices_from(matrix)] += np.minimum(l2, 1e30) + 1e-14
    root, failed = (lapack.spotrf if matrix.dtype == np.float32 else lapack.dpotrf)(
        matrix, clean=False, overwrite_a=True
    )
    return block[:0] if failed else np.asarray(root)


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
        self._l2 = objective.l2
        self._steps = 0

    def __call__(self, objective: Objective, accuracy: Accuracy, point: Point) -> Floats:
        shape = objective.linear.matrix
        precision = np.float64 if self._single is None else np.float32
        theta = point.theta.astype(precision)
        wear = objective.hints.setdefault("preconditioner", _Wear())

        def with_curvature(block: Block) -> tuple[DesignMatrix, Curvature]:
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
            return values - values.mean(axis=0) if objective.row_loss.shift_invariant else values

        inverse = wear.preconditioner(objective, curved).at(shape(objective.l2))
        step, solved = _solve(times_hessian, lambda r: balanced(inverse(balanced(shape(r)))).ravel(), point, accuracy)
        wear.travelled += math.sqrt(max(point.gain(step), 0) / max(point.value, 1e-300))
        self._steps = self._steps + 1 if objective.l2 is self._l2 else 1
        self._l2 = objective.l2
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
    return replace(used, terms=DesignMatrix(terms.dense, sparse))


def _solve(
    times: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], point: Point, accuracy: Accuracy
) -> tuple[Floats, bool]:
    """Solve roughly when far from the optimum, and more exactly when near it. Also tells whether that was reached."""
    step = np.zeros_like(point.gradient)
    residual = -point.gradient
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
