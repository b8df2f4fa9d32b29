"""The results that the console keeps: whose they are, and when they go."""

from contextlib import closing

from betahat.store.backup import new_backup
from betahat.store.database import Database, count_rows
from betahat.store.results import ResultStore
from betahat.store.tables import results


def test_a_result_is_its_owners_for_a_day(database):
    store, file = ResultStore(database), bytes(range(256)) * 20_000
    old = store.put("ann", b"old", b"old")
    database.write(results.update().values(written=results.c.written - 86_401))
    new = store.put("ann", b"new", file)
    assert (store.document("ann", new), store.file("ann", new)) == (b"new", file)
    assert [store.document("bob", new), store.file("bob", new)] == [None, None]
    assert [store.document("ann", old), store.file("ann", old)] == [None, None]
    store.expire()
    assert {row.id for row in database.rows(results.select())} == {new}


def test_an_owners_oldest_result_makes_room_past_a_thousand(database):
    store = ResultStore(database)
    others = store.put("bob", b"{}")
    with database.writing() as connection:
        insert = results.insert().values(part=0, owner="ann", content=b"{}", written=database.engine.clock - 10)
        connection.execute(insert, [{"id": str(number)} for number in range(1_000)])
        connection.execute(results.update().where(results.c.id == "5").values(written=results.c.written - 10))
    store.put("ann", b"{}")
    assert [store.document("ann", "5"), store.document("ann", "6"), store.document("bob", others)] == [
        None,
        b"{}",
        b"{}",
    ]


def test_no_backup_holds_a_result(tmp_path):
    with closing(Database(tmp_path / "data")) as database:
        ResultStore(database).put("", b"Kari Nordmann")
        with new_backup(database, tmp_path / "backup", replace=False) as backup, backup.database.reading() as copy:
            assert count_rows(copy, results) == 0
    assert b"Kari Nordmann" not in (tmp_path / "backup").read_bytes()
