"""Unpenalised fits of a location, as by least squares, whose last digits come from twice the usual precision."""

from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.fitting.covariance import inverse_root, with_standard_errors
from betahat_models.fitting.identifiability import Identified
from betahat_models.fitting.scaled import ScaledProblem
from betahat_models.fitting.spec import Estimate
from betahat_models.model.scorer import Scorer
from betahat_models.rows.training import Rows
from betahat_models.solvers.choice import solve
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import TIGHT

Double = tuple[Floats, Floats]
"""A number held as a rounded value and the error of that rounding."""

_STEPS = 2
_MAX_CELLS = 500_000


def estimate_location(identified: Identified, solver: str) -> Estimate:
    """Fit an additive family, whose errors are those of least squares times a scale that the residuals give."""
    problem, squares = identified.problem, identified.squares
    is_squared = problem.scaling.loss.quadratic
    objective = squares if is_squared else problem.objective(problem.scaling.loss, squares.linear)
    if solver == "auto" and problem.whitener is not None and is_squared:
        solver = "qr"
    estimate = problem.estimate(solve(objective, solver, squares.linear.start(), TIGHT, problem.spec.options.seed))
    if is_squared:
        estimate = _with_deviance(estimate, problem, squares)
    return with_standard_errors(estimate, problem, squares)


def _with_deviance(estimate: Estimate, problem: ScaledProblem, squares: Objective) -> Estimate:
    """Add the residual sum of squares, after refining a direct solver's answer where that is worth its cost."""
    solution = estimate.solution
    # It costs some fifty passes, and a large, well-conditioned problem has nothing to gain.
    has_gain = problem.whitener is not None or problem.row_count * problem.design.width <= _MAX_CELLS
    refines = has_gain and problem.spec.final and solution.solver in ("qr", "cholesky", "dual")
    bread = inverse_root(squares.hessian(solution.theta), problem.total_weight) if refines else None
    if bread is None:
        return replace(estimate, extras={"deviance": 2 * problem.total_weight * solution.history[-1]})
    coefficients, deviance = _refine(problem, estimate.scorer.coefficients[0], problem.unscaled(bread.T).T)
    return replace(estimate, scorer=Scorer(problem.design, coefficients[None]), extras={"deviance": deviance})


def _refine(problem: ScaledProblem, coefficients: Floats, root: Floats) -> tuple[Floats, float]:
    """Better coefficients (d,), and their residual sum of squares.

    It works on the raw terms, so that it also undoes the rounding of centring and scaling.
    `root` times its transpose is (XᵀWX)⁻¹.
    """

    def block_sums(rows: Rows) -> Double:
        x = problem.design.matrix(rows.features)
        y = problem.spec.outcome.fitted_scale(rows.y)
        parts = np.hstack([y, -rows.features.offsets, x])
        factors = np.append(np.ones(parts.shape[1] - len(coefficients)), -coefficients)
        high, low = _sum(*(part.T for part in _product(parts, factors)))
        residual, low = _two_sum(high, low)
        weighted, error = _product(residual, rows.weights)
        columns = np.column_stack([x, residual])
        high, errors = _product(columns, weighted[:, None])
        return _sum(high, errors + columns * (error + low * rows.weights)[:, None])

    def combine(left: Double, right: Double) -> Double:
        high, low = _two_sum(left[0], right[0])
        return high, low + left[1] + right[1]

    for _ in range(_STEPS):
        sums = np.add(*problem.rows.reduce(block_sums, combine))
        projection = sums[:-1] @ root
        coefficients = coefficients + root @ projection
    return coefficients, max(float(sums[-1] - projection @ projection), 0.0)


def _two_sum(a: Floats, b: Floats) -> Double:
    """Knuth's sum without error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(a: Floats) -> Double:
    """Veltkamp's split into two numbers of 26 bits, whose products are exact."""
    stretched = (2.0**27 + 1) * a
    high = stretched - (stretched - a)
    return high, a - high


def _product(a: Floats, b: Floats) -> Double:
    """Dekker's product without error."""
    (a_high, a_low) = _halves(a)
    (b_high, b_low) = _halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _sum(high: Floats, low: Floats) -> Double:
    """The sum along the first axis, in pairs."""
    errors = low.sum(axis=0)
    while len(high) > 1:
        half = len(high) // 2
        paired, error = _two_sum(high[:half], high[half : 2 * half])
        high = np.concatenate([paired, high[2 * half :]])
        errors = errors + error.sum(axis=0)
    return high[0], errors
