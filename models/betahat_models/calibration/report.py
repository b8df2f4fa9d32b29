"""The full account of a classifier's calibration, with a verdict that says in one sentence what to do."""

import math
from collections import Counter
from dataclasses import dataclass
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
from betahat_models.core.arrays import Floats, ratio
from betahat_models.core.declared import conflict
from betahat_models.core.documents import finished
from betahat_models.core.errors import Notice, quote
from betahat_models.core.statistics import WeightKind
from betahat_models.options import BinningOptions, Kind
from betahat_models.schema.outcome import class_index

_SIGNIFICANT = 0.05
_MATTERS = 0.01
"""An ECE below one percentage point changes no decision."""
_RESOLVED = 0.05
"""Where the interval reaches higher than this, finding no fault means little."""
MEAN_OFF = 0.1
"""A mean that is clearly wrong by this share of itself is a fault, though it be far less than a percentage point."""
CLEARLY = 3.0
"""Standard errors."""
_RARE = 0.1
_SLIGHT_GAIN = 0.05
"""A share of the loss. A model that gains less on a constant must gain by two standard errors."""
_MOSTLY = 0.7
"""The share of the ECE that a description must account for."""


NOT_CHECKED = "Not checked: these are training rows, which flatter any model, so measure it on fresh ones."


@dataclass(frozen=True)
class Origin:
    """Where a report's rows come from, and which repair or kind of interval it judges."""

    source: str
    method: str = "none"
    weight_kind: WeightKind | None = None
    has_training_rows: bool = False
    """Of rows that were sent."""

    @property
    def is_validation(self) -> bool:
        return self.source in ("cross_validation", "holdout")

    @property
    def flatters(self) -> bool:
        return self.source == "training" or self.has_training_rows


def beats_constant(losses: Floats, constant: Floats, weights: Floats, draws: Floats) -> bool:
    """Whether some rows' losses are lower than those that the best `constant` prediction has, beyond chance."""
    shares = weights / weights.sum()
    gain = shares @ (constant - losses)
    error = np.sqrt((shares**2 / draws) @ (constant - losses - gain) ** 2)
    return bool(gain > min(2 * error, _SLIGHT_GAIN * (shares @ constant)))


def verdict(report: dict[str, Any], sample: Sample, origin: Origin) -> tuple[str, str | None]:
    """Judge a report in a sentence, and give the code of any warning that repeats it."""
    if sample.follow_up is not None and sample.follow_up.shortfall:
        return f"Not checked: {sample.follow_up.shortfall}, so ask for an earlier horizon.", "short_follow_up"
    upper = report["ece_interval"][1]
    bound = _points(upper)
    significant = report["p_value"] <= _SIGNIFICANT
    subject = "the probabilities"
    if report["kind"] == "positive_class" and report["positive_class"] not in (1, "yes"):
        subject += f" of {quote(report['positive_class'])}"
    if _fails(report):
        fault, advice = _fault(report, sample.effective_rows, origin)
        finding = f"{subject} are {fault}, missing by {_range(report)} on average"
        return f"Miscalibrated: {finding}, so {advice}.", "miscalibrated"
    if failed := [cut for cut in report.get("cuts", ()) if _fails(cut, _share_kept_back(sample, origin))]:
        worst = max(failed, key=lambda cut: cut["ece_interval"][0])
        return (
            f"Miscalibrated: the probabilities of a grade up to {quote(worst['class'])} miss by {_range(worst)} on "
            "average, so recalibrate them on fresh labels (calibrate=platt), or use family=softmax."
        ), "miscalibrated"
    if origin.flatters:
        return NOT_CHECKED, None
    mean_off, is_rare = _mean_off(sample) if upper <= _RESOLVED else (None, False)
    if significant and upper > 2 * _MATTERS and not is_rare:
        fault = _fault(report, sample.effective_rows, origin)[0]
        return (
            f"Possibly miscalibrated: {subject} look {fault}, missing by up to {bound} on average, "
            "but the error may be too small to matter, so check again on more labelled rows."
        ), None
    if mean_off is not None:
        return (
            f"{'Off for rare events' if is_rare else 'Off on average'}: {subject} miss by at most {bound} on "
            f"average, but {mean_off}, so recalibrate them on fresh labels (calibrate=intercept)."
        ), None
    if upper <= _RESOLVED and not _has_skill(sample):
        return (
            f"No better than the base rate: {subject} are calibrated to within {bound} on average, but giving every "
            "row the same ones would do as well, so look for features that tell the classes apart."
        ), "no_skill"
    if upper <= _RESOLVED:
        advice = "if that is close enough, use the probabilities as they are"
        return f"Calibrated to within {bound} on average: {advice}.", None
    # The upper end falls with the square root of the rows. A well calibrated model is resolved at about 2,000.
    rows = max(sample.row_count, (sample.totals.events if sample.totals else sample.follow_up or sample).draws.sum())
    needed = max(float(f"{rows * (upper / (0.8 * _RESOLVED)) ** 2:.1g}"), 2000 if upper > 0.5 else 0)
    return (
        f"Too few rows to say: no clear fault shows, but the probabilities could still be off by {bound} on average, "
        f"so check again with about {needed:,.0f} labelled rows."
    ), None


def _fails(report: dict[str, Any], allowance: float = 0.0) -> bool:
    return bool(report["p_value"] <= _SIGNIFICANT and report["ece_interval"][0] > _MATTERS + allowance)


def _share_kept_back(sample: Sample, origin: Origin) -> float:
    """Sum the predicted shares of the classes that are too rare to be held out. Their absence moves a cut that far."""
    if not origin.is_validation:
        return 0.0
    predicted = np.average(sample.probabilities, axis=0, weights=sample.weights)
    return float(predicted[sample.weights @ sample.y == 0].sum())


def _points(upper: float) -> str:
    return f"{math.ceil(upper * 1000) / 10:.1f} percentage points"


def _range(report: dict[str, Any]) -> str:
    """Put the ECE's interval in words. Both ends are rounded outwards, so that the sentence stays true."""
    lower, upper = report["ece_interval"]
    return f"{math.floor(lower * 1000) / 10:.1f} to {_points(upper)}"


def _mean_off(sample: Sample) -> tuple[str | None, bool]:
    """Describe the class, if any, whose rate is most clearly far from the predicted one, and say if it is rare."""
    shares, (chance, stake) = sample.weights / sample.weights.sum(), sample.chances()
    seen, expected = shares @ sample.y, shares @ sample.probabilities
    variance = sample.draws @ (stake**2 * chance * (1 - chance)) / sample.weights.sum() ** 2
    shown = (shares**2 / sample.draws) @ (sample.y - sample.probabilities) ** 2
    # One case of a class that was all but ruled out is no pattern, so the outcomes' own variance counts too.
    z = np.abs(seen - expected) / np.sqrt(np.maximum(np.maximum(variance, shown), 1e-300))
    z[np.abs(seen - expected) <= MEAN_OFF * np.minimum(seen, expected)] = 0.0
    worst = int(np.lexsort((expected, -z.round(6)))[0])
    if z[worst] <= CLEARLY + 0.5 * np.log10(len(z) / 2):
        return None, False
    name = "the rarer outcome" if len(z) == 2 else f"the class {quote(sample.classes[worst])}"
    words = f"{name} came in {100 * seen[worst]:.2g}% of rows against a predicted {100 * expected[worst]:.2g}%"
    return words, bool(expected[worst] < _RARE)


def _has_skill(sample: Sample) -> bool:
    """Whether the probabilities beat the base rate. Rows of one class cannot show that it has none."""
    rates = sample.base_rates
    if np.count_nonzero(rates) < 2:
        return True
    constant = -sample.y @ np.log(np.maximum(rates, 1e-300))
    return beats_constant(np.minimum(sample.log_losses(), 35.0), constant, sample.weights, sample.draws)


def _fault(report: dict[str, Any], rows: float, origin: Origin) -> tuple[str, str]:
    """The plainest description of the error, and what to do about it."""
    filled = [entry for entry in report["bins"] if entry["count"]]
    total, leans = sum(entry["count"] for entry in filled), Counter[Any]()
    for entry in filled:
        leans[entry.get("class")] += entry["count"] * (entry["predicted"] - entry["observed"]) / total
    lean, slope = sum(leans.values()), report["slope"]
    doubt = 2 * report.get("slope_std_error", 0.0)
    scaling = "platt" if len(report["classes"]) == 2 else "temperature"
    right = sum(entry["count"] * entry["observed"] for entry in filled) / total
    # The likeliest class can be less often right as confidence rises, and still be the right column.
    if slope + doubt < 0 and (report["kind"] != "top_label" or right < 1.5 / len(report["classes"])):
        if origin.is_validation:  # A fit cannot have swapped its own classes.
            return "misleading on held-out rows", "look for features whose effects hold in all the rows"
        return "the wrong way round", "check which class each one belongs to (positive_class, classes)"
    if abs(lean) >= _MOSTLY * report["ece"] and report["kind"] == "top_label":
        fault, repair = "overconfident" if lean > 0 else "underconfident", scaling
    elif abs(lean) >= _MOSTLY * report["ece"]:
        fault, repair = "too high" if lean > 0 else "too low", "platt"
    elif sum(map(abs, leans.values())) >= _MOSTLY * report["ece"]:
        fault, repair = "too high for some classes and too low for others", "platt"
    elif abs(slope - 1) > max(0.1, doubt):
        fault, repair = "overconfident" if slope < 1 else "underconfident", scaling
    else:
        # Isotonic regression needs many rows to do more good than harm.
        fault, repair = "too high in some ranges and too low in others", "isotonic" if rows >= 1000 else scaling
    return fault, f"recalibrate them on fresh labels (calibrate={repair}) before taking them at face value"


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
    floor, p_value = noise_test(bins, options.seed)
    notices = list(notices or ())
    brier = sample.brier()
    # The parts of the Brier score are those of all that it sums, whichever events the ECE is about.
    scored: Kind = "positive_class" if len(sample.classes) == 2 else "classwise"
    brier_bins = bins
    if kind != scored:
        brier_bins = Bins.of(sample, Events.of(sample, scored, sample.positive), options.bins, options.binning)
    report: dict[str, Any] = {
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
        "observed_over_expected": _observed_over_expected(sample, bins),
        **regressions(rows, events, notices),
        **spiegelhalter(rows, events),
        "bins": [
            ({"class": sample.classes[event]} if kind == "classwise" else {}) | bins.describe(index)
            for index, event in enumerate(bins.event)
        ],
        "curve": smooth_curve(rows, events),
        "histogram": _histogram(bins.events, (rows.follow_up or rows).weights),
    }
    if sample.is_ordered:
        report["cuts"] = [_cut_report(sample, grade, options) for grade in range(len(sample.classes) - 1)]
    report["verdict"], code = verdict(report, sample, origin)
    if code is not None:
        notices.append(Notice(code, report["verdict"]))
    return finished(report, notices)


def _cut_report(sample: Sample, grade: int, options: BinningOptions) -> dict[str, Any]:
    """Measure the probabilities of being at most one grade."""
    rows = sample.at_most(grade)
    bins = Bins.of(rows, Events.of(rows, "positive_class", 1), options.bins, options.binning)
    floor, p_value = noise_test(bins, options.seed)
    return {
        "class": sample.classes[grade],
        "predicted": bins.predicted.sum() / bins.count.sum(),
        "observed": bins.observed.sum() / bins.count.sum(),
        "ece": bins.ece,
        "ece_interval": bins.ece_interval(rows.effective_rows),
        "ece_noise_floor": floor,
        "p_value": p_value,
    }


def brief_headline(sample: Sample, origin: Origin) -> dict[str, Any]:
    """Give the `HEADLINE` of the default report, with none of its other work."""
    kind, positive = kind_of(sample, BinningOptions())
    bins = Bins.of(sample, Events.of(sample, kind, positive), 10, "width")
    figures = bins.ece, bins.ece_interval(sample.effective_rows), kind, origin.source, sample.row_count, origin.method
    return dict(zip(HEADLINE, figures, strict=True))


def brief_report(sample: Sample, options: BinningOptions) -> dict[str, Any]:
    """Give the few figures of a report that need only its bins."""
    bins = Bins.of(sample, Events.of(sample, *kind_of(sample, options)), options.bins, options.binning)
    return {
        "ece": bins.ece,
        "ece_interval": bins.ece_interval(sample.effective_rows),
        "observed_over_expected": _observed_over_expected(sample, bins),
    }


def _observed_over_expected(sample: Sample, bins: Bins) -> float:
    """Compare the events with the predictions. Censored times give one Kaplan–Meier estimate, whatever the bins."""
    if sample.follow_up is not None:
        bins = Bins.of(sample, bins.events, 1, "width")
    return float(ratio(bins.observed.sum(), bins.predicted.sum()))


def kind_of(sample: Sample, options: BinningOptions) -> tuple[Kind, int | None]:
    """Settle the kind of calibration, and the index of its positive class."""
    positive = sample.positive
    if options.positive_class is not None:
        positive = class_index(sample.classes, options.positive_class, "positive_class")
    kind = options.kind or ("top_label" if positive is None else "positive_class")
    if kind == "positive_class" and positive is None:
        raise conflict(f"kind=positive_class needs positive_class to name one of the {len(sample.classes)} classes")
    return kind, positive


def _histogram(events: Events, weights: Floats) -> Floats:
    """Count the rows in fine bins of equal width, whatever the report's own bins are."""
    # A value on an edge goes below it, as in the bins, though 0.14 × 50 rounds to more than 7.
    indices = (events.confidence * HISTOGRAM_BINS - 1e-9).astype(int)
    return np.bincount(indices.ravel(), np.repeat(weights, indices.shape[1]), HISTOGRAM_BINS)
