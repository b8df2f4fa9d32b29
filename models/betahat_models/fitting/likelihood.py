"""The figures that R prints under a coefficient table: deviance, information criteria, R² and F."""

from typing import Any, TypeAlias

import numpy as np
from scipy.special import fdtrc, xlogy

from betahat_models.core.arrays import Floats, ratio
from betahat_models.core.intervals import Covariance
from betahat_models.core.weights import Moments, interpolated_quantiles, quantiles
from betahat_models.families.losses import log_softmax
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.rows.training import Rows

LikelihoodSums: TypeAlias = tuple[Moments, Floats, Moments]
"""Of the deviance residuals; the sums that the family needs; and of a regression's true values."""


def likelihood_sums(rows: Rows, spec: Spec, scores: Floats) -> tuple[LikelihoodSums, Floats]:
    """With the residuals. A classifier sums its log likelihood, the greatest possible one, and each class's weight.

    A regression sums its squared residuals, and the logarithms of precision weights.
    """
    y, weights, positive = rows.y, rows.weights, spec.outcome.positive
    if not spec.outcome.classes:
        y = spec.outcome.fitted_scale(y)[:, 0]
        residuals = y - scores[:, 0]
        sums = np.array([weights @ residuals**2, np.log(weights).sum() if spec.weighting.kind == "precision" else 0.0])
        return (Moments.of(residuals, weights), sums, Moments.of(y, weights)), residuals
    log_p = log_softmax(spec.outcome.logits(scores))
    fitted, is_soft = np.einsum("nk,nk->n", y, log_p), np.count_nonzero(y) > len(y)
    saturated = xlogy(y, y).sum(axis=1) if is_soft else np.zeros(len(y))
    residuals = np.sqrt(2 * np.maximum(saturated - fitted, 0))
    if positive is not None:
        residuals *= np.sign(y[:, positive] - np.exp(log_p[:, positive]))
    sums = np.array([weights @ fitted, weights @ saturated, *(weights @ y)])
    return (Moments.of(residuals, weights), sums, Moments.of(weights[:0], weights[:0])), residuals


def class_totals(rows: Rows, whole: LikelihoodSums | None) -> Floats:
    return np.asarray(rows.weights @ rows.y) if whole is None else whole[1][2:]


def likelihood_figures(
    rows: Rows, spec: Spec, estimate: Estimate, scores: Floats, whole: LikelihoodSums | None
) -> dict[str, Any]:
    """Those that count parameters are None for a penalised model, whose coefficients are not free.
    So are AIC and BIC under sampling weights, which leave no true likelihood.

    `whole` is of all the rows, where these are a sample.
    """
    sums, residuals = likelihood_sums(rows, spec, scores)
    spread, totals, y = sums if whole is None else whole
    kind, count = spec.weighting.kind, estimate.parameters
    total = float(spread.weight if spec.weighting.counts_cases else spread.count)
    # As in R's `svyglm`, sampling weights are scaled to a mean of 1.
    unit = spread.weight / total if kind == "sampling" else 1.0
    null_count = spec.options.intercept * max(len(spec.outcome.classes) - 1, 1)
    figures = (
        _classifier(spec, totals / unit)
        if spec.outcome.classes
        else _regression(spec, estimate, totals, y, total, unit)
    )
    if spec.outcome.loss == "absolute":
        figures |= _median_regression(rows, spec, residuals, total)
    # A regression's scale is a parameter too; R counts it for least squares, and not for the median.
    counted = None if count is None or kind == "sampling" else count + (spec.outcome.loss in ("squared", "squared_log"))
    summary = interpolated_quantiles(residuals, rows.weights * (total / spread.weight), [0.25, 0.5, 0.75])
    return figures | {
        "aic": None if counted is None else 2 * counted - 2 * figures["log_likelihood"],
        "bic": None if counted is None else np.log(total) * counted - 2 * figures["log_likelihood"],
        "df_residual": None if count is None else total - count,
        "df_null": total - null_count,
        "deviance_residual_quantiles": dict(
            zip(
                ("min", "q1", "median", "q3", "max"),
                (spread.low, *summary, spread.high),
                strict=True,
            )
        ),
    }


def _classifier(spec: Spec, sums: Floats) -> dict[str, Any]:
    (fitted, saturated), totals = sums[:2], sums[2:]
    rates = totals / totals.sum() if spec.options.intercept else np.full(len(totals), 1 / len(totals))
    return {
        "log_likelihood": fitted,
        "deviance": 2 * (saturated - fitted),
        "null_deviance": 2 * (saturated - totals @ np.log(rates)),
    }


def _regression(spec: Spec, estimate: Estimate, sums: Floats, y: Moments, total: float, unit: float) -> dict[str, Any]:
    """Of `total` observations, with the weights divided by `unit`. As in R, with no intercept R² is measured from 0."""
    intercept, count = spec.options.intercept, estimate.parameters
    squared = estimate.extras.get("deviance", sums[0]) / unit
    null = (y.squares * (y.low < y.high) if intercept else y.squares + y.weight * y.mean**2) / unit
    df = total - (count or 0)
    with np.errstate(divide="ignore"):
        figures: dict[str, Any] = {
            "residual_sd": np.sqrt(squared / df) if df > 0 else np.nan,
            "r_squared": 1 - ratio(squared, null),
            "log_likelihood": (sums[1] - total * (1 + np.log(2 * np.pi * squared / total))) / 2,
            "deviance": squared,
            "null_deviance": null,
        }
    if count is not None and count > intercept and df > 0 and spec.outcome.loss != "absolute":
        figures["adjusted_r_squared"] = 1 - ratio(squared / df, null / (total - intercept))
        slopes = count - intercept
        f = ratio(max(null - squared, 0) / slopes, squared / df)
        if estimate.spread is not None and estimate.spread.robust_df is not None:
            f, df = _wald_f(estimate.scorer.coefficients[0, intercept:], estimate.spread)
        if df > 0:
            figures |= {"f_statistic": f, "f_df": [slopes, df], "f_p_value": fdtrc(slopes, df, f)}
    return figures


def _wald_f(slopes: Floats, spread: Covariance) -> tuple[float, float]:
    """Hotelling's F that all the slopes are 0, from a robust covariance, with its second degrees of freedom."""
    assert spread.robust_df is not None
    root = spread.root[-len(slopes) :]
    sizes = np.maximum(np.abs(root).max(axis=1), 1e-300)
    whitened = np.linalg.lstsq(root / sizes[:, None], slopes / sizes)[0]
    df = spread.robust_df - len(slopes) + 1
    return float(whitened @ whitened / len(slopes) * df / spread.robust_df), df


def _median_regression(rows: Rows, spec: Spec, residuals: Floats, total: float) -> dict[str, Any]:
    """The likelihood is Laplace's."""
    y, weights = rows.y[:, 0], rows.weights * (total / rows.weights.sum())
    deviance = weights @ np.abs(residuals)
    with np.errstate(divide="ignore"):
        return {
            "log_likelihood": -total * (1 + np.log(2 * deviance / total)),
            "deviance": deviance,
            "null_deviance": weights @ np.abs(y - spec.options.intercept * quantiles(y, weights, 0.5)),
        }
