"""Backups of each database, taken and restored while it is in use."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from betahat.errors import ConflictError, NotFoundError, StoreError
from betahat.operations.references import parse_reference
from betahat.operations.registry import Registry
from betahat.store.aliases import AliasStore
from betahat.store.backup import back_up, restore
from betahat.store.database import Database
from betahat.store.tables import metadata
from betahat.store.versions import VersionStore, add_version
from betahat_models import artifact, fit
from tests.service.versions import published

NEWEST_RELEASE = max((Path(__file__).parent.parent / "releases").glob("*/data"))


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
    restore(database, source, tmp_path, replace=False)
    (tmp_path / "copy").mkdir()
    back_up(database, tmp_path / "copy" / "betahat.db", replace=False)
    with closing(Database(source)) as original, closing(Database(tmp_path / "copy")) as copy:
        assert rows_of(original) == rows_of(database) == rows_of(copy)
        assert [name for name, rows in rows_of(copy).items() if not rows] == []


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
    assert back_up(database, file, replace=False).damaged == []
    file.write_bytes(file.read_bytes().replace(b"own bytes", b"own bites"))
    assert restore(database, file, tmp_path, replace=True).damaged == ["hurt:1"]
