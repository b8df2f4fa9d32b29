"""The names of a table's columns, and the quick way from Python's numbers to a matrix."""

import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, starmap
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.errors import DataError, counted, listed, quote
from betahat_models.tables.in_memory import NUMBER_TYPES

Gather: TypeAlias = Callable[[Sequence[int]], Floats | None]

_FOLD = 256
"""A flat list is cut into rows this long, since only the first row has every cell's type looked at."""


@dataclass(frozen=True)
class PackedRows:
    """Rows of numbers from a parser that has made floats of them. `exact` gives their lists, in which 1 is not 1.0."""

    matrix: Floats
    exact: Callable[[], list[list[Any]]]


def unique_names(keys: Sequence[Any]) -> tuple[str, ...]:
    names = tuple(map(str, keys))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError("duplicate_column", f"more than one column is named {listed(repeated)}; rename one")
    return names


def default_names(count: int) -> tuple[str, ...]:
    return _few_default_names(count) if count <= 1000 else _few_default_names.__wrapped__(count)


@lru_cache(maxsize=32)
def _few_default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(count))


def names_for(width: int | None, names: Any) -> tuple[str, ...]:
    """The names of `width` columns. No rows have no width, and fit any names."""
    if names is None:
        return default_names(width or 0)
    if isinstance(names, np.ndarray):
        names = names.tolist()
    if isinstance(names, str | bytes | Mapping) or not isinstance(names, Collection):
        raise DataError("shape_mismatch", f"feature_names must be a list of names, not {kind_of(names)}")
    if width is not None and len(names) != width:
        detail = f"feature_names has {counted(len(names), 'name')}, but a row has {counted(width, 'value')}"
        raise DataError("shape_mismatch", detail)
    return unique_names([name.decode(errors="replace") if isinstance(name, bytes) else name for name in names])


def kind_of(value: Any) -> str:
    """Say what a value is, for an error about one of the wrong kind."""
    if value is None:
        return "null"
    if isinstance(value, str | int | float):
        return f"the value {quote(value)}" if not isinstance(value, int) or abs(value) < 1e60 else "a number"
    return "a record" if isinstance(value, Mapping) else f"a {type(value).__name__}"


def plain_floats(cells: Sequence[Any]) -> Floats | None:
    """A flat list as floats, if it holds only numbers and nulls."""
    whole = len(cells) - len(cells) % _FOLD
    parts = [[cells[start : start + _FOLD] for start in range(0, whole, _FOLD)], [cells[whole:]]]
    matrices = [float_matrix(rows) for rows in parts if rows]
    return None if any(matrix is None for matrix in matrices) else np.concatenate(matrices, axis=None)  # type: ignore[arg-type]


def float_matrix(rows: Sequence[Sequence[Any]]) -> Floats | None:
    """Convert rows of one length to floats, if they hold only numbers and nulls."""
    if not NUMBER_TYPES.issuperset(map(type, rows[0])):
        return None
    shape = (len(rows), len(rows[0]))
    pack = struct.Struct(f"{shape[1]}d").pack
    try:
        # Five times as fast as NumPy's conversion after a look at every type. It refuses text and null.
        matrix: Floats = np.ndarray(shape, np.float64, b"".join(starmap(pack, rows)))
    except (struct.error, OverflowError):
        if NUMBER_TYPES.issuperset(map(type, chain.from_iterable(rows))):
            with suppress(OverflowError):
                return np.fromiter(chain.from_iterable(rows), np.float64, shape[0] * shape[1]).reshape(shape)
        return None
    return None if len(rows) > 1 and _has_truths(rows, matrix) else matrix


def _has_truths(rows: Sequence[Sequence[Any]], matrix: Floats) -> bool:
    """Whether some 0 or 1 was false or true."""
    suspects = (matrix == 0) | (matrix == 1)
    indices = suspects.ravel().nonzero()[0]
    if len(indices) < len(rows):
        cells: Iterable[Any] = [rows[index // matrix.shape[1]][index % matrix.shape[1]] for index in indices.tolist()]
    else:
        cells = chain.from_iterable(map(itemgetter(0, *np.flatnonzero(suspects.any(axis=0)).tolist()), rows))
    return not NUMBER_TYPES.issuperset(map(type, cells))
