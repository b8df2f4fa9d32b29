"""Direct solvers for least squares and ridge: QR and Cholesky."""

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.linalg import qr as householder

from betahat_models.core.arrays import Floats
from betahat_models.solvers.descent import safe_cholesky
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import Accuracy, Solution
from betahat_models.terms.blocks import Block

_LEAST_RCOND = 1e-10
"""Normal equations then keep 6 digits, and one step of refinement doubles that."""
_SOUND = 1e-7
_NO_DIGITS_LOST = 1e-3
"""A fold does without that step where every term has this much that the others lack."""
_NEGLIGIBLE = 1e-12
"""A correction of this relative size is not worth another pass."""


def triangle(objective: Objective) -> Floats:
    """R of the QR factorisation of sqrt(w/Σw)·[X, y₀], block by block. It has at most d + 1 rows."""

    def upper(matrix: Floats) -> Floats:
        return np.asarray(householder(matrix, mode="r", overwrite_a=True, check_finite=False)[0][: matrix.shape[1]])

    def block_triangle(block: Block) -> Floats:
        joined = np.column_stack([block.terms.to_array(), block.net_y[:, 0]])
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
