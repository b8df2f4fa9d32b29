"""Methods that need only gradients: L-BFGS, accelerated gradient descent, and its stochastic form."""

from functools import partial
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import Accuracy, Point, Solution
from betahat_models.terms.blocks import Block

_MAX_LBFGS_ITERATIONS = 5_000
_ROUNDS = 3


def lbfgs(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Minimise by SciPy's L-BFGS-B, in rounds."""
    from scipy.optimize import minimize  # Slow to import, and a server that only predicts never needs it.

    # Evens out terms whose penalties differ by orders of magnitude, as they do without `standardize`.
    scale = 1 / np.sqrt(1 + objective.l2 / objective.row_loss.typical_curvature)
    budget = int(_MAX_LBFGS_ITERATIONS * accuracy.patience)
    point = objective.at(start)
    history = list[float]()

    def evaluate(scaled: Floats) -> tuple[float, Floats]:
        trial = objective.at(scaled * scale)
        return point.rise_to(trial), trial.gradient * scale

    def record(intermediate_result: Any) -> None:
        history.append(point.value + intermediate_result.fun)

    # A round ends where rounding hides further gains. The next measures them from there, more finely.
    for _ in range(_ROUNDS):
        if point.optimality <= accuracy.gradient or len(history) >= budget:
            break
        options: dict[str, float] = {"maxiter": budget - len(history), "maxfun": 4 * budget, "maxcor": 20, "maxls": 40}
        options |= {"ftol": 0.0, "gtol": accuracy.gradient * scale.min()}
        result = minimize(evaluate, point.theta / scale, jac=True, method="L-BFGS-B", callback=record, options=options)
        point = objective.at(result.x * scale)
    return Solution.at("lbfgs", point, history)


_MAX_ITERATIONS = 20_000
_POWER_ITERATIONS = 30
_LARGEST_LIMIT = 1e20
"""At this L, a step no longer changes a parameter."""


def gradient_descent(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Take proximal steps of 1/L with Nesterov's momentum, which restarts whenever the objective rises."""
    limit = objective.row_loss.typical_curvature * objective.remembered("eigenvalue", lambda: _eigenvalue(objective))
    point = ahead = objective.at(start)
    history = list[float]()
    run = 0
    for _ in range(int(_MAX_ITERATIONS * accuracy.patience)):
        if point.optimality <= accuracy.gradient or limit > _LARGEST_LIMIT:
            break
        step = 1 / (limit + objective.l2)
        trial = objective.at(objective.shrink(ahead.theta - step * ahead.gradient, step))
        if not point.rise_to(trial) < 0:
            # If even a plain step rose, L is too low: a network, like some losses, has no true bound.
            if ahead is point:
                limit *= 2
            ahead = point
            run = 0
            continue
        onward = trial.theta + run / (run + 3) * (trial.theta - point.theta)
        point = trial
        ahead = objective.at(onward) if run else trial
        run = run + 1
        history.append(point.value)
    return Solution.at("gradient_descent", point, history)


def _eigenvalue(objective: Objective) -> float:
    """Find the largest eigenvalue of XᵀWX/Σw by power iteration, with a margin, as that comes from below."""
    vector = np.random.default_rng(0).standard_normal((1, objective.predictor.width))

    def block_product(block: Block) -> Floats:
        return block.terms.transposed_times(block.terms.times(vector) * block.weights[:, None])

    for _ in range(_POWER_ITERATIONS):
        vector /= np.linalg.norm(vector)
        vector = objective.data.reduce(block_product) / objective.total_weight
    return 1.05 * float(np.linalg.norm(vector))


_MAX_EPOCHS = 2_000
_BATCH_ROWS = 64
_MOMENTUM = 0.9


def sgd(objective: Objective, start: Floats, accuracy: Accuracy, seed: int = 0) -> Solution:
    """Each epoch, every block walks through its own shuffled batches, and their ends are averaged."""
    point = objective.at(start)
    history = list[float]()
    rate = 0.1 / (objective.row_loss.typical_curvature * np.sqrt(objective.predictor.width))
    velocity = np.zeros_like(start)
    for epoch in range(int(_MAX_EPOCHS * accuracy.patience)):
        if point.optimality <= accuracy.gradient or rate < 1e-16:
            break
        with np.errstate(over="ignore", invalid="ignore"):
            moved, speed = objective.data.reduce(partial(_epoch, objective, point, velocity, rate, (seed, epoch)))
            trial = objective.at(_averaged(point.theta, moved))
        if point.rise_to(trial) < 0:
            point = trial
            velocity = speed
            rate = rate * 1.1
            history.append(point.value)
        else:
            velocity = np.zeros_like(start)
            rate = rate / 2
    return Solution.at("sgd", point, history)


def _averaged(theta: Floats, moved: Floats) -> Floats:
    """Apply the mean move. Where every block ended on zero, their shares add up to a zero that is not exact."""
    return np.where(np.abs(theta + moved) <= 1e-13 * np.abs(theta), 0.0, theta + moved)


def _epoch(
    objective: Objective, anchor: Point, velocity: Floats, rate: float, seed: tuple[int, int], block: Block
) -> tuple[Floats, Floats]:
    """Find this block's share of the move and of the final velocity.

    A batch's gradient is corrected by its own at the `anchor`, where the full one is known (SVRG).
    """
    theta = anchor.theta
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(block.weights))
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
