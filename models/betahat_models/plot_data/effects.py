"""How far each feature moves a model's score, and what it answers as one or two vary. This needs no rows."""

from collections.abc import Mapping

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.families.losses import log_softmax
from betahat_models.model.scorer import Scorer
from betahat_models.model.state import ModelState
from betahat_models.options.scoring import AdjustOptions
from betahat_models.plot_data.content import CORRELATION_UNIT, Profiles
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import UNSEEN, Features
from betahat_models.terms.design import GAP, VALUE, Design, spline_basis

_KNOT_STEPS = 4


def term_scales(design: Design, deviations: Floats) -> Floats:
    """For each of `design.parts`: a number's standard deviation, and 1 for a boolean, an indicator or a spline."""
    booleans = np.array([feature.type == "boolean" for feature in design.schema.numbers], dtype=bool)
    return _scales(design, np.where(booleans, 1.0, deviations))


def _scales(design: Design, deviations: Floats) -> Floats:
    owners, parts = design.parts.T
    scales, values = np.ones(len(parts)), ~design.is_level & (parts == VALUE)
    scales[values] = deviations[owners[values]]
    return scales


@np.errstate(over="ignore", invalid="ignore")
def influences(scorer: Scorer, deviations: Floats | None) -> Floats:
    """For each of the schema's numbers and then its texts, about the variance of its part of the score.

    Without `deviations`, a quarter of each range stands in. A hidden layer is taken as if it were straight.
    """
    design, schema = scorer.design, scorer.design.schema
    slopes, shares = scorer.coefficients[:, design.intercept :], design.means[design.intercept :]
    if scorer.output is not None:
        slopes = slopes * np.linalg.norm(scorer.output[:, 1:], axis=0)[:, None]
    elif len(slopes) > 1:
        slopes = slopes - slopes.mean(axis=0)
    if deviations is None:
        deviations = np.diff(schema.ranges, axis=0)[0] / 4
    (owners, parts), count = design.parts.T, len(schema.features)
    indicator = design.is_level | (parts == GAP)
    squares = np.einsum("kd,kd->d", slopes, slopes)
    variances = np.bincount(owners, squares * np.where(indicator, shares, _scales(design, deviations) ** 2), count)
    if indicator.any():
        present, starts = np.unique(owners, return_index=True)
        variances[present] -= (np.add.reduceat(slopes * (shares * indicator), starts, axis=1) ** 2).sum(axis=0)
    for place, knots in design.knots.items():
        # Knots are quantiles, so even steps between them follow the rows.
        values = np.interp(np.arange(0.5, _KNOT_STEPS * (len(knots) - 1)) / _KNOT_STEPS, range(len(knots)), knots)
        terms, own = np.column_stack([values, 0 * values, spline_basis(values, knots)]), owners == place
        variances[place] = (terms[:, parts[own]] @ slopes[:, own].T).var(axis=0).sum()
    return np.asarray(np.nan_to_num(variances))


def by_influence(scorer: Scorer, deviations: Floats | None) -> list[int]:
    """The places of the features, among the schema's numbers and then its texts, from the most influential."""
    return list(np.argsort(-influences(scorer, deviations), kind="stable").tolist())


_BLOCK_CELLS = 2_000_000
_ALIKE = 1e-3
"""Two features whose correlation is within this of 1 tell no more about the others than either does alone."""


@np.errstate(over="ignore", invalid="ignore")
def answers(state: ModelState, varied: Mapping[int, Floats]) -> Floats:
    """The logarithms (n, K) of the served probabilities, or the predictions (n, 1).

    `varied` has values, or codes, by the place among the schema's numbers and then its texts. Any other number is
    at its training median, and any other text has its average effect.
    """
    assert state.scorer is not None
    design, outcome = state.scorer.design, state.outcome
    count, texts, total = len(design.fill), len(design.shares), len(next(iter(varied.values())))
    step, parts = max(_BLOCK_CELLS // (count + texts), 1), []
    offsets = [offset.mean for offset in design.schema.offsets]
    for start in range(0, total, step):
        size = min(step, total - start)
        features = Features(
            np.tile(design.fill, (size, 1)), np.full((size, texts), UNSEEN), np.tile(offsets, (size, 1))
        )
        for place, values in varied.items():
            column = features.numbers[:, place] if place < count else features.codes[:, place - count]
            column[:] = values[start : start + size]
        parts.append(state.scorer.scores(features))
    scores = np.nan_to_num(np.concatenate(parts)).clip(-LARGEST, LARGEST)
    if not outcome.classes:
        return outcome.natural_scale(scores).clip(-LARGEST, LARGEST)
    return np.nan_to_num(log_softmax(state.served(outcome.logits(scores), AdjustOptions()))).clip(-LARGEST, 0)


def followed(profiles: Profiles, deviations: Floats, varied: Mapping[int, Floats]) -> dict[int, Floats] | None:
    """With the other profiled numbers on their linear regression on these. None where that is not known."""
    numbers = profiles.numbers.tolist()
    if profiles.correlations is None or not set(varied) <= set(numbers):
        return None
    correlations, leaders = np.zeros((len(numbers), len(numbers))), [numbers.index(place) for place in varied]
    correlations[~np.tri(len(numbers), dtype=bool)] = profiles.correlations * CORRELATION_UNIT
    correlations += correlations.T + np.eye(len(numbers))
    means, scales = profiles.means[:, None], np.maximum(deviations[numbers, None], 1e-100)
    slopes = correlations[:, leaders] @ np.linalg.pinv(correlations[np.ix_(leaders, leaders)], _ALIKE / 2)
    standard = ((np.array(list(varied.values())) - means[leaders]) / scales[leaders]).clip(-1e50, 1e50)
    return dict(zip(numbers, (means + scales * (slopes @ standard)).clip(-LARGEST, LARGEST), strict=True)) | dict(
        varied
    )
