"""Firth's penalised likelihood, whose maximum exists even where that of the likelihood itself does not."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset
from betahat_models.solvers.descent import safe_cholesky
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import Point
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
        """H with each row's weight raised by its leverage."""
        _, plain, whitener = self._evaluate(theta)

        def block_sum(parts: _Parts) -> Floats:
            return np.asarray((parts.terms.T * (parts.leverage * parts.bend / -2)) @ parts.terms)

        return np.asarray(plain + self._parts(theta, whitener).reduce(block_sum) / self.observations)

    def _evaluate(self, theta: Floats) -> tuple[Point, Floats, Floats]:
        """The point, H, and the inverse of H's root. The last is kept, since a Hessian is asked for next."""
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
