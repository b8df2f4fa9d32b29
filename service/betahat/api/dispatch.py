"""Running a route: check the key, take the body, and do the work where it cannot stall other callers."""

import asyncio
import functools
from contextlib import suppress
from dataclasses import replace

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from betahat.api.decoding import decode
from betahat.api.messages import Call, Reply
from betahat.api.multipart import is_form
from betahat.api.problems import problem, problem_of
from betahat.api.receiving import Upload, unless_abandoned
from betahat.api.routes import ROUTES, Place, Route
from betahat.compute.pool import Pool, cores
from betahat.errors import BusyError
from betahat.operations.access import Access
from betahat.operations.registry import NotLoadedError
from betahat.operations.service import Service, TooHeavyError
from betahat.settings import Settings

_FIT_NICENESS = 2
"""Predictions come first, but on a busy machine a fit is not starved."""

_open_service = functools.cache(Service.open)


def respond(reply: Reply) -> Response:
    return Response(
        reply.content, reply.status, {**reply.headers, "x-content-type-options": "nosniff"}, reply.media_type
    )


def handle(route: Route, service: Service, call: Call) -> Reply:
    limits = service.read_limits if route.place is Place.FIT_CHILD else service.predict_read_limits
    return route.handler(service, call, decode(call, route.request, limits))


def _handle_in_child(route: int, settings: Settings, call: Call, threads: int) -> Reply:
    try:
        return handle(ROUTES[route], replace(_open_service(settings), threads=threads), call)
    except Exception as error:
        return problem_of(error)


class Dispatcher:
    def __init__(self, service: Service, access: Access) -> None:
        self._service, self._access, self._settings = service, access, service.settings
        self._loading = replace(service, may_toil=False)
        self._impatient = replace(self._loading, may_wait=False)
        self._fitters = Pool(service.settings.fit_workers, _FIT_NICENESS)
        self._children = Pool(max(2, cores() // service.settings.workers))
        self._fits = 0

    async def close(self) -> None:
        await self._fitters.close()
        await self._children.close()

    async def __call__(self, route: Route, request: Request) -> Response:
        headers = {name: value.decode("latin-1") for name, value in request.scope["headers"]}
        upload, is_fit = Upload(self._settings, route.body_limit), route.place is Place.FIT_CHILD
        counted = False
        try:
            if route.scopes:
                scheme, _, secret = headers.get(b"authorization", "").partition(" ")
                self._access.authorise(secret.strip() if scheme.lower() == "bearer" else None, route.scopes)
            if is_fit:
                counted = self._admit_fit()
            body = await upload.receive(request, headers.get(b"content-length")) if route.method == "POST" else b""
            content_type, accept = headers.get(b"content-type", ""), headers.get(b"accept", "")
            call = Call(request.path_params, request.scope["query_string"], content_type, accept, body)
            work = self._run(route, call)
            reply = await (unless_abandoned(request, work) if is_fit else work)
        except ClientDisconnect:
            reply = problem(400, "unreadable", "the connection closed before the answer was ready")
        except Exception as error:
            reply = problem_of(error)
        finally:
            self._fits -= counted
            await upload.close()
        if reply.status == 408:
            reply.headers["connection"] = "close"
        return respond(reply)

    def _admit_fit(self) -> bool:
        """A fit waits from the first byte of its upload, which bounds the disk that uploads can take."""
        limit = self._settings.max_waiting_fits
        if self._fits >= self._settings.fit_workers + limit:
            raise BusyError(
                "busy",
                f"too many fits are waiting for the limit max_waiting_fits, of {limit:,}; try again soon",
            )
        self._fits += 1
        return True

    async def _run(self, route: Route, call: Call) -> Reply:
        if route.place is Place.LOOP and _is_light(call):
            with suppress(TooHeavyError):
                try:
                    return handle(route, self._impatient, call)
                except NotLoadedError:
                    return await asyncio.to_thread(handle, route, self._loading, call)
        if route.place is Place.THREAD:
            return await asyncio.to_thread(handle, route, self._service, call)
        pool = self._fitters if route.place is Place.FIT_CHILD else self._children
        return await pool.run(_handle_in_child, ROUTES.index(route), self._settings, call)


def _is_light(call: Call) -> bool:
    """Plain JSON that was small enough to stay in memory. Other formats can unpack to any size."""
    if not isinstance(call.body, bytes) or is_form(call.content_type) or "arrow" in call.accept.lower():
        return False
    return not call.body or call.body[:64].lstrip().startswith(b"{")
