"""Gradient descent with steps of 1/L, and momentum that is dropped whenever it would lead uphill."""

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.objective.objective import Objective
from betahat_models.objective.terms import Block
from betahat_models.solvers.solution import Accuracy, Solution

_MAX_ITERATIONS = 20_000
_POWER_ITERATIONS = 30
_HOPELESS = 1e20
"""At this L, a step no longer changes a parameter."""


def gradient_descent(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    limit = objective.family.steepest * objective.remembered("eigenvalue", lambda: _eigenvalue(objective))
    point = ahead = objective.at(start)
    history, run = list[float](), 0
    for _ in range(int(_MAX_ITERATIONS * accuracy.patience)):
        if point.optimality <= accuracy.gradient or limit > _HOPELESS:
            break
        step = 1 / (limit + objective.l2)
        trial = objective.at(objective.shrink(ahead.theta - step * ahead.gradient, step))
        if not point.rise_to(trial) < 0:
            if ahead is point:  # Even a plain step rose, so L is too low: a network has no true bound.
                limit *= 2
            ahead, run = point, 0
            continue
        onward = trial.theta + run / (run + 3) * (trial.theta - point.theta)
        point, ahead, run = trial, objective.at(onward) if run else trial, run + 1
        history.append(point.value)
    return Solution.at("gradient_descent", point, history)


def _eigenvalue(objective: Objective) -> float:
    """The largest eigenvalue of XᵀWX/Σw by power iteration, with a margin, as that comes from below."""
    vector = np.random.default_rng(0).standard_normal((1, objective.predictor.width))

    def block_product(block: Block) -> Floats:
        return block.terms.transposed_times(block.terms.times(vector) * block.weights[:, None])

    for _ in range(_POWER_ITERATIONS):
        vector /= np.linalg.norm(vector)
        vector = objective.data.reduce(block_product) / objective.total_weight
    return 1.05 * float(np.linalg.norm(vector))
