"""The console: pages for a browser, rendered by the server.

A page is a caller of the HTTP API like any other, though in the same process. It sends an `ApiCall` to the application
with its visitor's key, and lays out the answer. So scopes, limits and checks are the API's own, and any call can be
shown as a curl command. No process keeps anything between requests, so any replica will do.
"""

import asyncio

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send


class ConsoleMiddleware:
    """Hands `/` and `/console` to the console. Its first visit loads it, so a server without one pays nothing."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._console: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (scope["path"] == "/" or f"{scope['path']}/".startswith("/console/")):
            await self._app(scope, receive, send)
            return
        if self._console is None:
            self._console = await asyncio.to_thread(self._load, scope["app"])
        scope["path"] = scope["path"].removesuffix("/") or "/"
        await self._console(scope, receive, send)

    def _load(self, service: FastAPI) -> ASGIApp:
        from betahat.console.app import create_console

        return create_console(service, self._app)
