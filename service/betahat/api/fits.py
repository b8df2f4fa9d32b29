"""Requests that add a version: how many may wait, and whether each is run at once or as a job."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager

from starlette.types import Receive

from betahat.api.job_requests import submit, wants_job
from betahat.api.messages import Call, Reply
from betahat.api.problems import PROBLEM
from betahat.api.receiving import unless_abandoned
from betahat.api.route import Route
from betahat.api.running import fit_in_child
from betahat.api.submitting import accepted
from betahat.errors import BusyError, ConflictError, StoppingError
from betahat.operations.service import Service
from betahat.store.jobs import Job, State
from betahat.worker.crew import Crew

_STORING_THREADS = 8
"""Apart from the threads of other routes, which a few large uploads would otherwise take."""
_FIRST_LOOK_SECONDS, _LOOK_SECONDS = 0.02, 0.25


class Fits:
    def __init__(self, service: Service, crew: Crew) -> None:
        self._service, self._settings, self._crew, self._fitters = service, service.settings, crew, crew.fitters
        self._storing = ThreadPoolExecutor(_STORING_THREADS, "storing")
        self._admitted = 0

    def close(self) -> None:
        self._storing.shutdown(wait=False)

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

    def until_stopped(self) -> AbstractAsyncContextManager[None]:
        return self._fitters.until_stopped()

    async def warm(self) -> None:
        """A large upload has begun, and a process can start meanwhile."""
        if self._settings.run_jobs:
            await self._fitters.pool.warm()

    async def run(self, route: Route, call: Call, receive: Receive) -> Reply:
        """The body has arrived, so all that `receive` can still tell is that the caller has hung up."""
        if not wants_job(call) and "idempotency-key" not in call.headers:
            return await unless_abandoned(receive, self._at_once(route, call))
        job = await asyncio.wrap_future(self._storing.submit(submit, self._service, route, call))
        self._crew.wake()
        if not wants_job(call):
            return await unless_abandoned(receive, self._answer_of(job))
        return accepted(job)

    async def _at_once(self, route: Route, call: Call) -> Reply:
        if self._fitters.pool.is_full:  # Jobs keep their places through an outage, and a caller is told of it at once.
            await asyncio.wrap_future(self._storing.submit(self._service.database.check))
        async with self._fitters.until_stopped(), self._fitters.pool.place():
            return await self._fitters.run(fit_in_child, route.method, route.path, self._settings, call)

    async def _answer_of(self, job: Job) -> Reply:
        """The job goes on if its caller leaves, and a retry with the same key gets its answer."""
        pause = _FIRST_LOOK_SECONDS
        async with self._fitters.until_stopped():
            while job.finished_at is None:
                if self._fitters.is_draining and job.state == State.QUEUED:
                    raise StoppingError
                await asyncio.sleep(pause)
                job, pause = await asyncio.to_thread(self._service.jobs.get, job.id), min(1.2 * pause, _LOOK_SECONDS)
        if job.status is None or job.answer is None:
            raise ConflictError("job_cancelled", f"this request ran as the job {job.id}, which was cancelled")
        if job.state == State.FAILED:
            return Reply(job.answer, PROBLEM, job.status, {"retry-after": "5"} if job.status == 503 else {})
        return Reply(job.answer, status=job.status, headers={"location": job.location} if job.location else {})
