"""Warm child processes, each with one task at a time, so that one can die without harming another's."""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from betahat.compute.link import LENGTH
from betahat.compute.memory import kills_for_memory, private_bytes
from betahat.errors import BusyError
from betahat_models.errors import BetahatError, LimitError

T = TypeVar("T")
Answer = Callable[[Any], Awaitable[Any]]
"""Answers what a child asks in the middle of its task."""

_WEIGHING_SECONDS = 0.05

ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
"""Passes over the rows are shared between threads instead: BLAS threads collapse when cores are contended."""
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""A page fault costs microseconds in a virtual machine, and a large body touches thousands of small pages."""


class Pool:
    """A child is started when it is first needed."""

    def __init__(self, size: int, preload: tuple[str, ...] = (), most_bytes: int = 0) -> None:
        """A child imports the modules in `preload` as it starts, and is killed if it grows past `most_bytes`."""
        self._most_bytes = most_bytes
        self._size, self._preload = size, preload
        self._free = asyncio.Semaphore(size)
        self._starting = asyncio.Lock()
        self._idle: list[asyncio.subprocess.Process] = []
        self._running = 0

    @property
    def is_full(self) -> bool:
        return self._free.locked()

    async def run(self, function: Callable[..., T], *arguments: Any, answer: Answer) -> T:
        async with self.place():
            return await self.run_in_place(function, *arguments, answer=answer)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """The right to run one task. Callers get it in the order in which they ask."""
        async with self._free:
            self._running += 1
            try:
                yield
            finally:
                self._running -= 1

    async def run_in_place(self, function: Callable[..., T], *arguments: Any, answer: Answer) -> T:
        """Cancelling it kills the child."""
        async with self._starting:
            child = self._idle.pop() if self._living() else await _start(self._preload)
        kills = kills_for_memory()
        weighing = asyncio.create_task(self._kill_if_too_large(child)) if self._most_bytes else None
        try:
            result: T = await _converse(child, (function, arguments), answer)
        except (asyncio.IncompleteReadError, OSError, RuntimeError) as error:
            was_too_large = weighing is not None and weighing.done()
            await _stop(child)
            raise self._loss(
                was_too_large, child.returncode == -signal.SIGKILL and kills_for_memory() > kills
            ) from error
        except BaseException:
            await _stop(child)
            raise
        finally:
            if weighing is not None:
                weighing.cancel()
        if self._most_bytes and (
            weighing is None or weighing.done() or private_bytes(child.pid) > self._most_bytes / 2
        ):
            await _stop(child)  # What it has not given back would count against the next task.
        else:
            self._idle.append(child)
        return result

    async def warm(self) -> None:
        """Start a child for a task that is on its way, unless one is ready or there is no room."""
        async with self._starting:
            if not self._living() and self._running < self._size:
                self._idle.append(await _start(self._preload))

    async def close(self) -> None:
        while self._idle:
            await _stop(self._idle.pop())

    def _living(self) -> list[asyncio.subprocess.Process]:
        self._idle[:] = [child for child in self._idle if child.returncode is None]
        return self._idle

    async def _kill_if_too_large(self, child: asyncio.subprocess.Process) -> None:
        while private_bytes(child.pid) <= self._most_bytes:
            await asyncio.sleep(_WEIGHING_SECONDS)
        with suppress(ProcessLookupError):
            child.kill()

    def _loss(self, was_too_large: bool, was_out_of_memory: bool) -> BetahatError:
        if was_too_large:
            detail = f"this took more memory than the limit max_fit_process_bytes, of {self._most_bytes:,} bytes"
            return LimitError("limit_exceeded", f"{detail}, and was stopped; send less")
        if was_out_of_memory:
            return LimitError("limit_exceeded", "the machine ran out of memory, and stopped this work; send less")
        detail = "the process doing this work was stopped, most likely for want of memory; try again, or send less"
        return BusyError("worker_lost", detail)


async def _converse(child: asyncio.subprocess.Process, message: Any, answer: Answer) -> Any:
    assert child.stdin is not None and child.stdout is not None
    while True:
        content = pickle.dumps(message)
        child.stdin.write(LENGTH.pack(len(content)) + content)
        await child.stdin.drain()
        size = LENGTH.unpack(await child.stdout.readexactly(LENGTH.size))[0]
        is_result, value = pickle.loads(await child.stdout.readexactly(size))
        if is_result:
            return value
        try:
            message = None, await answer(value)
        except BetahatError as error:
            message = error, None


async def _start(preload: tuple[str, ...]) -> asyncio.subprocess.Process:
    # -P keeps the working directory off the import path.
    command = (sys.executable, "-P", "-m", "betahat.compute.child", *preload)
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, env=_HUGE_PAGES | os.environ | ONE_BLAS_THREAD, limit=2**20
    )


async def _stop(child: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        child.kill()
    await child.wait()
