"""Whether a regression's predictions are right on average: in all and, for counts and amounts, by tenths."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy

from betahat_models.calibration.report import CLEARLY, MEAN_OFF, beats_constant
from betahat_models.core.arrays import Floats, ratio
from betahat_models.core.errors import Notice
from betahat_models.core.statistics import critical_value, effective_count
from betahat_models.evaluation.ranking import Lorenz, rate_ranks
from betahat_models.families.family import Family
from betahat_models.families.glm import LogLinkGlm, bounded_exp

MEAN_FIELDS = ("observed_over_expected", "observed_over_expected_interval", "tenths", "deviance", "gini")
_NEGLIGIBLE = 0.02
"""An error of the mean, in standard deviations of the target, that is no fault however small the mean is."""
_TOTAL_OFF = 0.05
"""A total of counts or amounts is never good enough if it is wrong by this share, however widely its rows vary."""
_RESOLVED = 1.25
"""Where the total could be wrong by more than this factor, finding no fault means little."""
_CLEARLY = math.erf(CLEARLY / math.sqrt(2))
_NO_SKILL = "predicting the {} for every row would do as well, so look for features that bear on the target"


class Predicted(NamedTuple):
    """A regression's predictions for rows whose true values are known."""

    levels: Floats
    """For each row, the coverage above which its interval holds the true value."""
    values: Floats
    y: Floats
    weights: Floats
    draws: Floats
    offset: Floats | None = None
    """What was added to each row's score (n, 1)."""


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def check_means(family: Family, rows: Predicted) -> tuple[dict[str, Any], Notice | None]:
    """Give any `MEAN_FIELDS`, and what is wrong with the predictions themselves, whatever their intervals hold."""
    if isinstance(family, LogLinkGlm):
        return _check_totals(family, rows)
    _, values, y, weights, draws, offset = rows
    shares = weights / weights.sum()
    observed, predicted = shares @ y, shares @ values
    gap = abs(predicted - observed)
    squared, constant = (values - y) ** 2, (y - observed) ** 2
    count = effective_count(weights, draws)
    error = np.sqrt((shares**2 / draws) @ (values - y - predicted + observed) ** 2 * count / max(count - 1, 1e-9))
    matters = max(MEAN_OFF * min(np.sqrt(shares @ squared), abs(observed)), _NEGLIGIBLE * np.sqrt(shares @ constant))
    if count > 2 and gap > max(critical_value(_CLEARLY, count - 1) * error, matters, 1e-9 * abs(observed)):
        return {}, _biased(family, predicted, observed)
    if offset is not None and offset.any():
        constant = (y - family.mean(offset[:, 0] + shares @ (family.link(y) - offset[:, 0]))) ** 2
    if y.min() < y.max() and not beats_constant(squared, constant, weights, draws):
        return {}, Notice("no_skill", _NO_SKILL.format("mean"))
    return {}, None


def _biased(family: Family, predicted: float, observed: float) -> Notice:
    digits = 3 + max(int(np.log10(max(abs(observed) / abs(predicted - observed), 1))), 0)
    message = (
        f"the predictions average {predicted:.{digits}g} and the true values {observed:.{digits}g}, so do not use "
        f"them as expected values; {family.mean_advice}"
    )
    return Notice("biased_mean", message)


def _check_totals(family: LogLinkGlm, rows: Predicted) -> tuple[dict[str, Any], Notice | None]:
    """Set observed against expected totals. Skill is measured by the deviance, from one rate for all the exposure."""
    _, values, y, weights, draws, offset = rows
    offset = np.zeros((len(y), 1)) if offset is None else offset
    scores = family.link(values.clip(1e-80, 1e80))[:, None]
    values = bounded_exp(scores[:, 0])
    exposures = weights * np.exp(offset[:, 0])
    curve = Lorenz.of(scores, offset, y[:, None], weights)
    tenths = curve.tenths(rate_ranks(scores, offset))
    # A total of few or skewed values often looks steadier than it is, so its variance is at least the family's.
    stakes = weights**2 / draws
    squares = (y - values) ** 2
    variances = family.deviation(values) ** 2
    dispersion = max(np.average(stakes * squares / variances / weights, weights=draws), 1e-300)
    columns = (weights, weights * y, weights * values, stakes * squares, weights * variances * dispersion)
    sums = np.array([np.bincount(tenths, column, 10) for column in columns])
    present = np.flatnonzero(sums[0])
    counts, observed, expected, own, due = np.column_stack([sums[:, present], sums.sum(axis=1)])
    ratios = observed / expected
    # A true mean that is r times the prediction adds (r − 1)²·μ² to each square, which is bias and not noise.
    bias = np.bincount(tenths, stakes * values**2, 10)
    noise = np.maximum(own - (ratios - 1) ** 2 * np.append(bias[present], bias.sum()), due * np.minimum(ratios, 1))
    units = np.where(observed > 0, noise / observed, due / expected)

    def interval(level: Any) -> Floats:
        """Garwood's, as if each total were a Poisson count of amounts of one size, which has its variance."""
        lower = np.nan_to_num(scipy.special.gammaincinv(observed / units, (1 - level) / 2))
        upper = scipy.special.gammaincinv(observed / units + 1, (1 + level) / 2)
        return np.asarray(np.column_stack([lower, upper]) * (units / expected)[:, None])

    rates = np.exp((scores - offset)[:, 0])
    lowest, highest = np.full((2, 10), [[np.inf], [0.0]])
    np.minimum.at(lowest, tenths, rates)
    np.maximum.at(highest, tenths, rates)
    intervals = interval(0.95).tolist()
    table = np.column_stack([lowest[present], highest[present], np.array([counts, observed, expected, ratios]).T[:-1]])
    names = ("lower", "upper", "count", "observed", "expected", *MEAN_FIELDS[:2])
    entries = [dict(zip(names, [*row, ends], strict=True)) for row, ends in zip(table.tolist(), intervals, strict=False)]
    one_rate = offset + family.link(np.maximum(observed[-1] / exposures.sum(), 1e-80))
    losses, constant = family.errors(y[:, None], np.hstack([scores, one_rate]), None).T
    figures = (ratios[-1], intervals[-1], entries, np.average(losses, weights=weights), curve.gini)
    report = dict(zip(MEAN_FIELDS, figures, strict=True))

    lower, upper = interval(np.append(np.full(len(present), 1 - (1 - _CLEARLY) / len(present)), _CLEARLY)).T
    is_clear = ((lower > 1) | (upper < 1)) & (effective_count(weights, draws) > 2)
    if is_clear[-1] and abs(ratios[-1] - 1) > _TOTAL_OFF:
        return report, _biased(family, expected[-1] / counts[-1], observed[-1] / counts[-1])
    if y.min() < y.max() and not beats_constant(losses, constant, weights, draws):
        return report, Notice("no_skill", _NO_SKILL.format("same rate" if offset.any() else "mean"))
    misses = is_clear[:-1] * np.abs(ratios[:-1] - 1)
    if misses.max() > MEAN_OFF:
        worst = entries[misses.argmax()]
        message = (
            f"where the predicted {'rate' if offset.any() else 'mean'} is {worst['lower']:.3g} to {worst['upper']:.3g}, "
            f"the true values total {worst['observed_over_expected']:.3g} times the predictions; see tenths, and "
            "refit on such rows, perhaps with splines or interactions"
        )
        return report, Notice("biased_mean", message)
    return report, None


def doubt_of_total(report: Mapping[str, Any]) -> str | None:
    """Say how far off the total may be, where no fault is clear and yet one that matters may well be there."""
    if not (ends := report.get("observed_over_expected_interval")):
        return None
    lower, upper = ends
    miss = abs(report["observed_over_expected"] - 1)
    is_off = miss > MEAN_OFF or (miss > _TOTAL_OFF and not lower <= 1 <= upper)
    if is_off or lower < 1 / _RESOLVED or upper > _RESOLVED:
        return f"the true values may total from {lower:.2f} to {upper:.2f} times the predictions"
    return None
