"""A file's bytes: in memory or on disk, out of any gzip or zip around them, and as UTF-8."""

import codecs
import gzip
import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, TypeAlias

from betahat.formats.errors import TooLargeError, decoding, unknown_format, unreadable
from betahat.formats.options import ReadLimits
from betahat_models.core.errors import Notice, quote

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
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_WIDE_SAMPLE = 128
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]")
_WORD = re.compile(rb"\w*[\x80-\xff][\w\x80-\xff]*")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x19\x1c-\x1e]")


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


@dataclass(frozen=True)
class Text:
    source: Source
    encoding: str
    notices: tuple[Notice, ...] = ()

    @staticmethod
    def of(source: Source, encoding: str | None) -> "Text":
        """Open a file in the encoding that is given, or else in the one that is found."""
        start = start_of(source)
        if encoding is not None:
            # Python's decoders of these two need a mark to give the byte order.
            lacks_order = codecs.lookup(encoding).name in ("utf-16", "utf-32") and not start.startswith(_WIDE_MARKS)
            return Text(source, codecs.lookup(encoding).name + "-le" if lacks_order else encoding)
        sample, encoding = _find_encoding(source)
        # Fixed-width exports pad with NUL, so Unicode is allowed more control characters than other bytes are.
        decoded = start.decode(encoding or "latin-1", errors="replace")
        if len(_CONTROL.findall(decoded)) > len(decoded) * (0.02 if encoding in (None, "cp1252") else 0.3):
            raise unknown_format("binary, in no known format")
        if encoding is None:
            raise unreadable("the text is not UTF-8 or Windows-1252; name its encoding with the option encoding")
        if encoding != "cp1252":
            return Text(source, encoding)
        advice = f"if {quote(sample.decode(encoding))} looks wrong, set the option encoding"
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
                detail = f"the text is not valid {self.encoding}; name the right one with the option encoding"
                raise unreadable(detail, line) from None
            yield recoded if index else recoded.removeprefix(codecs.BOM_UTF8)

    def start(self) -> bytes:
        """Find the first chunk that is not blank."""
        for chunk in self.chunks():
            if chunk and not chunk.isspace():
                return chunk
        raise unreadable("the data is empty")


def _find_encoding(source: Source) -> tuple[bytes, str | None]:
    """Ask charset-normalizer for a file's encoding. Return the bytes that it judged, and its answer.

    Valid UTF-8 wins whenever it is among the matches, since the library's score would read `12€` as `12â‚¬`.
    """
    sample = start_of(source)[:_WIDE_SAMPLE]
    is_wide = sample.startswith(_WIDE_MARKS) or 4 * sample.count(0) > len(sample)
    if not is_wide and not (sample := _first_word_beyond_ascii(source)):
        return sample, "utf-8"
    from charset_normalizer import from_bytes

    candidates = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"] if is_wide else ["utf_8", "cp1252"]
    matches = from_bytes(sample, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
    return sample, min((codecs.lookup(match.encoding).name for match in matches), key="utf-8".__ne__, default=None)


def _first_word_beyond_ascii(source: Source) -> bytes:
    """Find the first bytes that tell one encoding from another. The rest of the file must then agree with them."""
    for chunk, following in pairwise(chain(chunks_of(source), [b""])):
        if not chunk.isascii() and (first := _BEYOND_ASCII.search(chunk)):
            word = _WORD.search(chunk[max(first.start() - 20, 0) :] + following)
            return word[0] if word else b""
    return b""
