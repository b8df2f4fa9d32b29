"""What a look at live outcomes can find, how sure it must be, and the rule by which it judges a classifier."""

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
from betahat_models.families.losses import expit
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.history import History, pooled, shown_time
from betahat_models.options import AdjustOptions, Kind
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
    """The z at which a two-sided test has this p-value."""
    return -scipy.special.ndtri(alpha / 2)


def detectable(live: Any, training: Any, history: History, matters: float, alpha_shares: Any = 1.0) -> Floats:
    """The least shift that would be found four times in five: with these outcomes, and with any number.

    `live` is the variance that these outcomes leave in the level, and `training` that of the model's own rows.
    """
    errors = np.sqrt([live + training, training])
    alphas = np.multiply.outer([alpha_for("level", history.effective_count), _ALPHAS["level"]], alpha_shares)
    return np.asarray(np.maximum(critical(alphas) * errors, matters) + scipy.special.ndtri(_POWER) * errors)


def nearest_expected(estimate: float, ideal: float, *seen: float) -> float:
    """The value nearest to the estimate among those from the ideal to what was seen when the model was made."""
    return float(np.clip(estimate, min(ideal, *seen), max(ideal, *seen)))


def in_units(matters: float) -> Callable[[float, float], float]:
    """Make a measure of the distance between two values, in units of what matters."""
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
    blind_classes: list[Any]
    """Those of three or more in which a shift of 1 could be missed."""
    limited_by_training: bool
    """Whether no number of outcomes would show a shift of 1."""
    doubted: Finding | None = None
    """The strongest of those that were set aside, since uneven arrival could explain them."""
    until: int | None = None
    """Where later outcomes are still coming in, the time before which the findings, or a steady past, were seen."""

    @staticmethod
    def of(findings: list[Finding], shift: float, unit: str, blind: list[Any], limited: bool) -> "Judgement":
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
_COUNTLESS = 1e12
"""Stands for trials that a sampling weight hides. All their noise is then taken for a difference between groups."""


class Misfit(NamedTuple):
    """What one repair of all the rows leaves. The first three are (n, events)."""

    residuals: Floats
    """Weighted."""
    variances: Floats
    centred_scores: Floats
    design_effects: Floats
    """(2, events): of the level, and of the slope."""


@dataclass(frozen=True)
class _EventOdds:
    """Log odds `x` and outcomes `y` (n, events) for the positive class, or each class and then the likeliest."""

    x: Floats
    y: Floats
    weights: Floats
    variance_weights: Floats
    trials: Floats | None = None
    """Of each row, where rows are groups of cases. They are `_COUNTLESS` if only the rows' scatter can tell them."""

    @staticmethod
    def of(sample: Sample, of_trials: bool = False) -> "_EventOdds":
        kinds: list[Kind] = ["classwise", "top_label"] if sample.positive is None else ["positive_class"]
        events = [Events.of(sample, kind, sample.positive) for kind in kinds]
        x, y = np.hstack([each.log_odds for each in events]), np.hstack([each.happened for each in events])
        return _EventOdds(
            x.clip(-_SUREST, _SUREST), y, sample.weights, sample.variance_weights, sample.draws if of_trials else None
        )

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
        information = np.maximum(information, 1e-100)
        if self.trials is not None:
            variances = self._group_variances(self.trials) * np.array([np.ones_like(centred), centred**2])
            design_effect = np.maximum(design_effect, variances.sum(axis=1) / information)
        return self.weights @ gradients, information, design_effect

    def _group_variances(self, trials: Floats) -> Floats:
        """Find the variance of each row's weighted residual, where the log odds of like groups may differ at random."""
        residuals, doubt, _ = self.terms()
        binomial = doubt / self.weights[:, None]
        errors = residuals / binomial
        trust = (1 - 1 / trials[:, None]) * (doubt / (doubt + doubt.mean())) ** 2 + 1e-100
        errors -= np.average(errors, axis=0, weights=trust)
        noise = 1 / (trials[:, None] * binomial)
        spread = np.maximum(np.average(errors**2 - noise, axis=0, weights=trust), 0)
        return np.asarray(doubt**2 * (noise + spread * (1 - 1 / trials[:, None])))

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
        self._state = state
        self._options = options
        outcome = state.outcome
        count = len(outcome.classes)
        self._about = [*outcome.classes, None] if outcome.positive is None else [outcome.classes[outcome.positive]]
        self._alpha_shares = [1.0] if count == 2 else [0.5 / count] * count + [0.5]
        self._most = 4 * _POOLS if count == 2 else max(100_000 // count, 1_000)
        self._seen: dict[int, tuple[float, float]] = {}
        self._held = None if state.evidence is None else _EventOdds.of(state.held_out_sample(options))
        self._training_variance = self._unsettled()

    def _unsettled(self) -> Floats:
        """Find the variances that the model's own rows left. One that had none is held to what it states."""
        if self._held is None:
            return np.zeros((2, len(self._about)))
        state = self._state
        assert state.calibrator is not None
        held = state.held_out
        outcome = state.outcome
        _, information, design_effect = self._held.scores()
        if held.weighting.of_trials:
            logits = state.served(held.logits, self._options, held.repaired)
            groups = Sample.of(outcome.classes, outcome.positive, logits, held.y, held.weights, held.weighting)
            trials = np.full(len(held.y), _COUNTLESS) if held.weighting.kind == "sampling" else held.weights
            _, information, design_effect = _EventOdds.of(replace(groups, draws=trials), True).scores()
            design_effect = np.maximum(design_effect, held.weighting.design_effect)
        # The served coefficients had every row, but a calibrator only those that were held out.
        refitted = held.source == "holdout" and state.calibrator.method == "none"
        rows = max(state.report["row_count"] if refitted else 0, held.row_count)
        return np.asarray(design_effect / information * len(held.y) / rows)

    def judge(self, history: History, stands: Callable[[Finding], bool]) -> Judgement:
        """Test each stretch of the newest outcomes. A finding counts only if it `stands`."""
        findings: list[Finding] = []
        doubt = np.full(len(self._about), 1e-100)
        bar = np.full((2, len(self._about)), 2.0)
        # A short stretch may by chance have none of the heaviest rows, and would then seem surer than it is.
        least_effect: Floats | float = 0.0
        if history.sent_weights is not None and len(history) and (events := self._events(history, 5 * self._most)):
            least_effect = events.scores()[2]
        for stretch in history.stretches():
            if len(stretch) < FEWEST_OUTCOMES:
                continue
            # All the outcomes get a larger sample, for the sake of rare classes.
            most = self._most * (5 if len(stretch) == len(history) else 1)
            if (events := self._events(stretch, most)) is None:
                continue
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
        shifts, limits = detectable(1 / doubt, self._training_variance[0], history, _LEVEL_MATTERS, self._alpha_shares)
        blind = [label for label, shift in zip(self._about[:-1], shifts[:-1], strict=True) if shift > 1]
        return Judgement.of(findings, float(shifts.min()), "in the log odds", blind, bool(limits.min() > 1))

    def _events(self, history: History, most: int) -> _EventOdds | None:
        """Give the events of some outcomes, or None for times that have not been followed to the horizon."""
        if not self._state.outcome.family.is_censored:
            return _EventOdds.of(history.sample(self._state, self._options, most), history.has_trials(self._state))
        seen = history.seen(self._state, self._options, most)
        return None if seen.follow_up is not None and seen.follow_up.shortfall else _EventOdds.of(seen)

    def _tests(
        self, stretch: History, line: _Line, event: int, information: Floats, inflation: Floats
    ) -> Iterator[Finding]:
        """Refit one event's level and slope, and test each. `information` and `inflation` have an entry for both."""
        if event not in self._seen and self._held is not None:
            held = self._held.line(event)
            self._seen[event] = held.intercept(1.0), held.slope()
        old_shift, old_slope = self._seen.get(event, (0.0, 1.0))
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
        for finding in level.tested(0.0, (old_shift,), in_units(_LEVEL_MATTERS), level_z, alpha("level")):
            yield finding if fewest > 0 else replace(finding, estimate=np.inf)
        spread = np.sqrt(information[1] / information[0])
        if fewest < FEWEST_SLOPE_EVENTS or spread < 1e-6:
            return

        def slope_z(other: float) -> float:
            theirs, best = (line.deviance(value, line.intercept(value)) for value in (other, slope))
            return math.sqrt(max(theirs - best, 0) / inflation[1])

        slope = line.slope()
        finding = Finding("slope", about, stretch, slope, slope_words(f"the probabilities of {whose}", slope))
        yield from finding.tested(1.0, (old_slope,), partial(slope_size, spread), slope_z, alpha("slope"))

    def misfit(self, history: History) -> Misfit:
        options = AdjustOptions(calibrated=False)
        sample = history.sample(self._state, options, len(history))
        repair = fit_calibrator(history.sample(self._state, options, 20_000), "platt", None)
        events = _EventOdds.of(
            sample.with_logits(repair.apply(sample.log_probabilities)), history.has_trials(self._state)
        )
        residuals, doubt, centred = events.terms()
        return Misfit(events.weights[:, None] * residuals, doubt, centred, events.scores()[2])


def slope_size(spread: float, one: float, other: float) -> float:
    """Measure the distance between two slopes in units of what matters, for scores with this standard deviation."""
    ratio = abs(one - other) / max(min(abs(one), abs(other)), 1e-100) / (_SLOPE_RATIO - 1)
    return float(min(ratio, abs(one - other) * spread / _SLOPE_MATTERS))


def slope_words(subject: str, slope: float) -> str:
    fault = "the wrong way round" if slope < -0.1 else "too extreme" if slope < 1 else "too timid"
    return f"{subject} are {fault}, with a calibration slope of {slope:.2f}"


def since_last_change(history: History, misfit: Callable[[History], Misfit]) -> History:
    """The outcomes since their relation to the scores last changed."""
    for _ in range(_MOST_CHANGES):
        if not (start := _clearest_change(history, misfit)):
            break
        history = history.take(slice(start, None))
    return history


def _clearest_change(history: History, misfit: Callable[[History], Misfit]) -> int:
    """The cut at which the residuals from one repair of all the rows differ most between the two sides, or 0."""
    cuts = np.flatnonzero(np.diff(history.times)) + 1
    cuts = cuts[(cuts >= _FEWEST_BESIDE_CUT) & (cuts <= len(history) - _FEWEST_BESIDE_CUT)]
    if not len(cuts):
        return 0
    if len(cuts) > _MOST_CUTS:  # They are closest together among the newest rows, where a few matter most.
        cuts = cuts[np.unique(len(cuts) - np.geomspace(1, len(cuts), _MOST_CUTS).round().astype(int))]
    surprise, doubt, centred, design_effects = misfit(history)
    lever = centred / np.sqrt(np.average(centred**2, axis=0, weights=doubt) + 1e-12)
    best = critical(_CUT_ALPHA / surprise.shape[1])
    start = 0
    levers: list[Any] = [1.0, lever]
    for along, matters, design_effect in zip(levers, (_LEVEL_MATTERS, _SLOPE_MATTERS), design_effects, strict=True):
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
