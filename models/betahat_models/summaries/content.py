"""The summaries as values. Their fields' names are those of the artifact's member summaries.json."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from betahat_models.arrays import Floats, Integers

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
    thresholds: Floats
    """(m,), in log odds. A row on a threshold is below it."""
    events: Floats
    others: Floats
    """Both are (m + 1,)."""
    axis: Axis
    """Of the log odds, for a histogram."""

    def above(self) -> tuple[Floats, Floats]:
        """The events and the others (m + 2,) above each threshold, from all of them to none."""
        events, others = (np.append(np.cumsum(own[::-1])[::-1], 0.0) for own in (self.events, self.others))
        return events, others

    def opposite(self) -> "Ranking":
        """Of the other of two classes."""
        axis = Axis(-float(self.axis.edges[-1]), self.axis.step, self.axis.count)
        return Ranking(1 - self.place, -self.thresholds[::-1], self.others[::-1], self.events[::-1], axis)


@dataclass(frozen=True)
class Scores:
    """Of the probabilities that this very version serves."""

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
        own = self.cells // size == index
        predicted = None if self.predicted is None else self.predicted[own] * self.unit
        return Tally(self.cells[own] % size, self.weights[own], self.observed[own] * self.unit, predicted)


@dataclass(frozen=True)
class Profiles:
    """The most influential features, on the rows that the fit was judged on. Places are those of the schema."""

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
        """By their places among `numbers`, the lower first."""
        pairs = list(combinations(range(len(self.coarse_axes)), 2))
        return self.pairs.part(pairs.index((first, second)), SLOTS**2) if (first, second) in pairs else None


@dataclass(frozen=True)
class Residuals:
    """True values less held-out predictions, on the scale that was fitted."""

    row_count: int
    mean: float
    deviation: float
    groups: Floats
    """Of rows with like predictions: the mean prediction, the mean residual, its standard error, and the `BANDS`."""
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
