"""Newton's method with a line search."""

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.factor import damped_inverse
from betahat_models.objective.objective import Objective, Point
from betahat_models.solvers.conjugate_gradients import ConjugateGradients
from betahat_models.solvers.descent import descend, plain_newton
from betahat_models.solvers.solution import Accuracy, Solution


def newton(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Large penalised problems get their steps from conjugate gradients, and never form the Hessian."""
    # Several scores multiply the cost of a Hessian by k², and that of a product with it by only k.
    most = 1_000 if objective.linear.scores == 1 else 300
    if len(start) > most and objective.l2.any():
        direction = objective.remembered("conjugate gradients", lambda: ConjugateGradients(objective))
        return descend("newton", objective.at, lambda point: direction(objective, point), start, accuracy)
    if not objective.family.shift_invariant:
        return plain_newton(objective, start, accuracy)
    # The loss is flat where all classes move together, and the optimum has no part in that direction.
    scores, width = objective.linear.scores, objective.linear.width
    together = np.kron(np.full((scores, scores), 1 / scores), np.eye(width))

    def step(point: Point) -> Floats:
        return -damped_inverse(objective.hessian(point.theta) + together)(point.gradient)

    return descend("newton", objective.at, step, start, accuracy)
