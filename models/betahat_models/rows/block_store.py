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

from betahat_models.core.dataset import Dataset, DiskDataset
from betahat_models.core.errors import LimitError
from betahat_models.core.threads import Threads, each
from betahat_models.rows.training import Rows

T = TypeVar("T")

Maker: TypeAlias = Callable[[Callable[[Rows], None]], T]
"""It hands over some blocks in their order, and then says what it noticed in them. It may be run again."""


class BlockStore(Protocol):
    name: str

    @property
    def lanes(self) -> int:
        """How many tasks can run at once."""

    @property
    def passes(self) -> int:
        """How many there have been over the blocks that it keeps."""

    def over(self, items: Sequence[T]) -> Dataset[T]:
        """Small values, such as the addresses of parts."""

    def keep(
        self, makers: Sequence[Maker[T]], size: int, done: Callable[[float], None]
    ) -> tuple[Dataset[Rows], list[T]]:
        """The blocks of all the makers, of `size` bytes. `done` is told what share of them has been made."""


class _Record(NamedTuple):
    offset: int
    row_count: int


@contextmanager
def on_disk(directory: Path | None = None, threads: Threads = 1) -> Iterator["Disk"]:
    with tempfile.TemporaryFile(dir=directory) as file:
        yield Disk(file.fileno(), directory or Path(tempfile.gettempdir()), threads)


class Disk:
    name = "disk"

    def __init__(self, file: int, directory: Path, threads: Threads) -> None:
        self._file, self._directory, self._threads = file, directory, threads
        self._end, self._lock = 0, threading.Lock()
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
        layout: list[tuple[tuple[int, ...], Any]] = []
        finished = itertools.count(1)

        def run(make: Maker[T]) -> tuple[list[_Record], T]:
            records = []

            def write(rows: Rows) -> None:
                layout[:] = [(array.shape[1:], array.dtype) for array in rows.arrays]
                records.append(_Record(self._write(rows, size), len(rows.y)))

            noticed = make(write)
            with self._lock:
                done(next(finished) / len(makers))
            return records, noticed

        made = each(run, makers, self._threads)
        records = [record for own, _ in made for record in own]

        def read(record: _Record) -> Rows:
            self.passes += record is records[0]
            arrays = [np.empty((record.row_count, *shape), kind, "F") for shape, kind in layout]
            if os.preadv(self._file, _buffers(arrays), record.offset) != sum(array.nbytes for array in arrays):
                raise OSError(errno.EIO, "the scratch file of a fit was cut short")
            return Rows.of_arrays(*arrays)

        return DiskDataset(records, self._threads, read), [noticed for _, noticed in made]

    def _write(self, rows: Rows, whole: int) -> int:
        size = sum(array.nbytes for array in rows.arrays)
        with self._lock:
            offset, self._end = self._end, self._end + size
        try:
            written = os.pwritev(self._file, _buffers(rows.arrays), offset)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            written = 0
        if written < size:
            raise _no_room(whole)
        return offset


def _buffers(arrays: Sequence[Any]) -> list[Any]:
    return [array.ravel("F") for array in arrays]


def _no_room(size: int) -> LimitError:
    detail = f"this fit needs {size:,} bytes of scratch space, and the disk has less; free some, or set scratch_dir"
    return LimitError("limit_exceeded", detail)
