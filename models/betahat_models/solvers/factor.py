"""Triangular factors of Hessians and of the design matrix."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, qr

from betahat_models.arrays import Floats
from betahat_models.objective.objective import Objective
from betahat_models.objective.terms import Block


def safe_cholesky(matrix: Floats, least_rcond: float) -> Floats | None:
    """The upper factor of a symmetric matrix, or None where it is too ill-conditioned to trust."""
    scale = np.sqrt(np.diag(matrix).clip(1e-300))
    unit = matrix / scale / scale[:, None]
    root, failed = lapack.dpotrf(unit, clean=True)
    if failed or lapack.dpocon(root, np.abs(unit).sum(axis=0).max())[0] < least_rcond:
        return None
    return np.asarray(root * scale)


def damped_inverse(hessian: Floats) -> Callable[[Floats], Floats]:
    """Multiplies by the inverse Hessian, whose diagonal is first raised until it is positive definite."""
    root, failed = lapack.dpotrf(hessian)
    diagonal = np.abs(np.diag(hessian))
    damping = 1e-13 * (diagonal + 1e-3 * np.median(diagonal) + 1e-100)
    while failed and np.isfinite(damping).all():
        root, failed = lapack.dpotrf(hessian + np.diag(damping))
        damping = damping * 10
    return lambda vector: np.asarray(lapack.dpotrs(root, vector)[0])


def triangle(objective: Objective) -> Floats:
    """R of the QR factorisation of sqrt(w/Σw)·[X, y₀], block by block. It has at most d + 1 rows."""

    def upper(matrix: Floats) -> Floats:
        return np.asarray(qr(matrix, mode="r", overwrite_a=True, check_finite=False)[0][: matrix.shape[1]])

    def block_triangle(block: Block) -> Floats:
        joined = np.column_stack([block.terms.to_array(), block.y[:, 0]])
        return upper(joined * np.sqrt(block.weights / objective.total_weight)[:, None])

    return objective.remembered(
        "triangle", lambda: objective.data.reduce(block_triangle, lambda a, b: upper(np.vstack([a, b])))
    )
