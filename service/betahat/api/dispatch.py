"""Running a route: check the key, take the body, and do the work where it cannot stall other callers."""

import asyncio
import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from betahat.api.fits import Fits
from betahat.api.messages import CARRIED_HEADERS, Call, Reply
from betahat.api.metrics import RequestMetrics
from betahat.api.multipart import is_form
from betahat.api.observer import ROUTE_KEY
from betahat.api.problems import problem, problem_of
from betahat.api.receiving import IN_MEMORY_BYTES, Upload, unless_abandoned
from betahat.api.route import Place, Route
from betahat.api.running import handle, handle_in_child
from betahat.api.sending import send_reply
from betahat.api.transfers import Transfers
from betahat.compute.cores import cores
from betahat.compute.pool import Allowance, Pool
from betahat.formats import TooLargeError, prepare_reading_arrow, prepare_writing_arrow
from betahat.logs import request_id
from betahat.operations.access import Access
from betahat.operations.child_model_cache import lend
from betahat.operations.registry import NotLoadedError
from betahat.operations.service import Service, TooHeavyError
from betahat.store.keys import Key

__all__ = ["Dispatcher", "handle"]

_LIGHT_BYTES, _LIGHT_PIECES = 2 * IN_MEMORY_BYTES, 4096
"""What a body may unpack to on the event loop. A piece, such as a cell of text, takes a few microseconds."""
_ARROW_STARTS = (b"\xff\xff\xff\xff", b"ARROW1\0\0")
_LIGHT_STARTS = (b"{", b"[{", b"[[", b"\x93NUMPY", *_ARROW_STARTS)

_WAITING_THREADS = 32
"""For predictions that wait for the database, to load a model or to share a commit. Other routes keep their own."""
_GRACE_SECONDS = 1
"""Stopping work kills its child. Starting another takes about this long, so shorter work is left to finish."""


class Dispatcher:
    def __init__(self, service: Service, access: Access, fits: Fits, metrics: RequestMetrics) -> None:
        self._service, self._access, self._settings = service, access, service.settings
        self._fits, self._metrics = fits, metrics
        limits = service.predict_read_limits
        most = min(limits.max_decompressed_bytes, _LIGHT_BYTES)
        light = replace(limits, max_decompressed_bytes=most, max_pieces=_LIGHT_PIECES)
        self._loading = replace(service, allow_heavy_work=False, predict_read_limits=light)
        self._impatient = replace(self._loading, may_wait=False)
        size = max(2, cores() // service.settings.workers)
        self._children = Pool(size, Allowance.for_requests(service.settings), ("betahat.api.running",))
        self._transfers = Transfers(service, fits)
        self._waiting = ThreadPoolExecutor(_WAITING_THREADS)
        self._prepared: set[Callable[[], None]] = set()

    async def close(self) -> None:
        self._waiting.shutdown(wait=False)
        await self._children.close()
        await self._transfers.close()

    async def __call__(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        scope[ROUTE_KEY] = route.path
        headers: dict[bytes, bytes] = dict(scope["headers"])
        upload = Upload(self._settings, route.body_limit)
        try:
            key = None
            if route.scopes and not self._access.is_open:
                scheme, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
                key = self._access.authorise(secret.strip() if scheme.lower() == "bearer" else None, route.scopes)
            if route.place is Place.FIT_CHILD:
                with self._fits.admitted():
                    call = await self._call(scope, receive, headers, upload, self._fits, key)
                    reply = await self._fits.run(route, call, receive)
            elif route.place is Place.UPLOAD:
                await self._transfers.check(route, scope)
                with self._fits.admitted():
                    call = await self._call(scope, receive, headers, upload, self._transfers, key)
                    reply = await self._transfers.take(
                        route, replace(call, body=await upload.on_disk(call.body)), receive
                    )
            elif route.place is Place.DOWNLOAD:
                call = await self._call(scope, receive, headers, upload, self._transfers, key)
                if (refusal := await self._transfers.give(route, call, receive, send)) is None:
                    return
                reply = refusal
            else:
                call = await self._call(scope, receive, headers, upload, self._children, key)
                reply = await self._run(route, call, receive)
        except ClientDisconnect:
            reply = problem(400, "unreadable", "the connection closed before the answer was ready")
        except Exception as error:
            reply = problem_of(error)
        finally:
            if upload.folder is not None:
                await upload.close()
        if reply.status == 408:
            reply.headers["connection"] = "close"
        await send_reply(scope, send, reply)
        if reply.predicted is not None:
            self._metrics.count_rows(*reply.predicted)

    async def _call(
        self,
        scope: Scope,
        receive: Receive,
        headers: dict[bytes, bytes],
        upload: Upload,
        workers: Fits | Pool | Transfers,
        key: Key | None,
    ) -> Call:
        body = await upload.receive(receive, headers, workers.warm) if scope["method"] in ("POST", "PUT") else b""
        carried = CARRIED_HEADERS.intersection(headers)
        return Call(
            scope.get("path_params") or {},
            scope["query_string"],
            headers.get(b"content-type", b"").decode("latin-1"),
            headers.get(b"accept", b"").decode("latin-1"),
            body,
            {name.decode(): headers[name].decode("latin-1") for name in carried} if carried else {},
            request_id(),
            None if key is None else key.scopes,
        )

    async def _run(self, route: Route, call: Call, receive: Receive) -> Reply:
        if route.place is Place.LOOP and isinstance(body := call.body, bytes) and _is_light(body, call.content_type):
            if body.startswith(_ARROW_STARTS):
                await self._prepare(prepare_reading_arrow)
            if "arrow" in call.accept.lower():
                await self._prepare(prepare_writing_arrow)
            try:
                try:
                    return handle(route, self._impatient, call)
                except NotLoadedError:
                    return await self._in_waiting_thread(route, call)
            except (TooHeavyError, TooLargeError):
                pass
        if route.place is Place.THREAD:
            return await asyncio.to_thread(handle, route, self._service, call)
        lending = functools.partial(lend, self._service.registry)
        work = self._children.run(handle_in_child, route.method, route.path, self._settings, call, answer=lending)
        return await unless_abandoned(receive, work, _GRACE_SECONDS)

    async def _prepare(self, imports: Callable[[], None]) -> None:
        """In a thread, which gives the event loop its turns meanwhile."""
        if imports not in self._prepared:
            await asyncio.to_thread(imports)
            self._prepared.add(imports)

    async def _in_waiting_thread(self, route: Route, call: Call) -> Reply:
        in_context = contextvars.copy_context().run
        return await asyncio.wrap_future(self._waiting.submit(lambda: in_context(handle, route, self._loading, call)))


def _is_light(body: bytes, content_type: str) -> bool:
    """Whether the body is in a format whose reader can tell in advance that it would take long."""
    return not is_form(content_type) and (not body or body[:64].lstrip().startswith(_LIGHT_STARTS))
