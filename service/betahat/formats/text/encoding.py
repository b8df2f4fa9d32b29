"""Finding the encoding of text, and turning it into UTF-8."""

import codecs
import re

from betahat.formats.errors import unknown_format, unreadable
from betahat_models.errors import Notice, quote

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
    encoding = encoding or _wide_encoding(data)
    if encoding is not None:
        return _recode(data, encoding), ()
    sample = data[:_SAMPLE]
    controls = len(sample) - len(sample.translate(None, _CONTROLS))
    is_utf8 = _is_utf8(data)
    # Fixed-width exports pad with NUL, so valid text is allowed more of them than other bytes are.
    if controls > len(sample) * (0.3 if is_utf8 else 0.02):
        raise unknown_format("binary, in no known format")
    return (data, ()) if is_utf8 else _from_windows(data)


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


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _CHUNK):
            decoder.decode(data[start : start + _CHUNK], final=start + _CHUNK >= len(data))
    except UnicodeDecodeError:
        return False
    return True


def _recode(data: bytes, encoding: str) -> bytes:
    if codecs.lookup(encoding).name == "utf-8" and _is_utf8(data):
        return data
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise unreadable(
            f"the text is not valid {encoding}; name the right one with the option encoding", line
        ) from None


def _from_windows(data: bytes) -> tuple[bytes, tuple[Notice, ...]]:
    """Text that is not UTF-8 is most often from Excel on a Western Windows."""
    valid = data.decode(errors="ignore")
    stray_bytes = len(data) - len(valid.encode())
    good_letters = len(valid) - len(valid.encode("ascii", errors="ignore"))
    # Windows-1252 hardly ever looks like UTF-8 by chance, so this is UTF-8 with damage: let it fail as such.
    text = _recode(data, "utf-8" if good_letters >= stray_bytes else "windows-1252")
    first = re.search(rb"[\x80-\xff]", text)
    start = first.start() if first else 0
    example = _WORD_BEYOND_ASCII.search(text[max(start - 20, 0) : start + 40].decode(errors="ignore"))
    message = (
        f"the text is not UTF-8, and was read as Windows-1252; if {quote(example[0] if example else '')} "
        "looks wrong, set the option encoding"
    )
    return text, (Notice("encoding_guessed", message),)
