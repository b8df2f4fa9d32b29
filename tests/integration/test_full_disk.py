"""On a full disk the service says so, and can still be emptied and closed."""

import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from betahat.store.database import Database
from tests.disk import fill, small_disk
from tests.integration.checks import LINE, answer, betahat, fitted, refusal
from tests.postgresql import programs, running_postgresql
from tests.releases.record import FOLDER
from tests.server import environment, running_server
from tests.service.versions import published

MIB = 2**20


@pytest.fixture
def mounted():
    """Makes a disk of so many MiB."""
    with ExitStack() as stack:

        def mount(mebibytes):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if not stack.enter_context(small_disk(folder, mebibytes)):
                pytest.skip("this user may not mount a tmpfs")
            return folder

        yield mount


def free(disk):
    return shutil.disk_usage(disk).free


@pytest.mark.parametrize("database", ["new SQLite", "released SQLite", "PostgreSQL"])
def test_deleting_and_revoking_work_and_give_the_room_back(database, mounted, tmp_path):
    if database == "PostgreSQL" and programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with ExitStack() as stack:
        disk = mounted(192)
        data, store = disk / "data", {}
        if database == "released SQLite":
            shutil.copytree(FOLDER / "revision-0004" / "data", data)
        elif database == "PostgreSQL":
            data, store = tmp_path, {"database_url": stack.enter_context(running_postgresql(disk)).url()}
        env = environment(data_dir=data, **store)
        admin, leaked = (betahat("keys", "create", name, "--scope=admin", env=env).stdout.strip() for name in "ab")
        client = stack.enter_context(running_server(data, run_jobs=False, **store)).client
        client.headers["authorization"] = f"Bearer {admin}"
        fitted(client, "line"), fitted(client, "kept")
        answer(client.put("/models/line/aliases/production", json={"version": 1}))
        dataset = answer(client.post("/datasets", json=LINE), 201)["id"]
        with closing(Database(data, store.get("database_url"))) as opened:
            published(opened, "large", os.urandom(20 * MIB))  # More than is held in reserve.

        fill(disk)
        refusal(client.delete("/models/absent"), 404, "model_not_found")  # It must not leave the reserve spent.
        assert "disk is full" in refusal(client.get("/readyz"), 503, "store_unavailable")
        assert answer(client.post("/predict", json={"model": "kept", "X": [[4]]}))["predictions"]
        betahat("keys", "revoke", "b", env=env, check=True)
        for path in ("/models/line/aliases/production", "/models/line", f"/datasets/{dataset}", "/models/large"):
            fill(disk)
            assert client.delete(path).status_code == 204, path
        assert free(disk) > 19 * MIB
        answer(client.get("/readyz"))
        assert fitted(client, "kept")["version"] == 2
        refusal(client.get("/models", headers={"authorization": f"Bearer {leaked}"}), 401, "unauthenticated")


def test_a_version_with_more_records_than_the_reserve_can_log_is_deleted(mounted):
    disk = mounted(16)
    with running_server(disk, record=True) as server:
        client, rows = server.client, np.arange(10_000.0)[:, None].tolist()
        fitted(client, "line")
        for _ in range(4):
            answer(client.post("/predict", json={"model": "line", "X": rows, "record": True}))
        size = (disk / "betahat.db").stat().st_size
        assert size > 3 * MIB  # The reserve is an eighth of so small a disk.
        fill(disk)
        refusal(client.post("/fit", json=LINE), 503, "store_unavailable")
        assert client.delete("/models/line").status_code == 204
        assert free(disk) > 0.9 * size


def test_what_is_deleted_cannot_be_read_in_the_file(tmp_path):
    with running_server(tmp_path) as server, closing(Database(tmp_path)) as database:
        for name in ("first", "secret", "last"):
            published(database, name, f"<{name}>".encode() * 50_000)
        assert server.client.delete("/models/secret").status_code == 204
        assert b"<secret>" not in (tmp_path / "betahat.db").read_bytes()
