"""A feature as an axis."""

from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from betahat.plots.style import round_ticks
from betahat_models.plot_data import content
from betahat_models.schema.features import Feature

_CALENDAR = (-600_000, 2_000_000)
"""Days since 1970 that are well inside the years 1 to 9999."""
_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S"]
_FIRSTS = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
_BESIDE = ["", "%Y", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y"]
"""For ticks from years to seconds apart: of each, of the first in a larger unit, and of the whole axis."""


def span_of(feature: Feature, bins: content.Axis | None) -> tuple[float, float]:
    """Where the rows lie, if that is known, and otherwise the training range."""
    if bins is not None:
        return bins.start, float(bins.edges[-1])
    middle, margin = feature.low / 2 + feature.high / 2, max(1e-9 * abs(feature.high), 1e-100)
    margin = margin if feature.low < feature.high else 1 + abs(middle) / 100
    return min(feature.low, middle - margin), max(feature.high, middle + margin)


def feature_ticks(axis: Axis, feature: Feature, span: tuple[float, float]) -> None:
    if feature.type == "boolean":
        axis.set_ticks([0, 1], ["false", "true"])
    elif feature.type == "date" and _CALENDAR[0] < span[0] and span[0] + 0.01 < span[1] < _CALENDAR[1]:
        date_ticks(axis)
    else:
        round_ticks(axis)


def date_ticks(axis: Axis) -> None:
    """Values are days since 1970."""
    axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
    formats = {"formats": _FORMATS, "zero_formats": _FIRSTS, "offset_formats": _BESIDE}
    axis.set_major_formatter(ConciseDateFormatter(locator, **formats))  # type: ignore[no-untyped-call]
