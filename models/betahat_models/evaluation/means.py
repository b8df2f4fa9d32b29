"""Whether a regression's predictions are right on average: in all and, for counts and amounts, by tenths."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy

from betahat_models.calibration.report import CLEARLY, MEAN_OFF, beats_constant
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.documents import plain
from betahat_models.core.errors import Notice
from betahat_models.core.statistics import critical_value, effective_count
from betahat_models.evaluation.ranking import Lorenz, rate_ranks
from betahat_models.families.family import Family
from betahat_models.families.glm import LogLinkGlm

MEAN_FIELDS = ("observed_over_expected", "observed_over_expected_interval", "tenths", "deviance", "gini")
_NEGLIGIBLE = 0.02
"""An error of the mean, in standard deviations of the target, that is no fault however small the mean is."""
_TOTAL_OFF = 0.05
"""A total of counts or amounts is never good enough if it is wrong by this share, however widely its rows vary."""
_RESOLVED = 1.25
"""Where the total could be wrong by more than this factor, finding no fault means little."""
_MEANS = (1e-80, 1e80)
"""A prediction counts as within these, so that its square and its logarithm are numbers."""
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


class _Totals(NamedTuple):
    """Sums over each tenth that has rows, and last over all of them."""

    counts: Floats
    observed: Floats
    expected: Floats
    units: Floats
    """The size of one amount, if each total were a Poisson count of equal amounts with the variance that it has."""

    @staticmethod
    def of(family: LogLinkGlm, rows: Predicted, tenths: Integers) -> "_Totals":
        _, values, y, weights, draws, _ = rows
        stakes = weights**2 / draws
        squares = stakes * (y - values) ** 2
        variances = weights * family.deviation(values) ** 2
        dispersion = max(np.average(squares / variances, weights=draws), 1e-300)
        columns = (weights, weights * y, weights * values, squares, stakes * values**2, variances * dispersion)
        sums = np.array([np.bincount(tenths, column) for column in columns])
        counts, observed, expected, own, sizes, due = np.column_stack([sums, sums.sum(axis=1)])
        ratios = observed / expected
        # A true mean of r times the prediction adds (r − 1)²·μ² to each square, which is bias and not noise. A total
        # of few or skewed values often looks steadier than it is, so its variance is at least the family's.
        noise = np.maximum(own - (ratios - 1) ** 2 * sizes, due * np.minimum(ratios, 1))
        return _Totals(counts, observed, expected, np.where(observed > 0, noise / observed, due / expected))

    @property
    def ratios(self) -> Floats:
        return self.observed / self.expected

    def intervals(self, level: Floats | float) -> Floats:
        """Give Garwood's interval of each ratio."""
        events = self.observed / self.units
        lower = np.nan_to_num(scipy.special.gammaincinv(events, (1 - level) / 2))
        upper = scipy.special.gammaincinv(events + 1, (1 + level) / 2)
        return np.asarray(np.column_stack([lower, upper]) * (self.units / self.expected)[:, None])

    def clear_misses(self) -> Floats:
        """Say how far each ratio is from 1, or 0 where that could be chance. The tenths share one chance of error."""
        count = len(self.counts) - 1
        lower, upper = self.intervals(np.append(np.full(count, 1 - (1 - _CLEARLY) / count), _CLEARLY)).T
        return np.where((lower > 1) | (upper < 1), np.abs(self.ratios - 1), 0.0)

    def table(self, rates: Floats, tenths: Integers) -> list[dict[str, Any]]:
        count = len(self.counts) - 1
        lowest = np.full(count, np.inf)
        highest = np.zeros(count)
        np.minimum.at(lowest, tenths, rates)
        np.maximum.at(highest, tenths, rates)
        columns = (lowest, highest, self.counts, self.observed, self.expected, self.ratios, self.intervals(0.95))
        names = ("lower", "upper", "count", "observed", "expected", *MEAN_FIELDS[:2])
        return [{name: column[row] for name, column in zip(names, columns, strict=True)} for row in range(count)]


def _check_totals(family: LogLinkGlm, rows: Predicted) -> tuple[dict[str, Any], Notice | None]:
    """Set observed against expected totals. Skill is measured by the deviance, from one rate for all the exposure."""
    rows = rows._replace(values=rows.values.clip(*_MEANS))
    _, values, y, weights, draws, offset = rows
    offset = np.zeros((len(y), 1)) if offset is None else offset
    scores = family.link(values)[:, None]
    curve = Lorenz.of(scores, offset, y[:, None], weights)
    tenths = curve.tenths(rate_ranks(scores, offset))
    totals = _Totals.of(family, rows, tenths)
    one_rate = offset + family.link(np.maximum(totals.observed[-1] / curve.exposures.sum(), _MEANS[0]))
    losses, constant = family.errors(y[:, None], np.hstack([scores, one_rate]), None).T
    table = totals.table(np.exp(scores - offset)[:, 0], tenths)
    figures = (totals.ratios[-1], totals.intervals(0.95)[-1], table, np.average(losses, weights=weights), curve.gini)
    report = plain(dict(zip(MEAN_FIELDS, figures, strict=True)))
    misses = totals.clear_misses() * (effective_count(weights, draws) > 2)
    if misses[-1] > _TOTAL_OFF:
        return report, _biased(family, totals.expected[-1] / weights.sum(), totals.observed[-1] / weights.sum())
    is_ranked = weights @ (constant - losses) > 0 and _rises(rows, family.mean(one_rate)[:, 0], tenths)
    if y.min() < y.max() and not is_ranked and not beats_constant(losses, constant, weights, draws):
        return report, Notice("no_skill", _NO_SKILL.format("same rate" if offset.any() else "mean"))
    if misses[:-1].max() > MEAN_OFF:
        worst = table[misses[:-1].argmax()]
        message = (
            f"where the predicted {'rate' if offset.any() else 'mean'} is {worst['lower']:.3g} to "
            f"{worst['upper']:.3g}, the true values total {worst['observed_over_expected']:.3g} times the predictions; "
            "see tenths, and refit on such rows, perhaps with splines or interactions"
        )
        return report, Notice("biased_mean", message)
    return report, None


def _rises(rows: Predicted, constant: Floats, tenths: Integers) -> bool:
    """Test for a trend along the tenths, at two standard errors.

    Rare claims are so noisy that a model which sorts them well gains little deviance. A trend needs far fewer rows.
    """
    terms = rows.weights * (rows.y - constant) * (tenths - np.average(tenths, weights=rows.weights * constant))
    return bool(terms.sum() > 2 * np.sqrt((terms**2 / rows.draws).sum()))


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
