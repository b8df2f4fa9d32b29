"""A table that is read a part at a time, and the store in which its encoded rows stay while they are fitted.

A table in memory is a source of one part. Errors and warnings are numbered as in the whole.
"""

import errno
import itertools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from betahat_models.core.arrays import Integers
from betahat_models.core.dataset import Dataset, DiskDataset, MemoryDataset, Threads, each
from betahat_models.core.declared import Options, conflict
from betahat_models.core.errors import BetahatError, DataError, LimitError, Notice, counted, first_rows
from betahat_models.families.registry import VARIANTS
from betahat_models.options import FitOptions
from betahat_models.rows.training import Rows
from betahat_models.tables import Table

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
    layout: dict[str, tuple[tuple[int, ...], Any]]
    """The shape and the type of each of a block's arrays."""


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
        finished = itertools.count(1)

        def run(make: Maker[T]) -> tuple[list[_Record], T]:
            records = []

            def write(rows: Rows) -> None:
                arrays = rows.arrays
                layout = {name: (array.shape, array.dtype) for name, array in arrays.items()}
                with self._lock:
                    records.append(_Record(self._end, layout))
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
            arrays = {name: np.empty(shape, kind, "F") for name, (shape, kind) in record.layout.items()}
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


R = TypeVar("R")

_NEEDS_MEMORY = [
    ("solver", "dual"),
    *(("loss", family.loss_name) for family in VARIANTS if family.loss.has_corner),
]
_RISK_SETS = "Cox's model compares each event with every row still at risk, which needs them all in memory"
_WAY_OUT = 20
"""Warnings of one cause end alike, whatever examples they give: after a semicolon, or in this many characters."""


class Partition(Protocol):
    """The address of some rows. It is small, can be pickled, and can be read by any process that sees the storage."""

    @property
    def row_count(self) -> int: ...

    def read(self, names: Sequence[str] | None = None) -> Table:
        """Read all the columns, or only these, in this order."""


@dataclass(frozen=True)
class Span:
    """A part in its place among the others, or else a whole table that has been read already."""

    part: Partition | Table
    start: int = 0

    def row_of(self, row: int) -> int:
        return self.start + row

    @contextmanager
    def reading(self, names: Sequence[str] | None = None) -> Iterator[Table]:
        """Give a table with at least these columns. Errors about it get the numbers that its rows have in the whole."""
        if isinstance(self.part, Table):
            yield self.part
            return
        with renumbering(self.row_of):
            table = self.part.read(names)
            # Some of a table's columns are found by name, even if the whole is matched by position.
            yield table if table.named or names is None else replace(table, named=True)


@dataclass(frozen=True)
class RowSource:
    """The parts of a table. A column is of numbers in every part, or of text in every part."""

    header: Table
    """It has the names of the columns, and may have no rows."""
    spans: tuple[Span, ...]
    store: BlockStore | None = None
    """Where the parts are read, and their encoded rows kept. A table in memory needs none."""
    sample_rows: int = 300_000
    """The most rows of a sample, where what cannot be summed over many parts is worked out from one."""

    @staticmethod
    def of(table: "Table | RowSource") -> "RowSource":
        return table if isinstance(table, RowSource) else RowSource(table, (Span(table),))

    @staticmethod
    def in_parts(names: Sequence[str], parts: Iterable[Partition], store: BlockStore) -> "RowSource":
        filled = [part for part in parts if part.row_count]
        starts = accumulate((part.row_count for part in filled), initial=0)
        return RowSource(Table.of({name: [] for name in names}), tuple(map(Span, filled, starts)), store)

    @property
    def is_whole(self) -> bool:
        """Whether the one part is a table in memory, which no sample need stand for."""
        return self.store is None

    @property
    def row_count(self) -> int:
        return sum(span.part.row_count for span in self.spans)

    def first_part(self) -> Table:
        part = self.spans[0].part
        return part if isinstance(part, Table) else part.read()

    def map(self, function: Callable[[Table, Span], R], names: Sequence[str] | None = None) -> Dataset[R]:
        """Apply a function to each part, anew on each pass. It may need only the columns `names`."""

        def of_span(span: Span) -> R:
            with span.reading(names) as table:
                return function(table, span)

        return (MemoryDataset[Span](self.spans) if self.store is None else self.store.over(self.spans)).map(of_span)

    def check(self, purpose: str, options: Options, y: Any) -> None:
        """Refuse a source with no rows, and what cannot be done with one that streams."""
        if not self.is_whole and (detail := unsupported_option(options, y)) is not None:
            raise conflict(detail)
        if not self.row_count:
            raise DataError("too_few_rows", f"there are no rows to {purpose}")


def unsupported_option(options: Options, y: Any = None, **outputs: Any) -> str | None:
    """Say what stands in the way of streaming, and the way round it. `outputs` are columns' names, or numbers."""
    for name, value in _NEEDS_MEMORY:
        if getattr(options, name, None) == value:
            return f"{name}={value} needs all the rows in memory, and these stream; leave it out, or use fewer rows"
    if isinstance(options, FitOptions) and options.event is not None:
        return f"{_RISK_SETS}, and these stream; use fewer rows, or family=poisson with the time as exposure"
    if y is not None:
        return "y lists a value for each row, and these rows stream; name a column with target"
    lists = [*options.role_lists, *(name for name, given in outputs.items() if not _are_names(given))]
    return f"{lists[0]} lists a value for each row, and these rows stream; name a column instead" if lists else None


def _are_names(given: Any) -> bool:
    return isinstance(given, str | None) or (isinstance(given, list) and all(isinstance(name, str) for name in given))


@contextmanager
def renumbering(row_of: Callable[[int], int], line_of: Callable[[int], int | None] | None = None) -> Iterator[None]:
    """Give errors the rows of the whole. `line_of` takes such a row, for a table that does not know its lines."""
    try:
        yield
    except BetahatError as error:
        if not error.faults or (row := error.faults[0].row) is None:
            raise
        faults = [fault if fault.row is None else replace(fault, row=row_of(fault.row)) for fault in error.faults]
        if line_of is not None:
            faults = [fault if fault.row is None else replace(fault, line=line_of(fault.row)) for fault in faults]
        where = f"row {faults[0].row}" if faults[0].line is None else f"line {faults[0].line}"
        detail = error.detail.replace(f"row {row}: ", f"{where}: ", 1)
        if "(and at least " not in detail:
            detail = "(and at least ".join(detail.rsplit("(and ", 1))
        raise type(error)(error.code, detail, faults) from None


def renumbered(notices: Iterable[Notice], row_of: Callable[[int], int]) -> list[Notice]:
    return [replace(notice, rows=tuple(map(row_of, notice.rows))) for notice in notices]


def merged(notices: Iterable[Notice]) -> list[Notice]:
    """Keep one warning for each cause, with its counts added up and the first of its rows."""
    by_cause: dict[tuple[str, str | None, str], Notice] = {}
    for notice in notices:
        cause = notice.code, notice.column, _recounted(notice, 0).message[-_WAY_OUT:].rpartition(";")[2]
        if (earlier := by_cause.get(cause)) is not None:
            total = (earlier.tally or (0,))[0] + (notice.tally or (0,))[0]
            notice = replace(_recounted(earlier, total), rows=first_rows(earlier.rows + notice.rows))
        by_cause[cause] = notice
    return list(by_cause.values())


def _recounted(notice: Notice, count: int) -> Notice:
    if notice.tally is None:
        return notice
    tally = count, notice.tally[1]
    return replace(notice, message=counted(*tally).join(notice.message.rsplit(counted(*notice.tally), 1)), tally=tally)
