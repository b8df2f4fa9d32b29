"""The figures that R prints under a coefficient table: deviance, information criteria, R² and F."""

from typing import Any

import numpy as np
from scipy.special import fdtrc, xlogy

from betahat_models.arrays import Floats
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.features.training import Rows
from betahat_models.metrics import ratio
from betahat_models.objective.families import log_softmax
from betahat_models.weighted import interpolated_quantiles, quantiles


def likelihood_figures(rows: Rows, spec: Spec, estimate: Estimate, scores: Floats) -> dict[str, Any]:
    """Those that count parameters are None for a penalised model, whose coefficients are not free."""
    total, count = float(rows.weights.sum()), estimate.parameters
    null_count = spec.options.intercept * max(len(spec.outcome.classes) - 1, 1)
    if spec.outcome.classes:
        figures, residuals = _classifier(rows, spec, scores)
    else:
        figures, residuals = _regression(rows, spec, estimate, scores)
    # A regression's scale is a parameter too; R counts it for least squares, and not for the median.
    counted = None if count is None else count + (spec.outcome.loss in ("squared", "squared_log"))
    summary = interpolated_quantiles(residuals, rows.weights, [0.25, 0.5, 0.75])
    return figures | {
        "aic": None if counted is None else 2 * counted - 2 * figures["log_likelihood"],
        "bic": None if counted is None else np.log(total) * counted - 2 * figures["log_likelihood"],
        "df_residual": None if count is None else total - count,
        "df_null": total - null_count,
        "deviance_residual_quantiles": dict(
            zip(
                ("min", "q1", "median", "q3", "max"),
                (residuals.min(), *summary, residuals.max()),
                strict=True,
            )
        ),
    }


def _classifier(rows: Rows, spec: Spec, scores: Floats) -> tuple[dict[str, Any], Floats]:
    y, weights, positive = rows.y, rows.weights, spec.outcome.positive
    log_p = log_softmax(spec.outcome.logits(scores))
    fitted, saturated = (y * log_p).sum(axis=1), xlogy(y, y).sum(axis=1)
    rates = weights @ y / weights.sum() if spec.options.intercept else np.full(y.shape[1], 1 / y.shape[1])
    residuals = np.sqrt(2 * np.maximum(saturated - fitted, 0))
    if positive is not None:
        residuals *= np.sign(y[:, positive] - np.exp(log_p[:, positive]))
    return {
        "log_likelihood": weights @ fitted,
        "deviance": 2 * weights @ (saturated - fitted),
        "null_deviance": 2 * weights @ (saturated - y @ np.log(rates)),
    }, residuals


def _regression(rows: Rows, spec: Spec, estimate: Estimate, scores: Floats) -> tuple[dict[str, Any], Floats]:
    """As in R, R² is measured from 0 where there is no intercept."""
    y, weights, intercept = spec.outcome.fitted_scale(rows.y)[:, 0], rows.weights, spec.options.intercept
    residuals, total, count = y - scores[:, 0], weights.sum(), estimate.parameters
    squared = estimate.extras.get("deviance", weights @ residuals**2)
    varies = not intercept or y.min() < y.max()
    null = weights @ (y - intercept * np.average(y, weights=weights)) ** 2 * varies
    df = total - (count or 0)
    figures: dict[str, Any] = {
        "residual_sd": np.sqrt(squared / df) if df > 0 else np.nan,
        "r_squared": 1 - ratio(squared, null),
    }
    with np.errstate(divide="ignore"):
        if spec.outcome.loss == "absolute":  # The likelihood is Laplace's.
            deviance = weights @ np.abs(residuals)
            null = weights @ np.abs(y - intercept * quantiles(y, weights, 0.5))
            log_likelihood = -total * (1 + np.log(2 * deviance / total))
            return figures | {
                "log_likelihood": log_likelihood,
                "deviance": deviance,
                "null_deviance": null,
            }, residuals
        log_likelihood = -total / 2 * (1 + np.log(2 * np.pi * squared / total))
    figures |= {"log_likelihood": log_likelihood, "deviance": squared, "null_deviance": null}
    if count is not None and count > intercept and df > 0:
        f = ratio(max(null - squared, 0) / (count - intercept), squared / df)
        figures |= {
            "adjusted_r_squared": 1 - ratio(squared / df, null / (total - intercept)),
            "f_statistic": f,
            "f_df": [count - intercept, df],
            "f_p_value": fdtrc(count - intercept, df, f),
        }
    return figures, residuals
