"""L-BFGS, by SciPy, for problems whose Hessian is too costly or is not worked out."""

from typing import Any

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.objective.objective import Objective
from betahat_models.solvers.solution import Accuracy, Solution

_MAX_ITERATIONS = 5_000
_ROUNDS = 3


def lbfgs(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    from scipy.optimize import minimize  # Slow to import, and a server that only predicts never needs it.

    # Evens out terms whose penalties differ by orders of magnitude, as they do without `standardize`.
    scale = 1 / np.sqrt(1 + objective.l2 / objective.family.steepest)
    budget = int(_MAX_ITERATIONS * accuracy.patience)
    point, history = objective.at(start), list[float]()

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
        found = minimize(evaluate, point.theta / scale, jac=True, method="L-BFGS-B", callback=record, options=options)
        point = objective.at(found.x * scale)
    return Solution.at("lbfgs", point, history)
