"""A baseline of training's rows and scores, and whether live ones are spread as those were. It needs no outcomes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import block_slices
from betahat_models.core.statistics import effective_count
from betahat_models.families.losses import expit
from betahat_models.model.baseline import EDGES, GAP, MAX_FEATURES, MAX_LEVELS, STRANGE, Baseline
from betahat_models.model.predictor import ModelState
from betahat_models.model.scorer import Scorer
from betahat_models.monitoring.history import History, Tallies, shown_time, stretch_starts
from betahat_models.monitoring.quantity_rules import optimism, quantity_rule
from betahat_models.monitoring.records import (
    cells_of,
    date_variables,
    from_logits,
    kept_scores,
    live_weights,
    watched_score,
    with_gaps_marked,
)
from betahat_models.rows.training import Rows
from betahat_models.schema.features import MISSING_LEVEL, Feature, Features
from betahat_models.schema.words import FEWEST_HOLDERS
from betahat_models.tables import cell_text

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
    if state.held_out.weighting.of_trials and rows.groups is None:
        draws = np.ones(len(weights))  # That a row's trials err together says nothing of its features.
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
        is_scarce = seen <= 1
        if (feature := schema.texts[text]).type == "free_text":  # Without this row, its word would not have been kept.
            is_scarce = rows.features.words[schema.free_texts.index(feature)].sign().sum(axis=0) <= FEWEST_HOLDERS
        codes[(codes >= 0) & np.append(is_scarce, [False, False])[codes]] = STRANGE
    baseline = _baseline_of(state, kept, features, shares, worth)
    if state.held_out.weighting.of_trials:
        cases = shares * rows.weights[chosen] / weights[chosen]
        return replace(baseline, case_shares=cell_shares(state, baseline, kept, features, cases / cases.sum()).round(7))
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


def summarise_scores(state: ModelState, kept: Floats, weights: Floats) -> Baseline:
    """Make a baseline of recorded scores alone, for a model that has seen no features."""
    chosen, shares, worth = _drawn(weights, np.ones(len(weights)), _MOST_ROWS)
    return _baseline_of(state, kept[chosen], None, shares, worth)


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
    numbers, texts = _watched(None if features is None else state.scorer)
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


FEWEST_PREDICTIONS = 30
_MATTERS = 0.1
"""The population stability index of a normal variable whose mean has moved by a third of its standard deviation."""
_ALPHA = 2e-4
"""For each stretch, shared among the variables."""
_LEAST_SHARE = 1e-3
"""Keeps the index finite for an empty cell. A cell that training never filled then matters from 3% of the rows."""
_MOST_OPTIMISM = 0.2
"""Past this, a linear model's training scores are too unlike those of new rows for a difference to mean anything."""
_MOST_HELD_OUT = 20_000


@dataclass(frozen=True)
class Comparison:
    """Each array has an entry for each variable."""

    row_count: int
    shares: Floats
    """Of each cell."""
    psi: Floats
    excess: Floats
    """The index, less what chance alone would give."""
    p_values: Floats


class Drift:
    def __init__(self, state: ModelState, baseline: Baseline) -> None:
        self._state = state
        self._baseline = baseline
        self._starts = baseline.starts[:-1]
        self._sizes = np.diff(baseline.starts)
        schema = None if state.scorer is None else state.scorer.design.schema
        watched = [] if schema is None else [schema.numbers[index] for index in baseline.numbers]
        self.features = watched + ([] if schema is None else [schema.texts[index] for index in baseline.texts])
        """The variables after the score."""
        self._dates = [] if schema is None else date_variables(schema, baseline)
        self.has_class = len(state.outcome.classes) > 2
        self._references = [(baseline.shares, np.full(len(self._starts), baseline.row_count))]
        if state.outcome.classes:
            self._references += self._held_out()
        if baseline.case_shares is not None:
            self._references.append((baseline.case_shares, self._references[0][1]))

    def _held_out(self) -> list[tuple[Floats, Floats]]:
        """Two more references for a classifier's score: the held-out rows' shares, and halfway to them.

        Training scores are too extreme if the model overfits, and held-out ones are of slightly other models.
        So the score has drifted only if it is like neither, nor between them.
        """
        state = self._state
        baseline = self._baseline
        trained, worth = self._references[0]
        held = state.held_out
        weights = live_weights(state, held.weights[:_MOST_HELD_OUT])
        draws = held.weighting.draws(weights)
        weights = state.population_weights(held.y[:_MOST_HELD_OUT], weights)
        outputs = replace(baseline, edges=baseline.edges[:1], levels=baseline.levels[len(baseline.texts) :])
        kept = from_logits(held.logits[:_MOST_HELD_OUT])
        is_output = ~np.isin(np.arange(len(worth)), 1 + np.arange(len(self.features)))
        shares = trained.copy()
        shares[is_output.repeat(self._sizes)] = cell_shares(state, outputs, kept, None, weights / weights.sum())
        rows = np.where(is_output, effective_count(weights, draws), worth)
        if held.weighting.of_trials:
            rows = np.minimum(worth, len(weights))
        return [(shares, rows), ((shares + trained) / 2, np.minimum(rows, worth))]

    def compare(self, counts: Integers) -> Comparison:
        """Work out the population stability index, and a two-sample G test, which allows for the baseline's noise."""
        rows = int(counts[: self._sizes[0]].sum())
        live = self._without_calendar(counts / rows)
        results = []
        for trained, worth in self._references:
            others = np.repeat(worth, self._sizes)
            both = (rows * live + others * trained) / (rows + others)
            filled = both > 0
            both = np.where(filled, both, 1.0)
            g = 2 * self._sums(
                rows * scipy.special.xlogy(live, live / both) + others * scipy.special.xlogy(trained, trained / both)
            )
            df = np.maximum(self._sums(filled * 1.0) - 1, 1)
            # Williams's correction, as for cells of equal size: G runs high where they hold few rows.
            g /= 1 + (df + 2) / 6 * (1 / rows + 1 / worth - 1 / (rows + worth))
            psi = self._sums(
                (live - trained) * np.log(np.maximum(live, _LEAST_SHARE) / np.maximum(trained, _LEAST_SHARE))
            )
            results.append((psi, psi - df * (1 / rows + 1 / worth), scipy.special.chdtrc(df, np.maximum(g, 0))))
        psi, excess, p_values = np.moveaxis(np.array(results), 1, 0)
        return Comparison(rows, counts / rows, psi.min(axis=0), excess.min(axis=0), p_values.max(axis=0))

    def _without_calendar(self, live: Floats) -> Floats:
        """The shares, with each date's move to later bins undone. Earlier dates, gaps and wild values still show."""
        for start in self._starts[self._dates]:
            bins = slice(start, start + EDGES + 1)
            reached = np.cumsum(live[bins])
            trained = np.cumsum(self._baseline.shares[bins])
            live[bins] = np.diff(np.maximum(reached, trained * reached[-1] / max(trained[-1], 1e-100)), prepend=0)
        return live

    def _sums(self, values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values, self._starts))

    def judge(self, tallies: Tallies) -> tuple[Comparison | None, dict[int, dict[str, Any]]]:
        """Compare all the rows, and for each variable that has drifted, find the stretch that shows it most."""
        sizes = tallies.cells[:, : self._sizes[0]].sum(axis=1, dtype=np.int64)
        counts = np.zeros(tallies.cells.shape[1], dtype=np.int64)
        end = len(sizes)
        whole = None
        worst = np.zeros(len(self._starts))
        drifted = {}
        if not self._state.outcome.classes and optimism(self._state) > _MOST_OPTIMISM:
            worst[0] = np.inf
        for start in stretch_starts(tallies.times, sizes):
            counts = counts + tallies.cells[start:end].sum(axis=0, dtype=np.int64)
            end = start
            if not counts.any():
                continue
            whole = self.compare(counts)
            passes = (whole.p_values < _ALPHA / len(worst)) & (whole.excess >= np.maximum(worst, _MATTERS))
            for variable in np.flatnonzero(passes).tolist() if whole.row_count >= FEWEST_PREDICTIONS else ():
                worst[variable] = whole.excess[variable]
                drifted[variable] = {
                    "since": shown_time(tallies.times[start]),
                    "prediction_count": whole.row_count,
                    "psi": float(whole.psi[variable]),
                    "p_value": float(whole.p_values[variable]),
                }
        return whole, drifted

    def describe(self, variable: int, whole: Comparison, stretch: dict[str, Any] | None) -> dict[str, Any]:
        span = slice(*self._baseline.starts[variable : variable + 2])
        cells = zip(
            self._labels(variable), self._baseline.shares[span].tolist(), whole.shares[span].tolist(), strict=True
        )
        return {
            "psi": float(whole.psi[variable]),
            "p_value": float(whole.p_values[variable]),
            "drifted": stretch is not None,
            "stretch": stretch,
            "bins": [{"bin": label, "training": old, "live": new} for label, old, new in cells if old or new],
        }

    def _labels(self, variable: int) -> list[str]:
        baseline = self._baseline
        outcome = self._state.outcome
        feature = self.features[variable - 1] if 0 < variable <= len(self.features) else None
        if variable >= len(baseline.edges):
            codes = baseline.levels[variable - len(baseline.edges)]
            names = [cell_text(outcome.classes[code]) if feature is None else feature.levels[code] for code in codes]
            labels = [*names, *[""] * (MAX_LEVELS - len(names)), "(other)", "", ""]
        else:
            edges = baseline.edges[variable]
            if feature is None and not self.has_class:  # Of more classes, the score is a probability already.
                edges = expit(edges) if outcome.classes else outcome.family.mean(edges)
            labels = [*_intervals(feature, edges), "", ""]
        labels[GAP] = MISSING_LEVEL
        labels[STRANGE] = "(out of range)" if variable < len(baseline.edges) else "(unseen)"
        return labels


def _intervals(feature: Feature | None, edges: Floats) -> list[str]:
    if feature is not None and feature.type == "boolean":
        return [
            "true" if low >= 0.5 or high > 1 else "false" for low, high in zip([-1, *edges], [*edges, 2], strict=True)
        ]
    shown = [f"{edge:g}" if feature is None else feature.shown(edge) for edge in edges.tolist()]
    return [
        f"up to {shown[0]}",
        *(f"{shown[index]} to {shown[index + 1]}" for index in range(EDGES - 1)),
        f"above {shown[-1]}",
    ]
