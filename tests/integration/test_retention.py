"""Nothing is deleted until the store is told to, and then every process deletes the same."""

from contextlib import closing

from betahat.store.database import Database, now
from tests.integration.checks import answer, eventually, job_when, submitted
from tests.server import running_server, running_worker

DAY = 86_400_000


def record(client, database, days_ago, count):
    """Its page is then moved back in time."""
    answer(client.post("/predict", json={"model": "line", "X": [[1]] * count, "record": True}))
    with database.writing() as connection:
        connection.exec_driver_sql(
            f"UPDATE recorded_pages SET first_at = first_at - {days_ago * DAY}, last_at = last_at - {days_ago * DAY} "
            f"WHERE prediction_count = {count}"
        )


def kept(database, table="recorded_ids"):
    with database.reading() as connection:
        return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()


def clean_up(data_dir, database, **settings):
    """Runs a worker through one round of deleting, whose last step forgets this folder, and gives its log."""
    with database.writing() as connection:
        connection.exec_driver_sql("INSERT INTO dataset_parts (folder, lease_until) VALUES ('abandoned', 1)")
    log = data_dir / "log"
    log.unlink(missing_ok=True)
    with running_worker(data_dir, log, **settings):
        eventually(lambda: not kept(database, "dataset_parts"))
    return log.read_text()


def test_records_are_kept_for_ever_and_then_for_as_long_as_the_last_server_said(store, tmp_path):
    with closing(Database(tmp_path, store.get("database_url"))) as database:
        with running_server(tmp_path, job_retention_days=365, **store) as server:
            job_when(server.client, submitted(server.client, "line"), "succeeded")
            assert "It keeps records for ever" in server.log
        with running_server(tmp_path, **store) as server:
            record(server.client, database, 4_000, 3), record(server.client, database, 400, 2)
        with database.writing() as connection:
            month_ago = now(less_seconds=30 * 86_400)
            connection.exec_driver_sql(f"UPDATE jobs SET finished_at = '{month_ago}'")
        clean_up(tmp_path, database, **store)
        assert "for ever, not for 180 days" in clean_up(tmp_path, database, retention_days=180, **store)
        assert (kept(database), kept(database, "jobs")) == (5, 1)

        with running_server(tmp_path, retention_days=730, **store) as server:
            eventually(lambda: "Deleted 3 records of line:1, past the retention of 730 days" in server.log)
        assert "It keeps records for 730 days" in clean_up(tmp_path, database, **store)
        assert "not for 30 days" in clean_up(tmp_path, database, retention_days=30, job_retention_days=1, **store)
        assert (kept(database), kept(database, "jobs")) == (2, 1)

        with running_server(tmp_path, retention_days="forever", job_retention_days=7, **store) as server:
            assert "kept records for 730 days, and from now on keeps them for ever" in server.log
            eventually(lambda: "Deleted 1 job that ended more than 7 days ago" in server.log)
