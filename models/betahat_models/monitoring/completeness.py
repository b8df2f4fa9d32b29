"""Whether the outcomes that are in can stand for the predictions that have none.

If a model is right and class k's outcomes arrive with probability r_k, the labelled rows follow p_k·r_k and so look
miscalibrated. But then a row is labelled with probability Σ p_k·r_k, while a random sample is labelled at one rate
whatever its scores. Every score is on record, so the two can be told apart where the model discriminates.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.errors import DataError
from betahat_models.families.losses import log_softmax
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.hazard_rule import HazardRule, evenly_followed, risks_so_far
from betahat_models.monitoring.history import NO_HISTORY, History, shown_time
from betahat_models.monitoring.quantity_rules import LinearRule, dispersion, quantity_rule, typical_error
from betahat_models.monitoring.records import horizon_of, to_logits, to_shares, to_true_values, watched_score
from betahat_models.monitoring.rules import ClassifierRule, Finding, Judgement, since_last_change
from betahat_models.options import AdjustOptions
from betahat_models.schema.columns import LARGEST

_SURE_OF_ALL, _SURE_OF_SOME, _EARLY = 2.2, 3.4, 6.5
"""Standard errors that rule out uneven arrival. The newest rows are a fresh chance to err at every look.
While the implied rise is only d of them, `_EARLY` / d are needed, which saves the errors for looks that have power."""
_LIKELIER = 2.2
"""The log likelihood ratio by which even arrival must beat uneven. This bounds the errors of any number of looks."""
_SLOPED, _SURE = 2.6, 3.1
"""Standard errors. A random sample seems sloped in one test of 100, and bent in one of 500."""
_BEND_MATTERS, _FALL_MATTERS = 0.05, 0.1
"""Of the labelled share, and of the rarest class's part of it."""
_SKEWED, _SKEW_MATTERS = 3.0, 0.2
"""Standard errors, and log odds."""
_NEGLIGIBLE, _HARMLESS = 0.2, 0.1
"""What uneven arrival may account for: a share of an error, and log odds of a repair."""
_STEP, _STEP_RATIO, _STEP_DEPTH = 5.0, 1.5, 3
"""A step in the labelled share is so many standard errors, and this factor. Up to 2³ bands lie between steps."""
_PERIODS = 10
_VALUE_CLASSES = 8
AT_RISK = "send the time so far of those with no event"


def rule_for(
    state: ModelState, options: AdjustOptions, live: History = NO_HISTORY
) -> ClassifierRule | HazardRule | LinearRule:
    return _probability_rule(state, options) if state.outcome.classes else quantity_rule(state, live)


def _probability_rule(state: ModelState, options: AdjustOptions) -> ClassifierRule | HazardRule:
    """Choose the rule. With no held-out hazards to compare with, times are judged at the horizon."""
    horizon = horizon_of(state)
    if horizon is None or state.evidence is None:
        return ClassifierRule(state, options)
    return HazardRule(state, options, horizon)


def judge(state: ModelState, options: AdjustOptions, history: History) -> Judgement:
    """Judge the outcomes by their rule, less the findings that uneven arrival could explain.

    Where outcomes take time, the newest rows are always incomplete, and must not hide an error in the older ones.
    """
    rule = rule_for(state, options, history.labelled)
    reported = history
    history = evenly_followed(state, reported)
    whole = _screened(rule, state, options, history)
    if history is not reported and whole.status == "too_few_outcomes":
        return replace(whole, doubted=next(iter(rule.judge(reported.labelled, lambda _: True).findings), None))
    until = _settled_until(state, history) if whole.doubted else None
    if until is None:
        return whole
    settled = _screened(rule, state, options, history.between(history.times[0], until))
    if settled.findings:
        return replace(settled, until=until)
    return replace(whole, until=until) if settled.status == "steady" and not whole.findings else whole


def outcomes_to_fit(state: ModelState, history: History, whole: bool) -> History:
    """Choose all the outcomes if `whole`, or those since the last change. Refuse any that may have come unevenly."""
    if not len(history.labelled):
        detail = "this version has no recorded outcomes to fit on; predict with record=true, then POST /outcomes"
        raise DataError("too_few_rows", detail)
    history = evenly_followed(state, history)
    labelled = history.labelled
    if not len(labelled):
        way_out = f"{AT_RISK}, or give default_outcome=false and outcome_days"
        raise DataError("incomplete_outcomes", f"only events have been reported, which would bias a repair; {way_out}")
    whole = whole or (state.evidence is None and state.outcome.family.is_censored)  # Only hazards date a change.
    recent = labelled if whole else since_last_change(labelled, _probability_rule(state, AdjustOptions()).misfit)
    if len(labelled) == len(history):
        return recent
    judgement = judge(state, AdjustOptions(), history)
    arrival = ArrivalPattern.of(state, AdjustOptions(), history.since(recent.times[0]), _SURE_OF_SOME)
    is_biased = arrival.could_bias_a_repair(judgement.findings)
    if is_biased or judgement.status == "incomplete_outcomes" or judgement.until is not None:
        detail = (
            f"only {len(labelled):,} of {len(history):,} predictions have an outcome, and one class's may have arrived "
            f"sooner than another's, which would bias a repair; {ways_out(state, judgement)}"
        )
        raise DataError("incomplete_outcomes", detail)
    return recent


def ways_out(state: ModelState, judgement: Judgement) -> str:
    until = "until to leave out" if judgement.until is None else f"until={shown_time(judgement.until)} to leave out"
    first = f"{AT_RISK}, or " * state.outcome.family.is_censored
    return (
        f"{first}give {until} the predictions whose outcomes are still due, default_outcome and outcome_days if "
        "only some outcomes are ever reported, or weights with the outcomes of a planned sample"
    )


def _screened(
    rule: ClassifierRule | HazardRule | LinearRule, state: ModelState, options: AdjustOptions, history: History
) -> Judgement:
    """Judge the labelled rows, and set aside the findings that uneven arrival could explain."""
    doubted = []
    labelled = history.labelled

    @cache
    def arrival_since(start: int) -> ArrivalPattern:
        is_all = start == labelled.times[0]
        arrival = ArrivalPattern.of(state, options, history.since(start), _SURE_OF_ALL if is_all else _SURE_OF_SOME)
        if arrival.is_complete or is_all:
            return arrival
        # Of many short stretches, some will look even by luck, so what all the rows show comes first.
        whole = arrival_since(int(labelled.times[0]))
        return whole if whole.is_sloped and whole.is_skewed else arrival

    def stands(finding: Finding) -> bool:
        if arrival_since(int(finding.stretch.times[0])).could_explain(finding, len(state.outcome.classes)):
            doubted.append(finding)
            return False
        return True

    judgement = rule.judge(labelled, stands)
    return replace(judgement, doubted=max(doubted, key=lambda finding: finding.z, default=None))


@dataclass(frozen=True)
class ArrivalPattern:
    """What some predictions show of how their outcomes arrived."""

    is_even: bool
    """Uneven arrival is ruled out as the cause of the classes' shares among the labelled rows."""
    is_sloped: bool = False
    """The share of rows that are labelled rises or falls with the score."""
    is_skewed: bool = False
    """The labelled rows' classes are not in the shares that their scores predict."""
    is_moved: bool = False
    """The missing outcomes could account for a harmful part of a repair, significant or not."""
    is_complete: bool = False
    """Too few outcomes are missing to matter."""

    @staticmethod
    def of(state: ModelState, options: AdjustOptions, history: History, sure: float) -> "ArrivalPattern":
        if (known := ~np.isnan(history.outcomes)).all():
            return ArrivalPattern(is_even=True, is_complete=True)
        arrived = np.zeros(len(history))
        arrived[known] = weights = history.labelled.weights
        p, y = _classes(state, options, history)
        errors = y - p[known]
        surplus = np.abs(weights @ errors)
        scatter = weights**2 @ errors**2
        information = weights @ (p[known] * (1 - p[known]))
        strata = _strata(state, history, arrived)
        share = _stratum_means(strata, arrived)
        # No rate of arrival passes 1, so at most every missing outcome goes against a class's error.
        explained = np.minimum(surplus, np.abs(p[~known & (share > 0)] - (weights @ errors < 0)).sum(axis=0))
        if explained.sum() <= _NEGLIGIBLE * surplus.sum():
            return ArrivalPattern(is_even=True, is_complete=True)

        # The classes' rates of arrival at which a sound model would give these outcomes, and so each row's chance.
        rates = (weights @ y) / np.maximum(share @ p, 1e-12)
        rates /= rates.max()
        chance = p @ rates
        usual = np.maximum(_stratum_means(strata, chance), 1e-300)
        lever = chance - usual
        if_uneven = share * chance / usual
        # How the labelled share rises with that chance: as it is, and as uneven arrival would have it.
        rise, implied = lever @ arrived, lever @ if_uneven
        square = _stratum_means(strata, arrived**2)
        even_variance = max(lever**2 @ (square - share**2), lever**2 @ (arrived - share) ** 2, 0.0)
        is_sloped = abs(rise) > max(_SLOPED * np.sqrt(even_variance), _NEGLIGIBLE * implied, 1e-9)
        is_sloped = is_sloped or _is_bent(strata, lever, arrived, share)
        # The implied rise is itself unsure, since it rests on these outcomes' shares and on the model's slope.
        slope, slope_variance = _slope(state, p[known], y, rates, lever[known])
        variance = max(lever**2 @ (square * chance / usual - if_uneven**2), even_variance / 2)
        variance += implied**2 * (slope_variance + slope**2 / np.max(surplus**2 / (scatter + 1e-100)))
        implied *= slope
        step = variance / max(implied, 1e-9)
        ruled_out = implied - rise > max(sure * np.sqrt(variance), _EARLY * step, implied / 2 + _LIKELIER * step, 1e-9)
        least_skew = np.maximum(_SKEWED * np.sqrt(np.maximum(scatter, information)), _SKEW_MATTERS * information)
        return ArrivalPattern(
            # Weights are their sender's word that the sample stands for the rest, which only evidence overrules.
            is_even=bool(not is_sloped and (ruled_out or history.labelled.is_weighted)),
            is_sloped=bool(is_sloped),
            is_skewed=bool(np.any(surplus > least_skew)),
            is_moved=bool(np.any(explained > _HARMLESS * information)),
        )

    def could_bias_a_repair(self, findings: list[Finding]) -> bool:
        """Whether uneven arrival could account for a repair. A finding that stood has been cleared of that already."""
        if self.is_even or (any(finding.kind == "level" for finding in findings) and not self.is_sloped):
            return False
        return self.is_skewed if findings else self.is_moved

    def could_explain(self, finding: Finding, class_count: int) -> bool:
        """Whether uneven arrival could account for a finding: any level, and the rest if it shows otherwise."""
        if self.is_even:
            return False
        if finding.kind == "level" and (finding.about is not None or not class_count):
            return True
        return (all if class_count == 2 else any)([self.is_skewed, self.is_sloped])


def _slope(state: ModelState, p: Floats, y: Floats, rates: Floats, lever: Floats) -> tuple[float, float]:
    """How the true chance of arrival rises with the predicted one, and that slope's variance. Training's rows say 1."""
    chance = np.maximum(p @ rates, 1e-100)
    errors = y @ rates - p @ rates**2 / chance
    spread = np.mean(p @ rates**2 - chance**2) + 1e-12
    gradients = errors * (lever - np.average(lever, weights=errors**2 + 1e-100)) / spread
    information = gradients @ gradients + state.report["row_count"] * lever.var() / spread + 1e-12
    return float(np.clip(1 + gradients.sum() / information, 0, 2)), float(1 / information)


def _is_bent(strata: Integers, lever: Floats, arrived: Floats, share: Floats) -> bool:
    """Whether the labelled share has a hump or a dip, as where a policy's slope runs against that of the arrival."""
    bend = np.minimum(lever**2, 4 * lever.var())
    bend -= _stratum_means(strata, bend)
    noise = np.linalg.norm(bend * (arrived - share))
    size = np.linalg.norm(bend) * np.linalg.norm(share)
    return bool(abs(bend @ arrived) > max(_SURE * noise, _BEND_MATTERS * size, 1e-9))


def _classes(state: ModelState, options: AdjustOptions, history: History) -> tuple[Floats, Floats]:
    """Every row's probabilities, and the labelled rows' true shares. A regression's classes are ranges of values.

    A row that is censored before the horizon has the shares that the model expects of it from then on.
    """
    outcomes = history.labelled.outcomes
    if state.outcome.classes:
        p = np.exp(log_softmax(state.served(to_logits(history.scores), options)))
        if (horizon := horizon_of(state)) is None:
            return p, to_true_values(state, outcomes)[0]
        return p, to_shares(risks_so_far(state, options, horizon, history.labelled), 2)
    family = state.outcome.family
    scores = history.scores[:, :1]
    error = typical_error(state, history.labelled)
    margins = error * np.random.default_rng(0).standard_normal(scores.shape)
    likely = family.interval(scores, margins)[:, 1].clip(-LARGEST, LARGEST)
    edges = np.quantile(likely, np.arange(1, _VALUE_CLASSES) / _VALUE_CLASSES)
    p = np.diff(family.cumulative(edges, scores, dispersion(state, history.labelled)), prepend=0.0, append=1.0)
    return p, to_shares(np.searchsorted(edges, outcomes).astype(float), _VALUE_CLASSES)


def _strata(state: ModelState, history: History, arrived: Floats) -> Integers:
    """Number the rows by their period and their band of scores, which may each have a labelled share of its own.

    Bands are those of a policy, such as a cut-off past which no loan is made, or every case is reviewed.
    """
    times = history.times
    scores = watched_score(state, history.scores)[0][:, 0]
    periods = np.searchsorted(times[len(times) * np.arange(1, _PERIODS) // _PERIODS], times, "right")
    order = np.argsort(scores)
    steps = _steps(scores[order], arrived[order], _STEP_DEPTH)
    return np.asarray(np.searchsorted(steps, scores, "right") * _PERIODS + periods)


def _stratum_means(strata: Integers, values: Floats) -> Floats:
    return np.asarray((np.bincount(strata, values) / np.maximum(np.bincount(strata), 1))[strata])


def _steps(scores: Floats, arrived: Floats, depth: int) -> list[float]:
    """The sorted scores at which the labelled share jumps. A slope does not show between close neighbours."""
    falls = np.abs(_falls(scores, arrived))
    if not depth or falls.max(initial=0) < _STEP:
        return []
    cut = int(falls.argmax()) + 1
    reach = max(len(scores) // 20, 50)
    below, above = arrived[max(cut - reach, 0) : cut], arrived[cut : cut + reach]
    low, high = sorted([below.mean(), above.mean()])
    error = np.concatenate([below, above]).std() * np.sqrt(1 / len(below) + 1 / len(above))
    if high < _STEP_RATIO * low or high - low <= _STEP * error:
        return []
    lower = _steps(scores[:cut], arrived[:cut], depth - 1)
    return [*lower, scores[cut], *_steps(scores[cut:], arrived[cut:], depth - 1)]


def _falls(keys: Floats | Integers, arrived: Floats | Mask) -> Floats:
    """For a cut after each row but the last, by how many standard errors the share falls. Equal keys stay together."""
    before = np.arange(1.0, len(keys))
    sums = np.cumsum(arrived - arrived.mean())[:-1]
    errors = max(float(arrived.std()), 1e-9) * np.sqrt(before * (1 - before / len(keys)))
    return np.where(keys[1:] != keys[:-1], sums / errors, 0.0)


def _settled_until(state: ModelState, history: History) -> int | None:
    """The time from which fewer rows are labelled than before, as while their outcomes are still coming in."""
    known = ~np.isnan(history.outcomes)
    end = len(history)
    # Even if all that a fall takes away are of the rarest class, a small one leaves that class's share much as it is.
    rarest = 1 / _VALUE_CLASSES if state.base_rates is None else state.base_rates.min()
    if state.outcome.classes:
        y = to_true_values(state, history.outcomes[known])[0]
        rarest = min(rarest, (y / y.sum(axis=1, keepdims=True)).mean(axis=0).min())
    while (falls := _falls(history.times[:end], known[:end])).max(initial=0) > _SURE:
        cut = int(falls.argmax()) + 1
        if known[cut:end].mean() > known[:cut].mean() * (1 - _FALL_MATTERS * rarest):
            break
        end = cut
    return int(history.times[end]) if end < len(history) else None
