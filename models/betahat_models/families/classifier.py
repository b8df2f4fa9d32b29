"""What the families of classes share: the log loss, the likelihood of cases or trials, and the focal loss's factor."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, ratio
from betahat_models.core.dataset import Dataset
from betahat_models.core.errors import listed
from betahat_models.families.family import OVERDISPERSED, SIGNIFICANT, Family, FitTotals, ScoredRows
from betahat_models.families.losses import log_softmax


@dataclass(frozen=True)
class Classifier(Family):
    """True values are each class's share of a row, (n, K)."""

    kind = "classes"
    loss_name = "cross_entropy"
    error_name = "log loss"
    ratio_name: ClassVar[str | None] = "odds_ratio"
    bounds = (0.0, 1.0)

    def class_refusal(self, classes: Sequence[Any]) -> str | None:
        return f"a {self.name} model needs two or more classes" if len(classes) < 2 else None

    @abstractmethod
    def logits(self, scores: Floats, positive: int | None) -> Floats: ...

    def mean(self, scores: Floats) -> Floats:
        return np.exp(log_softmax(self.logits(scores, None)))

    def errors(self, y: Floats, scores: Floats, positive: int | None) -> Floats:
        """The log loss, whatever the training loss was."""
        logs = log_softmax(self.logits(scores.reshape(-1, self.score_count(y.shape[1])), positive))
        return np.asarray(-np.einsum("nk,nmk->nm", y, logs.reshape(len(y), -1, y.shape[1])))

    def no_maximum(self, columns: str) -> str:
        return f"the classes are separated by {columns}"

    def likelihood_sums(self, rows: ScoredRows) -> tuple[Floats, Floats]:
        """The sums are the log likelihood, the greatest possible one, and each class's weight."""
        y = rows.y
        log_p = log_softmax(self.logits(rows.scores, rows.positive))
        fitted = np.einsum("nk,nk->n", y, log_p)
        is_soft = np.count_nonzero(y) > len(y)
        saturated = scipy.special.xlogy(y, y).sum(axis=1) if is_soft else np.zeros(len(y))
        residuals = np.sqrt(2 * np.maximum(saturated - fitted, 0))
        if rows.positive is not None:
            residuals *= np.sign(y[:, rows.positive] - np.exp(log_p[:, rows.positive]))
        return residuals, np.array([rows.weights @ fitted, rows.weights @ saturated, *(rows.weights @ y)])

    def likelihood_figures(self, totals: FitTotals) -> dict[str, Any]:
        fitted, saturated = totals.sums[:2] / totals.unit
        sizes = totals.sums[-totals.rows.y.shape[1] :] / totals.unit
        rates = sizes / sizes.sum() if totals.intercept else np.full(len(sizes), 1 / len(sizes))
        return {
            "log_likelihood": fitted,
            "deviance": 2 * (saturated - fitted),
            "null_deviance": 2 * (saturated - sizes @ np.log(rates)),
        }


@dataclass(frozen=True)
class TwoClasses(Classifier):
    """One score, of the positive class. A row is one case, or the share of events among some trials."""

    name = "logistic"
    ratio_name: ClassVar[str | None] = None
    takes_trials = True

    def class_refusal(self, classes: Sequence[Any]) -> str | None:
        if len(classes) == 2:
            return None
        return f"family={self.name} needs two classes, and there are {listed(classes)}; use softmax"

    def targets(self, y: Floats, positive: int | None) -> Floats:
        return y[:, positive or 0, None].copy()

    def likelihood_sums(self, rows: ScoredRows) -> tuple[Floats, Floats]:
        """Of trials, Pearson's statistic and the log binomial coefficients come before the classes' weights."""
        residuals, sums = super().likelihood_sums(rows)
        if not rows.weighting.of_trials:
            return residuals, sums
        cases = rows.weights[:, None] * rows.y
        ways = scipy.special.gammaln(rows.weights + 1).sum() - scipy.special.gammaln(cases + 1).sum()
        return residuals, np.insert(sums, 2, [self._pearson_squares(rows)[0].sum(), ways])

    def likelihood_figures(self, totals: FitTotals) -> dict[str, Any]:
        figures = super().likelihood_figures(totals)
        weighting = totals.rows.weighting
        if not weighting.of_trials or weighting.kind == "sampling":
            return figures
        pearson, ways = totals.sums[2:4]
        dispersion = ratio(pearson, max(totals.observations - (totals.parameters or 0), 0))
        return figures | {"log_likelihood": figures["log_likelihood"] + ways, "dispersion": dispersion}

    def dispersion_fault(self, rows: Dataset[ScoredRows], parameters: int) -> str | None:
        """A score test of whether the trials of a row are correlated."""
        count, pairs, excess = rows.reduce(self._dispersion_sums)
        if not pairs:
            return None
        excess += parameters  # Fitting has taken about one row's variance out of the residuals for each.
        is_large = excess > SIGNIFICANT * np.sqrt(2 * pairs) and excess > OVERDISPERSED * count
        return "the events vary more than independent trials do (see fit.dispersion)" if is_large else None

    def _dispersion_sums(self, rows: ScoredRows) -> tuple[int, float, float]:
        """Count the rows, and sum the share of their pairs of trials that are distinct, and those pairs' products."""
        if not rows.weighting.of_trials:
            return 0, 0.0, 0.0
        squares, of_each_alone = self._pearson_squares(rows)
        return len(squares), float((1 - 1 / rows.weights).sum()), float((squares - of_each_alone).sum())

    def _pearson_squares(self, rows: ScoredRows) -> tuple[Floats, Floats]:
        """Square each row's Pearson residual, and give the part of that which is its trials' own squares."""
        p = np.maximum(np.exp(log_softmax(self.logits(rows.scores, rows.positive))), 1e-100)
        variances = p[:, 0] * p[:, 1]
        return rows.weights * (rows.y[:, 0] - p[:, 0]) ** 2 / variances, (rows.y * p[:, ::-1] ** 2).sum(
            axis=1
        ) / variances


def focal_terms(log_p: Floats, gamma: float) -> tuple[Floats, Floats, Floats]:
    """f(t) = −(1 − eᵗ)^γ·t at t = log p, and its first two derivatives."""
    p = np.exp(log_p)
    q = np.maximum(-np.expm1(log_p), 1e-100)
    ratio = p * log_p / q
    power = q**gamma
    first = power * (gamma * ratio - 1)
    second = gamma * power * (ratio + p / q * (2 - (gamma - 1) * ratio))
    return -power * log_p, first, second
