"""Measures of calibration that need no bins: the slope and intercept, Spiegelhalter's test and smooth curves."""

from typing import Any

import numpy as np

from betahat_models.calibration.ece import Events
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.scaling import Scaling, fit_scaling
from betahat_models.core.arrays import Floats, ratio
from betahat_models.core.errors import Notice, counted
from betahat_models.core.intervals import two_sided
from betahat_models.families.losses import expit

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
    figures = {name + part: np.nan for name in _NAMES for part in parts}
    kept = slice(None) if np.all(finite) else finite.ravel()
    x, y, weights, spread = (
        np.broadcast_to(array, finite.shape).ravel()[kept]
        for array in (events.log_odds, events.happened, sample.weights[:, None], sample.variance_weights[:, None])
    )
    if not len(y) or y.max() == 0 or y.min() == 1:
        return figures
    for names, free in ((_NAMES[:2], True), (_NAMES[2:], False)):
        scaling = fit_scaling(x[:, None], y[:, None], weights, slope=free, offsets=True)
        if scaling.exists:
            figures |= zip(names, [scaling.slope] * free + [float(scaling.offsets[0])], strict=True)
        if scaling.exists and len(parts) > 1:
            errors = _std_errors(scaling, x, y, weights, spread)
            figures |= {f"{name}_std_error": error for name, error in zip(names, errors, strict=True)}
    return figures


def _std_errors(scaling: Scaling, x: Floats, y: Floats, weights: Floats, spread: Floats) -> Floats:
    """The standard errors: the likelihood's where the weights are counts, and otherwise the sandwich's."""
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


_GRID = 1_000
_TOLERANCE = 1e-7
_POINTS = 51
_CURVE_CELLS = 250
_FEWEST_NEARBY = 8
"""The curve is given only where about this many rows lie near, and more in a large sample: a thin tail would wander."""


def smooth_ece(sample: Sample, events: Events) -> float:
    """The mean size of the gap, smoothed by a Gaussian whose standard deviation is that very mean."""
    shares = sample.weights / sample.weights.sum()
    pairs = zip(events.confidence.T, events.happened.T, strict=True)
    gaps = np.array([_spectrum(p, shares * (happened - p)) for p, happened in pairs])

    def error(width: float) -> float:
        return float(np.abs(_smoothed(gaps, width)).sum()) / (2 * len(gaps))

    # The error falls as the width grows, so each trial and its error bracket the answer. Secants close in on it.
    low, high, width, last = 0.0, 1.0, 0.03, None
    for _ in range(50):
        measured = error(width)
        excess = measured - width
        low, high = max(low, min(width, measured)), min(high, max(width, measured))
        if high - low <= _TOLERANCE:
            break
        guess = (
            measured if last is None or last[1] == excess else width - excess * (width - last[0]) / (excess - last[1])
        )
        width, last = guess if low <= guess <= high else (low + high) / 2, (width, excess)
    return measured


def smooth_curve(sample: Sample, events: Events) -> list[dict[str, Any]]:
    """A local linear regression of the gap on the confidence, at evenly spaced points over the range of that."""
    p = events.confidence.ravel()
    lowest, span = p.min(), np.ptp(p)
    if span < 1e-12:
        return []
    # As counts of rows, so that the number of them near each point can be read off.
    rows = np.repeat(sample.weights * (sample.effective_rows / sample.weights.sum()), events.confidence.shape[1])
    cell = ((p - lowest) * (_CURVE_CELLS / span) + 0.5).astype(int)
    counts = np.bincount(cell, rows, _CURVE_CELLS + 1)
    gaps = np.bincount(cell, rows * (events.happened.ravel() - p), _CURVE_CELLS + 1)
    points = np.linspace(0, 1, _POINTS)
    root = np.sqrt(sample.effective_rows)
    width = min(max(0.3 * root**-0.4, 0.02), 0.15)
    offsets = (np.linspace(0, 1, _CURVE_CELLS + 1) - points[:, None]) / width
    kernel = np.exp(-0.5 * np.minimum(offsets**2, 200))
    tilted = kernel * offsets
    # The ridge of one row on the slope steadies the ends, where all the neighbours lie to one side.
    nearby, lean, spread = kernel @ counts, tilted @ counts, tilted * offsets @ counts + 1
    gap = (spread * (kernel @ gaps) - lean * (tilted @ gaps)) / np.maximum(nearby * spread - lean**2, 1e-100)
    predicted, shown = np.minimum(lowest + span * points, 1), nearby >= max(_FEWEST_NEARBY, 0.2 * root)
    pairs = zip(predicted[shown].tolist(), np.clip(predicted + gap, 0, 1)[shown].tolist(), strict=True)
    return [{"predicted": at, "observed": rate} for at, rate in pairs]


def _spectrum(p: Floats, amounts: Floats) -> Any:
    """Amounts shared between the two nearest grid points, mirrored at 0 and 1, as a Fourier series."""
    below = np.minimum((p * _GRID).astype(int), _GRID - 1)
    upward = amounts * (p * _GRID - below)
    line = np.bincount(below, amounts - upward, 2 * _GRID) + np.bincount(below + 1, upward, 2 * _GRID)
    return 2 * np.fft.rfft(line).real


def _smoothed(spectrum: Any, width: float) -> Floats:
    """Convolved with a Gaussian, on the grid and its mirror image."""
    return np.fft.irfft(spectrum * np.exp(-0.5 * np.minimum(np.pi * width * np.arange(_GRID + 1), 15) ** 2))
