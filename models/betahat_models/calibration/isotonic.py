"""Isotonic curves: the best rising map from a class's probability to its rate."""

import numpy as np

from betahat_models.calibration.sample import against_rest
from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats
from betahat_models.families.losses import softplus

CERTAIN = 1e200
"""The log odds that stands for a probability of exactly 1. No score comes near it."""
_LIKELIEST = float(np.log(0.6))
"""Only one class of a row can have a greater log probability."""
_SAME_SCORE = 1e-13
"""Log odds that are nearer than this, as a share of their size, are one score that was worked out in two ways."""


def class_log_odds(logs: Floats) -> Floats:
    """The finite log odds that curves take, from log probabilities (n, K). Of two classes, the second's alone."""
    logs = np.maximum(logs, -CERTAIN)
    return np.diff(logs) if logs.shape[1] == 2 else against_rest(logs, np.exp(logs))


def fit_curve(log_odds: Floats, y: Floats, weights: Floats) -> Floats:
    """Fit one class's isotonic curve (2, m): its knots, and the rate at each.

    Between knots it is linear in the probability. The knots are kept as log odds, because every probability past a
    log odds of 37 rounds to 1, and every one below −745 to 0. The weights count outcomes, and half of one at each end
    keeps the curve away from 0 and 1.
    """
    from scipy.optimize import isotonic_regression  # Slow to import, and wanted only here.

    points, ranks = np.unique(log_odds, return_inverse=True)
    is_new = np.diff(points, prepend=-np.inf) > _SAME_SCORE * np.maximum(np.abs(points), 1)
    points, ranks = points[is_new], (np.cumsum(is_new) - 1)[ranks]
    totals, events = np.bincount(ranks, weights), np.bincount(ranks, weights * y)
    events[0] += 0.5
    np.add.at(totals, [0, -1], 0.5)
    fitted = isotonic_regression(events / totals, weights=totals)
    ends = np.unique(np.concatenate([fitted.blocks[:-1], fitted.blocks[1:] - 1]))
    return np.array([points[ends], fitted.x[ends]])


def rates_at(curve: Floats, log_odds: Floats) -> Floats:
    """Read a curve at these log odds. It is flat outside its knots."""
    knots, rates = curve
    if len(knots) == 1:
        return np.full(len(log_odds), rates[0])
    z = log_odds.clip(knots[0], knots[-1])
    piece = np.searchsorted(knots[1:-1], z, side="right")
    low, high = knots[piece], knots[piece + 1]
    # (σ(z) − σ(low)) / (σ(high) − σ(low)), where σ(z) − σ(low) = σ(z)·σ(−low)·(1 − exp(low − z)).
    along = np.exp(softplus(-high) - softplus(-z)) * np.expm1(low - z) / np.expm1(low - high)
    return np.asarray(np.minimum(rates[piece] + along * np.diff(rates)[piece], rates[piece + 1]))


def rates_at_probabilities(curve: Floats, probabilities: Floats) -> Floats:
    """Read a curve of artifact format 1, whose knots are probabilities."""
    scale = 2.0**500  # It changes no digit, and keeps the slope between two tiny knots finite.
    return np.asarray(np.interp(probabilities * scale, curve[0] * scale, curve[1]))


def log_odds_expression(logs: ex.Expression) -> ex.Expression:
    """Express `class_log_odds` of every class, for an export."""
    logs = ex.maximum(logs, -CERTAIN)
    is_top = logs > _LIKELIEST
    others = ex.log_sum_exp(ex.where(is_top, -CERTAIN, logs))
    return logs - ex.where(is_top, others, ex.log(1.0 - ex.exp(ex.minimum(logs, _LIKELIEST))))


def rates_expression(curve: Floats, inputs: ex.Expression, on_log_odds: bool) -> ex.Expression:
    """Express `rates_at` or `rates_at_probabilities`, for an export."""
    # A curve of one knot is flat, as is one with that rate at 0 and at 1.
    knots, rates = curve if curve.shape[1] > 1 else np.array([[0, 1], curve[1].repeat(2)])
    z = ex.clip(inputs, knots[0], knots[-1])
    piece = ex.Bin(z, knots[1:-1])

    def of_piece(values: Floats) -> ex.Expression:
        return ex.Lookup(values[:, None], piece)

    if on_log_odds:
        part = (1.0 - ex.exp(of_piece(knots[:-1]) - z)) / of_piece(-np.expm1(-np.diff(knots)))
        along = ex.exp(of_piece(softplus(-knots[1:])) + ex.log_expit(z)) * part
    else:
        along = (z - of_piece(knots[:-1])) / of_piece(np.diff(knots))
    return ex.minimum(of_piece(rates[:-1]) + along * of_piece(np.diff(rates)), of_piece(rates[1:]))
