"""Keys, scopes, the rate limit, and keeping web pages out of a service that has no keys."""

import re
from contextlib import closing

import pytest

from betahat.store.database import Database
from betahat.store.keys import KeyStore, Scope
from betahat.store.tables import keys
from tests.integration.checks import LINE, answer, betahat, refusal
from tests.server import running_server
from tests.service.routes import ROUTES


def bearer(secret):
    return {"authorization": f"Bearer {secret}"}


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory, store):
    return tmp_path_factory.mktemp("keys")


@pytest.fixture(scope="module")
def store(new_store):
    return new_store()


@pytest.fixture(scope="module")
def key_for(data_dir, store):
    database = Database(data_dir, store.get("database_url"))
    yield lambda scope: KeyStore(database).create(scope, [Scope(scope)])[1]
    database.close()


@pytest.fixture(scope="module")
def server(data_dir, store, key_for):
    admin = bearer(key_for("admin"))
    with running_server(data_dir, rate_limit=20, access_log=True, **store) as server:
        answer(server.client.post("/fit", json=LINE, headers=admin), 201)
        yield server


def test_every_route_but_the_probes_and_the_docs_needs_a_key(server):
    for route in ROUTES:
        response = server.client.request(route.method, re.sub(r"{\w+}", "default", route.path))
        if route.path in ("/healthz", "/readyz"):
            answer(response)
        else:
            refusal(response, 401, "unauthenticated")
            assert response.headers["www-authenticate"] == "Bearer"
    assert server.client.get("/docs").is_success and server.client.get("/openapi.json").is_success


@pytest.mark.parametrize("header", [b"Bearer", b"Bearer bh_0_0", b"Basic YTpi", b"Bearer \xff\xfe"])
def test_a_wrong_key_gets_401(server, header):
    refusal(server.client.get("/models", headers={b"authorization": header}), 401, "unauthenticated")


@pytest.mark.parametrize(
    ("scope", "statuses"),
    [
        ("predict", [200, 200, 403, 403, 403, 403]),
        ("fit", [200, 403, 201, 200, 422, 403]),
        ("admin", [200, 200, 201, 200, 422, 404]),
    ],
)
def test_a_scope_allows_its_own_routes(server, key_for, scope, statuses):
    calls = ["GET /models/default", "POST /predict", "POST /fit", "GET /models/default/artifact"]
    calls += ["POST /models/default/artifact", "DELETE /models/absent"]
    key = bearer(key_for(scope))
    assert [server.client.request(*call.split(), json=LINE, headers=key).status_code for call in calls] == statuses


def test_a_key_past_its_rate_gets_429_and_other_keys_do_not(server, key_for):
    key = bearer(key_for("predict"))
    responses = [server.client.get("/models", headers=key) for _ in range(40)]
    assert all(response.is_success for response in responses[:20])
    refused = next(response for response in responses if not response.is_success)
    assert "rate_limit" in refusal(refused, 429, "rate_limited")
    assert 1 <= int(refused.headers["retry-after"]) <= 3
    answer(server.client.get("/models", headers=bearer(key_for("predict"))))


def test_a_key_is_neither_stored_nor_logged(server, data_dir, store, key_for):
    secret = key_for("predict")
    answer(server.client.get("/models?limit=7", headers=bearer(secret)))
    refused = server.client.get("/models", headers=bearer(secret + "0"))
    mistaken = server.client.get("/models", params={"api_key": secret})
    assert "/models?limit=7" in server.log
    with closing(Database(data_dir, store.get("database_url"))) as database, database.reading() as connection:
        stored = str(connection.execute(keys.select()).all())
        stored += "" if database.path is None else database.path.read_text("latin-1")
    for text in (server.log, refused.text, mistaken.text, stored):
        assert secret[-64:] not in text


def test_a_key_stands_in_for_the_checks_of_host_and_origin(server, key_for):
    headers = bearer(key_for("predict")) | {"host": "models.example", "origin": "https://app.example"}
    answer(server.client.get("/models", headers=headers))


def test_a_running_server_follows_the_keys_command(tmp_path):
    with running_server(tmp_path) as server:
        answer(server.client.get("/models"))
        secret = betahat("keys", "create", "ci", "--scope", "fit,predict", "--data-dir", tmp_path).stdout.strip()
        refusal(server.client.get("/models"), 401, "unauthenticated")
        answer(server.client.get("/models", headers=bearer(secret)))
        listing = betahat("keys", "list", "--data-dir", tmp_path).stdout
        assert listing.splitlines()[1].split()[-2:] == ["fit,predict", "ci"] and secret not in listing
        assert betahat("keys", "revoke", "ci", "--data-dir", tmp_path).returncode == 0
        refusal(server.client.get("/models", headers=bearer(secret)), 401, "unauthenticated")
        refusal(server.client.get("/models"), 401, "unauthenticated")  # Losing the last key opens nothing.


@pytest.mark.parametrize("host", ["evil.example", "localhost.evil.example:8000", "127.0.0.1.evil.example", "["])
def test_with_no_keys_a_foreign_host_gets_403(client, host):
    refusal(client.get("/models", headers={"host": host}), 403, "foreign_host")


@pytest.mark.parametrize("origin", ["https://evil.example", "null", "http://127.0.0.1:1"])
def test_with_no_keys_a_foreign_origin_gets_403(client, origin):
    refusal(client.post("/fit?model=driven", json=LINE, headers={"origin": origin}), 403, "foreign_origin")
    refusal(client.get("/models/driven"), 404, "model_not_found")


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_with_no_keys_the_services_own_pages_are_served(client, host):
    answer(client.get("/models", headers={"host": host, "origin": f"http://{host}"}))


def test_no_request_names_a_path_or_a_url_to_read(client, examples):
    for place in (str(examples / "iris.csv"), (examples / "iris.csv").as_uri()):
        refusal(client.post("/fit", json={"rows": place, "target": "species"}), 422, "shape_mismatch")
        refusal(client.post("/fit", params={"file": place, "target": "species"}), 422, "unknown_option")
        assert client.post("/fit", files={"file": (None, place)}, data={"target": "species"}).is_client_error
