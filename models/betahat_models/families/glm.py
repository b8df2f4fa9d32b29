"""What families of counts and amounts share: the log link, the deviance, and Pearson's residuals."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, ratio
from betahat_models.core.errors import DataError
from betahat_models.core.expressions import Expression, exp
from betahat_models.families.family import Family, FitTotals, Scaling, ScoredRows, Targets
from betahat_models.families.losses import Curvature, NoncanonicalLoss, Recentred

LARGEST_LOG = 200.0
"""Losses and residuals take a score as no larger, so that even a wild row's square times a weight of 0 is 0."""
_LARGEST_OFFSET = 100.0


def bounded_exp(z: Floats) -> Floats:
    return np.asarray(np.exp(z.clip(-LARGEST_LOG, LARGEST_LOG)))


@dataclass(frozen=True)
class VarianceLoss(NoncanonicalLoss):
    """Half the deviance of a family whose own link is not the log."""

    @abstractmethod
    def second_derivative(self, z: Floats, y: Floats) -> Floats: ...

    @abstractmethod
    def information(self, z: Floats) -> Floats:
        """The mean of the second derivative, which is μ² over the variance."""

    def curvature(self, z: Floats, y: Floats) -> Curvature:
        return Curvature(self.information(z) if self.is_expected else self.second_derivative(z, y))


@dataclass(frozen=True)
class LogLinkGlm(Family):
    """A generalised linear model whose mean is exp(z). Its `loss` is half the unit deviance."""

    kind = "quantity"
    error_name = "deviance"
    bounds = (0.0, np.inf)
    link_name = "log"
    ratio_name = "rate_ratio"
    has_log_link = True
    takes_exposure = True

    @abstractmethod
    def deviation(self, mean: Floats) -> Floats:
        """The standard deviation of a true value with this mean, up to the dispersion."""

    @abstractmethod
    def saturated_log_likelihood(self, y: Floats) -> Floats:
        """Of each true value, under the model whose mean is that value."""

    def scaling(self, targets: Targets, intercept: bool, moments: tuple[float, float] | None) -> Scaling:
        """A fit starts where the predictions add up to the true values, in units of the curvature there."""
        total, weight, exposure, count = targets.reduce(
            lambda rows: (rows.weights @ rows.y[:, 0], rows.weights.sum(), _exposure(rows), len(rows.y))
        )
        # A fold may have nothing but zeros, and then starts as if one row had a little.
        mean = np.array([[total / weight or 0.1 / count]])
        fault = None if total else f"the target is 0 in every row, so a {self.name} model has no finite answer"
        unit = self.loss.curvature(self.link(mean), mean).diagonal.item()
        centre = self.link(mean * weight / exposure).item() if intercept else 0.0
        return Scaling(Recentred(self.loss, centre, unit), centre, loss_scale=unit, fault=fault)

    def errors(self, y: Floats, scores: Floats, positive: int | None) -> Floats:
        halves = [self.loss.evaluate(column[:, None], y)[0] for column in scores.T]
        return np.asarray(2 * np.maximum(np.column_stack(halves), 0))

    def likelihood_sums(self, rows: ScoredRows) -> tuple[Floats, Floats]:
        """The sums are the deviance, that of scores of 0, Pearson's statistic and the saturated log likelihood."""
        deviances = self.errors(rows.y, np.hstack([rows.scores, np.zeros_like(rows.scores)]), None)
        pearson = self.pearson(rows.y, rows.scores)
        sums = rows.weights @ np.hstack([deviances, pearson**2, self.saturated_log_likelihood(rows.y)])
        return np.copysign(np.sqrt(deviances[:, 0]), pearson[:, 0]), sums

    def likelihood_figures(self, totals: FitTotals) -> dict[str, Any]:
        deviance, null, pearson, saturated = totals.sums / totals.unit
        if totals.intercept:  # Any constant's deviance is the mean's, plus that of the mean itself from the constant.
            apart = self.errors(np.array([[totals.targets.mean]]), np.zeros((1, 1)), None).item()
            null = max(null - apart * totals.targets.weight / totals.unit, 0.0)
        return {
            "log_likelihood": saturated - deviance / 2,
            "deviance": deviance,
            "null_deviance": null,
            "dispersion": ratio(pearson, max(totals.observations - (totals.parameters or 0), 0)),
        }

    def no_maximum(self, columns: str) -> str:
        return f"the {'counts' if self.counts else 'amounts'} are all 0 in some rows that are set apart by {columns}"

    def metrics(self, mean_error: float) -> dict[str, float]:
        return {"deviance": mean_error}

    def score_name(self, target: str) -> str:
        return f"log(mean {target})"

    def link(self, values: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(values)

    def mean(self, scores: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(scores)

    def expression(self, scores: Expression, positive: int | None, class_count: int) -> Expression:
        return exp(scores)

    def pearson(self, y: Floats, scores: Floats) -> Floats:
        mean = bounded_exp(scores)
        return np.asarray((y - mean) / self.deviation(mean))

    def residuals(self, y: Floats, scores: Floats) -> Floats:
        return self.pearson(y, scores)

    def interval(self, scores: Floats, margin: Floats) -> Floats:
        deviation = self.deviation(bounded_exp(scores))
        with np.errstate(invalid="ignore"):
            return np.asarray((self.mean(scores) + margin * deviation * np.array([-1, 1])).clip(*self.bounds))


def _exposure(rows: ScoredRows) -> float:
    """Σ w·exp(offset)."""
    used = rows.weights > 0
    if not used.any():
        return 0.0
    scores = rows.scores[used, 0]
    if abs(farthest := scores[np.abs(scores).argmax()]) > _LARGEST_OFFSET:
        detail = f"an offset of {farthest:g} multiplies the mean by exp({farthest:g})"
        raise DataError("invalid_value", f"{detail}; give its logarithm, or name the column as exposure")
    return float(rows.weights[used] @ np.exp(scores))
