"""Following Newton-like steps, with a line search."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.factor import damped_inverse
from betahat_models.objective.point import Point, TwiceDifferentiable
from betahat_models.solvers.solution import CONVERGED, Accuracy, Solution

Direction: TypeAlias = Callable[[Point], Floats]

_MAX_ITERATIONS = 200
_MAX_HALVINGS = 60
_FAR = 0.05
"""A descent is bold while a step promises this share of the objective."""
_STILL_GAINING = 1e-9
_SUFFICIENT = 1e-4
"""Armijo's condition: a step must gain this share of what its slope promises."""


def plain_newton(problem: TwiceDifferentiable, start: Floats, accuracy: Accuracy) -> Solution:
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
    point, history = at(start), list[float]()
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
