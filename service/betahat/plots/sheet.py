"""The layout that every figure shares: a heading, a key, panels, and a note. It is all in inches."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from betahat.plots.lettering import fitted, width_of, wrapped
from betahat.plots.style import INK, MUTED
from betahat.plots.wording import label

WIDTH, LEFT, RIGHT, MARGIN = 6.4, 0.95, 6.15, 0.2
TALL = 3.2
"""The height of a panel that stands alone."""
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
        """`top` is measured down from the key."""
        axes = self.figure.add_axes((0, 0, (right - left) / WIDTH, height / WIDTH), **sharing)
        self._panels.append((axes, left, top, right - left, height))
        return axes

    def row_panel(self, names: Sequence[str], pitch: float, right: float = RIGHT) -> Axes:
        """With a row for each name, the first at the top."""
        shown = [fitted(name, 2.1, 9) for name in names]
        left = MARGIN + 0.12 + max(0.5, *(width_of(name, 9) for name in shown))
        axes = self.panel(max(pitch * (len(names) + 0.2), 1.0), 0, left, right)
        axes.set_yticks(range(len(names)), shown, color=INK)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0, pad=6)
        axes.spines["left"].set_visible(False)
        return axes

    def key(self, name: str, handle: Artist | None = None, **line: Any) -> None:
        """An entry of the legend: for this handle, or for a line of this style."""
        self._keys.append((fitted(name, 3.2, _SMALL), Line2D([], [], **line) if handle is None else handle))

    def svg(self, title: str, figures: Sequence[str], note: str = "", lead: str = "", below: float = 0.58) -> bytes:
        """`figures` and then the sentence `lead` go under the title. `below` is the room under the panels."""
        down = self._write(0.16, [fitted(title, _TEXT, 13, bold=True)], 0.28, size=13, weight="bold")
        down = self._write(down, _flowed(figures), 0.18, size=9, color=MUTED) + 0.04
        down = self._write(down, wrapped(lead, _TEXT, 9), 0.18, size=9) + 0.04
        corners, down = self._key_corners(down)
        start = down + 0.16
        down = start + max(top + height for _, _, top, _, height in self._panels) + below
        whole = self._write(down, wrapped(note, _TEXT, _SMALL), 0.165, size=_SMALL, color=MUTED) + 0.12

        self.figure.set_figheight(whole)
        for axes, left, top, width, height in self._panels:
            axes.set_position((left / WIDTH, 1 - (start + top + height) / whole, width / WIDTH, height / whole))
            middle = left + width / 2
            room = min(_room_for_name(axes, width), 2 * min(middle, WIDTH - middle) - 0.2)
            axes.xaxis.label.set_text(fitted(axes.get_xlabel(), room))
            size, lines = axes.yaxis.label.get_fontproperties().get_size(), axes.get_ylabel().split("\n")
            axes.yaxis.label.set_text("\n".join(fitted(line, height + 0.3, size) for line in lines))
        _align_labels([axes for axes, left, *_ in self._panels if left == LEFT])
        for baseline, text, style in self._texts:
            self.figure.text(MARGIN / WIDTH, 1 - baseline / whole, text, **style)
        for (name, handle), (left, middle) in zip(self._keys, corners, strict=True):
            corner, tight = (left / WIDTH, 1 - middle / whole), {"borderpad": 0, "borderaxespad": 0}
            sizes = {"fontsize": _SMALL, "handlelength": 2.0, "handletextpad": 0.5, "markerscale": 1}
            self.figure.legend([handle], [name], loc="center left", bbox_to_anchor=corner, **tight, **sizes)
        # The title is what a screen reader speaks.
        spoken = label(lead or f"{title}: {'; '.join(figures)}", 400)
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type")) | {"Title": spoken}
        self.figure.savefig(buffer := io.BytesIO(), format="svg", metadata=metadata)
        return buffer.getvalue()

    def _write(self, down: float, lines: list[str], pitch: float, **style: Any) -> float:
        self._texts += [(down + pitch * (place + 0.7), line, style) for place, line in enumerate(lines)]
        return down + pitch * len(lines)

    def _key_corners(self, down: float) -> tuple[list[tuple[float, float]], float]:
        """Entries flow like words. Matplotlib's own columns would misjudge the letters that its font lacks."""
        corners, left = [], MARGIN
        for name, _ in self._keys:
            width = _HANDLE + width_of(name, _SMALL)
            if left + width > WIDTH - MARGIN / 2:
                left, down = MARGIN, down + _KEY_LINE
            corners.append((left, down + _KEY_LINE / 2))
            left += width + 0.14
        return corners, down + _KEY_LINE * bool(corners)


def _room_for_name(axes: Axes, width: float) -> float:
    """Under a panel. Very large or small ticks have their common factor on the same line, at the right."""
    formatter = axes.xaxis.get_major_formatter()
    formatter.format_ticks(list(axes.get_xticks()))
    return width - 2 * width_of(factor, 9) - 0.1 if (factor := formatter.get_offset()) else width + 1


def _align_labels(stacked: list[Axes]) -> None:
    """Each axis's name clears the widest of all their ticks."""
    ticks = [
        text for axes in stacked for text in axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
    ]
    gap = 0.17 + max((width_of(text, 9) for text in ticks), default=0)
    for axes in stacked:
        room = LEFT - 0.04 - 0.17 * len(axes.get_ylabel().split("\n"))
        axes.yaxis.set_label_coords(-min(gap, room) / (axes.get_position().width * WIDTH), 0.5)


def _flowed(figures: Sequence[str]) -> list[str]:
    lines: list[str] = []
    for each in figures:
        if lines and width_of(joined := f"{lines[-1]}  ·  {each}", 9) <= _TEXT:
            lines[-1] = joined
        else:
            lines.append(fitted(each, _TEXT, 9))
    return lines
