"""Taking a body off the wire, within the limits of size and time."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from betahat.errors import SlowUploadError, StoreError
from betahat.settings import Settings
from betahat_models.errors import LimitError

T = TypeVar("T")

IN_MEMORY_BYTES = 2**20
_ABANDONED_SECONDS = 24 * 3600


class Upload:
    """One request's body. Past `IN_MEMORY_BYTES` it goes to a folder of its own, which `close` removes."""

    def __init__(self, settings: Settings, limit: str) -> None:
        self._settings, self._limit = settings, limit
        self.folder: Path | None = None
        self._file: IO[bytes] | None = None

    async def receive(
        self, receive: Receive, headers: dict[bytes, bytes], when_large: Callable[[], Awaitable[None]]
    ) -> bytes | Path:
        """`when_large` is called as soon as the body proves too large for memory."""
        most, declared = getattr(self._settings, self._limit), headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared) > most:
            raise self._too_large()
        message = _at_once(receive)
        chunks: list[bytes] = []
        size, spooled, more, deadline = 0, 0, True, time.monotonic() + self._settings.max_upload_seconds
        while more:
            message = message or await self._next(receive, deadline)
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunk, more, message = message.get("body", b""), message.get("more_body", False), None
            if (size := size + len(chunk)) > most:
                raise self._too_large()
            chunks.append(chunk)
            if size > IN_MEMORY_BYTES and (not more or size - spooled > IN_MEMORY_BYTES):
                if not spooled:
                    await when_large()
                await asyncio.to_thread(self._spool, chunks)
                chunks, spooled = [], size
        return b"".join(chunks) if self.folder is None else self.folder / "body"

    async def close(self) -> None:
        if self.folder is not None:
            await asyncio.to_thread(self._remove, self.folder)

    def _too_large(self) -> LimitError:
        most = getattr(self._settings, self._limit)
        return LimitError("limit_exceeded", f"the body is larger than the limit {self._limit}, of {most:,} bytes")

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
                spool_folder(self._settings).mkdir(exist_ok=True)
                self.folder = Path(tempfile.mkdtemp(dir=spool_folder(self._settings)))
                self._file = (self.folder / "body").open("wb", buffering=0)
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


async def unless_abandoned(receive: Receive, work: Awaitable[T]) -> T:
    """Do the work, but cancel it if the caller hangs up. The body must have been received."""
    task, hung_up = asyncio.ensure_future(work), asyncio.ensure_future(_hang_up(receive))
    try:
        await asyncio.wait([task, hung_up], return_when=asyncio.FIRST_COMPLETED)
    finally:
        hung_up.cancel()
        if task.cancel():
            await asyncio.wait([task])  # Its process must be gone before its upload is removed.
    if task.cancelled():
        raise ClientDisconnect
    return task.result()


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def spool_folder(settings: Settings) -> Path:
    return settings.data_dir.absolute() / "uploads"


def remove_abandoned_uploads(settings: Settings) -> None:
    """Those that a killed server left. Newer ones may belong to another that is running."""
    for folder in spool_folder(settings).glob("*"):
        with suppress(FileNotFoundError):  # Its owner, or another worker, has just removed it.
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
