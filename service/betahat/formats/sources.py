"""A file's bytes: in memory or on disk, out of any gzip or zip around them, and as UTF-8."""

import codecs
import gzip
import io
import math
import mmap
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import IO, TypeAlias

from betahat.formats.errors import TooLargeError, UnknownFormatError, decoding, unknown_format, unreadable
from betahat.formats.options import ReadLimits
from betahat_models.core.errors import Notice, quote

Source: TypeAlias = bytes | Path

GZIP, ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_MOST_WRAPPINGS = 3
"""A zipped file may be gzipped, and gzipped again on its way. Any more is a file made to waste time."""
_LOCAL_HEADER = struct.Struct("<26xHH")
"""Of a zip file's member. It ends in the lengths of the name and the extra field, which lie between it and the data."""
_START = 4096
_CHUNK = 2**20
_USUAL_RATIO = 20
"""Tables seldom shrink more than this. One that does is measured before it is kept."""
_GREATEST_RATIO = 1032
"""Deflate cannot shrink anything more."""
_LONGEST_LINE = 2**28
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
"""Among more than these, a short file is often given the wrong one."""
_WORD_BEYOND_ASCII = re.compile(r"\w{0,20}[^\x00-\x7f]\w{0,20}")
_DOCUMENTATION = re.compile(r"(.*/)?((read_?me|metadata|licen[cs]e|codebook)[^/]*|index|[^/]*\.(names|md|pdf))", re.I)
_NAME_IT = "name its encoding with the option encoding, such as shift_jis or utf-16-le"


def opened(source: Source) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def bytes_of(source: Source) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()


def mapped(source: Source) -> memoryview:
    """Give the bytes of a file that is not empty, without copying them."""
    if isinstance(source, bytes):
        return memoryview(source)
    with source.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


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
            if archive and not archive.wrapped:
                break
            wrappings += 1
            if wrappings > _MOST_WRAPPINGS:
                raise unreadable("the data is compressed too many times over")
            if folder is None:
                inner: Source = archive.read(archive.wrapped) if archive else gunzip(file.read(), limits)
            else:
                chunks = archive.chunks(archive.wrapped) if archive else gzip_chunks(file)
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
        by_name = {member.filename.replace("\\", "/"): member for member in members}  # as some Windows programs write
        self._members = {
            name: member
            for name, member in by_name.items()
            if not name.endswith(("/", ".DS_Store")) and not name.startswith("__MACOSX/")
        }
        self.names = list(self._members)

    @property
    def wrapped(self) -> str:
        """The name of the one file that it wraps, beside any documentation. A workbook or an .npz file has none."""
        names = [name for name in self.names if not _DOCUMENTATION.fullmatch(name)] or self.names
        return names[0] if len(names) == 1 and not names[0].endswith(".npy") and names[0] not in WORKBOOK_PARTS else ""

    def read(self, name: str) -> bytes:
        with decoding("zip file"), self._open(name) as stream:
            return stream.read(self._members[name].file_size)

    def view(self, name: str, whole: memoryview) -> memoryview:
        """Read a member, in place among the archive's `whole` bytes unless it is compressed."""
        member = self._members[name]
        if member.compress_type != zipfile.ZIP_STORED:
            return memoryview(self.read(name))
        with decoding("zip file"), self._open(name):
            lengths = _LOCAL_HEADER.unpack_from(whole, member.header_offset)
        content = whole[member.header_offset + _LOCAL_HEADER.size + sum(lengths) :][: member.file_size]
        if zlib.crc32(content) != member.CRC:
            raise unreadable(f"the zip file is damaged: {quote(name)} does not match its checksum")
        return content

    def chunks(self, name: str) -> Iterator[bytes]:
        with decoding("zip file"), self._open(name) as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk

    def _open(self, name: str) -> IO[bytes]:
        member = self._members[name]
        if member.flag_bits & 1:
            raise unreadable("the zip file is protected by a password; send it without one")
        # zipfile bounds its output for these two methods only.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise unknown_format("a zip file compressed in an unusual way", "use deflate or gzip")
        return self._zip.open(member)


@dataclass(frozen=True)
class Text:
    source: Source
    encoding: str
    notices: tuple[Notice, ...] = ()

    @staticmethod
    def of(source: Source, encoding: str | None) -> "Text":
        """Open a file in the encoding that is given, or else in the one that is found."""
        if encoding is not None:
            return Text(source, encoding)
        from charset_normalizer import from_bytes

        # Judging one character turns off the library's score for prose, which would read `12€` as `12â‚¬`.
        match = from_bytes(
            _first_line_beyond_ascii(source),
            steps=1,
            chunk_size=1,
            threshold=math.inf,
            cp_isolation=_ENCODINGS,
            preemptive_behaviour=False,
        ).best()
        if match is None:
            raise not_text()
        if match.encoding != "cp1252":
            return Text(source, codecs.lookup(match.encoding).name)
        advice = f"if {quote(_WORD_BEYOND_ASCII.findall(str(match))[0])} looks wrong, set the option encoding"
        notice = Notice("encoding_guessed", f"the text is not UTF-8, and was read as Windows-1252; {advice}")
        return Text(source, "windows-1252", (notice,))

    def chunks(self) -> Iterator[bytes]:
        """Yield the text as UTF-8, with no byte-order mark."""
        decoder = codecs.getincrementaldecoder(self.encoding)()
        chunks = chunks_of(self.source)
        first = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        for index, chunk in enumerate(chain([first], chunks, [b""])):
            try:
                text = decoder.decode(chunk, final=not chunk)
                recoded = chunk if self.encoding == "utf-8" else text.encode()
            except UnicodeError as error:
                line = 1 + sum(above.count(b"\n") for above in islice(chunks_of(self.source), index))
                line += chunk.count(b"\n", 0, getattr(error, "start", 0))
                raise unreadable(f"the text is not valid {self.encoding}; {_NAME_IT}", line) from None
            yield recoded if index else recoded.removeprefix(codecs.BOM_UTF8)

    def start(self) -> bytes:
        """Find the first chunk that is not blank."""
        for chunk in self.chunks():
            if chunk and not chunk.isspace():
                return chunk
        raise unreadable("the data is empty")


def not_text() -> UnknownFormatError:
    return unknown_format("binary, in no known format", f"if it is text, {_NAME_IT}")


def _first_line_beyond_ascii(source: Source) -> bytes:
    """Read as much as tells encodings apart, since a file may not fit in memory. The rest must then agree with it."""
    with opened(source) as file:
        runs = iter(lambda: file.read(_CHUNK) + file.readline(_LONGEST_LINE), b"")
        lines = next(filterfalse(bytes.isascii, runs), b"").splitlines(keepends=True)
    line = next(filterfalse(bytes.isascii, lines), b"")
    return line + bytes(-len(line) % 4)  # In UTF-16 and UTF-32, a line's end has more than one byte.
