"""Time to an event by Cox's model, with Efron's correction for ties.

A row's true value is (2,): its time in the first column if it was censored, and in the second if it ended in an event.
The score is the logarithm of the cumulative hazard at the horizon, so its intercept is the baseline's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.container import Array, Fields, Number
from betahat_models.core.dataset import Dataset, gather
from betahat_models.core.errors import OptionError
from betahat_models.core.statistics import are_counts
from betahat_models.families.family import FitTotals, ScoredRows
from betahat_models.families.links import Cloglog
from betahat_models.families.losses import Loss, PartialLikelihood

_WIDEST_SCORES = 300.0
"""A score counts as at most this far below the highest, so that the square of a risk set's sum is still a number."""
_MOST_TIE_STEPS = 1_000
"""Efron's correction takes a step for each tied event. More events than this share their steps."""
_NO_HAZARD = -100.0
"""Stands for the logarithm of 0, before the first event."""
_MOST_TUNING_FOLDS = 20


class Hazards(NamedTuple):
    """What some scores imply for `RiskSets`. Each hazard is that of a row whose score is `top`."""

    top: float
    risks: Floats
    """Of each row: exp(score − top)."""
    sums: Floats
    """Of each step: the weighted risks that are still in its set."""
    steps: Floats
    """The hazard of each step."""
    expected: Floats
    """Of each row: its cumulative hazard until it left."""
    log_likelihood: float


class RiskSets:
    """The rows that have a weight, from the latest time to the earliest, so that those at risk are always the first.

    The d events of one time are taken in d steps, at each of which a further 1/d of every one of them has left.
    """

    def __init__(self, signed_times: Floats, weights: Floats, as_repeated: bool) -> None:
        """A censored time is negative. `as_repeated` says that a row of weight 2 is two events, and not one."""
        used = np.flatnonzero(weights)
        # The bits of a positive float sort as it does, and the last puts a time's censored rows before its events.
        keys = np.abs(signed_times[used]).view(np.uint64) << np.uint64(1) | (signed_times[used] < 0)
        self.order: Integers = used[np.argsort(~keys)]
        ordered = signed_times[self.order]
        self.weights = weights[self.order]
        self.events = ordered > 0
        changes = np.diff(ordered, prepend=np.inf, append=np.inf) != 0
        self.starts = np.flatnonzero(self.events & changes[:-1])
        self.ends = np.flatnonzero(self.events & changes[1:]) + 1
        """The events of each time are the rows from its start to its end."""
        self.times = ordered[self.starts]
        self.time_of_row = np.searchsorted(self.ends, np.arange(len(ordered)), side="right")
        """The latest time of an event at which each row is at risk, or one past the last if there is none."""
        self.totals = np.bincount(self.time_of_row[self.events], self.weights[self.events], len(self.ends))
        counts = self.totals if as_repeated and are_counts(self.totals) else self.ends - self.starts
        steps = np.minimum(counts, _MOST_TIE_STEPS).astype(int)
        self.time_of_step = times = np.repeat(np.arange(len(steps)), steps)
        turns = np.arange(len(times)) - (np.cumsum(steps) - steps)[times]
        self.gone = (turns + 0.5) / steps[times] - 0.5 / counts[times]
        """The share of its time's events that have left at each step."""
        self._step_weights = (self.totals / steps)[times]

    def by_time(self, of_steps: Floats) -> Floats:
        return np.bincount(self.time_of_step, of_steps, len(self.ends))

    def while_at_risk(self, whole: Floats, gone: Floats) -> Floats:
        """Sum a value of each time over those at which each row is at risk, less the part `gone` at its own event."""
        reached = np.zeros((len(whole) + 1, *whole.shape[1:]))
        np.cumsum(whole[::-1], axis=0, out=reached[-2::-1] if len(whole) else None)
        sums = reached[self.time_of_row]
        sums[self.events] -= gone[self.time_of_row[self.events]]
        return sums

    def hazards(self, scores: Floats) -> Hazards:
        """Work out the hazards from the scores (n,) of the rows in `order`."""
        top = scores.max()
        scores = np.maximum(scores - top, -_WIDEST_SCORES)
        risks = np.exp(scores)
        reached = np.append(0.0, np.cumsum(self.weights * risks))
        times = self.time_of_step
        sums = (1 - self.gone) * reached[self.ends][times] + self.gone * reached[self.starts][times]
        steps = self._step_weights / sums
        expected = risks * self.while_at_risk(self.by_time(steps), self.by_time(steps * self.gone))
        log_likelihood = (self.weights * self.events) @ scores - self._step_weights @ np.log(sums)
        return Hazards(top, risks, sums, steps, expected, float(log_likelihood))

    def baseline(self, hazards: Hazards) -> tuple[Floats, Floats]:
        """List the times of events in rising order, and the log cumulative hazard of a score of 0 at each."""
        return self.times[::-1].copy(), np.log(np.cumsum(self.by_time(hazards.steps)[::-1])) - hazards.top


@dataclass(frozen=True)
class Survival(Cloglog):
    name = "survival"
    loss_name = "partial_likelihood"
    link_name = None
    title = "Cox regression"
    error_name = "partial deviance"
    bounds = (0.0, np.inf)
    is_censored = True
    shows_intercept = False
    takes_exposure = False
    takes_trials = False
    stored: ClassVar[Fields] = {
        "horizon": Number(0, 1e100),
        "follow_up": Number(0, 1e100),
        "times": Array(("event times",), 0, 1e100),
        "log_hazards": Array(("event times",), -1e4, 1e4),
    }

    horizon: float = 0.0
    follow_up: float = 0.0
    """The longest time in training."""
    times: Floats = field(default_factory=lambda: np.empty(0), compare=False)
    log_hazards: Floats = field(default_factory=lambda: np.empty(0), compare=False)
    """What is added to a score, at each time of an event, to give the log cumulative hazard then."""

    @property
    def loss(self) -> Loss:
        return PartialLikelihood()

    def refusal(self, options: Mapping[str, Any]) -> str | None:
        if options["event"] is None:
            return "family=survival needs event, the column that says whether each time ended in an event"
        if isinstance(options["time"], str) and options["time"] == options["target"]:
            return "the target is already the follow-up, and time would validate on those who lasted; leave out time"
        if options["covariance"] == "hc3":
            return "covariance=hc3 needs a likelihood of separate rows, and Cox's is of risk sets; use hc0"
        if options["prevalence"] is not None:
            return "prevalence is for rows that were sampled by class; give a survival sample its weights instead"
        if (options["folds"] or 0) > _MOST_TUNING_FOLDS and options["penalty"] in (None, "auto"):
            return f"a penalty is chosen by ranking each fold's rows, so use at most {_MOST_TUNING_FOLDS} folds"
        return super().refusal(options)

    def targets(self, y: Floats, positive: int | None) -> Floats:
        """The times, of which a censored one is negative."""
        return y[:, 1:] - y[:, :1]

    def errors(self, y: Floats, scores: Floats, positive: int | None) -> Floats:
        raise NotImplementedError("a row has a loss only among the others of its risk set")

    def held_out_errors(self, rows: ScoredRows) -> Floats:
        """Each event's deviance among these rows alone, by Breslow's rule for ties."""
        errors = np.zeros_like(rows.scores)
        sets = self._risk_sets(rows)
        scores = rows.scores[sets.order]
        scores = np.maximum(scores - scores.max(axis=0), -_WIDEST_SCORES)
        risks = sets.weights[:, None] * np.exp(scores)
        at_risk = np.cumsum(risks, axis=0)[sets.ends[sets.time_of_row[sets.events]] - 1]
        errors[sets.order[sets.events]] = 2 * np.log(at_risk / risks[sets.events])
        return errors

    def learnt(self, rows: Dataset[ScoredRows]) -> Self:
        """Keep the baseline hazard, by which a call can ask for another horizon."""
        columns = gather(rows, lambda block: np.column_stack([self.targets(block.y, 1), block.weights, block.scores]))
        signed_times, weights, scores = columns.T
        sets = RiskSets(signed_times, weights, rows.reduce(lambda block: block.weighting.counts_cases, min))
        times, log_hazards = sets.baseline(sets.hazards(scores[sets.order]))
        return replace(self, follow_up=float(np.abs(signed_times).max()), times=times, log_hazards=log_hazards)

    @property
    def has_other_horizons(self) -> bool:
        return len(self.times) > 0

    def at(self, horizon: float) -> Self:
        """Give the same model's family for another horizon."""
        if not self.has_other_horizons:
            detail = f"horizon is {horizon:g}, and this equation has a baseline only for {self.horizon:g}"
            raise OptionError("invalid_option", detail)
        if horizon > self.follow_up:
            detail = f"horizon is {horizon:g}, and no training row was followed for longer than {self.follow_up:g}"
            raise OptionError("invalid_option", detail)
        return replace(self, horizon=horizon)

    @property
    def shift(self) -> float:
        """What is added to a score to give the log cumulative hazard at `horizon`."""
        if not len(self.times):
            return 0.0
        passed = int(self.times.searchsorted(self.horizon, side="right"))
        return float(self.log_hazards[passed - 1]) if passed else _NO_HAZARD

    def log_probabilities(self, scores: Floats) -> tuple[Floats, Floats]:
        return super().log_probabilities(scores + self.shift)

    def log_expressions(self, scores: ex.Expression) -> tuple[ex.Expression, ex.Expression]:
        return super().log_expressions(scores + self.shift)

    def no_maximum(self, columns: str) -> str:
        return f"the rows that are set apart by {columns} have no events, or have all theirs first"

    def likelihood_sums(self, rows: ScoredRows) -> tuple[Floats, Floats]:
        """The sums are the partial log likelihood, that of equal scores, and the weights of censored rows and events.

        They are those of a fit only if these are all its rows.
        """
        sets = self._risk_sets(rows)
        fitted = sets.hazards(rows.scores[sets.order, 0])
        null = sets.hazards(np.zeros(len(sets.order)))
        martingale: Floats = sets.events - fitted.expected
        deviances = -2 * (martingale + sets.events * np.log(np.maximum(fitted.expected, 1e-300)))
        residuals = np.zeros(len(rows.y))
        residuals[sets.order] = np.copysign(np.sqrt(np.maximum(deviances, 0)), martingale)
        return residuals, np.array([fitted.log_likelihood, null.log_likelihood, *(rows.weights @ (rows.y > 0))])

    def likelihood_figures(self, totals: FitTotals) -> dict[str, Any]:
        # The weights' unit is also inside the logarithm of each event's risk set.
        fitted, null = (totals.sums[:2] + totals.sums[-1] * np.log(totals.unit)) / totals.unit
        return {"log_likelihood": fitted, "deviance": -2 * fitted, "null_deviance": -2 * null}

    def _risk_sets(self, rows: ScoredRows) -> RiskSets:
        return RiskSets(self.targets(rows.y, 1)[:, 0], rows.weights, rows.weighting.counts_cases)
