"""Quantiles for which a weight of 2 equals the row given twice."""

import numpy as np
from numpy.typing import ArrayLike

from betahat_models.arrays import Floats


def quantiles(values: Floats, weights: Floats, levels: ArrayLike) -> Floats:
    """The inverse of the weighted distribution function, averaged where that is flat (R's type 2).

    Unlike interpolated quantiles, these stay the same when every row is repeated.
    """
    if weights.min() == weights.max():
        ordered, reached = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        ordered, reached = values[order], np.cumsum(weights[order])
    wanted = np.asarray(levels) * reached[-1]
    rounding = 1e-12 * reached[-1]
    below = np.searchsorted(reached, wanted - rounding)
    above = np.minimum(np.searchsorted(reached, wanted + rounding), len(values) - 1)
    return np.asarray((ordered[below] + ordered[above]) / 2)


def interpolated_quantiles(values: Floats, weights: Floats, levels: ArrayLike) -> Floats:
    """R's default (type 7) quantiles of the repeated rows."""
    order = np.argsort(values)
    ordered, reached = values[order], np.cumsum(weights[order])
    position = np.asarray(levels) * max(reached[-1] - 1, 0)
    whole = np.floor(position)
    below, above = (
        ordered[np.minimum(np.searchsorted(reached, rank, side="right"), len(values) - 1)]
        for rank in (whole, whole + 1)
    )
    return np.asarray(below + (position - whole) * (above - below))


def are_counts(weights: Floats) -> bool:
    return bool(np.all(weights == np.round(weights)))


def draws_of(weights: Floats) -> Floats:
    """How many independent outcomes each row stands for: its weight where those are counts, else 1."""
    return weights if are_counts(weights) else np.ones_like(weights)
