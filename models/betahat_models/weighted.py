"""Quantiles and moments for which a weight of 2 equals the row given twice."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from betahat_models.arrays import Floats

ROUNDING = 1e-12
"""Of a sum of weights, as a share of them all."""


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
    rounding = ROUNDING * reached[-1]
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


@dataclass(frozen=True)
class Scatter:
    """The moments and the range of some values. Those of two sets of rows add up to those of both."""

    count: int
    weight: float
    mean: float
    squares: float
    """About the mean, so that nothing cancels."""
    low: float
    high: float

    @staticmethod
    def of(values: Floats, weights: Floats) -> "Scatter":
        if not len(values):
            return Scatter(0, 0.0, 0.0, 0.0, np.inf, -np.inf)
        mean = np.average(values, weights=weights)
        return Scatter(len(values), weights.sum(), mean, weights @ (values - mean) ** 2, values.min(), values.max())

    def __add__(self, other: "Scatter") -> "Scatter":
        if not other.count:
            return self
        weight, apart = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        squares = self.squares + other.squares + apart**2 * self.weight * share
        ends = min(self.low, other.low), max(self.high, other.high)
        return Scatter(self.count + other.count, weight, self.mean + apart * share, squares, *ends)
