"""Whether a classifier's probabilities have stopped being true: tests of their level and of their slope.

Each is a likelihood ratio, which stays accurate for rare events. It is divided by 1 + I·v, for the information I in
the outcomes and the variance v that the model's own rows left in the same quantity. Under sampling weights, their
design effect takes the place of the 1.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from betahat_models.calibration.calibrator import fit_calibrator
from betahat_models.calibration.ece import Events
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.scaling import fit_scaling
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import quote
from betahat_models.families.losses import expit
from betahat_models.model.state import ModelState
from betahat_models.monitoring.findings import (
    FEWEST_OUTCOMES,
    FEWEST_SLOPE_EVENTS,
    Fault,
    Finding,
    Judgement,
    alpha_for,
    critical,
    departure,
    detectable,
)
from betahat_models.monitoring.history import History, pooled
from betahat_models.options.scoring import AdjustOptions, Kind

_LEVEL_MATTERS = 0.3
"""In log odds: 30% becomes 37%, and 1% becomes 1.35%."""
_SLOPE_RATIO = 1.25
_SLOPE_MATTERS = 0.15
"""A slope must be off by that ratio, and move a typical row's log odds by this."""
_SUREST = 15.0
"""Log odds are cut to this, so that one wild row cannot settle a slope."""
_MOST_REFITS = 10
_POOLS = 1_000
_FEWEST_ROWS = 100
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

    def scores(self) -> tuple[Floats, Floats, Floats]:
        """The likelihood's gradient, its information and the design effect, each (2, events): level, then slope.

        The design effect is the gradient's variance over the information. It is taken from the residuals, since
        weights may depend on the class.
        """
        p = expit(self.x)
        weights = self.weights[:, None]
        doubt = weights * p * (1 - p)
        surprise = weights * (self.y - p)
        centred = self.x - (doubt * self.x).sum(axis=0) / doubt.sum(axis=0)
        gradient = np.array([surprise.sum(axis=0), np.einsum("ne,ne->e", surprise, centred)])
        information = np.array([doubt.sum(axis=0), np.einsum("ne,ne->e", doubt, centred**2)])
        squares = np.array([(self.y - p) ** 2, ((self.y - p) * centred) ** 2]) + 1e-100
        return gradient, np.maximum(information, 1e-100), (self.variance_weights @ squares) / (self.weights @ squares)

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

    def both(self) -> tuple[float, float]:
        scaling = fit_scaling(self.x[:, None], self.y[:, None], self.weights, True, True)
        return scaling.slope, float(scaling.offsets[0])


class ClassifierRule:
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
        self._own_variance = design_effect / information * len(held.y) / rows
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
            inflation = design_effect + information * self._own_variance
            # One Newton step tells which events are near a finding, or a stronger one. Only those are refitted.
            z = np.where(np.abs(gradient) > 0.1 * information, np.abs(gradient) / np.sqrt(information * inflation), 0)
            for event in np.argsort(-z.max(axis=0))[:_MOST_REFITS].tolist():
                if np.any(z[:, event] > bar[:, event]):
                    tests = self._tests(stretch, events.line(event), event, information, inflation[:, event])
                    standing = list(filter(stands, tests))
                    findings += standing
                    if any(finding.changed for finding in standing):
                        bar[:, event] = np.maximum(bar[:, event], z[:, event])
            doubt = information[0] / design_effect[0]
        errors = np.sqrt([1 / doubt + self._own_variance[0], self._own_variance[0]])
        alphas = np.outer([alpha_for("level", history.effective_count), alpha_for("level", 10**9)], self._alpha_shares)
        shifts, limits = detectable(errors, alphas, _LEVEL_MATTERS)
        blind = [
            label for label, shift in zip(self._about[:-1], shifts, strict=False) if label is not None and shift > 1
        ]
        return Judgement.of(findings, float(shifts.min()), "in the log odds", blind, bool(limits.min() > 1))

    def _held_out(self, event: int) -> tuple[float, float]:
        """The intercept at a slope of 1, and the slope."""
        if event not in self._seen:
            line = self._held.line(event)
            self._seen[event] = line.intercept(1.0), line.both()[0]
        return self._seen[event]

    def _tests(
        self, stretch: History, line: _Line, event: int, information: Floats, inflation: Floats
    ) -> Iterator[Finding]:
        about = self._about[event]
        old_shift, old_slope = self._held_out(event)
        total = line.weights.sum()
        happened = line.weights @ line.y
        subject = "the likeliest class was right" if about is None else f"the class {quote(about)} came"

        def test(
            kind: Fault,
            estimate: float,
            seen: float,
            deviance: Callable[[float], float],
            size: Callable[[float, float], float],
            words: str,
        ) -> Iterator[Finding]:
            ideal, index = (0.0, 0) if kind == "level" else (1.0, 1)

            def z_from(reference: float) -> float:
                return float(np.sqrt(max(deviance(reference) - deviance(estimate), 0) / inflation[index]))

            alpha = alpha_for(kind, stretch.effective_count) * self._alpha_shares[event]
            bounded = estimate if 0 < happened < total and abs(estimate) < 100 else np.nan
            for z, changed in departure(estimate, ideal, (seen,), size, z_from, alpha):
                yield Finding(kind, about, stretch, bounded, z, changed, words)

        rate = 100 * happened / total
        predicted = 100 * line.weights @ expit(line.x) / total
        yield from test(
            "level",
            line.intercept(1.0),
            old_shift,
            lambda shift: line.deviance(1.0, shift),
            lambda one, other: abs(one - other) / _LEVEL_MATTERS,
            f"{subject} in {rate:.3g}% of rows against a predicted {predicted:.3g}%",
        )
        spread = np.sqrt(information[1, event] / information[0, event])
        if min(happened, total - happened) < FEWEST_SLOPE_EVENTS or spread < 1e-6:
            return

        def slope_size(one: float, other: float) -> float:
            ratio = abs(one - other) / max(min(abs(one), abs(other)), 1e-100) / (_SLOPE_RATIO - 1)
            return float(min(ratio, abs(one - other) * spread / _SLOPE_MATTERS))

        slope = line.both()[0]
        fault = "the wrong way round" if slope < -0.1 else "too extreme" if slope < 1 else "too timid"
        whose = "the likeliest class" if about is None else f"the class {quote(about)}"
        yield from test(
            "slope",
            slope,
            old_slope,
            lambda value: line.deviance(value, line.intercept(value)),
            slope_size,
            f"the probabilities of {whose} are {fault}, with a calibration slope of {slope:.2f}",
        )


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
    cuts = cuts[(cuts >= _FEWEST_ROWS) & (cuts <= len(history) - _FEWEST_ROWS)]
    if not len(cuts):
        return 0
    if len(cuts) > _MOST_CUTS:  # They are closest together among the newest rows, where a few matter most.
        cuts = cuts[np.unique(len(cuts) - np.geomspace(1, len(cuts), _MOST_CUTS).round().astype(int))]
    options = AdjustOptions(calibrated=False)
    sample = history.sample(state, options, len(history))
    repair = fit_calibrator(history.sample(state, options, 20_000), "platt", None)
    events = _EventOdds.of(sample.with_logits(repair.apply(sample.log_probabilities)))
    p = expit(events.x)
    doubt = events.weights[:, None] * p * (1 - p)
    surprise = events.weights[:, None] * (events.y - p)
    centred = events.x - np.average(events.x, axis=0, weights=doubt)
    lever = centred / np.sqrt(np.average(centred**2, axis=0, weights=doubt) + 1e-12)
    best = critical(_CUT_ALPHA / p.shape[1])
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
