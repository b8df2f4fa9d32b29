"""What the families of classes share: the log loss, the multinomial likelihood, and the focal loss's factor."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from betahat_models.core.arrays import Floats
from betahat_models.families.family import Family, FitTotals, ScoredRows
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
        sizes = totals.sums[2:] / totals.unit
        rates = sizes / sizes.sum() if totals.intercept else np.full(len(sizes), 1 / len(sizes))
        return {
            "log_likelihood": fitted,
            "deviance": 2 * (saturated - fitted),
            "null_deviance": 2 * (saturated - sizes @ np.log(rates)),
        }


def focal_terms(log_p: Floats, gamma: float) -> tuple[Floats, Floats, Floats]:
    """f(t) = −(1 − eᵗ)^γ·t at t = log p, and its first two derivatives."""
    p = np.exp(log_p)
    q = np.maximum(-np.expm1(log_p), 1e-100)
    ratio = p * log_p / q
    power = q**gamma
    first = power * (gamma * ratio - 1)
    second = gamma * power * (ratio + p / q * (2 - (gamma - 1) * ratio))
    return -power * log_p, first, second
