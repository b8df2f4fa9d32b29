"""Taking a body off the wire, within the limits of size and time, and splitting a form into its file and its options.

FastAPI would read a declared body whole, before the key is checked, and by its Content-Type. Ours can be gigabytes,
in a format that its content decides. So an endpoint declares it as a dependency, and `Workers` receive it.
"""

import asyncio
import io
import re
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from betahat.api.schemas.base import RequestModel
from betahat.errors import SlowUploadError, StoreError
from betahat.formats import Source, UnreadableError
from betahat.settings import Settings
from betahat.workers.cores import locked
from betahat.workers.pool import unless_interrupted
from betahat_models.core.errors import LimitError, OptionError, quote

T = TypeVar("T")

IN_MEMORY_BYTES = 2**20
_ABANDONED_SECONDS = 24 * 3600
_CARRIED_HEADERS = frozenset(
    {b"prefer", b"idempotency-key", b"accept-encoding", b"content-encoding", b"inference-header-content-length"}
)
"""The API key is not among them, so it never leaves the server's own process."""

_ESCAPED = re.compile(rb"%(22|0A|0D)")
"""Browsers and curl write so the three signs in a file's name that would end its header."""
_MAX_FIELDS = 10_000
_MAX_FIELD_BYTES = 8 * 2**20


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

    _file: IO[bytes] | None = None
    _cleanup: ExitStack | None = None

    def __init__(self, request: Request, schema: type[RequestModel], settings: Settings) -> None:
        self.request = request
        self.schema = schema
        self._settings = settings

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_error: object) -> None:
        if self._cleanup is not None:
            await asyncio.to_thread(self._cleanup.close)

    async def receive(self, when_large: Callable[[], Awaitable[None]] | None = None) -> Call:
        """Wait for all of the body. `when_large` is called as soon as it proves too large for memory."""
        scope, receive = self.request.scope, self.request.receive
        headers: dict[bytes, bytes] = dict(scope["headers"])
        most = getattr(self._settings, self.schema.body_limit)
        declared = headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared) > most:
            raise self._too_large(most)
        chunks: list[bytes] = []
        size = spooled = 0
        started = time.monotonic()
        message = _at_once(receive) or await self._next(started, size)
        while True:
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message.get("body", b""))
            more = message.get("more_body", False)
            size += len(chunks[-1])
            if size > most:
                raise self._too_large(most)
            if size > IN_MEMORY_BYTES and (not more or size - spooled > IN_MEMORY_BYTES):
                if not spooled and when_large is not None:
                    await when_large()
                await asyncio.to_thread(self._spool, chunks)
                chunks = []
                spooled = size
            if not more:
                break
            message = await self._next(started, size)
        return Call(
            scope["path_params"],
            scope["query_string"],
            headers.get(b"content-type", b"").decode("latin-1"),
            headers.get(b"accept", b"").decode("latin-1"),
            self._closed_file() if spooled else b"".join(chunks),
            {name.decode(): headers[name].decode("latin-1") for name in _CARRIED_HEADERS.intersection(headers)},
            scope.get("auth"),
        )

    async def on_disk(self, content: bytes | Path) -> Path:
        """Give the body as a file, however small it is."""
        if isinstance(content, bytes):
            await asyncio.to_thread(self._spool, [content])
        return self._closed_file()

    def _closed_file(self) -> Path:
        assert self._file is not None
        self._file.close()  # So that its room is free as soon as it is deleted.
        return Path(self._file.name)

    def _too_large(self, most: int) -> LimitError:
        detail = f"the body is larger than the limit {self.schema.body_limit}, of {most:,} bytes"
        return LimitError("limit_exceeded", detail)

    async def _next(self, started: float, size: int) -> Message:
        """Wait for more, after `size` bytes. A data set has the time of any other body for each gibibyte."""
        gibibytes = size // 2**30 if self.schema.body_limit == "max_dataset_bytes" else 0
        left = started + self._settings.max_upload_seconds * (1 + gibibytes) - time.monotonic()
        pause = self._settings.max_upload_pause_seconds
        try:
            async with asyncio.timeout(min(left, pause)):
                return await self.request.receive()
        except TimeoutError:
            limit = "max_upload_seconds" if left < pause else "max_upload_pause_seconds"
            detail = f"the body came too slowly for the limit {limit}, of {getattr(self._settings, limit):g} seconds"
            raise SlowUploadError("upload_too_slow", detail) from None

    def _spool(self, chunks: list[bytes]) -> None:
        try:
            if self._file is None:
                self._cleanup = ExitStack()
                folder = self._settings.spool_dir / secrets.token_hex(12)
                folder.mkdir(mode=0o700, parents=True)
                self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                self._cleanup.enter_context(locked(folder, wait=True))
                self._file = self._cleanup.enter_context((folder / "body").open("wb", buffering=0))
            for chunk in chunks:
                view = memoryview(chunk)
                while view:
                    view = view[self._file.write(view) :]
        except OSError as error:
            raise StoreError("store_unavailable", f"the upload cannot be written to disk: {error.strerror}") from error


def _at_once(receive: Receive) -> Message | None:
    """Take the next message if it has already arrived, as a small body has. That saves setting a timer."""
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


def remove_abandoned_uploads(settings: Settings) -> None:
    """Remove those that a killed server left. One that has no file yet may be about to be locked."""
    for folder in settings.spool_dir.glob("*"):
        with suppress(OSError):  # Its owner has it locked, or has just removed it.
            if any(folder.iterdir()) or time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                with locked(folder):
                    shutil.rmtree(folder, ignore_errors=True)


def is_form(content_type: str) -> bool:
    return content_type[:19].lower() == "multipart/form-data"


def _parameters(header: str | bytes) -> dict[bytes, bytes]:
    try:
        return parse_options_header(header)[1]
    except (ValueError, TypeError, LookupError) as error:
        raise UnreadableError("unreadable", "a header of the multipart body cannot be read") from error


class Form(NamedTuple):
    file: Source
    fields: list[tuple[str, str]]
    file_name: str | None = None


def read_form(body: Source, content_type: str) -> Form:
    """Split a form into its file and its fields. A body that is no form is itself the file."""
    if not is_form(content_type) or not (boundary := _parameters(content_type).get(b"boundary")):
        return Form(body, [])
    with ExitStack() as stack:
        source = stack.enter_context(body.open("rb") if isinstance(body, Path) else io.BytesIO(body))
        target = body.with_name("file") if isinstance(body, Path) else None
        form = _Form(stack.enter_context(target.open("wb") if target else io.BytesIO()))
        try:
            parser = MultipartParser(boundary, form.callbacks())
            while chunk := source.read(2**20):
                parser.write(chunk)
        except (FormParserError, UnicodeDecodeError) as error:
            raise UnreadableError("unreadable", f"the multipart body is damaged: {error}") from error
        if not form.ended:
            raise UnreadableError("unreadable", "the multipart body is cut short: its closing boundary is missing")
        file = form.file.getvalue() if isinstance(form.file, io.BytesIO) else target or b""
        return Form(file, form.fields, form.file_name)


class _Form:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.ended = file, False
        self.fields: list[tuple[str, str]] = []
        self.file_name: str | None = None
        self._has_file, self._field_bytes = False, 0
        self._name, self._header, self._value = "", bytearray(), bytearray()

    def callbacks(self) -> Any:
        return {
            "on_header_field": lambda data, start, end: self._keep(self._header, data[start:end]),
            "on_header_value": lambda data, start, end: self._keep(self._value, data[start:end]),
            "on_header_end": self._end_header,
            "on_part_data": self._data,
            "on_part_end": self._end_part,
            "on_end": self._end,
        }

    def _keep(self, buffer: bytearray, data: bytes) -> None:
        self._field_bytes += len(data)
        if self._field_bytes > _MAX_FIELD_BYTES or len(self.fields) > _MAX_FIELDS:
            detail = f"a form's options are limited to {_MAX_FIELDS:,} fields and {_MAX_FIELD_BYTES:,} bytes"
            raise LimitError("limit_exceeded", f"{detail}; the data goes in the field named file")
        buffer += data

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            parameters = _parameters(bytes(self._value))
            self._name = parameters.get(b"name", b"").decode()
            if b"filename" in parameters and self._name != "file":
                raise OptionError("unknown_option", f'the data goes in the field "file", not in {quote(self._name)}')
            if self._name == "file" and self._has_file:
                raise OptionError("conflicting_option", "the form has two files; send one")
            self._has_file |= self._name == "file"
            name = _ESCAPED.sub(lambda sign: bytes.fromhex(sign[1].decode()), parameters.get(b"filename", b""))
            self.file_name = name.decode(errors="replace") or self.file_name
        self._header, self._value = bytearray(), bytearray()

    def _data(self, data: bytes, start: int, end: int) -> None:
        if self._name == "file":
            self.file.write(memoryview(data)[start:end])
        else:
            self._keep(self._value, data[start:end])

    def _end_part(self) -> None:
        if self._name != "file":
            self.fields.append((self._name, self._value.decode()))
        self._name, self._value = "", bytearray()

    def _end(self) -> None:
        self.ended = True
