"""Newton's method where the parameters must keep `constraints @ θ ≥ 0`.

Each step minimises Newton's quadratic model within that cone. The dual of this is least squares with unknowns that
may not be negative. The cone is convex, so no point that the line search tries is outside it.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Mask
from betahat_models.solvers.descent import damped_cholesky, descend
from betahat_models.solvers.newton import is_worth_keeping, steered
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import Accuracy, Point, Solution

_ON_THE_EDGE = 1e-10
"""Parameters and constraints have unit scale, so a slack below this is rounding."""
_TURNS_AN_UNKNOWN = 30
"""Ten times SciPy's own limit, which constraints that nearly repeat each other can pass."""


def binding(constraints: Floats, theta: Floats) -> Mask:
    """Tell which constraints have no slack."""
    return np.asarray(constraints @ theta <= _ON_THE_EDGE)


def _forces(normals: Floats, vector: Floats) -> Floats:
    """Find how much of each normal to add to a vector, to give the nearest one with `normals @ vector ≥ 0`."""
    if (normals @ vector >= 0).all():
        return np.zeros(len(normals))
    lengths = np.linalg.norm(normals, axis=1)
    forces, _ = scipy.optimize.nnls(normals.T / lengths, -vector, maxiter=_TURNS_AN_UNKNOWN * len(normals))
    return np.asarray(forces / lengths)


def nearest_allowed(constraints: Floats | None, theta: Floats) -> Floats:
    """Find the nearest parameters that keep the constraints, if there are any."""
    return theta if constraints is None else theta + _forces(constraints, theta) @ constraints


@dataclass(frozen=True, kw_only=True)
class _BoundPoint(Point):
    constraints: Floats

    @property
    def violation(self) -> Floats:
        """The gradient, less the part that the binding constraints bear."""
        pressed = self.constraints[binding(self.constraints, self.theta)]
        return np.asarray(np.abs(self.gradient - _forces(pressed, -self.gradient) @ pressed))


def constrained_newton(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Minimise an objective that has constraints, from the nearest point to `start` that keeps them."""
    constraints = objective.constraints
    assert constraints is not None

    def at(theta: Floats) -> Point:
        point = objective.at(theta)
        return _BoundPoint(theta, point.value, point.gradient, constraints=constraints)

    def step(point: Point, loss_hessian: Floats) -> Floats:
        # With the Hessian RᵀR, the model is a plain distance in R·θ.
        root = damped_cholesky(objective.regular(loss_hessian))
        normals = scipy.linalg.solve_triangular(root, constraints.T, trans="T").T
        free = -scipy.linalg.solve_triangular(root, point.gradient, trans="T")
        forces = _forces(normals, np.triu(root) @ point.theta + free)
        move = scipy.linalg.solve_triangular(root, free + forces @ normals)
        # That sum cancels where the Hessian is ill-conditioned, so the step is put back on the edges that press on it.
        slack = constraints[forces > 0] @ (point.theta + move)
        return np.asarray(move - scipy.linalg.solve_triangular(root, np.linalg.lstsq(normals[forces > 0], slack)[0]))

    def fresh(point: Point) -> Floats:
        return step(point, objective.whole_hessian(point.theta))

    start = nearest_allowed(constraints, start)
    start, direction = steered(objective, start, accuracy, step) if is_worth_keeping(objective) else (start, fresh)
    return descend("newton", at, direction, start, accuracy)
