"""Fitting slope·logit + offset to outcomes: the calibration slope, and the parametric repairs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.dataset import MemoryDataset, block_slices
from betahat_models.families.losses import log_softmax
from betahat_models.solvers.descent import plain_newton, safe_cholesky
from betahat_models.solvers.solution import Accuracy, Point

_Block = tuple[Floats, Floats, Floats]
_Sums = tuple[float, Floats, Floats]
"""The mean loss, its gradient and its Hessian, in (slope, offsets)."""
_ACCURACY = Accuracy(decrement=1e-11, gradient=1e-11)
"""The step that meets this is still taken, which leaves an error of about 1e-11."""


@dataclass(frozen=True)
class Scaling:
    slope: float
    offsets: Floats
    inverse_hessian: Floats | None
    """Of the mean loss, in the free parameters. None where the outcomes are separated, or do not settle the slope."""

    @property
    def exists(self) -> bool:
        return self.inverse_hessian is not None


def _two_class_sums(whole: Floats, block: _Block) -> _Sums:
    x, y, shares = block
    z = whole[0] * x + whole[1]
    small = np.exp(-np.abs(z))
    rarer = small / (1 + small)
    # The error of the likelier class comes first, which keeps the digits where a probability rounds to 1.
    wrong = ~np.signbit(z) - y
    residual, curvature = shares * (wrong - np.copysign(rarer, z)), shares * rarer * (1 - rarer)
    along = curvature * x
    hessian = np.array([[along @ x, along.sum()], [along.sum(), curvature.sum()]])
    return float(shares @ (wrong * z + np.log1p(small))), np.array([residual @ x, residual.sum()]), hessian


def _many_class_sums(whole: Floats, block: _Block) -> _Sums:
    """The last class has a logit and an offset of 0."""
    x, y, shares = block
    logs = log_softmax(whole[0] * x + np.append(whole[1:], 0.0))
    p = np.exp(logs)
    weighted, residual = shares[:, None] * p, shares[:, None] * (p - y)
    centred = x - np.einsum("nk,nk->n", p, x)[:, None]
    along = weighted * centred
    hessian = np.empty((len(whole), len(whole)))
    hessian[0, 0] = np.vdot(along, centred)
    hessian[0, 1:] = hessian[1:, 0] = along.sum(axis=0)[:-1]
    hessian[1:, 1:] = (np.diag(weighted.sum(axis=0)) - weighted.T @ p)[:-1, :-1]
    gradient = np.append(np.vdot(residual, centred), residual.sum(axis=0)[:-1])
    return -float(shares @ np.einsum("nk,nk->n", y, logs)), gradient, hessian


class _Problem:
    """The loss as a function of those of (slope, offsets) that are `free`. The others stay at 1 and 0.

    One pass gives the Hessian with the gradient, since Newton's method nearly always wants both.
    """

    def __init__(self, blocks: list[_Block], sums: Callable[[Floats, _Block], _Sums], free: Mask) -> None:
        self._data, self._block_sums, self._free = MemoryDataset[_Block](blocks), sums, free
        self._latest: tuple[bytes, _Sums] | None = None

    def whole(self, theta: Floats, slope: float = 1.0) -> Floats:
        whole = np.zeros(len(self._free))
        whole[0] = slope
        whole[self._free] = theta
        return whole

    def at(self, theta: Floats) -> Point:
        value, gradient, _ = self._sums(theta)
        return Point(theta, value, gradient[self._free])

    def hessian(self, theta: Floats) -> Floats:
        return self._sums(theta)[2][self._free][:, self._free]

    def _sums(self, theta: Floats) -> _Sums:
        if self._latest is None or self._latest[0] != theta.tobytes():
            whole = self.whole(theta)
            self._latest = theta.tobytes(), self._data.reduce(lambda block: self._block_sums(whole, block))
        return self._latest[1]


def fit_scaling(logits: Floats, y: Floats, weights: Floats, slope: bool, offsets: bool) -> Scaling:
    """Fit a slope and offsets to `logits` (n, k) against a last class. `y` is (n, k + 1), or (n, 1) if k is 1."""
    count, shares = logits.shape[1], weights / weights.sum()
    if count == 1:
        x, y, sums = logits[:, 0], np.ascontiguousarray(y[:, 0]), _two_class_sums
    else:
        x, sums = np.pad(logits, ((0, 0), (0, 1))), _many_class_sums
    free = np.array([slope] + [offsets] * count)
    problem = _Problem([(x[rows], y[rows], shares[rows]) for rows in block_slices(len(y), count)], sums, free)
    # From a slope of 1, very large logits would leave Newton's method no curvature to go by.
    first = 10 / max(float((shares @ np.abs(logits)).max()), 10.0)
    theta = plain_newton(problem, np.append(first, np.zeros(count))[free], _ACCURACY).theta
    whole, root = problem.whole(theta), safe_cholesky(problem.hessian(theta), 1e-12)
    if root is None or not np.diag(root).min() > 1e-100:
        return Scaling(float(whole[0]), whole[1:], None)
    half = np.linalg.inv(root)
    inverse = half @ half.T
    step = problem.whole(inverse @ problem.at(theta).gradient, slope=0.0)
    # As for any logistic model, a next step that still moves a score far means that there is no maximum.
    settled = np.abs(step[0] * logits + step[1:]).max() < 0.5
    return Scaling(float(whole[0]), whole[1:], inverse if settled else None)
