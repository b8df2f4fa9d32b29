"""Where to cut a number into steps: candidates at its quantiles, and those of them that best follow the target."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import collect, uniform
from betahat_models.core.statistics import ROUNDING
from betahat_models.schema.outcome import Outcome
from betahat_models.terms.term import TrainingRows, WeightedRows

SLICES = 40
"""The candidates cut the rows into about this many equal parts."""
_SLACK = 0.1
"""The share of a slice by which a candidate may move, to be a rounder number."""
_SAMPLE_ROWS = 10_000
"""So many rows place a candidate within a fifth of a slice."""
_COST_OF_A_BIN = 0.8
"""A bin must gain this times −log(its share) in log likelihood, since noise has more narrow bins to choose from."""
_FEWEST_CASES = 20
"""In a bin, unless that is more than a quarter of the rows."""
_TINY = 1e-300
_MOST_COMPARED_EDGES = 64
"""With more edges, a binary search is quicker than comparing each."""


def bins_of(values: Floats, edges: Floats) -> Integers:
    """Count the edges that each value has reached."""
    if len(edges) > _MOST_COMPARED_EDGES:
        return edges.searchsorted(values, side="right")
    reached = np.ascontiguousarray(values) >= edges[:, None]
    return np.asarray(np.add.reduce(reached.view(np.uint8), axis=0, dtype=np.uint8), dtype=np.int32)


def tally(training: TrainingRows, edges: dict[int, Floats]) -> list[Floats]:
    """Sum the rows in each bin of some features, and then in their gaps: (bins + 1, 2 + k).

    The sums are of the weights, the exposure, and the k columns of the response.
    """
    response = _Response(training.outcome)

    def block_sums(block: WeightedRows) -> list[Floats]:
        amounts, exposure = response.read(block)
        columns = [block.weights, block.weights * exposure, *(block.weights * amount for amount in amounts.T)]
        sums = []
        for index, cuts in edges.items():
            values = np.ascontiguousarray(block.features.numbers[:, index])
            bins = np.where(np.isnan(values), len(cuts) + 1, bins_of(values, cuts)).astype(np.intp)
            sums.append(np.column_stack([np.bincount(bins, column, len(cuts) + 2) for column in columns]))
        return sums

    return training.rows.reduce(block_sums)


def learn_bins(training: TrainingRows, indices: Sequence[int]) -> dict[int, tuple[Floats, Floats]]:
    """Find each feature's edges, and the weight in each of its bins and then in its gaps."""
    candidates = _candidates(training, indices)
    slices = tally(training, candidates)
    response = _Response(training.outcome)
    cases_a_weight, dispersion = response.precision(training, slices[0].sum(axis=0))
    bins = {}
    for (index, edges), sums in zip(candidates.items(), slices, strict=True):
        reached = np.vstack([np.zeros(sums.shape[1]), sums[:-1].cumsum(axis=0)]) * cases_a_weight
        runs = reached[None] - reached[:, None]
        is_large = runs[..., 0] >= max(min(_FEWEST_CASES, reached[-1, 0] / 4), ROUNDING)
        shares = np.where(is_large, runs[..., 0], 1.0) / max(reached[-1, 0], 1.0)
        costs = -_COST_OF_A_BIN * np.log(shares)
        gains = np.where(is_large, response.log_likelihood(runs[..., 1], runs[..., 2:]) / dispersion - costs, -np.inf)
        starts = _best_runs(gains) if len(edges) > 1 else np.arange(len(edges) + 1)
        bins[index] = edges[starts[1:] - 1], np.append(np.add.reduceat(sums[:-1, 0], starts), sums[-1, 0])
    return bins


def _best_runs(gains: Floats) -> Integers:
    """Find where the runs of slices start that gain most in all, where `gains[i, j]` is that of slices i to j − 1."""
    gains = gains.round(6)  # Rounded, so that the order in which rows were summed breaks no tie.
    best = np.zeros(len(gains))
    previous = np.zeros(len(gains), dtype=int)
    for end in range(1, len(gains)):
        totals = (best[:end] + gains[:end, end]).round(6)
        previous[end] = totals.argmax()
        best[end] = totals[previous[end]]
    starts = [previous[-1]]
    while starts[-1]:
        starts.append(previous[starts[-1]])
    return np.array(starts[::-1])


class _Response(NamedTuple):
    """The target as amounts over an exposure, so that a bin has a rate: of each class, of events, or of a quantity."""

    outcome: Outcome

    def read(self, block: WeightedRows) -> tuple[Floats, Floats]:
        """The amounts (n, k) and the exposure (n,) of some rows."""
        family = self.outcome.family
        offset = block.features.offsets.sum(axis=1)
        if family.is_additive:
            return self.outcome.fitted_scale(block.y) - offset[:, None], np.ones(len(offset))
        if family.is_censored:
            return (block.y[:, 1:] > 0).astype(float), block.y.sum(axis=1) * np.exp(offset)
        return block.y, np.exp(offset * family.has_log_link)

    def log_likelihood(self, exposure: Floats, amounts: Floats) -> Floats:
        """The part that depends on the bins, where each has its own rate: the normal one, or else Poisson's.

        Of classes, Poisson's is also the multinomial one.
        """
        rates = amounts / np.where(exposure > 0, exposure, np.inf)[..., None]
        if self.outcome.family.is_additive:  # About the mean of the run of all slices, so that nothing cancels.
            return np.asarray(exposure * (rates - rates[0, -1])[..., 0] ** 2 / 2)
        return np.asarray((amounts * np.log(np.maximum(rates, _TINY))).sum(axis=-1))

    def precision(self, training: TrainingRows, totals: Floats) -> tuple[float, float]:
        """How many independent cases a unit of weight is worth, and Pearson's dispersion about the overall rate."""
        weighting = training.weighting
        rates = totals[2:] / max(totals[1], _TINY)

        def block_sums(block: WeightedRows) -> Floats:
            amounts, exposure = self.read(block)
            expected = exposure * rates[0]
            variances = 1.0 if self.outcome.family.is_additive else np.maximum(expected, _TINY)
            weights = block.weights[block.weights > 0]
            squares = weights @ (weights / weighting.draws(weights))
            pearson = 0.0 if self.outcome.classes else block.weights @ ((amounts[:, 0] - expected) ** 2 / variances)
            return np.array([squares, pearson])

        squares, pearson = training.rows.reduce(block_sums)
        return totals[0] / squares, pearson / totals[0] or 1.0


def _candidates(training: TrainingRows, indices: Sequence[int]) -> dict[int, Floats]:
    """Find round numbers near the quantiles of each feature, from a sample of the rows."""
    share = _SAMPLE_ROWS / training.rows.reduce(lambda block: np.count_nonzero(block.weights))
    seed = training.options.seed

    def block_sample(block: WeightedRows) -> tuple[Floats, Floats]:
        drawn = np.flatnonzero((block.weights > 0) & (uniform(block.row_numbers, seed) < share))
        return block.features.numbers[np.ix_(drawn, np.array(indices))], block.weights[drawn]

    numbers, weights = map(np.concatenate, zip(*collect(training.rows, block_sample), strict=True))
    return {index: _cuts(values, weights) for index, values in zip(indices, numbers.T, strict=True)}


def _cuts(values: Floats, weights: Floats) -> Floats:
    """Cut near each quantile, and on both sides of a value that fills a slice by itself."""
    known = ~np.isnan(values)
    distinct, ranks = np.unique(values[known], return_inverse=True)
    if len(distinct) <= SLICES:
        return _roundest(distinct[:-1], distinct[1:])
    sizes = np.bincount(ranks, weights[known]) * (SLICES / weights[known].sum())
    reached = sizes.cumsum().round(9)
    wanted = np.arange(1, SLICES)
    below = reached.searchsorted(wanted - _SLACK)
    above = np.maximum(reached.searchsorted(wanted + _SLACK), below + 1)
    common = np.flatnonzero(sizes.round(9) >= 1)
    below = np.concatenate([below, common - 1, common])
    above = np.concatenate([above, common, common + 1])
    inside = (below >= 0) & (above < len(distinct))
    edges = np.unique(_roundest(distinct[below[inside]], distinct[above[inside]]))
    return np.asarray(edges[np.unique(distinct.searchsorted(edges), return_index=True)[1]])


def _roundest(low: Floats, high: Floats) -> Floats:
    """Find a number of few digits above each `low`, and no higher than its `high`."""
    roundest = high.copy()
    finest = np.floor(np.log10(np.maximum(high - low, 1e-290)))
    for exponent in (finest, finest + 1):
        # Whole powers of ten are exact, where their inverses are not.
        up, down = 10 ** np.maximum(-exponent, 0), 10 ** np.maximum(exponent, 0)
        rounded = np.floor((high * up / down).round(6)) * down / up
        roundest = np.where((low < rounded) & (rounded <= high), rounded, roundest)
    return roundest + 0.0  # Never −0.
