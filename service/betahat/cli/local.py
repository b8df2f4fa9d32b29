"""The service with no server: a transport that calls the application in this process, on the data directory.

The store's transactions and its stamp make that safe beside a running server, as they do for several workers.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeVar

import httpx
from fastapi import Request

from betahat.api.workers import Workers
from betahat.app import create_app
from betahat.client.session import PROGRESS
from betahat.operations.training import SAVING
from betahat.settings import Settings
from betahat.workers.cores import share_of_cores
from betahat_models.core.errors import unwatched

T = TypeVar("T")

_TELL_SECONDS = 0.1
_NO_UPLOAD_LIMITS = dict.fromkeys(("max_fit_bytes", "max_predict_bytes", "max_upload_seconds"), sys.maxsize)


class _LocalWorkers(Workers):
    """A command has no other caller to stall, so it starts a child only to fit, within the limits on fits."""

    async def in_child(self, request: Request, function: Callable[..., T], *arguments: Any) -> T:
        with share_of_cores(self._settings.data_dir) as threads:
            return function(replace(self._service, threads=threads), *arguments)


class LocalTransport(httpx.BaseTransport):
    """The application's lifespan is not run, so there are no jobs, and a fit is answered when it is done."""

    def __init__(self, settings: Settings) -> None:
        self._app = app = create_app(settings.model_copy(update=_NO_UPLOAD_LIMITS))
        app.state.workers = _LocalWorkers(app.state.service, app.state.background)
        app.state.access = SimpleNamespace(is_open=True)  # Whoever can open the store needs no key.
        self.store_name: str = app.state.service.database.name

    def close(self) -> None:
        self._app.state.service.close()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return asyncio.run(self._watched(request))

    async def _watched(self, request: httpx.Request) -> httpx.Response:
        """Answer a request, and tell its progress. An error in telling stops the work, unless that is saving."""
        progress = request.extensions.get(PROGRESS, unwatched)
        reached = (0.0, "starting")

        def note(share: float, stage: str) -> None:
            nonlocal reached
            reached = share, stage

        self._app.state.workers.progress = note
        work = asyncio.create_task(self._answer(request))
        try:
            while not work.done() and reached[1] != SAVING:
                progress(*reached)
                await asyncio.wait([work], timeout=_TELL_SECONDS)
            return await work
        finally:
            work.cancel()
            await asyncio.wait([work])
            await self._app.state.background.fit_pool.close()

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        assert isinstance(request.stream, Iterable)
        headers = {name: value for name, value in request.headers.items() if name in ("accept", "content-type")}
        sent = httpx.Request(request.method, request.url, headers=headers, content=_asynchronously(request.stream))
        response = await httpx.ASGITransport(self._app).handle_async_request(sent)
        return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())


async def _asynchronously(chunks: Iterable[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
