"""A request and an answer, as values that can cross to another process."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import orjson

JSON = "application/json"

CARRIED_HEADERS = frozenset(
    {b"prefer", b"idempotency-key", b"accept-encoding", b"content-encoding", b"inference-header-content-length"}
)
"""Those that a handler may need. The API key is not among them, so it never leaves the server's own process."""


@dataclass(slots=True)
class Call:
    path: dict[str, str]
    query: bytes
    content_type: str
    accept: str
    body: bytes | Path
    """A large body is in a file, which is removed when the call ends."""
    headers: dict[str, str] = field(default_factory=dict)
    """Those of `CARRIED_HEADERS` that were sent."""
    request_id: str | None = None
    scopes: tuple[str, ...] | None = None
    """Those of the caller's key, if one was needed."""


@dataclass(slots=True)
class Reply:
    content: bytes = b""
    media_type: str | None = JSON
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    predicted: tuple[str, int] | None = None
    """The model's name and the number of rows, for the metrics."""
    chunks: Iterator[bytes] | None = None
    """In place of `content`, on a route whose place is `DOWNLOAD`."""


def as_json(document: Any) -> bytes:
    """Numbers at full precision. One that is not finite becomes null."""
    return orjson.dumps(document, default=_fallback, option=orjson.OPT_SERIALIZE_NUMPY)


def _fallback(value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
        return np.ascontiguousarray(value)
    if isinstance(value, np.ndarray):
        return value.tolist()
    raise TypeError(type(value))


def preferred(accept: str, offers: tuple[str, ...]) -> str:
    """The offer that the caller likes best; of equals, the first that they name. Failing that, the first offer."""
    if accept in ("", "*/*", offers[0]):
        return offers[0]
    ranks: dict[str, tuple[float, bool, int]] = {}
    for place, entry in enumerate(accept.lower().split(",")):
        name, _, parameters = entry.partition(";")
        weight = parameters.partition("q=")[2].partition(";")[0].strip() or "1"
        if weight.replace(".", "", 1).isdecimal() and float(weight) > 0:
            ranks.setdefault(name.strip(), (float(weight), "*" not in name, -place))

    def rank(offer: str) -> tuple[float, bool, int]:
        return ranks.get(offer) or ranks.get(offer.partition("/")[0] + "/*") or ranks.get("*/*", (0, False, 0))

    return max(offers, key=rank)
