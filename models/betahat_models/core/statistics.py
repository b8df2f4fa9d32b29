"""What a weight says about its row; weighted quantiles and moments; Wald tests and intervals."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike

from betahat_models.core.arrays import Floats, Integers

ROUNDING = 1e-12
"""Of a sum of weights, as a share of them all."""

WeightKind: TypeAlias = Literal["counts", "sampling", "precision"]


@dataclass(frozen=True)
class Weighting:
    """What counts as one independent observation among some rows."""

    kind: WeightKind | None = None
    """None where no weights were given."""
    design_effect: float = 1.0
    """How many times as variable a sum over the rows is, because those of one group err together."""
    of_trials: bool = False
    """Whether a row's shares of the classes are of real cases. Unless it is sampled, its weight is their number."""
    is_implied: bool = False
    """Whether the trials are all the weights that there are."""

    @property
    def reported_kind(self) -> WeightKind | None:
        """How the caller's weights were taken, if there were any."""
        return None if self.is_implied else self.kind

    def with_trials(self) -> "Weighting":
        """Give the kind of these weights times the rows' trials. As in R, such a row is one observation."""
        kind: WeightKind = "sampling" if self.kind == "sampling" else "precision"
        return Weighting(kind, of_trials=True, is_implied=self.reported_kind is None)

    @property
    def counts_cases(self) -> bool:
        """Whether the sum of the weights is a number of separate cases."""
        return self.kind in (None, "counts")

    def draws(self, weights: Floats) -> Floats:
        """How many independent outcomes each row stands for."""
        are_cases = self.kind == "counts" or (self.of_trials and self.kind == "precision")
        return (weights if are_cases else np.ones_like(weights)) / self.design_effect

    def repeats(self, weights: Floats) -> Floats:
        """How many rows each stands for that could have been sent one by one. The trials of a row belong together."""
        return weights if self.kind == "counts" else np.ones_like(weights)

    def clustered(self, errors: Floats, weights: Floats, groups: Integers | None, share: float = 1.0) -> "Weighting":
        """The same, with the design effect that these errors (n, k) show. They are of a random `share` of the rows."""
        if groups is None:
            return self
        members = np.unique(groups, return_inverse=True)[1]
        count = members.max() + 1
        errors = np.clip(errors, -1e100, 1e100)
        errors = (errors - np.average(errors, axis=0, weights=weights)) * (weights / weights.sum())[:, None]
        apart = (np.square(errors).sum(axis=1) / self.draws(weights)).sum()
        if count < 2 or not apart > 0:
            return self
        together = sum(np.square(np.bincount(members, column)).sum() for column in errors.T) * count / (count - 1)
        return replace(self, design_effect=float(1 + max(together / apart - 1, 0) / share))


def effective_count(weights: Floats, draws: Floats) -> float:
    """Kish's effective sample size: how many rows of equal weight would give a mean as precise."""
    return float(weights.sum() ** 2 / (weights**2 / draws).sum())


def _in_order(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Sort the values, and sum the weights up to each."""
    if weights.min() == weights.max():
        return np.sort(values), np.arange(1.0, len(values) + 1) * weights[0]
    order = np.argsort(values)
    return values[order], np.cumsum(weights[order])


def quantiles(values: Floats, weights: Floats, levels: ArrayLike) -> Floats:
    """The inverse of the weighted distribution function, averaged where that is flat (R's type 2).

    Unlike interpolated quantiles, these stay the same when every row is repeated.
    """
    ordered, reached = _in_order(values, weights)
    wanted = np.asarray(levels) * reached[-1]
    rounding = ROUNDING * reached[-1]
    below = np.searchsorted(reached, wanted - rounding)
    above = np.minimum(np.searchsorted(reached, wanted + rounding), len(values) - 1)
    return np.asarray((ordered[below] + ordered[above]) / 2)


def interpolated_quantiles(values: Floats, weights: Floats, levels: ArrayLike) -> Floats:
    """R's default (type 7) quantiles of the repeated rows."""
    ordered, reached = _in_order(values, weights)
    position = np.asarray(levels) * max(reached[-1] - 1, 0)
    whole = np.floor(position)
    below, above = (
        ordered[np.minimum(np.searchsorted(reached, rank, side="right"), len(values) - 1)]
        for rank in (whole, whole + 1)
    )
    return np.asarray(below + (position - whole) * (above - below))


def are_counts(weights: Floats) -> bool:
    return bool(np.all(weights == np.round(weights)))


@dataclass(frozen=True)
class Moments:
    """The moments and the range of some values. Those of two sets of rows add up to those of both."""

    count: int
    weight: float
    mean: float
    squares: float
    """About the mean, so that nothing cancels."""
    low: float
    high: float

    @staticmethod
    def of(values: Floats, weights: Floats) -> "Moments":
        if not len(values):
            return Moments(0, 0.0, 0.0, 0.0, np.inf, -np.inf)
        mean = np.average(values, weights=weights)
        return Moments(len(values), weights.sum(), mean, weights @ (values - mean) ** 2, values.min(), values.max())

    def __add__(self, other: "Moments") -> "Moments":
        if not other.count:
            return self
        weight, apart = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        squares = self.squares + other.squares + apart**2 * self.weight * share
        ends = min(self.low, other.low), max(self.high, other.high)
        return Moments(self.count + other.count, weight, self.mean + apart * share, squares, *ends)


def critical_value(level: float, df: Floats | float | None) -> Any:
    """The t quantile of a two-sided interval, or the normal one where `df` is None."""
    tail = (1 - level) / 2
    return -(scipy.special.ndtri(tail) if df is None else scipy.special.stdtrit(df, tail))


def two_sided(statistic: Floats, df: Floats | float | None) -> Floats:
    """The p-value of a t statistic, or of a normal one where `df` is None."""
    below = -np.abs(statistic)
    return np.asarray(2 * (scipy.special.ndtr(below) if df is None else scipy.special.stdtr(df, below)))


@dataclass(frozen=True)
class Inference:
    columns: dict[str, Floats]
    """std_error, statistic, p_value, lower and upper, and any df of a term's own: each (k, d). NaN is undefined."""
    covariance: str
    test: str
    """`t`, `z`, or `likelihood_ratio`."""
    root: Floats
    """(k, d, m): times its transpose, the covariance of the coefficients. Of classes fitted apart, each has its own."""
    df: float | None = None
    """Of t tests, unless each term has its own."""

    @staticmethod
    def wald(
        estimates: Floats, errors: Floats, root: Floats, df: Floats | float | None, covariance: str, level: float
    ) -> "Inference":
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = np.where(errors > 0, estimates / errors, np.nan)
        margin = critical_value(level, df) * errors
        columns = {"std_error": errors, "statistic": statistic, "p_value": two_sided(statistic, df)}
        columns |= {"lower": estimates - margin, "upper": estimates + margin}
        if isinstance(df, np.ndarray):
            columns["df"] = df
        return Inference(
            columns, covariance, "z" if df is None else "t", root, None if isinstance(df, np.ndarray) else df
        )


@dataclass(frozen=True)
class Covariance:
    """The sampling error of a model with one score."""

    root: Floats
    """root·rootᵀ is the covariance of the coefficients. Unlike that, it keeps its digits in use."""
    df: float | None = None
    residual_sd: float | None = None
    """Of least squares, which alone has classical prediction intervals."""
    robust_df: float | None = None
    """Stands in for `df` in tests and confidence intervals, under sampling weights or clusters."""
