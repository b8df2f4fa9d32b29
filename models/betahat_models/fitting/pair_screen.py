"""The ramps that each feature offers to the search, and a quick guess at those, and their products, that would help.

A column c is rated by (Σ g·c)² / Σ v·c², where g is the gradient of a row's loss and v its variance. Features are cut
into bins, so that all the ramps of one, or all the products of two, are rated from one table of sums.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.statistics import quantiles
from betahat_models.terms.ramps import NARROWEST, Column, Ramp, ramp_values

_BINS = 32
_CUTS = np.array([0, 0.01, 0.99, 1, *np.arange(1, _BINS) / _BINS])
"""The quantiles at which ramps end. A rare extreme does not stretch those that end at 1% or 99%."""
_COARSE_LEVELS = 7
"""As many as a number has coarse ramps: one over its range, two over its halves and four over its quarters."""
_LEAST_SHARPNESS = 0.2
"""About that of a line through normal values."""
_SURE = 60
"""A rating, for each score, that will pass any test. Of those above it, the one that lowers the loss most is the best:
the rows' own variance holds the effect that is sought, and so would prefer blunt steps to a true line."""
_LEAST_NOISE = 0.02
"""Added to Σ v·c², in units of the dispersion, so that a product which no row has is rated 0."""


@dataclass(frozen=True)
class Axis:
    """One feature in the rows that are searched."""

    values: Floats
    """With gaps filled. Of a text, its codes."""
    bins: Integers
    ramps: list[Ramp]
    sharpness: dict[Ramp, float]
    """Each ramp's deviation over that of a step with its mean. The search divides by it, or a penalty would hold
    lines far harder than steps."""
    by_bin: Floats
    """(bins, ramps): each one's `column` at the mean of each bin."""
    coarse: int
    """How many ramps, the first ones, stand for the feature when all pairs are screened."""
    is_text: bool

    @property
    def feature(self) -> int:
        return self.ramps[0].feature

    @property
    def can_bend(self) -> bool:
        """Whether its ramps add anything to its main term, which has every level, and a line through two values."""
        return not self.is_text and len(self.by_bin) > 2

    def column(self, ramp: Ramp) -> Floats:
        if self.is_text:
            return np.asarray(self.values == ramp.one, dtype=float)
        return ramp_values(self.values, np.array([ramp.zero]), np.array([ramp.one]))[:, 0] / self.sharpness[ramp]


def number_axis(feature: int, values: Floats, weights: Floats) -> Axis | None:
    """Offer ramps of all widths between a number's quantiles. None if it has just one value."""
    is_known = ~np.isnan(values)
    edges = np.unique(values[is_known])
    if len(edges) < 2:
        return None
    median, *cuts = quantiles(values[is_known], weights[is_known], [0.5, *_CUTS])
    if len(edges) > _BINS:
        edges = np.unique(edges.take(edges.searchsorted(cuts), mode="clip"))
    edges = edges[np.append(True, np.diff(edges) >= NARROWEST)]
    if len(edges) < 2:
        return None
    values = np.where(is_known, values, median)
    bins = edges[:-1].searchsorted(values)
    totals = np.bincount(bins, weights, len(edges))
    centres = np.bincount(bins, weights * values, len(edges)) / np.maximum(totals, 1e-300)
    coarse, spans = _spans(len(edges) - 1)
    low, high = edges[spans.T]
    by_bin = ramp_values(centres, low, high)
    means = totals @ by_bin / totals.sum()
    # A ramp is 1 on its rarer side, so that one product singles out a corner.
    falls = (means > 0.5) & (len(edges) > 2)
    ramps = [Ramp(feature, *each) for each in np.where(falls, [high, low], [low, high]).T.tolist()]
    variances = totals @ (by_bin - means) ** 2 / totals.sum()
    sharpness = np.sqrt(variances / np.maximum(means * (1 - means), 1e-300)).clip(_LEAST_SHARPNESS, 1)
    by_bin = np.where(falls, 1 - by_bin, by_bin) / sharpness
    return Axis(values, bins, ramps, dict(zip(ramps, sharpness.tolist(), strict=True)), by_bin, coarse, is_text=False)


def _spans(last: int) -> tuple[int, Integers]:
    """Pair the edges 0 to `last`: first the coarse spans, which are counted, then overlapping ones of 1, 2, 4… bins."""
    stops = [[round(last * part / parts) for part in range(parts + 1)] for parts in (1, 2, 4)]
    coarse = dict.fromkeys((low, high) for each in stops for low, high in pairwise(each) if low < high)
    fine = [
        (max(start, 0), min(start + width, last))
        for width in (2**power for power in range(last.bit_length()))
        for start in range(-(width // 2), last, max(width // 2, 1))
    ]
    return len(coarse), np.array(list(coarse | dict.fromkeys(fine)))


def text_axis(feature: int, codes: Integers, weights: Floats, cases: Floats, fewest: int) -> Axis | None:
    """Offer a text's commonest levels, of those with the `fewest` cases. None if it has just one level."""
    shares = np.bincount(codes, weights) / weights.sum()
    present = np.count_nonzero(shares)
    order = np.argsort(-shares.round(12), kind="stable")[: min(present, _BINS)]
    common = order[1:] if present <= 2 else order
    if fewest > 1:
        common = common[np.bincount(codes, cases)[common] >= fewest]
    if not len(common):
        return None
    bin_of_code = np.full(len(shares), len(common))
    bin_of_code[common] = np.arange(len(common))
    ramps = [Ramp(feature, code, code) for code in common.tolist()]
    by_bin = np.eye(len(common) + 1, len(common))
    return Axis(
        codes,
        bin_of_code[codes],
        ramps,
        dict.fromkeys(ramps, 1.0),
        by_bin,
        min(len(common), _COARSE_LEVELS),
        is_text=True,
    )


class Derivatives(NamedTuple):
    """Of each row's weighted loss, by each of its scores: (n, k)."""

    gradient: Floats
    curvature: Floats
    squares: Floats
    """What each row shows of the variance of its gradient."""
    dispersion: float
    """The variance of a gradient, for a unit of curvature."""


class Screen:
    """Ratings of ramps and products at one fit. Each is taken about its mean, as an intercept would take the rest."""

    def __init__(self, axes: Sequence[Axis], derivatives: Derivatives, ridge: float) -> None:
        self._axes = axes
        self._gradient = derivatives.gradient
        # The model's own variance alone overrates one outlier, and the rows' own a corner with no events.
        self._noise = (derivatives.curvature * derivatives.dispersion + derivatives.squares) / 2
        self._curvature = derivatives.curvature
        self._dispersion = derivatives.dispersion
        self._ridge = ridge
        curvature = derivatives.curvature.sum(axis=1)
        shares = (np.bincount(axis.bins, curvature, len(axis.by_bin)) / curvature.sum() for axis in axes)
        self._centred = [axis.by_bin - of_bin @ axis.by_bin for axis, of_bin in zip(axes, shares, strict=True)]

    def best(self, *positions: int) -> tuple[float, Column]:
        """Find the best ramp of one of the axes, or the best product of two, with its rating."""
        axes = [self._axes[position] for position in positions]
        tables = [self._centred[position] for position in positions]
        shape = list(map(len, tables))
        cells = axes[0].bins if len(axes) == 1 else axes[0].bins * shape[1] + axes[1].bins

        def sums(values: Floats, power: int) -> Floats:
            by_cell = np.reshape([np.bincount(cells, each, math.prod(shape)) for each in values.T], (-1, *shape))
            by_last = by_cell @ tables[-1] ** power
            return np.asarray(by_last if len(axes) == 1 else tables[0].T ** power @ by_last)

        pulls = sums(self._gradient, 1) ** 2
        ratings = (pulls / (sums(self._noise, 2) + self._ridge * self._dispersion)).sum(axis=0)
        merits = ratings
        if (is_sure := ratings > _SURE * len(pulls)).any():
            merits = is_sure * (pulls / (sums(self._curvature, 2) + self._ridge)).sum(axis=0)
        indices = np.unravel_index(merits.argmax(), merits.shape)
        return float(ratings.max()), tuple(axis.ramps[index] for axis, index in zip(axes, indices, strict=True))

    def likely_pairs(self, count: int) -> list[tuple[int, int]]:
        """Rank all pairs of axes by the best product of their coarse ramps, and give the positions of the first."""
        runs = zip(self._axes, self._centred, strict=True)
        coarse = np.vstack([table.T[: axis.coarse].astype(np.float32).take(axis.bins, axis=1) for axis, table in runs])
        squared = coarse**2
        gradients = (self._gradient.T / math.sqrt(self._dispersion)).astype(np.float32)
        roots = np.sqrt(self._noise.T / self._dispersion).astype(np.float32)
        ratings = np.zeros((len(coarse), len(coarse)))
        for gradient, root in zip(gradients, roots, strict=True):
            rooted = squared * root
            ratings += ((coarse * gradient) @ coarse.T) ** 2 / (rooted @ rooted.T + _LEAST_NOISE)
        starts = list(accumulate((axis.coarse for axis in self._axes[:-1]), initial=0))
        of_pair = np.maximum.reduceat(np.maximum.reduceat(ratings, starts, axis=0), starts, axis=1)
        first, second = np.triu_indices(len(starts), 1)
        order = np.argsort(-of_pair[first, second], kind="stable")[:count]
        return list(zip(first[order].tolist(), second[order].tolist(), strict=True))
