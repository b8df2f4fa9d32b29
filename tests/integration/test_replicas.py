"""Servers that share a database and nothing else, and what they do while it is away."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from betahat.store.database import Database
from betahat.store.keys import KeyStore, Scope
from tests.integration.checks import (
    ASYNC,
    ENDLESS_FIT,
    LINE,
    answer,
    betahat,
    eventually,
    fitted,
    job_when,
    refusal,
    submitted,
)
from tests.postgresql import PASSWORD, running_postgresql
from tests.server import client_of, environment, running_server


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, new_store):
    """Clients of two servers, and the keys. On SQLite it is the directory that the servers share."""
    store, first = new_store(), tmp_path_factory.mktemp("replica")
    second = tmp_path_factory.mktemp("replica") if store else first
    with (
        closing(Database(first, store.get("database_url"))) as database,
        running_server(first, **store) as one,
        running_server(second, **store) as other,
    ):
        secret = KeyStore(database).create("tests", [Scope.ADMIN])[1]
        for server in (one, other):
            eventually(lambda server=server: server.client.get("/models").status_code == 401)
            server.client.headers["authorization"] = f"Bearer {secret}"
        yield one.client, other.client, KeyStore(database)


def served(client, model, as_csv=False):
    """The version that answers, or the status. CSV is answered by a child process."""
    response = client.post(f"/predict?model={model}", content="x0\n1\n" if as_csv else '{"X": [[1]]}')
    return response.json()["version"] if response.is_success else response.status_code


def test_twenty_fits_at_once_over_two_replicas_give_versions_1_to_20(replicas):
    def fit(slope):
        client, body = replicas[slope % 2], LINE | {"y": [slope, 2 * slope, 3 * slope], "penalty": 0}
        if slope % 4 < 2:
            return fitted(client, "race", body)["version"]
        return job_when(client, submitted(client, "race", body), "succeeded")["result"]["version"]

    with ThreadPoolExecutor(20) as threads:
        versions = list(threads.map(fit, range(1, 21)))
    assert sorted(versions) == list(range(1, 21))
    for client in replicas[:2]:
        answers = [answer(client.post(f"/predict?model=race:{each}", json={"X": [[1]]})) for each in versions]
        assert [round(each["predictions"][0]) for each in answers] == list(range(1, 21))


def test_a_replica_follows_releases_and_no_request_fails_meanwhile(replicas):
    one, other, _ = replicas
    seen, done = {False: [], True: []}, threading.Event()

    def call(as_csv):
        while not done.is_set():
            seen[as_csv].append(served(other, "live", as_csv))

    def release():
        version = fitted(one, "live")["version"]
        answer(one.put("/models/live/aliases/production", json={"version": version}))
        return version

    release()
    with ThreadPoolExecutor(2) as threads:
        callers = [threads.submit(call, as_csv) for as_csv in seen]
        try:
            for _ in range(4):
                version = release()
                assert one.delete(f"/models/live:{version - 1}").status_code == 204
                eventually(lambda version=version: all(each[-1:] == [version] for each in seen.values()))
        finally:
            done.set()
    for caller, versions in zip(callers, seen.values(), strict=True):
        assert caller.exception() is None and versions == sorted(versions) and set(versions) <= {1, 2, 3, 4, 5}


def test_a_replica_follows_a_delete(replicas):
    one, other, _ = replicas
    fitted(one, "gone")
    assert (served(other, "gone"), served(other, "gone:1", as_csv=True)) == (1, 1)
    one.delete("/models/gone")
    eventually(lambda: (served(other, "gone"), served(other, "gone:1", as_csv=True)) == (404, 404))


def test_a_revoked_key_stops_working_on_every_replica_in_the_api_and_the_console(replicas):
    one, other, keys = replicas
    secret = keys.create("brief", [Scope.ADMIN])[1]
    key = {"authorization": f"Bearer {secret}"}
    eventually(lambda: all(each.get("/models", headers=key).is_success for each in (one, other)))
    fitted(one, "guarded")
    with client_of(one.base_url.port) as browser:

        def post(replica, path, **fields):
            origin = str(replica.base_url)
            return browser.post(origin + path, data=fields, headers={"origin": origin})

        def page(replica):
            return browser.get(replica.base_url.join("/console/models/guarded"), follow_redirects=True)

        post(one, "/console/sign-in", key=secret)
        for replica in (one, other):
            assert "guarded" in page(replica).raise_for_status().url.path
        keys.revoke("brief")
        for replica in (one, other):
            eventually(lambda replica=replica: replica.get("/models", headers=key).status_code == 401)
            assert page(replica).url.path == "/console/sign-in"
            assert post(replica, "/console/sign-in", key=secret).status_code == 401
            answer(replica.get("/models/guarded"))  # Other keys stay in force.


@pytest.mark.usefixtures("postgresql")
def test_loaded_models_predict_while_the_database_is_down_or_frozen_and_it_recovers_unaided(tmp_path):
    def check_outage():
        refusal(client.get("/models/kept", headers={"authorization": "Bearer wrong"}), 401, "unauthenticated")
        calls = [
            lambda: client.post("/fit?model=lost", json=LINE),
            lambda: client.post("/fit?model=lost", json=LINE, headers=ASYNC),
            lambda: client.put("/models/kept/aliases/x?version=1"),
            lambda: client.delete("/models/kept"),
            lambda: client.post("/predict?model=unloaded", json={"X": [[1]]}),
            lambda: client.get("/readyz"),
        ]
        with ThreadPoolExecutor(len(calls) + 3) as threads:  # Side by side, so that they wait out one silence.
            predictions = threads.map(served, [client] * 3, ["kept", "kept:1", "kept"], [False, False, True])
            for response in threads.map(lambda call: call(), calls):
                assert PASSWORD not in refusal(response, 503, "store_unavailable")
                assert int(response.headers["retry-after"]) > 0
        assert response.url.path == "/readyz" and str(cluster.port) not in response.text
        assert list(predictions) == [1, 1, 1]
        assert served(client, "kept") == 1 and client.get("/healthz").is_success

    def check_recovery(version):
        eventually(lambda: client.get("/readyz").is_success)
        assert job_when(client, submitted(client, "later"), "succeeded")["result"]["version"] == version

    with running_postgresql() as cluster:
        with closing(Database(tmp_path, cluster.url())) as database:
            secret = KeyStore(database).create("tests", [Scope.ADMIN])[1]
        with running_server(tmp_path, database_url=cluster.url(), fit_workers=1, drain_seconds=0) as server:
            client = server.client
            client.headers["authorization"] = f"Bearer {secret}"
            fitted(client, "kept")
            assert served(client, "kept") == 1
            fitted(client, "unloaded")  # A write just before the outage, after which the server would look again.
            cluster.stop()
            check_outage()
            cluster.start()
            check_recovery(1)
            with cluster.frozen():
                check_outage()
            check_recovery(2)
            job_when(client, submitted(client, "endless", ENDLESS_FIT), "running")  # It has the one place to fit in.
            cluster.stop()
            refusal(client.post("/fit?model=lost", json=LINE, timeout=30), 503, "store_unavailable")
            cluster.start()
            eventually(lambda: client.get("/readyz").is_success)
            assert served(client, "lost") == 404
            assert PASSWORD not in server.log and "Traceback" not in server.log


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_of_any_encoding_holds_any_text(encoding, postgresql, tmp_path):
    store = {"database_url": postgresql.new_database(encoding)}
    env, table = environment(data_dir=tmp_path, **store), "名前,年齢\n" + "é,1\nЖ,2\né,1\nЖ,3\n" * 5
    with running_server(tmp_path, **store) as server:
        client = server.client
        dataset = answer(client.post("/datasets?name=顧客", content=table), 201)["id"]
        job = submitted(client, "m", {"dataset": dataset, "target": "年齢"})
        assert job_when(client, job, "succeeded")["result"]["features"][0]["name"] == "名前"
        rows = [{"id": "№1", "名前": "Ж"}]
        answer(client.post("/predict", json={"model": "m", "rows": rows, "record": True, "id_column": "id"}))
        assert answer(client.post("/outcomes", json={"model": "m", "ids": ["№1"], "y": [2]}))["stored"] == 1
        assert answer(client.get("/datasets"))["datasets"][0]["name"] == "顧客"
    betahat("keys", "create", "Zoë", env=env, check=True)
    assert "Zoë" in betahat("keys", "list", env=env).stdout
    made = betahat("keys", "create", "太郎", env=env)
    assert made.returncode == 0 if encoding == "SQL_ASCII" else 'no equivalent in encoding "LATIN1"' in made.stderr
    betahat("backup", tmp_path / "copy.db", env=env, check=True)
