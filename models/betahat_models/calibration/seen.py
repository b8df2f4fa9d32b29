"""From true values, as an outcome reads them, to the separate cases that were seen. All that measures starts here."""

from dataclasses import replace

import numpy as np

from betahat_models.calibration.censoring import FollowUp
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats
from betahat_models.core.statistics import Weighting
from betahat_models.schema.outcome import Outcome


def seen_sample(outcome: Outcome, logits: Floats, y: Floats, weights: Floats, weighting: Weighting) -> Sample:
    """Make the sample that measures these logits against `y`, which is as `Outcome.read` gives it.

    Its rows need not be those of `y`: a row of trials becomes two, and one that was censored too soon is left out.
    """
    return as_seen(outcome, weighting, Sample.of(outcome.classes, outcome.positive, logits, y, weights, weighting))


def as_seen(outcome: Outcome, weighting: Weighting, rows: Sample) -> Sample:
    """Do the same for `rows` whose probabilities are already worked out."""
    if getattr(outcome.family, "is_censored", False):
        return by_horizon(rows, outcome.family.horizon)
    return rows


def by_horizon(rows: Sample, horizon: float) -> Sample:
    """Keep the rows whose outcome by the horizon is known, weighted so that they stand for the censored ones too."""
    follow_up = FollowUp(horizon, rows.probabilities, rows.y, rows.weights, rows.draws)
    factors = follow_up.censoring_factors()
    y = np.eye(2)[follow_up.events.astype(int)]
    known = replace(rows, y=y, weights=rows.weights * factors).take(factors > 0)
    return replace(known, whole_rows=rows.row_count, follow_up=follow_up)
