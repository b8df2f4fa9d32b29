"""From a fit to the totals for its plots, at a cost that is bounded whatever the size of its rows."""

import math
from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from betahat_models.calibration.censoring import FollowUp
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers, Mask, take_rows
from betahat_models.core.statistics import quantiles
from betahat_models.families.family import Family
from betahat_models.families.losses import log_softmax
from betahat_models.model.predictor import ModelState
from betahat_models.model.scorer import Scorer
from betahat_models.options import AdjustOptions
from betahat_models.plot_data.content import (
    BANDS,
    CORRELATION_UNIT,
    FEWEST_ROWS,
    MOST_CLASSES,
    MOST_LEVELS,
    MOST_PAIRED,
    MOST_PATHS,
    MOST_PROFILED,
    MOST_RANKED,
    SLOTS,
    Paths,
    Profiles,
    Ranking,
    Residuals,
    Scores,
    Summaries,
    Tally,
    axis_over,
    bin_count,
    bins_of,
    read_summaries,
    rounded,
    spans,
    write_summaries,
)
from betahat_models.plot_data.effects import term_scales
from betahat_models.rows.training import Rows
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import Features
from betahat_models.schema.outcome import Outcome

_MOST_ROWS = 30_000
_MOST_TALLIED = 400_000
"""Rows × features."""
_MOST_MEASURED = 1_000_000
_FEWEST_MEASURED = 100


def summaries_of(
    state: ModelState, rows: Rows, indices: Integers, scores: Floats, weights: Floats, path: Mapping[float, Scorer]
) -> bytes:
    """Total up what a fit's plots are drawn from.

    `rows` are the training rows, or a uniform sample of them. Those at `indices` were held out, and got these `scores`
    and `weights`. `path` has one fold's model at each penalty.
    """
    assert state.scorer is not None
    deviations = _deviations(rows)
    features = state.scorer.design.schema.indexed
    ranked = [index for index in state.scorer.by_influence(deviations) if features[index].type != "free_text"]
    chosen = np.array(ranked[:MOST_PROFILED], dtype=int)
    judged = _draw(state, rows.y, indices, scores, weights, min(_MOST_ROWS, _MOST_TALLIED // max(len(chosen), 1)))
    classifier = bool(state.outcome.classes)
    return write_summaries(
        Summaries(
            scores_of(state) if classifier else None,
            deviations,
            _profiles(state, rows.features, judged, chosen),
            None if classifier else _residuals(state.outcome.family, judged),
            _paths(path, deviations, state.report["penalty"], state.outcome.family),
        )
    )


def with_new_probabilities(state: ModelState) -> bytes:
    """Bring the summaries up to date for a state whose calibrator and held-out rows are new."""
    summaries = read_summaries(state)
    if (profiles := summaries.profiles) is not None:
        profiles = replace(profiles, singles=replace(profiles.singles, predicted=None))
    return write_summaries(replace(summaries, scores=scores_of(state), profiles=profiles))


def _deviations(rows: Rows) -> Floats:
    """The standard deviation of each number's known values, with the divisor n, as the penalty has it."""
    numbers = rows.features.numbers
    weights = rows.weights
    most = min(max(_MOST_MEASURED // max(numbers.shape[1], 1), _FEWEST_MEASURED), _MOST_ROWS)
    if len(weights) > most:
        sample = np.sort(np.random.default_rng(0).choice(len(weights), most, replace=False))
        numbers = take_rows(numbers, sample)
        weights = weights[sample]
    gaps = np.isnan(numbers)
    totals = weights.sum()
    if has_gaps := gaps.any():
        numbers = np.where(gaps, 0.0, numbers)
        totals = np.maximum(weights @ ~gaps, 1e-300)
    centred = numbers - weights @ numbers / totals
    if has_gaps:
        centred[gaps] = 0.0
    return rounded(np.sqrt(weights @ np.square(centred, out=centred) / totals))


def _paths(path: Mapping[float, Scorer], deviations: Floats, chosen: float, family: Family) -> Paths | None:
    """The largest coefficients at each penalty, unless there is no path to draw."""
    penalties = sorted(penalty for penalty in path if penalty > 0)
    if len(penalties) < 2 or chosen not in path or path[chosen].output is not None:
        return None
    design = path[chosen].design
    first = int(design.intercept)
    scales = term_scales(design, deviations)
    # Where the lasso has left a coefficient at 0, the weakest penalty tells which would come in.
    distinct = slice(None if family.score_per_class else 1)  # Any further scores share the first one's slopes.
    sizes = sum(
        share * np.abs(path[penalty].stated[distinct, first:]) for penalty, share in ((chosen, 1), (penalties[0], 1e-9))
    )
    scores, terms = np.divmod(np.argsort(-(sizes * scales), axis=None, kind="stable")[:MOST_PATHS], max(len(scales), 1))
    if not len(terms):
        return None
    values = np.column_stack([path[penalty].stated[scores, first + terms] for penalty in penalties])
    names = tuple(design.names[first + term] for term in terms.tolist())
    return Paths(np.array(penalties), names, scores, rounded((values * scales[terms, None]).clip(-1e150, 1e150)))


@dataclass(frozen=True)
class _Drawn:
    """A sample of the held-out rows. `observed` and `predicted` are class shares (n, K), or true values and scores."""

    indices: Integers
    observed: Floats
    predicted: Floats
    weights: Floats
    """What each stands for, after the sampling and any correction for prevalence."""
    draws: Floats
    """How many rows each is."""

    @property
    def row_count(self) -> int:
        """How many distinct rows there are. One that counts many times has a piece in several folds."""
        return int(np.count_nonzero(np.bincount(self.indices)))


def _draw(state: ModelState, y: Floats, indices: Integers, scores: Floats, weights: Floats, most: int) -> _Drawn:
    """Draw about `most` of the rows of `y` at `indices`. Half are shared out by class, for the rare ones."""
    y = take_rows(y, indices)
    draws = state.held_out.weighting.draws(weights)
    outcome = state.outcome
    if outcome.family.is_censored:
        logs = log_softmax(outcome.logits(scores))
        follow_up = FollowUp(outcome.family.horizon, np.exp(logs), logs, y, weights, draws)
        weights = weights * follow_up.censoring_factors()
        y = np.eye(2)[follow_up.events.astype(int)]
        known = np.flatnonzero(weights)
        indices, y, scores, weights, draws = (take_rows(array, known) for array in (indices, y, scores, weights, draws))
    weights = state.population_weights(y, weights)
    if len(indices) > most:
        labels = np.rint(y @ np.arange(y.shape[1])).astype(int)  # Far quicker than `argmax`, and 0 for a regression.
        sizes = np.maximum(np.bincount(labels), 1)
        chances = np.minimum(most / 2 * (1 / len(indices) + 1 / (len(sizes) * sizes)), 1)[labels]
        rows = np.flatnonzero(np.random.default_rng(0).random(len(indices)) < chances)
        indices, y, scores, draws = (take_rows(array, rows) for array in (indices, y, scores, draws))
        weights = weights[rows] / chances[rows]
    if not outcome.classes:
        return _Drawn(indices, y, np.nan_to_num(scores).clip(-LARGEST, LARGEST), weights, draws)
    logits = state.served(outcome.logits(scores), AdjustOptions())
    return _Drawn(indices, y, np.nan_to_num(np.exp(log_softmax(logits))), weights, draws)


_STEPS, _STEPS_OF_MANY = 100, 40
"""Thresholds at equal steps along the ROC curve. A rare class thus gets as many as a common one."""
_PROBABILITIES = np.concatenate([[0.001, 0.002, 0.005, 0.01], np.arange(1, 50) / 50, [0.99, 0.995, 0.999]])
_SUREST = 1e6
_WIDEST = 14.0
"""The histogram ends at probabilities of about one in a million."""


def scores_of(state: ModelState, only: int | None = None) -> Scores:
    """Rank the held-out rows for the commonest classes, or `only` one. A soft target counts as its likeliest."""
    sample = state.held_out_sample(AdjustOptions())
    labels = sample.labels
    count = len(sample.classes)
    commonest = _shown_classes(state.outcome, np.bincount(labels, sample.weights, count), MOST_RANKED).tolist()
    indices = commonest if only is None else [only]
    wanted = np.array([0.5])
    if sample.positive is not None:
        wanted = np.append(np.clip(state.threshold or 0, 1e-15, 1 - 1e-15), _PROBABILITIES)
    steps = _STEPS if count <= MOST_CLASSES else _STEPS_OF_MANY
    fixed = np.log(wanted / (1 - wanted))
    kept = len(state.held_out.y)
    return Scores(
        state.calibration["row_count"] if kept == state.held_out.row_count else kept,
        tuple(_ranking(sample, index, labels == index, steps, fixed) for index in indices),
    )


def _ranking(sample: Sample, index: int, happened: Mask, steps: int, fixed: Floats) -> Ranking:
    """Total one class between thresholds. `fixed` are wanted if the rows allow, the first above all."""
    scores = np.fmax(np.minimum(sample.log_odds[:, index], _SUREST), -_SUREST)
    order = np.argsort(scores)
    scores = scores[order]
    weights = sample.weights[order]
    happened = happened[order]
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
    events, others = (np.bincount(bins, side, len(thresholds) + 1) for side in (events, others))
    return Ranking(index, thresholds, events, others, axis)


def _apart(below: Floats, total: float) -> Integers:
    """Choose among thresholds with so many rows `below`, so that between any two lie no rows or enough.

    The earlier ones have their way.
    """
    taken = [0.0, total]
    for rows in dict.fromkeys(below.tolist()):
        index = bisect(taken, rows, 1, len(taken) - 1)
        if taken[index - 1] + FEWEST_ROWS <= rows <= taken[index] - FEWEST_ROWS:
            taken.insert(index, rows)
    kept = np.array(taken)
    return np.flatnonzero(kept[kept.searchsorted(below).clip(max=len(kept) - 1)] == below)


_FEWEST_GROUPED = 10
"""With fewer, a group's outer bands would be its least and its greatest row."""
_MOST_GROUPS = 20
_NORMAL = np.arange(-35, 36) / 10


def _residuals(family: Family, rows: _Drawn) -> Residuals | None:
    """Summarise a regression's residuals, unless there are too few to group."""
    size = float(rows.draws.sum())
    if size < 2 * _FEWEST_GROUPED:
        return None
    order = np.argsort(rows.predicted[:, 0])
    predicted = rows.predicted[order, 0]
    shares = rows.weights[order] / rows.weights.sum()
    draws = rows.draws[order]
    residuals = family.pearson(rows.observed[order, 0], predicted).clip(-2 * LARGEST, 2 * LARGEST)
    mean = float(shares @ residuals)
    deviation = float(np.sqrt(shares @ (residuals - mean) ** 2))

    count = int(min(np.sqrt(size) / 2, _MOST_GROUPS))
    groups = []
    of_row = ((np.cumsum(draws) - draws / 2) / size * count).astype(int)
    for group in np.split(np.arange(len(order)), np.flatnonzero(np.diff(of_row)) + 1):
        if draws[group].sum() >= _FEWEST_GROUPED:
            parts = shares[group] / shares[group].sum()
            level = parts @ residuals[group]
            error = np.sqrt((parts**2 / draws[group]) @ (residuals[group] - level) ** 2)
            groups.append([parts @ predicted[group], level, error, *quantiles(residuals[group], parts, BANDS)])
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
_SHARE_UNIT = 1e-6


def _profiles(state: ModelState, features: Features, rows: _Drawn, chosen: Integers) -> Profiles:
    """Tally the rows along the `chosen` features, which are indices of `Schema.indexed`."""
    assert state.scorer is not None
    design = state.scorer.design
    count = len(design.schema.numbers)
    size = float(rows.draws.sum())
    numbers = chosen[chosen < count]
    texts = chosen[chosen >= count] - count
    values = np.ascontiguousarray(features.numbers[np.ix_(rows.indices, numbers)].T, dtype=np.float64)
    ordered = np.sort(values[:, :: math.ceil(len(rows.indices) / _MOST_SORTED)], axis=1)
    ranges = spans(ordered)
    wholes = (np.nansum(np.abs(ordered - np.rint(ordered)), axis=1) == 0).tolist()
    fine = bin_count(size)
    axes = [axis_over(*span, fine, whole) for span, whole in zip(ranges, wholes, strict=True)]
    levels = tuple(np.argsort(-design.shares[text], kind="stable")[:MOST_LEVELS] for text in texts)
    singles = [bins_of(values, axes)]
    for text, codes in zip(texts, levels, strict=True):
        slots = np.full(len(design.shares[text]) + 1, SLOTS - 1)
        slots[codes] = np.arange(len(codes))
        singles.append(slots[features.codes[rows.indices, text]][None])

    side = int(min(max(0.7 * math.sqrt(size), 3), 22))
    coarse = [axis_over(*span, side, whole) for span, whole in zip(ranges[:MOST_PAIRED], wholes, strict=False)]
    bins = bins_of(values[: len(coarse)], coarse)
    first, second = np.array(list(combinations(range(len(coarse)), 2)), dtype=int).reshape(-1, 2).T

    classes = _shown_classes(state.outcome, rows.weights @ rows.observed, MOST_CLASSES)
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


def _as_averaged(state: ModelState, features: Features, rows: _Drawn) -> _Drawn:
    """Put a regression's rows on the scale on which their means are taken. Rates are weighted by their exposures."""
    family = state.outcome.family
    if family.averages_links:
        return replace(rows, observed=family.link(rows.observed))
    if not state.has_exposure:
        return replace(rows, predicted=family.mean(rows.predicted).clip(-LARGEST, LARGEST))
    logs = features.offsets[rows.indices].sum(axis=1, keepdims=True)
    exposures = np.exp(logs - logs.max()).clip(1e-100)[:, 0]
    return replace(
        rows,
        observed=(rows.observed * np.exp(-logs)).clip(max=LARGEST),
        predicted=family.mean(rows.predicted - logs).clip(max=LARGEST),
        weights=rows.weights * exposures / exposures.mean(),
    )


def _unit_of(y: Floats) -> float:
    """The unit of a tally's means: a thousandth of the spread or less, but no finer than a float can count in."""
    return float(10.0 ** math.floor(math.log10(max(y.std() / 1e3, np.abs(y).max() / 1e14, 1e-100))))


def _shown_classes(outcome: Outcome, totals: Floats, most: int) -> Integers:
    """The indices of the positive class, or of the `most` that have the greatest totals."""
    if outcome.positive is not None:
        return np.array([outcome.positive])
    return np.sort(np.argsort(-totals[: len(outcome.classes)], kind="stable")[:most])


def _tally(bins: Integers, size: int, rows: _Drawn, unit: float, with_predictions: bool) -> Tally:
    """Total the rows in each cell. `bins` (variables, n) are each below `size`."""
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
