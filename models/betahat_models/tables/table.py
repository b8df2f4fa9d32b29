"""Named columns of equal length, which is all that any reader returns, from the shapes that Python and JSON have."""

import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain, starmap
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import DataError, Notice, counted, listed, quote
from betahat_models.core.lazy import lazy
from betahat_models.tables.cells import Line, Notation, cell_error, fold
from betahat_models.tables.column import NUMBER_TYPES, Column, as_floats, column_of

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


def _loosely(name: str) -> str:
    """Fold a name, and its line breaks and double spaces, which a file's header loses and a record keeps."""
    return " ".join(fold(name).split())


@dataclass(eq=False)
class Table:
    """Named columns. It is never changed, but freezing it would add a fifth to the cost of reading one record."""

    names: tuple[str, ...]
    row_count: int
    column: Callable[[int], Column]
    """Columns are made once, on demand, so that one which is passed over costs nothing and cannot fail."""
    matrix: Floats | None = None
    """The whole table as float64 (n, columns), where it came as numbers only. NaN is a gap.

    It may be the caller's own array, or read-only: never write to it.
    """
    named: bool = True
    """False where the source had no names: they are then x0, x1, ... and columns match by position."""
    line: Line = None
    notices: tuple[Notice, ...] = ()
    gather: Gather | None = None
    """A source's quick way to do `floats`, where there is no `matrix`."""

    def __post_init__(self) -> None:
        make, line = self.column, self.line  # To hold the table itself would be a cycle, and keep its rows in memory.
        made: dict[int, Column] = {}

        def column(index: int) -> Column:
            if index not in made:
                made[index] = make(index)
                made[index].line = line or made[index].line
            return made[index]

        self.column = column

    def floats(self, positions: Sequence[int]) -> Floats | None:
        """Some columns as one matrix, if they came as numbers only and can be had at once. Never write to it."""
        if self.matrix is None:
            return None if self.gather is None else self.gather(positions)
        if isinstance(positions, range):
            whole = len(positions) == len(self.names)
            return self.matrix if whole else self.matrix[:, positions.start : positions.stop]
        return self.matrix.take(positions, axis=1)

    @lazy
    def _exact(self) -> dict[str, int]:
        """The position of each name, but for those that several columns share, as they may in a file to predict."""
        exact = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(exact) == len(self.names):
            return exact
        return {name: exact[name] for name, count in Counter(self.names).items() if count == 1}

    @lazy
    def _folded(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            positions.setdefault(_loosely(name), []).append(index)
        return positions

    def find(self, name: str) -> int | None:
        """The position of a column. An exact match wins over one that differs in case or spaces."""
        if (index := self._exact.get(name)) is not None:
            return index
        if len(matches := self._folded.get(_loosely(name), [])) > 1:
            matches = [index for index in matches if fold(self.names[index]) == fold(name)] or matches
        if len(matches) > 1:
            rivals = listed(self.names[index] for index in matches)
            raise DataError("duplicate_column", f"more than one column could be {quote(name)}: {rivals}")
        return matches[0] if matches else None

    def take(self, rows: Integers) -> "Table":
        return Table(self.names, len(rows), lambda index: self.column(index).take(rows), named=self.named)

    def error(self, code: str, column: str | None, rows: Any, message: Callable[[int], str] | str) -> DataError:
        """The error for the wrong cells in `rows`, whose detail describes the first."""
        return cell_error(code, column, rows, message, self.line)

    @staticmethod
    def of(data: Any, names: Any = None, notation: Notation | None = None, line: Line = None) -> "Table":
        """Make a table of records, a list of rows, an array, a mapping of columns or a DataFrame.

        `names` is for rows and arrays. The other forms have names of their own.
        """
        if isinstance(data, (list, tuple)):
            if data and type(data[0]) is not list and isinstance(data[0], (dict, Mapping)):
                return _of_records(data, notation, line)
            rows = _even_rows(data, line)
            return _of_rows(rows, names_for(len(rows[0]) if rows else None, names), names is not None, notation, line)
        if isinstance(data, Table):
            return data
        if isinstance(data, PackedRows):
            exact = cache(data.exact)
            return _of_matrix(data.matrix, lambda index: [row[index] for row in exact()], names, notation)
        if isinstance(data, Mapping):
            return _of_columns(list(data), list(data.values()), notation)
        if hasattr(data, "iloc") and hasattr(data, "columns"):
            return _of_frame(data, notation)
        if hasattr(data, "columns"):  # a table of Arrow's or Polars'
            keys = list(getattr(data, "column_names", data.columns))
            return _of_columns(keys, [data[key] for key in keys], notation)
        if hasattr(data, "__array__"):
            return _of_array(data if isinstance(data, np.ma.MaskedArray) else np.asarray(data), names, notation)
        raise DataError("shape_mismatch", f"the rows must be a list of records or of lists, not {kind_of(data)}")


def _even_rows(rows: Sequence[Any], line: Line) -> Sequence[Any]:
    """Give the rows as lists or tuples of one length, or refuse those that are not."""
    if not {list, tuple}.issuperset(map(type, rows)):
        rows = [np.asarray(row).tolist() if hasattr(row, "__array__") else row for row in rows]
        if not any(isinstance(row, list | tuple) for row in rows):
            detail = "a list of rows is needed, not a flat list: [[1], [2]] is two rows, and [[1, 2]] is one"
            raise DataError("shape_mismatch", detail)
        _check_kinds(rows, list | tuple, "a list", line)
    if len(rows) > 1 and len(set(map(len, rows))) > 1:
        width = Counter(map(len, rows)).most_common(1)[0][0]
        wrong = [index for index, row in enumerate(rows) if len(row) != width]

        def fault(row: int) -> str:
            return f"it has {counted(len(rows[row]), 'value')}, but other rows have {width:,}"

        raise cell_error("shape_mismatch", None, wrong, fault, line)
    return rows


def _check_kinds(rows: Sequence[Any], kind: Any, noun: str, line: Line) -> None:
    if wrong := [index for index, row in enumerate(rows) if not isinstance(row, kind)]:
        raise cell_error("shape_mismatch", None, wrong, lambda row: f"{noun} is needed, not {kind_of(rows[row])}", line)


def _of_rows(rows: Sequence[Any], names: tuple[str, ...], named: bool, notation: Notation | None, line: Line) -> Table:
    def column(index: int) -> Column:
        return column_of(names[index], [row[index] for row in rows], notation)

    matrix = float_matrix(rows) if rows else np.empty((0, len(names)))
    return Table(names, len(rows), column, matrix, named, line, (), lambda wanted: float_matrix(_picked(rows, wanted)))


def _picked(rows: Sequence[Any], keys: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Take the values with these keys or indices from each row."""
    values = map(itemgetter(*keys), rows)
    return list(values if len(keys) > 1 else zip(values))


def _of_records(records: Sequence[Any], notation: Notation | None, line: Line) -> Table:
    """Read records as rows if they all have the same keys, and those are text."""
    keys = tuple(records[0])
    rows = None
    try:
        "".join(keys)  # The quickest test that all are text.
        if len(records) == 1:
            rows = [tuple(records[0].values())]
        elif keys and set(map(type, records)) == {dict} and set(map(len, records)) == {len(keys)}:
            rows = _picked(records, keys)
    except (TypeError, KeyError):
        pass
    return _of_rows(rows, keys, True, notation, line) if rows else _of_uneven_records(records, notation, line)


def _of_uneven_records(records: Sequence[Any], notation: Notation | None, line: Line) -> Table:
    _check_kinds(records, dict | Mapping, "a record", line)
    spellings = _spellings(records)
    names = unique_names([keys[0] for keys in spellings])
    notices = tuple(
        Notice("keys_merged", f"the keys {listed(keys)} were read as one column", name)
        for name, keys in zip(names, spellings, strict=True)
        if len(keys) > 1
    )

    def column(index: int) -> Column:
        keys = spellings[index]
        variants = set(keys)
        if len(keys) == 1:
            used_keys = [keys[0]] * len(records)
        else:
            used_keys = [next(filter(variants.__contains__, record), keys[0]) for record in records]
        pairs = list(zip(records, used_keys, strict=True))
        made = column_of(names[index], [record.get(key) for record, key in pairs], notation)
        made.absent = np.flatnonzero([key not in record for record, key in pairs])
        return made

    return Table(names, len(records), column, line=line, notices=notices)


def _spellings(records: Sequence[Mapping[Any, Any]]) -> list[list[Any]]:
    """List the keys of each column. Keys that differ in case or spaces are one, unless a record has both."""
    folded = {key: fold(str(key)) for key in dict.fromkeys(chain.from_iterable(records))}
    apart: set[str] = set()
    if len(set(folded.values())) < len(folded):
        for keys in set(map(tuple, records)):
            apart.update(name for name, count in Counter(map(folded.__getitem__, keys)).items() if count > 1)
    columns: dict[Any, list[Any]] = {}
    for key, name in folded.items():
        columns.setdefault((key,) if name in apart else name, []).append(key)
    return list(columns.values())


def _of_columns(keys: Sequence[Any], columns: Sequence[Any], notation: Notation | None) -> Table:
    names = unique_names(keys)
    for name, values in zip(names, columns, strict=True):
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Sized) or not getattr(values, "ndim", 1):
            detail = f"column {quote(name)} must be a list, not {kind_of(values)}; put a single record in a list"
            raise DataError("shape_mismatch", detail)
        if len(values) != len(columns[0]):
            lengths = f"has {counted(len(values), 'value')}, but {quote(names[0])} has {len(columns[0]):,}"
            raise DataError("shape_mismatch", f"column {quote(name)} {lengths}")
    row_count = len(columns[0]) if columns else 0
    return Table(names, row_count, lambda index: column_of(names[index], columns[index], notation))


def _of_frame(frame: Any, notation: Notation | None) -> Table:
    names = unique_names(list(frame.columns))
    numeric = [isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in frame.dtypes]

    def column(index: int) -> Column:
        return column_of(names[index], frame.iloc[:, index], notation)

    def gather(positions: Sequence[int]) -> Floats | None:
        """Take some columns as a matrix, with no copy where pandas has them in one array."""
        if not (isinstance(positions, range) and all(numeric[positions.start : positions.stop])):
            return None
        return np.asarray(frame.iloc[:, positions.start : positions.stop].to_numpy(dtype=np.float64))

    return Table(names, len(frame), column, gather(range(len(names))), gather=gather)


def _of_array(array: Any, names: Any, notation: Notation | None) -> Table:
    if array.dtype.names and array.ndim == 1:
        return _of_columns(array.dtype.names, [array[name] for name in array.dtype.names], notation)
    if array.ndim == 1 and (array.dtype == object or not len(array)):
        return Table.of(array.tolist(), names, notation)
    if array.ndim != 2:
        hint = "; reshape(-1, 1) makes it one column" if array.ndim == 1 else ""
        raise DataError("shape_mismatch", f"an array of rows has two dimensions, not {array.ndim}{hint}")
    return _of_matrix(array, lambda index: array[:, index], names, notation)


def _of_matrix(array: Any, cells: Callable[[int], Any], names: Any, notation: Notation | None) -> Table:
    keys = names_for(array.shape[1], names)
    matrix = as_floats(array) if array.dtype.kind in "fiu" and not isinstance(array, np.ma.MaskedArray) else None
    named = names is not None
    return Table(keys, len(array), lambda index: column_of(keys[index], cells(index), notation), matrix, named)
