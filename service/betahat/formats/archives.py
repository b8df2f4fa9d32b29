"""Unpacking gzip and zip within a limit."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from betahat.formats.errors import TooLargeError, decoding, unknown_format, unreadable
from betahat.formats.options import ReadLimits

_CHUNK = 2**20
_USUAL_RATIO = 20
"""Tables seldom shrink more than this. One that does is measured before it is kept."""
_GREATEST_RATIO = 1032
"""Deflate cannot shrink anything more."""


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

    def __init__(self, data: bytes | IO[bytes], limits: ReadLimits) -> None:
        with decoding("zip file"):
            self._zip = zipfile.ZipFile(io.BytesIO(data) if isinstance(data, bytes) else data)
        members = self._zip.infolist()
        limits.check_bytes(sum(member.file_size for member in members))
        self._members = {
            member.filename: member
            for member in members
            if not member.filename.endswith(("/", ".DS_Store")) and not member.filename.startswith("__MACOSX/")
        }
        self.names = list(self._members)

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
