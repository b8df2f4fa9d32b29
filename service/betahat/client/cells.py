"""Values as JSON, with the type and every digit that they have."""

import datetime
import math
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import orjson

_DAY = datetime.timedelta(days=1)
_LEAVES = (str, int, float, type(None))


def as_json(document: Any) -> bytes:
    """NaN is a gap. An infinity is refused, since it would be written as one too."""
    try:
        content = orjson.dumps(document, default=plain, option=orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise error.__cause__ or ValueError(f"the data cannot be sent as JSON: {error}") from None
    if b"null" in content and (path := _first_infinity(document)) is not None:
        raise ValueError(f"{path.strip()} is infinite; send a finite number, or None for a gap")
    return content


def as_text(value: Any) -> str:
    """For a query or a form."""
    while not isinstance(value, _LEAVES):
        value = plain(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def plain(value: Any) -> Any:
    """One step nearer to what JSON has. A duration is a number of days, as it is in a file."""
    name, kind = type(value).__name__, getattr(getattr(value, "dtype", None), "kind", None)
    if name in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if hasattr(value, "toarray"):
        raise TypeError("a sparse matrix cannot be sent; use its toarray()")
    if hasattr(value, "iloc") and value.ndim == 2:
        return list(zip(*(value.iloc[:, index].tolist() for index in range(value.shape[1])), strict=True))
    if kind in ("M", "m") and not hasattr(value, "iloc"):  # NumPy's `tolist` would give a count of nanoseconds.
        return list(value) if value.ndim else _moment(value[()])
    if hasattr(value, "tolist") and name != "longdouble":
        return value.tolist()
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value / _DAY
    if isinstance(value, Real | Decimal):
        return float(value)
    if isinstance(value, bytes):
        return value.decode()
    if name in ("Interval", "Period", "UUID"):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, Set) and iter(value) is not value:
        return list(value)
    raise TypeError(f"a {name} cannot be sent; use numbers, text, booleans, dates and None, in lists or arrays")


def _moment(value: Any) -> str | float | None:
    import numpy as np

    if np.isnat(value):
        return None
    return str(value) if value.dtype.kind == "M" else float(value / np.timedelta64(1, "D"))


def _first_infinity(value: Any) -> str | None:
    """Where it is, such as ` rows[3] age`."""
    if isinstance(value, _LEAVES):
        return "" if isinstance(value, float) and math.isinf(value) else None
    if not isinstance(value, dict | list | tuple):
        try:
            return _first_infinity(plain(value))
        except TypeError:  # One of the kinds that orjson writes by itself.
            return None
    if not isinstance(value, dict) and set(map(type, value)).issubset(_LEAVES):
        return next((f"[{value.index(end)}]" for end in (math.inf, -math.inf) if end in value), None)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if (path := _first_infinity(item)) is not None:
            return f" {key}{path}" if isinstance(value, dict) else f"[{key}]{path}"
    return None
