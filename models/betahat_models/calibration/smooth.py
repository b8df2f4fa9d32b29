"""A calibration curve and error with no bins: the SmoothECE of Błasiok and Nakkiran."""

from typing import Any

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.calibration.binned import Events
from betahat_models.calibration.sample import Sample

_GRID = 1_000
_NARROWEST_CURVE = 0.04
_POINTS = 51


def smooth_calibration(sample: Sample, events: Events) -> tuple[float, list[dict[str, Any]]]:
    """The mean size of the smoothed gap, at the bandwidth that equals it; and points of the curve."""
    shares = sample.weights / sample.weights.sum()
    pairs = list(zip(events.confidence.T, events.happened.T, strict=True))
    gaps = np.array([_spectrum(p, shares * (happened - p)) for p, happened in pairs])
    low, high = 0.0, 1.0
    for _ in range(30):
        width = (low + high) / 2
        error = np.abs(_smoothed(gaps, width)).sum(axis=1).mean() / 2
        low, high = (width, high) if error > width else (low, width)

    width = max(width, _NARROWEST_CURVE)
    density = _smoothed(sum(_spectrum(p, shares) for p, _ in pairs), width)
    gap = _smoothed(gaps.sum(axis=0), width)
    # The curve is given only where about two rows lie within a bandwidth.
    nearby = density * width * _GRID * sample.effective_rows
    lowest, highest = events.confidence.min(), events.confidence.max()
    points = np.unique(np.round(np.linspace(lowest, highest, _POINTS) * _GRID).astype(int))
    curve = [
        {"predicted": at / _GRID, "observed": float(np.clip(at / _GRID + gap[at] / density[at], 0, 1))}
        for at in points.tolist()
        if nearby[at] >= 1
    ]
    return float(error), curve


def _spectrum(p: Floats, amounts: Floats) -> Any:
    """Amounts shared between the two nearest grid points, mirrored at 0 and 1, as a Fourier series."""
    below = np.minimum((p * _GRID).astype(int), _GRID - 1)
    upward = amounts * (p * _GRID - below)
    line = np.bincount(below, amounts - upward, 2 * _GRID) + np.bincount(below + 1, upward, 2 * _GRID)
    return 2 * np.fft.rfft(line).real


def _smoothed(spectrum: Any, width: float) -> Floats:
    """Convolved with a Gaussian, on the grid and its mirror image."""
    return np.fft.irfft(spectrum * np.exp(-0.5 * (np.pi * width * np.arange(_GRID + 1)) ** 2))
