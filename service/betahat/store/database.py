"""Opening the database, migrating it, and telling other processes when its models or keys have changed."""

import mmap
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from betahat.errors import StoreError
from betahat.store.engine import Engine
from betahat.store.tables import REVISION, changes

FILE_NAME = "betahat.db"
_STAMP_BYTES = 16
_LAST_CHANGE, _NEXT_CHANGE = sa.select(changes.c.last), changes.update().values(last=changes.c.last + 1)


def now(less_seconds: float = 0) -> str:
    return (datetime.now(UTC) - timedelta(seconds=less_seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Database:
    """PostgreSQL at `url`, or else SQLite in `directory`. Without `migrate`, opening it asks it nothing."""

    def __init__(self, directory: Path, url: str | None = None, migrate: bool = True) -> None:
        self.engine = _engine(directory, url)
        self._engine = self.engine.pool
        self.path = directory / FILE_NAME if url is None else None
        """SQLite's file."""
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            (directory / "changed").touch()
            self._stamp = (directory / "changed").open("r+b", buffering=0)
        except OSError as error:
            raise StoreError("store_unavailable", f"the data directory cannot be written: {error}") from error
        self._mapped: mmap.mmap | None = None
        if migrate:
            with self.reading() as connection:
                current = revision_of(connection)
            if current != REVISION:
                self._migrate()

    def close(self) -> None:
        self._engine.dispose()
        self._stamp.close()
        if self._mapped is not None:
            self._mapped.close()

    def epoch(self) -> bytes:
        """Changes whenever a process on this directory publishes. A query would cost hundreds of times more."""
        if self._mapped is not None:
            return self._mapped[:]
        stamp = os.pread(self._stamp.fileno(), _STAMP_BYTES, 0)
        if len(stamp) == _STAMP_BYTES:  # The file never shrinks, so from now on it is read with no system call.
            with suppress(OSError):
                self._mapped = mmap.mmap(self._stamp.fileno(), _STAMP_BYTES, prot=mmap.PROT_READ)
        return stamp

    def last_change(self, connection: sa.Connection) -> int:
        """Grows whenever any process publishes, on any machine."""
        last: int = connection.execute(_LAST_CHANGE).scalar_one()
        return last

    def reading(self, brief: bool = False) -> AbstractContextManager[sa.Connection]:
        """Sees one moment throughout. If it is `brief`, a few seconds of silence are taken for an outage."""
        return self._transaction(writing=False, brief=brief)

    def writing(self, brief: bool = False) -> AbstractContextManager[sa.Connection]:
        """Durable once it ends. On PostgreSQL others write meanwhile, unless `lock` keeps them out."""
        return self._transaction(writing=True, brief=brief)

    @contextmanager
    def publishing(self) -> Iterator[sa.Connection]:
        """For writing what processes keep in memory: versions, aliases and keys. One such runs at a time."""
        with self.writing() as connection:
            connection.execute(_NEXT_CHANGE)
            yield connection
        with suppress(OSError):  # The change is made. Without the stamp it is noticed a moment later.
            os.pwrite(self._stamp.fileno(), os.urandom(_STAMP_BYTES), 0)

    @contextmanager
    def alone(self, name: str) -> Iterator[None]:
        """Keeps other replicas out of a short run of transactions. On SQLite, with its one machine, it does nothing."""
        with self.reading() as connection:
            self.lock(connection, name)
            yield

    def insert(self, table: sa.Table) -> Any:
        return self.engine.insert(table)

    def lock(self, connection: sa.Connection, name: str) -> None:
        self.engine.lock(connection, name)

    @contextmanager
    def _transaction(self, writing: bool, brief: bool) -> Iterator[sa.Connection]:
        try:
            with self.engine.transaction(writing, brief) as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]  # Later lines can quote a row.
            raise StoreError("store_unavailable", f"the database failed: {cause}") from error

    def _migrate(self) -> None:
        # Alembic is slow to import, and most starts have nothing to migrate.
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self.writing() as connection:
            self.lock(connection, "migration")
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                detail = f"the database is from a later release of betahat, so upgrade this one ({error})"
                raise StoreError("store_unavailable", detail) from error


def _engine(directory: Path, url: str | None) -> Engine:
    """Only the driver in use is imported."""
    if url is None:
        from betahat.store.sqlite import SQLite

        return SQLite(directory / FILE_NAME)
    from betahat.store.postgresql import PostgreSQL

    return PostgreSQL(url)


def revision_of(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
