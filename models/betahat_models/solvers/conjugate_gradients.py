"""Newton steps by preconditioned conjugate gradients, for problems whose Hessian is too large to form."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, take_rows
from betahat_models.core.dataset import Dataset, each, gather
from betahat_models.families.losses import Curvature, row_dot
from betahat_models.solvers.descent import LinearMap, damped_inverse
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
_LEAST_SPARE = 1e-4
"""The curvature where all of a feature's levels move against the intercept, as a share. Less would be rounding."""


class Preconditioner:
    """Approximates the Hessian by its diagonal, with a sampled block for each score's strong terms. `l2` is (k, d).

    The levels of a feature add up to the intercept, which a diagonal would miss. So each of the `level_runs` is
    centred, and is then a diagonal less one outer product, which Sherman and Morrison's formula inverts.
    """

    def __init__(self, curved: Curved, l2: Floats, level_runs: Sequence[range], with_blocks: bool) -> None:
        def block_sums(block: tuple[DesignMatrix, Curvature]) -> tuple[Floats, Floats, Floats]:
            terms, curvature = block
            entries = np.maximum(curvature.diagonal_entries(), 0).astype(terms.dense.dtype)
            sums = terms.transposed_times(entries) if level_runs else np.zeros(0)
            return entries.sum(axis=0, dtype=np.float64), sums.astype(float), terms.squares(entries).astype(float)

        totals, sums, self._diagonal = curved.reduce(block_sums)
        self._totals = totals + 1e-300
        self._means = [(slice(run.start, run.stop), sums[:, run] / self._totals[:, None]) for run in level_runs]
        dense = curved.reduce(lambda block: block[0].dense_width, max)
        strong = [np.flatnonzero(row[:dense]) for row in self._diagonal > _STRONG * l2]
        self.width = max(map(len, strong))
        self._strong = strong if with_blocks and 0 < self.width <= _MAX_BLOCK_WIDTH else []
        self._blocks = each(partial(self._block, curved, totals), range(len(self._strong)), curved.threads)
        self._inverses: tuple[float, list[LinearMap]] | None = None

    def _block(self, curved: Curved, totals: Floats, score: int) -> Floats:
        terms = self._strong[score]
        threshold = totals[score] / (_SAMPLED_ROWS_A_TERM * len(terms) + 500) + 1e-300
        rows = gather(curved, partial(_sample, score, terms, threshold))
        block = rows.T @ rows
        # A rare term may be missing from the sample, but not from the exact diagonal.
        np.fill_diagonal(block, np.maximum(np.diag(block), self._diagonal[score, terms]) * (1 + _ROUNDING))
        return np.asarray(block)

    def at(self, l2: Floats) -> LinearMap:
        """Make the function that multiplies (k, d) by the inverse, under this ridge."""
        if self._inverses is None or not 1 / _STALE_PENALTY < l2.max() / self._inverses[0] < _STALE_PENALTY:
            ridges = (np.minimum(l2[score, terms], 1e30) + 1e-14 for score, terms in enumerate(self._strong))
            self._inverses = l2.max(), list(map(damped_inverse, self._blocks, ridges))
        diagonal = self._diagonal + l2 + 1e-14
        inverses = self._inverses[1]
        runs = []
        for levels, means in self._means:
            leaning = means / diagonal[:, levels]
            spare = np.maximum(1 - self._totals[:, None] * row_dot(means, leaning), _LEAST_SPARE)
            runs.append((levels, means, leaning, self._totals[:, None] / spare))

        def inverse(residual: Floats) -> Floats:
            size = np.abs(residual).max() + 1e-300  # A tiny vector would underflow in float32.
            result: Floats = residual / diagonal
            for score, terms in enumerate(self._strong):
                result[score, terms] = inverses[score](residual[score, terms] / size) * size
            for levels, means, leaning, factor in runs:
                centred = residual[:, levels] - means * residual[:, :1]
                result[:, levels] = centred / diagonal[:, levels] + leaning * factor * row_dot(leaning, centred)
                result[:, :1] -= row_dot(means, result[:, levels])
            return result

        return inverse


def _sample(score: int, terms: Integers, threshold: float, block: tuple[DesignMatrix, Curvature]) -> Floats:
    """Sample rows systematically, in proportion to curvature: most rows have almost none for a given class."""
    curvatures = np.maximum(block[1].entry(score, score), 0)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(np.minimum(curvatures / threshold, 1)) + 0.5), prepend=0))
    dense = block[0].take(rows).explicit(block[0].dense.dtype).dense
    dense = take_rows(dense.T, terms).T
    dense *= np.sqrt(np.maximum(curvatures[rows], threshold)).astype(dense.dtype)[:, None]
    return dense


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
        linear = objective.linear
        self.kept = Preconditioner(curved, linear.matrix(objective.l2), linear.level_runs, self.products > 0)
        self.products, self.travelled = 0, 0.0
        return self.kept


def _in_single_precision(block: Block) -> Block:
    used = block.weighed()
    terms = used.terms.explicit(np.float32)
    sparse = None if terms.sparse is None else with_values(terms.sparse, terms.sparse.data.astype(np.float32))
    return replace(used, terms=DesignMatrix(terms.dense, sparse))


def _solve(times: LinearMap, precondition: LinearMap, point: Point, accuracy: Accuracy) -> tuple[Floats, bool]:
    """Solve roughly when far from the optimum, and more exactly when near it. Also tell whether that was reached."""
    iterates = conjugate_gradients(times, precondition, -point.gradient)
    step, _, first, size = next(iterates)
    if size <= accuracy.negligible and point.optimality <= CONVERGED:
        return first, True
    # No more is asked of the last step than it takes to finish.
    enough = min(accuracy.negligible / 3, size * (CONVERGED / 4 / point.optimality) ** 2) if accuracy.checked else 0.0
    goal = max(size * float(np.clip(np.sqrt(max(size, 0)), 1e-4, 0.03)), enough)
    for step, _, _, size in islice(iterates, _MAX_PRODUCTS):
        if size <= goal:
            return step, True
    return step if step.any() else first, False  # Even where it is not convex, this leads downhill.


def conjugate_gradients(
    times: LinearMap, precondition: LinearMap, target: Floats
) -> Iterator[tuple[Floats, Floats, Floats, float]]:
    """Yield ever closer solutions of times(x) = target, from 0 on, for as long as the curvature is positive.

    With each come its residual, the preconditioned residual, and their product.
    """
    solution = direction = np.zeros_like(target)
    residual = target
    size = 1.0
    while True:
        preconditioned = precondition(residual)
        size, previous = float(residual @ preconditioned), size
        yield solution, residual, preconditioned, size
        direction = preconditioned + size / previous * direction
        image = times(direction)
        if not (curvature := float(direction @ image)) > 0:
            return
        solution = solution + size / curvature * direction
        residual = residual - size / curvature * image
