"""Answers as plain data: no NumPy types, and null with a warning in place of what is undefined."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from betahat_models.core.errors import Notice, listed

_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_REASONS = {
    "auc": "AUC needs rows of two classes",
    "auc_interval": "its interval needs two rows of each",
    "precision": "a class was never predicted",
    "recall": "a class has no rows",
    "log_loss": "a true class was given a probability of exactly 0",
    "slope": "the outcomes are all alike or perfectly ordered, or the probabilities do not vary",
    "r_squared": "the target does not vary",
    "statistic": "a perfect fit leaves no error to compare with",
    "odds_ratio": "an odds ratio is too large for a number; rescale that feature",
    "concordance": "no row is known to have outlasted an event",
}


def finished(document: dict[str, Any], notices: Iterable[Notice]) -> dict[str, Any]:
    """The document as JSON can hold it, with its `warnings` last."""
    undefined: dict[str, None] = {}
    body: dict[str, Any] = _plain(document, "", undefined)
    notices = list(dict.fromkeys(notices))
    if undefined:
        reasons = [reason for name, reason in _REASONS.items() if name in undefined]
        message = f"{listed(undefined)} cannot be worked out here, so null stands there"
        notices.append(Notice("undefined", "; ".join([message, *reasons])))
    return body | {"warnings": [notice.as_dict() for notice in notices]}


def ratio_digits(ratio: float | None, least: int = 4) -> int:
    """Count the digits that show two of a ratio's distance from 1, such as an odds ratio's for one dollar."""
    if ratio is None or not 0 < abs(ratio - 1) < 1:
        return least
    return min(max(least, 1 + (ratio > 1) - math.floor(math.log10(abs(ratio - 1)))), 16)


def plain(value: Any) -> Any:
    return _plain(value, "", {})


def _plain(value: Any, name: str, undefined: dict[str, None]) -> Any:
    if type(value) in _AS_THEY_ARE or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, dict):
        return {
            key: item if type(item) in _AS_THEY_ARE else _plain(item, key, undefined) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = [_plain(item, name, undefined) for item in value]
        return None if name.endswith("interval") and None in items else items
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist(), name, undefined)
    if isinstance(value, float) and not math.isfinite(value):
        undefined[name] = None
        return None
    return value
