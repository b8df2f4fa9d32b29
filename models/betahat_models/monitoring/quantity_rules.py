"""Whether a regression has stopped being right: tests of its residuals' level and trend, and of its intervals."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from betahat_models.core.arrays import Floats
from betahat_models.core.statistics import effective_count, quantiles
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.history import NO_HISTORY, History
from betahat_models.monitoring.records import live_weights, watched_score
from betahat_models.monitoring.rules import (
    FEWEST_OUTCOMES,
    FEWEST_SLOPE_EVENTS,
    Finding,
    Judgement,
    alpha_for,
    critical,
    detectable,
    in_units,
    nearest_expected,
)

_WILDEST = 4.0
"""Residuals and scores are cut to this many standard deviations, so that one wild row neither raises nor hides one."""
_COVERAGE = 0.9
_MISSES_MATTER = 0.07
_MOST_ROWS = 32_000
_LARGEST_LOG = 100.0
"""Scores are cut to this under the log link, so that the square of a mean is a number."""
_LARGEST_ERROR = 1e100
"""A residual is cut to this for the same reason."""
_SMOOTH_COUNT = 5.0
_LIKE_EXPOSURES = 1.5
"""How often an interval holds a count depends on the exposure, however right the rate is. So coverage is judged only
where training's mean information, which for Poisson is the mean count, is at least the first, and the live mean is
within this factor of it."""
_FEW_ZEROS = 0.05
"""Where 0 is expected in a smaller share of the rows than this, outcomes vary smoothly whatever their mean."""
_ZERO_ROWS = 500
"""So many rows tell that share well enough."""


def typical_error(state: ModelState, live: History) -> float:
    """The root mean square of the held-out residuals, or else the spread of the `live` ones.

    For a perfect fit, it is well above rounding.
    """
    assert state.scorer is not None
    if state.evidence is None:
        rounding = 1e-9 * float(np.median(np.abs(live.scores[:, 0]))) if len(live) else 0.0
        return max(_live_spread(state.outcome.family.residuals, live), rounding, 1e-100)
    held = state.held_out
    largest = max(float(held.y.max()), 1e-100)
    rounding = 1e-9 * float(np.abs(state.scorer.coefficients).max(axis=0) @ np.abs(state.scorer.design.means))
    square = np.average((held.y[:, 0] / largest) ** 2, weights=live_weights(state, held.weights))
    return max(largest * float(np.sqrt(square)), rounding, 1e-100)


def _live_spread(residuals_of: Callable[[Floats, Floats], Floats], live: History) -> float:
    """Find the standard deviation of some residuals, so that a shift of them all is no part of it."""
    if len(live) < FEWEST_OUTCOMES:  # So few are not judged.
        return 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        residuals = np.nan_to_num(residuals_of(live.outcomes, live.scores[:, 0])).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
    centred = residuals - np.average(residuals, weights=live.weights)
    return float(np.sqrt(np.average(centred**2, weights=live.weights)))


def dispersion(state: ModelState, live: History) -> float:
    """Find the mean square of a live row's Pearson residual. An amount's held-out residuals may not be those."""
    family = state.outcome.family
    if state.evidence is None:
        return max(_live_spread(family.pearson, live) ** 2, 1e-18)
    fitted = (state.report["fit"] or {}).get("dispersion")
    if not (family.has_log_link and family.has_scale and fitted):
        return typical_error(state, live) ** 2
    # Under precision weights the fit's dispersion is that of a row whose weight is 1.
    return float(fitted * np.mean(live_weights(state, state.held_out.weights) / state.held_out.weights))


def optimism(state: ModelState) -> float:
    """The share of the held-out deviance, or else of the squared error, that the training rows did not show."""
    training, validation = (state.report["metrics"][side] or {} for side in ("training", "validation"))
    name, power = ("deviance", 1) if "deviance" in validation else ("rmse", 2)
    if training.get(name) is None or not validation.get(name):
        return 0.0
    return float(1 - min(abs(training[name] / validation[name]), 1) ** power)


def _lever(scores: Floats, shares: Floats) -> tuple[Floats, float]:
    """The scores in standard deviations from their mean, and that deviation, which is infinite if they do not vary."""
    centred = scores.clip(*np.quantile(scores, [0.005, 0.995]))
    centred = centred - shares @ centred
    deviation = float(np.sqrt(shares @ centred**2))
    if not deviation > 1e-9 * np.abs(np.median(scores)):
        return np.zeros_like(centred), np.inf
    return (centred / deviation).clip(-_WILDEST, _WILDEST), deviation


class Errors(NamedTuple):
    """What some outcomes show: the level of their errors, and its rise for a standard deviation of the score."""

    estimates: Floats
    variances: Floats
    """Of the two estimates, from these outcomes' own noise."""
    training_variances: Floats
    """Of the same, from what the model's own rows left unsettled."""
    overfit: float
    """The trend that fitted noise is expected to leave on new rows."""
    information: float = 0.0
    """Under the log link, what the mean row tells of the level."""


class LinearRule:
    """Tests of the level and the trend of a regression's residuals, in its typical error, and of its intervals."""

    unit = "times the typical error"
    matters = 0.25

    def __init__(self, state: ModelState, live: History) -> None:
        self._state = state
        self._family = state.outcome.family
        self._error = typical_error(state, live)
        self._rows = np.inf  # With no rows of its own, a model is held to what it states.
        if state.evidence is None:
            return
        held = state.held_out
        self._held_rows = held.row_count * effective_count(held.weights, held.draws) / len(held.y)
        self._rows = self._held_rows * max(state.report["row_count"] / held.row_count, 1)
        missed = held.scores[:, 0] >= _COVERAGE - 1e-12
        self._misses = float(np.average(missed, weights=live_weights(state, held.weights)))

    def judge(self, history: History, stands: Callable[[Finding], bool]) -> Judgement:
        findings: list[Finding] = []
        live = np.inf
        training = 1 / self._rows
        for stretch in history.stretches():
            if len(stretch) >= FEWEST_OUTCOMES:
                sample = stretch.thinned(_MOST_ROWS)
                errors = self.errors(sample)
                findings += filter(stands, [*self._tests(stretch, sample, errors), *self._coverage(stretch, sample)])
                live, training = self._level_variances(stretch, sample, errors)
        shift, limit = detectable(live, training, history, self.matters)
        return Judgement.of(findings, float(shift), self.unit, [], bool(limit > 1))

    def errors(self, rows: History) -> Errors:
        """Measure what the loss brings to 0 on average. A median's residuals count by their sign."""
        shares = rows.weights / len(rows)
        scaled = self._family.residuals(rows.outcomes, rows.scores[:, 0]) / self._error
        residuals = self._family.balanced(scaled.clip(-_WILDEST, _WILDEST))
        lever, deviation = _lever(rows.scores[:, 0], shares)
        terms = np.array([residuals, (residuals - shares @ residuals) * lever])
        means = terms @ shares
        variances = np.maximum((terms - means[:, None]) ** 2 @ shares**2 / (shares @ shares), 1.0)
        # Fitted noise spreads the scores, and on new rows half of the optimism shows as a trend against them.
        overfit = -optimism(self._state) / 2 * self._error / deviation
        return Errors(means, variances / rows.effective_count, variances / self._rows, overfit)

    def _level_variances(self, stretch: History, sample: History, errors: Errors) -> tuple[float, float]:
        """What a shift must stand out from: the noise of all these outcomes, and that of the model's own rows."""
        return 1 / stretch.effective_count, 1 / self._rows

    def _level_z(self, errors: Errors, reference: float) -> float:
        variance = errors.variances[0] + errors.training_variances[0]
        return float(abs(errors.estimates[0] - reference) / np.sqrt(variance))

    def _level_words(self, rows: History, level: float) -> str:
        with np.errstate(over="ignore", invalid="ignore"):
            median = quantiles(rows.outcomes - self._family.mean(rows.scores[:, 0]), rows.weights / len(rows), 0.5)
        return f"the predictions are too {'low' if level > 0 else 'high'}, with a median residual of {median:.3g}"

    def _tests(self, stretch: History, sample: History, errors: Errors) -> Iterator[Finding]:
        level, trend = errors.estimates.tolist()
        old_level, old_trend = (0.0, 0.0) if self._state.baseline is None else self._state.baseline.residuals
        trend_error = np.sqrt(errors.variances[1] + errors.training_variances[1])
        size = in_units(self.matters)
        finding = Finding("level", None, stretch, level, self._level_words(sample, level))
        alpha = alpha_for("level", sample.effective_count)
        yield from finding.tested(0.0, (old_level,), size, partial(self._level_z, errors), alpha)
        words = f"the predictions vary too {'little' if trend > 0 else 'much'} for the outcomes that follow them"
        finding = Finding("slope", None, stretch, trend, words)
        seen = (old_trend, old_trend + errors.overfit)
        alpha = alpha_for("slope", sample.effective_count)
        yield from finding.tested(0.0, seen, size, lambda other: abs(trend - other) / trend_error, alpha)

    def _coverage(self, stretch: History, sample: History) -> Iterator[Finding]:
        if self._state.evidence is None:  # It has no intervals.
            return
        missed = sample.levels(self._state) >= _COVERAGE - 1e-12
        shares = sample.weights / len(sample)
        misses = float(np.average(missed, weights=shares))
        count = sample.effective_count
        if 0 < misses < 1:  # The misses may be the heavier rows.
            count = min(count, misses * (1 - misses) / float(shares**2 @ (missed - misses) ** 2))
        expected = nearest_expected(misses, 1 - _COVERAGE, self._misses)
        # The arcsine gives a share the same variance whatever its size.
        z = 2 * (np.arcsin(misses**0.5) - np.arcsin(expected**0.5)) / np.sqrt(1 / count + 1 / self._held_rows)
        if misses - expected >= _MISSES_MATTER and z > critical(alpha_for("coverage", count)):
            words = f"the {_COVERAGE:.0%} intervals held {1 - misses:.1%} of the outcomes"
            yield Finding("coverage", None, stretch, 1 - misses, words, float(z))


class RateRule(LinearRule):
    """The same tests under the log link, where the level is the logarithm of the observed total over the expected one.

    Errors are ratios, and a row counts by what it tells of one: for a count, by its expected value.
    """

    matters = 0.15
    """A rate that is 16% higher, or 14% lower."""

    def __init__(self, state: ModelState, live: History) -> None:
        super().__init__(state, live)
        self.unit = f"in the logarithm of the {'rate' if self._family.counts else 'mean'}"
        self._spread = dispersion(state, live)
        self._dispersion = self._spread if self._family.has_scale else 1.0
        # Tails are long, so a Pearson residual is wild only at twice the largest that was held out. Where only its
        # margin is known, it cannot have passed the root of their sum of squares.
        if state.evidence is None:
            largest = np.sqrt(self._spread * len(live))
        else:
            score = np.zeros((1, 1))
            largest = self._family.pearson(self._family.interval(score, state.held_out.y.max())[:, 1:], score).item()
            largest = min(largest, np.sqrt(self._spread * state.held_out.row_count))
        self._wildest = 2 * max(largest, _WILDEST * np.sqrt(self._spread))

    def _means_and_information(self, rows: History) -> tuple[Floats, Floats]:
        """Each row's mean, and the square of that over its variance. For a count, the two are the same."""
        scores = rows.scores[:, 0].clip(-_LARGEST_LOG, _LARGEST_LOG)
        means = self._family.mean(scores)
        return means, self._family.pearson(2 * means, scores) ** 2

    def errors(self, rows: History) -> Errors:
        means, information = self._means_and_information(rows)
        ratios = np.minimum(rows.outcomes / means, 1 + self._wildest / np.sqrt(information))
        expected = float(rows.weights @ information)
        shares = rows.weights * information / expected
        ratio = max(float(shares @ ratios), 1e-9 / max(expected, 1))
        lever, deviation = _lever(watched_score(self._state, rows.scores)[0][:, 0], shares)
        along = np.array([np.ones(len(rows)), lever])

        # A ratio's variance is the dispersion over its information, plus what rows of any size differ by. Both that
        # and HC3's sandwich are worked out, since a few large rows may by chance lie close to their means.
        trust = rows.weights * (information / (information + information.mean())) ** 2
        excess = np.average((ratios - ratio) ** 2 - self._dispersion * ratios / information, weights=trust)
        spread = max(float(excess), 0.0) / max(ratio, 0.5) ** 2
        modelled = along**2 @ (shares**2 * (self._dispersion / (information * ratio) + spread))
        sandwich = along**2 @ (shares * (ratios / ratio - 1) / np.maximum(1 - shares, 1e-9)) ** 2
        variances = np.maximum(modelled, sandwich)
        if expected * ratio < FEWEST_SLOPE_EVENTS:
            variances[1] = np.inf

        baseline = self._state.baseline
        trained = baseline.information if baseline and baseline.information else expected / len(rows)
        unevenness = float(shares @ information) * len(rows) / expected
        training = (self._dispersion / trained + spread * unevenness) / self._rows
        deviance = (self._state.report["metrics"]["validation"] or {}).get("deviance") or 0.0
        return Errors(
            np.array([np.log(ratio), shares @ (lever * (ratios / ratio - 1))]),
            variances,
            np.full(2, training),
            -optimism(self._state) / 2 * deviance / (trained * deviation),
            expected / len(rows),
        )

    def _level_variances(self, stretch: History, sample: History, errors: Errors) -> tuple[float, float]:
        at_no_shift = errors.variances[0] * min(np.exp(errors.estimates[0]), 1)
        return at_no_shift * len(sample) / len(stretch), errors.training_variances[0]

    def _level_z(self, errors: Errors, reference: float) -> float:
        """The root of a likelihood ratio, which stays accurate for few events, and for none."""
        observed, expected = np.exp([errors.estimates[0], reference])
        deviance = 2 * scipy.special.kl_div(observed, expected)
        return float(np.sqrt(deviance / (observed * errors.variances[0] + expected * errors.training_variances[0])))

    def _level_words(self, rows: History, level: float) -> str:
        observed, predicted = np.array([rows.outcomes, self._means_and_information(rows)[0]]) @ rows.weights / len(rows)
        side = "low" if level > 0 else "high"
        return (
            f"the predictions are too {side}: the outcomes average {observed:.3g} against a predicted {predicted:.3g}"
        )

    def _coverage(self, stretch: History, sample: History) -> Iterator[Finding]:
        trained = 0.0 if self._state.baseline is None else self._state.baseline.information
        live = np.average(self._means_and_information(sample)[1], weights=sample.weights)
        zeros = self._family.cumulative(np.zeros(1), sample.thinned(_ZERO_ROWS).scores[:, :1], self._spread).mean()
        is_smooth = trained >= _SMOOTH_COUNT * self._dispersion or zeros < _FEW_ZEROS
        if is_smooth and trained / _LIKE_EXPOSURES < live < trained * _LIKE_EXPOSURES:
            yield from super()._coverage(stretch, sample)


def quantity_rule(state: ModelState, live: History = NO_HISTORY) -> LinearRule:
    """Make a regression's rule. The `live` outcomes give the size of its errors only if it has no held-out rows."""
    return RateRule(state, live) if state.outcome.family.has_log_link else LinearRule(state, live)
