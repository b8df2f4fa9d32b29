"""Warm child processes, each with one task at a time, so that one can die without harming another's."""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from betahat.compute.child import LENGTH
from betahat.errors import BusyError

T = TypeVar("T")

ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
"""Passes over the rows are shared between threads instead: BLAS threads collapse when cores are contended."""


class Pool:
    """A child is started when it is first needed. Only our own tasks and results are pickled, on a private pipe."""

    def __init__(self, size: int, niceness: int = 0, preload: tuple[str, ...] = ()) -> None:
        """A child imports the modules in `preload` as it starts."""
        self._size, self._arguments = size, (str(niceness), *preload)
        self._free = asyncio.Semaphore(size)
        self._starting = asyncio.Lock()
        self._idle: list[asyncio.subprocess.Process] = []
        self._running = 0

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        async with self._free:
            self._running += 1
            try:
                result: T = await self._exchange(pickle.dumps((function, arguments)))
                return result
            finally:
                self._running -= 1

    async def warm(self) -> None:
        """Start a child for a task that is on its way, unless one is ready or there is no room."""
        async with self._starting:
            if not self._living() and self._running < self._size:
                self._idle.append(await _start(self._arguments))

    async def close(self) -> None:
        while self._idle:
            await _stop(self._idle.pop())

    def _living(self) -> list[asyncio.subprocess.Process]:
        self._idle[:] = [child for child in self._idle if child.returncode is None]
        return self._idle

    async def _exchange(self, task: bytes) -> Any:
        async with self._starting:
            child = self._idle.pop() if self._living() else await _start(self._arguments)
        assert child.stdin is not None and child.stdout is not None
        try:
            child.stdin.write(LENGTH.pack(len(task)) + task)
            await child.stdin.drain()
            result = await child.stdout.readexactly(LENGTH.unpack(await child.stdout.readexactly(LENGTH.size))[0])
        except (asyncio.IncompleteReadError, OSError, RuntimeError) as error:
            await _stop(child)
            detail = "the process doing this work was stopped, most likely for want of memory; try again, or send less"
            raise BusyError("worker_lost", detail) from error
        except asyncio.CancelledError:
            await _stop(child)
            raise
        self._idle.append(child)
        return pickle.loads(result)


async def _start(arguments: tuple[str, ...]) -> asyncio.subprocess.Process:
    # -P keeps the working directory off the import path.
    command = (sys.executable, "-P", "-m", "betahat.compute.child", *arguments)
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, env=os.environ | ONE_BLAS_THREAD, limit=2**20
    )


async def _stop(child: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        child.kill()
    await child.wait()
