"""Any number of predictions in bounded memory: rows of one outcome and nearly one probability become one heavy row.

A cell keeps the mean probability of its rows, and never spans the edge of a bin or the threshold. So counts and the
ECE are exact, and only the order of rows within a cell is lost: they tie.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.calibration.ece import HISTOGRAM_BINS, Events
from betahat_models.calibration.sample import Sample, Totals
from betahat_models.core.arrays import Floats, Integers
from betahat_models.families.losses import softplus

FINE, COARSE = 8_192, 1_024
"""Cells of equal mass. As many again are of equal width, on a scale that widens towards certainty."""
_REACH = 8.0
"""In the inverse hyperbolic sine of the log odds, which is about 1,500 in the log odds."""
_MOST_LOOSE_ROWS = 200_000


@dataclass(frozen=True)
class Grid:
    log_odds: Floats
    probabilities: Floats
    event: int | None
    """Of three or more classes, the one whose probability is pooled. None is each row's likeliest."""

    @staticmethod
    def over(drawn: Sample, edges: Sequence[float], bins: int, event: int | None = None, cells: int = FINE) -> "Grid":
        """Lay a grid over a sample of the rows. `edges` are further probabilities that no cell may span."""
        ordered = np.sort(_pair(drawn, event).log_odds[:, 1])
        even = np.sinh(np.linspace(-_REACH, _REACH, cells + 1))
        log_odds = np.concatenate([ordered[:: max(len(ordered) // cells, 1)], even, [-1e300, 1e300]])
        levels = [np.arange(count + 1) / count for count in (bins, 10, HISTOGRAM_BINS)]
        return Grid(np.unique(log_odds), np.unique(np.concatenate([*levels, edges, [-1.0]])), event)

    def pooled(self, sample: Sample, parts: Integers | int = 0) -> "Pool":
        """Sum a sample into its cells. Rows of different `parts`, such as folds, share no cell."""
        pair, weights, size = _pair(sample, self.event), sample.weights, len(self.probabilities)
        order = np.argsort(pair.log_odds[:, 1])  # A search is three times as fast for values in order.
        cells, keys = np.searchsorted(self.log_odds, pair.log_odds[order, 1]), np.empty_like(order)
        for column in pair.probabilities.T:
            cells = cells * size + np.searchsorted(self.probabilities, column[order])
        keys[order] = cells
        keys += (2 * np.asarray(parts, dtype=np.int64) + (pair.y[:, 1] > pair.y[:, 0])) * self.size
        squares = np.einsum("nk->n", (sample.probabilities - sample.y) ** 2)
        columns = [weights / sample.draws, *pair.probabilities.T, *pair.log_probabilities.T, *pair.y.T]
        sums = [np.ones(len(weights)), weights, *(weights * each for each in [*columns, sample.log_losses(), squares])]
        count = len(sample.classes)
        confusion: Floats = np.zeros((0, 0))
        if count > 2:
            pairs = sample.labels * count + sample.probabilities.argmax(axis=1)
            confusion = np.bincount(pairs, weights, count**2).reshape(count, count)
        return Pool(self, [(keys, np.array(sums))], confusion)

    @property
    def size(self) -> int:
        """How many cells there could be for one outcome in one part."""
        return (len(self.log_odds) + 1) * len(self.probabilities) ** 2


@dataclass(frozen=True)
class Pool:
    grid: Grid
    runs: list[tuple[Integers, Floats]]
    """The key of each cell, and its sums. Only the first run has each key just once."""
    confusion: Floats
    """Of three or more classes."""

    def __add__(self, other: "Pool") -> "Pool":
        pool = Pool(self.grid, self.runs + other.runs, self.confusion + other.confusion)
        return pool._settled() if sum(len(keys) for keys, _ in pool.runs[1:]) > _MOST_LOOSE_ROWS else pool

    def __reduce__(self) -> Any:
        return Pool, (self.grid, self._settled().runs, self.confusion)

    def _settled(self) -> "Pool":
        keys, members = np.unique(np.concatenate([keys for keys, _ in self.runs]), return_inverse=True)
        columns = zip(*(sums for _, sums in self.runs), strict=True)
        sums = np.array([np.bincount(members, np.concatenate(column)) for column in columns])
        return replace(self, runs=[(keys, sums)])

    def standing_for(self, drawn: Sample, part: int | None = None) -> tuple[Sample, Integers | None]:
        """All the rows, or those of one part, given a sample of them.

        For two classes that is the cells, and the part of each. For more it is the sample, with the totals of all.
        """
        ((keys, sums),) = self._settled().runs
        edges, parts = self.grid.probabilities, keys // (2 * self.grid.size)
        if part is not None:
            keys, sums = keys[parts == part], sums[:, parts == part]
        rows, weights, squares = sums[:3]
        # Rows of one cell get one score, whatever their outcome or part, or rounding alone would rank those that tie.
        cell_of = np.unique(keys % self.grid.size, return_inverse=True)[1]
        means = np.column_stack([np.bincount(cell_of, column) / np.bincount(cell_of, weights) for column in sums[3:7]])
        scores = means[cell_of]
        bins, y = np.column_stack([keys // len(edges), keys]) % len(edges), (sums[7:9] / weights).T
        probabilities = scores[:, :2].clip(np.nextafter(edges[bins - 1], 2), edges[bins])
        draws = weights * (weights / squares)
        binary, count = len(drawn.classes) == 2, int(rows.sum())
        classes, positive = (drawn.classes, drawn.positive) if binary else ((False, True), 1)
        cells = Sample(classes, positive, probabilities, scores[:, 2:], y, weights, draws, None, count)
        log_loss, squared = (sums[9:].sum(axis=1) / weights.sum()).tolist()
        if not binary:
            return replace(drawn, totals=Totals(cells, squared, self.confusion), whole_log_loss=log_loss), None
        return replace(cells, whole_log_loss=log_loss, hidden_error=squared / 2 - cells.brier()), parts


def _pair(sample: Sample, event: int | None) -> Sample:
    """Reduce three or more classes to two: whether the event happened."""
    if len(sample.classes) == 2:
        return sample
    events = Events.of(sample, "top_label" if event is None else "positive_class", event)
    logs = -softplus(np.hstack([events.log_odds, -events.log_odds]))
    p, y = (np.hstack([1 - column, column]) for column in (events.confidence, events.happened))
    return Sample((False, True), 1, p, logs, y, sample.weights, sample.draws)
