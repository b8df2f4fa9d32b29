"""Running jobs in the background: claiming them, keeping their leases, recording how they end, and draining."""

import asyncio
import logging
import shutil
import signal
import threading
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from betahat.errors import BusyError, StoppingError, StoreError
from betahat.operations.cleanup import cleaning_up, job_folder
from betahat.operations.datasets import discard
from betahat.operations.jobs import OUTAGE_SECONDS
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.jobs import Claim, Ending, Leases
from betahat.workers.pool import FitPool, unless_interrupted
from betahat_models.core.errors import counted

T = TypeVar("T")

_POLL_SECONDS = 0.5
"""How often the queue is looked at, and a lease renewed. So it is also how soon a cancelled job stops."""
_AFTER_OUTAGE_SECONDS = 2
"""Leases run out during an outage. Their holders get this long to renew them before others take the jobs."""
_log = logging.getLogger("uvicorn.error")


@dataclass(frozen=True)
class Performer:
    """What gives a job's request its meaning."""

    kinds: Collection[str]
    perform: Callable[[Settings, Claim, Path], Ending]
    """Runs in a child, which may keep files in the folder."""
    failure: Callable[[Exception], Ending]
    kinds_with_files: Collection[str]
    """Those that make a data set, whose files an attempt that is stopped can leave in the storage."""
    preload: tuple[str, ...]
    """What a child that fits imports as it starts."""


class BackgroundTasks:
    """All that a server or a worker does in the background, from its start until it has drained."""

    def __init__(self, service: Service, performer: Performer) -> None:
        self._service = service
        self._settings = service.settings
        self._performer = performer
        self._leases = Leases(service.database, service.settings.job_lease_seconds)
        # Its own threads, so that a lease is renewed however many requests are waiting for the database.
        self._threads = ThreadPoolExecutor(2 * service.settings.fit_workers + 1, "jobs")
        self._woken, self._looking = asyncio.Event(), asyncio.Lock()
        self.fit_pool = FitPool(service.settings, performer.preload)
        self.told_to_stop = asyncio.Event()

    def wake(self) -> None:
        """Look for a job now, since one has just been accepted."""
        self._woken.set()

    @asynccontextmanager
    async def at_work(self, run_jobs: bool) -> AsyncIterator[None]:
        """Work until the block ends, and then until every job has ended or been handed back."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._drain_on(number)
        runners = [asyncio.create_task(self._work()) for _ in range(self._settings.fit_workers if run_jobs else 0)]
        try:
            with cleaning_up(self._service):
                yield
        finally:
            self.fit_pool.drain(self._settings.drain_seconds)
            self.wake()
            await asyncio.gather(*runners)
            self._threads.shutdown(wait=False)
            await self.fit_pool.close()

    def _drain_on(self, number: signal.Signals) -> None:
        """Drain from the signal itself, so that jobs and requests do so side by side. Uvicorn's handler still runs."""
        loop, earlier = asyncio.get_running_loop(), signal.getsignal(number)

        def drain() -> None:
            is_impatient = number == signal.SIGINT and self.told_to_stop.is_set()
            self.fit_pool.drain(0 if is_impatient else self._settings.drain_seconds)
            self.told_to_stop.set()

        def handle(received: int, frame: FrameType | None) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(drain)
            if callable(earlier):
                earlier(received, frame)

        signal.signal(number, handle)

    async def _work(self) -> None:
        while not self.fit_pool.is_draining:
            try:
                await self._until_one_is_due()
                async with self.fit_pool.slots:
                    if self.fit_pool.is_draining:
                        return
                    if (claim := await self._call(self._leases.claim, self._performer.kinds)) is not None:
                        await self._attempt(claim)
                if claim is None:  # Another worker is taking it, and may be slow about that.
                    await asyncio.sleep(_POLL_SECONDS / 10)
            except Exception as error:
                if not isinstance(error, StoreError):
                    _log.error("Running a job failed unexpectedly", exc_info=error)
                await asyncio.sleep(_POLL_SECONDS)

    async def _until_one_is_due(self) -> None:
        async with self._looking:
            loop, not_before = asyncio.get_running_loop(), 0.0
            while not self.fit_pool.is_draining:
                self._woken.clear()
                try:
                    if await self._call(self._leases.any_due, self._performer.kinds) and loop.time() >= not_before:
                        return
                except StoreError:
                    not_before = loop.time() + _AFTER_OUTAGE_SECONDS
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), _POLL_SECONDS)

    async def _attempt(self, claim: Claim) -> None:
        most = self._settings.max_job_attempts
        try:
            if claim.losses >= most:
                detail = f"the job's worker died in each of {counted(most, 'attempt')}, most likely for want of memory"
                raise BusyError("worker_lost", f"{detail}; the limit is max_job_attempts")
            _log.info("Job %s: attempt %d starts", claim.id, claim.attempt)
            async with self.fit_pool.until_stopped():
                ending = await self._while_leased(claim)
        except StoppingError:
            _log.info("Job %s: handed back, for another worker or the next start", claim.id)
            await self._record(self._leases.hand_back, claim, False)
            return
        except Exception as error:
            ending = self._performer.failure(error)
        if ending is None:
            _log.info("Job %s: stopped, since it was cancelled or another worker has it", claim.id)
        elif ending.status == 503 and claim.losses + 1 < most:
            _log.warning("Job %s: attempt %d was lost, and another will follow", claim.id, claim.attempt)
            await self._record(self._leases.hand_back, claim, True, min(2**claim.losses - 1, 60))
        else:
            _log.info("Job %s: ended with the status %d", claim.id, ending.status)
            await self._record(self._leases.end, claim, ending)
            await self._record(self._service.jobs.bodies.remove, claim.id)

    async def _while_leased(self, claim: Claim) -> Ending | None:
        """Do a job, or kill its child and give None if the lease is lost. It goes on while the database is down."""
        latest = (0.0, "starting")

        def note(share: float, stage: str) -> None:
            nonlocal latest
            latest = share, stage

        async def keep_lease() -> None:
            while True:
                await asyncio.sleep(min(_POLL_SECONDS, self._leases.seconds / 4))
                with suppress(StoreError):
                    if not await self._call(self._leases.renew, claim, *latest):
                        return

        folder = job_folder(self._settings, claim.id, claim.attempt)
        performing = self.fit_pool.fit(self._performer.perform, self._settings, claim, folder, progress=note)
        try:
            work = await unless_interrupted(performing, keep_lease())
        finally:
            await self._call(shutil.rmtree, folder, True)
            if claim.kind in self._performer.kinds_with_files:
                await self._call(discard, self._service, folder.name)
        return None if work.cancelled() else work.result()

    async def _record(self, write: Callable[..., object], *arguments: Any) -> None:
        """Write to the database, patiently. If it stays down the lease runs out, and the job is run again."""
        deadline = asyncio.get_running_loop().time() + OUTAGE_SECONDS
        while True:
            with suppress(StoreError):
                await self._call(write, *arguments)
                return
            if self.fit_pool.is_draining or asyncio.get_running_loop().time() > deadline:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._threads.submit(function, *arguments))
