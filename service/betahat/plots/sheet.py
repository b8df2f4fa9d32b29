"""The layout that every figure shares: a heading, a key, panels and a note, with text fitted to them.

Widths are in inches, and sizes of text in points.
"""

import functools
import io
import unicodedata
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D

from betahat.plots.names import fitting_labels, label
from betahat.plots.style import INK, MUTED, Style
from betahat_models.core.arrays import Floats

WIDTH, LEFT, RIGHT, MARGIN = 6.4, 0.95, 6.15, 0.2
TALL = 3.2
"""The height of a panel that stands alone."""
BESIDE_BAR = RIGHT - 0.85
"""The right edge of a panel that has a colour bar."""
_LINE = 0.16
_BOLD = 1.14
_LONGEST = 200
_TEXT = WIDTH - 2 * MARGIN
_SMALL, _KEY_LINE, _HANDLE = 8.5, 0.2, 0.36


class Sheet:
    """Use it under `styled`. Its height follows from what is put on it."""

    def __init__(self) -> None:
        self.figure = Figure((WIDTH, WIDTH))
        self._panels: list[tuple[Axes, float, float, float, float]] = []
        self._keys: list[tuple[str, Artist]] = []
        self._texts: list[tuple[float, str, dict[str, Any]]] = []

    def panel(
        self, height: float = TALL, top: float = 0, left: float = LEFT, right: float = RIGHT, **sharing: Any
    ) -> Axes:
        """Add a panel. `top` is measured down from the key."""
        axes = self.figure.add_axes((0, 0, (right - left) / WIDTH, height / WIDTH), **sharing)
        self._panels.append((axes, left, top, right - left, height))
        return axes

    def panel_below(self, above: Axes, height: float, top: float) -> Axes:
        """Add a panel that shares the horizontal axis of the one above, and takes over its labels."""
        above.tick_params(labelbottom=False)
        return self.panel(height, top, sharex=above)

    def row_panel(self, names: Sequence[str], pitch: float, right: float = RIGHT, among: Sequence[str] = ()) -> Axes:
        """Add a panel with a row for each name, the first at the top."""
        shown = fitted_apart(names, 2.5, 9, among)
        left = MARGIN + 0.12 + max(0.5, *(width_of(name, 9) for name in shown))
        axes = self.panel(max(pitch * (len(names) + 0.2), 1.0), 0, left, right)
        axes.set_yticks(range(len(names)), shown, color=INK)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0, pad=6)
        axes.spines["left"].set_visible(False)
        return axes

    def key(self, name: str, handle: Artist | None = None, **line: Any) -> None:
        """Add an entry to the legend: for this handle, or for a line of this style."""
        self._keys.append((fitted(name, _TEXT - _HANDLE, _SMALL), Line2D([], [], **line) if handle is None else handle))

    def svg(self, title: str, figures: Sequence[str], note: str = "", lead: str = "", below: float = 0.58) -> bytes:
        """Lay the sheet out. `figures` and `lead` go under the title, and `below` is the room under the panels."""
        down = self._write(0.16, _wrapped(title, 13 * _BOLD), 0.28, size=13, weight="bold")
        down = self._write(down, _flowed(figures, "  ·  ", 9), 0.18, size=9, color=MUTED) + 0.04
        down = self._write(down, _wrapped(lead, 9), 0.18, size=9) + 0.04
        corners, down = self._key_corners(down)
        start = down + 0.16
        down = start + max(top + height for _, _, top, _, height in self._panels) + below
        whole = self._write(down, _wrapped(note, _SMALL), 0.165, size=_SMALL, color=MUTED) + 0.12

        self.figure.set_figheight(whole)
        for axes, left, top, width, height in self._panels:
            axes.set_position((left / WIDTH, 1 - (start + top + height) / whole, width / WIDTH, height / whole))
            middle = left + width / 2
            room = min(_room_for_name(axes, width), 2 * min(middle, WIDTH - middle) - 0.2)
            axes.xaxis.label.set_text(fitted(axes.get_xlabel(), room))
            size = axes.yaxis.label.get_fontproperties().get_size()
            lines = axes.get_ylabel().split("\n")
            axes.yaxis.label.set_text("\n".join(fitted(line, height + 0.3, size) for line in lines))
        _align_labels([axes for axes, left, *_ in self._panels if left == LEFT])
        for baseline, text, style in self._texts:
            self.figure.text(MARGIN / WIDTH, 1 - baseline / whole, text, **style)
        for (name, handle), (left, middle) in zip(self._keys, corners, strict=True):
            corner = (left / WIDTH, 1 - middle / whole)
            tight = {"borderpad": 0, "borderaxespad": 0}
            sizes = {"fontsize": _SMALL, "handlelength": 2.0, "handletextpad": 0.5, "markerscale": 1}
            self.figure.legend([handle], [name], loc="center left", bbox_to_anchor=corner, **tight, **sizes)
        # The title is what a screen reader speaks.
        spoken = label(lead or f"{title}: {'; '.join(figures)}", 400)
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type")) | {"Title": spoken}
        self.figure.savefig(buffer := io.BytesIO(), format="svg", metadata=metadata)
        return buffer.getvalue()

    def _write(self, down: float, lines: list[str], pitch: float, **style: Any) -> float:
        self._texts += [(down + pitch * (index + 0.7), line, style) for index, line in enumerate(lines)]
        return down + pitch * len(lines)

    def _key_corners(self, down: float) -> tuple[list[tuple[float, float]], float]:
        """Flow the key's entries like words. Matplotlib's columns would misjudge letters that its font lacks."""
        corners = []
        left = MARGIN
        for name, _ in self._keys:
            width = _HANDLE + width_of(name, _SMALL)
            if left + width > WIDTH - MARGIN / 2:
                left = MARGIN
                down = down + _KEY_LINE
            corners.append((left, down + _KEY_LINE / 2))
            left += width + 0.14
        return corners, down + _KEY_LINE * bool(corners)


def _room_for_name(axes: Axes, width: float) -> float:
    """Find the room for a name under a panel, where the common factor of very large or small ticks may stand too."""
    formatter = axes.xaxis.get_major_formatter()
    formatter.format_ticks(list(axes.get_xticks()))
    return width - 2 * width_of(factor, 9) - 0.1 if (factor := formatter.get_offset()) else width + 1


def _align_labels(stacked: list[Axes]) -> None:
    """Move each axis's name clear of the widest of all their ticks."""
    ticks = [axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks())) for axes in stacked]
    gap = 0.17 + max((width_of(text, 9) for texts in ticks for text in texts), default=0)
    for axes in stacked:
        room = LEFT - 0.04 - 0.17 * len(axes.get_ylabel().split("\n"))
        axes.yaxis.set_label_coords(-min(gap, room) / (axes.get_position().width * WIDTH), 0.5)


def named_grid(
    sheet: Sheet,
    values: Floats,
    rows: Sequence[str],
    columns: Sequence[str],
    pitch: float,
    among: Sequence[str] = (),
    **colours: Any,
) -> tuple[Axes, ScalarMappable, float]:
    """Draw a table of coloured cells. Return the panel, its cells, and the room that it needs below."""
    size = 9 if min(pitch, 3.2 / len(columns)) >= _LINE else 7
    names = fitted_apart(rows, 2.0, size, among)
    left = MARGIN + 0.35 + max(0.4, *(width_of(name, size) for name in names))
    axes = sheet.panel(pitch * len(rows), 0, left, BESIDE_BAR)
    cells = axes.pcolormesh(values, edgecolors="white", linewidth=1.5 if pitch > 0.3 else 0.4, **colours)
    axes.set_yticks([index + 0.5 for index in range(len(rows))], names, size=size, color=INK)
    below = name_columns(axes, columns, BESIDE_BAR - left, size, first=0.5)
    axes.set_ylim(len(rows), 0)
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    # Matplotlib would place these by its own measure of the names, which misses the letters that its font lacks.
    axes.xaxis.set_label_coords(0.5, -below / (pitch * len(rows)))
    axes.yaxis.set_label_coords((MARGIN + 0.15 - left) / (BESIDE_BAR - left), 0.5)
    return axes, cells, below + 0.32


def name_columns(axes: Axes, columns: Sequence[str], width: float, size: float, first: float = 0) -> float:
    """Write names under a panel of this width, upright if they lack room. Return the height that they take."""
    room = width / len(columns) - 0.06
    flat = room > 1.2 or all(width_of(name[:50], size) <= room for name in columns)
    names = fitted_apart(columns, room if flat else 1.5, size)
    slant: Style = {} if flat else {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
    axes.set_xticks([first + index for index in range(len(columns))], names, size=size, color=INK, **slant)
    return 0.14 + (_LINE if flat else max(width_of(name, size) for name in names))


def colour_bar(sheet: Sheet, colours: ScalarMappable, height: float, name: str) -> Colorbar:
    axes = sheet.panel(height, 0, BESIDE_BAR + 0.12, BESIDE_BAR + 0.26)
    bar = sheet.figure.colorbar(colours, axes)
    bar.set_label(name, size=9)
    axes.yaxis.set_label_coords(5.3, 0.5)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=8)
    bar.minorticks_off()
    return bar


@functools.lru_cache(4096)
def _ems(letter: str) -> float:
    """Measure a letter in our font, which is wider than its stand-ins. One that it lacks may be a full square."""
    font = get_font(findfont(FontProperties("DejaVu Sans")))
    if not font.get_char_index(ord(letter)):
        return 0.0 if unicodedata.combining(letter) else 1.05
    font.set_size(100, 72)
    return font.load_char(ord(letter)).linearHoriAdvance / 65536 / 100


def width_of(text: str, size: float) -> float:
    return sum(map(_ems, text)) * size / 72


def fitted(text: object, width: float, size: float = 10) -> str:
    whole = shown = label(text, _LONGEST)
    while len(shown) > 1 and (wide := width_of(shown, size)) > width:
        shown = label(whole, max(min(int(len(shown) * width / wide) + 1, len(shown) - 1), 1))
    return shown


def fitted_apart(names: Sequence[str], width: float, size: float, among: Sequence[str] = ()) -> list[str]:
    short = fitting_labels(names, lambda text: width_of(text, size) <= width, among)
    return [short[name] for name in names]


def _wrapped(text: str, size: float) -> list[str]:
    return _flowed(label(text, 1_000).split(" ") if text else (), " ", size)


def _flowed(pieces: Sequence[str], gap: str, size: float) -> list[str]:
    """Join pieces into as few lines as the sheet's width allows."""
    lines: list[str] = []
    for piece in pieces:
        if lines and width_of(joined := lines[-1] + gap + piece, size) <= _TEXT:
            lines[-1] = joined
        else:
            lines.append(fitted(piece, _TEXT, size))
    return lines
