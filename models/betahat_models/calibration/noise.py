"""The ECE that a perfectly calibrated model would show, from labels redrawn from its probabilities."""

import numpy as np
import scipy

from betahat_models.arrays import Floats
from betahat_models.calibration.binned import Bins, Events
from betahat_models.calibration.sample import Sample

_REDRAWS = 199
_CHANCE_STEPS = 40
_STAKE_STEP = 1.25
"""Rows of a bin whose chances and stakes are this close are redrawn as one binomial, of much the same variance."""
_MOST_DRAWS = 1e15
"""A binomial's size must be a 64-bit integer."""
_MAX_REDRAWN_CELLS = 20_000
"""For `classwise`: past this many probabilities, each bin's sum is drawn from its normal limit, not row by row..."""
_LEAST_NORMAL_VARIANCE = 100
"""...unless so few outcomes are in doubt that the limit has not been reached."""
_MAX_CORRELATED_BINS = 1_500


def noise_test(sample: Sample, events: Events, bins: Bins, seed: int) -> tuple[float, float]:
    """The mean ECE under perfect calibration, and the p-value of the observed one."""
    chance = events.chance
    if chance.shape[1] == 1:
        redraw = _pooled_gaps
    elif chance.size > _MAX_REDRAWN_CELLS and (sample.draws @ (chance * (1 - chance))).sum() >= _LEAST_NORMAL_VARIANCE:
        redraw = _normal_gaps
    else:
        redraw = _row_gaps
    errors = np.abs(redraw(sample.draws, events, bins, np.random.default_rng(seed))).sum(axis=1) / bins.count.sum()
    return float(errors.mean()), (1 + int((errors >= bins.ece - 1e-12).sum())) / (_REDRAWS + 1)


def _pooled_gaps(draws: Floats, events: Events, bins: Bins, random: np.random.Generator) -> Floats:
    """For one event a row. The cost of the redraws does not grow with the rows."""
    chance, stake, size = events.chance[:, 0], events.stake[:, 0], len(bins.count)
    pool = bins.of_row[:, 0] + size * (chance * _CHANCE_STEPS).astype(int)
    if stake.min() < stake.max():
        band = np.floor(np.log(np.maximum(stake / stake.max(), 1e-30)) / np.log(_STAKE_STEP)).astype(int)
        keys, pool = np.unique(pool - size * (_CHANCE_STEPS + 1) * band, return_inverse=True)
    else:
        keys = np.arange(pool.max() + 1)
    # Counting the rarer outcome makes the redraw with no surprises tie exactly with labels that have none.
    rarer = draws * np.where(chance < 0.5, chance, 1 - chance)
    expected = np.bincount(pool, rarer)
    used = expected > 0
    keys, expected = keys[used], expected[used]
    trials, stakes = np.bincount(pool, draws)[used], np.bincount(pool, rarer * stake)[used] / expected
    signs = np.where(keys // size % (_CHANCE_STEPS + 1) < _CHANCE_STEPS / 2, 1.0, -1.0)
    drawn, rates = np.clip(np.rint(trials), 1, _MOST_DRAWS), expected / trials
    surprises = random.binomial(drawn.astype(np.int64)[:, None], rates[:, None], (len(keys), _REDRAWS))
    gaps = np.zeros((size, _REDRAWS))
    scales = signs * stakes * np.sqrt(trials / drawn)
    np.add.at(gaps, keys % size, (surprises - (drawn * rates)[:, None]) * scales[:, None])
    return gaps.T


def _row_gaps(draws: Floats, events: Events, bins: Bins, random: np.random.Generator) -> Floats:
    """For `classwise`, where one label settles all the events of its row."""
    chance, counts = events.chance, np.clip(np.rint(draws), 1, _MOST_DRAWS).astype(np.int64)
    stake = events.stake * np.sqrt(draws / counts)[:, None]
    shape, starts = (len(bins.count), chance.size), np.arange(chance.size + 1)
    into_bins = scipy.sparse.csc_array((stake.ravel(), bins.of_row.ravel(), starts), shape)
    reached = np.cumsum(chance, axis=1)

    def redraw(times: int) -> Floats:
        if counts.max() == 1:
            return np.diff(random.random((times, len(chance), 1)) < reached, axis=2, prepend=False)
        return random.multinomial(counts, chance / reached[:, -1:], (times, len(chance)))

    sizes = np.diff([*range(0, _REDRAWS, max(1, 1_000_000 // chance.size)), _REDRAWS])
    sums = [into_bins @ redraw(times).reshape(times, -1).T.astype(np.float64) for times in sizes]
    return np.asarray(np.hstack(sums).T - into_bins @ (counts[:, None] * chance).ravel())


def _normal_gaps(draws: Floats, events: Events, bins: Bins, random: np.random.Generator) -> Floats:
    chance, scale, size = events.chance, events.stake * np.sqrt(draws)[:, None], len(bins.count)
    variances = np.bincount(bins.of_row.ravel(), (scale**2 * chance * (1 - chance)).ravel(), size)
    filled = np.flatnonzero(variances)
    noise = random.standard_normal((_REDRAWS, len(filled)))
    if len(filled) > _MAX_CORRELATED_BINS:
        return np.asarray(noise * np.sqrt(variances[filled]))
    # One label serves all the classes of a row, so their bins vary against each other.
    starts = np.arange(0, chance.size + 1, chance.shape[1])
    rows = scipy.sparse.csr_array(((scale * chance).ravel(), bins.of_row.ravel(), starts), (len(chance), size))
    covariance = -(rows.T @ rows)[filled][:, filled].toarray()
    np.fill_diagonal(covariance, variances[filled])
    sizes, directions = np.linalg.eigh(covariance)
    return np.asarray(noise @ (directions * np.sqrt(np.maximum(sizes, 0))).T)
