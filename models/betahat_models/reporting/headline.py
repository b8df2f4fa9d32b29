"""The parts of a report that a stored model gives by itself."""

from typing import Any

from betahat_models.calibration.report import HEADLINE
from betahat_models.errors import Notice
from betahat_models.state import ModelState


def identity(state: ModelState) -> dict[str, Any]:
    """The first fields of a report, which say what the model predicts."""
    outcome = state.outcome
    return {
        "family": "calibrator" if state.scorer is None else outcome.family,
        "target": outcome.name,
        "classes": list(outcome.classes) or None,
        "positive_class": None if outcome.positive is None else outcome.classes[outcome.positive],
        "threshold": state.threshold,
    }


def headline(state: ModelState) -> dict[str, Any] | None:
    return {name: state.calibration[name] for name in HEADLINE} if state.outcome.classes else None


def faults(calibration: dict[str, Any]) -> list[Notice]:
    """The warnings of a calibration report that say that a model's answers are wrong."""
    entries = (entry for entry in calibration["warnings"] if entry["code"] in ("miscalibrated", "biased_mean"))
    return [Notice(entry["code"], entry["message"]) for entry in entries]
