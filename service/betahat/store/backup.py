"""The database's side of a backup: one SQLite file, whichever database it was taken from.

It has the store's tables, and one more with the files of its data sets.
"""

import hashlib
import sqlite3
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from betahat.errors import ConflictError, StoreError
from betahat.store import tables
from betahat.store.database import FILE_NAME, LOCK_SECONDS, Database, count_rows, revision_of, sync
from betahat.store.jobs import State
from betahat.store.keys import Scope, add_key
from betahat.store.tables import changes, dataset_parts, jobs, keys, names, results, retention, versions

_BATCH_ROWS = 5_000
_BATCH_BYTES = 8 * 2**20
_TABLES = [table for table in tables.metadata.sorted_tables if table not in (changes, results)]
"""Each comes after those that it refers to. A result is kept for a day, so no backup holds one."""
_KEY_IN_FORCE = sa.select(sa.exists().where(keys.c.revoked_at.is_(None)))

_files = sa.Table(
    "dataset_files",
    sa.MetaData(),
    sa.Column("path", sa.Text, primary_key=True),
    sa.Column("chunk", sa.Integer, primary_key=True),
    sa.Column("sha256", sa.String(64), nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


@dataclass(frozen=True)
class Backup:
    """A private copy of a store, on its way to or from a backup's file."""

    database: Database

    def add_file(self, path: str, chunks: Iterable[bytes]) -> None:
        with self.database.writing() as connection:
            for number, chunk in enumerate(chunks):
                row = {"path": path, "chunk": number, "sha256": hashlib.sha256(chunk).hexdigest(), "content": chunk}
                connection.execute(_files.insert(), row)

    def has_files(self) -> bool:
        """Tell whether it was made with the files of its data sets, as those of revision 0004 were not."""
        with self.database.reading() as connection:
            return sa.inspect(connection).has_table(_files.name)

    def chunks_of(self, path: str) -> Iterator[bytes]:
        """Yield a file's content, or fail where it is absent or damaged."""
        query = sa.select(_files.c.content, _files.c.sha256).where(_files.c.path == path).order_by(_files.c.chunk)
        is_sound = False
        with self.database.reading() as connection:
            for content, checksum in connection.execute(query.execution_options(yield_per=1)):
                if not (is_sound := hashlib.sha256(content).hexdigest() == checksum):
                    break
                yield content
        if not is_sound:
            raise ConflictError("dataset_changed", f"the backup has no sound copy of {path}")

    def counts(self) -> dict[str, int]:
        counted = {
            "versions": versions,
            "aliases": tables.aliases,
            "keys": keys,
            "jobs": jobs,
            "recorded predictions": tables.ids,
            "data sets": tables.datasets,
        }
        with self.database.reading() as connection:
            return {what: count_rows(connection, table) for what, table in counted.items()}

    def damaged_versions(self) -> list[str]:
        """List the versions whose artifacts do not match their checksums."""
        artifact = sa.cast(versions.c.artifact, sa.LargeBinary)
        query = sa.select(versions.c.name, versions.c.version, artifact, versions.c.sha256)
        with self.database.reading() as connection:
            return [
                f"{name}:{version}"
                for name, version, content, checksum in connection.execute(query.execution_options(yield_per=1))
                if hashlib.sha256(content).hexdigest() != checksum
            ]


@contextmanager
def new_backup(database: Database, target: Path, replace: bool) -> Iterator[Backup]:
    """Copy the database as it is at one moment. `target` appears on the way out, whole and on the disk."""
    if target.is_dir() or (target.exists() and database.path is not None and target.samefile(database.path)):
        raise ConflictError("would_overwrite", f"{target} is a directory or the database itself; name a new file")
    if target.exists() and not replace:
        raise ConflictError("would_overwrite", f"{target} exists; name another file, or pass --replace")
    with _scratch(target.parent) as folder:
        if database.path is not None:
            _copy_file(database.path, folder / FILE_NAME)
        with closing(Database(folder)) as copy:
            if database.path is None:
                _export(database, copy)
            with copy.writing() as connection:
                _files.drop(connection, checkfirst=True)  # The store may itself be a backup, put in its place.
                _files.create(connection)
                connection.execute(results.delete())
            yield Backup(copy)
        (folder / FILE_NAME).chmod(0o600)
        (folder / FILE_NAME).replace(target)
    sync(target.parent)


@contextmanager
def opened_backup(source: Path, scratch: Path) -> Iterator[Backup]:
    """Copy a backup, or the database of a data directory, and migrate the copy. `source` is left as it is."""
    with _scratch(scratch) as folder:
        _copy_file(source / FILE_NAME if source.is_dir() else source, folder / FILE_NAME)
        with closing(Database(folder)) as copy:
            yield Backup(copy)


def make_way(database: Database, folders: Collection[str], replace: bool) -> None:
    """Check that a restore may go on, and reprieve these folders if condemned, before files are put back in them."""
    with database.writing() as connection:
        if not replace:
            _check_empty(connection)
        loose = connection.scalars(sa.select(dataset_parts.c.folder).where(dataset_parts.c.dataset.is_(None))).all()
        for folder in set(loose).intersection(folders):
            connection.execute(dataset_parts.delete().where(dataset_parts.c.folder == folder))


def restore_rows(database: Database, backup: Backup, replace: bool) -> None:
    """Replace the store's rows in one transaction, so that a running service sees the old store and then the new."""
    with backup.database.reading() as reading, database.publishing() as writing:
        database.engine.lock_tables(writing, _TABLES)
        if not replace:
            _check_empty(writing)
        was_closed = writing.scalar(_KEY_IN_FORCE)
        merges = _merges(database)
        for table in reversed(_TABLES):
            if table not in merges:
                writing.execute(table.delete())
        for table in _TABLES:
            for batch in _batches(reading, table):
                writing.execute(merges.get(table, table.insert()), batch)
        if was_closed and not writing.scalar(_KEY_IN_FORCE):  # With none in force, --no-auth would open the service.
            add_key(writing, "held by nobody: keeps the service closed after a restore", [Scope.PREDICT])
        writing.execute(names.update().values(changed=database.last_change(writing)))
        # Those were arriving or leaving at the time of the backup, and are for the store of that time to settle.
        writing.execute(dataset_parts.delete().where(dataset_parts.c.dataset.is_(None)))
        waiting = {"state": State.QUEUED.value, "lease_until": 0, "progress": 0, "stage": None}
        writing.execute(jobs.update().where(jobs.c.state == State.RUNNING.value).values(waiting))


def _check_empty(connection: sa.Connection) -> None:
    held = (table for table in _TABLES if table is not retention)
    if any(connection.scalar(sa.select(sa.exists().select_from(table))) for table in held):
        raise ConflictError("would_overwrite", "the store is not empty; pass --replace to discard all but its keys")


def _merges(database: Database) -> dict[sa.Table, Any]:
    """Return the inserts for the tables that a restore does not take back in time.

    A name keeps its higher count, so that no number is given twice. A key that either side has revoked is revoked.
    """
    name, key = database.engine.insert(names), database.engine.insert(keys)
    last = sa.case(
        (name.excluded.last_version > names.c.last_version, name.excluded.last_version), else_=names.c.last_version
    )
    revoked = sa.func.coalesce(keys.c.revoked_at, key.excluded.revoked_at)
    return {
        names: name.on_conflict_do_update(index_elements=["name"], set_={"last_version": last}),
        keys: key.on_conflict_do_update(index_elements=["id"], set_={"revoked_at": revoked}),
        retention: database.engine.insert(retention).on_conflict_do_nothing(),
    }


def _export(database: Database, copy: Database) -> None:
    with database.reading() as reading, copy.writing() as writing:
        if (revision := revision_of(reading)) != tables.REVISION:
            detail = "holds no store" if revision is None else "is of another release; back it up with that one"
            raise StoreError("store_unavailable", f"the database {detail}")
        for table in _TABLES:
            for batch in _batches(reading, table):
                writing.execute(table.insert(), batch)
        writing.execute(changes.update().values(last=database.last_change(reading)))


def _batches(connection: sa.Connection, table: sa.Table) -> Iterator[list[dict[str, Any]]]:
    large = [column.name for column in table.c if isinstance(column.type, sa.LargeBinary) and not column.primary_key]
    batch, size = list[dict[str, Any]](), 0
    for row in connection.execute(table.select().execution_options(yield_per=1 if large else _BATCH_ROWS)):
        batch.append(values := row._asdict())
        size += sum(len(values[name] or b"") for name in large)
        if len(batch) == _BATCH_ROWS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _copy_file(source: Path, target: Path) -> None:
    """Copy a database with SQLite's own backup, which is safe while others use the file, and check the copy."""
    if not source.is_file():
        raise StoreError("store_unavailable", f"there is no backup or store at {source}")
    try:
        with (
            closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=rw", LOCK_SECONDS, uri=True)) as original,
            closing(sqlite3.connect(target)) as copy,
        ):
            original.execute("SELECT version_num FROM alembic_version, model_versions LIMIT 0")
            original.backup(copy)
            verdict = copy.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.Error as error:
        raise StoreError("store_unavailable", f"{source} cannot be copied as a store of betahat: {error}") from error
    if verdict != "ok":
        raise StoreError("store_unavailable", f"{source} is damaged: {verdict.splitlines()[-1]}")


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    if not parent.is_dir():
        raise StoreError("store_unavailable", f"there is no directory {parent}")
    with tempfile.TemporaryDirectory(prefix=".betahat-", dir=parent) as folder:
        yield Path(folder)
