"""Blocks of rows, and `reduce` over them: a solver's only way to the data."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from betahat_models.core.threads import Threads, in_shares

B = TypeVar("B")
B_co = TypeVar("B_co", covariant=True)
R = TypeVar("R")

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
    """Blocks of up to 3 MB stay in the processor's cache between two products. An even number shares out well."""
    most = min(max(400_000 // max(width, 1) // 256 * 256, 512), 16_384)
    if row_count <= most:
        return most
    count = -(-row_count // (2 * most)) * 2
    return -(-row_count // (count * 64)) * 64


def block_slices(row_count: int, width: int) -> list[slice]:
    size = block_rows(row_count, width)
    return [slice(start, start + size) for start in range(0, max(row_count, 1), size)]
