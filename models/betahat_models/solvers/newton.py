"""Newton's method, with steps from a fresh Hessian, a kept one or conjugate gradients, by the problem's size."""

from betahat_models.arrays import Floats
from betahat_models.factor import damped_inverse
from betahat_models.objective.objective import Objective
from betahat_models.objective.point import Point
from betahat_models.solvers.conjugate_gradients import ConjugateGradients
from betahat_models.solvers.descent import descend
from betahat_models.solvers.kept_hessian import is_worth_keeping, kept_hessian
from betahat_models.solvers.solution import Accuracy, Solution


def newton(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    def step(point: Point, loss_hessian: Floats) -> Floats:
        return -damped_inverse(objective.regular(loss_hessian))(point.gradient)

    if not can_form_hessian(objective) and objective.l2.any():
        solver = objective.remembered("conjugate gradients", lambda: ConjugateGradients(objective))
        return descend("newton", objective.at, lambda point: solver(objective, point), start, accuracy)
    if is_worth_keeping(objective):
        start, direction = kept_hessian(objective).steering(objective, start, accuracy, step)
        return descend("newton", objective.at, direction, start, accuracy)
    return descend("newton", objective.at, lambda at: step(at, objective.whole_hessian(at.theta)), start, accuracy)


def can_form_hessian(objective: Objective) -> bool:
    """Several scores multiply the cost of a Hessian by k², and that of a product with it by only k."""
    return len(objective.l2) <= (1_000 if objective.linear.scores == 1 else 300)
