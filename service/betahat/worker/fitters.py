"""The processes that fit, for requests and jobs alike."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from betahat.compute.pool import Allowance, Pool
from betahat.errors import StoppingError
from betahat.settings import Settings
from betahat_models.core.limits import Progress, unwatched

T = TypeVar("T")


class Fitters:
    def __init__(self, settings: Settings, preload: tuple[str, ...]) -> None:
        self.pool = Pool(settings.fit_workers, Allowance.for_fits(settings), preload)
        self._stop_at: float | None = None
        self._stoppable: set[asyncio.Timeout] = set()

    @property
    def is_draining(self) -> bool:
        return self._stop_at is not None

    def drain(self, seconds: float) -> None:
        """What is under way has this long to finish."""
        self._stop_at = min(self._stop_at or float("inf"), asyncio.get_running_loop().time() + seconds)
        for timeout in self._stoppable:
            if not timeout.expired():
                timeout.reschedule(self._stop_at)

    @asynccontextmanager
    async def until_stopped(self) -> AsyncIterator[None]:
        timeout = asyncio.timeout_at(self._stop_at)
        try:
            async with timeout:
                self._stoppable.add(timeout)
                yield
        except TimeoutError:
            raise StoppingError from None
        finally:
            self._stoppable.discard(timeout)

    async def run(self, function: Callable[..., T], *arguments: Any, progress: Progress = unwatched) -> T:
        """The caller holds a place in the pool. The child may ask with a share and a stage, to tell its progress."""

        async def note(report: tuple[float, str]) -> None:
            progress(*report)

        return await self.pool.run_in_place(function, *arguments, answer=note)
