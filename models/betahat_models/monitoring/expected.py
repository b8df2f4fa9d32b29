"""The metrics that predictions imply before any outcome, if they are calibrated.

A row whose probability is p is counted as p of an event and 1 − p of none, which is NannyML's confidence-based
performance estimation.
"""

from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, ratio
from betahat_models.families.losses import log_softmax
from betahat_models.model.answers import decide
from betahat_models.model.predictor import Predictor
from betahat_models.monitoring.history import History
from betahat_models.monitoring.records import to_logits
from betahat_models.options import MonitorOptions


def expected_metrics(state: Predictor, rows: History, options: MonitorOptions, most: int) -> dict[str, Any] | None:
    """Give what the scores of some rows imply, or of `most` that are drawn from them."""
    if not len(rows):
        return None
    scores = rows.thinned(most).scores
    if state.outcome.classes:
        logs = log_softmax(state.served(to_logits(scores), options))
        return {"row_count": len(scores), **_of_classes(state, logs, state.cutoff(options))}
    means = state.outcome.family.mean(scores[:, :1])
    rate = {"rate": means.sum() / np.exp(scores[:, -1]).sum()} if state.has_exposure else {}
    return {"row_count": len(scores), "mean": means.mean(), **rate}


def _of_classes(state: Predictor, logs: Floats, threshold: float | None) -> dict[str, Any]:
    p, positive = np.exp(logs), state.outcome.positive
    predicted = decide(p, positive, threshold)
    ranked = range(p.shape[1]) if positive is None else [positive]
    keys = logs if positive is None else logs - logs[:, ::-1]  # Unlike probabilities near 1, log odds do not tie.
    metrics = {
        "accuracy": p[np.arange(len(p)), predicted].mean(),
        "log_loss": -(p * np.where(p > 0, logs, 0.0)).sum(axis=1).mean(),
        "brier": (p * (1 - p)).sum(axis=1).mean() / (1 if positive is None else 2),
        "auc": np.mean([_auc(keys[:, index], p[:, index]) for index in ranked]),
    }
    rates = [{"class": state.outcome.classes[index], "rate": p[:, index].mean()} for index in ranked]
    if positive is None:
        return metrics | {"rates": rates}
    flagged = predicted == positive
    found, events = p[flagged, positive].sum(), p[:, positive].sum()
    return metrics | {
        "precision": ratio(found, flagged.sum()),
        "recall": ratio(found, events),
        "rate": events / len(p),
        "rates": rates,
    }


def _auc(keys: Floats, p: Floats) -> float:
    """Find the chance that an event outranks a non-event. No row is paired with itself, and ties count one half."""
    ranks = np.unique(keys, return_inverse=True)[1]
    hits, misses = np.bincount(ranks, p), np.bincount(ranks, 1 - p)
    own = p @ (1 - p)
    pairs = hits.sum() * misses.sum() - own
    return float(ratio(hits @ (np.cumsum(misses) - misses / 2) - own / 2, pairs)) if len(p) > 1 else np.nan


def assumption(state: Predictor, doubt: str | None) -> str:
    """Say what the expected metrics rest on, with any reason to `doubt` it."""
    claim = "the probabilities are calibrated" if state.outcome.classes else "the predictions are right on average"
    sentence = (
        f"These assume that {claim} on the live rows. They follow a change in which rows come, but only outcomes "
        "can show a change in how the outcome depends on them."
    )
    return sentence if doubt is None else f"{sentence} Do not rely on them here: {doubt}."
