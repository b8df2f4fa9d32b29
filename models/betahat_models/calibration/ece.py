"""Measures of calibration error: the binned ECE with its interval and its noise, and those that need no bins."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from betahat_models.calibration.calibrator import Scaling, fit_scaling
from betahat_models.calibration.censoring import FollowUp
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers, ratio
from betahat_models.core.errors import Notice, counted
from betahat_models.core.statistics import quantiles, two_sided
from betahat_models.families.losses import expit
from betahat_models.options import Binning, Kind

_Z = 1.959963984540054
HISTOGRAM_BINS = 50
_FEW_EDGES = 20
"""Comparing a value with so many is faster than searching among them."""


@dataclass(frozen=True)
class Events:
    """What a kind of calibration compares. All are (n, c): c is K for `classwise`, and otherwise 1."""

    confidence: Floats
    happened: Floats
    log_odds: Floats
    chance: Floats
    stake: Floats
    """These two are as in `Sample.chances`."""
    kind: Kind
    positive: int | None

    @staticmethod
    def of(sample: Sample, kind: Kind, positive: int | None) -> "Events":
        chance, stake = sample.chances()
        arrays = (sample.probabilities, sample.y, sample.log_odds, chance, np.broadcast_to(stake, chance.shape))
        if kind == "classwise":
            return Events(*arrays, kind, positive)
        if kind == "positive_class":
            chosen = [array[:, positive or 0, None].copy() for array in arrays]
        else:
            top = sample.probabilities.argmax(axis=1)[:, None]
            chosen = [np.take_along_axis(array, top, axis=1) for array in arrays]
        confidence, happened, log_odds, chance, stake = chosen
        return Events(confidence, happened, log_odds, chance, stake, kind, positive)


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
    events: Events
    draws: Floats
    """These two are of the rows that were sorted into the bins."""

    @staticmethod
    def of(sample: Sample, events: Events, number: int, binning: Binning) -> "Bins":
        """Sum the rows of each bin. Of censored times that is all the rows, and the observed risk is Kaplan–Meier's."""
        if (follow_up := sample.follow_up) is not None:
            sample = _as_if_all_events(follow_up)
            events = Events.of(sample, events.kind, events.positive)
        p, weights = events.confidence, sample.weights
        edges = [_edges(column, weights, number, binning) for column in p.T]
        sizes = [len(inner) + 1 for inner in edges]
        of_row = np.column_stack(list(map(_edges_below, edges, p.T))) + np.cumsum([0, *sizes[:-1]])
        squares = (events.happened - p) ** 2
        if follow_up is not None:
            events, inflation = _with_kaplan_meier(follow_up, events, of_row)
            sample = replace(sample, draws=sample.draws / inflation)
            squares = (events.happened - p) ** 2 + events.happened * (1 - events.happened)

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
            variance=np.maximum(implied, total(squares, spread)),
            effective=count**2 / np.maximum(total(1.0, spread), 1e-300),
            events=events,
            draws=sample.draws,
        )

    @property
    def ece(self) -> float:
        return float(np.abs(self.observed - self.predicted).sum() / self.count.sum())

    @property
    def mce(self) -> float:
        filled = self.count > 0
        return float((np.abs(self.observed - self.predicted)[filled] / self.count[filled]).max())

    def ece_interval(self, effective_rows: float) -> list[float]:
        """The ECE's 95% interval. Noise adds at most 0.8·Σ sd to the ECE on average, and never lowers it on average.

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
        return parts | {"within_bins": brier - parts["reliability"] + parts["resolution"] - parts["uncertainty"]}

    def describe(self, index: int) -> dict[str, Any]:
        count = float(self.count[index])
        entry: dict[str, Any] = {"lower": self.lower[index], "upper": self.upper[index]}
        entry["count"] = int(count) if count.is_integer() and count < 2**53 else count
        if not count:
            return entry | dict.fromkeys(("predicted", "observed", "observed_interval"))
        rate = min(self.observed[index] / count, 1.0)
        interval = wilson(rate, self.effective[index])
        return entry | {"predicted": self.predicted[index] / count, "observed": rate, "observed_interval": interval}


def _as_if_all_events(rows: FollowUp) -> Sample:
    """Give every row an event, so that `happened` says whether its confidence is in that or in there being none."""
    y = np.broadcast_to([0.0, 1.0], rows.y.shape)
    return Sample((False, True), 1, rows.probabilities, rows.log_probabilities, y, rows.weights, rows.draws)


def _with_kaplan_meier(rows: FollowUp, events: Events, of_row: Integers) -> tuple[Events, Floats]:
    """Let each row have its bin's observed risk, and say how many times as uncertain censoring leaves that."""
    is_event = events.happened > 0
    estimates = [rows.kaplan_meier(groups) for groups in (2 * of_row + is_event).T]
    risks = np.column_stack([estimate.risk for estimate in estimates])
    inflation = estimates[-1].inflation  # Of two classes, each has the other's bins but for ties.
    happened = np.where(is_event, risks, 1 - risks)
    return replace(events, happened=happened, stake=events.stake * inflation[:, None]), inflation


def _edges_below(edges: Floats, values: Floats) -> Integers:
    """Count the edges below each value, so that one on an edge is in the bin below."""
    if len(edges) > _FEW_EDGES:
        return np.searchsorted(edges, values)
    return np.asarray(np.add.reduce(edges[:, None] < np.ascontiguousarray(values), dtype=np.uint8))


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


def noise_test(bins: Bins, seed: int) -> tuple[float, float]:
    """The mean ECE under perfect calibration, and the p-value of the observed one."""
    chance = bins.events.chance
    if chance.shape[1] == 1:
        redraw = _pooled_gaps
    elif chance.size > _MAX_REDRAWN_CELLS and (bins.draws @ (chance * (1 - chance))).sum() >= _LEAST_NORMAL_VARIANCE:
        redraw = _normal_gaps
    else:
        redraw = _row_gaps
    errors = np.abs(redraw(bins.draws, bins.events, bins, np.random.default_rng(seed))).sum(axis=1) / bins.count.sum()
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


_COEFFICIENTS = ("slope", "intercept", "intercept_slope_fixed")


def regressions(sample: Sample, events: Events, notices: list[Notice]) -> dict[str, float]:
    """Logistic regressions of the events on their log odds. Pooled classes have no standard errors."""
    finite = np.isfinite(events.log_odds)
    if not finite.all():
        certain, is_pooled = ~finite.all(axis=1), sample.row_count > len(finite)
        count = int(sample.draws @ certain if is_pooled else certain.sum())
        message = (
            f"{counted(count, 'row')} with a probability of exactly 0 or 1 cannot count "
            "towards the slope and the intercept; send logits, or unrounded probabilities"
        )
        notices.append(Notice("certain_probability", message))
    parts = ("", "_std_error") if finite.shape[1] == 1 else ("",)
    figures = {name + part: np.nan for name in _COEFFICIENTS for part in parts}
    kept = slice(None) if np.all(finite) else finite.ravel()
    x, y, weights, spread = (
        np.broadcast_to(array, finite.shape).ravel()[kept]
        for array in (events.log_odds, events.happened, sample.weights[:, None], sample.variance_weights[:, None])
    )
    if not len(y) or y.max() == 0 or y.min() == 1:
        return figures
    for names, free in ((_COEFFICIENTS[:2], True), (_COEFFICIENTS[2:], False)):
        scaling = fit_scaling(x[:, None], y[:, None], weights, slope=free, offsets=True)
        if scaling.exists:
            figures |= zip(names, [scaling.slope] * free + [float(scaling.offsets[0])], strict=True)
        if scaling.exists and len(parts) > 1:
            errors = _std_errors(scaling, x, y, weights, spread)
            figures |= {f"{name}_std_error": error for name, error in zip(names, errors, strict=True)}
    return figures


def _std_errors(scaling: Scaling, x: Floats, y: Floats, weights: Floats, spread: Floats) -> Floats:
    """The standard errors: the likelihood's where the weights are counts, and otherwise the sandwich's."""
    inverse = scaling.inverse_hessian
    assert inverse is not None
    if np.allclose(weights, spread, rtol=1e-12, atol=0) and weights.min() >= 1:
        return np.asarray(np.sqrt(np.diag(inverse) / weights.sum()))
    terms = np.column_stack([x, np.ones_like(x)])[:, -len(inverse) :]
    residuals = (y - expit(scaling.slope * x + scaling.offsets[0])) * np.sqrt(spread) / weights.sum()
    return np.asarray(np.linalg.norm(terms * residuals[:, None] @ inverse, axis=0))


def spiegelhalter(sample: Sample, events: Events) -> dict[str, float]:
    """Test whether the Brier score is what the probabilities themselves predict that it would be."""
    p, chance = events.confidence, events.chance
    lever = (1 - 2 * p) * events.stake
    if p.shape[1] == 1:
        variance = sample.draws @ (lever**2 * chance * (1 - chance))[:, 0]
    else:
        mean = np.einsum("nk,nk->n", lever, chance)[:, None]
        variance = (sample.draws @ ((lever - mean) ** 2 * chance)).sum()
    z = ratio((sample.weights @ ((events.happened - p) * (1 - 2 * p))).sum(), np.sqrt(variance))
    return {"spiegelhalter_z": z, "spiegelhalter_p_value": float(two_sided(z, None)) if np.isfinite(z) else np.nan}


_SMOOTHING_GRID = 1_000
_WIDTH_TOLERANCE = 1e-7
"""Well below the error that the grid itself leaves."""
_CURVE_POINTS = 51
_CURVE_CELLS = 250
_FEWEST_NEARBY = 8
"""The curve is given only where about this many rows lie near, and more in a large sample: a thin tail would wander."""


def smooth_ece(sample: Sample, events: Events) -> float:
    """The mean size of the gap, smoothed by a Gaussian whose standard deviation is that very mean."""
    shares = sample.weights / sample.weights.sum()
    pairs = zip(events.confidence.T, events.happened.T, strict=True)
    gaps = np.array([_spectrum(p, shares * (happened - p)) for p, happened in pairs])

    def error(width: float) -> float:
        return float(np.abs(_smoothed(gaps, width)).sum()) / (2 * len(gaps))

    # The error falls as the width grows, so each trial and its error bracket the answer. Secants close in on it.
    low, high, width, last = 0.0, 1.0, 0.03, None
    for _ in range(50):
        measured = error(width)
        excess = measured - width
        low, high = max(low, min(width, measured)), min(high, max(width, measured))
        if high - low <= _WIDTH_TOLERANCE:
            break
        guess = (
            measured if last is None or last[1] == excess else width - excess * (width - last[0]) / (excess - last[1])
        )
        width, last = guess if low <= guess <= high else (low + high) / 2, (width, excess)
    return measured


def smooth_curve(sample: Sample, events: Events) -> list[dict[str, Any]]:
    """A local linear regression of the gap on the confidence, at evenly spaced points over the range of that."""
    p = events.confidence.ravel()
    lowest, span = p.min(), np.ptp(p)
    if span < 1e-12:
        return []
    # As counts of rows, so that the number of them near each point can be read off.
    rows = np.repeat(sample.weights * (sample.effective_rows / sample.weights.sum()), events.confidence.shape[1])
    cell = ((p - lowest) * (_CURVE_CELLS / span) + 0.5).astype(int)
    counts = np.bincount(cell, rows, _CURVE_CELLS + 1)
    gaps = np.bincount(cell, rows * (events.happened.ravel() - p), _CURVE_CELLS + 1)
    points = np.linspace(0, 1, _CURVE_POINTS)
    root = np.sqrt(sample.effective_rows)
    width = min(max(0.3 * root**-0.4, 0.02), 0.15)
    offsets = (np.linspace(0, 1, _CURVE_CELLS + 1) - points[:, None]) / width
    kernel = np.exp(-0.5 * np.minimum(offsets**2, 200))
    tilted = kernel * offsets
    # The ridge of one row on the slope steadies the ends, where all the neighbours lie to one side.
    nearby, lean, spread = kernel @ counts, tilted @ counts, tilted * offsets @ counts + 1
    gap = (spread * (kernel @ gaps) - lean * (tilted @ gaps)) / np.maximum(nearby * spread - lean**2, 1e-100)
    predicted, shown = np.minimum(lowest + span * points, 1), nearby >= max(_FEWEST_NEARBY, 0.2 * root)
    pairs = zip(predicted[shown].tolist(), np.clip(predicted + gap, 0, 1)[shown].tolist(), strict=True)
    return [{"predicted": at, "observed": rate} for at, rate in pairs]


def _spectrum(p: Floats, amounts: Floats) -> Any:
    """The Fourier series of some amounts, shared between the two nearest grid points and mirrored at 0 and 1."""
    below = np.minimum((p * _SMOOTHING_GRID).astype(int), _SMOOTHING_GRID - 1)
    upward = amounts * (p * _SMOOTHING_GRID - below)
    line = np.bincount(below, amounts - upward, 2 * _SMOOTHING_GRID) + np.bincount(
        below + 1, upward, 2 * _SMOOTHING_GRID
    )
    return 2 * np.fft.rfft(line).real


def _smoothed(spectrum: Any, width: float) -> Floats:
    """Convolve with a Gaussian, on the grid and its mirror image."""
    return np.fft.irfft(spectrum * np.exp(-0.5 * np.minimum(np.pi * width * np.arange(_SMOOTHING_GRID + 1), 15) ** 2))
