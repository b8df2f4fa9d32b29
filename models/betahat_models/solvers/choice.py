"""The rule that picks a solver, and the one way to run it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.declared import conflict
from betahat_models.core.errors import LimitError
from betahat_models.solvers.constrained import constrained_newton, nearest_allowed
from betahat_models.solvers.first_order import gradient_descent, lbfgs, sgd
from betahat_models.solvers.least_squares import cholesky, dual, qr
from betahat_models.solvers.newton import coordinate_descent, newton
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import Accuracy, Solution
from betahat_models.terms.blocks import Network

Solver = Callable[[Objective, Floats, Accuracy], Solution]

MAX_SYSTEM = 10_000
"""The most unknowns in a system that is written out: its matrix then takes 800 MB."""
NETWORK_CONVERGED = 1e-4
"""A network's loss has long flat valleys, in which further steps no longer change its predictions."""

_SOLVERS: dict[str, Solver] = {
    "qr": qr,
    "cholesky": cholesky,
    "dual": dual,
    "newton": newton,
    "lbfgs": lbfgs,
    "gradient_descent": gradient_descent,
    "coordinate_descent": coordinate_descent,
}


def choose(objective: Objective) -> str:
    """Pick the solver for a problem's kind and shape. `cholesky` itself turns to `qr` by conditioning."""
    rows = objective.row_count
    width = objective.predictor.width
    if isinstance(objective.predictor, Network):
        return "lbfgs"
    if objective.l1 is not None:
        return "coordinate_descent"
    if not objective.quadratic or objective.constraints is not None:
        return "newton"
    if not objective.l2.any():
        return "qr" if rows * width <= 100_000 else "cholesky"
    if min(rows, width) > 3_000 or (width > rows and objective.data.streams):
        return "newton"
    return "dual" if width > rows else "cholesky"


def solve(objective: Objective, name: str, start: Floats, accuracy: Accuracy, seed: int = 0) -> Solution:
    """Minimise the objective by the solver of this name, or for `auto` by the one that suits it."""
    name = choose(objective) if name == "auto" else name
    if not len(start):
        return Solution.at(name, objective.at(start), [])
    size = {"qr": len(start), "cholesky": len(start), "dual": objective.row_count}.get(name, 0)
    if objective.needs_hessian and len(start) > MAX_SYSTEM:
        detail = f"this model would need a system of {len(start):,} unknowns, and the limit is {MAX_SYSTEM:,}"
        raise LimitError("limit_exceeded", f"{detail}; use fewer features or levels")
    if size > MAX_SYSTEM:
        detail = f"solver={name} would need a system of {size:,} unknowns, and the limit is {MAX_SYSTEM:,}"
        raise LimitError("limit_exceeded", f"{detail}; use solver=auto")
    if name == "dual" and objective.data.streams:
        raise conflict("more terms than rows need a penalty, where the rows stream; give one, or use penalty=auto")
    solver = partial(sgd, seed=seed) if name == "sgd" else _SOLVERS[name]
    if objective.constraints is not None:
        solver = constrained_newton
    if isinstance(objective.predictor, Network):
        return _solve_network(solver, objective, objective.predictor, start, accuracy)
    if objective.row_loss.has_corner:
        return _sharpen(solver, objective, start, accuracy)
    if name == "coordinate_descent" and objective.quadratic and "quadratic" in objective.memo:
        # With the Gram matrix at hand, the rows are needed only to check the answer.
        summarised = solver(objective.summarised(), start, replace(accuracy, checked=True))
        if not accuracy.checked:
            return summarised
        checked = solver(objective, summarised.theta, accuracy)
        return replace(checked, history=summarised.history[:-1] + checked.history)
    return solver(objective, start, accuracy.for_size(objective.row_count, len(start)))


def _solve_network(
    solver: Solver, objective: Objective, network: Network, start: Floats, accuracy: Accuracy
) -> Solution:
    """Fit a network with its corners rounded, ever more finely.

    The minimum of a ReLU network lies on corners, where no one gradient is small. The gradient
    that is checked averages the slopes on either side of each corner that a row is next to.
    """
    loss = objective.row_loss
    widths = (0.05,) if accuracy.rough else (0.05, 0.003)
    history: tuple[float, ...] = ()
    for width in widths if loss.has_corner or network.activation == "relu" else widths[-1:]:
        rounded = replace(objective, row_loss=loss.rounded(width), predictor=replace(network, corner=width))
        last = width == widths[-1] and not accuracy.rough
        solution = solver(rounded, start, replace(accuracy, gradient=NETWORK_CONVERGED * (0.1 if last else 2)))
        start = solution.theta
        history = history + solution.history
    exact = replace(objective, row_loss=loss.rounded(1e-12)).at(start).value
    return replace(solution, history=(*history[:-1], exact), converged=solution.optimality <= NETWORK_CONVERGED)


def _sharpen(solver: Solver, objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Minimise a loss with a corner by rounding it ever more finely, each time from the last answer."""
    history: list[float] = []
    certified = np.inf
    previous = theta = start
    for width in 10.0 ** -np.arange(4 if accuracy.rough else 13):
        rounded = replace(objective, row_loss=objective.row_loss.rounded(width))
        # The answers lie nearly on a line in the width, so the last two point to the next.
        ahead = nearest_allowed(objective.constraints, theta + (theta - previous) * (theta != 0) / 10)
        guess = min(theta, ahead, key=lambda t: rounded.at(t).value)
        finer = replace(accuracy, decrement=1e-9 * width, gradient=1e-11, checked=True, negligible=0)
        solution = solver(rounded, guess, finer)
        previous = theta
        theta = solution.theta
        history += solution.history
        # The objective is within `width` of its least, wherever the rounded one's gradient is zero.
        certified = min(certified, max(width, solution.optimality))
    return Solution(solution.solver, theta, tuple(history), certified, certified <= 1e-6)
