"""Backing up a store, and restoring one. A backup is a SQLite file, whichever database it was taken from."""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from betahat.errors import ConflictError, StoreError
from betahat.store import record_tables
from betahat.store.database import FILE_NAME, Database, revision_of
from betahat.store.engine import LOCK_SECONDS
from betahat.store.jobs import State
from betahat.store.tables import (
    REVISION,
    aliases,
    changes,
    dataset_parts,
    datasets,
    jobs,
    keys,
    metadata,
    names,
    versions,
)

DATA_SETS = "data sets without their files"
_BATCH_ROWS, _BATCH_BYTES = 5_000, 8 * 2**20
_TABLES = [table for table in metadata.sorted_tables if table is not changes]
"""Each comes after those that it refers to."""


@dataclass(frozen=True)
class Contents:
    counts: dict[str, int]
    damaged: list[str]
    """The versions whose artifacts do not match their checksums."""


def back_up(database: Database, target: Path, replace: bool) -> Contents:
    """The store as it was at one moment. The file appears only once it is whole and on the disk."""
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
            contents = _contents(copy)
        (folder / FILE_NAME).chmod(0o600)
        (folder / FILE_NAME).replace(target)
    directory = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
    return contents


def restore(database: Database, source: Path, scratch: Path, replace: bool) -> Contents:
    """In one transaction, so a running service sees the old store and then the new. `source` is left as it is."""
    with _scratch(scratch) as folder:
        _copy_file(source / FILE_NAME if source.is_dir() else source, folder / FILE_NAME)
        with closing(Database(folder)) as copy:  # This brings the backup of an earlier release up to date.
            contents = _contents(copy)
            with copy.reading() as reading, database.publishing() as writing:
                database.engine.lock_tables(writing, _TABLES)
                if not replace and any(writing.scalar(sa.select(sa.exists().select_from(table))) for table in _TABLES):
                    detail = "the store is not empty; pass --replace to discard all that it holds"
                    raise ConflictError("would_overwrite", detail)
                _replace_rows(database, reading, writing)
    return contents


def _replace_rows(database: Database, reading: sa.Connection, writing: sa.Connection) -> None:
    """The names that are there keep their counts, so that not even a restore gives a number twice."""
    for table in reversed(_TABLES):
        if table is not names:
            writing.execute(table.delete())
    insert = database.insert(names)
    later = sa.case(
        (insert.excluded.last_version > names.c.last_version, insert.excluded.last_version), else_=names.c.last_version
    )
    counted = insert.on_conflict_do_update(index_elements=["name"], set_={"last_version": later})
    for table in _TABLES:
        for batch in _batches(reading, table):
            writing.execute(counted if table is names else table.insert(), batch)
    writing.execute(names.update().values(changed=database.last_change(writing)))
    # Those were arriving or leaving at the time of the backup, and are for the store of that time to settle.
    writing.execute(dataset_parts.delete().where(dataset_parts.c.dataset.is_(None)))
    waiting = {"state": State.QUEUED.value, "lease_until": 0, "progress": 0, "stage": None}
    writing.execute(jobs.update().where(jobs.c.state == State.RUNNING.value).values(waiting))


def _export(database: Database, copy: Database) -> None:
    with database.reading() as reading, copy.writing() as writing:
        if (revision := revision_of(reading)) != REVISION:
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
    """By SQLite's own backup, which is safe while others use the file."""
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


def _contents(copy: Database) -> Contents:
    counted = {
        "versions": versions,
        "aliases": aliases,
        "keys": keys,
        "jobs": jobs,
        "recorded predictions": record_tables.ids,
        DATA_SETS: datasets,
    }
    files = sa.select(
        versions.c.name, versions.c.version, sa.cast(versions.c.artifact, sa.LargeBinary), versions.c.sha256
    )
    with copy.reading() as connection:
        return Contents(
            {
                what: connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
                for what, table in counted.items()
            },
            [
                f"{name}:{version}"
                for name, version, content, checksum in connection.execute(files.execution_options(yield_per=1))
                if hashlib.sha256(content).hexdigest() != checksum
            ],
        )


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    if not parent.is_dir():
        raise StoreError("store_unavailable", f"there is no directory {parent}")
    with tempfile.TemporaryDirectory(prefix=".betahat-", dir=parent) as folder:
        yield Path(folder)
