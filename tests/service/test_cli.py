"""The command, with uvicorn replaced, so that nothing listens."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import uvicorn

from betahat.cli import main
from betahat.errors import ConflictError
from betahat.operations import datasets
from betahat.operations.access import Access
from betahat.operations.service import Service
from betahat.operations.stored_rows import open_rows
from betahat.settings import Settings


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


def test_backup_and_restore_say_where_the_rows_of_data_sets_are(betahat, tmp_path):
    release = max((Path(__file__).parent.parent / "releases").glob("*/data"))
    status, output, _ = betahat("restore", str(shutil.copytree(release, tmp_path / "source")))
    assert not status and f"no rows of data sets: they must be in {tmp_path}/datasets" in output
    assert f"copy {tmp_path}/datasets too" in betahat("backup", str(tmp_path / "copy.db"))[1]
    with closing((service := Service.open(Settings())).database), pytest.raises(ConflictError, match="from a backup"):
        open_rows(service, datasets.listing(service, 1, 0)["datasets"][0]["id"]).table()
