"""Finding the encoding of text, and turning it into UTF-8."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeAlias

from betahat.formats.errors import UnreadableError, unknown_format, unreadable
from betahat_models.errors import Notice, quote

Chunks: TypeAlias = Callable[[], Iterable[bytes]]
"""Gives the same bytes, a piece at a time, whenever it is called."""

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE = 4096
_CHUNK = 2**20
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r\x0c\x1a\x1b\x1f"))
_WORD_BEYOND_ASCII = re.compile(r"\w{0,20}[^\x00-\x7f]\w{0,20}")


def to_utf8(data: bytes, encoding: str | None) -> tuple[bytes, tuple[Notice, ...]]:
    """The text as UTF-8 with no byte-order mark. Text that is so already is not copied."""
    if data.startswith(codecs.BOM_UTF8):
        data, encoding = data[len(codecs.BOM_UTF8) :], encoding or "utf-8"

    def chunks() -> Iterable[bytes]:
        return (data,) if data.isascii() else (data[at : at + _CHUNK] for at in range(0, len(data), _CHUNK))

    encoding, notices = _settled(data[:_SAMPLE], chunks, encoding)
    return data if encoding is None else b"".join(_recoded(chunks, encoding)), notices


def to_utf8_in_chunks(start: bytes, chunks: Chunks, encoding: str | None) -> tuple[Chunks, tuple[Notice, ...]]:
    """The same for text that is too large to hold. Its first chunk begins with `start`."""
    if start.startswith(codecs.BOM_UTF8):
        marked, start, encoding = chunks, start[len(codecs.BOM_UTF8) :], encoding or "utf-8"

        def chunks() -> Iterable[bytes]:
            rest = iter(marked())
            return chain([next(rest)[len(codecs.BOM_UTF8) :]], rest)

    found, notices = _settled(start[:_SAMPLE], chunks, encoding)
    return chunks if found is None else lambda: _recoded(chunks, found), notices


def _settled(sample: bytes, chunks: Chunks, encoding: str | None) -> tuple[str | None, tuple[Notice, ...]]:
    """The encoding, or None for valid UTF-8."""
    encoding = encoding or _wide_encoding(sample)
    if encoding is not None:
        return None if codecs.lookup(encoding).name == "utf-8" and _is_utf8(chunks) else encoding, ()
    controls = len(sample) - len(sample.translate(None, _CONTROLS))
    is_utf8 = _is_utf8(chunks)
    # Fixed-width exports pad with NUL, so valid text is allowed more of them than other bytes are.
    if controls > len(sample) * (0.3 if is_utf8 else 0.02):
        raise unknown_format("binary, in no known format")
    return (None, ()) if is_utf8 else _from_windows(chunks)


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" not in data[:64]:
        return None
    # In UTF-16 every other byte of a digit or separator is zero.
    even, odd = data[0:_SAMPLE:2], data[1:_SAMPLE:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > 0.5 * len(high) and low.count(0) < 0.05 * len(low):
            return encoding
    return None


def _is_utf8(chunks: Chunks) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for chunk in chunks():
            if not chunk.isascii() or decoder.getstate()[0]:
                decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _recoded(chunks: Chunks, encoding: str) -> Iterator[bytes]:
    decoder, line, is_first = _decoder(chunks, encoding), 1, True
    for chunk in chain(filter(None, chunks()), [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
            yield (text.removeprefix("\ufeff") if is_first else text).encode()
        except UnicodeError as error:
            raise _not_valid(encoding, line + chunk.count(b"\n", 0, getattr(error, "start", 0))) from None
        line, is_first = line + chunk.count(b"\n"), False


def _decoder(chunks: Chunks, encoding: str) -> codecs.IncrementalDecoder:
    """Python's decoders of UTF-16 and UTF-32 need to be told the byte order where no mark gives it."""
    name = codecs.lookup(encoding).name
    if name in ("utf-16", "utf-32") and not next(iter(chunks()), b"").startswith(tuple(mark for mark, _ in _MARKS)):
        name += "-le"
    return codecs.getincrementaldecoder(name)()


def _not_valid(encoding: str, line: int) -> UnreadableError:
    return unreadable(f"the text is not valid {encoding}; name the right one with the option encoding", line)


def _from_windows(chunks: Chunks) -> tuple[str, tuple[Notice, ...]]:
    """Text that is not UTF-8 is most often from Excel on a Western Windows."""
    decoder, stray_bytes, good_letters, example = codecs.getincrementaldecoder("utf-8")("ignore"), 0, 0, ""
    for chunk in chunks():
        valid = decoder.decode(chunk)
        stray_bytes += len(chunk) - len(valid.encode())
        good_letters += len(valid) - len(valid.encode("ascii", errors="ignore"))
        if not example and not chunk.isascii() and (first := re.search(rb"[\x80-\xff]", chunk)):
            near = chunk[max(first.start() - 20, 0) : first.start() + 40].decode("windows-1252", errors="ignore")
            example = found[0] if (found := _WORD_BEYOND_ASCII.search(near)) else ""
    if good_letters >= stray_bytes:
        return "utf-8", ()  # Windows-1252 hardly ever looks like UTF-8 by chance, so let it fail as damaged UTF-8.
    message = (
        f"the text is not UTF-8, and was read as Windows-1252; if {quote(example)} looks wrong, set the option encoding"
    )
    return "windows-1252", (Notice("encoding_guessed", message),)
