"""Newton's method, with steps from a fresh Hessian, a kept one or conjugate gradients, by the problem's size."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from betahat_models.arrays import Floats
from betahat_models.factor import Inverse, damped_inverse
from betahat_models.objective.objective import Objective
from betahat_models.objective.point import Point
from betahat_models.solvers.conjugate_gradients import ConjugateGradients
from betahat_models.solvers.descent import Direction, descend
from betahat_models.solvers.kept_hessian import is_worth_keeping, kept_hessian
from betahat_models.solvers.solution import Accuracy, Solution

Invert: TypeAlias = Callable[[Floats], Inverse]

_HARDLY_MOVED = 1e-6
_SERVES = 1e-5
"""After a step of less than the first decrement, the same Hessian serves while each promises this share of the last."""


def newton(objective: Objective, start: Floats, accuracy: Accuracy, invert: Invert = damped_inverse) -> Solution:
    """`invert` is for a caller who knows of a pattern in the Hessian."""

    def step(point: Point, loss_hessian: Floats) -> Floats:
        return -invert(objective.regular(loss_hessian))(point.gradient)

    inverse, gain = None, math.inf

    def fresh(point: Point) -> Floats:
        nonlocal inverse, gain
        if inverse is not None and (gain < _HARDLY_MOVED or accuracy.rough):
            move = -inverse(point.gradient)
            promised = point.gain(move)
            is_last = accuracy.rough and promised <= min(accuracy.decrement / 10, gain / 100)
            if is_last or promised < _SERVES * gain:
                gain = promised
                return move
        inverse = invert(objective.regular(objective.whole_hessian(point.theta)))
        move = -inverse(point.gradient)
        gain = point.gain(move)
        return move

    direction: Direction
    if not _can_form_hessian(objective) and objective.l2.any():
        accuracy = replace(accuracy, decrement=1e-22, negligible=1e-25) if accuracy.repeatable else accuracy
        direction = partial(
            objective.remembered("conjugate gradients", lambda: ConjugateGradients(objective)), objective, accuracy
        )
    elif is_worth_keeping(objective):
        start, direction = kept_hessian(objective).steering(objective, start, accuracy, step)
    else:
        direction = fresh
    return descend("newton", objective.at, direction, start, accuracy, objective.flattens)


def _can_form_hessian(objective: Objective) -> bool:
    """Several scores multiply the cost of a Hessian by k², and that of a product with it by only k."""
    return len(objective.l2) <= (1_000 if objective.linear.scores == 1 else 300)
