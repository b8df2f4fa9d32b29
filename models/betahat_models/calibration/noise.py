"""The ECE that a perfectly calibrated model would show, from labels redrawn from its probabilities."""

import numpy as np
import scipy.sparse as sp

from betahat_models.arrays import Floats
from betahat_models.calibration.binned import Bins, Events
from betahat_models.calibration.sample import Sample

_REDRAWS = 199
_MAX_REDRAWN_CELLS = 20_000
"""Past this many probabilities, each bin's sum is drawn from its normal limit instead of row by row..."""
_LEAST_NORMAL_VARIANCE = 100
"""...unless so few outcomes are in doubt that the limit has not been reached."""
_MAX_CORRELATED_BINS = 1_500


def noise_test(sample: Sample, events: Events, bins: Bins, seed: int) -> tuple[float, float]:
    """The mean ECE under perfect calibration, and the p-value of the observed one."""
    random, p = np.random.default_rng(seed), events.confidence
    in_doubt = sample.draws @ (p * (1 - p)).sum(axis=1)
    normal = p.size > _MAX_REDRAWN_CELLS and in_doubt >= _LEAST_NORMAL_VARIANCE
    gaps = (_normal_gaps if normal else _redrawn_gaps)(sample, p, bins, random)
    errors = np.abs(gaps).sum(axis=1) / bins.count.sum()
    return float(errors.mean()), (1 + int((errors >= bins.ece - 1e-12).sum())) / (_REDRAWS + 1)


def _redrawn_gaps(sample: Sample, p: Floats, bins: Bins, random: np.random.Generator) -> Floats:
    draws = sample.draws.astype(np.int64)
    each = np.repeat(sample.weights / sample.draws, p.shape[1])
    into_bins = sp.csc_array((each, bins.of_row.ravel(), np.arange(p.size + 1)), (len(bins.count), p.size))
    reached = np.cumsum(p, axis=1)

    def redraw(times: int) -> Floats:
        if draws.max() == 1:
            below = random.random((times, len(p), 1)) < reached
            return np.diff(below, axis=2, prepend=False)
        if p.shape[1] == 1:
            return random.binomial(draws[:, None], p, (times, *p.shape))
        return random.multinomial(draws, p / p.sum(axis=1, keepdims=True), (times, len(p)))

    batch = max(1, 1_000_000 // p.size)
    sizes = np.diff([*range(0, _REDRAWS, batch), _REDRAWS])
    sums = [into_bins @ redraw(times).reshape(times, -1).T.astype(np.float64) for times in sizes]
    return np.asarray(np.hstack(sums).T - bins.predicted)


def _normal_gaps(sample: Sample, p: Floats, bins: Bins, random: np.random.Generator) -> Floats:
    spread, size = sample.variance_weights[:, None], len(bins.count)
    variances = np.bincount(bins.of_row.ravel(), (spread * p * (1 - p)).ravel(), size)
    filled = np.flatnonzero(variances)
    noise = random.standard_normal((_REDRAWS, len(filled)))
    if p.shape[1] == 1 or len(filled) > _MAX_CORRELATED_BINS:
        return np.asarray(noise * np.sqrt(variances[filled]))
    # One label serves all the classes of a row, so their bins vary against each other.
    starts = np.arange(0, p.size + 1, p.shape[1])
    rows = sp.csr_array(((np.sqrt(spread) * p).ravel(), bins.of_row.ravel(), starts), (len(p), size))
    covariance = -(rows.T @ rows)[filled][:, filled].toarray()
    np.fill_diagonal(covariance, variances[filled])
    sizes, directions = np.linalg.eigh(covariance)
    return np.asarray(noise @ (directions * np.sqrt(np.maximum(sizes, 0))).T)
