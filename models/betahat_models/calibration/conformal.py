"""Conformal prediction: sets and intervals that hold the truth as often as they say."""

from dataclasses import dataclass

import numpy as np

from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers, Mask


@dataclass(frozen=True)
class ConformityScores:
    """How badly held-out rows were predicted, in rising order."""

    values: Floats
    reached: Floats
    """The share of the held-out rows, and of one new row, with at most each value."""

    @staticmethod
    def of(values: Floats, weights: Floats, draws: Floats) -> "ConformityScores":
        order = np.argsort(values)
        total = _with_new_row(weights.sum(), (weights**2 / draws).sum())
        return ConformityScores(values[order], np.cumsum(weights[order]) / total)

    def bound(self, coverage: float) -> float:
        """The score that a new row stays within this often. It is infinite where the rows are too few."""
        rank = np.searchsorted(self.reached, coverage - 1e-12)
        return float(self.values[rank]) if rank < len(self.values) else np.inf

    def levels(self, values: Floats) -> Floats:
        """The coverage above which the bound reaches each value."""
        return np.asarray(np.append(0.0, self.reached)[np.searchsorted(self.values, values)])


def _with_new_row(weight: float, squares: float) -> float:
    """Add a new row to a sum of weights. It is more likely to be one of the heavy ones, so weighs as they do."""
    return float(weight + squares / weight)


def conformal_levels(errors: Floats, weights: Floats, draws: Floats, folds: Integers) -> Floats:
    """Give each row the coverage above which the other folds' bound reaches its error. One sort serves all folds."""
    order = np.argsort(errors)
    ordered = errors[order]
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    smaller = np.maximum.accumulate(np.arange(len(errors)) * is_new)
    folds = folds - folds.min()
    squares = np.bincount(folds, weights**2 / draws)
    sorted_weights, sorted_folds = weights[order], folds.astype(np.min_scalar_type(len(squares)))[order]
    levels, reached = np.zeros(len(errors)), np.zeros(len(errors) + 1)
    for fold in np.flatnonzero(np.bincount(folds) < len(folds)).tolist():
        held = np.flatnonzero(sorted_folds == fold)
        np.cumsum(sorted_weights * (sorted_folds != fold), out=reached[1:])
        levels[order[held]] = reached[smaller[held]] / _with_new_row(reached[-1], np.delete(squares, fold).sum())
    return levels


def _class_scores(log_probabilities: Floats) -> Floats:
    """Score each class by −log p. The likeliest is in every set, so it scores 0, which keeps the sets small."""
    top = np.arange(log_probabilities.shape[1]) == log_probabilities.argmax(axis=1)[:, None]
    return np.where(top, 0.0, -log_probabilities)


def class_conformity(sample: Sample) -> ConformityScores:
    rows, classes = np.nonzero(sample.y > 1e-100)
    shares = sample.y[rows, classes]
    values = _class_scores(sample.log_probabilities)[rows, classes]
    return ConformityScores.of(values, sample.weights[rows] * shares, sample.draws[rows] * shares)


def prediction_sets(log_probabilities: Floats, bound: float) -> Mask:
    # The allowance keeps a tie a tie, where the two probabilities were worked out by different routes.
    return np.asarray(_class_scores(log_probabilities) <= bound * (1 + 1e-12))
