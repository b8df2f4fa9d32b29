"""How often a regression's intervals hold the true value, and whether its predictions are right on average."""

import math
from typing import Any, NamedTuple

import numpy as np

from betahat_models.calibration.ece import wilson
from betahat_models.calibration.verdict import CLEARLY, MEAN_OFF, NOT_CHECKED, Origin, beats_constant
from betahat_models.core.arrays import Floats
from betahat_models.core.documents import finished
from betahat_models.core.errors import Notice
from betahat_models.core.intervals import Covariance, critical_value, two_sided
from betahat_models.core.weights import effective_count
from betahat_models.families.family import Family
from betahat_models.model.predictor import Predictor
from betahat_models.model.scorer import Scorer
from betahat_models.model.state import ModelState
from betahat_models.options.base import conflict
from betahat_models.schema.features import Features

_LEVELS = (0.5, 0.8, 0.9, 0.95)
_MATTERS = 0.01
_NEGLIGIBLE = 0.02
"""An error of the mean, in standard deviations of the target, that is no fault however small the mean is."""


class Predicted(NamedTuple):
    """A regression's predictions for rows whose true values are known."""

    levels: Floats
    """For each row, the coverage above which its interval holds the true value."""
    values: Floats
    y: Floats
    weights: Floats
    draws: Floats


@np.errstate(over="ignore")
def prediction_errors(scorer: Scorer, spread: Covariance, features: Features) -> Floats:
    """The standard error of each row's new value, under least squares."""
    return np.asarray(np.hypot(scorer.std_errors(features, spread.root), spread.residual_sd or 0.0))


def t_statistics(scorer: Scorer, spread: Covariance, features: Features, y: Floats) -> Floats:
    """Each row's error, over the standard error of its prediction."""
    errors = np.abs(scorer.scores(features) - y)[:, 0]
    return np.asarray(errors / np.maximum(prediction_errors(scorer, spread, features), 1e-150))


def coverage_levels(state: Predictor, y: Floats, scores: Floats, std_errors: Floats | None) -> Floats:
    """Give each row the coverage above which its interval holds it: by t, or with no `std_errors` a conformal one."""
    errors = np.abs(state.outcome.family.residuals(y, scores))
    if std_errors is not None and state.spread is not None:
        return 1 - two_sided(errors / np.maximum(std_errors, 1e-150), state.spread.df)
    if not isinstance(state, ModelState):
        raise conflict("this model has no intervals to check, since it has no held-out rows")
    return state.held_out.errors.levels(errors)


def coverage_report(
    family: Family, rows: Predicted, origin: Origin, asked: float | None, notices: list[Notice]
) -> dict[str, Any]:
    """Report how often the intervals held the true values, with a verdict on them and on the predictions."""
    fault = _prediction_fault(family, rows)
    return interval_report(rows.levels, rows.weights, rows.draws, fault, origin, asked, notices)


@np.errstate(over="ignore", invalid="ignore")
def _prediction_fault(family: Family, predicted_rows: Predicted) -> Notice | None:
    """What is wrong with the predictions themselves, whatever their intervals hold."""
    _, values, y, weights, draws = predicted_rows
    shares = weights / weights.sum()
    observed, predicted = shares @ y, shares @ values
    gap = abs(predicted - observed)
    squared, constant = (values - y) ** 2, (y - observed) ** 2
    rows = effective_count(weights, draws)
    error = np.sqrt((shares**2 / draws) @ (values - y - predicted + observed) ** 2 * rows / max(rows - 1, 1e-9))
    matters = max(MEAN_OFF * min(np.sqrt(shares @ squared), abs(observed)), _NEGLIGIBLE * np.sqrt(shares @ constant))
    matters = max(matters, 1e-9 * abs(observed))
    if rows > 2 and gap > max(critical_value(math.erf(CLEARLY / math.sqrt(2)), rows - 1) * error, matters):
        digits = 3 + max(int(np.log10(max(abs(observed) / gap, 1))), 0)
        message = (
            f"the predictions average {predicted:.{digits}g} and the true values {observed:.{digits}g}, so do not use "
            f"them as expected values; {family.mean_advice}"
        )
        return Notice("biased_mean", message)
    if y.min() < y.max() and not beats_constant(squared, constant, weights, draws):
        message = "predicting the mean for every row would do as well, so look for features that bear on the target"
        return Notice("no_skill", message)
    return None


def interval_report(
    levels: Floats,
    weights: Floats,
    draws: Floats,
    fault: Notice | None,
    origin: Origin,
    asked: float | None,
    notices: list[Notice],
) -> dict[str, Any]:
    """Report the coverage at each level, and a verdict that takes in the `fault` of the predictions."""
    rows = effective_count(weights, draws)
    checked = []
    for nominal in sorted({*_LEVELS, asked or 0.95}):
        observed = min(float(np.average(levels < nominal - 1e-12, weights=weights)), 1.0)
        checked.append({"nominal": nominal, "observed": observed, "observed_interval": wilson(observed, rows)})
    main = next(entry for entry in checked if entry["nominal"] == (asked or 0.95))
    sentence, failed = _interval_verdict(main, fault, origin)
    report = {"kind": "interval_coverage", "source": origin.source, "row_count": len(levels), "method": origin.method}
    notices = notices + [Notice("miscalibrated", sentence)] * failed
    if fault is not None and fault.message in sentence:
        notices.append(fault)
    return finished(report | {"weight_kind": origin.weight_kind, "coverage": checked, "verdict": sentence}, notices)


def _interval_verdict(checked: dict[str, Any], fault: Notice | None, origin: Origin) -> tuple[str, bool]:
    nominal = checked["nominal"]
    lower, upper = checked["observed_interval"]
    finding = (
        f"the {100 * nominal:g}% intervals held {checked['observed']:.1%} of the true values "
        f"(between {lower:.1%} and {upper:.1%})"
    )
    is_biased = fault is not None and fault.code == "biased_mean"
    if upper < nominal - _MATTERS:
        advice = (
            f"and the mean is off: {fault.message}"
            if fault and is_biased
            else "so refit on recent rows, or ask for a higher coverage"
        )
        return f"Too narrow: {finding}, {advice}.", True
    if fault is not None and is_biased:
        return f"The mean is off: {finding}, but {fault.message}.", False
    if origin.flatters:
        return NOT_CHECKED, False
    if upper < nominal and lower < nominal - _MATTERS:
        return f"A little narrow: {finding}, so ask for a higher coverage if the difference matters.", False
    if lower < nominal - min(0.05, 1 - nominal):
        return f"Too few rows to say: {finding}, so check again on more rows.", False
    if fault is not None:
        return f"No better than the mean: {finding}, but {fault.message}.", False
    if lower > nominal + _MATTERS:
        return f"Wider than needed: {finding}, so they are safe to use, but could be tighter.", False
    return f"Close to what they claim: {finding}, so use them as they are.", False
