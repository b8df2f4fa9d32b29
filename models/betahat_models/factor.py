"""Cholesky factors that know when they cannot be trusted."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy

from betahat_models.arrays import Floats

Inverse: TypeAlias = Callable[[Floats], Floats]
"""Multiplies a vector by the inverse of a matrix."""


def safe_cholesky(matrix: Floats, least_rcond: float) -> Floats | None:
    """The upper factor of a symmetric matrix, or None where it is too ill-conditioned to trust."""
    scale = np.sqrt(np.diag(matrix).clip(1e-300))
    unit = matrix / scale / scale[:, None]
    root, failed = scipy.linalg.lapack.dpotrf(unit, clean=True)
    if failed or scipy.linalg.lapack.dpocon(root, np.abs(unit).sum(axis=0).max())[0] < least_rcond:
        return None
    return np.asarray(root * scale)


def damped_inverse(hessian: Floats) -> Inverse:
    """Multiplies by the inverse Hessian, whose diagonal is first raised until it is positive definite."""
    lapack, blas, single = scipy.linalg.lapack, scipy.linalg.blas, hessian.dtype == np.float32
    factorise, solve = (lapack.spotrf, blas.strsv) if single else (lapack.dpotrf, blas.dtrsv)
    if not len(hessian):
        return np.copy
    root, failed = factorise(hessian.T, clean=False)
    if failed:
        diagonal = np.abs(np.diag(hessian))
        damping = (1e-6 if single else 1e-13) * (diagonal + 1e-3 * np.median(diagonal) + 1e-30 * single + 1e-100)
        while failed and np.isfinite(damping).all():
            root, failed = factorise(hessian + np.diag(damping), clean=False)
            damping = damping * 10
    # For one vector, LAPACK's own solve takes up to five times as long as these two.
    return lambda vector: np.asarray(solve(root, solve(root, vector, trans=1)), dtype=np.float64)
