"""What a calibration report means, in a sentence that says what to do."""

import math
from typing import Any

_SIGNIFICANT = 0.05
_MATTERS = 0.01
"""An ECE below one percentage point changes no decision."""
_RESOLVED = 0.05
"""Where the interval reaches higher than this, finding no fault means little."""


def is_miscalibrated(report: dict[str, Any]) -> bool:
    return bool(report["p_value"] <= _SIGNIFICANT and report["ece_interval"][0] > _MATTERS)


def verdict(report: dict[str, Any], effective_rows: float) -> str:
    lower, upper = report["ece_interval"]
    bound = f"{math.ceil(upper * 1000) / 10:g} percentage points"
    if is_miscalibrated(report):
        fault, repair = _fault(report)
        return (
            f"Miscalibrated: the probabilities are {fault}, by {100 * lower:.1f} to {bound} on average, so "
            f"recalibrate them on fresh labels (calibrate={repair}) before taking them at face value."
        )
    if report["source"] == "training":
        return "Not checked: these are the training rows, which flatter any model, so measure it on fresh labels."
    if report["p_value"] <= _SIGNIFICANT and upper > 2 * _MATTERS:
        return (
            f"Possibly miscalibrated: the probabilities look {_fault(report)[0]}, by up to {bound} on average, "
            "but the error may be too small to matter, so check again on more labelled rows."
        )
    if upper <= _RESOLVED:
        return f"Calibrated to within {bound} on average: if that is close enough, use the probabilities as they are."
    # The upper end of the interval falls with the square root of the number of rows.
    needed = float(f"{effective_rows * (upper / (0.8 * _RESOLVED)) ** 2:.1g}")
    return (
        f"Too few rows to say: no fault shows, but the probabilities could still be off by {bound} on average, "
        f"so check again with about {max(needed, 1000):,.0f} labelled rows."
    )


def _fault(report: dict[str, Any]) -> tuple[str, str]:
    """The plainest description of the error, and the repair that suits it."""
    filled = [entry for entry in report["bins"] if entry["count"]]
    lean = sum(e["count"] * (e["predicted"] - e["observed"]) for e in filled) / sum(e["count"] for e in filled)
    scaling = "platt" if len(report["classes"]) == 2 else "temperature"
    if abs(lean) >= 0.7 * report["ece"]:
        if report["kind"] == "top_label":
            return ("overconfident" if lean > 0 else "underconfident"), scaling
        return ("too high" if lean > 0 else "too low"), "platt"
    if abs(report["slope"] - 1) > 0.15:
        return ("overconfident" if report["slope"] < 1 else "underconfident"), scaling
    return "too high in some ranges and too low in others", "isotonic"
