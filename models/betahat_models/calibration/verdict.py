"""What a calibration report means, in a sentence that says what to do."""

import math
from collections import Counter
from typing import Any

from betahat_models.errors import quote

_SIGNIFICANT = 0.05
_MATTERS = 0.01
"""An ECE below one percentage point changes no decision."""
_RESOLVED = 0.05
"""Where the interval reaches higher than this, finding no fault means little."""
_TIMES_OFF = 1.5
"""A rare event's probability can be wrong by this factor, and still by less than a percentage point."""
_MOSTLY = 0.7
"""The share of the ECE that a description must account for."""


def is_miscalibrated(report: dict[str, Any]) -> bool:
    return bool(report["p_value"] <= _SIGNIFICANT and report["ece_interval"][0] > _MATTERS)


def verdict(report: dict[str, Any], rows: float) -> str:
    lower, upper = report["ece_interval"]
    # Both ends are rounded outwards, so that the sentence stays true.
    bound, significant = f"{math.ceil(upper * 1000) / 10:.1f} percentage points", report["p_value"] <= _SIGNIFICANT
    subject = "the probabilities"
    if report["kind"] == "positive_class" and report["positive_class"] not in (1, "yes"):
        subject += f" of {quote(report['positive_class'])}"
    if is_miscalibrated(report):
        fault, advice = _fault(report)
        least = math.floor(lower * 1000) / 10
        return f"Miscalibrated: {subject} are {fault}, missing by {least:.1f} to {bound} on average, so {advice}."
    if report["source"] == "training":
        return "Not checked: these are the training rows, which flatter any model, so measure it on fresh labels."
    if significant and (times := _times_off(report)):
        return (
            f"Off for rare events: {subject} miss by at most {bound} on average, but {times}, so recalibrate "
            "them on fresh labels (calibrate=intercept) if small risks matter."
        )
    if significant and upper > 2 * _MATTERS:
        return (
            f"Possibly miscalibrated: {subject} look {_fault(report)[0]}, missing by up to {bound} on average, "
            "but the error may be too small to matter, so check again on more labelled rows."
        )
    if upper <= _RESOLVED:
        return f"Calibrated to within {bound} on average: if that is close enough, use the probabilities as they are."
    # The upper end falls with the square root of the rows. A well calibrated model is resolved at about 2,000.
    needed = max(float(f"{rows * (upper / (0.8 * _RESOLVED)) ** 2:.1g}"), 2000 if upper > 0.5 else 0)
    return (
        f"Too few rows to say: no clear fault shows, but the probabilities could still be off by {bound} on average, "
        f"so check again with about {needed:,.0f} labelled rows."
    )


def _times_off(report: dict[str, Any]) -> str | None:
    """Where a class is rare and its count is clearly far from the predicted one, the two rates."""
    if report["kind"] != "positive_class" or report["ece_interval"][1] > _RESOLVED:
        return None
    filled = [entry for entry in report["bins"] if entry["count"]]
    total = sum(entry["count"] for entry in filled)
    seen, expected = (sum(entry["count"] * entry[name] for entry in filled) for name in ("observed", "predicted"))
    if expected > total / 2:
        seen, expected = max(total - seen, 0), max(total - expected, 0)
    far = max(seen, expected) > _TIMES_OFF * min(seen, expected)
    if not far or abs(seen - expected) < _MOSTLY * report["ece"] * total:
        return None
    seen, expected = 100 * seen / total, 100 * expected / total
    return f"the rarer outcome came in {seen:.2g}% of rows against a predicted {expected:.2g}%"


def _fault(report: dict[str, Any]) -> tuple[str, str]:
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
        fault, repair = "too high in some ranges and too low in others", "isotonic" if total >= 1000 else scaling
    return fault, f"recalibrate them on fresh labels (calibrate={repair}) before taking them at face value"
