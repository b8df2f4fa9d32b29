"""The difference between two models in a metric of the same rows, with its interval and its p-value.

Each metric is reduced to every row's influence on it. The influences of two models are subtracted row by row, so the
noise that they share drops out. For a mean that is the paired t test, and for the AUC it is DeLong's.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy

from betahat_models.calibration.ece import Bins
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.statistics import critical_value, two_sided

LEVEL = 0.95
_MOST_LEVERAGE = 1 - 1e-9
"""A unit that is all of its class has an influence of 0, which must not be divided by 0."""
_SKEW_MISSED, _MOST_SKEW = 20.0, 3.0
"""A sample of errors shows less skew than there is. One that shows g is taken to have g·(1 + 20·|g|), up to ±3."""
_LONG_TAIL, _OUTWARDS = 0.4, 8.0
"""Past this tail index, an interval's side away from 0 grows by so many standard errors for each unit of the index."""
_HEAVY_TAIL, _BOTH_WAYS = 0.6, 2.0
"""The same for both sides, where the errors are squared. All these are set by benchmarks/comparison_simulation.py."""
_HEAVIEST_TAIL = 2.0
"""An index is never taken as more. Models that agree on nearly every row would have an endless one."""


@dataclass(frozen=True)
class Difference:
    estimate: float
    std_error: float
    df: float | None = None
    """Of the t distribution. None is the normal one."""
    skew: float = 0.0
    """Of the estimate. A sample that missed its long tail looks too sure, so the interval is longer on that side."""
    slack: tuple[float, float] = (0.0, 0.0)
    """How far bias, or a tail that the sample lacks, may have raised the estimate, and how far lowered it."""
    shrinkage: float = 1.0
    """The least that an unsure divisor may multiply it by. That brings an end nearer to 0, but never across."""

    @property
    def interval(self) -> list[float]:
        critical = float(critical_value(LEVEL, self.df))
        bend = self.skew * (2 * critical**2 + 1) / 6  # The first term of Cornish and Fisher's expansion.
        lower = self.estimate - self.slack[0] - self.std_error * (critical + max(-bend, 0))
        upper = self.estimate + self.slack[1] + self.std_error * (critical + max(bend, 0))
        return [min(lower, lower * self.shrinkage), max(upper, upper * self.shrinkage)]

    @property
    def p_value(self) -> float:
        """The least level of error at which the interval would leave out 0."""
        if math.isnan(self.estimate + self.std_error):
            return math.nan
        distance = abs(self.estimate) - (self.slack[1] if self.estimate < 0 else self.slack[0])
        if distance <= 0 or not self.std_error:
            return float(distance <= 0)
        skew = max(self.skew if self.estimate < 0 else -self.skew, 0)
        rest = max(distance / self.std_error - skew / 6, 0)
        return float(two_sided(np.array(2 * rest / (1 + math.sqrt(1 + 4 * skew * rest / 3))), self.df))

    def scaled(self, factor: float) -> "Difference":
        slack = (self.slack[0] * factor, self.slack[1] * factor)
        return replace(self, estimate=self.estimate * factor, std_error=self.std_error * factor, slack=slack)


class Units(NamedTuple):
    """What is independent among some rows: each of their `draws`, or else each cluster."""

    shares: Floats
    """(n, c): each row's share of the weight, in each of the c sets of rows that the metric averages over."""
    draws: Floats
    clusters: Integers | None
    """Numbered from 0."""

    def difference(self, estimate: float, influences: Floats) -> Difference:
        """Give the sandwich's standard error, in which a unit of leverage h counts 1/(1 − h) times (CR2).

        The degrees of freedom are Satterthwaite's, so they are few where a few units have most of the weight.
        """
        if self.clusters is None:
            counts = self.draws
            influences = influences / counts
            leverages = self.shares.max(axis=1) / counts
        else:
            influences = np.bincount(self.clusters, influences)
            leverages = np.max([np.bincount(self.clusters, column) for column in self.shares.T], axis=0)
            counts = np.ones(len(influences))
        if leverages.max() > _MOST_LEVERAGE:
            return Difference(estimate, math.nan)
        error = math.sqrt(counts @ (influences**2 / (1 - leverages)))
        df = (counts @ leverages**2) ** 2 / (counts @ leverages**4) - 1
        skew = float(counts @ (influences / error) ** 3) if error else 0.0
        return Difference(estimate, error, max(df, 1.0), skew)


@dataclass(frozen=True)
class Totals:
    """Sums over rows of the values (n, models) whose mean is a metric. Those of parts add up."""

    weight: float
    sums: Floats
    products: Floats
    """Of 1 and of each model's value less the first's, with each other, weighted as variances are."""

    @staticmethod
    def of(values: Floats, weights: Floats, draws: Floats) -> "Totals":
        terms = np.column_stack([values - values[:, :1], np.ones(len(values))])
        return Totals(weights.sum(), weights @ values, (terms.T * (weights**2 / draws)) @ terms)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.weight + other.weight, self.sums + other.sums, self.products + other.products)

    def variance(self, later: int, earlier: int) -> float:
        """The variance of the difference of two means, if the rows are independent."""
        contrast = np.zeros(len(self.products))
        contrast[[later, earlier, -1]] = 1, -1, (self.sums[earlier] - self.sums[later]) / self.weight
        return max(float(contrast @ self.products @ contrast), 0) / self.weight**2


@dataclass(frozen=True)
class Metric:
    """One metric of each model, with each row's influence (n, models) on it."""

    values: Floats
    influences: Floats
    units: Units

    def difference(self, later: int, earlier: int) -> Difference:
        influences = self.influences[:, later] - self.influences[:, earlier]
        return self.units.difference(float(self.values[later] - self.values[earlier]), influences)

    def as_published(self, difference: Difference) -> Difference:
        """Restate a difference as the metric's customary test has it. A verdict rests on the more careful form."""
        return difference


@dataclass(frozen=True)
class Mean(Metric):
    """The mean of a value that each row has."""

    totals: Totals | None = None
    """Of all the rows, where those at hand are a sample."""
    step: float = 0.0
    """Of a metric of decisions: what it moves by when one changes."""

    @classmethod
    def of(cls, values: Floats, units: Units, totals: Totals | None = None, step: float = 0.0) -> Self:
        means = units.shares[:, 0] @ values
        overall = means if totals is None else totals.sums / totals.weight
        return cls(overall, units.shares * (values - means), units, totals, step)

    def difference(self, later: int, earlier: int) -> Difference:
        difference = super().difference(later, earlier)
        if self.totals is not None:
            # All the rows give the variance that independent ones would have, and the sample what clusters add.
            influences = self.influences[:, later] - self.influences[:, earlier]
            added = 0.0
            if self.units.clusters is not None:
                added = max(difference.std_error**2 - np.sum(influences**2 / self.units.draws), 0.0)
            error = math.sqrt(self.totals.variance(later, earlier) + added)
            fading = error / difference.std_error if error < difference.std_error else 1.0  # Both fall as 1/√n.
            difference = replace(difference, std_error=error, skew=difference.skew * fading)
        # Models that have seldom decided differently may yet, so one more such row is allowed for.
        return replace(difference, std_error=math.hypot(difference.std_error, self.step))


@dataclass(frozen=True)
class MeanError(Mean):
    """The mean of a quantity's errors, which have no bound.

    On skewed targets it is ruled by rows so rare that a sample often has none, and then its standard error is too
    small as well. The largest rows that are there show how heavy that tail is, and the interval allows for the rest.
    """

    is_squared: bool = False
    """Whether one row that was not seen could well reverse the difference, as it can that of squared errors."""

    def difference(self, later: int, earlier: int) -> Difference:
        influences = self.influences[:, later] - self.influences[:, earlier]
        return self._with_tail(super().difference(later, earlier), influences)

    def least_share_seen(self, models: list[int]) -> float:
        """Divide these models' total error by the most that it may truly be."""
        influences = self.influences[:, models].sum(axis=1)
        total = self._with_tail(self.units.difference(float(self.values[models].sum()), influences), influences)
        return total.estimate / total.interval[1] if total.std_error > 0 else 1.0

    def _with_tail(self, seen: Difference, influences: Floats) -> Difference:
        index = _tail_index(np.abs(influences) / self.units.draws, self.units.draws)
        either = seen.std_error * _BOTH_WAYS * max(index - _HEAVY_TAIL, 0) * self.is_squared
        # Larger rows mostly enlarge the lead that one model has on the others, so more doubt lies away from 0.
        outwards = either + seen.std_error * _OUTWARDS * max(index - _LONG_TAIL, 0)
        slack = (outwards, either) if seen.estimate < 0 else (either, outwards)
        of_rows = self.units._replace(clusters=None).difference(0.0, influences).skew  # That of a few groups is noise.
        skew = np.clip(seen.skew * (1 + _SKEW_MISSED * abs(of_rows)), -_MOST_SKEW, _MOST_SKEW)
        return replace(seen, skew=float(skew), slack=slack)


def _tail_index(sizes: Floats, counts: Floats) -> float:
    """Give Hill's estimate, from the largest 2√n of n sizes. From 0.5 a tail has no variance, and from 1 no mean."""
    order = np.argsort(-sizes)
    sizes, counts = sizes[order], counts[order]
    tail = min(2 * math.sqrt(counts.sum()), counts.sum() / 2)
    in_tail = np.diff(np.minimum(np.cumsum(counts), tail), prepend=0)
    edge = np.flatnonzero(in_tail)[-1] + 1
    if edge == len(sizes) or not sizes[edge] > 0:
        return 0.0
    return min(float(in_tail[:edge] @ np.log(sizes[:edge] / sizes[edge])) / tail, _HEAVIEST_TAIL)


@dataclass(frozen=True)
class RootMean(Metric):
    """The square root of a `MeanError`. Since √a − √b = (a − b)/(√a + √b), it has that one's test."""

    mean: MeanError

    @staticmethod
    def of(mean: MeanError) -> "RootMean":
        return RootMean(np.sqrt(mean.values), mean.influences, mean.units, mean)

    def difference(self, later: int, earlier: int) -> Difference:
        scaled = self.mean.difference(later, earlier).scaled(1 / (self.values[later] + self.values[earlier] or 1))
        return replace(scaled, shrinkage=math.sqrt(self.mean.least_share_seen([later, earlier])))


@dataclass(frozen=True)
class Ranking(Metric):
    """A share of pairs of rows that are in the right order."""

    is_plain: bool
    """Whether the rows are separate cases of equal weight, for which DeLong's test takes the normal distribution."""

    def as_published(self, difference: Difference) -> Difference:
        return replace(difference, df=None, skew=0.0) if self.is_plain else difference


@dataclass(frozen=True)
class CalibrationError(Metric):
    """The binned ECE: the mean of the rows' errors, each signed as its bin's is.

    It has a corner where a bin's gap is 0. There noise raises it on average, and the sign that is seen may be wrong.
    """

    biases: Floats
    """The most that noise is likely to have added to each model's."""
    reversed_influences: Floats
    """As they would be if every bin whose sign is in doubt had the other one."""

    @staticmethod
    def of(values: Floats, bins: list[Bins], units: Units) -> "CalibrationError":
        biases, signed, reversed_ = [], [], []
        for each in bins:
            std_errors = np.sqrt(each.variance)
            gaps = (each.observed - each.predicted) / np.maximum(std_errors, 1e-100)
            biases.append(std_errors @ _folding(np.maximum(np.abs(gaps) - 1, 0)) / each.count.sum())
            signed.append(np.sign(gaps)[each.of_row] * (each.events.happened - each.events.confidence))
            reversed_.append(np.where(np.abs(gaps)[each.of_row] < critical_value(LEVEL, None), -signed[-1], signed[-1]))
        influences, otherwise = (Mean.of(np.hstack(errors), units).influences for errors in (signed, reversed_))
        return CalibrationError(values, influences, units, np.array(biases), otherwise)

    def difference(self, later: int, earlier: int) -> Difference:
        """Lengthen each side of the interval by the bias or, if that is more, by what wrong signs would add."""
        seen = super().difference(later, earlier)
        errors = [
            self.units.difference(0.0, self.reversed_influences[:, one] - self.influences[:, other]).std_error
            for one, other in ((later, earlier), (earlier, later))
        ]
        doubt = float(critical_value(LEVEL, seen.df)) * (max(errors) - seen.std_error)
        return replace(seen, skew=0.0, slack=(max(self.biases[later], doubt), max(self.biases[earlier], doubt)))


def _folding(gaps: Floats) -> Floats:
    """Find E|gap + Z| − gap for a standard normal Z."""
    return np.asarray(2 * (np.exp(-(gaps**2) / 2) / math.sqrt(2 * math.pi) - gaps * scipy.special.ndtr(-gaps)))


def holm(p_values: Floats) -> Floats:
    """Adjust p-values so that the chance of any false finding among them is the stated one."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)
