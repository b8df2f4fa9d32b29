"""The leases on the folders of data sets, in each database."""

from contextlib import closing

import pytest

from betahat.errors import NotFoundError, StoreError
from betahat.store.database import Database
from betahat.store.datasets import DatasetStore, Record
from tests.service.test_backup import back_up, restore


def add(store, dataset, number, folder):
    with store.database.writing() as connection:
        store.add_part(connection, dataset, Record(b"summary", b"description"), number, folder, b"[]")


def test_only_what_belongs_to_nobody_is_condemned(database):
    store = DatasetStore(database)
    for folder, seconds in (("stored", -1), ("arriving", 600), ("killed", -1)):
        store.lease(folder, seconds)
    add(store, "d", 0, "stored")
    assert store.condemned(abandoned="stored") == ["killed"]
    with pytest.raises(StoreError):
        store.renew("killed", 600)
    with pytest.raises(StoreError):
        add(store, "e", 0, "killed")
    with pytest.raises(NotFoundError):
        store.get("e")
    store.forget("killed")
    add(store, "d", 1, "arriving")
    assert (store.condemned(), store.with_parts("d")[1]) == ([], [("stored", b"[]"), ("arriving", b"[]")])
    store.delete("d", lambda _: None)
    assert (sorted(store.condemned()), store.page(9, 0)) == (["arriving", "stored"], ([], 0))


def test_a_restore_condemns_no_files(database, tmp_path):
    store = DatasetStore(database)
    store.lease("stored", 600), store.lease("arriving", -1), add(store, "d", 0, "stored")
    assert back_up(database, tmp_path / "backup.db", replace=False).counts["data sets"] == 1
    with closing(Database(tmp_path / "other")) as other:
        restore(other, tmp_path / "backup.db", tmp_path, replace=False)
        assert (DatasetStore(other).condemned(), DatasetStore(other).with_parts("d")) == ([], store.with_parts("d"))
