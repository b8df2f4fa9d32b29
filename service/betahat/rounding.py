"""Numbers as people read them, in the console, the plots, the report and the terminal. Answers keep every digit."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from betahat_models.core.documents import ratio_digits

ABSENT, MINUS = "–", "−"
_MOST_DIGITS = 15


def moment(text: str) -> str:
    """Write a time in UTC to the minute: `5 Mar 2024, 14:30 UTC`."""
    when = datetime.fromisoformat(text)
    return f"{when.day} {when:%b %Y, %H:%M} UTC"


def figure(value: float | None, digits: int = 3, signed: bool = False) -> str:
    """Write a number with that many digits, but for whole thousands, and a true minus sign."""
    if value is None:
        return ABSENT
    text = f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e10 else f"{value:z,.{digits}g}"
    text = text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", MINUS)
    return "+" * (signed and value > 0) + text


def datum(value: float, digits: int = 3) -> str:
    """Write a value from a user's column. It may be a year, so four digits are not grouped."""
    return figure(value, digits).replace(",", "") if abs(value) < 1e4 else figure(value, digits)


def typeable(text: str) -> str:
    """Rewrite rounded numbers in the signs that a keyboard has."""
    return text.replace(MINUS, "-").replace(ABSENT, "-")


def digits_apart(ends: Sequence[float | None], least: int = 3) -> int:
    """Count the digits that show two of the distance between these, however far from 0 they are."""
    known = [end for end in ends if end is not None]
    if not known or not 0 < (width := max(known) - min(known)) < math.inf:
        return least
    needed = math.floor(math.log10(max(map(abs, known)))) - math.floor(math.log10(width)) + 2
    return min(max(least, needed), _MOST_DIGITS)


def extent(ends: Sequence[float], digits: int = 3) -> str:
    """Write the range of a user's column."""
    return " to ".join(datum(end, digits_apart(ends, digits)) for end in ends)


def interval(ends: Sequence[float | None] | None, digits: int = 3) -> str:
    return ABSENT if ends is None else " to ".join(figure(end, digits_apart(ends, digits)) for end in ends)


def ratio(value: float | None, digits: int = 4) -> str:
    """Write an odds, rate or hazard ratio, with more digits where it is near 1."""
    return figure(value, ratio_digits(value, digits))


def ratio_interval(ends: Sequence[float] | None) -> str:
    return interval(ends, min(ratio_digits(end, 3) for end in ends or [0]))


def span(ends: Sequence[float] | None, shown: Callable[[float], str]) -> str:
    return ABSENT if ends is None else " to ".join(map(shown, ends))


def decimals(value: float | None, places: int = 3) -> str:
    """Write a figure from 0 to 1 with that many decimals."""
    return figure(value) if value is None or abs(value) >= 10 else f"{value:z.{places}f}".replace("-", MINUS)


def percent(share: float | None, digits: int = 3) -> str:
    """Write a percentage, with more digits where rounding would make a certainty."""
    if share is None:
        return ABSENT
    if (text := figure(100 * share, digits)) == "100" and share < 1:
        text = figure(100 * share, digits_apart([100 * share, 100.0]) - 1)
    return f"{text}%"


def rate(share: float | None) -> str:
    """Write a percentage for a table, where decimals should line up. A rare event keeps two digits."""
    if share is None:
        return ABSENT
    if 0 < share < 0.01:
        return "<0.0001%" if share < 1e-6 else percent(share, 2)
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def p_value(value: float | None) -> str:
    return "< 0.0001" if value is not None and value < 1e-4 else figure(value)


def ece_places(calibration: Mapping[str, Any]) -> int:
    return 1 if calibration["ece_interval"][1] >= 0.01 else 2


def ece_words(calibration: Mapping[str, Any]) -> list[str]:
    """Write the ECE and the ends of its interval, which are rounded outwards, as the verdict has them."""
    (lower, upper), places = calibration["ece_interval"], ece_places(calibration)
    scale = 100 * 10**places
    values = calibration["ece"], math.floor(lower * scale) / scale, math.ceil(upper * scale) / scale
    return [f"{value:.{places}%}" for value in values]
