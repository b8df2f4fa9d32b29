"""Lasso and elastic net: coordinate descent on Newton's quadratic model, over a working set."""

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.solvers.descent import Direction, damped_inverse, descend
from betahat_models.solvers.newton import is_worth_keeping, kept_hessian
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import Accuracy, Point, Solution

_MAX_SWEEPS = 100
_FEWEST_ADMITTED = 100
_MAX_WHOLE_HESSIAN = 300
"""With more parameters, a fresh Hessian of the working set costs less than a kept one of them all."""


def coordinate_descent(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    l1 = np.zeros_like(start) if objective.l1 is None else objective.l1

    def step(point: Point, loss_hessian: Floats | None = None) -> Floats:
        active = _working_set(point, l1)
        hessian = (
            objective.hessian(point.theta, active)
            if loss_hessian is None
            else objective.with_ridge(loss_hessian, active)
        )
        # Keeps the model bounded where it is flat: copies of a column, or all classes moving together.
        hessian[np.diag_indices_from(hessian)] += 1e-11 * np.abs(np.diag(hessian)) + 1e-14
        _make_convex(hessian)
        move = np.zeros_like(start)
        theta = point.theta[active]
        tolerance = 1e-3 * point.optimality
        move[active] = _minimise_model(hessian, point.gradient[active], theta, l1[active], tolerance) - theta
        return move

    direction: Direction = step
    if is_worth_keeping(objective) and len(start) <= _MAX_WHOLE_HESSIAN:
        start, direction = kept_hessian(objective).steering(objective, start, accuracy, step)
    return descend("coordinate_descent", objective.at, direction, start, accuracy)


def _working_set(point: Point, l1: Floats) -> Mask:
    """The parameters that are not zero, and as many again of those that most want to leave it."""
    active: Mask = (point.theta != 0) | (l1 == 0)
    wanting = np.where(active, 0, point.violation)
    keenest = np.argsort(-wanting)[: max(_FEWEST_ADMITTED, int(active.sum()))]
    active[keenest[wanting[keenest] > 0]] = True
    return active


def _make_convex(hessian: Floats) -> None:
    """Focal and normalised losses can curve downwards, where the model would have no minimum."""
    try:
        np.linalg.cholesky(hessian)
    except np.linalg.LinAlgError:
        hessian[np.diag_indices_from(hessian)] += 2 * abs(np.linalg.eigvalsh(hessian)[0]) + 1e-14


def _minimise_model(hessian: Floats, gradient: Floats, start: Floats, l1: Floats, tolerance: float) -> Floats:
    """Minimise gᵀδ + ½δᵀHδ + Σ l1·|start + δ|. Sweeps find the signs, and a solve then finds the sizes."""
    theta, slope = start.copy(), gradient.copy()
    diagonal = np.diag(hessian).tolist()
    limits = l1.tolist()
    for _ in range(_MAX_SWEEPS):
        for j, (curvature, limit) in enumerate(zip(diagonal, limits, strict=True)):
            old = theta[j]
            pull = curvature * old - slope[j]
            new = 0.0 if abs(pull) <= limit else (pull - limit if pull > 0 else pull + limit) / curvature
            if new != old:
                theta[j] = new
                slope += (new - old) * hessian[j]
        theta = _solve_on_support(hessian, slope, theta, l1)
        slope = gradient + hessian @ (theta - start)
        if Point(theta, 0.0, slope, l1).optimality <= tolerance:
            break
    return theta


def _solve_on_support(hessian: Floats, slope: Floats, theta: Floats, l1: Floats) -> Floats:
    """Head for the minimum with these signs, and stop at zero any parameter that would change its own."""
    support = (theta != 0) | (l1 == 0)
    if not support.any():
        return theta
    step = np.zeros_like(theta)
    step[support] = -damped_inverse(hessian[np.ix_(support, support)])((slope + l1 * np.sign(theta))[support])
    crossing = (l1 > 0) & (theta * (theta + step) < 0)
    if not crossing.any():
        return theta + step
    reach = np.where(crossing, -theta / np.where(crossing, step, 1), np.inf)

    def stopped(size: float) -> Floats:
        return np.where(reach <= size, 0.0, theta + size * step)

    def model(candidate: Floats) -> float:
        change = candidate - theta
        return float(change @ (slope + 0.5 * hessian @ change) + l1 @ np.abs(candidate))

    return min((stopped(size) for size in np.geomspace(max(reach.min(), 1e-300), 1, 8)), key=model)
