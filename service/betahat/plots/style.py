"""One look for every figure, in colours that colour-blind readers can tell apart."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch

from betahat_models.core.arrays import Floats

Style: TypeAlias = dict[str, Any]

BLUE, ORANGE, GREY, INK = "#0072B2", "#D55E00", "#8A8F98", "#22262B"
MUTED, PALE = "#565C66", "#C9CDD3"
_COLOURS = (
    BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#663311", "#DDBB77",
    "#223399", "#552266", "#DD0044", "#7755DD", "#993366", "#8899FF", "#88CC99", "#557744",
)  # fmt: skip
"""Six of Okabe and Ito's. Each later one is the farthest from those before, to all colour-blind readers too."""
SERIES = tuple(zip(_COLOURS, "os^DvPX<>p*hdH8o", strict=True))
"""A colour and a marker for each of the classes, levels or terms that one figure can name."""
DASHES = ("-", (0, (5, 1.5)), (0, (1.5, 1)), (0, (5, 1, 1.5, 1)), (0, (3, 2.5)), (0, (8, 1.5)))
RISING = LinearSegmentedColormap.from_list("rising", ["#F5F9FC", "#8CC4E8", BLUE, "#00446B"])
WARMING = LinearSegmentedColormap.from_list("warming", ["#FDF8F3", "#F3BE94", ORANGE, "#7A3600"])
ORDERED = matplotlib.colormaps["viridis_r"]
"""For grades, whose neighbours differ in both lightness and hue."""
TWO_SIDED = LinearSegmentedColormap.from_list("two-sided", ["#62A8D3", "#BFDCEE", "#FAFAF8", "#F8D5B8", "#EA9C62"])
GUIDE: Style = {"color": GREY, "linestyle": "--", "linewidth": 1}
"""Of a line that is there to be compared with."""
LEVEL: Style = {"color": MUTED, "linewidth": 1}
"""Of the line of no effect."""
SETTING: Style = {"color": INK, "linewidth": 1, "linestyle": ":"}
"""Of the line at a threshold or a penalty that is in force."""
DOTS: Style = {"edgecolors": "white", "linewidths": 0.6, "zorder": 4}
"""Of a scatter of dots, which may overlap."""

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A user's name with two dollar signs is no formula.
    "svg.fonttype": "none",
    "svg.hashsalt": "betahat",
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 10,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,  # Ticks of 0 to 10 for a latitude of 52.52 would be misread.
    "grid.color": "#E8EAED",
    "legend.frameon": False,
    "lines.linewidth": 2,
    "timezone": "UTC",
    **{f"{axis}tick.{name}": value for axis in "xy" for name, value in (("labelsize", 9), ("color", GREY))},
    **{f"{axis}tick.labelcolor": MUTED for axis in "xy"},
}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the style. It is the whole process's while it lasts, so only one thread may draw."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # Text stays text in the SVG, so the reader's own fonts supply any letters that ours lacks.
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        warnings.filterwarnings("ignore", message="Matplotlib currently does not support")
        yield


def marks(colour: str, marker: str = "o", size: float = 6, **changes: Any) -> Style:
    """Return the style of points with no line between them."""
    style = {"color": colour, "marker": marker, "ms": size, "mec": "white", "mew": 0.6, "ls": "none", "zorder": 4}
    return style | changes


def class_styles(shown: Sequence[int], count: int) -> dict[int, tuple[str, str]]:
    """Give a colour and a marker to some of `count` classes. Where all can have one, it is the same in every figure."""
    return {index: SERIES[index if count <= len(SERIES) else place] for place, index in enumerate(shown)}


def outlined(axes: Axes, heights: Floats, edges: Floats, colour: str, alpha: float = 0.25) -> None:
    """Draw a histogram that others can overlap."""
    axes.stairs(heights, edges, color=colour, fill=True, alpha=alpha, linewidth=0)
    axes.stairs(heights, edges, color=colour, linewidth=1.4)


def swatch(colour: str) -> Patch:
    return Patch(facecolor=(colour, 0.25), edgecolor=colour, linewidth=1.2)
