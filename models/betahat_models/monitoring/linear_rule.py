"""Whether a linear model has stopped being right: tests of its residuals' level and trend, and of its intervals."""

from collections.abc import Callable, Iterator

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.weights import effective_count, quantiles
from betahat_models.model.state import ModelState
from betahat_models.monitoring.findings import (
    FEWEST_OUTCOMES,
    Fault,
    Finding,
    Judgement,
    alpha_for,
    critical,
    departure,
    detectable,
    nearest_expected,
)
from betahat_models.monitoring.history import History
from betahat_models.monitoring.records import live_weights

_MATTERS = 0.25
"""In typical errors."""
_WILDEST = 4.0
"""Residuals and scores are cut to this many standard deviations, so that one wild row neither raises nor hides one."""
_COVERAGE = 0.9
_MISSES_MATTER = 0.07
_MOST_ROWS = 32_000


def typical_error(state: ModelState) -> float:
    """The root mean square of the held-out errors. For a perfect fit, it is well above rounding."""
    assert state.scorer is not None
    held, design = state.held_out, state.scorer.design
    largest = max(float(held.y.max()), 1e-100)
    rounding = 1e-9 * float(np.abs(state.scorer.coefficients).max(axis=0) @ np.abs(design.means))
    square = np.average((held.y[:, 0] / largest) ** 2, weights=live_weights(state, held.weights))
    return max(largest * float(np.sqrt(square)), rounding, 1e-100)


def scaled_residuals(state: ModelState, y: Floats, scores: Floats) -> Floats:
    """What the loss brings to 0 on average, with a variance of about 1. A median's residuals count by their sign."""
    family = state.outcome.family
    return family.balanced((family.residuals(y, scores) / typical_error(state)).clip(-_WILDEST, _WILDEST))


def level_and_trend(residuals: Floats, scores: Floats, shares: Floats) -> tuple[Floats, Floats, float]:
    """The mean residual and its rise for a standard deviation of the score; one row's variances; that deviation."""
    centred = scores.clip(*np.quantile(scores, [0.005, 0.995]))
    centred = centred - shares @ centred
    deviation = float(np.sqrt(shares @ centred**2))
    varies = deviation > 1e-9 * np.abs(np.median(scores))
    lever = (centred / deviation).clip(-_WILDEST, _WILDEST) if varies else np.zeros_like(centred)
    level = shares @ residuals
    terms = np.array([residuals, (residuals - level) * lever])
    means = terms @ shares
    variances = (terms - means[:, None]) ** 2 @ shares**2 / (shares @ shares)
    return means, np.maximum(variances, 1.0), deviation if varies else np.inf


def optimism(state: ModelState) -> float:
    """The share of the held-out squared error that the training rows did not show."""
    metrics = state.report["metrics"]
    inside, outside = ((metrics[name] or {}).get("rmse") for name in ("training", "validation"))
    return float(1 - min(abs(inside / outside), 1) ** 2) if inside is not None and outside else 0.0


def _size(one: float, other: float) -> float:
    return abs(one - other) / _MATTERS


class LinearRule:
    def __init__(self, state: ModelState) -> None:
        held = state.held_out
        self._state, self._error = state, typical_error(state)
        self._held_rows = held.row_count * effective_count(held.weights, held.draws) / len(held.y)
        self._rows = self._held_rows * max(state.report["row_count"] / held.row_count, 1)
        missed = held.scores[:, 0] >= _COVERAGE - 1e-12
        self._misses = float(np.average(missed, weights=live_weights(state, held.weights)))

    def judge(self, history: History, stands: Callable[[Finding], bool]) -> Judgement:
        stretches = [each for each in history.stretches() if len(each) >= FEWEST_OUTCOMES]
        findings = [finding for stretch in stretches for finding in self._tests(stretch) if stands(finding)]
        count = history.effective_count
        errors = np.sqrt([1 / self._rows + (1 / count if stretches else np.inf), 1 / self._rows])
        alphas = np.array([alpha_for("level", count), alpha_for("level", 10**9)])
        shift, limit = detectable(errors, alphas, _MATTERS)
        return Judgement.of(findings, float(shift), [], bool(limit > 1))

    def _tests(self, stretch: History) -> Iterator[Finding]:
        state, some = self._state, stretch.thinned(_MOST_ROWS)
        scores, count, shares = some.scores[:, 0], some.effective_count, some.weights / len(some)
        residuals = scaled_residuals(state, some.outcomes, scores)
        (level, trend), variances, deviation = level_and_trend(residuals, scores, shares)
        errors = np.sqrt(variances * (1 / count + 1 / self._rows))
        old_level, old_trend = (0.0, 0.0) if state.baseline is None else state.baseline.residuals
        # Fitted noise spreads the scores, and on new rows half of the optimism shows as a trend against them.
        overfit = -optimism(state) / 2 * self._error / deviation

        def test(kind: Fault, value: float, seen: tuple[float, ...], error: float, words: str) -> Iterator[Finding]:
            alpha = alpha_for(kind, count)
            for z, changed in departure(value, 0.0, seen, _size, lambda other: abs(value - other) / error, alpha):
                yield Finding(kind, None, stretch, float(value), z, changed, words)

        with np.errstate(over="ignore", invalid="ignore"):
            median = quantiles(some.outcomes - state.outcome.natural_scale(scores), shares, 0.5)
        words = f"the predictions are too {'low' if level > 0 else 'high'}, with a median residual of {median:.3g}"
        yield from test("level", level, (old_level,), errors[0], words)
        words = f"the predictions vary too {'little' if trend > 0 else 'much'} for the outcomes that follow them"
        yield from test("slope", trend, (old_trend, old_trend + overfit), errors[1], words)

        missed = some.levels(state) >= _COVERAGE - 1e-12
        misses = float(np.average(missed, weights=some.weights))
        if 0 < misses < 1:  # The misses may be the heavier rows.
            count = min(count, misses * (1 - misses) / float(shares**2 @ (missed - misses) ** 2))
        expected = nearest_expected(misses, 1 - _COVERAGE, self._misses)
        # The arcsine gives a share the same variance whatever its size.
        z = 2 * (np.arcsin(misses**0.5) - np.arcsin(expected**0.5)) / np.sqrt(1 / count + 1 / self._held_rows)
        if misses - expected >= _MISSES_MATTER and z > critical(alpha_for("coverage", count)):
            words = f"the {_COVERAGE:.0%} intervals held {1 - misses:.1%} of the outcomes"
            yield Finding("coverage", None, stretch, 1 - misses, float(z), True, words)
