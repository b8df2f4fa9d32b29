"""The expected calibration error: its bins, its interval, and what a perfectly calibrated model would show."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.weights import quantiles
from betahat_models.options.scoring import Binning, Kind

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
        sizes = [len(inner) + 1 for inner in edges]
        # Searching from the left puts a value on an edge into the bin below it.
        indices = [np.searchsorted(inner, column) for inner, column in zip(edges, p.T, strict=True)]
        of_row = np.column_stack(indices) + np.cumsum([0, *sizes[:-1]])

        def total(values: Any, by: Floats) -> Floats:
            return np.bincount(of_row.ravel(), np.broadcast_to(values * by[:, None], p.shape).ravel(), sum(sizes))

        spread, count = sample.variance_weights, total(1.0, weights)
        implied = total(events.stake**2 * events.chance * (1 - events.chance), sample.draws)
        return Bins(
            of_row,
            event=np.repeat(np.arange(len(sizes)), sizes),
            lower=np.concatenate([[0.0, *inner] for inner in edges]),
            upper=np.concatenate([[*inner, 1.0] for inner in edges]),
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

    def describe(self, index: int) -> dict[str, Any]:
        count = float(self.count[index])
        entry: dict[str, Any] = {"lower": self.lower[index], "upper": self.upper[index]}
        entry["count"] = int(count) if count.is_integer() and count < 2**53 else count
        if not count:
            return entry | dict.fromkeys(("predicted", "observed", "observed_interval"))
        rate = min(self.observed[index] / count, 1.0)
        interval = wilson(rate, self.effective[index])
        return entry | {
            "predicted": self.predicted[index] / count,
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


_REDRAWS = 199
_CHANCE_STEPS = 40
_STAKE_STEP = 1.25
"""Rows of a bin whose chances and stakes are this close are redrawn as one binomial, of much the same variance."""
_MOST_DRAWS = 1e15
"""A binomial's size must be a 64-bit integer."""
_MAX_REDRAWN_CELLS = 20_000
"""For `classwise`: past this many probabilities, each bin's sum is drawn from its normal limit, not row by row..."""
_LEAST_NORMAL_VARIANCE = 100
"""...unless so few outcomes are in doubt that the limit has not been reached."""
_MAX_CORRELATED_BINS = 1_500


def noise_test(sample: Sample, events: Events, bins: Bins, seed: int) -> tuple[float, float]:
    """The mean ECE under perfect calibration, and the p-value of the observed one."""
    chance = events.chance
    if chance.shape[1] == 1:
        redraw = _pooled_gaps
    elif chance.size > _MAX_REDRAWN_CELLS and (sample.draws @ (chance * (1 - chance))).sum() >= _LEAST_NORMAL_VARIANCE:
        redraw = _normal_gaps
    else:
        redraw = _row_gaps
    errors = np.abs(redraw(sample.draws, events, bins, np.random.default_rng(seed))).sum(axis=1) / bins.count.sum()
    return float(errors.mean()), (1 + int((errors >= bins.ece - 1e-12).sum())) / (_REDRAWS + 1)


def _pooled_gaps(draws: Floats, events: Events, bins: Bins, random: np.random.Generator) -> Floats:
    """Redraw each bin's gap for one event a row, at a cost that does not grow with the rows."""
    chance, stake, size = events.chance[:, 0], events.stake[:, 0], len(bins.count)
    pool = bins.of_row[:, 0] + size * (chance * _CHANCE_STEPS).astype(int)
    if stake.min() < stake.max():
        band = np.floor(np.log(np.maximum(stake / stake.max(), 1e-30)) / np.log(_STAKE_STEP)).astype(int)
        keys, pool = np.unique(pool - size * (_CHANCE_STEPS + 1) * band, return_inverse=True)
    else:
        keys = np.arange(pool.max() + 1)
    # Counting the rarer outcome makes the redraw with no surprises tie exactly with labels that have none.
    rarer = draws * np.where(chance < 0.5, chance, 1 - chance)
    expected = np.bincount(pool, rarer)
    used = expected > 0
    keys, expected = keys[used], expected[used]
    trials, stakes = np.bincount(pool, draws)[used], np.bincount(pool, rarer * stake)[used] / expected
    signs = np.where(keys // size % (_CHANCE_STEPS + 1) < _CHANCE_STEPS / 2, 1.0, -1.0)
    drawn, rates = np.clip(np.rint(trials), 1, _MOST_DRAWS), expected / trials
    surprises = random.binomial(drawn.astype(np.int64)[:, None], rates[:, None], (len(keys), _REDRAWS))
    gaps = np.zeros((size, _REDRAWS))
    scales = signs * stakes * np.sqrt(trials / drawn)
    np.add.at(gaps, keys % size, (surprises - (drawn * rates)[:, None]) * scales[:, None])
    return gaps.T


def _row_gaps(draws: Floats, events: Events, bins: Bins, random: np.random.Generator) -> Floats:
    """Redraw each bin's gap for `classwise`, where one label settles all the events of its row."""
    chance, counts = events.chance, np.clip(np.rint(draws), 1, _MOST_DRAWS).astype(np.int64)
    stake = events.stake * np.sqrt(draws / counts)[:, None]
    shape, starts = (len(bins.count), chance.size), np.arange(chance.size + 1)
    into_bins = scipy.sparse.csc_array((stake.ravel(), bins.of_row.ravel(), starts), shape)
    reached = np.cumsum(chance, axis=1)

    def redraw(times: int) -> Floats:
        if counts.max() == 1:
            return np.diff(random.random((times, len(chance), 1)) < reached, axis=2, prepend=False)
        return random.multinomial(counts, chance / reached[:, -1:], (times, len(chance)))

    sizes = np.diff([*range(0, _REDRAWS, max(1, 1_000_000 // chance.size)), _REDRAWS])
    sums = [into_bins @ redraw(times).reshape(times, -1).T.astype(np.float64) for times in sizes]
    return np.asarray(np.hstack(sums).T - into_bins @ (counts[:, None] * chance).ravel())


def _normal_gaps(draws: Floats, events: Events, bins: Bins, random: np.random.Generator) -> Floats:
    chance, scale, size = events.chance, events.stake * np.sqrt(draws)[:, None], len(bins.count)
    variances = np.bincount(bins.of_row.ravel(), (scale**2 * chance * (1 - chance)).ravel(), size)
    filled = np.flatnonzero(variances)
    noise = random.standard_normal((_REDRAWS, len(filled)))
    if len(filled) > _MAX_CORRELATED_BINS:
        return np.asarray(noise * np.sqrt(variances[filled]))
    # One label serves all the classes of a row, so their bins vary against each other.
    starts = np.arange(0, chance.size + 1, chance.shape[1])
    rows = scipy.sparse.csr_array(((scale * chance).ravel(), bins.of_row.ravel(), starts), (len(chance), size))
    covariance = -(rows.T @ rows)[filled][:, filled].toarray()
    np.fill_diagonal(covariance, variances[filled])
    sizes, directions = np.linalg.eigh(covariance)
    return np.asarray(noise @ (directions * np.sqrt(np.maximum(sizes, 0))).T)
