"""Taking a body off the wire, within the limits of size and time.

FastAPI would read a declared body whole, before the key is checked, and by its Content-Type. Ours can be gigabytes,
in a format that its content decides. So an endpoint declares it as a dependency, and `Workers` receive it.
"""

import asyncio
import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from betahat.api.schemas.base import RequestModel
from betahat.errors import SlowUploadError, StoreError
from betahat.settings import Settings
from betahat.workers.pool import unless_interrupted
from betahat_models.core.errors import LimitError

T = TypeVar("T")

IN_MEMORY_BYTES = 2**20
_ABANDONED_SECONDS = 24 * 3600
_CARRIED_HEADERS = frozenset(
    {b"prefer", b"idempotency-key", b"accept-encoding", b"content-encoding", b"inference-header-content-length"}
)
"""The API key is not among them, so it never leaves the server's own process."""


@dataclass(slots=True)
class Call:
    """A request that has arrived, as a value that can cross to a child process or be stored as a job."""

    path: dict[str, str]
    query: bytes
    content_type: str
    accept: str
    body: bytes | Path
    """A large body is in a file, which is removed when the call ends."""
    headers: dict[str, str] = field(default_factory=dict)
    scopes: tuple[str, ...] | None = None
    """Those of the caller's key, if one was needed."""


class RequestBody:
    """A request's body, yet to be received. Past `IN_MEMORY_BYTES` it goes to a folder that is removed on exit."""

    def __init__(self, request: Request, schema: type[RequestModel]) -> None:
        self.request = request
        self.schema = schema
        self._settings: Settings = request.app.state.service.settings
        self._folder: Path | None = None
        self._file: IO[bytes] | None = None
        self._lock: int | None = None
        """On the folder, from before it has a file. The system drops it if this process is killed."""

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_error: object) -> None:
        if self._folder is not None:
            await asyncio.to_thread(self._remove, self._folder)

    async def receive(self, when_large: Callable[[], Awaitable[None]] | None = None) -> Call:
        """Wait for all of the body. `when_large` is called as soon as it proves too large for memory."""
        scope = self.request.scope
        headers: dict[bytes, bytes] = dict(scope["headers"])
        return Call(
            scope["path_params"],
            scope["query_string"],
            headers.get(b"content-type", b"").decode("latin-1"),
            headers.get(b"accept", b"").decode("latin-1"),
            await self._content(headers.get(b"content-length", b""), when_large),
            {name.decode(): headers[name].decode("latin-1") for name in _CARRIED_HEADERS.intersection(headers)},
            scope.get("auth"),
        )

    async def on_disk(self, content: bytes | Path) -> Path:
        """The body as a file, however small it is."""
        if isinstance(content, bytes):
            await asyncio.to_thread(self._spool, [content])
        assert self._folder is not None
        return self._folder / "body"

    async def _content(self, declared: bytes, when_large: Callable[[], Awaitable[None]] | None) -> bytes | Path:
        most = getattr(self._settings, self.schema.body_limit)
        if declared.isdigit() and int(declared) > most:
            raise self._too_large()
        receive = self.request.receive
        message = _at_once(receive)
        chunks: list[bytes] = []
        size = spooled = 0
        started = time.monotonic()
        more = True
        while more:
            message = message or await self._next(receive, started + self._seconds_for(size))
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message.get("body", b""))
            more = message.get("more_body", False)
            message = None
            size += len(chunks[-1])
            if size > most:
                raise self._too_large()
            if size > IN_MEMORY_BYTES and (not more or size - spooled > IN_MEMORY_BYTES):
                if not spooled and when_large is not None:
                    await when_large()
                await asyncio.to_thread(self._spool, chunks)
                chunks = []
                spooled = size
        if self._file is None:
            return b"".join(chunks)
        self._file.close()  # So that its room is free as soon as it is deleted.
        return Path(self._file.name)

    def _seconds_for(self, size: int) -> float:
        """The time for this much of the body. A data set has that of any other body for each gibibyte."""
        gibibytes = size // 2**30 if self.schema.body_limit == "max_dataset_bytes" else 0
        return self._settings.max_upload_seconds * (1 + gibibytes)

    def _too_large(self) -> LimitError:
        limit = self.schema.body_limit
        detail = f"the body is larger than the limit {limit}, of {getattr(self._settings, limit):,} bytes"
        return LimitError("limit_exceeded", detail)

    async def _next(self, receive: Receive, deadline: float) -> Message:
        left, pause = deadline - time.monotonic(), self._settings.max_upload_pause_seconds
        try:
            async with asyncio.timeout(min(left, pause)):
                return await receive()
        except TimeoutError:
            limit = "max_upload_seconds" if left < pause else "max_upload_pause_seconds"
            detail = f"the body came too slowly for the limit {limit}, of {getattr(self._settings, limit):g} seconds"
            raise SlowUploadError("upload_too_slow", detail) from None

    def _spool(self, chunks: list[bytes]) -> None:
        try:
            if self._file is None:
                self._folder = spool_folder(self._settings) / secrets.token_hex(12)
                self._folder.mkdir(mode=0o700, parents=True)
                self._lock = os.open(self._folder, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_EX)
                self._file = (self._folder / "body").open("wb", buffering=0)
            for chunk in chunks:
                view = memoryview(chunk)
                while view:
                    view = view[self._file.write(view) :]
        except OSError as error:
            raise StoreError("store_unavailable", f"the upload cannot be written to disk: {error.strerror}") from error

    def _remove(self, folder: Path) -> None:
        if self._file is not None:
            self._file.close()
        shutil.rmtree(folder, ignore_errors=True)
        if self._lock is not None:
            os.close(self._lock)


def _at_once(receive: Receive) -> Message | None:
    """The next message, if it has already arrived, as a small body has. That saves setting a timer."""
    waiting = receive().__await__()
    try:
        next(waiting)
    except StopIteration as arrived:
        message: Message = arrived.value
        return message
    waiting.close()
    return None


async def unless_abandoned(receive: Receive, work: Awaitable[T], grace: float = 0) -> T:
    """Do the work, but past `grace` seconds cancel it if the caller has hung up. The body must have been received."""
    if (task := await unless_interrupted(work, _hang_up(receive, grace))).cancelled():
        raise ClientDisconnect
    return task.result()


async def _hang_up(receive: Receive, grace: float) -> None:
    await asyncio.sleep(grace)
    while (await receive())["type"] != "http.disconnect":
        pass


def spool_folder(settings: Settings) -> Path:
    return settings.data_dir.absolute() / "uploads"


def remove_abandoned_uploads(settings: Settings) -> None:
    """Remove those that a killed server left. One that has no file yet may be about to be locked."""
    for folder in spool_folder(settings).glob("*"):
        with suppress(OSError):  # Its owner has it locked, or has just removed it.
            lock = os.open(folder, os.O_RDONLY)
            try:
                if any(folder.iterdir()) or time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(lock)
