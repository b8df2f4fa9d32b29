"""The command, with uvicorn replaced, so that nothing listens."""

import os
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import uvicorn

from betahat.cli import main
from betahat.operations.access import Access
from betahat.operations.service import Service
from betahat.settings import Settings
from tests.postgresql import PASSWORD

RELEASED = Path(__file__).parent.parent / "releases" / "backups" / "revision-0004.db"


@pytest.fixture
def betahat(monkeypatch, tmp_path, capsys):
    """Runs the command, and gives its status, its output and what uvicorn was asked to do."""
    monkeypatch.setattr(os, "environ", {"BETAHAT_DATA_DIR": str(tmp_path)})

    def run(*arguments):
        served = {}
        monkeypatch.setattr(uvicorn, "run", lambda _app, **options: served.update(options))
        monkeypatch.setattr(sys, "argv", ["betahat", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr()), served

    return run


def test_it_serves_on_loopback_by_default(betahat):
    served = betahat("serve")[2]
    assert (served["host"], served["port"], served["workers"]) == ("127.0.0.1", 8000, 1)


def test_a_flag_wins_over_its_variable(betahat):
    os.environ.update(BETAHAT_PORT="1234", BETAHAT_WORKERS="3")
    served = betahat("serve", "--port", "4321")[2]
    assert (served["port"], served["workers"]) == (4321, 3)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "models.example"])
def test_off_loopback_it_will_not_start_without_a_key(betahat, host):
    status, output, served = betahat("serve", "--host", host)
    assert (status, served) == (2, {}) and "--no-auth" in output


def test_off_loopback_it_starts_with_no_auth(betahat):
    assert betahat("serve", "--host", "0.0.0.0", "--no-auth")[2]


def test_off_loopback_it_starts_with_a_key_but_not_a_revoked_one(betahat):
    betahat("keys", "create", "ci")
    assert betahat("serve", "--host", "0.0.0.0")[2]
    betahat("keys", "revoke", "ci")
    assert not betahat("serve", "--host", "0.0.0.0")[2]


def test_no_auth_does_not_turn_off_a_key_in_force(betahat, tmp_path):
    betahat("keys", "create")
    assert not Access(Service.open(Settings(data_dir=tmp_path, no_auth=True))).is_open


def test_the_examples_are_fitted_only_where_absent(betahat, examples):
    assert "wdbc, diabetes, iris" in betahat("serve", "--examples", str(examples))[1]
    assert betahat("serve", "--examples", str(examples))[1] == ""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("serve --workers 0", "BETAHAT_WORKERS"),
        ("serve --examples absent", "absent"),
        ("serve --data-dir /dev/null/data", "cannot be written"),
        ("backup copy.db", "no store in"),
        ("restore absent.db", "no backup or store at absent.db"),
        ("restore README.md", "not a database"),
        ("keys create --scope root", "no scope 'root'"),
        ("keys revoke nobody", '"nobody"'),
    ],
)
def test_a_mistake_gets_one_line(betahat, arguments, words):
    status, output, _ = betahat(*arguments.split())
    assert (status, output.count("\n")) == (2, 1) and words in output


def test_a_database_from_a_later_release_is_left_alone(betahat, tmp_path):
    betahat("keys", "list")
    with closing(sqlite3.connect(tmp_path / "betahat.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    status, output, _ = betahat("serve")
    assert status == 2 and "later release" in output


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/absent",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2/a@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql://me:hunter2",
        "postgresql://me@127.0.0.1:{port}/db?password=hunter2",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
    ],
)
def test_a_wrong_database_url_gets_one_line_without_its_password(betahat, postgresql, url):
    os.environ["BETAHAT_DATABASE_URL"] = url.format(port=postgresql.port)
    status, output, _ = betahat("serve")
    assert (status, output.count("\n")) == (2, 1) and "hunter2" not in output


def test_the_port_that_kubernetes_sets_beside_a_service_is_passed_over(betahat):
    os.environ.update(BETAHAT_PORT="tcp://127.0.0.1:80", BETAHAT_PORT_80_TCP_PORT="80", BETAHAT_SERVICE_PORT="80")
    assert not betahat("keys", "list")[0]
    assert betahat("serve")[2]["port"] == 8000
    assert betahat("serve", "--port", "4321")[2]["port"] == 4321


def test_a_restore_that_makes_the_store_warns_of_revoked_keys_even_with_replace(betahat):
    assert "revoke again" in betahat("restore", str(RELEASED), "--replace")[1]
    assert "revoke again" not in betahat("restore", str(RELEASED), "--replace")[1]


def test_every_command_names_its_store(betahat, store, tmp_path):
    os.environ.update({f"BETAHAT_{name.upper()}": value for name, value in store.items()})
    name = f"PostgreSQL at {store['database_url'].partition('@')[2]}" if store else f"SQLite at {tmp_path}/betahat.db"
    assert f"Store: {name} (new)\n" in betahat("keys", "create", "me")[1]
    file = tmp_path / "copy.db"
    for command in ("keys list", "keys revoke me", "keys revoke me", f"backup {file}", f"restore {file}", "models"):
        output = betahat(*command.split())[1]
        assert f"Store: {name}\n" in output and PASSWORD not in output, command


@pytest.mark.parametrize("history", ["fresh", "moved from SQLite", "left by the released server"])
def test_without_its_url_the_directory_of_a_postgresql_server_is_refused(betahat, postgresql, tmp_path, history):
    if history == "moved from SQLite":
        betahat("keys", "list")
    if history == "left by the released server":
        (tmp_path / "changed").touch()
    else:
        os.environ["BETAHAT_DATABASE_URL"] = postgresql.new_database()
        assert betahat("serve")[2]
        del os.environ["BETAHAT_DATABASE_URL"]
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for command in ("keys create", "keys revoke me", f"backup {tmp_path}/copy.db", f"restore {RELEASED}", "serve"):
        status, output, served = betahat(*command.split())
        assert (status, served) == (2, {}) and "BETAHAT_DATABASE_URL" in output, command
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    Path(re.search(r"delete (\S+) to use SQLite", output)[1]).unlink()
    assert betahat("serve")[2]


def test_a_sqlite_store_whose_file_was_lost_can_be_restored_in_its_place(betahat, tmp_path):
    betahat("keys", "create")
    (tmp_path / "betahat.db").unlink()
    status, output, _ = betahat("restore", str(RELEASED))
    assert not status and f"neither the backup nor {tmp_path}/datasets; copy them there" in output
    assert "to be given again" in output
    status, output, _ = betahat("backup", str(tmp_path / "copy.db"))
    assert status == 1 and "check BETAHAT_DATASET_STORAGE" in output


@pytest.mark.parametrize("revision", ["a1b2c3", "0004", None])
def test_another_applications_database_is_left_alone_and_a_schema_in_it_serves(betahat, postgresql, revision):
    url = os.environ["BETAHAT_DATABASE_URL"] = postgresql.new_database()
    with psycopg.connect(url, autocommit=True) as theirs:
        theirs.execute("CREATE TABLE alembic_version (version_num text); CREATE SCHEMA betahat")
        if revision:
            theirs.execute("INSERT INTO alembic_version VALUES (%s)", [revision])
        status, output, _ = betahat("serve")
        assert status == 2 and "another application's table alembic_version" in output
        os.environ["BETAHAT_DATABASE_URL"] = url + output.split()[-1]
        assert not betahat("keys", "create")[0] and betahat("serve")[2]
        assert theirs.execute("SELECT * FROM public.alembic_version").fetchall() == [(revision,)] * bool(revision)


def test_a_running_server_stays_closed_if_its_database_comes_back_from_before_the_first_key(betahat, tmp_path):
    betahat("keys", "create")
    access = Access(Service.open(Settings(data_dir=tmp_path)))
    with closing(sqlite3.connect(tmp_path / "betahat.db")) as database, database:
        database.execute("DELETE FROM api_keys")
    access.reload()
    assert not access.is_open
