"""Linear regression: of the mean by least squares, of the mean of log(1 + y), or of the median."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Mask, ratio
from betahat_models.core.dataset import gather
from betahat_models.core.expressions import Expression, exp
from betahat_models.core.statistics import Covariance, Weighting, critical_value, interpolated_quantiles, quantiles
from betahat_models.families.family import Family, FitTotals, Scaling, ScoredRows, Targets
from betahat_models.families.losses import Curvature, Loss

_LARGEST_ERROR = 1e140
"""Its square is still a number."""


@dataclass(frozen=True)
class Squared(Loss):
    """½(y − z)²."""

    quadratic = True

    @property
    def max_curvature(self) -> float:
        return 1.0

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        residual = z - y
        return 0.5 * residual[:, 0] ** 2, residual

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        return Curvature(np.ones_like(z))


@dataclass(frozen=True)
class Absolute(Loss):
    """|y − z| with its corner rounded over a width μ: s − μ·log((μ + s)/2μ), where s² = (y − z)² + μ².

    This is the log-barrier form of the linear programme, on which Newton's method is reliable. Its
    minimiser's mean absolute error is within μ of the least.
    """

    has_corner = True

    width: float = 1.0

    @property
    def max_curvature(self) -> float:
        return 0.5 / self.width

    def evaluate(self, z: Floats, y: Floats) -> tuple[Floats, Floats]:
        s = np.hypot(z - y, self.width)
        loss = s - self.width * np.log((self.width + s) / (2 * self.width))
        return loss[:, 0], (z - y) / (self.width + s)

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        s = np.hypot(z - y, self.width)
        return Curvature(self.width / (s * (self.width + s)))

    def rounded(self, width: float) -> Loss:
        return Absolute(width)


@dataclass(frozen=True)
class Linear(Family):
    name = "linear"
    loss_name = "squared"
    link_name = "identity"
    kind = "quantity"
    title = "Linear regression"
    error_name = "squared error"
    mean_advice = "refit on such rows with loss=squared, which alone aims at the mean"
    has_scale = True
    is_additive = True

    @property
    def loss(self) -> Loss:
        return Squared()

    @property
    def extra_parameters(self) -> int:
        return 1

    def scaling(self, targets: Targets, intercept: bool, moments: tuple[float, float] | None) -> Scaling:
        centre, deviation = moments if moments is not None and intercept else _moments(targets, intercept)
        scale = _usable_scale(centre, deviation)
        return Scaling(self.loss, centre, scale, scale**2, moves_targets=True)

    def errors(self, y: Floats, scores: Floats, positive: int | None) -> Floats:
        return np.asarray(np.minimum(np.abs(self.residuals(y, scores)), _LARGEST_ERROR) ** 2)

    def likelihood_sums(self, rows: ScoredRows) -> tuple[Floats, Floats]:
        """The sums are of the squared residuals, and of the logarithms of precision weights."""
        residuals = self.residuals(rows.y, rows.scores)[:, 0]
        log_weights = np.log(rows.weights).sum() if rows.weighting.kind == "precision" else 0.0
        return residuals, np.array([rows.weights @ residuals**2, log_weights])

    def likelihood_figures(self, totals: FitTotals) -> dict[str, Any]:
        figures = _normal_figures(totals)
        return figures | _explained(totals, figures["deviance"], figures["null_deviance"])

    def score_name(self, target: str) -> str:
        return target

    def link(self, values: Floats) -> Floats:
        return values

    def mean(self, scores: Floats) -> Floats:
        return scores

    def expression(self, scores: Expression, positive: int | None, class_count: int) -> Expression:
        return scores

    def targets(self, y: Floats, positive: int | None) -> Floats:
        return self.link(y)


@dataclass(frozen=True)
class LogLinear(Linear):
    loss_name = "squared_log"
    error_name = "squared log error"
    bounds = (-1.0, np.inf)
    out_of_bounds = "is not above -1, as loss=squared_log needs"
    averages_links = True

    def is_impossible(self, y: Floats) -> Mask:
        return y <= -1

    def metrics(self, mean_error: float) -> dict[str, float]:
        return {"rmsle": np.sqrt(mean_error)}

    def score_name(self, target: str) -> str:
        return f"log(1 + {target})"

    def link(self, values: Floats) -> Floats:
        return np.log1p(values)

    def mean(self, scores: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.expm1(scores)

    def expression(self, scores: Expression, positive: int | None, class_count: int) -> Expression:
        return exp(scores) - 1.0


@dataclass(frozen=True)
class Median(Linear):
    loss_name = "absolute"
    error_name = "absolute error"

    @property
    def loss(self) -> Loss:
        return Absolute()

    @property
    def extra_parameters(self) -> int:
        """R does not count the scale of a median regression."""
        return 0

    def refusal(self, options: Mapping[str, Any]) -> str | None:
        if (reason := super().refusal(options)) is not None or options["hidden_units"]:
            return reason
        if options["solver"] not in ("auto", "newton", "coordinate_descent"):
            return f"solver={options['solver']} stalls at the corner of the absolute loss; use newton"
        if options["covariance"] == "hc3":
            return "covariance=hc3 needs a smooth loss, and absolute has a corner"
        return None

    def scaling(self, targets: Targets, intercept: bool, moments: tuple[float, float] | None) -> Scaling:
        """This loss is chosen for its indifference to outliers, so its scale must ignore them too."""
        y, weights = gather(targets, lambda rows: np.column_stack([rows.y, rows.weights])[rows.weights > 0]).T
        centre = float(quantiles(y, weights, 0.5)) if intercept else 0.0
        deviation = float(quantiles(np.abs(y - centre), weights, 0.5)) or _moments(targets, intercept)[1]
        scale = _usable_scale(centre, deviation)
        return Scaling(self.loss, centre, scale, scale, moves_targets=True)

    def errors(self, y: Floats, scores: Floats, positive: int | None) -> Floats:
        return np.asarray(np.minimum(np.abs(y - scores), _LARGEST_ERROR))

    def default_covariance(self, weighting: Weighting) -> Literal["model", "hc0"]:
        """The density of the residuals at the median says nothing of how a weight bears on precision."""
        return "model" if weighting.counts_cases else "hc0"

    def error_scale(self, rows: ScoredRows, observations: float) -> float | None:
        """1/(2·f), where f is the density of the residuals at 0.

        The density is a kernel estimate (Epanechnikov), with Hall and Sheather's bandwidth.
        """
        y = rows.y[:, 0]
        residuals = y - rows.scores[:, 0]
        weights = rows.weights * (observations / rows.weights.sum())
        half = min((1.5 / (2 * np.pi) * critical_value(0.95, None) ** 2 / observations) ** (1 / 3), 0.49)
        deviation = np.sqrt(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
        lower, upper = interpolated_quantiles(residuals, weights, [0.25, 0.75])
        width = min(deviation, (upper - lower) / 1.34) * 2 * critical_value(2 * half, None)
        near = 0.75 * np.maximum(1 - (residuals / width) ** 2, 0) @ weights if width > 1e-9 else 0.0
        return float(0.5 * observations * width / near) if near else None

    def likelihood_figures(self, totals: FitTotals) -> dict[str, Any]:
        """The likelihood is Laplace's."""
        rows, count = totals.rows, totals.observations
        y = rows.y[:, 0]
        weights = rows.weights * (count / rows.weights.sum())
        deviance = weights @ np.abs(y - rows.scores[:, 0])
        y = y if totals.offset is None else y - totals.offset[:, 0]
        with np.errstate(divide="ignore"):
            return _normal_figures(totals) | {
                "log_likelihood": -count * (1 + np.log(2 * deviance / count)),
                "deviance": deviance,
                "null_deviance": weights @ np.abs(y - totals.intercept * quantiles(y, weights, 0.5)),
            }

    def balanced(self, residuals: Floats) -> Floats:
        """Their signs. Rows that the fit passes through have one only by rounding."""
        return np.asarray((1e3 * residuals).clip(-1, 1))


def _moments(targets: Targets, intercept: bool) -> tuple[float, float]:
    """The mean, or with no intercept 0, and the root mean square about it."""
    total, weight = targets.reduce(lambda rows: (rows.y[:, 0] @ rows.weights, rows.weights.sum()))
    centre = float(total / weight) if intercept else 0.0
    return centre, float(np.sqrt(targets.reduce(lambda rows: (rows.y[:, 0] - centre) ** 2 @ rows.weights) / weight))


def _usable_scale(centre: float, deviation: float) -> float:
    """The deviation, unless it is mere rounding."""
    return deviation if deviation > max(1e-14 * abs(centre), 1e-140) else max(abs(centre), 1.0)


def _normal_figures(totals: FitTotals) -> dict[str, Any]:
    """The figures of R's `lm`, which with no intercept measures R² from 0."""
    y, count = totals.targets, totals.observations
    squared = (totals.sums[0] if totals.exact_deviance is None else totals.exact_deviance) / totals.unit
    null = (y.squares * (y.low < y.high) if totals.intercept else y.squares + y.weight * y.mean**2) / totals.unit
    df = count - (totals.parameters or 0)
    with np.errstate(divide="ignore"):
        return {
            "residual_sd": np.sqrt(squared / df) if df > 0 else np.nan,
            "r_squared": 1 - ratio(squared, null),
            "log_likelihood": (totals.sums[1] - count * (1 + np.log(2 * np.pi * squared / count))) / 2,
            "deviance": squared,
            "null_deviance": null,
        }


def _explained(totals: FitTotals, squared: float, null: float) -> dict[str, Any]:
    """Adjusted R², and the F test that all the slopes are 0."""
    if totals.parameters is None or not totals.intercept < totals.parameters < totals.observations:
        return {}
    slopes = totals.parameters - totals.intercept
    df = totals.observations - totals.parameters
    adjusted = {"adjusted_r_squared": 1 - ratio(squared / df, null / (totals.observations - totals.intercept))}
    f = ratio(max(null - squared, 0) / slopes, squared / df)
    if totals.covariance is not None and totals.covariance.robust_df is not None:
        f, df = _wald_f(totals.coefficients[0, totals.intercept :], totals.covariance)
    if not df > 0:
        return adjusted
    return adjusted | {"f_statistic": f, "f_df": [slopes, df], "f_p_value": scipy.special.fdtrc(slopes, df, f)}


def _wald_f(slopes: Floats, covariance: Covariance) -> tuple[float, float]:
    """Hotelling's F from a robust covariance, with its second degrees of freedom."""
    assert covariance.robust_df is not None
    root = covariance.root[-len(slopes) :]
    sizes = np.maximum(np.abs(root).max(axis=1), 1e-300)
    whitened = np.linalg.lstsq(root / sizes[:, None], slopes / sizes)[0]
    df = covariance.robust_df - len(slopes) + 1
    return float(whitened @ whitened / len(slopes) * df / covariance.robust_df), df
