"""Names, classes and metrics as people read them, in plots, the report, the console and the terminal."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from betahat.plots.names import labels
from betahat.rounding import datum, decimals, figure, rate
from betahat_models.tables import cell_text


class Metric(NamedTuple):
    title: str
    shown: Callable[[float | None], str]
    about: str = ""
    """Only the main metrics have this."""


METRICS = {
    "auc": Metric("AUC", decimals, "0.5 is chance, 1 is perfect"),
    "concordance": Metric("Concordance", decimals, "Pairs of rows put in the right order"),
    "gini": Metric("Gini", decimals),
    "ks": Metric("KS", decimals),
    "average_precision": Metric("Average precision", decimals),
    "log_loss": Metric("Log loss", figure, "Lower is better"),
    "brier": Metric("Brier score", figure),
    "accuracy": Metric("Accuracy", rate, "Rows given the right class"),
    "precision": Metric("Precision", rate),
    "recall": Metric("Recall", rate),
    "f1": Metric("F1", decimals),
    "deviance": Metric("Mean deviance", partial(figure, digits=4), "Lower is better"),
    "rmse": Metric("RMSE", partial(figure, digits=4), "Root mean squared error"),
    "mae": Metric("MAE", partial(figure, digits=4), "Mean absolute error"),
    "rmsle": Metric("RMSLE", figure),
    "mse": Metric("Mean squared error", partial(figure, digits=4)),
    "ece": Metric("Calibration error", rate),
    "net_benefit": Metric("Net benefit", figure),
    "ranked_probability": Metric("Ranked probability score", figure),
    "r_squared": Metric("R²", decimals, "The share of the variance explained"),
}
SOURCES = {
    "cross_validation": "cross-validated",
    "holdout": "held-out",
    "request": "labelled",
    "outcomes": "live",
    "training": "training",
}
"""Each `source`, as the word before "rows"."""
PAIRED = {"event": "events", "trials": "trials"}
"""The options that name a column which goes with the target, and what that holds."""
_SETTINGS = {"link": "Link", "tweedie_power": "Tweedie power", "horizon": "Horizon"}


def class_names(document: Mapping[str, Any], longest: int = 30) -> list[str]:
    """Name the classes of a report or an answer. Where false and true stand for an event, say which."""
    texts = list(map(cell_text, document["classes"] or ()))
    short = labels(texts, longest)
    names = [f"“{short[text]}”" for text in texts]
    if len(names) != 2:
        return names
    if (above := document.get("above")) is not None:
        return [f"“{side} {datum(above, 15)}”" for side in ("at most", "more than")]
    if (horizon := document.get("horizon")) is not None:
        return [f"“{side} by {datum(horizon, 6)}”" for side in ("no event", "event")]
    return names if document.get("trials") is None else ["“no event”", "“event”"]


def settings(report: Mapping[str, Any]) -> list[tuple[str, str]]:
    """List what sets a model apart from others of its family."""
    given = {words: report[name] for name, words in _SETTINGS.items() if report.get(name) is not None}
    return [(words, value if isinstance(value, str) else datum(value, 6)) for words, value in given.items()]
