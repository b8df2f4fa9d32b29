"""Firth's penalised likelihood, whose maximum exists even where that of the likelihood itself does not.

It is far from quadratic, so its tests and intervals come from its profile.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, null_space

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset
from betahat_models.core.statistics import critical_value, two_sided
from betahat_models.solvers.descent import plain_newton, safe_cholesky
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import Accuracy, Point
from betahat_models.terms.blocks import Block

_MAX_EXACT_WORK = 3e9
"""The exact Hessian takes n·d³ operations. Past this, the augmented information stands in for it."""


class _Parts(NamedTuple):
    terms: Floats
    whitened: Floats
    weights: Floats
    """Of each row in H."""
    slope: Floats
    bend: Floats
    """The first and the second derivative of the logarithm of that weight, by the row's score."""

    @property
    def leverage(self) -> Floats:
        return np.asarray(self.weights * (self.whitened * self.whitened).sum(axis=1))


class Firth:
    """The `likelihood`'s mean loss, less ½·log det(H) / `observations`, where H is its Hessian."""

    def __init__(self, likelihood: Objective, observations: float) -> None:
        self.likelihood = likelihood
        self.observations = observations
        self._last: tuple[Point, Floats, Floats] | None = None

    def at(self, theta: Floats) -> Point:
        return self._evaluate(theta)[0]

    def hessian(self, theta: Floats) -> Floats:
        width = len(theta)
        if self.likelihood.row_count * width**3 > _MAX_EXACT_WORK:
            return self.augmented_information(theta)
        _, plain, whitener = self._evaluate(theta)

        def block_sums(parts: _Parts) -> tuple[Floats, Floats]:
            x, u = parts.terms, parts.whitened
            moved = x * (parts.weights * parts.slope)[:, None]
            # third[a, b, j] is the derivative of the whitened H[a, b] with respect to parameter j.
            third = np.concatenate([(u * u[:, a, None]).T @ moved for a in range(width)])
            return (x.T * (parts.leverage * (parts.slope**2 + parts.bend))) @ x, third

        second, third = self._parts(theta, whitener).reduce(block_sums)
        return np.asarray(plain + (third.T @ third - second) / (2 * self.observations))

    def augmented_information(self, theta: Floats) -> Floats:
        """Find H with each row's weight raised by its leverage."""
        _, plain, whitener = self._evaluate(theta)

        def block_sum(parts: _Parts) -> Floats:
            return np.asarray((parts.terms.T * (parts.leverage * parts.bend / -2)) @ parts.terms)

        return np.asarray(plain + self._parts(theta, whitener).reduce(block_sum) / self.observations)

    def _evaluate(self, theta: Floats) -> tuple[Point, Floats, Floats]:
        """Find the point, H, and the inverse of H's root. The last is kept, since a Hessian is asked for next."""
        if self._last is not None and np.array_equal(self._last[0].theta, theta):
            return self._last
        plain, hessian = self.likelihood.at(theta), self.likelihood.hessian(theta)
        root = safe_cholesky(hessian, 1e-15)
        total = self.observations
        if root is None or not np.diag(root).min() > 1e-60:  # So far out that no row has any curvature left.
            return Point(theta, np.inf, plain.gradient), hessian, np.zeros_like(hessian)
        whitener = lapack.dtrtri(root)[0]

        def block_gradient(parts: _Parts) -> Floats:
            return np.asarray((parts.leverage * parts.slope / -2) @ parts.terms)

        gradient = plain.gradient + self._parts(theta, whitener).reduce(block_gradient) / total
        self._last = Point(theta, plain.value - np.log(np.diag(root)).sum() / total, gradient), hessian, whitener
        return self._last

    def _parts(self, theta: Floats, whitener: Floats) -> Dataset[_Parts]:
        def parts(block: Block) -> _Parts:
            x = block.terms.to_array()
            slope, bend = self.likelihood.row_loss.log_curvature_slopes(self.likelihood.scores(block, theta)[:, 0])
            return _Parts(x, x @ whitener, self.likelihood.curvature(block, theta).entry(0, 0), slope, bend)

        return self.likelihood.data.map(parts)


_MAX_STEPS = 25
_NEAR_ENOUGH = Accuracy(decrement=1e-8, gradient=1.0, patience=0.1)
"""The step that meets this is still taken, which leaves the objective exact to rounding."""


@dataclass(frozen=True)
class _Slice:
    """The objective on the plane `origin` + `basis`·u."""

    whole: Firth
    origin: Floats
    basis: Floats

    def at(self, theta: Floats) -> Point:
        point = self.whole.at(self.origin + self.basis @ theta)
        return Point(theta, point.value, point.gradient @ self.basis)

    def hessian(self, theta: Floats) -> Floats:
        return np.asarray(self.basis.T @ self.whole.hessian(self.origin + self.basis @ theta) @ self.basis)


class _Profile:
    """The best objective as one coefficient, contrast·θ, is moved by a number of standard errors."""

    def __init__(self, firth: Firth, best: Point, contrast: Floats, root: Floats) -> None:
        self._firth, self._best = firth, best
        self.error = float(np.linalg.norm(contrast @ root))
        self._along = root @ (contrast @ root) / self.error
        self._basis = null_space(contrast[None])
        self._visited = {0.0: best.theta}

    def at(self, distance: float) -> tuple[float, float]:
        """Find the square root of the likelihood-ratio statistic, and its slope."""
        nearest, *others = sorted(self._visited, key=lambda visited: abs(visited - distance))
        along = (self._visited[nearest] - self._visited[others[0]]) / (nearest - others[0]) if others else self._along
        start = self._visited[nearest] + (distance - nearest) * along
        if not np.isfinite(self._firth.at(start).value):
            if abs(distance - nearest) < 1e-3:
                return np.nan, np.nan
            return self.at(distance) if np.isfinite(self.at((nearest + distance) / 2)[0]) else (np.nan, np.nan)
        inside = plain_newton(_Slice(self._firth, start, self._basis), np.zeros(self._basis.shape[1]), _NEAR_ENOUGH)
        point = self._firth.at(start + self._basis @ inside.theta)
        self._visited[distance] = point.theta
        total = self._firth.observations
        root = np.sqrt(max(2 * total * self._best.rise_to(point), 1e-300))
        return float(root), float(total * point.gradient @ self._along / root)

    def limit(self, side: int, goal: float) -> float:
        """Find the distance at which the statistic reaches the `goal`, by Newton's method, within a bracket."""
        low = 0.0
        high = np.inf
        distance = goal
        for _ in range(_MAX_STEPS):
            value, slope = self.at(side * distance)
            guess = distance + (goal - value) / max(side * slope, 1e-9)
            if not abs(value - goal) > 1e-6:  # The error of the guess is about the square of that.
                return side * guess
            low, high = (distance, high) if value < goal else (low, distance)
            distance = guess if low < guess < min(high, 2 * distance) else min((low + high) / 2, 2 * distance)
        return np.nan


def profile(
    firth: Firth, theta: Floats, estimates: Floats, contrasts: Floats, root: Floats, level: float
) -> dict[str, Floats]:
    """Find the statistic, p-value and limits, each (1, d), of the `estimates`, which move as `contrasts`·θ does."""
    best = firth.at(theta)
    rows = []
    for estimate, contrast in zip(estimates.tolist(), contrasts, strict=True):
        curve = _Profile(firth, best, contrast, root)
        limits = [estimate + curve.error * curve.limit(side, critical_value(level, None)) for side in (-1, 1)]
        rows.append([np.sign(estimate) * curve.at(-estimate / curve.error)[0], *limits])
    statistic, lower, upper = np.array(rows).T[:, None]
    return {"statistic": statistic, "p_value": two_sided(statistic, None), "lower": lower, "upper": upper}
