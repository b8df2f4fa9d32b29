"""The figures that R prints under a coefficient table: deviance, information criteria, R² and F."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset
from betahat_models.core.weights import Moments, interpolated_quantiles
from betahat_models.families.family import FitTotals, ScoredRows
from betahat_models.families.registry import family_named
from betahat_models.fitting.encoded import EncodedRows
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.fitting.unpenalised import estimate_unpenalised
from betahat_models.options import FitOptions
from betahat_models.rows.training import Rows
from betahat_models.schema.features import Features

LikelihoodSums: TypeAlias = tuple[Moments, Floats, Moments]
"""Of the deviance residuals; the sums that the family needs; and of a quantity's targets."""


def likelihood_sums(rows: Rows, spec: Spec, scores: Floats) -> tuple[LikelihoodSums, Floats]:
    """The sums over these rows, and each one's deviance residual."""
    weights = rows.weights
    residuals, sums = spec.family.likelihood_sums(_scored(rows, spec, scores))
    quantities = slice(0 if spec.family.kind == "classes" else None)
    targets = spec.outcome.fitted_scale(rows.y[quantities])
    if spec.family.is_additive and (offset := rows.features.offset) is not None:
        targets = targets - offset
    return (Moments.of(residuals, weights), sums, Moments.of(targets[:, 0], weights[quantities])), residuals


def with_null_deviance(estimate: Estimate, rows: Dataset[Rows], spec: Spec) -> Estimate:
    """Add the deviance of the intercept and the offset alone where, as in R's `glm`, that takes a fit of its own."""
    if not spec.schema.offsets or spec.family.is_additive:
        return estimate

    def without_features(block: Rows) -> Rows:
        numbers, codes, offsets = block.features.arrays
        return replace(block, features=Features(numbers[:, :0], codes[:, :0], offsets))

    rows = rows.map(without_features)
    intercept = 0.0
    if spec.options.intercept:
        outcome = replace(spec.outcome, family=family_named(spec.family.name))  # Under the likelihood's own loss.
        null = Spec(replace(spec.schema, features=()), outcome, FitOptions(penalty=0), spec.weighting, final=False)
        intercept = estimate_unpenalised(EncodedRows(rows, null), None, null).scorer.coefficients.item()

    def block_deviance(block: Rows) -> float:
        scores = block.features.with_offset(np.full((len(block.y), 1), intercept))
        return float(block.weights @ spec.family.likelihood_sums(_scored(block, spec, scores))[0] ** 2)

    return replace(estimate, extras=estimate.extras | {"null_deviance": rows.reduce(block_deviance)})


def _scored(rows: Rows, spec: Spec, scores: Floats) -> ScoredRows:
    return ScoredRows(rows.y, scores, rows.weights, spec.weighting, spec.outcome.positive)


def likelihood_figures(
    rows: Rows, spec: Spec, estimate: Estimate, scores: Floats, residuals: Floats, sums: LikelihoodSums
) -> dict[str, Any]:
    """The family's figures, with the information criteria and the degrees of freedom.

    Those that count parameters are None for a penalised model, whose coefficients are not free. So are AIC and BIC
    under sampling weights, which leave no true likelihood. `sums` are of all the rows, though these be a sample.
    """
    deviances, family_sums, targets = sums
    is_sampling = spec.weighting.kind == "sampling"
    count = estimate.parameters
    observations = float(deviances.weight if spec.weighting.counts_cases else deviances.count)
    totals = FitTotals(
        sums=family_sums,
        targets=targets,
        observations=observations,
        unit=deviances.weight / observations if is_sampling else 1.0,
        parameters=count,
        intercept=spec.options.intercept,
        coefficients=estimate.scorer.coefficients,
        covariance=estimate.spread,
        exact_deviance=estimate.extras.get("deviance"),
        rows=_scored(rows, spec, scores),
        offset=rows.features.offset,
    )
    figures = spec.family.likelihood_figures(totals)
    if "null_deviance" in estimate.extras:
        figures["null_deviance"] = estimate.extras["null_deviance"] / totals.unit
    if estimate.log_prior is not None:
        figures["penalized_log_likelihood"] = figures["log_likelihood"] + estimate.log_prior
    counted = None if count is None or is_sampling else count + spec.family.extra_parameters
    q1, median, q3 = interpolated_quantiles(
        residuals, rows.weights * (observations / deviances.weight), [0.25, 0.5, 0.75]
    )
    return figures | {
        "aic": None if counted is None else 2 * counted - 2 * figures["log_likelihood"],
        "bic": None if counted is None else np.log(observations) * counted - 2 * figures["log_likelihood"],
        "df_residual": None if count is None else observations - count,
        "df_null": observations - spec.options.intercept * max(len(spec.outcome.classes) - 1, 1),
        "deviance_residual_quantiles": {
            "min": deviances.low,
            "q1": q1,
            "median": median,
            "q3": q3,
            "max": deviances.high,
        },
    }
