"""Rows and options as the parts of a request, with the type and every digit that they have.

Typed tables go in a binary format where the options allow it, and all else as JSON.
"""

import datetime
import io
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import IO, Any, TypeAlias
from urllib.parse import urlencode

import orjson

Data: TypeAlias = Any
"""A DataFrame, an Arrow table, an array, records, rows, a mapping of columns, a path, bytes or an open file."""
Parts: TypeAlias = dict[str, Any]
"""Arguments for httpx's `build_request`."""

_SHAPES = ("binned", "logged", "increasing", "decreasing")
_NAME_LISTS = (
    *_SHAPES,
    "features",
    "exclude",
    "categorical",
    "numeric",
    "feature_names",
    "splines",
    "text",
    "free_text",
)
_TEXT_LISTS = (*_NAME_LISTS, "reference_levels", "missing_values", "interactions", "bin_edges")
LISTABLE_ROLES = ("weights", "groups", "time", "by", "event", "trials")
"""Options that name a column, or list a value for each row. The client imports no options, so a test keeps it true."""
_FOR_EACH_ROW = ("y", *LISTABLE_ROLES)
_ROLES = ("target", "offset", "exposure", *LISTABLE_ROLES, "exclude", "numeric", "categorical", "free_text")
_NAMING = (*_ROLES, *_NAME_LISTS, "id_column", "time_column")
_LONGEST_QUERY = 4000
"""Proxies refuse a request line of 8 KiB."""

_DAY = datetime.timedelta(days=1)
_LEAVES = (str, int, float, type(None))


def query_of(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Write options as a query, in which a list is repeated and None is left out."""
    return [(name, as_text(item)) for name, value in options.items() if value is not None for item in _items(value)]


@contextmanager
def request_parts(data: Data, options: Mapping[str, Any]) -> Iterator[Parts]:
    """Pack rows and options. `options` has `y`, and may have the rows under the names that the routes give them."""
    options = {name: value for name, value in options.items() if value is not None}
    for name in ("rows", "X"):
        if data is None:
            data = options.pop(name, None)
    if _is_list(marks := options.get("missing_values")):
        options["missing_values"] = list(map(as_text, _items(marks))) or ""  # A query has no other empty list.
    if _is_list(pairs := options.get("interactions")):
        options["interactions"] = list(map(_pair_as_text, _items(pairs)))
    if "bin_edges" in options:
        options["bin_edges"] = _as_items(options["bin_edges"])
    if isinstance(y := options.get("y"), str):
        raise ValueError(f"y holds the true values themselves; to name their column, write target={y!r}")
    if _is_file(data):
        if lists := [name for name in _FOR_EACH_ROW if _is_list(options.get(name))]:
            way_out = "target" if lists[0] == "y" else lists[0]
            raise ValueError(f"{lists[0]} cannot be a list beside a file; let {way_out} name one of its columns")
        with _opened(data) as file:
            yield _with_file(file, options)
        return
    if not hasattr(data, "iloc") and hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        data = pa.table(data)
    if hasattr(data, "iloc") and data.ndim == 2:
        options = _with_names_as_text(data, options)
    beside = {name: value for name, value in options.items() if name != "y"}
    if all(map(_survives_as_text, beside.items())) and (packed := _packed(data, options.get("y"))) is not None:
        yield _with_file(packed, beside)
    else:
        yield {"content": as_json(_rows_of(data) | options), "headers": {"content-type": "application/json"}}


@contextmanager
def equation_parts(equation: Data, options: Mapping[str, Any]) -> Iterator[Parts]:
    """Pack an equation with more of its short form."""
    options = {name: value for name, value in options.items() if value is not None}
    if _is_file(equation):
        with _opened(equation) as file:
            yield _with_file(file, {name: _as_items(value) for name, value in options.items()})
        return
    if hasattr(equation, "iloc"):  # statsmodels has the terms in the index.
        table = equation if equation.ndim == 2 else equation.to_frame("estimate")
        equation = table.reset_index(drop=table.index.dtype.kind == "i").to_dict("records")
    document = equation if isinstance(equation, Mapping) else {"coefficients": equation}
    yield {"content": as_json({**document, **options}), "headers": {"content-type": "application/json"}}


def _is_file(data: Data) -> bool:
    return isinstance(data, str | os.PathLike | bytes | bytearray) or hasattr(data, "read")


def _as_items(value: Any) -> Any:
    """Write a mapping as a query spells one, with an item such as `age=25` for each value."""
    if not isinstance(value, Mapping):
        return value
    return [f"{name}={as_text(item)}" for name in value for item in _items(value[name])]


def with_categories(data: Data, options: Mapping[str, Any]) -> dict[str, Any]:
    """Add to a fit's options that a DataFrame's categories are levels even if numbers, and keep their first first."""
    if not (hasattr(data, "iloc") and data.ndim == 2):
        return dict(options)

    def named(*roles: str) -> set[str]:
        given = [options[role] for role in roles if options.get(role) is not None]
        return {str(name).strip().casefold() for names in given for name in _items(names)}

    columns = [str(name) for name, kind in data.dtypes.items() if kind.name == "category"]
    taken = named(*(role for role in _ROLES if role not in _FOR_EACH_ROW or isinstance(options.get(role), str)))
    used = named("features") or {name.strip().casefold() for name in columns}
    columns = [name for name in columns if name.strip().casefold() in used - taken]
    given = [] if options.get("categorical") is None else _items(options["categorical"])
    references = [] if options.get("reference_levels") is None else _items(options["reference_levels"])
    for name, column in data.items():
        is_given = any(str(item).casefold().startswith(f"{name}=".casefold()) for item in references)
        if column.dtype.name == "category" and str(name) in (*columns, *map(str, given)) and not is_given:
            # JSON has no order of levels.
            firsts = column.cat.remove_unused_categories().cat.categories[:1]
            references += [f"{name}={as_text(level)}" for level in firsts]
    return {**options, "categorical": [*given, *columns] or None, "reference_levels": references or None}


def _with_names_as_text(frame: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Write as text the options that name a DataFrame's columns by numbers, as those names are sent as text."""
    names = {name: str(name) for name in frame.columns if not isinstance(name, str)}

    def renamed(option: str, value: Any) -> Any:
        if not _is_list(value):
            return names.get(value, value) if option in _NAMING else value
        return [names.get(item, item) for item in _items(value)] if option in _NAME_LISTS else value

    return {option: renamed(option, value) if names else value for option, value in options.items()}


def _pair_as_text(pair: Any) -> Any:
    """Join two names by a colon, since a query has no list of lists. One that holds a colon goes in backticks."""
    if not _is_list(pair):
        return pair
    return ":".join(f"`{name}`" if ":" in name else name for name in map(as_text, _items(pair)))


def _is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _items(value: Any) -> list[Any]:
    return list(_plain(value)) if _is_list(value) else [value]


def _survives_as_text(option: tuple[str, Any]) -> bool:
    """Tell whether a query can carry an option. There, commas part a list's items, and spaces around them are lost."""
    name, value = option
    if not _is_list(value):
        return not (isinstance(value, str) and value == "") or name == "missing_values"
    items = _items(value) if name in _TEXT_LISTS else []
    return bool(items) and all(
        isinstance(item, str) and "," not in item and item == item.strip() != "" for item in items
    )


@contextmanager
def _opened(source: Any) -> Iterator[IO[bytes] | bytes]:
    """Open a file so that it can be sent again. A pipe or an open file is first copied to a temporary one."""
    if isinstance(source, bytes | bytearray):
        yield bytes(source)
        return
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            source = stack.enter_context(path.open("rb"))
            if path.is_file():
                yield source
                return
        copy = stack.enter_context(tempfile.TemporaryFile())
        while chunk := source.read(2**20):
            copy.write(chunk.encode() if isinstance(chunk, str) else chunk)
        copy.flush()
        yield copy


def _with_file(file: IO[bytes] | bytes, options: Mapping[str, Any]) -> Parts:
    query = query_of(options)
    if len(urlencode(query)) <= _LONGEST_QUERY:
        return {"content": file, "params": query, "headers": {"content-type": "application/octet-stream"}}
    fields = {name: list(map(as_text, _items(value))) for name, value in options.items()}
    return {"files": {"file": ("data", file)}, "data": fields}


def _packed(data: Data, y: Any) -> bytes | None:
    """Pack the rows as .npy, .npz or Arrow, if that holds every value as it is."""
    if _is_numeric_array(data) and data.ndim == 2 and (y is None or _is_numeric_array(y)):
        import numpy as np

        file = io.BytesIO()
        np.save(file, data) if y is None else np.savez(file, X=data, y=y)
        return file.getvalue()
    if y is not None or not hasattr(data, "__arrow_c_stream__") or getattr(data, "ndim", 2) != 2:
        return None
    import pyarrow as pa

    if (table := _arrow_table(data) if hasattr(data, "iloc") else data) is None:
        return None
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _is_numeric_array(value: Any) -> bool:
    return type(value).__name__ == "ndarray" and hasattr(value, "dtype") and value.dtype.kind in "fiub"


def _arrow_table(frame: Any) -> Any:
    """Convert a DataFrame, or give None where Arrow would have to choose one type for a column of Python objects."""
    import pyarrow as pa

    arrays = []
    for _, column in frame.items():
        try:
            array = pa.array(column)
        except (pa.ArrowException, OverflowError, TypeError):
            return None
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if column.dtype.kind not in "fiubMm" and kind not in (pa.string(), pa.large_string()):
            return None
        arrays.append(array)
    return pa.table(arrays, names=list(map(str, frame.columns)))


def _rows_of(data: Data) -> dict[str, Any]:
    if data is None:
        return {}
    if hasattr(data, "iloc") and data.ndim == 2:
        return {"X": _plain(data), "feature_names": list(map(str, data.columns))}
    if names := getattr(data, "column_names", None) or getattr(getattr(data, "dtype", None), "names", None):
        data = {name: data[name] for name in names}
    if isinstance(data, Iterator):
        data = list(data)
    if not isinstance(data, Mapping):
        return {"rows" if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping) else "X": data}
    if not any(map(_is_list, data.values())):
        return {"rows": [data]}
    if len({len(column) if _is_list(column) else None for column in data.values()}) > 1:
        raise ValueError("the columns must all be lists of one length")
    return {"X": list(zip(*map(_plain, data.values()), strict=True)), "feature_names": list(map(str, data))}


def as_json(document: Any) -> bytes:
    """Encode as JSON. NaN is a gap. An infinity is refused, since it would be written as one too."""
    try:
        content = orjson.dumps(document, default=_plain, option=orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise error.__cause__ or ValueError(f"the data cannot be sent as JSON: {error}") from None
    if b"null" in content and (path := _first_infinity(document)) is not None:
        raise ValueError(f"{path.strip()} is infinite; send a finite number, or None for a gap")
    return content


def as_text(value: Any) -> str:
    """Write a value for a query or a form."""
    while not isinstance(value, _LEAVES):
        value = _plain(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _plain(value: Any) -> Any:
    """Take a value one step nearer to what JSON has. A duration is a number of days, as it is in a file."""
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
    """Say where the first infinity is, such as ` rows[3] age`."""
    if isinstance(value, _LEAVES):
        return "" if isinstance(value, float) and math.isinf(value) else None
    if not isinstance(value, dict | list | tuple):
        try:
            return _first_infinity(_plain(value))
        except TypeError:  # One of the kinds that orjson writes by itself.
            return None
    if not isinstance(value, dict) and set(map(type, value)).issubset(_LEAVES):
        return next((f"[{value.index(end)}]" for end in (math.inf, -math.inf) if end in value), None)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if (path := _first_infinity(item)) is not None:
            return f" {key}{path}" if isinstance(value, dict) else f"[{key}]{path}"
    return None
