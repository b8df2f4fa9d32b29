"""Turning a file's bytes into UTF-8, a chunk at a time."""

import codecs
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise

from betahat.formats.errors import unknown_format, unreadable
from betahat.formats.sources import Source, chunks_of, start_of
from betahat_models.core.errors import Notice, quote

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_WIDE_SAMPLE = 128
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]")
_WORD = re.compile(rb"\w*[\x80-\xff][\w\x80-\xff]*")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x19\x1c-\x1e]")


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
        sample = start[:_WIDE_SAMPLE]
        if sample.startswith(_WIDE_MARKS) or 4 * sample.count(0) > len(sample):
            encoding = _detect(sample, ["utf_16", "utf_32", "utf_16_le", "utf_16_be"])
        else:
            sample = _first_word_beyond_ascii(source)
            encoding = _detect(sample, ["utf_8", "cp1252"]) if sample else "utf-8"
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


def _detect(sample: bytes, candidates: list[str]) -> str | None:
    """Choose among encodings. Valid UTF-8 always wins: the library's own score would read `12€` as `12â‚¬`."""
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
    return min((codecs.lookup(match.encoding).name for match in matches), key="utf-8".__ne__, default=None)


def _first_word_beyond_ascii(source: Source) -> bytes:
    """Find the first bytes that tell one encoding from another. The rest of the file must then agree with them."""
    for chunk, following in pairwise(chain(chunks_of(source), [b""])):
        if not chunk.isascii() and (first := _BEYOND_ASCII.search(chunk)):
            word = _WORD.search(chunk[max(first.start() - 20, 0) :] + following)
            return word[0] if word else b""
    return b""
