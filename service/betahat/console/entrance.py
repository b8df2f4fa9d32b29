"""The way in. The pages and their templates are loaded by the first visit, so a server without one pays nothing."""

import asyncio

from starlette.types import ASGIApp, Receive, Scope, Send

from betahat.api.dispatch import Dispatcher
from betahat.operations.access import Access
from betahat.settings import Settings


class Entrance:
    """What is not the console's goes to `app`."""

    def __init__(self, app: ASGIApp, dispatcher: Dispatcher, access: Access, settings: Settings) -> None:
        self._app, self._parts = app, (dispatcher, access, settings)
        self._site: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (scope["path"] == "/" or f"{scope['path']}/".startswith("/console/")):
            await self._app(scope, receive, send)
            return
        if self._site is None:
            self._site = await asyncio.to_thread(self._load)
        await self._site(scope, receive, send)

    def _load(self) -> ASGIApp:
        from betahat.console.site import Site

        return Site(*self._parts)
