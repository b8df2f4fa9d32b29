"""What was true, and what was predicted, along each of the most influential features and over pairs of them."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np

from betahat_models.arrays import Floats, Integers, take_rows
from betahat_models.features.schema import Features
from betahat_models.state import ModelState
from betahat_models.summaries.binning import axis_over, bin_count, bins_of, rounded, spans
from betahat_models.summaries.content import (
    CORRELATION_UNIT,
    FEWEST_ROWS,
    MOST_CLASSES,
    MOST_LEVELS,
    MOST_PAIRED,
    SLOTS,
    Profiles,
    Tally,
)
from betahat_models.summaries.judged import Drawn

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
    unit = _SHARE_UNIT if len(classes) else _unit_of(rows.observed)
    if len(classes):
        rows = replace(rows, observed=rows.observed[:, classes], predicted=rows.predicted[:, classes])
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
