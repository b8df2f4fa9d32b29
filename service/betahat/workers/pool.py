"""Warm child processes, each with one task at a time, so that one can die without harming another's."""

import asyncio
import io
import math
import mmap
import os
import pickle
import signal
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from betahat.errors import BusyError, StoppingError, StoreError
from betahat.settings import Settings
from betahat.workers.child import COMMAND, ENDING_SECONDS, HEADER, LENGTH, Kind
from betahat.workers.memory import kills_for_memory, private_bytes, total_bytes
from betahat_models.core.errors import BetahatError, LimitError, Progress, unwatched

T = TypeVar("T")
Answer = Callable[[Any], Awaitable[Any]]
"""Answers what a child asks in the middle of its task."""

_WEIGHING_SECONDS = 0.05
_STARTING_SECONDS = 300
"""A new child's imports are not the task's doing, so they have a limit of their own."""
_LEAST_BYTES = 2**29
"""No default is lower, since a child's libraries alone take up to half of it."""
_PIECE_BYTES = 2**20
_GO_ON = (None, None)
"""A reply with no error and no answer."""

ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
"""Passes over the rows are shared between threads instead: BLAS threads collapse when cores are contended."""
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""A page fault costs microseconds in a virtual machine, and a large body touches thousands of small pages."""


_running_bytes: dict[int, int] = {}
"""The memory of each child that has a task, by its process id, over all the pools of this process."""


@dataclass(frozen=True)
class Allowance:
    """What a task may take."""

    kind: str
    """The word in the names of its settings."""
    memory_bytes: int
    """0 for no limit."""
    seconds: float
    shared_bytes: int
    """For all the tasks that run at once. A container that runs out may be killed whole, with its server."""
    spool: Path | None = None
    """Where large bytes in a result are kept. They are then a `memoryview` of a mapped file that has no name."""

    @staticmethod
    def for_fits(settings: Settings) -> "Allowance":
        return Allowance._of("fit", settings.max_fit_process_bytes, 1 / 2, settings.max_fit_seconds, None)

    @staticmethod
    def for_requests(settings: Settings) -> "Allowance":
        memory, seconds = settings.max_predict_process_bytes, settings.max_predict_seconds
        return Allowance._of("predict", memory, 1 / 4, seconds, settings.data_dir)

    @staticmethod
    def _of(kind: str, memory: int | None, share: float, seconds: float, spool: Path | None) -> "Allowance":
        total = total_bytes()
        if memory is None:
            memory = max(int(share * total), _LEAST_BYTES)
        return Allowance(kind, memory, seconds, max(memory, total * 3 // 4), spool)


class Pool:
    """A child is started when it is first needed, and is killed if its task takes more than its allowance."""

    def __init__(
        self, size: int, allowance: Allowance, preload: tuple[str, ...] = (), lender: "Pool | None" = None
    ) -> None:
        """A child imports the modules in `preload` as it starts. An idle one of the `lender` saves starting any."""
        self._lender = lender
        self._allowance = allowance
        self._preload = preload
        self.slots = asyncio.Semaphore(size)
        """Each is the right to run one task. Callers get them in the order in which they ask."""
        self._starting = asyncio.Lock()
        self._idle: list[asyncio.subprocess.Process] = []
        self._leaving: list[asyncio.Task[None]] = []

    async def run(self, function: Callable[..., T], *arguments: Any, answer: Answer, patience: float = 1) -> T:
        async with self.slots:
            return await self.run_in_slot(function, *arguments, answer=answer, patience=patience)

    async def run_in_slot(self, function: Callable[..., T], *arguments: Any, answer: Answer, patience: float = 1) -> T:
        """Run a task, with `patience` times the allowance's seconds. Cancelling it kills the child."""
        async with self._starting:
            home = self._idle_children()
            child = home.pop() if home else await _start(self._preload)
        assert child.stdin is not None and child.stdout is not None
        kills, seconds = kills_for_memory(), patience * self._allowance.seconds
        weighing = asyncio.create_task(self._kill_if_too_large(child))
        try:
            async with asyncio.timeout(_STARTING_SECONDS) as clock:
                conversation = _Conversation(child.stdin, child.stdout, answer, clock, seconds, self._allowance.spool)
                result: T = await conversation.carry_on((function, arguments))
        except (asyncio.IncompleteReadError, OSError, RuntimeError) as error:
            excess = weighing.result() if weighing.done() else None
            await _stop(child)
            if clock.expired():
                raise self._too_slow(seconds) from None
            raise excess or _loss(child.returncode == -signal.SIGKILL and kills_for_memory() > kills) from error
        except BaseException:
            await _stop(child)
            raise
        finally:
            weighing.cancel()
            _running_bytes.pop(child.pid, None)
        if weighing.done() or 0 < self._allowance.memory_bytes < 2 * private_bytes(child.pid):
            # What it has not given back would count against the next task.
            self._leaving = [task for task in self._leaving if not task.done()] + [asyncio.create_task(_retire(child))]
        else:
            (home if self._is_light(child) else self._idle).append(child)
        return result

    async def warm(self) -> None:
        """Start a child for a task that is on its way, unless one is ready or there is no room."""
        async with self._starting:
            if not self._idle_children() and not self.slots.locked():
                self._idle.append(await _start(self._preload))

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        leaving, self._leaving = self._leaving, []
        await asyncio.gather(*map(_retire, idle), *leaving)

    def _idle_children(self) -> list[asyncio.subprocess.Process]:
        """Give the list from which to take the next child. It is this pool's own, unless only the lender has one."""
        if self._living() or self._lender is None:
            return self._idle
        spare = self._lender._living()
        return spare if spare and self._is_light(spare[-1]) else self._idle

    def _is_light(self, child: asyncio.subprocess.Process) -> bool:
        """Whether a child holds little but its libraries, and so can go from one pool to another."""
        return 2 * private_bytes(child.pid) < min(self._allowance.memory_bytes or _LEAST_BYTES, _LEAST_BYTES)

    def _living(self) -> list[asyncio.subprocess.Process]:
        self._idle[:] = [child for child in self._idle if child.returncode is None]
        return self._idle

    async def _kill_if_too_large(self, child: asyncio.subprocess.Process) -> BetahatError:
        """Weigh the child until it has to be killed, and return the reason."""
        while True:
            await asyncio.sleep(_WEIGHING_SECONDS)
            size = _running_bytes[child.pid] = private_bytes(child.pid)
            if (excess := self._excess(size)) is not None:
                with suppress(ProcessLookupError):
                    child.kill()
                return excess

    def _excess(self, size: int) -> BetahatError | None:
        most, sizes = self._allowance.memory_bytes, _running_bytes.values()
        if 0 < most < size:
            detail = f"this took more memory than the limit max_{self._allowance.kind}_process_bytes, of {most:,} bytes"
            return LimitError("limit_exceeded", f"{detail}, and was stopped; send less")
        if most and sum(sizes) > self._allowance.shared_bytes and size == max(sizes):
            detail = "the work under way needed more memory than the machine can spare, and this was the largest"
            return BusyError("worker_lost", f"{detail}; try again, or send less")
        return None

    def _too_slow(self, seconds: float) -> LimitError:
        kind = self._allowance.kind
        detail = f"this took longer than the limit max_{kind}_seconds, of {seconds:g} seconds, and was stopped"
        way_out = "use fewer rows, folds or hidden units" if kind == "fit" else "send less"
        return LimitError("limit_exceeded", f"{detail}; {way_out}")


def _loss(was_out_of_memory: bool) -> BetahatError:
    if was_out_of_memory:
        return LimitError("limit_exceeded", "the machine ran out of memory, and stopped this work; send less")
    detail = "the process doing this work was stopped, most likely for want of memory; try again, or send less"
    return BusyError("worker_lost", detail)


@dataclass
class _Conversation:
    """The parent's side of one task."""

    _target: asyncio.StreamWriter
    _source: asyncio.StreamReader
    _answer: Answer
    _clock: asyncio.Timeout
    _seconds: float
    _spool: Path | None

    async def carry_on(self, message: Any) -> Any:
        """Send a message, and answer the child until it gives its result or leaves an uninterrupted block."""
        await self._send(message)
        attachments: list[bytes | memoryview] = []
        while True:
            kind, size = HEADER.unpack(await self._source.readexactly(HEADER.size))
            match kind:
                case Kind.BEGUN:
                    deadline = asyncio.get_running_loop().time() + self._seconds
                    self._clock.reschedule(deadline if math.isfinite(deadline) else None)
                case Kind.ATTACHMENT:
                    attachments.append(await self._attachment(size))
                case Kind.RESULT:
                    return _ResultUnpickler(await self._source.readexactly(size), attachments).load()
                case Kind.QUESTION:
                    await self._reply_to(pickle.loads(await self._source.readexactly(size)))
                case Kind.STOP_CLOCK:
                    if not self._clock.expired():
                        self._clock.reschedule(None)
                    await self._send(_GO_ON)
                case Kind.PROTECT:
                    await self._wait_out_block()
                    await self._send(_GO_ON)
                case Kind.UNPROTECT:
                    return None

    async def _send(self, message: Any) -> None:
        content = pickle.dumps(message)
        self._target.write(LENGTH.pack(len(content)) + content)
        await self._target.drain()

    async def _reply_to(self, question: Any) -> None:
        try:
            reply = None, await self._answer(question)
        except BetahatError as error:
            await self._send((error, None))
        else:
            await self._send(reply)

    async def _wait_out_block(self) -> None:
        block = asyncio.create_task(self.carry_on(_GO_ON))
        try:
            await asyncio.shield(block)
        except asyncio.CancelledError:
            with suppress(Exception):
                await block
            raise

    async def _attachment(self, size: int) -> bytes | memoryview:
        if self._spool is None:
            return await self._source.readexactly(size)
        try:
            with tempfile.TemporaryFile(dir=self._spool) as file:
                for start in range(0, size, _PIECE_BYTES):
                    await asyncio.to_thread(file.write, await self._source.readexactly(min(_PIECE_BYTES, size - start)))
                file.flush()
                return memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ))
        except OSError as error:
            raise StoreError("store_unavailable", f"the answer cannot be written to disk: {error.strerror}") from error


class _ResultUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, attachments: list[bytes | memoryview]) -> None:
        super().__init__(io.BytesIO(content))
        self._attachments = attachments

    def persistent_load(self, _id: object) -> bytes | memoryview:
        return self._attachments.pop(0)


async def _start(preload: tuple[str, ...]) -> asyncio.subprocess.Process:
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *COMMAND, *preload, stdin=pipe, stdout=pipe, env=_HUGE_PAGES | os.environ | ONE_BLAS_THREAD, limit=2**20
    )


async def _retire(child: asyncio.subprocess.Process) -> None:
    """Stop an idle child, once it has done what it does `at_end`."""
    assert child.stdin is not None
    try:
        child.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), ENDING_SECONDS)
    finally:
        await _stop(child)


async def _stop(child: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        child.kill()
    assert child.stdout is not None
    while await child.stdout.read(_PIECE_BYTES):  # Or a full buffer would keep the pipe open for ever.
        pass
    await child.wait()


class FitPool(Pool):
    """The processes that fit, for requests and jobs alike, and how long they get when the process is told to stop."""

    def __init__(self, settings: Settings, preload: tuple[str, ...]) -> None:
        super().__init__(settings.fit_workers, Allowance.for_fits(settings), preload)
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

    async def fit(self, function: Callable[..., T], *arguments: Any, progress: Progress = unwatched) -> T:
        """Run a fit in a slot that the caller holds. The child tells its progress by asking with a share and stage."""

        async def note(report: tuple[float, str]) -> None:
            progress(*report)

        return await self.run_in_slot(function, *arguments, answer=note)


async def unless_interrupted(work: Awaitable[T], interruption: Awaitable[object]) -> asyncio.Future[T]:
    """Give the work when done or cancelled. Either way its process has let go of its files, which can be removed."""
    task, other = asyncio.ensure_future(work), asyncio.ensure_future(interruption)
    try:
        await asyncio.wait([task, other], return_when=asyncio.FIRST_COMPLETED)
    finally:
        other.cancel()
        if task.cancel():
            await asyncio.wait([task])
    return task
