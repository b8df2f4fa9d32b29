"""From training rows to a baseline, at a cost that is bounded whatever their size."""

from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import block_slices
from betahat_models.model.baseline import EDGES, MAX_FEATURES, MAX_LEVELS, STRANGE, Baseline
from betahat_models.model.scorer import Scorer
from betahat_models.model.state import ModelState
from betahat_models.monitoring.history import History
from betahat_models.monitoring.quantity_rules import quantity_rule
from betahat_models.monitoring.records import (
    cells_of,
    from_logits,
    kept_scores,
    live_weights,
    watched_score,
    with_gaps_marked,
)
from betahat_models.rows.training import Rows
from betahat_models.schema.features import Features

_MOST_ROWS = 10_000
_FEWEST_ROWS = 200
_MOST_WATCHED_NUMBERS = 1_000_000
_MOST_SCORED_NUMBERS = 20_000_000
_LEAST_COUNT = 10
"""Of many levels, one that was drawn less often than this may be among the commonest by luck."""


def summarise(state: ModelState, rows: Rows) -> Baseline:
    """Make the baseline of a fit from a sample of its rows."""
    assert state.scorer is not None
    schema = state.scorer.design.schema
    weights = live_weights(state, rows.weights)
    numbers, texts = _watched(state.scorer)
    draws = state.held_out.weighting.draws(weights)
    most = min(
        _MOST_ROWS,
        _MOST_WATCHED_NUMBERS // (1 + len(numbers) + len(texts)),
        _MOST_SCORED_NUMBERS // (len(schema.features) + rows.y.shape[1]),
    )
    chosen, shares, worth = _drawn(state.population_weights(rows.y, weights), draws, max(most, _FEWEST_ROWS))
    features = rows.features if len(chosen) == len(weights) else rows.features.take(chosen)
    kept = kept_scores(state, state.scorer.scores(features), features, with_errors=False)
    features = with_gaps_marked(schema, features)
    for text in texts:
        # Good and Turing: new rows bring an unseen level about as often as training has one that it saw just once.
        seen = np.bincount(rows.features.codes[:, text] + 1, np.ceil(draws))[1:]
        codes = features.codes[:, text]
        codes[(codes >= 0) & np.append(seen <= 1, [False, False])[codes]] = STRANGE
    baseline = _baseline_of(state, kept, features, shares, worth)
    if state.outcome.classes:
        return baseline
    errors = quantity_rule(state).errors(History(chosen, kept, rows.y[chosen, 0], shares))
    return replace(baseline, residuals=errors.estimates.clip(-100, 100), information=errors.information)


def summarise_outputs(state: ModelState) -> Baseline:
    """Make the baseline of a calibrator, whose only input is the score."""
    held = state.held_out
    weights = state.population_weights(held.y, live_weights(state, held.weights))
    chosen, shares, worth = _drawn(weights, held.draws, _MOST_ROWS)
    return _baseline_of(state, from_logits(held.logits[chosen]), None, shares, worth)


def _drawn(weights: Floats, draws: Floats, most: int) -> tuple[Integers, Floats, float]:
    """Draw rows, and give the share that each stands for and how many independent rows they are worth."""
    shares = weights / weights.sum()
    random = np.random.default_rng(0)
    worth = float(1 / (shares**2 / draws).sum())
    if len(weights) <= most:
        return np.arange(len(weights)), shares, worth
    if weights.min() == weights.max():
        return np.sort(random.choice(len(weights), most, replace=False)), np.full(most, 1 / most), min(most, worth)
    return np.sort(random.choice(len(weights), most, p=shares)), np.full(most, 1 / most), 1 / (1 / most + 1 / worth)


def _watched(scorer: Scorer | None) -> tuple[Integers, Integers]:
    """The indices of the number and the text features to watch: all, or those that move the score most."""
    if scorer is None:
        return np.arange(0), np.arange(0)
    schema = scorer.design.schema
    count = len(schema.numbers)
    indices = np.arange(len(schema.features))
    if len(indices) > MAX_FEATURES:
        indices = np.sort(scorer.by_influence(None)[:MAX_FEATURES])
    return indices[indices < count], indices[indices >= count] - count


def _baseline_of(state: ModelState, kept: Floats, features: Features | None, shares: Floats, worth: float) -> Baseline:
    """Choose each variable's cells, and count the rows' shares in them."""
    numbers, texts = _watched(state.scorer)
    values, codes = watched_score(state, kept)
    # One row's score differs in its last digits from one batch to another, and no edge may fall between those.
    digits, powers = np.frexp(values)
    values = np.ldexp(digits.round(9), powers)
    if features is not None:
        values = np.hstack([values, features.numbers.take(numbers, axis=1)])
        codes = np.hstack([features.codes[:, texts], codes])
    levels = tuple(_commonest(column) for column in codes.T)
    baseline = Baseline(worth, numbers, _edges(values), texts, levels, np.empty(0), np.zeros(2))
    return replace(baseline, shares=cell_shares(state, baseline, kept, features, shares).round(7))


def cell_shares(
    state: ModelState, baseline: Baseline, kept: Floats, features: Features | None, shares: Floats
) -> Floats:
    """Add up the rows' shares in each of the baseline's cells."""
    totals = np.zeros(baseline.starts[-1])
    for rows in block_slices(len(kept), len(baseline.starts) - 1):
        cells = cells_of(state, baseline, kept[rows], None if features is None else features.take(rows))
        totals += np.bincount(cells.ravel(), np.repeat(shares[rows], cells.shape[1]), len(totals))
    return totals


def _commonest(codes: Integers) -> Integers:
    present, counts = np.unique(codes[codes >= 0], return_counts=True)
    if len(present) <= MAX_LEVELS:
        return present
    first = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    return np.asarray(np.sort(present[first[counts[first] >= _LEAST_COUNT]]))


def _edges(values: Floats) -> Floats:
    """For each column, the boundary between two distinct values that is nearest to each decile. Some may repeat."""
    ordered = np.sort(np.ascontiguousarray(values.T), axis=1)
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)[:, None]
    ranks = counts * np.arange(1, EDGES + 1) // (EDGES + 1)
    deciles = np.take_along_axis(ordered, ranks, axis=1)
    below, through = (
        np.array([column.searchsorted(values_at, side) for column, values_at in zip(ordered, deciles, strict=True)])
        for side in ("left", "right")
    )
    lower = (through == counts) | ((below > 0) & (ranks - below <= through - ranks))
    cut = np.where(lower, below, through).clip(0, len(values) - 1)
    edges = (np.take_along_axis(ordered, cut - 1, axis=1) + np.take_along_axis(ordered, cut, axis=1)) / 2
    # A column that never varied gets a bin of its own, so that any other value shows.
    around = deciles + 1e-6 * np.maximum(np.abs(deciles), 1e-6) * np.where(np.arange(EDGES), 1, -1)
    return np.sort(np.nan_to_num(np.where((below == 0) & (through == counts), around, edges)), axis=1)
