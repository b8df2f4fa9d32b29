"""How a classifier ranks its held-out rows, from which come the ROC curve and all the others by threshold."""

import math

import numpy as np

from betahat_models.arrays import Floats, Mask
from betahat_models.calibration.sample import Sample
from betahat_models.options.scoring import AdjustOptions
from betahat_models.state import ModelState
from betahat_models.summaries.binning import axis_over, bin_count, spans
from betahat_models.summaries.content import FEWEST_ROWS, MOST_CLASSES, MOST_RANKED, Ranking, Scores

_STEPS, _STEPS_OF_MANY = 150, 40
"""Thresholds at equal steps along the ROC curve. A rare class thus gets as many as a common one."""
_PROBABILITIES = np.concatenate([[0.001, 0.002, 0.005], np.arange(1, 100) / 100, [0.995, 0.998, 0.999]])
_SUREST = 1e6
_WIDEST = 14.0
"""The histogram ends at probabilities of about one in a million."""


def scores_of(state: ModelState) -> Scores:
    """As in the metrics, a soft target counts as its likeliest class."""
    sample = state.held_out_sample(AdjustOptions())
    labels, count = sample.y.argmax(axis=1), len(sample.classes)
    if sample.positive is not None:
        places, wanted = [sample.positive], _PROBABILITIES
    else:
        totals = np.bincount(labels, sample.weights, count)
        places, wanted = sorted(np.argsort(-totals, kind="stable")[:MOST_RANKED].tolist()), np.empty(0)
    steps, fixed = _STEPS if count <= MOST_CLASSES else _STEPS_OF_MANY, np.log(wanted / (1 - wanted))
    whole = len(labels) == state.held_out.row_count
    return Scores(
        state.calibration["row_count"] if whole else len(labels),
        tuple(_ranking(sample, place, labels == place, steps, fixed) for place in places),
    )


def _ranking(sample: Sample, place: int, happened: Mask, steps: int, fixed: Floats) -> Ranking:
    scores = sample.log_odds[:, place].clip(-_SUREST, _SUREST)
    order = np.argsort(scores)
    scores, weights, happened = scores[order], sample.weights[order], happened[order]
    events, others = weights * happened, weights * ~happened
    low, high = (min(max(end, -_WIDEST), _WIDEST) for end in spans(scores[None])[0])
    axis = axis_over(low, high, bin_count(sample.draws.sum()))

    along = np.cumsum(events / max(events.sum(), 1e-300) + others / max(others.sum(), 1e-300))
    rows = np.searchsorted(along, np.arange(1, steps) / steps * along[-1])
    firsts, ends = scores.searchsorted(scores[rows], "left"), scores.searchsorted(scores[rows], "right")
    after = np.concatenate([ends, firsts[ends - firsts > 1]])  # Tied rows get a threshold on each side.
    after = after[(after > 0) & (after < len(scores))]
    candidates = np.concatenate([(scores[after - 1] + scores[after]) / 2, fixed, axis.edges])
    # Rounded upwards, so that a probability of exactly 0.3 is not above the threshold 0.3.
    unit = 10.0 ** min(max(4 - math.floor(math.log10(high - low + 1e-12)), 4), 9)
    candidates = np.unique(np.ceil(candidates * unit + 1e-6) / unit)
    cuts = scores.searchsorted(candidates, "right")
    kept = _apart(np.append(0.0, np.cumsum(sample.draws[order]))[cuts].tolist(), float(sample.draws.sum()))
    bins = np.repeat(np.arange(len(kept) + 1), np.diff(cuts[kept], prepend=0, append=len(scores)))
    totals = (np.bincount(bins, own, len(kept) + 1) for own in (events, others))
    return Ranking(place, candidates[kept], next(totals), next(totals), axis)


def _apart(below: list[float], total: float) -> list[int]:
    """The thresholds to keep, so that between any two lie either no rows or enough."""
    kept, last = [], 0.0
    for place, rows in enumerate(below):
        if not (0 < rows - last < FEWEST_ROWS or 0 < total - rows < FEWEST_ROWS):
            kept.append(place)
            last = rows
    return kept
