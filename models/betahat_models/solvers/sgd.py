"""Mini-batch stochastic gradient descent, with variance reduction so that it reaches the optimum."""

from functools import partial

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.objective.objective import Objective
from betahat_models.objective.point import Point
from betahat_models.objective.terms import Block
from betahat_models.solvers.solution import Accuracy, Solution

_MAX_EPOCHS = 2_000
_BATCH_ROWS = 64
_MOMENTUM = 0.9


def sgd(objective: Objective, start: Floats, accuracy: Accuracy, seed: int = 0) -> Solution:
    """Each epoch, every block walks through its own shuffled batches, and their ends are averaged."""
    point, history = objective.at(start), list[float]()
    rate = 0.1 / (objective.family.steepest * np.sqrt(objective.predictor.width))
    velocity = np.zeros_like(start)
    for epoch in range(int(_MAX_EPOCHS * accuracy.patience)):
        if point.optimality <= accuracy.gradient or rate < 1e-16:
            break
        with np.errstate(over="ignore", invalid="ignore"):
            moved, speed = objective.data.reduce(partial(_epoch, objective, point, velocity, rate, (seed, epoch)))
            trial = objective.at(_averaged(point.theta, moved))
        if point.rise_to(trial) < 0:
            point, velocity, rate = trial, speed, rate * 1.1
            history.append(point.value)
        else:
            velocity, rate = np.zeros_like(start), rate / 2
    return Solution.at("sgd", point, history)


def _averaged(theta: Floats, moved: Floats) -> Floats:
    """Where every block ended on zero, the shares of its move add up to a zero that is not exact."""
    return np.where(np.abs(theta + moved) <= 1e-13 * np.abs(theta), 0.0, theta + moved)


def _epoch(
    objective: Objective, anchor: Point, velocity: Floats, rate: float, seed: tuple[int, int], block: Block
) -> tuple[Floats, Floats]:
    """This block's share of the move and of the final velocity.

    A batch's gradient is corrected by its own at the `anchor`, where the full one is known (SVRG).
    """
    theta, rows = anchor.theta, np.random.default_rng(seed).permutation(np.flatnonzero(block.weights))
    step = 1 / (1 / rate + objective.l2)
    for batch_rows in np.array_split(rows, -(-len(rows) // _BATCH_ROWS)) if len(rows) else ():
        batch = block.take(batch_rows)
        ahead = theta + _MOMENTUM * velocity
        change = objective.block_sums(batch, ahead)[1] - objective.block_sums(batch, anchor.theta)[1]
        gradient = anchor.gradient + change / batch.weights.sum() + objective.l2 * (ahead - anchor.theta)
        moved = objective.shrink(ahead - step * gradient, step)
        theta, velocity = moved, moved - theta
    share = block.weights.sum() / objective.total_weight
    return share * (theta - anchor.theta), share * velocity
