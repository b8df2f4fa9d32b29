"""What every request passes, and what the access log shows of it.

Both middlewares are plain ASGI: `@app.middleware` would double a prediction's cost.
"""

import asyncio
import itertools
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Iterable
from urllib.parse import urlsplit

from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from betahat.api.dependencies import request_model
from betahat.api.metrics import request_metrics
from betahat.api.problems import report_error
from betahat.errors import ForbiddenError
from betahat.logs import KEY, REQUEST, RequestTrace, without_keys
from betahat.operations.access import Access
from betahat.settings import Settings, is_loopback
from betahat_models.core.errors import quote
from betahat_models.options import LISTABLE_ROLES

_ID_HEADER = b"x-request-id"
_USABLE_ID = re.compile(rb"[A-Za-z0-9._:=+/-]{1,128}")
_NO_SNIFFING = (b"x-content-type-options", b"nosniff")
_LIVENESS = ("/healthz", "/v2/health/live")


class MetricsMiddleware:
    """Gives each request an id, and counts and times it. An unexpected failure is reported under that id."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._metrics = request_metrics()
        self._id_format = secrets.token_hex(10).encode() + b"%012x"
        self._numbers = itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()
        request_id = dict(scope["headers"]).get(_ID_HEADER)
        if request_id is None or not _USABLE_ID.fullmatch(request_id):
            request_id = self._id_format % next(self._numbers)
        REQUEST.set(RequestTrace(request_id.decode(), started))
        method = scope["method"]
        if method == "HEAD":  # FastAPI's routes do not take it. The server leaves the body out.
            scope = {**scope, "method": "GET"}
        status = None

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], _NO_SNIFFING, (_ID_HEADER, request_id)]
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            if status is not None:
                raise
            response = await report_error(Request(scope), error)
            await response(scope, receive, send_with_id)
        finally:
            route = getattr(scope.get("route"), "path", None) if status != 405 else None
            self._metrics.count_request(method, route, status or 500, time.perf_counter() - started)


class OriginMiddleware:
    """Keeps web pages from driving a service that asks for no key, and the keys up to date.

    A foreign Origin is another site's page, and a foreign Host is one whose name was pointed at this machine.
    """

    def __init__(self, app: ASGIApp, access: Access, settings: Settings) -> None:
        self._app = app
        self._access = access
        self._settings = settings
        self._checked_host = b"\n"
        self._refreshing = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if scope["path"] not in _LIVENESS and self._access.is_stale():
                async with self._refreshing:  # One query serves all the requests that are waiting.
                    if self._access.is_stale():
                        await asyncio.to_thread(self._access.refresh)
            if self._access.is_open:
                self._check(dict(scope["headers"]))
        await self._app(scope, receive, send)

    def _check(self, headers: dict[bytes, bytes]) -> None:
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if host != self._checked_host:
            self._check_host(host.decode("latin-1"))
            self._checked_host = host
        if origin is not None and origin.lower().partition(b"://")[2] != host.lower():
            detail = f"a page at {quote(origin.decode('latin-1'))} may not call a service that has no API keys"
            raise ForbiddenError("foreign_origin", detail)

    def _check_host(self, host: str) -> None:
        if not self._settings.on_loopback and not self._settings.allowed_hosts:
            return
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        if not (is_loopback(name) or name in self._settings.allowed_hosts):
            detail = f"with no API keys, the service does not answer as {quote(host)}; make a key, or set allowed_hosts"
            raise ForbiddenError("foreign_host", detail)


class HideSecrets(logging.Filter):
    """Keeps API keys and feature values out of the access log, even when a caller puts them in the URL by mistake.

    Only the values of the routes' options are left in a query. A key's id stays, so that it can be revoked.
    """

    def __init__(self, routes: Iterable[APIRoute]) -> None:
        super().__init__()
        options = {name for route in routes for name in request_model(route.endpoint).option_types()}
        self._shown = options - LISTABLE_ROLES  # These may give a value for each row.

    def filter(self, record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):
            record.args = tuple(self._target(part) if isinstance(part, str) else part for part in record.args)
        return True

    def _target(self, target: str) -> str:
        path, mark, query = target.partition("?")
        return without_keys(path + mark + "&".join(map(self._parameter, query.split("&"))))

    def _parameter(self, parameter: str) -> str:
        name, _, value = parameter.partition("=")
        if not parameter or name in self._shown or KEY.fullmatch(value):
            return parameter
        return f"{name}=..." if name.isidentifier() and value else "..."
