"""How far each feature, and each term, moves a model's score."""

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.features.design import GAP, VALUE, Design, spline_basis
from betahat_models.scorer import Scorer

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
