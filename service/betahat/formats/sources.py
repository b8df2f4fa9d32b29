"""A file's bytes, in memory or on disk, and out of any gzip or zip around them."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeAlias

from betahat.formats.errors import TooLargeError, decoding, unknown_format, unreadable
from betahat.formats.options import ReadLimits

Source: TypeAlias = bytes | Path

GZIP, ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_MOST_WRAPPINGS = 3
"""A zipped file may be gzipped, and gzipped again on its way. Any more is a file made to waste time."""
_START = 4096
_CHUNK = 2**20
_USUAL_RATIO = 20
"""Tables seldom shrink more than this. One that does is measured before it is kept."""
_GREATEST_RATIO = 1032
"""Deflate cannot shrink anything more."""


def opened(source: Source) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def bytes_of(source: Source) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()


def size_of(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else source.stat().st_size


def start_of(source: Source) -> bytes:
    """Read enough of a file to tell its format."""
    with opened(source) as file:
        return file.read(_START)


def chunks_of(source: Source) -> Iterator[bytes]:
    with opened(source) as file:
        while chunk := file.read(_CHUNK):
            yield chunk


def unwrap(sent: Source, limits: ReadLimits, folder: Path | None = None) -> Source:
    """Unpack the one file that gzip or zip holds, into `folder` or else into memory."""
    source = sent
    wrappings = 0
    while (start := start_of(source)).startswith((GZIP, *ZIP)):
        with opened(source) as file:
            archive = Archive(file, limits) if start.startswith(ZIP) else None
            if archive and not archive.is_wrapper:
                break
            wrappings += 1
            if wrappings > _MOST_WRAPPINGS:
                raise unreadable("the data is compressed too many times over")
            if folder is None:
                inner: Source = archive.read(archive.names[0]) if archive else gunzip(file.read(), limits)
            else:
                chunks = archive.chunks(archive.names[0]) if archive else gzip_chunks(file)
                inner = _write(chunks, folder / f"unpacked-{wrappings}", limits)
        if isinstance(source, Path) and source is not sent:
            source.unlink()
        source = inner
    return source


def _write(chunks: Iterator[bytes], path: Path, limits: ReadLimits) -> Path:
    with path.open("wb") as file:
        for chunk in chunks:
            limits.check_bytes(file.tell() + len(chunk))
            file.write(chunk)
    return path


def gunzip(data: bytes, limits: ReadLimits) -> bytes:
    # The trailer can understate the size, and in a file that is cut short it is any four bytes.
    if limits.max_decompressed_bytes < int.from_bytes(data[-4:], "little") <= _GREATEST_RATIO * len(data):
        raise TooLargeError("limit_exceeded", f"{limits.too_large()}, as the gzip file states, unless it is cut short")
    with decoding("gzip file"):
        kept = io.BytesIO()
        size = 0
        for chunk in gzip_chunks(io.BytesIO(data)):
            size += len(chunk)
            limits.check_bytes(size)
            if size <= _USUAL_RATIO * len(data):
                kept.write(chunk)
        if kept.tell() < size:
            kept.seek(0)
            kept.writelines(gzip_chunks(io.BytesIO(data)))
        return kept.getvalue()


def inflate(data: bytes, limits: ReadLimits) -> bytes:
    """A zlib stream, which is what HTTP calls deflate."""
    with decoding("deflate stream"):
        stream = zlib.decompressobj()
        content = stream.decompress(data, limits.max_decompressed_bytes + 1)
    limits.check_bytes(len(content))
    if not stream.eof or stream.unused_data:
        raise unreadable("the deflate stream is cut short, or has bytes after its end")
    return content


def gzip_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with decoding("gzip file"), gzip.GzipFile(fileobj=file) as stream:
        while chunk := stream.read(_CHUNK):
            yield chunk


class Archive:
    """A zip file whose members together are within the limit."""

    def __init__(self, file: IO[bytes], limits: ReadLimits) -> None:
        with decoding("zip file"):
            self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        limits.check_bytes(sum(member.file_size for member in members))
        self._members = {
            member.filename: member
            for member in members
            if not member.filename.endswith(("/", ".DS_Store")) and not member.filename.startswith("__MACOSX/")
        }
        self.names = list(self._members)

    @property
    def is_wrapper(self) -> bool:
        """Whether it only wraps another file, and is neither a workbook nor an .npz file."""
        return len(self.names) == 1 and not self.names[0].endswith(".npy") and self.names[0] not in WORKBOOK_PARTS

    def read(self, name: str) -> bytes:
        with decoding("zip file"), self._open(name) as stream:
            return stream.read(self._members[name].file_size)

    def chunks(self, name: str) -> Iterator[bytes]:
        with decoding("zip file"), self._open(name) as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk

    def _open(self, name: str) -> IO[bytes]:
        member = self._members[name]
        if member.flag_bits & 1:
            raise unreadable("the zip file needs a password; send it without one")
        # zipfile bounds its output for these two methods only.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise unknown_format("a zip file compressed in an unusual way", "use deflate or gzip")
        return self._zip.open(member)
