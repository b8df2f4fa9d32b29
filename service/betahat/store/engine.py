"""What differs between SQLite and PostgreSQL, and what both need."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, Protocol

import sqlalchemy as sa

LOCK_SECONDS = 60
"""How long a transaction waits for another."""
LEAST_ROOM = 2**19
"""A disk that cannot take this many more bytes is full."""
RESERVE_NAME = "reserve"

Mode = Literal["read", "write", "urgent"]


class Engine(Protocol):
    name: str
    """Which database it is, and where. It holds no password."""
    pool: sa.Engine
    clock: sa.ColumnElement[float]
    """Seconds since 1970 by the database's clock, so that those of the replicas need not agree."""
    bytewise: str
    """The collation that sorts text by code point."""

    def transaction(self, mode: Mode, brief: bool) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction, as `Database.reading` and `Database.writing` describe."""

    def insert(self, table: sa.Table) -> Any:
        """Return an insert that has `on_conflict_do_nothing` and `on_conflict_do_update`."""

    def lock(self, connection: sa.Connection, name: str) -> None:
        """Keep out other writers that ask for the same name, until the transaction ends."""

    def lock_tables(self, connection: sa.Connection, tables: Iterable[sa.Table]) -> None:
        """Keep out all other writers of these tables, until the transaction ends."""

    def is_disk_full(self, error: BaseException | None) -> bool:
        """Tell whether this error of the driver comes from a full disk."""

    def check_room(self) -> None:
        """Fail as a write would, if the database's own disk is full."""

    def prepare(self) -> None:
        """Set up what no migration can, since it runs outside a transaction."""

    def give_room_back(self) -> None:
        """Free the room of what has been deleted."""


def has_room(directory: Path, size: int = 0) -> bool:
    """Tell whether the disk has `size` bytes free and takes a trial write, which is what shows a quota."""
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            file.write(os.urandom(LEAST_ROOM))
        return shutil.disk_usage(directory).free >= size
    except OSError:
        return False
