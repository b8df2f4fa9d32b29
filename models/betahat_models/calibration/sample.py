"""Predicted probabilities beside what happened."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from betahat_models.calibration.censoring import FollowUp
from betahat_models.core.arrays import Floats, Integers, Mask, likeliest
from betahat_models.core.statistics import Weighting, effective_count
from betahat_models.families.losses import log_softmax
from betahat_models.tables import Cell

_CLEAR_GAIN = 10
"""With two classes, a χ² of 11, which chance gives once in a thousand."""


@dataclass(frozen=True)
class Totals:
    """The figures of many rows of three or more classes."""

    events: "Sample"
    """Pooled, as two classes: whether the event happened that the calibration is about."""
    brier: float
    confusion: Floats


@dataclass(frozen=True)
class Sample:
    """Predicted probabilities, their logarithms and the true shares `y`, each (n, K), with weights above 0."""

    classes: tuple[Cell, ...]
    positive: int | None
    probabilities: Floats
    log_probabilities: Floats
    y: Floats
    weights: Floats
    draws: Floats
    """How many independent outcomes each row stands for."""
    class_weights: Floats | None = None
    """(K,): the part of each weight that comes of the row's class, once it has been `reweighted`."""
    whole_rows: int | None = None
    """How many rows of a table these stand for, where folds have cut some up, or cells have pooled them."""
    totals: Totals | None = None
    """Of all the rows, where these are drawn from more. A change to the sample drops them."""
    whole_log_loss: float | None = None
    """Of all the rows that are drawn from or pooled. A change drops this too."""
    hidden_error: float = 0.0
    """The part of the Brier score that lies within cells. It is next to nothing, unless the targets are soft."""
    follow_up: FollowUp | None = None
    """All the rows, where these are the ones that were not censored before a horizon. A change drops this too."""
    is_ordered: bool = False
    """Whether the classes are grades."""
    origins: Integers | None = None
    """A number for each row, which goes with it wherever it is taken."""

    @staticmethod
    def of(
        classes: tuple[Cell, ...],
        positive: int | None,
        logits: Floats,
        y: Floats,
        weights: Floats,
        weighting: Weighting,
    ) -> "Sample":
        logs = log_softmax(logits)
        return Sample(classes, positive, np.exp(logs), logs, y, weights, weighting.draws(weights))

    def with_design_effect(self, effect: float) -> "Sample":
        """The same rows, worth that many times fewer independent ones."""
        if effect == 1:
            return self
        totals = self.totals and replace(self.totals, events=self.totals.events.with_design_effect(effect))
        follow_up = self.follow_up and replace(self.follow_up, draws=self.follow_up.draws / effect)
        return replace(self, draws=self.draws / effect, totals=totals, follow_up=follow_up)

    def with_logits(self, logits: Floats) -> "Sample":
        logs = log_softmax(logits)
        return self._changed(probabilities=np.exp(logs), log_probabilities=logs)

    def _changed(self, **changes: Any) -> "Sample":
        return replace(self, totals=None, whole_log_loss=None, follow_up=None, **changes)

    def take(self, rows: Integers | Mask) -> "Sample":
        p, logs, y, weights, draws = (
            array[rows] for array in (self.probabilities, self.log_probabilities, self.y, self.weights, self.draws)
        )
        origins = None if self.origins is None else self.origins[rows]
        taken = Sample(self.classes, self.positive, p, logs, y, weights, draws, self.class_weights)
        return replace(taken, is_ordered=self.is_ordered, origins=origins)

    def in_pieces(self, pieces: tuple[Integers, Floats] | None) -> "Sample":
        if pieces is None:
            return self
        return replace(self.take(pieces[0]), weights=pieces[1], draws=pieces[1], whole_rows=self.row_count)

    def at_most(self, grade: int) -> "Sample":
        """The same rows as two classes: above this grade, and at most this grade."""

        def sides(values: Floats, join: np.ufunc) -> Floats:
            return np.column_stack([join.reduce(side, axis=1) for side in np.hsplit(values, [grade + 1])[::-1]])

        p, y = (np.minimum(sides(values, np.add), 1.0) for values in (self.probabilities, self.y))
        return Sample((False, True), 1, p, sides(self.log_probabilities, np.logaddexp), y, self.weights, self.draws)

    @property
    def row_count(self) -> int:
        return (self.whole_rows or len(self.y)) if self.totals is None else self.totals.events.row_count

    def reweighted(self, prevalence: Floats) -> "Sample":
        """The same rows, standing for a population with these shares of the classes."""
        rates = self.base_rates
        factors = np.divide(prevalence, rates, out=np.ones_like(rates), where=rates > 0)
        shares = self.y * factors
        totals = shares.sum(axis=1)
        return self._changed(y=shares / totals[:, None], weights=self.weights * totals, class_weights=factors)

    def chances(self) -> tuple[Floats, Floats]:
        """Each draw's chance of each class (n, K) if the probabilities are true, and its stake, which broadcasts to it.

        The stake is how much that class moves the weighted sum of outcome − probability.
        Where rows were sampled by class, one would have had another weight with another label.
        """
        p, factors = self.probabilities, self._class_factors
        draw_weights = (self.weights / self.draws)[:, None]
        if factors is None:
            return p, draw_weights
        scale = 1 / (p @ (1 / factors))[:, None]
        chance, scaled = np.minimum(scale * p / factors, 1.0), p * factors
        variance = scale * (scaled * (1 - p) ** 2 + p**2 * (scaled.sum(axis=1, keepdims=True) - scaled))
        doubt = chance * (1 - chance)
        stake = np.sqrt(np.divide(variance, doubt, out=np.zeros_like(p), where=doubt > 1e-200))
        return chance, stake * draw_weights * (self.y @ (1 / factors))[:, None]

    @cached_property
    def _class_factors(self) -> Floats | None:
        """The part of a draw's weight that comes of its class: as it was reweighted, and as the weights show."""
        known = np.ones(len(self.classes)) if self.class_weights is None else self.class_weights
        draw_weights = self.weights / self.draws
        logs = np.log(draw_weights if self.class_weights is None else draw_weights * (self.y @ (1 / known)))
        effects = None if np.ptp(logs) < 1e-9 else self._class_effects(logs)
        return self.class_weights if effects is None else known * np.exp(effects)

    def _class_effects(self, values: Floats) -> Floats | None:
        """Each class's effect on some values, at a given probability. None unless the effects are beyond chance."""
        count, shares = len(self.classes), self.draws / self.draws.sum()
        terms, centred = np.hstack([self.y, self.probabilities]), values - shares @ values
        gram, pull = (terms.T * shares) @ terms, (shares * centred) @ terms
        both, alone = (
            np.linalg.lstsq(gram[kept, kept], pull[kept], 1e-10)[0] for kept in (slice(None), slice(count, None))
        )
        unexplained = shares @ centred**2 - pull @ both
        gain = (pull @ both - pull[count:] @ alone) * (self.draws.sum() - 2 * count)
        if gain <= max(unexplained, 1e-12) * (count - 1 + _CLEAR_GAIN * np.sqrt(count - 1)):
            return None
        return np.asarray(np.clip(both[:count] - both[:count].mean(), -np.ptp(values), np.ptp(values)))

    @property
    def base_rates(self) -> Floats:
        return np.asarray(self.weights @ self.y / self.weights.sum())

    @cached_property
    def variance_weights(self) -> Floats:
        """What each row's variance is multiplied by in that of a weighted sum."""
        return np.asarray(self.weights**2 / self.draws)

    @cached_property
    def effective_rows(self) -> float:
        return effective_count(self.weights, self.draws)

    @cached_property
    def labels(self) -> Integers:
        """The likeliest true class of each row."""
        return likeliest(self.y)

    @cached_property
    def log_odds(self) -> Floats:
        return against_rest(self.log_probabilities, self.probabilities)

    def log_losses(self) -> Floats:
        logs = self.log_probabilities
        logs = logs if np.isfinite(logs.min(initial=0)) else np.where(self.y > 0, logs, 0)
        return np.asarray(-np.einsum("nk,nk->n", self.y, logs))

    def log_loss(self) -> float:
        if self.whole_log_loss is not None:
            return self.whole_log_loss
        return float(np.average(self.log_losses(), weights=self.weights))

    def brier(self) -> float:
        """The Brier score, summed over the classes. Of two it is that of either one, as is usual."""
        if self.totals is not None:
            return self.totals.brier
        total = self.weights @ (self.probabilities - self.y) ** 2 / self.weights.sum()
        return float(total.mean() + self.hidden_error if len(total) == 2 else total.sum())


def against_rest(logs: Floats, probabilities: Floats) -> Floats:
    """The log odds (n, K) of each class against the rest, which stay finite where a probability has rounded to 1."""
    if logs.shape[1] == 2:
        return logs - logs[:, ::-1]
    # 1 − p has no digits left where p is near 1, so for the likeliest class the others are added up.
    top = np.arange(logs.shape[1]) == logs.argmax(axis=1)[:, None]
    rest = np.where(top, -np.inf, logs)
    second = np.maximum(rest.max(axis=1, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        others = second + np.log(np.exp(rest - second).sum(axis=1, keepdims=True))
    return logs - np.where(top, others, np.log1p(-np.minimum(probabilities, 0.5)))
