"""The shapes in which Python and JSON hold a table, each taken apart into columns."""

import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import chain, starmap
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.errors import DataError, Notice, counted, listed, quote
from betahat_models.tables.cells import fold
from betahat_models.tables.column import Column
from betahat_models.tables.in_memory import NUMBER_TYPES, as_floats, column_of
from betahat_models.tables.notation import Notation
from betahat_models.tables.reading import cell_error

Line: TypeAlias = Callable[[int], int] | None
Gather: TypeAlias = Callable[[Sequence[int]], Floats | None]

_FOLD = 256
_ONE_DIMENSION = "a list of rows is needed, not a flat list: [[1], [2]] is two rows, and [[1, 2]] is one"


class Parts(NamedTuple):
    names: tuple[str, ...]
    row_count: int
    column: Callable[[int], Column]
    matrix: Floats | None = None
    named: bool = True
    notices: tuple[Notice, ...] = ()
    gather: Gather | None = None


@dataclass(frozen=True)
class PackedRows:
    """Rows of numbers from a parser that has made floats of them. `exact` gives their lists, in which 1 is not 1.0."""

    matrix: Floats
    exact: Callable[[], list[list[Any]]]


def take_apart(data: Any, names: Sequence[str] | None, notation: Notation, line: Line) -> Parts:
    if isinstance(data, (list, tuple)):
        if data and type(data[0]) is not list and isinstance(data[0], (dict, Mapping)):
            return _records(data, notation, line)
        return _rows(data, names, notation, line)
    if isinstance(data, PackedRows):
        return _packed(data, names, notation)
    if isinstance(data, Mapping):
        return _columns(list(data), list(data.values()), notation)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _frame(data, notation)
    if hasattr(data, "columns"):  # a table of Arrow's or Polars'
        keys = list(getattr(data, "column_names", data.columns))
        return _columns(keys, [data[key] for key in keys], notation)
    if hasattr(data, "__array__"):
        return _array(data if isinstance(data, np.ma.MaskedArray) else np.asarray(data), names, notation)
    raise DataError("shape_mismatch", f"the rows must be a list of records or of lists, not {_kind(data)}")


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


def _names_for(width: int | None, names: Any) -> tuple[str, ...]:
    """The names of `width` columns. No rows have no width, and fit any names."""
    if names is None:
        return default_names(width or 0)
    if isinstance(names, np.ndarray):
        names = names.tolist()
    if isinstance(names, str | bytes | Mapping) or not isinstance(names, Collection):
        raise DataError("shape_mismatch", f"feature_names must be a list of names, not {_kind(names)}")
    if width is not None and len(names) != width:
        detail = f"feature_names has {counted(len(names), 'name')}, but a row has {counted(width, 'value')}"
        raise DataError("shape_mismatch", detail)
    return unique_names([name.decode(errors="replace") if isinstance(name, bytes) else name for name in names])


def _kind(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, str | int | float):
        return f"the value {quote(value)}" if not isinstance(value, int) or abs(value) < 1e60 else "a number"
    return "a record" if isinstance(value, Mapping) else f"a {type(value).__name__}"


def plain_floats(cells: Sequence[Any]) -> Floats | None:
    """A flat list as floats, if it holds only numbers and nulls."""
    whole = len(cells) - len(cells) % _FOLD
    parts = [[cells[start : start + _FOLD] for start in range(0, whole, _FOLD)], [cells[whole:]]]
    matrices = [_matrix(rows) for rows in parts if rows]
    return None if any(matrix is None for matrix in matrices) else np.concatenate(matrices, axis=None)  # type: ignore[arg-type]


def _matrix(rows: Sequence[Sequence[Any]]) -> Floats | None:
    """Convert rows of one length to floats, if they hold only numbers and nulls."""
    if not NUMBER_TYPES.issuperset(map(type, rows[0])):
        return None
    shape = (len(rows), len(rows[0]))
    try:
        # Five times as fast as NumPy's conversion after a look at every type. It refuses text and null.
        matrix: Floats = np.ndarray(shape, np.float64, b"".join(starmap(_packer(shape[1]), rows)))
    except (struct.error, OverflowError):
        return _matrix_with_nulls(rows, shape)
    return None if len(rows) > 1 and _has_truths(rows, matrix) else matrix


@lru_cache(maxsize=32)
def _packer(width: int) -> Callable[..., bytes]:
    return struct.Struct(f"{width}d").pack


def _has_truths(rows: Sequence[Sequence[Any]], matrix: Floats) -> bool:
    """Whether some 0 or 1 was false or true."""
    suspects = (matrix == 0) | (matrix == 1)
    indices = suspects.ravel().nonzero()[0]
    if len(indices) < len(rows):
        cells: Iterable[Any] = [rows[index // matrix.shape[1]][index % matrix.shape[1]] for index in indices.tolist()]
    else:
        cells = chain.from_iterable(map(itemgetter(0, *np.flatnonzero(suspects.any(axis=0)).tolist()), rows))
    return not NUMBER_TYPES.issuperset(map(type, cells))


def _matrix_with_nulls(rows: Sequence[Sequence[Any]], shape: tuple[int, int]) -> Floats | None:
    if not NUMBER_TYPES.issuperset(map(type, chain.from_iterable(rows))):
        return None
    try:
        return np.fromiter(chain.from_iterable(rows), np.float64, shape[0] * shape[1]).reshape(shape)
    except OverflowError:
        return None


def _gather(rows: Sequence[Sequence[Any]], positions: Sequence[int]) -> Floats | None:
    picked = map(itemgetter(*positions), rows)
    return _matrix(list(picked if len(positions) > 1 else zip(picked)))


def _rows(rows: Sequence[Any], names: Sequence[str] | None, notation: Notation, line: Line) -> Parts:
    if not {list, tuple}.issuperset(map(type, rows)):
        rows = [np.asarray(row).tolist() if hasattr(row, "__array__") else row for row in rows]
        if wrong := [index for index, row in enumerate(rows) if not isinstance(row, list | tuple)]:
            if len(wrong) == len(rows):
                raise DataError("shape_mismatch", _ONE_DIMENSION)
            raise cell_error(
                "shape_mismatch", None, wrong, lambda row: f"a list is needed, not {_kind(rows[row])}", line
            )
    if len(rows) > 1 and len(set(map(len, rows))) > 1:
        width = Counter(map(len, rows)).most_common(1)[0][0]
        wrong = [index for index, row in enumerate(rows) if len(row) != width]
        raise cell_error(
            "shape_mismatch",
            None,
            wrong,
            lambda row: f"it has {counted(len(rows[row]), 'value')}, but other rows have {width:,}",
            line,
        )
    keys = _names_for(len(rows[0]) if rows else None, names)
    return Parts(
        keys,
        len(rows),
        lambda index: column_of(keys[index], [row[index] for row in rows], notation),
        _matrix(rows) if rows else np.empty((0, len(keys))),
        names is not None,
        (),
        partial(_gather, rows),
    )


def _packed(rows: PackedRows, names: Sequence[str] | None, notation: Notation) -> Parts:
    keys, exact = _names_for(rows.matrix.shape[1], names), cache(rows.exact)
    return Parts(
        keys,
        len(rows.matrix),
        lambda index: column_of(keys[index], [row[index] for row in exact()], notation),
        rows.matrix,
        names is not None,
    )


def _records(records: Sequence[Any], notation: Notation, line: Line) -> Parts:
    keys = tuple(records[0])
    rows = [tuple(records[0].values())] if len(records) == 1 else _in_order(records, keys)
    if rows is None:
        return _uneven_records(records, notation, line)
    try:
        "".join(keys)  # The quickest test that all are text.
        names = keys
    except TypeError:
        names = unique_names(keys)
    return Parts(
        names,
        len(rows),
        lambda index: column_of(names[index], [row[index] for row in rows], notation),
        _matrix(rows),
        True,
        (),
        partial(_gather, rows),
    )


def _in_order(records: Sequence[Any], keys: tuple[Any, ...]) -> list[tuple[Any, ...]] | None:
    """The values of each record in the order of `keys`, if all have just those keys."""
    if not keys or set(map(type, records)) != {dict} or set(map(len, records)) != {len(keys)}:
        return None
    try:
        values = map(itemgetter(*keys), records)
        return list(values if len(keys) > 1 else zip(values))
    except KeyError:
        return None


def _uneven_records(records: Sequence[Any], notation: Notation, line: Line) -> Parts:
    if wrong := [index for index, record in enumerate(records) if not isinstance(record, dict | Mapping)]:
        raise cell_error(
            "shape_mismatch", None, wrong, lambda row: f"a record is needed, not {_kind(records[row])}", line
        )
    spellings = _spellings(records)
    names = unique_names([keys[0] for keys in spellings])
    notices = tuple(
        Notice("keys_merged", f"the keys {listed(keys)} were read as one column", name)
        for name, keys in zip(names, spellings, strict=True)
        if len(keys) > 1
    )

    def column(index: int) -> Column:
        keys, variants = spellings[index], set(spellings[index])
        if len(keys) == 1:
            used_keys = [keys[0]] * len(records)
        else:
            used_keys = [next(filter(variants.__contains__, record), keys[0]) for record in records]
        pairs = list(zip(records, used_keys, strict=True))
        made = column_of(names[index], [record.get(key) for record, key in pairs], notation)
        made.absent = np.flatnonzero([key not in record for record, key in pairs])
        return made

    return Parts(names, len(records), column, notices=notices)


def _spellings(records: Sequence[Mapping[Any, Any]]) -> list[list[Any]]:
    """The keys of each column. Keys that differ in case or spaces are one, unless a record has both."""
    folded = {key: fold(str(key)) for key in dict.fromkeys(chain.from_iterable(records))}
    apart: set[str] = set()
    if len(set(folded.values())) < len(folded):
        for keys in set(map(tuple, records)):
            apart.update(name for name, count in Counter(map(folded.__getitem__, keys)).items() if count > 1)
    columns: dict[Any, list[Any]] = {}
    for key, name in folded.items():
        columns.setdefault((key,) if name in apart else name, []).append(key)
    return list(columns.values())


def _columns(keys: Sequence[Any], columns: Sequence[Any], notation: Notation) -> Parts:
    names = unique_names(keys)
    for name, values in zip(names, columns, strict=True):
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Sized) or _is_scalar(values):
            detail = f"column {quote(name)} must be a list, not {_kind(values)}; put a single record in a list"
            raise DataError("shape_mismatch", detail)
        if len(values) != len(columns[0]):
            raise DataError(
                "shape_mismatch",
                f"column {quote(name)} has {counted(len(values), 'value')}, "
                f"but {quote(names[0])} has {len(columns[0]):,}",
            )
    row_count = len(columns[0]) if columns else 0
    return Parts(names, row_count, lambda index: column_of(names[index], columns[index], notation))


def _is_scalar(values: Any) -> bool:
    return getattr(values, "ndim", 1) == 0


def _frame(frame: Any, notation: Notation) -> Parts:
    names = unique_names(list(frame.columns))
    numeric = [isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in frame.dtypes]

    def column(index: int) -> Column:
        return column_of(names[index], frame.iloc[:, index], notation)

    def gather(positions: Sequence[int]) -> Floats | None:
        """Take some columns as a matrix, with no copy where pandas has them in one array."""
        if not (isinstance(positions, range) and all(numeric[positions.start : positions.stop])):
            return None
        return np.asarray(frame.iloc[:, positions.start : positions.stop].to_numpy(dtype=np.float64))

    return Parts(names, len(frame), column, gather(range(len(names))) if all(numeric) else None, gather=gather)


def _array(array: Any, names: Sequence[str] | None, notation: Notation) -> Parts:
    if array.dtype.names and array.ndim == 1:
        return _columns(array.dtype.names, [array[name] for name in array.dtype.names], notation)
    if array.ndim == 1 and (array.dtype == object or not len(array)):
        return take_apart(array.tolist(), names, notation, None)
    if array.ndim != 2:
        hint = "; reshape(-1, 1) makes it one column" if array.ndim == 1 else ""
        raise DataError("shape_mismatch", f"an array of rows has two dimensions, not {array.ndim}{hint}")
    keys = _names_for(array.shape[1], names)
    numeric = array.dtype.kind in "fiu" and not isinstance(array, np.ma.MaskedArray)
    return Parts(
        keys,
        len(array),
        lambda index: column_of(keys[index], array[:, index], notation),
        as_floats(array) if numeric else None,
        names is not None,
    )
