"""Numbers and times, rounded for reading. The API's answers keep every digit."""

import math
from datetime import datetime

ABSENT = "–"


def figure(value: float | None, digits: int = 3, signed: bool = False) -> str:
    if value is None:
        return ABSENT
    if value == 0:
        return "0"
    sign, size = "−" if value < 0 else "+" * signed, abs(value)
    if not 1e-4 <= size < 1e12:
        return f"{sign}{size:.{digits - 1}e}"
    places = 0 if float(size).is_integer() else max(0, digits - 1 - math.floor(math.log10(size)))
    return f"{sign}{size:,.{places}f}"


def percent(share: float | None) -> str:
    """Rounding never makes a certainty."""
    if share is None:
        return ABSENT
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def percent_interval(ends: list[float]) -> str:
    """Rounded outwards, as in a verdict."""
    return f"{math.floor(ends[0] * 1000) / 10:.1f}% to {math.ceil(ends[1] * 1000) / 10:.1f}%"


def p_value(value: float | None) -> str:
    return ABSENT if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def size(count: float) -> str:
    unit = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**unit:,.{int(unit > 0)}f}".removesuffix(".0") + " " + ("bytes", "KiB", "MiB", "GiB")[unit]


def moment(text: str) -> str:
    when = datetime.fromisoformat(text)
    return f"{when.day} {when:%b %Y, %H:%M} UTC"
