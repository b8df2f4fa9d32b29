"""From true values, as an outcome reads them, to the separate cases that were seen. All that measures starts here."""

from dataclasses import dataclass, replace

import numpy as np

from betahat_models.calibration.censoring import FollowUp
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.declared import conflict
from betahat_models.core.statistics import ROUNDING, Weighting
from betahat_models.schema.outcome import Outcome

_CLEARLY_OVER = 1.645
"""The normal quantile of a one-sided test at 5%."""
_LEAST_TAIL = 1e-300


@dataclass(frozen=True)
class Exceedance(Outcome):
    """Whether a count passes a value. Its true values are still read as counts."""

    above: int = 0

    def logits(self, scores: Floats) -> Floats:
        tails = np.hstack(self.family.tails(self.above, scores))
        return np.asarray(np.log(np.maximum(tails, _LEAST_TAIL)))


def as_classes(outcome: Outcome, y: Floats) -> Floats:
    """Turn counts (n, 1) into whether each is above an `Exceedance`'s value (n, 2). Any other `y` stays as it is."""
    if isinstance(outcome, Exceedance) and y.shape[1] == 1:
        return np.asarray(np.eye(2)[(y[:, 0] > outcome.above).astype(int)])
    return y


def seen_sample(outcome: Outcome, logits: Floats, y: Floats, weights: Floats, weighting: Weighting) -> Sample:
    """Make the sample that measures these logits against `y`, which is as `Outcome.read` gives it.

    Its rows need not be those of `y`: a row of trials becomes two, and one that was censored too soon is left out.
    """
    rows = Sample.of(outcome.classes, outcome.positive, logits, y, weights, weighting)
    return as_seen(outcome, weighting, rows.with_design_effect(overdispersion(weighting, rows)))


def as_seen(outcome: Outcome, weighting: Weighting, rows: Sample) -> Sample:
    """Do the same for `rows` that have their probabilities and any design effect."""
    if outcome.family.is_censored:
        return by_horizon(rows, outcome.family.horizon)
    if isinstance(outcome, Exceedance):
        if weighting.kind == "precision":
            raise conflict("above is about one count, and under precision weights a row is a mean; use exposure")
        return replace(rows, y=as_classes(outcome, rows.y))
    if weighting.of_trials:
        return _as_cases(rows)
    return replace(rows, is_ordered=True) if outcome.family.is_ordered else rows


def by_horizon(rows: Sample, horizon: float) -> Sample:
    """Keep the rows whose outcome by the horizon is known, weighted so that they stand for the censored ones too."""
    follow_up = _follow_up(rows, horizon)
    factors = follow_up.censoring_factors()
    y = np.eye(2)[follow_up.events.astype(int)]
    known = replace(rows, y=y, weights=rows.weights * _snapped(factors)).take(factors > 0)
    return replace(known, whole_rows=rows.row_count, follow_up=follow_up)


def _follow_up(rows: Sample, horizon: float) -> FollowUp:
    return FollowUp(horizon, rows.probabilities, rows.log_probabilities, rows.y, rows.weights, rows.draws)


def _as_cases(rows: Sample) -> Sample:
    """Split each row of trials into its non-events and its events."""
    index, classes = np.nonzero(rows.y)
    cases = rows.take(index)
    weights, draws = (_snapped(rows.y[index, classes] * each) for each in (cases.weights, cases.draws))
    cases = replace(cases, y=np.eye(2)[classes], weights=weights, draws=draws)
    return replace(cases, whole_rows=rows.row_count, whole_log_loss=rows.whole_log_loss)


def _snapped(values: Floats) -> Floats:
    """Undo the rounding by which a product misses a whole number, so that counts stay counts."""
    whole = np.round(values)
    return np.where(np.abs(values - whole) < ROUNDING * whole, whole, values)


def overdispersion(weighting: Weighting, rows: Sample) -> float:
    """Find how many times as much rows of trials vary as separate cases would; 1 unless that is clearly more.

    What a line in the probability explains is miscalibration, and not noise. A sampled row is one draw as it is.
    """
    if not weighting.of_trials or weighting.kind == "sampling" or len(rows.y) <= 2:
        return 1.0
    trials, shares, p = rows.weights, rows.y[:, 1], rows.probabilities[:, 1]
    terms = np.column_stack([np.ones_like(p), p])
    roots = np.sqrt(trials)
    errors = shares - terms @ np.linalg.lstsq(terms * roots[:, None], shares * roots, 1e-9)[0]
    variances = trials * (errors**2 + shares * (1 - shares))
    if not variances.sum() > 1e-9:
        return 1.0
    effect = np.square(trials * errors).sum() / variances.sum() * len(p) / (len(p) - 2)
    freedom = variances.sum() ** 2 / np.square(variances).sum()
    return float(effect) if effect > 1 + _CLEARLY_OVER * np.sqrt(2 / freedom) else 1.0


def clustered(
    outcome: Outcome, weighting: Weighting, rows: Sample, groups: Integers | None, share: float = 1.0
) -> Weighting:
    """Add the design effects of rows in `groups` and of trials in rows. The rows are a random `share` of all."""
    effect = overdispersion(weighting, rows)
    if groups is not None:
        errors = rows.y - rows.probabilities
        if outcome.family.is_censored:
            follow_up = _follow_up(rows, outcome.family.horizon)
            errors = (follow_up.censoring_factors() * (follow_up.events - rows.probabilities[:, 1]))[:, None]
        effect *= replace(weighting, of_trials=False).clustered(errors, rows.weights, groups, share).design_effect
    return replace(weighting, design_effect=max(effect, weighting.design_effect))
