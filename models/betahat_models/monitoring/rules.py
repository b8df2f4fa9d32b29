"""The rules by which live outcomes show that a model has stopped being right, and how sure each must be."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy

from betahat_models.calibration.calibrator import fit_calibrator, fit_scaling
from betahat_models.calibration.ece import Events
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import counted, quote
from betahat_models.core.weights import effective_count, quantiles
from betahat_models.families.losses import expit
from betahat_models.model.state import ModelState
from betahat_models.monitoring.history import History, pooled, shown_time
from betahat_models.monitoring.records import live_weights, watched_score
from betahat_models.options.scoring import AdjustOptions, Kind
from betahat_models.tables import Cell

Fault: TypeAlias = Literal["level", "slope", "coverage"]

_ALPHAS: dict[Fault, float] = {"level": 2.5e-4, "slope": 6e-5, "coverage": 6e-5}
"""Only the three or so shortest stretches can show a large error by chance, so 20 looks err in about 1% of runs."""
_FULL_STRETCH = 500
FEWEST_OUTCOMES = 20
FEWEST_SLOPE_EVENTS = 10
_POWER = 0.8
_ENDLESS = 100.0
"""An estimate this large has no finite maximum."""
_NEARLY_MATTERS = 2 / 3


def alpha_for(fault: Fault, rows: float) -> float:
    """The p-value below which a stretch of so many rows shows this fault.

    A short stretch is new at every look, and so has the most chances to err. It must be surer.
    """
    return _ALPHAS[fault] * min(max(rows, FEWEST_OUTCOMES) / _FULL_STRETCH, 1) ** 2


def critical(alpha: Any) -> Any:
    return -scipy.special.ndtri(alpha / 2)


def detectable(std_error: Any, alpha: Any, matters: float) -> Any:
    """The least effect that would be found both significant and large, four times in five."""
    return np.maximum(critical(alpha) * std_error, matters) + scipy.special.ndtri(_POWER) * std_error


def nearest_expected(estimate: float, ideal: float, *seen: float) -> float:
    """The value nearest to the estimate among those from the ideal to what was seen when the model was made."""
    return float(np.clip(estimate, min(ideal, *seen), max(ideal, *seen)))


def _in_units(matters: float) -> Callable[[float, float], float]:
    return lambda one, other: abs(one - other) / matters


@dataclass(frozen=True)
class Finding:
    """An error that is both significant and large, in one stretch of the newest outcomes."""

    kind: Fault
    about: Cell | None
    """The class, or None for whichever is the likeliest, and for a regression."""
    stretch: History
    estimate: float
    words: str
    z: float = 0.0
    changed: bool = True
    """False where the held-out rows had shown the same."""

    def tested(
        self,
        ideal: float,
        seen: tuple[float, ...],
        size: Callable[[float, float], float],
        z_from: Callable[[float], float],
        alpha: float,
    ) -> list["Finding"]:
        """Keep this finding, with its z, if it departs from what was `seen`, or from the ideal if that was far off.

        `size` is the distance between two values in units of what matters, and `z_from` tests the estimate against one.
        """
        expected = nearest_expected(self.estimate, ideal, *seen)
        for reference, changed in [(expected, True)] + [(ideal, False)] * (size(expected, ideal) > _NEARLY_MATTERS):
            if size(self.estimate, reference) >= 1 and (z := float(z_from(reference))) > critical(alpha):
                return [replace(self, z=z, changed=changed)]
        return []

    @property
    def span(self) -> str:
        return f"the {counted(len(self.stretch), 'outcome')} since {shown_time(self.stretch.times[0])}"

    def describe(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "class": self.about,
            "since": shown_time(self.stretch.times[0]),
            "outcome_count": len(self.stretch),
            "estimate": self.estimate if abs(self.estimate) < _ENDLESS else None,
            "p_value": float(2 * scipy.special.ndtr(-self.z)),
            "changed": self.changed,
            "message": self.words,
        }


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    """The strongest of each kind and class; changes first."""
    detectable_shift: float
    """The least shift of the level that would be found."""
    unit: str
    """Of that, as the words after a number."""
    blind_classes: list[Cell]
    """Those of three or more in which a shift of 1 could be missed."""
    limited_by_training: bool
    """Whether no number of outcomes would show a shift of 1."""
    doubted: Finding | None = None
    """The strongest of those that were set aside, since uneven arrival could explain them."""
    until: int | None = None
    """Where later outcomes are still coming in, the time before which the findings, or a steady past, were seen."""

    @staticmethod
    def of(findings: list[Finding], shift: float, unit: str, blind: list[Cell], limited: bool) -> "Judgement":
        strongest: dict[tuple[str, Cell | None], Finding] = {}
        for finding in sorted(findings, key=lambda each: (not each.changed, -each.z)):
            strongest.setdefault((finding.kind, finding.about), finding)
        return Judgement(list(strongest.values()), shift, unit, blind, limited)

    @property
    def status(self) -> str:
        if self.findings:
            return "miscalibrated" if self.findings[0].changed else "never_calibrated"
        if self.doubted is not None:
            return "incomplete_outcomes"
        return "steady" if self.detectable_shift <= 1 else "too_few_outcomes"


_LEVEL_MATTERS = 0.3
"""In log odds: 30% becomes 37%, and 1% becomes 1.35%."""
_SLOPE_RATIO = 1.25
_SLOPE_MATTERS = 0.15
"""A slope must be off by that ratio, and move a typical row's log odds by this."""
_SUREST = 15.0
"""Log odds are cut to this, so that one wild row cannot settle a slope."""
_MOST_REFITS = 10
_POOLS = 1_000
_FEWEST_BESIDE_CUT = 100
"""Fewer than this do not fit even an intercept well."""
_LEAST_INFORMATION = 5.0
_CUT_ALPHA = 2e-5
"""For each cut. Neighbouring cuts share most of their rows, so the best of them all passes in about 0.2% of runs."""
_MOST_CUTS = 2_000
_MOST_CHANGES = 5


@dataclass(frozen=True)
class _EventOdds:
    """Log odds `x` and outcomes `y` (n, events) for the positive class, or each class and then the likeliest."""

    x: Floats
    y: Floats
    weights: Floats
    variance_weights: Floats

    @staticmethod
    def of(sample: Sample) -> "_EventOdds":
        kinds: list[Kind] = ["classwise", "top_label"] if sample.positive is None else ["positive_class"]
        events = [Events.of(sample, kind, sample.positive) for kind in kinds]
        x, y = np.hstack([each.log_odds for each in events]), np.hstack([each.happened for each in events])
        return _EventOdds(x.clip(-_SUREST, _SUREST), y, sample.weights, sample.variance_weights)

    def terms(self) -> tuple[Floats, Floats, Floats]:
        """Each row's residual, its weighted variance, and its log odds less their mean under those variances."""
        p = expit(self.x)
        doubt = self.weights[:, None] * p * (1 - p)
        return self.y - p, doubt, self.x - (doubt * self.x).sum(axis=0) / doubt.sum(axis=0)

    def scores(self) -> tuple[Floats, Floats, Floats]:
        """The likelihood's gradient, its information and the design effect, each (2, events): level, then slope.

        The design effect is the gradient's variance over the information. It is taken from the residuals, since
        weights may depend on the class.
        """
        residuals, doubt, centred = self.terms()
        gradients = np.array([residuals, residuals * centred])
        information = np.array([doubt.sum(axis=0), np.einsum("ne,ne->e", doubt, centred**2)])
        squares = gradients**2 + 1e-100
        design_effect = (self.variance_weights @ squares) / (self.weights @ squares)
        return self.weights @ gradients, np.maximum(information, 1e-100), design_effect

    def line(self, event: int) -> "_Line":
        columns = self.x[:, event], self.y[:, event], self.weights
        return _Line(*(pooled(*columns, _POOLS)[:3] if len(self.weights) > 2 * _POOLS else columns))


@dataclass(frozen=True)
class _Line:
    """The logistic regression of one event on its log odds."""

    x: Floats
    y: Floats
    weights: Floats

    def deviance(self, slope: float, intercept: float) -> float:
        z = slope * self.x + intercept
        return float(2 * self.weights @ (np.logaddexp(0.0, z) - self.y * z))

    def intercept(self, slope: float) -> float:
        return float(fit_scaling(slope * self.x[:, None], self.y[:, None], self.weights, False, True).offsets[0])

    def slope(self) -> float:
        return fit_scaling(self.x[:, None], self.y[:, None], self.weights, True, True).slope


class ClassifierRule:
    """Tests of the level and of the slope of a classifier's probabilities.

    Each is a likelihood ratio, which stays accurate for rare events. It is divided by 1 + I·v, for the information I in
    the outcomes and the variance v that the model's own rows left in the same quantity. Under sampling weights, their
    design effect takes the place of the 1.
    """

    def __init__(self, state: ModelState, options: AdjustOptions) -> None:
        assert state.calibrator is not None
        self._state = state
        self._options = options
        held = state.held_out
        outcome = state.outcome
        self._held = _EventOdds.of(state.held_out_sample(options))
        _, information, design_effect = self._held.scores()
        # The served coefficients had every row, but a calibrator only those that were held out.
        refitted = held.source == "holdout" and state.calibrator.method == "none"
        rows = max(state.report["row_count"] if refitted else 0, held.row_count)
        self._training_variance = design_effect / information * len(held.y) / rows
        count = len(outcome.classes)
        self._about = [*outcome.classes, None] if outcome.positive is None else [outcome.classes[outcome.positive]]
        self._alpha_shares = [1.0] if count == 2 else [0.5 / count] * count + [0.5]
        self._most = 4 * _POOLS if count == 2 else max(100_000 // count, 1_000)
        self._seen: dict[int, tuple[float, float]] = {}

    def judge(self, history: History, stands: Callable[[Finding], bool]) -> Judgement:
        """Test each stretch of the newest outcomes. A finding counts only if it `stands`."""
        findings: list[Finding] = []
        doubt = np.full(len(self._about), 1e-100)
        bar = np.full((2, len(self._about)), 2.0)
        # A short stretch may by chance have none of the heaviest rows, and would then seem surer than it is.
        least_effect: Floats | float = 0.0
        if history.sent_weights is not None and len(history):
            least_effect = _EventOdds.of(history.sample(self._state, self._options, 5 * self._most)).scores()[2]
        for stretch in history.stretches():
            if len(stretch) < FEWEST_OUTCOMES:
                continue
            # All the outcomes get a larger sample, for the sake of rare classes.
            most = self._most * (5 if len(stretch) == len(history) else 1)
            events = _EventOdds.of(stretch.sample(self._state, self._options, most))
            gradient, information, design_effect = events.scores()
            design_effect = np.maximum(design_effect, least_effect)
            inflation = design_effect + information * self._training_variance
            # One Newton step tells which events are near a finding, or a stronger one. Only those are refitted.
            z = np.where(np.abs(gradient) > 0.1 * information, np.abs(gradient) / np.sqrt(information * inflation), 0)
            for event in np.argsort(-z.max(axis=0))[:_MOST_REFITS].tolist():
                if np.any(z[:, event] > bar[:, event]):
                    line = events.line(event)
                    tests = self._tests(stretch, line, event, information[:, event], inflation[:, event])
                    standing = list(filter(stands, tests))
                    findings += standing
                    if any(finding.changed for finding in standing):
                        bar[:, event] = np.maximum(bar[:, event], z[:, event])
            doubt = information[0] / design_effect[0]
        errors = np.sqrt([1 / doubt + self._training_variance[0], self._training_variance[0]])
        alphas = np.outer([alpha_for("level", history.effective_count), alpha_for("level", 10**9)], self._alpha_shares)
        shifts, limits = detectable(errors, alphas, _LEVEL_MATTERS)
        blind = [
            label for label, shift in zip(self._about[:-1], shifts, strict=False) if label is not None and shift > 1
        ]
        return Judgement.of(findings, float(shifts.min()), "in the log odds", blind, bool(limits.min() > 1))

    def _tests(
        self, stretch: History, line: _Line, event: int, information: Floats, inflation: Floats
    ) -> Iterator[Finding]:
        """Refit one event's level and slope, and test each. `information` and `inflation` have an entry for both."""
        if event not in self._seen:
            held = self._held.line(event)
            self._seen[event] = held.intercept(1.0), held.slope()
        old_shift, old_slope = self._seen[event]
        about = self._about[event]
        whose = "the likeliest class" if about is None else f"the class {quote(about)}"
        total = line.weights.sum()
        happened = line.weights @ line.y
        fewest = min(happened, total - happened)

        def alpha(kind: Fault) -> float:
            return alpha_for(kind, stretch.effective_count) * self._alpha_shares[event]

        def level_z(other: float) -> float:
            return math.sqrt(max(line.deviance(1.0, other) - line.deviance(1.0, shift), 0) / inflation[0])

        shift = line.intercept(1.0)
        words = (
            f"{whose} {'was right' if about is None else 'came'} in {100 * happened / total:.3g}% of rows "
            f"against a predicted {100 * line.weights @ expit(line.x) / total:.3g}%"
        )
        level = Finding("level", about, stretch, shift, words)
        for finding in level.tested(0.0, (old_shift,), _in_units(_LEVEL_MATTERS), level_z, alpha("level")):
            yield finding if fewest > 0 else replace(finding, estimate=np.inf)
        spread = np.sqrt(information[1] / information[0])
        if fewest < FEWEST_SLOPE_EVENTS or spread < 1e-6:
            return

        def slope_size(one: float, other: float) -> float:
            ratio = abs(one - other) / max(min(abs(one), abs(other)), 1e-100) / (_SLOPE_RATIO - 1)
            return float(min(ratio, abs(one - other) * spread / _SLOPE_MATTERS))

        def slope_z(other: float) -> float:
            theirs, best = (line.deviance(value, line.intercept(value)) for value in (other, slope))
            return math.sqrt(max(theirs - best, 0) / inflation[1])

        slope = line.slope()
        fault = "the wrong way round" if slope < -0.1 else "too extreme" if slope < 1 else "too timid"
        words = f"the probabilities of {whose} are {fault}, with a calibration slope of {slope:.2f}"
        finding = Finding("slope", about, stretch, slope, words)
        yield from finding.tested(1.0, (old_slope,), slope_size, slope_z, alpha("slope"))


def since_last_change(state: ModelState, history: History) -> History:
    """The outcomes since their relation to the scores last changed."""
    for _ in range(_MOST_CHANGES):
        if not (start := _clearest_change(state, history)):
            break
        history = history.take(slice(start, None))
    return history


def _clearest_change(state: ModelState, history: History) -> int:
    """The cut at which the residuals from one repair of all the rows differ most between the two sides, or 0."""
    cuts = np.flatnonzero(np.diff(history.times)) + 1
    cuts = cuts[(cuts >= _FEWEST_BESIDE_CUT) & (cuts <= len(history) - _FEWEST_BESIDE_CUT)]
    if not len(cuts):
        return 0
    if len(cuts) > _MOST_CUTS:  # They are closest together among the newest rows, where a few matter most.
        cuts = cuts[np.unique(len(cuts) - np.geomspace(1, len(cuts), _MOST_CUTS).round().astype(int))]
    options = AdjustOptions(calibrated=False)
    sample = history.sample(state, options, len(history))
    repair = fit_calibrator(history.sample(state, options, 20_000), "platt", None)
    events = _EventOdds.of(sample.with_logits(repair.apply(sample.log_probabilities)))
    residuals, doubt, centred = events.terms()
    surprise = events.weights[:, None] * residuals
    lever = centred / np.sqrt(np.average(centred**2, axis=0, weights=doubt) + 1e-12)
    best = critical(_CUT_ALPHA / events.x.shape[1])
    start = 0
    for along, matters, design_effect in zip(
        (1.0, lever), (_LEVEL_MATTERS, _SLOPE_MATTERS), events.scores()[2], strict=True
    ):
        sums, weights = (
            np.add.reduceat(each, np.append(0, cuts)).cumsum(axis=0) for each in (surprise * along, doubt * along**2)
        )
        before, after = np.maximum(weights[:-1], 1e-100), np.maximum(weights[-1] - weights[:-1], 1e-100)
        gap = np.abs((sums[-1] - sums[:-1]) / after - sums[:-1] / before)
        counts = (gap >= matters) & (np.minimum(before, after) >= _LEAST_INFORMATION * design_effect)
        z = np.where(counts, gap / np.sqrt(design_effect * (1 / before + 1 / after)), 0).max(axis=1)
        if z.max() > best:
            best = z.max()
            start = int(cuts[z.argmax()])
    return start


_WILDEST = 4.0
"""Residuals and scores are cut to this many standard deviations, so that one wild row neither raises nor hides one."""
_COVERAGE = 0.9
_MISSES_MATTER = 0.07
_MOST_ROWS = 32_000
_LARGEST_LOG = 100.0
"""Scores are cut to this under the log link, so that the square of a mean is a number."""
_SMOOTH_COUNT = 5.0
_LIKE_EXPOSURES = 1.5
"""How often an interval holds a count depends on the exposure, however right the rate is. So coverage is judged only
where training's mean count is at least the first, and the live mean prediction is within this factor of it."""


def typical_error(state: ModelState) -> float:
    """The root mean square of the held-out residuals. For a perfect fit, it is well above rounding."""
    assert state.scorer is not None
    held = state.held_out
    largest = max(float(held.y.max()), 1e-100)
    rounding = 1e-9 * float(np.abs(state.scorer.coefficients).max(axis=0) @ np.abs(state.scorer.design.means))
    square = np.average((held.y[:, 0] / largest) ** 2, weights=live_weights(state, held.weights))
    return max(largest * float(np.sqrt(square)), rounding, 1e-100)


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

    def __init__(self, state: ModelState) -> None:
        held = state.held_out
        self._state = state
        self._family = state.outcome.family
        self._error = typical_error(state)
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
        alphas = np.array([alpha_for("level", history.effective_count), alpha_for("level", 10**9)])
        shift, limit = detectable(np.sqrt([live + training, training]), alphas, self.matters)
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
        size = _in_units(self.matters)
        finding = Finding("level", None, stretch, level, self._level_words(sample, level))
        alpha = alpha_for("level", sample.effective_count)
        yield from finding.tested(0.0, (old_level,), size, partial(self._level_z, errors), alpha)
        words = f"the predictions vary too {'little' if trend > 0 else 'much'} for the outcomes that follow them"
        finding = Finding("slope", None, stretch, trend, words)
        seen = (old_trend, old_trend + errors.overfit)
        alpha = alpha_for("slope", sample.effective_count)
        yield from finding.tested(0.0, seen, size, lambda other: abs(trend - other) / trend_error, alpha)

    def _coverage(self, stretch: History, sample: History) -> Iterator[Finding]:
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

    unit = "in the logarithm of the rate"
    matters = 0.15
    """A rate that is 16% higher, or 14% lower."""

    def _means_and_information(self, rows: History) -> tuple[Floats, Floats]:
        """Each row's mean, and the square of that over its variance. For a count, the two are the same."""
        scores = rows.scores[:, 0].clip(-_LARGEST_LOG, _LARGEST_LOG)
        means = self._family.mean(scores)
        return means, self._family.residuals(2 * means, scores) ** 2

    def errors(self, rows: History) -> Errors:
        means, information = self._means_and_information(rows)
        # Rare counts have long tails, so a residual is wild only at twice the largest that was held out.
        wildest = 2 * max(float(self._state.held_out.y.max()), _WILDEST * self._error)
        ratios = np.minimum(rows.outcomes / means, 1 + wildest / np.sqrt(information))
        expected = float(rows.weights @ information)
        shares = rows.weights * information / expected
        ratio = max(float(shares @ ratios), 1e-9 / max(expected, 1))
        lever, deviation = _lever(watched_score(self._state, rows.scores)[0][:, 0], shares)
        along = np.array([np.ones(len(rows)), lever])

        # A ratio's variance is the dispersion over its information, plus what rows of any size differ by. Both that
        # and HC3's sandwich are worked out, since a few large rows may by chance lie close to their means.
        dispersion = self._error**2 if self._family.has_scale else 1.0
        trust = rows.weights * (information / (information + information.mean())) ** 2
        excess = np.average((ratios - ratio) ** 2 - dispersion * ratios / information, weights=trust)
        spread = max(float(excess), 0.0) / max(ratio, 0.5) ** 2
        modelled = along**2 @ (shares**2 * (dispersion / (information * ratio) + spread))
        sandwich = along**2 @ (shares * (ratios / ratio - 1) / np.maximum(1 - shares, 1e-9)) ** 2
        variances = np.maximum(modelled, sandwich)
        if expected * ratio < FEWEST_SLOPE_EVENTS:
            variances[1] = np.inf

        baseline = self._state.baseline
        trained = baseline.information if baseline and baseline.information else expected / len(rows)
        unevenness = float(shares @ information) * len(rows) / expected
        training = (dispersion / trained + spread * unevenness) / self._rows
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
        is_comparable = trained >= _SMOOTH_COUNT and max(live / trained, trained / live) < _LIKE_EXPOSURES
        if self._family.has_scale or is_comparable:
            yield from super()._coverage(stretch, sample)


def quantity_rule(state: ModelState) -> LinearRule:
    return RateRule(state) if state.outcome.family.has_log_link else LinearRule(state)
