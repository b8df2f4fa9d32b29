"""The full account of a classifier's calibration, with a verdict in one sentence."""

from typing import Any

import numpy as np

from betahat_models.calibration.ece import (
    HISTOGRAM_BINS,
    Bins,
    Events,
    noise_test,
    regressions,
    smooth_curve,
    smooth_ece,
    spiegelhalter,
)
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.verdict import Origin, verdict
from betahat_models.core.arrays import Floats, ratio
from betahat_models.core.documents import finished
from betahat_models.core.errors import Notice
from betahat_models.options.base import conflict
from betahat_models.options.scoring import BinningOptions, Kind
from betahat_models.schema.outcome import class_index

HEADLINE = ("ece", "ece_interval", "kind", "source", "row_count", "method")
"""The fields that go beside every probability."""


def calibration_report(
    sample: Sample, options: BinningOptions, origin: Origin, notices: list[Notice] | None = None
) -> dict[str, Any]:
    if options.coverage not in (None, 0.95):
        raise conflict("coverage checks a regression's intervals; those of a calibration report are always 95%")
    kind, positive = kind_of(sample, options)
    rows = sample if sample.totals is None else sample.totals.events
    events = Events.of(rows, kind, positive) if sample.totals is None else Events.of(rows, "positive_class", 1)
    bins = Bins.of(rows, events, options.bins, options.binning)
    floor, p_value = noise_test(rows, events, bins, options.seed)
    notices = list(notices or ())
    brier = sample.brier()
    # The parts of the Brier score are those of all that it sums, whichever events the ECE is about.
    scored: Kind = "positive_class" if len(sample.classes) == 2 else "classwise"
    brier_bins = bins
    if kind != scored:
        brier_bins = Bins.of(sample, Events.of(sample, scored, sample.positive), options.bins, options.binning)
    report = {
        "ece": bins.ece,
        "ece_interval": bins.ece_interval(rows.effective_rows),
        "kind": kind,
        "source": origin.source,
        "row_count": sample.row_count,
        "method": origin.method,
        "weight_kind": origin.weight_kind,
        "classes": list(sample.classes),
        "positive_class": None if positive is None else sample.classes[positive],
        "binning": options.binning,
        "ece_noise_floor": floor,
        "p_value": p_value,
        "mce": bins.mce,
        "smooth_ece": smooth_ece(rows, events),
        "brier": brier,
        "brier_decomposition": brier_bins.brier_parts(brier),
        "log_loss": sample.log_loss(),
        "observed_over_expected": ratio(bins.observed.sum(), bins.predicted.sum()),
        **regressions(rows, events, notices),
        **spiegelhalter(rows, events),
        "bins": [
            ({"class": sample.classes[event]} if kind == "classwise" else {}) | bins.describe(index)
            for index, event in enumerate(bins.event)
        ],
        "curve": smooth_curve(rows, events),
        "histogram": _histogram(rows, events),
    }
    report["verdict"], code = verdict(report, sample, origin)
    if code is not None:
        notices.append(Notice(code, report["verdict"]))
    return finished(report, notices)


def brief_report(sample: Sample, options: BinningOptions) -> dict[str, Any]:
    """Give the few figures of a report that need only its bins."""
    bins = Bins.of(sample, Events.of(sample, *kind_of(sample, options)), options.bins, options.binning)
    return {
        "ece": bins.ece,
        "ece_interval": bins.ece_interval(sample.effective_rows),
        "observed_over_expected": ratio(bins.observed.sum(), bins.predicted.sum()),
    }


def kind_of(sample: Sample, options: BinningOptions) -> tuple[Kind, int | None]:
    """Settle the kind of calibration, and the index of its positive class."""
    positive = sample.positive
    if options.positive_class is not None:
        positive = class_index(sample.classes, options.positive_class, "positive_class")
    kind = options.kind or ("top_label" if positive is None else "positive_class")
    if kind == "positive_class" and positive is None:
        raise conflict(f"kind=positive_class needs positive_class to name one of the {len(sample.classes)} classes")
    return kind, positive


def _histogram(sample: Sample, events: Events) -> Floats:
    """Count the rows in fine bins of equal width, whatever the report's own bins are."""
    # A value on an edge goes below it, as in the bins, though 0.14 × 50 rounds to more than 7.
    indices = (events.confidence * HISTOGRAM_BINS - 1e-9).astype(int)
    return np.bincount(indices.ravel(), np.repeat(sample.weights, indices.shape[1]), HISTOGRAM_BINS)
