"""A regression's held-out residuals: by prediction, as a histogram, and against the normal distribution."""

import numpy as np
from scipy.special import ndtr

from betahat_models.summaries.binning import axis_over, bin_count, bins_of, rounded, spans
from betahat_models.summaries.content import BANDS, FEWEST_ROWS, Residuals
from betahat_models.summaries.judged import Drawn
from betahat_models.weighted import quantiles

FEWEST_GROUPED = 10
"""With fewer, a group's outer bands would be its least and its greatest row."""
_MOST_GROUPS = 20
_NORMAL = np.arange(-35, 36) / 10


def residuals_of(rows: Drawn) -> Residuals | None:
    size = float(rows.draws.sum())
    if size < 2 * FEWEST_GROUPED:
        return None
    order = np.argsort(rows.predicted[:, 0])
    predicted, shares, draws = rows.predicted[order, 0], rows.weights[order] / rows.weights.sum(), rows.draws[order]
    residuals = rows.observed[order, 0] - predicted
    mean = float(shares @ residuals)
    deviation = float(np.sqrt(shares @ (residuals - mean) ** 2))

    count = int(min(np.sqrt(size) / 2, _MOST_GROUPS))
    groups, of_row = [], ((np.cumsum(draws) - draws / 2) / size * count).astype(int)
    for own in np.split(np.arange(len(order)), np.flatnonzero(np.diff(of_row)) + 1):
        if draws[own].sum() >= FEWEST_GROUPED:
            parts = shares[own] / shares[own].sum()
            level = parts @ residuals[own]
            error = np.sqrt((parts**2 / draws[own]) @ (residuals[own] - level) ** 2)
            groups.append([parts @ predicted[own], level, error, *quantiles(residuals[own], parts, BANDS)])
    if not groups:
        return None
    table = np.array(groups)
    table[:, 1:] = rounded(table[:, 1:])

    axis = axis_over(*spans(np.sort(residuals)[None])[0], bin_count(size))
    bins = bins_of(residuals[None], [axis])[0]
    histogram = np.bincount(bins, shares, axis.count) * (np.bincount(bins, draws, axis.count) >= FEWEST_ROWS)
    normal = _NORMAL[ndtr(-np.abs(_NORMAL)) * size >= FEWEST_ROWS]
    pairs = np.column_stack([normal, rounded(quantiles(residuals, shares, ndtr(normal)))])
    return Residuals(rows.row_count, mean, deviation, table, axis, rounded(histogram), pairs)
