"""Telling formats apart by their content."""

import importlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from betahat.formats.archives import Archive, gunzip
from betahat.formats.errors import unknown_format, unreadable
from betahat.formats.npy import read_array, read_npy
from betahat.formats.options import ReadLimits, ReadOptions
from betahat.formats.sheets.workbook import read_workbook
from betahat.formats.text.delimited import read_delimited
from betahat.formats.text.encoding import to_utf8
from betahat.formats.text.json_rows import looks_like_json, read_json
from betahat_models.tables import Table

Source: TypeAlias = bytes | Path

MOST_WRAPPINGS = 2
"""A gzipped file may be gzipped again on its way. Any more is a file made to waste time."""

WRAPPED = (b"\x1f\x8b", b"PK\x03\x04", b"PK\x05\x06")
_NPY, _OLD_WORKBOOK, _ARROW = b"\x93NUMPY", b"\xd0\xcf\x11\xe0", (b"ARROW1\0\0", b"\xff\xff\xff\xff")
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_REFUSED = (
    (rb"%PDF-", "a PDF document", ""),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|II\*\x00|MM\x00\*", "an image", ""),
    (rb"\x80[\x02-\x05]", "a Python pickle", "loading one would run its code, so send Parquet or CSV"),
    (
        rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
        "compressed in a way that is not read",
        "use gzip",
    ),
    (rb".{257}ustar[\x00 ][0 ]", "a tar archive", "send the one file that holds the rows"),
    (rb"SQLite format 3\x00", "an SQLite database", ""),
    (rb"\x89HDF", "an HDF5 file", ""),
    (rb"\s*<(?i:\?xml|!doctype|html|table|svg)", "HTML or XML", ""),
)
_ANY_REFUSED = re.compile(b"|".join(b"(%b)" % signature for signature, _, _ in _REFUSED), re.DOTALL)
_FENCE = re.compile(rb"\s*```\w*[ \t]*(?=[\r\n])")


def read(source: Source, options: ReadOptions, limits: ReadLimits) -> Table | dict[str, Any]:
    """The table in a file. A JSON object, or the arrays of an .npz file, come back as a dict."""
    data = source if isinstance(source, bytes) else source.read_bytes()
    return _read(data, options, limits, MOST_WRAPPINGS)


def prepare_reading_arrow() -> None:
    """Import what the first Arrow body would."""
    importlib.import_module("betahat.formats.columnar.ipc")


def _read(data: bytes, options: ReadOptions, limits: ReadLimits, wrappings: int) -> Table | dict[str, Any]:
    if data.startswith(b'{"') and options.encoding is None and data.isascii():
        return read_json(data, options, limits)  # Most requests are these, so they skip the rest.
    if data.startswith(WRAPPED):
        check_wrappings(wrappings)
        if data.startswith(b"PK"):
            return _read_zip(data, options, limits, wrappings)
        return _read(gunzip(data, limits), options, limits, wrappings - 1)
    if data.startswith(_NPY):
        return read_npy(data, options, limits)
    if data.startswith(_OLD_WORKBOOK):
        return read_workbook(data, options, limits)
    if is_parquet(data, data):
        from betahat.formats.columnar.parquet import read_parquet

        return read_parquet(data, options, limits)
    if data.startswith(_ARROW):
        from betahat.formats.columnar.ipc import read_ipc

        return read_ipc(data, options, limits)
    _check_not_refused(data)
    return _read_text(data, options, limits)


def check_wrappings(left: int) -> None:
    if left < 0:
        raise unreadable("the data is compressed too many times over")


def is_parquet(start: bytes, end: bytes) -> bool:
    """A CSV file's first column may be named PAR1, but then no control character follows."""
    return start.startswith(b"PAR1") and (end.endswith(b"PAR1") or start[4:5] == b"\x15")


def may_be_text(start: bytes) -> bool:
    """Of a file that is not Parquet."""
    if start.startswith((*WRAPPED, _NPY, _OLD_WORKBOOK, *_ARROW)):
        return False
    _check_not_refused(start)
    return True


def is_bare_table(start: bytes) -> bool:
    """Whether UTF-8 text is delimited rows, with no fence around them."""
    return not looks_like_json(start) and not _FENCE.match(start)


def is_wrapper(names: list[str]) -> bool:
    """Whether a zip file of these members only wraps another file."""
    return len(names) == 1 and not names[0].endswith(".npy") and names[0] not in _WORKBOOK_PARTS


def _check_not_refused(start: bytes) -> None:
    if refused := _ANY_REFUSED.match(start):
        raise unknown_format(*_REFUSED[(refused.lastindex or 1) - 1][1:])


def _read_zip(data: bytes, options: ReadOptions, limits: ReadLimits, wrappings: int) -> Table | dict[str, Any]:
    archive = Archive(data, limits)
    names = archive.names
    if "word/document.xml" in names or "ppt/presentation.xml" in names:
        raise unknown_format("a Word or PowerPoint document")
    if not _WORKBOOK_PARTS.isdisjoint(names):
        return read_workbook(data, options, limits)
    if names and all(name.endswith(".npy") for name in names):
        arrays = {name.removesuffix(".npy"): read_array(archive.read(name), limits) for name in names}
        limits.check_shape(sum(array.size for array in arrays.values()), 1)
        return arrays
    if len(names) != 1:
        raise unknown_format(f"a zip archive of {len(names):,} files", "send the one that holds the rows")
    return _read(archive.read(names[0]), options, limits, wrappings - 1)


def _read_text(data: bytes, options: ReadOptions, limits: ReadLimits) -> Table | dict[str, Any]:
    text, notices = to_utf8(data, options.encoding)
    if fence := _FENCE.match(text):  # Pasted from a chat or a README. Its lines keep their numbers.
        text = b"\n" * fence[0].count(b"\n") + text[fence.end() :].rstrip().removesuffix(b"```")
    if not text or text.isspace():
        raise unreadable("the data is empty")
    if not looks_like_json(text):
        result: Table | dict[str, Any] = read_delimited(text, options, limits)
    elif notices:
        raise unreadable("JSON must be in UTF-8; save it so, or name its encoding with the option encoding")
    else:
        result = read_json(text, options, limits)
    return replace(result, notices=(*notices, *result.notices)) if notices and isinstance(result, Table) else result
