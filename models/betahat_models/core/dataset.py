"""Blocks of rows, and `reduce` over them, which is a solver's only way to the data; its threads; hashes of rows.

Our threads beat BLAS's, which collapse when cores are contended. A hash or a random number belongs to its row, so it
is the same however the rows are cut into blocks.
"""

import functools
import operator
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import numpy as np

from betahat_models.core.arrays import Floats, Integers

T = TypeVar("T")
R = TypeVar("R")

Threads: TypeAlias = int | Callable[[], int]
"""How many threads a fit may use, or a function that says so before each pass."""

_sharing = threading.local()
"""Whether this thread is at work on a share, which is not shared out again."""


def _thread_count(threads: Threads) -> int:
    if getattr(_sharing, "now", False):
        return 1
    return threads if isinstance(threads, int) else threads()


def _as_share(task: Callable[[], R], errors: Any) -> R:
    """Run a task under its caller's floating-point settings, which in NumPy belong to a thread."""
    _sharing.now = True
    try:
        with np.errstate(**errors):
            return task()
    finally:
        _sharing.now = False


def meanwhile(task: Callable[[], R], threads: Threads) -> Callable[[], R]:
    """Start a task on another thread, if there may be one, and give the function that finishes it."""
    if _thread_count(threads) < 2:
        return task
    share = functools.partial(_as_share, task, np.geterr())
    started = _pool().submit(share)
    # A task that no thread has taken up yet is done by its caller, so that nobody waits on a busy pool.
    return lambda: share() if started.cancel() else started.result()


def in_shares(task: Callable[[Sequence[T]], R], items: Sequence[T], threads: Threads) -> list[R]:
    """Cut the items into a run for each thread, and give the task's result for each run, in order."""
    if len(items) < 2 or (count := min(_thread_count(threads), len(items))) < 2:
        return [task(items)]
    shares = [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]
    others = [meanwhile(functools.partial(task, share), count) for share in shares[1:]]
    first = _as_share(functools.partial(task, shares[0]), np.geterr())
    return [first, *(finish() for finish in others)]


def each(function: Callable[[T], R], items: Sequence[T], threads: Threads) -> list[R]:
    return [result for share in in_shares(lambda batch: list(map(function, batch)), items, threads) for result in share]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """The threads beside their caller's. More would only take turns on the cores, and hold up each other's shares."""
    return ThreadPoolExecutor(max((os.cpu_count() or 1) - 1, 1), thread_name_prefix="betahat")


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


B = TypeVar("B")
B_co = TypeVar("B_co", covariant=True)

MOST_BLOCK_ROWS = 32_768
FEW_CELLS = 100_000
"""Up to this size, copying the rows costs less than the calls that it takes to avoid a copy."""


def add(left: Any, right: Any) -> Any:
    """Sum two results, or two tuples or lists of results."""
    if isinstance(left, tuple | list):
        return type(left)(add(a, b) for a, b in zip(left, right, strict=True))
    return left + right


class Dataset(ABC, Generic[B_co]):
    threads: Threads
    """How many a pass may use in this process."""
    streams: ClassVar[bool] = False
    """Whether the rows may be too many for memory, so that nothing may be kept for each of them."""

    @abstractmethod
    def reduce(self, block_function: Callable[[B_co], R], combine: Callable[[R, R], R] = add) -> R:
        """Apply a function to every block, and combine the results in the order of the rows."""

    @abstractmethod
    def map(self, transform: Callable[[B_co], R]) -> "Dataset[R]":
        """The same rows in another form, which is worked out anew on each pass."""

    @abstractmethod
    def cached(self) -> "Dataset[B_co]":
        """The same blocks, worked out once and kept, unless they stream."""


@dataclass(frozen=True)
class MemoryDataset(Dataset[B]):
    blocks: Sequence[Any]
    threads: Threads = 1
    transform: Callable[[Any], B] = lambda block: block

    def reduce(self, block_function: Callable[[B], R], combine: Callable[[R, R], R] = add) -> R:
        if len(self.blocks) == 1:
            return block_function(self.transform(self.blocks[0]))

        def share(blocks: Iterable[Any]) -> R:
            return functools.reduce(combine, (block_function(self.transform(block)) for block in blocks))

        return functools.reduce(combine, in_shares(share, self.blocks, self.threads))

    def map(self, transform: Callable[[B], R]) -> "MemoryDataset[R]":
        kind: type[MemoryDataset[Any]] = type(self)
        return kind(self.blocks, self.threads, lambda block: transform(self.transform(block)))

    def cached(self) -> "MemoryDataset[B]":
        kept: dict[int, B] = {}

        def block_at(index: int) -> B:
            if index not in kept:  # Made in the first pass that wants it, and so still in the processor's cache.
                kept[index] = self.transform(self.blocks[index])
            return kept[index]

        return MemoryDataset(range(len(self.blocks)), self.threads, block_at)


class DiskDataset(MemoryDataset[B]):
    """Blocks that are read on each pass: `blocks` are their addresses, and `transform` starts by reading one."""

    streams = True

    def cached(self) -> "DiskDataset[B]":
        return self


def collect(data: Dataset[B], block_function: Callable[[B], R]) -> list[R]:
    """List each block's result."""
    return data.reduce(lambda block: [block_function(block)], operator.iadd)


def gather(data: Dataset[B], block_function: Callable[[B], Any]) -> Any:
    """The blocks' arrays, joined. Unlike a sum, it grows with the data, unless the function draws a sample."""
    return np.concatenate(collect(data, block_function))


def block_rows(row_count: int, width: int) -> int:
    """Blocks of up to 6 MB stay in the processor's cache between two products. An even number shares out well.

    In smaller ones, threads would spend their time handing over the interpreter's lock.
    """
    most = min(max(800_000 // max(width, 1) // 256 * 256, 512), MOST_BLOCK_ROWS)
    if row_count <= most // 2:
        return most
    count = -(-row_count // (2 * most)) * 2
    return -(-row_count // (count * 64)) * 64


def block_slices(row_count: int, width: int) -> list[slice]:
    size = block_rows(row_count, width)
    return [slice(start, start + size) for start in range(0, max(row_count, 1), size)]


_FEWEST_OF_A_CLASS = 1_000


def mixed(keys: Integers, offset: int | np.uint64 = 0) -> Integers:
    """64 bits for each key that look random, by the mixing function of SplitMix64."""
    state = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(offset)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(state ^ (state >> np.uint64(31)))


def uniform(keys: Integers, seed: int) -> Floats:
    """A number in [0, 1) for each key."""
    bits = mixed(keys, np.random.SeedSequence(seed).generate_state(1, "u8")[0])
    return np.asarray((bits >> np.uint64(11)) * 2.0**-53)


def row_hashes(*matrices: Floats) -> Integers:
    """64 bits for each row of some matrices side by side. Stored fingerprints depend on these staying the same."""
    hashes: Integers = np.zeros(len(matrices[0]), np.uint64)
    for matrix in matrices:
        factors = mixed(np.arange(1, matrix.shape[1] + 1)) | np.uint64(1)
        for rows in block_slices(*matrix.shape):
            values = np.add(matrix[rows], 0.0, dtype=np.float64)  # Which makes 0 of −0.
            values[np.isnan(values)] = np.inf
            bits = values.view(np.uint64)
            bits ^= bits >> np.uint64(32)  # Or round numbers, whose low bits are all 0, would often collide.
            hashes[rows] += np.einsum("nd,d->n", bits, factors)
        hashes = mixed(hashes)
    return hashes


def boosts(sizes: Integers, share: float) -> Floats:
    """How many times as often each class is drawn, so that a rare one is not missed. Its rows weigh that much less."""
    if share > 0.9:  # Every row might be drawn, and must then have its own weight.
        return np.ones(len(sizes))
    wanted = min(_FEWEST_OF_A_CLASS, share * sizes.sum() / (4 * len(sizes)))
    return np.asarray(np.maximum(np.minimum(wanted / np.maximum(sizes, 1), 1) / share, 1))
