"""Fitting slope·logit + offset to outcomes: the calibration slope, and the parametric repairs."""

from dataclasses import dataclass

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.dataset import Dataset, MemoryDataset, block_slices
from betahat_models.objective.families import Family, Logistic, Referenced, Softmax
from betahat_models.objective.objective import Point
from betahat_models.solvers.factor import safe_cholesky
from betahat_models.solvers.newton import plain_newton
from betahat_models.solvers.solution import Accuracy

_Block = tuple[Floats, Floats, Floats]
_ACCURACY = Accuracy(decrement=1e-11, gradient=1e-11)
"""The step that meets this is still taken, which leaves an error of about 1e-11."""


@dataclass(frozen=True)
class Scaling:
    """The fitted slope and offsets (k,). `std_errors` has the slope's first, and NaN for what was fixed."""

    slope: float
    offsets: Floats
    exists: bool
    """False where the outcomes are separated, or say nothing about the slope."""
    std_errors: Floats


@dataclass(frozen=True)
class _Problem:
    """Its parameters are those of (slope, offsets) that are `free`. The others stay at 1 and 0."""

    data: Dataset[_Block]
    family: Family
    free: Floats

    def whole(self, theta: Floats) -> Floats:
        whole = np.eye(len(self.free))[0]
        whole[self.free] = theta
        return np.asarray(whole)

    def at(self, theta: Floats) -> Point:
        whole = self.whole(theta)

        def block_sums(block: _Block) -> tuple[float, Floats]:
            logits, y, shares = block
            loss, gradient = self.family.evaluate(whole[0] * logits + whole[1:], y)
            return float(shares @ loss), np.append((shares @ (gradient * logits)).sum(), shares @ gradient)

        value, gradient = self.data.reduce(block_sums)
        return Point(theta, value, gradient[self.free])

    def hessian(self, theta: Floats) -> Floats:
        whole = self.whole(theta)

        def block_sum(block: _Block) -> Floats:
            logits, y, shares = block
            curvature = self.family.curvature(whole[0] * logits + whole[1:], y).scaled(shares)
            along = curvature.times(logits)
            offsets = sum((u.T @ v for u, v in curvature.pairs), np.diag(curvature.diagonal.sum(axis=0)))
            mixed = along.sum(axis=0)[None]
            return np.block([[np.vdot(along, logits), mixed], [mixed.T, offsets]])

        return np.asarray(self.data.reduce(block_sum)[np.ix_(self.free, self.free)])


def fit_scaling(logits: Floats, y: Floats, weights: Floats, rows: float, slope: bool, offsets: bool) -> Scaling:
    """`logits` (n, k) are relative to a last class. `y` is (n, k + 1), or (n, 1) where k is 1."""
    count, shares = logits.shape[1], weights / weights.sum()
    family = Logistic() if count == 1 else Referenced(Softmax(), count)
    y = y[:, :1] if count == 1 else y
    blocks = [(logits[some], y[some], shares[some]) for some in block_slices(len(y), count)]
    problem = _Problem(MemoryDataset(blocks), family, np.array([slope] + [offsets] * count))
    # From a slope of 1, very large logits would leave Newton's method no curvature to go by.
    first = min(1.0, 10 / max(float(shares @ np.abs(logits).max(axis=1)), 1e-300))
    solution = plain_newton(problem, np.append(first, np.zeros(count))[problem.free], _ACCURACY)
    whole, errors = problem.whole(solution.theta), np.full(count + 1, np.nan)
    root = safe_cholesky(problem.hessian(solution.theta), 1e-12)
    if root is None or not np.diag(root).min() > 1e-100:
        return Scaling(float(whole[0]), whole[1:], False, errors)
    inverse = np.linalg.inv(root)
    step = problem.whole(inverse @ inverse.T @ problem.at(solution.theta).gradient) - problem.whole(0 * solution.theta)
    errors[problem.free] = np.linalg.norm(inverse, axis=1) / np.sqrt(rows)
    # As for any logistic model, a next step that still moves a score far means that there is no maximum.
    return Scaling(float(whole[0]), whole[1:], bool(np.abs(step[0] * logits + step[1:]).max() < 0.5), errors)
