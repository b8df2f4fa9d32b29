"""Giving each request an id, and counting and timing it."""

import itertools
import re
import secrets
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from betahat.api.metrics import RequestMetrics
from betahat.logs import REQUEST, RequestTrace

ROUTE_KEY = "betahat.route"
"""Where a scope holds the pattern of its route, which unlike its path can be a label."""

_HEADER = b"x-request-id"
_USABLE_ID = re.compile(rb"[A-Za-z0-9._:=+/-]{1,128}")


class Observer:
    def __init__(self, app: ASGIApp, metrics: RequestMetrics) -> None:
        self._app, self._metrics = app, metrics
        self._id_form, self._numbers = secrets.token_hex(10).encode() + b"%012x", itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 500
        own_id = dict(scope["headers"]).get(_HEADER)
        if own_id is None or not _USABLE_ID.fullmatch(own_id):
            own_id = self._id_form % next(self._numbers)
        REQUEST.set(RequestTrace(own_id.decode(), started))

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], (_HEADER, own_id)]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            self._metrics.count_request(scope["method"], scope.get(ROUTE_KEY), status, time.perf_counter() - started)
