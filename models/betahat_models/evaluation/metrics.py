"""Scores of predictions against true values, and the coverage of a regression's intervals. What is undefined is NaN."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from betahat_models.calibration.ece import wilson
from betahat_models.calibration.report import NOT_CHECKED, Origin
from betahat_models.calibration.sample import Sample
from betahat_models.core.arrays import Floats, Mask, ratio
from betahat_models.core.dataset import add
from betahat_models.core.declared import conflict
from betahat_models.core.documents import finished
from betahat_models.core.errors import Notice
from betahat_models.core.statistics import Covariance, Moments, critical_value, effective_count, two_sided
from betahat_models.evaluation.means import MEAN_FIELDS, Predicted, check_means, doubt_of_total
from betahat_models.evaluation.ranking import Lorenz, Ranked, concordance
from betahat_models.families.family import Family
from betahat_models.model.answers import decide
from betahat_models.model.predictor import ModelState, Predictor
from betahat_models.model.scorer import Scorer
from betahat_models.schema.features import Features
from betahat_models.schema.outcome import Outcome

ErrorSums: TypeAlias = tuple[Moments, Floats, *tuple[Lorenz, ...]]
"""Of the true values; the sums of the errors' squares, sizes and losses; and under the log link a Lorenz curve."""


def error_sums(outcome: Outcome, y: Floats, scores: Floats, weights: Floats, offset: Floats | None = None) -> ErrorSums:
    with np.errstate(over="ignore", invalid="ignore"):
        errors = (outcome.family.mean(scores) - y)[:, 0]
        losses = outcome.family.errors(y, scores, None)[:, 0]
        totals = np.array([weights @ errors**2, weights @ np.abs(errors), weights @ losses])
    curves = [Lorenz.of(scores, offset, y, weights)] if outcome.family.has_log_link else []
    return Moments.of(y[:, 0], weights), totals, *curves


def error_metrics(outcome: Outcome, sums: ErrorSums) -> dict[str, Any]:
    y, totals, *curves = sums
    squared, absolute, loss = totals / y.weight
    return {
        "row_count": y.count,
        "rmse": np.sqrt(squared),
        "mae": absolute,
        "r_squared": 1 - ratio(squared, y.squares / y.weight) if y.low < y.high else np.nan,
        **outcome.family.metrics(loss),
        **({"gini": curves[0].gini} if curves else {}),
    }


def classification_metrics(sample: Sample, threshold: float | None) -> dict[str, Any]:
    """Score probabilities. A soft target counts as its likeliest class, except in the log loss and the Brier score."""
    count = len(sample.classes)
    weights = sample.weights
    labels = sample.labels
    predicted = decide(sample.probabilities, sample.positive, threshold)
    confusion = np.bincount(labels * count + predicted, weights, count**2).reshape(count, count)
    confusion = confusion if sample.totals is None else sample.totals.confusion
    right = np.diag(confusion)
    support = confusion.sum(axis=1)
    claimed = confusion.sum(axis=0)
    rates = {
        "precision": ratio(right, claimed),
        "recall": ratio(right, support),
        "f1": ratio(2 * right, support + claimed),
    }
    # In an average, a class that is never predicted, or never true, scores 0; one that is neither is left out.
    macro = {name: np.nan_to_num(rate[support + claimed > 0]).mean() for name, rate in rates.items()}
    weighted = {name: np.nan_to_num(rate) @ support / support.sum() for name, rate in rates.items()}
    headline = macro if sample.positive is None else {name: rate[sample.positive] for name, rate in rates.items()}
    return {
        "row_count": sample.row_count,
        "accuracy": right.sum() / support.sum(),
        "log_loss": sample.log_loss(),
        "brier": sample.brier(),
        **ranking_metrics(sample),
        **({} if (order := risk_order(sample)) is None else {"concordance": concordance(*order)}),
        **headline,
        "confusion": _counts(confusion),
        "by_class": [
            {"class": label, "support": total, **{name: rate[index] for name, rate in rates.items()}}
            for index, (label, total) in enumerate(zip(sample.classes, _counts(support), strict=True))
        ],
        "macro_average": macro,
        "weighted_average": weighted,
    }


def risk_order(sample: Sample) -> tuple[Floats, Floats, Mask, Floats] | None:
    """Give what Harrell's C takes: of times to an event, over the whole follow-up, or of grades."""
    if (rows := sample.follow_up) is not None:
        log_odds = np.diff(rows.log_probabilities)[:, 0]  # Unlike risks near 1, these do not tie.
        return log_odds, rows.times, rows.y[:, 1] > 0, rows.weights
    if not sample.is_ordered:
        return None
    expected = np.einsum("nk,k->n", sample.probabilities, np.arange(len(sample.classes), dtype=float))
    return -expected, sample.labels, np.ones(len(expected), dtype=bool), sample.weights


def _counts(totals: Floats) -> Any:
    whole = np.all(totals == np.round(totals)) and totals.max() < 2**53
    return (totals.astype(np.int64) if whole else totals).tolist()


def auc_influences(sample: Sample, with_tables: bool = False) -> tuple[float, float, Floats, dict[str, Any]]:
    """Give what `Ranked.measures` does: for several classes, the mean of each against the rest. Two must have rows."""
    labels = sample.labels
    support = np.bincount(labels, sample.weights, len(sample.classes))
    indices = np.flatnonzero(support).tolist() if sample.positive is None else [sample.positive]
    totals: Any = (0.0, 0.0, 0.0)
    for index in indices:
        ranked = Ranked.of(sample.log_odds[:, index], labels == index, sample.weights)
        *measures, tables = ranked.measures(with_tables)
        totals = add(totals, measures)
    auc, precision, influence = (total / len(indices) for total in totals)
    influence -= ratio(np.bincount(labels, influence * sample.weights, len(support)), support)[labels]
    return auc, precision, influence, tables


def ranking_metrics(sample: Sample) -> dict[str, Any]:
    """Give the AUC with DeLong's interval, the average precision, and of two classes the lift and the benefit."""
    labels = sample.labels
    present = np.flatnonzero(np.bincount(labels, sample.weights))
    if len(present) < 2:
        undefined = dict.fromkeys(("auc", "auc_std_error", "auc_interval", "average_precision"), np.nan)
        return undefined | dict.fromkeys(("gini", "ks", "lift", "decision_curve") * (sample.positive is not None))
    auc, precision, influence, tables = auc_influences(sample, with_tables=sample.positive is not None)
    # DeLong's variance: the sample variance of the rows' placements, within each class.
    draws = np.bincount(labels, sample.draws)[present]
    squares = np.bincount(labels, sample.variance_weights * influence**2)[present]
    error = np.sqrt((squares * draws / (draws - 1)).sum()) if draws.min() > 1 else np.nan
    margin = critical_value(0.95, None) * error
    interval = np.clip([auc - margin, auc + margin], 0, 1).tolist() if np.isfinite(error) else np.nan
    return {"auc": auc, "auc_std_error": error, "auc_interval": interval, "average_precision": precision, **tables}


_LEVELS = (0.5, 0.8, 0.9, 0.95)
_MATTERS = 0.01


@np.errstate(over="ignore")
def prediction_errors(scorer: Scorer, spread: Covariance, features: Features) -> Floats:
    """The standard error of each row's new value, under least squares."""
    return np.asarray(np.hypot(scorer.std_errors(features, spread.root), spread.residual_sd or 0.0))


def t_statistics(scorer: Scorer, spread: Covariance, features: Features, y: Floats) -> Floats:
    """Each row's error, over the standard error of its prediction."""
    errors = np.abs(scorer.scores(features) - y)[:, 0]
    return np.asarray(errors / np.maximum(prediction_errors(scorer, spread, features), 1e-150))


def coverage_levels(state: Predictor, y: Floats, scores: Floats, std_errors: Floats | None) -> Floats:
    """Give each row the coverage above which its interval holds it: by t, or with no `std_errors` a conformal one."""
    errors = np.abs(state.outcome.family.residuals(y, scores))
    if std_errors is not None and state.spread is not None:
        return 1 - two_sided(errors / np.maximum(std_errors, 1e-150), state.spread.df)
    if not isinstance(state, ModelState):
        raise conflict("this model has no intervals to check, since it has no held-out rows")
    return state.held_out.errors.levels(errors)


def coverage_report(
    family: Family, rows: Predicted, origin: Origin, asked: float | None, notices: list[Notice]
) -> dict[str, Any]:
    """Report how often the intervals held the true values, with a verdict on them and on the predictions."""
    means, fault = check_means(family, rows)
    return interval_report(rows.levels, rows.weights, rows.draws, fault, origin, asked, notices, means)


def interval_report(
    levels: Floats,
    weights: Floats,
    draws: Floats,
    fault: Notice | None,
    origin: Origin,
    asked: float | None,
    notices: list[Notice],
    means: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """Report the coverage at each level, and a verdict that takes in the `fault` and the `means` of the predictions."""
    rows = effective_count(weights, draws)
    checked = []
    for nominal in sorted({*_LEVELS, asked or 0.95}):
        observed = min(float(np.average(levels < nominal - 1e-12, weights=weights)), 1.0)
        checked.append({"nominal": nominal, "observed": observed, "observed_interval": wilson(observed, rows)})
    main = next(entry for entry in checked if entry["nominal"] == (asked or 0.95))
    sentence, failed = _interval_verdict(main, fault, doubt_of_total(means), origin)
    report = {"kind": "interval_coverage", "source": origin.source, "row_count": len(levels), "method": origin.method}
    notices = notices + [Notice("miscalibrated", sentence)] * failed
    if fault is not None and fault.message in sentence:
        notices.append(fault)
    report |= {"weight_kind": origin.weight_kind, "coverage": checked}
    report |= {name: means[name] for name in MEAN_FIELDS if name in means}
    return finished(report | {"verdict": sentence}, notices)


def _interval_verdict(
    checked: dict[str, Any], fault: Notice | None, doubt: str | None, origin: Origin
) -> tuple[str, bool]:
    nominal = checked["nominal"]
    lower, upper = checked["observed_interval"]
    finding = (
        f"the {100 * nominal:g}% intervals held {checked['observed']:.1%} of the true values "
        f"(between {lower:.1%} and {upper:.1%})"
    )
    is_biased = fault is not None and fault.code == "biased_mean"
    if upper < nominal - _MATTERS:
        advice = (
            f"and the mean is off: {fault.message}"
            if fault and is_biased
            else "so refit on recent rows, or ask for a higher coverage"
        )
        return f"Too narrow: {finding}, {advice}.", True
    if fault is not None and is_biased:
        return f"The mean is off: {finding}, but {fault.message}.", False
    if origin.flatters:
        return NOT_CHECKED, False
    if upper < nominal and lower < nominal - _MATTERS:
        return f"A little narrow: {finding}, so ask for a higher coverage if the difference matters.", False
    if lower < nominal - min(0.05, 1 - nominal):
        return f"Too few rows to say: {finding}, so check again on more rows.", False
    if fault is not None:
        return f"No better than the mean: {finding}, but {fault.message}.", False
    if doubt is not None:
        return f"Too few rows to say: {finding}, but {doubt}, so check again on more rows.", False
    if lower > nominal + _MATTERS:
        return f"Wider than needed: {finding}, so they are safe to use, but could be tighter.", False
    return f"Close to what they claim: {finding}, so use them as they are.", False
