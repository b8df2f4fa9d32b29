"""The totals that a model keeps for its plots. Their fields' names are those of the artifact's summaries.json."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from betahat_models.core.arrays import Floats, Integers

FEWEST_ROWS = 3
"""No total is kept of fewer rows than this."""
SLOTS = 64
"""Cells are numbered as if every axis had this many bins. A feature's last is for its gaps, or its rarer levels."""
MOST_PROFILED = 40
MOST_PAIRED = 4
MOST_LEVELS = 20
MOST_CLASSES = 6
"""Of a feature's tally, which is as many as there are colours."""
MOST_RANKED = 100
MOST_PATHS = 12
CORRELATION_UNIT = 1e-4
BANDS = (0.1, 0.25, 0.75, 0.9)


@dataclass(frozen=True)
class Axis:
    """Bins of equal width. The two at the ends take in whatever lies beyond them."""

    start: float
    step: float
    count: int

    @property
    def edges(self) -> Floats:
        return self.start + self.step * np.arange(self.count + 1)

    def middles(self, bins: Integers) -> Floats:
        return self.start + self.step * (bins + 0.5)


@dataclass(frozen=True)
class Ranking:
    """One class against the rest: the weight of its `events`, and of the `others`, between rising thresholds."""

    place: int
    """The index of the class."""
    thresholds: Floats
    """(m,), in log odds. A row on a threshold is below it."""
    events: Floats
    others: Floats
    """Both are (m + 1,)."""
    axis: Axis
    """Of the log odds, for a histogram."""

    def above(self) -> tuple[Floats, Floats]:
        """The events and the others (m + 2,) above each threshold, from all of them to none."""
        events, others = (np.append(np.cumsum(weights[::-1])[::-1], 0.0) for weights in (self.events, self.others))
        return events, others

    def opposite(self) -> "Ranking":
        """The ranking of the other of two classes."""
        axis = Axis(-float(self.axis.edges[-1]), self.axis.step, self.axis.count)
        return Ranking(1 - self.place, -self.thresholds[::-1], self.others[::-1], self.events[::-1], axis)


@dataclass(frozen=True)
class Scores:
    """The rankings of the probabilities that this very version serves."""

    row_count: int
    rankings: tuple[Ranking, ...]
    """Of the positive class; of three or more, of the commonest."""


@dataclass(frozen=True)
class Tally:
    """Cells of rows, with the mean of what was true and of what was predicted: (cells, shown classes or 1)."""

    cells: Integers
    weights: Floats
    observed: Floats
    predicted: Floats | None
    """None once the version serves other probabilities."""
    unit: float = 1.0
    """The means are multiples of this. Whole numbers are far quicker to write than decimals."""

    def part(self, index: int, size: int) -> "Tally":
        """The cells from index × size on, numbered afresh, and with a `unit` of 1."""
        inside = self.cells // size == index
        predicted = None if self.predicted is None else self.predicted[inside] * self.unit
        return Tally(self.cells[inside] % size, self.weights[inside], self.observed[inside] * self.unit, predicted)


@dataclass(frozen=True)
class Profiles:
    """The most influential features, on the rows that the fit was judged on. Indices are those of the schema."""

    source: str
    row_count: int
    total: float
    """The rows' weight, with that of the cells that were too thin to keep."""
    classes: Integers
    """Those that the tallies are of: none, the positive one, or the commonest."""
    numbers: Integers
    axes: tuple[Axis, ...]
    texts: Integers
    levels: tuple[Integers, ...]
    singles: Tally
    """`SLOTS` cells for each of the numbers, and then for each of the texts."""
    coarse_axes: tuple[Axis, ...]
    """Of the first few numbers."""
    pairs: Tally
    """`SLOTS`² cells for each pair of those."""
    means: Floats
    correlations: Floats | None
    """Between the numbers: the upper triangle, row by row, in units of `CORRELATION_UNIT`."""

    def pair(self, first: int, second: int) -> Tally | None:
        """The tally of two numbers, if it was kept. They are indices among `numbers`, the lower first."""
        pairs = list(combinations(range(len(self.coarse_axes)), 2))
        return self.pairs.part(pairs.index((first, second)), SLOTS**2) if (first, second) in pairs else None


@dataclass(frozen=True)
class Residuals:
    """The family's residuals of the held-out rows."""

    row_count: int
    mean: float
    deviation: float
    groups: Floats
    """Of rows with like scores: the mean score, the mean residual, its standard error, and the `BANDS`."""
    axis: Axis
    shares: Floats
    quantiles: Floats
    """(m, 2): a standard normal quantile, and the residuals' own at the same level."""


@dataclass(frozen=True)
class Paths:
    """The first fold's largest coefficients at each penalty. A number's is for one standard deviation."""

    penalties: Floats
    terms: tuple[str, ...]
    scores: Integers
    """Which of the model's scores each belongs to."""
    coefficients: Floats
    """(terms, penalties)."""


@dataclass(frozen=True)
class Summaries:
    scores: Scores | None = None
    deviations: Floats | None = None
    """The standard deviation of each number feature."""
    profiles: Profiles | None = None
    residuals: Residuals | None = None
    paths: Paths | None = None


_BIN_WIDTHS = (1, 2, 3, 5, 10)
"""Whole multiples of a power of ten, so that data with few decimals puts as many possible values in each bin."""
_ON_EDGE = 1e-9
"""A value within this share of a bin from an edge is on it, but for rounding."""


def rounded(values: Floats) -> Floats:
    """Round to four significant digits."""
    decimals = 3 - np.floor(np.log10(np.maximum(np.abs(values), 1e-150)))
    # Only whole powers of ten are exact, and they keep the text of the result short.
    up, down = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
    return np.asarray(np.rint(values * up / down) * down / up)


def bin_count(rows: float) -> int:
    return int(min(max(math.sqrt(rows), 3), 40))


def spans(ordered: Floats) -> list[tuple[float, float]]:
    """The range worth drawing of each sorted row, whose gaps are last. A few far values do not stretch it."""
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=1) - 1, 0)
    few = np.minimum(FEWEST_ROWS - 1, last // 10)
    ranks = np.column_stack([0 * last, few, last // 100, last - last // 100, last - few, last])
    least, low, first, ninety_ninth, high, most = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=1)).T
    margin = np.where(ninety_ninth > first, (ninety_ninth - first) / 4, np.inf)
    low, high = np.maximum(low, first - margin), np.minimum(high, ninety_ninth + margin)
    return list(zip(np.where(high > low, low, least).tolist(), np.where(high > low, high, most).tolist(), strict=True))


def axis_over(low: float, high: float, bins: int, whole: bool = False) -> Axis:
    """An axis of about that many bins, or fewer. Edges fall between `whole` numbers."""
    width = max((high - low) / bins, 1e-9 * abs(high), 1.0 if whole else 1e-100) if high > low else 1 + abs(high) / 100
    power = 10.0 ** math.floor(math.log10(width))
    step = _BIN_WIDTHS[bisect_left(_BIN_WIDTHS, width / power - _ON_EDGE)] * power
    start = math.floor(low / step + _ON_EDGE) * step - 0.5 * whole
    return Axis(start, step, min(math.floor((high - start) / step + _ON_EDGE) + 1, SLOTS - 1))


def bins_of(values: Floats, axes: list[Axis]) -> Integers:
    """The bin of each value, given a row of values for each axis. A gap is in the last of the `SLOTS`."""
    start, step, count = np.array([(axis.start, axis.step, axis.count) for axis in axes]).reshape(-1, 3).T[:, :, None]
    bins = values - (start - _ON_EDGE * step)
    bins /= step
    # `maximum` and `minimum` pass a gap on, and `fmin` then takes the number.
    np.minimum(np.maximum(bins, 0, out=bins), count - 1, out=bins)
    return np.asarray(np.fmin(bins, SLOTS - 1, out=bins).astype(np.intp))
