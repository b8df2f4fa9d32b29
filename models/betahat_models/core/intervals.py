"""Tests and intervals for coefficients, and intervals for the predictions of an unpenalised model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from betahat_models.core.arrays import Floats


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

    @staticmethod
    def wald(
        estimates: Floats, errors: Floats, df: Floats | float | None, covariance: str, level: float
    ) -> "Inference":
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = np.where(errors > 0, estimates / errors, np.nan)
        margin = critical_value(level, df) * errors
        columns = {"std_error": errors, "statistic": statistic, "p_value": two_sided(statistic, df)}
        columns |= {"lower": estimates - margin, "upper": estimates + margin}
        if isinstance(df, np.ndarray):
            columns["df"] = df
        return Inference(columns, covariance, "z" if df is None else "t")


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
