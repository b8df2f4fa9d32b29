"""Requests that add a version: how many may wait, and the processes that run them."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import Receive

from betahat.api.messages import Call, Reply
from betahat.api.receiving import unless_abandoned
from betahat.api.route import Route
from betahat.api.running import handle_in_child
from betahat.compute.pool import Pool
from betahat.errors import BusyError
from betahat.operations.service import Service

_NICENESS = 2
"""Predictions come first, but on a busy machine a fit is not starved."""
_PRELOAD = ("betahat.api.running", "betahat_models.fitting")


class Fits:
    def __init__(self, service: Service) -> None:
        self._settings = service.settings
        self._pool = Pool(service.settings.fit_workers, _NICENESS, _PRELOAD)
        self._admitted = 0

    async def close(self) -> None:
        await self._pool.close()

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """A fit waits from the first byte of its upload, which bounds the disk that uploads can take."""
        limit = self._settings.max_waiting_fits
        if self._admitted >= self._settings.fit_workers + limit:
            raise BusyError(
                "busy",
                f"too many fits are waiting for the limit max_waiting_fits, of {limit:,}; try again soon",
            )
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def warm(self) -> None:
        """A large upload has begun, and a process can start meanwhile."""
        await self._pool.warm()

    async def run(self, route: Route, call: Call, receive: Receive) -> Reply:
        """The body has arrived, so all that `receive` can still tell is that the caller has hung up."""
        work = self._pool.run(handle_in_child, route.method, route.path, self._settings, call)
        return await unless_abandoned(receive, work)
