"""Metrics corrected for optimism by the bootstrap, as Harrell's `validate` gives them.

Each resample is fitted afresh. How much better that fit does on its own rows than on the original ones estimates
how much the served model's training metrics flatter it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from betahat_models.calibration.seen import seen_sample
from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, Notice, Progress
from betahat_models.evaluation.metrics import classification_metrics, error_metrics, error_sums
from betahat_models.families.registry import family_named
from betahat_models.fitting.assessment import ScoredFit
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.model.scorer import Scorer
from betahat_models.options import FitOptions
from betahat_models.rows.training import Rows
from betahat_models.schema.features import Feature, Features

Refit = Callable[[Dataset[Rows], Spec], Estimate]

_CORRECTED = ("auc", "concordance", "gini", "log_loss", "brier", "rmse", "mae", "r_squared", "rmsle", "deviance")
_MOST_CASES = 2**62
_STEEPEST = 100.0


def check_bootstrap(options: FitOptions, row_count: int, held: int) -> None:
    """Refuse to resample more rows than are `held` in memory."""
    if options.bootstrap and held < row_count:
        raise conflict(
            f"bootstrap resamples rows in memory, and these {row_count:,} are streamed, with room for {held:,}; "
            "on so many rows, metrics.validation is as good"
        )


def optimism_corrected(
    fit: ScoredFit, refit: Refit, notices: list[Notice], progress: Progress
) -> dict[str, Any] | None:
    """Refit resamples at the served model's penalty, each with its own medians, scales and knots."""
    spec, rows = fit.spec, fit.trained.among
    wanted = spec.options.bootstrap
    options = spec.options
    if not spec.is_unpenalised:
        options = replace(options, penalty=fit.estimate.penalty, penalty_grid=None, solver="auto")
    inner = replace(spec, options=options, final=False)
    random = np.random.default_rng(options.seed)
    apparent = _metrics(spec, fit.estimate.scorer, rows) | {"calibration_slope": 1.0}
    gaps = []
    for turn in range(wanted):
        progress(turn / wanted, "resampling")
        drawn = _resample(rows, spec, random)
        if (
            spec.outcome.classes
            and np.count_nonzero(drawn.weights @ drawn.y) < spec.fewest_classes - spec.family.is_censored
        ):
            continue
        try:
            scorer = refit(drawn.in_blocks(fit.training.blocks.threads), inner).scorer
            own = _metrics(spec, scorer, drawn) | {"calibration_slope": 1.0}
            tested = _metrics(spec, scorer, rows) | {"calibration_slope": _slope(spec, scorer, rows, refit)}
        except DataError:  # These rows have no model, as when they hold no event.
            continue
        gaps.append([own[name] - tested[name] for name in apparent])
    if len(gaps) < wanted:
        message = (
            f"{wanted - len(gaps)} of {wanted} resamples lacked a class or an event, and are left out of "
            "metrics.optimism_corrected, which may then flatter the model"
        )
        notices.append(Notice("resamples_skipped", message))
    if not gaps:
        return None
    means = np.ma.masked_invalid(gaps).mean(axis=0).filled(np.nan)
    optimism = dict(zip(apparent, means.tolist(), strict=True))
    corrected = {name: value - optimism[name] for name, value in apparent.items()}
    return {"resamples": len(gaps), **corrected, "optimism": optimism}


def _resample(rows: Rows, spec: Spec, random: np.random.Generator) -> Rows:
    """Draw with replacement whatever is independent: groups, or the cases that weights and trials count, or rows."""
    weighting = spec.weighting
    count = len(rows.y)
    if rows.groups is not None:
        groups, members = np.unique(rows.groups, return_inverse=True)
        copies = np.bincount(random.integers(len(groups), size=len(groups)), minlength=len(groups))[members]
    elif weighting.kind == "counts" or (weighting.of_trials and weighting.kind != "sampling"):
        cells = rows.weights[:, None] * (rows.y if weighting.of_trials else 1.0)
        cases = random.multinomial(min(max(round(cells.sum()), 1), _MOST_CASES), (cells / cells.sum()).ravel())
        cases = cases.reshape(cells.shape).astype(float)
        weights = cases.sum(axis=1)
        y = cases / np.maximum(weights, 1)[:, None] if weighting.of_trials else rows.y
        return replace(rows, y=y, weights=weights).take(weights > 0)
    else:
        copies = np.bincount(random.integers(count, size=count), minlength=count)
    return rows.take(np.repeat(np.arange(count), copies))


def _metrics(spec: Spec, scorer: Scorer, rows: Rows) -> dict[str, float]:
    outcome = spec.outcome
    scores = scorer.scores(rows.features)
    if outcome.classes:
        sample = seen_sample(outcome, outcome.logits(scores), rows.y, rows.weights, spec.weighting)
        metrics = classification_metrics(sample, None)
    else:
        metrics = error_metrics(outcome, error_sums(outcome, rows.y, scores, rows.weights, rows.features.offset))
    return {name: np.nan if metrics[name] is None else metrics[name] for name in _CORRECTED if name in metrics}


def _slope(spec: Spec, scorer: Scorer, rows: Rows, refit: Refit) -> float:
    """Find what a model's scores should be multiplied by to fit these rows. Below 1, they are too extreme."""
    family = spec.family
    if family.likelihood != family.loss:
        family = family_named(family.name)
    scores = scorer.scores(replace(rows.features, offsets=0 * rows.features.offsets))
    if family.score_per_class:
        best = scipy.optimize.minimize_scalar(
            lambda slope: rows.weights @ family.errors(rows.y, slope * scores, None)[:, 0], bounds=(0, _STEEPEST)
        )
        return float(best.x)
    if np.ptp(scores[:, 0]) == 0:
        return np.nan
    schema = replace(spec.schema, features=(Feature("score", "number", False, scores[:, 0].min(), scores[:, 0].max()),))
    line = Spec(schema, replace(spec.outcome, family=family), FitOptions(penalty=0), spec.weighting, final=False)
    features = Features(scores[:, :1].copy(), rows.features.codes[:, :0], rows.features.offsets)
    slopes: Floats = refit(replace(rows, features=features).in_blocks(1), line).scorer.coefficients[0, 1:]
    return float(slopes[0]) if len(slopes) else np.nan
