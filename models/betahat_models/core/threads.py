"""Sharing work between threads. They beat BLAS's own, which collapse when cores are contended."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

Threads: TypeAlias = int | Callable[[], int]
"""How many threads a fit may use, or a function that says so before each pass."""

_sharing = threading.local()
"""Whether this thread is at work on a share, which is not shared out again."""


def in_shares(task: Callable[[Sequence[T]], R], items: Sequence[T], threads: Threads) -> list[R]:
    """Cut the items into a run for each thread, and give the task's result for each run, in order."""
    if len(items) < 2 or getattr(_sharing, "now", False):
        return [task(items)]
    count = min(threads if isinstance(threads, int) else threads(), len(items))
    if count < 2:
        return [task(items)]
    # NumPy's floating-point settings belong to a thread, so each share takes the caller's.
    errors = np.geterr()

    def run(share: Sequence[T]) -> R:
        _sharing.now = True
        try:
            with np.errstate(**errors):
                return task(share)
        finally:
            _sharing.now = False

    shares = [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]
    others = [_pool().submit(run, share) for share in shares[1:]]
    first = run(shares[0])
    # A share that no thread has taken up yet is done here, so that nobody waits on a busy pool.
    rest = [run(share) if other.cancel() else other.result() for other, share in zip(others, shares[1:], strict=True)]
    return [first, *rest]


def each(function: Callable[[T], R], items: Sequence[T], threads: Threads) -> list[R]:
    return [result for share in in_shares(lambda batch: list(map(function, batch)), items, threads) for result in share]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="betahat")


class _Loan:
    """The threads of BLAS, which is held to one for as long as any fit in this process uses them."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._lock = threading.Lock()
        self._fits = 0
        self._owed: list[int] = []

    @contextmanager
    def taken(self) -> Iterator[Threads]:
        with self._lock:
            if not self._fits:
                self._owed = [library.get_num_threads() or 1 for library in self._libraries]
                for library in self._libraries:
                    library.set_num_threads(1)
            self._fits += 1
        try:
            yield lambda: max(1, min(self._owed, default=1) // max(self._fits, 1))
        finally:
            with self._lock:
                self._fits -= 1
                if not self._fits:
                    for library, count in zip(self._libraries, self._owed, strict=True):
                        library.set_num_threads(count)


_loans: list[_Loan] = []


def borrowed_threads() -> AbstractContextManager[Threads]:
    """Take BLAS's threads for a fit, which obeys OMP_NUM_THREADS and the like. Fits side by side divide them."""
    if not _loans:
        _loans.append(_Loan())
    return _loans[0].taken()


def _forget_threads() -> None:
    _pool.cache_clear()
    _loans.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)  # A forked process has none of its parent's.
