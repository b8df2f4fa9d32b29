"""Recorded predictions in order of time, and the stretches of them that are looked at."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.calibration.sample import Sample
from betahat_models.estimation.intervals import two_sided
from betahat_models.monitoring.records import has_t_intervals, to_logits, to_shares
from betahat_models.options.scoring import AdjustOptions
from betahat_models.state import ModelState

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
    """The predictions that have an outcome, oldest first, as `records` keeps them."""

    times: Integers
    scores: Floats
    outcomes: Floats

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: slice | Integers) -> "History":
        return History(self.times[rows], self.scores[rows], self.outcomes[rows])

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
        """Of a classifier: whether it has two classes, and no outcome is a share."""
        return self.scores.shape[1] == 1 and bool(np.all((self.outcomes == 0) | (self.outcomes == 1)))

    def sample(self, state: ModelState, options: AdjustOptions, most: int) -> Sample:
        """A classifier's rows as served. Past `most`, those of nearly one score are pooled, or else some are drawn."""
        if len(self) > most and self.can_pool:
            scores, outcomes, weights = pooled(self.scores[:, 0], self.outcomes, None, min(most // 2, _MOST_POOLS))
            scores, rows = scores[:, None], len(self)
        else:
            some = self.thinned(most)
            scores, outcomes, weights, rows = some.scores, some.outcomes, np.ones(len(some)), len(some)
        classes, logits = state.outcome.classes, state.served(to_logits(scores), options)
        sample = Sample.of(classes, state.outcome.positive, logits, to_shares(outcomes, len(classes)), weights)
        if state.scorer is None:  # A 0.3 that was sent must come back from its logarithm into the same bin.
            sample = replace(sample, probabilities=sample.probabilities.round(14))
        return replace(sample, whole_rows=rows)

    def levels(self, state: ModelState) -> Floats:
        """Of a linear model: the coverage above which each row's interval held its outcome."""
        errors = np.abs(state.outcome.fitted_scale(self.outcomes) - self.scores[:, 0])
        if state.spread is None or not has_t_intervals(state):
            return state.held_out.errors.levels(errors)
        return 1 - two_sided(errors / np.maximum(self.scores[:, 1], 1e-150), state.spread.df)


@dataclass(frozen=True)
class Recorded:
    """What is stored for one version, in some span of time. Of very many rows, only the newest are at hand."""

    prediction_count: int
    outcome_count: int
    tallies: Tallies
    history: History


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
    places = np.unique(np.searchsorted(before, total - wanted[wanted < total]))
    return [*cuts[places[places < len(cuts)]][::-1].tolist(), 0]


def pooled(x: Floats, y: Floats, weights: Floats | None, pools: int) -> tuple[Floats, Floats, Floats]:
    """Log odds, outcomes of 0 or 1, and weights, in which all the rows of a narrow band share its mean log odds."""
    finite = np.isfinite(x)
    values = x if finite.all() else np.where(finite, x, 0.0)
    # The bands widen with the log odds, so that a wild one does not take the resolution from the rest.
    stretched = np.arcsinh(values)
    lowest = stretched.min()
    band = ((stretched - lowest) * (pools / max(stretched.max() - lowest, 1e-100))).astype(np.intp)
    band[~finite] = np.where(x[~finite] > 0, pools + 2, pools + 1)
    totals = np.bincount(band, weights, pools + 3).astype(np.float64)
    events, sums = (np.bincount(band, each if weights is None else each * weights, pools + 3) for each in (y, values))
    means = np.append((sums / np.maximum(totals, 1e-300))[:-2], [-np.inf, np.inf])
    counts = np.concatenate([totals - events, events])
    filled = counts > 1e-12 * np.tile(totals, 2)
    return np.tile(means, 2)[filled], np.repeat([0.0, 1.0], pools + 3)[filled], counts[filled]
