"""The limits on a server's connections: how many there are, and how long each may keep the server waiting.

uvicorn reads and writes the HTTP, and its parser bounds the size of a head. `Connection` stands between it and the
socket, and `ConnectionMiddleware` between it and the application. They find each other through ASGI's `state`.
"""

import asyncio
import logging
import mmap
import resource
from collections.abc import Awaitable
from contextlib import suppress
from time import monotonic
from typing import Any

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.zttp_impl import ZttpProtocol

from betahat.settings import Settings

_STATE_KEY = "betahat.connections"
_CHECK_SECONDS = 0.5
_PIECE_BYTES = 2**18
_DISCARD_BYTES_A_SECOND = 2**16
"""A caller that keeps this pace may finish sending a refused body, since most read their answer only then."""
_FILES_A_CONNECTION = 4
"""Its socket, a spooled body with its lock, and a spooled answer."""
_OTHER_FILES = 256
"""For the database, the children's pipes and the like."""
_log = logging.getLogger("uvicorn.error")


class ConnectionMiddleware:
    """Keeps one process's connections, and tells each when a request is under way. It must be the outermost."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self.settings = app, settings
        self.most = _make_room_for(settings.max_connections)
        self.open: set[Connection] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            scope["state"][_STATE_KEY] = self
            await self._app(scope, receive, send)
            return
        connection: Connection = scope["state"].pop(_STATE_KEY)
        has_body = False

        async def receive_watched() -> Message:
            nonlocal has_body
            connection.awaits_body = not has_body
            message = await receive()
            connection.awaits_body = False
            has_body = not message.get("more_body")
            return message

        def send_paced(message: Message) -> Awaitable[None]:
            is_large = len(message.get("body", b"")) > _PIECE_BYTES
            return self._send_in_pieces(message, send, connection) if is_large else send(message)

        app = self._app if len(self.open) <= self.most else self._refusal()
        connection.requests += 1
        try:
            await app(scope, receive_watched, send_paced)
        finally:
            connection.end_request()

    def admit(self, newcomer: "Connection") -> None:
        """Add a connection. At the limit, it replaces the one whose caller has kept the server waiting longest."""
        if len(self.open) >= self.most and (waiting := [each for each in self.open if each.awaits_caller]):
            min(waiting, key=lambda each: each.heard_at).abort()
        self.open.add(newcomer)

    async def _send_in_pieces(self, message: Message, send: Send, connection: "Connection") -> None:
        """Send a large body no faster than its caller reads, since uvicorn copies all that it is given."""
        body = memoryview(message["body"])
        deadline = monotonic() + self.settings.max_upload_seconds * (1 + len(body) // 2**30)
        for start in range(0, len(body), _PIECE_BYTES):
            await send({**message, "body": bytes(body[start : start + _PIECE_BYTES]), "more_body": True})
            if isinstance(body.obj, mmap.mmap):  # It was spooled, and the pages just read would stay resident.
                body.obj.madvise(mmap.MADV_DONTNEED)
            if monotonic() > deadline:
                connection.abort()
            await asyncio.sleep(0)  # A quick reader must not hold up the others, and uvicorn learns of an abort.
            if not connection.is_open:
                return
        await send({**message, "body": b""})

    def _refusal(self) -> ASGIApp:
        detail = f"too many requests are under way for the limit max_connections, of {self.most:,}; try again soon"
        problem = {"status": 503, "title": "Service Unavailable", "detail": detail, "code": "busy"}
        return JSONResponse(problem, 503, {"retry-after": "5", "connection": "close"}, "application/problem+json")


class Connection(asyncio.Protocol):
    """uvicorn's protocol, cut off when its caller is too slow to send a head or to read an answer.

    That protocol is zttp, since the default, httptools, drops the body of a request that offers HTTP/2.
    """

    _transport: asyncio.Transport

    def __init__(self, app_state: dict[str, Any], **arguments: Any) -> None:
        self._owner: ConnectionMiddleware = app_state[_STATE_KEY]
        self._http: asyncio.Protocol = ZttpProtocol(app_state=app_state | {_STATE_KEY: self}, **arguments)
        self.is_open = True
        self.requests = 0
        """Those under way. One may begin while the last is tidying up."""
        self.awaits_body = False
        self.heard_at = monotonic()
        """When the caller last sent or took something."""
        self._idle_since = self._written_at = self.heard_at
        self._received = self._unwritten = 0

    @property
    def awaits_caller(self) -> bool:
        return not self.requests or self.awaits_body or self._unwritten > 0

    def end_request(self) -> None:
        self.requests -= 1
        self.awaits_body = False
        self._received = 0
        self._idle_since = self.heard_at = monotonic()

    def abort(self) -> None:
        self._owner.open.discard(self)
        self._transport.abort()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._timer = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._check)
        self._owner.admit(self)
        self._http.connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        self._timer.cancel()
        self._owner.open.discard(self)
        self._http.connection_lost(error)
        self._http = asyncio.Protocol()  # The two refer to each other, and would wait for the cycle collector.

    def data_received(self, data: bytes) -> None:
        self.heard_at = monotonic()
        self._received += len(data)
        self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._written_at = self.heard_at = monotonic()
        self._http.resume_writing()

    def _check(self) -> None:
        """Cut off a caller that is overdue. Looking now and then spares each request a timer of its own."""
        now, settings = monotonic(), self._owner.settings
        unwritten = self._transport.get_write_buffer_size()
        if unwritten != self._unwritten:
            self._unwritten, self._written_at = unwritten, now
        if unwritten:
            self._idle_since = now
            is_overdue = now - self._written_at > settings.max_upload_pause_seconds
        else:
            allowed = settings.max_header_seconds + self._received / _DISCARD_BYTES_A_SECOND
            is_overdue = not self.requests and now - self._idle_since > allowed
        if is_overdue:
            self.abort()
        else:
            self._timer = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._check)


def _make_room_for(connections: int) -> int:
    """Raise the soft limit on open files to what these connections need, and return how many fit."""
    needed = _FILES_A_CONNECTION * connections + _OTHER_FILES
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (needed if limit == resource.RLIM_INFINITY else limit for limit in limits)
    if soft < needed:
        with suppress(ValueError, OSError):  # macOS has a ceiling below the hard limit that it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), limits[1]))
            soft = min(needed, hard)
    if soft >= needed:
        return connections
    fitting = max(soft - _OTHER_FILES, soft // 4) // _FILES_A_CONNECTION
    _log.warning("A limit of %d open files lowers max_connections from %d to %d", soft, connections, fitting)
    return fitting
