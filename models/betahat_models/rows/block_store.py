"""Where the parts of a table are read, and where their encoded rows stay while they are fitted."""

import errno
import itertools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from betahat_models.core.arrays import Integers
from betahat_models.core.dataset import Dataset, DiskDataset
from betahat_models.core.errors import LimitError
from betahat_models.core.threads import Threads, each
from betahat_models.rows.training import Rows

T = TypeVar("T")

Maker: TypeAlias = Callable[[Callable[[Rows], None]], T]
"""Hands over some blocks in their order, and then says what it noticed in them. It may be run again."""


class BlockStore(Protocol):
    name: str

    @property
    def lanes(self) -> int:
        """How many tasks can run at once."""

    @property
    def passes(self) -> int:
        """How many passes there have been over the blocks that it keeps."""

    def over(self, items: Sequence[T]) -> Dataset[T]:
        """Spread small values, such as the addresses of parts, over the lanes."""

    def keep(
        self, makers: Sequence[Maker[T]], size: int, done: Callable[[float], None]
    ) -> tuple[Dataset[Rows], list[T]]:
        """Keep the blocks of all the makers, of `size` bytes. `done` is told what share of them has been made."""

    def with_folds(self, blocks: Dataset[Rows], folds_of: Callable[[Rows], Integers]) -> Dataset[Rows]:
        """Keep a fold with each row of the blocks that `keep` gave, which are not to be used again."""


class _Record(NamedTuple):
    offset: int
    row_count: int


@contextmanager
def on_disk(directory: Path | None = None, threads: Threads = 1) -> Iterator["Disk"]:
    with tempfile.TemporaryFile(dir=directory) as file:
        yield Disk(file.fileno(), directory or Path(tempfile.gettempdir()), threads)


class Disk:
    """Keeps blocks in a scratch file, as the bytes of their arrays."""

    name = "disk"

    def __init__(self, file: int, directory: Path, threads: Threads) -> None:
        self._file = file
        self._directory = directory
        self._threads = threads
        self._end = 0
        self._lock = threading.Lock()
        self.passes = 0

    @property
    def lanes(self) -> int:
        return self._threads if isinstance(self._threads, int) else self._threads()

    def over(self, items: Sequence[T]) -> Dataset[T]:
        return DiskDataset(items, self._threads)

    def keep(
        self, makers: Sequence[Maker[T]], size: int, done: Callable[[float], None]
    ) -> tuple[Dataset[Rows], list[T]]:
        if size > shutil.disk_usage(self._directory).free:
            raise _no_room(size)
        layout: dict[str, tuple[tuple[int, ...], Any]] = {}
        finished = itertools.count(1)

        def run(make: Maker[T]) -> tuple[list[_Record], T]:
            records = []

            def write(rows: Rows) -> None:
                arrays = rows.arrays
                layout.update({name: (array.shape[1:], array.dtype) for name, array in arrays.items()})
                with self._lock:
                    records.append(_Record(self._end, len(rows.y)))
                    self._end += _size(arrays)
                self._write(arrays, records[-1].offset, size)

            noticed = make(write)
            with self._lock:
                done(next(finished) / len(makers))
            return records, noticed

        made = each(run, makers, self._threads)
        records = [record for run, _ in made for record in run]

        def read(record: _Record) -> Rows:
            self.passes += record is records[0]
            arrays = {name: np.empty((record.row_count, *shape), kind, "F") for name, (shape, kind) in layout.items()}
            if os.preadv(self._file, _buffers(arrays), record.offset) != _size(arrays):
                raise OSError(errno.EIO, "the scratch file of a fit was cut short")
            return Rows.of_arrays(**arrays)

        return DiskDataset(records, self._threads, read), [noticed for _, noticed in made]

    def with_folds(self, blocks: Dataset[Rows], folds_of: Callable[[Rows], Integers]) -> Dataset[Rows]:
        assert isinstance(blocks, DiskDataset)

        def write_folds(record: _Record) -> None:
            rows = blocks.transform(record)
            before = dict(itertools.takewhile(lambda pair: pair[0] != "folds", rows.arrays.items()))
            folds = {"folds": folds_of(rows).astype(rows.folds.dtype)}
            self._write(folds, record.offset + _size(before), self._end)

        each(write_folds, blocks.blocks, self._threads)
        return blocks

    def _write(self, arrays: dict[str, Any], offset: int, whole: int) -> None:
        try:
            written = os.pwritev(self._file, _buffers(arrays), offset)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            written = 0
        if written < _size(arrays):
            raise _no_room(whole)


def _buffers(arrays: dict[str, Any]) -> list[Any]:
    return [array.ravel("F") for array in arrays.values()]


def _size(arrays: dict[str, Any]) -> int:
    return sum(array.nbytes for array in arrays.values())


def _no_room(size: int) -> LimitError:
    detail = f"this fit needs {size:,} bytes of scratch space, and the disk has less; free some, or set scratch_dir"
    return LimitError("limit_exceeded", detail)
