"""Round numbers: the edges of bins, and figures cut to the digits that a plot can show."""

import math
from bisect import bisect_left

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.summaries.content import FEWEST_ROWS, SLOTS, Axis

_STEPS = (1, 2, 3, 5, 10)
"""Whole multiples of a power of ten, so that data with few decimals puts as many possible values in each bin."""
_ON_EDGE = 1e-9


def rounded(values: Floats) -> Floats:
    """To four significant digits."""
    decimals = 3 - np.floor(np.log10(np.maximum(np.abs(values), 1e-150)))
    # Only whole powers of ten are exact, and they keep the text of the result short.
    up, down = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
    return np.asarray(np.rint(values * up / down) * down / up)


def bin_count(rows: float) -> int:
    return int(min(max(math.sqrt(rows), 3), 40))


def spans(ordered: Floats) -> list[tuple[float, float]]:
    """Of each sorted row, with its gaps last, the range worth drawing. A few far values do not stretch it."""
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=1) - 1, 0)
    few = np.minimum(FEWEST_ROWS - 1, last // 10)
    ranks = np.column_stack([0 * last, few, last // 100, last - last // 100, last - few, last])
    least, low, first, ninety_ninth, high, most = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=1)).T
    margin = np.where(ninety_ninth > first, (ninety_ninth - first) / 4, np.inf)
    low, high = np.maximum(low, first - margin), np.minimum(high, ninety_ninth + margin)
    return list(zip(np.where(high > low, low, least).tolist(), np.where(high > low, high, most).tolist(), strict=True))


def axis_over(low: float, high: float, bins: int, whole: bool = False) -> Axis:
    """About that many bins, or fewer. Edges fall between `whole` numbers."""
    width = max((high - low) / bins, 1e-9 * abs(high), 1.0 if whole else 1e-100) if high > low else 1 + abs(high) / 100
    power = 10.0 ** math.floor(math.log10(width))
    step = _STEPS[bisect_left(_STEPS, width / power - _ON_EDGE)] * power
    start = math.floor(low / step + _ON_EDGE) * step - 0.5 * whole
    return Axis(start, step, min(math.floor((high - start) / step + _ON_EDGE) + 1, SLOTS - 1))


def bins_of(values: Floats, axes: list[Axis]) -> Integers:
    """For a row of values to each axis. A gap is in the last of the `SLOTS`."""
    start, step, count = np.array([(axis.start, axis.step, axis.count) for axis in axes]).reshape(-1, 3).T[:, :, None]
    places = values - (start - _ON_EDGE * step)
    places /= step
    # `maximum` and `minimum` pass a gap on, and `fmin` then takes the number.
    np.minimum(np.maximum(places, 0, out=places), count - 1, out=places)
    return np.asarray(np.fmin(places, SLOTS - 1, out=places).astype(np.intp))
