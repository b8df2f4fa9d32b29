"""Which outcomes a repair is fitted on: those since their relation to the scores last changed."""

import numpy as np

from betahat_models.calibration.calibrator import fit_calibrator
from betahat_models.core.errors import DataError
from betahat_models.families.losses import expit
from betahat_models.model.state import ModelState
from betahat_models.monitoring.classifier_rule import LEVEL_MATTERS, SLOPE_MATTERS, Bets
from betahat_models.monitoring.completeness import Arrival, judge, ways_out
from betahat_models.monitoring.findings import critical
from betahat_models.monitoring.history import History
from betahat_models.options.scoring import AdjustOptions

_FEWEST_ROWS = 100
"""Fewer than this do not fit even an intercept well."""
_LEAST_INFORMATION = 5.0
_ALPHA = 2e-5
"""For each cut. Neighbouring cuts share most of their rows, so the best of them all passes in about 0.2% of runs."""
_MOST_CUTS = 2_000
_MOST_CHANGES = 5


def outcomes_to_fit(state: ModelState, history: History, whole: bool) -> History:
    """All the outcomes if `whole`, or those since the last change. Any that may have arrived unevenly are refused."""
    labelled, options = history.labelled, AdjustOptions()
    if not len(labelled):
        detail = "this version has no recorded outcomes to fit on; predict with record=true, then POST /outcomes"
        raise DataError("too_few_rows", detail)
    recent = labelled if whole else since_last_change(state, labelled)
    if len(labelled) == len(history):
        return recent
    judgement = judge(state, options, history)
    arrival = Arrival.of(state, options, history.since(recent.times[0]))
    if judgement.status == "incomplete_outcomes" or judgement.until is not None or arrival.could_bias_a_repair:
        detail = (
            f"only {len(labelled):,} of {len(history):,} predictions have an outcome, and one class's may have arrived "
            f"sooner than another's, which would bias a repair; {ways_out(judgement)}"
        )
        raise DataError("incomplete_outcomes", detail)
    return recent


def since_last_change(state: ModelState, history: History) -> History:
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
    bets = Bets.of(sample.with_logits(repair.apply(sample.log_probabilities)))
    p = expit(bets.x)
    doubt, surprise = bets.weights[:, None] * p * (1 - p), bets.weights[:, None] * (bets.y - p)
    centred = bets.x - np.average(bets.x, axis=0, weights=doubt)
    lever = centred / np.sqrt(np.average(centred**2, axis=0, weights=doubt) + 1e-12)
    best, start = critical(_ALPHA / p.shape[1]), 0
    for along, matters, design_effect in zip(
        (1.0, lever), (LEVEL_MATTERS, SLOPE_MATTERS), bets.scores()[2], strict=True
    ):
        sums, weights = (
            np.add.reduceat(each, np.append(0, cuts)).cumsum(axis=0) for each in (surprise * along, doubt * along**2)
        )
        before, after = np.maximum(weights[:-1], 1e-100), np.maximum(weights[-1] - weights[:-1], 1e-100)
        gap = np.abs((sums[-1] - sums[:-1]) / after - sums[:-1] / before)
        counts = (gap >= matters) & (np.minimum(before, after) >= _LEAST_INFORMATION * design_effect)
        z = np.where(counts, gap / np.sqrt(design_effect * (1 / before + 1 / after)), 0).max(axis=1)
        if z.max() > best:
            best, start = z.max(), int(cuts[z.argmax()])
    return start
