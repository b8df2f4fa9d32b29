"""What a look at live outcomes can find, and how sure it must be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import scipy

from betahat_models.monitoring.history import History, shown_time
from betahat_models.tables import Cell

Fault: TypeAlias = Literal["level", "slope", "coverage"]

_ALPHAS: dict[Fault, float] = {"level": 2.5e-4, "slope": 6e-5, "coverage": 6e-5}
"""Only the three or so shortest stretches can show a large error by chance, so 20 looks err in about 1% of runs."""
_FULL_STRETCH = 500
FEWEST_OUTCOMES = 20
FEWEST_SLOPE_EVENTS = 10
_POWER = 0.8
_NEARLY_MATTERS = 2 / 3


def alpha_for(fault: Fault, rows: float) -> float:
    """The p-value below which a stretch of so many rows shows this fault.

    A short stretch is new at every look, and so has the most chances to err. It must be surer.
    """
    return _ALPHAS[fault] * min(max(rows, FEWEST_OUTCOMES) / _FULL_STRETCH, 1) ** 2


def critical(alpha: Any) -> Any:
    return -scipy.special.ndtri(alpha / 2)


def detectable(std_error: Any, alpha: Any, matters: float) -> Any:
    """The least effect that would be found both significant and large, four times in five."""
    return np.maximum(critical(alpha) * std_error, matters) + scipy.special.ndtri(_POWER) * std_error


def nearest_expected(estimate: float, ideal: float, *seen: float) -> float:
    """The value nearest to the estimate among those from the ideal to what was seen when the model was made."""
    return float(np.clip(estimate, min(ideal, *seen), max(ideal, *seen)))


def departure(
    estimate: float,
    ideal: float,
    seen: tuple[float, ...],
    size: Callable[[float, float], float],
    z_from: Callable[[float], float],
    alpha: float,
) -> Iterator[tuple[float, bool]]:
    """At most one z, and whether it is a change: from what was `seen`, or else from the ideal if that was far off.

    `size` is the distance between two values, in units of what matters, and `z_from` tests the estimate against one.
    """
    expected = nearest_expected(estimate, ideal, *seen)
    for reference, changed in [(expected, True)] + [(ideal, False)] * (size(expected, ideal) > _NEARLY_MATTERS):
        if size(estimate, reference) >= 1 and (z := float(z_from(reference))) > critical(alpha):
            yield z, changed
            return


@dataclass(frozen=True)
class Finding:
    """An error that is both significant and large, in one stretch of the newest outcomes."""

    kind: Fault
    about: Cell | None
    """The class, or None for whichever is the likeliest, and for a regression."""
    stretch: History
    estimate: float
    z: float
    changed: bool
    """False where the held-out rows had shown the same."""
    words: str

    def describe(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "class": self.about,
            "since": shown_time(self.stretch.times[0]),
            "outcome_count": len(self.stretch),
            "estimate": self.estimate if np.isfinite(self.estimate) else None,
            "p_value": float(2 * scipy.special.ndtr(-self.z)),
            "changed": self.changed,
            "message": self.words,
        }


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    """The strongest of each kind and class; changes first."""
    detectable_shift: float
    """The least shift of the level that would be found."""
    unit: str
    """Of that, as the words after a number."""
    blind_classes: list[Cell]
    """Those of three or more in which a shift of 1 could be missed."""
    limited_by_training: bool
    """Whether no number of outcomes would show a shift of 1."""
    doubted: Finding | None = None
    """The strongest of those that were set aside, since uneven arrival could explain them."""
    until: int | None = None
    """Where later outcomes are still coming in, the time before which the findings, or a steady past, were seen."""

    @staticmethod
    def of(findings: list[Finding], shift: float, unit: str, blind: list[Cell], limited: bool) -> "Judgement":
        strongest: dict[tuple[str, Cell | None], Finding] = {}
        for finding in sorted(findings, key=lambda each: (not each.changed, -each.z)):
            strongest.setdefault((finding.kind, finding.about), finding)
        return Judgement(list(strongest.values()), shift, unit, blind, limited)

    @property
    def status(self) -> str:
        if self.findings:
            return "miscalibrated" if self.findings[0].changed else "never_calibrated"
        if self.doubted is not None:
            return "incomplete_outcomes"
        return "steady" if self.detectable_shift <= 1 else "too_few_outcomes"
