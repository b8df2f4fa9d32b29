"""Backing up a store with the files of its data sets, and restoring both."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from betahat.datasets.description import File
from betahat.datasets.files import Storage, chunks_of, hash_of, reading_stored
from betahat.errors import ConflictError, NotFoundError, StoreError
from betahat.operations.datasets import own_files
from betahat.store.backup import Backup, make_way, new_backup, opened_backup, restore_rows
from betahat.store.database import Database
from betahat.store.datasets import DatasetStore


@dataclass(frozen=True)
class Contents:
    counts: dict[str, int]
    damaged_versions: list[str]
    incomplete_datasets: list[str]
    """Those of which a file was absent or damaged."""
    has_files: bool = True
    """False for a backup that was never meant to hold them."""


def back_up(database: Database, storage: Storage, target: Path, replace: bool) -> Contents:
    """Write the store to one file. A data set that is deleted meanwhile may be left out."""
    with new_backup(database, target, replace) as backup:
        incomplete = set()
        for dataset, folder, name in _files_of(backup):
            try:
                backup.add_file(f"{folder}/{name}", _read(storage.file(folder, name)))
            except ConflictError:
                incomplete.add(dataset)
        for dataset in sorted(incomplete):
            try:
                DatasetStore(database).get(dataset)
            except NotFoundError:
                DatasetStore(backup.database).delete(dataset, check=lambda _: None)
                incomplete.remove(dataset)
        return Contents(backup.counts(), backup.damaged_versions(), sorted(incomplete))


def restore(database: Database, storage: Storage, source: Path, scratch: Path, replace: bool) -> Contents:
    """Fill the store from a backup or a data directory. The files go first, so no data set is ever without them."""
    beside = Storage(str(source / "datasets"), None)
    with opened_backup(source, scratch) as backup:
        files = _files_of(backup)
        has_files = source.is_file() and backup.has_files()
        make_way(database, {folder for _, folder, _ in files}, replace)
        incomplete = set()
        for dataset, folder, name in files:
            with suppress(ConflictError):
                chunks = backup.chunks_of(f"{folder}/{name}") if has_files else _read(beside.file(folder, name))
                _put_back(storage, folder, backup.database.directory / "file" / name, chunks)
            if not storage.has(storage.file(folder, name)):
                incomplete.add(dataset)
        restore_rows(database, backup, replace)
        return Contents(backup.counts(), backup.damaged_versions(), sorted(incomplete), has_files)


def _files_of(backup: Backup) -> list[tuple[str, str, str]]:
    """List the data set, the folder and the name of each file that belongs in the storage."""
    parts = DatasetStore(backup.database).parts()
    files = [(dataset, folder, name) for dataset, folder, segments in parts for name in own_files(segments)]
    if not all(re.fullmatch(r"\w[\w.-]*", step) for _, *path in files for step in path):
        raise StoreError("store_unavailable", "the store is damaged: a data set names a file outside the storage")
    return files


def _read(file: File) -> Iterator[bytes]:
    with reading_stored(file):
        yield from chunks_of(file)


def _put_back(storage: Storage, folder: str, path: Path, chunks: Iterator[bytes]) -> None:
    """Write a file by way of `path`, unless the storage has it as it is: a server may be reading it there."""
    path.parent.mkdir(exist_ok=True)
    try:
        with path.open("wb") as file:
            file.writelines(chunks)
        stored = storage.file(folder, path.name)
        if not storage.has(stored) or hash_of([stored]) != hash_of([File(str(path))]):
            storage.publish(folder, [path], lambda: None)
    finally:
        path.unlink(missing_ok=True)
