"""An artifact's zip file, whose manifest has the format version and checksums, and checks of what it holds."""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import ArtifactError, LimitError, quote

FORMAT = "betahat-model"
FORMAT_VERSION = 2
SUMMARIES = "summaries"
"""The one document that goes in and comes out as bytes, since only a plot needs it parsed."""
_MANIFEST = "manifest.json"


def damaged(cause: str) -> ArtifactError:
    return ArtifactError("artifact_damaged", cause)


def pack(documents: Mapping[str, Any], arrays: Mapping[str, Floats]) -> bytes:
    """Write the zip file. The same content always gives the same bytes."""
    members = {
        f"{name}.json": document if name == SUMMARIES else json.dumps(document, allow_nan=False).encode()
        for name, document in documents.items()
    }
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, "checksums": checksums}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in {_MANIFEST: json.dumps(manifest, indent=1).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def unpack(content: bytes, max_bytes: int) -> tuple[int, dict[str, Any], dict[str, Floats]]:
    """The format version, and the documents and the arrays by name. It may raise whatever its parsers do."""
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
    return manifest["format_version"], documents, arrays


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


SOURCES = ("cross_validation", "holdout", "request", "outcomes", "training")


@contextmanager
def any_failure_as_damage(what: str) -> Iterator[None]:
    try:
        yield
    except (ArtifactError, LimitError):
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
    require(any(type(value) is type(each) and value == each for each in choices), what)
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
