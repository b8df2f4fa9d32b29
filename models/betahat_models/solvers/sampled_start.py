"""A start for Newton's method on very many rows: the answer for a sample of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.dataset import MemoryDataset, block_slices, collect
from betahat_models.objective.objective import Objective
from betahat_models.objective.point import Point
from betahat_models.objective.terms import Block, Terms
from betahat_models.solvers.descent import descend
from betahat_models.solvers.solution import Accuracy
from betahat_models.tables.matrices import column_extremes

_ROWS_A_PARAMETER = 200
_FEWEST_ROWS_A_PARAMETER = 40
_FEWEST_ROWS = 4_000
_LARGEST_SHARE = 8
"""One row in this many."""
_MOST_CELLS = 16_000_000
_FAR_OUT = 6
"""Deviations."""
_DOUBT = 4
_GOLDEN = (5**0.5 - 1) / 2


class Sampled(NamedTuple):
    theta: Floats
    hessian: Floats | None
    """About that of the loss there."""
    is_even: bool
    """Whether no term has its weight in a few rows, so that any part of the rows is like the whole."""


def sampled_start(objective: Objective, step: Callable[[Point, Floats], Floats]) -> Sampled | None:
    """None where a sample would save nothing."""
    zero = np.zeros_like(objective.l2)
    most = min(objective.row_count // _LARGEST_SHARE, _MOST_CELLS // objective.linear.width)
    size = min(max(_ROWS_A_PARAMETER * len(zero), _FEWEST_ROWS), most)
    if size < max(_FEWEST_ROWS_A_PARAMETER * len(zero), _FEWEST_ROWS) or (sample := _sample(objective, size)) is None:
        return None
    terms, y, weights = sample
    blocks = [Block(Terms(terms[rows]), y[rows], weights[rows]) for rows in block_slices(*terms.shape)]
    data = MemoryDataset[Block](blocks, objective.data.threads)
    # A few more rows of doubt at a far extreme keep a rare indicator from separating the sample.
    # One that the sample missed, and so never left its mean, is held at 0.
    extremes = np.abs(column_extremes(terms)).max(axis=0)
    doubt = objective.linear.spread(
        objective.family.steepest * np.where(extremes > _FAR_OUT, _DOUBT * extremes**2, 0.1) / size + (extremes < 0.9)
    )
    small = replace(objective, data=data, total_weight=float(weights.sum()), l2=objective.l2 + doubt, memo={})
    hessian = None

    def direction(point: Point) -> Floats:
        nonlocal hessian
        hessian = small.loss_hessian(point.theta, precision=np.float32) + np.diag(doubt)
        return step(point, hessian)

    # The sample's own error, as a decrement, is about parameters / rows.
    enough = Accuracy(decrement=0.3 * len(zero) / size, gradient=1.0, patience=0.05, checked=False)
    theta = descend("newton", small.at, direction, zero, enough, small.flattens).theta
    return Sampled(theta, hessian, bool(extremes.min() > 0.9 and extremes.max() <= _FAR_OUT))


def _sample(objective: Objective, size: int) -> tuple[Floats, Floats, Floats] | None:
    """Rows of a rare class are taken more often, and weigh less. Sparse terms are not sampled."""
    total = objective.total_weight
    sums, squares, is_sparse = objective.data.reduce(
        lambda block: (block.weights @ block.y, block.weights @ block.y**2, block.terms.sparse is not None)
    )
    means = sums / total
    variance = float((squares / total - means**2).sum())
    if is_sparse or not variance > 1e-12:
        return None

    def block_sample(block: Block) -> tuple[Floats, Floats, Floats]:
        surprise = np.einsum("nk->n", (block.y - means) ** 2) / variance
        chances = np.minimum(block.weights * (size / total / 2) * (1 + surprise), 1)
        # Multiples of the golden ratio are spread evenly, and fall in step with no cycle in the rows.
        draws = np.arange(1, len(chances) + 1) * _GOLDEN
        rows = np.flatnonzero(draws - np.floor(draws) < chances)
        taken = block.take(rows)
        return taken.terms.to_array(), taken.y, taken.weights / chances[rows]

    parts = collect(objective.data, block_sample)
    terms, y, weights = map(np.concatenate, zip(*parts, strict=True))
    return (terms, y, weights) if len(weights) > size / 10 else None
