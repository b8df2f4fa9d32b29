"""The covariance of unpenalised parameters, as a root L with L·Lᵀ = covariance."""

import numpy as np
from scipy.linalg import eigh, solve_triangular
from scipy.special import ndtri

from betahat_models.arrays import Floats
from betahat_models.dataset import gather
from betahat_models.factor import safe_cholesky
from betahat_models.objective.curvature import Curvature
from betahat_models.objective.objective import Objective
from betahat_models.objective.terms import Block
from betahat_models.weighted import interpolated_quantiles


def inverse_root(hessian: Floats, total_weight: float) -> Floats | None:
    """The root of the inverse information, from the Hessian of the mean loss; None where that is singular."""
    root = safe_cholesky(hessian * total_weight, 1e-14) if len(hessian) else None
    return None if root is None else np.asarray(solve_triangular(root, np.eye(len(root))))


def sandwich_root(objective: Objective, theta: Floats, bread: Floats, leverage: bool) -> Floats | None:
    """HC0, or with `leverage` HC3, for the rows repeated as their weights say.

    HC3 divides a residual by 1 − h, which for several scores is the matrix I − C·G: C is the row's
    curvature, and G the covariance of its scores. It is undefined where one row settles a parameter.
    """
    shape = objective.linear
    roots = bread.reshape(shape.scores, shape.width, -1)

    def middle(block: Block) -> Curvature:
        z = block.terms.times(shape.matrix(theta))
        residuals = objective.family.evaluate(z, block.y)[1]
        if leverage:
            spread = np.stack([block.terms.times(root.T) for root in roots], axis=1)
            hat = objective.family.curvature(z, block.y).matrices() @ (spread @ spread.transpose(0, 2, 1))
            rest = np.eye(shape.scores) - hat * (block.weights > 0)[:, None, None]
            if np.abs(np.linalg.det(rest)).min() < 1e-9:
                raise np.linalg.LinAlgError
            residuals = np.linalg.solve(rest, residuals[:, :, None])[:, :, 0]
        return Curvature(np.zeros_like(z), ((residuals * block.weights[:, None], residuals),))

    try:
        meat = objective.outer_sum(middle)
    except np.linalg.LinAlgError:
        return None
    sizes, directions = eigh(bread.T @ meat @ bread)
    return np.asarray(bread @ (directions * np.sqrt(np.maximum(sizes, 0))))


def median_error_scale(objective: Objective, theta: Floats) -> float:
    """1/(2·f), where f is the density of the residuals at 0. It stands for σ in a median regression.

    The density is a kernel estimate (Epanechnikov), with Hall and Sheather's bandwidth.
    """

    def block_rows(block: Block) -> Floats:
        residuals = block.y - block.terms.times(objective.linear.matrix(theta))
        return np.asarray(np.column_stack([residuals, block.y, block.weights])[block.weights > 0])

    residuals, y, weights = gather(objective.data, block_rows).T
    total = objective.total_weight
    half = min((1.5 / (2 * np.pi) * ndtri(0.975) ** 2 / total) ** (1 / 3), 0.49)
    deviation = np.sqrt(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
    quartiles = interpolated_quantiles(residuals, weights, [0.25, 0.75])
    width = min(deviation, (quartiles[1] - quartiles[0]) / 1.34) * 2 * ndtri(0.5 + half)
    if not width > 1e-9:
        return np.nan
    near = 0.75 * np.maximum(1 - (residuals / width) ** 2, 0) @ weights
    return float(0.5 * total * width / near) if near else np.nan
