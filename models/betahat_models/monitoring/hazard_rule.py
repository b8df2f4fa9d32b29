"""Whether a survival model has stopped being right, from follow-up of any length.

A row is expected to have as many events as the hazard that it has run up while it was followed. So the newest rows
count before they reach the horizon, and censoring may depend on the score and on the date of the prediction.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Mask
from betahat_models.families.losses import log_softmax
from betahat_models.families.survival import RiskSets
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.history import History
from betahat_models.monitoring.records import horizon_of, to_logits
from betahat_models.monitoring.rules import (
    FEWEST_OUTCOMES,
    FEWEST_SLOPE_EVENTS,
    Finding,
    Judgement,
    Misfit,
    alpha_for,
    detectable,
    in_units,
    nearest_expected,
    slope_size,
    slope_words,
)
from betahat_models.options import AdjustOptions

_MATTERS = 0.25
"""In the log hazard: a risk of 30% becomes 37%, and 1% becomes 1.28%."""
_MOST_EXPECTED = 7.0
"""A row is followed only until it has run up this hazard, so that one wild score cannot outweigh the rest."""
_HAZARDS = (1e-7, 1e7)
_MOST_ROWS = 64_000
_FEWEST_HELD_EVENTS = 3.0
"""The held-out rows must have had so many events in the time for which the live ones have been followed."""
_FEWEST_AHEAD = 5
"""Fewer events than this lie past the longest censored time by chance, and could raise no alarm."""
_FEW_OPEN = 0.02
"""Where no more than this share of the rows are still at risk, their missing time hardly moves the hazard."""


def evenly_followed(state: ModelState, history: History) -> History:
    """Cut each follow-up at the time to which those still at risk have been reported on.

    Events are often reported at once, and the others only now and then. A row has been at risk for no less long than
    those that were predicted after it, so their longest censored time shows how far the reports on it reach. That cut
    does not depend on the row's own outcome, and so biases nothing. The newest rows, which no report reaches, go.
    """
    if (horizon := horizon_of(state)) is None or not len(history):
        return history
    outcomes = history.outcomes
    censored = np.where(outcomes < 0, -outcomes, 0.0)
    reach = np.maximum.accumulate(censored[::-1])[::-1][np.searchsorted(history.times, history.times)]
    # The oldest rows may nearly all have had their event, and then no one is left to report on.
    is_open = ~(outcomes > 0) & (censored < horizon)
    ends = np.flatnonzero(np.diff(history.times, append=np.inf)) + 1
    closed = np.append(0.0, np.cumsum(_FEW_OPEN - is_open)[ends - 1]).argmax()
    if closed and ends[closed - 1] >= FEWEST_OUTCOMES:
        reach[: ends[closed - 1]] = np.inf
    is_ahead = outcomes > reach
    if np.count_nonzero(is_ahead & (reach < horizon)) < _FEWEST_AHEAD:
        return history
    return replace(history, outcomes=np.where(is_ahead, -reach, outcomes)).take(slice(np.count_nonzero(reach)))


@dataclass(frozen=True)
class _Cohort:
    """Rows that are followed up to the horizon at most, each with the cumulative hazard that is predicted by then."""

    times: Floats
    events: Mask
    hazards: Floats
    weights: Floats

    @staticmethod
    def of(signed_times: Floats, logits: Floats, weights: Floats, horizon: float) -> "_Cohort":
        events = (signed_times > 0) & (signed_times <= horizon)
        hazards = np.clip(-log_softmax(logits)[:, 0], *_HAZARDS)
        return _Cohort(np.minimum(np.abs(signed_times), horizon), events, hazards, weights)

    @cached_property
    def _sums(self) -> tuple[Floats, Floats]:
        order = np.argsort(self.times)[::-1]
        powers = np.log(self.hazards[order, None]) ** np.arange(3)
        sums = np.cumsum((self.weights * self.hazards)[order, None] * powers, axis=0)
        return self.times[order][::-1], np.vstack([sums[::-1], np.zeros(3)])

    def at_risk(self, times: Floats) -> Floats:
        """Sum the hazards of the rows that are at risk at each time (m, 3): alone, times their log, and its square."""
        ordered, sums = self._sums
        return np.asarray(sums[np.searchsorted(ordered, times)])

    def schoenfeld(self) -> tuple[Floats, Floats]:
        """Find how far each event's log hazard lies above the mean of its risk set, and the variance in that set."""
        total, first, second = self.at_risk(self.times[self.events]).T
        return np.log(self.hazards[self.events]) - first / total, np.maximum(second / total - (first / total) ** 2, 0)


@dataclass(frozen=True)
class _Curve:
    """Breslow's estimate of the multiple of its predicted hazard that a row has run up by each time."""

    times: Floats
    """Of the events, in order."""
    multiples: Floats
    """Before the first of them, and then from each."""

    @staticmethod
    def of(cohort: _Cohort) -> "_Curve":
        times = cohort.times[cohort.events]
        steps = cohort.weights[cohort.events] / cohort.at_risk(times)[:, 0]
        order = np.argsort(times)
        return _Curve(times[order], np.append(0.0, np.cumsum(steps[order])))

    def at(self, times: Floats) -> Floats:
        return np.asarray(self.multiples[np.searchsorted(self.times, times, "right")])

    def tamed(self, cohort: _Cohort) -> _Cohort:
        """Censor each row before it passes `_MOST_EXPECTED`. The score alone sets that time, so it biases nothing."""
        steps = np.searchsorted(self.multiples, _MOST_EXPECTED / cohort.hazards, "right")
        limits = np.nextafter(np.append(self.times, np.inf)[steps - 1], 0)
        limits[steps == 1] = 0.0
        return replace(cohort, times=np.minimum(cohort.times, limits), events=cohort.events & (cohort.times <= limits))


def _slope(residuals: Floats, variances: Floats, weights: Floats, draws: Floats) -> tuple[float, float, float]:
    """Take one Newton step from 1 for Cox's coefficient of the log hazard. Give it, its variance and the scores' SD."""
    information = weights @ variances + 1e-100
    noise = max((weights**2 / draws) @ residuals**2, (weights**2 / draws) @ variances)
    deviation = np.sqrt(information / (weights.sum() + 1e-100))
    return 1 + weights @ residuals / information, noise / information**2, deviation


def _risks(cohort: _Cohort, curve: _Curve) -> Floats:
    left = 1 - curve.at(cohort.times) / max(curve.multiples[-1], 1e-100)
    return np.where(cohort.events, 1.0, -np.expm1(-cohort.hazards * left))


def risks_so_far(state: ModelState, options: AdjustOptions, horizon: float, history: History) -> Floats:
    """Give each labelled row's chance of an event by the horizon, given what has been seen of it.

    The hazard's course in time is that of the held-out rows or, where there are none, of these.
    """
    if state.evidence is not None:
        return HazardRule(state, options, horizon).risks(history)
    cohort = _Cohort.of(history.outcomes, state.served(to_logits(history.scores), options), history.weights, horizon)
    return _risks(cohort, _Curve.of(cohort))


class HazardRule:
    """Tests of the level and of the slope of the hazards, against the held-out rows over the same length of follow-up.

    The level's is a likelihood ratio of the two sets' events, as in a log-rank test.
    """

    unit = "in the logarithm of the hazard"

    def __init__(self, state: ModelState, options: AdjustOptions, horizon: float) -> None:
        self._state = state
        self._options = options
        self._horizon = horizon
        held = state.held_out
        logits = state.served(held.logits, options, held.repaired)
        cohort = _Cohort.of(held.y[:, 1] - held.y[:, 0], logits, held.weights, self._horizon)
        rough = _Curve.of(replace(cohort, hazards=np.minimum(cohort.hazards, _MOST_EXPECTED)))
        self._held = cohort = rough.tamed(cohort)
        self._curve = _Curve.of(cohort)
        self._draws = held.draws[cohort.events]
        self._schoenfeld = cohort.schoenfeld()
        self._old_slope = _slope(*self._schoenfeld, cohort.weights[cohort.events], self._draws)[0]
        # Breslow's estimate runs low where many events are tied. That cancels between the two sets, but not here.
        signed_times = np.where(cohort.events, cohort.times, -cohort.times)
        sets = RiskSets(signed_times, held.weights, held.weighting.counts_cases)
        log_multiples = sets.baseline(sets.hazards(np.log(cohort.hazards[sets.order])))[1]
        self._old_level = float(log_multiples[-1]) if len(log_multiples) else 0.0

    def _cohort(self, history: History) -> _Cohort:
        logits = self._state.served(to_logits(history.scores), self._options)
        return _Cohort.of(history.outcomes, logits, history.weights, self._horizon)

    def counted(self, history: History) -> tuple[Floats, Floats, Floats]:
        """Give each labelled row's events by the horizon, those that were expected, and its log hazard."""
        cohort = self._curve.tamed(self._cohort(history))
        expected = cohort.hazards * self._curve.at(cohort.times) * np.exp(-self._old_level)
        return cohort.events * 1.0, expected, np.log(cohort.hazards)

    def risks(self, history: History) -> Floats:
        return _risks(self._cohort(history), self._curve)

    def judge(self, history: History, stands: Callable[[Finding], bool]) -> Judgement:
        """Test each stretch of the newest outcomes. A finding counts only if it `stands`."""
        findings: list[Finding] = []
        live = np.inf
        least = 1 / max(self._draws.sum(), 1e-100)
        training = least
        # A short stretch may by chance have none of the heaviest rows, and would then seem surer than it is.
        least_effect = self._design_effect(history.thinned(_MOST_ROWS))
        for stretch in history.stretches():
            sample = stretch.thinned(_MOST_ROWS)
            cohort = self._curve.tamed(self._cohort(sample))
            times = self._held.times[self._held.events]
            # The events that each held-out one stands for among these rows.
            stakes = self._held.weights[self._held.events] * cohort.at_risk(times)[:, 0]
            stakes /= self._held.at_risk(times)[:, 0]
            held_events = stakes.sum() ** 2 / (stakes**2 @ (1 / self._draws) + 1e-300)
            if len(stretch) < FEWEST_OUTCOMES or held_events < _FEWEST_HELD_EVENTS:
                continue
            effect = max(self._design_effect(sample), least_effect)
            level = self._level(stretch, cohort, stakes.sum(), effect, held_events)
            findings += filter(stands, [*level, *self._slope(stretch, cohort, stakes)])
            live = effect / stakes.sum() * len(sample) / len(stretch)
            training = 1 / held_events
        shift = detectable(live, training, history, _MATTERS)[0]
        is_limited = detectable(0.0, least, history, _MATTERS)[1] > 1
        return Judgement.of(findings, float(shift), self.unit, [], bool(is_limited))

    def misfit(self, history: History) -> Misfit:
        events, expected, scores = self.counted(history)
        weights = history.weights
        expected = np.maximum(expected * (weights @ events) / max(weights @ expected, 1e-100), 1e-100)
        centred = scores - np.average(scores, weights=weights * expected)
        residuals, variances = weights * (events - expected), weights * expected
        return Misfit(
            residuals[:, None], variances[:, None], centred[:, None], np.full((2, 1), self._design_effect(history))
        )

    def _design_effect(self, history: History) -> float:
        """Find how many times as variable the weights make the count of events. They may depend on the outcome."""
        if history.sent_weights is None or not len(history):
            return 1.0
        events, expected, _ = self.counted(history)
        return float(np.average(history.weights, weights=history.weights * ((events - expected) ** 2 + 1e-100)))

    def _level(
        self, stretch: History, cohort: _Cohort, as_held: float, effect: float, held_events: float
    ) -> list[Finding]:
        """Test the events against `as_held`, the number that rows with the held-out ones' hazard would have had."""
        observed = float(cohort.weights @ cohort.events)
        expected = as_held * np.exp(-self._old_level)
        events = np.array([observed / effect, held_events])

        def z_from(other: float) -> float:
            shares = np.array([expected * np.exp(other) / effect, held_events])
            return float(np.sqrt(2 * max(scipy.special.kl_div(events, shares * events.sum() / shares.sum()).sum(), 0)))

        level = float(np.log(observed / expected)) if observed else -np.inf
        hundreds = len(cohort.times) / 100
        words = (
            f"the risks are too {'low' if level > 0 else 'high'}: there were {observed / hundreds:.3g} events in "
            f"every 100 rows, against the {expected / hundreds:.3g} that their follow-up so far should have brought"
        )
        finding = Finding("level", True, stretch, level, words)
        alpha = alpha_for("level", stretch.effective_count)
        return finding.tested(0.0, (self._old_level,), in_units(_MATTERS), z_from, alpha)

    def _slope(self, stretch: History, cohort: _Cohort, stakes: Floats) -> Iterator[Finding]:
        weights = cohort.weights[cohort.events]
        if len(weights) < FEWEST_SLOPE_EVENTS:
            return
        slope, variance, deviation = _slope(*cohort.schoenfeld(), weights, np.ones(len(weights)))
        old_slope, old_variance, old_deviation = _slope(*self._schoenfeld, stakes, self._draws)
        if min(deviation, old_deviation) < 1e-6:
            return
        # Where hazards are not proportional, a model that is right at the horizon has another slope early on.
        ideal = nearest_expected(slope, 1.0, 1 + old_slope - self._old_slope)
        error = np.sqrt(variance + old_variance)
        finding = Finding("slope", True, stretch, slope, slope_words("the risks", slope))
        alpha = alpha_for("slope", stretch.effective_count)
        size = partial(slope_size, deviation)
        yield from finding.tested(ideal, (old_slope,), size, lambda other: abs(slope - other) / error, alpha)
