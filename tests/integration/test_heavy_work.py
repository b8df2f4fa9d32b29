"""Requests that ask for much memory, much time or a large answer, and callers that do not wait for them."""

import gzip
import hashlib
import io
import json
import os
import signal
import sqlite3
import sys
import time
from contextlib import closing
from http.client import HTTPResponse, IncompleteRead
from pathlib import Path

import httpx
import numpy as np
import orjson
import pyarrow as pa
import pytest

from tests.integration.checks import answer, descendants, eventually, fitted, have_ended, open_post, present, refusal
from tests.processes import NEW_INTERPRETER
from tests.server import running_server

MIB = 2**20
CLASSES = {"X": [[row % 7] for row in range(900)], "y": [f"c{row % 300}" for row in range(900)]}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="memory is measured on Linux only")


def rows(count):
    return json.dumps({"X": [[row % 7] for row in range(count)]}).encode()


def peak_bytes(server):
    return 1024 * int(Path(f"/proc/{server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def unnamed_files(server):
    return present(Path(f"/proc/{server.process.pid}/fd"), "*", lambda file: "(deleted)" in str(file.readlink()))


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(data_dir):
    with running_server(data_dir, command=NEW_INTERPRETER, max_upload_pause_seconds=2) as server:
        fitted(server.client, "default", CLASSES, folds=0, penalty=1)
        fitted(server.client, "line")
        yield server


@on_linux
@pytest.mark.parametrize("accept", ["application/json", "application/vnd.apache.arrow.stream"])
def test_a_large_answer_arrives_whole_without_passing_through_the_servers_memory(server, accept):
    expected = np.array(answer(server.client.post("/predict_proba", content=rows(7)))["probabilities"])
    server.client.post("/predict_proba", content=rows(1), headers={"accept": accept})  # It loads the writer.
    before = peak_bytes(server)
    response = server.client.post("/predict_proba", content=rows(14_000), headers={"accept": accept})
    assert len(response.content) > 30 * MIB and peak_bytes(server) - before < 15 * MIB
    if "json" in accept:
        probabilities = orjson.loads(response.content)["probabilities"]
    else:
        probabilities = pa.ipc.open_stream(response.content).read_pandas().select_dtypes("float")
    np.testing.assert_allclose(probabilities, np.tile(expected, (2000, 1)), rtol=1e-12)


@on_linux
def test_a_large_artifact_waits_on_disk_for_its_caller(server, data_dir):
    fitted(server.client, "large")
    content = os.urandom(40 * MIB)
    with closing(sqlite3.connect(data_dir / "betahat.db", timeout=60)) as database, database:
        update = "UPDATE model_versions SET artifact = ?, sha256 = ? WHERE name = 'large'"
        database.execute(update, (content, hashlib.sha256(content).hexdigest()))
    before = peak_bytes(server)
    assert server.client.get("/models/large/artifact").content == content
    assert peak_bytes(server) - before < 15 * MIB


@on_linux
def test_an_answer_that_is_never_read_is_given_up(server):
    eventually(lambda: not unnamed_files(server))
    with open_post(server, "/predict_proba", len(body := rows(7000)), body) as connection:
        eventually(lambda: unnamed_files(server))
        with closing(HTTPResponse(connection)) as response:
            response.begin()  # Until now the file may change its descriptor, and a look for it could miss both.
            eventually(lambda: not unnamed_files(server))
            with pytest.raises((IncompleteRead, ConnectionError)):
                response.read()
    assert "Traceback" not in server.log and "ERROR" not in server.log


def test_an_answer_that_is_read_too_slowly_is_cut_off(server, data_dir):
    with running_server(data_dir, max_upload_seconds=1) as own:
        with own.client.stream("POST", "/predict_proba", content=rows(7000)) as response:
            time.sleep(1.5)  # The server looks at the time only once its caller reads again.
            with pytest.raises(httpx.TransportError):
                response.read()
        assert "ERROR" not in own.log


def test_a_download_that_is_never_read_gives_up_its_process(server):
    np.save(file := io.BytesIO(), np.random.default_rng(0).random((100_000, 10)))
    dataset = answer(server.client.post("/datasets", content=file.getvalue()), 201)["id"]
    others = set(descendants(server.process.pid))
    with server.client.stream("GET", f"/datasets/{dataset}/rows?format=csv") as response:
        [child] = set(descendants(server.process.pid)) - others
        eventually(lambda: have_ended([child]))
        with pytest.raises(httpx.TransportError):
            response.read()
    assert "ERROR" not in server.log


def test_a_prediction_ends_when_its_caller_hangs_up(server, data_dir):
    path = "/predict"
    with running_server(data_dir) as own:
        answer(own.client.post(path, content=gzip.compress(rows(1))))
        [child] = descendants(own.process.pid)
        os.kill(child, signal.SIGSTOP)  # Its next task will take for ever.
        with open_post(own, path, len(body := gzip.compress(rows(1))), body):
            own.client.get("/readyz")
        eventually(lambda: have_ended([child]))
        answer(own.client.post(path, content=body))


def test_a_caller_who_hangs_up_while_predictions_are_recorded_leaves_them_all(server, data_dir):
    body = json.dumps({"model": "line", "X": [[1]] * 300_000, "record": True}).encode()

    def recorded():
        return answer(server.client.get("/models/line/monitor"))["prediction_count"]

    with closing(sqlite3.connect(data_dir / "betahat.db", timeout=60)) as database:
        with open_post(server, "/predict", len(body), body):
            eventually(recorded)
            database.execute("BEGIN IMMEDIATE")  # The recording now waits, part done.
        time.sleep(2)  # Longer than work may go on without its caller.
    eventually(lambda: recorded() == 300_000)


@on_linux
def test_a_prediction_that_takes_too_much_memory_is_stopped(server, data_dir):
    with running_server(data_dir, max_predict_process_bytes=250 * MIB) as own:
        response = own.client.post("/predict_proba", content=rows(100_000))
        assert "max_predict_process_bytes" in refusal(response, 413, "limit_exceeded")
        answer(own.client.post("/predict_proba", content=gzip.compress(rows(1))))


def test_a_prediction_that_takes_too_long_is_stopped(server, data_dir):
    with running_server(data_dir, max_predict_seconds=0.05) as own:
        response = own.client.post("/predict_proba", content=rows(100_000))
        assert "max_predict_seconds" in refusal(response, 413, "limit_exceeded")
        assert descendants(own.process.pid) == []


def test_the_import_of_a_data_set_that_takes_too_long_leaves_nothing(tmp_path):
    with running_server(tmp_path, max_fit_seconds=0.01) as own:
        response = own.client.post("/datasets", content=b"a,b\n" + b"1,x\n" * 500_000)
        assert "max_fit_seconds" in refusal(response, 413, "limit_exceeded")
        assert answer(own.client.get("/datasets"))["datasets"] == []


def test_a_small_gzip_of_very_many_rows_is_refused(server):
    body = gzip.compress(b'{"X":[') + gzip.compress(b"[1]," * 10**6) * 97 + gzip.compress(b"[1]]}")
    assert "max_predict_decompressed_bytes" in refusal(
        server.client.post("/predict", content=body), 413, "limit_exceeded"
    )
