"""A Hessian that is used for as long as it serves, for problems in which it costs more than a pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.factor import safe_cholesky
from betahat_models.objective.families import Absolute
from betahat_models.objective.objective import Objective
from betahat_models.objective.point import Point
from betahat_models.solvers.descent import Direction
from betahat_models.solvers.sampled_start import sampled_start
from betahat_models.solvers.solution import Accuracy

Step: TypeAlias = Callable[[Point, Floats], Floats]
"""The step from a point, given the Hessian of the loss."""

LEAST_KEPT_CELLS = 200_000
"""With fewer rows × parameters, a fresh Hessian costs less than the calls around it."""
_LEAST_SINGLE_RCOND = 1e-6
"""A sum in float32 keeps about seven digits."""
_LEAST_SINGLE_WIDTH = 16
_HALVED_ROWS = 2_000
"""With this many rows a parameter, half of them give a first Hessian that serves as well as all."""


def is_worth_keeping(objective: Objective) -> bool:
    """Not for the absolute loss, whose curvature moves from row to row with every step."""
    large = objective.row_count * len(objective.l2) >= LEAST_KEPT_CELLS
    return large and not objective.quadratic and not isinstance(objective.family, Absolute)


def kept_hessian(objective: Objective) -> "KeptHessian":
    kept: KeptHessian = objective.hints.setdefault("hessian", KeptHessian())
    return kept


class KeptHessian:
    """Of the loss alone, so that it serves every penalty, and every fold. Each step corrects it (BFGS).

    It only steers: the gradient that the steps follow, and by which they are judged, is exact and in float64.
    """

    def __init__(self) -> None:
        self._matrix: Floats | None = None
        self._single, self._may_halve = True, False

    def steering(self, objective: Objective, start: Floats, accuracy: Accuracy, step: Step) -> tuple[Floats, Direction]:
        """Where to start, and how to go on from each point."""
        if self._matrix is None and not start.any() and (sampled := sampled_start(objective, step)) is not None:
            start, self._matrix, self._may_halve = sampled
        # A new one is due when the old one would take more passes to gain some digits than the new one costs.
        passes = 1 + len(start) / 80
        slow = min(10 ** (-6 / passes), 0.1)
        last: tuple[Floats, Floats, float] | None = None

        def direction(point: Point) -> Floats:
            nonlocal last
            gradient = point.gradient - objective.l2 * point.theta
            if self._matrix is not None:
                if last is not None:
                    self._correct(point.theta - last[0], gradient - last[1])
                move = step(point, self._matrix)
                gain = point.gain(move)
                rate = 0.0 if last is None else gain / last[2]
                nearly_there = gain * rate <= accuracy.decrement and rate < 0.1
                if gain > 0 and (rate <= slow or nearly_there):
                    last = point.theta, gradient, gain
                    return move
            self._matrix = self._fresh(objective, point.theta)
            move = step(point, self._matrix)
            last = point.theta, gradient, max(point.gain(move), 1e-300)
            return move

        return start, direction

    def _fresh(self, objective: Objective, theta: Floats) -> Floats:
        halved, self._may_halve = self._may_halve and objective.row_count > _HALVED_ROWS * len(theta), False
        if halved:
            data = objective.data.map(lambda block: block.take(slice(len(block.y) // 2 + 1)))
            half = replace(objective, data=data, total_weight=data.reduce(lambda block: block.weights.sum()) + 1e-300)
            if (matrix := _in_single_precision(half, theta)) is not None:
                return matrix
        if self._single and (matrix := _in_single_precision(objective, theta)) is not None:
            return matrix
        self._single = False
        return objective.loss_hessian(theta)

    def _correct(self, move: Floats, change: Floats) -> None:
        assert self._matrix is not None
        expected = self._matrix @ move
        seen, foreseen = float(change @ move), float(expected @ move)
        if 0 < 0.1 * foreseen < seen < 10 * foreseen:
            self._matrix = self._matrix + np.outer(change, change / seen) - np.outer(expected, expected / foreseen)


def _in_single_precision(objective: Objective, theta: Floats) -> Floats | None:
    """None where it is too ill-conditioned for that, or where a held-out value overflowed."""
    if len(theta) < _LEAST_SINGLE_WIDTH:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = objective.loss_hessian(theta, precision=np.float32)
    sound = np.isfinite(matrix).all() and safe_cholesky(objective.regular(matrix), _LEAST_SINGLE_RCOND) is not None
    return matrix if sound else None
