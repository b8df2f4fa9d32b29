"""What was predicted and what was seen in groups of held-out rows of like risk, through time or by grade."""

from typing import NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.statistics import quantiles
from betahat_models.families.survival import Survival
from betahat_models.model.events import log_hazards
from betahat_models.model.predictor import ModelState
from betahat_models.options import AdjustOptions

FEWEST_GROUPED = 10
"""A curve of fewer rows would be mostly chance, and would come near to showing each."""
_TIMES = 120
_QUANTILES = (np.arange(200) + 0.5) / 200
"""A group's predicted curve is the mean of those at these quantiles of its risk."""


class Curves(NamedTuple):
    """The share of a group with no event yet, at each of some times."""

    times: Floats
    predicted: Floats
    observed: Floats
    """Kaplan–Meier's estimate."""
    row_count: int


def survival_curves(state: ModelState, most: int) -> list[Curves]:
    """Follow groups of rising risk, each for as long as enough of its rows are at risk. No calibrator is applied."""
    family, held = state.outcome.family, state.held_out
    assert isinstance(family, Survival)
    hazards = np.exp(log_hazards(held.logits)[:, 0].clip(max=200))
    grid = np.linspace(0, min(family.follow_up, held.y.max()), _TIMES + 1)
    growth = np.append(0.0, np.exp((family.log_hazards - family.shift).clip(max=200)))
    curves = []
    for rows in _groups(hazards, held.weights, held.draws, most):
        rows = rows[np.lexsort((held.y[rows, 1] == 0, held.y[rows].sum(axis=1)))]  # Of one time, events come first.
        times, weights = held.y[rows].sum(axis=1), held.weights[rows]
        at_risk, rows_at_risk = (np.cumsum(each[::-1])[::-1] for each in (weights, held.draws[rows]))
        survival = np.cumprod(np.append(1.0, 1 - (held.y[rows, 1] > 0) * weights / at_risk))
        shown = grid[grid <= times[rows_at_risk >= FEWEST_GROUPED / 2].max(initial=0)]
        typical = quantiles(hazards[rows], weights, _QUANTILES)
        predicted = np.exp(-np.outer(growth[family.times.searchsorted(shown, "right")], typical)).mean(axis=1)
        curves.append(Curves(shown, predicted, survival[times.searchsorted(shown, "right")], len(rows)))
    return curves


def grade_shares(state: ModelState, most: int) -> tuple[Floats, Floats]:
    """Find the predicted and the observed shares (groups, grades) in groups of rising expected grade."""
    sample = state.held_out_sample(AdjustOptions())
    expected = sample.probabilities @ np.arange(len(sample.classes), dtype=float)
    groups = _groups(expected, sample.weights, sample.draws, most)
    predicted, observed = (
        np.array([np.average(shares[rows], 0, sample.weights[rows]) for rows in groups])
        for shares in (sample.probabilities, sample.y)
    )
    return predicted, observed


def _groups(values: Floats, weights: Floats, draws: Floats, most: int) -> list[Integers]:
    """Split rows by rising value into groups of about equal weight. Ties stay together, and no group is thin."""
    edges = quantiles(values, weights, np.arange(1, most) / most)
    bins = np.searchsorted(edges, values)
    reached = np.cumsum(np.bincount(bins, draws, most))
    ends, before = [], 0.0
    for index, rows in enumerate(reached):
        if min(rows - before, reached[-1] - rows) >= FEWEST_GROUPED:
            ends.append(index)
            before = rows
    groups = np.searchsorted(ends, bins)
    return [np.flatnonzero(groups == group) for group in range(len(ends) + 1)]
