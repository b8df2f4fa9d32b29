"""Direct solvers for least squares and ridge: QR, Cholesky, and for wide data an n × n system."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import scipy
from scipy.linalg import lapack, lstsq, solve_triangular
from scipy.linalg import qr as householder

from betahat_models.core.arrays import Floats, product
from betahat_models.core.dataset import Threads, collect, each, in_shares
from betahat_models.solvers.conjugate_gradients import conjugate_gradients
from betahat_models.solvers.descent import LinearMap, damped_inverse, safe_cholesky
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import CONVERGED, Accuracy, Solution
from betahat_models.terms.blocks import Block

_LEAST_RCOND = 1e-10
"""Normal equations then keep 6 digits, and one step of refinement doubles that."""
_SOUND = 1e-7
_NO_DIGITS_LOST = 1e-3
"""A fold does without that step where every term has this much that the others lack."""
_NEGLIGIBLE = 1e-12
"""A correction of this relative size is not worth another pass."""


def triangle(objective: Objective) -> Floats:
    """Find R of the QR factorisation of sqrt(w/Σw)·[X, y₀], block by block. It has at most d + 1 rows."""

    def upper(matrix: Floats) -> Floats:
        return np.asarray(householder(matrix, mode="r", overwrite_a=True, check_finite=False)[0][: matrix.shape[1]])

    def block_triangle(block: Block) -> Floats:
        joined = np.column_stack([block.terms.to_array(), block.net_y[:, 0]])
        return upper(joined * np.sqrt(block.weights / objective.total_weight)[:, None])

    return objective.remembered(
        "triangle", lambda: objective.data.reduce(block_triangle, lambda a, b: upper(np.vstack([a, b])))
    )


def qr(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Solve by Householder QR, with a ridge as extra rows. It never squares the condition number."""
    width, factor = len(start), triangle(objective)
    if objective.l2.any():
        ridge = np.column_stack([np.diag(np.sqrt(objective.l2)), np.zeros(width)])
        factor = householder(np.vstack([factor, ridge]), mode="r")[0]
    theta = solve_triangular(factor[:width, :width], factor[:width, width])
    return Solution.at("qr", objective.at(theta), [])


def cholesky(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Solve the normal equations, refined once. Where they would lose too many digits, QR takes over."""
    known = objective.written_out()
    # A ridge only improves the condition, so a path of them needs one look at it.
    sound = not accuracy.checked and objective.remembered(
        "sound", lambda: safe_cholesky(known.gram, _SOUND) is not None
    )
    matrix = objective.with_ridge(known.gram)
    root = lapack.dpotrf(matrix.T, clean=False, overwrite_a=True)[0] if sound else safe_cholesky(matrix, _LEAST_RCOND)
    if root is None:
        return qr(objective, start, accuracy)
    theta = -lapack.dpotrs(root, known.gradient)[0]
    if not accuracy.checked and (accuracy.rough or sound or np.diag(root).min() > _NO_DIGITS_LOST):
        return Solution.at("cholesky", objective.summarised().at(theta), [])
    point = objective.at(theta)
    correction = lapack.dpotrs(root, point.gradient)[0]
    if np.abs(correction).max() > _NEGLIGIBLE * np.abs(theta).max():
        point = objective.at(theta - correction)
    return Solution.at("cholesky", point, [])


_MAX_FALLBACK_WIDTH = 3_000
_LEAST_SINGLE_WORK = 1e9
"""From this many rows² × terms, the kernel is first tried in float32, and the answer refined in float64."""
_MAX_REFINEMENTS = 8
_STRIP = 2_048


def dual(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Solve a ridge by an n × n system in place of a d × d one. It holds all the rows."""
    rows = objective.remembered("weighted rows", lambda: _WeightedRows(objective))
    if not objective.l2.any():
        matrix = np.concatenate([terms.to_array() for terms in rows.terms]) * rows.root[:, None]
        return Solution.at("dual", objective.at(lstsq(matrix, rows.targets)[0]), [])
    enough = max(accuracy.gradient, CONVERGED)
    if rows.precision == np.float32:
        # Looser fits come in paths, and one kernel serves all their penalties.
        for invert in [rows.sketched_inverse] * (accuracy.checked and rows.may_sketch) + [rows.inverse]:
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
                point = objective.at(_ridge(objective, rows, accuracy, invert))
                if point.optimality <= enough / 10:
                    return Solution.at("dual", point, [])
        rows.precision = np.float64
        rows.kernel = None
    point = objective.at(_ridge(objective, rows, accuracy, rows.inverse))
    if point.optimality > enough and len(start) <= _MAX_FALLBACK_WIDTH:
        return cholesky(objective, start, accuracy)  # One unstandardised term can drown the others in the kernel.
    return Solution.at("dual", point, [])


class _WeightedRows:
    """The matrix Z = sqrt(w/Σw)·X, which is written out only for as long as its kernel takes."""

    def __init__(self, objective: Objective) -> None:
        blocks = collect(objective.data, Block.weighed)
        self.terms = [block.terms for block in blocks]
        self._threads = objective.data.threads
        edges = np.cumsum([0, *(len(block.y) for block in blocks)])
        self._runs = list(zip(self.terms, (slice(*ends) for ends in pairwise(edges)), strict=True))
        self.root = np.sqrt(np.concatenate([block.weights for block in blocks]) / objective.total_weight)
        self.targets = self.root * np.concatenate([block.net_y[:, 0] for block in blocks])
        self.precision: Any = np.float32 if edges[-1] ** 2.0 * len(objective.l2) >= _LEAST_SINGLE_WORK else np.float64
        self.kernel: Floats | None = None

    def times(self, theta: Floats) -> Floats:
        scores = each(lambda terms: terms.times(theta[None]), self.terms, self._threads)
        return np.asarray(self.root * np.concatenate(scores)[:, 0])

    def transposed_times(self, values: Floats) -> Floats:
        weighted = (self.root * values)[:, None]
        sums = each(lambda run: run[0].transposed_times(weighted[run[1]])[0], self._runs, self._threads)
        return np.asarray(np.sum(sums, axis=0))

    @property
    def may_sketch(self) -> bool:
        plain = self.kernel is None and self.terms[0].sparse is None
        return plain and is_worth_sketching(len(self.root), self.terms[0].dense_width)

    def sketched_inverse(self, spread: Floats, strength: float, free: Floats) -> LinearMap:
        """Invert by a sketch. Dense terms are centred, so they have no part along the intercept."""
        factors = np.sqrt(spread)
        root = self.root[:, None].astype(self.precision)

        def strip(start: int) -> Floats:
            # Products with one vector take a third less time in this order, which outweighs the slower copy.
            matrix = self._strip(slice(start, min(start + _SKETCH_STRIP, len(spread))), factors, order="F")
            return np.asarray(np.multiply(matrix, root, out=matrix))

        strips = each(strip, range(0, len(spread), _SKETCH_STRIP), self._threads)
        return SketchedKernel(strips, strength, self._threads).solve

    def inverse(self, spread: Floats, strength: float, free: Floats) -> LinearMap:
        if self.kernel is None:
            self.kernel = kernel = self._products(spread)
            # With the intercept's own direction put back in, the matrix stays regular, and no solution changes.
            along = kernel @ free.astype(kernel.dtype)
            along = along - free * (free @ along + np.trace(kernel) / len(kernel) + 1) / 2
            pair = np.stack([free, along]).astype(kernel.dtype)
            kernel -= pair.T @ pair[::-1].copy()
        return damped_inverse(self.kernel, strength)

    def _strip(self, columns: slice, factors: Floats, order: Literal["C", "F"] = "C") -> Floats:
        """Write out some dense terms, each times its factor."""
        matrix = np.empty((len(self.root), columns.stop - columns.start), self.precision, order)
        for terms, run in self._runs:
            terms.write(columns, matrix[run])
        matrix *= factors[columns].astype(self.precision)
        return matrix

    def _products(self, spread: Floats) -> Floats:
        """Sum Z·diag(spread)·Zᵀ over strips of columns that the threads share."""
        factors = np.sqrt(spread)
        dense = self.terms[0].dense_width

        def strip_sum(strips: Any) -> Floats:
            total = np.zeros((len(self.root),) * 2, self.precision)
            for strip in strips:
                matrix = self._strip(strip, factors)
                total += matrix @ matrix.T
            return total

        edges = np.linspace(0, dense, 1 + 2 * max(-(-dense // (2 * _STRIP)), 1)).astype(int)
        total, *others = in_shares(strip_sum, [slice(*ends) for ends in pairwise(edges.tolist())], self._threads)
        for other in others:
            total += other
        if dense < len(spread):
            levels = scipy.sparse.vstack([terms.levels() for terms in self.terms]) * factors[dense:]
            total += (levels @ levels.T).toarray()
        total *= self.root[:, None].astype(self.precision)
        total *= self.root.astype(self.precision)
        return total


def _ridge(
    objective: Objective, rows: _WeightedRows, accuracy: Accuracy, invert: Callable[[Floats, float, Floats], LinearMap]
) -> Floats:
    """Find θ = spread·Zᵀα, where (kernel + strength)·α is the targets, all less their part along the intercept."""
    penalised = objective.l2 > 0
    strength = objective.l2.max()
    spread = np.divide(strength, objective.l2, out=np.zeros_like(objective.l2), where=penalised)
    # The intercept, if there is one, is the only free parameter, and its column has unit length.
    free = rows.root * (not penalised.all())

    def centred(values: Floats) -> Floats:
        return np.asarray(values - free * (free @ values))

    inverse = invert(spread, strength, free)
    alpha = np.zeros_like(free)
    residual = centred(rows.targets)
    size = np.linalg.norm(residual)
    best = np.zeros_like(spread)
    for _ in range(_MAX_REFINEMENTS):
        alpha = alpha + centred(inverse(residual / (size + 1e-300)) * size)
        theta = spread * rows.transposed_times(alpha)
        left = rows.targets - rows.times(theta)
        theta[~penalised] = free @ left
        residual = centred(left) - strength * alpha
        size, before = np.linalg.norm(residual), size
        if not size < before and best.any():
            break
        best = theta
        # Every term has unit length, so no gradient is larger than the residual.
        if size <= max(accuracy.gradient / 10, CONVERGED / 100) or size > before / 2:
            break
    return np.asarray(best)


_SKETCH_STRIP = 512
"""Columns, which stay in the processor's cache between two products."""
_RANK = 80
_SOLVED = 8e-6
"""The share of its residual that a solve may leave. Two of them then reach the limit of a fit."""
_ROWS_A_STEP = 80
"""With a step for this many rows, two solves still cost less than the kernel."""
_TRIAL_STEPS = 4


def is_worth_sketching(rows: int, columns: int) -> bool:
    """Whether to try a sketch. With fewer rows the kernel is cheap; with fewer columns, noise is ill-conditioned."""
    return rows >= 1_200 and columns >= 4 * rows


class SketchedKernel:
    """Solves with the kernel Z·Zᵀ without forming it, by conjugate gradients under a low-rank sketch.

    It pays where a few strong directions stand over a flat rest. On other data the first steps show that, and it
    raises LinAlgError. Z is given in `strips` of columns, in float32.
    """

    def __init__(self, strips: Sequence[Floats], strength: float, threads: Threads) -> None:
        self._strips, self._strength, self._threads = strips, strength, threads
        # Nyström's approximation. Z's own columns lean towards its strong directions, as random ones would not.
        columns = np.linspace(0, sum(strip.shape[1] for strip in strips) - 1, _RANK).astype(int)
        chosen = [strips[column // _SKETCH_STRIP][:, column % _SKETCH_STRIP] for column in columns]
        basis = np.linalg.qr(np.column_stack(chosen))[0]
        image = self._times(basis)
        root = np.linalg.cholesky(basis.T @ image + strength * np.eye(_RANK), upper=True)
        half = solve_triangular(root, image.T, trans="T", check_finite=False).T
        self._directions, roots, _ = np.linalg.svd(half, full_matrices=False)
        self._damping = (roots[-1] ** 2 + strength) / (roots**2 + strength) - 1

    def _times(self, values: Floats) -> Floats:
        single = values.astype(np.float32)

        def share(strips: Sequence[Floats]) -> Floats:
            return np.asarray(sum(product(strip, product(strip.T, single)) for strip in strips))

        return np.asarray(np.sum(in_shares(share, self._strips, self._threads), axis=0, dtype=np.float64))

    def _precondition(self, residual: Floats) -> Floats:
        return np.asarray(residual + self._directions @ (self._damping * (residual @ self._directions)))

    def solve(self, vector: Floats) -> Floats:
        """Find about (Z·Zᵀ + strength)⁻¹·vector, for one of unit length."""
        most = len(vector) // _ROWS_A_STEP
        iterates = conjugate_gradients(lambda v: self._times(v) + self._strength * v, self._precondition, vector)
        for steps, (solution, residual, _, _) in enumerate(iterates):
            if (left := np.linalg.norm(residual)) <= _SOLVED:
                return solution
            if steps >= _TRIAL_STEPS and not left < _SOLVED ** (steps / most):
                break
        raise np.linalg.LinAlgError("the steps gain too little")
