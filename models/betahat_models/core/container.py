"""An artifact's zip file, and the kinds of field that it can hold. Reading trusts nothing.

A table of `Fields` names the attributes that are stored of an object. `Members` both writes and checks them by it.
"""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import ArtifactError, LimitError, quote

FORMAT = "betahat-model"
FORMAT_VERSION = 4
SUMMARIES = "summaries"
"""The one document that goes in and comes out as bytes, since only a plot needs it parsed."""
_MANIFEST = "manifest.json"


def damaged(cause: str) -> ArtifactError:
    return ArtifactError("artifact_damaged", cause)


def pack(documents: Mapping[str, Any], arrays: Mapping[str, Floats]) -> bytes:
    """Write the zip file. The same content always gives the same bytes."""
    encode = json.JSONEncoder(allow_nan=False, default=np.ndarray.tolist).encode
    members = {f"{name}.json": each if name == SUMMARIES else encode(each).encode() for name, each in documents.items()}
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, "checksums": checksums}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in {_MANIFEST: json.dumps(manifest, indent=1).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def unpack(content: bytes, max_bytes: int) -> tuple[dict[str, Any], "Members"]:
    """Read the documents by name, and the arrays. It may raise whatever its parsers do."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            raise damaged("a member is compressed by an unknown method")
        if (size := sum(entry.file_size for entry in entries)) > max_bytes:
            detail = f"the artifact unpacks to {size:,} bytes, and the limit max_artifact_bytes is {max_bytes:,}"
            raise LimitError("limit_exceeded", detail)
        if len({entry.filename for entry in entries}) < len(entries):
            raise damaged("two members have the same name")
        # Reading no more than the stated size keeps a member that lies about it from filling the memory.
        members = {entry.filename: archive.open(entry).read(entry.file_size) for entry in entries}
    manifest = parsed(members.pop(_MANIFEST))
    if manifest["format"] != FORMAT or type(manifest["format_version"]) is not int or manifest["format_version"] < 1:
        raise damaged("it is not a betahat model")
    if manifest["format_version"] > FORMAT_VERSION:
        detail = f"it has format version {manifest['format_version']}, and this release reads up to {FORMAT_VERSION}"
        raise ArtifactError("artifact_too_new", f"{detail}; upgrade betahat")
    checksums = {name: hashlib.sha256(member).hexdigest() for name, member in members.items()}
    for name in {**manifest["checksums"], **checksums}:
        if checksums.get(name) != manifest["checksums"].get(name):
            raise damaged(f"{quote(name)} does not match its checksum")
    texts = {name[:-5]: member for name, member in members.items() if name.endswith(".json")}
    documents = {name: member if name == SUMMARIES else parsed(member) for name, member in texts.items()}
    arrays = {name[:-4]: _array(name, member) for name, member in members.items() if not name.endswith(".json")}
    return documents, Members(arrays, manifest["format_version"])


def parsed(member: bytes) -> Any:
    def finite(text: str) -> float:
        if not math.isfinite(value := float(text)):
            raise damaged("it holds a number that is not finite")
        return value

    document = json.loads(member, parse_float=finite, parse_constant=finite)
    if not member.isascii() or b"\\u" in member or b"\0" in member:  # The last is a sign of UTF-16 or UTF-32.
        json.dumps(document, ensure_ascii=False).encode()  # Fails on half of a surrogate pair, which is no text.
    return document


def _array(name: str, member: bytes) -> Floats:
    """Read an array by parsing its header and viewing its data, so nothing is run and no claimed size allocated."""
    stream = io.BytesIO(member)
    if not name.endswith(".npy") or np.lib.format.read_magic(stream) != (1, 0):
        raise damaged(f"{quote(name)} is neither a document nor an array")
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
    if by_column or dtype not in (np.dtype("<f8"), np.dtype("<i8")) or min(shape, default=0) < 0:
        raise damaged(f"{quote(name)} is not an array of plain numbers")
    array = np.frombuffer(member, dtype, offset=stream.tell()).reshape(shape).copy()
    if not np.all(np.abs(array) < 1e300):
        raise damaged(f"{quote(name)} holds a number that is not finite")
    array.flags.writeable = False
    return array


@contextmanager
def any_failure_as_damage(what: str, *named: type[Exception]) -> Iterator[None]:
    """Take any failure for damage, but those of a limit and the `named` kinds, which say what is wrong."""
    passing: tuple[type[Exception], ...] = (ArtifactError, LimitError, *named)
    try:
        yield
    except passing:
        raise
    except Exception as error:  # Zip, JSON and .npy parsers fail in a dozen ways, and each means the same.
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise damaged(f"{what}: {cause}") from error


def require(holds: Any, what: str) -> None:
    if not holds:
        raise damaged(f"{what} is not valid")


def number(value: Any, what: str, low: float, high: float) -> Any:
    require(type(value) in (int, float) and low <= value <= high, what)
    return value


def choice(value: Any, what: str, choices: tuple[Any, ...]) -> Any:
    require(any(type(value) is type(each) and value == each for each in choices), f"{what}, {quote(value)},")
    return value


def distinct_indices(values: Any, what: str, size: int, most: int, rising: bool = True) -> Integers:
    """Read a list of at most `most` distinct whole numbers, each below `size`."""
    require(type(values) is list and len(values) <= most, what)
    require(all(type(value) is int and 0 <= value < size for value in values), what)
    require((values if rising else sorted(values)) == sorted(set(values)), f"the order of {what}")
    return np.array(values, dtype=np.int64)


def listed_array(values: Any, what: str, shape: tuple[int, ...], low: float, high: float) -> Floats:
    """Read an array from a list, or a list of rows."""
    rows = values if len(shape) > 1 else [values]
    require(type(values) is list and len(values) == shape[0], what)
    require(all(type(row) is list and len(row) == shape[-1] for row in rows), what)
    # NumPy would make room for the longest text in every cell.
    require({type(value) for row in rows for value in row} <= {int, float}, what)
    array = np.array(values, dtype=np.float64).reshape(shape)
    require(np.all((array >= low) & (array <= high)), what)
    return array


@dataclass(frozen=True, kw_only=True)
class Field:
    """How one attribute is stored: as a JSON value for which a test `holds`, unless a subclass has its own way."""

    holds: Callable[[Any], Any] = lambda stored: False
    decode: Callable[[Any], Any] = lambda stored: stored
    encode: Callable[[Any], Any] = lambda value: value
    optional: bool = False
    """Whether it may be None."""
    many: bool = False
    """Whether it is a tuple of such values."""
    since: int = 1
    """The format version that first had it. In an earlier one it has the value `before`."""
    before: Any = None
    of_rows: bool = False
    """Whether it tells of single training rows, and no prediction needs it. In an equation it is then `before`."""

    def read(self, stored: Any, path: str, members: "Members") -> Any:
        require(self.holds(stored), path)
        return self.decode(stored)

    def write(self, value: Any, path: str, members: "Members") -> Any:
        return self.encode(value)


Fields: TypeAlias = Mapping[str, Field]


@dataclass(frozen=True)
class Choice(Field):
    choices: tuple[Any, ...] = (False, True)

    def read(self, stored: Any, path: str, members: "Members") -> Any:
        return choice(stored, path, self.choices)


@dataclass(frozen=True)
class Number(Field):
    low: float = -1e100
    high: float = 1e100
    kind: type = float

    def read(self, stored: Any, path: str, members: "Members") -> Any:
        return self.kind(number(stored, path, self.low, self.high))

    def write(self, value: Any, path: str, members: "Members") -> Any:
        return self.kind(value)


@dataclass(frozen=True)
class Array(Field):
    """A member of its own. In its shape, None is any length, and a name is one of `Members.sizes`."""

    shape: tuple[str | int | None, ...] = (None,)
    low: float = -np.inf
    high: float = np.inf
    is_mask: bool = False

    def read(self, stored: Floats, path: str, members: "Members") -> Floats:
        fits = stored.ndim == len(self.shape) and all(
            (members.sizes.setdefault(wanted, size) if isinstance(wanted, str) else wanted) in (None, size)
            for size, wanted in zip(stored.shape, self.shape, strict=True)
        )
        require(fits and stored.dtype.kind == ("i" if self.is_mask else "f"), f"the shape of {path}")
        require(np.all((stored >= self.low) & (stored <= self.high)), f"a value of {path}")
        return stored.astype(bool) if self.is_mask else stored

    def write(self, value: Floats, path: str, members: "Members") -> Any:
        return members.put(path, value.astype(np.int64) if self.is_mask else value)


@dataclass(frozen=True)
class Record(Field):
    """An object that `make` builds from fields of its own."""

    make: Callable[..., Any]
    fields: Fields

    def read(self, stored: Any, path: str, members: "Members") -> Any:
        return self.make(**members.read(stored, self.fields, f"{path}/"))

    def write(self, value: Any, path: str, members: "Members") -> Any:
        return members.write(value, self.fields, f"{path}/")


class Members:
    """The arrays of one artifact. Writing adds to them, and reading takes each out, so that any left over show."""

    _is_inline = False

    def __init__(self, arrays: dict[str, Floats], version: int = FORMAT_VERSION) -> None:
        self.arrays = arrays
        self.version = version
        self.sizes: dict[str, int] = {}
        """The lengths that shapes name. One that was not set is that of the first array to have it."""

    def write(self, record: Any, fields: Fields, folder: str = "") -> dict[str, Any]:
        """Put an object's arrays in a folder, and return its other fields as a JSON object."""
        entry = {}
        for name, field in fields.items():
            if not self._has(field):
                continue
            value = getattr(record, name)
            if field.many:
                value = [field.write(each, f"{folder}{name}/{index}", self) for index, each in enumerate(value)]
            elif value is not None:
                value = field.write(value, folder + name, self)
            if self._is_inline or not isinstance(field, Array):
                entry[name] = value
        return entry

    def read(self, entry: dict[str, Any], fields: Fields, folder: str = "") -> dict[str, Any]:
        """Check what `write` stored, and return each field's value."""
        values = {}
        for name, field in fields.items():
            path = folder + name
            if not self._has(field):
                values[name] = field.before
                continue
            stored = self._take(path, field, entry.get(name)) if isinstance(field, Array) else entry[name]
            if field.many:
                require(type(stored) is list, path)
                values[name] = tuple(field.read(each, f"{path}/{index}", self) for index, each in enumerate(stored))
            else:
                values[name] = None if stored is None and field.optional else field.read(stored, path, self)
        return values

    def put(self, path: str, array: Floats) -> Any:
        """Keep an array, and give what stands for it in the JSON."""
        self.arrays[path] = array

    def _has(self, field: Field) -> bool:
        return self.version >= field.since and not (self._is_inline and field.of_rows)

    def _take(self, path: str, field: Array, listed: Any) -> Any:
        if not field.many:
            return self.arrays.pop(path, None) if field.optional else self.arrays.pop(path)
        arrays: list[Floats] = []
        while (name := f"{path}/{len(arrays)}") in self.arrays:
            arrays.append(self.arrays.pop(name))
        return arrays


class InlineMembers(Members):
    """The same fields in an equation, which is JSON alone: each array is a list, where its name is."""

    _is_inline = True

    def __init__(self, version: int = FORMAT_VERSION) -> None:
        super().__init__({}, version)

    def put(self, path: str, array: Floats) -> Any:
        return array.tolist()

    def _take(self, path: str, field: Array, listed: Any) -> Any:
        if listed is None and field.optional:
            return None
        require(type(listed) is list, path)
        return [_inline(each, path, field) for each in listed] if field.many else _inline(listed, path, field)


def _inline(values: Any, path: str, field: Array) -> Floats:
    shape = (len(values), len(values[0])) if len(field.shape) > 1 and values else (len(values),)
    array = listed_array(values, path, shape, -1e299, 1e299)
    require(not field.is_mask or np.all(array % 1 == 0), path)
    return array.astype(np.int64) if field.is_mask else array
