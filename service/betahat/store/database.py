"""Opening the database, migrating it, and telling other processes when its models or keys have changed."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from betahat.errors import DiskFullError, StoreError
from betahat.store.tables import REVISION, changes, metadata, names

LOCK_SECONDS = 60
"""How long a transaction waits for another."""
LEAST_ROOM = 2**19
"""A disk that cannot take this many more bytes is full."""
FILE_NAME = "betahat.db"
RESERVE_NAME = "reserve"
_STAMP_NAME = "changed"
_MOVED_NAME = "moved-to-postgresql"
_STAMP_BYTES = 16
_LAST_CHANGE, _NEXT_CHANGE = sa.select(changes.c.last), changes.update().values(last=changes.c.last + 1)

Mode = Literal["read", "write", "urgent"]


class Engine:
    """What differs between the databases. SQLite leaves the locks and `check_room` as they are here: empty."""

    name: str
    """Which database it is, and where. It holds no password."""
    pool: sa.Engine
    clock: sa.ColumnElement[float]
    """Seconds since 1970 by the database's clock, so that those of the replicas need not agree."""
    bytewise: str
    """The collation that sorts text by code point."""
    insert: Callable[[sa.Table], Any]
    """Makes an insert that has `on_conflict_do_nothing` and `on_conflict_do_update`."""

    def transaction(self, mode: Mode, brief: bool = False) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction, as `Database.reading` and `Database.writing` describe."""
        raise NotImplementedError

    def lock(self, connection: sa.Connection, name: str) -> None:
        """Keep out other writers that ask for the same name, until the transaction ends. SQLite has only one."""

    def lock_tables(self, connection: sa.Connection, tables: Iterable[sa.Table]) -> None:
        """Keep out all other writers of these tables, until the transaction ends."""

    def is_disk_full(self, error: BaseException | None) -> bool:
        """Tell whether this error of the driver comes from a full disk."""
        raise NotImplementedError

    def check_room(self) -> None:
        """Fail as a write would, if the database's own disk is full. SQLite's is the data directory's."""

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


def sync(path: Path) -> None:
    """Wait until a file, or a directory's list of files, has reached the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def now(less_seconds: float = 0) -> str:
    return (datetime.now(UTC) - timedelta(seconds=less_seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def count_rows(connection: sa.Connection, table: sa.FromClause, *chosen: sa.ColumnElement[bool]) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(table).where(*chosen)).scalar_one()


class Database:
    """PostgreSQL at `url`, or else SQLite in `directory`. Without `migrate`, opening it asks it nothing."""

    def __init__(self, directory: Path, url: str | None = None, migrate: bool = True) -> None:
        self.engine = _engine(directory, url)
        self.directory = directory
        self.path = directory / FILE_NAME if url is None else None
        """SQLite's file."""
        self.is_new = False
        """Whether opening it made the store."""
        self._mapped: mmap.mmap | None = None
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if url is None:
                _check_not_on_postgresql(directory)
            if migrate:
                self._migrate()
            (directory / _STAMP_NAME).touch()
            self._stamp = (directory / _STAMP_NAME).open("r+b", buffering=0)
        except OSError as error:
            raise StoreError("store_unavailable", f"the data directory cannot be written: {error}") from error

    @property
    def name(self) -> str:
        return self.engine.name + " (new)" * self.is_new

    def retire_sqlite_file(self) -> None:
        """Keep commands off a SQLite file that is left in the directory of a server on PostgreSQL."""
        if self.path is None and (self.directory / FILE_NAME).exists():
            (self.directory / _MOVED_NAME).touch()

    def close(self) -> None:
        self.engine.pool.dispose()
        self._stamp.close()
        if self._mapped is not None:
            self._mapped.close()

    def epoch(self) -> bytes:
        """Return a stamp that changes whenever a process on this directory publishes, at far less cost than a query."""
        if self._mapped is not None:
            return self._mapped[:]
        stamp = os.pread(self._stamp.fileno(), _STAMP_BYTES, 0)
        if len(stamp) == _STAMP_BYTES:  # The file never shrinks, so from now on it is read with no system call.
            with suppress(OSError):
                self._mapped = mmap.mmap(self._stamp.fileno(), _STAMP_BYTES, prot=mmap.PROT_READ)
        return stamp

    def last_change(self, connection: sa.Connection) -> int:
        """Return a count that grows whenever any process publishes, on any machine."""
        last: int = connection.execute(_LAST_CHANGE).scalar_one()
        return last

    @contextmanager
    def reading(self, brief: bool = False) -> Iterator[sa.Connection]:
        """Read, seeing one moment throughout. If it is `brief`, a few seconds of silence are taken for an outage."""
        with self._translating_errors(), self.engine.transaction("read", brief) as connection:
            yield connection

    @contextmanager
    def writing(self, urgent: bool = False) -> Iterator[sa.Connection]:
        """Write, durably once it ends. On PostgreSQL others write meanwhile, unless `Engine.lock` keeps them out.

        What deletes or revokes is `urgent`: it works on a full disk, and the room that it frees is given back.
        """
        gives_back = urgent
        try:
            with self._translating_errors(), self.engine.transaction("urgent" if urgent else "write") as connection:
                yield connection
        except StoreError as error:
            gives_back &= isinstance(error, DiskFullError)  # A database that is down would only be waited for again.
            raise
        finally:
            if gives_back:
                with suppress(StoreError, sa.exc.DBAPIError):
                    self.engine.give_room_back()

    @contextmanager
    def publishing(self, urgent: bool = False) -> Iterator[sa.Connection]:
        """Write what processes keep in memory: versions, aliases and keys. One such transaction runs at a time."""
        with self.writing(urgent) as connection:
            connection.execute(_NEXT_CHANGE)
            yield connection
        with suppress(OSError):  # The change is made. Without the stamp it is noticed a moment later.
            os.pwrite(self._stamp.fileno(), os.urandom(_STAMP_BYTES), 0)

    @contextmanager
    def alone(self, name: str) -> Iterator[None]:
        """Keep other replicas out of a short run of transactions. On SQLite, with its one machine, do nothing."""
        with self.reading() as connection:
            self.engine.lock(connection, name)
            yield

    def rows(self, query: sa.Executable, bound: dict[str, Any] | None = None, brief: bool = False) -> Sequence[Any]:
        """Run one query in a transaction of its own."""
        with self.reading(brief) as connection:
            return connection.execute(query, bound).all()

    def write(self, statement: sa.Executable, urgent: bool = False) -> int:
        """Run one statement in a transaction of its own, and return how many rows it changed."""
        with self.writing(urgent) as connection:
            return connection.execute(statement).rowcount

    def check(self) -> None:
        """Fail unless the store can be read and written. Anyone may ask, so the error does not say where it is."""
        try:
            with self.reading(brief=True) as connection:
                self.last_change(connection)
            with self._translating_errors():
                self.engine.check_room()
            is_full = not has_room(self.directory)
        except DiskFullError:
            is_full = True
        except StoreError as error:
            detail = "the database does not answer; loaded models still predict"
            raise StoreError("store_unavailable", detail) from error
        if is_full:
            raise DiskFullError("store_unavailable", "the disk is full; models still predict, and deleting makes room")

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]  # Later lines can quote a row.
            kind = DiskFullError if self.engine.is_disk_full(error.orig) else StoreError
            raise kind("store_unavailable", f"the database failed: {cause}") from error

    def _migrate(self) -> None:
        with self.reading() as connection:
            revision = revision_of(connection)
        self.is_new = revision is None
        if revision != REVISION:
            self._upgrade()
        self.engine.prepare()

    def _upgrade(self) -> None:
        # Alembic is slow to import, and most starts have nothing to migrate.
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self.writing(urgent=True) as connection:
            self.engine.lock(connection, "migration")
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                detail = f"the database is from a later release of betahat, so upgrade this one ({error})"
                raise StoreError("store_unavailable", detail) from error


def _check_not_on_postgresql(directory: Path) -> None:
    """Refuse the directory of a store on PostgreSQL. A key made in SQLite there would protect nothing."""
    has_had_sqlite = any((directory / name).exists() for name in (FILE_NAME, RESERVE_NAME))
    sign = directory / (_MOVED_NAME if has_had_sqlite else _STAMP_NAME)
    if sign.exists() and (has_had_sqlite or not (directory / FILE_NAME).exists()):  # Another may just have made it.
        detail = f"{directory} is the data directory of a store on PostgreSQL; set its BETAHAT_DATABASE_URL"
        raise StoreError("store_unavailable", f"{detail}, or delete {sign} to use SQLite there")


def _engine(directory: Path, url: str | None) -> Engine:
    """Make the engine for a URL. Only the driver in use is imported."""
    if url is None:
        from betahat.store.sqlite import SQLite

        return SQLite(directory / FILE_NAME)
    from betahat.store.postgresql import PostgreSQL

    return PostgreSQL(url)


def revision_of(connection: sa.Connection) -> str | None:
    """Return the revision of the store's tables, or None if there are none. Another application's are refused."""
    tables = set(sa.inspect(connection).get_table_names())
    if {names.name, "alembic_version"} <= tables:
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if taken := sorted(tables & {"alembic_version", *metadata.tables}):
        detail = f"the database has another application's table {taken[0]}; give betahat a database or a schema"
        raise StoreError("store_unavailable", f"{detail} of its own, as with ?options=-csearch_path%3Dbetahat")
    return None
