"""All that a server or a worker does in the background, from its start until it has drained."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import FrameType

from betahat.operations.cleanup import Cleanup
from betahat.operations.service import Service
from betahat.worker.fitters import Fitters
from betahat.worker.runner import Performer, Runner


class Crew:
    def __init__(self, service: Service, performer: Performer, preload: tuple[str, ...]) -> None:
        self._settings = service.settings
        self.fitters = Fitters(service.settings, preload)
        self._runner, self._cleanup = Runner(service, self.fitters, performer), Cleanup(service)
        self.told_to_stop = asyncio.Event()

    def wake(self) -> None:
        """A job has just been accepted."""
        self._runner.wake()

    @asynccontextmanager
    async def at_work(self, run_jobs: bool) -> AsyncIterator[None]:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._drain_on(number)
        self._cleanup.start()
        if run_jobs:
            self._runner.start()
        try:
            yield
        finally:
            self.fitters.drain(self._settings.drain_seconds)
            self._cleanup.stop()
            await self._runner.finish()
            await self.fitters.pool.close()

    def _drain_on(self, number: signal.Signals) -> None:
        """From the signal itself, so that jobs and requests drain side by side. Uvicorn's handler is called too."""
        loop, earlier = asyncio.get_running_loop(), signal.getsignal(number)

        def drain() -> None:
            is_impatient = number == signal.SIGINT and self.told_to_stop.is_set()
            self.fitters.drain(0 if is_impatient else self._settings.drain_seconds)
            self.told_to_stop.set()

        def handle(received: int, frame: FrameType | None) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(drain)
            if callable(earlier):
                earlier(received, frame)

        signal.signal(number, handle)
