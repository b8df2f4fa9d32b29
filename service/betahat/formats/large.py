"""Opening a file that may be too large to hold. CSV and Parquet are left on disk, and any other is read as usual."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

from betahat.formats import sniff
from betahat.formats.archives import Archive, gzip_chunks
from betahat.formats.options import ReadLimits, ReadOptions
from betahat.formats.text.encoding import Chunks, to_utf8_in_chunks
from betahat_models.errors import LimitError, Notice
from betahat_models.tables import Table

_CHUNK = 2**20
_FEW_BYTES = 2**20
"""Text of no more than this is read whole."""


@dataclass(frozen=True)
class LargeLimits:
    streamed: ReadLimits
    whole: ReadLimits
    """This and the next are for the formats that are read whole."""
    max_fit_bytes: int


@dataclass(frozen=True)
class LargeText:
    chunks: Chunks
    """As UTF-8."""
    notices: tuple[Notice, ...]
    options: ReadOptions


@dataclass(frozen=True)
class LargeParquet:
    path: Path


LargeFile: TypeAlias = LargeText | LargeParquet


def open_large(
    sent: Path, options: ReadOptions, limits: LargeLimits, folder: Path
) -> LargeFile | Table | dict[str, Any]:
    """What is compressed is unpacked into `folder`."""
    path = _unwrapped(sent, folder, limits.streamed)
    with path.open("rb") as file:
        start, size = file.read(_CHUNK), file.seek(0, os.SEEK_END)
        file.seek(max(size - 4, 0))
        if sniff.is_parquet(start, file.read()):
            return LargeParquet(path)
    if size > _FEW_BYTES and sniff.may_be_text(start):
        chunks, notices = to_utf8_in_chunks(start, lambda: _chunks_of(path), options.encoding)
        if sniff.is_bare_table(next(iter(chunks()))):
            return LargeText(chunks, notices, options)
    if sent.stat().st_size > limits.max_fit_bytes:
        detail = f"this format is read whole, and so within the limit max_fit_bytes, of {limits.max_fit_bytes:,} bytes"
        raise LimitError("limit_exceeded", f"{detail}; send CSV or Parquet, or send it in parts")
    if path != sent:
        limits.whole.check_bytes(size)
    return sniff.read(path, options, limits.whole)


def _unwrapped(sent: Path, folder: Path, limits: ReadLimits) -> Path:
    path, wrappings = sent, sniff.MOST_WRAPPINGS
    while True:
        with path.open("rb") as file:
            if (content := _wrapped_in(file, limits)) is None:
                return path
            sniff.check_wrappings(wrappings)
            inner = _written(content, folder / f"unpacked-{wrappings}", limits)
        if path != sent:
            path.unlink()
        path, wrappings = inner, wrappings - 1


def _wrapped_in(file: IO[bytes], limits: ReadLimits) -> Iterator[bytes] | None:
    start = file.read(4)
    file.seek(0)
    if not start.startswith(sniff.WRAPPED):
        return None
    if not start.startswith(b"PK"):
        return gzip_chunks(file)
    archive = Archive(file, limits)
    return archive.chunks(archive.names[0]) if sniff.is_wrapper(archive.names) else None


def _written(chunks: Iterable[bytes], path: Path, limits: ReadLimits) -> Path:
    with path.open("wb") as file:
        for chunk in chunks:
            limits.check_bytes(file.tell() + len(chunk))
            file.write(chunk)
    return path


def _chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk
