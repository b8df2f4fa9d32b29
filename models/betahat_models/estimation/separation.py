"""Whether a likelihood has a maximum, and which features keep it from having one."""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve

from betahat_models.arrays import Floats
from betahat_models.dataset import Dataset
from betahat_models.estimation.frame import Frame
from betahat_models.factor import safe_cholesky
from betahat_models.objective.objective import Objective
from betahat_models.objective.terms import Block
from betahat_models.solvers.descent import newton_step, plain_newton
from betahat_models.solvers.kept_hessian import is_worth_keeping
from betahat_models.solvers.newton import newton
from betahat_models.solvers.solution import TIGHT, Accuracy, Solution

_BEFORE_ROUNDING = Accuracy(decrement=1e-11, gradient=TIGHT.gradient)
"""Under separation the Hessian shrinks with the gain, and here it still has five digits."""
_NEAR = Accuracy(decrement=1e-9, gradient=1.0, patience=0.06, checked=False)
_DRIFT = 0.5


def maximise(likelihood: Objective) -> tuple[Solution, Floats | None]:
    """The maximum of a cross-entropy likelihood, or else the direction in which it rises for ever.

    A Newton step that moves no score by as much as 1 proves that the maximum exists: the residuals that
    it leads to keep their signs, and no separating direction could be orthogonal to them. Under
    separation, every step moves some score by 1 or more.
    """
    start, history = likelihood.linear.start(), tuple[float, ...]()
    if is_worth_keeping(likelihood):  # Cheap steps go most of the way, and exact ones then give the proof.
        near = newton(likelihood, start, _NEAR)
        start, history = near.theta, near.history
    solution = plain_newton(likelihood, start, _BEFORE_ROUNDING)
    solution = replace(solution, history=history + solution.history)
    if not len(solution.theta):
        return solution, None
    direction = newton_step(likelihood, likelihood.at(solution.theta))
    if _largest_move(likelihood, direction) < _DRIFT:
        return solution, None
    if solution.history[-1] > 1e-8:
        # One huge value drifts too, for a while. Follow it as far as float64 can tell the two apart.
        steps = 8 + np.log(likelihood.row_count)
        further = plain_newton(likelihood, solution.theta, Accuracy(0.0, 0.0, patience=steps / 200, negligible=0))
        root = safe_cholesky(likelihood.hessian(further.theta), 1e-13)
        gradient = likelihood.at(further.theta).gradient
        moved = _largest_move(likelihood, further.theta - solution.theta)
        if (
            root is not None
            and moved > 100 * steps
            and _largest_move(likelihood, cho_solve((root, False), gradient)) < _DRIFT
        ):
            return further, None
    return solution, direction


def _largest_move(likelihood: Objective, step: Floats) -> float:
    def block_move(block: Block) -> float:
        moves = block.terms.times(likelihood.linear.matrix(step))[block.weights > 0]
        return float((moves.max(axis=1, initial=0) - moves.min(axis=1, initial=0)).max(initial=0))

    return likelihood.data.reduce(block_move, max)


def separating_parts(frame: Frame, targets: Dataset[Block], direction: Floats) -> list[int]:
    """The design's parts that separate a class on their own, or else those that count most in `direction`."""
    design = frame.design

    def block_ranges(block: Block) -> Floats:
        """The least value, and minus the greatest, of each term inside and outside each class."""
        terms = block.terms.to_array()
        terms = terms if frame.whitener is None else terms @ frame.whitener
        sides = [(block.weights > 0) & side for y in block.y.T for side in (y > 0, y < 1)]
        return np.array([[values[side].min(axis=0, initial=np.inf) for values in (terms, -terms)] for side in sides])

    ranges: Floats = targets.reduce(block_ranges, lambda a, b: np.minimum(a, b)).reshape(-1, 2, 2, design.width)
    apart = (ranges[:, 0, 0] + ranges[:, 1, 1] > -1e-9) | (ranges[:, 1, 0] + ranges[:, 0, 1] > -1e-9)
    sizes = np.abs(frame.unscaled(direction.reshape(-1, design.width)) * frame.scale).max(axis=0)
    alone, sizes = np.asarray(apart.any(axis=0))[design.intercept :], sizes[design.intercept :]
    chosen = alone if alone.any() else sizes > 0.01 * sizes.max(initial=0)
    return [part for part in np.argsort(-sizes).tolist() if chosen[part]]
