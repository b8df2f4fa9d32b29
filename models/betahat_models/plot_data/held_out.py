"""Totals over a sample of the held-out rows: by score, by residual, and along the most influential features."""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers, Mask, take_rows
from betahat_models.core.weights import quantiles
from betahat_models.families.family import Family
from betahat_models.families.losses import log_softmax
from betahat_models.model.state import ModelState
from betahat_models.options.scoring import AdjustOptions
from betahat_models.plot_data.content import (
    BANDS,
    CORRELATION_UNIT,
    FEWEST_ROWS,
    MOST_CLASSES,
    MOST_LEVELS,
    MOST_PAIRED,
    MOST_RANKED,
    SLOTS,
    Profiles,
    Ranking,
    Residuals,
    Scores,
    Tally,
    axis_over,
    bin_count,
    bins_of,
    rounded,
    spans,
)
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import Features


@dataclass(frozen=True)
class Drawn:
    """A sample of the held-out rows. `observed` and `predicted` are class shares (n, K), or true values and scores."""

    places: Integers
    observed: Floats
    predicted: Floats
    weights: Floats
    """What each stands for, after the sampling and any correction for prevalence."""
    draws: Floats
    """How many rows each is."""

    @property
    def row_count(self) -> int:
        """A row that counts many times has a piece in several folds."""
        return int(np.count_nonzero(np.bincount(self.places)))


def drawn(state: ModelState, y: Floats, places: Integers, scores: Floats, weights: Floats, most: int) -> Drawn:
    """About `most` of the rows of `y` at `places`. Half of that is shared between the classes, for the rare ones."""
    y, draws, outcome = take_rows(y, places), state.held_out.weighting.draws(weights), state.outcome
    weights = state.population_weights(y, weights)
    if len(places) > most:
        labels = np.rint(y @ np.arange(y.shape[1])).astype(int)  # Far quicker than `argmax`, and 0 for a regression.
        sizes = np.maximum(np.bincount(labels), 1)
        chances = np.minimum(most / 2 * (1 / len(places) + 1 / (len(sizes) * sizes)), 1)[labels]
        rows = np.flatnonzero(np.random.default_rng(0).random(len(places)) < chances)
        places, y, scores, draws = (take_rows(array, rows) for array in (places, y, scores, draws))
        weights = weights[rows] / chances[rows]
    if not outcome.classes:
        return Drawn(places, y, np.nan_to_num(scores).clip(-LARGEST, LARGEST), weights, draws)
    logits = state.served(outcome.logits(scores), AdjustOptions())
    return Drawn(places, y, np.nan_to_num(np.exp(log_softmax(logits))), weights, draws)


_STEPS, _STEPS_OF_MANY = 100, 40
"""Thresholds at equal steps along the ROC curve. A rare class thus gets as many as a common one."""
_PROBABILITIES = np.concatenate([[0.001, 0.002, 0.005, 0.01], np.arange(1, 50) / 50, [0.99, 0.995, 0.999]])
_SUREST = 1e6
_WIDEST = 14.0
"""The histogram ends at probabilities of about one in a million."""


def scores_of(state: ModelState) -> Scores:
    """As in the metrics, a soft target counts as its likeliest class."""
    sample = state.held_out_sample(AdjustOptions())
    labels, count = sample.y.argmax(axis=1), len(sample.classes)
    if sample.positive is not None:
        places, wanted = [sample.positive], np.append(np.clip(state.threshold or 0, 1e-15, 1 - 1e-15), _PROBABILITIES)
    else:
        totals = np.bincount(labels, sample.weights, count)
        places, wanted = sorted(np.argsort(-totals, kind="stable")[:MOST_RANKED].tolist()), np.array([0.5])
    steps, fixed = _STEPS if count <= MOST_CLASSES else _STEPS_OF_MANY, np.log(wanted / (1 - wanted))
    whole = len(labels) == state.held_out.row_count
    return Scores(
        state.calibration["row_count"] if whole else len(labels),
        tuple(_ranking(sample, place, labels == place, steps, fixed) for place in places),
    )


def _ranking(sample: Sample, place: int, happened: Mask, steps: int, fixed: Floats) -> Ranking:
    """`fixed` are thresholds to have if the rows allow it, and the first of them above all."""
    scores = np.fmax(np.minimum(sample.log_odds[:, place], _SUREST), -_SUREST)
    order = np.argsort(scores)
    scores, weights, happened = scores[order], sample.weights[order], happened[order]
    events, others = weights * happened, weights * ~happened
    low, high = (min(max(end, -_WIDEST), _WIDEST) for end in spans(scores[None])[0])
    axis = axis_over(low, high, bin_count(max(2 * min(sample.draws @ happened, sample.draws @ ~happened), 50)))

    along = np.cumsum(events / max(events.sum(), 1e-300) + others / max(others.sum(), 1e-300))
    rows = np.searchsorted(along, np.arange(1, steps) / steps * along[-1])
    firsts, ends = scores.searchsorted(scores[rows], "left"), scores.searchsorted(scores[rows], "right")
    after = np.concatenate([ends, firsts[ends - firsts > 1]])  # Tied rows get a threshold on each side.
    after = after[(after > 0) & (after < len(scores))]
    candidates = np.concatenate([fixed[:1], axis.edges, fixed[1:], (scores[after - 1] + scores[after]) / 2])
    # Rounded upwards, so that a probability of exactly 0.3 is not above the threshold 0.3.
    unit = 10.0 ** min(max(4 - math.floor(math.log10(high - low + 1e-12)), 4), 9)
    candidates = np.ceil(candidates * unit + 1e-6) / unit
    reached = np.append(0.0, np.cumsum(sample.draws[order]))
    thresholds = np.unique(candidates[_apart(reached[scores.searchsorted(candidates, "right")], reached[-1])])
    ends = np.append(scores.searchsorted(thresholds, "right"), len(scores))
    bins = np.arange(len(ends)).repeat(ends - np.append(0, ends[:-1]))
    events, others = (np.bincount(bins, own, len(thresholds) + 1) for own in (events, others))
    return Ranking(place, thresholds, events, others, axis)


def _apart(below: Floats, total: float) -> Integers:
    """Of thresholds with so many rows `below`, those to keep: between any two lie either no rows or enough.

    The earlier ones have their way.
    """
    taken = [0.0, total]
    for rows in dict.fromkeys(below.tolist()):
        place = bisect(taken, rows, 1, len(taken) - 1)
        if taken[place - 1] + FEWEST_ROWS <= rows <= taken[place] - FEWEST_ROWS:
            taken.insert(place, rows)
    kept = np.array(taken)
    return np.flatnonzero(kept[kept.searchsorted(below).clip(max=len(kept) - 1)] == below)


FEWEST_GROUPED = 10
"""With fewer, a group's outer bands would be its least and its greatest row."""
_MOST_GROUPS = 20
_NORMAL = np.arange(-35, 36) / 10


def residuals_of(family: Family, rows: Drawn) -> Residuals | None:
    """Summarise a regression's residuals, unless there are too few to group."""
    size = float(rows.draws.sum())
    if size < 2 * FEWEST_GROUPED:
        return None
    order = np.argsort(rows.predicted[:, 0])
    predicted, shares, draws = rows.predicted[order, 0], rows.weights[order] / rows.weights.sum(), rows.draws[order]
    residuals = family.residuals(rows.observed[order, 0], predicted).clip(-2 * LARGEST, 2 * LARGEST)
    mean = float(shares @ residuals)
    deviation = float(np.sqrt(shares @ (residuals - mean) ** 2))

    count = int(min(np.sqrt(size) / 2, _MOST_GROUPS))
    groups, of_row = [], ((np.cumsum(draws) - draws / 2) / size * count).astype(int)
    for own in np.split(np.arange(len(order)), np.flatnonzero(np.diff(of_row)) + 1):
        if draws[own].sum() >= FEWEST_GROUPED:
            parts = shares[own] / shares[own].sum()
            level = parts @ residuals[own]
            error = np.sqrt((parts**2 / draws[own]) @ (residuals[own] - level) ** 2)
            groups.append([parts @ predicted[own], level, error, *quantiles(residuals[own], parts, BANDS)])
    if not groups:
        return None
    table = np.array(groups)
    table[:, 1:] = rounded(table[:, 1:])

    axis = axis_over(*spans(np.sort(residuals)[None])[0], bin_count(size))
    bins = bins_of(residuals[None], [axis])[0]
    histogram = np.bincount(bins, shares, axis.count) * (np.bincount(bins, draws, axis.count) >= FEWEST_ROWS)
    normal = _NORMAL[ndtr(-np.abs(_NORMAL)) * size >= FEWEST_ROWS]
    pairs = np.column_stack([normal, rounded(quantiles(residuals, shares, ndtr(normal)))])
    return Residuals(rows.row_count, mean, deviation, table, axis, rounded(histogram), pairs)


_FEWEST_CORRELATED = 20
"""The means and correlations of fewer rows would come near to giving them away."""
_MOST_SORTED = 5_000
_MOST_COPIED = 1_000_000
_SHARE_UNIT = 1e-6


def profiles_of(state: ModelState, features: Features, rows: Drawn, chosen: Integers) -> Profiles:
    """`chosen` are places among the schema's numbers and then its texts."""
    assert state.scorer is not None
    design, count, size = state.scorer.design, len(state.scorer.design.schema.numbers), float(rows.draws.sum())
    numbers, texts = chosen[chosen < count], chosen[chosen >= count] - count
    values = _columns(features.numbers, rows.places, numbers)
    ordered = np.sort(values[:, :: math.ceil(len(rows.places) / _MOST_SORTED)], axis=1)
    ranges, wholes = spans(ordered), (np.nansum(np.abs(ordered - np.rint(ordered)), axis=1) == 0).tolist()
    fine = bin_count(size)
    axes = [axis_over(*span, fine, whole) for span, whole in zip(ranges, wholes, strict=True)]
    levels = tuple(np.argsort(-design.shares[text], kind="stable")[:MOST_LEVELS] for text in texts)
    singles = [bins_of(values, axes)]
    for text, codes in zip(texts, levels, strict=True):
        slots = np.full(len(design.shares[text]) + 1, SLOTS - 1)
        slots[codes] = np.arange(len(codes))
        singles.append(slots[features.codes[rows.places, text]][None])

    side = int(min(max(0.7 * math.sqrt(size), 3), 22))
    coarse = [axis_over(*span, side, whole) for span, whole in zip(ranges[:MOST_PAIRED], wholes, strict=False)]
    bins = bins_of(values[: len(coarse)], coarse)
    first, second = np.array(list(combinations(range(len(coarse)), 2)), dtype=int).reshape(-1, 2).T

    classes = _shown_classes(state, rows)
    if len(classes):
        rows = replace(rows, observed=rows.observed[:, classes], predicted=rows.predicted[:, classes])
        unit = _SHARE_UNIT
    else:
        rows = _as_averaged(state, features, rows)
        # A count over a tiny exposure is a huge rate, which says nothing of the size of a mean.
        unit = _unit_of(rows.predicted if state.has_exposure else rows.observed)
    filled = values if design.schema.complete else np.where(np.isnan(values), design.fill[numbers, None], values)
    means, correlations = _moments(filled, rows.weights)
    return Profiles(
        state.held_out.source,
        rows.row_count,
        float(rows.weights.sum()),
        classes,
        numbers,
        tuple(axes),
        texts,
        levels,
        _tally(np.concatenate(singles), SLOTS, rows, unit, with_predictions=True),
        tuple(coarse),
        _tally(bins[first] * SLOTS + bins[second], SLOTS**2, rows, unit, with_predictions=False),
        means if size >= _FEWEST_CORRELATED else design.fill[numbers],
        correlations if size >= _FEWEST_CORRELATED else None,
    )


def _as_averaged(state: ModelState, features: Features, rows: Drawn) -> Drawn:
    """A regression's rows on the scale on which their means are taken. Rates are weighted by their exposures."""
    family = state.outcome.family
    if family.averages_links:
        return replace(rows, observed=family.link(rows.observed))
    if not state.has_exposure:
        return replace(rows, predicted=family.mean(rows.predicted).clip(-LARGEST, LARGEST))
    logs = features.offsets[rows.places].sum(axis=1, keepdims=True)
    exposures = np.exp(logs - logs.max()).clip(1e-100)[:, 0]
    return replace(
        rows,
        observed=(rows.observed * np.exp(-logs)).clip(max=LARGEST),
        predicted=family.mean(rows.predicted - logs).clip(max=LARGEST),
        weights=rows.weights * exposures / exposures.mean(),
    )


def _columns(numbers: Floats, rows: Integers, columns: Integers) -> Floats:
    """(columns, rows). Two `take`s are the quickest way, where the first does not copy far too much."""
    if len(rows) * numbers.shape[1] <= _MOST_COPIED:
        return np.asarray(take_rows(numbers, rows).T.take(columns, axis=0), dtype=np.float64)
    return np.ascontiguousarray(numbers[np.ix_(rows, columns)].T, dtype=np.float64)


def _unit_of(y: Floats) -> float:
    """A thousandth of the spread or less, but no finer than a float can count in."""
    return float(10.0 ** math.floor(math.log10(max(y.std() / 1e3, np.abs(y).max() / 1e14, 1e-100))))


def _shown_classes(state: ModelState, rows: Drawn) -> Integers:
    if state.outcome.positive is not None:
        return np.array([state.outcome.positive])
    totals = (rows.weights @ rows.observed)[: len(state.outcome.classes)]
    return np.sort(np.argsort(-totals, kind="stable")[:MOST_CLASSES])


def _tally(bins: Integers, size: int, rows: Drawn, unit: float, with_predictions: bool) -> Tally:
    """`bins` (variables, n) are each below `size`."""
    cells = (bins + size * np.arange(len(bins))[:, None]).ravel()

    def sums(values: Floats) -> Floats:
        return np.bincount(cells, values[None].repeat(len(bins), axis=0).ravel())

    def means(columns: Floats) -> Floats:
        totals = np.column_stack([sums(rows.weights * column)[kept] for column in columns.T])
        return np.asarray(np.rint(totals / weights[:, None] / unit).clip(-1e150, 1e150))

    draws = sums(rows.draws)
    kept = np.flatnonzero(draws >= FEWEST_ROWS)
    counted = np.array_equal(rows.weights, rows.draws)
    weights = (draws if counted else sums(rows.weights))[kept]
    predicted = means(rows.predicted) if with_predictions else None
    return Tally(kept, weights if counted else rounded(weights), means(rows.observed), predicted, unit)


def _moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    shares = weights / weights.sum()
    means = values @ shares
    centred = (values - means[:, None]) * np.sqrt(shares)
    products = centred @ centred.T
    sizes = np.sqrt(np.maximum(np.diag(products), 1e-300))
    correlations = np.rint(products / sizes / sizes[:, None] / CORRELATION_UNIT)
    return means, correlations[~np.tri(len(values), dtype=bool)]
