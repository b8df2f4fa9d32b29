"""Backups of each database, taken and restored while it is in use."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from betahat.datasets.files import Storage
from betahat.errors import ConflictError, NotFoundError, StoreError
from betahat.operations import backups
from betahat.operations.registry import Registry, parse_reference
from betahat.store.aliases import AliasStore
from betahat.store.database import Database
from betahat.store.datasets import DatasetStore
from betahat.store.keys import KeyStore, Scope
from betahat.store.records import Retention
from betahat.store.tables import metadata
from betahat.store.versions import VersionStore, add_version
from betahat_models import fit
from betahat_models.model import artifact
from tests.service.versions import published

NEWEST_RELEASE = max((Path(__file__).parent.parent / "releases").glob("*/data"))


def storage_of(database):
    return Storage(str(database.directory / "datasets"), None)


def back_up(database, target, replace):
    return backups.back_up(database, storage_of(database), target, replace)


def restore(database, source, scratch, replace):
    return backups.restore(database, storage_of(database), source, scratch, replace)


def line(slope):
    return artifact.dump(fit([[1], [2], [3]], [slope, 2 * slope, 3 * slope])._state)


def rows_of(database):
    """All but the counts of changes, which belong to the database that they are in."""
    with database.reading() as connection:
        return {
            table.name: sorted(connection.execute(table.select().with_only_columns(*columns)), key=str)
            for table in metadata.sorted_tables
            if (columns := [column for column in table.c if column.name not in ("changed", "last")])
        }


def test_every_row_of_every_table_comes_through(database, tmp_path):
    source = shutil.copytree(NEWEST_RELEASE, tmp_path / "source")
    with closing(Database(source)) as original:
        Retention(original).set("records", 730, replace=True)
    restore(database, source, tmp_path, replace=False)
    (tmp_path / "copy").mkdir()
    back_up(database, tmp_path / "copy" / "betahat.db", replace=False)
    with closing(Database(source)) as original, closing(Database(tmp_path / "copy")) as copy:
        assert rows_of(original) == rows_of(database) == rows_of(copy)
        assert [name for name, rows in rows_of(copy).items() if not rows] == ["results"]  # They last a day.


def test_a_backup_is_of_one_moment(database, tmp_path):
    done = threading.Event()

    def add_pairs():
        while not done.wait(0.002):
            with database.publishing() as connection:
                add_version(connection, "a", b"a", "linear", 3), add_version(connection, "b", b"b", "linear", 3)

    published(database, "first", b"")
    with ThreadPoolExecutor() as threads:
        writer, sizes = threads.submit(add_pairs), set()
        try:
            while len(sizes) < 5 and not writer.done():
                (folder := tmp_path / "copy").mkdir(exist_ok=True)
                back_up(database, folder / "betahat.db", replace=True)
                with closing(Database(folder)) as copy:
                    rows = rows_of(copy)
                assert len(rows["model_versions"]) == sum(last for _, last in rows["model_names"])
                assert len(rows["model_versions"]) % 2 == 1
                sizes.add(len(rows["model_versions"]))
        finally:
            done.set()
    assert writer.exception() is None


def test_nothing_is_overwritten_unasked(database, tmp_path):
    file = tmp_path / "backup.db"
    published(database, "line", line(1))
    back_up(database, file, replace=False)
    published(database, "line", line(2))
    before = file.read_bytes(), rows_of(database)
    with pytest.raises(ConflictError, match="--replace"):
        back_up(database, file, replace=False)
    with pytest.raises(ConflictError, match="--replace"):
        restore(database, file, tmp_path, replace=False)
    with pytest.raises(ConflictError, match="database itself"):
        back_up(database, database.path or tmp_path, replace=True)
    (tmp_path / "cut.db").write_bytes(before[0][:-5000])
    with pytest.raises(StoreError, match=r"cut\.db"):
        restore(database, tmp_path / "cut.db", tmp_path, replace=True)
    assert (file.read_bytes(), rows_of(database)) == before


def test_a_replica_follows_a_restore_and_no_number_is_given_twice(database, store, tmp_path):
    with closing(Database(tmp_path / "other")) as other:
        published(other, "line", line(7))
    for name in ("line", "line", "later"):
        published(database, name, line(1))
    AliasStore(database).set("line", "production", 1, None)
    with closing(Database(tmp_path / "replica" if store else tmp_path, store.get("database_url"))) as replica:
        registry = Registry(VersionStore(replica), 2**20)
        registry.get(parse_reference("line:1")), registry.get(parse_reference("later"))
        restore(database, tmp_path / "other", tmp_path, replace=True)
        with replica.reading() as connection:
            change = replica.last_change(connection)
        registry.follow(change)
        slope = registry.get(parse_reference("line:1")).report()["coefficients"][1]["estimate"]
        assert slope == pytest.approx(7, rel=1e-3)
        with pytest.raises(NotFoundError):
            registry.get(parse_reference("later"))
    assert [published(database, name, line(1)).version for name in ("line", "later")] == [3, 2]


def test_a_damaged_artifact_in_a_backup_is_named(database, tmp_path):
    published(database, "hurt", b"the model's own bytes")
    file = tmp_path / "backup.db"
    assert back_up(database, file, replace=False).damaged_versions == []
    file.write_bytes(file.read_bytes().replace(b"own bytes", b"own bites"))
    assert restore(database, file, tmp_path, replace=True).damaged_versions == ["hurt:1"]


def keys_in_force(database):
    return {key.name for key in KeyStore(database).by_fingerprint().values() if key.revoked_at is None}


def test_a_restore_keeps_the_keys_the_revocations_and_the_retention(database, tmp_path):
    keys, retention = KeyStore(database), Retention(database)
    back_up(database, tmp_path / "open.db", replace=False)
    keys.create("leaked", [Scope.ADMIN]), keys.create("old", [Scope.FIT]), retention.set("records", 30, True)
    back_up(database, tmp_path / "monday.db", replace=False)
    keys.revoke("leaked"), keys.create("new", [Scope.FIT]), retention.set("records", 730, True)
    for backup in ("monday.db", "open.db"):
        restore(database, tmp_path / backup, tmp_path, replace=True)
        assert (keys_in_force(database), retention.days("records")) == ({"old", "new"}, 730)


def test_a_standby_takes_a_later_revocation_and_stays_closed(database, tmp_path):
    with closing(Database(tmp_path / "primary")) as primary:
        KeyStore(primary).create("only", [Scope.ADMIN])
        restore(database, tmp_path / "primary", tmp_path, replace=True)
        assert keys_in_force(database) == {"only"}
        KeyStore(primary).revoke("only")
    restore(database, tmp_path / "primary", tmp_path, replace=True)
    [left] = keys_in_force(database)
    assert "held by nobody" in left


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("datasets/*/*")}


def test_a_restore_brings_back_deleted_data_sets_and_mends_damaged_files(database, tmp_path):
    restore(database, shutil.copytree(NEWEST_RELEASE, tmp_path / "source"), tmp_path, replace=False)
    assert files_in(tmp_path) == files_in(NEWEST_RELEASE) != {}
    assert back_up(database, tmp_path / "backup.db", replace=False).incomplete_datasets == []
    datasets = DatasetStore(database)
    dataset, folder, _ = datasets.parts()[0]
    datasets.delete(dataset, lambda record: None), shutil.rmtree(tmp_path / "datasets" / folder)
    max(tmp_path.glob("datasets/*/*")).write_bytes(b"damaged")
    assert restore(database, tmp_path / "backup.db", tmp_path, replace=True).incomplete_datasets == []
    assert (files_in(tmp_path), datasets.condemned()) == (files_in(NEWEST_RELEASE), [])


def test_a_data_set_whose_file_is_absent_or_damaged_is_named(database, tmp_path):
    restore(database, shutil.copytree(NEWEST_RELEASE, tmp_path / "source"), tmp_path, replace=False)
    folders = {dataset: tmp_path / "datasets" / folder for dataset, folder, _ in DatasetStore(database).parts()}
    absent, damaged, *_ = sorted(folders)
    shutil.rmtree(folders[absent])
    next(folders[damaged].iterdir()).write_bytes(b"the file's own bytes")
    file = tmp_path / "backup.db"
    assert back_up(database, file, replace=False).incomplete_datasets == [absent]
    file.write_bytes(file.read_bytes().replace(b"own bytes", b"own bites"))
    with closing(Database(tmp_path / "new")) as new:
        assert restore(new, file, tmp_path, replace=False).incomplete_datasets == [absent, damaged]


def test_a_data_set_that_is_deleted_during_a_backup_is_left_out_of_it(database, tmp_path):
    restore(database, shutil.copytree(NEWEST_RELEASE, tmp_path / "source"), tmp_path, replace=False)
    datasets = DatasetStore(database)
    folders = {dataset: folder for dataset, folder, _ in datasets.parts()}
    deleted, *kept = sorted(folders)

    class DeletingStorage(Storage):
        """The rows have been copied by the time that a backup asks for a file."""

        def file(self, folder, name):
            if folder == folders[deleted] and (tmp_path / "datasets" / folder).exists():
                datasets.delete(deleted, lambda record: None)
                shutil.rmtree(tmp_path / "datasets" / folder)
            return super().file(folder, name)

    file = tmp_path / "backup.db"
    contents = backups.back_up(database, DeletingStorage(str(tmp_path / "datasets"), None), file, replace=False)
    assert (contents.counts["data sets"], contents.incomplete_datasets) == (len(kept), [])
    with closing(Database(tmp_path / "new")) as new:
        assert restore(new, file, tmp_path, replace=False).incomplete_datasets == []
        assert {dataset for dataset, _, _ in DatasetStore(new).parts()} == set(kept) != set()


def test_a_backup_writes_no_file_outside_the_storage(tmp_path):
    source = shutil.copytree(NEWEST_RELEASE, tmp_path / "source")
    with closing(Database(source)) as edited, edited.writing() as connection:
        connection.exec_driver_sql("UPDATE dataset_parts SET folder = '../' || folder")
    with closing(Database(tmp_path / "new")) as new, pytest.raises(StoreError, match="outside the storage"):
        restore(new, source, tmp_path, replace=False)
