"""SQLite with its rollback journal, in which a commit has reached the disk when it returns.

WAL is not used: up to SQLite 3.51.2 it has a rare race between processes.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from betahat.store.engine import LOCK_SECONDS
from betahat.store.turnstile import turnstile


class SQLite:
    clock: sa.ColumnElement[float] = sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    bytewise = "BINARY"

    def __init__(self, path: Path) -> None:
        self._directory = path.parent
        url = sa.URL.create("sqlite", database=str(path))
        self.pool = sa.create_engine(url, connect_args={"timeout": LOCK_SECONDS}, max_overflow=-1, hide_parameters=True)
        sa.event.listen(self.pool, "connect", _configure)

    @contextmanager
    def transaction(self, writing: bool, brief: bool) -> Iterator[sa.Connection]:
        with self.pool.begin() as connection:
            with turnstile(self._directory) if writing else nullcontext():
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield connection

    def insert(self, table: sa.Table) -> Any:
        return insert(table)

    def lock(self, connection: sa.Connection, name: str) -> None:
        """There is only ever one writer."""

    def lock_tables(self, connection: sa.Connection, tables: Iterable[sa.Table]) -> None:
        """Likewise."""


def _configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # The driver's own BEGIN leaves out reads and changes to tables.
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = EXTRA")
    connection.execute("PRAGMA secure_delete = ON")  # Expired records must not stay readable in free pages.
