"""Newton's method with a line search."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.factor import damped_inverse
from betahat_models.objective.objective import Objective, Point, TwiceDifferentiable
from betahat_models.solvers.conjugate_gradients import ConjugateGradients
from betahat_models.solvers.solution import CONVERGED, Accuracy, Solution

Direction: TypeAlias = Callable[[Point], Floats]

_MAX_ITERATIONS = 200
_MAX_HALVINGS = 60
_SUFFICIENT = 1e-4
"""Armijo's condition: a step must gain this share of what its slope promises."""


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


def plain_newton(problem: TwiceDifferentiable, start: Floats, accuracy: Accuracy) -> Solution:
    return descend("newton", problem.at, lambda point: newton_step(problem, point), start, accuracy)


def newton_step(problem: TwiceDifferentiable, point: Point) -> Floats:
    return -damped_inverse(problem.hessian(point.theta))(point.gradient)


def descend(
    name: str, at: Callable[[Floats], Point], direction: Direction, start: Floats, accuracy: Accuracy
) -> Solution:
    """Follow Newton-like steps until the next one promises almost nothing."""
    point, history = at(start), list[float]()
    while len(history) < _MAX_ITERATIONS * accuracy.patience and point.optimality > 0:
        step = direction(point)
        decrement = -point.expected_rise(point.theta + step, point.gradient)
        better = _line_search(at, point, step, decrement)
        if better is None:
            break
        stalled = better.optimality > 0.5 * point.optimality
        point = better
        history.append(point.value)
        settled = accuracy.rough or stalled or point.optimality <= CONVERGED / 10
        if decrement <= accuracy.decrement and settled:
            break
    return Solution.at(name, point, history)


def _line_search(at: Callable[[Floats], Point], point: Point, step: Floats, decrement: float) -> Point | None:
    if not decrement > 0:
        return None
    # A step that promises less than this is at the level of rounding, where halving it cannot help.
    halvings = _MAX_HALVINGS if decrement > 1e-20 else 1
    for size in 0.5 ** np.arange(halvings):
        with np.errstate(over="ignore", invalid="ignore"):
            trial = at(point.theta + size * step)
        if point.rise_to(trial) <= -_SUFFICIENT * size * decrement:
            return trial
    return None
