import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from betahat.errors import StoreError
from betahat.operations.registry import Registry, parse_reference
from betahat.store import postgresql as driver
from betahat.store import tables
from betahat.store.database import Database
from betahat.store.versions import VersionStore
from betahat_models import fit
from betahat_models.model import artifact
from tests.integration.checks import eventually
from tests.service.versions import published


def test_the_migrations_make_the_declared_tables(database):
    with database.reading() as connection:
        context = MigrationContext.configure(
            connection, opts={"include_name": lambda name, *_: name != "betahat_reserve"}
        )
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


def line_artifact():
    return artifact.dump(fit([[1], [2], [3]], [2, 4, 6])._state)


def test_a_loaded_model_needs_no_query_until_another_process_writes(database, store, tmp_path):
    ours, theirs = VersionStore(database), VersionStore(Database(tmp_path, store.get("database_url")))
    registry, line = Registry(ours, 2**20), parse_reference("line")
    published(theirs.database, "line", line_artifact())
    registry.get(line)
    queries = []
    sa.event.listen(ours.database.engine.pool, "before_cursor_execute", lambda *call: queries.append(call))
    assert (registry.get(line).version.version, queries) == (1, [])
    published(theirs.database, "line", line_artifact())
    assert registry.get(line).version.version == 2 and queries


def test_a_full_cache_drops_the_model_used_longest_ago(database):
    store, content = VersionStore(database), line_artifact()
    registry = Registry(store, 9 * len(content))  # Room for two.
    for name in "abc":
        published(database, name, content)
    a, b, _, _ = (registry.get(parse_reference(name)) for name in "abac")
    assert registry.get(parse_reference("a")) is a
    assert registry.get(parse_reference("b")) is not b


def test_a_writer_that_never_pauses_lets_another_have_its_turn(tmp_path):
    busy, other, done, commits = Database(tmp_path), Database(tmp_path), threading.Event(), []

    def write():
        while not done.is_set():
            with busy.writing():
                commits.append(time.sleep(0.02))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(write)
        try:
            for _ in range(5):
                commits.clear()
                eventually(lambda: commits)
                with other.writing():
                    assert len(commits) < 20
        finally:
            done.set()


def test_replicas_that_start_at_once_migrate_once(store, tmp_path):
    code = "import sys, pathlib, betahat.store.database as d; d.Database(pathlib.Path(sys.argv[1]), *sys.argv[2:])"
    starts = [subprocess.Popen([sys.executable, "-c", code, tmp_path, *store.values()]) for _ in range(3)]
    assert [start.wait() for start in starts] == [0, 0, 0]


def test_a_slow_query_is_not_taken_for_an_outage_unless_it_should_be_brief(postgresql, tmp_path, monkeypatch):
    database, slow = Database(tmp_path, postgresql.new_database()), "SELECT 1 FROM pg_sleep(1.2)"
    monkeypatch.setattr(driver, "_SILENT_SECONDS", 0.5)
    with pytest.raises(StoreError, match="does not answer"), database.reading(brief=True) as connection:
        connection.exec_driver_sql(slow)
    with database.reading() as connection:
        assert connection.exec_driver_sql(slow).scalar() == 1
    database.close()


def test_a_model_that_nothing_leads_to_leaves_the_cache(database):
    store, content = VersionStore(database), line_artifact()
    registry = Registry(store, 2**30)
    for _ in range(3):
        published(database, "line", content)
        registry.get(parse_reference("line"))
    assert [model.version.version for model in registry.loaded()] == [3]
