"""Opening the database, migrating it, and telling other processes when it has changed."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from betahat.errors import StoreError
from betahat.store.tables import REVISION

_BUSY_SECONDS = 60


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Database:
    """SQLite with its rollback journal, in which a commit has reached the disk when it returns.

    WAL is not used: up to SQLite 3.51.2 it has a rare race between processes.
    """

    def __init__(self, directory: Path) -> None:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            (directory / "changed").touch()
            self._stamp = (directory / "changed").open("r+b", buffering=0)
        except OSError as error:
            raise StoreError("store_unavailable", f"the data directory cannot be written: {error}") from error
        url = sa.URL.create("sqlite", database=str(directory / "betahat.db"))
        self._engine = sa.create_engine(url, connect_args={"timeout": _BUSY_SECONDS}, max_overflow=-1)
        sa.event.listen(self._engine, "connect", _configure)
        with self.reading() as connection:
            current = _revision(connection)
        if current != REVISION:
            self._migrate()

    def close(self) -> None:
        self._engine.dispose()
        self._stamp.close()

    def epoch(self) -> tuple[bytes, int]:
        """Changes with every write by any process on this directory, and each second in any case.

        What was read in the current epoch can be used again without a query, which costs a hundred times more.
        """
        return os.pread(self._stamp.fileno(), 16, 0), int(time.monotonic())

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """Takes the write lock at once, so that what the transaction reads stays true."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection
        os.pwrite(self._stamp.fileno(), os.urandom(16), 0)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except sa.exc.DBAPIError as error:
            raise StoreError("store_unavailable", f"the database failed: {error.orig}") from error

    def _migrate(self) -> None:
        # Alembic is slow to import, and most starts have nothing to migrate.
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self.writing() as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                detail = f"the database is from a later release of betahat, so upgrade this one ({error})"
                raise StoreError("store_unavailable", detail) from error


def _configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # The driver's own BEGIN leaves out reads and changes to tables.
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = EXTRA")


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
