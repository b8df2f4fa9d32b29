"""The calibration slope and intercepts, and Spiegelhalter's test: what needs no bins and no smoothing."""

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.calibration.binned import Events
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.scaling import Scaling, fit_scaling
from betahat_models.errors import Notice, counted
from betahat_models.estimation.intervals import two_sided
from betahat_models.metrics import ratio
from betahat_models.objective.families import expit

_NAMES = ("slope", "intercept", "intercept_slope_fixed")


def regressions(sample: Sample, events: Events, notices: list[Notice]) -> dict[str, float]:
    """Logistic regressions of the events on their log odds. Pooled classes have no standard errors."""
    finite = np.isfinite(events.log_odds)
    if not finite.all():
        certain, is_pooled = ~finite.all(axis=1), sample.row_count > len(finite)
        count = int(sample.draws @ certain if is_pooled else certain.sum())
        message = (
            f"{counted(count, 'row')} with a probability of exactly 0 or 1 cannot count "
            "towards the slope and the intercept; send logits, or unrounded probabilities"
        )
        notices.append(Notice("certain_probability", message))
    parts = ("", "_std_error") if finite.shape[1] == 1 else ("",)
    found = {name + part: np.nan for name in _NAMES for part in parts}
    kept = slice(None) if np.all(finite) else finite.ravel()
    x, y, weights, spread = (
        np.broadcast_to(array, finite.shape).ravel()[kept]
        for array in (events.log_odds, events.happened, sample.weights[:, None], sample.variance_weights[:, None])
    )
    if not len(y) or y.max() == 0 or y.min() == 1:
        return found
    for names, free in ((_NAMES[:2], True), (_NAMES[2:], False)):
        scaling = fit_scaling(x[:, None], y[:, None], weights, slope=free, offsets=True)
        if scaling.exists:
            found |= zip(names, [scaling.slope] * free + [float(scaling.offsets[0])], strict=True)
        if scaling.exists and len(parts) > 1:
            errors = _std_errors(scaling, x, y, weights, spread)
            found |= {f"{name}_std_error": error for name, error in zip(names, errors, strict=True)}
    return found


def _std_errors(scaling: Scaling, x: Floats, y: Floats, weights: Floats, spread: Floats) -> Floats:
    """Those of the likelihood where the weights are counts, and otherwise the sandwich's."""
    inverse = scaling.inverse_hessian
    assert inverse is not None
    if np.allclose(weights, spread, rtol=1e-12, atol=0) and weights.min() >= 1:
        return np.asarray(np.sqrt(np.diag(inverse) / weights.sum()))
    terms = np.column_stack([x, np.ones_like(x)])[:, -len(inverse) :]
    residuals = (y - expit(scaling.slope * x + scaling.offsets[0])) * np.sqrt(spread) / weights.sum()
    return np.asarray(np.linalg.norm(terms * residuals[:, None] @ inverse, axis=0))


def spiegelhalter(sample: Sample, events: Events) -> dict[str, float]:
    """Whether the Brier score is what the probabilities themselves predict that it would be."""
    p, chance = events.confidence, events.chance
    lever = (1 - 2 * p) * events.stake
    if p.shape[1] == 1:
        variance = sample.draws @ (lever**2 * chance * (1 - chance))[:, 0]
    else:
        mean = np.einsum("nk,nk->n", lever, chance)[:, None]
        variance = (sample.draws @ ((lever - mean) ** 2 * chance)).sum()
    z = ratio((sample.weights @ ((events.happened - p) * (1 - 2 * p))).sum(), np.sqrt(variance))
    return {
        "spiegelhalter_z": z,
        "spiegelhalter_p_value": float(two_sided(z, None)) if np.isfinite(z) else np.nan,
    }
