"""Keeping web pages from driving a service that asks for no key."""

import asyncio
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from betahat.api.problems import problem_of
from betahat.api.sending import send_reply
from betahat.errors import ForbiddenError, StoreError
from betahat.operations.access import Access
from betahat.settings import Settings, is_loopback
from betahat_models.core.errors import quote

_LIVENESS = ("/healthz", "/v2/health/live")


class Guard:
    """A foreign Origin is another site's page, and a foreign Host is one whose name was pointed at this machine."""

    def __init__(self, app: ASGIApp, access: Access, settings: Settings) -> None:
        self._app, self._access, self._settings = app, access, settings
        self._on_loopback = settings.on_loopback
        self._welcome = b"\n"
        self._refreshing = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                if scope["path"] not in _LIVENESS and self._access.is_stale():
                    await self._refresh()
                self._check(dict(scope["headers"]))
            except (ForbiddenError, StoreError) as error:
                await send_reply(scope, send, problem_of(error))
                return
        await self._app(scope, receive, send)

    async def _refresh(self) -> None:
        """One query serves all the requests that are waiting."""
        async with self._refreshing:
            if self._access.is_stale():
                await asyncio.to_thread(self._access.refresh)

    def _check(self, headers: dict[bytes, bytes]) -> None:
        if not self._access.is_open:
            return
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if host != self._welcome:
            self._check_host(host.decode("latin-1"))
            self._welcome = host
        if origin is not None and origin.lower().partition(b"://")[2] != host.lower():
            detail = f"a page at {quote(origin.decode('latin-1'))} may not call a service that has no API keys"
            raise ForbiddenError("foreign_origin", detail)

    def _check_host(self, host: str) -> None:
        if not self._on_loopback and not self._settings.allowed_hosts:
            return
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        if not (is_loopback(name) or name in self._settings.allowed_hosts):
            detail = f"with no API keys, the service does not answer as {quote(host)}; make a key, or set allowed_hosts"
            raise ForbiddenError("foreign_host", detail)
