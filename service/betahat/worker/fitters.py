"""The processes that fit, for requests and jobs alike, and the limits of time and memory on each fit."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from betahat.compute.pool import Pool
from betahat.errors import StoppingError
from betahat.operations.training import SAVING
from betahat.settings import Settings
from betahat_models.errors import LimitError
from betahat_models.progress import Progress, unwatched

T = TypeVar("T")

_STARTING_SECONDS = 300
"""A new child's imports are not the fit's doing, so the clock starts at its first word."""


class Fitters:
    def __init__(self, settings: Settings, preload: tuple[str, ...]) -> None:
        self._settings = settings
        self.pool = Pool(settings.fit_workers, preload, most_bytes=settings.max_fit_process_bytes)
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
        seconds, has_begun = self._settings.max_fit_seconds, False

        async def note(report: tuple[float, str]) -> None:
            nonlocal has_begun
            progress(*report)
            if not has_begun:
                has_begun = True
                limit.reschedule(asyncio.get_running_loop().time() + seconds)
            if report[1] == SAVING:  # The child waits for this answer, so no fit is both stored and out of time.
                limit.reschedule(None)

        try:
            async with asyncio.timeout(_STARTING_SECONDS + seconds) as limit:
                return await self.pool.run_in_place(function, *arguments, answer=note)
        except TimeoutError:
            detail = f"this took longer than the limit max_fit_seconds, of {seconds:g} seconds, and was stopped"
            raise LimitError("limit_exceeded", f"{detail}; use fewer rows, folds or hidden units") from None
