"""How a classifier ranks its held-out rows, from which come the ROC curve and all the others by threshold."""

import math
from bisect import bisect

import numpy as np

from betahat_models.arrays import Floats, Integers, Mask
from betahat_models.calibration.sample import Sample
from betahat_models.options.scoring import AdjustOptions
from betahat_models.state import ModelState
from betahat_models.summaries.binning import axis_over, bin_count, spans
from betahat_models.summaries.content import FEWEST_ROWS, MOST_CLASSES, MOST_RANKED, Ranking, Scores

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
