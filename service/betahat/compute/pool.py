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


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """A child is started when it is first needed. Only our own tasks and results are pickled, on a private pipe."""

    def __init__(self, size: int, niceness: int = 0) -> None:
        self._niceness = niceness
        self._free = asyncio.Semaphore(size)
        self._idle: list[asyncio.subprocess.Process] = []
        self._running = 0

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function` is given the arguments, and then how many threads it may use."""
        async with self._free:
            self._running += 1
            try:
                threads = max(1, cores() // self._running)
                result: T = await self._exchange(pickle.dumps((function, (*arguments, threads))))
                return result
            finally:
                self._running -= 1

    async def close(self) -> None:
        while self._idle:
            await _stop(self._idle.pop())

    async def _exchange(self, task: bytes) -> Any:
        self._idle = [child for child in self._idle if child.returncode is None]
        child = self._idle.pop() if self._idle else await _start(self._niceness)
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


async def _start(niceness: int) -> asyncio.subprocess.Process:
    # -P keeps the working directory off the import path.
    command = (sys.executable, "-P", "-m", "betahat.compute.child", str(niceness))
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, env=os.environ | ONE_BLAS_THREAD, limit=2**20
    )


async def _stop(child: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        child.kill()
    await child.wait()
