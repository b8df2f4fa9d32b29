"""Fitting text into a width. Widths are in inches, and sizes in points."""

import functools
import unicodedata

from matplotlib.font_manager import FontProperties, findfont, get_font

from betahat.plots.wording import label, shortened

_BOLD = 1.14
_LONGEST = 200


@functools.lru_cache(4096)
def _ems(letter: str) -> float:
    """In our font, which is wider than those that stand in for it. A letter that it lacks may be a full square."""
    font = get_font(findfont(FontProperties("DejaVu Sans")))
    if not font.get_char_index(ord(letter)):
        return 0.0 if unicodedata.combining(letter) else 1.05
    font.set_size(100, 72)
    return font.load_char(ord(letter)).linearHoriAdvance / 65536 / 100


def width_of(text: str, size: float, bold: bool = False) -> float:
    return sum(map(_ems, text)) * size / 72 * (_BOLD if bold else 1)


def fitted(text: object, width: float, size: float = 10, bold: bool = False) -> str:
    whole = shown = label(text, _LONGEST)
    while len(shown) > 1 and (wide := width_of(shown, size, bold)) > width:
        shown = shortened(whole, max(min(int(len(shown) * width / wide) + 1, len(shown) - 1), 1))
    return shown


def wrapped(text: str, width: float, size: float) -> list[str]:
    lines: list[str] = []
    for word in label(text, 1_000).split(" ") if text else ():
        if lines and width_of(joined := f"{lines[-1]} {word}", size) <= width:
            lines[-1] = joined
        else:
            lines.append(fitted(word, width, size))
    return lines
