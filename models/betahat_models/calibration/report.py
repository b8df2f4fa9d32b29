"""The full account of a classifier's calibration, with a verdict in one sentence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.calibration.binned import Bins, Events
from betahat_models.calibration.noise import noise_test
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.scaling import fit_scaling
from betahat_models.calibration.smooth import smooth_calibration
from betahat_models.calibration.verdict import is_miscalibrated, verdict
from betahat_models.documents import finished
from betahat_models.errors import Notice, counted
from betahat_models.estimation.intervals import two_sided
from betahat_models.features.outcome import class_place
from betahat_models.metrics import ratio
from betahat_models.options.base import conflict
from betahat_models.options.scoring import BinningOptions, Kind

_HISTOGRAM_BINS = 50

HEADLINE = ("ece", "ece_interval", "kind", "source", "row_count", "method")
"""The fields that go beside every probability."""


@dataclass(frozen=True)
class Origin:
    """Where a sample's rows come from, and which repair its probabilities have had."""

    source: str
    method: str = "none"


def calibration_report(
    sample: Sample, options: BinningOptions, origin: Origin, notices: list[Notice] | None = None
) -> dict[str, Any]:
    kind, positive = _kind(sample, options)
    events = Events.of(sample, kind, positive)
    bins = Bins.of(sample, events, options.bins, options.binning)
    floor, p_value = noise_test(sample, events, bins, options.seed)
    smooth_ece, curve = smooth_calibration(sample, events)
    notices = list(notices or ())
    # The parts of the Brier score are those of all that it sums, whichever events the ECE is about.
    scored: Kind = "positive_class" if len(sample.classes) == 2 else "classwise"
    brier_bins = bins
    if kind != scored:
        brier_bins = Bins.of(sample, Events.of(sample, scored, sample.positive), options.bins, options.binning)
    report = {
        "ece": bins.ece,
        "ece_interval": bins.ece_interval(sample.effective_rows),
        "kind": kind,
        "source": origin.source,
        "row_count": len(sample.y),
        "method": origin.method,
        "classes": list(sample.classes),
        "positive_class": None if positive is None else sample.classes[positive],
        "binning": options.binning,
        "ece_noise_floor": floor,
        "p_value": p_value,
        "mce": bins.mce,
        "smooth_ece": smooth_ece,
        "brier": sample.brier(),
        "brier_decomposition": brier_bins.brier_parts(sample.brier()),
        "log_loss": sample.log_loss(),
        "observed_over_expected": ratio(bins.observed.sum(), bins.predicted.sum()),
        **_regressions(sample, events, notices),
        **_spiegelhalter(sample, events),
        "bins": [
            ({"class": sample.classes[event]} if kind == "classwise" else {}) | bins.describe(place)
            for place, event in enumerate(bins.event)
        ],
        "curve": curve,
        "histogram": _histogram(sample, events),
    }
    report["verdict"] = verdict(report, sample.effective_rows)
    if is_miscalibrated(report):
        notices.append(Notice("miscalibrated", report["verdict"]))
    return finished(report, notices)


def _kind(sample: Sample, options: BinningOptions) -> tuple[Kind, int | None]:
    positive = sample.positive
    if options.positive_class is not None:
        positive = class_place(sample.classes, options.positive_class, "positive_class")
    kind = options.kind or ("top_label" if positive is None else "positive_class")
    if kind == "positive_class" and positive is None:
        raise conflict(f"kind=positive_class needs positive_class to name one of the {len(sample.classes)} classes")
    return kind, positive


def _histogram(sample: Sample, events: Events) -> Floats:
    """Finer than the bins, and of equal width whatever they are."""
    places = np.minimum((events.confidence * _HISTOGRAM_BINS).astype(int), _HISTOGRAM_BINS - 1)
    return np.bincount(places.ravel(), np.repeat(sample.weights, places.shape[1]), _HISTOGRAM_BINS)


def _regressions(sample: Sample, events: Events, notices: list[Notice]) -> dict[str, float]:
    """Logistic regressions of the events on their log odds. Pooled classes have no standard errors."""
    finite = np.isfinite(events.log_odds)
    if certain := int((~finite).any(axis=1).sum()):
        message = (
            f"{counted(certain, 'row')} with a probability of exactly 0 or 1 cannot count towards the slope "
            "and the intercept; send logits, or unrounded probabilities"
        )
        notices.append(Notice("certain_probability", message))
    names = ("slope", "intercept", "intercept_slope_fixed")
    found = {name + part: np.nan for name in names for part in ("", "_std_error")}
    if not finite.any():
        return found
    used = finite.any(axis=1)
    weights = np.broadcast_to(sample.weights[:, None], finite.shape)[finite]
    rows = sample.weights[used].sum() ** 2 / sample.variance_weights[used].sum()
    data = (events.log_odds[finite][:, None], events.happened[finite][:, None], weights, rows)
    joint, fixed = fit_scaling(*data, slope=True, offsets=True), fit_scaling(*data, slope=False, offsets=True)
    for name, scaling, place in zip(names, (joint, joint, fixed), (0, 1, 1), strict=True):
        if scaling.exists:
            found[name] = scaling.offsets[0] if place else scaling.slope
            found[f"{name}_std_error"] = scaling.std_errors[place]
    if finite.shape[1] > 1:
        return {name: found[name] for name in names}
    return found


def _spiegelhalter(sample: Sample, events: Events) -> dict[str, float]:
    """Whether the Brier score is what the probabilities themselves predict that it would be."""
    p = events.confidence
    lever = 1 - 2 * p
    variance = (lever**2 * p).sum(axis=1) - (lever * p).sum(axis=1) ** 2
    excess = sample.weights @ ((events.happened - p) * lever).sum(axis=1)
    z = ratio(excess, np.sqrt(max(sample.variance_weights @ variance, 0.0)))
    return {
        "spiegelhalter_z": z,
        "spiegelhalter_p_value": float(two_sided(z, None)) if np.isfinite(z) else np.nan,
    }
