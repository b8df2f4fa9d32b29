"""Taking a body off the wire, within the limits of size and time."""

import asyncio
import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from betahat.errors import SlowUploadError, StoreError
from betahat.settings import Settings
from betahat.worker.interrupting import unless_interrupted
from betahat_models.core.errors import LimitError

T = TypeVar("T")

IN_MEMORY_BYTES = 2**20
_ABANDONED_SECONDS = 24 * 3600


class Upload:
    """One request's body. Past `IN_MEMORY_BYTES` it goes to a folder of its own, which `close` removes."""

    def __init__(self, settings: Settings, limit: str) -> None:
        self._settings, self._limit = settings, limit
        self.folder: Path | None = None
        self._file: IO[bytes] | None = None
        self._lock: int | None = None
        """On the folder, from before it has a file. The system drops it if this process is killed."""

    async def receive(
        self, receive: Receive, headers: dict[bytes, bytes], when_large: Callable[[], Awaitable[None]]
    ) -> bytes | Path:
        """`when_large` is called as soon as the body proves too large for memory."""
        most, declared = getattr(self._settings, self._limit), headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared) > most:
            raise self._too_large()
        message = _at_once(receive)
        chunks: list[bytes] = []
        size, spooled, more, start = 0, 0, True, time.monotonic()
        while more:
            message = message or await self._next(receive, start + self._seconds_for(size))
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
        if self._file is None:
            return b"".join(chunks)
        self._file.close()  # So that its room is free as soon as it is deleted.
        return Path(self._file.name)

    async def on_disk(self, body: bytes | Path) -> Path:
        """The body as a file, however small it is."""
        if isinstance(body, bytes):
            await asyncio.to_thread(self._spool, [body])
        assert self.folder is not None
        return self.folder / "body"

    async def close(self) -> None:
        if self.folder is not None:
            await asyncio.to_thread(self._remove, self.folder)

    def _seconds_for(self, size: int) -> float:
        """A data set has the time of any other body for each gibibyte."""
        return self._settings.max_upload_seconds * (1 + (size // 2**30 if self._limit == "max_dataset_bytes" else 0))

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
                self.folder = spool_folder(self._settings) / secrets.token_hex(12)
                self.folder.mkdir(mode=0o700, parents=True)
                self._lock = os.open(self.folder, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_EX)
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
    """Those that a killed server left. One that has no file yet may be about to be locked."""
    for folder in spool_folder(settings).glob("*"):
        with suppress(OSError):  # Its owner has it locked, or has just removed it.
            lock = os.open(folder, os.O_RDONLY)
            try:
                if any(folder.iterdir()) or time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(lock)
