"""Firth's penalised logistic likelihood, whose maximum exists even where the classes are separated."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.special import expit

from betahat_models.arrays import Floats
from betahat_models.objective.objective import Objective, Point
from betahat_models.objective.terms import Block

_MAX_EXACT_WORK = 3e9
"""The exact Hessian takes n·d³ operations. Past this, the augmented information stands in for it."""


@dataclass(frozen=True)
class Firth:
    """The logistic `likelihood`'s mean loss, less ½·log det(H) / Σ w, where H is its Hessian."""

    likelihood: Objective

    def at(self, theta: Floats) -> Point:
        plain, total = self.likelihood.at(theta), self.likelihood.total_weight
        try:
            root = cholesky(self.likelihood.hessian(theta), lower=True)
        except LinAlgError:
            return Point(theta, np.inf, plain.gradient)

        def block_gradient(block: Block) -> Floats:
            x, u, p, v = self._parts(block, theta, root)
            return np.asarray((v * (u * u).sum(axis=1) * (p - 0.5)) @ x)

        value = plain.value - np.log(np.diag(root)).sum() / total
        return Point(theta, value, plain.gradient + self.likelihood.data.reduce(block_gradient) / total)

    def hessian(self, theta: Floats) -> Floats:
        width = len(theta)
        if self.likelihood.row_count * width**3 > _MAX_EXACT_WORK:
            return self.augmented_information(theta)
        plain = self.likelihood.hessian(theta)
        root = cholesky(plain, lower=True)

        def block_sums(block: Block) -> tuple[Floats, Floats]:
            x, u, p, v = self._parts(block, theta, root)
            leverage = v * (u * u).sum(axis=1)
            moved = x * (v * (1 - 2 * p))[:, None]
            # third[a, b, j] is the derivative of the whitened H[a, b] with respect to parameter j.
            third = np.stack([(u * u[:, [a]]).T @ moved for a in range(width)])
            return (x.T * (leverage * (1 - 6 * p * (1 - p)))) @ x, third.reshape(-1, width)

        second, third = self.likelihood.data.reduce(block_sums)
        return np.asarray(plain + (third.T @ third - second) / (2 * self.likelihood.total_weight))

    def augmented_information(self, theta: Floats) -> Floats:
        """H with each row's weight raised by its leverage."""
        plain = self.likelihood.hessian(theta)
        root = cholesky(plain, lower=True)

        def block_sum(block: Block) -> Floats:
            x, u, p, v = self._parts(block, theta, root)
            return np.asarray((x.T * (v * (u * u).sum(axis=1) * p * (1 - p))) @ x)

        return np.asarray(plain + self.likelihood.data.reduce(block_sum) / self.likelihood.total_weight)

    def _parts(self, block: Block, theta: Floats, root: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Terms x, whitened terms u, probabilities p, and each row's weight v in H."""
        x = block.terms.to_array()
        u = solve_triangular(root, x.T, lower=True, check_finite=False).T
        return x, u, expit(x @ theta), self.likelihood.curvature(block, theta).diagonal[:, 0]
