import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from betahat.operations.references import parse_reference
from betahat.operations.registry import Registry
from betahat.store import tables
from betahat.store.database import Database
from betahat.store.versions import VersionStore
from betahat_models import artifact, fit


def test_the_migrations_make_the_declared_tables(database):
    with database.reading() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


def line_artifact():
    return artifact.dump(fit([[1], [2], [3]], [2, 4, 6])._state)


def test_a_loaded_model_needs_no_query_until_another_process_writes(database, store, tmp_path):
    ours, theirs = VersionStore(database), VersionStore(Database(tmp_path, store.get("database_url")))
    registry, line = Registry(ours, 2**20), parse_reference("line")
    theirs.add("line", line_artifact(), "linear", 3)
    registry.get(line)
    queries = []
    sa.event.listen(ours.database._engine, "before_cursor_execute", lambda *call: queries.append(call))
    assert (registry.get(line).version.version, queries) == (1, [])
    theirs.add("line", line_artifact(), "linear", 3)
    assert registry.get(line).version.version == 2 and queries


def test_a_full_cache_drops_the_model_used_longest_ago(database):
    store, content = VersionStore(database), line_artifact()
    registry = Registry(store, 9 * len(content))  # Room for two.
    for name in "abc":
        store.add(name, content, "linear", 3)
    a, b, _, _ = (registry.get(parse_reference(name)) for name in "abac")
    assert registry.get(parse_reference("a")) is a
    assert registry.get(parse_reference("b")) is not b
