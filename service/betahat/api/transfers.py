"""Uploads and downloads of data sets. They can take hours, so each kind has child processes that do nothing else."""

import asyncio
import logging
import math
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import orjson
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from betahat.api.decoding import decode
from betahat.api.fits import Fits
from betahat.api.messages import Call, Reply
from betahat.api.receiving import unless_abandoned
from betahat.api.route import Route
from betahat.api.running import transfer_in_child
from betahat.api.sending import head_of
from betahat.compute.pool import Allowance, Pool
from betahat.errors import StoreError
from betahat.operations.datasets import checked_id, discard
from betahat.operations.service import Service
from betahat_models.core.errors import BetahatError

_DOWNLOADS = 4
_IDLE_SECONDS = 30
"""The children are stopped after this long with nothing to do, since most servers seldom need them."""
_LARGE_BYTES = 2**24
"""After such an upload they are stopped at once, so that the fit that follows has their memory."""
_log = logging.getLogger("uvicorn.error")


class Transfers:
    def __init__(self, service: Service, fits: Fits) -> None:
        self._service, self._settings, self._fits = service, service.settings, fits
        preload = ("betahat.api.running", "betahat.operations.uploads")
        self._uploads = Pool(self._settings.fit_workers, Allowance.for_fits(self._settings), preload)
        self._downloads = Pool(_DOWNLOADS, Allowance.for_requests(self._settings), ("betahat.api.running",))
        self._retiring: asyncio.Task[None] | None = None

    async def warm(self) -> None:
        await self._uploads.warm()
        self._retire_later()

    async def close(self) -> None:
        if self._retiring is not None:
            self._retiring.cancel()
        await self._stop_idle()

    async def check(self, route: Route, scope: Scope) -> None:
        """Refuse what can be refused before the body is sent, which may take hours."""
        await asyncio.to_thread(self._check, route, scope)

    def _check(self, route: Route, scope: Scope) -> None:
        path, declared = scope.get("path_params") or {}, dict(scope["headers"]).get(b"content-length", b"")
        decode(Call(path, scope["query_string"], "", "", b""), route.request, self._service.read_limits)
        if "id" in path:
            self._service.datasets.get(checked_id(path["id"]))
        free = shutil.disk_usage(self._settings.data_dir).free
        if declared.isdigit() and free < int(declared) <= self._settings.max_dataset_bytes:
            raise StoreError("store_unavailable", f"the data directory has room for only {free:,} bytes")

    async def take(self, route: Route, call: Call, receive: Receive) -> Reply:
        assert isinstance(call.body, Path)
        size = call.body.stat().st_size or self._settings.max_dataset_bytes  # With no body, files are registered.
        try:
            work = self._run(self._uploads, route, call, _no_questions, patience=1 + size // 2**30)
            reply = await unless_abandoned(receive, work)
        except (ClientDisconnect, BetahatError):  # The child was killed, perhaps while it was storing its files.
            await asyncio.to_thread(discard, self._service, call.body.parent.name)
            raise
        if size > _LARGE_BYTES:
            await self._uploads.close()
        assert reply is not None
        return reply

    async def give(self, route: Route, call: Call, receive: Receive, send: Send) -> Reply | None:
        """None once an answer has begun. One that fails later is left unfinished, which its caller can tell."""
        has_begun = False

        async def pass_on(message: Reply | bytes) -> None:
            nonlocal has_begun
            has_begun = True
            chunk = {"type": "http.response.body", "body": message, "more_body": True}
            await send(head_of(message, has_length=False) if isinstance(message, Reply) else chunk)

        try:
            work = self._run(self._downloads, route, call, pass_on, patience=math.inf)  # Its reader sets the pace.
            refusal = await unless_abandoned(receive, work)
        except (ClientDisconnect, BetahatError):
            if has_begun:
                return None
            raise
        if not has_begun:
            return refusal
        if refusal is None:
            await send({"type": "http.response.body", "body": b""})
        else:
            _log.warning("A download was cut off: %s", orjson.loads(refusal.content)["detail"])
        return None

    async def _run(
        self, pool: Pool, route: Route, call: Call, answer: Callable[[Any], Awaitable[None]], patience: float
    ) -> Reply | None:
        try:
            async with self._fits.until_stopped():
                task = (route.method, route.path, self._settings, call)
                return await pool.run(transfer_in_child, *task, answer=answer, patience=patience)
        finally:
            self._retire_later()

    def _retire_later(self) -> None:
        async def retire() -> None:
            await asyncio.sleep(_IDLE_SECONDS)
            await asyncio.shield(self._stop_idle())

        if self._retiring is not None:
            self._retiring.cancel()
        self._retiring = asyncio.create_task(retire())

    async def _stop_idle(self) -> None:
        await self._uploads.close()
        await self._downloads.close()


async def _no_questions(question: object) -> None:
    raise TypeError(question)
