"""Telling a file's format by its content, and handing it to that format's reader."""

import importlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from betahat.formats.delimited import read_csv
from betahat.formats.errors import unknown_format, unreadable
from betahat.formats.json_rows import NOT_UTF8, looks_like_json, read_json
from betahat.formats.npy import read_array
from betahat.formats.options import ReadLimits, ReadOptions
from betahat.formats.sheets.workbook import read_workbook
from betahat.formats.sources import (
    WORKBOOK_PARTS,
    ZIP,
    Archive,
    Source,
    Text,
    bytes_of,
    mapped,
    not_text,
    opened,
    size_of,
    start_of,
    unwrap,
)
from betahat_models.core.errors import LimitError, listed
from betahat_models.tables import Table

Content: TypeAlias = Table | dict[str, Any]
"""A JSON object, or the arrays of an .npz file, are a dict."""

_FEW_BYTES = 2**20
"""A CSV file of no more than this is never left on disk."""
_NPY, _OLD_WORKBOOK, _ARROW = b"\x93NUMPY", b"\xd0\xcf\x11\xe0", (b"ARROW1\0\0", b"\xff\xff\xff\xff")
_REFUSED = (
    (rb"%PDF-", "a PDF document", ""),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|II\*\x00|MM\x00\*", "an image", ""),
    (rb"\x80[\x02-\x05]", "a Python pickle", "loading one would run its code, so send Parquet or CSV"),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a", "compressed in a way that is not read", "use gzip"),
    (rb".{257}ustar[\x00 ][0 ]", "a tar archive", "send the one file that holds the rows"),
    (rb"SQLite format 3\x00", "an SQLite database", ""),
    (rb"\x89HDF", "an HDF5 file", ""),
    (rb"\s*<(?i:\?xml|!doctype|html|table|svg)", "HTML or XML", ""),
)
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0e-\x19\x1c-\x1e]")
_FENCE = re.compile(rb"\s*```\w*[ \t]*(?=[\r\n])")


@dataclass(frozen=True)
class LargeFile:
    """CSV text or a Parquet file, left on disk to be read in batches."""

    content: Text | Source
    options: ReadOptions


def read(source: Source, options: ReadOptions, limits: ReadLimits) -> Content:
    """Read the whole of a file of any format."""
    if isinstance(source, bytes) and source.startswith(b'{"') and options.encoding is None:
        return read_json(source, options, limits)  # Most requests are these, so they skip the rest.
    source = unwrap(source, limits)
    start = start_of(source)
    if start.startswith(_NPY):
        return Table.of(read_array(mapped(source), limits), notation=options.notation)
    if start.startswith(_ARROW):
        from betahat.formats.columnar.ipc import read_ipc

        return read_ipc(mapped(source), options, limits)
    if start.startswith(ZIP):
        return _read_zip(source, options, limits)
    if start.startswith(_OLD_WORKBOOK):
        return read_workbook(bytes_of(source), options, limits)
    if _holds_parquet(source):
        from betahat.formats.columnar.parquet import read_parquet

        return read_parquet(source, options, limits)
    if looks_like_json(start) and options.encoding is None and b"\0" not in start:  # JSON's own encoding is UTF-8.
        return read_json(bytes_of(source), options, limits)
    return _read_text(_text_of(source, options), options, limits)


def open_large(
    sent: Path, options: ReadOptions, folder: Path, streamed: ReadLimits, whole: ReadLimits, max_fit_bytes: int
) -> LargeFile | Content:
    """Leave CSV or Parquet on disk, to be read in batches, and read any other format whole.

    What is compressed is unpacked into `folder`. The last two limits are for the formats that are read whole.
    """
    source = unwrap(sent, streamed, folder)
    if _holds_parquet(source):
        return LargeFile(source, options)
    if size_of(source) > _FEW_BYTES and not start_of(source).startswith((_NPY, *_ARROW, *ZIP, _OLD_WORKBOOK)):
        text = _text_of(source, options)
        if not looks_like_json(start := text.start()) and not _FENCE.match(start):
            return LargeFile(text, options)
    if size_of(sent) > max_fit_bytes:
        detail = f"this format is read whole, and so within the limit max_fit_bytes, of {max_fit_bytes:,} bytes"
        raise LimitError("limit_exceeded", f"{detail}; send CSV or Parquet, or send it in parts")
    if source is not sent:
        whole.check_bytes(size_of(source))
    return read(source, options, whole)


def prepare_reading_arrow() -> None:
    """Import what the first Arrow body would."""
    importlib.import_module("betahat.formats.columnar.ipc")


def is_parquet(start: bytes, end: bytes) -> bool:
    """Tell Parquet by its ends. A CSV file's first column may be named PAR1, but no control character follows."""
    return start.startswith(b"PAR1") and (end.endswith(b"PAR1") or start[4:5] == b"\x15")


def _holds_parquet(source: Source) -> bool:
    with opened(source) as file:
        start = file.read(5)
        file.seek(max(file.seek(0, os.SEEK_END) - 4, 0))
        return is_parquet(start, file.read())


def _read_zip(source: Source, options: ReadOptions, limits: ReadLimits) -> Content:
    with opened(source) as file:
        archive = Archive(file, limits)
        names = archive.names
        if "word/document.xml" in names or "ppt/presentation.xml" in names:
            raise unknown_format("a Word or PowerPoint document")
        if not WORKBOOK_PARTS.isdisjoint(names):
            return read_workbook(bytes_of(source), options, limits)
        if not names or not all(name.endswith(".npy") for name in names):
            advice = f"send the one that holds the rows, of {listed(names)}" if names else ""
            raise unknown_format(f"a zip archive of {len(names):,} files", advice)
        whole = mapped(source)
        arrays = {name.removesuffix(".npy"): read_array(archive.view(name, whole), limits) for name in names}
    limits.check_shape(sum(array.size for array in arrays.values()), 1)
    return arrays


def _text_of(source: Source, options: ReadOptions) -> Text:
    start = start_of(source)
    for signature, what, advice in _REFUSED:
        if re.match(signature, start, re.DOTALL):
            raise unknown_format(what, advice)
    text = Text.of(source, options.encoding)
    start = text.start()[: len(start)]
    # Fixed-width exports pad with NUL, so Unicode is allowed more control characters than other bytes are.
    if options.encoding is None and len(_CONTROL.findall(start)) > len(start) * (0.02 if text.notices else 0.3):
        raise not_text()
    return text


def _read_text(text: Text, options: ReadOptions, limits: ReadLimits) -> Content:
    start = text.start()
    # Pasted from a chat or a README. Its lines keep their numbers.
    if _FENCE.match(start) and (fence := _FENCE.match(whole := b"".join(text.chunks()))):
        inner = b"\n" * fence[0].count(b"\n") + whole[fence.end() :].rstrip().removesuffix(b"```")
        text = replace(text, source=inner, encoding="utf-8")
        start = text.start()
    if not looks_like_json(start):
        return read_csv(text, options, limits)
    if text.notices:
        raise unreadable(NOT_UTF8)
    return read_json(b"".join(text.chunks()), options, limits)
