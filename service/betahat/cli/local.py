"""The service with no server: a transport that runs each route's handler itself, on the data directory.

The store's transactions and its stamp make that safe beside a running server, as they do for several workers.
"""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
from starlette.routing import compile_path

from betahat.api.job_requests import PRELOAD
from betahat.api.messages import Call, Reply
from betahat.api.problems import problem, problem_of
from betahat.api.receiving import IN_MEMORY_BYTES, spool_folder
from betahat.api.route import Place, Route
from betahat.api.routes import ROUTES
from betahat.api.running import fit_in_child, handle
from betahat.client.session import PROGRESS
from betahat.compute.cores import share_of_cores
from betahat.operations.service import Service
from betahat.operations.training import SAVING
from betahat.settings import Settings
from betahat.worker.fitters import Fitters
from betahat_models.core.limits import Progress, unwatched

_TELL_SECONDS = 0.1


class LocalTransport(httpx.BaseTransport):
    """It makes no jobs, so a fit is answered when it is done."""

    def __init__(self, settings: Settings) -> None:
        self._service = Service.open(settings)
        self.store_name = self._service.database.name

    def close(self) -> None:
        self._service.database.close()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        try:
            reply = self._reply(request)
        except Exception as error:
            reply = problem_of(error)
        headers = reply.headers | ({} if reply.media_type is None else {"content-type": reply.media_type})
        return httpx.Response(reply.status, headers=headers, content=reply.content)

    def _reply(self, request: httpx.Request) -> Reply:
        for route in ROUTES:
            if route.method == request.method and (found := compile_path(route.path)[0].match(request.url.path)):
                break
        else:
            return problem(404, "route_not_found", f"there is no route {request.method} {request.url.path}")
        progress, headers = request.extensions.get(PROGRESS, unwatched), request.headers
        with self._body(request) as body:
            call = Call(found.groupdict(), request.url.query, headers.get("content-type", ""), headers["accept"], body)
            if route.place is Place.FIT_CHILD:
                return asyncio.run(self._fit(route, call, progress))
            with share_of_cores(self._service.settings.data_dir) as threads:
                return handle(route, replace(self._service, threads=threads), call)

    async def _fit(self, route: Route, call: Call, progress: Progress) -> Reply:
        """In a child and within the limits, as in a server. An error in `progress` kills it, unless it is saving."""
        settings, reached = self._service.settings, (0.0, "starting")

        def note(share: float, stage: str) -> None:
            nonlocal reached
            reached = share, stage

        fitters = Fitters(settings, PRELOAD)
        work = asyncio.create_task(fitters.run(fit_in_child, route.method, route.path, settings, call, progress=note))
        try:
            while not work.done() and reached[1] != SAVING:
                progress(*reached)
                await asyncio.wait([work], timeout=_TELL_SECONDS)
            return await work
        finally:
            work.cancel()
            await asyncio.wait([work])
            await fitters.pool.close()

    @contextmanager
    def _body(self, request: httpx.Request) -> Iterator[bytes | Path]:
        """A large one is copied to a folder of its own, as a server's is, since handlers write beside it."""
        if int(request.headers.get("content-length", 0)) <= IN_MEMORY_BYTES:
            yield request.read()
            return
        assert isinstance(request.stream, httpx.SyncByteStream)
        (uploads := spool_folder(self._service.settings)).mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=uploads) as folder:
            with (path := Path(folder, "body")).open("wb") as file:
                file.writelines(request.stream)
            yield path
