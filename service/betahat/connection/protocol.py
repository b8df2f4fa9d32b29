"""A connection for uvicorn, which runs the application on each usual request and hands over at any other."""

import asyncio
import logging
from typing import Any

from starlette.types import Message, Scope
from uvicorn.config import Config
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.server import ServerState

from betahat.connection.heads import Heads

_log = logging.getLogger("uvicorn.error")


class Connection(asyncio.Protocol):
    """uvicorn makes one for each connection, and calls `retire` and `shutdown` as it stops."""

    transport: asyncio.Transport

    def __init__(self, config: Config, server_state: ServerState, app_state: dict[str, Any], _loop: Any = None) -> None:
        self.config, self.server_state, self._app_state = config, server_state, app_state
        self.loop: asyncio.AbstractEventLoop = _loop or asyncio.get_event_loop()
        self.stays_open = True
        self.writable: asyncio.Event | None = None
        """Is there only while the caller is behind in reading."""
        self._exchange: _Exchange | None = None
        self._owed = 0
        """Bytes of the body that have yet to come."""
        self._early = b""
        """Bytes of a next request that came before this one was answered."""
        self._idle_since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        server, client = (tuple((transport.get_extra_info(end) or ())[:2]) for end in ("sockname", "peername"))
        self._heads = Heads({"server": server, "client": client}, self._app_state)
        self.server_state.connections.add(self)  # type: ignore[arg-type]
        self.stays_open = not getattr(self.server_state, "lame_duck", False)

    def connection_lost(self, error: Exception | None) -> None:
        self._let_go()
        self.resume_writing()
        if self._exchange is not None:
            self._exchange.end()

    def pause_writing(self) -> None:
        self.writable = asyncio.Event()

    def resume_writing(self) -> None:
        if self.writable is not None:
            self.writable.set()
            self.writable = None

    def retire(self, within: float) -> None:
        self.stays_open = False

    def shutdown(self) -> None:
        self.stays_open = False
        if self._exchange is None:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        if not self._owed and self._exchange is None:
            start = data.find(b"\r\n\r\n") + 4
            if start < 4 or (request := self._heads.read(data[:start])) is None:
                self._hand_over(data)
                return
            scope, self._owed = request
            self._exchange = _Exchange(self, scope)
            data = data[start:]
        body, rest = data[: self._owed], data[self._owed :]
        self._owed -= len(body)
        if self._exchange is None:  # It was answered without its body.
            self._idle_since = self.loop.time()
            if rest:
                self._hand_over(rest)
            return
        self._exchange.take(body, self._owed > 0)
        if rest:
            self._early += rest
            self.transport.pause_reading()

    def answered(self) -> None:
        self._exchange, self._idle_since = None, self.loop.time()
        if not self.stays_open:
            self.transport.close()
        elif self._early:
            self.transport.resume_reading()
            self._hand_over(self._early)
        elif self._timer is None:
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        """One timer serves many requests, and is set again for the time that is left."""
        self._timer = None
        if self._exchange is None:
            left = self._idle_since + self.config.timeout_keep_alive - self.loop.time()
            if left > 0:
                self._timer = self.loop.call_later(left, self._close_if_idle)
            else:
                self.transport.close()

    def _hand_over(self, data: bytes) -> None:
        self._let_go()
        full = HttpToolsProtocol(self.config, self.server_state, self._app_state, self.loop)
        self.transport.set_protocol(full)
        full.connection_made(self.transport)
        if self.writable is not None:
            full.pause_writing()
        full.data_received(data)

    def _let_go(self) -> None:
        self.server_state.connections.discard(self)
        if self._timer is not None:
            self._timer.cancel()


class _Exchange:
    """One request and its answer, as ASGI has them. The head of the answer waits for its body: they are one write."""

    def __init__(self, connection: Connection, scope: Scope) -> None:
        self._connection = connection
        self._chunks: list[bytes] = []
        self._more, self._ended, self._started = True, False, False
        self._arrival: asyncio.Future[None] | None = None
        self._head = b""
        self._task = connection.loop.create_task(self._run(scope))
        connection.server_state.tasks.add(self._task)

    def take(self, chunk: bytes, more: bool) -> None:
        if self._more and (chunk or not more):
            self._chunks.append(chunk)
            self._more = more
            self._wake()

    def end(self) -> None:
        self._ended = True
        self._wake()

    def _wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    async def _run(self, scope: Scope) -> None:
        connection = self._connection
        try:
            await connection.config.loaded_app(scope, self._receive, self._send)
        except BaseException:  # As in uvicorn, which cancels what is still running when its patience ends.
            _log.exception("Exception in ASGI application")
        finally:
            connection.server_state.tasks.discard(self._task)
            del self._task
        if not self._ended:
            if not self._started or self._head:
                connection.transport.write(STATUS_LINE[500] + b"content-length: 0\r\nconnection: close\r\n\r\n")
            connection.transport.close()

    async def _receive(self) -> Message:
        while not self._ended:
            if chunks := self._chunks:
                self._chunks = []
                return {"type": "http.request", "body": b"".join(chunks), "more_body": self._more}
            self._arrival = self._connection.loop.create_future()
            await self._arrival
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        connection = self._connection
        if connection.writable is not None:
            await connection.writable.wait()
        if self._ended:
            return
        if not self._started:
            self._head, self._started = self._head_of(message["status"], message["headers"]), True
            return
        if len(connection.server_state.tasks) > 1:
            # A write empties the processor's caches, so the requests that are ready all get their answers first.
            await asyncio.sleep(0)
        if self._ended or connection.transport.is_closing():
            self.end()
            return
        connection.transport.writelines((self._head, message.get("body", b"")))
        self._head = b""
        if not message.get("more_body"):
            self.end()
            connection.answered()

    def _head_of(self, status: int, own: list[tuple[bytes, bytes]]) -> bytes:
        connection, named = self._connection, dict(own)
        headers = connection.server_state.default_headers + own
        if named.get(b"connection") == b"close":
            connection.stays_open = False
        elif not connection.stays_open or (b"content-length" not in named and status not in (204, 304)):
            connection.stays_open = False  # With no length, closing is what ends the body.
            headers.append((b"connection", b"close"))
        lines = list(map(b": ".join, headers))
        if len(text := b"".join(lines)) != len(text.translate(None, b"\r\n\0")):
            raise RuntimeError("a header of the answer holds a line end")
        return b"%b%b\r\n\r\n" % (STATUS_LINE[status], b"\r\n".join(lines))
