"""Direct solvers for least squares and ridge: QR, Cholesky and the dual form."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, lstsq, solve_triangular
from scipy.linalg import qr as householder

from betahat_models.arrays import Floats
from betahat_models.dataset import gather
from betahat_models.factor import damped_inverse, safe_cholesky
from betahat_models.objective.objective import Objective
from betahat_models.objective.terms import Block
from betahat_models.solvers.solution import CONVERGED, Accuracy, Solution

_MAX_FALLBACK_WIDTH = 3_000
_LEAST_RCOND = 1e-10
"""Normal equations then keep 6 digits, and one step of refinement doubles that."""
_NO_DIGITS_LOST = 1e-3
"""A fold does without that step where every term has this much that the others lack."""
_NEGLIGIBLE = 1e-12
"""A correction of this relative size is not worth another pass."""


def triangle(objective: Objective) -> Floats:
    """R of the QR factorisation of sqrt(w/Σw)·[X, y₀], block by block. It has at most d + 1 rows."""

    def upper(matrix: Floats) -> Floats:
        return np.asarray(householder(matrix, mode="r", overwrite_a=True, check_finite=False)[0][: matrix.shape[1]])

    def block_triangle(block: Block) -> Floats:
        joined = np.column_stack([block.terms.to_array(), block.y[:, 0]])
        return upper(joined * np.sqrt(block.weights / objective.total_weight)[:, None])

    return objective.remembered(
        "triangle", lambda: objective.data.reduce(block_triangle, lambda a, b: upper(np.vstack([a, b])))
    )


def qr(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Householder QR, with a ridge as extra rows. It never squares the condition number."""
    width, factor = len(start), triangle(objective)
    if objective.l2.any():
        ridge = np.column_stack([np.diag(np.sqrt(objective.l2)), np.zeros(width)])
        factor = householder(np.vstack([factor, ridge]), mode="r")[0]
    theta = solve_triangular(factor[:width, :width], factor[:width, width])
    return Solution.at("qr", objective.at(theta), [])


def cholesky(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """The normal equations, refined once. Where they would lose too many digits, QR takes over."""
    known = objective.written_out()
    root = safe_cholesky(objective.with_ridge(known.gram), _LEAST_RCOND)
    if root is None:
        return qr(objective, start, accuracy)
    theta = -lapack.dpotrs(root, known.gradient)[0]
    if not accuracy.checked and (accuracy.rough or np.diag(root).min() > _NO_DIGITS_LOST):
        return Solution.at("cholesky", objective.summarised().at(theta), [])
    point = objective.at(theta)
    correction = lapack.dpotrs(root, point.gradient)[0]
    if np.abs(correction).max() > _NEGLIGIBLE * np.abs(theta).max():
        point = objective.at(theta - correction)
    return Solution.at("cholesky", point, [])


def dual(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """An n × n system in place of a d × d one. It holds all the rows, so it is for wide data."""
    rows, targets = objective.remembered("weighted rows", lambda: _weighted_rows(objective))
    if not objective.l2.any():
        return Solution.at("dual", objective.at(lstsq(rows, targets)[0]), [])
    solve = _ridge_solver(objective, rows)
    point = objective.at(solve(targets))
    # Going through the kernel loses digits under a weak penalty. Each pass here wins most of them back.
    for _ in range(3):
        if point.optimality <= accuracy.gradient:
            break
        refined = objective.at(point.theta + solve(targets - rows @ point.theta, point.theta))
        point = min(point, refined, key=lambda candidate: candidate.optimality)
    if point.optimality > max(accuracy.gradient, CONVERGED) and len(start) <= _MAX_FALLBACK_WIDTH:
        return cholesky(objective, start, accuracy)  # One unstandardised term can drown the others in the kernel.
    return Solution.at("dual", point, [])


def _weighted_rows(objective: Objective) -> tuple[Floats, Floats]:
    used = objective.data.map(lambda block: block.take(block.weights > 0))
    root = np.sqrt(gather(used, lambda block: block.weights) / objective.total_weight)
    rows = gather(used, lambda block: block.terms.to_array())
    rows *= root[:, None]
    return rows, root * gather(used, lambda block: block.y[:, 0])


def _ridge_solver(objective: Objective, rows: Floats) -> Callable[..., Floats]:
    """Gives the δ that minimises ‖residual − rows·δ‖² + Σ l2·(θ + δ)², by way of the kernel."""
    penalised = objective.l2 > 0
    strength = objective.l2.max()
    spread = np.divide(strength, objective.l2, out=np.zeros_like(objective.l2), where=penalised)
    # The intercept, if there is one, is the only free parameter, and its column has unit length.
    free = rows[:, ~penalised]

    def centred(values: Floats) -> Floats:
        return np.asarray(values - free @ (free.T @ values))

    def kernel() -> Floats:
        scaled = rows * np.sqrt(spread)
        # Adding the intercept's own direction keeps the matrix regular, and changes no solution.
        return np.asarray(centred(centred(scaled @ scaled.T).T) + free @ free.T)

    inverse = damped_inverse(objective.remembered("kernel", kernel) + strength * np.eye(len(rows)))

    def solve(residual: Floats, theta: Floats | None = None) -> Floats:
        back = np.zeros(len(spread)) if theta is None else -theta * penalised
        step: Floats = back + spread * (centred(inverse(centred(residual - rows @ back))) @ rows)
        step[~penalised] = free.T @ (residual - rows @ step)
        return step

    return solve
