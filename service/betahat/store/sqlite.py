"""SQLite with its rollback journal, in which a commit has reached the disk when it returns.

WAL is not used: up to SQLite 3.51.2 it has a rare race between processes.

Even a delete needs room for its journal. So the file `reserve` holds some back, which an urgent transaction may take
when the disk is full. No other transaction writes until the reserve is whole again.
"""

import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from betahat.errors import DiskFullError, StoreError
from betahat.store.database import LOCK_SECONDS, RESERVE_NAME, Engine, Mode, has_room

_RESERVE_BYTES = 8 * 2**20
_PAGE_BYTES = 4096
_INCREMENTAL = 2
"""The value of `auto_vacuum` under which free pages can be cut off the file."""
_PAUSE_SECONDS = 0.002


class SQLite(Engine):
    clock: sa.ColumnElement[float] = sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    bytewise = "BINARY"
    insert = staticmethod(insert)

    def __init__(self, path: Path) -> None:
        self.name = f"SQLite at {path.absolute()}"
        self._path = path
        self._reserve = path.with_name(RESERVE_NAME)
        url = sa.URL.create("sqlite", database=str(path))
        self.pool = sa.create_engine(url, connect_args={"timeout": LOCK_SECONDS}, max_overflow=-1, hide_parameters=True)
        sa.event.listen(self.pool, "connect", _configure)

    @contextmanager
    def transaction(self, mode: Mode, brief: bool = False) -> Iterator[sa.Connection]:
        with self.pool.begin() as connection:
            if mode == "read":
                connection.exec_driver_sql("BEGIN")
            else:
                with _next_in_line(self._path.parent):
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                # What is deleted must not stay readable. Zeroing whole pages would copy them all to the journal, so
                # after an urgent transaction `give_room_back` cuts them off instead.
                connection.exec_driver_sql(f"PRAGMA secure_delete = {'FAST' if mode == 'urgent' else 'ON'}")
                (self._release_reserve if mode == "urgent" else self._fill_reserve)()
            yield connection

    def is_disk_full(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorname", None) in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")  # That is a quota's.

    def prepare(self) -> None:
        """Let the file shrink. One from before revision 0006 is rewritten for that, once there is room to."""
        with suppress(sqlite3.Error), closing(sqlite3.connect(self._path, LOCK_SECONDS)) as connection:
            can_shrink = connection.execute("PRAGMA auto_vacuum").fetchone()[0] == _INCREMENTAL
            if not can_shrink and has_room(self._path.parent, 2 * self._path.stat().st_size):
                connection.executescript(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")

    def give_room_back(self) -> None:
        """Cut the free pages off the file, in steps whose journals fit in the reserve, and fill that again."""
        step = max(self._reserve_bytes // _PAGE_BYTES // 4, 1)
        while free_pages := self._free_pages():
            with self.transaction("urgent") as connection:
                for _ in range(min(free_pages, step)):  # Asked for several, Python's driver stops after the first.
                    connection.exec_driver_sql("PRAGMA incremental_vacuum(1)")
        if self._missing_bytes() > 0:
            with self.transaction("write"):
                pass

    def _free_pages(self) -> int:
        """Count the pages that can be cut off."""
        with self.transaction("read") as connection:
            count, mode = (connection.scalar(sa.text(f"PRAGMA {name}")) for name in ("freelist_count", "auto_vacuum"))
        return int(count) if mode == _INCREMENTAL else 0

    @cached_property
    def _reserve_bytes(self) -> int:
        return min(_RESERVE_BYTES, shutil.disk_usage(self._path.parent).total // 8 or _RESERVE_BYTES)

    def _missing_bytes(self) -> int:
        return self._reserve_bytes - (self._reserve.stat().st_size if self._reserve.exists() else 0)

    def _fill_reserve(self) -> None:
        if (missing := self._missing_bytes()) > 0:
            try:
                with self._reserve.open("ab") as file:
                    file.write(os.urandom(missing))  # A file system that compresses would keep no room for zeros.
            except OSError as error:
                raise DiskFullError("store_unavailable", f"the disk is full: {error.strerror}") from error

    def _release_reserve(self) -> None:
        if not has_room(self._path.parent, self._reserve_bytes):
            with suppress(OSError):
                os.truncate(self._reserve, 0)


def _configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # The driver's own BEGIN leaves out reads and changes to tables.
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = EXTRA")


@contextmanager
def _next_in_line(directory: Path) -> Iterator[None]:
    """Hold a lock on the directory while waiting for SQLite's write lock, so that writers take turns.

    SQLite's waiters sleep and try again, so one that writes without pause, as a server that records its predictions
    does, would keep the lock for good. Where the file system cannot lock a directory, the writers do without.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            handle = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, handle)
            _wait_for_lock(handle)
        yield


def _wait_for_lock(handle: int) -> None:
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(_PAUSE_SECONDS)
    raise StoreError("store_unavailable", "the database failed: database is locked")
