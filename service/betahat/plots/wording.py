"""Names, metrics and ratios as people read them, in plots, the report and the console."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from betahat.rounding import decimals, figure, rate
from betahat_models.tables import Cell, cell_text


class Metric(NamedTuple):
    title: str
    shown: Callable[[float | None], str]
    about: str = ""
    """Only the main metrics have this."""


METRICS = {
    "auc": Metric("AUC", decimals, "0.5 is chance, 1 is perfect"),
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
_SPACE = re.compile(r"\r\n|\s")
"""Any kind, such as the line break in a spreadsheet's heading."""
_JOINERS = "\u200c\u200d"
"""Unprintable, but part of the spelling of Persian and of Indian scripts."""


def ratio_column(name: str | None, coefficients: Iterable[Mapping[str, Any]]) -> str | None:
    """The heading for a family's `ratio_name`, such as "Rate ratio", if any of these coefficients has one."""
    return name.replace("_", " ").capitalize() if name and any(name in entry for entry in coefficients) else None


def label(text: object, longest: int = 40) -> str:
    """A user's text, without the control characters that XML forbids or that turn the text around it."""
    shown = _SPACE.sub(" ", shortened(str(text), longest))
    return "".join(letter if letter.isprintable() or letter in _JOINERS else "?" for letter in shown)


def shortened(text: str, longest: int) -> str:
    """Cut a text to a length. Long names often differ only at the end, so it is the middle that goes."""
    if len(text) <= longest:
        return text
    tail = (longest - 1) * 2 // 5
    return f"{text[: longest - 1 - tail]}…{text[len(text) - tail :]}"


def quoted(cell: Cell, longest: int = 30) -> str:
    """A cell in quotation marks. `longest` is in Latin letters, of which a Chinese character is as wide as two."""
    text = cell_text(cell)
    wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in text[:longest])
    return f"“{label(text, longest * 3 // 5 if wide else longest)}”"
