"""What a model answers as one or two features vary, and the scales of its coefficients. This needs no rows."""

from collections.abc import Collection, Mapping

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.families.losses import log_softmax
from betahat_models.model.predictor import ModelState
from betahat_models.options import AdjustOptions
from betahat_models.plot_data.content import CORRELATION_UNIT, SLOTS, Profiles
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import UNSEEN, Features
from betahat_models.terms.design import Design

_BLOCK_CELLS = 2_000_000
_ALIKE = 1e-3
"""Two features whose correlation is within this of 1 tell no more about the others than either does alone."""


def term_scales(design: Design, deviations: Floats) -> Floats:
    """A typical change in each column but the intercept: a number's standard deviation, and 1 for a boolean."""
    booleans = np.array([feature.type == "boolean" for feature in design.schema.numbers], dtype=bool)
    return design.scales(np.where(booleans, 1.0, deviations))[design.intercept :]


@np.errstate(over="ignore", invalid="ignore")
def answers(state: ModelState, varied: Mapping[int, Floats]) -> Floats:
    """The logarithms (n, K) of the served probabilities, or the predictions (n, 1).

    `varied` has values, or codes, by their indices in `Schema.indexed`. Any other number is
    at its training median, and any other text has its average effect. An exposure is 1, and any other offset its mean.
    """
    assert state.scorer is not None
    design = state.scorer.design
    outcome = state.outcome
    count = len(design.fill)
    texts = len(design.shares)
    total = len(next(iter(varied.values())))
    step = max(_BLOCK_CELLS // (count + texts), 1)
    parts = []
    offsets = [0.0 if state.has_exposure else offset.mean for offset in design.schema.offsets]
    for start in range(0, total, step):
        size = min(step, total - start)
        features = Features(
            np.tile(design.fill, (size, 1)), np.full((size, texts), UNSEEN), np.tile(offsets, (size, 1))
        )
        for index, values in varied.items():
            column = features.numbers[:, index] if index < count else features.codes[:, index - count]
            column[:] = values[start : start + size]
        parts.append(state.scorer.scores(features))
    scores = np.nan_to_num(np.concatenate(parts)).clip(-LARGEST, LARGEST)
    if not outcome.classes:
        return outcome.family.mean(scores).clip(-LARGEST, LARGEST)
    return np.nan_to_num(log_softmax(state.served(outcome.logits(scores), AdjustOptions()))).clip(-LARGEST, 0)


def exposure_factor(state: ModelState, profiles: Profiles | None, varied: Collection[int]) -> float:
    """What moves `answers` from the other texts' average over the rows to their average over the exposure.

    In a table of totals the two can be far apart, and it is the second that the observed rates have.
    """
    if not state.has_exposure or state.scorer is None or profiles is None:
        return 1.0
    factor = 1.0
    for position, (text, levels) in enumerate(zip(profiles.texts, profiles.levels, strict=True), len(profiles.numbers)):
        tally = profiles.singles.part(position, SLOTS)
        index = len(state.scorer.design.fill) + int(text)
        if index not in varied and len(tally.cells):
            codes = np.append(levels, UNSEEN).take(np.append(tally.cells, SLOTS), mode="clip")
            *rates, average = np.maximum(answers(state, {index: codes})[:, 0], 1e-100)
            factor = min(factor * np.average(rates, weights=tally.weights) / average, LARGEST)
    return factor


def followed(profiles: Profiles, deviations: Floats, varied: Mapping[int, Floats]) -> dict[int, Floats] | None:
    """Add the other profiled numbers, on their linear regression on the `varied`. None where that is unknown."""
    numbers = profiles.numbers.tolist()
    if profiles.correlations is None or not set(varied) <= set(numbers):
        return None
    correlations = np.zeros((len(numbers), len(numbers)))
    leaders = [numbers.index(index) for index in varied]
    correlations[~np.tri(len(numbers), dtype=bool)] = profiles.correlations * CORRELATION_UNIT
    correlations += correlations.T + np.eye(len(numbers))
    means = profiles.means[:, None]
    scales = np.maximum(deviations[numbers, None], 1e-100)
    slopes = correlations[:, leaders] @ np.linalg.pinv(correlations[np.ix_(leaders, leaders)], _ALIKE / 2)
    standard = ((np.array(list(varied.values())) - means[leaders]) / scales[leaders]).clip(-1e50, 1e50)
    values = (means + scales * (slopes @ standard)).clip(-LARGEST, LARGEST)
    return {**dict(zip(numbers, values, strict=True)), **varied}
