"""What earlier releases stored still opens, whole, and gives the answers that it gave then."""

import json
import shutil

import pytest

from tests.integration.checks import answer, betahat, fitted, job_when, refusal
from tests.releases.record import FOLDER, WAITING
from tests.server import environment, running_server, running_worker

AS_LEFT = {"run_jobs": False, "job_retention_days": 36500}
RELEASES = sorted(path.parent for path in FOLDER.glob("*/calls.jsonl"))


def assert_holds(now, then, place):
    """Later releases may add fields and warnings, and round in another order."""
    if isinstance(then, dict):
        for name, value in then.items():
            if name == "warnings":
                assert {each["code"] for each in now[name]} >= {each["code"] for each in value}, place
            else:
                assert_holds(now[name], value, f"{place}.{name}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-9, abs=1e-12) if isinstance(then, float) else then), place


def check_release(client, release, worker):
    keys = json.loads((release / "keys.json").read_text())
    calls = [json.loads(line) for line in (release / "calls.jsonl").read_text().splitlines()]
    refusal(client.get("/models", headers={"authorization": f"Bearer {keys['revoked']}"}), 401, "unauthenticated")
    client.headers["authorization"] = f"Bearer {keys['in_force']}"
    for call in calls:
        assert_holds(
            answer(client.request(call["method"], call["url"], json=call["body"])), call["answer"], call["url"]
        )
    assert fitted(client, "firth")["version"] == 4  # Version 3 was deleted.
    if release.name != "revision-0001":
        waiting = answer(client.get("/jobs?limit=1"))["jobs"][0]["id"]
        assert answer(client.post(**WAITING), 202)["id"] == waiting
        with worker:
            assert job_when(client, waiting, "succeeded")["location"] == "/models/waiting:1"

    artifact = (release / "isotonic.betahat.zip").read_bytes()
    assert client.get("/models/isotonic/artifact").content == artifact
    answer(client.post("/models/uploaded/artifact", content=artifact), 201)
    [call] = (call for call in calls if (call["body"] or {}).get("model") == "isotonic")
    uploaded = answer(client.post(call["url"], json=call["body"] | {"model": "uploaded"}))
    assert_holds(uploaded, call["answer"] | {"model": "uploaded"}, "the artifact")


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_data_directory_and_an_artifact_still_open(release, tmp_path):
    with running_server(shutil.copytree(release / "data", tmp_path / "data"), **AS_LEFT) as server:
        check_release(server.client, release, running_worker(tmp_path / "data", **AS_LEFT))


@pytest.mark.parametrize("release", [FOLDER / "revision-0004", RELEASES[-1]], ids=lambda path: path.name)
def test_a_data_directory_moves_to_postgresql(release, postgresql, tmp_path):
    """A directory is migrated before it is copied, so the released one and the newest stand for the others."""
    source = shutil.copytree(release / "data", tmp_path / "old")
    store = {"database_url": postgresql.new_database()}
    betahat("restore", source, env=environment(data_dir=tmp_path, **store), check=True)
    assert (source / "betahat.db").read_bytes() == (release / "data" / "betahat.db").read_bytes()
    with running_server(tmp_path, **store, **AS_LEFT) as server:
        check_release(server.client, release, running_worker(tmp_path, **store, **AS_LEFT))


@pytest.mark.parametrize("backup", sorted(FOLDER.glob("backups/*.db")), ids=lambda path: path.stem)
def test_a_backup_of_an_earlier_release_still_restores(backup, store, tmp_path):
    """Each was made by its release's own `betahat backup`, from the data directory of that name."""
    release = FOLDER / backup.stem
    shutil.copytree(release / "data" / "datasets", tmp_path / "datasets")  # Revision 0004 left these to the operator.
    betahat("restore", backup, env=environment(data_dir=tmp_path, **store), check=True)
    with running_server(tmp_path, **store, **AS_LEFT) as server:
        check_release(server.client, release, running_worker(tmp_path, **store, **AS_LEFT))
