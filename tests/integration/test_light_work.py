"""What the server's own process does, and what it leaves to a child or does not load at all."""

import gzip
import io
import subprocess
import sys

import numpy as np
import pyarrow as pa

from tests.integration.checks import answer, descendants, eventually, fitted, open_post, refusal
from tests.server import running_server


def arrow(values, **options):
    file, table = io.BytesIO(), pa.table({"x0": values})
    with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return file.getvalue()


def test_only_a_body_that_would_take_long_goes_to_a_child(tmp_path):
    with running_server(tmp_path) as server:
        fitted(server.client, "default", penalty=0)
        fitter = descendants(server.process.pid)
        answer(server.client.post("/predict", content="x0\n5\n"))
        assert descendants(server.process.pid) == fitter  # An idle child is borrowed, before another is started.
    with running_server(tmp_path) as server:
        client = server.client
        before = descendants(server.process.pid)
        np.save(npy := io.BytesIO(), np.array([[5.0]]))
        for body in (npy.getvalue(), arrow([5.0]), b'{"X": [[5]]}', b'[{"x0": 5}]'):
            np.testing.assert_allclose(answer(client.post("/predict", content=body))["predictions"], [10])
        assert descendants(server.process.pid) == before
        body = arrow(np.full(400_000, 5.0), compression="zstd")
        assert len(body) < 10_000
        np.testing.assert_allclose(answer(client.post("/predict", content=body))["predictions"], [10] * 400_000)
        assert len(descendants(server.process.pid)) == len(before) + 1
        answer(client.post("/predict", content=gzip.compress(b'{"X": [[5]]}')))


def test_a_child_starts_while_a_large_upload_is_still_arriving(tmp_path):
    with running_server(tmp_path) as server, open_post(server, "/fit", 2**22, bytes(2**21)):
        [child] = eventually(lambda: descendants(server.process.pid))
        fitted(server.client, "default")
        assert descendants(server.process.pid) == [child]


def test_options_that_passed_once_do_not_vouch_for_equal_ones_of_another_type(client):
    request = {"model": "iris", "X": [[5.1, 3.5, 1.4, 0.2]]}
    answer(client.post("/predict", json=request | {"explain": True, "temperature": 1}))
    for wrong in ({"explain": 1, "temperature": 1}, {"explain": True, "temperature": True}):
        refusal(client.post("/predict", json=request | wrong), 422, "invalid_option")


def test_a_server_starts_without_what_only_some_requests_need():
    heavy = {"pyarrow", "scipy.linalg", "scipy.special", "scipy.sparse", "matplotlib", "alembic", "psycopg"}
    code = "import sys, betahat.cli, betahat.server, betahat.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "betahat.api.workers" in loaded and heavy.isdisjoint(loaded)


def test_create_app_gives_the_whole_service_as_a_fastapi_application(tmp_path):
    code = f"""
from fastapi.testclient import TestClient
from betahat.app import create_app
from betahat.settings import Settings
with TestClient(create_app(Settings(data_dir={str(tmp_path)!r})), base_url="http://localhost") as client:
    client.post("/fit", json=dict(X=[[1], [2], [3]], y=[2, 4, 6], penalty=0)).raise_for_status()
    print(round(client.post("/predict", json=dict(X=[[5]])).json()["predictions"][0]), client.get("/docs").status_code)
    print(client.get("/models", headers=dict(origin="https://elsewhere.example")).status_code)
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout.split() == ["10", "200", "403"], run.stderr
