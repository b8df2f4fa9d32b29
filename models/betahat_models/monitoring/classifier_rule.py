"""Whether a classifier's probabilities have stopped being true: tests of their level and of their slope.

Each is a likelihood ratio, which stays accurate for rare events. It is divided by 1 + I·v, for the information I in
the outcomes and the variance v that the model's own rows left in the same quantity. Under sampling weights, their
design effect takes the place of the 1.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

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
    departure,
    detectable,
)
from betahat_models.monitoring.history import History, pooled
from betahat_models.options.scoring import AdjustOptions, Kind

LEVEL_MATTERS = 0.3
"""In log odds: 30% becomes 37%, and 1% becomes 1.35%."""
_SLOPE_RATIO = 1.25
SLOPE_MATTERS = 0.15
"""A slope must be off by that ratio, and move a typical row's log odds by this."""
_SUREST = 15.0
"""Log odds are cut to this, so that one wild row cannot settle a slope."""
_MOST_REFITS = 10
_POOLS = 1_000


@dataclass(frozen=True)
class Bets:
    """Log odds `x` and outcomes `y` (n, events) for the positive class, or each class and then the likeliest."""

    x: Floats
    y: Floats
    weights: Floats
    variance_weights: Floats

    @staticmethod
    def of(sample: Sample) -> "Bets":
        kinds: list[Kind] = ["classwise", "top_label"] if sample.positive is None else ["positive_class"]
        events = [Events.of(sample, kind, sample.positive) for kind in kinds]
        x, y = np.hstack([each.log_odds for each in events]), np.hstack([each.happened for each in events])
        return Bets(x.clip(-_SUREST, _SUREST), y, sample.weights, sample.variance_weights)

    def scores(self) -> tuple[Floats, Floats, Floats]:
        """The likelihood's gradient, its information and the design effect, each (2, events): level, then slope.

        The design effect is the gradient's variance over the information. It is taken from the residuals, since
        weights may depend on the class.
        """
        p, weights = expit(self.x), self.weights[:, None]
        doubt, surprise = weights * p * (1 - p), weights * (self.y - p)
        centred = self.x - (doubt * self.x).sum(axis=0) / doubt.sum(axis=0)
        gradient = np.array([surprise.sum(axis=0), np.einsum("ne,ne->e", surprise, centred)])
        information = np.array([doubt.sum(axis=0), np.einsum("ne,ne->e", doubt, centred**2)])
        squares = np.array([(self.y - p) ** 2, ((self.y - p) * centred) ** 2]) + 1e-100
        return gradient, np.maximum(information, 1e-100), (self.variance_weights @ squares) / (self.weights @ squares)

    def line(self, event: int) -> "_Line":
        own = self.x[:, event], self.y[:, event], self.weights
        return _Line(*(pooled(*own, _POOLS)[:3] if len(self.weights) > 2 * _POOLS else own))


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
        self._state, self._options, held, outcome = state, options, state.held_out, state.outcome
        self._held = Bets.of(state.held_out_sample(options))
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
        findings: list[Finding] = []
        doubt, bar = np.full(len(self._about), 1e-100), np.full((2, len(self._about)), 2.0)
        # A short stretch may by chance have none of the heaviest rows, and would then seem surer than it is.
        least_effect: Floats | float = 0.0
        if history.sent_weights is not None and len(history):
            least_effect = Bets.of(history.sample(self._state, self._options, 5 * self._most)).scores()[2]
        for stretch in history.stretches():
            if len(stretch) < FEWEST_OUTCOMES:
                continue
            # All the outcomes get a larger sample, for the sake of rare classes.
            most = self._most * (5 if len(stretch) == len(history) else 1)
            bets = Bets.of(stretch.sample(self._state, self._options, most))
            gradient, information, design_effect = bets.scores()
            design_effect = np.maximum(design_effect, least_effect)
            inflation = design_effect + information * self._own_variance
            # One Newton step tells which events are near a finding, or a stronger one. Only those are refitted.
            z = np.where(np.abs(gradient) > 0.1 * information, np.abs(gradient) / np.sqrt(information * inflation), 0)
            for event in np.argsort(-z.max(axis=0))[:_MOST_REFITS].tolist():
                if np.any(z[:, event] > bar[:, event]):
                    tests = self._tests(stretch, bets.line(event), event, information, inflation[:, event])
                    found = list(filter(stands, tests))
                    findings += found
                    if any(finding.changed for finding in found):
                        bar[:, event] = np.maximum(bar[:, event], z[:, event])
            doubt = information[0] / design_effect[0]
        errors = np.sqrt([1 / doubt + self._own_variance[0], self._own_variance[0]])
        alphas = np.outer([alpha_for("level", history.effective_count), alpha_for("level", 10**9)], self._alpha_shares)
        shifts, limits = detectable(errors, alphas, LEVEL_MATTERS)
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
        about, (old_shift, old_slope) = self._about[event], self._held_out(event)
        total, happened = line.weights.sum(), line.weights @ line.y
        subject = "the likeliest class was right" if about is None else f"the class {quote(about)} came"

        def test(
            kind: Fault,
            estimate: float,
            seen: float,
            deviance: Callable[[float], float],
            size: Callable[[float, float], float],
            words: str,
        ) -> Iterator[Finding]:
            ideal, place = (0.0, 0) if kind == "level" else (1.0, 1)

            def z_from(reference: float) -> float:
                return float(np.sqrt(max(deviance(reference) - deviance(estimate), 0) / inflation[place]))

            alpha = alpha_for(kind, stretch.effective_count) * self._alpha_shares[event]
            bounded = estimate if 0 < happened < total and abs(estimate) < 100 else np.nan
            for z, changed in departure(estimate, ideal, (seen,), size, z_from, alpha):
                yield Finding(kind, about, stretch, bounded, z, changed, words)

        rate, predicted = 100 * happened / total, 100 * line.weights @ expit(line.x) / total
        yield from test(
            "level",
            line.intercept(1.0),
            old_shift,
            lambda shift: line.deviance(1.0, shift),
            lambda one, other: abs(one - other) / LEVEL_MATTERS,
            f"{subject} in {rate:.3g}% of rows against a predicted {predicted:.3g}%",
        )
        spread = np.sqrt(information[1, event] / information[0, event])
        if min(happened, total - happened) < FEWEST_SLOPE_EVENTS or spread < 1e-6:
            return

        def slope_size(one: float, other: float) -> float:
            ratio = abs(one - other) / max(min(abs(one), abs(other)), 1e-100) / (_SLOPE_RATIO - 1)
            return float(min(ratio, abs(one - other) * spread / SLOPE_MATTERS))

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
