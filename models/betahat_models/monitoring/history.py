"""Recorded predictions in order of time, and the stretches of them that are looked at."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np

from betahat_models.calibration.sample import Sample
from betahat_models.calibration.seen import Exceedance, as_seen, overdispersion
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.statistics import Weighting
from betahat_models.evaluation.metrics import coverage_levels
from betahat_models.model.events import log_hazards
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.records import MOST_TRIALS, from_logits, has_t_intervals, to_logits, to_true_values
from betahat_models.options import AdjustOptions

_SHORTEST_STRETCH = 250
_MOST_POOLS = 8_192


def shown_time(milliseconds: int) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=int(milliseconds))
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds").replace("+00:00", "Z")


@dataclass(frozen=True)
class Tallies:
    """Runs of predictions, oldest first. None crosses the start of an hour."""

    times: Integers
    """Of each run's first prediction, in milliseconds since 1970."""
    prediction_counts: Integers
    outcome_counts: Integers
    cells: Integers
    """(runs, cells): how many of the run's rows fell in each of the baseline's cells."""


@dataclass(frozen=True)
class History:
    """Predictions, oldest first, as `records` keeps them. The rules and the figures take only the `labelled` ones."""

    times: Integers
    scores: Floats
    outcomes: Floats
    """NaN where none has come."""
    sent_weights: Floats | None = None
    """The outcomes' sampling weights, or NaN for one that was sent without."""

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: slice | Integers) -> "History":
        weights = None if self.sent_weights is None else self.sent_weights[rows]
        return History(self.times[rows], self.scores[rows], self.outcomes[rows], weights)

    @property
    def labelled(self) -> "History":
        known = ~np.isnan(self.outcomes)
        return self if known.all() else self.take(np.flatnonzero(known))

    def with_default(self, outcome: float) -> "History":
        """Give every row that has no outcome this one. None then stands for others, so the weights go."""
        return History(self.times, self.scores, np.where(np.isnan(self.outcomes), outcome, self.outcomes))

    def filled_from(self, other: "History") -> "History":
        """Give the rows that have no outcome the one that they have in another history, with its weight."""
        lacking = np.isnan(self.outcomes)
        own, theirs = (np.nan if each.sent_weights is None else each.sent_weights for each in (self, other))
        weights = np.where(lacking, theirs, own)
        outcomes = np.where(lacking, other.outcomes, self.outcomes)
        return History(self.times, self.scores, outcomes, None if np.isnan(weights).all() else weights)

    @property
    def is_weighted(self) -> bool:
        return self.sent_weights is not None and not np.isnan(self.sent_weights).any()

    @cached_property
    def weights(self) -> Floats:
        """The outcomes' weights at a mean of 1, so that nothing depends on the scale in which they were sent."""
        if self.sent_weights is None or not len(self):
            return np.ones(len(self))
        weights = np.nan_to_num(self.sent_weights, nan=1.0)
        weights /= weights.max()
        return np.asarray(weights / weights.mean())

    @property
    def weighting(self) -> Weighting:
        return Weighting(None if self.sent_weights is None else "sampling")

    def weighting_of(self, state: ModelState) -> Weighting:
        """Give the kind of a classifier's weights, once they are multiplied by any trials."""
        return self.weighting.with_trials() if self.has_trials(state) else self.weighting

    def has_trials(self, state: ModelState) -> bool:
        return state.outcome.family.takes_trials and bool(np.any(self.outcomes >= MOST_TRIALS))

    @property
    def effective_count(self) -> float:
        """How many outcomes of equal weight these are worth."""
        return len(self) ** 2 / max(float(self.weights @ self.weights), 1.0)

    def since(self, start: int) -> "History":
        return self.take(slice(np.searchsorted(self.times, start), None))

    def between(self, start: int, end: int) -> "History":
        return self.take(slice(*np.searchsorted(self.times, [start, end])))

    def stretches(self) -> list["History"]:
        return [self.take(slice(start, None)) for start in stretch_starts(self.times, None)]

    def thinned(self, most: int) -> "History":
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False, shuffle=False)))

    @cached_property
    def can_pool(self) -> bool:
        """Whether a classifier has two classes, and no outcome is a share."""
        return self.scores.shape[1] == 1 and bool(np.all((self.outcomes == 0) | (self.outcomes == 1)))

    def sample(self, state: ModelState, options: AdjustOptions, most: int) -> Sample:
        """A classifier's rows as served. Past `most`, those of nearly one score are pooled, or else some are drawn.

        Their true values are as `Outcome.read` gives them, so trials are still grouped and times censored.
        """
        is_pooled = len(self) > most and self.can_pool and not state.outcome.family.is_censored
        rows = self if is_pooled else self.thinned(most)
        if is_pooled:
            pools = min(most // 2, _MOST_POOLS)
            log_odds, outcomes, weights, draws = pooled(self.scores[:, 0], self.outcomes, self.weights, pools)
            scores = log_odds[:, None]
        else:
            scores, outcomes, weights, draws = rows.scores, rows.outcomes, rows.weights, np.ones(len(rows))
        outcome = state.outcome
        logits = state.served(to_logits(scores), options)
        y, trials = to_true_values(state, outcomes)
        sample = Sample.of(outcome.classes, outcome.positive, logits, y, weights * trials, self.weighting)
        if state.scorer is None:  # A 0.3 that was sent must come back from its logarithm into the same bin.
            sample = replace(sample, probabilities=sample.probabilities.round(14))
        return replace(sample, draws=draws * trials, whole_rows=len(rows))

    def seen(self, state: ModelState, options: AdjustOptions, most: int) -> Sample:
        """Give the same `sample` as the separate cases that were seen, which is what metrics and calibration take."""
        rows = self.sample(state, options, most)
        weighting = self.weighting_of(state)
        if weighting.of_trials:
            rows = replace(rows, draws=weighting.draws(rows.weights) / overdispersion(weighting, rows))
        return as_seen(state.outcome, weighting, rows)

    def as_asked(self, state: ModelState, asked: ModelState) -> "History":
        """Give what the model that is `asked` about another horizon, or about a count's tail, would have kept."""
        if asked is state:
            return self
        if not isinstance(asked.outcome, Exceedance):
            return replace(self, scores=from_logits(asked.outcome.logits(log_hazards(to_logits(self.scores)))))
        outcomes = np.where(np.isnan(self.outcomes), np.nan, self.outcomes > asked.outcome.above)
        return replace(self, scores=from_logits(asked.outcome.logits(self.scores[:, :1])), outcomes=outcomes)

    def levels(self, state: ModelState) -> Floats:
        """For each row of a regression, the coverage above which its interval held the outcome."""
        std_errors = self.scores[:, 1] if has_t_intervals(state) else None
        return coverage_levels(state, self.outcomes, self.scores[:, 0], std_errors)


NO_HISTORY = History(np.empty(0, dtype=np.int64), np.empty((0, 1)), np.empty(0))


@dataclass(frozen=True)
class Recorded:
    """What is stored for one version, in some span of time. Of very many rows, only the newest are at hand."""

    prediction_count: int
    outcome_count: int
    tallies: Tallies
    history: History
    """From the first that has an outcome to the last."""
    latest: History | None = None
    """With an outcome or without, where `history` is not all of them."""


def stretch_starts(times: Integers, sizes: Integers | None) -> list[int]:
    """Where the newest 250, 500, 1,000, ... rows start, and lastly 0. Each entry is one row, or has `sizes` rows.

    A stretch is cut short rather than split a request, whose rows share a time and may be sorted by anything.
    """
    if not len(times):
        return []
    cuts = np.flatnonzero(times[1:] != times[:-1]) + 1
    total = len(times) if sizes is None else int(sizes.sum())
    before = cuts if sizes is None else np.cumsum(sizes)[cuts - 1]
    wanted = _SHORTEST_STRETCH * 2 ** np.arange(40)
    indices = np.unique(np.searchsorted(before, total - wanted[wanted < total]))
    return [*cuts[indices[indices < len(cuts)]][::-1].tolist(), 0]


def pooled(x: Floats, y: Floats, weights: Floats, pools: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Pool rows in narrow bands, into mean log odds, outcomes of 0 or 1, weights and draws.

    A `Grid` would keep the bins exact, but it sorts and takes fifteen times as long, and a look pools many stretches.
    """
    finite = np.isfinite(x)
    values = x if finite.all() else np.where(finite, x, 0.0)
    # The bands widen with the log odds, so that a wild one does not take the resolution from the rest.
    stretched = np.arcsinh(values)
    lowest = stretched.min()
    band = ((stretched - lowest) * (pools / max(stretched.max() - lowest, 1e-100))).astype(np.intp)
    band[~finite] = np.where(x[~finite] > 0, pools + 2, pools + 1)
    events = weights * y
    sides = (weights - events, events)
    counts = np.concatenate([np.bincount(band, side, pools + 3) for side in sides])
    squares = np.concatenate([np.bincount(band, side * weights, pools + 3) for side in sides])
    totals = counts.reshape(2, -1).sum(axis=0)
    sums = np.bincount(band, values * weights, pools + 3)
    means = np.append((sums / np.maximum(totals, 1e-300))[:-2], [-np.inf, np.inf])
    filled = counts > 1e-12 * np.tile(totals, 2)
    counts = counts[filled]
    squares = squares[filled]
    return np.tile(means, 2)[filled], np.repeat([0.0, 1.0], pools + 3)[filled], counts, counts * (counts / squares)
