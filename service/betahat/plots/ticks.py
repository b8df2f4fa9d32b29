"""The ticks of an axis: round numbers, percentages, logarithms, log odds and dates."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import LogLocator, MaxNLocator

from betahat.plots.sheet import LEFT, RIGHT, width_of
from betahat.rounding import figure, percent
from betahat_models.families.losses import expit
from betahat_models.plot_data import content
from betahat_models.schema.features import Feature

_CALENDAR = (-600_000, 2_000_000)
"""Days since 1970 that are well inside the years 1 to 9999."""
_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S"]
_FIRSTS = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
_BESIDE = ["", "%Y", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y"]
"""For ticks from years to seconds apart: of each, of the first in a larger unit, and of the whole axis."""
_ROUND = (1e-2, 1e-4, 1e-6, 1e-1, 1e-3, 1e-5, 0.3, 0.03, 0.2, 0.05, 0.02, 0.4, 3e-3, 3e-4)
"""Probabilities worth a tick, the roundest first."""


def numbers(axis: Axis, most: int = 6, whole: bool = False) -> None:
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1 if whole else 2))


def percentages(axis: Axis, most: int = 6) -> None:
    numbers(axis, most)
    axis.set_major_formatter(lambda share, _: percent(round(share, 12), 6))


def powers(axis: Axis) -> None:
    """Label powers of ten as plain numbers. Matplotlib's own labels are formulas, which are turned off."""
    axis.set_major_formatter(lambda value, _: figure(value))
    axis.set_minor_formatter(lambda value, _: "")


def span_of(feature: Feature, bins: content.Axis | None) -> tuple[float, float]:
    """Return the range in which the rows lie, if that is known, and otherwise the training range."""
    if bins is not None:
        return bins.start, float(bins.edges[-1])
    middle = feature.low / 2 + feature.high / 2
    margin = max(1e-9 * abs(feature.high), 1e-100)
    margin = margin if feature.low < feature.high else 1 + abs(middle) / 100
    return min(feature.low, middle - margin), max(feature.high, middle + margin)


def of_feature(axis: Axis, feature: Feature, span: tuple[float, float]) -> None:
    if feature.type == "boolean":
        axis.set_ticks([0, 1], ["false", "true"])
    elif feature.type == "date" and _CALENDAR[0] < span[0] and span[0] + 0.01 < span[1] < _CALENDAR[1]:
        dates(axis)
    else:
        numbers(axis)


def dates(axis: Axis) -> None:
    """Mark an axis of days since 1970 with dates."""
    axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
    formats = {"formats": _FORMATS, "zero_formats": _FIRSTS, "offset_formats": _BESIDE}
    axis.set_major_formatter(ConciseDateFormatter(locator, **formats))  # type: ignore[no-untyped-call]


def of_logarithms(axes: Axes) -> None:
    """Mark an axis of logarithms with round values of what they are the logarithms of."""
    low, high = np.exp(np.clip(axes.get_xlim(), -200, 200))
    is_wide = high > 300 * low
    locator = LogLocator(subs=(1,) if is_wide else (1, 2, 5), numticks=8) if high > 5 * low else MaxNLocator(5)
    values = [value for value in locator.tick_values(low, high) if low <= value <= high]
    axes.set_xticks(np.log(values), [figure(value, 6) for value in values])


def of_log_odds(axes: Axes, low: float, high: float) -> None:
    """Mark an axis of log odds with the roundest probabilities that have room."""
    inch = (high - low) / (RIGHT - LEFT)
    ticks = dict[float, float]()
    fine = [float(f"{share:.3g}") for share in expit(np.linspace(low, high, 7)[1:-1])]

    def reach(share: float) -> float:
        return (width_of(percent(share, 6), 9) / 2 + 0.08) * inch

    for tries in ([0.5, *(each for share in _ROUND for each in (share, 1 - share))], fine):
        for share in tries if len(ticks) < 3 else ():
            log_odds = math.log(share / (1 - share)) if 0 < share < 1 else math.inf
            has_room = (abs(log_odds - at) >= reach(share) + reach(other) for at, other in ticks.items())
            if low <= log_odds <= high and all(has_room):
                ticks[log_odds] = share
    axes.set_xticks(list(ticks), [percent(share, 6) for share in ticks.values()])
    axes.set_xlim(low - 0.02 * (high - low), high + 0.02 * (high - low))
