"""L-BFGS, by SciPy, for problems whose Hessian is too costly or is not worked out."""

from collections import deque
from dataclasses import replace

import numpy as np
from scipy.optimize import OptimizeResult, minimize, nnls

from betahat_models.arrays import Floats
from betahat_models.objective.objective import Objective, Point
from betahat_models.objective.predictors import Network
from betahat_models.solvers.solution import Accuracy, Solution

_MAX_ITERATIONS = 5_000
_ROUNDS = 3


def lbfgs(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    # Evens out terms whose penalties differ by orders of magnitude, as they do without `standardize`.
    scale = 1 / np.sqrt(1 + objective.l2 / objective.family.steepest)
    budget = int(_MAX_ITERATIONS * accuracy.patience)
    point, history = objective.at(start), list[float]()
    recent: deque[Point] = deque([point], maxlen=100)

    def evaluate(scaled: Floats) -> tuple[float, Floats]:
        recent.append(objective.at(scaled * scale))
        return point.rise_to(recent[-1]), recent[-1].gradient * scale

    def record(intermediate_result: OptimizeResult) -> None:
        history.append(point.value + intermediate_result.fun)

    # A round ends where rounding hides further gains. The next measures them from there, more finely.
    for _ in range(_ROUNDS):
        if point.optimality <= accuracy.gradient or len(history) >= budget:
            break
        options: dict[str, float] = {"maxiter": budget - len(history), "maxfun": 4 * budget, "maxcor": 20, "maxls": 40}
        options |= {"ftol": 0.0, "gtol": accuracy.gradient * scale.min()}
        found = minimize(evaluate, point.theta / scale, jac=True, method="L-BFGS-B", callback=record, options=options)
        point = objective.at(found.x * scale)
    solution = Solution.at("lbfgs", point, history)
    if isinstance(objective.predictor, Network) and objective.predictor.activation == "relu":
        return replace(solution, optimality=min(point.optimality, _across_corners(point, recent)))
    return solution


def _across_corners(point: Point, recent: deque[Point]) -> float:
    """The smallest average of the gradients seen right beside a point.

    A ReLU network's minimum usually lies on a corner, where no one gradient is small, but those on
    either side cancel.
    """
    radius = 1e-3 * max(1.0, float(np.abs(point.theta).max()))
    near = [point, *(other for other in recent if np.abs(other.theta - point.theta).max() <= radius)]
    gradients = np.column_stack([other.gradient for other in near])
    size = np.abs(gradients).max() + 1e-300
    system = np.vstack([gradients / size, np.ones(len(near))])
    shares = nnls(system, np.append(np.zeros(len(gradients)), 1.0), maxiter=100 * len(near))[0]
    return float(np.abs(gradients @ shares).max() / shares.sum())
