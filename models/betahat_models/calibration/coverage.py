"""How often a regression's intervals hold the true value."""

from typing import Any

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.calibration.binned import wilson
from betahat_models.calibration.conformal import Misfits
from betahat_models.documents import finished
from betahat_models.errors import Notice
from betahat_models.estimation.intervals import Spread, two_sided
from betahat_models.features.schema import Features
from betahat_models.scorer import Scorer
from betahat_models.weighted import draws_of

_LEVELS = (0.5, 0.8, 0.9, 0.95)
_MATTERS = 0.01


def t_statistics(scorer: Scorer, spread: Spread, features: Features, y: Floats) -> Floats:
    """Each row's error, over the standard error of its prediction."""
    errors = np.abs(scorer.scores(features) - y)[:, 0]
    scales = np.hypot(scorer.std_errors(features, spread.root), spread.residual_sd or 0.0)
    return np.asarray(errors / np.maximum(scales, 1e-150))


def t_levels(scorer: Scorer, spread: Spread, features: Features, y: Floats) -> Floats:
    """For each row, the coverage above which its classical prediction interval holds it."""
    return 1 - two_sided(t_statistics(scorer, spread, features, y), spread.df)


def conformal_levels(errors: Floats, weights: Floats, folds: Integers) -> Floats:
    """For each row, the coverage above which the other folds' conformal interval would hold it."""
    levels, draws = np.zeros(len(errors)), draws_of(weights)
    for fold in np.unique(folds):
        held = folds == fold
        if not held.all():
            levels[held] = Misfits.of(errors[~held], weights[~held], draws[~held]).levels(errors[held])
    return levels


def coverage_report(
    levels: Floats, weights: Floats, method: str, source: str, asked: float | None, notices: list[Notice]
) -> dict[str, Any]:
    """`levels` has, for each row, the coverage above which its interval holds the true value."""
    rows = weights.sum() ** 2 / (weights**2 / draws_of(weights)).sum()
    checked = []
    for nominal in sorted({*_LEVELS, asked or 0.95}):
        observed = min(float(np.average(levels < nominal - 1e-12, weights=weights)), 1.0)
        checked.append({"nominal": nominal, "observed": observed, "observed_interval": wilson(observed, rows)})
    main = next(entry for entry in checked if entry["nominal"] == (asked or 0.95))
    sentence, failed = _verdict(main, source)
    report = {"kind": "interval_coverage", "source": source, "row_count": len(levels), "method": method}
    notices = notices + [Notice("miscalibrated", sentence)] * failed
    return finished(report | {"coverage": checked, "verdict": sentence}, notices)


def _verdict(checked: dict[str, Any], source: str) -> tuple[str, bool]:
    nominal, (lower, upper) = checked["nominal"], checked["observed_interval"]
    found = (
        f"the {100 * nominal:g}% intervals held {checked['observed']:.1%} of the true values "
        f"(between {lower:.1%} and {upper:.1%})"
    )
    if upper < nominal - _MATTERS:
        return f"Too narrow: {found}, so refit on recent rows, or ask for a higher coverage.", True
    if source == "training":
        return (
            "Not checked: these are the training rows, which flatter any model, so measure it on fresh rows.",
            False,
        )
    if lower > nominal + _MATTERS:
        return f"Wider than needed: {found}, so they are safe to use, but could be tighter.", False
    if upper < nominal and lower < nominal - _MATTERS:
        return f"A little narrow: {found}, so ask for a higher coverage if the difference matters.", False
    if lower < nominal - min(0.05, 1 - nominal):
        return f"Too few rows to say: {found}, so check again on more rows.", False
    return f"Close to what they claim: {found}, so use them as they are.", False
