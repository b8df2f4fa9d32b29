"""JSON and JSON Lines, and the JSON objects that are tables."""

import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import orjson
import simdjson

from betahat.formats.errors import UnreadableError, unreadable
from betahat.formats.options import ReadLimits, ReadOptions
from betahat.formats.records import count_byte
from betahat_models.core.arrays import Integers
from betahat_models.core.errors import LimitError, Notice, OptionError, quote
from betahat_models.tables import Notation, Table
from betahat_models.tables.table import PackedRows

NOT_UTF8 = "JSON must be in UTF-8; save it so, or name its encoding with the option encoding"

# A CSV file may start with a bracket too, as in [id],[name].
_START = re.compile(
    rb"\s*+(?://[^\n]*+\s*+|/\*[^*]*+\*/\s*+)*+(?:\{|\[\s*+(?:[\[\]{\"'\d-]|true|false|null|NaN|Infinity|$))"
)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}:"'))
_NOT_OPENING = bytes(set(range(256)) - set(b"[{"))
_STEPS = np.zeros(256, dtype=np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_SHORT = 4096
"""Up to this many bytes, searching the text is quicker than setting NumPy to work on it."""
_LONGEST_STRETCH = 2**20
_BYTES_A_VALUE, _BYTES_A_CONTAINER, _BYTES_A_QUOTE = 16, 32, 8
"""What JSON is counted at, beside its text. Python's objects and the parser together take up to three times this."""
_HINTS = (
    (re.compile(r"-?(NaN|Infinity)|nan|-?inf"), "NaN and Infinity are not JSON; send null for a missing value"),
    (re.compile(r"//|/\*|#"), "JSON has no comments"),
    (re.compile(r"'"), "JSON needs double quotes"),
    (re.compile(r"True|False|None"), "JSON spells these true, false and null"),
)
_DATA_KEYS = ("rows", "probabilities", "logits")


def looks_like_json(text: bytes) -> bool:
    return _START.match(text) is not None


def read_json(text: bytes, options: ReadOptions, limits: ReadLimits) -> Table | dict[str, Any]:
    top_keys = None
    if len(text) > _SHORT or len(text.translate(None, _NOT_OPENING)) > limits.max_json_depth:
        top_keys, may_be_matrix = _check_size_and_depth(text, limits)
        if may_be_matrix and (content := _with_packed_rows(text, top_keys)) is not None:
            return content
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if not _follows_whole_line(error):
            raise _syntax_error(error) from None
        return _read_lines(text, options, limits)
    if not isinstance(value, dict):
        return _table(value, options, limits)
    if _may_repeat_keys(text, value) if top_keys is None else top_keys != len(value):
        _check_repeats(text)
    return value


def _table(
    rows: Any, options: ReadOptions, limits: ReadLimits, line: Callable[[int], int] | None = None
) -> Table | dict[str, Any]:
    if _are_outputs(rows):
        return {key: [row[key] for row in rows] for key in rows[0]}
    if rows and isinstance(rows[0], list | dict):
        limits.check_columns(len(rows[0]))
    table = Table.of(rows, notation=options.notation, line=line)
    if rows and len(table.names) > len(rows[0]):  # Records with few keys each can make a vast table.
        limits.check_shape(table.row_count, len(table.names))
    return table


def _are_outputs(rows: Any) -> bool:
    """Whether each record is just a list of probabilities or logits, and perhaps its `y`."""
    if not rows or not isinstance(first := rows[0], dict) or len(first) > 2:
        return False
    if not any(isinstance(first.get(key), list) and first.keys() <= {key, "y"} for key in ("probabilities", "logits")):
        return False
    return all(isinstance(row, dict) and row.keys() == first.keys() for row in rows)


def _follows_whole_line(error: orjson.JSONDecodeError) -> bool:
    """Whether the fault is only that another value starts on a new line."""
    return "after document" in error.msg and error.lineno > 1 and error.doc.startswith(("{", "["), error.pos)


def _read_lines(text: bytes, options: ReadOptions, limits: ReadLimits) -> Table | dict[str, Any]:
    rows, lines = [], []
    for number, line in enumerate(io.BytesIO(text), 1):
        if not line.isspace():
            try:
                rows.append(orjson.loads(line))
            except orjson.JSONDecodeError as error:
                raise _syntax_error(error, number) from None
            lines.append(number)
    return _table(rows, options, limits, lines.__getitem__)


def _syntax_error(error: orjson.JSONDecodeError, line: int | None = None) -> UnreadableError:
    if "UTF-8" in error.msg:
        return unreadable(NOT_UTF8)
    rest = error.doc[error.pos : error.pos + 20]
    reason = next((hint for pattern, hint in _HINTS if pattern.match(rest)), error.msg)
    if "after document" in error.msg and rest.startswith(("{", "[")):
        reason = "JSON Lines needs a line for each record; curl -d strips line ends, so use --data-binary"
    elif "infinity" in error.msg:
        reason = "the number is too large"
    where = f" at {quote(rest.splitlines()[0])}" if rest.strip() else ""
    return unreadable(f"the JSON is not valid{where}: {reason}", line or error.lineno)


def _check_size_and_depth(text: bytes, limits: ReadLimits) -> tuple[int, bool]:
    """Refuse too many values, or deep nesting, before they are parsed.

    On the way, count the keys of the outermost object, and see whether it holds lists of lists and no records.
    """
    values = max(count_byte(text, end) for end in b",\n")
    size = len(text) + _BYTES_A_VALUE * values
    limits.check_parsed(size, "JSON")
    signs = bytearray()
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    for stretch in _signs(text):
        size += _BYTES_A_CONTAINER * (stretch.count(b"[") + stretch.count(b"{")) + _BYTES_A_QUOTE * stretch.count(b'"')
        limits.check_parsed(size, "JSON")
        signs += stretch
    skeleton = np.frombuffer(signs.replace(b'""', b""), dtype=np.uint8)
    quotes = skeleton == ord('"')
    if quotes.any():
        skeleton = skeleton[~np.logical_xor.accumulate(quotes)]
    depths: Integers = np.cumsum(_STEPS[skeleton], dtype=np.int32)
    if (deepest := depths.max(initial=0)) > limits.max_json_depth:
        raise LimitError("limit_exceeded", f"the JSON is nested deeper than max_json_depth, {limits.max_json_depth}")
    colons = skeleton == ord(":")
    keys, top_keys = int(np.count_nonzero(colons)), int(np.count_nonzero(colons & (depths == 1)))
    limits.check_pieces(signs.count(b'"') // 2 - keys)
    return top_keys, bool(deepest == 3 and 0 < keys == top_keys)


def _signs(text: bytes) -> Iterator[bytes]:
    """Yield the brackets, colons and quotes, a stretch at a time."""
    start = 0
    while start < len(text):
        quote = text.find(b'"', start, start + _LONGEST_STRETCH)
        end = min(start + _LONGEST_STRETCH, len(text)) if quote < 0 else quote
        if end - start > _SHORT:
            # Among numbers they are few, and all come after the digits in ASCII, so one comparison finds them.
            # Eight bytes are kept or dropped at a time.
            words = np.frombuffer(text, np.uint64, (end - start) // 8, start)
            end, has_sign = start + words.nbytes, (words.view(np.uint8) > ord("9")).view(np.uint64) > 0
            yield words[has_sign.nonzero()[0]].tobytes().translate(None, _NOT_STRUCTURE)
        else:
            end = start + 2 * _SHORT
            yield text[start:end].translate(None, _NOT_STRUCTURE)
        start = end


def _may_repeat_keys(text: bytes, value: dict[str, Any]) -> bool:
    """Tell whether a key may be given twice. A search for its spelling tells only where there are no escapes."""
    if len(value) > 8 or b"\\" in text:
        return text.count(b":") > len(value)
    return any(text.count(b'"%b"' % key.encode()) > 1 for key in value)


def _check_repeats(text: bytes) -> None:
    """Refuse a key with two values. orjson keeps the last, and only the slower standard parser can show both."""
    outermost: list[tuple[str, Any]] = []

    def remember(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal outermost
        outermost = pairs
        return dict(pairs)

    try:
        last = json.loads(text.decode(), object_pairs_hook=remember)
        conflicts = [key for key, value in outermost if value != last[key]]
    except RecursionError:
        raise LimitError("limit_exceeded", "the JSON is nested too deeply; lower max_json_depth") from None
    if conflicts:
        raise OptionError("conflicting_option", f"{quote(conflicts[0])} is given twice, with different values")


def _with_packed_rows(text: bytes, key_count: int) -> dict[str, Any] | None:
    """Read an object whose `X` is rows of numbers, with no Python object for each, in half the time that orjson takes.

    The text must nest no deeper than such rows do. On any doubt this is None, and orjson decides.
    """
    try:
        document: Any = simdjson.Parser().parse(text)
        rows = document["X"]
        [width] = set(map(len, rows))
        matrix = np.frombuffer(rows.as_buffer(of_type="d")).reshape(len(rows), width)
        content = {key: _plain(document[key]) for key in document if key != "X"}
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError):
        return None
    if len(content) + 1 != key_count:  # A key is given twice.
        return None
    return content | {"X": PackedRows(matrix, lambda: orjson.loads(text)["X"])}


def _plain(value: Any) -> Any:
    if isinstance(value, simdjson.Array):
        return value.as_list()
    return value.as_dict() if isinstance(value, simdjson.Object) else value


def find_frame(
    content: dict[str, Any], options: Collection[str], notation: Notation, limits: ReadLimits
) -> dict[str, Any]:
    """Return the object with its table as `X`, if it clearly holds one. Its other keys are left as options.

    The tables are those that pandas writes with `to_json` and `to_dict`.
    """
    if "X" in content or not content.keys().isdisjoint(_DATA_KEYS):
        return content
    nested = {name: value for name, value in content.items() if isinstance(value, list | dict)}
    limits.check_columns(0 if _are_numbers(nested) else len(nested))
    table = _described(nested, notation, limits) or _by_labels(nested, notation) or _by_lists(nested, options, notation)
    if table is None:
        return content
    return {name: value for name, value in content.items() if name not in nested} | {"X": table}


def _described(nested: dict[str, Any], notation: Notation, limits: ReadLimits) -> Table | None:
    """Read the orients `split` and `table`."""
    rows = nested.get("data")
    if not isinstance(rows, list):
        return None
    if nested.keys() - {"index"} == {"columns", "data"} and all(isinstance(row, list) for row in rows):
        names = nested["columns"]
        return Table.of(rows, names, notation) if isinstance(names, list) and _are_cells(names) else None
    schema = nested.get("schema")
    if len(nested) != 2 or not isinstance(schema, dict) or "fields" not in schema:
        return None
    table = Table.of(rows, notation=notation)
    limits.check_shape(table.row_count, len(table.names))
    if schema.get("primaryKey") != ["index"] or table.names[:1] != ("index",):
        return table
    notices = (*table.notices, Notice("index_dropped", 'column "index" was left out as row labels'))
    rest = replace(table, names=table.names[1:], column=lambda index: table.column(index + 1))
    return replace(rest, matrix=None, gather=None, notices=notices)


def _by_labels(nested: dict[str, Any], notation: Notation) -> Table | None:
    """Read the orients `columns` and `index`, which are told apart by where the row numbers are."""
    parts = list(nested.values())
    if not parts or not all(isinstance(part, dict) and part and part.keys() == parts[0].keys() for part in parts):
        return None
    if not all(_are_cells(part.values()) for part in parts):
        return None
    if not _are_numbers(parts[0]):
        if _are_numbers(nested):
            return Table.of(parts, notation=notation)
        if len(parts) == 1:  # One record under a wrong key
            return None
    return Table.of({name: [part[label] for label in parts[0]] for name, part in nested.items()}, notation=notation)


def _by_lists(nested: dict[str, Any], options: Collection[str], notation: Notation) -> Table | None:
    """Read a list for each column. One that is named like an option, or nearly like data, may be meant as that."""
    parts, unknown = list(nested.values()), nested.keys() - {"y"}
    if not unknown or any(name in options for name in nested):
        return None
    if not all(isinstance(part, list) and part and len(part) == len(parts[0]) and _are_cells(part) for part in parts):
        return None
    # Beside other columns, `weight` is a column. Alone, it is a slip.
    known = [*_DATA_KEYS, *(options if len(unknown) == 1 else ())]
    if any(get_close_matches(name[:100].lower(), known, n=1, cutoff=0.8) for name in unknown):
        return None
    return Table.of(nested, notation=notation)


def _are_cells(values: Iterable[Any]) -> bool:
    return {list, dict}.isdisjoint(map(type, values))


def _are_numbers(labels: Iterable[str]) -> bool:
    return all(label.removeprefix("-").isdecimal() for label in labels)
