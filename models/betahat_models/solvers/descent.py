"""Following Newton-like steps with a line search, from Cholesky factors that know when they cannot be trusted."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import scipy

from betahat_models.core.arrays import Floats
from betahat_models.solvers.solution import CONVERGED, Accuracy, Point, Solution, TwiceDifferentiable

LinearMap: TypeAlias = Callable[[Floats], Floats]
"""Multiplies a vector by a matrix, which need not be written out."""


def safe_cholesky(matrix: Floats, least_rcond: float) -> Floats | None:
    """Find the upper factor of a symmetric matrix, or None where it is too ill-conditioned to trust."""
    scale = np.sqrt(np.diag(matrix).clip(1e-300))
    unit = matrix / scale / scale[:, None]
    root, failed = scipy.linalg.lapack.dpotrf(unit, clean=True)
    if failed or scipy.linalg.lapack.dpocon(root, np.abs(unit).sum(axis=0).max())[0] < least_rcond:
        return None
    return np.asarray(root * scale)


def damped_cholesky(hessian: Floats, ridge: Floats | float = 0.0) -> Floats:
    """Factorise a Hessian with any ridge, in its own precision. Its diagonal is raised until it is positive definite.

    Only the upper triangle of the result is the factor.
    """
    single = hessian.dtype == np.float32
    factorise = scipy.linalg.lapack.spotrf if single else scipy.linalg.lapack.dpotrf
    matrix = hessian.copy()
    matrix.ravel()[:: len(matrix) + 1] += ridge
    root, failed = factorise(matrix.T, clean=False, overwrite_a=True)
    if failed:
        diagonal = np.abs(np.diag(hessian) + ridge)
        damping = (1e-6 if single else 1e-13) * (diagonal + 1e-3 * np.median(diagonal) + 1e-30 * single + 1e-100)
        while failed and np.isfinite(damping).all():
            root, failed = factorise(hessian + np.diag((ridge + damping).astype(hessian.dtype)), clean=False)
            damping = damping * 10
    return np.asarray(root)


def damped_inverse(hessian: Floats, ridge: Floats | float = 0.0) -> LinearMap:
    """Invert a Hessian by its `damped_cholesky` factor."""
    if not len(hessian):
        return np.copy
    root = damped_cholesky(hessian, ridge)
    solve = scipy.linalg.blas.strsv if hessian.dtype == np.float32 else scipy.linalg.blas.dtrsv
    # For one vector, LAPACK's own solve takes up to five times as long as these two.
    return lambda vector: np.asarray(solve(root, solve(root, vector, trans=1)), dtype=np.float64)


Direction: TypeAlias = Callable[[Point], Floats]

_MAX_ITERATIONS = 200
_MAX_HALVINGS = 60
_FAR = 0.05
"""A descent is bold while a step promises this share of the objective."""
_STILL_GAINING = 1e-9
_SUFFICIENT = 1e-4
"""Armijo's condition: a step must gain this share of what its slope promises."""


def plain_newton(problem: TwiceDifferentiable, start: Floats, accuracy: Accuracy) -> Solution:
    """Minimise by Newton's method with no shortcut: a fresh, exact Hessian at every step."""
    return descend("newton", problem.at, lambda point: newton_step(problem, point), start, accuracy)


def newton_step(problem: TwiceDifferentiable, point: Point) -> Floats:
    return -damped_inverse(problem.hessian(point.theta))(point.gradient)


@np.errstate(over="ignore", invalid="ignore")  # A step may go too far, and is then halved.
def descend(
    name: str,
    at: Callable[[Floats], Point],
    direction: Direction,
    start: Floats,
    accuracy: Accuracy,
    bold: bool = False,
) -> Solution:
    """Follow Newton-like steps until the next one promises almost nothing.

    Far from its minimum a cross-entropy flattens out, and step after step falls short. A `bold` descent
    lengthens a step, up to twofold, by the share of the objective that it promises.
    """
    point = at(start)
    history = list[float]()
    while len(history) < _MAX_ITERATIONS * accuracy.patience and point.optimality > 0:
        step = direction(point)
        decrement = point.gain(step)
        if not accuracy.checked and 0 < decrement <= accuracy.decrement:
            return Solution(name, point.theta + step, tuple(history or [point.value]), math.inf, False, point.theta)
        if decrement <= accuracy.negligible and point.optimality <= CONVERGED:
            break
        far = bold and decrement > _FAR * point.value > 0
        better = _line_search(at, point, step, decrement, 1 + min(decrement / point.value, 1) ** 0.5 if far else 1.0)
        if better is None:
            break
        stalled = better.optimality > 0.5 * point.optimality
        point = better
        history.append(point.value)
        settled = accuracy.rough or stalled or point.optimality <= CONVERGED / 10
        if decrement <= accuracy.decrement and settled:
            break
        if len(history) >= _MAX_ITERATIONS and decrement > _STILL_GAINING * abs(point.value):
            # A wild value can make a term's gradient tiny on a long slope that still leads down.
            return replace(Solution.at(name, point, history), converged=False)
    return Solution.at(name, point, history)


def _line_search(
    at: Callable[[Floats], Point], point: Point, step: Floats, decrement: float, size: float
) -> Point | None:
    # A step that promises less than this is at the level of rounding, where halving it cannot help.
    for _ in range(_MAX_HALVINGS if decrement > 1e-20 else decrement > 0):
        trial = at(point.theta + size * step)
        if point.rise_to(trial) <= -_SUFFICIENT * size * decrement:
            return trial
        size /= 2
    return None
