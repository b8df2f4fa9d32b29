"""Newton steps from products with the Hessian, for problems too large to form it."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import lapack

from betahat_models.arrays import Floats
from betahat_models.dataset import Dataset, gather
from betahat_models.objective.curvature import Curvature
from betahat_models.objective.objective import Objective
from betahat_models.objective.point import Point
from betahat_models.objective.terms import Block, Terms

_MAX_PRODUCTS = 500
_ROUNDING = 1e-5
"""This share of its diagonal keeps a block positive definite, though it was summed in float32."""
_MAX_BLOCK_WIDTH = 2_000
"""With more terms than this, the preconditioner is the Hessian's diagonal, not a block for each score."""
_SAMPLED_ROWS_A_TERM = 8
_STALE_PENALTY = 5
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
        self._blocks: Floats | None = None
        self._l2 = objective.l2
        self._products = self._steps = 0
        self._inverses: tuple[float, Floats] | None = None

    def __call__(self, objective: Objective, point: Point) -> Floats:
        shape, precision = objective.linear.matrix, np.float64 if self._single is None else np.float32
        theta = point.theta.astype(precision)
        curved = (self._single or objective.data).map(lambda b: (b.terms, objective.curvature(b, theta))).cached()

        def times_hessian(vector: Floats) -> Floats:
            self._products += 1
            size = np.abs(vector).max() + 1e-300  # A tiny vector would underflow in float32.
            change = shape((vector / size).astype(precision))
            product = curved.reduce(lambda b: b[0].transposed_times(b[1].times(b[0].times(change)).astype(precision)))
            return np.asarray(size * product.ravel().astype(np.float64) + objective.l2 * vector)

        def balanced(values: Floats) -> Floats:
            # Where all classes can move together for nothing, the optimum is the one that sums to zero.
            return values - values.mean(axis=0) if objective.family.shift_invariant else values

        inverse = self._preconditioner(objective, curved)
        step, solved = _solve(times_hessian, lambda r: balanced(inverse(balanced(shape(r)))).ravel(), -point.gradient)
        self._steps, self._l2 = self._steps + 1 if objective.l2 is self._l2 else 1, objective.l2
        if self._single is not None and (not solved or self._steps > _MAX_SINGLE_STEPS):
            self._single = self._blocks = None  # Too ill-conditioned for float32.
        return step

    def _preconditioner(
        self, objective: Objective, curved: Dataset[tuple[Terms, Curvature]]
    ) -> Callable[[Floats], Floats]:
        width, l2 = objective.linear.width, objective.linear.matrix(objective.l2)
        # Rebuild once the products since the last time have cost about as much as that did.
        cost = width / 20 * max(1, 20 * width / objective.row_count)
        if self._blocks is None or width > _MAX_BLOCK_WIDTH or self._products > cost:
            self._blocks, self._products, self._inverses = _blocks(curved, width), 0, None
        if self._blocks.ndim == 2:
            diagonal = self._blocks + l2 + 1e-14
            return lambda residual: residual / diagonal
        if self._inverses is None or not 1 / _STALE_PENALTY < l2.max() / self._inverses[0] < _STALE_PENALTY:
            precision = np.float64 if self._single is None else np.float32
            parts = [_inverse(*pair) for pair in zip(self._blocks, l2, strict=True)]
            self._inverses = l2.max(), np.array(parts, dtype=precision)
        inverses = self._inverses[1]
        return lambda residual: (inverses @ residual.astype(inverses.dtype)[:, :, None])[:, :, 0].astype(np.float64)


def _in_single_precision(block: Block) -> Block:
    used = block.take(block.weights > 0)
    terms = used.terms.explicit()
    sparse = None if terms.sparse is None else terms.sparse.astype(np.float32)
    return Block(Terms(terms.dense.astype(np.float32), sparse), used.y, used.weights)


def _blocks(curved: Dataset[tuple[Terms, Curvature]], width: int) -> Floats:
    """Each score's own part of the Hessian (k, d, d), from a sample of rows; or only its diagonal (k, d)."""

    def block_sums(block: tuple[Terms, Curvature]) -> tuple[Floats, Floats]:
        own = np.maximum(block[1].own(), 0)
        return own.sum(axis=0), block[0].squares(own)

    totals, diagonal = curved.reduce(block_sums)
    if width > _MAX_BLOCK_WIDTH:
        return np.asarray(diagonal)
    thresholds = totals / (_SAMPLED_ROWS_A_TERM * width) + 1e-300

    def sample(block: tuple[Terms, Curvature], score: int) -> Floats:
        # Systematic sampling in proportion to curvature: most rows have almost none for a given class.
        own = np.maximum(block[1].entry(score, score), 0)
        chances = np.minimum(own / thresholds[score], 1)
        rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
        weights = np.maximum(own[rows], thresholds[score])
        terms = block[0].take(rows).to_array()
        return np.asarray(terms * np.sqrt(weights).astype(terms.dtype)[:, None])

    blocks = np.empty((len(totals), width, width))
    for score, block in enumerate(blocks):
        rows = gather(curved, partial(sample, score=score))
        block[:] = rows.T @ rows
        # A rare term may be missing from the sample, but not from the exact diagonal.
        np.fill_diagonal(block, np.maximum(np.diag(block), diagonal[score]))
    return blocks


def _inverse(block: Floats, l2: Floats) -> Floats:
    root, _ = lapack.dpotrf(block + np.diag(l2 + _ROUNDING * np.diag(block) + 1e-14), clean=True)
    upper, _ = lapack.dpotri(root)
    return np.asarray(upper + np.triu(upper, 1).T)


def _solve(
    times: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], right: Floats
) -> tuple[Floats, bool]:
    """Solve roughly when far from the optimum, and more exactly when near it. Also tells whether that was reached."""
    step, residual = np.zeros_like(right), right.copy()
    direction = precondition(residual)
    size = float(residual @ direction)
    goal = size * float(np.clip(np.sqrt(max(size, 0)), 1e-4, 0.03))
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
