"""The last digits of least squares, from residuals worked out in twice the usual precision."""

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.fitting.scaled import ScaledProblem
from betahat_models.rows.training import Rows

Double = tuple[Floats, Floats]
"""A number held as a rounded value and the error of that rounding."""

_STEPS = 2
_MAX_CELLS = 500_000


def is_worth_refining(problem: ScaledProblem) -> bool:
    """It costs some fifty passes, and a large, well-conditioned problem has nothing to gain."""
    return problem.whitener is not None or problem.row_count * problem.design.width <= _MAX_CELLS


def refine(problem: ScaledProblem, coefficients: Floats, inverse_root: Floats) -> tuple[Floats, float]:
    """Better coefficients (d,), and their residual sum of squares.

    It works on the raw terms, so that it also undoes the rounding of centring and scaling.
    `inverse_root` times its transpose is (XᵀWX)⁻¹.
    """

    def block_sums(rows: Rows) -> Double:
        x, y = problem.design.matrix(rows.features), problem.spec.outcome.fitted_scale(rows.y)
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
        projection = sums[:-1] @ inverse_root
        coefficients = coefficients + inverse_root @ projection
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
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _sum(high: Floats, low: Floats) -> Double:
    """The sum along the first axis, in pairs."""
    errors = low.sum(axis=0)
    while len(high) > 1:
        half = len(high) // 2
        paired, error = _two_sum(high[:half], high[half : 2 * half])
        high, errors = np.concatenate([paired, high[2 * half :]]), errors + error.sum(axis=0)
    return high[0], errors
