"""One look for every figure: Okabe and Ito's colours, which colour-blind readers can tell apart."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

BLUE, ORANGE, GREY, INK = "#0072B2", "#D55E00", "#8A8F98", "#22262B"
MUTED = "#565C66"
SERIES = ((BLUE, "o"), (ORANGE, "s"), ("#009E73", "^"), ("#CC79A7", "D"), ("#E69F00", "v"), ("#56B4E9", "P"))
"""A colour and a marker for each of a few classes."""

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A user's name with two dollar signs is no formula.
    "svg.fonttype": "none",
    "svg.hashsalt": "betahat",
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 10,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8EAED",
    "legend.frameon": False,
}


@contextmanager
def styled_figure(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # Text stays text in the SVG, so the reader's own fonts supply any letters that ours lacks.
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        yield Figure((width, height))


def as_svg(figure: Figure, description: str | None = None) -> bytes:
    """`description` becomes the image's title, which a screen reader speaks."""
    metadata = {"Date": None, "Creator": None} | ({"Title": label(description, 400)} if description else {})
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata=metadata)
    return buffer.getvalue()


def label(text: object, longest: int = 40) -> str:
    """A user's text, without the control characters that XML forbids."""
    shown = "".join(letter if letter.isprintable() else "?" for letter in str(text))
    return shown if len(shown) <= longest else shown[: longest - 1] + "…"
