"""Scores of predictions against true values. What is undefined is NaN."""

from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers, ratio
from betahat_models.core.dataset import add
from betahat_models.core.intervals import critical_value
from betahat_models.core.weights import Moments
from betahat_models.model.answers import decide
from betahat_models.schema.outcome import Outcome

ErrorSums: TypeAlias = tuple[Moments, Floats]
"""Of the true values; and the weighted sums of the errors' squares, their sizes, and the family's own errors."""


def error_sums(outcome: Outcome, y: Floats, scores: Floats, weights: Floats) -> ErrorSums:
    with np.errstate(over="ignore", invalid="ignore"):
        errors = (outcome.family.mean(scores) - y)[:, 0]
        losses = outcome.family.errors(y, scores, None)[:, 0]
        return Moments.of(y[:, 0], weights), np.array([weights @ errors**2, weights @ np.abs(errors), weights @ losses])


def error_metrics(outcome: Outcome, sums: ErrorSums) -> dict[str, Any]:
    y, totals = sums
    squared, absolute, loss = totals / y.weight
    return {
        "row_count": y.count,
        "rmse": np.sqrt(squared),
        "mae": absolute,
        "r_squared": 1 - ratio(squared, y.squares / y.weight) if y.low < y.high else np.nan,
        **outcome.family.metrics(loss),
    }


def classification_metrics(sample: Sample, threshold: float | None) -> dict[str, Any]:
    """Score probabilities. A soft target counts as its likeliest class, except in the log loss and the Brier score."""
    count = len(sample.classes)
    weights = sample.weights
    labels = sample.y.argmax(axis=1)
    predicted = decide(sample.probabilities, sample.positive, threshold)
    confusion = np.bincount(labels * count + predicted, weights, count**2).reshape(count, count)
    ranking = _ranking(sample, labels, confusion.sum(axis=1))
    confusion = confusion if sample.totals is None else sample.totals.confusion
    right = np.diag(confusion)
    support = confusion.sum(axis=1)
    claimed = confusion.sum(axis=0)
    rates = {
        "precision": ratio(right, claimed),
        "recall": ratio(right, support),
        "f1": ratio(2 * right, support + claimed),
    }
    # In an average, a class that is never predicted, or never true, scores 0; one that is neither is left out.
    macro = {name: np.nan_to_num(rate[support + claimed > 0]).mean() for name, rate in rates.items()}
    weighted = {name: np.nan_to_num(rate) @ support / support.sum() for name, rate in rates.items()}
    headline = macro if sample.positive is None else {name: rate[sample.positive] for name, rate in rates.items()}
    return {
        "row_count": sample.row_count,
        "accuracy": right.sum() / support.sum(),
        "log_loss": sample.log_loss(),
        "brier": sample.brier(),
        **ranking,
        **headline,
        "confusion": _counts(confusion),
        "by_class": [
            {"class": label, "support": total, **{name: rate[index] for name, rate in rates.items()}}
            for index, (label, total) in enumerate(zip(sample.classes, _counts(support), strict=True))
        ],
        "macro_average": macro,
        "weighted_average": weighted,
    }


def _counts(totals: Floats) -> Any:
    whole = np.all(totals == np.round(totals)) and totals.max() < 2**53
    return (totals.astype(np.int64) if whole else totals).tolist()


def _ranking(sample: Sample, labels: Integers, support: Floats) -> dict[str, Any]:
    """AUC with DeLong's interval, and average precision: for several classes, the mean of each against the rest."""
    present = np.flatnonzero(support)
    if len(present) < 2:
        return dict.fromkeys(("auc", "auc_std_error", "auc_interval", "average_precision"), np.nan)
    indices = present.tolist() if sample.positive is None else [sample.positive]
    curves = (_one_against_rest(sample.log_odds[:, index], labels == index, sample.weights) for index in indices)
    auc, precision, influence = (total / len(indices) for total in reduce(add, curves))
    # DeLong's variance: the sample variance of the rows' placements, within each class.
    influence -= ratio(np.bincount(labels, influence * sample.weights, len(support)), support)[labels]
    draws = np.bincount(labels, sample.draws, len(support))[present]
    squares = np.bincount(labels, sample.variance_weights * influence**2, len(support))[present]
    error = np.sqrt((squares * draws / (draws - 1)).sum()) if draws.min() > 1 else np.nan
    margin = critical_value(0.95, None) * error
    interval = np.clip([auc - margin, auc + margin], 0, 1).tolist() if np.isfinite(error) else np.nan
    return {"auc": auc, "auc_std_error": error, "auc_interval": interval, "average_precision": precision}


def _one_against_rest(scores: Floats, events: Any, weights: Floats) -> tuple[float, float, Floats]:
    """The AUC, the average precision, and each row's influence on the AUC. Ties count one half."""
    _, ranks = np.unique(scores, return_inverse=True)
    hits = np.bincount(ranks, weights * events)
    misses = np.bincount(ranks, weights * ~events)
    beaten = (np.cumsum(misses) - misses / 2) / misses.sum()
    beating = 1 - (np.cumsum(hits) - hits / 2) / hits.sum()
    area = hits @ beaten / hits.sum()
    precision = np.cumsum(hits[::-1]) / np.cumsum((hits + misses)[::-1])
    influence = np.where(events, (beaten[ranks] - area) / hits.sum(), (beating[ranks] - area) / misses.sum())
    return float(area), float(hits[::-1] @ precision / hits.sum()), influence
