"""From the head of a usual request to its ASGI scope."""

from typing import Any
from urllib.parse import unquote

import httptools

_LARGEST_BODY = 2**20
"""A body is taken as fast as it comes, so this much can be in memory for each connection."""
_UNUSUAL_HEADERS = frozenset({b"expect", b"transfer-encoding", b"upgrade"})
_OF_EVERY_REQUEST = {
    "type": "http",
    "asgi": {"version": "3.0", "spec_version": "2.3"},
    "http_version": "1.1",
    "scheme": "http",
    "root_path": "",
}
_LENGTH = b"content-length"
_STREAMING = "/datasets"
"""Answers there may have no stated length. Only chunks let a caller tell one that was cut short from a whole one."""


class _Parts:
    """What the parser calls."""

    def __init__(self, head: bytes) -> None:
        self.targets: list[bytes] = []
        self.headers: list[tuple[bytes, bytes]] = []
        self.method, self.is_lasting = "", False
        self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(head)
        finally:
            del self._parser  # It refers to this object, which would then wait for the cycle collector.

    def on_url(self, target: bytes) -> None:
        self.targets.append(target)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self.method = self._parser.get_method().decode()
        self.is_lasting = self._parser.get_http_version() == "1.1" and self._parser.should_keep_alive()


class Heads:
    """Those of one connection. Most differ from the last in their body's length alone, and are not parsed again."""

    def __init__(self, ends: dict[str, Any], app_state: dict[str, Any]) -> None:
        self._shared, self._app_state = _OF_EVERY_REQUEST | ends, app_state
        self._around_length: tuple[bytes, bytes] | None = None
        self._last: dict[str, Any] = {}

    def read(self, head: bytes) -> tuple[dict[str, Any], int] | None:
        """The scope and the length of the body, unless the request is unusual or faulty."""
        before, _, rest = head.partition(b"ength: ")
        digits, _, after = rest.partition(b"\r\n")
        if (before, after) != self._around_length or not (digits.isdigit() and len(digits) < 9):
            if (parsed := self._parse(head)) is None:
                return None
            self._last, digits = parsed
            self._around_length = (before, after) if before.lower().endswith(b"\r\ncontent-l") else None
        if (length := int(digits or 0)) > _LARGEST_BODY:
            return None
        scope = self._last.copy()
        scope["headers"] = [*scope["headers"], (_LENGTH, digits)] if digits else scope["headers"]
        scope["state"] = self._app_state.copy()
        return scope, length

    def _parse(self, head: bytes) -> tuple[dict[str, Any], bytes] | None:
        """A scope without the header Content-Length, and that header's value."""
        try:
            parts = _Parts(head)
            [target] = parts.targets
            url = httptools.parse_url(target)
            path = url.path.decode("ascii")
        except (httptools.HttpParserError, httptools.HttpParserUpgrade, ValueError, AttributeError):
            return None
        named = dict(parts.headers)
        if parts.method not in ("POST", "GET") or not parts.is_lasting or not _UNUSUAL_HEADERS.isdisjoint(named):
            return None
        if len(digits := named.get(_LENGTH, b"")) > 8 or unquote(path).startswith(_STREAMING):
            return None
        own = {
            "method": parts.method,
            "path": unquote(path) if "%" in path else path,
            "raw_path": url.path,
            "query_string": url.query or b"",
            "headers": [header for header in parts.headers if header[0] != _LENGTH],
        }
        return self._shared | own, digits
