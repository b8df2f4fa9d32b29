"""A table of coloured cells, with names down its side and along its foot."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar

from betahat.plots.lettering import fitted, width_of
from betahat.plots.sheet import MARGIN, RIGHT, Sheet
from betahat.plots.style import INK, Style
from betahat_models.core.arrays import Floats

BESIDE_BAR = RIGHT - 0.85
"""The right edge of a panel that has a colour bar."""
_LINE = 0.16


def named_grid(
    sheet: Sheet, values: Floats, rows: Sequence[str], columns: Sequence[str], pitch: float, **colours: Any
) -> tuple[Axes, ScalarMappable, float]:
    """The panel, its cells, and the room that it needs below."""
    size = 9 if min(pitch, 3.2 / len(columns)) >= _LINE else 7
    names = [fitted(name, 1.6, size) for name in rows]
    left = MARGIN + 0.35 + max(0.4, *(width_of(name, size) for name in names))
    axes = sheet.panel(pitch * len(rows), 0, left, BESIDE_BAR)
    cells = axes.pcolormesh(values, edgecolors="white", linewidth=1.5 if pitch > 0.3 else 0.4, **colours)
    axes.set_yticks([place + 0.5 for place in range(len(rows))], names, size=size, color=INK)
    room = (BESIDE_BAR - left) / len(columns) - 0.06
    flat = room > 1 or all(width_of(name[:50], size) <= room for name in columns)
    names = [fitted(name, room if flat else 1.3, size) for name in columns]
    slant: Style = {} if flat else {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
    axes.set_xticks([place + 0.5 for place in range(len(columns))], names, size=size, color=INK, **slant)
    axes.set_ylim(len(rows), 0)
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    below = 0.14 + (_LINE if flat else max(width_of(name, size) for name in names))
    # Matplotlib would place these by its own measure of the names, which misses the letters that its font lacks.
    axes.xaxis.set_label_coords(0.5, -below / (pitch * len(rows)))
    axes.yaxis.set_label_coords((MARGIN + 0.15 - left) / (BESIDE_BAR - left), 0.5)
    return axes, cells, below + 0.32


def colour_bar(sheet: Sheet, colours: ScalarMappable, height: float, name: str) -> Colorbar:
    axes = sheet.panel(height, 0, BESIDE_BAR + 0.12, BESIDE_BAR + 0.26)
    bar = sheet.figure.colorbar(colours, axes)
    bar.set_label(name, size=9)
    axes.yaxis.set_label_coords(5.3, 0.5)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=8)
    return bar
