"""The risk by a horizon, from censored times: Kaplan–Meier's estimate, its variance, and weights that allow for it.

A row's true value is (2,): its time in the first column if it was censored, and in the second if it ended in an event.
At one time, events come before censorings. So a row that is censored at the horizon is known to have had no event.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.statistics import effective_count, quantiles

_SURVIVORS_A_STRATUM = 100
"""With fewer, the weights that make up for censored rows add more noise than a further stratum removes bias."""
_MOST_STRATA = 20
_UNSEEN_EVENT = 0.25
"""With one row left, this gives the risk a standard deviation of half the survival, the most that it could have."""
_MOST_IMPUTED = 0.05
"""The last event takes Kaplan–Meier's risk to 1. That is luck if it stands for more censored rows than this."""


class KaplanMeier(NamedTuple):
    """For each row, the figures of its group."""

    risk: Floats
    inflation: Floats
    """Greenwood's variance of the risk, over the binomial one that it would have with no censoring."""
    factors: Floats
    """The inverse of the chance that this row's outcome is known, and 0 where it is not."""


@dataclass(frozen=True)
class FollowUp:
    """All the rows of a study, with their predicted probabilities (n, 2) of no event and of one by the horizon."""

    horizon: float
    probabilities: Floats
    log_probabilities: Floats
    y: Floats
    weights: Floats
    draws: Floats

    @property
    def times(self) -> Floats:
        return np.asarray(self.y[:, 0] + self.y[:, 1])

    @property
    def events(self) -> Mask:
        """Which rows were seen to have an event by the horizon."""
        return np.asarray((self.y[:, 1] > 0) & (self.y[:, 1] <= self.horizon))

    @property
    def survivors(self) -> Mask:
        """Which rows were seen to reach the horizon with none."""
        return (self.times >= self.horizon) & ~self.events

    @property
    def shortfall(self) -> str | None:
        """Why the risk by the horizon is unknown, if it is: the follow-up ends before it, and before the events do."""
        last = self.times.max()
        if last >= self.horizon:
            return None
        if self.y[:, 0].max() < last:
            left = 1 - replace(self, horizon=np.nextafter(last, 0)).kaplan_meier().risk[0]
            if left - np.average(self.times == last, weights=self.weights) <= _MOST_IMPUTED:
                return None
        return f"no row was followed for longer than {last:g}, which is short of the horizon of {self.horizon:g}"

    def kaplan_meier(self, groups: Integers | None = None) -> KaplanMeier:
        """Estimate the risk by the horizon within each group of rows, or in all."""
        groups = np.zeros(len(self.y), dtype=int) if groups is None else groups
        times, events = np.minimum(self.times, self.horizon), self.events
        # The bits of a positive float sort as it does, and the last puts a time's events before its censored rows.
        order = np.argsort(times.view(np.uint64) << np.uint64(1) | ~events)
        order = order[np.argsort(groups[order].astype(np.min_scalar_type(groups.max())), kind="stable")]
        estimate = KaplanMeier(*np.empty((3, len(order))))
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            figures = _product_limit(times[rows], events[rows], self.weights[rows], self.draws[rows], self.horizon)
            for column, figure in zip(estimate, figures, strict=True):
                column[rows] = figure
        return estimate

    def censoring_factors(self) -> Floats:
        """Weigh each row by the inverse of the chance that its outcome is known, and by 0 where it is not.

        That chance is estimated within strata of the predicted risk, since those at risk may be lost sooner.
        """
        risks, survivors = self.probabilities[:, 1], self.survivors
        weights = self.weights[survivors]
        count = int(effective_count(weights, self.draws[survivors]) / _SURVIVORS_A_STRATUM) if len(weights) else 0
        if count < 2:
            return self.kaplan_meier().factors
        count = min(count, _MOST_STRATA)
        edges = quantiles(risks[survivors], weights, np.arange(1, count) / count)
        edges = edges[edges < risks[survivors].max()]  # Every stratum needs survivors.
        return self.kaplan_meier(np.searchsorted(edges, risks)).factors


def _product_limit(
    times: Floats, events: Mask, weights: Floats, draws: Floats, horizon: float
) -> tuple[float, float, Floats]:
    """Work out `KaplanMeier` for one group, whose rows are in order of time. Tied events are taken one by one."""
    at_risk = np.cumsum(weights[::-1])[::-1]
    left = np.append(at_risk[1:], 0.0)
    after = np.cumprod(np.where(events, left / at_risk, 1.0))
    before = np.append(1.0, after[:-1])
    factors = before * at_risk[0] / at_risk
    # Where no row reaches the horizon, the last to be censored stand for those that would.
    is_last = ~events & (times == times[-1])
    last = factors[is_last.argmax() if is_last.any() else -1]
    factors = np.where(is_last, last, factors * events)

    # Greenwood's variance is S²/n · Σ factor·Δ(1/S), and the binomial one has factors of 1. Part of one more event
    # at the horizon keeps their ratio honest where no event has shown how few rows are left.
    rows = effective_count(weights, draws)
    least = 0.5 / rows
    steps = np.append(1 / np.maximum(after, least) - 1 / np.maximum(before, least), 0.0)
    steps[-1] = _UNSEEN_EVENT / (rows * max(after[-1], least) ** 2)
    is_short = times[-1] < horizon and not events[-1]
    at_horizon = max(rows * after[-1], last) if is_short else last
    inflation = np.average(np.append(factors, at_horizon**2), weights=steps)
    return float(1 - after[-1]), float(np.clip(inflation, 1, max(rows, 1))), factors
