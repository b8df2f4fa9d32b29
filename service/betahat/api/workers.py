"""Where an endpoint's work runs, so that it stalls no other caller and can be stopped.

Parsers hold the interpreter's lock, so a thread is not enough for a large body. It is decoded where it is used: an
endpoint hands over a task, which is a plain function that decodes a `Call`, runs one operation and encodes the answer.
"""

import asyncio
import contextvars
import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

import orjson
from fastapi import Depends, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from betahat.api import jobs
from betahat.api.bodies import IN_MEMORY_BYTES, Call, RequestBody, is_form, unless_abandoned
from betahat.api.metrics import request_metrics
from betahat.api.problems import ProblemError, problem, problem_of
from betahat.api.responses import JSON, PredictionsResponse
from betahat.errors import BusyError, ConflictError, StoppingError
from betahat.formats import TooLargeError, prepare_reading_arrow, prepare_writing_arrow
from betahat.logs import REQUEST, RequestTrace, log_like_server, request_id
from betahat.operations.datasets import discard
from betahat.operations.registry import ChildModelCache, NotLoadedError, Registry, lend
from betahat.operations.service import Service, TooHeavyError
from betahat.settings import Settings
from betahat.store.jobs import Claim, Job, State
from betahat.workers.child import PARENT
from betahat.workers.cores import cores, share_of_cores
from betahat.workers.jobs import BackgroundTasks
from betahat.workers.pool import Allowance, Answer, Pool
from betahat_models.core.errors import BetahatError, Progress, unwatched

T = TypeVar("T")
P = ParamSpec("P")
BodyTask: TypeAlias = Callable[[Service, Call], Response]

_LIGHT_BYTES, _LIGHT_PIECES = 2 * IN_MEMORY_BYTES, 4096
"""What a body may unpack to on the event loop. A piece, such as a cell of text, takes a few microseconds."""
_ARROW_STARTS = (b"\xff\xff\xff\xff", b"ARROW1\0\0")
_LIGHT_STARTS = (b"{", b"[{", b"[[", b"\x93NUMPY", *_ARROW_STARTS)
"""Of the formats whose readers can tell in advance that a body would take long."""
_WAITING_THREADS = 32
"""For predictions that wait for the database, to load a model or to share a commit. Other routes keep their own."""
_STORING_THREADS = 8
"""For storing jobs, a few large ones of which would otherwise take the threads of other routes."""
_GRACE_SECONDS = 1
"""Stopping work kills its child. Starting another takes about this long, so shorter work is left to finish."""
_FIRST_LOOK_SECONDS, _LOOK_SECONDS = 0.02, 0.25
_DOWNLOADS = 4
_IDLE_SECONDS = 30
"""The children for data sets are stopped after this long with nothing to do, since most servers seldom need them."""
_LARGE_UPLOAD_BYTES = 2**24
"""After such an upload they are stopped at once, so that the fit that follows has their memory."""
_log = logging.getLogger("uvicorn.error")

_PROGRESS_SECONDS = 0.1


class Task(NamedTuple):
    """What a child process is to do: a function that takes the child's own service first, and its other arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    settings: Settings
    request_id: str | None
    is_fit: bool = False
    scratch: Path | None = None


class Workers:
    """The threads and child processes of one server. Each kind of work has its own, so that none waits for another."""

    def __init__(self, service: Service, background: BackgroundTasks) -> None:
        self._service = service
        self._settings = settings = service.settings
        self._background = background
        self._fit_pool = background.fit_pool
        self.progress: Progress = unwatched
        """Is told how far a fit has come, where that is not a job."""

        limits = service.predict_read_limits
        most = min(limits.max_decompressed_bytes, _LIGHT_BYTES)
        light = replace(limits, max_decompressed_bytes=most, max_pieces=_LIGHT_PIECES)
        self._thread_service = replace(service, allow_heavy_work=False, predict_read_limits=light)
        self._loop_service = replace(self._thread_service, may_wait=False)
        self._imported: set[Callable[[], None]] = set()
        self._waiting = ThreadPoolExecutor(_WAITING_THREADS, "waiting")
        self._storing = ThreadPoolExecutor(_STORING_THREADS, "storing")

        brief, long = Allowance.for_requests(settings), Allowance.for_fits(settings)
        children = max(2, cores() // settings.workers)
        self._children = Pool(children, brief, ("betahat.api.routers.predictions",), self._fit_pool)
        importing = ("betahat.api.routers.datasets", "betahat.operations.uploads")
        self._uploads = Pool(settings.fit_workers, long, importing, self._fit_pool)
        self._downloads = Pool(_DOWNLOADS, brief, (__name__,))
        self._retiring: asyncio.Task[None] | None = None
        self._admitted = 0

    @staticmethod
    def of(request: Request) -> "Workers":
        workers: Workers = request.app.state["workers"]
        return workers

    async def close(self) -> None:
        self._waiting.shutdown(wait=False)
        self._storing.shutdown(wait=False)
        if self._retiring is not None:
            self._retiring.cancel()
        for pool in (self._children, self._uploads, self._downloads):
            await pool.close()

    async def predict(self, task: BodyTask, body: RequestBody) -> Response:
        """Run a task in this process if its body and its answer are small, and otherwise in a child."""
        async with body:
            call = await body.receive(self._children.warm)
            response = await self._predict_here(task, call) or await self.in_child(body.request, task, call)
        if isinstance(response, PredictionsResponse):
            request_metrics().count_rows(response.model, response.row_count)
        return response

    async def on_loop(self, function: Callable[Concatenate[Service, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run light work on the event loop, or in a thread if it turns out to need the database."""
        try:
            return function(self._loop_service, *args, **kwargs)
        except NotLoadedError:
            return await _in_thread(self._waiting, functools.partial(function, self._thread_service, *args, **kwargs))

    async def in_child(self, request: Request, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function(service, *arguments)` in a child process, which is killed if the caller hangs up."""
        lending = functools.partial(lend, self._service.registry)
        work = self._children.run(_run_task, Task(function, arguments, self._settings, request_id()), answer=lending)
        return cast(T, _result(await unless_abandoned(request.receive, work, _GRACE_SECONDS)))

    async def decode_in_child(self, task: BodyTask, body: RequestBody) -> Response:
        """Run a task in a child, whatever the size of its body."""
        async with body:
            return await self.in_child(body.request, task, await body.receive(self._children.warm))

    async def add_version(self, task: BodyTask, body: RequestBody, as_job: bool) -> Response:
        """Run a task in a child that fits. It becomes a job if the caller prefers that, or may repeat the request."""
        with self._admitting():
            async with body:
                call = await body.receive(self._warm_fits)
                if not as_job and "idempotency-key" not in call.headers:
                    return await unless_abandoned(body.request.receive, self._fit(task, call))
                kind = body.request.scope["route"].name
                job = await _in_thread(self._storing, lambda: jobs.submit(self._service, kind, call, body.schema))
                self._background.wake()
                if as_job:
                    return jobs.accepted(job)
                return await unless_abandoned(body.request.receive, self._answer_of(job))

    async def upload(self, task: BodyTask, body: RequestBody) -> Response:
        """Run a task in a child that gets the body as a file, in a scratch folder."""
        with self._admitting():
            async with body:
                call = await body.receive(self._warm_uploads)
                call.body = file = await body.on_disk(call.body)
                size = file.stat().st_size or self._settings.max_dataset_bytes  # With no body, files are registered.
                work = Task(task, (call,), self._settings, request_id(), scratch=file.parent)
                try:
                    storing = self._transfer(self._uploads, work, _no_questions, patience=1 + size // 2**30)
                    response: Response = await unless_abandoned(body.request.receive, storing)
                except (ClientDisconnect, BetahatError):  # The child was killed, perhaps while it stored its files.
                    await asyncio.to_thread(discard, self._service, file.parent.name)
                    raise
                finally:
                    if size > _LARGE_UPLOAD_BYTES:
                        await self._uploads.close()
                return response

    def download(
        self, media_type: str, headers: dict[str, str], operation: Callable[..., Iterator[bytes]], *arguments: Any
    ) -> Response:
        """Answer with an operation's chunks, which a child makes as fast as the caller reads them."""
        task = Task(_send_chunks, (operation, *arguments), self._settings, request_id())
        return _Download(
            media_type, headers, functools.partial(self._transfer, self._downloads, task, patience=math.inf)
        )

    async def _predict_here(self, task: BodyTask, call: Call) -> Response | None:
        """Run a task in this process, or give None if it is too heavy for that."""
        content = call.body
        if not isinstance(content, bytes) or is_form(call.content_type):
            return None
        if content and not content[:64].lstrip().startswith(_LIGHT_STARTS):
            return None
        if content.startswith(_ARROW_STARTS):
            await self._import(prepare_reading_arrow)
        if "arrow" in call.accept.lower():
            await self._import(prepare_writing_arrow)
        try:
            return await self.on_loop(task, call)
        except (TooHeavyError, TooLargeError):
            return None

    async def _import(self, imports: Callable[[], None]) -> None:
        """Import in a thread, which gives the event loop its turns meanwhile."""
        if imports not in self._imported:
            await asyncio.to_thread(imports)
            self._imported.add(imports)

    @contextmanager
    def _admitting(self) -> Iterator[None]:
        """Count a fit or an upload as waiting from its first byte, which bounds the disk that bodies can take."""
        limit = self._settings.max_waiting_fits
        if self._admitted >= self._settings.fit_workers + limit:
            detail = f"too many fits are waiting for the limit max_waiting_fits, of {limit:,}; try again soon"
            raise BusyError("busy", detail)
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def _warm_fits(self) -> None:
        if self._settings.run_jobs:
            await self._fit_pool.warm()

    async def _fit(self, task: BodyTask, call: Call) -> Response:
        if self._fit_pool.slots.locked():  # Jobs keep theirs through an outage, of which a caller is told at once.
            await _in_thread(self._storing, self._service.database.check)
        work = Task(task, (call,), self._settings, request_id(), is_fit=True)
        async with self._fit_pool.until_stopped(), self._fit_pool.slots:
            return cast(Response, _result(await self._fit_pool.fit(_run_task, work, progress=self.progress)))

    async def _answer_of(self, job: Job) -> Response:
        """Wait for a job. It goes on if its caller leaves, and a retry with the same key gets its answer."""
        pause = _FIRST_LOOK_SECONDS
        async with self._fit_pool.until_stopped():
            while job.finished_at is None:
                if self._fit_pool.is_draining and job.state == State.QUEUED:
                    raise StoppingError
                await asyncio.sleep(pause)
                pause = min(1.2 * pause, _LOOK_SECONDS)
                job = await asyncio.to_thread(self._service.jobs.get, job.id)
        if job.status is None or job.answer is None:
            raise ConflictError("job_cancelled", f"this request ran as the job {job.id}, which was cancelled")
        if job.state == State.FAILED:
            raise ProblemError(orjson.loads(job.answer), problem(job.status, "", "").headers)
        return Response(job.answer, job.status, {"location": job.location} if job.location else None, JSON)

    async def _warm_uploads(self) -> None:
        await self._uploads.warm()
        self._retire_later()

    async def _transfer(self, pool: Pool, task: Task, answer: Answer, patience: float) -> Any:
        try:
            async with self._fit_pool.until_stopped():
                return _result(await pool.run(_run_task, task, answer=answer, patience=patience))
        finally:
            self._retire_later()

    def _retire_later(self) -> None:
        async def retire() -> None:
            await asyncio.sleep(_IDLE_SECONDS)
            await asyncio.shield(asyncio.gather(self._uploads.close(), self._downloads.close()))

        if self._retiring is not None:
            self._retiring.cancel()
        self._retiring = asyncio.create_task(retire())


async def _workers(request: Request) -> Workers:
    return Workers.of(request)


WorkersDep = Annotated[Workers, Depends(_workers)]


class _Download(Response):
    """An answer in chunks. Its head waits for the first, so that an early failure still has its status.

    One that fails later is left unfinished, which its caller can tell.
    """

    def __init__(self, media_type: str, headers: dict[str, str], produce: Callable[[Answer], Awaitable[None]]) -> None:
        super().__init__(headers=headers, media_type=media_type)
        del self.headers["content-length"]
        self._produce = produce

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def pass_on(chunk: bytes) -> None:
            nonlocal has_begun
            if not has_begun:
                has_begun = True
                await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": chunk, "more_body": True})

        try:
            await unless_abandoned(receive, self._produce(pass_on))
        except (ClientDisconnect, BetahatError, ProblemError) as error:
            if not has_begun:
                raise
            if isinstance(error, ProblemError):
                _log.warning("A download was cut off: %s", error.report["detail"])
        else:
            await send({"type": "http.response.body", "body": b""})


def _result(outcome: Any) -> Any:
    if isinstance(outcome, ProblemError):
        raise outcome
    return outcome


async def _in_thread(threads: ThreadPoolExecutor, function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(threads.submit(contextvars.copy_context().run, function))


async def _no_questions(question: object) -> None:
    raise TypeError(question)


def _run_task(task: Task) -> Any:
    """Return the function's result, or the `ProblemError` for the server to raise."""
    REQUEST.set(None if task.request_id is None else RequestTrace(task.request_id))
    try:
        with (fitting_service if task.is_fit else _busy_service)(task.settings, task.scratch) as service:
            return task.function(service, *task.arguments)
    except Exception as error:
        return problem_of(error)


def _send_chunks(service: Service, operation: Callable[..., Iterator[bytes]], *arguments: Any) -> None:
    """Hand each chunk of an operation's result to the server, which answers once it has passed the chunk on."""
    for chunk in operation(service, *arguments):
        PARENT.ask(chunk)


@contextmanager
def fitting_service(settings: Settings, scratch: Path | None, job: Claim | None = None) -> Iterator[Service]:
    """Give the service for one fit. It caches no model, since a new version must build on what is current."""
    told_stage, told_at = "", 0.0

    def progress(share: float, stage: str) -> None:
        nonlocal told_stage, told_at
        if stage != told_stage or time.monotonic() > told_at + _PROGRESS_SECONDS:
            told_stage, told_at = stage, time.monotonic()
            PARENT.ask((share, stage))

    progress(0, "starting")
    with _busy_service(settings, scratch) as service:
        registry = Registry(service.versions, settings.model_cache_bytes)
        yield replace(service, registry=registry, progress=progress, job=job)


@contextmanager
def _busy_service(settings: Settings, scratch: Path | None) -> Iterator[Service]:
    service = _child_service(settings)
    with share_of_cores(settings.data_dir) as threads:
        yield replace(service, threads=threads, scratch=scratch)


@functools.cache
def _child_service(settings: Settings) -> Service:
    log_like_server(settings)
    service = Service.open(settings, migrate=False)
    return replace(service, registry=ChildModelCache(service.versions, settings.model_cache_bytes))
