"""The expected calibration error: bins, their gaps, and an interval for the whole."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.calibration.sample import Sample
from betahat_models.options.scoring import Binning, Kind
from betahat_models.weighted import quantiles

_Z = 1.959963984540054
HISTOGRAM_BINS = 50


@dataclass(frozen=True)
class Events:
    """What a kind of calibration compares. All are (n, c): c is K for `classwise`, and otherwise 1."""

    confidence: Floats
    happened: Floats
    log_odds: Floats
    chance: Floats
    stake: Floats
    """These two are as in `Sample.chances`."""

    @staticmethod
    def of(sample: Sample, kind: Kind, positive: int | None) -> "Events":
        chance, stake = sample.chances()
        arrays = (sample.probabilities, sample.y, sample.log_odds, chance, np.broadcast_to(stake, chance.shape))
        if kind == "classwise":
            return Events(*arrays)
        if kind == "positive_class":
            return Events(*(array[:, positive or 0, None].copy() for array in arrays))
        top = sample.probabilities.argmax(axis=1)[:, None]
        return Events(*(np.take_along_axis(array, top, axis=1) for array in arrays))


@dataclass(frozen=True)
class Bins:
    """Weighted sums in each bin, with the bins of each of the c kinds of event one after another."""

    of_row: Integers
    """(n, c)."""
    event: Integers
    lower: Floats
    upper: Floats
    count: Floats
    predicted: Floats
    observed: Floats
    variance: Floats
    """Of observed − predicted: the larger of what the probabilities imply and what the outcomes show."""
    effective: Floats

    @staticmethod
    def of(sample: Sample, events: Events, number: int, binning: Binning) -> "Bins":
        p, weights = events.confidence, sample.weights
        edges = [_edges(column, weights, number, binning) for column in p.T]
        sizes = [len(own) + 1 for own in edges]
        # Searching from the left puts a value on an edge into the bin below it.
        places = [np.searchsorted(own, column) for own, column in zip(edges, p.T, strict=True)]
        of_row = np.column_stack(places) + np.cumsum([0, *sizes[:-1]])

        def total(values: Any, by: Floats) -> Floats:
            return np.bincount(of_row.ravel(), np.broadcast_to(values * by[:, None], p.shape).ravel(), sum(sizes))

        spread, count = sample.variance_weights, total(1.0, weights)
        implied = total(events.stake**2 * events.chance * (1 - events.chance), sample.draws)
        return Bins(
            of_row,
            event=np.repeat(np.arange(len(sizes)), sizes),
            lower=np.concatenate([[0.0, *own] for own in edges]),
            upper=np.concatenate([[*own, 1.0] for own in edges]),
            count=count,
            predicted=total(p, weights),
            observed=total(events.happened, weights),
            variance=np.maximum(implied, total((events.happened - p) ** 2, spread)),
            effective=count**2 / np.maximum(total(1.0, spread), 1e-300),
        )

    @property
    def ece(self) -> float:
        return float(np.abs(self.observed - self.predicted).sum() / self.count.sum())

    @property
    def mce(self) -> float:
        filled = self.count > 0
        return float((np.abs(self.observed - self.predicted)[filled] / self.count[filled]).max())

    def ece_interval(self, effective_rows: float) -> list[float]:
        """Noise adds at most 0.8·Σ sd to the ECE on average, and never lowers it on average.

        Classes are taken to err together, which is the worst case for the spread of their mean. The upper end
        has the form of Wilson's, which allows for rare misses that have not happened yet and so show in no variance.
        """
        total = self.count.sum()
        bias = 0.8 * np.sqrt(self.variance).sum() / total
        spread = np.sqrt(np.bincount(self.event, self.variance)).sum() / total
        unseen = _Z**2 / (2 * effective_rows)
        # With one full bin, the two terms of the lower end make 2.2 standard deviations.
        lower, upper = self.ece - bias - 1.4 * spread, self.ece + math.hypot(_Z * spread, unseen) + unseen
        return [float(max(lower, 0.0)), float(min(upper, 1.0))]

    def brier_parts(self, brier: float) -> dict[str, float]:
        """Murphy's decomposition, with the remainder that comes of probabilities varying inside a bin."""
        filled, events = self.count > 0, self.event[-1] + 1
        total, count = self.count.sum() / events, self.count[filled]
        rates = np.bincount(self.event, self.observed) / total
        observed, predicted = self.observed[filled] / count, self.predicted[filled] / count
        parts = {
            "reliability": float(count @ (observed - predicted) ** 2 / total),
            "resolution": float(count @ (observed - rates[self.event[filled]]) ** 2 / total),
            "uncertainty": float(rates @ (1 - rates)),
        }
        return {
            **parts,
            "within_bins": brier - parts["reliability"] + parts["resolution"] - parts["uncertainty"],
        }

    def describe(self, place: int) -> dict[str, Any]:
        count = float(self.count[place])
        entry: dict[str, Any] = {"lower": self.lower[place], "upper": self.upper[place]}
        entry["count"] = int(count) if count.is_integer() and count < 2**53 else count
        if not count:
            return entry | dict.fromkeys(("predicted", "observed", "observed_interval"))
        rate = min(self.observed[place] / count, 1.0)
        interval = wilson(rate, self.effective[place])
        return entry | {
            "predicted": self.predicted[place] / count,
            "observed": rate,
            "observed_interval": interval,
        }


def _edges(confidence: Floats, weights: Floats, number: int, binning: Binning) -> Floats:
    """The inner edges. Tied values are never split, so equal-mass bins may be fewer than asked."""
    levels = np.arange(1, number) / number
    if binning == "width":
        return levels
    edges = np.unique(quantiles(confidence, weights, levels))
    filled = np.flatnonzero(np.bincount(np.searchsorted(edges, confidence)))
    return np.asarray(edges[filled[:-1]])


def wilson(rate: float, rows: float) -> list[float]:
    """Wilson's 95% interval for a proportion."""
    pull = _Z**2 / rows
    middle, margin = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    lower, upper = (middle - margin) / (1 + pull), (middle + margin) / (1 + pull)
    return [float(min(max(lower, 0.0), rate)), float(min(max(upper, rate), 1.0))]
