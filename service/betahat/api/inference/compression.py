"""The content codings gzip and deflate."""

import zlib

from betahat.formats import ReadLimits, UnknownFormatError, gunzip, inflate
from betahat_models.core.errors import quote

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


def unpacked(body: bytes, coding: str, limits: ReadLimits) -> bytes:
    coding = coding.strip().lower()
    if coding in ("", "identity"):
        return body
    if coding not in _WINDOW_BITS:
        raise UnknownFormatError("unknown_format", f"Content-Encoding must be gzip or deflate, not {quote(coding)}")
    return gunzip(body, limits) if coding == "gzip" else inflate(body, limits)


def packed(body: bytes, accepted: str) -> tuple[bytes, dict[str, str]]:
    """Only for a caller who names one coding alone. Most clients list several unasked, and would just be slowed."""
    if (coding := accepted.strip().lower()) not in _WINDOW_BITS:
        return body, {}
    return zlib.compress(body, 1, _WINDOW_BITS[coding]), {"content-encoding": coding}
